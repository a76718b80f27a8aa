// Convs by Winograd's algorithm (ir/Winograd.h). The image is cut into patches
// that give m x m outputs from n x n points. For a block of patches:
//
//     transform each patch, making n * n matrices [patch, input channel]
//     for each panel of output channels
//       for each pass over the input channels
//         multiply each matrix by its own part of the transformed filter
//       transform each patch's n * n products back, finish and store them
//
// For a 3x3 filter and m = 2, 4 and 6, that is 2.25, 4 and 5 times fewer
// multiplications, with weights that are 1.8, 4 and 7 times as large. A small
// image would wait for those to come from memory. So the filter may stay as it
// is, and then each pass transforms its part, a row of points at a time.
//
// Bytes take F(2, 3) or F(4, 3) in that way, in 16 bits. The transforms are
// scaled to whole numbers, and the sums may wrap around: what is left once the
// scale is divided out is exact.
//
// Floats may be multiplied as shorts (ir/Shorts.h). They are rounded after the
// transforms, with a scale for each point.

#include "codegen/cpu/generators/Winograd.h"
#include "codegen/cpu/Blocks.h"
#include "codegen/cpu/ShortRows.h"
#include "codegen/cpu/Transforms.h"

#include <numeric>

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;

/// Keeps matrices that are walked together out of one cache set.
constexpr int64_t skew = 32;

/// Makes the first entry of each row of the filter's matrix 1, which spares
/// most of its multiplications. Returns the factors that it takes out.
SmallVector<double> takeScales(Matrix &filter) {
  SmallVector<double> scales;
  for (std::vector<double> &row : filter) {
    scales.push_back(*llvm::find_if(row, [](double x) { return x != 0; }));
    for (double &entry : row)
      entry /= scales.back();
  }
  return scales;
}

void moveScalesToInput(WinogradAxis &axis) {
  for (auto [row, scale] : llvm::zip(axis.input, takeScales(axis.filter)))
    for (double &entry : row)
      entry *= scale;
}

/// Keeps all three matrices whole. Returns how many times too large the outputs
/// then are.
int64_t moveScalesToOutput(WinogradAxis &axis) {
  auto divisors =
      llvm::map_to_vector(takeScales(axis.filter), [](double scale) {
        return int64_t(std::round(1 / scale));
      });
  int64_t gain = 1;
  for (int64_t divisor : divisors)
    gain = std::lcm(gain, divisor);
  for (std::vector<double> &row : axis.output)
    for (auto [entry, divisor] : llvm::zip(row, divisors))
      entry *= double(gain) / double(divisor);
  for (std::vector<double> &row : axis.filter)
    for (double &entry : row)
      entry = std::round(entry);
  return gain;
}

/// `sums` are multiples of `divisor`, modulo 2^32. Its odd part has an inverse
/// there, and each factor of 2 costs the result a bit of its range.
Value divideExactly(Emitter &e, Value sums, int64_t divisor) {
  int shift = std::countr_zero(uint64_t(divisor));
  llvm::APInt inverse =
      llvm::APInt(32, divisor >> shift).multiplicativeInverse();
  return e.create<arith::ShRSIOp>(
      e.create<arith::MulIOp>(
          sums, e.constantLike(sums, double(inverse.getSExtValue()))),
      e.constantLike(sums, shift));
}

class WinogradEmitter {
public:
  WinogradEmitter(TaskEmitter &e, const WinogradChoices<int64_t> &settings,
                  const Target &target)
      : e(e), settings(settings), source(e.anchor->getOperand(0)),
        filter(e.anchor->getOperand(1)),
        window(cast<WindowedOp>(e.anchor).getWindow()),
        isExact(elementTypeOf(source).isInteger()),
        plan(window, settings.winograd, isExact),
        arithmetic(winogradArithmetic(e.anchor, target)), lanes(target.lanes()),
        group(arithmetic.group), width(settings.panel),
        channels(shapeOf(source).back()),
        depth(ceilDiv(plan.pieces() * channels, group).constantTerm()),
        passes(llvm::divideCeilSigned(depth, settings.depth)),
        passLength(llvm::divideCeilSigned(depth, passes)),
        grid(patchGrid(e.anchor, plan)), covered(coveredPatches()),
        rowBlocks(covered.size, settings.rows, settings.rowBlock),
        panelBlocks(shapeOf(e.anchor->getResult(0)).back(), width,
                    settings.panelBlock),
        rowLength(llvm::alignTo(depth, lanes) * group),
        inputStep(rowBlocks.maxBlockRows() * rowLength + skew),
        productStep(rowBlocks.maxBlockRows() * width + skew),
        filterStep(passLength * width * group + skew) {
    if (mayMultiplyShorts(e.anchor))
      filter = shortFilter.emplace(filter).shorts;
    for (WinogradAxis *axis : {&plan.down, &plan.across}) {
      if (isExact)
        gain *= moveScalesToOutput(*axis);
      else if (!settings.stored)
        moveScalesToInput(*axis);
    }
  }

