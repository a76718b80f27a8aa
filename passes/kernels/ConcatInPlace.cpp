// 1. A kernel that only concatenates is cut up, so that kernels of their own
//    write those of its parts that no kernel does yet.
// 2. From the longest concat down, each gets a buffer, and each of its parts a
//    window of that. One whose parts lie side by side already is a window too.
// 3. Each part's kernel writes to its window, and all who read it do so there.
// 4. Each concat becomes a view of its joined parts.

#include "passes/kernels/Editing.h"

namespace kerf {

#define GEN_PASS_DEF_CONCATINPLACEPASS
#include "passes/Passes.h.inc"

namespace {

/// A window's neighbours share the cache lines at the ends of its runs, which
/// costs more than a copy unless a run is several lines long.
constexpr int64_t lineBytes = 64, minRaggedRunBytes = 3 * lineBytes;
/// A larger buffer has left the cache by the time that its gaps are filled.
constexpr int64_t maxCachedBytes = 512 << 10;
/// The copying that one more launch costs as much as.
constexpr int64_t bytesPerLaunch = 32 << 10;

KernelOp kernelOf(ConcatOp concat) {
  return cast<KernelOp>(concat->getParentOp());
}

/// Whether the kernel's result is `concat`, but for a reshape.
bool isAllOfKernel(ConcatOp concat) {
  KernelOp kernel = kernelOf(concat);
  Value result = kernel.getYielded().front();
  if (auto reshape = result.getDefiningOp<ReshapeOp>();
      reshape && reshape.getType().getByteSize() ==
                     typeOf(reshape.getSource()).getByteSize())
    result = reshape.getSource();
  return kernel.getNumResults() == 1 && !kernel.getAnchor() &&
         result == concat.getResult();
}

/// The reader's view must not join the window's runs into one axis.
bool keepsRunsApart(Value inside, size_t axis) {
  ArrayRef<SymInt> run = shapeOf(inside).drop_front(axis);
  return llvm::all_of(inside.getUsers(), [&](Operation *user) {
    return !isa<ReshapeOp>(user) ||
           shapeOf(user->getResult(0)).take_back(run.size()) == run;
  });
}

/// Whether the kernel that makes `part` of `concat` can write it in place, at
/// no cost to itself or to those that read it.
bool canWriteInPlace(ConcatOp concat, Value part) {
  auto result =
      dyn_cast_if_present<OpResult>(kernelOf(concat).getOutside(part));
  auto producer = result ? dyn_cast<KernelOp>(result.getOwner()) : nullptr;
  if (!producer || isTally(result) ||
      hasTrait<ReadsBackResult>(producer.getAnchor()) ||
      llvm::count(concat.getParts(), part) > 1 ||
      !llvm::all_of(result.getUsers(), llvm::IsaPred<KernelOp>))
    return false;
  size_t axis = concat.getAxis();
  ArrayRef<SymInt> shape = shapeOf(part);
  if (numElements(shape.take_front(axis)) == 1)
    return true;
  Index index = coordinatesOf(shapeOf(domainOf(producer)));
  SymInt offset =
      linearize(destinationOf(producer, result.getResultNumber(), index),
                shapeOf(concat));
  int64_t runBytes = numElements(shape.drop_front(axis)).typical() *
                     byteWidthOf(elementTypeOf(part));
  return (runBytes % lineBytes == 0 || runBytes >= minRaggedRunBytes) &&
         !index.empty() && strideOf(offset, index.back()) == 1 &&
         llvm::all_of(result.getUses(), [&](OpOperand &use) {
           return keepsRunsApart(cast<KernelOp>(use.getOwner())
                                     .getBody()
                                     ->getArgument(use.getOperandNumber()),
                                 axis);
         });
}

/// A part is written before the sizes of the later ones may have been checked.
bool hasKnownSize(ConcatOp concat) {
  bool isCheckedFirst = concat->getParentOfType<func::FuncOp>().isPublic();
  return !isLate(concat.getType()) &&
         llvm::all_of(concat.getParts(), [&](Value part) {
           return isCheckedFirst ||
                  provablyLessEqual(0, shapeOf(part)[concat.getAxis()]);
         });
}

/// Sees to it that kernels write all parts of `concat`, if that pays.
bool giveKernelsToParts(ConcatOp concat) {
  // Each is a part that can be written in place, or some in a row that cannot.
  SmallVector<std::pair<bool, SmallVector<Value>>> runs;
  int64_t savedBytes = 0, newKernels = 0;
  for (Value part : concat.getParts()) {
    bool isInPlace = canWriteInPlace(concat, part);
    if (isInPlace || runs.empty() || runs.back().first) {
      runs.emplace_back().first = isInPlace;
      newKernels += !isInPlace;
    }
    runs.back().second.push_back(part);
    savedBytes += isInPlace ? typeOf(part).getByteSize().typical() : 0;
  }
  if (newKernels == 0)
    return true;
  // A kernel stays in any case, and it is fastest if it writes all in order.
  bool fillsColdGaps =
      numElements(shapeOf(concat).take_front(concat.getAxis())).typical() > 1 &&
      concat.getType().getByteSize().typical() > maxCachedBytes;
  if (!isAllOfKernel(concat) || fillsColdGaps ||
      savedBytes <= (newKernels - 1) * bytesPerLaunch)
    return false;
  GraphBuilder graph(concat);
  concat.getPartsMutable().assign(
      llvm::map_to_vector(runs, [&](const auto &run) {
        return run.second.size() == 1
                   ? run.second.front()
                   : graph.infer<ConcatOp>(run.second, concat.getAxis())
                         .value();
      }));
  for (auto [run, use] : llvm::zip(runs, concat.getPartsMutable()))
    if (!run.first)
      splitOff(use);
  prune(kernelOf(concat));
  return true;
}

class Windows {
public:
  void run(func::FuncOp function) {
    SmallVector<ConcatOp> concats;
    for (KernelOp kernel : snapshot<KernelOp>(function))
      for (ConcatOp concat : llvm::to_vector(kernel.getOps<ConcatOp>()))
        if (isLastConcat(concat) && hasKnownSize(concat) &&
            giveKernelsToParts(concat))
          concats.push_back(concat);

    SmallVector<ConcatOp> longestFirst(llvm::reverse(concats));
    std::ranges::stable_sort(longestFirst, std::greater(), [](ConcatOp concat) {
      return concat.getType().getByteSize().typical();
    });
    for (ConcatOp concat : longestFirst)
      findWindows(concat);

    for (KernelOp kernel : snapshot<KernelOp>(function)) {
      for (ConcatOp concat : llvm::to_vector(kernel.getOps<ConcatOp>()))
        if (ofConcat.contains(concat))
          readJoined(concat);
      prune(kernel);
      if (!dissolved.contains(kernel))
        for (OpResult result : kernel.getResults())
          if (ofResult.contains(result))
            writeInPlace(result);
    }
    eraseDeadOperations(function);
  }

private:
  struct BufferWindow {
    Operation *buffer = nullptr; // The concat that is all of it.
    TensorType whole;
    int64_t axis = -1;
    SymInt start;
    bool operator==(const BufferWindow &) const = default;
  };

