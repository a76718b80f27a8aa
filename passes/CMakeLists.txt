kerf_tablegen(Passes.h.inc Passes.td -gen-pass-decls -name=Kerf)

kerf_library(KerfPasses USES KerfIR SOURCES
  Rewriting.cpp
  graph/BoundWeights.cpp
  graph/ChannelsLast.cpp
  graph/Cut.cpp
  graph/FoldBatchNorm.cpp
  graph/HoldState.cpp
  graph/MergeProducts.cpp
  graph/PlacePadding.cpp
  graph/QuantizeWeights.cpp
  graph/QuantizedProducts.cpp
  graph/Recompose.cpp
  graph/ShareWeights.cpp
  graph/ShrinkEarly.cpp
  graph/Simplify.cpp
  graph/SpaceToDepth.cpp
  graph/SplitSums.cpp
  graph/Tally.cpp
  graph/UnfoldGradients.cpp
  graph/WidenLate.cpp
  kernels/AppendInPlace.cpp
  kernels/ConcatInPlace.cpp
  kernels/Editing.cpp
  kernels/Fuse.cpp
  kernels/MergeKernels.cpp
  kernels/MergeStems.cpp
  kernels/Narrow.cpp
  kernels/Overwrite.cpp
  kernels/PlanMemory.cpp
  kernels/Prepare.cpp
  kernels/Tie.cpp
  precision/Bytes.cpp
  precision/Calibrating.cpp
  precision/Formats.cpp
  precision/Mix.cpp
  ${generated})
