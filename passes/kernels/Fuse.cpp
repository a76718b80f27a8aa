// 1. Forwards: each anchor claims its epilogue, the maps, reshapes and
//    transposes that can be applied to one element at a time as it is stored.
// 2. Backwards: each value that is still needed in memory roots a kernel, which
//    takes in the producers that it can compute as it loads, at no more than
//    their own cost.
// Nothing but the root leaves a kernel, and the kernel stands where its root
// stood, so no cycle can form.

#include "ir/Decisions.h"
#include "ir/State.h"
#include "passes/kernels/Editing.h"

#include <set>

namespace kerf {

#define GEN_PASS_DEF_FUSEPASS
#include "passes/Passes.h.inc"

namespace {

/// LLVM's time grows faster than a kernel's inputs. DenseNet-264 has half as
/// many in a concat, but an unrolled loop may have thousands.
constexpr size_t maxConcatParts = 128;

/// Makes a tree of `op`, whose full branches will be kernels of their own.
void splitLongConcat(ConcatOp op) {
  while (op.getParts().size() > maxConcatParts) {
    GraphBuilder graph(op);
    SmallVector<Value> branches;
    for (ValueRange rest = op.getParts(); !rest.empty();) {
      ValueRange parts = rest.take_front(maxConcatParts);
      branches.push_back(graph.infer<ConcatOp>(parts, op.getAxis()).value());
      rest = rest.drop_front(parts.size());
    }
    op.getPartsMutable().assign(branches);
  }
}

struct InBlockOrder {
  bool operator()(Operation *a, Operation *b) const {
    return a != b && a->isBeforeInBlock(b);
  }
};
using Group = std::set<Operation *, InBlockOrder>;

/// Whether `value`, after some maps, is transposed to have its channels first.
bool endsPlanar(Value value) {
  Operation *user = soleUser(value);
  if (!user)
    return false;
  if (isa<MapOp>(user))
    return endsPlanar(user->getResult(0));
  auto view = dyn_cast<ViewOp>(user);
  return view && view.getPermutation() &&
         view.getMap().end()[-2] == mapVariable(typeOf(view).getRank() - 1);
}

bool usuallyStaysPlanar(Operation *anchor) {
  if (!hasFewOutputs(anchor) && !endsPlanar(anchor->getResult(0)))
    return false;
  Value image = anchor->getOperand(0);
  if (shapeOf(image).back() == 1)
    return true;
  // So many taps pay for two transposes, given whole vectors of channels.
  constexpr int64_t manyTaps = 25, manyChannels = 32;
  if (auto conv = dyn_cast<ConvOp>(anchor);
      conv && shapeOf(conv).back() == shapeOf(image).back() &&
      shapeOf(image).back().typical() >= manyChannels &&
      llvm::product_of(conv.getWindow().taps) >= manyTaps)
    return false;
  if (auto pad = image.getDefiningOp<PadOp>())
    image = pad.getSource();
  auto view = image.getDefiningOp<ViewOp>();
  return view && strideOf(linearize(view.getMap(), shapeOf(view.getSource())),
                          mapVariable(typeOf(view).getRank() - 2)) == 1;
}

/// Whether a CPU had best take the image of `anchor` channels-first, as it is.
bool staysPlanar(Operation *anchor) {
  return canRunAlongLines(anchor) && usuallyStaysPlanar(anchor) &&
         decideWhether("planar", anchor, true);
}

/// Whether the anchor's rows end up scattered over a large `result`, at
/// `position`. Its stores would then be of single elements, to lines that evict
/// each other.
bool scattersRows(Operation *anchor, Value result, const Index &position) {
  constexpr int64_t minElements = 1 << 14;
  Index own = coordinatesOf(shapeOf(anchor->getResult(0)));
  if (own.empty() || typeOf(result).getNumElements().typical() < minElements)
    return false;
  SymInt offset = linearize(position, shapeOf(result));
  if (staysPlanar(anchor) && strideOf(offset, own.end()[-2]) == 1)
    return false;
  std::optional<SymInt> stride = strideOf(offset, own.back());
  return stride && stride->typical() > 1;
}

/// `position` in the source of `stretch`, as any of its repeats in the result.
Index withRepeats(Index position, StretchOp stretch) {
  // Beyond the ids of a tensor's coordinates.
  constexpr unsigned firstId = 64;
  for (auto [axis, coordinate, repeats] :
       llvm::enumerate(position, stretch.getRepeats()))
    coordinate += SymInt::index(firstId + axis, repeats);
  return position;
}

/// Whether `op` only gives floats or indices more bits.
bool onlyWidens(Operation *op) {
  Value result = op->getResult(0);
  return isWidening(op) || !operandsOfMap<arith::ExtFOp>(result).empty() ||
         (!operandsOfMap<arith::ExtSIOp>(result).empty() &&
          elementTypeOf(result).isInteger(64));
}

/// Whether `value` is one of the function's inputs, after a few cheap steps
/// with smaller tensors. To take those again loads no more than to read their
/// result.
bool isCheapToRepeat(Value value, int steps = 6) {
  Operation *op = value.getDefiningOp();
  if (!op || isRearrangement(op))
    return !op || isCheapToRepeat(op->getOperand(0), steps);
  auto isSmall = [](Value operand) {
    auto view = operand.getDefiningOp<ViewOp>();
    return view ? view.isBroadcast() : bool(operand.getDefiningOp<FillOp>());
  };
  auto map = dyn_cast<MapOp>(op);
  if (!map || steps == 0 ||
      !isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp,
                       arith::MaximumFOp>(map.getSoleOperation()))
    return false;
  auto large = llvm::filter_to_vector(map.getInputs(), std::not_fn(isSmall));
  return large.size() == 1 && isCheapToRepeat(large.front(), steps - 1);
}

/// The longest chain from `anchor` that only its last value escapes from.
Group findEpilogue(Operation *anchor, const DenseSet<Operation *> &claimed,
                   bool forCpu) {
  // Where each value of the chain has the anchor's element.
  DenseMap<Value, Index> positions;
  auto positionOf = [&](Operation *op) -> std::optional<Index> {
    if (op == anchor)
      return coordinatesOf(shapeOf(anchor->getResult(0)));
    if (isa<ViewOp, ReshapeOp>(op))
      return resultIndex(op, positions[op->getOperand(0)]);
    if (auto stretch = dyn_cast<StretchOp>(op))
      return withRepeats(positions[stretch.getSource()], stretch);
    SmallVector<Index> found;
    for (Value operand : op->getOperands())
      if (positions.contains(operand))
        found.push_back(positions[operand]);
    return isa<MapOp>(op) && llvm::all_equal(found) ? std::optional(found[0])
                                                    : std::nullopt;
  };

  Group chain, closed, waiting{anchor};
  while (!waiting.empty() && chain.size() < maxKernelSize) {
    Operation *op = waiting.extract(waiting.begin()).value();
    std::optional<Index> position = positionOf(op);
    if (!position || claimed.contains(op) ||
        (op != anchor && hasTrait<ReadsBackResult>(anchor) &&
         !isa<ReshapeOp>(op)))
      break;
    positions[op->getResult(0)] = *position;
    chain.insert(op);
    // What only widens or repeats is better left to those who load the result.
    if (waiting.empty() && !onlyWidens(op) && !isa<StretchOp>(op) &&
        !(forCpu && scattersRows(anchor, op->getResult(0), *position)))
      closed = chain;
    waiting.insert(op->user_begin(), op->user_end());
  }
  return closed;
}

bool keepsRuns(ViewOp view) {
  if (view.getMap().empty())
    return false;
  SymInt last = mapVariable(typeOf(view).getRank() - 1);
  return strideOf(linearize(view.getMap(), shapeOf(view.getSource())), last) ==
         1;
}

/// Whether the anchor of `epilogue` has many channels, which stay last, and
/// little to do for each.
bool writesChannelsLast(const Group &epilogue) {
  // Beside so many products, to store a lane at a time costs little.
  constexpr int64_t manyChannels = 8, muchWork = 128;
  Operation *anchor = *epilogue.begin();
  return shapeOf(anchor->getResult(0)).back().typical() >= manyChannels &&
         workPerElement(anchor).typical() < muchWork &&
         llvm::none_of(
             epilogue,
             [](Operation *op) {
               return isa<ViewOp>(op) && !keepsRuns(cast<ViewOp>(op));
             });
}

/// Whether a CPU cuts `product` into many blocks of columns, each of which
/// reads all of a large lhs.
bool rereadsLhs(Operation *product) {
  constexpr int64_t blockColumns = 256, fewRows = 8;
  ArrayRef<SymInt> shape = shapeOf(product->getResult(0));
  return shape.back().typical() > blockColumns &&
         numElements(shape.drop_back()).typical() > fewRows;
}

/// `op` and its readers, each of which may compute it for itself.
SmallVector<Operation *> siteOf(Operation *op) {
  SmallVector<Operation *> site{op};
  llvm::append_range(
      site, llvm::make_filter_range(op->getUsers(), llvm::IsaPred<GraphOp>));
  return site;
}

/// Whether a CPU's `product` reads its lhs from memory, rather than computing
/// it again for each block of columns.
bool storesLhs(Operation *product, const DenseSet<Operation *> &claimed) {
  Operation *lhs = product->getOperand(0).getDefiningOp();
  while (isa_and_present<ReshapeOp>(lhs))
    lhs = lhs->getOperand(0).getDefiningOp();
  bool mayFuse = isa_and_present<MapOp, ConcatOp>(lhs) && lhs->hasOneUse() &&
                 cast<AnchorOp>(product).getReading(0) <= Reading::OnceInRuns;
  return mayFuse && !claimed.contains(lhs)
             ? !decideWhether("recompute", {lhs, product}, !rereadsLhs(product))
             : rereadsLhs(product);
}

/// Whether some matmul takes `value`, perhaps reshaped, as its left-hand side.
bool isLhsOfMatmul(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    return isa<ReshapeOp>(user)
               ? isLhsOfMatmul(user->getResult(0))
               : isa<MatmulOp>(user) && use.getOperandNumber() == 0;
  });
}

