// 3x3 convs by Winograd's F(m, 3). The image is cut into patches that give m x
// m outputs from n x n inputs, n = m + 2. For a block of patches:
//
//     transform each patch, making n * n matrices [patch, input channel]
//     for each panel of output channels
//       multiply each matrix by its own transformed filter
//       transform each patch's n * n products back, finish and store them
//
// That is 2.25 times fewer multiplications for m = 2 and 4 times for m = 4,
// paid for with weights that are 1.8 and 4 times as large.

#include "ir/Winograd.h"
#include "codegen/cpu/Blocks.h"
#include "codegen/cpu/Cost.h"
#include "codegen/cpu/TileChoices.h"

#include "codegen/cpu/generators/Generators.h"

namespace kerf::cpu {
namespace {

template <typename T> struct WinogradChoices {
  T winograd, rows, panel, rowBlock, panelBlock, splitColumns;

  void forEach(auto visit) {
    visit("winograd", winograd);
    visit("rows", rows);
    visit("panel", panel);
    visit("row_block", rowBlock);
    visit("panel_block", panelBlock);
    visit("split_columns", splitColumns);
  }
};

using Values = Emitter::Values;
using Matrix = WinogradMatrices::Matrix;

/// Keeps the n * n matrices, which are walked together, out of one cache set.
constexpr int64_t skew = 16;
/// What transforming one vector takes.
constexpr double cyclesPerPoint = 3;
/// The same for a filter at run time, with its way to memory.
constexpr double cyclesPerFilterPoint = 16;

Value weightedSum(Emitter &e, ArrayRef<double> weights, ArrayRef<Value> terms) {
  // Each row of the transforms has a 1, which costs nothing to start from.
  const double *start = llvm::find(weights, 1);
  Real sum(e, terms[start - weights.begin()]);
  for (auto [weight, term] : llvm::zip(weights, terms)) {
    if (&weight == start || weight == 0)
      continue;
    sum = weight == 1 ? sum + term
          : weight == -1
              ? sum - term
              : Real(e, emitMultiplyAdd(e, e.constantLike(term, weight), term,
                                        sum));
  }
  return sum;
}

/// Emits `matrix * x * matrix'`. Loading a column at a time, and storing a row
/// at a time, keeps the fewest values alive.
void transform(Emitter &e, const Matrix &matrix,
               function_ref<Value(int64_t)> load,
               function_ref<void(int64_t, Value)> store) {
  int64_t from = std::ssize(matrix[0]), to = std::ssize(matrix);
  SmallVector<Values> half(to);
  for (int64_t x = 0; x < from; ++x) {
    Values column;
    for (int64_t y = 0; y < from; ++y)
      column.push_back(load(y * from + x));
    for (int64_t y = 0; y < to; ++y)
      half[y].push_back(weightedSum(e, matrix[y], column));
  }
  for (int64_t y = 0; y < to; ++y)
    for (int64_t x = 0; x < to; ++x)
      store(y * to + x, weightedSum(e, matrix[x], half[y]));
}

/// [batch, patches down, patches across]
Shape patchGrid(Operation *anchor, int64_t outputs) {
  ArrayRef<SymInt> shape = shapeOf(anchor->getResult(0));
  return {shape[0], ceilDiv(shape[1], outputs), ceilDiv(shape[2], outputs)};
}

class WinogradEmitter {
public:
  WinogradEmitter(TaskEmitter &e, const WinogradChoices<int64_t> &settings,
                  const Target &target)
      : e(e), op(cast<WinogradOp>(e.anchor)), arithmetic(e, target),
        m(settings.winograd), n(m + 2), lanes(target.lanes()),
        width(settings.panel), swap(settings.splitColumns),
        channels(shapeOf(op.getSource()).back()), grid(patchGrid(op, m)),
        rowBlocks(numElements(grid), settings.rows, settings.rowBlock),
        panelBlocks(shapeOf(op).back(), width, settings.panelBlock),
        rowLength(roundUp(channels, lanes)),
        inputStep(rowBlocks.maxBlockRows() * rowLength + skew),
        productStep(rowBlocks.maxBlockRows() * width + skew) {}

  void emit() {
    Shape blocks{rowBlocks.blockCount(), panelBlocks.blockCount()};
    Index task = e.beginTasks({blocks[swap], blocks[!swap]});
    patches = rowBlocks.block(e, task[swap]);
    Span panels = panelBlocks.block(e, task[!swap]);
    inputs = e.allocate(e.f32, n * n * inputStep);
    products = e.allocate(e.f32, n * n * productStep);
    table = e.allocate(e.pointerType, rowBlocks.maxBlockRows());

    transformInputs();
    panelBlocks.forEachPanel(e, panels,
                             [&](const SymInt &, const SymInt &panel) {
                               multiply(panel);
                               transformOutputs(panel);
                             });
  }

private:
  /// The image, and the first output's row and column.
  Index cornerOf(const SymInt &patch) {
    Index at = delinearize(
        e.assume(patches.rows.first + patch, numElements(grid)), grid);
    return {e.assume(at[0], grid[0]), e.assume(at[1], grid[1]) * m,
            e.assume(at[2], grid[2]) * m};
  }

