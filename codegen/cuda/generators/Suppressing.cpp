// Non-maximum suppression. Sets of candidates are words of 32 bits.
//
// 1. All blocks find which earlier candidates each one conflicts with, as far
//    as a table of a few megabytes goes. That is nearly all of the work.
// 2. A block sweeps each slice, with a thread for each candidate of a tile. The
//    thread looks at the words of those that were kept before the tile, and
//    then the warps settle their own words in turn.

#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/Anchors.h"

namespace kerf::cuda {
namespace {

template <typename T> struct SuppressChoices {
  T tile;
  T table; // The candidates in it, of all slices together.

  void forEach(auto visit) {
    visit("tile", tile);
    visit("table", table);
  }
};

class SuppressEmitter {
public:
  SuppressEmitter(BlockEmitter &e, const SuppressChoices<int64_t> &settings)
      : e(e), op(cast<SuppressOp>(e.anchor)), tile(settings.tile),
        tileWords(tile / warpSize), points(shapeOf(op).drop_back()),
        slices(numElements(points)), length(shapeOf(op).back()),
        tiles(ceilDiv(length, tile)),
        tabled(min(tiles, floorDiv(settings.table / tile, max(slices, 1)))),
        table(e.allocateGlobal(e.i32,
                               slices * tabled * tileWords * tabled * tile)),
        kept(e.allocateGlobal(e.i32, slices * tiles * tileWords)) {}

  void emit(const Gpu &gpu) {
    e.runPhases(
        {{{slices, tabled * tileWords, tabled},
          [&](const Index &task) { tabulate(task[0], task[1], task[2]); }},
         {{slices}, [&](const Index &task) { sweep(task[0]); }}},
        tile, gpu);
  }

private:
  using Values = Emitter::Values;
  using Relation = arith::CmpIPredicate;

  Value word(int32_t bits) {
    return e.constant(e.builder.getI32IntegerAttr(bits));
  }
  Value bitAt(const SymInt &number) {
    return e.create<arith::ShLIOp>(word(1), e.resize(e.integer(number), e.i32));
  }
  Value common(Value a, Value b) { return e.create<arith::AndIOp>(a, b); }
  Value isEmpty(Value set) {
    return e.create<arith::CmpIOp>(Relation::eq, set, word(0));
  }
  Value sizeOf(Value set) {
    return e.resize(e.create<CountBitsOp>(e.i32, set), e.i64);
  }

  Pointer entry(const SymInt &slice, const SymInt &w, const SymInt &j) const {
    return table + (slice * tabled * tileWords + w) * tabled * tile + j;
  }

  /// Those of the set `among`, of word `w`, that come before `j` and conflict
  /// with it.
  Value findConflicts(const SymInt &slice, const SymInt &w, const SymInt &j,
                      Value among) {
    SymInt count = min(j - w * warpSize, warpSize) * min(max(length - j, 0), 1);
    return e.loop(count, word(0), [&](const SymInt &b, ValueRange found) {
      Value bit = common(bitAt(b), among);
      auto test = [&] {
        Index pair =
            join(delinearize(slice, points), e.assume(w * warpSize + b, length),
                 e.assume(j, length));
        return Values{emitSelect(e, e.element(op.getConflicts(), pair, {}),
                                 e.create<arith::OrIOp>(found[0], bit),
                                 found[0])};
      };
      return e.branch(isEmpty(bit), e.i32, [&] { return Values(found); }, test);
    })[0];
  }

  void tabulate(const SymInt &slice, const SymInt &w, const SymInt &number) {
    SymInt j = number * tile + e.thread;
    e.whenLess(w, (number + 1) * tileWords, [&] {
      e.store(findConflicts(slice, w, j, word(-1)), entry(slice, w, j));
    });
  }

  /// Gives what `use` does with a way to those conflicts, for tile `number`.
  Value
  withConflicts(const SymInt &slice, const SymInt &number,
                function_ref<Value(function_ref<Value(SymInt, Value)>)> use) {
    SymInt j = number * tile + e.thread;
    return e.guarded(
        Bound{number, tabled}, {}, e.i32,
        [&](const Lanes &) {
          return use([&](const SymInt &w, Value among) {
            return common(e.load(entry(slice, w, j)), among);
          });
        },
        [&](const Lanes &) {
          return use([&](const SymInt &w, Value among) {
            return findConflicts(slice, w, j, among);
          });
        });
  }

