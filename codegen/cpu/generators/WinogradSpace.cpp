// The schedules of Winograd's algorithm, and the guess at the best of them.

#include "codegen/cpu/Cost.h"
#include "codegen/cpu/MicroKernel.h"
#include "codegen/cpu/TileChoices.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/cpu/generators/Winograd.h"
#include "ir/Shorts.h"

#include <set>

namespace kerf::cpu {
namespace {

/// What making one vector of a filter's transform takes in a pass; and in a
/// kernel, with its way to memory.
constexpr double cyclesPerRawPoint = 4, cyclesPerPreparedPoint = 16;

/// The same for an input, or an output. Each point is a sum of most of a line,
/// and many do not fit in the registers.
double cyclesPerPoint(const WinogradPlan &plan) {
  return 1 + double(plan.points()) / 16;
}

bool multipliesBytes(const Problem &problem) {
  return elementTypeOf(problem.anchor()->getOperand(0)).isInteger(8);
}

int64_t groupOf(const Problem &problem) {
  return multipliesBytes(problem) || mayMultiplyShorts(problem.anchor()) ? 2
                                                                         : 1;
}

WinogradPlan planOf(Operation *conv, int64_t outputs) {
  return {cast<WindowedOp>(conv).getWindow(), outputs};
}

/// The inputs of all pieces, in groups.
int64_t depthOf(const Problem &problem, const WinogradPlan &plan) {
  return llvm::divideCeilSigned(
      plan.pieces() * shapeOf(problem.anchor()->getOperand(0)).back().typical(),
      groupOf(problem));
}

class Winograd final : public TileGenerator<WinogradChoices> {
public:
  StringRef name() const override { return "winograd"; }

  bool accepts(const Problem &problem) const override {
    auto conv = dyn_cast_if_present<ConvOp>(problem.anchor());
    if (!conv || !problem.mayPack || !problem.mayTransform)
      return false;
    Window window = conv.getWindow();
    ArrayRef<SymInt> filter = shapeOf(conv.getFilter());
    Index index = coordinatesOf(shapeOf(conv.getSource()));
    std::optional<Access> source = findAccess(conv.getSource(), index);
    return window.dilations == Axes{1, 1} && isStatic(filter) &&
           filter[3] == 1 && source &&
           strideOf(source->offset, index.back()) == 1 &&
           suitsSizes(problem, window, filter[2].constantTerm(),
                      filter[4].constantTerm()) &&
           !algorithms(problem).empty();
  }

  static bool suitsSizes(const Problem &problem, const Window &window,
                         int64_t inputs, int64_t outputs) {
    // With fewer channels, the transforms cost more than they save.
    constexpr int64_t minInputs = 8, largeWindow = 25;
    int64_t minOutputs = llvm::product_of(window.taps) < largeWindow ? 16 : 8;
    // They make one f32 sum. The widest layers in use have 2,560.
    constexpr int64_t maxDepth = 4096;
    // Four times any sum of a 3x3 filter must fit in 32 bits.
    constexpr int64_t maxBytes = INT32_MAX / (4 * 9 * UINT8_MAX * UINT8_MAX);
    WinogradPlan plan(window, 2);
    if (inputs < minInputs || outputs < minOutputs || plan.outputs() == 1)
      return false;
    if (!multipliesBytes(problem))
      return scalarTypeOf(elementTypeOf(problem.anchor()->getResult(0)))
                 .isF32() &&
             plan.pieces() * inputs <= maxDepth;
    bool isSigned = !isUnsigned(elementTypeOf(problem.anchor()->getOperand(1)));
    return window.taps == Axes{3, 3} && window.strides == Axes{1, 1} &&
           inputs <= (isSigned ? 2 * maxBytes - 2 : maxBytes) &&
           problem.weight != WeightKind::Widened;
  }

  /// On bytes, F(4, 3) is scaled by 9 * 64, which leaves it 26 bits.
  static Axes outputsOnOffer(const Problem &problem) {
    if (std::optional<int64_t> fixed = fixedWinogradOf(problem.anchor()))
      return *fixed > 0 ? Axes{*fixed} : Axes();
    if (!multipliesBytes(problem))
      return {2, 4, 6};
    return problem.anchor()->hasAttr(smallSumsAttribute) ? Axes{2, 4} : Axes{2};
  }

