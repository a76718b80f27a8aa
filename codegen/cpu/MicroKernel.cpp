#include "codegen/cpu/MicroKernel.h"

#include "llvm/Support/xxhash.h"

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;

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
        rate(llvm::divideCeilSigned(tile.unroll * tile.rhsStep.constantTerm(),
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

/// Fetches what the round at `line` will read `distance` cache lines later.
void prefetchAhead(Emitter &e, const MicroKernel &tile, const Pointer &line) {
  int64_t inLine = cacheLine / byteWidthOf(tile.arithmetic.rhs),
          strip = tile.stripWidth ? tile.stripWidth : tile.columns;
  for (int64_t column = 0; column < tile.columns; column += strip)
    for (int64_t ahead = 0; ahead < tile.unroll * tile.rhsStep.constantTerm();
         ahead += inLine)
      e.prefetch(line +
                 (tile.offsetOf(column) + tile.distance * inLine + ahead));
}

/// A small tile has several sets of sums, which steps take turns to add to.
int64_t setsOfSums(const MicroKernel &tile, int64_t rows) {
  int64_t vectors = tile.columns / tile.arithmetic.lanes(),
          count = tile.arithmetic.heldRows(rows) * vectors, sets = 1;
  while (sets < tile.unroll && sets * count < independentSums &&
         2 * sets * count + vectors + tile.arithmetic.temporaries() <
             minRegisters)
    sets *= 2;
  return sets;
}

/// The sums of a tile of so many `rows`, row by row. `x.upcoming` is its own
/// share.
Values emitSums(Emitter &e, const MicroKernel &tile, int64_t rows, int64_t sets,
                const MicroKernelOperands &x) {
  const Arithmetic &arithmetic = tile.arithmetic;
  int64_t lanes = arithmetic.lanes(), vectors = tile.columns / lanes,
          count = arithmetic.heldRows(rows) * vectors;
  auto addSegment = [&](const SymInt &segment, ValueRange before) {
    SmallVector<Pointer> lhs;
    for (int64_t row = 0; row < rows; ++row)
      lhs.push_back({e.load(x.table + (segment * tile.tableStep + row)),
                     arithmetic.lhs, x.lhsOffset});
    auto lineAt = [&](const SymInt &k) {
      return x.rhs + (segment * x.depth + k) * tile.rhsStep;
    };
    auto step = [&](const SymInt &k, int64_t set, Values sums) {
      Values rhs;
      for (int64_t vector = 0; vector < vectors; ++vector)
        rhs.push_back(
            arithmetic.loadRhs(e, lineAt(k) + tile.offsetOf(vector * lanes)));
      auto groups = llvm::map_to_vector(
          lhs, [&](const Pointer &row) { return row + k * tile.lhsStep; });
      arithmetic.step(e, groups, rhs,
                      MutableArrayRef(sums).slice(set * count, count));
      return sums;
    };

    SymInt rounds = floorDiv(x.depth, tile.unroll);
    Values most =
        e.loop(rounds, before, [&](const SymInt &round, ValueRange carried) {
          if (tile.prefetchers > 0)
            prefetchRound(e, tile, x.upcoming, segment * rounds + round);
          if (tile.distance > 0)
            prefetchAhead(e, tile, lineAt(round * tile.unroll));
          Values sums = carried;
          for (int64_t i = 0; i < tile.unroll; ++i)
            sums = step(round * tile.unroll + i, i % sets, sums);
          return sums;
        });
    return e.loop(mod(x.depth, tile.unroll), most,
                  [&](const SymInt &i, ValueRange carried) {
                    return step(rounds * tile.unroll + i, 0, carried);
                  });
  };

  Value zero = e.constant(e.builder.getZeroAttr(widen(arithmetic.sum, lanes)));
  Values sums = e.loop(tile.segments, Values(sets * count, zero), addSegment);
  for (int64_t i = count; i < sets * count; ++i)
    sums[i % count] =
        emitCombine(e, Combiner::Sum, arithmetic.sum, sums[i % count], sums[i]);
  sums.truncate(count);
  return arithmetic.settle(e, sums, rows);
}

/// `fixedDepth` is set if the depth need not come as an argument.
void emitTile(Emitter &e, const MicroKernel &tile, int64_t rows, int64_t sets,
              std::optional<int64_t> fixedDepth) {
  const Arithmetic &arithmetic = tile.arithmetic;
  auto number = [&](Argument which) {
    return e.bind(e.argument(which), INT32_MAX);
  };
  Values sums =
      emitSums(e, tile, rows, sets,
               {.table = {e.argument(Table), e.pointerType, 0},
                .lhsOffset = number(LhsOffset),
                .depth = fixedDepth ? *fixedDepth : number(Depth),
                .rhs = {e.argument(Rhs), arithmetic.rhs, 0},
                .upcoming = {e.argument(Upcoming), arithmetic.rhs, 0}});

  int64_t vectors = tile.columns / arithmetic.lanes();
  Lanes lanes = e.makeLanes(arithmetic.lanes(), arithmetic.lanes());
  // Earlier passes come in last, so that each term is rounded to a small sum.
  auto storeAll = [&](bool isFirstPass) {
    for (int64_t i = 0; i < rows * vectors; ++i) {
      Pointer out{e.argument(Out), arithmetic.sum,
                  i / vectors * tile.outStep + i % vectors * lanes.width +
                      lanes.id};
      e.store(isFirstPass ? sums[i]
                          : emitCombine(e, Combiner::Sum, arithmetic.sum,
                                        sums[i], e.load(out, lanes)),
              out, lanes);
    }
    return Values();
  };
  e.branch(
      e.holds(Bound{number(Pass), 1}), {}, [&] { return storeAll(true); },
      [&] { return storeAll(false); });
  e.create<LLVM::ReturnOp>(ValueRange());
}

void emitInline(Emitter &e, const MicroKernel &tile, int64_t rows, int64_t sets,
                MicroKernelOperands x, Value upcoming) {
  x.rhs = {e.address(x.rhs), tile.arithmetic.rhs, 0};
  x.upcoming = {upcoming, tile.arithmetic.rhs, 0};
  int64_t lanes = tile.arithmetic.lanes(), vectors = tile.columns / lanes;
  Values sums = emitSums(e, tile, rows, sets, x);
  for (int64_t i = 0; i < rows * vectors; ++i)
    x.finish(i / vectors, i % vectors * lanes, sums[i]);
}

LLVM::LLVMFuncOp tileFunction(Emitter &caller, const MicroKernel &tile,
                              int64_t rows, int64_t sets,
                              std::optional<int64_t> depth) {
  std::string name = formatText(
      "tile.{}.{}.{}.{}x{}x{}.{:#x}", tile.arithmetic.name(),
      tile.arithmetic.lhs, tile.arithmetic.rhs, rows, tile.columns,
      depth.value_or(0),
      llvm::xxh3_64bits(toString(
          join(tile.arithmetic.group, sets, tile.segments, tile.tableStep,
               tile.lhsStep, tile.rhsStep, tile.outStep, tile.stripWidth,
               tile.stripStep, tile.prefetchers, tile.distance, tile.unroll))));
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
    SymInt share = tile.segments * floorDiv(x.depth, tile.unroll) * shares.rate;
    int64_t sharers = tile.prefetchers / shares.streams;
    SymInt strip = min(floorDiv(x.prefetcher, sharers), shares.streams - 1);
    upcoming =
        e.address(x.upcoming + (strip * tile.stripStep +
                                (x.prefetcher - strip * sharers) * share));
  }
  Values arguments;
  if (!x.finish)
    arguments = {e.address(x.table), e.integer(x.lhsOffset), e.address(x.rhs),
                 e.address(x.out),   e.integer(x.pass),      upcoming,
                 e.integer(x.depth), e.dimensionArray()};
  // The tallest first, as it is the most common.
  std::function<Values(ArrayRef<int64_t>)> dispatch =
      [&](ArrayRef<int64_t> options) {
        auto call = [&] {
          int64_t sets =
              setsOfSums(tile, (tile.roundsAlike ? heights : options).back());
          if (x.finish)
            emitInline(e, tile, options.back(), sets, x, upcoming);
          else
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