  void emit() {
    bool swap = settings.splitColumns;
    Shape blocks{rowBlocks.blockCount(), panelBlocks.blockCount()};
    Index task = e.beginTasks({blocks[swap], blocks[!swap]});
    patches = rowBlocks.block(e, task[swap]);
    Span panels = panelBlocks.block(e, task[!swap]);
    inputs = e.allocate(arithmetic.lhs, plan.points() * inputStep);
    products = e.allocate(arithmetic.sum, plan.points() * productStep);
    table = e.allocate(e.pointerType, rowBlocks.maxBlockRows());

    transformInputs();
    panelBlocks.forEachPanel(
        e, panels, [&](const SymInt &, const SymInt &panel) {
          settings.stored ? multiplyByStored(panel) : multiplyByRaw(panel);
          transformOutputs(panel);
        });
  }

private:
  //===- Patches ----------------------------------------------------------===//

  Span coveredPatches() const {
    if (!e.band)
      return {0, numElements(grid)};
    const Span &lines = e.band->lines;
    int64_t m = plan.down.outputs;
    return {(e.band->image * grid[1] + floorDiv(lines.first, m)) * grid[2],
            ceilDiv(lines.size, m) * grid[2]};
  }

  /// The image, and the first output's row and column.
  Index cornerOf(const SymInt &patch) {
    Index at = delinearize(
        e.assume(covered.first + patches.rows.first + patch, numElements(grid)),
        grid);
    return {e.assume(at[0], grid[0]),
            e.assume(at[1], grid[1]) * plan.down.outputs,
            e.assume(at[2], grid[2]) * plan.across.outputs};
  }

  /// Has `pixels` point at those under each point of a patch's `piece`.
  void pointAtPixels(const Pointer &pixels, const Pointer &zeros,
                     const Index &corner, const SymInt &piece) {
    // A line that no output takes may not be in a chain's band, and would still
    // touch the outputs' rounding.
    SymInt lines =
        min(shapeOf(e.anchor->getResult(0))[1] - corner[1], plan.down.outputs);
    SymInt reach = (lines - 1) * window.strides[0] + window.taps[0];
    int64_t across = plan.across.points();
    e.loop(plan.down.points(), [&](const SymInt &y) {
      for (int64_t x = 0; x < across; ++x) {
        Index tap = plan.tapOf(piece, {y, x}),
              at = window.inputIndex(ArrayRef(corner).drop_front(), tap);
        SmallVector<Bound> bounds = boundsOf(at, spatialPart(shapeOf(source)));
        bounds.push_back({tap[0], reach});
        e.store(rowOrZeros(e, bounds,
                           e.pointerTo(source, join(corner[0], at, 0)), zeros),
                pixels + (y * across + x));
      }
    });
  }

  void transformInputs() {
    Pointer zeros = allocateZeros(e, channels, lanes);
    Pointer pixels = e.allocate(e.pointerType, plan.points()), reals;
    if (shortFilter) {
      reals = allocateZeros(e, plan.points() * rowLength, lanes);
      rowScales = e.allocate(e.f32, rowBlocks.maxBlockRows() * plan.points());
    }
    e.loop(patches.rows.size, [&](const SymInt &patch) {
      Index corner = cornerOf(patch);
      Pointer row = inputs + patch * rowLength;
      e.store(e.address(row), table + patch);
      e.loop(plan.pieces(), [&](const SymInt &piece) {
        pointAtPixels(pixels, zeros, corner, piece);
        transformPiece(pixels, (shortFilter ? reals : row) + piece * channels,
                       shortFilter ? rowLength : inputStep);
      });
      if (shortFilter)
        emitRounding(e, {.rows = plan.points(),
                         .length = rowLength,
                         .from = reals,
                         .to = row,
                         .toStep = inputStep,
                         .scales = rowScales + patch * plan.points()});
    });
  }

  /// Its points go `step` apart.
  void transformPiece(const Pointer &pixels, const Pointer &to, int64_t step) {
    Type element = elementTypeOf(source);
    e.vectors(
        channels, isExact ? lanes * group : lanes, {},
        [&](const SymInt &channel, const Lanes &these, ValueRange) {
          auto load = [&](int64_t i) {
            Value x = e.load({e.load(pixels + i), element, channel}, these);
            return isExact ? e.resize(emitFactor(e, x, element), arithmetic.lhs)
                           : x;
          };
          emitTransform(e, plan.down.input, plan.across.input, load,
                        [&](int64_t i, Value point) {
                          e.store(point, to + (i * step + channel), these);
                        });
          return Values();
        });
  }

