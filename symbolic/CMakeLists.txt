kerf_library(KerfSymbolic USES KerfSupport SOURCES
  Shape.cpp
  SymInt.cpp
  SymIntBounds.cpp
  SymIntDivision.cpp)
