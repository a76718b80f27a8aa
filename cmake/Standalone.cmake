# Links programs and modules for machines that have none of the build's packages.

set(KERF_COMPILER_LIBRARIES KerfCommands KerfDriver KerfAutotune KerfCodegen KerfPasses
    KerfFrontend KerfIR KerfSymbolic KerfTarget KerfSupport KerfDevice)

# kerf_stand_alone(<target>) puts the C++ library inside it, and hides all that it takes from
# archives: the process may have another C++ library, or another LLVM such as Triton's.
#
# KERF_SYSROOT changes only how the target is linked, so the objects of any build will do.
function(kerf_stand_alone target)
  target_link_options(${target} PRIVATE -static-libstdc++ -Wl,--gc-sections,--exclude-libs,ALL)
  if(NOT KERF_SYSROOT)
    return()
  endif()
  set(glibc ${KERF_SYSROOT}/usr/lib64)
  target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/support/NewerGlibc.c)
  target_link_libraries(${target} PRIVATE -L${glibc} pthread dl rt)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${glibc}/libc.so)
  # This machine's libgcc_s needs this machine's glibc, but the other machine has its own.
  target_link_options(${target} PRIVATE
    -B${glibc} LINKER:--sysroot=${KERF_SYSROOT} LINKER:--allow-shlib-undefined)
endfunction()

# kerf_link_statically(<target>) links the whole compiler, for a machine without LLVM.
# LLVM's own CMake targets all lead to its shared library, so the archives are named directly.
function(kerf_link_statically target)
  foreach(library ${KERF_COMPILER_LIBRARIES} KerfLoader)
    add_dependencies(${target} ${library})
    target_link_libraries(${target} PRIVATE $<TARGET_FILE:${library}>)
  endforeach()
  file(GLOB archives ${LLVM_LIBRARY_DIR}/libLLVM[A-Za-z]*.a ${LLVM_LIBRARY_DIR}/libMLIR[A-Z]*.a)
  target_link_libraries(${target} PRIVATE ${LLD_ELF} ${LLD_COMMON} ${archives}
    ${LLVM_LIBRARY_DIR}/libPolly.a ${LLVM_LIBRARY_DIR}/libPollyISL.a
    libminizip.a libsqlite3.a libz.a libzstd.a)
  target_link_options(${target} PRIVATE -s)
  kerf_stand_alone(${target})
endfunction()
