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
  let hasCanonicalizer = 1;
  let extraClassDeclaration = [{
    /// The patterns that the builder applies to each operation that it makes.
    std::shared_ptr<struct FoldingPatterns> foldingPatterns;
  }];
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

def Kerf_Size : TypeDef<Kerf_Dialect, "Size"> {
  let mnemonic = "size";
  let summary = "late size";
  let description = [{
    The value of a dimension that is set as the model runs. Formulas name the
    dimension, and the operation that holds such a formula takes this value.
  }];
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

def Kerf_Causality : I32EnumAttr<"Causality", "query that is level with its key", [
    I32EnumAttrCase<"First", 0, "first">, I32EnumAttrCase<"Last", 1, "last">]> {
  let cppNamespace = "::kerf";
}

def Kerf_StorageKind : I32EnumAttr<"StorageKind", "kind of memory", [
    I32EnumAttrCase<"Arena", 0, "arena">, I32EnumAttrCase<"Slot", 1, "slot">,
    I32EnumAttrCase<"Result", 2, "result">,
    I32EnumAttrCase<"Argument", 3, "argument">]> {
  let cppNamespace = "::kerf";
}

def Kerf_StorageAttr : AttrDef<Kerf_Dialect, "Storage"> {
  let mnemonic = "storage";
  let summary = "where a tensor is in memory";
  let description = [{
    - `arena [offset]`: at so many bytes into the function's arena.
    - `slot [n]`: in a block that grows as needed, as its size is late.
    - `result [n]`: in the buffer that the caller gives for that result.
    - `argument [n]`: in the buffer of that argument, which is the state of a loop or
      of the model.
  }];
  let parameters = (ins EnumParameter<Kerf_StorageKind>:$kind,
                        "::kerf::SymIntsAttr":$positions);
  let assemblyFormat = "`<` $kind $positions `>`";
  let builders = [AttrBuilder<(ins "StorageKind":$kind, "const SymInt &":$position), [{
    return $_get($_ctxt, kind, SymIntsAttr::get($_ctxt, position));
  }]>];
  let extraClassDeclaration = [{
    const SymInt &getPosition() const { return getPositions().getValues().front(); }
  }];
}
def Kerf_StorageList : TypedArrayAttrBase<Kerf_StorageAttr, "storage of each result">;

def Kerf_LinkAttr : AttrDef<Kerf_Dialect, "Link"> {
  let mnemonic = "link";
  let summary = "a kernel's place in a chain";
  let description = [{
    The kernel's loop nest has `lines`: so many images of so many each. It computes
    any run of an image's that starts at a multiple of `granule`. The chain ends
    with the kernel that has a `band`, which is the lines of one task.
  }];
  let parameters = (ins "::kerf::SymIntsAttr":$lines, "int64_t":$granule,
                        DefaultValuedParameter<"int64_t", "0">:$band);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    const SymInt &getImages() const { return getLines().getValues()[0]; }
    const SymInt &getHeight() const { return getLines().getValues()[1]; }
  }];
}

def Kerf_PackingAttr : AttrDef<Kerf_Dialect, "Packing"> {
  let mnemonic = "packing";
  let summary = "the form in which a product's kernel wants its weight";
  let description = [{
    In strips of `width` columns, each of which has `group` consecutive rows side
    by side. If `winograd` is m and not 0, it is first transformed for F(m, r).
  }];
  let parameters = (ins "int64_t":$width,
                        DefaultValuedParameter<"int64_t", "1">:$group,
                        DefaultValuedParameter<"int64_t", "0">:$winograd);
  let assemblyFormat = "`<` struct(params) `>`";
}

#endif
