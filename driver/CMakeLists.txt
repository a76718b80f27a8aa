kerf_library(KerfDriver USES KerfAutotune KerfFrontend KerfPasses KerfLoader SOURCES
  Call.cpp
  Library.cpp
  Pipeline.cpp
  TensorFiles.cpp
  Tuning.cpp)

add_library(KerfCommands OBJECT
  Commands.cpp
  CompileCommand.cpp
  DatabaseCommands.cpp
  InspectCommand.cpp
  Roofline.cpp
  RunCommand.cpp
  TimingCommands.cpp
  TuneCommand.cpp
  VerifyCommand.cpp
  kerf.cpp)
target_link_libraries(KerfCommands PUBLIC KerfDriver)
add_executable(kerf)
target_link_libraries(kerf PRIVATE KerfCommands)
add_dependencies(kerf kerf-runner KerfForeignRunner)
kerf_use_precompiled_header(KerfCommands)
set_source_files_properties(kerf.cpp PROPERTIES
  COMPILE_DEFINITIONS KERF_VERSION="${PROJECT_VERSION}")

# The same, for a machine without LLVM. LLVM's own CMake targets all lead to its
# shared library, so the archives are named directly.
file(GLOB archives 
     ${LLVM_LIBRARY_DIR}/libLLVM[A-Za-z]*.a ${LLVM_LIBRARY_DIR}/libMLIR[A-Z]*.a)
add_executable(kerf-static EXCLUDE_FROM_ALL $<TARGET_OBJECTS:KerfCommands>)
foreach(part Driver Autotune Codegen Passes Frontend IR Device Loader)
  add_dependencies(kerf-static Kerf${part})
  target_link_libraries(kerf-static PRIVATE $<TARGET_FILE:Kerf${part}>)
endforeach()
target_link_libraries(kerf-static PRIVATE ${LLD_ELF} ${LLD_COMMON} ${archives}
  ${LLVM_LIBRARY_DIR}/libPolly.a ${LLVM_LIBRARY_DIR}/libPollyISL.a sqlite3 z zstd)
target_link_options(kerf-static PRIVATE -s -Wl,--gc-sections)
set_target_properties(kerf-static PROPERTIES
  LINKER_LANGUAGE CXX BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib")

add_executable(kerf-opt kerf-opt.cpp)
target_link_libraries(kerf-opt PRIVATE KerfPasses)
kerf_use_precompiled_header(kerf-opt)
