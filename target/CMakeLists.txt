kerf_library(KerfTarget USES KerfSupport SOURCES Target.cpp)
