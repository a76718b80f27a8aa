kerf_tablegen(Passes.h.inc Passes.td -gen-pass-decls -name=Kerf)

kerf_library(KerfPasses USES KerfIR SOURCES
  Rewriting.cpp
  graph/ChannelsLast.cpp
  graph/FoldBatchNorm.cpp
  graph/PlacePadding.cpp
  graph/Recompose.cpp
  graph/ShrinkEarly.cpp
  graph/Simplify.cpp
  kernels/Fuse.cpp
  kernels/Narrow.cpp
  kernels/Pack.cpp
  kernels/PlanMemory.cpp
  kernels/Winograd.cpp
  ${generated})
