// A team of threads shares each slice. Its members take turns at the elements,
// and combine their totals by shuffles, and through shared memory if they span
// several warps.
//
// Neighbouring threads must read neighbouring memory. If slices run `along` it,
// those threads are of one team. Otherwise `across` teams interleave, and a
// thread's lanes are of different slices.
//
// If a few long slices would leave the GPU idle, several teams share each. Each
// of the anchor's reductions is then a phase that leaves a total for each part.

#include "codegen/cuda/Team.h"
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
    for (const SymInt &extent : llvm::reverse(along ? slice : points))
      if (extent != 1)
        return extent;
    return 1;
  }

  ArrayRef<int64_t> axes;
  std::optional<Product> product;
  Shape points, slice;
};

/// How the teams of a kernel share its slices.
struct Sharing {
  SymInt teams, parts = 1; // The first are those of one part.
  /// For each reduction, the total of each team's parts.
  SmallVector<Pointer> totals;
};

/// The work of one block, in one phase.
class TeamEmitter {
public:
  TeamEmitter(BlockEmitter &e, const TeamChoices<int64_t> &settings,
              const Sharing &sharing, const SymInt &block,
              const SymInt &part = 0, size_t phase = 0)
      : e(e), slices(e.anchor), along(settings.along),
        team(e, settings.team, settings.across),
        type(elementTypeOf(e.anchor->getResult(0))), sharing(sharing),
        part(part), phase(phase), member(part * team.size + team.member),
        members(sharing.parts * team.size) {
    int64_t width = settings.lanes;
    // A team with no slice still takes part in shuffles and barriers.
    hasSlice = {block * team.perBlock() + team.number, sharing.teams};
    number = e.assume(min(hasSlice.index, sharing.teams - 1), sharing.teams);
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
    if (isLastPhase())
      e.when(e.holds({hasSlice, {member, 1}}), [&] {
        e.finish(total, resultIndex(Index(slices.axes.size())), totalLanes());
      });
  }

private:
  using Values = Emitter::Values;

  bool isLastPhase() const { return phase == sharing.totals.size(); }
  Lanes totalLanes() const { return along ? Lanes() : lanes; }

  Index resultIndex(const Index &within) const {
    if (!slices.product)
      return mergeAxes(point, within, slices.axes);
    return slices.product->resultAt(batch(), point.end()[-2], point.back());
  }
  Index batch() const { return Index(ArrayRef(point).drop_back(2)); }

  SymInt itemOf(const SymInt &turn) const { return turn * members + member; }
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
    std::optional<int64_t> turns = ceilDiv(items, members).constant();
    SmallVector<Index> places;
    if (turns && sharing.totals.empty() &&
        *turns * lanes.width <= maxKeptElements)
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
    if (!isLastPhase())
      return;
    e.when(e.holds(hasSlice), [&] {
      for (auto [turn, value] : llvm::enumerate(kept))
        e.whenLess(itemOf(turn), items, [&] {
          e.finish(normalize({e, value}), resultIndex(places[turn]), lanes,
                   value);
        });
      if (kept.empty())
        e.loop(ceilDiv(items - member, members), [&](const SymInt &turn) {
          Index i = within(turn);
          Real x = element(i);
          e.finish(normalize(x), resultIndex(i), lanes, x);
        });
    });
  }

  /// Gives all members the total, once its phase has passed.
  Real reduce(Combiner combiner, const ElementFunction &term) {
    size_t reduction = reductions++;
    if (sharing.totals.empty())
      return reducePart(combiner, term);
    auto totalOf = [&](const SymInt &any) {
      return sharing.totals[reduction] +
             (number * sharing.parts + any) * totalLanes().width +
             totalLanes().id;
    };
    if (reduction == phase) {
      Value own = reducePart(combiner, term);
      e.when(e.holds({hasSlice, {team.member, 1}}),
             [&] { e.store(own, totalOf(part), totalLanes()); });
    }
    if (reduction >= phase)
      return {e, e.constant(identityOf(combiner, type))};
    Value some = emitReduction(
        e, combiner, type, ceilDiv(sharing.parts - team.member, team.size),
        totalLanes(), [&](const Index &turn) {
          return e.load(totalOf(turn[0] * team.size + team.member),
                        totalLanes());
        });
    return {e, team.combine(combiner, type, some)};
  }

  Real reducePart(Combiner combiner, const ElementFunction &term) {
    Value total;
    for (auto [turn, value] : llvm::enumerate(kept)) {
      Value next = onTurn(
          turn, [&]() -> Value { return term({e, value}); },
          identityOf(combiner, type));
      total = total ? emitCombine(e, combiner, type, total, next) : next;
    }
    if (kept.empty())
      total = emitReduction(
          e, combiner, type, ceilDiv(items - member, members), lanes,
          [&](const Index &turn) { return term(element(within(turn[0]))); });
    if (along)
      total = emitCombineLanes(e, combiner, type, total);
    return {e, team.combine(combiner, type, total)};
  }

  BlockEmitter &e;
  Slices slices;
  bool along;
  Team team;
  Type type;
  const Sharing &sharing;
  SymInt part;
  size_t phase, reductions = 0; // The latter are those so far.
  SymInt member, members;       // Of all parts together.
  Bound hasSlice;
  SymInt number, items; // The first is the team's. An item is a vector.
  Lanes lanes;
  Index point;
  Values kept;
};

size_t countReductions(BlockEmitter &e) {
  size_t count = 0;
  if (hasTrait<Normalizes>(e.anchor))
    emitNormalizer(e, [&](Combiner how, const ElementFunction &) {
      ++count;
      return Real(e, e.constant(identityOf(
                         how, elementTypeOf(e.anchor->getResult(0)))));
    });
  return std::max<size_t>(count, 1);
}

void emitTeams(BlockEmitter &e, const TeamChoices<int64_t> &settings,
               const Gpu &gpu) {
  // A block takes about as long for so many as another phase takes to start.
  constexpr int64_t minBlockElements = 1 << 14;
  Slices slices(e.anchor);
  int64_t threads = std::max(settings.team * settings.across, minTeamsBlock),
          perBlock = threads / settings.team,
          width = settings.along ? 1 : settings.lanes;
  Sharing sharing{floorDiv(numElements(slices.points), width)};
  SymInt blocks = ceilDiv(sharing.teams, perBlock);
  sharing.parts =
      partsFor(e, blocks, numElements(slices.slice), busyBlocks(gpu),
               std::max(minBlockElements / perBlock / width, settings.team));
  if (sharing.parts == 1)
    return TeamEmitter(e, settings, sharing, e.beginBlocks(blocks, threads)[0])
        .emit();

  for (size_t count = countReductions(e); sharing.totals.size() < count;)
    sharing.totals.push_back(
        e.allocateGlobal(scalarTypeOf(elementTypeOf(e.anchor->getResult(0))),
                         sharing.teams * sharing.parts * width));
  SmallVector<BlockEmitter::Phase> phases;
  for (size_t phase = 0; phase <= sharing.totals.size(); ++phase) {
    bool isShared =
        phase < sharing.totals.size() || hasTrait<Normalizes>(e.anchor);
    phases.push_back(
        {{blocks, isShared ? sharing.parts : 1}, [&, phase](const Index &task) {
           TeamEmitter(e, settings, sharing, task[0], task[1], phase).emit();
         }});
  }
  e.runPhases(phases, threads, gpu);
}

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
            const Target &target) const override {
    emitTeams(e, settings, *target.gpu);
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
