// The schedules of matmuls and convs, and the guess at the best of them.

#include "codegen/cuda/generators/Tiled.h"

#include "codegen/cuda/generators/Generators.h"
#include "runtime/cuda/Program.h"

namespace kerf::cuda {
namespace {

/// With up to this many, each thread may have all 255 registers.
constexpr int64_t maxTileWarps = 8;
constexpr int64_t maxTileSide = 256, maxWarpSide = 64;
/// Starting points for a search.
constexpr size_t tilingSuggestions = 6;

/// The most sums a warp can hold, beside two steps of its operands.
int64_t maxWarpArea(Core core) {
  return core.element.isF32() ? 64 * 32 : 64 * 64;
}

int64_t coveringPower(const SymInt &extent, int64_t most) {
  return std::min<int64_t>(
      llvm::PowerOf2Ceil(std::max<int64_t>(extent.typical(), 1)), most);
}

/// Each of a multiprocessor's four schedulers needs two warps, as one waits for
/// its own results.
constexpr int64_t busyWarps = 8;

int64_t sharedBytesOf(const TiledSettings &tiling, Core core) {
  constexpr int64_t flagBytes = 128;
  return std::max<int64_t>(tiling.stages * (tiling.rows + tiling.columns) *
                               tiling.depth * byteWidthOf(core.element),
                           tiling.rows * tiling.columns * sizeof(float) +
                               flagBytes);
}

/// Cuts the tile into `warps`, or as near as may be, that are near to square.
void chooseWarps(TiledSettings &tiling, Core core, int64_t warps) {
  int64_t rows = tiling.rows, columns = tiling.columns;
  while (std::max(rows, columns) > WarpProduct::granule &&
         (std::max(rows, columns) > maxWarpSide ||
          rows * columns > maxWarpArea(core) ||
          tiling.rows / rows * (tiling.columns / columns) < warps))
    (rows > columns ? rows : columns) /= 2;
  tiling.warpRows = rows;
  tiling.warpColumns = columns;
}

/// A rough count of a kernel's cycles, from the published rates of an A100. It
/// only has to rank tilings.
double estimateCycles(const Product &product, Core core,
                      const TiledSettings &tiling, const Gpu &gpu) {
  // For one multiprocessor, in a cycle.
  constexpr double cacheBytes = 32, sharedBytes = 128;
  constexpr double memoryLatency = 700, fenceLatency = 2500;
  constexpr double stepLatency = 150; // Its barrier, and its addresses.
  auto bytes = double(byteWidthOf(core.element));
  double multiplyAdds = core.isTensor() ? 2048 / bytes : 64;

  auto area = double(tiling.rows * tiling.columns),
       depth = double(tiling.depth);
  double steps = std::ceil(double(product.wholeDepth().typical()) / depth /
                           double(tiling.split));
  double blocks =
      std::ceil(double(tiling.tilesOf(product).typical() * tiling.split) /
                double(gpu.multiprocessors));
  double together = std::clamp(
      std::floor(double(gpu.sharedBytes) / double(sharedBytesOf(tiling, core))),
      1.0, std::max(blocks, 1.0));
  auto warps = double(tiling.warps());
  double arithmetic =
      area * depth / multiplyAdds / std::min(together * warps / busyWarps, 1.0);
  double fragments = warps * double(tiling.warpRows + tiling.warpColumns) *
                     depth * bytes / sharedBytes;
  double copies =
      double(tiling.rows + tiling.columns) * depth * bytes / cacheBytes;
  // The three overlap, but never fully.
  double busy = std::max({arithmetic, fragments, copies}) +
                0.25 * (arithmetic + fragments + copies);
  double waiting = memoryLatency / double(tiling.stages - 1);
  double step =
      std::max(together * busy + stepLatency, waiting) + 0.25 * waiting;
  double ending = area * sizeof(float) / cacheBytes * double(tiling.split) +
                  (tiling.split > 1 ? fenceLatency : 0);
  return blocks / together * (steps * step + 2 * memoryLatency + ending);
}

bool fits(const Product &product, Core core, const TiledSettings &tiling,
          int64_t maxSharedBytes) {
  bool canSplit =
      tiling.split * tiling.depth <= product.wholeDepth().typical() &&
      tiling.split * tiling.tilesOf(product).typical() <= MaxCounters;
  return tiling.warpRows <= tiling.rows &&
         tiling.warpColumns <= tiling.columns &&
         tiling.warpRows * tiling.warpColumns <= maxWarpArea(core) &&
         tiling.warps() <= maxTileWarps &&
         sharedBytesOf(tiling, core) <= maxSharedBytes &&
         (tiling.split == 1 || canSplit);
}

/// The depths of a step that are worth a guess: rows of 64 to 256 bytes. A
/// conv does best with a tile inside one tap.
SmallVector<int64_t> likelyDepths(const Product &product, Core core,
                                  const Choice &offered) {
  SmallVector<int64_t> depths{offered.atMost(4 * chunkOf(core.element))};
  for (int64_t deep = 2 * depths[0]; llvm::is_contained(offered.values, deep) &&
                                     mod(product.depth, deep) == 0;
       deep *= 2)
    depths.push_back(deep);
  return depths;
}

/// The best depth, split and stages for the tile of `tiling`, and their cycles.
std::pair<double, TiledSettings> bestPipeline(const Product &product, Core core,
                                              TiledSettings tiling,
                                              const TiledChoices<Choice> &space,
                                              const Gpu &gpu,
                                              int64_t maxSharedBytes) {
  std::pair<double, TiledSettings> best{INFINITY, {}};
  for (int64_t depth : likelyDepths(product, core, space.depth)) {
    for (int64_t split : space.split.values) {
      int64_t steps =
          llvm::divideCeil(product.wholeDepth().typical(), depth * split);
      for (int64_t stages : {3, 4, 6}) {
        tiling.depth = depth;
        tiling.split = split;
        tiling.stages = std::clamp<int64_t>(steps + 1, 2, stages);
        double cycles = fits(product, core, tiling, maxSharedBytes)
                            ? estimateCycles(product, core, tiling, gpu)
                            : INFINITY;
        if (cycles < best.first)
          best = {cycles, tiling};
      }
    }
  }
  return best;
}

/// The best settings for each shape of tile that fits, from the fastest.
SmallVector<TiledSettings> rankTiles(const Product &product, Core core,
                                     const TiledChoices<Choice> &space,
                                     const Gpu &gpu, int64_t maxSharedBytes) {
  SmallVector<std::pair<double, TiledSettings>> ranked;
  for (int64_t rows : space.rows.values) {
    for (int64_t columns : space.columns.values) {
      TiledSettings tiling{
          .rows = rows, .columns = columns, .panel = space.panel.values.back()};
      // A large block may leave no room for another, to share the schedulers.
      bool isAlone = 2 * rows * columns * int64_t(sizeof(float)) >
                     Gpu::portableSharedBytes;
      chooseWarps(tiling, core, isAlone ? busyWarps : busyWarps / 2);
      if (auto best =
              bestPipeline(product, core, tiling, space, gpu, maxSharedBytes);
          std::isfinite(best.first))
        ranked.push_back(best);
    }
  }
  llvm::stable_sort(ranked, llvm::less_first());
  return llvm::to_vector(llvm::make_second_range(ranked));
}

class Tiled final : public BlockGenerator<TiledChoices> {
public:
  StringRef name() const override { return "tiled"; }

