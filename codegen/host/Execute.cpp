#include "codegen/host/Host.h"
#include "runtime/Program.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kerf {
namespace {

/// After a failure the runtime's functions do nothing, so there is no way out
/// but the end.
class ExecuteEmitter : Emitter {
public:
  ExecuteEmitter(ModuleContext &context, func::FuncOp model,
                 const KernelCode &code)
      : Emitter(context, declare(context), Dimensions), model(model),
        code(code), weights(model), memory(model) {
    int64_t most = KERF_MAX_RANK;
    for (auto [position, kernel] : llvm::enumerate(kernelsOf(model))) {
      positions[kernel] = int64_t(position);
      most = std::max<int64_t>(most, kernel.getNumOperands() + 1);
    }
    list = create<LLVM::AllocaOp>(pointerType, i64, integer(most));
  }

  void emit() {
    for (auto [position, output] : llvm::enumerate(emitCall(model, {}))) {
      if (!isLate(typeOf(output)))
        continue;
      for (auto [axis, extent] : llvm::enumerate(shapeOf(output)))
        store(integer(extent), {list, i64, int64_t(axis)});
      callRuntime("kerfDeliver", {integer(position), bufferOf(output), list});
    }
    create<LLVM::ReturnOp>(ValueRange());
  }

private:
  enum Argument : uint8_t { Context, Tensors, Dimensions, Arena, Weights };

  static LLVM::LLVMFuncOp declare(ModuleContext &context) {
    Type pointer = LLVM::LLVMPointerType::get(context.module.getContext());
    return context.function("execute", {}, SmallVector<Type>(5, pointer));
  }

  Value callRuntime(StringRef name, Values arguments, Type result = {}) {
    arguments.insert(arguments.begin(), argument(Context));
    return call(name, result, arguments);
  }

  void require(Value holds, StringRef message, Value found) {
    if (holds)
      callRuntime("kerfRequire",
                  {create<arith::ExtUIOp>(i64, holds), text(message), found});
  }

  //===- Memory -----------------------------------------------------------===//

  /// Where `value` is. If its size is late, that has room for `bytes`.
  Value bufferOf(Value value, Value bytes = {}) {
    Type byte = builder.getI8Type();
    if (Value given = callers.lookup(value))
      return bufferOf(given);
    if (auto input = dyn_cast<BlockArgument>(value))
      return load({argument(Tensors), pointerType, input.getArgNumber()});
    if (auto *weight = weights.offsets.find(value);
        weight != weights.offsets.end())
      return address({argument(Weights), byte, weight->second});
    if (auto alias = value.getDefiningOp<ReshapeOp>())
      return bufferOf(alias.getSource());
    if (std::optional<Place> place = memory.placeOf(value))
      return place->slot ? callRuntime("kerfAcquire",
                                       {integer(*place->slot),
                                        bytes ? bytes : integer(0)},
                                       pointerType)
                         : address({argument(Arena), byte, place->offset});
    OperandRange outputs = model.front().getTerminator()->getOperands();
    return load({argument(Tensors), pointerType,
                 model.getNumArguments() +
                     (llvm::find(outputs, value) - outputs.begin())});
  }

  /// Negative if it overflows, which no slot can have.
  Value bytesOf(Value tensor) {
    if (!isLate(typeOf(tensor)))
      return integer(typeOf(tensor).getByteSize());
    Value bytes = integer(byteWidthOf(elementTypeOf(tensor)));
    for (const SymInt &extent : shapeOf(tensor))
      bytes = callRuntime("kerfMultiply", {bytes, integer(extent)}, i64);
    return bytes;
  }

  void setDimension(const SymInt &symbol, Value size) {
    store(size, {dimensionArray(), i64,
                 llvm::find(context.dimensions, symbol) -
                     context.dimensions.begin()});
  }

  /// Copies `sources` to `targets`, whose extents among `defines` follow suit.
  void assign(ValueRange targets, ValueRange sources,
              ArrayRef<SymInt> defines) {
    for (auto [target, source] : llvm::zip(targets, sources)) {
      Value bytes = bytesOf(source);
      callRuntime("kerfCopy",
                  {bufferOf(target, bytes), bufferOf(source), bytes});
    }
    // All of these are still in terms of the old sizes.
    SmallVector<std::pair<SymInt, Value>> changes;
    for (auto [target, source] : llvm::zip(targets, sources))
      for (auto [extent, size] : llvm::zip(shapeOf(target), shapeOf(source)))
        if (llvm::is_contained(defines, extent))
          changes.emplace_back(extent, integer(size));
    for (const auto &[symbol, size] : changes) {
      require(holds(Bound{bind(size, INT64_MAX), maxLateSize + 1}),
              formatText("an extent that depends on data must be at most {}",
                         maxLateSize),
              size);
      setDimension(symbol, size);
    }
    forgetDimensions();
  }

  //===- Operations -------------------------------------------------------===//

  /// Returns the function's results.
  ValueRange emitCall(func::FuncOp function, ValueRange arguments) {
    for (auto [parameter, given] :
         llvm::zip(function.getArguments(), arguments))
      callers[parameter] = given;
    for (Operation &op : function.front())
      TypeSwitch<Operation *>(&op)
          .Case<KernelOp, RequireOp, SizeOp, BranchOp, LoopOp>(
              [&](auto op) { emit(op); });
    return function.front().getTerminator()->getOperands();
  }

  /// The code that a launch runs, and how many tasks it has.
  struct Call {
    Value number, tasks;
  };

