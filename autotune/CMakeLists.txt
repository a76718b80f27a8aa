find_package(SQLite3 REQUIRED)

add_library(KerfDevice STATIC Device.c)

kerf_library(KerfAutotune USES KerfCodegen KerfDevice KerfLoader SQLite::SQLite3 SOURCES
  Database.cpp
  Runner.cpp
  Search.cpp
  Specimen.cpp
  Tuner.cpp)

add_executable(kerf-runner CpuTimer.c CudaTimer.c kerf-runner.c)
target_link_libraries(kerf-runner PRIVATE KerfDevice KerfLoader)
