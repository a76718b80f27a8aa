#include "codegen/emit/Serial.h"

namespace kerf {
namespace {

class SliceEmitter {
public:
  SliceEmitter(KernelEmitter &e, const Index &point, const Lanes &lanes)
      : e(e), point(point), lanes(lanes),
        axis(cast<AnchorOp>(e.anchor).getSliceAxes().front()),
        source(e.anchor->getOperand(0)), type(elementTypeOf(source)),
        length(shapeOf(source)[axis]) {}

  void emit(ScanOp op) {
    Value identity =
        e.spread(e.constant(identityOf(op.getCombiner(), type)), lanes.width);
    e.loop(length, identity, [&](const SymInt &i, ValueRange total) {
      Value next =
          emitCombine(e, op.getCombiner(), type, total[0], element(source, i));
      e.finish(next, at(i), lanes);
      return Values{next};
    });
  }

  void emit(ScatterOp op) {
    if (!tiedInputOf(e.kernel.getResult(0)))
      e.loop(length, [&](const SymInt &i) { put(element(source, i), i); });
    e.loop(shapeOf(op.getIndices())[axis], [&](const SymInt &i) {
      SymInt to =
          e.checkedIndex(op, element(op.getIndices(), i), length, lanes);
      e.whenLess(0, length, [&] {
        Value update = element(op.getUpdates(), i);
        if (std::optional<Combiner> combiner = op.getCombiner())
          update = emitCombine(e, *combiner, type, get(to), update);
        put(update, to);
      });
    });
  }

  /// The result is a heap of the best so far, with the worst of them on top.
  void emit(SortOp op) {
    SymInt kept = shapeOf(op)[axis];
    e.loop(kept, [&](const SymInt &i) { put(e.wideInteger(i), i); });
    SymInt parents = floorDiv(kept, 2);
    e.loop(parents, [&](const SymInt &i) {
      sink(get(parents - 1 - i), parents - 1 - i, kept);
    });
    e.loop(min(kept, 1) * (length - kept), [&](const SymInt &i) {
      Value item = e.wideInteger(kept + i);
      e.when(precedes(item, get(0)), [&] { sink(item, 0, kept); });
    });
    e.loop(kept - 1, [&](const SymInt &i) {
      SymInt last = kept - 1 - i;
      Value item = get(last);
      put(get(0), last);
      sink(item, 0, last);
    });
  }

  /// Each element that stands strikes out the later ones that it conflicts
  /// with. It does so a block at a time, as the limit may soon end the work.
  void emit(SuppressOp op) {
    constexpr int64_t blockSize = 256;
    Value limit = e.element(op.getLimit(), {}, {});
    auto hasRoom = [&](Value kept) {
      return e.create<arith::CmpIOp>(arith::CmpIPredicate::slt, kept, limit);
    };
    e.loop(ceilDiv(length, blockSize), e.wideInteger(0),
           [&](const SymInt &block, ValueRange before) {
             SymInt first = block * blockSize,
                    end = min(first + blockSize, length);
             e.loop(end - first, [&](const SymInt &i) {
               put(element(source, first + i), first + i);
             });
             e.when(hasRoom(before[0]), [&] {
               e.loop(first, [&](const SymInt &i) {
                 e.when(get(i), [&] { strikeOut(op, i, first, end); });
               });
             });
             return e.loop(
                 end - first, before, [&](const SymInt &step, ValueRange kept) {
                   SymInt i = e.assume(first + step, length);
                   Value stands =
                       e.create<arith::AndIOp>(get(i), hasRoom(kept[0]));
                   put(stands, i);
                   e.when(stands, [&] { strikeOut(op, i, i + 1, end); });
                   return Values{e.create<arith::AddIOp>(
                       kept[0], e.create<arith::ExtUIOp>(e.i64, stands))};
                 });
           });
  }

private:
  using Values = Emitter::Values;