  /// The lanes that are kept, of those that `stand`. A lane's fate is settled
  /// once that of all before it is, so the guesses come to rest.
  Value settle(Value stands, Value conflicts, Value room) {
    auto votes = [&](Value vote) -> Value {
      return e.create<VotesOp>(e.i32, vote);
    };
    Value all = e.repeat(votes(stands), [&](ValueRange guess) {
      Value next = votes(common(stands, isEmpty(common(conflicts, guess[0]))));
      return Values{e.create<arith::CmpIOp>(Relation::ne, next, guess[0]),
                    next};
    })[0];
    Value own = bitAt(mod(e.thread, warpSize)),
          earlier = common(all, e.create<arith::SubIOp>(own, word(1)));
    return common(all, votes(e.create<arith::CmpIOp>(Relation::slt,
                                                     sizeOf(earlier), room)));
  }

  /// Stores this thread's verdict in `verdicts`, a word a warp. Returns what is
  /// left of `room`.
  Value sweepTile(const SymInt &slice, const SymInt &number, Value room,
                  const Pointer &verdicts) {
    SymInt j = number * tile + e.thread, warp = floorDiv(e.thread, warpSize),
           first = number * tileWords;
    Pointer near = e.allocateShared(e.i32, tileWords * tile) + e.thread,
            history = kept + slice * tiles * tileWords;
    Value struck = withConflicts(slice, number, [&](auto conflicts) {
      e.loop(warp + 1, [&](const SymInt &w) {
        e.store(conflicts(first + w, word(-1)), near + w * tile);
      });
      return e.loop(first, word(0), [&](const SymInt &w, ValueRange so) {
        return Values{
            e.create<arith::OrIOp>(so[0], conflicts(w, e.load(history + w)))};
      })[0];
    });
    Index index =
        join(delinearize(slice, points), e.assume(min(j, length - 1), length));
    Value stands = e.combine<arith::AndIOp>(
        common(isEmpty(struck), e.element(op.getSource(), index, {})),
        e.holds(Bound{j, length}));

    return e.loop(
        tileWords, {stands, room}, [&](const SymInt &w, ValueRange so) {
          Value conflicts = e.load(near + min(w, warp) * tile);
          e.when(e.holds(Bound{warp - w, 1}), [&] {
            Value verdict = settle(so[0], conflicts, so[1]);
            e.whenLess(mod(e.thread, warpSize), 1, [&] {
              e.store(verdict, verdicts + w);
              e.store(verdict, history + first + w);
            });
          });
          e.barrier();
          Value verdict = e.load(verdicts + w);
          return Values{common(so[0], isEmpty(common(conflicts, verdict))),
                        e.create<arith::SubIOp>(so[1], sizeOf(verdict))};
        })[1];
  }

  void sweep(const SymInt &slice) {
    Pointer verdicts = e.allocateShared(e.i32, tileWords);
    Value limit = e.element(op.getLimit(), {}, {});
    e.loop(tiles, limit, [&](const SymInt &number, ValueRange room) {
      Value hasRoom =
          e.create<arith::CmpIOp>(Relation::sgt, room[0], e.wideInteger(0));
      Values after = e.branch(
          hasRoom, {e.i64, e.i32},
          [&] {
            Value left = sweepTile(slice, number, room[0], verdicts),
                  verdict = e.load(verdicts + floorDiv(e.thread, warpSize));
            e.barrier();
            return Values{left, verdict};
          },
          [&] { return Values{room[0], word(0)}; });
      SymInt j = number * tile + e.thread;
      Value own = common(after[1], bitAt(mod(e.thread, warpSize)));
      e.whenLess(j, length, [&] {
        e.finish(e.create<arith::CmpIOp>(Relation::ne, own, word(0)),
                 join(delinearize(slice, points), e.assume(j, length)), {});
      });
      return Values{after[0]};
    });
  }

  BlockEmitter &e;
  SuppressOp op;
  int64_t tile, tileWords;
  Shape points;
  SymInt slices, length, tiles;
  SymInt tabled; // The first tiles of each slice.
  Pointer table, kept;
};

class Suppressing final : public BlockGenerator<SuppressChoices> {
public:
  StringRef name() const override { return "suppressing"; }
  bool accepts(const Problem &problem) const override {
    return isa_and_present<SuppressOp>(problem.anchor());
  }
  Space choices(const Problem &) const override {
    return {Choice::powersOfTwo(warpSize, 256), {256, 2048, 8192, 16384}};
  }
  SmallVector<Settings> suggest(const Problem &) const override {
    return {{.tile = 128, .table = 8192}};
  }
  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    SuppressEmitter(e, settings).emit(*target.gpu);
  }
};

} // namespace

const Generator &suppressing() { return generatorOf<Suppressing>(); }

} // namespace kerf::cuda
