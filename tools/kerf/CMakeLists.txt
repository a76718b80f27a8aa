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
add_dependencies(kerf ${KERF_RUNNERS})

add_executable(kerf-static EXCLUDE_FROM_ALL kerf.cpp)
kerf_link_statically(kerf-static)
add_dependencies(kerf-static ${KERF_RUNNERS})
