# Stand-ins for glibc's libraries to link against. Each has the symbols that a list names, at their
# versions, and no code.

# kerf_stubs(<result> <arch> <folder> <source>...) makes <folder>/libc.so and the others, from the
# libc.symbols and so on of each source folder. <result> lists the files.
function(kerf_stubs result arch folder)
  set(stubs)
  # glibc 2.34 moved libdl and libpthread into libc, and kept their files for what names them.
  foreach(soname libc.so.6 libdl.so.2 libm.so.6 libpthread.so.0)
    cmake_path(GET soname STEM library)
    list(TRANSFORM ARGN APPEND /${library}.symbols OUTPUT_VARIABLE patterns)
    file(GLOB lists ${patterns})
    kerf_stub(${folder}/${library} ${soname} ${arch} ${lists})
    list(APPEND stubs ${folder}/${library}.so)
  endforeach()
  set(${result} ${stubs} PARENT_SCOPE)
endfunction()

# kerf_stub(<stub> <soname> <arch> <list>...) makes <stub>.so.
function(kerf_stub stub soname arch)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(lines)
  foreach(list ${ARGN})
    file(STRINGS ${list} more REGEX "^[^#]")
    list(APPEND lines ${more})
  endforeach()
  list(REMOVE_DUPLICATES lines)

  set(assembly "")
  set(versions "")
  foreach(line ${lines})
    if(NOT line MATCHES "^([^ ]+) ([0-9.]+)$")
      message(FATAL_ERROR "${ARGN} has the line '${line}'; wanted a name and a version")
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

  file(CONFIGURE OUTPUT ${stub}.s CONTENT "@assembly@" @ONLY)
  file(CONFIGURE OUTPUT ${stub}.map CONTENT "@script@ {};\n" @ONLY)
  add_custom_command(OUTPUT ${stub}.so
    COMMAND ${KERF_CLANG} --target=${arch}-linux-gnu -fuse-ld=lld -nostdlib -shared ${stub}.s
            -Xlinker --version-script=${stub}.map -Wl,--soname=${soname} -o ${stub}.so
    DEPENDS ${stub}.s ${stub}.map)
endfunction()
