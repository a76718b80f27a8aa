#include "codegen/Program.h"

#include "codegen/Lowering.h"
#include "ir/Folding.h"
#include "runtime/Program.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {
namespace {

class ProgramEmitter {
public:
  ProgramEmitter(func::FuncOp model, const Target &target, ModuleOp module)
      : model(model), target(target), context{module, dimensionsOf(model)},
        weights(model), pointer(LLVM::LLVMPointerType::get(model.getContext())),
        i64(IntegerType::get(model.getContext(), 64)) {}

  Error emit() {
    for (KernelOp kernel : model.getOps<KernelOp>())
      KERF_CHECK(addKernel(kernel));
    emitMeasure();
    emitExecute();
    return Error::success();
  }

private:
  struct Launch {
    LLVM::LLVMFuncOp function;
    SymInt tasks, scratchBytes;
  };

  /// Kernels that differ only in their buffers share their code.
  Error addKernel(KernelOp kernel) {
    KERF_TRY(Schedule schedule,
             Schedule::parse(kernel.getSchedule().value_or("")));
    std::string key = schedule.str() + signatureOf(kernel);
    for (GatherOp gather :
         kernel.getOps<GatherOp>()) // Its errors name its node.
      key += llvm::join(nodeNames(gather.getLoc()), "\n");
    auto [entry, isNew] = distinct.try_emplace(key);
    if (isNew) {
      LLVM::LLVMFuncOp function = context.function(
          formatText("kernel.{}.{}", launches.size(), schedule.generator), {},
          {pointer, pointer, pointer, i64});
      KernelEmitter e(context, function, kernel);
      findGenerator(schedule.generator)->emit(e, schedule, target);
      e.create<LLVM::ReturnOp>(ValueRange());
      entry->second = {function, e.taskCount(), e.scratchBytes()};
    }
    launches.emplace_back(kernel, entry->second);
    return Error::success();
  }

  void emitMeasure() {
    Emitter e(context, context.function("measure", pointer, {pointer, pointer}),
              0);
    Pointer sizes{e.argument(1), i64, 0};
    e.store(e.integer(arenaBytesOf(model)), sizes + ArenaBytesSlot);
    Value scratch = e.integer(ScratchHeaderBytes);
    for (const auto &entry : distinct)
      scratch = e.create<arith::MaxSIOp>(scratch,
                                         e.integer(entry.second.scratchBytes));
    e.store(scratch, sizes + ScratchBytesSlot);
    int64_t slot = FirstExtentSlot;
    for (Type output : model.getResultTypes())
      for (const SymInt &extent : cast<TensorType>(output).getShape())
        e.store(e.integer(extent), sizes + slot++);

    // The first requirement that fails is the cause of any others.
    Value unmet = e.create<LLVM::ZeroOp>(pointer);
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

  enum ExecuteArgument : uint8_t { Context, Tensors, Dimensions, Arena };

  Value bufferOf(Emitter &e, Value value) {
    Type byte = e.builder.getI8Type();
    if (auto input = dyn_cast<BlockArgument>(value))
      return e.load({e.argument(Tensors), pointer, input.getArgNumber()});
    if (auto weight = weights.offsets.find(value);
        weight != weights.offsets.end())
      return e.address(
          {e.create<LLVM::AddressOfOp>(pointer, WeightLayout::symbol), byte,
           weight->second});
    if (auto alias = value.getDefiningOp<ReshapeOp>())
      return bufferOf(e, alias.getSource());
    if (auto offset = cast<KernelOp>(value.getDefiningOp()).getOffset())
      return e.address({e.argument(Arena), byte, offset->front()});
    OperandRange outputs = model.front().getTerminator()->getOperands();
    return e.load({e.argument(Tensors), pointer,
                   model.getNumArguments() +
                       (llvm::find(outputs, value) - outputs.begin())});
  }

  void emitExecute() {
    OpBuilder top = OpBuilder::atBlockBegin(context.module.getBody());
    LLVM::GlobalOp::create(top, top.getUnknownLoc(), top.getI8Type(),
                           /*isConstant=*/true, LLVM::Linkage::External,
                           WeightLayout::symbol, Attribute())
        .setVisibility_(LLVM::Visibility::Hidden);
    LLVM::LLVMFuncOp launch = context.function(
        "kerfLaunch", {}, {pointer, pointer, pointer, i64, pointer});
    Emitter e(context,
              context.function("execute", {}, SmallVector<Type>(4, pointer)),
              Dimensions);

    int64_t most = 0;
    for (auto &[kernel, code] : launches)
      most = std::max<int64_t>(most, kernel.getNumOperands() + 1);
    Value buffers = e.create<LLVM::AllocaOp>(pointer, pointer, e.integer(most));
    for (auto &[kernel, code] : launches) {
      Value result = bufferOf(e, kernel);
      for (auto [position, input] : llvm::enumerate(kernel.getInputs()))
        e.store(bufferOf(e, input), {buffers, pointer, int64_t(position)});
      e.store(result, {buffers, pointer, kernel.getNumOperands()});
      e.create<LLVM::CallOp>(
          launch, ValueRange{e.argument(Context),
                             e.create<LLVM::AddressOfOp>(code.function),
                             buffers, e.integer(code.tasks), result});
    }
    e.create<LLVM::ReturnOp>(ValueRange());
  }

  func::FuncOp model;
  const Target &target;
  ModuleContext context;
  WeightLayout weights;
  Type pointer, i64;
  std::map<std::string, Launch> distinct;
  SmallVector<std::pair<KernelOp, Launch>> launches;
};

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
  OwningOpRef<ModuleOp> code =
      ModuleOp::create(UnknownLoc::get(model.getContext()));
  KERF_CHECK(ProgramEmitter(model, target, *code).emit());
  KERF_TRY(std::unique_ptr<llvm::Module> module,
           translateToLLVM(*code, context));
  addProgramTables(*module, model, target);
  KERF_CHECK(optimizeFor(*module, target));
  return module;
}

} // namespace kerf
