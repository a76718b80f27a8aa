// What an operation is. Passes and generators ask these questions, so that a new
// operation is known to all of them by its entry in Ops.td.

#ifndef KERF_INTERFACES_TD
#define KERF_INTERFACES_TD

include "mlir/IR/OpBase.td"

class Kerf_Interface<string name, list<Interface> bases = []> : OpInterface<name, bases> {
  let cppNamespace = "::kerf";
}

class Kerf_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::kerf";
}

def Kerf_GraphOp : Kerf_Interface<"GraphOp"> {
  let description = [{
    Computes one tensor. Its one type rule serves both the builder, which
    reports bad models, and the verifier.
  }];
  let methods = [
    InterfaceMethod<"The result's type, or what is wrong with the operands.",
                    "::llvm::Expected<::kerf::TensorType>", "inferType">];
  let verify = [{ return ::kerf::verifyInferredType($_op); }];
  let verifyWithRegions = 1;
}

def Kerf_MovementOp : Kerf_Interface<"MovementOp"> {
  let description = "Each element of the result is one of the first operand's.";
  let methods = [
    InterfaceMethod<"Where the result's element at `index` comes from.",
                    "::kerf::Index", "getSourceIndex",
                    (ins "::llvm::ArrayRef<::kerf::SymInt>":$index)>,
    InterfaceMethod<"Where the source's element at `index` goes, if each goes to one place.",
                    "::std::optional<::kerf::Index>", "getResultIndex",
                    (ins "::llvm::ArrayRef<::kerf::SymInt>":$index), "",
                    "return std::nullopt;">];
}

def Kerf_PermutableOp : Kerf_Interface<"PermutableOp"> {
  let description = "Works in any layout, if all its operands and its result share that.";
  let methods = [
    InterfaceMethod<"Whether this one does.", "bool", "isPermutable", (ins), "",
                    "return true;">,
    InterfaceMethod<"Updates the attributes, as each axis `i` has become axis `order[i]`.",
                    "void", "permuteAxes", (ins "::llvm::ArrayRef<int64_t>":$order), "",
                    "return;">];
}

//===- Anchors ------------------------------------------------------------===//

def Kerf_AnchorOp : Kerf_Interface<"AnchorOp"> {
  let description = [{
    Combines many elements into each of its own, and so gives a kernel its loop
    nest. Kerf does not build until it has an `evaluate` in
    ir/evaluate/Anchors.cpp and an `emitPlain` in codegen/emit/Anchors.cpp.
  }];
  let methods = [
    InterfaceMethod<"The multiply-adds, or the like, behind each element of the result.",
                    "::kerf::SymInt", "getWorkPerElement">,
    InterfaceMethod<"The axes of the result along which elements are computed together.",
                    "::kerf::Axes", "getSliceAxes", (ins), "", "return {};">,
    InterfaceMethod<[{
      If a part of the result's `axis` needs only that part of some operands'
      same axis, and all of the others: the numbers of the former.
    }], "::kerf::Axes", "getOperandsAlong", (ins "int64_t":$axis), "", "return {};">,
    InterfaceMethod<"How often the elements of an operand are loaded.",
                    "::kerf::Reading", "getReading", (ins "unsigned":$operand), "",
                    "return ::kerf::Reading::Once;">];
}

def Kerf_ContractionOp : Kerf_Interface<"ContractionOp"> {
  let description = "An anchor that sums products.";
  let methods = [
    InterfaceMethod<"The leading operands, which it multiplies.",
                    "::mlir::ValueRange", "getFactors", (ins), "",
                    "return $_op->getOperands().take_front(2);">];
}

def Kerf_ProductOp : Kerf_Interface<"ProductOp"> {
  let description = [{
    A contraction that is a batch of matrix products. Its second operand, the
    weight, has the columns on its last axis.
  }];
  let methods = [
    InterfaceMethod<"The weight's axes that tell the products apart.",
                    "::kerf::Axes", "getWeightBatchAxes">,
    InterfaceMethod<"The last of the weight's axes that are summed over.",
                    "int64_t", "getWeightDepthAxis">];
  let extraClassDeclaration = [{
    ::mlir::Value getWeight() { return getOperation()->getOperand(1); }
  }];
}

def Kerf_WindowedOp : Kerf_Interface<"WindowedOp"> {
  let description = "An anchor that slides over [batch, spatial..., channels].";
  let methods = [InterfaceMethod<"How it slides.", "::kerf::Window", "getWindow">];
}

def Kerf_ReducingOp : Kerf_Interface<"ReducingOp"> {
  let description = "An anchor that combines all of each slice, in any order.";
  let methods = [InterfaceMethod<"The axes of a slice.", "::llvm::ArrayRef<int64_t>", "getAxes">];
}

// Rewrites each element of a slice by statistics of the slice.
def Kerf_Normalizes : Kerf_Trait<"Normalizes">;
// Works through each slice in order.
def Kerf_Serial : Kerf_Trait<"Serial">;
// Branches on elements, so that the lanes of a vector cannot be of several slices.
def Kerf_BranchesOnData : Kerf_Trait<"BranchesOnData">;
// Loads what it has stored, so no arithmetic can be fused after it.
def Kerf_ReadsBackResult : Kerf_Trait<"ReadsBackResult">;
// Its result is its first operand with a few changes, and may be tied to it.
def Kerf_UpdatesSource : Kerf_Trait<"UpdatesSource">;
// Makes the run fail, in the name of its node, at an index that is out of range.
def Kerf_ChecksIndices : Kerf_Trait<"ChecksIndices">;
// Has no tensors for operands, and is cheaper to compute than to load.
def Kerf_IsFormula : Kerf_Trait<"IsFormula">;

//===- Late sizes and memory ----------------------------------------------===//

def Kerf_TakesSizesOp : Kerf_Interface<"TakesSizesOp"> {
  let description = [{
    May name a late dimension that no operand's type has. If its own function
    defines that dimension, it takes the value among its `late` operands. So SSA
    alone keeps each use of a late size after its definition.
  }];
  let methods = [
    InterfaceMethod<"Its last operands.", "::mlir::MutableOperandRange", "getLateMutable">];
  let verify = [{ return ::kerf::verifyLateSizes($_op); }];
  let verifyWithRegions = 1;
}

def Kerf_DefinesSizesOp : Kerf_Interface<"DefinesSizesOp"> {
  let description = "Sets late dimensions. Its last results are their values.";
  let methods = [
    InterfaceMethod<"The dimensions.", "::llvm::ArrayRef<::kerf::SymInt>", "getDefines">];
  let verify = [{ return ::kerf::verifyDefinedSizes($_op); }];
}

def Kerf_WritesMemoryOp : Kerf_Interface<"WritesMemoryOp"> {
  let description = [{
    Its results are in memory, where `storage` says. `ties` has the number of an
    input for each result, or -1. A tied result takes over that input's buffer,
    so nothing may read the input afterwards.
  }];
  let methods = [
    InterfaceMethod<"Null until memory is planned.", "::mlir::ArrayAttr", "getStorageAttr">,
    InterfaceMethod<"", "void", "setStorageAttr", (ins "::mlir::ArrayAttr":$storage)>,
    InterfaceMethod<"Null if it has none.", "::mlir::DenseI64ArrayAttr", "getTiesAttr">,
    InterfaceMethod<"", "void", "setTiesAttr", (ins "::mlir::DenseI64ArrayAttr":$ties)>];
  let verify = [{ return ::kerf::verifyTies($_op); }];
}

#endif
