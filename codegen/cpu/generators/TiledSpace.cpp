// The schedules of matmuls and convs, and the guess at the best of them.

#include "codegen/cpu/Arithmetic.h"
#include "codegen/cpu/Cost.h"
#include "codegen/cpu/MicroKernel.h"
#include "codegen/cpu/TileChoices.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/cpu/generators/Tiled.h"
#include "codegen/emit/ParallelLoops.h"
#include "codegen/emit/Product.h"
#include "ir/Shorts.h"

namespace kerf::cpu {
namespace {

class Tiled final : public TileGenerator<TiledChoices> {
public:
  StringRef name() const override { return "tiled"; }

  bool accepts(const Problem &problem) const override {
    if (!isa_and_present<ProductOp>(problem.anchor()))
      return false;
    Type sum = sumTypeOf(elementTypeOf(problem.anchor()->getOperand(0)));
    return byteWidthOf(sum) == 4 || sum.isF64();
  }

  /// Depthwise convs have one column a group, and vectorise across groups.
  bool isPreferred(const Problem &problem) const override {
    Product product(problem.anchor());
    // So shallow a product waits for its stores, which are best made in order.
    constexpr int64_t shallow = 3, longRow = 128;
    if (isa<MatmulOp>(problem.anchor()) &&
        provablyLessEqual(product.depth, shallow) &&
        product.columns.typical() >= longRow && !problem.packing) {
      Index index = coordinatesOf(shapeOf(product.rhs));
      return !loadsAreDense(product.rhs, index, index.back());
    }
    return !isa<WindowedOp>(problem.anchor()) || product.batch[0] == 1 ||
           product.columns * product.depth != 1;
  }

  Arithmetic arithmeticOf(const Problem &problem,
                          const Settings &settings) const override {
    return {problem.anchor(), settings.group, problem.target};
  }

  static Choice depthChoice() {
    return {64, 128, 192, 256, 384, 512, 768, 1024, 2048};
  }

  /// Only a weight that is packed beforehand is rounded to shorts.
  static bool mayGroup(const Problem &problem) {
    return !mayMultiplyShorts(problem.anchor()) ||
           (problem.weight == WeightKind::Stored && problem.mayPack &&
            (!problem.packing || problem.packing->width > 0));
  }

  /// Whether a tile could read lhs where it is, given the right type.
  static bool isLhsStored(const Product &product) {
    return findAccess(product.lhs, coordinatesOf(shapeOf(product.lhs)))
        .has_value();
  }

  Space choices(const Problem &problem) const override {
    Product product(problem.anchor());
    auto offeredIf = [](bool matters) {
      return matters ? Choice{0, 1} : Choice();
    };
    // Masks would cost a tile more than it saves.
    bool hasWholeVectors =
        product.columns.isConstant() &&
        mod(product.columns, sumLanes(problem.anchor(), problem.target)) == 0;
    Choice groups = Arithmetic::groupChoice(problem.anchor(), problem.target);
    if (groups.values.size() == 1 || !mayGroup(problem))
      groups = {};
    else if (problem.packing && problem.packing->width > 0)
      groups = {problem.packing->group};
    return {.rows = tileRowsChoice(),
            .panel = panelChoice(problem),
            .depth = depthChoice(),
            .rowBlock = blockChoice(),
            .panelBlock = blockChoice(),
            .tileOuter = {0, 1},
            .splitColumns = {0, 1},
            .group = groups,
            .unroll = unrollChoice(),
            .distance = distanceChoice(),
            .fetchesRhs = {0, 1},
            .fetchesResults = {0, 1},
            .stagesLhs = offeredIf(isLhsStored(product)),
            .stagesRhs =
                offeredIf(problem.weight != WeightKind::Stored ||
                          !problem.mayPack || problem.packing == Packing()),
            .inRegisters = offeredIf(hasWholeVectors)};
  }

  Packing packingFor(const Problem &problem,
                     const Settings &settings) const override {
    if (problem.packing)
      return {problem.packing->width, problem.packing->group};
    bool packs = problem.mayPack && (problem.weight != WeightKind::Given ||
                                     isWorthAKernel(problem, settings));
    return packs ? Packing{settings.panel, settings.group} : Packing();
  }

