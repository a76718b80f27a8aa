// A weight is prepared by the same operations whether or not it is constant.
// Those of a constant stay outside of all kernels, and so are evaluated as the
// library is written. Any others go into a kernel of their own.

#include "ir/Folding.h"
#include "ir/Shorts.h"
#include "ir/Winograd.h"
#include "ir/build/Rounding.h"
#include "ir/evaluate/Evaluator.h"
#include "passes/kernels/Editing.h"

namespace kerf {

#define GEN_PASS_DEF_PREPAREPASS
#include "passes/Passes.h.inc"

namespace {

/// Reorders [..., columns] as [batch..., strips, depth..., width], and
/// then a group of the last depth axis, if that is more than one.
class Strips {
public:
  Strips(ProductOp product, PackingAttr packing)
      : batch(product.getWeightBatchAxes()), width(packing.getWidth()),
        group(packing.getGroup()), depthAxis(product.getWeightDepthAxis()) {}

  Tensor pack(Tensor weight) const {
    Shape padded(weight.shape()), before(weight.rank()), after;
    padded.back() = roundUp(padded.back(), width);
    padded[depthAxis] = roundUp(padded[depthAxis], group);
    for (auto [whole, extent] : llvm::zip(padded, weight.shape()))
      after.push_back(whole - extent);
    weight =
        pad(weight, before, after, scalarAttribute(weight.elementType(), 0));
    return view(weight, arrange(padded, width, group), [&](Index i) {
      SymInt member = group > 1 ? i.pop_back_val() : 0;
      ArrayRef<SymInt> rest = ArrayRef(i).drop_front(batch.size());
      Index from = join(mergeAxes(rest.drop_front().drop_back(),
                                  ArrayRef(i).take_front(batch.size()), batch),
                        rest.front() * width + rest.back());
      from[depthAxis] = from[depthAxis] * group + member;
      return from;
    });
  }

  Tensor unpack(Tensor packed, ArrayRef<SymInt> shape) const {
    return view(packed, shape, [&](const Index &i) {
      return arrange(i, mod(i.back(), width), mod(i[depthAxis], group));
    });
  }

private:
  Index arrange(Index axes, const SymInt &column, const SymInt &member) const {
    SymInt strip = floorDiv(axes.pop_back_val(), width);
    axes[depthAxis] = floorDiv(axes[depthAxis], group);
    return join(select(axes, batch), strip, without(axes, batch), column,
                Index(group > 1, member));
  }