  /// The pairs of `winograd` and `stored` that the problem allows.
  static SmallVector<Settings> algorithms(const Problem &problem) {
    SmallVector<Settings> all;
    for (int64_t m : outputsOnOffer(problem)) {
      WinogradPlan plan = planOf(problem.anchor(), m);
      if (std::max(plan.down.points(), plan.across.points()) >
          problem.winogradPoints.value_or(WinogradAxis::maxPoints))
        continue;
      const std::optional<Packing> &packing = problem.packing;
      bool rounds = mayMultiplyShorts(problem.anchor());
      if (!multipliesBytes(problem) &&
          !(rounds && problem.transformsAtRunTime) &&
          (!packing ||
           (packing->winograd == m && packing->group == groupOf(problem))))
        all.push_back({.winograd = m, .stored = 1});
      Window window = cast<ConvOp>(problem.anchor()).getWindow();
      if (!rounds && window.strides == Axes{1, 1} && plan.pieces() == 1 &&
          (!packing ||
           *packing == Packing{packing->width, groupOf(problem), 0}) &&
          (!packing || packing->width > 0))
        all.push_back({.winograd = m, .stored = 0});
    }
    return all;
  }

  bool isPreferred(const Problem &problem) const override {
    const Generator &direct = tiled();
    return fixedWinogradOf(problem.anchor()) ||
           costModel(problem)(suggest(problem).front()).cycles <
               direct.costModel(problem)(direct.suggest(problem).front())
                   .cycles;
  }

  Arithmetic arithmeticOf(const Problem &problem,
                          const Settings &) const override {
    return winogradArithmetic(problem.anchor(), problem.target);
  }

  static Choice depthChoice() {
    return {16, 24, 32, 48, 64, 128, 256, 512, 4096};
  }

  Space choices(const Problem &problem) const override {
    std::set<int64_t> outputs, stored;
    for (const Settings &algorithm : algorithms(problem)) {
      outputs.insert(algorithm.winograd);
      stored.insert(algorithm.stored);
    }
    return {.winograd = Choice(llvm::to_vector(outputs)),
            .stored = Choice(llvm::to_vector(stored)),
            .rows = tileRowsChoice(),
            .panel = panelChoice(problem),
            .depth = depthChoice(),
            .rowBlock = blockChoice(),
            .panelBlock = blockChoice(),
            .splitColumns = {0, 1},
            .unroll = unrollChoice(),
            .distance = distanceChoice()};
  }

  bool allows(const Problem &problem, const Settings &settings) const override {
    return TileGenerator::allows(problem, settings) &&
           llvm::any_of(algorithms(problem), [&](const Settings &algorithm) {
             return algorithm.winograd == settings.winograd &&
                    algorithm.stored == settings.stored;
           });
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    SmallVector<Settings> all = algorithms(problem);
    for (Settings &settings : all)
      chooseBlocks(problem, settings);
    std::ranges::stable_sort(
        all, {}, [model = costModel(problem)](const Settings &settings) {
          return model(settings).cycles;
        });
    return all;
  }

