// A loop over the result, with the anchor as inner loops. With one lane this is
// the plain generator. With more it is the one for elementwise kernels, pools
// and reductions over outer axes; a vector of several registers is their
// register tile.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/Pieces.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/ParallelLoops.h"

namespace kerf::cpu {
namespace {

SymInt workPerPoint(KernelOp kernel) {
  Operation *anchor = kernel.getAnchor();
  if (!hasTrait<Normalizes>(anchor) && !hasTrait<Serial>(anchor))
    return workPerElement(anchor);
  // An update in place touches only as many elements as it is given.
  Value walked = anchor->getOperand(tiedInputOf(kernel.getResult(0)) ? 1 : 0);
  return workPerElement(anchor) *
         numElements(
             select(shapeOf(walked), cast<AnchorOp>(anchor).getSliceAxes()));
}

/// Whether most wide vectors would touch padding, on a CPU that has to pack and
/// unpack their masks.
bool padsShortLines(const Problem &problem, int64_t run) {
  constexpr int64_t longLine = 128;
  KernelOp kernel = problem.kernel;
  return run < longLine && !problem.target.has("avx512f") &&
         llvm::any_of(
             kernel.getOps<PadOp>(),
             [](PadOp pad) {
               return !pad.getBefore().empty() &&
                      pad.getBefore().back() + pad.getAfter().back() != 0;
             });
}

bool hasCostlyFunctions(KernelOp kernel) {
  return llvm::any_of(kernel.getOps<MapOp>(), [](MapOp map) {
    return llvm::any_of(
        *map.getBody(),
        llvm::IsaPred<math::ExpOp, math::TanhOp, math::ErfOp, math::LogOp>);
  });
}

class Loops final : public TaskGenerator<VectorChoices> {
public:
  StringRef name() const override { return "loops"; }
  bool accepts(const Problem &) const override { return true; }

  Space choices(const Problem &problem) const override {
    Choice lanes{1};
    for (int64_t width = 4; width <= 4 * problem.target.lanes() &&
                            !hasTrait<BranchesOnData>(problem.anchor());
         width *= 2)
      lanes.values.push_back(width);
    return {lanes, grainChoice()};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    Choice choice = choices(problem).lanes;
    int64_t native = problem.target.lanes();
    Shape shape = ParallelLoops(problem.kernel, native).shape;
    int64_t run = likelyLength(shape.back());
    int64_t lanes = problem.anchor() && !padsShortLines(problem, run)
                        ? lanesToHideLatency(run, problem.target)
                        : native;
    // Each tap of a pool is checked against the edges, and the registers that a
    // known mask leaves empty cost nothing.
    bool isWide =
        isa_and_present<PoolOp>(problem.anchor()) && shape.back().isConstant();
    if (isWide)
      lanes = choice.values.back();
    // An anchor's inner loops make even a partly empty vector worth its mask.
    // So does an exponential, or the like.
    if ((problem.anchor() && (run < native || isWide)) ||
        (run > 1 && run < native && hasCostlyFunctions(problem.kernel)))
      run = choice.atLeast(run);
    lanes = choice.atMost(std::min(lanes, run));
    return {
        {.lanes = lanes,
         .grain = grainFor(numElements(shape) * workPerPoint(problem.kernel),
                           problem.target)}};
  }

  int64_t bandGranule(KernelOp kernel, const Settings &) const override {
    return !kernel.getAnchor() || isa<WindowedOp>(kernel.getAnchor());
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &) const override {
    ParallelLoops nest(e.kernel, settings.lanes);
    Partition tasks(e, nest.shape,
                    settings.grain /
                        std::max<int64_t>(workPerPoint(e.kernel).typical(), 1),
                    settings.lanes * nest.laneMultiple);
    SmallVector<Span> pieces;
    if (!e.anchor && settings.lanes > 1)
      pieces = linearPieces(
          domainOf(e.kernel), nest.shape.back(), [&](const SymInt &position) {
            Index line = coordinatesOf(ArrayRef(nest.shape).drop_back());
            return nest.indexOf(join(line, position));
          });
    tasks.forEach(
        [&](const Index &i, const Lanes &lanes) { nest.emit(e, i, lanes); },
        pieces);
  }
};

} // namespace

const Generator &loops() { return generatorOf<Loops>(); }

Schedule scalarLoops() {
  return {"loops", {{"lanes", 1}, {"grain", defaultGrain}}};
}

} // namespace kerf::cpu