  Axes batch;
  int64_t width, group, depthAxis;
};

//===- Winograd -----------------------------------------------------------===//

/// From the strips of a filter, [1, strips, taps, taps, inputs, width], to
/// those of its transform, [strips, points, points, pieces * inputs, width].
Tensor transformStrips(Tensor strips, Tensor matrix, const WinogradPlan &plan) {
  SymInt count = strips.extent(1), inputs = strips.extent(4),
         width = strips.extent(5), depth = plan.pieces() * inputs;
  Index lastTap =
      plan.tapOf(plan.pieces() - 1, {plan.down.taps - 1, plan.across.taps - 1});
  Tensor padded = pad(widen(strips), Shape(6),
                      {0, 0, lastTap[0] + 1 - strips.extent(2),
                       lastTap[1] + 1 - strips.extent(3), 0, 0},
                      scalarAttribute(matrix.elementType(), 0));
  Tensor pieces = view(
      padded,
      {count, plan.down.taps, plan.across.taps, plan.pieces(), inputs, width},
      [&](const Index &i) {
        return join(0, i[0], plan.tapOf(i[3], {i[1], i[2]}), i[4], i[5]);
      });
  return reshape(
      matmul(matrix, reshape(pieces, {count, plan.taps(), depth * width})),
      {count, plan.down.points(), plan.across.points(), depth, width});
}

Tensor filterMatrix(GraphBuilder &graph, const WinogradPlan &plan) {
  return graph.constant(Literal::from(graph.ops.getF32Type(),
                                      {plan.points(), plan.taps()},
                                      plan.kronecker(&WinogradAxis::filter)));
}

/// Replaces `conv` by one that reads the transformed `strips`.
WinogradOp useWinograd(ConvOp conv, int64_t outputs, Value strips) {
  GraphBuilder graph(conv);
  ArrayRef<SymInt> stored = shapeOf(strips);
  Tensor filter =
      view(graph(strips),
           join(stored.drop_front().drop_back(), shapeOf(conv).back()),
           [&](const Index &i) {
             return join(floorDiv(i.back(), stored.back()),
                         ArrayRef(i).drop_back(), mod(i.back(), stored.back()));
           });
  Tensor result = graph.infer<WinogradOp>(
      conv.getSource(), filter.value(), outputs, conv.getWindow().taps,
      conv.getStrides(), conv.getBefore(), conv.getAfter());
  replace(conv, result);
  return result.value().getDefiningOp<WinogradOp>();
}

//===- Shorts -------------------------------------------------------------===//

/// Has `product` read `weight`, which is outside its kernel, as packed shorts
/// times a scale for each sum along `depthAxes`.
Error roundToShorts(ProductOp product, Tensor weight,
                    ArrayRef<int64_t> depthAxes, PackingAttr packing) {
  int64_t depth = numElements(select(weight.shape(), depthAxes)).constantTerm();
  KERF_TRY(Literal elements, Evaluator().evaluate(weight.value()));
  GraphBuilder &outside = weight.graph();
  RoundedWeight rounded = roundColumns(
      elements, depthAxes, outside.ops.getI16Type(),
      [&](const WeightColumn &column) {
        return std::max(column.length /
                            lengthBeforeRounding(maxColumnLength, depth),
                        column.largest / (INT16_MAX - 1));
      });
  Tensor shorts = outside.constant(rounded.integers),
         scales = outside.constant(rounded.scales);
  Shape after(scales.rank());
  after.back() = mod(-scales.extent(-1), packing.getWidth());
  scales = pad(scales, Shape(scales.rank()), after,
               scalarAttribute(scales.elementType(), 0));

  auto kernel = cast<KernelOp>(product->getParentOp());
  Strips strips(product, packing);
  GraphBuilder inside(product);
  shorts = strips.unpack(inside(addInput(kernel, strips.pack(shorts).value())),
                         weight.shape());
  scales = view(inside(addInput(kernel, scales.value())), weight.shape(),
                [&](Index i) {
                  for (int64_t axis : depthAxes)
                    i[axis] = 0;
                  return i;
                });
  Tensor reals = map(
      {shorts, scales}, scales.elementType(),
      [](OpBuilder &b, Location at, ValueRange x) -> Value {
        return arith::MulFOp::create(
            b, at, arith::SIToFPOp::create(b, at, x[1].getType(), x[0]), x[1]);
      });
  product->setOperand(1, reals.value());
  return Error::success();
}

Error prepareShorts(KernelOp kernel, ProductOp product, PackingAttr packing) {
  GraphBuilder outside(kernel);
  Tensor weight = outside(kernel.getOutside(product.getWeight()));
  if (!packing.getWinograd())
    return roundToShorts(product, weight,
                         axisRange(0, product.getWeightDepthAxis() + 1),
                         packing);
  auto conv = cast<ConvOp>(*product);
  WinogradPlan plan(conv.getWindow(), packing.getWinograd());
  // All columns are one strip until they are rounded.
  Tensor transformed = transformStrips(unsqueeze(squeeze(weight, 3), {0, 1}),
                                       filterMatrix(outside, plan), plan);
  WinogradOp winograd = useWinograd(conv, packing.getWinograd(),
                                    addInput(kernel, transformed.value()));
  winograd->setDiscardableAttrs(conv->getDiscardableAttrDictionary());
  return roundToShorts(winograd, squeeze(transformed, 0),
                       winograd.getWeightDepthAxis(), packing);
}

//===- Constants that something else reads too ----------------------------===//

/// How a value follows from a constant by rearranging, and perhaps narrowing.
struct Origin {
  explicit Origin(Value value) {
    for (Operation *op = value.getDefiningOp(); op;
         op = op->getOperand(0).getDefiningOp()) {
      constant = dyn_cast<ConstantOp>(op);
      if (constant || !(isRearrangement(op) ||
                        beforeNarrowing(op->getResult(0)) != op->getResult(0)))
        break;
      steps.insert(steps.begin(), op);
    }
  }

