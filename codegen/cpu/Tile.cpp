// The tile function.

#include "codegen/cpu/Tile.h"

#include "llvm/Support/xxhash.h"

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;

/// Steps of the depth between two tests of the loop, and two prefetches.
constexpr int64_t unroll = 4;
constexpr int64_t cacheLineElements = 16;
/// More would crowd out the loads. The hardware's prefetcher then has to do.
constexpr int64_t maxPrefetchesAtOnce = 4;

enum Argument : uint8_t {
  Table,
  LhsOffset,
  Rhs,
  Out,
  Pass,
  Upcoming,
  Depth,
  Dimensions
};

/// The elements of the upcoming part that a tile prefetches in `unroll` steps.
int64_t prefetchRate(const Tile &tile) {
  return llvm::divideCeilSigned(unroll * tile.columns, tile.prefetchers);
}

/// `fixedDepth` is set if the depth need not come as an argument.
void emitTile(Emitter &e, const Tile &tile, int64_t rows,
              std::optional<int64_t> fixedDepth) {
  int64_t vectors = tile.columns / tile.lanes;
  Lanes lanes = e.makeLanes(tile.lanes, tile.lanes);
  auto number = [&](Argument which) {
    return e.bind(e.argument(which), INT32_MAX);
  };
  auto elements = [&](Argument which) {
    Type type = which == Out ? tile.sumType : tile.rhsType;
    return Pointer{e.argument(which), type ? type : e.f32, 0};
  };
  SymInt depth = fixedDepth ? *fixedDepth : number(Depth),
         lhsOffset = number(LhsOffset);
  auto outAt = [&](int64_t i) {
    return elements(Out) +
           (i / vectors * tile.outStep + i % vectors * tile.lanes + lanes.id);
  };

  Type type = widen(elements(Out).element, tile.lanes);
  Values sums = e.branch(
      e.holds(Bound{number(Pass), 1}), SmallVector<Type>(rows * vectors, type),
      [&] {
        return Values(rows * vectors, e.constant(e.builder.getZeroAttr(type)));
      },
      [&] {
        return llvm::map_to_vector<4>(
            axisRange(0, rows * vectors),
            [&](int64_t i) { return e.load(outAt(i), lanes); });
      });

  sums =
      e.loop(tile.segments, sums, [&](const SymInt &segment, ValueRange sums) {
        SmallVector<Pointer> lhs;
        for (int64_t row = 0; row < rows; ++row) {
          Value start = e.load({e.argument(Table), e.pointerType,
                                segment * tile.tableStep + row});
          lhs.push_back({start, elements(Out).element, lhsOffset});
        }
        auto step = [&](const SymInt &k, Values sums) {
          Pointer line = elements(Rhs) + (segment * depth + k) * tile.rhsStep;
          Values rhs;
          for (int64_t vector = 0; vector < vectors; ++vector)
            rhs.push_back(emitFactor(
                e, e.load(line + (vector * tile.lanes + lanes.id), lanes),
                line.element));
          for (int64_t row = 0; row < rows; ++row) {
            Value factor =
                e.spread(e.load(lhs[row] + k * tile.lhsStep), tile.lanes);
            for (auto [column, sum] :
                 llvm::zip(rhs, llvm::drop_begin(sums, row * vectors)))
              sum = emitMultiplyAdd(e, factor, column, sum);
          }
          return sums;
        };

        SymInt groups = floorDiv(depth, unroll);
        Values most =
            e.loop(groups, sums, [&](const SymInt &group, ValueRange carried) {
              if (tile.prefetchers > 0) {
                int64_t rate = prefetchRate(tile);
                for (int64_t ahead = 0;
                     ahead <
                     std::min(rate, maxPrefetchesAtOnce * cacheLineElements);
                     ahead += cacheLineElements)
                  e.prefetch(elements(Upcoming) +
                             ((segment * groups + group) * rate + ahead));
              }
              Values sums = carried;
              for (int64_t i = 0; i < unroll; ++i)
                sums = step(group * unroll + i, sums);
              return sums;
            });
        return e.loop(mod(depth, unroll), most,
                      [&](const SymInt &i, ValueRange carried) {
                        return step(groups * unroll + i, carried);
                      });
      });

  for (auto [i, sum] : llvm::enumerate(sums))
    e.store(sum, outAt(int64_t(i)), lanes);
  e.create<LLVM::ReturnOp>(ValueRange());
}

LLVM::LLVMFuncOp tileFunction(Emitter &caller, const Tile &tile, int64_t rows,
                              std::optional<int64_t> depth) {
  std::string name = formatText(
      "tile.{}.{}x{}x{}.{:x}", tile.rhsType ? tile.rhsType : caller.f32, rows,
      tile.columns, depth.value_or(0),
      llvm::xxh3_64bits(
          toString(join(tile.lanes, tile.segments, tile.tableStep, tile.lhsStep,
                        tile.rhsStep, tile.outStep, tile.prefetchers))));
  Type pointer = caller.pointerType, i64 = caller.i64;
  LLVM::LLVMFuncOp function = caller.context.function(
      name, {}, {pointer, i64, pointer, pointer, i64, pointer, i64, pointer});
  if (function.empty()) {
    Emitter e(caller.context, function, Dimensions);
    emitTile(e, tile, rows, depth);
  }
  return function;
}

} // namespace

void RowTiling::multiply(Emitter &e, const Tile &tile, const SymInt &height,
                         const TileOperands &x) const {
  Value upcoming = e.address(x.rhs);
  if (tile.prefetchers > 0)
    upcoming = e.address(x.upcoming + x.prefetcher * tile.segments *
                                          floorDiv(x.depth, unroll) *
                                          prefetchRate(tile));
  Values arguments{e.address(x.table), e.integer(x.lhsOffset), e.address(x.rhs),
                   e.address(x.out),   e.integer(x.pass),      upcoming,
                   e.integer(x.depth), e.dimensionArray()};
  // The tallest first, as it is the most common.
  std::function<Values(ArrayRef<int64_t>)> dispatch =
      [&](ArrayRef<int64_t> options) {
        auto call = [&] {
          e.create<LLVM::CallOp>(
              tileFunction(e, tile, options.back(), x.depth.constant()),
              arguments);
          return Values();
        };
        if (options.size() == 1)
          return call();
        Value rows = e.integer(height);
        Value isThis = e.create<arith::CmpIOp>(arith::CmpIPredicate::eq, rows,
                                               e.integer(options.back()));
        return e.branch(isThis, {}, call,
                        [&] { return dispatch(options.drop_back()); });
      };
  dispatch(heights());
}

} // namespace kerf::cpu
