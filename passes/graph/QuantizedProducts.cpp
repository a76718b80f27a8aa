// Files mark quantised layers only by the dequantising before them. This moves
// that behind each product, where it fuses with the requantising that follows.

#include "ir/build/Packed.h"
#include "ir/build/Quantized.h"
#include "passes/Rewriting.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kerf {

#define GEN_PASS_DEF_QUANTIZEDPRODUCTSPASS
#include "passes/Passes.h.inc"

namespace {

/// The movements from a `kerf.dequantize` to `value`, the last first, and then
/// that op. Empty if there is none.
SmallVector<Operation *> pathToBytes(Value value) {
  SmallVector<Operation *> path;
  for (Operation *op = value.getDefiningOp(); op;
       op = op->getOperand(0).getDefiningOp()) {
    path.push_back(op);
    if (isa<DequantizeOp>(op))
      return path;
    if (!isa<ViewOp, ReshapeOp>(op))
      break;
  }
  return {};
}

/// The bytes that `value` is made from, arranged as it is. The parameters have
/// extent 1 where they do not vary.
std::optional<Quantized> bytesOf(Tensor value) {
  SmallVector<Operation *> path = pathToBytes(value.value());
  if (path.empty())
    return std::nullopt;
  GraphBuilder &graph = value.graph();
  auto source = cast<DequantizeOp>(path.pop_back_val());
  Quantized x{graph(source.getValues()), graph(source.getScale()),
              graph(source.getZero())};
  for (Operation *op : llvm::reverse(path)) {
    ArrayRef<SymInt> shape = shapeOf(op->getResult(0));
    auto moved = [&](Tensor part) {
      return view(part, shape, [&](const Index &index) {
        return cast<MovementOp>(op).getSourceIndex(index);
      });
    };
    x = {isa<ReshapeOp>(op) ? reshape(x.values, shape) : moved(x.values),
         moved(x.scale), moved(x.zero)};
  }
  for (Tensor *parameter : {&x.scale, &x.zero})
    *parameter = withoutRepeats(*parameter, axisRange(0, value.rank()));
  return x;
}

bool isEvenAlong(const Quantized &x, ArrayRef<int64_t> axes) {
  return llvm::all_of(axes, [&](int64_t axis) {
    return x.scale.extent(axis) == 1 && x.zero.extent(axis) == 1;
  });
}

/// The one value of `parameter`, if that is known.
std::optional<double> soleValueOf(Tensor parameter) {
  std::optional<std::vector<double>> known = numElements(parameter.shape()) == 1
                                                 ? knownReals(parameter.value())
                                                 : std::nullopt;
  return known ? std::optional(known->front()) : std::nullopt;
}

/// Whether all elements have one scale and zero point, by which different bytes
/// give different reals in the same order.
bool keepsOrder(const Quantized &x) {
  double scale = soleValueOf(x.scale).value_or(0);
  return scale > 0 && std::isnormal(float(256 * scale)) &&
         numElements(x.zero.shape()) == 1;
}

Tensor rescale(Tensor sums, Tensor first, Tensor second, Type type) {
  return convert(asFloat(sums) * (first * second), type);
}

/// Whether `w` is worth packing as the rhs of `op`, and has no other reader
/// that would need it as it is.
bool suitsPacking(MatmulOp op, const Quantized &w) {
  WeightAnalysis weights;
  return w.values.rank() == 2 && weights.isWidened(op.getRhs()) &&
         scalarTypeOf(elementTypeOf(op)).isF32() && isEvenAlong(w, 0) &&
         provablyLessEqual(UnpackOp::width, w.values.extent(1)) &&
         llvm::all_of(pathToBytes(op.getRhs()),
                      [](Operation *step) { return step->hasOneUse(); });
}

Tensor packColumns(const Quantized &w, Type elementType) {
  constexpr int64_t chunk = 32;
  auto byColumn = [](Tensor x) { return transpose(x, {1, 0}); };
  return unpackCodes(
      byColumn(offsetToUnsigned(w.values, 8)),
      {.bits = 8,
       .block = roundUp(w.values.extent(0), chunk).constantTerm(),
       .scales = byColumn(w.scale),
       .zeros = byColumn(offsetToUnsigned(w.zero, 8))},
      elementType);
}

void multiplyBytes(MatmulOp op) {
  GraphBuilder graph(op);
  std::optional<Quantized> a = bytesOf(graph(op.getLhs())),
                           b = bytesOf(graph(op.getRhs()));
  if (a && b && isEvenAlong(*a, -1) && isEvenAlong(*b, -2) &&
      fitsInt32(a->values.extent(-1)))
    replace(op, rescale(integerMatmul(*a, *b), a->scale, b->scale,
                        elementTypeOf(op)));
  else if (b && suitsPacking(op, *b))
    op.getRhsMutable().set(packColumns(*b, elementTypeOf(op)).value());
}

void multiplyBytes(ConvOp op) {
  GraphBuilder graph(op);
  std::optional<Quantized> x = bytesOf(graph(op.getSource())),
                           w = bytesOf(graph(op.getFilter()));
  ArrayRef<SymInt> filter = shapeOf(op.getFilter()),
                   depth = filter.drop_back(2);
  if (!x || !w || !isEvenAlong(*x, axisRange(0, x->values.rank())) ||
      !isEvenAlong(*w, axisRange(0, std::ssize(depth))) ||
      !fitsInt32(numElements(depth)))
    return;
  Tensor scales = flatten(
      broadcastTo(w->scale, join(Shape(depth.size(), 1), filter.take_back(2))));
  replace(op, rescale(integerConv(*x, *w, op.getWindow()), flatten(x->scale),
                      scales, elementTypeOf(op)));
}

void poolBytes(PoolOp op) {
  GraphBuilder graph(op);
  std::optional<Quantized> x = op.getCombiner() == Combiner::Max
                                   ? bytesOf(graph(op.getSource()))
                                   : std::nullopt;
  if (x && keepsOrder(*x))
    replace(op, dequantize({pool(Combiner::Max, x->values, op.getWindow()),
                            x->scale, x->zero},
                           elementTypeOf(op)));
}

/// Takes a constant operand off `value`, if that is a map of an `Op`. Else
/// gives the `neutral` one.
template <typename Op> double peelConstant(Value &value, double neutral) {
  ValueRange operands = operandsOfMap<Op>(value);
  std::optional<double> constant =
      operands.empty() ? std::nullopt : knownReal(operands[1]);
  if (constant)
    value = operands[0];
  return constant.value_or(neutral);
}

/// Looks for `convert(round(x / scale) + zero)`.
void cancelRequantizing(MapOp op) {
  if (op.getInputs().size() != 1 || !elementTypeOf(op).isInteger(8) ||
      !elementTypeOf(op.getInputs()[0]).isF32())
    return;
  Value rest = op.getInputs()[0];
  double zero = peelConstant<arith::AddFOp>(rest, 0);
  ValueRange rounded = operandsOfMap<math::RoundEvenOp>(rest);
  if (rounded.empty())
    return;
  rest = rounded[0];
  double scale = peelConstant<arith::DivFOp>(rest, 1);
  GraphBuilder graph(op);
  std::optional<Quantized> x = bytesOf(graph(rest));
  if (!x || !keepsOrder(*x) || x->values.type() != op.getType() ||
      soleValueOf(x->scale) != scale || soleValueOf(x->zero) != zero)
    return;
  auto conversion = convert(graph(op.getInputs()[0]), elementTypeOf(op))
                        .value()
                        .getDefiningOp<MapOp>();
  if (conversion && haveSameBody(op, conversion))
    replace(op, x->values);
}

struct QuantizedProductsPass
    : impl::QuantizedProductsPassBase<QuantizedProductsPass> {
  void runOnOperation() override {
    func::FuncOp model = getOperation();
    if (model.getOps<DequantizeOp>().empty())
      return;
    for (Operation *op : snapshot(model))
      llvm::TypeSwitch<Operation *>(op)
          .Case<MatmulOp, ConvOp>([](auto product) { multiplyBytes(product); })
          .Case<PoolOp>(poolBytes)
          .Case<MapOp>(cancelRequantizing);
    eraseDeadOperations(model);
    for (DequantizeOp op : snapshot<DequantizeOp>(model)) {
      GraphBuilder graph(op);
      if (std::optional<Quantized> x = bytesOf(graph(op)))
        replace(op, spellOut(*x, elementTypeOf(op)));
    }
    eraseDeadOperations(model);
  }
};

} // namespace
} // namespace kerf