  /// `then` where `bounds` hold.
  Call choose(ArrayRef<Bound> bounds, Call then, Call otherwise) {
    Value applies = holds(bounds);
    if (!applies)
      return then;
    return {emitSelect(*this, applies, then.number, otherwise.number),
            emitSelect(*this, applies, then.tasks, otherwise.tasks)};
  }

  /// Sees to what the code of that number needs, or its general form.
  Call prepare(size_t number) {
    const Launch &launch = code.launches[number];
    for (const SymInt &size : launch.int32Sizes)
      if (isLate(size))
        require(holds(Bound{max(size, 0), maxInt32Index}),
                int32SizeMessage(size), integer(size));
    if (isLate(launch.scratchBytes))
      callRuntime("kerfReserveScratch", {integer(launch.scratchBytes)});
    Call usual{integer(number), integer(launch.tasks)};
    if (launch.assumptions.empty())
      return usual;
    return choose(launch.assumptions, usual,
                  prepare(code.generalForms.at(number)));
  }

  void emit(KernelOp kernel) {
    Call chosen = prepare(code.distinct.numbers[positions[kernel]]);
    for (const KernelCode::Version &version : code.versions)
      chosen = choose(version.applies,
                      prepare(version.numbers[positions[kernel]]), chosen);
    auto [number, tasks] = chosen;
    Value bytes = bytesOf(kernel);
    SmallVector<Value> tensors = tensorsOf(kernel);
    for (auto [position, tensor] : llvm::enumerate(tensors))
      store(bufferOf(tensor, tensor == kernel ? bytes : Value()),
            {list, pointerType, int64_t(position)});
    callRuntime("kerfLaunch", {integer(positions[kernel]), number, tasks, list,
                               integer(std::ssize(tensors)), bytes});
  }

  void emit(RequireOp op) {
    if (!isEarly(op, model))
      require(emitRelation(*this, op), op.getMessage(),
              integer(op.getSizes()[0]));
  }

  void emit(SizeOp op) {
    const SymInt &symbol = op.getDefines()[0];
    auto [least, most] = symbol.range();
    Value size = callRuntime("kerfRead", {bufferOf(op.getSource())}, i64);
    Value fits = create<arith::CmpIOp>(
        arith::CmpIPredicate::ule, create<arith::SubIOp>(size, integer(least)),
        integer(most - least));
    require(fits,
            formatText("{}: a size must be from {} to {}", sourceNodeOf(op),
                       least, most),
            size);
    setDimension(symbol, size);
    forgetDimensions();
  }

  Value isNonZero(const SymInt &value) {
    Value number = integer(value);
    return create<arith::CmpIOp>(arith::CmpIPredicate::ne, number, integer(0));
  }

  void emit(BranchOp op) {
    auto take = [&](StringRef name, bool isFirst) {
      func::FuncOp function = functionNamed(op, name);
      size_t count = function.getNumArguments();
      ValueRange captured = op.getOperands();
      assign(op.getResults(),
             emitCall(function, isFirst ? captured.take_front(count)
                                        : captured.take_back(count)),
             op.getDefines());
      return Values();
    };
    branch(
        isNonZero(op.getCondition()[0]), {},
        [&] { return take(op.getThen(), true); },
        [&] { return take(op.getOtherwise(), false); });
    forgetDimensions();
  }

  /// The body reads the loop's state where the loop's results will be.
  void emit(LoopOp op) {
    size_t carried = op.getCarried();
    ValueRange state = op.getResults().take_front(carried);
    ArrayRef<SymInt> extents = op.getDefines().drop_front();
    Values arguments(state);
    llvm::append_range(arguments, op.getOperands().drop_front(carried));
    Value count = integer(op.getCount()[0]), zero = integer(0);
    assign(state, op.getOperands(), extents);
    setDimension(op.getStep(), zero);

    auto iterate = [&](ValueRange steps) {
      forgetDimensions();
      ValueRange results = emitCall(functionNamed(op, op.getBody()), arguments);
      Value done = create<arith::AddIOp>(steps[0], integer(1));
      for (auto [stack, slice] :
           llvm::drop_begin(llvm::zip(op.getResults(), results), carried)) {
        Value bytes = bytesOf(slice);
        Value begin = bufferOf(stack, create<arith::MulIOp>(done, bytes));
        Value end =
            create<LLVM::GEPOp>(pointerType, builder.getI8Type(), begin,
                                Value(create<arith::MulIOp>(steps[0], bytes)));
        callRuntime("kerfCopy", {end, bufferOf(slice), bytes});
      }
      Value proceeds = isNonZero(op.getProceeds()[0]);
      assign(state, results, extents);
      setDimension(op.getStep(), done);
      Value limit =
          create<arith::MulIOp>(count, callRuntime("kerfIsWell", {}, i64));
      return Values{create<arith::AndIOp>(
                        proceeds, create<arith::CmpIOp>(
                                      arith::CmpIPredicate::slt, done, limit)),
                    done};
    };
    when(create<arith::CmpIOp>(arith::CmpIPredicate::slt, zero, count),
         [&] { repeat(zero, iterate); });
    forgetDimensions();
  }

  func::FuncOp model;
  const KernelCode &code;
  WeightBlock weights;
  MemoryLayout memory;
  DenseMap<Operation *, int64_t> positions; // Of the kernels.
  DenseMap<Value, Value> callers;           // What each argument stands for.
  Value list;                               // Of buffers, or of extents.
};

} // namespace

void emitExecute(ModuleContext &context, func::FuncOp model,
                 const KernelCode &code) {
  ExecuteEmitter(context, model, code).emit();
}

} // namespace kerf
