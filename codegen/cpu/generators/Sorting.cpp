// Sorts and top-k, with hardly a branch on the data. For each slice:
//
// 1. Each element gets an unsigned key, which is smaller the earlier it
//    belongs.
// 2. If few are wanted, the slice is dealt into twice as many groups. No wanted
//    key is beyond the k-th least of the groups' minima, so the others go.
//    If more are wanted, each key is a group.
// 3. A short list is ordered by counting each key's predecessors, a vector of
//    keys at a time, and a long one by radix. Both keep equal keys in order.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/Anchors.h"

namespace kerf::cpu {
namespace {

template <typename T> struct SortingChoices {
  T shortList, grain;

  void forEach(auto visit) {
    visit("short", shortList);
    visit("grain", grain);
  }
};

using enum arith::CmpIPredicate;
using Values = Emitter::Values;

constexpr int64_t digitBits = 8, digits = 1 << digitBits;

class SortEmitter {
public:
  SortEmitter(TaskEmitter &e, const Index &point, int64_t shortList,
              const Target &target)
      : e(e), op(cast<SortOp>(e.anchor)), point(point), shortList(shortList),
        axis(int64_t(op.getAxis())), length(shapeOf(op.getSource())[axis]),
        wanted(shapeOf(op)[axis]),
        bits(byteWidthOf(elementTypeOf(op.getSource())) > 4 ? 64 : 32),
        keyType(e.builder.getIntegerType(bits)),
        asUnsigned(e.builder.getIntegerType(bits, /*isSigned=*/false)),
        width(target.vectorBytes * 8 / bits),
        half(roundUp(length, width) + width),
        keys(e.allocate(keyType, 2 * half)),
        positions(e.allocate(e.i64, 2 * half)) {}

  void emit() {
    e.vectors(length, width, [&](const SymInt &i, const Lanes &lanes) {
      e.store(keyOf(e.element(op.getSource(), at(i), lanes)), keys + i, lanes);
    });
    SymInt count = keepUpTo(findLimit());
    Pointer order = positions + half;
    e.whenLess(count, shortList + 1, [&] { orderByCounting(count, order); });
    e.whenLess(shortList, count, [&] { orderByRadix(count, order); });
    e.loop(wanted,
           [&](const SymInt &i) { e.finish(e.load(order + i), at(i), {}); });
  }

private:
  Index at(const SymInt &i) const { return mergeAxes(point, i, axis); }
  Value key(const APInt &value) {
    return e.constant(IntegerAttr::get(keyType, value));
  }
  Value key(uint64_t value) { return key(APInt(bits, value)); }
  Value lastKey() { return key(APInt::getAllOnes(bits)); }
  Value compare(arith::CmpIPredicate predicate, Value a, Value b) {
    a = e.spread(a, widthOf(b));
    return e.create<arith::CmpIOp>(predicate, a, e.spread(b, widthOf(a)));
  }
  /// 1 or 0.
  Value countOf(Value condition, Type type) {
    return e.create<arith::ExtUIOp>(widen(type, widthOf(condition)), condition);
  }

  Value keyOf(Value element) {
    Type type = elementTypeOf(op.getSource()),
         wide = widen(keyType, widthOf(element));
    Value sign = key(APInt::getSignMask(bits)), result;
    if (type.isFloat()) {
      // The two zeros are equal, and NaN is the largest.
      Value plain = e.create<arith::BitcastOp>(wide, element);
      Value size =
          e.combine<arith::AndIOp>(plain, key(APInt::getSignedMaxValue(bits)));
      result = emitSelect(e, compare(slt, plain, key(0)),
                          e.combine<arith::SubIOp>(sign, size),
                          e.combine<arith::AddIOp>(sign, size));
      result = emitSelect(e, Real(e, element).isNaN(), lastKey(), result);
    } else if (isUnsigned(type) || type.isInteger(1)) {
      result = e.builder.createOrFold<arith::ExtUIOp>(element.getLoc(), wide,
                                                      element);
    } else {
      result = e.combine<arith::XOrIOp>(e.resize(element, keyType), sign);
    }
    return op.getDescending() ? e.combine<arith::XOrIOp>(result, lastKey())
                              : result;
  }

  /// A key that at least the wanted ones do not exceed.
  Value findLimit() {
    SymInt groups = roundUp(2 * wanted, width);
    SymInt rounds = floorDiv(length, max(groups, 1));
    // Fewer would leave too many in, and a short list is soon ordered.
    constexpr int64_t minRounds = 2;
    SymInt excess = length - shortList - 1;
    // To search all keys pays if that leaves a quarter of them out.
    return limitIf(
        min(rounds - minRounds, excess),
        [&] { return limitFrom(groups, rounds); },
        [&] {
          return limitIf(
              min(3 * length - 4 * wanted, excess),
              [&] { return limitByBits(keys, length); },
              [] { return Value(); });
        });
  }

