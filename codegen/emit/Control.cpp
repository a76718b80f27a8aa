// Loops, branches, and the lanes of vectors.

#include "codegen/emit/Emitter.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf {

using Values = Emitter::Values;

/// Fewer vectors than this are cheaper written out than looped over.
static constexpr int64_t minVectorLoop = 4;

void Emitter::inBlock(Block *block, function_ref<Values()> body) {
  OpBuilder::InsertionGuard guard(builder);
  size_t outer = known.size();
  block->clear();
  builder.setInsertionPointToEnd(block);
  create<scf::YieldOp>(body());
  known.truncate(outer);
}

Values Emitter::loop(const SymInt &count, ValueRange initial,
                     function_ref<Values(SymInt, ValueRange)> body) {
  if (count.range().max <= 0)
    return initial;
  if (count == 1)
    return body(0, initial);
  Value zero = integer(0), one = integer(1);
  auto op = create<scf::ForOp>(zero, integer(count), one, initial);
  inBlock(op.getBody(), [&] {
    return body(bind(op.getInductionVar(), count), op.getRegionIterArgs());
  });
  return op.getResults();
}

void Emitter::loop(const SymInt &count, function_ref<void(SymInt)> body) {
  loop(count, {},
       [&](const SymInt &i, ValueRange) { return body(i), Values(); });
}

Values Emitter::loops(ArrayRef<SymInt> shape, ValueRange initial,
                      function_ref<Values(const Index &, ValueRange)> body) {
  if (shape.empty())
    return body({}, initial);
  return loops(
      shape.drop_back(), initial, [&](const Index &outer, ValueRange so) {
        return loop(shape.back(), so, [&](const SymInt &i, ValueRange carried) {
          return body(join(outer, i), carried);
        });
      });
}

void Emitter::loops(ArrayRef<SymInt> shape,
                    function_ref<void(const Index &)> body) {
  loops(shape, {},
        [&](const Index &i, ValueRange) { return body(i), Values(); });
}

SymInt Emitter::loopToEnd(const SymInt &count) {
  knownOutsideLoops = std::min(knownOutsideLoops, known.size());
  if (count == 1)
    return 0;
  Value zero = integer(0), one = integer(1);
  auto op = create<scf::ForOp>(zero, integer(count), one);
  builder.setInsertionPoint(op.getBody()->getTerminator());
  return bind(op.getInductionVar(), count);
}

void Emitter::endFunction() {
  builder.setInsertionPointToEnd(&function.front());
  known.truncate(std::min(knownOutsideLoops, known.size()));
  emitEnding();
  create<LLVM::ReturnOp>(ValueRange());
}

Values Emitter::branch(Value condition, TypeRange results,
                       function_ref<Values()> then,
                       function_ref<Values()> otherwise) {
  auto op = create<scf::IfOp>(results, condition, /*withElseRegion=*/true);
  inBlock(op.thenBlock(), then);
  inBlock(op.elseBlock(), otherwise);
  return op.getResults();
}

Values Emitter::repeat(ValueRange initial,
                       function_ref<Values(ValueRange)> body) {
  size_t outer = known.size();
  auto op = create<scf::WhileOp>(
      initial.getTypes(), initial,
      [&](OpBuilder &, Location, ValueRange current) {
        Values next = body(current);
        create<scf::ConditionOp>(next.front(), ArrayRef(next).drop_front());
      },
      [&](OpBuilder &, Location, ValueRange next) {
        create<scf::YieldOp>(next);
      });
  known.truncate(outer);
  return op.getResults();
}

void Emitter::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  branch(
      condition, {}, [&] { return body(), Values(); }, [] { return Values(); });
}

void Emitter::whenLess(const SymInt &a, const SymInt &b,
                       function_ref<void()> body) {
  if (provablyLess(a, b))
    return body();
  if (provablyLessEqual(b, a))
    return;
  Value lhs = integer(a);
  when(create<arith::CmpIOp>(arith::CmpIPredicate::slt, lhs, integer(b)), body);
}

Lanes Emitter::makeLanes(int64_t width, const SymInt &active) {
  if (active.range().max <= 1)
    return {};
  Value numbers =
      constant(indexType == i64 ? builder.getI64VectorAttr(axisRange(0, width))
                                : builder.getI32VectorAttr(llvm::to_vector(
                                      llvm::seq(int32_t(width)))));
  return {width, bind(numbers, active),
          active == width ? Value() : firstLanes(width, active), active};
}

