#include "codegen/Program.h"

#include "codegen/Description.h"
#include "codegen/Lowering.h"
#include "codegen/cpu/TaskEmitter.h"
#include "ir/Folding.h"
#include "runtime/Program.h"

namespace kerf {
namespace {

class ProgramEmitter {
public:
  ProgramEmitter(func::FuncOp model, ModuleContext &context,
                 const KernelCode &code)
      : model(model), context(context), code(code), weights(model),
        pointer(LLVM::LLVMPointerType::get(model.getContext())),
        i64(IntegerType::get(model.getContext(), 64)) {}

  void emitMeasure() {
    Emitter e(context, context.function("measure", pointer, {pointer, pointer}),
              0);
    Pointer sizes{e.argument(1), i64, 0};
    e.store(e.integer(arenaBytesOf(model)), sizes + ArenaBytesSlot);
    Value scratch = e.integer(ScratchHeaderBytes);
    for (const Launch &launch : code.launches)
      scratch =
          e.create<arith::MaxSIOp>(scratch, e.integer(launch.scratchBytes));
    e.store(scratch, sizes + ScratchBytesSlot);
    int64_t slot = FirstExtentSlot;
    for (Type output : model.getResultTypes())
      for (const SymInt &extent : cast<TensorType>(output).getShape())
        e.store(e.integer(extent), sizes + slot++);

    // The first requirement that fails is the cause of any others.
    Value unmet = checkNarrowSizes(e);
    auto requirements = llvm::to_vector(model.getOps<RequireOp>());
    for (RequireOp require : llvm::reverse(requirements)) {
      Value lhs = e.integer(require.getSizes()[0]),
            rhs = e.integer(require.getSizes()[1]);
      Value holds = e.create<arith::CmpIOp>(
          require.getRelation() == Relation::Equal ? arith::CmpIPredicate::eq
                                                   : arith::CmpIPredicate::sle,
          lhs, rhs);
      unmet = emitSelect(e, holds, unmet, e.text(require.getMessage()));
    }
    e.create<LLVM::ReturnOp>(unmet);
  }

  void emitExecute() {
    LLVM::LLVMFuncOp launch = context.function(
        "kerfLaunch", {}, {pointer, i64, i64, pointer, i64, i64});
    Emitter e(context,
              context.function("execute", {}, SmallVector<Type>(5, pointer)),
              Dimensions);
    int64_t most = 0;
    for (KernelOp kernel : code.distinct.kernels)
      most = std::max<int64_t>(most, kernel.getNumOperands() + 1);
    Value buffers = e.create<LLVM::AllocaOp>(pointer, pointer, e.integer(most));
    for (auto [kernel, number] :
         llvm::zip(model.getOps<KernelOp>(), code.distinct.numbers)) {
      SmallVector<Value> tensors = tensorsOf(kernel);
      for (auto [position, tensor] : llvm::enumerate(tensors))
        e.store(bufferOf(e, tensor), {buffers, pointer, int64_t(position)});
      e.create<LLVM::CallOp>(
          launch, ValueRange{e.argument(Context), e.integer(number),
                             e.integer(code.launches[number].tasks), buffers,
                             e.integer(std::ssize(tensors)),
                             e.integer(typeOf(tensors.back()).getByteSize())});
    }
    e.create<LLVM::ReturnOp>(ValueRange());
  }

private:
  enum ExecuteArgument : uint8_t {
    Context,
    Tensors,
    Dimensions,
    Arena,
    Weights
  };

  /// A message if indices would overflow, and else null.
  Value checkNarrowSizes(Emitter &e) {
    Value unmet = e.create<LLVM::ZeroOp>(pointer);
    Shape checked;
    for (const Launch &launch : code.launches) {
      for (const SymInt &size : launch.narrowSizes) {
        if (llvm::is_contained(checked, size))
          continue;
        checked.push_back(size);
        if (Value fits = e.holds(Bound{size, maxNarrowIndex}))
          unmet =
              emitSelect(e, fits, unmet,
                         e.text(formatText(
                             "kernels that were compiled for smaller typical "
                             "sizes (see --dim) need {} < {}",
                             size, maxNarrowIndex)));
      }
    }
    return unmet;
  }

