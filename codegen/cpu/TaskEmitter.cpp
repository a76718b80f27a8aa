#include "codegen/cpu/TaskEmitter.h"

#include "codegen/emit/Sums.h"
#include "runtime/Program.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf::cpu {

enum KernelArgument : uint8_t { Buffers, Dimensions, Scratch, Task };

TaskEmitter::TaskEmitter(ModuleContext &context, LLVM::LLVMFuncOp function,
                         KernelOp kernel)
    : KernelEmitter(kernel, context, function, Dimensions) {
  launch.scratchBytes = ScratchHeaderBytes;
  for (auto [position, tensor] : llvm::enumerate(tensorsOf(kernel))) {
    // A window's own address is given. The start that is taken off here cancels
    // in each of its offsets.
    Type element = elementTypeOf(tensor);
    SymInt start = position < kernel.getInputs().size()
                       ? 0
                       : floorDiv(runsOf(tensor).first, byteWidthOf(element));
    buffers.push_back(
        {load({argument(Buffers), pointerType, int64_t(position)}), element,
         -start});
  }
  if (LinkAttr link = kernel.getLinkAttr()) {
    const SymInt &height = link.getHeight();
    constexpr int64_t margins =
        offsetof(ScratchHeader, margins) / sizeof(int64_t);
    Value top = load({argument(Scratch), i64, margins}),
          bottom = load({argument(Scratch), i64, margins + 1});
    // Written so, the band is typically the whole image.
    SymInt lines = height - bind(create<arith::AddIOp>(top, bottom), height);
    band = {link.getImages(), height, bind(argument(Task), link.getImages()),
            Span{bind(top, height), lines}};
    launch.tasks = link.getImages() * min(height, 1);
  }
}

Span TaskEmitter::coveredOf(const SymInt &count) const {
  if (!band)
    return {0, count};
  SymInt inLine = floorDiv(count, band->images * band->height);
  return {(band->image * band->height + band->lines.first) * inLine,
          band->lines.size * inLine};
}

Index TaskEmitter::beginTasks(ArrayRef<SymInt> grid) {
  if (hasTallies(kernel)) {
    Index point = taskCoordinates(grid, beginTallies(numElements(grid)));
    launch.tasks = arrivalCount = totals.rows;
    return point;
  }
  if (band)
    return llvm::map_to_vector<4>(
        grid, [&](const SymInt &extent) { return loopToEnd(extent); });
  arrivalCount = numElements(grid);
  int64_t threads = Schedule::of(kernel)->choices[threadsChoice.str()];
  if (threads == 0 || arrivalCount.typical() <= threads)
    return taskCoordinates(grid, argument(Task));
  // A kernel invites no more threads than it has calls. The limit is for its
  // typical size, so one that is far larger gets more.
  SymInt work =
             typeOf(domainOf(kernel)).getNumElements() * workPerElement(anchor),
         calls =
             threads * ceilDiv(work, 2 * std::max<int64_t>(work.typical(), 1));
  calls = min(max(calls, 1), arrivalCount);
  SymInt divisor = max(calls, 1);
  Span run = evenPart(arrivalCount, divisor, bind(argument(Task), divisor));
  Index point = taskCoordinates(grid, integer(run.first + loopToEnd(run.size)));
  launch.tasks = calls;
  return point;
}

Pointer TaskEmitter::allocate(Type element, const SymInt &count) {
  Value start =
      address({argument(Scratch), builder.getI8Type(), launch.scratchBytes});
  int64_t bytes =
      element == pointerType ? sizeof(void *) : byteWidthOf(element);
  launch.scratchBytes += roundUp(count * bytes, cacheLine);
  return {start, element, 0};
}

Pointer TaskEmitter::inFirstScratch(const Pointer &own) {
  Value distance = load({argument(Scratch), i64,
                         offsetof(ScratchHeader, toFirst) / sizeof(int64_t)});
  Value back = create<arith::SubIOp>(integer(0), distance);
  return {
      create<LLVM::GEPOp>(pointerType, builder.getI8Type(), address(own), back),
      own.element, 0};
}

Pointer TaskEmitter::allocateShared(Type element, const SymInt &count) {
  return inFirstScratch(allocate(element, count));
}

void TaskEmitter::whenAllHaveArrived(function_ref<void()> body) {
  Pointer arrivals =
      inFirstScratch({argument(Scratch), i64,
                      offsetof(ScratchHeader, arrivals) / sizeof(int64_t)});
  Value earlier =
      create<LLVM::AtomicRMWOp>(LLVM::AtomicBinOp::add, address(arrivals),
                                integer(1), LLVM::AtomicOrdering::acq_rel);
  when(create<arith::CmpIOp>(arith::CmpIPredicate::eq, earlier,
                             integer(arrivalCount - 1)),
       [&] {
         store(integer(0), arrivals);
         body();
       });
}

//===- Tallies ------------------------------------------------------------===//

