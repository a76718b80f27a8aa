kerf_library(KerfDriver USES KerfAutotune KerfFrontend KerfPasses KerfLoader SOURCES
  Call.cpp
  Compilation.cpp
  ErrorProbe.cpp
  GuardPages.cpp
  Library.cpp
  ModelTuning.cpp
  Options.cpp
  Pipeline.cpp
  Precision.cpp
  ProgressBar.cpp
  Samples.cpp
  Scheduling.cpp
  State.cpp
  TensorFiles.cpp
  TextStages.cpp
  Tuning.cpp)