/// A CPU's tile copies such a matrix in each pass, which costs less than a
/// kernel to transpose it.
bool isTransposedLhs(ViewOp view) {
  return typeOf(view).getRank() == 2 && view.getPermutation() &&
         llvm::all_of(view->getUses(), [](OpOperand &use) {
           return isa<MatmulOp>(use.getOwner()) && use.getOperandNumber() == 0;
         });
}

bool readsMemory(Operation *op) { return !isa<GraphOp>(op); }

class Fusion {
public:
  Fusion(bool merge, bool forCpu) : merge(merge), forCpu(forCpu) {}

  void run(func::FuncOp model) {
    llvm::for_each(snapshot<ConcatOp>(model), splitLongConcat);
    eraseDeadOperations(model);
    SmallVector<GraphOp> ops = snapshot(model);
    WeightAnalysis weights;
    for (GraphOp op : ops)
      if (weights.isWeight(op->getResult(0)))
        stored.insert(op);
      else if (weights.isWidened(op->getResult(0)))
        widened.insert(op);

    DenseMap<Operation *, Group> epilogues; // By their last operation.
    for (GraphOp op : ops) {
      if (!merge || !isa<AnchorOp>(*op) || stored.contains(op))
        continue;
      Group epilogue = findEpilogue(op, claimed, forCpu);
      claimed.insert_range(epilogue);
      epilogues[*epilogue.rbegin()] = epilogue;
      if (forCpu && staysPlanar(op) && !writesChannelsLast(epilogue))
        planar.insert(op);
    }

    for (GraphOp op : llvm::reverse(ops)) {
      bool isNeededInMemory = llvm::any_of(op->getUsers(), readsMemory);
      if (isNeededInMemory && !stored.contains(op))
        outline(withProducers(epilogues.lookup_or(op, Group{op})));
      if (op->use_empty())
        op->erase();
    }
    copyBorrowedResults(model);
  }

private:
  struct Member {
    Reading reading = Reading::Once;
    /// The nearest operation towards the root that changes the index. Values
    /// that are read through two of them would be computed twice.
    Operation *through = nullptr;
    /// Whether the kernel is its only use, so that it can be erased.
    bool isExclusive = true;
  };