  void transformInputs() {
    Pointer zeros = allocateZeros(e, channels, lanes);
    Pointer pixels = e.allocate(e.pointerType, n * n);
    Value source = op.getSource();
    e.loop(patches.rows.size, [&](const SymInt &patch) {
      Index corner = cornerOf(patch);
      e.loops({n, n}, [&](const Index &i) {
        Index at = op.getWindow().inputIndex(ArrayRef(corner).drop_front(), i);
        e.store(rowOrZeros(e, boundsOf(at, spatialPart(shapeOf(source))),
                           e.pointerTo(source, join(corner[0], at, 0)), zeros),
                pixels + linearize(i, {n, n}));
      });
      Pointer row = inputs + patch * rowLength;
      e.store(e.address(row), table + patch);
      e.vectors(channels, lanes, {},
                [&](const SymInt &channel, const Lanes &these, ValueRange) {
                  transform(
                      e, WinogradMatrices::get(m).input,
                      [&](int64_t i) {
                        return e.load({e.load(pixels + i),
                                       elementTypeOf(source), channel},
                                      these);
                      },
                      [&](int64_t i, Value v) {
                        e.store(v, row + (i * inputStep + channel), these);
                      });
                  return Values();
                });
    });
  }

  void multiply(const SymInt &panel) {
    int64_t strip = e.kernel.getPackingAttr().getWidth();
    MicroKernel tile{.arithmetic = arithmetic,
                     .columns = width,
                     .rhsStep = strip,
                     .outStep = width,
                     .stripWidth = strip == width ? 0 : strip,
                     .stripStep = strip == width ? 0 : n * n * channels * strip,
                     .prefetchers = rowBlocks.typicalBlockTiles()};
    Pointer filters = e.pointerTo(op.getFilter(), {0, 0, 0, panel * width});
    e.loop(n * n, [&](const SymInt &point) {
      Pointer filter = filters + point * channels * strip;
      rowBlocks.forEachTile(
          e, patches, [&](const SymInt &number, const Span &rows) {
            MicroKernelOperands operands{
                .table = table + rows.first,
                .lhsOffset = point * inputStep,
                .depth = channels,
                .rhs = filter,
                .out = products + (point * productStep + rows.first * width),
                .upcoming = filter + channels * strip,
                .prefetcher = number};
            panelBlocks.withTileFor(
                e, panel, tile, [&](const MicroKernel &fitted) {
                  rowBlocks.multiply(e, fitted, rows.size, operands);
                });
          });
    });
  }

  void transformOutputs(const SymInt &panel) {
    ArrayRef<SymInt> shape = shapeOf(op);
    Pointer outputs = e.allocate(e.f32, m * m * width);
    e.loop(patches.rows.size, [&](const SymInt &patch) {
      e.vectors(min(width, roundUp(shape.back(), lanes) - panel * width), lanes,
                {}, [&](const SymInt &column, const Lanes &these, ValueRange) {
                  Pointer from = products + (patch * width + column);
                  transform(
                      e, WinogradMatrices::get(m).output,
                      [&](int64_t i) {
                        return e.load(from + i * productStep, these);
                      },
                      [&](int64_t i, Value v) {
                        e.store(v, outputs + (i * width + column), these);
                      });
                  return Values();
                });
      // Patches at the edges may overhang the image.
      Index corner = cornerOf(patch);
      e.loops({min(m, shape[1] - corner[1]), min(m, shape[2] - corner[2])},
              [&](const Index &i) {
                Pointer pixel = outputs + linearize(i, {m, m}) * width;
                panelBlocks.forEachVector(
                    e, panel, lanes,
                    [&](const SymInt &channel, const SymInt &offset,
                        const Lanes &these) {
                      e.finish(e.load(pixel + offset, these),
                               {corner[0], corner[1] + i[0], corner[2] + i[1],
                                channel},
                               these);
                    });
              });
    });
  }

  TaskEmitter &e;
  WinogradOp op;
  Arithmetic arithmetic;
  int64_t m, n, lanes, width;
  bool swap;
  SymInt channels;
  Shape grid;
  RowBlocks rowBlocks;
  PanelBlocks panelBlocks;
  SymInt rowLength, inputStep, productStep;

  // Of this task.
  RowBlocks::Block patches;
  Pointer inputs, products, table;
};

class Winograd final : public TileGenerator<WinogradChoices> {
public:
  StringRef name() const override { return "winograd"; }

