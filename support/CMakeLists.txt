kerf_library(KerfSupport SOURCES Files.cpp Format.cpp)
set_source_files_properties(Format.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
