kerf_library(KerfCodegen USES KerfIR ${LLD_ELF} ${LLD_COMMON} z zstd SOURCES
  Anchors.cpp
  Control.cpp
  Description.cpp
  Emitter.cpp
  Execute.cpp
  Generator.cpp
  KernelEmitter.cpp
  Lineage.cpp
  Link.cpp
  Lowering.cpp
  Measure.cpp
  Memory.cpp
  Places.cpp
  Product.cpp
  Program.cpp
  Scalars.cpp
  Serial.cpp
  Sums.cpp
  Tables.cpp
  Weights.cpp
  cpu/Arithmetic.cpp
  cpu/Attention.cpp
  cpu/DeepSums.cpp
  cpu/Cost.cpp
  cpu/Loops.cpp
  cpu/Partition.cpp
  cpu/Polynomials.cpp
  cpu/Rows.cpp
  cpu/Stencil.cpp
  cpu/TaskEmitter.cpp
  cpu/Tile.cpp
  cpu/Tiled.cpp
  cpu/Tiling.cpp
  cpu/Transpose.cpp
  cpu/Winograd.cpp
  cuda/Attention.cpp
  cuda/BlockEmitter.cpp
  cuda/Expressions.cpp
  cuda/Kernel.cpp
  cuda/Nvrtc.cpp
  cuda/Printer.cpp
  cuda/SharedTile.cpp
  cuda/Teams.cpp
  cuda/Threads.cpp
  cuda/Tiled.cpp
  cuda/Tiling.cpp
  cuda/WarpProduct.cpp)

file(GLOB prelude cuda/*.cuh)
kerf_embedding(KerfCodegen Embedded.cpp ${KERF_RUNTIME_PARTS} ${prelude})
add_dependencies(KerfCodegenFiles KerfRuntime)