  Group withProducers(Group group) {
    DenseMap<Operation *, Member> members;
    Group candidates;
    auto admit = [&](Operation *op, Member member) {
      group.insert(op);
      members[op] = member;
      for (Value operand : tensorOperands(op))
        if (auto producer = operand.getDefiningOp<GraphOp>())
          candidates.insert(producer);
    };
    for (Operation *op : Group(group))
      admit(op, {});
    // From the last, so that all of a candidate's users are decided.
    while (!candidates.empty()) {
      Operation *op = candidates.extract(std::prev(candidates.end())).value();
      if (group.contains(op) || claimed.contains(op) || stored.contains(op))
        continue;
      Member member = describe(op, members);
      if (hasTrait<IsFormula>(op) ||
          (merge && group.size() < maxKernelSize && isWorthFusing(op, member)))
        admit(op, member);
    }
    return group;
  }

  Reading readingOf(OpOperand &use, Reading ofResult) const {
    Operation *user = use.getOwner();
    bool isFirst = use.getOperandNumber() == 0;
    // Tiles widen a weight once for many rows, and a gather only what it picks.
    auto conv = dyn_cast<ConvOp>(user);
    bool isWidenedInPassing =
        widened.contains(use.get().getDefiningOp()) &&
        (isFirst ? isa<GatherOp>(user)
                 : conv && shapeOf(conv.getFilter()).take_back(2)[0] == 1);
    if (isWidenedInPassing)
      return Reading::Once;
    if (isa<UnpackOp>(user))
      return Reading::FromMemory;
    if (isFirst && planar.contains(user)) // It copies its patches.
      return use.get().getDefiningOp<PadOp>() ? Reading::Once
                                              : Reading::Repeatedly;
    if (forCpu && isFirst && isa<ProductOp>(user) && storesLhs(user, claimed))
      return Reading::FromMemory;
    if (auto anchor = dyn_cast<AnchorOp>(user))
      return anchor.getReading(use.getOperandNumber());
    auto view = dyn_cast<ViewOp>(user);
    bool rereads = view ? view.isBroadcast() : isa<GatherOp>(user) && isFirst;
    // Picking from what was picked is one lookup, unless it picks more.
    if (isa<GatherOp>(user) && use.get().getDefiningOp<GatherOp>() &&
        provablyLessEqual(typeOf(user->getResult(0)).getNumElements(),
                          typeOf(use.get()).getNumElements()))
      rereads = false;
    // A tile reads a stored lhs with any stride, but gathers a computed one.
    rereads |= forCpu && view && !keepsRuns(view) && isLhsOfMatmul(view);
    return std::max(ofResult, rereads ? Reading::Repeatedly : Reading::Once);
  }

