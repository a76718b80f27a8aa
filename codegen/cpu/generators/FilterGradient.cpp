// The gradient of a conv's filter. A task is some outputs times a block of
// panels, for one part of the pixels:
//
//     for each pass over the pixels
//       copy their gradients, in strips of one vector of outputs
//       for each panel
//         copy what lies under its taps, with zeros for the padding
//         multiply each tile; after the last pass, finish and store the panel
//
// Winograd's algorithm has the same nest. A conv's patch is
// `A' (G w G' .* B' x B) A`, so the filter's gradient is `G' S G`, where S sums
// `A dy A' .* B' x B` over the patches. The two copies become those transforms,
// each point is a product of its own, and S is transformed as it is finished.

#include "codegen/cpu/generators/FilterGradient.h"
#include "codegen/cpu/Blocks.h"
#include "codegen/cpu/DeepSums.h"
#include "codegen/cpu/Strips.h"
#include "codegen/cpu/Transforms.h"

namespace kerf::cpu {
namespace {

Matrix transposeOf(const Matrix &matrix) {
  Matrix flipped(matrix.front().size());
  for (const std::vector<double> &row : matrix)
    for (auto [column, entry] : llvm::zip(flipped, row))
      column.push_back(entry);
  return flipped;
}

class FilterGradientEmitter {
public:
  FilterGradientEmitter(TaskEmitter &e,
                        const FilterGradientChoices<int64_t> &settings,
                        const Target &target)
      : e(e), op(cast<FilterGradientOp>(e.anchor)),
        type(scalarTypeOf(elementTypeOf(op))), lanes(sumLanes(op, target)),
        width(settings.panel), product(op, settings.winograd, lanes),
        passes(product, settings.depth),
        rows(product.rowsOfTask(settings.outputs)),
        rowTiles(rows, settings.rows, rows),
        panelBlocks(product.columns(), width, settings.panelBlock),
        strips(rows, passes.length, lanes), lhsStep(withSkew(strips.size())),
        rhsStep(withSkew(passes.length * width)),
        sumsStep(withSkew(rows * width)), tile{.arithmetic = {type, target},
                                               .columns = width,
                                               .lhsStep = lanes,
                                               .rhsStep = width,
                                               .outStep = width} {}

  void emit() {
    Index task = e.beginTasks({shapeOf(op)[0], int64_t(op.getGroups()),
                               ceilDiv(product.outputs, rows),
                               panelBlocks.blockCount()});
    part = task[0];
    group = task[1];
    firstRow = task[2] * rows;
    Span panels = panelBlocks.block(e, task[3]);
    allocate();
    // With one pass, each panel is finished before the next begins.
    int64_t ofPanel = product.points() * sumsStep;
    bool keepsSums = passes.count != 1;
    DeepSums deep(e, type,
                  (keepsSums ? panelBlocks.maxBlockPanels() : 1) * ofPanel,
                  passes.count, lanes);

    e.loop(passes.count, [&](const SymInt &pass) {
      Span items = passes.span(e, part, pass);
      product.plan ? transformGradients(items) : copyGradients(items);
      panelBlocks.forEachPanel(
          e, panels, [&](const SymInt &within, const SymInt &panel) {
            SymInt first = keepsSums ? within * ofPanel : 0;
            Pointer sums = deep.sums + first;
            product.plan ? transformInputs(items.size, panel)
                         : copyInputs(items.size, panel);
            multiply(panel, items.size, deep.passOfTile(pass), sums);
            deep.endPass(pass, {first, ofPanel});
            e.whenLess(passes.count - 1 - pass, 1,
                       [&] { finish(panel, sums); });
          });
    });
  }

private:
  void allocate() {
    lhs = e.allocate(type, product.points() * lhsStep);
    rhs = e.allocate(type, product.points() * rhsStep);
    table = e.allocate(e.pointerType, rows);
    strips.pointAtRows(e, lhs, rows, table);
    if (!product.plan) {
      origins.emplace(e, product, passes.length);
      return;
    }
    pixels = e.allocate(e.pointerType, (passes.length + 1) * product.points());
    zeros = allocateZeros(e, std::max(product.inputs, product.outputs), lanes);
  }

