// The schedules of sm_90a's products, and the guess at the best of them.

#include "codegen/cuda/generators/Warpgroups.h"

#include "codegen/cuda/generators/Generators.h"
#include "codegen/cuda/generators/Tiled.h"
#include "runtime/cuda/Program.h"

namespace kerf::cuda {
namespace {

/// Starting points for a search.
constexpr size_t warpgroupSuggestions = 6;
constexpr int64_t maxSumsPerThread = 128;
/// For the `tiled` generator, where it stands in for this one.
constexpr TiledSettings anyProductTiling{.rows = 64,
                                         .columns = 64,
                                         .depth = 32,
                                         .warpRows = 32,
                                         .warpColumns = 32,
                                         .stages = 3,
                                         .split = 1};

/// Whether the epilogue has an exponential or the like, as a GELU does.
bool hasCostlyEpilogue(Operation *anchor) {
  return anchor->getParentOp()
      ->walk([](Operation *op) {
        return isa<math::ErfOp, math::ExpOp, math::TanhOp>(op)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// What a problem's schedules depend on.
struct Operands {
  /// None if the copy engine cannot read them.
  static std::optional<Operands> of(const Problem &problem) {
    Operation *anchor = problem.anchor();
    if (!problem.target.gpu->hasWarpgroups ||
        !isa_and_present<ProductOp>(anchor) || isMatrixVector(anchor) ||
        !coreFor(anchor, problem.target) ||
        !isNarrowFloat(elementTypeOf(anchor->getOperand(0))))
      return std::nullopt;
    std::optional<BoxedProduct> boxed = BoxedProduct::of(anchor);
    if (!boxed || !provablyLess(0, boxed->channels) ||
        llvm::any_of(coordinateLimits(*boxed), [](const SymInt &size) {
          return size.typical() >= maxInt32Index;
        }))
      return std::nullopt;
    int64_t panel = problem.packing ? problem.packing->width
                                    : problem.mayPack &&
                                          problem.weight == WeightKind::Stored;
    bool isCostly = hasCostlyEpilogue(anchor);
    if (panel == 0) {
      auto rhs = boxed->findRhs();
      return rhs ? std::optional(Operands{*boxed, rhs->second, 0, isCostly})
                 : std::nullopt;
    }
    Value rhs = boxed->product.rhs;
    bool packsWell = panel == 1 && problem.weight != WeightKind::Widened &&
                     mod(boxed->channels, chunkOf(elementTypeOf(rhs))) == 0 &&
                     shapeOf(rhs).size() <= MaxViewRank;
    return packsWell ? std::optional(Operands{*boxed, RhsLayout::ColumnsByDepth,
                                              1, isCostly})
                     : std::nullopt;
  }

  /// The engine's coordinates have 32 bits.
  static Shape coordinateLimits(const BoxedProduct &boxed) {
    const Product &product = boxed.product;
    return join(shapeOf(product.lhs), product.rows, product.columns);
  }

  bool allow(const WarpgroupSettings &tiling, const Gpu &gpu) const {
    // No part is left without a step.
    int64_t steps = boxed.steps().typical();
    bool canSplit =
        tiling.crews == 1 &&
        (tiling.split - 1) * llvm::divideCeilSigned(steps, tiling.split) <
            steps;
    return tiling.rows >= tiling.groups * groupRows &&
           tiling.groups * tiling.crews <= 2 &&
           tiling.sumsPerThread() <= maxSumsPerThread &&
           tiling.sharedBytes() <= gpu.sharedBytes &&
           (layout == RhsLayout::ColumnsByDepth ||
            tiling.columns % boxWidth == 0) &&
           (tiling.split == 1 || canSplit);
  }

  BoxedProduct boxed;
  RhsLayout layout;
  int64_t panel;
  bool isCostly; // To finish.
};

/// A rough count of a kernel's cycles within a model. The constants are fitted
/// to an H100, as docs/cuda-internals.md describes.
double estimateCycles(const Operands &operands, const WarpgroupSettings &tiling,
                      const Gpu &gpu) {
  const BoxedProduct &boxed = operands.boxed;
  // For one multiprocessor, in a cycle.
  constexpr double multiplyAdds = 2048, sharedBytes = 93, cacheBytes = 58,
                   sentSums = 2.9;
  double finishedSums =
      (tiling.groups > 1 ? 7.2 : 4.1) / (operands.isCostly ? 1.5 : 1);
  constexpr double copyLatency = 1500, launchLatency = 2700,
                   clusterLatency = 500, latencyPerPart = 400;
  // A cluster must lie within one group of multiprocessors, which leaves a few
  // of them over.
  constexpr double shareInLargeClusters = 0.91;

  auto area = double(tiling.rows * tiling.columns),
       split = double(tiling.split), stages = double(tiling.stages);
  auto steps = double(ceilDiv(boxed.steps(), tiling.split).typical());
  bool fitsTwice = tiling.consumerWarps() == groupWarps &&
                   2 * tiling.sharedBytes() < gpu.sharedBytes;
  double turns =
      std::ceil(double(boxed.tilesOf(tiling).typical()) * split /
                (double(gpu.multiprocessors) *
                 (tiling.split > 2 && !fitsTwice ? shareInLargeClusters : 1)));
  bool runsInPairs = fitsTwice && turns > 1;

  // Each band of rows reads all columns.
  auto bytesRead = double(tiling.rows * (groupRows + tiling.columns) * 2);
  double step =
      std::max({area * boxWidth / multiplyAdds, bytesRead / sharedBytes,
                double(tiling.stageBytes()) / cacheBytes});
  // Unlike two crews, two blocks do not take turns, and get in each other's
  // way.
  constexpr double contention = 1.15;
  step *= runsInPairs ? contention : 1;
  // Once the ring has gone round, a step may have to wait for its copies.
  double laterStep =
      std::max(step, copyLatency / (stages - 1) / (runsInPairs ? 2 : 1));
  double multiplying = steps * laterStep,
         saved = std::min(steps, stages) * (laterStep - step),
         finishing = area / finishedSums / split;
  if (tiling.split > 1)
    finishing += clusterLatency + latencyPerPart * split + area / sentSums;
  double tile = tiling.crews > 1 || runsInPairs
                    ? std::max(multiplying, (multiplying + finishing) / 2)
                    : multiplying + finishing;
  // Of two that are otherwise equal, the smaller block, with the longest ring
  // that it can fill. Four stages cost little, and serve larger sizes too.
  double tieBreak = double(tiling.warps()) +
                    std::abs(std::max(steps * turns, 4.0) - stages) / 100;
  return launchLatency + (turns - 1) * tile + multiplying - saved + finishing +
         tieBreak;
}

/// Those of `sides` up to the first that covers `extent`.
Choice sidesFor(const SymInt &extent, Choice sides) {
  int64_t covering = sides.atLeast(extent.typical());
  llvm::erase_if(sides.values, [&](int64_t side) { return side > covering; });
  return sides;
}

/// The best settings for a tile of `rows` and `columns`, and their cycles.
std::pair<double, WarpgroupSettings>
bestForTile(const Operands &operands, int64_t rows, int64_t columns,
            const WarpgroupChoices<Choice> &space, const Gpu &gpu) {
  std::pair<double, WarpgroupSettings> best{INFINITY, {}};
  for (auto [groups, crews] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
    for (int64_t split : space.split.values) {
      for (int64_t stages : space.stages.values) {
        WarpgroupSettings tiling{rows,   columns, groups,        crews,
                                 stages, split,   operands.panel};
        double cycles = operands.allow(tiling, gpu)
                            ? estimateCycles(operands, tiling, gpu)
                            : INFINITY;
        if (cycles < best.first)
          best = {cycles, tiling};
      }
    }
  }
  return best;
}

class Warpgroups final : public BlockGenerator<WarpgroupChoices> {
public:
  StringRef name() const override { return "warpgroups"; }

  bool accepts(const Problem &problem) const override {
    return Operands::of(problem).has_value();
  }

  Space choices(const Problem &problem) const override {
    Operands operands = *Operands::of(problem);
    const Product &product = operands.boxed.product;
    return {.rows = sidesFor(product.rows, {64, 128, 256}),
            .columns = sidesFor(product.columns,
                                operands.layout == RhsLayout::ColumnsByDepth
                                    ? Choice{16, 32, 48, 64, 96, 128, 192, 256}
                                    : Choice{64, 128, 192, 256}),
            .groups = {1, 2},
            .crews = {1, 2},
            .stages = {2, 3, 4, 5, 6, 8, 12},
            .split = {1, 2, 4, 8},
            .panel = {operands.panel}};
  }

  bool allows(const Problem &problem, const Settings &settings) const override {
    return Operands::of(problem)->allow(settings, *problem.target.gpu);
  }

  /// The best settings for each shape of tile, from the fastest.
  SmallVector<Settings> suggest(const Problem &problem) const override {
    Operands operands = *Operands::of(problem);
    const Gpu &gpu = *problem.target.gpu;
    Space space = choices(problem);
    SmallVector<std::pair<double, Settings>> ranked;
    for (int64_t rows : space.rows.values)
      for (int64_t columns : space.columns.values)
        if (auto best = bestForTile(operands, rows, columns, space, gpu);
            std::isfinite(best.first))
          ranked.push_back(best);
    llvm::stable_sort(ranked, llvm::less_first());
    return llvm::to_vector(llvm::make_second_range(
        ArrayRef(ranked).take_front(warpgroupSuggestions)));
  }

  Model costModel(const Problem &problem) const override {
    return [operands = *Operands::of(problem),
            gpu = *problem.target.gpu](const Settings &settings) {
      return Estimate{estimateCycles(operands, settings, gpu)};
    };
  }

  Packing packingFor(const Problem &, const Settings &settings) const override {
    return {settings.panel};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    Core core = *coreFor(e.anchor, target);
    // The general form is for sizes that hardly occur: those at which an
    // operand is stretched, or the sums are too long for f32.
    SymInt depth = Product(e.anchor).wholeDepth();
    if (e.kernel->hasAttr(generalAttribute) ||
        !e.assumes({depth, core.maxPlainDepth() + 1}))
      return emitTiled(e, anyProductTiling, core);
    if (e.indexType == e.i64)
      e.launch.int32Sizes =
          Operands::coordinateLimits(*BoxedProduct::of(e.anchor));
    emitWarpgroups(e, settings);
  }
};

} // namespace

const Generator &warpgroups() { return generatorOf<Warpgroups>(); }

} // namespace kerf::cuda