  Member describe(Operation *op, DenseMap<Operation *, Member> &members) const {
    Member member;
    SmallVector<Operation *> routes;
    for (OpOperand &use : op->getUses()) {
      auto user = members.find(use.getOwner());
      member.isExclusive &= user != members.end() && user->second.isExclusive;
      if (user == members.end())
        continue;
      member.reading =
          std::max(member.reading, readingOf(use, user->second.reading));
      bool keepsIndex = isa<MapOp>(user->first);
      routes.push_back(keepsIndex ? user->second.through : user->first);
      // A concat reads each of its operands at another index.
      if (!keepsIndex && llvm::count(user->first->getOperands(), use.get()) > 1)
        member.reading = std::max(member.reading, Reading::Repeatedly);
    }
    member.through = routes.front();
    if (!llvm::all_equal(routes))
      member.reading = std::max(member.reading, Reading::Repeatedly);
    return member;
  }

  bool isWorthFusing(Operation *op, const Member &member) const {
    if (auto view = dyn_cast<ViewOp>(op))
      return member.reading == Reading::Once ||
             member.reading == Reading::Repeatedly || keepsRuns(view) ||
             (isTransposedLhs(view) && member.reading == Reading::FromMemory);
    if (isa<ReshapeOp>(op))
      return true;
    if (isa<StretchOp, UnpackOp>(op) || onlyWidens(op))
      return member.reading != Reading::FromMemory;
    if (!isa<MapOp, ConcatOp, PadOp, GatherOp>(op) ||
        op->getNumOperands() >= maxConcatParts ||
        member.reading > Reading::OnceInRuns)
      return false;
    return member.isExclusive || widened.contains(op) ||
           (isa<MapOp, ConcatOp>(op) && repeats(op));
  }

