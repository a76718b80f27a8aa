// A team of threads shares each slice. Its members take turns at the elements,
// and combine their totals by shuffles, and through shared memory if they span
// several warps.
//
// Neighbouring threads must read neighbouring memory. If slices run `along` it,
// those threads are of one team. Otherwise `across` teams interleave, and a
// thread's lanes are of different slices.

#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/Product.h"

namespace kerf::cuda {
namespace {

template <typename T> struct TeamChoices {
  T along, lanes, team, across, panel;

  void forEach(auto visit) {
    visit("along", along);
    visit("lanes", lanes);
    visit("team", team);
    visit("across", across);
    visit("panel", panel);
  }
};

constexpr int64_t minTeamsBlock = 128, maxTeamsBlock = 512;
/// A thread keeps up to this many elements in registers between passes.
constexpr int64_t maxKeptElements = 32;
/// With up to this many, it also has room for the constants that they meet.
constexpr int64_t maxPreloadedElements = 16;

/// The anchor as a slice of elements for each point.
struct Slices {
  explicit Slices(Operation *anchor) : axes(reducedAxes(anchor)) {
    if (axes.empty()) {
      product.emplace(anchor);
      points = join(product->batch, product->rows, product->columns);
      slice = {product->segments, product->depth};
    } else {
      points = without(shapeOf(anchor->getOperand(0)), axes);
      slice = select(shapeOf(anchor->getOperand(0)), axes);
    }
  }

  /// The extent of the axis that vectors run along.
  SymInt run(bool along) const {
    ArrayRef<SymInt> shape = along ? slice : points;
    const auto *last =
        std::find_if(shape.rbegin(), shape.rend(), [](const SymInt &n) {
          return n != 1;
        }).base();
    return last == shape.begin() ? 1 : last[-1];
  }

  ArrayRef<int64_t> axes;
  std::optional<Product> product;
  Shape points, slice;
};

class TeamEmitter {
public:
  TeamEmitter(BlockEmitter &e, const TeamChoices<int64_t> &settings)
      : e(e), slices(e.anchor), along(settings.along), team(settings.team),
        across(settings.across), type(elementTypeOf(e.anchor->getResult(0))) {
    int64_t width = settings.lanes,
            block = std::max(team * across, minTeamsBlock);
    int64_t teamsPerBlock = block / team;
    SymInt teams = floorDiv(numElements(slices.points), along ? 1 : width);
    SymInt number =
        e.beginBlocks(ceilDiv(teams, teamsPerBlock), block)[0] * teamsPerBlock;
    Index seat = delinearize(e.thread, {teamsPerBlock / across, team, across});
    member = seat[1];
    number += seat[0] * across + seat[2];
    // A team with no slice still takes part in shuffles and barriers.
    hasSlice = {number, teams};
    number = e.assume(min(number, teams - 1), teams);
    lanes = e.makeLanes(width, width);
    point =
        delinearize(along ? number : number * width + lanes.id, slices.points);
    items = floorDiv(numElements(slices.slice), along ? width : 1);
  }

  void emit() {
    if (hasTrait<Normalizes>(e.anchor))
      return emitNormalization();
    e.awaitPredecessor();
    auto op = dyn_cast<ReduceOp>(e.anchor);
    Value total =
        reduce(op ? op.getCombiner() : Combiner::Sum, [](Real x) { return x; });
    e.when(e.holds({hasSlice, {member, 1}}), [&] {
      e.finish(total, resultIndex(Index(slices.axes.size())),
               along ? Lanes() : lanes);
    });
  }

private:
  using Values = Emitter::Values;

  Index resultIndex(const Index &within) const {
    if (!slices.product)
      return mergeAxes(point, within, slices.axes);
    return slices.product->resultAt(batch(), point.end()[-2], point.back());
  }
  Index batch() const { return Index(ArrayRef(point).drop_back(2)); }

  SymInt itemOf(const SymInt &turn) const { return turn * team + member; }
  Index within(const SymInt &turn) { return withinItem(itemOf(turn)); }
  Index withinItem(const SymInt &number) {
    SymInt item = e.assume(number, items);
    return delinearize(along ? item * lanes.width + lanes.id : item,
                       slices.slice);
  }

