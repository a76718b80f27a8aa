# The simulator: a libcuda.so.1 that runs kernels on this CPU. See docs/cuda-internals.md.
find_package(Boost REQUIRED CONFIG COMPONENTS context)
set(KERF_CUDA_HEADERS ${KERF_CUDA_PACKAGES}/nvidia/cu13/include)

add_library(KerfSimulator SHARED
  Block.cpp
  Declarations.cpp
  Device.cpp
  Driver.cpp
  Engines.cpp
  Graph.cpp
  HopperInstructions.cpp
  HostKernel.cpp
  Instructions.cpp
  SharedMemory.cpp
  TensorMaps.cpp
  Traffic.cpp
  ptx/Accesses.cpp
  ptx/Arithmetic.cpp
  ptx/Collectives.cpp
  ptx/Decoder.cpp
  ptx/Interpreter.cpp
  ptx/Syntax.cpp)
target_include_directories(KerfSimulator SYSTEM PRIVATE ${KERF_CUDA_HEADERS})
target_compile_definitions(KerfSimulator PRIVATE
  KERF_SOURCE_DIR="${PROJECT_SOURCE_DIR}" KERF_CLANGXX="${KERF_CLANGXX}")
target_compile_options(KerfSimulator PRIVATE -O3 -march=native -fno-strict-aliasing)
set_source_files_properties(ptx/Arithmetic.cpp PROPERTIES
  COMPILE_OPTIONS "-frounding-math;-ffp-contract=off")
target_link_libraries(KerfSimulator PRIVATE Boost::context)
target_link_options(KerfSimulator PRIVATE -Wl,-Bsymbolic)
set_target_properties(KerfSimulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda-sim)

# Lets the tests run a CUDA library on the old glibc. There it can only interpret PTX.
if(KERF_TESTS AND KERF_SYSROOT)
  add_library(KerfOldSimulator SHARED $<TARGET_OBJECTS:KerfSimulator>)
  kerf_stand_alone(KerfOldSimulator)
  target_link_libraries(KerfOldSimulator PRIVATE libboost_context.a)
  target_link_options(KerfOldSimulator PRIVATE LINKER:--no-undefined)
  set_target_properties(KerfOldSimulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
    LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda-sim-old-glibc)
endif()

if(KERF_TESTS)
  find_package(GTest REQUIRED CONFIG)
  add_executable(kerf-cute-tests CuteLayouts.cpp)
  target_include_directories(kerf-cute-tests SYSTEM PRIVATE
    ${KERF_CUDA_PACKAGES}/cutlass_library/source/include
    ${KERF_CUDA_HEADERS} ${KERF_CUDA_HEADERS}/cccl)
  target_link_libraries(kerf-cute-tests PRIVATE GTest::gtest_main)
endif()
