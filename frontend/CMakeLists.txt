kerf_library(KerfFrontend USES KerfIR SOURCES
  ElementwiseOperators.cpp
  Import.cpp
  IndexingOperators.cpp
  LinearOperators.cpp
  Node.cpp
  NormOperators.cpp
  Onnx.cpp
  Protobuf.cpp
  ReductionOperators.cpp
  ShapeOperators.cpp)
