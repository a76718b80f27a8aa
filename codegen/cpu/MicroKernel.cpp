

#include "codegen/cpu/MicroKernel.h"

#include "llvm/Support/xxhash.h"

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;

/// Steps of the depth between two tests of the loop, and two prefetches.
constexpr int64_t unroll = 4;
/// The sums that must be in flight to keep two FMA units of latency 4 busy.
constexpr int64_t independentSums = 8;
constexpr int64_t minRegisters = 15;
/// More would crowd out the loads. The hardware's prefetcher then has to do.
constexpr int64_t maxPrefetchesAtOnce = 8;

enum Argument : uint8_t {
  Table,
  LhsOffset,
  Rhs,
  Out,
  Pass,
  Upcoming,
  Depth,
  DimensionArray
};

/// How tiles share the prefetching of the upcoming part of rhs. If there are
/// enough of them, each keeps to one strip, and so to one stream of addresses.
struct PrefetchShares {
  explicit PrefetchShares(const MicroKernel &tile)
      : strips(tile.stripWidth
                   ? llvm::divideCeilSigned(tile.columns, tile.stripWidth)
                   : 1),
        streams(tile.prefetchers >= strips ? strips : 1),
        rate(llvm::divideCeilSigned(unroll * tile.rhsStep.constantTerm(),
                                    tile.prefetchers / streams)) {}

  int64_t strips, streams;
  /// The elements of a strip that a tile prefetches in `unroll` steps.
  int64_t rate;
};

void prefetchRound(Emitter &e, const MicroKernel &tile, const Pointer &upcoming,
                   const SymInt &round) {
  PrefetchShares shares(tile);
  int64_t strips = shares.strips / shares.streams,
          line = cacheLine / byteWidthOf(tile.arithmetic.rhs);
  int64_t reach = std::min(
      shares.rate, std::max<int64_t>(maxPrefetchesAtOnce / strips, 1) * line);
  for (int64_t strip = 0; strip < strips; ++strip)
    for (int64_t ahead = 0; ahead < reach; ahead += line)
      e.prefetch(upcoming +
                 (strip * tile.stripStep + round * shares.rate + ahead));
}

/// A small tile has several sets of sums, which steps take turns to add to.
int64_t setsOfSums(const MicroKernel &tile, int64_t rows) {
  int64_t vectors = tile.columns / tile.arithmetic.lanes(),
          count = tile.arithmetic.heldRows(rows) * vectors, sets = 1;
  while (sets < unroll && sets * count < independentSums &&
         2 * sets * count + vectors < minRegisters)
    sets *= 2;
  return sets;
}

