#include "codegen/host/ChainCall.h"
#include "codegen/host/Host.h"
#include "ir/State.h"
#include "runtime/Program.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kerf {
namespace {

/// For each operation of `model`, the inputs whose last reader has just run.
DenseMap<Operation *, SmallVector<int64_t>> findDeadInputs(func::FuncOp model) {
  llvm::MapVector<int64_t, Operation *> lastReaders;
  for (Operation &op : model.front())
    for (Value operand : op.getOperands()) {
      while (auto alias = operand.getDefiningOp<ReshapeOp>())
        operand = alias.getSource();
      if (auto input = dyn_cast<BlockArgument>(operand);
          input && !isState(input))
        lastReaders[input.getArgNumber()] = &op;
    }
  DenseMap<Operation *, SmallVector<int64_t>> dead;
  for (auto [input, reader] : lastReaders) {
    // All that a chain touches is alive together.
    for (bool isInChain = false;; reader = reader->getNextNode()) {
      if (auto kernel = dyn_cast<KernelOp>(reader))
        isInChain = staysInBand(kernel);
      if (!isInChain)
        break;
    }
    dead[reader->getNextNode()].push_back(input);
  }
  return dead;
}

/// After a failure the runtime's functions do nothing, so there is no way out
/// but the end.
class ExecuteEmitter : Emitter {
public:
  ExecuteEmitter(ModuleContext &context, func::FuncOp model,
                 const KernelCode &code, const WeightBlock &weights)
      : Emitter(context, declare(context), Dimensions), model(model),
        code(code), weights(weights), memory(model),
        deadBefore(findDeadInputs(model)) {
    int64_t most = KERF_MAX_RANK;
    for (auto [position, kernel] : llvm::enumerate(kernelsOf(model))) {
      positions[kernel] = int64_t(position);
      most = std::max<int64_t>(most, std::ssize(tensorsOf(kernel)));
    }
    for (const Chain &chain : llvm::make_second_range(memory.chains))
      most = std::max(most, wordsOfChainCall(chain));
    list = create<LLVM::AllocaOp>(pointerType, i64, integer(most));
    for (auto [number, part] : llvm::enumerate(stateOf(model))) {
      partOfInput[part.input] = partOfOutput[part.output] = int64_t(number);
      leaveToBranches(model.front().back().getOperand(part.output),
                      int64_t(number));
    }
  }

