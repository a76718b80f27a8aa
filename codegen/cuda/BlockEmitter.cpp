#include "codegen/cuda/BlockEmitter.h"

#include "codegen/cuda/Gelu.h"
#include "ir/build/Builder.h"

#include "runtime/cuda/Program.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf::cuda {
namespace {

/// They follow the tensors.
enum ExtraParameter : uint8_t {
  ScratchParameter,
  CountersParameter,
  FaultsParameter,
  PhaseParameter
};

/// One row of all banks.
constexpr int64_t sharedAlignment = 128;

/// All that an index can count up to.
Shape sizesIn(KernelOp kernel) {
  Shape sizes;
  auto add = [&](Value tensor) {
    // An empty tensor's other axes may be long, and be looped over.
    for (const SymInt &size :
         join(shapeOf(tensor), numElements(shapeOf(tensor))))
      if (!llvm::is_contained(sizes, size))
        sizes.push_back(size);
  };
  llvm::for_each(kernel.getInputs(), add);
  for (Operation &op : kernel.getBody()->without_terminator())
    add(op.getResult(0));
  // A view that rescales an axis multiplies before it divides.
  for (ViewOp view : kernel.getOps<ViewOp>())
    for (const SymInt &coordinate : view.getMap())
      if (const Atom *atom = coordinate.asAtom();
          atom && atom->kind == Atom::Kind::FloorDiv)
        llvm::append_range(sizes, applyMap(atom->lhs, shapeOf(view)));
  return sizes;
}

/// A GPU takes several instructions for each 64-bit one.
Type indexTypeFor(KernelOp kernel) {
  bool isSmall = llvm::all_of(sizesIn(kernel), [](const SymInt &size) {
    return size.typical() < maxInt32Index;
  });
  return IntegerType::get(kernel.getContext(), isSmall ? 32 : 64);
}

} // namespace

LLVM::LLVMFuncOp BlockEmitter::declare(ModuleContext &context, KernelOp kernel,
                                       StringRef name,
                                       SmallVectorImpl<std::string> &names) {
  for (unsigned input = 0; input < kernel.getInputs().size(); ++input)
    names.push_back(formatText("input{}", input));
  for (unsigned result = 0; result < kernel.getNumResults(); ++result)
    names.push_back(result == 0 ? "result" : formatText("result{}", result));
  names.append({"scratch", "counters", "faults"});
  SmallVector<Type> types(names.size(),
                          LLVM::LLVMPointerType::get(kernel.getContext()));
  names.push_back("phase");
  for (size_t slot = 0; slot < context.dimensions.size(); ++slot)
    names.push_back(formatText("dimension{}", slot));
  types.resize(names.size(), IntegerType::get(kernel.getContext(), 64));
  return context.function(name, {}, types);
}

BlockEmitter::BlockEmitter(ModuleContext &context, LLVM::LLVMFuncOp function,
                           KernelOp kernel)
    : KernelEmitter(kernel, context, function, indexTypeFor(kernel)),
      globalPointer(
          LLVM::LLVMPointerType::get(kernel.getContext(), GlobalSpace)),
      function(function), constants(constantInputsOf(kernel)) {
  if (indexType == i32)
    launch.int32Sizes = sizesIn(kernel);
  auto pointerIn = [&](AddressSpace space) {
    return LLVM::LLVMPointerType::get(kernel.getContext(), space);
  };
  auto claimResult = [&](Value result, Value begin, Value bytes) -> Value {
    if (tiedInputOf(result))
      return create<UpdateOp>(globalPointer, begin, bytes);
    if (!partOf(result))
      return create<OutputOp>(globalPointer, begin, bytes);
    Runs runs = runsOf(result);
    return create<WindowOp>(globalPointer, begin, bytes,
                            wideInteger(runs.first), wideInteger(runs.bytes),
                            wideInteger(runs.pitch));
  };
  for (auto [position, tensor] : llvm::enumerate(tensorsOf(kernel))) {
    Value begin = argument(position),
          bytes = wideInteger(typeOf(tensor).getByteSize());
    // A tied input is no constant, so is reached only as the result that it
    // becomes.
    Value base;
    if (position >= kernel.getInputs().size())
      base = claimResult(tensor, begin, bytes);
    else if (constants[position])
      base = create<ConstantInputOp>(pointerIn(ConstantSpace), begin, bytes);
    else if (!llvm::is_contained(kernel.getTies().value_or(ArrayRef<int64_t>()),
                                 int64_t(position)))
      base = create<InputOp>(pointerIn(InputSpace), begin, bytes);
    buffers.push_back({base, elementTypeOf(tensor), 0, chunkBytes});
  }
  shared = create<SharedMemoryOp>(pointerIn(SharedSpace));
}

