kerf_library(KerfSupport SOURCES Files.cpp)
