kerf_library(KerfDriver USES KerfAutotune KerfFrontend KerfPasses KerfLoader SOURCES
  Call.cpp
  GuardPages.cpp
  Library.cpp
  Options.cpp
  Pipeline.cpp
  ProgressBar.cpp
  TensorFiles.cpp
  TextStages.cpp
  Tuning.cpp)
