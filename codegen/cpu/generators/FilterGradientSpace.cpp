// The schedules of a filter's gradient, and the guess at the best of them.

#include "codegen/cpu/Cost.h"
#include "codegen/cpu/DeepSums.h"
#include "codegen/cpu/TileChoices.h"
#include "codegen/cpu/generators/FilterGradient.h"
#include "codegen/cpu/generators/Generators.h"

namespace kerf::cpu {
namespace {

using FilterSettings = FilterGradientChoices<int64_t>;

FilterGradientOp gradientOf(const Problem &problem) {
  return cast<FilterGradientOp>(problem.anchor());
}

FilterProduct productOf(const Problem &problem, int64_t winograd) {
  return {gradientOf(problem), winograd,
          sumLanes(problem.anchor(), problem.target)};
}

bool hasContiguousChannels(Value image) {
  Index index = coordinatesOf(shapeOf(image));
  std::optional<Access> access = findAccess(image, index);
  return access && strideOf(access->offset, index.back()) == 1;
}

/// The sides of a patch that are on offer, after 0.
Choice patchSides(const Problem &problem) {
  // More points round too much for a sum that is already deep.
  constexpr int64_t maxPoints = 6, minChannels = 8;
  FilterGradientOp op = gradientOf(problem);
  Window window = op.getWindow();
  Choice sides{0};
  if (!problem.mayTransform || window.strides != Axes{1, 1} ||
      window.dilations != Axes{1, 1} || op.getGroups() != 1 ||
      llvm::is_contained(window.taps, 1) || elementTypeOf(op).isF64() ||
      !provablyLessEqual(minChannels,
                         min(shapeOf(op)[1], shapeOf(op).back())) ||
      !llvm::all_of(op->getOperands(), hasContiguousChannels))
    return sides;
  for (int64_t side : {2, 4})
    if (side + *llvm::max_element(window.taps) - 1 <= maxPoints)
      sides.values.push_back(side);
  return sides;
}

double estimateCycles(const FilterProduct &product, double items,
                      const FilterSettings &settings, const Target &target) {
  // For a vector: to copy it, or to make one point of its transform.
  double staging = product.plan ? 1 + double(product.points()) / 16 : 3;
  // To start and end a tile; and to move a vector from beyond L2 and back.
  constexpr double callCycles = 40, farCycles = 3;
  int64_t rows = product.rowsOfTask(settings.outputs),
          panels = llvm::divideCeilSigned(product.columns(), settings.panel),
          blocks = llvm::divideCeilSigned(panels, settings.panelBlock),
          tiles = llvm::divideCeilSigned(rows, settings.rows);
  double blockPanels = double(panels) / double(blocks),
         columns = double(product.columns()) / double(blocks),
         passes = std::max(std::ceil(items / double(settings.depth)), 1.0),
         points = double(product.points()), lanes = double(product.lanes),
         sums = double(rows) * columns / lanes;
  auto isFar = [&](double vectors) {
    return vectors * points * double(target.vectorBytes) >
           double(target.l2Bytes) / 2;
  };

  int64_t scale = target.lanes() / product.lanes;
  double step =
      double(tiles) *
      stepCycles(target, double(rows) / double(tiles), scale * settings.panel,
                 scale * product.columns(), 0) /
      double(blocks);
  double lhsVectors = std::ceil(double(rows) / lanes);
  step += staging * (lhsVectors + columns / lanes);
  if (isFar(lhsVectors * items / passes))
    step += lhsVectors * blockPanels * farCycles / 2;
  double pass = double(tiles) * blockPanels * callCycles +
                (passes > 1 && isFar(sums) ? farCycles * sums : 0);
  double task = points * (items * step + passes * pass + sums * staging);

  FilterGradientOp op = product.op;
  int64_t tasks = int64_t(op.getParts() * op.getGroups()) * blocks *
                  llvm::divideCeilSigned(product.outputs, rows);
  // Threads differ in speed, so on average they wait for part of a last task.
  constexpr double waiting = 0.1;
  return task * (double(llvm::divideCeilSigned(tasks, target.threads)) +
                 (target.threads > 1 ? waiting : 0));
}

class FilterGradient final : public TileGenerator<FilterGradientChoices> {
public:
  StringRef name() const override { return "filter_gradient"; }

  bool accepts(const Problem &problem) const override {
    auto op = dyn_cast_if_present<FilterGradientOp>(problem.anchor());
    return op && op.getType().getNumElements() != 0;
  }

  Arithmetic arithmeticOf(const Problem &problem,
                          const Settings &) const override {
    return {scalarTypeOf(elementTypeOf(gradientOf(problem))), problem.target};
  }

  Space choices(const Problem &problem) const override {
    return {.winograd = patchSides(problem),
            .rows = tileRowsChoice(),
            .panel = panelChoice(problem),
            .depth = {16, 32, 64, 128, 256},
            .outputs = {16, 32, 48, 64, 96, 128, 192, 256, 512},
            .panelBlock = blockChoice()};
  }

  /// The best blocks for one algorithm, and their cycles.
  std::pair<double, Settings> bestFor(const Problem &problem,
                                      int64_t winograd) const {
    const Target &target = problem.target;
    FilterProduct product = productOf(problem, winograd);
    auto items = double(product.maxItems().typical());
    Space space = choices(problem);
    std::pair<double, Settings> best{INFINITY, {}};
    for (int64_t outputs : space.outputs.values) {
      TileShape tile =
          bestTileShape(problem, arithmeticOf(problem, {}),
                        product.rowsOfTask(outputs), product.columns());
      for (int64_t depth : space.depth.values) {
        // A pass of a panel stays in L1.
        if (depth * tile.columns * target.vectorBytes / product.lanes >
            target.l1Bytes / 2)
          break;
        for (int64_t panels : space.panelBlock.values) {
          Settings settings{winograd, tile.rows, tile.columns,
                            depth,    outputs,   panels};
          double cycles = estimateCycles(product, items, settings, target);
          if (cycles < best.first)
            best = {cycles, settings};
        }
      }
    }
    return best;
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    auto ranked =
        llvm::map_to_vector(patchSides(problem).values, [&](int64_t side) {
          return bestFor(problem, side);
        });
    llvm::stable_sort(ranked, llvm::less_first());
    return llvm::to_vector(llvm::make_second_range(ranked));
  }

  Model costModel(const Problem &problem) const override {
    std::map<int64_t, std::pair<FilterProduct, double>> products;
    for (int64_t side : patchSides(problem).values) {
      FilterProduct product = productOf(problem, side);
      products.try_emplace(side, product, product.maxItems().typical());
    }
    return [products, target = problem.target](const Settings &settings) {
      const auto &[product, items] = products.at(settings.winograd);
      return Estimate{.cycles =
                          estimateCycles(product, items, settings, target),
                      .algorithm = settings.winograd};
    };
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    emitFilterGradient(e, settings, target);
  }
};

} // namespace

const Generator &filterGradient() { return generatorOf<FilterGradient>(); }

} // namespace kerf::cpu
