kerf_library(KerfDriver USES KerfAutotune KerfFrontend KerfPasses KerfLoader SOURCES
  Call.cpp
  Compilation.cpp
  GuardPages.cpp
  Library.cpp
  Options.cpp
  Pipeline.cpp
  ProgressBar.cpp
  Scheduling.cpp
  State.cpp
  TensorFiles.cpp
  TextStages.cpp
  Tuning.cpp)