Index BlockEmitter::beginBlocks(ArrayRef<SymInt> grid,
                                int64_t threadsPerBlock) {
  block.threads = threadsPerBlock;
  create<StartSuccessorOp>();
  Index point =
      taskCoordinates(grid, resize(create<BlockNumberOp>(i32), indexType));
  thread = bind(resize(create<ThreadNumberOp>(i32), indexType), block.threads);
  return point;
}

BlockEmitter::Tasks
BlockEmitter::beginPersistentBlocks(const SymInt &count,
                                    int64_t threadsPerBlock) {
  block.isPersistent = true;
  SymInt first = beginBlocks(count, threadsPerBlock)[0],
         blocks = bind(resize(create<BlockCountOp>(i32), indexType), count + 1);
  return {first, blocks,
          assume(floorDiv(count - 1 - first, blocks) + 1, count + 1)};
}

Index BlockEmitter::pointOfTask(const SymInt &task, ArrayRef<SymInt> grid) {
  Index point = delinearize(assume(task, numElements(grid)), grid);
  for (auto [coordinate, extent] : llvm::zip(point, grid))
    coordinate = assume(coordinate, extent);
  return point;
}

void BlockEmitter::runPhases(ArrayRef<Phase> phases, int64_t threadsPerBlock,
                             const Gpu &gpu) {
  // All phases have one grid, and blocks with no task still take time to start.
  int64_t maxBlocks = 4 * busyBlocks(gpu);
  SymInt most;
  for (const Phase &phase : phases)
    most = max(most, numElements(phase.grid));
  bool isAlone = phases.size() == 1;
  SymInt blocks = isAlone ? most : min(most, maxBlocks),
         first = beginBlocks(blocks, threadsPerBlock)[0];
  awaitPredecessor();
  if (isAlone)
    return phases[0].task(pointOfTask(first, phases[0].grid));

  block.phases = std::ssize(phases);
  Value current = argument(buffers.size() + PhaseParameter);
  {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&function.front());
    create<BeginPhaseOp>(current);
  }
  for (auto [number, phase] : llvm::enumerate(phases)) {
    releaseShared();
    SymInt tasks = numElements(phase.grid);
    auto runTask = [&](const SymInt &turn) {
      phase.task(pointOfTask(first + turn * blocks, phase.grid));
      if (sharedEnd > 0) // The next task has the same memory.
        barrier();
    };
    when(create<arith::CmpIOp>(arith::CmpIPredicate::eq, current,
                               wideInteger(int64_t(number))),
         [&] { loop(ceilDiv(tasks - first, max(blocks, 1)), runTask); });
  }
}

Value BlockEmitter::addView(const View &view) {
  views.push_back(view);
  Block &body = function.front();
  Value map = body.addArgument(
      LLVM::LLVMPointerType::get(kernel.getContext(), TensorMapSpace),
      function.getLoc());
  function.setFunctionType(
      LLVM::LLVMFunctionType::get(function.getFunctionType().getReturnType(),
                                  llvm::to_vector(body.getArgumentTypes())));
  return map;
}

void BlockEmitter::distribute(ArrayRef<SymInt> shape,
                              function_ref<void(const Index &)> body) {
  SymInt count = numElements(shape);
  loop(ceilDiv(count, block.threads), [&](const SymInt &round) {
    SymInt cell = round * block.threads + thread;
    whenLess(cell, count, [&] { body(delinearize(cell, shape)); });
  });
}

Value BlockEmitter::exchange(Value value, int64_t mask) {
  Values others = lanesOf(value);
  for (Value &lane : others)
    lane =
        create<ExchangeOp>(lane.getType(), lane,
                           constant(builder.getI32IntegerAttr(int32_t(mask))));
  return vectorOf(others);
}

