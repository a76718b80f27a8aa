find_package(SQLite3 REQUIRED)

kerf_library(KerfAutotune USES KerfCodegen KerfDevice KerfLoader SQLite::SQLite3 SOURCES
  Tuner.cpp
  database/Database.cpp
  database/Records.cpp
  database/Sqlite.cpp
  measure/IsolatedKernel.cpp
  measure/Measurer.cpp
  measure/Runner.cpp
  measure/TrialSizes.cpp
  measure/WholeModel.cpp
  search/Search.cpp
  search/Surrogate.cpp
  search/Task.cpp)
