kerf_tablegen(Passes.h.inc Passes.td -gen-pass-decls -name=Kerf)

kerf_library(KerfPasses USES KerfIR SOURCES
  ChannelsLast.cpp
  FoldBatchNorm.cpp
  Fuse.cpp
  Narrow.cpp
  Pack.cpp
  PlacePadding.cpp
  PlanMemory.cpp
  Recompose.cpp
  Rewriting.cpp
  ShrinkEarly.cpp
  Simplify.cpp
  Winograd.cpp
  ${generated})