  /// Visits the task's outputs, with where each vector of them is in `lhs` for
  /// `item`. A last task may have rows to spare, and those get zeros.
  void forEachOutput(const SymInt &item,
                     function_ref<void(const SymInt &output, const Pointer &,
                                       const Lanes &all, const Lanes &these)>
                         body) {
    e.loop(ceilDiv(rows, lanes), [&](const SymInt &strip) {
      SymInt first = firstRow + strip * lanes;
      Lanes all = e.makeLanes(lanes, lanes),
            these = e.makeLanes(lanes, min(product.outputs - first, lanes));
      Pointer to = lhs + (strips.offsetOf(strip, item) + all.id);
      e.whenLess(first, product.outputs, [&] {
        body(group * product.outputs + first + these.id, to, all, these);
      });
      e.whenLess(product.outputs - 1, first, [&] {
        e.loop(product.points(), [&](const SymInt &point) {
          e.store(e.zero(type), to + point * lhsStep, all);
        });
      });
    });
  }

  //===- Single pixels ----------------------------------------------------===//

  void copyGradients(const Span &items) {
    origins->fill(items);
    e.loop(items.size, [&](const SymInt &item) {
      Index pixel =
          delinearize(e.assume(items.first + item, numElements(product.grid)),
                      product.grid);
      forEachOutput(item, [&](const SymInt &output, const Pointer &to,
                              const Lanes &all, const Lanes &these) {
        e.store(e.element(op.getGradient(), join(pixel, output), these), to,
                all);
      });
    });
  }

  /// The run that the vector at `column` is in, and where it starts there.
  std::pair<Index, SymInt> runAt(const SymInt &column) {
    SymInt vectors = product.paddedRun / lanes,
           vector = min(floorDiv(column, lanes), product.columns() / lanes - 1);
    Index tap = delinearize(floorDiv(vector, vectors), product.runsShape);
    for (auto [coordinate, extent] : llvm::zip(tap, product.runsShape))
      coordinate = e.assume(coordinate, extent);
    return {tap, e.assume(mod(vector, vectors), vectors) * lanes};
  }

  /// A line's last vector may read on past its taps, as those columns are never
  /// finished.
  Value inputUnder(const SymInt &item, Index tap, const SymInt &offset,
                   const Lanes &all) {
    ArrayRef<SymInt> shape = shapeOf(op.getSource());
    tap.resize(product.window.rank());
    Index at = origins->under(item, tap);
    SmallVector<Bound> bounds =
        boundsOf(ArrayRef(at).drop_front(), spatialPart(shape));
    if (product.lineIsRun) {
      SymInt inLine = at.pop_back_val() * product.inputs + offset;
      bounds.back() = {inLine, numElements(shape.take_back(2))};
      at.append(
          {floorDiv(inLine, product.inputs), mod(inLine, product.inputs)});
    } else {
      bounds.push_back({offset, product.inputs});
      at.push_back(group * product.inputs + offset);
    }
    return e.mostlyInside(
        bounds, all, type,
        [&](const Lanes &in) { return e.element(op.getSource(), at, in); },
        [&](const Lanes &) { return e.zero(type); });
  }

  void copyInputs(const SymInt &count, const SymInt &panel) {
    SmallVector<std::pair<Index, SymInt>> runs;
    for (int64_t column = 0; column < std::min(width, product.columns());
         column += lanes)
      runs.push_back(runAt(panel * width + column));
    e.loop(count, [&](const SymInt &item) {
      Lanes all = e.makeLanes(lanes, lanes);
      for (auto [vector, run] : llvm::enumerate(runs))
        e.store(inputUnder(item, run.first, run.second + all.id, all),
                rhs + (item * width + int64_t(vector) * lanes + all.id), all);
    });
  }

  //===- Patches ----------------------------------------------------------===//

  /// Has `to` point at the pixels of `image` in a rectangle from `corner`.
  void pointAtPixels(Value image, const Index &corner, int64_t down,
                     int64_t across, const Pointer &to) {
    e.loop(down, [&](const SymInt &y) {
      for (int64_t x = 0; x < across; ++x) {
        Index at{corner[1] + y, corner[2] + x};
        e.store(rowOrZeros(e, boundsOf(at, spatialPart(shapeOf(image))),
                           e.pointerTo(image, join(corner[0], at, 0)), zeros),
                to + (y * across + x));
      }
    });
  }