Value TaskEmitter::beginTallies(const SymInt &tasks) {
  // Several calls a thread even out their speeds, but one thread adds up the
  // rows in the end.
  constexpr int64_t callsPerThread = 8, minTermsPerRow = 32;
  int64_t threads = context.cpu->threads, terms = INT64_MAX;
  Type f64 = builder.getF64Type();
  for (Value result : kernel.getYielded()) {
    totals.starts.push_back(totals.rowLength);
    if (auto tally = result.getDefiningOp<TallyOp>()) {
      totals.rowLength += int64_t(llvm::alignTo(
          shapeOf(tally)[0].constantTerm(), cacheLine / byteWidthOf(f64)));
      terms = numElements(shapeOf(tally.getSource()).drop_back()).typical();
    }
  }
  totals.rows = threads * std::clamp<int64_t>(terms / minTermsPerRow / threads,
                                              1, callsPerThread);
  if (tasks.isConstant())
    totals.rows = std::clamp<int64_t>(tasks.constantTerm(), 1, totals.rows);

  SymInt call = bind(argument(Task), totals.rows);
  totals.all = allocateShared(f64, totals.rows * totals.rowLength);
  totals.own = {address(totals.all + call * totals.rowLength), f64, 0};
  vectors(totals.rowLength, context.cpu->lanes(),
          [&](const SymInt &i, const Lanes &lanes) {
            store(constant(builder.getZeroAttr(f64)), totals.own + i, lanes);
          });
  Span run = evenPart(tasks, totals.rows, call);
  return integer(run.first + loopToEnd(run.size));
}

void TaskEmitter::addToTally(unsigned number, Value value,
                             const SymInt &position, const Lanes &lanes) {
  value = spread(value, lanes.width);
  if (!getElementTypeOrSelf(value).isF64())
    value = toDouble(*this, value);
  bool squares =
      kernel.getYielded()[number].getDefiningOp<TallyOp>().getSquares();
  Pointer total = totals.own + (totals.starts[number] + position);
  auto add = [&](Value term, bool isSquared, const Pointer &to,
                 const Lanes &these) {
    Real before(*this, load(to, these));
    store(isSquared ? emitMultiplyAdd(*this, term, term, before)
                    : Value(before + term),
          to, these);
  };
  std::optional<SymInt> stride = laneStride(position, lanes);
  if (lanes.width == 1 || stride == 1)
    return add(value, squares, total, lanes);
  // Several lanes may belong to one total.
  if (squares)
    value = Real(*this, value) * value;
  if (lanes.mask)
    value = emitSelect(*this, lanes.mask, value, constantLike(value, 0));
  if (stride == 0)
    return add(emitCombineLanes(*this, Combiner::Sum, total.element, value),
               false, total, {});
  for (int64_t lane = 0; lane < lanes.width; ++lane)
    when(lanes.mask ? create<vector::ExtractOp>(lanes.mask, lane) : Value(),
         [&] {
           add(create<vector::ExtractOp>(value, lane), false,
               {total.base, total.element,
                total.offset.substitute(lanes.id, lane)},
               {});
         });
}

void TaskEmitter::emitEnding() {
  if (totals.rows == 0)
    return;
  auto addRows = [&](size_t number, const SymInt &i, const Lanes &lanes) {
    Pointer first = totals.all + (totals.starts[number] + i);
    Value sum =
        loop(totals.rows - 1, load(first, lanes),
             [&](const SymInt &row, ValueRange before) {
               return Values{Real(*this, before[0]) +
                             load(first + (row + 1) * totals.rowLength, lanes)};
             })[0];
    store(sum, buffers[kernel.getInputs().size() + number] + i, lanes);
  };
  whenAllHaveArrived([&] {
    for (auto [number, result] : llvm::enumerate(kernel.getResults()))
      if (isTally(result))
        vectors(shapeOf(result)[0], context.cpu->lanes(),
                [&](const SymInt &i, const Lanes &lanes) {
                  addRows(number, i, lanes);
                });
  });
}

//===- Faults -------------------------------------------------------------===//

void TaskEmitter::noteFault(StringRef node, Value index, Value extent) {
  Value fault = argument(Scratch);
  store(text(node), {fault, pointerType, 0});
  store(index, {fault, i64, offsetof(Fault, index) / sizeof(int64_t)});
  store(extent, {fault, i64, offsetof(Fault, extent) / sizeof(int64_t)});
}

Launch generateKernel(ModuleContext &context, KernelOp kernel, StringRef name,
                      const Target &target) {
  Type pointer = LLVM::LLVMPointerType::get(kernel.getContext());
  Type i64 = IntegerType::get(kernel.getContext(), 64);
  TaskEmitter e(context,
                context.function(name, {}, {pointer, pointer, pointer, i64}),
                kernel);
  generateBody(e, target);
  return e.launch;
}

} // namespace kerf::cpu