  /// Cutting up a kernel changes the concats that feed another one in it.
  static bool isLastConcat(ConcatOp concat) {
    return llvm::none_of(kernelOf(concat).getOps<ConcatOp>(),
                         [&](ConcatOp other) {
                           return other != concat && isAllOfKernel(other);
                         });
  }

  void findWindows(ConcatOp concat) {
    KernelOp kernel = kernelOf(concat);
    auto axis = int64_t(concat.getAxis());
    auto parts = llvm::map_to_vector(
        concat.getParts(), [&](Value part) { return kernel.getOutside(part); });
    auto own = ofResult.find(kernel.getResult(0));
    bool isNested = kernel.getYielded().front() == concat.getResult() &&
                    isAllOfKernel(concat) && own != ofResult.end() &&
                    own->second.axis == axis;
    bool areFree = llvm::none_of(
        parts, [&](Value part) { return ofResult.contains(part); });
    BufferWindow first = !areFree ? ofResult.lookup(parts.front())
                         : isNested
                             ? own->second
                             : BufferWindow{concat, concat.getType(), axis, 0};
    if (first.axis != axis)
      return;
    SmallVector<BufferWindow> windows;
    for (SymInt start = first.start; Value part : parts) {
      windows.push_back({first.buffer, first.whole, axis, start});
      start += shapeOf(part)[axis];
      if (!areFree &&
          (!ofResult.contains(part) || ofResult[part] != windows.back()))
        return;
    }
    for (auto [part, window] : llvm::zip(parts, windows))
      ofResult[part] = window;
    ofConcat[concat] = first;
    if (areFree && isAllOfKernel(concat) &&
        (isNested || !ofResult.contains(kernel.getResult(0))))
      dissolved.insert(kernel);
  }

