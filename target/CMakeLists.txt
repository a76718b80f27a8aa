kerf_library(KerfTarget USES KerfLoader KerfSupport SOURCES Target.cpp)