  void emit() {
    for (auto [position, output] : llvm::enumerate(emitCall(model, {}))) {
      if (partOfOutput.contains(position))
        keep(partOfOutput[position], output);
      else if (isLate(typeOf(output)))
        callRuntime("kerfDeliver",
                    {integer(position), bufferOf(output), listShape(output)});
      else if (isState(ownerOf(output)))
        callRuntime("kerfCopy", {outputOfRun(int64_t(position)),
                                 bufferOf(output), bytesOf(output)});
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

  bool isForGpu() const { return !code.onDevice.empty(); }

  void require(Value holds, StringRef message, Value found) {
    if (holds)
      callRuntime("kerfRequire",
                  {create<arith::ExtUIOp>(i64, holds), text(message), found});
  }

  //===- Memory -----------------------------------------------------------===//

  /// The value that has the buffer of `value`, which may be an argument or be
  /// tied to one.
  Value ownerOf(Value value) {
    if (Value given = callers.lookup(value))
      return ownerOf(given);
    StorageAttr storage = storageOf(value);
    if (!storage || storage.getKind() != StorageKind::Argument)
      return value;
    return ownerOf(value.getParentBlock()->getArgument(
        storage.getPosition().constantTerm()));
  }

  Value tensorOfRun(int64_t position) {
    return load({argument(Tensors), pointerType, position});
  }

  Value outputOfRun(int64_t position) {
    return callRuntime(
        "kerfBorrow",
        {integer(position), tensorOfRun(model.getNumArguments() + position)},
        pointerType);
  }

  /// Where `value` is. If its size is late, that has room for `bytes`.
  Value bufferOf(Value value, Value bytes = {}) {
    value = ownerOf(value);
    if (Value current = currentState.lookup(value))
      return current;
    if (auto input = dyn_cast<BlockArgument>(value))
      return isState(input)
                 ? callRuntime("kerfHeld",
                               {integer(partOfInput[input.getArgNumber()]),
                                bytes ? bytes : integer(0)},
                               pointerType)
                 : tensorOfRun(input.getArgNumber());
    if (std::optional<int64_t> offset = weights.offsetOf(value))
      return address({argument(Weights), builder.getI8Type(), *offset});
    if (auto alias = value.getDefiningOp<ReshapeOp>())
      return bufferOf(alias.getSource());
    return bufferAt(storageOf(value), value.getDefiningOp(), bytes);
  }

  /// The same for some `storage` that `op` has.
  Value bufferAt(StorageAttr storage, Operation *op, Value bytes = {}) {
    if (storage.getKind() == StorageKind::Arena)
      return address({argument(Arena), builder.getI8Type(),
                      memory.positionOf(storage, op)});
    if (storage.getKind() == StorageKind::Slot)
      return callRuntime(
          "kerfAcquire",
          {integer(memory.positionOf(storage, op)), bytes ? bytes : integer(0)},
          pointerType);
    int64_t position = storage.getPosition().constantTerm();
    if (op->getParentOp() == model && partOfOutput.contains(position))
      return callRuntime(
          "kerfSpare",
          {integer(partOfOutput[position]), bytes ? bytes : integer(0)},
          pointerType);
    return op->getParentOp() == model
               ? outputOfRun(position)
               : nextState.at({op->getParentOp(), position});
  }

  Value slotOf(Value value) {
    value = ownerOf(value);
    return integer(memory.positionOf(storageOf(value), value.getDefiningOp()));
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

  Value listShape(Value tensor) {
    for (auto [axis, extent] : llvm::enumerate(shapeOf(tensor)))
      store(integer(extent), {list, i64, int64_t(axis)});
    return list;
  }

  void setDimension(const SymInt &symbol, Value size) {
    store(size, {dimensionArray(), i64,
                 llvm::find(context.dimensions, symbol) -
                     context.dimensions.begin()});
  }

  void copy(Value target, Value source) {
    Value bytes = bytesOf(source);
    callRuntime("kerfCopy", {bufferOf(target, bytes), bufferOf(source), bytes});
  }

  /// Gives the extents of `targets` that are among `defines` those of
  /// `sources`.
  void takeSizes(ValueRange targets, ValueRange sources,
                 ArrayRef<SymInt> defines) {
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

  //===- State ------------------------------------------------------------===//

  /// A branch that only passes on the `next` value of a part need not copy it.
  void leaveToBranches(Value next, int64_t part) {
    auto branch = next.getDefiningOp<BranchOp>();
    if (!branch || !next.hasOneUse())
      return;
    keptInBranch[next] = part;
    for (const BranchSide &side : sidesOf(branch))
      leaveToBranches(side.result(cast<OpResult>(next).getResultNumber()).get(),
                      part);
  }

  void keep(int64_t part, Value next) {
    if (!keptInBranch.contains(next))
      callRuntime("kerfKeep", {integer(part), bufferOf(next), listShape(next)});
  }

  void emit(JournalOp op) {
    ArrayRef<SymInt> runs = shapeOf(op.getBefore());
    callRuntime(
        "kerfJournal",
        {bufferOf(op.getState()), bufferOf(op.getStarts()),
         bufferOf(op.getBefore()), integer(runs[0]),
         integer(runs[1] * byteWidthOf(elementTypeOf(op.getBefore())))});
  }

  //===- Operations -------------------------------------------------------===//

  /// Returns the function's results. An argument that is null has its
  /// `currentState`.
  ValueRange emitCall(func::FuncOp function, ArrayRef<Value> arguments) {
    for (auto [parameter, given] :
         llvm::zip(function.getArguments(), arguments))
      callers[parameter] = given;
    for (Operation &op : function.front()) {
      for (int64_t input : deadBefore.lookup(&op))
        callRuntime("kerfGiveBack", {integer(input)});
      TypeSwitch<Operation *>(&op)
          .Case([&](KernelOp kernel) {
            if (auto *chain = memory.chains.find(kernel);
                chain != memory.chains.end())
              emit(chain->second);
            else if (!kernel.getLinkAttr())
              emit(kernel);
          })
          .Case<RequireOp, SizeOp, DrawOp, JournalOp, BranchOp, LoopOp>(
              [&](auto op) { emit(op); });
    }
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
    if (isLate(launch.scratchBytes) || (isForGpu() && launch.scratchBytes != 0))
      callRuntime("kerfReserveScratch", {integer(launch.scratchBytes)});
    Call usual{integer(number), integer(launch.tasks)};
    if (launch.assumptions.empty())
      return usual;
    return choose(launch.assumptions, usual,
                  prepare(code.generalForms.at(number)));
  }

  Call prepare(KernelOp kernel) {
    Call chosen = prepare(code.distinct.numbers[positions[kernel]]);
    for (const KernelCode::Version &version : code.versions)
      chosen = choose(version.applies,
                      prepare(version.numbers[positions[kernel]]), chosen);
    return chosen;
  }

  Value firstByteOf(Value tensor, Value buffer) {
    return address({buffer, builder.getI8Type(), runsOf(tensor).first});
  }

  /// The address of `tensor` that the code of `kernel` takes.
  Value addressFor(KernelOp kernel, Value tensor) {
    if (tensor.getDefiningOp() != kernel)
      return bufferOf(tensor);
    Value buffer = bufferOf(tensor, bytesOf(tensor));
    // A CPU's kernel is given the start of its window, so that windows at
    // different offsets share their code; see `signatureOf`.
    return isForGpu() ? buffer : firstByteOf(tensor, buffer);
  }

  /// Tells the runtime of what `kernel` may touch, which is how it finds those
  /// that can run side by side.
  void declareAccesses(KernelOp kernel) {
    for (auto [position, tensor] : llvm::enumerate(tensorsOf(kernel))) {
      if (weights.offsetOf(tensor))
        continue;
      Value buffer = load({list, pointerType, int64_t(position)});
      Runs runs = runsOf(tensor);
      callRuntime("kerfTouch",
                  {address({buffer, builder.getI8Type(), runs.first}),
                   integer(runs.count), integer(runs.bytes),
                   integer(runs.pitch),
                   integer(tensor.getDefiningOp() == kernel)});
    }
  }

  void show(KernelOp kernel) {
    Value result = kernel.getResult(0);
    Runs runs = runsOf(result);
    callRuntime("kerfShow",
                {integer(positions[kernel]),
                 firstByteOf(result, bufferOf(result)), integer(runs.count),
                 integer(runs.bytes), integer(runs.pitch)});
  }

  void emit(KernelOp kernel) {
    auto [number, tasks] = prepare(kernel);
    SmallVector<Value> tensors = tensorsOf(kernel);
    // The results first: state that grows for one of them may move.
    for (int64_t position : llvm::reverse(llvm::seq(std::ssize(tensors))))
      store(addressFor(kernel, tensors[position]),
            {list, pointerType, position});
    if (isForGpu())
      declareAccesses(kernel);
    callRuntime("kerfLaunch", {integer(positions[kernel]), number, tasks, list,
                               integer(std::ssize(tensors))});
    show(kernel);
  }

  //===- Chains -----------------------------------------------------------===//

  void emit(const Chain &chain) {
    branch(
        create<arith::CmpIOp>(arith::CmpIPredicate::ne,
                              callRuntime("kerfIsWatched", {}, i64),
                              integer(0)),
        {},
        [&] {
          for (const Chain::Link &link : chain.links)
            emit(link.kernel);
          return Values();
        },
        [&] {
          launchInBands(chain);
          return Values();
        });
  }

  void launchInBands(const Chain &chain) {
    Value call = emitChainCall(
        *this, chain, list,
        [&](KernelOp kernel) { return prepare(kernel).number; },
        [&](KernelOp kernel, Value tensor) {
          return addressFor(kernel, tensor);
        });
    callRuntime("kerfLaunchChain",
                {integer(positions[chain.links.front().kernel]), call});
  }

  //===- Sizes and branches -----------------------------------------------===//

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

  void emit(DrawOp op) {
    for (const SymInt &symbol : op.getDefines())
      setDimension(symbol,
                   callRuntime("kerfDraw",
                               {integer(op.getSeed().has_value()),
                                constant(builder.getI64IntegerAttr(
                                    int64_t(op.getSeed().value_or(0))))},
                               i64));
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
      ValueRange captured = op.getInputs();
      ValueRange results = emitCall(
          function, llvm::to_vector(isFirst ? captured.take_front(count)
                                            : captured.take_back(count)));
      for (auto [target, result] : llvm::zip(op.getResults(), results)) {
        if (keptInBranch.contains(target))
          keep(keptInBranch[target], result);
        else
          copy(target, result);
      }
      takeSizes(op.getResults(), results, op.getDefines());
      return Values();
    };
    branch(
        isNonZero(op.getCondition()[0]), {},
        [&] { return take(op.getThen(), true); },
        [&] { return take(op.getOtherwise(), false); });
    forgetDimensions();
  }

  //===- Loops ------------------------------------------------------------===//

  // No step copies the state. A part that the body updates in place stays where
  // the loop's result will be. One of late size trades slots with the body's
  // result. Any other goes back and forth between that buffer and a spare one.

  void emit(LoopOp op) {
    func::FuncOp body = functionNamed(op, op.getBody());
    ValueRange state = op.getResults().take_front(op.getCarried());
    Value count = integer(op.getCount()[0]), zero = integer(0);
    for (auto [part, initial] : llvm::zip(state, op.getInputs()))
      if (!tiedInputOf(part))
        copy(part, initial);
    // A stack that is to be the model's state gets all of its room at once.
    for (Value stack : tensorResults(op).drop_front(op.getCarried()))
      if (!isLate(typeOf(stack)))
        bufferOf(stack, bytesOf(stack));
    takeSizes(state, op.getInputs(), op.getDefines().drop_front());
    setDimension(op.getStep(), zero);

    // The finished steps, and then the two buffers of each part that
    // alternates.
    Values start{zero};
    SmallVector<unsigned> alternating;
    for (auto [number, part] : llvm::enumerate(state)) {
      if (isLate(typeOf(part)) || updatesInPlace(body, number))
        continue;
      alternating.push_back(number);
      auto spare = cast<StorageAttr>(
          op.getStorageAttr()[tensorResults(op).size() + number]);
      start.append({bufferOf(part, bytesOf(part)), bufferAt(spare, op)});
    }
    Values end = branch(
        create<arith::CmpIOp>(arith::CmpIPredicate::slt, zero, count),
        ValueRange(start).getTypes(),
        [&] {
          return repeat(start, [&](ValueRange before) {
            return emitStep(op, count, alternating, before);
          });
        },
        [&] { return start; });
    forgetDimensions();
    for (auto [i, number] : llvm::enumerate(alternating))
      callRuntime("kerfCopy", {start[1 + 2 * i], end[1 + 2 * i],
                               bytesUnlessSame(state[number], start[1 + 2 * i],
                                               end[1 + 2 * i])});
  }

  Value bytesUnlessSame(Value tensor, Value target, Value source) {
    return emitSelect(
        *this, create<LLVM::ICmpOp>(LLVM::ICmpPredicate::eq, target, source),
        integer(0), bytesOf(tensor));
  }

  /// Gives whether to go on, and then what `before` has become.
  Values emitStep(LoopOp op, Value count, ArrayRef<unsigned> alternating,
                  ValueRange before) {
    func::FuncOp body = functionNamed(op, op.getBody());
    size_t carried = op.getCarried();
    ValueRange state = op.getResults().take_front(carried);
    forgetDimensions();
    Value done = create<arith::AddIOp>(before[0], integer(1));
    Values after{done}, arguments(state);
    llvm::append_range(arguments, op.getInputs().drop_front(carried));
    for (auto [i, number] : llvm::enumerate(alternating)) {
      Value current = before[1 + 2 * i], next = before[2 + 2 * i];
      currentState[body.getArgument(number)] = current;
      nextState[{body, number}] = next;
      arguments[number] = nullptr;
      after.append({next, current});
    }
    ValueRange results = emitCall(body, arguments);

    for (auto [stack, slice] :
         llvm::drop_begin(llvm::zip(op.getResults(), results), carried)) {
      Value bytes = bytesOf(slice);
      Value begin = bufferOf(stack, create<arith::MulIOp>(done, bytes));
      Value end =
          create<LLVM::GEPOp>(pointerType, builder.getI8Type(), begin,
                              Value(create<arith::MulIOp>(before[0], bytes)));
      callRuntime("kerfCopy", {end, bufferOf(slice), bytes});
    }
    Value proceeds = isNonZero(op.getProceeds()[0]);
    for (auto [number, part] : llvm::enumerate(state))
      if (isLate(typeOf(part)) && !updatesInPlace(body, number))
        callRuntime("kerfTradeSlots", {slotOf(part), slotOf(results[number])});
    takeSizes(state, results, op.getDefines().drop_front());
    setDimension(op.getStep(), done);
    Value limit =
        create<arith::MulIOp>(count, callRuntime("kerfIsWell", {}, i64));
    after.insert(after.begin(),
                 create<arith::AndIOp>(
                     proceeds, create<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                                     done, limit)));
    return after;
  }

  func::FuncOp model;
  const KernelCode &code;
  const WeightBlock &weights;
  MemoryLayout memory;
  DenseMap<Operation *, SmallVector<int64_t>> deadBefore;
  DenseMap<Operation *, int64_t> positions; // Of the kernels.
  DenseMap<Value, Value> callers;           // What each argument stands for.
  /// The buffers of a step's alternating state: by the body's argument, and by
  /// the body and the number of its result.
  DenseMap<Value, Value> currentState;
  DenseMap<std::pair<Operation *, int64_t>, Value> nextState;
  /// The number of each part of the model's state.
  DenseMap<int64_t, int64_t> partOfInput, partOfOutput;
  DenseMap<Value, int64_t> keptInBranch;
  Value list; // Of buffers or of extents, or a `ChainCall`.
};

} // namespace

void emitExecute(ModuleContext &context, func::FuncOp model,
                 const KernelCode &code, const WeightBlock &weights) {
  ExecuteEmitter(context, model, code, weights).emit();
}

} // namespace kerf
