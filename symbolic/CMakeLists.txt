kerf_library(KerfSymbolic USES KerfSupport SOURCES
  Shape.cpp
  Spelling.cpp
  SymInt.cpp
  SymIntBounds.cpp
  SymIntDivision.cpp)
