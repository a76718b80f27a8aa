kerf_tablegen(Dialect.h.inc Ops.td -gen-dialect-decls -dialect=kerf)
kerf_tablegen(Dialect.cpp.inc Ops.td -gen-dialect-defs -dialect=kerf)
kerf_tablegen(Enums.h.inc Dialect.td -gen-enum-decls)
kerf_tablegen(Enums.cpp.inc Dialect.td -gen-enum-defs)
kerf_tablegen(Types.h.inc Dialect.td -gen-typedef-decls)
kerf_tablegen(Types.cpp.inc Dialect.td -gen-typedef-defs)
kerf_tablegen(Attributes.h.inc Dialect.td -gen-attrdef-decls)
kerf_tablegen(Attributes.cpp.inc Dialect.td -gen-attrdef-defs)
kerf_tablegen(Interfaces.h.inc Interfaces.td -gen-op-interface-decls)
kerf_tablegen(Interfaces.cpp.inc Interfaces.td -gen-op-interface-defs)
kerf_tablegen(Ops.h.inc Ops.td -gen-op-decls)
kerf_tablegen(Ops.cpp.inc Ops.td -gen-op-defs)

kerf_library(KerfIR USES KerfSymbolic SOURCES
  AnchorOps.cpp
  Chain.cpp
  Constants.cpp
  Decisions.cpp
  Dialect.cpp
  ElementOps.cpp
  ElementTypes.cpp
  Flow.cpp
  FoldSizes.cpp
  Folding.cpp
  Kernels.cpp
  Literal.cpp
  Model.cpp
  Requirements.cpp
  State.cpp
  Syntax.cpp
  TypeRules.cpp
  TypicalSizes.cpp
  Window.cpp
  Winograd.cpp
  build/Attention.cpp
  build/Broadcast.cpp
  build/Builder.cpp
  build/Elementwise.cpp
  build/Flow.cpp
  build/Movement.cpp
  build/Packed.cpp
  build/Quantized.cpp
  build/Rounding.cpp
  evaluate/Anchors.cpp
  evaluate/Evaluator.cpp
  evaluate/Flow.cpp
  evaluate/Scalars.cpp
  ${generated})
