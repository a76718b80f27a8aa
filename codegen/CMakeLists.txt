find_library(LLD_ELF lldELF REQUIRED HINTS ${LLVM_LIBRARY_DIR})
find_library(LLD_COMMON lldCommon REQUIRED HINTS ${LLVM_LIBRARY_DIR})

kerf_library(KerfCodegen USES KerfIR ${LLD_ELF} ${LLD_COMMON} z zstd SOURCES
  Anchors.cpp
  Description.cpp
  Emitter.cpp
  Generator.cpp
  Host.cpp
  KernelEmitter.cpp
  Link.cpp
  Lowering.cpp
  Memory.cpp
  Places.cpp
  Product.cpp
  Program.cpp
  Scalars.cpp
  Serial.cpp
  Tables.cpp
  cpu/Arithmetic.cpp
  cpu/Attention.cpp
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
# ccache does not see the files that this includes as bytes, and would keep old ones.
add_library(KerfEmbedded OBJECT Embedded.cpp)
set_target_properties(KerfEmbedded PROPERTIES CXX_COMPILER_LAUNCHER "")
target_sources(KerfCodegen PRIVATE $<TARGET_OBJECTS:KerfEmbedded>)
add_dependencies(KerfEmbedded KerfRuntime)
set_source_files_properties(Embedded.cpp PROPERTIES
  OBJECT_DEPENDS "${KERF_RUNTIME_PARTS};${prelude}"
  COMPILE_DEFINITIONS
    "KERF_BINARY_DIR=\"${PROJECT_BINARY_DIR}\";KERF_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
