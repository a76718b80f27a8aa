find_package(SQLite3 REQUIRED)

kerf_library(KerfAutotune USES KerfCodegen KerfPasses KerfDevice KerfLoader SQLite::SQLite3 SOURCES
  Tuner.cpp
  database/Database.cpp
  database/Records.cpp
  database/Sqlite.cpp
  measure/IsolatedKernel.cpp
  measure/Measurer.cpp
  measure/ModelTimer.cpp
  measure/Runner.cpp
  measure/TrialSizes.cpp
  measure/Variants.cpp
  measure/WholeModel.cpp
  model/DecisionSearch.cpp
  model/Frontier.cpp
  model/PrecisionSearch.cpp
  search/Search.cpp
  search/Task.cpp)
