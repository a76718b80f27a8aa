// What only a GPU can do, as typed operations. Each is a call of the function of
// Intrinsics.cuh or Hopper.cuh that has its name, where its meaning is written.

#ifndef KERF_CUDA_PRELUDE_TD
#define KERF_CUDA_PRELUDE_TD

include "mlir/Dialect/LLVMIR/LLVMOpBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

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
defvar Constant = LLVM_PointerInAddressSpace<5>;
defvar TensorMap = LLVM_PointerInAddressSpace<6>;
defvar Count = ConfinedAttr<I64Attr, [IntNonNegative]>;

class Registers<int count, Type element> : VectorOfLengthAndType<[count], [element]>;
class OneOf<list<string> words> : StringBasedAttr<
    Or<!foreach(word, words, CPred<"::llvm::cast<::mlir::StringAttr>($_self) == \"" # word # "\"">)>,
    "one of " # !interleave(words, ", ")>;

//===- Threads ------------------------------------------------------------===//

def ThreadNumberOp : PreludeOp<"thread_number", "threadNumber", (ins), (outs I32:$result)>;
def BlockNumberOp : PreludeOp<"block_number", "blockNumber", (ins), (outs I32:$result)>;
def BlockCountOp : PreludeOp<"block_count", "blockCount", (ins), (outs I32:$result)>;
def BarrierOp : PreludeOp<"barrier", "barrier", (ins)>;
def ExchangeOp : PreludeOp<"exchange", "exchange",
    (ins AnyTypeOf<[AnySignlessInteger, F32, F64]>:$value, I32:$mask), (outs AnyType:$result),
    "typeName(getType())", [AllTypesMatch<["value", "result"]>]>;

def VotesOp : PreludeOp<"votes", "votesOf", (ins I1:$vote), (outs I32:$result)>;

def StartSuccessorOp : PreludeOp<"start_successor", "startSuccessor", (ins)>;
def BeginPhaseOp : PreludeOp<"begin_phase", "beginPhase", (ins I64:$phase)>;
def AwaitPredecessorOp : PreludeOp<"await_predecessor", "awaitPredecessor", (ins)>;

//===- Memory -------------------------------------------------------------===//

def ConstantInputOp : PreludeOp<"constant", "constant",
    (ins Parameter:$begin, I64:$bytes), (outs Constant:$result)>;
def InputOp : PreludeOp<"input", "input", (ins Parameter:$begin, I64:$bytes), (outs Input:$result)>;
def OutputOp : PreludeOp<"output", "output", (ins Parameter:$begin, I64:$bytes), (outs Global:$result)>;
def UpdateOp : PreludeOp<"update", "update", (ins Parameter:$begin, I64:$bytes), (outs Global:$result)>;
def WindowOp : PreludeOp<"window", "window",
    (ins Parameter:$begin, I64:$bytes, I64:$first, I64:$run, I64:$pitch), (outs Global:$result)>;
def WorkspaceOp : PreludeOp<"workspace", "workspace",
    (ins Parameter:$begin, I64:$offset, I64:$bytes), (outs Global:$result)>;
def SharedMemoryOp : PreludeOp<"shared_memory", "sharedMemory", (ins), (outs Shared:$result)>;
def PinnedOp : PreludeOp<"pinned", "pinned",
    (ins AnyTypeOf<[LLVM_AnyPointer, I32]>:$value), (outs AnyType:$result), "",
    [Pure, AllTypesMatch<["value", "result"]>]>;
def FenceOp : PreludeOp<"fence", "fence", (ins)>;
def ArriveOp : PreludeOp<"arrive", "arrive", (ins Global:$counter, I32:$count), (outs I32:$result)>;

//===- Asynchronous copies ------------------------------------------------===//

def CopyAsyncOp : PreludeOp<"copy_async", "copyAsync",
    (ins Shared:$to, AnyTypeOf<[Input, Constant]>:$from, I1:$isInside,
         ConfinedAttr<I64Attr, [IntMinValue<4>, IntMaxValue<16>, IntPowerOf2]>:$bytes),
    (outs), "getBytes()">;
def CommitCopiesOp : PreludeOp<"commit_copies", "commitCopies", (ins)>;
def AwaitCopiesOp : PreludeOp<"await_copies", "awaitCopies",
    (ins Count:$pending), (outs), "getPending()">;

//===- Arithmetic ---------------------------------------------------------===//

def CountBitsOp : PreludeOp<"count_bits", "countBits", (ins I32:$x), (outs I32:$result)>;
def RoughExp2Op : PreludeOp<"rough_exp2", "roughExp2", (ins F32:$x), (outs F32:$result)>;

//===- Tensor cores -------------------------------------------------------===//

def RoundPairOp : PreludeOp<"round_pair", "roundPair",
    (ins F32:$first, F32:$second, OneOf<["f16", "bf16"]>:$element), (outs I32:$result),
    "getElement()", [Pure]>;
def RoundToTf32Op : PreludeOp<"round_to_tf32", "roundToTf32", (ins I32:$bits), (outs I32:$result)>;
def LoadMatricesOp : PreludeOp<"load_matrices", "loadMatrices",
    (ins Shared:$row, BoolAttr:$transposed), (outs Registers<4, I32>:$result), "getTransposed()">;
defvar Factor = OneOf<["f16", "bf16", "tf32", "i8", "u8"]>;
defvar FourSums = VectorOfLengthAndType<[4], [F32, I32]>;
def MmaOp : PreludeOp<"mma", "mma",
    (ins Registers<4, I32>:$a, Registers<2, I32>:$b, FourSums:$c,
         Factor:$lhs, Factor:$rhs),
    (outs FourSums:$result),
    [{formatText("{}, {}, {}", getLhs(), getRhs(), typeName(getType().getElementType()))}]>;

//===- sm_90a -------------------------------------------------------------===//

def WarpNumberOp : PreludeOp<"warp_number", "warpNumber", (ins), (outs I32:$result)>;
def IsElectedOp : PreludeOp<"is_elected", "isElected", (ins), (outs I1:$result)>;
def WarpBarrierOp : PreludeOp<"warp_barrier", "warpBarrier", (ins)>;
def ClusterBarrierOp : PreludeOp<"cluster_barrier", "clusterBarrier", (ins)>;
def InBlockOp : PreludeOp<"in_block", "inBlock", (ins Shared:$own, I32:$rank), (outs Shared:$result)>;
def YieldRegistersOp : PreludeOp<"yield_registers", "yieldRegisters",
    (ins Count:$count), (outs), "getCount()">;
def TakeRegistersOp : PreludeOp<"take_registers", "takeRegisters",
    (ins Count:$count), (outs), "getCount()">;

def InitBarrierOp : PreludeOp<"init_barrier", "initBarrier", (ins Shared:$barrier, I32:$arrivals)>;
def ArriveAtOp : PreludeOp<"arrive_at", "arriveAt", (ins Shared:$barrier)>;
def ArriveExpectingOp : PreludeOp<"arrive_expecting", "arriveExpecting",
    (ins Shared:$barrier, I32:$bytes)>;
def AwaitPhaseOp : PreludeOp<"await_phase", "awaitPhase", (ins Shared:$barrier, I32:$parity)>;

defvar Corner = VectorOfLengthAndType<[2, 3, 4, 5], [I32]>;
def PrefetchMapOp : PreludeOp<"prefetch_map", "prefetchMap", (ins TensorMap:$map)>;
def CopyBoxOp : PreludeOp<"copy_box", "copyBox",
    (ins Shared:$to, TensorMap:$map, Shared:$barrier, Corner:$at), (outs),
    "getAt().getType().getNumElements()">;
def PrefetchBoxOp : PreludeOp<"prefetch_box", "prefetchBox", (ins TensorMap:$map, Corner:$at), (outs),
    "getAt().getType().getNumElements()">;
def CopyPixelsOp : PreludeOp<"copy_pixels", "copyPixels",
    (ins Shared:$to, TensorMap:$map, Shared:$barrier, Registers<4, I32>:$at, Registers<2, I32>:$tap)>;

defvar Sums = VectorOfLengthAndType<[8, 16, 24, 32, 48, 64, 96, 128], [F32]>;
def DescribeTileOp : PreludeOp<"describe_tile", "describeTile", (ins Shared:$tile), (outs I64:$result)>;
def BeginProductsOp : PreludeOp<"begin_products", "beginProducts", (ins)>;
def CommitProductsOp : PreludeOp<"commit_products", "commitProducts", (ins)>;
def AwaitProductsOp : PreludeOp<"await_products", "awaitProducts",
    (ins Count:$pending), (outs), "getPending()">;
def SettledOp : PreludeOp<"settled", "settled",
    (ins AnyTypeOf<[Sums, Registers<4, I32>]>:$registers), (outs AnyVectorOfNonZeroRank:$result),
    "typeName(getType())", [AllTypesMatch<["registers", "result"]>]>;
def GroupMmaOp : PreludeOp<"group_mma", "groupMma",
    (ins I64:$a, I64:$b, Sums:$c, OneOf<["f16", "bf16"]>:$element, BoolAttr:$depthByColumns),
    (outs Sums:$result),
    [{formatText("{}, {}, {}", getElement(), getType().getNumElements(), getDepthByColumns())}],
    [AllTypesMatch<["c", "result"]>]>;
def GroupMmaHeldOp : PreludeOp<"group_mma_held", "groupMmaHeld",
    (ins Registers<4, I32>:$a, I64:$b, VectorOfLengthAndType<[32, 64], [F32]>:$c,
         OneOf<["f16", "bf16"]>:$element),
    (outs Sums:$result), [{formatText("{}, {}", getElement(), getType().getNumElements())}],
    [AllTypesMatch<["c", "result"]>]>;

#endif