Value Emitter::firstLanes(int64_t width, const SymInt &active) {
  Value numbers = constant(
      builder.getI32VectorAttr(llvm::to_vector(llvm::seq(int32_t(width)))));
  Value limit = resize(integer(active), i32);
  return create<arith::CmpIOp>(arith::CmpIPredicate::slt, numbers,
                               spread(limit, width));
}

void Emitter::vectors(const Span &span, const SymInt &total, int64_t width,
                      function_ref<void(SymInt, const Lanes &)> body) {
  SymInt whole = floorDiv(total, width), rest = mod(total, width);
  SymInt count =
      min(floorDiv(span.size, width), whole - floorDiv(span.first, width));
  auto emitWhole = [&](const SymInt &i) {
    Lanes lanes = makeLanes(width, width);
    body(span.first + i * width + lanes.id, lanes);
  };
  if (count.isConstant() && count.constantTerm() < minVectorLoop)
    llvm::for_each(axisRange(0, count.constantTerm()), emitWhole);
  else
    loop(count, emitWhole);
  whenLess(0, rest, [&] {
    whenLess(total, span.first + span.size, [&] {
      Lanes lanes = makeLanes(width, rest);
      body(whole * width + lanes.id, lanes);
    });
  });
}

void Emitter::vectors(const SymInt &total, int64_t width,
                      function_ref<void(SymInt, const Lanes &)> body) {
  vectors({0, roundUp(total, width)}, total, width, body);
}

Values
Emitter::vectors(const SymInt &total, int64_t width, ValueRange initial,
                 function_ref<Values(SymInt, const Lanes &, ValueRange)> body) {
  SymInt whole = floorDiv(total, width), rest = mod(total, width);
  Values carried = loop(whole, initial, [&](const SymInt &i, ValueRange so) {
    Lanes lanes = makeLanes(width, width);
    return body(i * width + lanes.id, lanes, so);
  });
  return loop(min(rest, 1), carried, [&](const SymInt &, ValueRange so) {
    Lanes lanes = makeLanes(width, rest);
    return body(whole * width + lanes.id, lanes, so);
  });
}

Value Emitter::anyLane(Value condition, const Lanes &lanes) {
  if (widthOf(condition) == 1)
    return condition;
  return create<vector::ReductionOp>(
      vector::CombiningKind::OR, combine<arith::AndIOp>(condition, lanes.mask));
}

Value Emitter::guarded(ArrayRef<Bound> bounds, const Lanes &lanes, Type scalar,
                       function_ref<Value(const Lanes &)> inside,
                       function_ref<Value(const Lanes &)> outside) {
  if (llvm::any_of(bounds, [](const Bound &bound) {
        return provablyLess(bound.index, 0) ||
               provablyLessEqual(bound.extent, bound.index);
      }))
    return outside(lanes);
  Value condition = holds(bounds, lanes);
  if (!condition)
    return inside(lanes);
  Type type = widen(scalar, lanes.width);
  if (widthOf(condition) == 1)
    return branch(
        condition, type,
        [&] { return Values{spread(inside(lanes), lanes.width)}; },
        [&] { return Values{spread(outside(lanes), lanes.width)}; })[0];

  auto where = [&](Value these, function_ref<Value(const Lanes &)> compute) {
    Lanes some{lanes.width, lanes.id,
               combine<arith::AndIOp>(these, lanes.mask)};
    return branch(
        anyLane(these, lanes), type,
        [&] { return Values{spread(compute(some), lanes.width)}; },
        [&] { return Values{constant(builder.getZeroAttr(type))}; })[0];
  };
  Value ifTrue = where(condition, inside);
  Value ifFalse = where(
      create<arith::XOrIOp>(condition, constantLike(condition, 1)), outside);
  return create<arith::SelectOp>(condition, ifTrue, ifFalse);
}

Value Emitter::mostlyInside(ArrayRef<Bound> bounds, const Lanes &lanes,
                            Type scalar,
                            function_ref<Value(const Lanes &)> inside,
                            function_ref<Value(const Lanes &)> outside) {
  auto carefully = [&](const Lanes &these) {
    return guarded(bounds, these, scalar, inside, outside);
  };
  // What is linear holds in all lanes if it does in the first and the last.
  SmallVector<Bound> ends;
  bool varies = false;
  for (const auto &[index, extent] : bounds) {
    if (!context.cpu || lanes.width == 1 || lanes.mask ||
        !laneStride(index, lanes))
      return carefully(lanes);
    varies |= isVarying(index);
    for (int64_t lane : {int64_t(0), lanes.width - 1})
      ends.push_back({index.substitute(lanes.id, lane), extent});
  }
  return varies ? guarded(ends, lanes, scalar, inside, carefully)
                : carefully(lanes);
}

} // namespace kerf
