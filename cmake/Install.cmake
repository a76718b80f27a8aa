# What `cmake --install` gives: the programs, and the package for find_package(Kerf).

set_target_properties(kerf PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
install(TARGETS kerf DESTINATION bin)
list(TRANSFORM KERF_RUNNERS PREPEND ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ OUTPUT_VARIABLE runners)
install(PROGRAMS ${runners} DESTINATION bin)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(KerfConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/KerfConfig.cmake ${PROJECT_BINARY_DIR}/KerfConfigVersion.cmake
  DESTINATION lib/cmake/Kerf)
