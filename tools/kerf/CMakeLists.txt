kerf_library(KerfCommands USES KerfDriver SOURCES
  CommandLine.cpp
  Commands.cpp
  CompileCommand.cpp
  DatabaseCommands.cpp
  InspectCommand.cpp
  ProfileTable.cpp
  Reports.cpp
  Roofline.cpp
  RunCommand.cpp
  TimingCommands.cpp
  TuneCommand.cpp
  VerifyCommand.cpp)
file(GLOB report Report.*)
kerf_embedding(KerfCommands ReportFiles.cpp ${report})
set_source_files_properties(CommandLine.cpp PROPERTIES
  COMPILE_DEFINITIONS KERF_VERSION="${PROJECT_VERSION}")

add_executable(kerf kerf.cpp)
target_link_libraries(kerf PRIVATE KerfCommands)
add_dependencies(kerf kerf-runner KerfForeignRunner)

add_executable(kerf-static EXCLUDE_FROM_ALL kerf.cpp)
kerf_link_statically(kerf-static)
add_dependencies(kerf-static kerf-runner KerfForeignRunner)
set_target_properties(kerf-static PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib")
# Unlike a RUNPATH, an RPATH also serves the libraries' own needs.
target_link_options(kerf-static PRIVATE -Wl,--disable-new-dtags)
