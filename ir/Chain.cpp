#include "ir/Chain.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kerf {

std::optional<size_t> axesOfLines(ArrayRef<SymInt> shape, const SymInt &lines) {
  for (size_t axes = 1; axes <= shape.size(); ++axes)
    if (SymInt count = numElements(shape.take_front(axes));
        floorDiv(count, lines) * lines == count)
      return axes;
  return std::nullopt;
}

namespace {

/// Whether each line of the result of `use`'s owner takes no more of that
/// operand than the same line, where both have so many `lines`.
bool keepsLines(OpOperand &use, const SymInt &lines) {
  Operation *op = use.getOwner();
  if (isa<MapOp, ReshapeOp, PartOp, YieldOp>(op))
    return true;
  ArrayRef<SymInt> from = shapeOf(use.get()), to = shapeOf(op->getResult(0));
  std::optional<size_t> leading = axesOfLines(from, lines);
  if (!leading || from.take_front(*leading) != to.take_front(*leading))
    return false;
  auto isWithinLines = [&](int64_t axis) { return axis >= int64_t(*leading); };
  auto isZero = [](const SymInt &padding) { return padding == 0; };
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](ViewOp view) {
        return llvm::all_of(llvm::seq(*leading), [&](size_t axis) {
          return to[axis] == 1 || view.getMap()[axis] == mapVariable(axis);
        });
      })
      .Case([&](PadOp pad) {
        return llvm::all_of(pad.getBefore().take_front(*leading), isZero);
      })
      .Case([&](ConcatOp concat) {
        return isWithinLines(int64_t(concat.getAxis()));
      })
      .Case([&](MatmulOp) {
        return use.getOperandNumber() == 0 && *leading < from.size();
      })
      .Case([&](ReducingOp reducing) {
        return llvm::all_of(reducing.getAxes(), isWithinLines);
      })
      .Default(false);
}

/// Where a value in a kernel's body goes, if it stays within its lines.
struct Ways {
  bool toWindow = false, toResult = false;
};

std::optional<Ways> waysOf(Value value, const SymInt &lines) {
  Ways ways;
  llvm::SetVector<Value> reached;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next) {
    for (OpOperand &use : reached[next].getUses()) {
      Operation *user = use.getOwner();
      if (isa<WindowedOp>(user) && use.getOperandNumber() == 0)
        ways.toWindow = true;
      else if (!keepsLines(use, lines))
        return std::nullopt;
      else if (isa<YieldOp>(user))
        ways.toResult = true;
      else
        reached.insert(user->getResult(0));
    }
  }
  return ways;
}

WindowedOp windowedAnchorOf(KernelOp kernel) {
  return dyn_cast_if_present<WindowedOp>(kernel.getAnchor());
}

/// Finds who reads whom. False if a result leaves the chain before its end.
bool findReads(Chain &chain, ArrayRef<KernelOp> kernels) {
  for (size_t writer = 0; writer + 1 < kernels.size(); ++writer) {
    KernelOp kernel = kernels[writer];
    if (kernel.getNumResults() > 1 || partOf(kernel.getResult(0)))
      return false;
    for (OpOperand &use : kernel->getUses()) {
      const KernelOp *reader = llvm::find(kernels, use.getOwner());
      if (reader == kernels.end())
        return false;
      chain.reads.push_back(
          {writer, size_t(reader - kernels.begin()), use.getOperandNumber()});
    }
  }
  std::ranges::stable_sort(chain.reads, {}, &Chain::Read::reader);
  return true;
}

/// A window's anchor has the lines of its result. Any other kernel has those of
/// the nearest window that it feeds, or else follows.
void findHeights(Chain &chain) {
  ArrayRef<SymInt> last = shapeOf(domainOf(chain.links.back().kernel));
  chain.images = 1;
  SymInt height = last.empty() ? 1 : numElements(last.drop_back());
  for (Chain::Link &link : chain.links) {
    if (WindowedOp windowed = windowedAnchorOf(link.kernel)) {
      ArrayRef<SymInt> shape = shapeOf(windowed->getResult(0));
      chain.images = shape[0];
      height = shape[1];
    }
  }
  for (Chain::Link &link : llvm::reverse(chain.links)) {
    WindowedOp windowed = windowedAnchorOf(link.kernel);
    link.height = windowed ? shapeOf(windowed->getResult(0))[1] : height;
    if (windowed)
      height = shapeOf(windowed->getOperand(0))[1];
  }
}

