#include "passes/Rewriting.h"

#include "ir/Schedule.h"

namespace kerf {

#define GEN_PASS_DEF_PACKPASS
#include "passes/Passes.h.inc"

namespace {

/// The axes of `anchor`'s second operand that tell independent products apart.
Axes batchAxes(Operation *anchor) {
  int64_t rank = typeOf(anchor->getOperand(1)).getRank();
  if (isa<ConvOp>(anchor))
    return {rank - 2};
  return isa<MatmulOp>(anchor) ? axisRange(0, rank - 2) : Axes();
}

/// Reorders [..., columns] as [batch..., panels, depth..., panel width].
class Packing {
public:
  Packing(Operation *anchor, int64_t width)
      : batch(batchAxes(anchor)), width(width) {}

  Tensor pack(Tensor weight) const {
    SymInt columns = weight.extent(-1), panels = ceilDiv(columns, width);
    Shape before(weight.rank()), after(weight.rank());
    after.back() = panels * width - columns;
    Tensor padded =
        pad(weight, before, after, scalarAttribute(weight.elementType(), 0));
    return view(
        padded, arrange(weight.shape(), panels, width), [&](const Index &i) {
          ArrayRef<SymInt> rest = ArrayRef(i).drop_front(batch.size());
          return join(mergeAxes(rest.drop_front().drop_back(),
                                ArrayRef(i).take_front(batch.size()), batch),
                      rest.front() * width + rest.back());
        });
  }

  Tensor unpack(Tensor packed, ArrayRef<SymInt> shape) const {
    return view(packed, shape, [&](const Index &i) {
      return arrange(i, floorDiv(i.back(), width), mod(i.back(), width));
    });
  }

private:
  Index arrange(ArrayRef<SymInt> axes, const SymInt &panel,
                const SymInt &within) const {
    return join(select(axes, batch), panel, without(axes.drop_back(), batch),
                within);
  }

  Axes batch;
  int64_t width;
};

struct PackPass : impl::PackPassBase<PackPass> {
  void runOnOperation() override {
    WeightAnalysis weights;
    // Layers that share a weight share its packed form.
    DenseMap<std::tuple<Value, OperationName, int64_t>, Value> packedForms;
    for (KernelOp kernel : snapshot<KernelOp>(getOperation())) {
      int64_t width =
          Schedule::of(kernel).value_or(Schedule())[Schedule::panel];
      Operation *anchor = kernel.getAnchor();
      if (width <= 0 || !isa_and_present<MatmulOp, ConvOp, WinogradOp>(anchor))
        continue;
      Value operand = anchor->getOperand(1),
            weight = kernel.getOutside(operand);
      if (!weight || !weights.isWeight(weight))
        continue;

      Packing packing(anchor, width);
      GraphBuilder outside(kernel), inside(anchor);
      Value &packed = packedForms[{weight, anchor->getName(), width}];
      if (!packed)
        packed = packing.pack(outside(weight)).value();
      anchor->setOperand(
          1, packing.unpack(inside(addInput(kernel, packed)), shapeOf(operand))
                 .value());
      dropUnusedInputs(kernel);
    }
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