  ConstantOp constant; // Null if it does not.
  SmallVector<Operation *> steps;
};

/// Copies the operations behind a constant `value`, which may be in another
/// function, to the builder's place.
Value copyConstant(OpBuilder &builder, Value value) {
  IRMapping copies;
  for (Operation *op : producersOf(value))
    builder.clone(*op, copies);
  return copies.lookup(value);
}

class Preparation {
public:
  Error prepare(KernelOp kernel) {
    auto product = dyn_cast_if_present<ProductOp>(kernel.getAnchor());
    PackingAttr packing = kernel.getPackingAttr();
    if (!product || !packing)
      return Error::success();
    SmallVector<Value> sources = inputsBehind(kernel, product.getWeight());
    bool isConstant = llvm::all_of(
        sources, [&](Value source) { return weights.isConstant(source); });
    if (mayMultiplyShorts(product) && packing.getGroup() > 1)
      KERF_CHECK(prepareShorts(kernel, product, packing));
    else if (packing.getWinograd())
      transform(kernel, cast<ConvOp>(*product), packing);
    else if (isConstant)
      packConstants(kernel, product->getOpOperand(1), Strips(product, packing));
    else
      packAtRunTime(kernel, product, Strips(product, packing));
    prune(kernel);
    return Error::success();
  }

  /// Has `kernel` read, from their packed form, the constants that have one. So
  /// a tied embedding is stored once.
  void sharePacked(KernelOp kernel) {
    for (OpOperand &use : kernel.getInputsMutable()) {
      Origin origin(use.get());
      auto found = origin.constant ? packed.find(origin.constant.getValue())
                                   : packed.end();
      // A weight that is packed in another way keeps that, for its product's
      // sake.
      if (found == packed.end() || forms.contains(use.get()))
        continue;
      const Packed &form = found->second;
      Origin theirs(form.weight);
      OpBuilder builder(kernel);
      TensorType type = typeOf(use.get());
      replaceInput(use, copyConstant(builder, form.stored), [&](Tensor stored) {
        Tensor weight = form.strips.unpack(stored, shapeOf(form.weight));
        return relabel(
            view(weight, type.getShape(),
                 [&](Index index) {
                   for (Operation *step : llvm::reverse(origin.steps))
                     index =
                         isa<MapOp>(step) ? index : sourceIndex(step, index);
                   for (Operation *step : theirs.steps)
                     index = resultIndex(step, index).value_or(index);
                   return index;
                 }),
            type.getElementType());
      });
    }
  }

private:
  /// Packs the constants that `use` is, or is a map of: those of a quantised
  /// weight stay as narrow as they are.
  void packConstants(KernelOp kernel, OpOperand &use, const Strips &strips) {
    Value weight = kernel.getOutside(use.get());
    if (auto map = use.get().getDefiningOp<MapOp>())
      for (OpOperand &operand : map->getOpOperands())
        packConstants(kernel, operand, strips);
    if (!weight)
      return;
    GraphBuilder outside(kernel), inside(use.getOwner());
    Value stored = strips.pack(outside(weight)).value();
    forms.insert(stored);
    if (Origin origin(weight); origin.constant && !isSmallEnoughToFold(weight))
      packed.try_emplace(origin.constant.getValue(),
                         Packed{strips, weight, stored});
    use.set(strips.unpack(inside(addInput(kernel, stored)), shapeOf(weight))
                .value());
  }

