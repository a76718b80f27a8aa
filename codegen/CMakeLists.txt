kerf_tablegen(PreludeDialect.h.inc cuda/Prelude.td -gen-dialect-decls -dialect=cuda)
kerf_tablegen(PreludeDialect.cpp.inc cuda/Prelude.td -gen-dialect-defs -dialect=cuda)
kerf_tablegen(PreludeInterfaces.h.inc cuda/Prelude.td -gen-op-interface-decls)
kerf_tablegen(PreludeInterfaces.cpp.inc cuda/Prelude.td -gen-op-interface-defs)
kerf_tablegen(PreludeOps.h.inc cuda/Prelude.td -gen-op-decls)
kerf_tablegen(PreludeOps.cpp.inc cuda/Prelude.td -gen-op-defs)

kerf_library(KerfCodegen USES KerfIR KerfTarget ${LLD_ELF} ${LLD_COMMON} z zstd SOURCES
  cpu/Arithmetic.cpp
  cpu/Blocks.cpp
  cpu/ByteProducts.cpp
  cpu/Chaining.cpp
  cpu/Cost.cpp
  cpu/DeepSums.cpp
  cpu/HalfFloats.cpp
  cpu/Instructions.cpp
  cpu/MicroKernel.cpp
  cpu/Partition.cpp
  cpu/Pieces.cpp
  cpu/Polynomials.cpp
  cpu/Scores.cpp
  cpu/ShortRows.cpp
  cpu/TaskEmitter.cpp
  cpu/TileChoices.cpp
  cpu/Transforms.cpp
  cpu/Transposition.cpp
  cpu/generators/Attention.cpp
  cpu/generators/AttentionGradient.cpp
  cpu/generators/Decoding.cpp
  cpu/generators/DepthwiseGradient.cpp
  cpu/generators/FilterGradient.cpp
  cpu/generators/FilterGradientSpace.cpp
  cpu/generators/Interleave.cpp
  cpu/generators/Loops.cpp
  cpu/generators/Packed.cpp
  cpu/generators/Planar.cpp
  cpu/generators/Rows.cpp
  cpu/generators/Scatter.cpp
  cpu/generators/Sorting.cpp
  cpu/generators/Stencil.cpp
  cpu/generators/Thin.cpp
  cpu/generators/Tiled.cpp
  cpu/generators/TiledSpace.cpp
  cpu/generators/Transpose.cpp
  cpu/generators/Winograd.cpp
  cpu/generators/WinogradSpace.cpp
  cuda/BlockEmitter.cpp
  cuda/Epilogue.cpp
  cuda/Expressions.cpp
  cuda/Gelu.cpp
  cuda/Kernel.cpp
  cuda/Nvrtc.cpp
  cuda/OnlineSoftmax.cpp
  cuda/Prelude.cpp
  cuda/Printer.cpp
  cuda/Ring.cpp
  cuda/SharedTile.cpp
  cuda/Sorter.cpp
  cuda/Team.cpp
  cuda/TensorView.cpp
  cuda/WarpProduct.cpp
  cuda/generators/Attention.cpp
  cuda/generators/Decoding.cpp
  cuda/generators/GroupAttention.cpp
  cuda/generators/Scanning.cpp
  cuda/generators/Scattering.cpp
  cuda/generators/Sorting.cpp
  cuda/generators/Stem.cpp
  cuda/generators/Suppressing.cpp
  cuda/generators/Teams.cpp
  cuda/generators/Threads.cpp
  cuda/generators/Tiled.cpp
  cuda/generators/TiledSpace.cpp
  cuda/generators/Transposing.cpp
  cuda/generators/Unpacking.cpp
  cuda/generators/Warpgroups.cpp
  cuda/generators/WarpgroupsSpace.cpp
  emit/Anchors.cpp
  emit/Control.cpp
  emit/Emitter.cpp
  emit/KernelEmitter.cpp
  emit/Memory.cpp
  emit/ParallelLoops.cpp
  emit/Product.cpp
  emit/Scalars.cpp
  emit/Serial.cpp
  emit/Sums.cpp
  host/ChainCall.cpp
  host/Execute.cpp
  host/KernelCode.cpp
  host/Measure.cpp
  host/MemoryLayout.cpp
  host/Program.cpp
  host/Tables.cpp
  host/WeightBlock.cpp
  library/Description.cpp
  library/Lineage.cpp
  library/Link.cpp
  library/Lowering.cpp
  library/Weights.cpp
  schedule/Generator.cpp
  schedule/Schedule.cpp
  schedule/Signature.cpp
  ${generated})

file(GLOB prelude cuda/*.cuh)
kerf_embedding(KerfCodegen library/Embedded.cpp ${KERF_RUNTIME_PARTS} ${prelude})
add_dependencies(KerfCodegenFiles KerfRuntime)
