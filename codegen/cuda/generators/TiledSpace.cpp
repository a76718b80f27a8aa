#include "codegen/cuda/generators/TiledSpace.h"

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

/// Cuts the tile into `warps`, or as near as may be, that are near to square.
void chooseWarps(Schedule &schedule, Core core, int64_t warps) {
  int64_t rows = schedule["rows"], columns = schedule["columns"];
  while (std::max(rows, columns) > WarpProduct::granule &&
         (std::max(rows, columns) > maxWarpSide ||
          rows * columns > maxWarpArea(core) ||
          schedule["rows"] / rows * (schedule["columns"] / columns) < warps))
    (rows > columns ? rows : columns) /= 2;
  schedule.choices["warp_rows"] = rows;
  schedule.choices["warp_columns"] = columns;
}

/// A rough count of a kernel's cycles, from the published rates of an A100. It
/// only has to rank tilings.
double estimateCycles(const Product &product, Core core, const Tiling &tiling,
                      const Gpu &gpu) {
  // For one multiprocessor, in a cycle.
  constexpr double cacheBytes = 32, sharedBytes = 128, schedulers = 4;
  constexpr double memoryLatency = 700, barrierLatency = 60,
                   fenceLatency = 2500;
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
      std::floor(Gpu::portableSharedBytes / double(tiling.sharedBytes(core))),
      1.0, std::max(blocks, 1.0));
  auto warps = double(tiling.warps());
  double arithmetic = area * depth / multiplyAdds /
                      std::min(together * warps / schedulers, 1.0);
  double fragments = warps * double(tiling.warpRows + tiling.warpColumns) *
                     depth * bytes / sharedBytes;
  double copies =
      double(tiling.rows + tiling.columns) * depth * bytes / cacheBytes;
  // The three overlap, but never fully.
  double busy = std::max({arithmetic, fragments, copies}) +
                0.25 * (arithmetic + fragments + copies);
  double waiting = memoryLatency / double(tiling.stages - 1);
  double step =
      std::max(together * busy + barrierLatency, waiting) + 0.25 * waiting;
  double ending = area * sizeof(float) / cacheBytes * double(tiling.split) +
                  (tiling.split > 1 ? fenceLatency : 0);
  return blocks / together * (steps * step + 2 * memoryLatency + ending);
}

} // namespace

std::optional<Core> coreFor(Operation *anchor, const Target &target) {
  ValueRange factors = factorsOf(anchor);
  return factors.empty()
             ? std::nullopt
             : Core::of(elementTypeOf(factors[0]), target.precision);
}

Tiling::Tiling(const Schedule &schedule)
    : rows(schedule["rows"]), columns(schedule["columns"]),
      depth(schedule["depth"]), warpRows(schedule["warp_rows"]),
      warpColumns(schedule["warp_columns"]), stages(schedule["stages"]),
      split(schedule["split"]) {}

int64_t Tiling::sharedBytes(Core core) const {
  constexpr int64_t flagBytes = 128;
  return std::max<int64_t>(stages * (rows + columns) * depth *
                               byteWidthOf(core.element),
                           rows * columns * sizeof(float) + flagBytes);
}

SymInt Tiling::tilesOf(const Product &product) const {
  return numElements(product.batch) * ceilDiv(product.rows, rows) *
         ceilDiv(product.columns, columns);
}

bool TilingGenerator::accepts(const Problem &problem) const {
  return isa_and_present<MatmulOp, ConvOp>(problem.anchor()) &&
         coreFor(problem.anchor(), problem.target);
}

/// A depthwise conv has one column a group, and vectorises across groups.
bool TilingGenerator::isPreferred(const Problem &problem) const {
  Product product(problem.anchor());
  return !isMatrixVector(problem.anchor()) &&
         (product.columns.typical() > 2 || numElements(product.batch) == 1);
}

SmallVector<Choice> TilingGenerator::choices(const Problem &problem) const {
  constexpr int64_t granule = WarpProduct::granule, maxPanel = 64,
                    maxSplit = 16;
  Product product(problem.anchor());
  Core core = *coreFor(problem.anchor(), problem.target);
  // A line of a weight's panel is whole chunks, whatever the columns are.
  int64_t panel =
      std::max(coveringPower(product.columns, maxPanel), chunkOf(core.element));
  int64_t leastDepth = 2 * chunkOf(core.element);
  return {
      Choice::powersOfTwo("rows", granule,
                          coveringPower(product.rows, maxTileSide)),
      Choice::powersOfTwo("columns", granule,
                          coveringPower(product.columns, maxTileSide)),
      Choice::powersOfTwo("depth", leastDepth,
                          coveringPower(product.wholeDepth(), 8 * core.step())),
      Choice::powersOfTwo("warp_rows", granule, maxWarpSide),
      Choice::powersOfTwo("warp_columns", granule, maxWarpSide),
      {"stages", {2, 3, 4, 5, 6}},
      Choice::powersOfTwo("split", 1, maxSplit),
      {Schedule::panel, {problem.mayPack ? panel : 0}}};
}