Value BlockEmitter::combineInWarp(Combiner combiner, Type elementType,
                                  Value value, int64_t lowest, int64_t end) {
  for (int64_t bit = lowest; bit < end; bit *= 2)
    value =
        emitCombine(*this, combiner, elementType, value, exchange(value, bit));
  return value;
}

Pointer BlockEmitter::pin(const Pointer &pointer,
                          function_ref<bool(const SymInt &)> vary) {
  Pointer fixed{pointer.base, pointer.element};
  for (const SymInt::Term &term : pointer.offset.terms())
    if (!vary(SymInt(term)))
      fixed.offset += SymInt(term);
  return {create<PinnedOp>(pointer.base.getType(), address(fixed)),
          pointer.element, pointer.offset - fixed.offset};
}

Value BlockEmitter::addressInStage(const Pointer &pinned) {
  int64_t last = pinned.offset.constantTerm();
  if (pinned.offset == last)
    return address(pinned);
  Value bytes = integer((pinned.offset - last) * byteWidthOf(pinned.element));
  Value stage = create<LLVM::GEPOp>(pinned.base.getType(), builder.getI8Type(),
                                    pinned.base, bytes);
  return address(
      {create<PinnedOp>(stage.getType(), stage), pinned.element, last});
}

Pointer BlockEmitter::allocateShared(Type element, int64_t count) {
  int64_t bytes = byteWidthOf(element), first = sharedEnd / bytes;
  sharedEnd += llvm::alignTo(count * bytes, sharedAlignment);
  block.sharedBytes = std::max(block.sharedBytes, sharedEnd);
  return {shared, element, first, sharedAlignment};
}

Pointer BlockEmitter::workspace(size_t parameter, Type element,
                                const SymInt &offset, const SymInt &count) {
  Value begin = wideInteger(offset),
        bytes = wideInteger(count * byteWidthOf(element));
  return {create<WorkspaceOp>(globalPointer,
                              argument(buffers.size() + parameter), begin,
                              bytes),
          element, 0, chunkBytes};
}

Pointer BlockEmitter::allocateGlobal(Type element, const SymInt &count) {
  Pointer start =
      workspace(ScratchParameter, element, launch.scratchBytes, count);
  if (indexType == i32)
    launch.int32Sizes.push_back(floorDiv(count, 2));
  launch.scratchBytes += roundUp(count * byteWidthOf(element), chunkBytes);
  return start;
}

Pointer BlockEmitter::counters() {
  return workspace(CountersParameter, i32, 0, MaxCounters);
}

Value BlockEmitter::emitMap(MapOp map, ValueRange inputs) {
  if (!isGelu(map) || !getElementTypeOrSelf(inputs[0]).isF32())
    return KernelEmitter::emitMap(map, inputs);
  Values lanes = lanesOf(inputs[0]);
  for (Value &lane : lanes)
    lane = emitGelu({*this, lane});
  return vectorOf(lanes);
}

void BlockEmitter::noteFault(StringRef node, Value index, Value extent) {
  int64_t site = llvm::find(faultNodes, node) - faultNodes.begin();
  if (site == std::ssize(faultNodes))
    faultNodes.push_back(node.str());
  Pointer fault =
      workspace(FaultsParameter, i64, site * sizeof(DeviceFault), 2);
  Lanes both = makeLanes(2, 2);
  store(vectorOf({index, create<arith::AddIOp>(extent, wideInteger(1))}),
        fault + both.id, both);
}

Emitter::Values BlockEmitter::lanesOf(Value value) {
  if (widthOf(value) == 1)
    return {value};
  return llvm::map_to_vector<4>(llvm::seq(widthOf(value)),
                                [&](int64_t lane) -> Value {
                                  return create<vector::ExtractOp>(value, lane);
                                });
}

Value BlockEmitter::vectorOf(ValueRange lanes) {
  if (lanes.size() == 1)
    return lanes[0];
  return create<vector::FromElementsOp>(
      widen(lanes[0].getType(), std::ssize(lanes)), lanes);
}

int64_t fullLanes(KernelOp kernel) {
  bool hasNarrow = llvm::any_of(tensorsOf(kernel), [](Value tensor) {
    return isNarrowFloat(elementTypeOf(tensor));
  });
  return chunkBytes / (hasNarrow ? 2 : 4);
}

} // namespace kerf::cuda