  /// Also finds the inputs of each patch, for all panels.
  void transformGradients(const Span &items) {
    const auto &[down, across] = *product.plan;
    Pointer ofGradient = pixels + passes.length * product.points();
    e.loop(items.size, [&](const SymInt &item) {
      Index corner =
          delinearize(e.assume(items.first + item, numElements(product.grid)),
                      product.grid);
      for (auto [coordinate, extent] : llvm::zip(corner, product.grid))
        coordinate = e.assume(coordinate, extent);
      corner = {corner[0], corner[1] * down.outputs,
                corner[2] * across.outputs};
      pointAtPixels(op.getGradient(), corner, down.outputs, across.outputs,
                    ofGradient);
      pointAtPixels(op.getSource(),
                    join(corner[0], product.window.inputIndex(
                                        ArrayRef(corner).drop_front(), {0, 0})),
                    down.points(), across.points(),
                    pixels + item * product.points());
      forEachOutput(item, [&](const SymInt &output, const Pointer &to,
                              const Lanes &all, const Lanes &these) {
        emitTransform(
            e, transposeOf(down.output), transposeOf(across.output),
            [&](int64_t i) {
              return e.load({e.load(ofGradient + i), elementTypeOf(op), output},
                            these);
            },
            [&](int64_t i, Value point) {
              e.store(point, to + i * lhsStep, all);
            });
      });
    });
  }

  void transformInputs(const SymInt &count, const SymInt &panel) {
    const auto &[down, across] = *product.plan;
    e.loop(count, [&](const SymInt &item) {
      forEachVectorOf(panel, [&](const SymInt &column, const SymInt &offset) {
        Lanes all = e.makeLanes(lanes, lanes),
              these = e.makeLanes(lanes, min(product.inputs - column, lanes));
        Pointer from = pixels + item * product.points(),
                to = rhs + (item * width + offset + all.id);
        emitTransform(
            e, down.input, across.input,
            [&](int64_t i) {
              return e.load(
                  {e.load(from + i), elementTypeOf(op), column + these.id},
                  these);
            },
            [&](int64_t i, Value point) {
              e.store(point, to + i * rhsStep, all);
            });
      });
    });
  }

  //===- Products ---------------------------------------------------------===//

  /// Visits the first column of each vector of `panel`, and its offset there.
  void
  forEachVectorOf(const SymInt &panel,
                  function_ref<void(const SymInt &, const SymInt &)> body) {
    int64_t vectors = product.columns() / lanes;
    SymInt first = panel * (width / lanes);
    e.loop(min(width / lanes, vectors - first), [&](const SymInt &vector) {
      body(e.assume(first + vector, vectors) * lanes, vector * lanes);
    });
  }

  void multiply(const SymInt &panel, const SymInt &depth, const SymInt &pass,
                const Pointer &sums) {
    e.loop(product.points(), [&](const SymInt &point) {
      rowTiles.forEachTile(
          e, rowTiles.block(e, 0), [&](const SymInt &, const Span &own) {
            panelBlocks.withTileFor(
                e, panel, tile, [&](const MicroKernel &fitted) {
                  rowTiles.multiply(
                      e, fitted, own.size,
                      {.table = table + own.first,
                       .lhsOffset = point * lhsStep,
                       .depth = depth,
                       .rhs = rhs + point * rhsStep,
                       .out = sums + (point * sumsStep + own.first * width),
                       .pass = pass});
                });
          });
    });
  }

  void finish(const SymInt &panel, const Pointer &sums) {
    SymInt length = numElements(product.runShape);
    e.loop(min(product.outputs - firstRow, rows), [&](const SymInt &row) {
      Index output{part, group * product.outputs +
                             e.assume(firstRow + row, product.outputs)};
      forEachVectorOf(panel, [&](const SymInt &column, const SymInt &offset) {
        auto [tap, start] = runAt(column);
        Lanes these = e.makeLanes(lanes, min(length - start, lanes));
        Index inRun = delinearize(start + these.id, product.runShape);
        Pointer from = sums + (row * width + offset + these.id);
        if (!product.plan)
          return e.finish(e.load(from, these), join(output, tap, inRun), these);
        emitTransform(
            e, transposeOf(product.plan->down.filter),
            transposeOf(product.plan->across.filter),
            [&](int64_t i) { return e.load(from + i * sumsStep, these); },
            [&](int64_t i, Value sum) {
              e.finish(sum,
                       join(output, delinearize(i, product.window.tapShape()),
                            inRun),
                       these);
            });
      });
    });
  }

  TaskEmitter &e;
  FilterGradientOp op;
  Type type;
  int64_t lanes, width;
  FilterProduct product;
  ItemPasses passes;
  int64_t rows; // Of a task.
  RowBlocks rowTiles;
  PanelBlocks panelBlocks;
  RowStrips strips;
  int64_t lhsStep, rhsStep, sumsStep; // From one point to the next.
  MicroKernel tile;

