kerf_library(KerfDriver USES KerfAutotune KerfFrontend KerfPasses KerfLoader SOURCES
  Library.cpp
  Pipeline.cpp
  TensorFiles.cpp)

add_executable(kerf
  Commands.cpp
  CompileCommand.cpp
  InspectCommand.cpp
  RunCommand.cpp
  TimingCommands.cpp
  TuneCommand.cpp
  VerifyCommand.cpp
  kerf.cpp)
target_link_libraries(kerf PRIVATE KerfDriver)
add_dependencies(kerf kerf-runner)
kerf_use_precompiled_header(kerf)
set_source_files_properties(kerf.cpp PROPERTIES
  COMPILE_DEFINITIONS KERF_VERSION="${PROJECT_VERSION}")

add_executable(kerf-opt kerf-opt.cpp)
target_link_libraries(kerf-opt PRIVATE KerfPasses)
kerf_use_precompiled_header(kerf-opt)