  /// `then` if `margin` is not negative. A null limit is none.
  Value limitIf(const SymInt &margin, function_ref<Value()> then,
                function_ref<Value()> otherwise) {
    if (provablyLess(margin, 0))
      return otherwise();
    return e.branch(
        compare(sge, e.integer(margin), e.integer(0)), keyType,
        [&] { return Values{then()}; },
        [&] {
          Value limit = otherwise();
          return Values{limit ? limit : lastKey()};
        })[0];
  }

  Value limitFrom(const SymInt &groups, const SymInt &rounds) {
    Pointer minima = keys + half;
    e.vectors(groups, width, [&](const SymInt &group, const Lanes &lanes) {
      Value least = emitReduction(
          e, Combiner::Min, asUnsigned, rounds, lanes, [&](const Index &round) {
            return e.load(keys + (round[0] * groups + group), lanes);
          });
      e.store(least, minima + group, lanes);
    });
    return provablyLess(wanted, bits) ? limitByTurns(minima, groups)
                                      : limitByBits(minima, groups);
  }

  /// Each turn finds the least of the minima that exceeds those before it.
  Value limitByTurns(const Pointer &minima, const SymInt &groups) {
    auto leastFrom = [&](Value floor) {
      Value least = emitRowReduction(
          e, Combiner::Min, asUnsigned, groups, width,
          [&](const SymInt &group, const Lanes &lanes) {
            Value own = e.load(minima + group, lanes);
            return floor
                       ? emitSelect(e, compare(ugt, own, floor), own, lastKey())
                       : own;
          });
      return emitCombineLanes(e, Combiner::Min, asUnsigned, least);
    };
    return e.loop(wanted - 1, leastFrom({}),
                  [&](const SymInt &, ValueRange limit) {
                    return Values{leastFrom(limit[0])};
                  })[0];
  }

  /// From the highest, each bit is cleared if enough minima are still within.
  Value limitByBits(const Pointer &minima, const SymInt &groups) {
    return e.loop(bits, lastKey(), [&](const SymInt &i, ValueRange limit) {
      Value lower = e.create<arith::XOrIOp>(
          limit[0], e.create<arith::ShLIOp>(
                        key(1), e.resize(e.integer(bits - 1 - i), keyType)));
      Value counts = emitRowReduction(
          e, Combiner::Sum, keyType, groups, width,
          [&](const SymInt &group, const Lanes &lanes) {
            return countOf(compare(ule, e.load(minima + group, lanes), lower),
                           keyType);
          });
      Value enough =
          compare(sge, emitCombineLanes(e, Combiner::Sum, keyType, counts),
                  e.resize(e.integer(wanted), keyType));
      return Values{emitSelect(e, enough, lower, limit[0])};
    })[0];
  }

  /// Moves the keys up to `limit`, or all, to the front, with their positions.
  /// Returns how many there are.
  SymInt keepUpTo(Value limit) {
    if (!limit) {
      e.vectors(length, width, [&](const SymInt &i, const Lanes &lanes) {
        e.store(e.integer(i), positions + i, lanes);
      });
      return length;
    }
    auto keepOf = [&](const SymInt &first, const SymInt &count, Value kept) {
      return e.loop(count, kept, [&](const SymInt &i, ValueRange before) {
        Value own = e.load(keys + (first + i));
        SymInt next = e.bind(before[0], length);
        e.store(own, keys + next);
        e.store(e.integer(first + i), positions + next);
        return Values{e.create<arith::AddIOp>(
            before[0], countOf(compare(ule, own, limit), e.i64))};
      });
    };
    Value kept = e.vectors(
        length, width, e.integer(0),
        [&](const SymInt &i, const Lanes &lanes, ValueRange before) {
          SymInt first = lanes.inFirst(i);
          return e.branch(
              e.anyLane(compare(ule, e.load(keys + i, lanes), limit), lanes),
              e.i64,
              [&] {
                return keepOf(first, min(length - first, width), before[0]);
              },
              [&] { return Values{before[0]}; });
        })[0];
    return e.bind(kept, length + 1);
  }

  void orderByCounting(const SymInt &count, const Pointer &order) {
    Pointer ranks = keys + half;
    // The lanes past the end have room, and nothing looks at their ranks.
    e.loop(ceilDiv(count, width), [&](const SymInt &vector) {
      Lanes lanes = e.makeLanes(width, width);
      SymInt i = vector * width + lanes.id;
      Value own = e.load(keys + i, lanes),
            place = e.resize(e.integer(i), keyType);
      Value rank = emitReduction(
          e, Combiner::Sum, keyType, count, lanes, [&](const Index &j) {
            Value other = e.load(keys + j[0]);
            Value isBefore =
                compare(slt, e.resize(e.integer(j[0]), keyType), place);
            return countOf(emitSelect(e, isBefore, compare(ule, other, own),
                                      compare(ult, other, own)),
                           keyType);
          });
      e.store(rank, ranks + i, lanes);
    });
    e.loop(count, [&](const SymInt &i) {
      SymInt rank = e.bind(e.resize(e.load(ranks + i), e.i64), length);
      e.store(e.load(positions + i), order + rank);
    });
  }

