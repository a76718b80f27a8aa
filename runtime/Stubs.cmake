# kerf_stub(<library> <arch> <folder>) makes <folder>/<library>.so: a stand-in to link against,
# which has the symbols of <library>.symbols at their versions, and no code.
function(kerf_stub library arch folder)
  set(list ${CMAKE_CURRENT_SOURCE_DIR}/${library}.symbols)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list})
  file(STRINGS ${list} lines REGEX "^[^#]")
  set(assembly "")
  set(versions "")
  foreach(line ${lines})
    if(NOT line MATCHES "^([^ ]+) ([0-9.]+)$")
      message(FATAL_ERROR "${list} has the line '${line}'; wanted a name and a version")
    endif()
    set(name ${CMAKE_MATCH_1})
    set(version ${CMAKE_MATCH_2})
    # glibc came to AArch64 in 2.17, and gives that version to all that is older.
    if(arch STREQUAL aarch64 AND version VERSION_LESS 2.17)
      set(version 2.17)
    endif()
    string(APPEND assembly ".globl ${name}\n.type ${name}, %function\n${name}:\n"
                           ".symver ${name}, ${name}@@@GLIBC_${version}\n")
    list(APPEND versions GLIBC_${version})
  endforeach()
  list(REMOVE_DUPLICATES versions)
  list(JOIN versions " {};\n" script)

  set(stub ${folder}/${library})
  file(CONFIGURE OUTPUT ${stub}.s CONTENT "@assembly@" @ONLY)
  file(CONFIGURE OUTPUT ${stub}.map CONTENT "@script@ {};\n" @ONLY)
  add_custom_command(OUTPUT ${stub}.so
    COMMAND ${KERF_CLANG} --target=${arch}-linux-gnu -fuse-ld=lld -nostdlib -shared ${stub}.s
            -Xlinker --version-script=${stub}.map -Wl,--soname=${library}.so.6 -o ${stub}.so
    DEPENDS ${stub}.s ${stub}.map)
endfunction()