  //===- Products ---------------------------------------------------------===//

  Span spanOf(const SymInt &pass) const {
    return {pass * passLength,
            min(passLength, SymInt(depth) - pass * passLength)};
  }

  /// For one pass and one point. `prefetch` sees to a tile's share of that.
  void multiply(const MicroKernel &tile, const SymInt &panel,
                const SymInt &pass, const SymInt &point, const Pointer &rhs,
                function_ref<void(MicroKernelOperands &)> prefetch) {
    Span part = spanOf(pass);
    rowBlocks.forEachTile(
        e, patches, [&](const SymInt &number, const Span &rows) {
          MicroKernelOperands operands{
              .table = table + rows.first,
              .lhsOffset = point * inputStep + part.first * group,
              .depth = part.size,
              .rhs = rhs,
              .out = products + (point * productStep + rows.first * width),
              .pass = pass,
              .prefetcher = number};
          if (tile.prefetchers > 0)
            prefetch(operands);
          panelBlocks.withTileFor(
              e, panel, tile, [&](const MicroKernel &fitted) {
                rowBlocks.multiply(e, fitted, rows.size, operands);
              });
        });
  }

  MicroKernel tileOver(int64_t strip) const {
    return {.arithmetic = arithmetic,
            .columns = width,
            .lhsStep = group,
            .rhsStep = strip * group,
            .outStep = width,
            .unroll = settings.unroll,
            .roundsAlike = e.band.has_value()};
  }

  void multiplyByStored(const SymInt &panel) {
    int64_t strip = e.kernel.getPackingAttr().getWidth();
    MicroKernel tile = tileOver(strip);
    tile.distance = settings.distance;
    tile.prefetchers = tile.distance ? 0 : rowBlocks.typicalBlockTiles();
    int64_t line = strip * group;
    if (strip != width) {
      tile.stripWidth = strip;
      tile.stripStep = plan.points() * depth * line;
    }
    Pointer first = e.pointerTo(filter, {0, 0, 0, panel * width});
    e.loops({plan.points(), passes}, [&](const Index &i) {
      Span part = spanOf(i[1]);
      Pointer rhs = first + (i[0] * depth + part.first) * line;
      multiply(tile, panel, i[1], i[0], rhs, [&](MicroKernelOperands &x) {
        x.upcoming = rhs + part.size * line;
      });
    });
  }

  /// Where a step of a panel is in the packed filter, for one of its taps.
  Index rawAt(const SymInt &tap, const SymInt &step,
              const SymInt &column) const {
    return join(delinearize(tap, window.tapShape()), step * group, 0, column);
  }

  void multiplyByRaw(const SymInt &panel) {
    int64_t across = plan.across.points();
    Pointer transformed = e.allocate(arithmetic.rhs, across * filterStep);
    MicroKernel tile = tileOver(width);
    // The tiles of a pass fetch the next one's taps, several to a tap.
    int64_t tiles = rowBlocks.typicalBlockTiles();
    if (PackingAttr packing = e.kernel.getPackingAttr();
        packing && packing.getWidth() == width &&
        findAccess(filter, coordinatesOf(shapeOf(filter))))
      tile.prefetchers = plan.points() * tiles / plan.taps();
    e.loop(passes, [&](const SymInt &pass) {
      for (int64_t y = 0; y < plan.down.points(); ++y) {
        transformFilter(panel, spanOf(pass), plan.down.filter[y], transformed);
        e.loop(across, [&](const SymInt &x) {
          SymInt point = y * across + x;
          multiply(tile, panel, pass, point, transformed + x * filterStep,
                   [&](MicroKernelOperands &operands) {
                     SymInt turn = point * tiles + operands.prefetcher;
                     operands.upcoming = upcomingRaw(
                         panel, pass, floorDiv(turn, tile.prefetchers));
                     operands.prefetcher = mod(turn, tile.prefetchers);
                   });
        });
      }
    });
  }

  /// That `tap` for the pass that follows, in this panel or the next.
  Pointer upcomingRaw(const SymInt &panel, const SymInt &pass,
                      const SymInt &tap) {
    SymInt next = pass + 1;
    return e.pointerTo(filter, rawAt(0, 0, 0)) +
           (((panel + floorDiv(next, passes)) * plan.taps() +
             min(tap, plan.taps() - 1)) *
                depth +
            mod(next, passes) * passLength) *
               width * group;
  }

