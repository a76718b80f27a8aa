# Finds LLVM, sets the flags that all targets share, and defines kerf_library.

find_package(LLVM 22.1 QUIET CONFIG HINTS /usr/lib/llvm-22)
kerf_require("LLVM 22" LLVM_FOUND)
find_package(MLIR QUIET CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/mlir)
kerf_require("MLIR 22" MLIR_FOUND)
find_library(LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIR})
find_library(LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIR})
kerf_require("lld's libraries" LLD_ELF AND LLD_COMMON)
kerf_require("Polly's libraries" NOT SKBUILD OR EXISTS ${LLVM_LIBRARY_DIR}/libPolly.a)
include(CheckIncludeFileCXX)
foreach(header CLI/Version.hpp fmt/core.h minizip/unzip.h protozero/version.hpp sqlite3.h)
  string(MAKE_C_IDENTIFIER KERF_HAS_${header} found)
  check_include_file_cxx(${header} ${found})
  if(NOT ${found})
    unset(${found} CACHE) # Look again next time.
    kerf_require(${header} FALSE)
  endif()
endforeach()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

set(KERF_FOREIGN_ARCH aarch64)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(KERF_FOREIGN_ARCH x86_64)
endif()
set(KERF_RUNNERS kerf-runner kerf-runner-${KERF_FOREIGN_ARCH})

# With no build type, the compiler is optimised and keeps its assertions.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()
add_compile_options(-Wall -Wextra -Werror -Wno-unused-parameter
                    -Wno-missing-field-initializers -fvisibility=hidden)
# libstdc++ 12 uses what it deprecates itself, in std::stable_sort.
add_compile_options(-Wno-deprecated-declarations)
add_link_options(-fuse-ld=lld)
if(KERF_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
  # ASan looks for __cxa_throw as a program starts, and a C one may load the simulator later.
  link_libraries(stdc++)
endif()
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR} ${LLVM_INCLUDE_DIRS})

find_program(KERF_CCACHE ccache)
if(KERF_CCACHE)
  # These settings let ccache work with precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      CCACHE_DEPEND=1 ${KERF_CCACHE})
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

# kerf_tablegen(<output> <source> <flag>...) runs mlir-tblgen.
function(kerf_tablegen output source)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${output})
  add_custom_command(OUTPUT ${output}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${ARGN}
            -I ${PROJECT_SOURCE_DIR} -I ${LLVM_INCLUDE_DIR} --write-if-changed
            -d ${output}.d -o ${output} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    DEPENDS ${source} DEPFILE ${output}.d)
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()

# A source file with MLIR's headers takes half a minute to compile, and about a
# second once they are precompiled. Every C++ target shares the one header.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Empty.cpp CONTENT "")
add_library(KerfPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Empty.cpp)
target_precompile_headers(KerfPrecompiled PRIVATE cmake/Precompiled.h)
function(kerf_use_precompiled_header target)
  target_precompile_headers(${target} REUSE_FROM KerfPrecompiled)
  target_compile_options(${target} PRIVATE -fPIC)
endfunction()

# kerf_library(<name> SOURCES <file>... [USES <library>...])
function(kerf_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_USES} MLIR LLVM)
  kerf_use_precompiled_header(${name})
endfunction()

# kerf_embedding(<library> <source> <file>...) adds a source that includes those files as bytes.
# ccache does not see them, and would keep old ones.
function(kerf_embedding library source)
  add_library(${library}Files OBJECT ${source})
  set_target_properties(${library}Files PROPERTIES CXX_COMPILER_LAUNCHER "")
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:${library}Files>)
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${ARGN}" COMPILE_DEFINITIONS
    "KERF_BINARY_DIR=\"${PROJECT_BINARY_DIR}\";KERF_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
endfunction()