  bool accepts(const Problem &problem) const override {
    // With fewer channels, the transforms cost more than they save.
    constexpr int64_t minChannels = 16;
    // They make one f32 sum. The widest layers in use have 2,560.
    constexpr int64_t maxChannels = 4096;
    auto conv = dyn_cast_if_present<ConvOp>(problem.anchor());
    if (!conv || !problem.mayPack || !problem.mayTransform ||
        (problem.packing && problem.packing->winograd == 0) ||
        !scalarTypeOf(elementTypeOf(conv)).isF32())
      return false;
    Window window = conv.getWindow();
    ArrayRef<SymInt> channels = shapeOf(conv.getFilter()).take_back(3);
    Index index = coordinatesOf(shapeOf(conv.getSource()));
    std::optional<Access> source = findAccess(conv.getSource(), index);
    return window.taps == Axes{3, 3} && window.strides == Axes{1, 1} &&
           window.dilations == Axes{1, 1} && channels[1] == 1 &&
           provablyLessEqual(channels[0], maxChannels) &&
           provablyLessEqual(minChannels, min(channels[0], channels[2])) &&
           source && strideOf(source->offset, index.back()) == 1;
  }

  bool isPreferred(const Problem &problem) const override {
    const Generator &direct = tiled();
    return costModel(problem)(suggest(problem).front()).cycles <
           direct.costModel(problem)(direct.suggest(problem).front()).cycles;
  }

  Space choices(const Problem &problem) const override {
    return {.winograd = problem.packing ? Choice{problem.packing->winograd}
                                        : Choice{2, 4},
            .rows = tileRowsChoice(),
            .panel = panelChoice(problem),
            .rowBlock = blockChoice(),
            .panelBlock = blockChoice(),
            .splitColumns = {0, 1}};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    auto all =
        llvm::map_to_vector(choices(problem).winograd.values,
                            [&](int64_t m) { return suggestFor(problem, m); });
    std::ranges::sort(all, {},
                      [model = costModel(problem)](const Settings &settings) {
                        return model(settings).cycles;
                      });
    return all;
  }

  Model costModel(const Problem &problem) const override {
    Operation *conv = problem.anchor();
    auto inputs = double(shapeOf(conv->getOperand(0)).back().typical());
    auto lanes = double(problem.target.lanes());
    auto costFor = [&](int64_t m) {
      auto points = double((m + 2) * (m + 2));
      // Nine taps are gathered a lane at a time, and each point is a sum of
      // them.
      double transforming = 9 * lanes / points + cyclesPerFilterPoint;
      return ProductCost{
          .target = problem.target,
          .rows = double(numElements(patchGrid(conv, m)).typical()),
          .depth = inputs,
          .columns = shapeOf(conv->getResult(0)).back().typical(),
          .points = points,
          .rowCycles = points * cyclesPerPoint * inputs / lanes,
          .resultCycles = points * cyclesPerPoint,
          .preparingCycles = problem.transformsAtRunTime ? transforming : 0};
    };
    return [two = costFor(2), four = costFor(4)](const Settings &settings) {
      Estimate estimate = (settings.winograd == 2 ? two : four)(
          {.rows = settings.rows,
           .panel = settings.panel,
           .rowBlock = settings.rowBlock,
           .panelBlock = settings.panelBlock,
           .splitColumns = bool(settings.splitColumns)});
      estimate.algorithm = settings.winograd;
      return estimate;
    };
  }

  Packing packingFor(const Problem &problem,
                     const Settings &settings) const override {
    return problem.packing.value_or(
        Packing{.width = settings.panel, .winograd = settings.winograd});
  }

  static Settings suggestFor(const Problem &problem, int64_t m) {
    const Target &target = problem.target;
    Operation *conv = problem.anchor();
    int64_t patches = numElements(patchGrid(conv, m)).typical();
    int64_t inputs = shapeOf(conv->getOperand(0)).back().typical();
    int64_t outputs = shapeOf(conv->getResult(0)).back().typical();
    TileShape tile = bestTileShape(problem, patches, outputs);

    // The transformed inputs should stay in L2, but each block reads all the
    // filters again, which takes a few tiles to pay for.
    constexpr int64_t minBlockTiles = 4;
    int64_t tileBytes =
        (m + 2) * (m + 2) * tile.rows * inputs * int64_t(sizeof(float));
    Blocking blocking = balanceBlocks(
        target, tile, patches, outputs,
        {std::max(target.l2Bytes / 2 / tileBytes, minBlockTiles), INT32_MAX,
         /*splitColumns=*/patches < outputs},
        /*tasksPerThread=*/1);
    return {.winograd = m,
            .rows = tile.rows,
            .panel = tile.columns,
            .rowBlock = blocking.tiles,
            .panelBlock = blocking.panels,
            .splitColumns = blocking.splitColumns};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    WinogradEmitter(e, settings, target).emit();
  }
};

} // namespace

const Generator &winograd() { return generatorOf<Winograd>(); }

} // namespace kerf::cpu