  void packAtRunTime(KernelOp kernel, ProductOp product, const Strips &strips) {
    ArrayRef<SymInt> shape = shapeOf(product.getWeight());
    Value stored = prepareByKernel(
        product, [&](KernelOp, Tensor weight) { return strips.pack(weight); });
    GraphBuilder inside(product);
    product->setOperand(1, strips.unpack(inside(stored), shape).value());
  }

  void transform(KernelOp kernel, ConvOp conv, PackingAttr packing) {
    Strips strips(conv, packing);
    GraphBuilder outside(kernel);
    int64_t outputs = packing.getWinograd();
    WinogradPlan plan(conv.getWindow(), outputs);
    Tensor matrix = filterMatrix(outside, plan);
    auto transformed = [&](Tensor filter, Tensor by) {
      return transformStrips(strips.pack(filter), by, plan);
    };
    // The transform is in f32, so that of a narrower filter is not stored.
    Value filter = kernel.getOutside(conv.getFilter());
    filter = filter ? beforeNarrowing(filter) : filter;
    if (filter && weights.isConstant(filter) && elementTypeOf(filter).isF32())
      useWinograd(
          conv, outputs,
          addInput(kernel, transformed(outside(filter), matrix).value()));
    else
      useWinograd(conv, outputs,
                  prepareByKernel(conv, [&](KernelOp preparing, Tensor weight) {
                    return transformed(weight, weight.graph()(addInput(
                                                   preparing, matrix.value())));
                  }));
  }

  /// Has a kernel make `form` of the product's weight. Returns that as the
  /// product's own kernel sees it.
  Value prepareByKernel(ProductOp product,
                        function_ref<Tensor(KernelOp, Tensor)> form) {
    Value original = product.getWeight();
    KernelOp preparing = splitOff(product->getOpOperand(1));
    auto input = cast<BlockArgument>(product.getWeight());
    product->setOperand(1, original);
    GraphBuilder graph(&preparing.getBody()->back());
    setYielded(preparing, 0,
               form(preparing, graph(preparing.getYielded().front())).value());
    prune(preparing);
    preparing->setAttr(preparesAttribute, graph.ops.getUnitAttr());
    input.setType(preparing.getResult(0).getType());

    // The steps of an unrolled loop share their weights.
    SmallVector<KernelOp> &alike = preparations[preparing.getOperand(0)];
    const KernelOp *same = llvm::find_if(alike, [&](KernelOp earlier) {
      return llvm::equal(inputsOf(earlier), inputsOf(preparing)) &&
             OperationEquivalence::isRegionEquivalentTo(
                 &earlier.getRegion(), &preparing.getRegion(),
                 OperationEquivalence::IgnoreLocations);
    });
    if (same == alike.end())
      alike.push_back(preparing);
    else
      preparing->replaceAllUsesWith(*same);
    return input;
  }

  /// With each small constant as its elements, which equal ones share.
  static SmallVector<const void *> inputsOf(KernelOp kernel) {
    return llvm::map_to_vector(kernel.getInputs(), [](Value input) {
      auto constant = input.getDefiningOp<ConstantOp>();
      return constant ? constant.getValue().getAsOpaquePointer()
                      : input.getAsOpaquePointer();
    });
  }

  struct Packed {
    Strips strips;
    Value weight, stored;
  };

  WeightAnalysis weights;
  DenseMap<Attribute, Packed> packed; // By the constant's elements.
  DenseSet<Value> forms;              // All that were packed.
  DenseMap<Value, SmallVector<KernelOp>> preparations; // By their first input.
};

struct PreparePass : impl::PreparePassBase<PreparePass> {
  void runOnOperation() override {
    func::FuncOp model = modelIn(getOperation());
    Preparation preparation;
    for (KernelOp kernel : kernelsOf(model)) {
      if (Error error = preparation.prepare(kernel)) {
        kernel.emitError(llvm::toString(std::move(error)));
        return signalPassFailure();
      }
    }
    for (KernelOp kernel : kernelsOf(model))
      preparation.sharePacked(kernel);
    llvm::for_each(functionsOf(model), eraseDeadOperations);
  }
};

} // namespace
} // namespace kerf