  /// Each block of rows would copy a weight that is not packed. A kernel copies
  /// it once, but through memory. A batch of products has no weight to speak
  /// of.
  static bool isWorthAKernel(const Problem &problem, const Settings &settings) {
    constexpr int64_t minBlocks = 3, minElements = 1 << 12;
    Product product(problem.anchor());
    return (isa<WindowedOp>(problem.anchor()) || product.batch.empty()) &&
           ceilDiv(product.rows, settings.rows * settings.rowBlock).typical() >=
               minBlocks &&
           typeOf(product.rhs).getNumElements().typical() >= minElements &&
           !isLate(typeOf(product.rhs));
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    const Target &target = problem.target;
    int64_t bytes = target.vectorBytes / sumLanes(problem.anchor(), target);
    Product product(problem.anchor());
    int64_t rows = product.rows.typical(), columns = product.columns.typical();
    int64_t group =
        mayGroup(problem) ? Arithmetic::bestGroup(problem.anchor(), target) : 1;
    // A few odd channels would break the window's lines into single pixels.
    if (product.depth.typical() < 64 &&
        Product(problem.anchor(), group).segments > product.segments)
      group = 1;
    if (problem.packing && problem.packing->width > 0)
      group = problem.packing->group;
    int64_t depth = std::max<int64_t>(
        product.segments * product.depth.typical() / group, 1);
    // A tile that suits many rows does nearly as well on few, but not the other
    // way round.
    constexpr int64_t manyRows = 60;
    TileShape tile = bestTileShape(
        problem, {problem.anchor(), group, target},
        std::max(rows, std::min(product.rows.range().max, manyRows)), columns);
    int64_t batch = numElements(product.batch).typical();
    int64_t threads = threadsFor(rows, columns * depth, batch, target);
    tile = narrowToFeed(problem, tile, rows, columns, threads);

    // One pass's part of a panel takes most of L1. Its part of the block's
    // rows, and the block's sums, each take a quarter of L2.
    int64_t lineBytes = tile.columns * groupBytes(problem, group);
    // A shorter pass would spend too much on reloading its sums.
    constexpr int64_t minPass = 128;
    int64_t pass = depthChoice().atMost(
        std::max(target.l1Bytes * 2 / 3 / lineBytes, minPass));
    int64_t blockRows = target.l2Bytes / 4 / (std::min(pass, depth) * bytes);
    int64_t blockColumns =
        target.l2Bytes / 4 / (std::clamp<int64_t>(rows, 1, blockRows) * bytes);
    // If all of rhs stays in L2, it is better to write whole rows of the
    // result.
    bool rhsStays =
        depth * columns * lineBytes / tile.columns <= target.l2Bytes / 2;
    // Rows that fit one block must not be split by rounding, as each block
    // reads all of rhs.
    int64_t blockTiles = blockRows / tile.rows;
    if (rows <= blockRows)
      blockTiles = std::max(
          blockTiles,
          blockChoice().atLeast(llvm::divideCeilSigned(rows, tile.rows)));
    Blocking blocking = balanceBlocks(
        threads, tile, rows, columns,
        {blockTiles, rhsStays ? INT32_MAX : blockColumns / tile.columns,
         /*splitColumns=*/!rhsStays && rows < columns},
        tasksPerThread(rows * columns * depth, batch, threads));
    if (mayMultiplyShorts(problem.anchor()) && group > 1 && !rhsStays) {
      pass = depthChoice().atMost(target.l1Bytes * 3 / 4 / lineBytes);
      blocking =
          blockRounded(target, tile, rows, columns, depth * bytes, threads);
    }
    // With fewer rows than typical, the columns alone must feed the threads.
    int64_t fewestRows = whereNonzero(product.rows, product.rows).range().min;
    if (rows > fewestRows && fewestRows < tile.rows * blocking.tiles)
      blocking.panels =
          balanceBlocks(threadsFor(tile.rows, columns * depth, batch, target),
                        tile, tile.rows, columns,
                        {1, blocking.panels, /*splitColumns=*/true}, 1)
              .panels;
    return {{.rows = tile.rows,
             .panel = tile.columns,
             .depth = pass,
             .rowBlock = blocking.tiles,
             .panelBlock = blocking.panels,
             .tileOuter = rhsStays,
             .splitColumns = blocking.splitColumns,
             .group = group,
             .unroll = usualUnroll,
             .fetchesRhs = 1,
             .fetchesResults = isWorthFetchingResults(problem),
             // Lines that lie far apart evict each other, so many tiles pay
             // for a copy.
             .stagesRhs = std::min(blocking.tiles,
                                   llvm::divideCeilSigned(rows, tile.rows)) >=
                          minTilesToStage,
             .inRegisters = isWorthHolding(product)}};
  }

  /// Each block of columns rounds its rows to shorts again, so there are as few
  /// as the threads allow. A block's rows, of `rowBytes` each, stay in L2.
  static Blocking blockRounded(const Target &target, const TileShape &tile,
                               int64_t rows, int64_t columns, int64_t rowBytes,
                               int64_t threads) {
    // With fewer for each thread, it would wait for the weight.
    constexpr int64_t minRows = 48;
    return balanceBlocks(
        threads, tile, rows, columns,
        {std::clamp<int64_t>(target.l2Bytes / rowBytes, minRows + tile.rows,
                             2 * minRows) /
                 tile.rows +
             1,
         INT32_MAX, /*splitColumns=*/rows < minRows * threads},
        /*tasksPerThread=*/1);
  }