/// An earlier link may still need those lines of the input.
bool overwritesInput(KernelOp kernel) {
  auto function = kernel->getParentOfType<func::FuncOp>();
  return llvm::any_of(kernel->getUses(), [&](OpOperand &use) {
    return isa<func::ReturnOp>(use.getOwner()) &&
           inputOverwrittenBy(function, use.getOperandNumber());
  });
}

bool hasLines(const Chain &chain, const Chain::Link &link) {
  ArrayRef<SymInt> shape = shapeOf(domainOf(link.kernel));
  SymInt lines = chain.images * link.height;
  return lines != 0 && !shape.empty() && !hasTallies(link.kernel) &&
         !overwritesInput(link.kernel) &&
         axesOfLines(shape.drop_back(), lines) &&
         (!windowedAnchorOf(link.kernel) || shape[0] == chain.images) &&
         waysOf(domainOf(link.kernel), lines);
}

/// Completes `read`. False if it does not keep to a few lines.
bool findSpan(const Chain &chain, Chain::Read &read) {
  const SymInt &height = chain.links[read.writer].height;
  KernelOp reader = chain.links[read.reader].kernel;
  std::optional<Ways> ways =
      waysOf(reader.getBody()->getArgument(read.input), chain.images * height);
  if (!ways || (ways->toResult && height != chain.links[read.reader].height))
    return false;
  if (!ways->toWindow)
    return true;
  WindowedOp windowed = windowedAnchorOf(reader);
  Window window = windowed.getWindow();
  read.stride = window.strides[0];
  read.before = window.before[0].constantTerm();
  read.span = window.span(0);
  bool coversOwnLine =
      read.stride == 1 && read.before >= 0 && read.before < read.span;
  return window.before[0].isConstant() &&
         shapeOf(windowed->getOperand(0))[1] == height &&
         (!ways->toResult || coversOwnLine);
}

} // namespace

SymInt Chain::Link::lineBytes(const SymInt &images) const {
  return floorDiv(writtenTypeOf(kernel->getResult(0)).getByteSize(),
                  images * height);
}

std::optional<Chain> Chain::of(ArrayRef<KernelOp> kernels) {
  Chain chain;
  for (KernelOp kernel : kernels)
    chain.links.push_back({kernel});
  if (!findReads(chain, kernels))
    return std::nullopt;
  findHeights(chain);
  bool isSound =
      llvm::all_of(chain.links,
                   [&](const Link &link) { return hasLines(chain, link); }) &&
      llvm::all_of(chain.reads,
                   [&](Read &read) { return findSpan(chain, read); }) &&
      !chain.reaches().empty();
  return isSound ? std::optional(chain) : std::nullopt;
}

SmallVector<KernelOp> linksFrom(KernelOp kernel) {
  SmallVector<KernelOp> kernels{kernel};
  for (Operation *op = kernel->getNextNode(); staysInBand(kernels.back());
       op = op->getNextNode())
    if (auto next = dyn_cast<KernelOp>(op))
      kernels.push_back(next);
  return kernels;
}

Chain Chain::from(KernelOp first) {
  Chain chain = *of(linksFrom(first));
  for (Link &link : chain.links)
    link.granule = link.kernel.getLinkAttr().getGranule();
  return chain;
}

SmallVector<Chain::Reach> Chain::reaches() const {
  SmallVector<Reach> all(links.size());
  all.back().scale = 1;
  for (const Read &read : llvm::reverse(reads)) {
    const Reach &reader = all[read.reader];
    Reach &writer = all[read.writer];
    if (writer.scale != 0 && writer.scale != reader.scale * read.stride)
      return {};
    int64_t rounding = links[read.writer].granule - 1;
    writer = {reader.scale * read.stride,
              std::max(writer.above,
                       reader.above * read.stride + read.before + rounding),
              std::max(writer.below, (reader.below - 1) * read.stride -
                                         read.before + read.span + rounding)};
  }
  return all;
}

void Chain::mark(int64_t bandLines) const {
  for (const Link &link : links) {
    KernelOp kernel = link.kernel;
    MLIRContext *context = kernel.getContext();
    kernel.setLinkAttr(
        LinkAttr::get(context, SymIntsAttr::get(context, {images, link.height}),
                      link.granule, &link == &links.back() ? bandLines : 0));
  }
}

} // namespace kerf
