// Scans. A team takes a slice a step at a time: each member scans a few
// neighbouring elements, and the team scans their totals. If the slices are
// too few for the GPU they are cut into parts, whose totals an earlier phase
// takes.

#include "codegen/cuda/Team.h"
#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/Anchors.h"

namespace kerf::cuda {
namespace {

template <typename T> struct ScanChoices {
  T team, across; // As a `Team` has them.
  T run;          // The elements of a member, at a step.

  void forEach(auto visit) {
    visit("team", team);
    visit("across", across);
    visit("run", run);
  }
};

constexpr int64_t scanThreads = 256;

class ScanEmitter {
public:
  ScanEmitter(BlockEmitter &e, const ScanChoices<int64_t> &settings)
      : e(e), op(cast<ScanOp>(e.anchor)), settings(settings),
        axis(int64_t(op.getAxis())), type(elementTypeOf(op)),
        points(without(shapeOf(op), axis)), slices(numElements(points)),
        length(shapeOf(op)[axis]), stepSize(settings.team * settings.run) {}

  void emit(const Gpu &gpu) {
    // Each step waits for its loads, and a few take as long as a phase.
    constexpr int64_t minPartSteps = 2;
    SymInt blocks = ceilDiv(slices, scanThreads / settings.team);
    parts =
        partsFor(e, blocks, length, busyBlocks(gpu), minPartSteps * stepSize);
    steps = ceilDiv(ceilDiv(length, stepSize), parts);
    SmallVector<BlockEmitter::Phase> phases;
    if (parts != 1) {
      totals = e.allocateGlobal(scalarTypeOf(type), slices * parts);
      phases.push_back(
          {{blocks, parts}, [&](const Index &task) { total(seatIn(task)); }});
    }
    phases.push_back(
        {{blocks, parts}, [&](const Index &task) { scan(seatIn(task)); }});
    e.runPhases(phases, scanThreads, gpu);
  }

private:
  using Values = Emitter::Values;
  struct Seat {
    Team team;
    SymInt slice, part;
    /// A team with no slice does the last one again, and stores nothing.
    Bound hasSlice;
  };

  Seat seatIn(const Index &task) {
    Team team(e, settings.team, settings.across);
    SymInt slice = task[0] * team.perBlock() + team.number;
    return {team,
            e.assume(min(slice, slices - 1), slices),
            task[1],
            {slice, slices}};
  }

  Value both(Value a, Value b) {
    return emitCombine(e, op.getCombiner(), type, a, b);
  }
  Value identity() { return e.constant(identityOf(op.getCombiner(), type)); }
  Index indexOf(const Seat &seat, const SymInt &i) {
    return mergeAxes(delinearize(seat.slice, points), e.assume(i, length),
                     axis);
  }
  SymInt firstOf(const Seat &seat, const SymInt &step) const {
    return (seat.part * steps + step) * stepSize +
           seat.team.member * settings.run;
  }

  /// The totals of this member's elements, up to each.
  Values scanRun(const Seat &seat, const SymInt &step) {
    Values so;
    for (int64_t k = 0; k < settings.run; ++k) {
      SymInt i = firstOf(seat, step) + k;
      Value x =
          e.element(op.getSource(), indexOf(seat, min(i, length - 1)), {});
      if (Value isInside = e.holds(Bound{i, length}))
        x = emitSelect(e, isInside, x, identity());
      so.push_back(so.empty() ? x : both(so.back(), x));
    }
    return so;
  }

  Value combine(const Seat &seat, const SymInt &count,
                function_ref<Value(const Index &)> term) {
    return seat.team.combine(
        op.getCombiner(), type,
        emitReduction(e, op.getCombiner(), type, count, {}, term));
  }

  void total(const Seat &seat) {
    Value all = combine(seat, steps, [&](const Index &step) {
      return scanRun(seat, step[0]).back();
    });
    e.when(e.holds({seat.hasSlice, {seat.team.member, 1}}),
           [&] { e.store(all, totals + seat.slice * parts + seat.part); });
  }

  Value totalOfEarlierParts(const Seat &seat) {
    const Team &team = seat.team;
    return combine(seat, ceilDiv(seat.part - team.member, team.size),
                   [&](const Index &turn) {
                     return e.load(totals + seat.slice * parts +
                                   turn[0] * team.size + team.member);
                   });
  }

  void scan(const Seat &seat) {
    Value start = parts == 1 ? identity() : totalOfEarlierParts(seat);
    e.loop(steps, start, [&](const SymInt &step, ValueRange earlier) {
      Values own = scanRun(seat, step);
      Team::Scan inTeam = seat.team.scan(op.getCombiner(), type, own.back());
      Value before = both(earlier[0], inTeam.before);
      for (auto [k, value] : llvm::enumerate(own)) {
        SymInt i = firstOf(seat, step) + int64_t(k);
        e.when(e.holds({seat.hasSlice, {i, length}}),
               [&] { e.finish(both(before, value), indexOf(seat, i), {}); });
      }
      if (settings.team * settings.across > warpSize)
        e.barrier(); // The next step has the same shared memory.
      return Values{both(earlier[0], inTeam.total)};
    });
  }

  BlockEmitter &e;
  ScanOp op;
  ScanChoices<int64_t> settings;
  int64_t axis;
  Type type;
  Shape points;
  SymInt slices, length;
  int64_t stepSize;
  SymInt parts, steps; // The latter are of one part.
  Pointer totals;
};

class Scanning final : public BlockGenerator<ScanChoices> {
public:
  StringRef name() const override { return "scanning"; }
  bool accepts(const Problem &problem) const override {
    return isa_and_present<ScanOp>(problem.anchor());
  }
  bool isPreferred(const Problem &problem) const override {
    auto op = cast<ScanOp>(problem.anchor());
    return !isShortForAThread(shapeOf(op)[op.getAxis()]);
  }
  Space choices(const Problem &) const override {
    return {Choice::powersOfTwo(1, scanThreads),
            Choice::powersOfTwo(1, warpSize), Choice::powersOfTwo(1, 8)};
  }
  bool allows(const Problem &, const Settings &settings) const override {
    return settings.team * settings.across <= scanThreads;
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    constexpr int64_t run = 4;
    auto op = cast<ScanOp>(problem.anchor());
    Space space = choices(problem);
    ArrayRef<SymInt> shape = shapeOf(op).drop_front(op.getAxis());
    int64_t across =
        space.across.atMost(numElements(shape.drop_front()).typical());
    // A length that may grow gets a whole warp.
    int64_t team = space.team.atLeast(std::max(
        shape[0].typical() / run, shape[0].isConstant() ? 1 : warpSize));
    return {{std::min(team, scanThreads / across), across, run}};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    ScanEmitter(e, settings).emit(*target.gpu);
  }
};

} // namespace

const Generator &scanning() { return generatorOf<Scanning>(); }

} // namespace kerf::cuda