  /// Of a group of rhs.
  static int64_t groupBytes(const Problem &problem, int64_t group) {
    return group *
           byteWidthOf(Arithmetic(problem.anchor(), group, problem.target).rhs);
  }

  static constexpr int64_t minTilesToStage = 4;

  /// Storing a shallow tile and loading it again takes a good part of its time.
  /// But each height of tile gets its own copy of the epilogue, and with
  /// symbolic rows there may be many.
  static bool isWorthHolding(const Product &product) {
    constexpr int64_t maxDepth = 64, minRows = 256;
    return provablyLessEqual(product.wholeDepth(), maxDepth) &&
           whereNonzero(product.rows, product.rows).range().min >= minRows;
  }

  /// A shallow tile is done before its lines could come.
  static bool isWorthFetchingResults(const Problem &problem) {
    constexpr int64_t minDepth = 32;
    return typeOf(problem.anchor()->getResult(0)).getByteSize().typical() >=
               problem.target.l2Bytes / 4 &&
           Product(problem.anchor()).wholeDepth().typical() >= minDepth;
  }

  Model costModel(const Problem &problem) const override {
    Product product(problem.anchor());
    auto depth = double(product.wholeDepth().typical());
    bool isStaged =
        !isLhsStored(product) || byteWidthOf(elementTypeOf(product.lhs)) < 4;
    constexpr double cyclesPerPointer = 4, cyclesPerCopy = 1.5,
                     cyclesPerRounding = 4;
    ProductCost cost{.target = problem.target,
                     .batch = double(numElements(product.batch).typical()),
                     .rows = double(product.rows.typical()),
                     .segments = double(product.segments),
                     .columns = product.columns.typical(),
                     .resultCycles = 2};
    // A filter's taps are gathered a lane at a time, and other weights move in
    // vectors.
    double copying = product.segments > 1 && problem.weight == WeightKind::Given
                         ? double(problem.target.lanes())
                         : 4;
    return [=, this](const Settings &settings) mutable {
      bool isGiven = problem.weight == WeightKind::Given;
      bool isPrepared = isGiven && packingFor(problem, settings).width > 0;
      cost.depth = std::max(depth / double(settings.group), 1.0);
      Arithmetic arithmetic = arithmeticOf(problem, settings);
      cost.stepCost = arithmetic.stepCost();
      cost.widening = arithmetic.wideningCycles();
      cost.rhsBytes = double(byteWidthOf(arithmetic.rhs) * settings.group);
      double perVector =
          mayMultiplyShorts(problem.anchor()) && settings.group > 1
              ? cyclesPerRounding
          : isStaged || settings.stagesLhs ? cyclesPerCopy
                                           : 0;
      cost.rowCycles = cyclesPerPointer * cost.segments +
                       perVector * depth / double(problem.target.lanes());
      cost.preparingCycles = isPrepared ? 2 * copying : 0;
      cost.stagingCycles =
          (isGiven && !isPrepared) || problem.weight == WeightKind::Widened
              ? copying
              : 0;
      Estimate estimate =
          cost({settings.rows, settings.panel, settings.depth,
                settings.rowBlock, settings.panelBlock,
                bool(settings.tileOuter), bool(settings.splitColumns)});
      estimate.algorithm = settings.group;
      // The model knows nothing of these, but they make other code.
      bool isOnePass = cost.depth <= double(settings.depth);
      for (int64_t value :
           {settings.unroll, settings.distance,
            int64_t(settings.fetchesRhs && !settings.tileOuter),
            settings.fetchesResults, settings.stagesLhs, settings.stagesRhs,
            int64_t(settings.inRegisters && isOnePass)})
        estimate.form.push_back(std::log2(double(value) + 1));
      return estimate;
    };
  }

  /// The multiply-adds of a task that is worth handing to another thread.
  static constexpr int64_t minTaskWork = 1 << 16;

  /// Those that are to share one product of a batch.
  static int64_t threadsFor(int64_t rows, int64_t weights, int64_t batch,
                            const Target &target) {
    // With so many products for each thread, one more or less hardly matters.
    constexpr int64_t plenty = 2;
    if (batch > plenty * target.threads)
      return 1;
    return std::clamp<int64_t>(rows * weights / minTaskWork, 1, target.threads);
  }

  /// Several tasks a thread even out the threads' speeds.
  static int64_t tasksPerThread(int64_t work, int64_t batch, int64_t threads) {
    constexpr int64_t wanted = 4;
    return std::min(llvm::divideCeilSigned(wanted, std::max<int64_t>(batch, 1)),
                    work / (minTaskWork * threads));
  }

  int64_t bandGranule(KernelOp kernel, const Settings &) const override {
    Operation *anchor = kernel.getAnchor();
    return isa<ConvOp>(anchor) || numElements(Product(anchor).batch) == 1;
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    emitTiled(e, settings, target);
  }
};

} // namespace

const Generator &tiled() { return generatorOf<Tiled>(); }

} // namespace kerf::cpu