  /// Makes `use` read its `window`, of that `shape`, out of `whole`.
  static void readWindow(OpOperand &use, Value whole,
                         const BufferWindow &window, ArrayRef<SymInt> shape) {
    replaceInput(use, whole, [&](Tensor all) {
      return slice(all, window.axis, window.start, shape[window.axis]);
    });
  }

  void writeInPlace(OpResult result) {
    auto kernel = cast<KernelOp>(result.getOwner());
    const BufferWindow &window = ofResult[result];
    Value written = kernel.getYielded()[result.getResultNumber()];
    OpBuilder builder(&kernel.getBody()->back());
    setYielded(kernel, result.getResultNumber(),
               PartOp::create(builder, kernel.getLoc(), window.whole, written,
                              window.axis, ArrayRef(window.start)));
    for (OpOperand *use :
         llvm::to_vector(llvm::make_pointer_range(result.getUses())))
      readWindow(*use, result, window, shapeOf(written));
  }

  /// Its parts are views of the buffer by now.
  void readJoined(ConcatOp concat) {
    KernelOp kernel = kernelOf(concat);
    const BufferWindow &window = ofConcat[concat];
    SmallVector<Value> parts;
    for (Value part : concat.getParts()) {
      Value whole = inputsBehind(kernel, part).front();
      auto joined = whole.getDefiningOp<JoinOp>();
      llvm::append_range(parts, joined ? joined.getParts() : ValueRange(whole));
    }
    Value result = kernel.getResult(0);
    bool isResult = dissolved.contains(kernel) && !ofResult.contains(result);
    OpBuilder builder(kernel);
    Value joined =
        JoinOp::create(builder, concat.getLoc(),
                       isResult ? typeOf(result) : window.whole, parts);
    if (isResult) {
      result.replaceAllUsesWith(joined);
    } else if (dissolved.contains(kernel)) {
      for (OpOperand &use : llvm::make_early_inc_range(result.getUses()))
        readWindow(use, joined, window, shapeOf(concat));
    } else {
      GraphBuilder graph(concat);
      replace(concat, slice(graph(addInput(kernel, joined)), window.axis,
                            window.start, shapeOf(concat)[window.axis]));
    }
  }

  DenseMap<Value, BufferWindow> ofResult;
  DenseMap<Operation *, BufferWindow> ofConcat;
  /// The kernels that did nothing but concatenate, and so go.
  DenseSet<Operation *> dissolved;
};

struct ConcatInPlacePass : impl::ConcatInPlacePassBase<ConcatInPlacePass> {
  void runOnOperation() override { Windows().run(getOperation()); }
};

} // namespace
} // namespace kerf