  static void chooseBlocks(const Problem &problem, Settings &settings) {
    const Target &target = problem.target;
    Operation *conv = problem.anchor();
    WinogradPlan plan = planOf(conv, settings.winograd);
    int64_t patches = numElements(patchGrid(conv, plan)).typical();
    int64_t outputs = shapeOf(conv->getResult(0)).back().typical();
    TileShape tile = bestTileShape(problem, winogradArithmetic(conv, target),
                                   patches, outputs);
    tile = narrowToFeed(problem, tile, patches, outputs, target.threads);

    // The transformed inputs and their products should stay in L2, but each
    // block reads all the filters again, which takes a few tiles to pay for.
    constexpr int64_t minBlockTiles = 4, bytes = sizeof(float);
    int64_t tileBytes = plan.points() * tile.rows *
                        (depthOf(problem, plan) + tile.columns) * bytes;
    int64_t tiles = std::max(target.l2Bytes / 2 / tileBytes, minBlockTiles);
    // If the filters leave L2, it is better that the inputs stream as well: a
    // step of a tile reads far less of those.
    if (plan.points() * depthOf(problem, plan) * outputs * bytes >
        target.l2Bytes)
      tiles = std::max(tiles, 2 * tile.columns / tile.rows);
    Blocking blocking = balanceBlocks(target.threads, tile, patches, outputs,
                                      {tiles, INT32_MAX,
                                       /*splitColumns=*/patches < outputs},
                                      /*tasksPerThread=*/1);
    settings.rows = tile.rows;
    settings.panel = tile.columns;
    // What a pass multiplies by stays in L1, and the next part is fetched just
    // in time. A shorter pass would spend too much on reloading its sums.
    constexpr int64_t minPass = 128;
    int64_t lines = target.l1Bytes / (tile.columns * bytes);
    settings.depth =
        depthChoice().atMost(settings.stored ? std::max(lines * 2 / 3, minPass)
                                             : lines / plan.across.points());
    settings.rowBlock = blocking.tiles;
    settings.panelBlock = blocking.panels;
    settings.splitColumns = blocking.splitColumns;
    settings.unroll = usualUnroll;
  }

  static ProductCost costOf(const Problem &problem, const Settings &algorithm) {
    Operation *conv = problem.anchor();
    WinogradPlan plan = planOf(conv, algorithm.winograd);
    auto points = double(plan.points()), taps = double(plan.taps()),
         lanes = double(problem.target.lanes()),
         depth = double(depthOf(problem, plan));
    // Taps are gathered a lane at a time, and each point is a sum of them.
    double gathering = taps * lanes / points, preparing = 0;
    if (algorithm.stored && problem.transformsAtRunTime)
      preparing = gathering + cyclesPerPreparedPoint;
    else if (problem.weight == WeightKind::Given)
      preparing = 2 * gathering;
    return {.target = problem.target,
            .rows = double(numElements(patchGrid(conv, plan)).typical()),
            .depth = depth,
            .columns = shapeOf(conv->getResult(0)).back().typical(),
            .storedShare =
                algorithm.stored ? 1 : taps / points / double(groupOf(problem)),
            .stepCost = winogradArithmetic(conv, problem.target).stepCost(),
            .points = points,
            .rowCycles =
                points * cyclesPerPoint(plan) * std::ceil(depth / lanes),
            .resultCycles = points * cyclesPerPoint(plan),
            .stagingCycles = algorithm.stored ? 0 : cyclesPerRawPoint,
            .preparingCycles = preparing};
  }

  Model costModel(const Problem &problem) const override {
    auto numberOf = [](const Settings &settings) {
      return 2 * settings.winograd + settings.stored;
    };
    std::map<int64_t, ProductCost> costs;
    for (const Settings &algorithm : algorithms(problem))
      costs.emplace(numberOf(algorithm), costOf(problem, algorithm));
    return [=](const Settings &settings) {
      Estimate estimate = costs.at(numberOf(settings))(
          {.rows = settings.rows,
           .panel = settings.panel,
           .depth = settings.depth,
           .rowBlock = settings.rowBlock,
           .panelBlock = settings.panelBlock,
           .splitColumns = bool(settings.splitColumns)});
      estimate.algorithm = numberOf(settings);
      // The model knows nothing of these, but they make other code.
      for (int64_t value :
           {settings.unroll, settings.stored * settings.distance})
        estimate.form.push_back(std::log2(double(value) + 1));
      return estimate;
    };
  }

  Packing packingFor(const Problem &problem,
                     const Settings &settings) const override {
    return problem.packing.value_or(
        Packing{settings.panel, groupOf(problem),
                settings.stored ? settings.winograd : 0});
  }

  int64_t bandGranule(KernelOp kernel,
                      const Settings &settings) const override {
    return planOf(kernel.getAnchor(), settings.winograd).down.outputs;
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    emitWinograd(e, settings, target);
  }
};

} // namespace

const Generator &winograd() { return generatorOf<Winograd>(); }

} // namespace kerf::cpu