  Value bufferOf(Emitter &e, Value value) {
    Type byte = e.builder.getI8Type();
    if (auto input = dyn_cast<BlockArgument>(value))
      return e.load({e.argument(Tensors), pointer, input.getArgNumber()});
    if (auto weight = weights.offsets.find(value);
        weight != weights.offsets.end())
      return e.address({e.argument(Weights), byte, weight->second});
    if (auto alias = value.getDefiningOp<ReshapeOp>())
      return bufferOf(e, alias.getSource());
    if (auto offset = cast<KernelOp>(value.getDefiningOp()).getOffset())
      return e.address({e.argument(Arena), byte, offset->front()});
    OperandRange outputs = model.front().getTerminator()->getOperands();
    return e.load({e.argument(Tensors), pointer,
                   model.getNumArguments() +
                       (llvm::find(outputs, value) - outputs.begin())});
  }

  func::FuncOp model;
  ModuleContext &context;
  const KernelCode &code;
  WeightLayout weights;
  Type pointer, i64;
};

/// Without F16C, LLVM would convert by calling libgcc.
Error checkConversions(func::FuncOp model, const Target &target) {
  bool needsF16C = false;
  model.walk([&](Operation *op) {
    for (Type type : op->getOperandTypes())
      needsF16C |=
          type.isF16() || (isa<TensorType>(type) &&
                           cast<TensorType>(type).getElementType().isF16());
  });
  if (needsF16C && target.isX86() && !target.has("f16c"))
    return makeError(
        "float16 needs F16C, which '{}' lacks; wanted x86-64-v3 or later",
        target.cpu);
  return Error::success();
}

} // namespace

WeightLayout::WeightLayout(func::FuncOp model) {
  constexpr int64_t cacheLine = 64;
  WeightAnalysis analysis;
  for (KernelOp kernel : model.getOps<KernelOp>())
    for (Value input : kernel.getInputs())
      if (analysis.isConstant(input) && offsets.insert({input, bytes}).second)
        bytes += roundUp(typeOf(input).getByteSize(), cacheLine).constantTerm();
}

SmallVector<SymInt> dimensionsOf(func::FuncOp model) {
  SmallVector<SymInt> dimensions;
  for (Value input : model.getArguments())
    for (const SymInt &extent : shapeOf(input))
      if (!extent.isConstant() && !llvm::is_contained(dimensions, extent))
        dimensions.push_back(extent);
  return dimensions;
}

Expected<std::unique_ptr<llvm::Module>>
generateProgram(func::FuncOp model, const Target &target,
                llvm::LLVMContext &context) {
  loadCodegenDialects(model.getContext());
  OwningOpRef<ModuleOp> host =
      ModuleOp::create(UnknownLoc::get(model.getContext()));
  ModuleContext functions{*host, dimensionsOf(model)};
  KernelCode code{DistinctKernels(model)};
  if (target.gpu) {
    KERF_TRY(code.onDevice, cuda::generateKernels(model, target));
    KERF_CHECK(cuda::compileKernels(code.onDevice, *target.gpu));
    for (const cuda::Kernel &kernel : code.onDevice)
      code.launches.push_back(kernel.launch);
  } else {
    KERF_CHECK(checkConversions(model, target));
    for (auto [number, kernel] : llvm::enumerate(code.distinct.kernels))
      code.launches.push_back(cpu::generateKernel(
          functions, kernel, symbolOf(kernel, number), target));
  }
  ProgramEmitter program(model, functions, code);
  program.emitMeasure();
  program.emitExecute();
  KERF_TRY(std::unique_ptr<llvm::Module> module,
           translateToLLVM(*host, context));
  addProgramTables(*module, model, target, code);
  KERF_CHECK(optimizeFor(*module, target));
  return module;
}

} // namespace kerf
