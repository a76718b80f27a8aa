// What only a GPU can do, as typed operations. Each is a call of the function of
// Intrinsics.cuh that has its name, where its meaning is written.

#ifndef KERF_CUDA_PRELUDE_TD
#define KERF_CUDA_PRELUDE_TD

include "mlir/Dialect/LLVMIR/LLVMOpBase.td"
include "mlir/IR/OpBase.td"

def Prelude_Dialect : Dialect {
  let name = "cuda";
  let cppNamespace = "::kerf::cuda";
  let summary = "The calls that a CUDA kernel makes to its prelude";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

def PreludeCall : OpInterface<"PreludeCall"> {
  let cppNamespace = "::kerf::cuda";
  let methods = [
    InterfaceMethod<"The function, with its template arguments.", "std::string", "getCallee">];
}

/// `argument` is the C++ that gives the function's template argument, if it has one.
class PreludeOp<string mnemonic, string function, dag inputs, dag outputs = (outs),
                string argument = "", list<Trait> traits = []>
    : Op<Prelude_Dialect, mnemonic, traits # [DeclareOpInterfaceMethods<PreludeCall>]> {
  let arguments = inputs;
  let results = outputs;
  let assemblyFormat = "`(` operands `)` attr-dict `:` functional-type(operands, results)";
  let extraClassDefinition = "std::string $cppClass::getCallee() { return " #
      !if(!empty(argument), "\"" # function # "\"",
          "formatText(\"" # function # "<{}>\", " # argument # ")") # "; }";
}

// As in `AddressSpace`.
defvar Parameter = LLVM_PointerInAddressSpace<0>;
defvar Global = LLVM_PointerInAddressSpace<1>;
defvar Shared = LLVM_PointerInAddressSpace<3>;
defvar Input = LLVM_PointerInAddressSpace<4>;

class Registers<int count, Type element> : VectorOfLengthAndType<[count], [element]>;
class OneOf<list<string> words> : StringBasedAttr<
    Or<!foreach(word, words, CPred<"::llvm::cast<::mlir::StringAttr>($_self) == \"" # word # "\"">)>,
    "one of " # !interleave(words, ", ")>;

//===- Threads ------------------------------------------------------------===//

def ThreadNumberOp : PreludeOp<"thread_number", "threadNumber", (ins), (outs I32:$result)>;
def BlockNumberOp : PreludeOp<"block_number", "blockNumber", (ins), (outs I32:$result)>;
def BarrierOp : PreludeOp<"barrier", "barrier", (ins)>;
def ExchangeOp : PreludeOp<"exchange", "exchange",
    (ins AnyTypeOf<[AnySignlessInteger, F32, F64]>:$value, I32:$mask), (outs AnyType:$result),
    "typeName(getType())", [AllTypesMatch<["value", "result"]>]>;

//===- Memory -------------------------------------------------------------===//

def InputOp : PreludeOp<"input", "input", (ins Parameter:$begin, I64:$bytes), (outs Input:$result)>;
def OutputOp : PreludeOp<"output", "output", (ins Parameter:$begin, I64:$bytes), (outs Global:$result)>;
def UpdateOp : PreludeOp<"update", "update", (ins Parameter:$begin, I64:$bytes), (outs Global:$result)>;
def WindowOp : PreludeOp<"window", "window",
    (ins Parameter:$begin, I64:$bytes, I64:$first, I64:$run, I64:$pitch), (outs Global:$result)>;
def WorkspaceOp : PreludeOp<"workspace", "workspace",
    (ins Parameter:$begin, I64:$offset, I64:$bytes), (outs Global:$result)>;
def SharedMemoryOp : PreludeOp<"shared_memory", "sharedMemory", (ins), (outs Shared:$result)>;
def FenceOp : PreludeOp<"fence", "fence", (ins)>;
def ArriveOp : PreludeOp<"arrive", "arrive", (ins Global:$counter, I32:$count), (outs I32:$result)>;

//===- Asynchronous copies ------------------------------------------------===//

def CopyAsyncOp : PreludeOp<"copy_async", "copyAsync",
    (ins Shared:$to, Input:$from, I1:$isInside,
         ConfinedAttr<I64Attr, [IntMinValue<4>, IntMaxValue<16>, IntPowerOf2]>:$bytes),
    (outs), "getBytes()">;
def CommitCopiesOp : PreludeOp<"commit_copies", "commitCopies", (ins)>;
def AwaitCopiesOp : PreludeOp<"await_copies", "awaitCopies",
    (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$pending), (outs), "getPending()">;

//===- Tensor cores -------------------------------------------------------===//

def RoundPairOp : PreludeOp<"round_pair", "roundPair",
    (ins F32:$first, F32:$second, OneOf<["f16", "bf16"]>:$element), (outs I32:$result),
    "getElement()">;
def RoundToTf32Op : PreludeOp<"round_to_tf32", "roundToTf32", (ins I32:$bits), (outs I32:$result)>;
def LoadMatricesOp : PreludeOp<"load_matrices", "loadMatrices",
    (ins Shared:$row, BoolAttr:$transposed), (outs Registers<4, I32>:$result), "getTransposed()">;
def MmaOp : PreludeOp<"mma", "mma",
    (ins Registers<4, I32>:$a, Registers<2, I32>:$b, Registers<4, F32>:$c,
         OneOf<["f16", "bf16", "tf32"]>:$element),
    (outs Registers<4, F32>:$result), "getElement()">;

#endif