  Real element(const Index &i) {
    if (!slices.product)
      return {
          e, e.spread(e.element(e.anchor->getOperand(0), resultIndex(i), lanes),
                      lanes.width)};
    const Product &product = *slices.product;
    Product::Element lhs = product.lhsAt(batch(), point.end()[-2], i[0], i[1]);
    Real factor(e, e.guarded(
                       lhs.bounds, lanes, scalarTypeOf(type),
                       [&](const Lanes &in) {
                         return e.element(product.lhs, lhs.index, in);
                       },
                       [&](const Lanes &) {
                         return e.constant(scalarAttribute(type, 0));
                       }));
    return factor * e.element(product.rhs,
                              product.rhsAt(batch(), i[0], i[1], point.back()),
                              lanes);
  }

  /// `inside` if this member has an item on `turn`, and else `outside`.
  Value onTurn(int64_t turn, function_ref<Value()> inside, TypedAttr outside) {
    return e.spread(e.guarded(
                        Bound{itemOf(turn), items}, lanes, outside.getType(),
                        [&](const Lanes &) { return inside(); },
                        [&](const Lanes &) { return e.constant(outside); }),
                    lanes.width);
  }

  void emitNormalization() {
    std::optional<int64_t> turns = ceilDiv(items, team).constant();
    SmallVector<Index> places;
    if (turns && *turns * lanes.width <= maxKeptElements)
      for (int64_t turn = 0; turn < *turns; ++turn)
        places.push_back(withinItem(min(itemOf(turn), items - 1)));
    // A scale and a shift would otherwise be waited for after the statistics.
    if (std::ssize(places) * lanes.width <= maxPreloadedElements)
      for (const Index &place : places)
        e.preloadFinish(resultIndex(place), lanes, [&](BlockArgument input) {
          return e.isConstant(input);
        });
    e.awaitPredecessor();
    for (auto [turn, place] : llvm::enumerate(places))
      kept.push_back(onTurn(
          turn, [&]() -> Value { return element(place); },
          scalarAttribute(type, 0)));
    ElementFunction normalize =
        emitNormalizer(e, [&](Combiner how, const ElementFunction &term) {
          return reduce(how, term);
        });
    e.when(e.holds(hasSlice), [&] {
      for (auto [turn, value] : llvm::enumerate(kept))
        e.whenLess(itemOf(turn), items, [&] {
          e.finish(normalize({e, value}), resultIndex(places[turn]), lanes,
                   value);
        });
      if (kept.empty())
        e.loop(ceilDiv(items - member, team), [&](const SymInt &turn) {
          Index i = within(turn);
          Real x = element(i);
          e.finish(normalize(x), resultIndex(i), lanes, x);
        });
    });
  }

  /// Gives all members the total.
  Real reduce(Combiner combiner, const ElementFunction &term) {
    Value total;
    for (auto [turn, value] : llvm::enumerate(kept)) {
      Value next = onTurn(
          turn, [&]() -> Value { return term({e, value}); },
          identityOf(combiner, type));
      total = total ? emitCombine(e, combiner, type, total, next) : next;
    }
    if (kept.empty())
      total = emitReduction(
          e, combiner, type, ceilDiv(items - member, team), lanes,
          [&](const Index &turn) { return term(element(within(turn[0]))); });
    if (along)
      total = emitCombineLanes(e, combiner, type, total);
    total = e.combineInWarp(combiner, type, total, across,
                            std::min(team * across, warpSize));
    return {e,
            team * across > warpSize ? combineWarps(combiner, total) : total};
  }

  Value combineWarps(Combiner combiner, Value total) {
    int64_t warps = team * across / warpSize;
    Lanes these = along ? Lanes() : lanes;
    Pointer totals = e.allocateShared(
        scalarTypeOf(type), e.block.threads / warpSize * across * these.width);
    auto slot = [&](const SymInt &warp) {
      return totals + (warp * across + mod(e.thread, across)) * these.width +
             these.id;
    };
    SymInt warp = floorDiv(e.thread, warpSize);
    e.whenLess(mod(e.thread, warpSize), across,
               [&] { e.store(total, slot(warp), these); });
    e.barrier();
    return emitReduction(
        e, combiner, type, SymInt(warps), these, [&](const Index &i) {
          return e.load(slot(floorDiv(warp, warps) * warps + i[0]), these);
        });
  }