  bool accepts(const Problem &problem) const override {
    return isa_and_present<ProductOp>(problem.anchor()) &&
           coreFor(problem.anchor(), problem.target);
  }

  /// A depthwise conv has one column a group, and vectorises across groups.
  bool isPreferred(const Problem &problem) const override {
    Product product(problem.anchor());
    return (!isMatrixVector(problem.anchor()) || coreOf(problem).hasBytes()) &&
           (product.columns.typical() > 2 || numElements(product.batch) == 1);
  }

  static Core coreOf(const Problem &problem) {
    return *coreFor(problem.anchor(), problem.target);
  }

  /// The last is the default.
  static Choice panelChoice(const Problem &problem) {
    // A filter that is given has its taps last, so that no copy of it is
    // asynchronous. A kernel that mends this pays once several tiles read it.
    constexpr int64_t maxPanel = 64, minRowsToPack = 256;
    Product product(problem.anchor());
    // A line of a weight's panel is whole chunks, whatever the columns are.
    // Tensor cores take bytes only with the depth last.
    Core core = coreOf(problem);
    int64_t panel = core.hasBytes()
                        ? 1
                        : std::max(coveringPower(product.columns, maxPanel),
                                   chunkOf(core.element));
    if (problem.packing)
      return {problem.packing->width};
    if (problem.weight != WeightKind::Given)
      return {problem.mayPack ? panel : 0};
    bool pays = problem.mayPack && product.segments > 1 &&
                product.rows.typical() >= minRowsToPack;
    return pays ? Choice{0, panel} : Choice{0};
  }