  Index at(const SymInt &i) const { return mergeAxes(point, i, axis); }
  Value element(Value tensor, const SymInt &i) {
    return e.element(tensor, at(i), lanes);
  }
  Value get(const SymInt &i) { return e.loadResult(at(i), lanes); }
  void put(Value value, const SymInt &i) { e.finish(value, at(i), lanes); }
  /// Those from `first` up to `end` that conflict with number `i`.
  void strikeOut(SuppressOp op, const SymInt &i, const SymInt &first,
                 const SymInt &end) {
    int64_t width = e.context.cpu ? e.context.cpu->lanes() : 1;
    e.vectors(end - first, width, [&](const SymInt &step, const Lanes &these) {
      SymInt later = first + step;
      Value conflicts = e.element(op.getConflicts(), join(at(i), later), these);
      e.finish(emitSelect(e, conflicts, e.constantLike(conflicts, 0),
                          e.loadResult(at(later), these)),
               at(later), these);
    });
  }

  Value isLess(Value a, Value b) {
    using enum arith::CmpIPredicate;
    if (!type.isFloat())
      return e.create<arith::CmpIOp>(isUnsigned(type) ? ult : slt, a, b);
    // NaN is the largest.
    Value isNumber = e.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, a, a);
    return e.create<arith::OrIOp>(
        e.create<arith::CmpFOp>(arith::CmpFPredicate::OLT, a, b),
        e.create<arith::AndIOp>(isNumber, Real(e, b).isNaN()));
  }

  /// Of two positions in the source. Equal elements keep their order.
  Value precedes(Value first, Value second) {
    Value a = element(source, e.bind(first, length)),
          b = element(source, e.bind(second, length));
    if (cast<SortOp>(e.anchor).getDescending())
      std::swap(a, b);
    Value isEarlier =
        e.create<arith::CmpIOp>(arith::CmpIPredicate::slt, first, second);
    Value isGreater = isLess(b, a);
    return emitSelect(e, isGreater, e.constantLike(isEarlier, 0),
                      e.create<arith::OrIOp>(isLess(a, b), isEarlier));
  }

  /// Puts `item` in the heap's first `size`, at `start` or below it.
  void sink(Value item, const SymInt &start, const SymInt &size) {
    Value no = e.constant(e.builder.getBoolAttr(false));
    Value end = e.repeat(e.integer(start), [&](ValueRange current) {
      SymInt parent = e.bind(current[0], length);
      // With no children, the last of the heap stands in, and is not taken.
      Value left = e.integer(min(2 * parent + 1, size - 1)),
            right = e.integer(min(2 * parent + 2, size - 1));
      auto itemAt = [&](Value position) {
        return get(e.bind(position, length));
      };
      Value child =
          emitSelect(e, precedes(itemAt(left), itemAt(right)), right, left);
      Value hasChild = e.holds(Bound{2 * parent + 1, size}),
            worse = itemAt(child);
      Value sinks = precedes(item, worse);
      sinks = hasChild ? emitSelect(e, hasChild, sinks, no) : sinks;
      e.when(sinks, [&] { put(worse, parent); });
      return Values{sinks, emitSelect(e, sinks, child, current[0])};
    })[0];
    put(item, e.bind(end, length));
  }

  KernelEmitter &e;
  const Index &point;
  const Lanes &lanes;
  int64_t axis;
  Value source;
  Type type;
  SymInt length;
};

} // namespace

void emitPlain(KernelEmitter &e, ScanOp op, const Index &point,
               const Lanes &lanes) {
  SliceEmitter(e, point, lanes).emit(op);
}

void emitPlain(KernelEmitter &e, SortOp op, const Index &point,
               const Lanes &lanes) {
  SliceEmitter(e, point, lanes).emit(op);
}

void emitPlain(KernelEmitter &e, ScatterOp op, const Index &point,
               const Lanes &lanes) {
  SliceEmitter(e, point, lanes).emit(op);
}

void emitPlain(KernelEmitter &e, SuppressOp op, const Index &point,
               const Lanes &lanes) {
  SliceEmitter(e, point, lanes).emit(op);
}

} // namespace kerf