  BlockEmitter &e;
  Slices slices;
  bool along;
  int64_t team, across;
  Type type;
  Lanes lanes;
  Index point;
  Bound hasSlice;
  SymInt member, items; // An item is a vector.
  Values kept;
};

/// Whether each column of the weight is packed as one run. One that is read
/// just once would gain nothing by a kernel for that.
bool hasColumnRuns(const Problem &problem) {
  return problem.mayPack && problem.weight != WeightKind::Given;
}

/// Whether the elements of a slice are neighbours in memory.
bool runsAlong(const Problem &problem, const Slices &slices) {
  if (slices.run(false) == 1)
    return true;
  if (!slices.product)
    return numElements(shapeOf(problem.anchor()->getOperand(0))
                           .drop_front(slices.axes.back() + 1)) == 1;
  Index index = coordinatesOf(shapeOf(slices.product->rhs));
  std::optional<Access> access = findAccess(slices.product->rhs, index);
  return hasColumnRuns(problem) ||
         (access && strideOf(access->offset, index.back()) != 1);
}

class Teams final : public BlockGenerator<TeamChoices> {
public:
  StringRef name() const override { return "teams"; }

  bool accepts(const Problem &problem) const override {
    Operation *anchor = problem.anchor();
    if (!isa_and_present<ProductOp>(anchor))
      return !reducedAxes(anchor).empty();
    return elementTypeOf(anchor->getResult(0)).isFloat() &&
           isMatrixVector(anchor);
  }

  Space choices(const Problem &problem) const override {
    return {.along = {0, 1},
            .lanes = Choice::powersOfTwo(1, 8),
            .team = Choice::powersOfTwo(1, maxTeamsBlock),
            .across = Choice::powersOfTwo(1, warpSize),
            .panel = {hasColumnRuns(problem)}};
  }

  Packing packingFor(const Problem &, const Settings &settings) const override {
    return {settings.panel};
  }

  bool allows(const Problem &problem, const Settings &settings) const override {
    bool along = settings.along;
    return mod(Slices(problem.anchor()).run(along), settings.lanes) == 0 &&
           settings.team * settings.across <= maxTeamsBlock &&
           (!along || settings.across == 1);
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    Slices slices(problem.anchor());
    bool along = runsAlong(problem, slices);
    int64_t lanes = alignmentOf(slices.run(along), fullLanes(problem.kernel));
    int64_t teams = numElements(slices.points).typical() / (along ? 1 : lanes);
    int64_t items = numElements(slices.slice).typical() / (along ? lanes : 1);
    // Teams that interleave cover a sector of memory at least, and up to a
    // line.
    int64_t across =
        along ? 1
              : std::min<int64_t>(8 * fullLanes(problem.kernel) / lanes,
                                  warpSize);
    while (across > 2 && teams / across < problem.target.gpu->multiprocessors)
      across /= 2;
    // A team grows while the GPU has room, or its slice does not fit registers.
    auto wantsMore = [&](int64_t team) {
      return teams * team < busyThreads(*problem.target.gpu) ||
             (along && (team < 8 || items * lanes > team * maxKeptElements));
    };
    int64_t team = 1;
    while (team < items && 2 * team * across <= maxTeamsBlock &&
           wantsMore(team))
      team *= 2;
    return {{.along = along,
             .lanes = lanes,
             .team = team,
             .across = across,
             .panel = hasColumnRuns(problem)}};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &) const override {
    TeamEmitter(e, settings).emit();
  }
};

} // namespace

const Generator &teams() { return generatorOf<Teams>(); }

bool isMatrixVector(Operation *anchor) {
  Product product(anchor);
  // Each row reads all of rhs again, though from the cache.
  constexpr int64_t fewRows = 4;
  return product.rows.typical() <= fewRows ||
         (product.columns == 1 && isa<MatmulOp>(anchor));
}

} // namespace kerf::cuda