/// `fixedDepth` is set if the depth need not come as an argument.
void emitTile(Emitter &e, const MicroKernel &tile, int64_t rows, int64_t sets,
              std::optional<int64_t> fixedDepth) {
  const Arithmetic &arithmetic = tile.arithmetic;
  int64_t vectors = tile.columns / arithmetic.lanes(),
          count = arithmetic.heldRows(rows) * vectors;
  Lanes lanes = e.makeLanes(arithmetic.lanes(), arithmetic.lanes());
  auto number = [&](Argument which) {
    return e.bind(e.argument(which), INT32_MAX);
  };
  auto elements = [&](Argument which) {
    return Pointer{e.argument(which),
                   which == Out ? arithmetic.sum : arithmetic.rhs, 0};
  };
  SymInt depth = fixedDepth ? *fixedDepth : number(Depth),
         lhsOffset = number(LhsOffset);
  auto outAt = [&](int64_t i) {
    return elements(Out) +
           (i / vectors * tile.outStep + i % vectors * lanes.width + lanes.id);
  };

  Type type = widen(arithmetic.sum, lanes.width);
  Value zero = e.constant(e.builder.getZeroAttr(type));
  Values sums(sets * count, zero);

  sums =
      e.loop(tile.segments, sums, [&](const SymInt &segment, ValueRange sums) {
        SmallVector<Pointer> lhs;
        for (int64_t row = 0; row < rows; ++row) {
          Value start = e.load({e.argument(Table), e.pointerType,
                                segment * tile.tableStep + row});
          lhs.push_back({start, arithmetic.lhs, lhsOffset});
        }
        auto step = [&](const SymInt &k, int64_t set, Values sums) {
          Pointer line = elements(Rhs) + (segment * depth + k) * tile.rhsStep;
          Values rhs;
          for (int64_t vector = 0; vector < vectors; ++vector)
            rhs.push_back(arithmetic.loadRhs(
                e, line + tile.offsetOf(vector * lanes.width)));
          auto groups = llvm::map_to_vector(
              lhs, [&](const Pointer &row) { return row + k * tile.lhsStep; });
          arithmetic.step(e, groups, rhs,
                          MutableArrayRef(sums).slice(set * count, count));
          return sums;
        };

        SymInt rounds = floorDiv(depth, unroll);
        Values most =
            e.loop(rounds, sums, [&](const SymInt &round, ValueRange carried) {
              if (tile.prefetchers > 0)
                prefetchRound(e, tile, elements(Upcoming),
                              segment * rounds + round);
              Values sums = carried;
              for (int64_t i = 0; i < unroll; ++i)
                sums = step(round * unroll + i, i % sets, sums);
              return sums;
            });
        return e.loop(mod(depth, unroll), most,
                      [&](const SymInt &i, ValueRange carried) {
                        return step(rounds * unroll + i, 0, carried);
                      });
      });

  auto add = [&](Value a, Value b) {
    return emitCombine(e, Combiner::Sum, arithmetic.sum, a, b);
  };
  for (int64_t i = count; i < sets * count; ++i)
    sums[i % count] = add(sums[i % count], sums[i]);
  sums.truncate(count);
  sums = arithmetic.settle(e, sums, rows);
  // Earlier passes come in last, so that each term is rounded to a small sum.
  auto storeAll = [&](bool isFirstPass) {
    for (int64_t i = 0; i < rows * vectors; ++i)
      e.store(isFirstPass ? sums[i] : add(sums[i], e.load(outAt(i), lanes)),
              outAt(i), lanes);
    return Values();
  };
  e.branch(
      e.holds(Bound{number(Pass), 1}), {}, [&] { return storeAll(true); },
      [&] { return storeAll(false); });
  e.create<LLVM::ReturnOp>(ValueRange());
}

LLVM::LLVMFuncOp tileFunction(Emitter &caller, const MicroKernel &tile,
                              int64_t rows, int64_t sets,
                              std::optional<int64_t> depth) {
  std::string name =
      formatText("tile.{}.{}.{}.{}x{}x{}.{:#x}", tile.arithmetic.name(),
                 tile.arithmetic.lhs, tile.arithmetic.rhs, rows, tile.columns,
                 depth.value_or(0),
                 llvm::xxh3_64bits(toString(join(
                     tile.arithmetic.group, sets, tile.segments, tile.tableStep,
                     tile.lhsStep, tile.rhsStep, tile.outStep, tile.stripWidth,
                     tile.stripStep, tile.prefetchers))));
  Type pointer = caller.pointerType, i64 = caller.i64;
  LLVM::LLVMFuncOp function = caller.context.function(
      name, {}, {pointer, i64, pointer, pointer, i64, pointer, i64, pointer});
  if (function.empty()) {
    Emitter e(caller.context, function, DimensionArray);
    emitTile(e, tile, rows, sets, depth);
  }
  return function;
}

} // namespace

void emitMultiply(Emitter &e, const MicroKernel &tile,
                  ArrayRef<int64_t> heights, const SymInt &height,
                  const MicroKernelOperands &x) {
  Value upcoming = e.address(x.rhs);
  if (tile.prefetchers > 0) {
    PrefetchShares shares(tile);
    SymInt share = tile.segments * floorDiv(x.depth, unroll) * shares.rate;
    int64_t sharers = tile.prefetchers / shares.streams;
    SymInt strip = min(floorDiv(x.prefetcher, sharers), shares.streams - 1);
    upcoming =
        e.address(x.upcoming + (strip * tile.stripStep +
                                (x.prefetcher - strip * sharers) * share));
  }
  Values arguments{e.address(x.table), e.integer(x.lhsOffset), e.address(x.rhs),
                   e.address(x.out),   e.integer(x.pass),      upcoming,
                   e.integer(x.depth), e.dimensionArray()};
  // The tallest first, as it is the most common.
  std::function<Values(ArrayRef<int64_t>)> dispatch =
      [&](ArrayRef<int64_t> options) {
        auto call = [&] {
          int64_t sets =
              setsOfSums(tile, (tile.roundsAlike ? heights : options).back());
          e.create<LLVM::CallOp>(
              tileFunction(e, tile, options.back(), sets, x.depth.constant()),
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
  dispatch(heights);
}

} // namespace kerf::cpu
