#include "codegen/cuda/Sorter.h"

#include "codegen/cuda/Team.h"
#include "codegen/emit/Anchors.h"

namespace kerf::cuda {

using Values = Emitter::Values;
using Relation = arith::CmpIPredicate;

/// Up to so many, it is cheaper to look for each in turn than to sort.
static constexpr int64_t maxPicked = 8;

SortChoices<Choice> sortChoices() {
  return {Choice::powersOfTwo(32, 2048), Choice::powersOfTwo(4, warpSize)};
}

SortChoices<int64_t> suggestSort(const SortShape &shape, const Gpu &gpu) {
  // Below this, a chunk takes less time than a phase takes to start.
  constexpr int64_t leastChunk = 256;
  Choice chunks = sortChoices().chunk;
  int64_t length = shape.length.typical(), slices = shape.slices.typical();
  int64_t chunk = chunks.atLeast(length);
  while (chunk > leastChunk &&
         slices * llvm::divideCeilSigned(length, chunk) < gpu.multiprocessors)
    chunk /= 2;
  // Many ways take fewer phases, but more work.
  int64_t merged = slices * llvm::divideCeilSigned(length, chunk) *
                   std::min(shape.kept.typical(), chunk);
  return {chunk, merged <= gpu.multiprocessors * leastChunk ? warpSize : 8};
}

SymInt bisect(BlockEmitter &e, const SymInt &count,
              function_ref<Value(const SymInt &)> isBefore) {
  auto halve = [&](ValueRange ends) {
    SymInt low = e.bind(ends[0], count), high = e.bind(ends[1], count + 1),
           middle = e.assume(floorDiv(low + high, 2), count);
    Value goesRight = isBefore(middle);
    Value first = emitSelect(e, goesRight, e.integer(middle + 1), ends[0]),
          end = emitSelect(e, goesRight, ends[1], e.integer(middle));
    return Values{e.create<arith::CmpIOp>(Relation::slt, first, end), first,
                  end};
  };
  Values whole{e.integer(0), e.integer(count)};
  Values found =
      e.loop(min(count, 1), whole, [&](const SymInt &, ValueRange ends) {
        return e.repeat(ends, halve);
      });
  return e.bind(found[0], count + 1);
}

Sorter::Sorter(BlockEmitter &e, const SortChoices<int64_t> &settings,
               SortShape given, Type keyType, KeyAt keyAt, Place place)
    : e(e), chunk(settings.chunk), ways(settings.ways), shape(std::move(given)),
      keyType(keyType), keyAt(std::move(keyAt)), place(std::move(place)) {
  // The last merge takes any number of runs, but each costs it a bisection.
  constexpr int64_t longSlice = 1 << 22, longChunk = 1024;
  int64_t reach = chunk;
  while (reach < shape.length.typical())
    reach *= ways;
  if (!e.assumes({shape.length, reach + 1})) {
    chunk = std::max(chunk, longChunk);
    reach = std::min(std::max(reach, longSlice), shape.length.range().max);
  }
  for (int64_t span = chunk; span < reach; span *= ways) {
    Level level{span, ceilDiv(shape.length, span), min(shape.kept, span)};
    SymInt count = shape.slices * level.runs * level.pitch;
    // Two buffers would do, but the levels differ in size.
    level.keys = e.allocateGlobal(keyType, count);
    level.positions = e.allocateGlobal(e.indexType, count);
    levels.push_back(level);
  }
}

SmallVector<BlockEmitter::Phase> Sorter::phases() {
  bool picks = keyType == e.i32 && e.indexType == e.i32 &&
               provablyLessEqual(shape.kept, maxPicked);
  SymInt chunks = levels.empty() ? 1 : levels.front().runs;
  SmallVector<BlockEmitter::Phase> all{
      {{shape.slices, chunks}, [this, picks](const Index &task) {
         picks ? pickFromChunk(task[0], task[1]) : sortChunk(task[0], task[1]);
       }}};
  for (auto [number, level] : llvm::enumerate(levels))
    all.push_back(
        {{shape.slices, ceilDiv(level.runs * level.pitch, threads / ways)},
         [this, number](const Index &task) {
           merge(number, task[0], task[1]);
         }});
  return all;
}

SymInt Sorter::countIn(int64_t span, const SymInt &run) const {
  return max(min(min(shape.kept, span), shape.length - run * span), 0);
}

void Sorter::put(size_t number, const SymInt &slice, const SymInt &run,
                 const SymInt &rank, Value key, Value position) {
  if (number == levels.size())
    return place(slice, e.assume(rank, shape.kept), key, position);
  const Level &level = levels[number];
  SymInt offset = (slice * level.runs + run) * level.pitch + rank;
  e.store(key, level.keys + offset);
  e.store(position, level.positions + offset);
}

/// Beyond the slice's end, the largest key. Its position then puts it last.
Value Sorter::keyOrLast(const SymInt &slice, const SymInt &i) {
  return e.guarded(
      Bound{i, shape.length}, {}, keyType,
      [&](const Lanes &) { return keyAt(slice, e.assume(i, shape.length)); },
      [&](const Lanes &) {
        return e.constant(identityOf(Combiner::Min, keyType));
      });
}

/// A key and its position make one number, of which no two are equal.
void Sorter::pickFromChunk(const SymInt &slice, const SymInt &run) {
  Team block(e, threads);
  Value half = e.wideInteger(32),
        none = e.constant(identityOf(Combiner::Min, e.i64)),
        lowest = e.constant(identityOf(Combiner::Max, e.i64));
  e.loop(countIn(chunk, run), lowest, [&](const SymInt &rank, ValueRange from) {
    auto candidate = [&](const Index &turn) {
      SymInt i = run * chunk + turn[0] * threads + e.thread;
      Value both = e.create<arith::OrIOp>(
          e.create<arith::ShLIOp>(e.resize(keyOrLast(slice, i), e.i64), half),
          e.wideInteger(i));
      return emitSelect(
          e, e.create<arith::CmpIOp>(Relation::slt, both, from[0]), none, both);
    };
    Value least = block.combine(
        Combiner::Min, e.i64,
        emitReduction(e, Combiner::Min, e.i64,
                      ceilDiv(chunk - e.thread, threads), {}, candidate));
    e.whenLess(e.thread, 1, [&] {
      put(0, slice, run, rank,
          e.resize(e.create<arith::ShRSIOp>(least, half), e.i32),
          e.resize(least, e.i32));
    });
    e.barrier();
    return Values{e.create<arith::AddIOp>(least, e.wideInteger(1))};
  });
}

/// Batcher's bitonic network: each round sorts pieces of twice the length, up
/// and down in turn.
void Sorter::sortChunk(const SymInt &slice, const SymInt &run) {
  Pointer keys = e.allocateShared(keyType, chunk),
          positions = e.allocateShared(e.indexType, chunk);
  e.distribute({chunk}, [&](const Index &i) {
    e.store(keyOrLast(slice, run * chunk + i[0]), keys + i[0]);
    e.store(e.integer(run * chunk + i[0]), positions + i[0]);
  });
  e.barrier();

  auto bit = [&](const SymInt &number) -> Value {
    return e.create<arith::ShLIOp>(e.integer(1), e.integer(number));
  };
  auto test = [&](Relation relation, Value a, Value b) -> Value {
    return e.create<arith::CmpIOp>(relation, a, b);
  };
  auto order = [&](const SymInt &pair, Value piece, Value gap) {
    SymInt distance = e.bind(gap, chunk),
           low = e.bind(e.create<arith::AndIOp>(e.integer(pair),
                                                e.integer(distance - 1)),
                        chunk),
           first = e.assume(2 * pair - low, chunk), second = first + distance;
    Value a = e.load(keys + first), b = e.load(keys + second),
          i = e.load(positions + first), j = e.load(positions + second);
    Value isUp =
              emitSelect(e, test(Relation::eq, a, b), test(Relation::slt, i, j),
                         test(Relation::slt, a, b)),
          goesUp = test(Relation::eq,
                        e.create<arith::AndIOp>(e.integer(first), piece),
                        e.integer(0));
    e.when(test(Relation::ne, isUp, goesUp), [&] {
      e.store(b, keys + first);
      e.store(j, positions + first);
      e.store(a, keys + second);
      e.store(i, positions + second);
    });
  };
  e.loop(llvm::Log2_64(chunk), [&](const SymInt &round) {
    e.loop(round + 1, [&](const SymInt &step) {
      e.distribute({chunk / 2}, [&](const Index &pair) {
        order(pair[0], bit(round + 1), bit(round - step));
      });
      e.barrier();
    });
  });
  e.distribute(countIn(chunk, run), [&](const Index &i) {
    put(0, slice, run, i[0], e.load(keys + i[0]), e.load(positions + i[0]));
  });
}

/// A team has an element, and each member counts in another run.
void Sorter::merge(size_t number, const SymInt &slice, const SymInt &block) {
  const Level &level = levels[number];
  Team team(e, ways);
  SymInt cell = block * team.perBlock() + team.number;
  SymInt run = e.assume(floorDiv(cell, level.pitch), level.runs + threads),
         own = e.assume(cell - run * level.pitch, level.pitch);
  auto entry = [&](const SymInt &of, const SymInt &i) {
    return (slice * level.runs + of) * level.pitch + i;
  };
  Bound exists{own, countIn(level.span, run)};
  bool isLast = number + 1 == levels.size();
  SymInt merged = isLast ? 0 : floorDiv(run, ways), first = merged * ways,
         count = isLast ? level.runs : min(level.runs - first, ways);

  auto countBefore = [&](const Lanes &) {
    Value key = e.load(level.keys + entry(run, own));
    return emitReduction(
        e, Combiner::Sum, e.indexType, ceilDiv(count - team.member, ways), {},
        [&](const Index &turn) {
          SymInt other = first + turn[0] * ways + team.member;
          Value isEarlier = e.create<arith::CmpIOp>(
                    Relation::slt, e.integer(other), e.integer(run)),
                isOwn = e.create<arith::CmpIOp>(Relation::eq, e.integer(other),
                                                e.integer(run));
          SymInt before =
              bisect(e, countIn(level.span, other), [&](const SymInt &i) {
                Value theirs = e.load(level.keys + entry(other, i));
                return emitSelect(
                    e, e.create<arith::CmpIOp>(Relation::eq, theirs, key),
                    isEarlier,
                    e.create<arith::CmpIOp>(Relation::slt, theirs, key));
              });
          return emitSelect(e, isOwn, e.integer(own), e.integer(before));
        });
  };
  Value total =
      team.combine(Combiner::Sum, e.indexType,
                   e.guarded(exists, {}, e.indexType, countBefore,
                             [&](const Lanes &) { return e.integer(0); }));
  SymInt rank = e.bind(total, shape.length + 1);
  e.when(e.holds({exists, {team.member, 1}, {rank, shape.kept}}), [&] {
    put(number + 1, slice, merged, rank, e.load(level.keys + entry(run, own)),
        e.load(level.positions + entry(run, own)));
  });
}

} // namespace kerf::cuda
