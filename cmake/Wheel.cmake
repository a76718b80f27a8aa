# A wheel's own build compiles only the Python modules. It has the checkout's ordinary build make
# the rest, so that pip, the scripts, and the wheels for each Python all share that work.

# That build outlives the CMake and the Ninja that pip may have fetched for this one.
find_program(KERF_SYSTEM_CMAKE cmake NO_SYSTEM_ENVIRONMENT_PATH NO_CMAKE_PATH)
find_program(KERF_SYSTEM_NINJA ninja NO_SYSTEM_ENVIRONMENT_PATH NO_CMAKE_PATH)
kerf_require("CMake, with Ninja" KERF_SYSTEM_CMAKE AND KERF_SYSTEM_NINJA)
set(cmake ${CMAKE_COMMAND} -E env --unset=PYTHONPATH ${KERF_SYSTEM_CMAKE})

# kerf_can_share(<folder> <result>) is false if the folder is read-only, was copied from another
# checkout, or has a build of another kind than the one that is tested.
function(kerf_can_share folder result)
  set(${result} FALSE PARENT_SCOPE)
  execute_process(COMMAND sh -c [[mkdir -p "$0" && test -w "$0"]] ${folder}
    RESULT_VARIABLE is_read_only ERROR_QUIET)
  if(is_read_only)
    return()
  endif()
  if(EXISTS ${folder}/CMakeCache.txt)
    load_cache(${folder} READ_WITH_PREFIX its_
      CMAKE_BUILD_TYPE CMAKE_GENERATOR CMAKE_HOME_DIRECTORY KERF_SANITIZE)
    file(REAL_PATH "${its_CMAKE_HOME_DIRECTORY}" its_source)
    file(REAL_PATH ${PROJECT_SOURCE_DIR} source)
    if(NOT its_source STREQUAL source OR NOT its_CMAKE_GENERATOR STREQUAL Ninja
       OR its_CMAKE_BUILD_TYPE OR its_KERF_SANITIZE)
      return()
    endif()
  endif()
  set(${result} TRUE PARENT_SCOPE)
endfunction()

set(build ${PROJECT_SOURCE_DIR}/build)
kerf_can_share(${build} can_share)
if(NOT can_share)
  message(WARNING "${build} cannot be used for a wheel, so all of Kerf is compiled anew")
  set(build ${PROJECT_BINARY_DIR}/compiler)
endif()
if(NOT EXISTS ${build}/build.ninja)
  execute_process(COMMAND ${cmake} -S ${PROJECT_SOURCE_DIR} -B ${build} -G Ninja
                          -DCMAKE_MAKE_PROGRAM=${KERF_SYSTEM_NINJA} COMMAND_ERROR_IS_FATAL ANY)
endif()
include_directories(SYSTEM ${build}) # It has what TableGen writes.

# kerf_import(<step> LIBRARIES <library>... [PROGRAMS <target>...]) has that build make them.
function(kerf_import step)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;PROGRAMS")
  set(archives)
  foreach(library ${arg_LIBRARIES})
    add_library(${library} STATIC IMPORTED)
    set_target_properties(${library} PROPERTIES IMPORTED_LOCATION ${build}/lib/lib${library}.a)
    add_dependencies(${library} ${step})
    list(APPEND archives ${build}/lib/lib${library}.a)
  endforeach()
  add_custom_target(${step}
    COMMAND ${cmake} --build ${build} --target ${arg_LIBRARIES} ${arg_PROGRAMS}
    BYPRODUCTS ${archives} USES_TERMINAL VERBATIM)
endfunction()

kerf_import(KerfBuildLoader LIBRARIES KerfLoader)
kerf_import(KerfBuildCompiler LIBRARIES ${KERF_COMPILER_LIBRARIES} PROGRAMS ${KERF_RUNNERS})
add_dependencies(KerfBuildCompiler KerfBuildLoader)
list(TRANSFORM KERF_RUNNERS PREPEND ${build}/bin/ OUTPUT_VARIABLE runners)
install(PROGRAMS ${runners} DESTINATION kerf/bin COMPONENT compiler)
