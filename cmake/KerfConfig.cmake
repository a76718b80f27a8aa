# kerf_add_model(<target> <model.onnx> [STATIC | SHARED] [NAME <name>]
#                [OPTIONS <option>...] [DEPENDS <file>...])
#
# Compiles the model as part of the build. What links <target> can include <name>.h and call
# kerf_open_<name>. The name is the target's unless it is given, and the library is static.
# OPTIONS are those of `kerf compile`. No tuning database is used unless they have --db.
# DEPENDS lists any other files that it reads, such as external weights.

get_filename_component(KERF_EXECUTABLE "${CMAKE_CURRENT_LIST_DIR}/../../../bin/kerf" ABSOLUTE)
if(NOT TARGET Kerf::kerf)
  add_executable(Kerf::kerf IMPORTED GLOBAL)
  set_target_properties(Kerf::kerf PROPERTIES IMPORTED_LOCATION "${KERF_EXECUTABLE}")
endif()

function(kerf_add_model target model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "STATIC;SHARED" "NAME" "OPTIONS;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "kerf_add_model: put OPTIONS before ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(arg_STATIC AND arg_SHARED)
    message(FATAL_ERROR "kerf_add_model: ${target} is both STATIC and SHARED; choose one")
  endif()
  if(NOT arg_NAME)
    string(MAKE_C_IDENTIFIER "${target}" arg_NAME)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.kerf")
  if(arg_SHARED)
    set(library "${folder}/${arg_NAME}.so")
  else()
    set(library "${folder}/${arg_NAME}.a")
  endif()

  get_filename_component(model "${model}" ABSOLUTE)
  if(EXISTS "${model}.data") # Where PyTorch's exporter puts the weights.
    list(APPEND arg_DEPENDS "${model}.data")
  endif()
  if("${arg_OPTIONS}" MATCHES "(^|;)--db[;=]([^;]+)")
    get_filename_component(database "${CMAKE_MATCH_2}" ABSOLUTE)
    list(APPEND arg_DEPENDS "${database}")
  elseif(NOT "--no-db" IN_LIST arg_OPTIONS)
    list(APPEND arg_OPTIONS --no-db)
  endif()

  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${library}" "${folder}/${arg_NAME}.h"
    COMMAND Kerf::kerf compile "${model}" -o "${library}" --name "${arg_NAME}" ${arg_OPTIONS}
    DEPENDS "${model}" Kerf::kerf ${arg_DEPENDS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling ${model} with Kerf" VERBATIM)
  add_custom_target(${target}.compile ALL DEPENDS "${library}")

  if(arg_SHARED)
    # Given only the path of a file that is yet to be made, CMake would search for it with -l.
    add_library(${target} SHARED IMPORTED GLOBAL)
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION "${library}" IMPORTED_SONAME "${arg_NAME}.so")
  else()
    add_library(${target} INTERFACE)
    target_link_libraries(${target} INTERFACE "${library}")
  endif()
  add_dependencies(${target} ${target}.compile)
  target_include_directories(${target} INTERFACE "${folder}")
  target_link_libraries(${target} INTERFACE m dl pthread)
endfunction()
