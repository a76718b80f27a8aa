cmake_minimum_required(VERSION 3.25)

# The runtime is cross-compiled for each target, which takes Clang.
find_program(KERF_CLANG clang-22 REQUIRED)
find_program(KERF_CLANGXX clang++-22 REQUIRED)
set(CMAKE_C_COMPILER ${KERF_CLANG} CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER ${KERF_CLANGXX} CACHE FILEPATH "")
project(Kerf VERSION 0.1.0 LANGUAGES C CXX)

option(KERF_PYTHON "Build the Python module" OFF)
option(KERF_TESTS "Build the tests" OFF)
set(KERF_CUDA_PACKAGES "" CACHE PATH
    "Where NVIDIA's header packages are. If given, build the CUDA simulator")

include(cmake/Toolchain.cmake)

add_subdirectory(ir)
add_subdirectory(frontend)
add_subdirectory(passes)
add_subdirectory(runtime)
add_subdirectory(codegen)
add_subdirectory(autotune)
add_subdirectory(driver)
if(KERF_PYTHON)
  add_subdirectory(python)
endif()
if(KERF_CUDA_PACKAGES)
  add_subdirectory(test/cuda)
endif()
if(KERF_TESTS)
  add_subdirectory(test)
endif()