  // Of this task.
  SymInt part, group, firstRow;
  Pointer lhs, rhs, table;
  std::optional<Origins> origins;
  Pointer pixels, zeros; // For patches.
};

} // namespace

FilterProduct::FilterProduct(FilterGradientOp op, int64_t winograd,
                             int64_t lanes)
    : op(op), window(op.getWindow()), lanes(lanes),
      outputs(shapeOf(op)[1].constantTerm() / int64_t(op.getGroups())),
      inputs(shapeOf(op).back().constantTerm()),
      grid(shapeOf(op.getGradient()).drop_back()) {
  ArrayRef<SymInt> filter = shapeOf(op).drop_front(2);
  if (winograd) {
    plan.emplace(window, winograd);
    grid = {grid[0], ceilDiv(grid[1], winograd), ceilDiv(grid[2], winograd)};
    filter = filter.take_back();
  } else {
    lineIsRun = op.getGroups() == 1 && window.dilations.back() == 1 &&
                window.taps.back() > 1 && inputs % lanes != 0;
  }
  runShape = Shape(filter.take_back(lineIsRun ? 2 : 1));
  runsShape = Shape(filter.drop_back(runShape.size()));
  runCount = numElements(runsShape).constantTerm();
  paddedRun = roundUp(numElements(runShape), lanes).constantTerm();
}

int64_t FilterProduct::rowsOfTask(int64_t most) const {
  int64_t tasks = llvm::divideCeilSigned(outputs, most);
  return tasks == 1 ? outputs
                    : int64_t(llvm::alignTo(
                          llvm::divideCeilSigned(outputs, tasks), lanes));
}

Span FilterProduct::itemsOf(const SymInt &part) const {
  auto firstOf = [&](const SymInt &number) {
    return FilterGradientOp(op).getFirstLine(number,
                                             plan ? plan->down.outputs : 1) *
           numElements(ArrayRef(grid).drop_front(2));
  };
  return {firstOf(part), firstOf(part + 1) - firstOf(part)};
}

SymInt FilterProduct::maxItems() const {
  SymInt parts = shapeOf(op->getResult(0))[0];
  if (mod(grid[0], parts) == 0)
    return floorDiv(numElements(grid), parts);
  int64_t band = FilterGradientOp::bandHeight / (plan ? plan->down.outputs : 1);
  return ceilDiv(grid[0] * ceilDiv(grid[1], band), parts) * min(grid[1], band) *
         numElements(ArrayRef(grid).drop_front(2));
}

/// With no items there is still a pass, which makes the zeros.
ItemPasses::ItemPasses(const FilterProduct &product, int64_t limit)
    : count(max(ceilDiv(product.maxItems(), limit), 1)),
      length(std::clamp<int64_t>(ceilDiv(product.maxItems(), count).range().max,
                                 1, limit)),
      product(product) {}

Span ItemPasses::span(Emitter &e, const SymInt &part,
                      const SymInt &pass) const {
  Span all = product.itemsOf(part);
  SymInt end = numElements(product.grid) + 1;
  if (SymInt size = floorDiv(all.size, count); size * count == all.size)
    return {all.first + pass * size, size};
  Span own = evenPart(e.assume(all.size, end), count, pass);
  return {e.assume(all.first + own.first, end), e.assume(own.size, length + 1)};
}

Origins::Origins(TaskEmitter &e, const FilterProduct &product, int64_t capacity)
    : e(e), product(product),
      table(e.allocate(e.i64, capacity * std::ssize(product.grid))) {}

void Origins::fill(const Span &pixels) const {
  e.loop(pixels.size, [&](const SymInt &item) {
    Index pixel = delinearize(
        e.assume(pixels.first + item, numElements(product.grid)), product.grid);
    for (auto [axis, coordinate] : llvm::enumerate(pixel))
      e.store(e.integer(coordinate),
              table + (item * std::ssize(pixel) + int64_t(axis)));
  });
}

Index Origins::under(const SymInt &item, ArrayRef<SymInt> tap) const {
  Index pixel;
  for (auto [axis, extent] : llvm::enumerate(product.grid))
    pixel.push_back(e.bind(
        e.load(table + (item * std::ssize(product.grid) + int64_t(axis))),
        extent));
  return join(pixel[0],
              product.window.inputIndex(ArrayRef(pixel).drop_front(), tap));
}

void emitFilterGradient(TaskEmitter &e,
                        const FilterGradientChoices<int64_t> &settings,
                        const Target &target) {
  FilterGradientEmitter(e, settings, target).emit();
}

} // namespace kerf::cpu