  /// Makes the row of points whose taps have those `weights`.
  void transformFilter(const SymInt &panel, const Span &part,
                       ArrayRef<double> weights, const Pointer &to) {
    e.loop(part.size, [&](const SymInt &i) {
      SymInt step = e.assume(part.first + i, depth);
      panelBlocks.forEachVector(
          e, panel, lanes,
          [&](const SymInt &column, const SymInt &offset, const Lanes &these) {
            Values line;
            for (int64_t x = 0; x < plan.across.taps; ++x) {
              Values taps(weights.size());
              for (auto [y, weight] : llvm::enumerate(weights))
                if (weight != 0)
                  taps[y] = loadRaw(
                      rawAt(y * plan.across.taps + x, step, column), these);
              line.push_back(emitWeightedSum(e, weights, taps));
            }
            // Whole vectors, as stale bits could be denormal, which is slow.
            Lanes all = e.makeLanes(lanes * group, lanes * group);
            SymInt at = (i * width + these.inFirst(offset)) * group + all.id;
            for (auto [x, point] :
                 llvm::enumerate(emitLinearMap(e, plan.across.filter, line)))
              e.store(point, to + (x * filterStep + at), all);
          });
    });
  }

  Value loadRaw(Index at, const Lanes &these) {
    if (!isExact)
      return e.element(filter, at, these);
    at.back() = these.inFirst(at.back());
    return Arithmetic(e.anchor, group, *e.context.cpu)
        .loadRhs(e, e.pointerTo(filter, at));
  }

  //===- Outputs ----------------------------------------------------------===//

  void transformOutputs(const SymInt &panel) {
    SymInt columns = roundUp(shapeOf(e.anchor->getResult(0)).back(), lanes);
    Pointer outputs =
        e.allocate(isExact ? e.i32 : e.f32, plan.outputs() * width);
    e.loop(patches.rows.size, [&](const SymInt &patch) {
      e.loop(min(width / lanes, floorDiv(columns - panel * width, lanes)),
             [&](const SymInt &vector) {
               Lanes all = e.makeLanes(lanes, lanes);
               SymInt column = vector * lanes + all.id;
               Pointer from = products + (patch * width + column);
               auto load = [&](int64_t i) {
                 Value sums = e.load(from + i * productStep, all);
                 if (!shortFilter)
                   return sums;
                 int64_t across = plan.across.points();
                 // The scales are padded to whole panels.
                 Pointer ofColumns = e.pointerTo(
                     shortFilter->scales, {i / across, i % across, 0, 0});
                 return emitScaling(
                     e, sums, e.load(ofColumns + (panel * width + column), all),
                     e.load(rowScales + (patch * plan.points() + i)));
               };
               emitTransform(e, plan.down.output, plan.across.output, load,
                             [&](int64_t i, Value sum) {
                               if (isExact)
                                 sum = divideExactly(e, sum, gain);
                               e.store(sum, outputs + (i * width + column),
                                       all);
                             });
             });
      finish(cornerOf(patch), panel, outputs);
    });
  }

  /// Patches at the edges may overhang the image.
  void finish(const Index &corner, const SymInt &panel,
              const Pointer &outputs) {
    ArrayRef<SymInt> shape = shapeOf(e.anchor->getResult(0));
    Shape patch{plan.down.outputs, plan.across.outputs};
    e.loops({min(patch[0], shape[1] - corner[1]),
             min(patch[1], shape[2] - corner[2])},
            [&](const Index &i) {
              Pointer pixel = outputs + linearize(i, patch) * width;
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
  }

  TaskEmitter &e;
  const WinogradChoices<int64_t> &settings;
  Value source, filter;
  std::optional<ShortWeight> shortFilter;
  Window window;
  bool isExact; // It multiplies integers.
  WinogradPlan plan;
  int64_t gain = 1; // Of the outputs, if those are integers.
  Arithmetic arithmetic;
  int64_t lanes, group, width;
  SymInt channels;
  int64_t depth, passes, passLength; // In groups.
  Shape grid;
  Span covered; // Of the patches.
  RowBlocks rowBlocks;
  PanelBlocks panelBlocks;
  int64_t rowLength, inputStep, productStep, filterStep;

  // Of this task.
  RowBlocks::Block patches;
  Pointer inputs, products, table, rowScales;
};

} // namespace

Arithmetic winogradArithmetic(Operation *conv, const Target &target) {
  Builder types(conv);
  bool isWhole =
      elementTypeOf(conv->getOperand(0)).isInteger() || mayMultiplyShorts(conv);
  return {isWhole ? Type(types.getI16Type()) : types.getF32Type(), target};
}

Shape patchGrid(Operation *conv, const WinogradPlan &plan) {
  ArrayRef<SymInt> shape = shapeOf(conv->getResult(0));
  return {shape[0], ceilDiv(shape[1], plan.down.outputs),
          ceilDiv(shape[2], plan.across.outputs)};
}

void emitWinograd(TaskEmitter &e, const WinogradChoices<int64_t> &settings,
                  const Target &target) {
  WinogradEmitter(e, settings, target).emit();
}

} // namespace kerf::cpu