  /// Each pass moves the list to the other half of its buffers.
  void orderByRadix(const SymInt &count, const Pointer &order) {
    Pointer starts = e.allocate(e.i64, digits);
    Value first = e.load(keys);
    Value differing =
        e.loop(count, key(0), [&](const SymInt &i, ValueRange so) {
          return Values{e.create<arith::OrIOp>(
              so[0], e.create<arith::XOrIOp>(first, e.load(keys + i)))};
        })[0];
    Value side =
        e.loop(bits / digitBits, e.integer(0),
               [&](const SymInt &pass, ValueRange from) {
                 auto digitOf = [&](Value whole) {
                   Value shift = e.resize(e.integer(pass * digitBits), keyType);
                   return e.resize(e.create<arith::AndIOp>(
                                       e.create<arith::ShRUIOp>(whole, shift),
                                       key(digits - 1)),
                                   e.i64);
                 };
                 return e.branch(
                     compare(ne, digitOf(differing), e.integer(0)), e.i64,
                     [&] {
                       SymInt source = e.bind(from[0], 2);
                       distribute(count, source, starts, digitOf);
                       return Values{e.integer(1 - source)};
                     },
                     [&] { return Values{from[0]}; });
               })[0];
    e.whenLess(e.bind(side, 2), 1, [&] {
      e.vectors(wanted, width, [&](const SymInt &i, const Lanes &lanes) {
        e.store(e.load(positions + i, lanes), order + i, lanes);
      });
    });
  }

  void distribute(const SymInt &count, const SymInt &side,
                  const Pointer &starts, function_ref<Value(Value)> digitOf) {
    SymInt from = side * half, to = (1 - side) * half;
    // Returns the digit's entry as it was.
    auto advance = [&](Value own) {
      Pointer entry = starts + e.bind(digitOf(own), digits);
      Value before = e.load(entry);
      e.store(e.create<arith::AddIOp>(before, e.integer(1)), entry);
      return before;
    };
    e.vectors(digits, width, [&](const SymInt &digit, const Lanes &lanes) {
      e.store(e.integer(0), starts + digit, lanes);
    });
    e.loop(count, [&](const SymInt &i) { advance(e.load(keys + (from + i))); });
    e.loop(digits, e.integer(0), [&](const SymInt &digit, ValueRange total) {
      Value these = e.load(starts + digit);
      e.store(total[0], starts + digit);
      return Values{e.create<arith::AddIOp>(total[0], these)};
    });
    e.loop(count, [&](const SymInt &i) {
      Value own = e.load(keys + (from + i));
      SymInt place = to + e.bind(advance(own), length);
      e.store(own, keys + place);
      e.store(e.load(positions + (from + i)), positions + place);
    });
  }

  TaskEmitter &e;
  SortOp op;
  const Index &point;
  int64_t shortList, axis;
  SymInt length, wanted;
  unsigned bits;
  Type keyType, asUnsigned;
  int64_t width;
  /// Each buffer has two halves, with room for a vector past the slice's end.
  SymInt half;
  Pointer keys, positions;
};

class Sorting final : public TaskGenerator<SortingChoices> {
public:
  StringRef name() const override { return "sorting"; }

  bool accepts(const Problem &problem) const override {
    return isa_and_present<SortOp>(problem.anchor());
  }

  Space choices(const Problem &) const override {
    return {Choice::powersOfTwo(16, 256), grainChoice()};
  }

  /// Counting takes length^2 / lanes steps, and a radix some thousands at
  /// least.
  SmallVector<Settings> suggest(const Problem &problem) const override {
    // If few are wanted, it is quicker to weed out the rest first.
    constexpr int64_t candidatesEach = 8;
    auto op = cast<SortOp>(problem.anchor());
    int64_t wanted = shapeOf(op)[op.getAxis()].typical(),
            most = problem.target.lanes() < 8 ? 64 : 128;
    return {{.shortList = choices(problem).shortList.atLeast(
                 std::min(candidatesEach * wanted, most)),
             .grain = defaultGrain}};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    auto op = cast<SortOp>(e.anchor);
    auto axis = int64_t(op.getAxis());
    ArrayRef<SymInt> shape = shapeOf(op.getSource());
    int64_t work = (workPerElement(op) * shape[axis]).typical();
    Partition tasks(e, without(shape, axis),
                    settings.grain / std::max<int64_t>(work, 1), 1);
    tasks.forEach([&](const Index &point, const Lanes &) {
      e.whenLess(0, shapeOf(op)[axis], [&] {
        SortEmitter(e, point, settings.shortList, target).emit();
      });
    });
  }
};

} // namespace

const Generator &sorting() { return generatorOf<Sorting>(); }

} // namespace kerf::cpu