static bool fits(const Product &product, Core core, const Tiling &tiling,
                 const Gpu &gpu) {
  bool canSplit =
      tiling.split * tiling.depth <= product.wholeDepth().typical() &&
      tiling.split * tiling.tilesOf(product).typical() <= MaxCounters;
  return tiling.warpRows <= tiling.rows &&
         tiling.warpColumns <= tiling.columns &&
         tiling.warpRows * tiling.warpColumns <= maxWarpArea(core) &&
         tiling.warps() <= maxTileWarps &&
         tiling.sharedBytes(core) <= gpu.sharedBytes &&
         (tiling.split == 1 || canSplit);
}

bool TilingGenerator::allows(const Problem &problem,
                             const Schedule &schedule) const {
  return fits(Product(problem.anchor()),
              *coreFor(problem.anchor(), problem.target), Tiling(schedule),
              *problem.target.gpu);
}

Schedule TilingGenerator::adjust(const Problem &problem, Schedule schedule,
                                 StringRef changed) const {
  if (changed == "rows" || changed == "columns")
    chooseWarps(schedule, *coreFor(problem.anchor(), problem.target), 4);
  return schedule;
}

CostModel TilingGenerator::costModel(const Problem &problem) const {
  return [product = Product(problem.anchor()),
          core = *coreFor(problem.anchor(), problem.target),
          gpu = *problem.target.gpu](const Schedule &schedule) {
    return Estimate{estimateCycles(product, core, Tiling(schedule), gpu),
                    formOf(schedule)};
  };
}

/// The depths of a step that are worth a guess: rows of 64 and 128 bytes. A
/// conv does best with a tile inside one tap.
static SmallVector<int64_t> likelyDepths(const Product &product, Core core,
                                         const Choice &offered) {
  SmallVector<int64_t> depths{offered.atMost(4 * chunkOf(core.element))};
  if (int64_t deep = 2 * depths[0];
      llvm::is_contained(offered.values, deep) && mod(product.depth, deep) == 0)
    depths.push_back(deep);
  return depths;
}

/// The best schedule for each shape of tile that fits `gpu`, from the fastest.
static SmallVector<Schedule> rankTiles(const Product &product, Core core,
                                       ArrayRef<Choice> choices,
                                       const Gpu &gpu) {
  auto offered = [&](StringRef name) -> const Choice & {
    return *llvm::find_if(
        choices, [&](const Choice &choice) { return choice.name == name; });
  };
  SmallVector<int64_t> depths = likelyDepths(product, core, offered("depth"));
  SmallVector<std::pair<double, Schedule>> ranked;
  for (int64_t rows : offered("rows").values) {
    for (int64_t columns : offered("columns").values) {
      Schedule schedule{
          "tiled",
          {{"rows", rows},
           {"columns", columns},
           {Schedule::panel, offered(Schedule::panel).values[0]}}};
      chooseWarps(schedule, core, 4);
      std::pair<double, Schedule> best{INFINITY, {}};
      for (int64_t depth : depths) {
        for (int64_t split : offered("split").values) {
          int64_t steps =
              llvm::divideCeil(product.wholeDepth().typical(), depth * split);
          for (int64_t stages : {3, 4, 6}) {
            schedule.choices["depth"] = depth;
            schedule.choices["split"] = split;
            schedule.choices["stages"] =
                std::clamp<int64_t>(steps + 1, 2, stages);
            if (!fits(product, core, Tiling(schedule), gpu))
              continue;
            double cycles =
                estimateCycles(product, core, Tiling(schedule), gpu);
            if (cycles < best.first)
              best = {cycles, schedule};
          }
        }
      }
      if (std::isfinite(best.first))
        ranked.push_back(best);
    }
  }
  llvm::stable_sort(ranked, llvm::less_first());
  return llvm::to_vector(llvm::make_second_range(ranked));
}

SmallVector<Schedule> TilingGenerator::suggest(const Problem &problem) const {
  Product product(problem.anchor());
  Core core = *coreFor(problem.anchor(), problem.target);
  SmallVector<Choice> all = choices(problem);
  // The default must fit any GPU. A search may use all that this one has.
  Gpu portable = *problem.target.gpu;
  portable.sharedBytes = Gpu::portableSharedBytes;
  SmallVector<Schedule> suggestions{
      rankTiles(product, core, all, portable).front()};
  for (const Schedule &other :
       rankTiles(product, core, all, *problem.target.gpu))
    if (other != suggestions.front() && suggestions.size() < tilingSuggestions)
      suggestions.push_back(other);
  return suggestions;
}

} // namespace kerf::cuda
