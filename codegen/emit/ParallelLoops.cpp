#include "codegen/emit/ParallelLoops.h"

#include "codegen/emit/Anchors.h"
#include "ir/Chain.h"

namespace kerf {
namespace {

/// The indices that are computed independently.
Shape parallelShape(KernelOp kernel) {
  auto anchor = dyn_cast_if_present<AnchorOp>(kernel.getAnchor());
  return without(shapeOf(domainOf(kernel)),
                 anchor ? anchor.getSliceAxes() : Axes());
}

/// With `acrossParts`, a concat, a pad or a gather counts as what it reads.
bool areDense(Value tensor, const Index &index, const SymInt &lane,
              bool acrossParts, DenseSet<Value> &seen) {
  if (std::optional<Access> access = findAccess(tensor, index)) {
    std::optional<SymInt> stride = strideOf(access->offset, lane);
    return stride == 0 || stride == 1;
  }
  Operation *op = tensor.getDefiningOp();
  auto runsOnFrom = [&](size_t axis) {
    return strideOf(linearize(ArrayRef(index).drop_front(axis),
                              shapeOf(tensor).drop_front(axis)),
                    lane) == 1;
  };
  if (isa<MovementOp>(op))
    return areDense(op->getOperand(0), sourceIndex(op, index), lane,
                    acrossParts, seen);
  if (auto pad = dyn_cast<PadOp>(op)) {
    // All lanes must be on one side of its edges, or cross them in order.
    for (size_t axis : llvm::seq(index.size()))
      if (pad.getBefore()[axis] + pad.getAfter()[axis] != 0 &&
          index[axis].dependsOn(lane) &&
          !(acrossParts && isLastPadded(pad, axis) && runsOnFrom(axis)))
        return false;
    return areDense(pad.getSource(), index, lane, acrossParts, seen);
  }
  if (auto gather = dyn_cast<GatherOp>(op); gather && acrossParts)
    return areDense(gather.getIndices(), index, lane, acrossParts, seen) &&
           areDense(gather.getSource(),
                    mergeAxes(applyMap(gather.getMap(), index), SymInt(0),
                              int64_t(gather.getAxis())),
                    lane, acrossParts, seen);
  auto concat = dyn_cast<ConcatOp>(op);
  bool joinsParts = acrossParts && concat &&
                    (!index[concat.getAxis()].dependsOn(lane) ||
                     runsOnFrom(concat.getAxis()));
  return !seen.insert(tensor).second ||
         ((isa<MapOp, FillOp>(op) || joinsParts) &&
          llvm::all_of(op->getOperands(), [&](Value operand) {
            return areDense(operand, index, lane, acrossParts, seen);
          }));
}

/// Whether some load behind `tensor[index]` takes more than sums and products
/// to find, as `vector` goes on.
bool dividesFor(Value tensor, const Index &index, const SymInt &vector) {
  bool divides = false;
  forEachAtomRead(tensor, index, [&](const Atom &atom) {
    divides |= atom.lhs.dependsOn(vector);
  });
  return divides;
}

/// Whether `vector` goes on from one part of a concat, or of a pad, to another.
bool crossesParts(KernelOp kernel, const Index &index, const SymInt &vector) {
  auto crosses = [&](Operation &op) {
    if (!isa<ConcatOp, PadOp>(op))
      return false;
    ArrayRef<SymInt> whole = shapeOf(op.getResult(0)),
                     part = shapeOf(op.getOperand(0));
    return whole.size() == index.size() &&
           llvm::any_of(llvm::seq(index.size()), [&](size_t axis) {
             return whole[axis] != part[axis] && index[axis].dependsOn(vector);
           });
  };
  return llvm::any_of(*kernel.getBody(), crosses);
}

/// Those that follow all axes of the anchor's slices, if nothing tells them
/// apart.
size_t axesAfterSlices(KernelOp kernel) {
  auto anchor = cast<AnchorOp>(kernel.getAnchor());
  Axes slices = anchor.getSliceAxes();
  bool isPlain =
      !slices.empty() && anchor->getNumOperands() == 1 &&
      llvm::all_of(kernel.getBody()->without_terminator(), [&](Operation &op) {
        return &op == anchor || isa<MapOp, FillOp>(op);
      });
  return isPlain ? shapeOf(domainOf(kernel)).size() - 1 - slices.back() : 0;
}

/// How many trailing axes to walk as one. Axes of extent 1 always join, and
/// others do while that keeps the loads dense, for fewer and fuller vectors.
size_t axesToJoin(KernelOp kernel, ArrayRef<SymInt> shape, int64_t lanes) {
  // A line of so many vectors is not worth lengthening by a division for each.
  constexpr int64_t longLine = 8;
  size_t least = 0;
  while (least < shape.size() && numElements(shape.take_back(least)) == 1)
    ++least;
  if (lanes == 1 || hasTallies(kernel))
    return least;
  if (kernel.getAnchor())
    return std::max(least, axesAfterSlices(kernel));
  Value domain = domainOf(kernel);
  size_t most = least;
  for (size_t count = least + 1; count <= shape.size(); ++count) {
    ArrayRef<SymInt> joined = shape.take_back(count);
    SymInt vector =
        SymInt::index(shape.size(), ceilDiv(numElements(joined), lanes));
    SymInt lane = SymInt::index(shape.size() + 1, lanes);
    Index index = join(coordinatesOf(shape.drop_back(count)),
                       delinearize(vector * lanes + lane, joined));
    auto isStoredDensely = [&](OpResult result) {
      Index destination =
          destinationOf(kernel, result.getResultNumber(), index);
      return !partOf(result) ||
             strideOf(linearize(destination, shapeOf(result)), lane) == 1;
    };
    bool isLong =
        provablyLessEqual(longLine * lanes, numElements(shape.take_back(most)));
    DenseSet<Value> seen;
    if (areDense(domain, index, lane, /*acrossParts=*/true, seen) &&
        llvm::all_of(kernel->getResults(), isStoredDensely) &&
        !(isLong && (crossesParts(kernel, index, vector) ||
                     dividesFor(domain, index, vector))))
      most = count;
  }
  return most;
}

void forEachAtom(const SymInt &value, function_ref<void(const Atom &)> visit) {
  for (const SymInt::Term &term : value.terms()) {
    for (const AtomRef &atom : term.factors) {
      if (atom->isSymbol())
        continue;
      forEachAtom(atom->lhs, visit);
      forEachAtom(atom->rhs, visit);
      visit(*atom);
    }
  }
}

/// A divisor of the last axis by which loads divide it; 1 if there is none.
/// Vectors would otherwise straddle its multiples. Shorter ones than `lanes`
/// would leave them too empty.
SymInt periodOf(Value domain, int64_t lanes) {
  Index index = coordinatesOf(shapeOf(domain));
  SymInt period = 1;
  forEachAtomRead(domain, index, [&](const Atom &atom) {
    if ((atom.kind == Atom::Kind::Mod || atom.kind == Atom::Kind::FloorDiv) &&
        atom.lhs == index.back() && 2 * atom.rhs.typical() >= lanes &&
        floorDiv(shapeOf(domain).back(), atom.rhs) * atom.rhs ==
            shapeOf(domain).back())
      period = atom.rhs;
  });
  return period;
}

/// The odd part of a small number by which loads divide the last axis.
int64_t oddDivisorOf(Value domain) {
  constexpr int64_t most = 7;
  Index index = coordinatesOf(shapeOf(domain));
  int64_t odd = 1;
  forEachAtomRead(domain, index, [&](const Atom &atom) {
    if (atom.kind == Atom::Kind::FloorDiv && atom.lhs == index.back() &&
        atom.rhs.isConstant() && atom.rhs.constantTerm() <= most)
      odd = atom.rhs.constantTerm() >>
            std::countr_zero(uint64_t(atom.rhs.constantTerm()));
  });
  return odd;
}

} // namespace

void forEachAtomRead(Value tensor, const Index &index,
                     function_ref<void(const Atom &)> visit) {
  DenseSet<Value> seen;
  SmallVector<std::pair<Value, Index>> pending{{tensor, index}};
  while (!pending.empty()) {
    auto [value, at] = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    if (std::optional<Access> access = findAccess(value, at))
      forEachAtom(access->offset, visit);
    else if (isa<MapOp, MovementOp>(op) && seen.insert(value).second)
      for (Value operand : tensorOperands(op))
        pending.emplace_back(operand,
                             isa<MapOp>(op) ? at : sourceIndex(op, at));
  }
}

bool loadsAreDense(Value tensor, const Index &index, const SymInt &lane) {
  DenseSet<Value> seen;
  return areDense(tensor, index, lane, /*acrossParts=*/false, seen);
}

ParallelLoops::ParallelLoops(KernelOp kernel, int64_t lanes)
    : shape(parallelShape(kernel)) {
  // The lines of a chain stay apart.
  LinkAttr link = kernel.getLinkAttr();
  size_t apart =
      link ? *axesOfLines(shape, link.getImages() * link.getHeight()) : 0;
  joined.assign(ArrayRef(shape).take_back(
      std::min(axesToJoin(kernel, shape, lanes), shape.size() - apart)));
  SymInt run = numElements(joined);
  bool mayRepeat = lanes > 1 && !kernel.getAnchor() && joined.size() == 1;
  SymInt period = mayRepeat ? periodOf(domainOf(kernel), lanes) : 1;
  Shape last = period == 1 ? Shape{run} : Shape{floorDiv(run, period), period};
  if (mayRepeat && period == 1)
    laneMultiple = oddDivisorOf(domainOf(kernel));
  walked = last.size();
  shape = join(ArrayRef(shape).drop_back(joined.size()), last);
}

Index ParallelLoops::indexOf(const Index &point) const {
  SymInt position = linearize(ArrayRef(point).take_back(walked),
                              ArrayRef(shape).take_back(walked));
  return join(ArrayRef(point).drop_back(walked), delinearize(position, joined));
}

void ParallelLoops::emit(KernelEmitter &e, const Index &point,
                         const Lanes &lanes) const {
  Index at = indexOf(point);
  e.anchor ? emitPlainLoops(e, at, lanes) : e.finish({}, at, lanes);
}

} // namespace kerf