  /// Whether each kernel that reads `op` computes it again. Only the first to
  /// ask sees all its readers as they were.
  bool repeats(Operation *op) const {
    auto [entry, isNew] = repeated.try_emplace(op);
    if (isNew)
      entry->second = decideWhether("recompute", siteOf(op),
                                    isCheapToRepeat(op->getResult(0)));
    return entry->second;
  }

  /// `group` in the block's order, but with each broadcast just before its
  /// first reader. Layers that share a mask then get equal kernels, and so
  /// share code.
  static SetVector<Operation *> inKernelOrder(const Group &group) {
    auto isDeferred = [&](Operation *op) {
      auto view = dyn_cast_if_present<ViewOp>(op);
      return view && view.isBroadcast() && group.contains(op) &&
             op != *group.rbegin();
    };
    SetVector<Operation *> ordered;
    auto append = [&](auto &append, Operation *op) -> void {
      for (Value operand : op->getOperands())
        if (isDeferred(operand.getDefiningOp()))
          append(append, operand.getDefiningOp());
      ordered.insert(op);
    };
    for (Operation *op : group)
      if (!isDeferred(op))
        append(append, op);
    return ordered;
  }

  /// Copies `group` into a kernel, which takes over the uses of its root.
  static void outline(const Group &group) {
    Operation *root = *group.rbegin();
    KernelBuilder builder(root->getContext());
    SmallVector<Location> locations;
    for (Operation *op : inKernelOrder(group)) {
      builder.add(op);
      if (!isa<FillOp>(op))
        locations.push_back(op->getLoc());
    }
    KernelOp kernel = builder.finish(
        root, FusedLoc::get(root->getContext(), locations), root->getResult(0));
    // A weight that is computed from the root keeps reading the root.
    root->getResult(0).replaceUsesWithIf(
        kernel.getResult(0),
        [](OpOperand &use) { return readsMemory(use.getOwner()); });
  }

  /// Each output of the model, and each part of a loop's next state, has a
  /// buffer of its own, which something must write. The host copies other
  /// results.
  static void copyBorrowedResults(func::FuncOp function) {
    Operation *end = function.front().getTerminator();
    int64_t count = function.isPublic() ? end->getNumOperands()
                                        : carriedBy(function).value_or(0);
    DenseSet<Value> seen;
    DenseMap<unsigned, unsigned> inputOf; // By the result.
    for (const StatePart &part : stateOf(function))
      inputOf[part.output] = part.input;
    for (OpOperand &result : end->getOpOperands().take_front(count)) {
      Value value = result.get();
      unsigned number = result.getOperandNumber();
      bool isUnchanged =
          (!function.isPublic() || inputOf.contains(number)) &&
          value == function.getArgument(inputOf.lookup_or(number, number));
      if (isUnchanged ||
          (value.getDefiningOp<WritesMemoryOp>() && seen.insert(value).second))
        continue;
      result.set(KernelBuilder(end->getContext())
                     .finish(end, value.getLoc(), value)
                     .getResult(0));
    }
  }

  bool merge, forCpu;
  mutable DenseMap<Operation *, bool> repeated;
  DenseSet<Operation *> claimed; // By an anchor.
  DenseSet<Operation *> planar;  // Anchors that keep channels first.
  DenseSet<Operation *> stored;  // As a weight.
  DenseSet<Operation *> widened; // Constants that are stored narrower.
};

struct FusePass : impl::FusePassBase<FusePass> {
  using Base::Base;
  void runOnOperation() override { Fusion(merge, forCpu).run(getOperation()); }
};

} // namespace
} // namespace kerf