  Space choices(const Problem &problem) const override {
    constexpr int64_t granule = WarpProduct::granule, maxSplit = 16;
    Product product(problem.anchor());
    Core core = coreOf(problem);
    return {.rows = Choice::powersOfTwo(
                granule, coveringPower(product.rows, maxTileSide)),
            .columns = Choice::powersOfTwo(
                granule, coveringPower(product.columns, maxTileSide)),
            .depth = Choice::powersOfTwo(
                2 * chunkOf(core.element),
                coveringPower(product.wholeDepth(), 8 * core.step())),
            .warpRows = Choice::powersOfTwo(granule, maxWarpSide),
            .warpColumns = Choice::powersOfTwo(granule, maxWarpSide),
            .stages = {2, 3, 4, 5, 6},
            .split = Choice::powersOfTwo(1, maxSplit),
            .panel = panelChoice(problem)};
  }

  /// The `teams` generator has packed such a product's weight for itself.
  bool allows(const Problem &problem, const Settings &settings) const override {
    return (settings.panel != 1 || !isMatrixVector(problem.anchor()) ||
            coreOf(problem).hasBytes()) &&
           fits(Product(problem.anchor()), coreOf(problem), settings,
                problem.target.gpu->sharedBytes);
  }

  void adjust(const Problem &problem, Settings &changed,
              const Settings &before) const override {
    if (changed.rows != before.rows || changed.columns != before.columns)
      chooseWarps(changed, coreOf(problem), busyWarps / 2);
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    Product product(problem.anchor());
    Space space = choices(problem);
    // The default must fit any GPU. A search may use all that this one has.
    const Gpu &gpu = *problem.target.gpu;
    SmallVector<Settings> suggestions{rankTiles(product, coreOf(problem), space,
                                                gpu, Gpu::portableSharedBytes)
                                          .front()};
    for (const Settings &other :
         rankTiles(product, coreOf(problem), space, gpu, gpu.sharedBytes))
      if (other != suggestions.front() &&
          suggestions.size() < tilingSuggestions)
        suggestions.push_back(other);
    return suggestions;
  }

  Model costModel(const Problem &problem) const override {
    return [product = Product(problem.anchor()), core = coreOf(problem),
            gpu = *problem.target.gpu](const Settings &settings) {
      return Estimate{estimateCycles(product, core, settings, gpu)};
    };
  }

  Packing packingFor(const Problem &, const Settings &settings) const override {
    return {settings.panel};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    emitTiled(e, settings, *coreFor(e.anchor, target));
  }
};

} // namespace

const Generator &tiled() { return generatorOf<Tiled>(); }

} // namespace kerf::cuda
