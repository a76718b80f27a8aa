#include "codegen/cpu/TaskEmitter.h"

#include "runtime/Program.h"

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
  if (!band)
    return taskCoordinates(grid, argument(Task));
  return llvm::map_to_vector<4>(
      grid, [&](const SymInt &extent) { return loopToEnd(extent); });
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
                             integer(launch.tasks - 1)),
       [&] {
         store(integer(0), arrivals);
         body();
       });
}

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
