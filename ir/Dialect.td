#ifndef KERF_DIALECT_TD
#define KERF_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Kerf_Dialect : Dialect {
  let name = "kerf";
  let cppNamespace = "::kerf";
  let summary = "A small graph of tensor operations over symbolic shapes";
  let description = [{
    A model is one `func.func` whose arguments and results carry a `kerf.name`.
    Nothing broadcasts or converts implicitly, and each operation has one
    layout. Scalar arithmetic is written in the `arith` and `math` dialects.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::math::MathDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Kerf_Tensor : TypeDef<Kerf_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "tensor";
  let description = [{
    A dense row-major array, `!kerf.tensor<f32[N{1:4:8}, 3, 2*T]>`. A
    dimension may carry `{typical}` or `{min:typical:max}`. Unsigned elements
    are `ui8` and so on; `i8` and so on are signed, and `i1` takes a byte.

    `f16` and `bf16` elements are computed in `f32`. They are rounded where they
    are stored, and where a map's body says so.
  }];
  let parameters = (ins "::mlir::Type":$elementType,
                        ArrayRefParameter<"::kerf::SymInt">:$shape);
  let builders = [
    TypeBuilderWithInferredContext<(ins "::mlir::Type":$elementType,
                                        "::llvm::ArrayRef<SymInt>":$shape), [{
      return $_get(elementType.getContext(), elementType, shape);
    }]>];
  let extraClassDeclaration = [{
    int64_t getRank() const { return std::ssize(getShape()); }
    SymInt getNumElements() const { return numElements(getShape()); }
    SymInt getByteSize() const;
    TensorType withShape(ArrayRef<SymInt> shape) const {
      return get(getElementType(), shape);
    }
  }];
  let hasCustomAssemblyFormat = 1;
  let genStorageClass = 0;
}

def Kerf_SymIntsAttr : AttrDef<Kerf_Dialect, "SymInts"> {
  let mnemonic = "ints";
  let summary = "list of symbolic integers";
  let parameters = (ins ArrayRefParameter<"::kerf::SymInt">:$values);
  let returnType = "::llvm::ArrayRef<::kerf::SymInt>";
  let convertFromStorage = "$_self.getValues()";
  let constBuilderCall = "::kerf::SymIntsAttr::get($_builder.getContext(), $0)";
  let hasCustomAssemblyFormat = 1;
  let genStorageClass = 0;
}

def Kerf_Combiner : I32EnumAttr<"Combiner", "way to combine elements", [
    I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Product", 1, "product">,
    I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">]> {
  let cppNamespace = "::kerf";
}

def Kerf_Relation : I32EnumAttr<"Relation", "relation between sizes", [
    I32EnumAttrCase<"Equal", 0, "equal">,
    I32EnumAttrCase<"Ordered", 1, "ordered">,
    I32EnumAttrCase<"Stretches", 2, "stretches">]> {
  let cppNamespace = "::kerf";
}

def Kerf_GraphOp : OpInterface<"GraphOp"> {
  let cppNamespace = "::kerf";
  let description = [{
    An operation that computes one tensor. Its one type rule serves both the
    builder, which reports bad models, and the verifier.
  }];
  let methods = [
    InterfaceMethod<"The result's type, or what is wrong with the operands.",
                    "::llvm::Expected<::kerf::TensorType>", "inferType">];
  let verify = [{ return ::kerf::verifyInferredType($_op); }];
  let verifyWithRegions = 1;
}

#endif
