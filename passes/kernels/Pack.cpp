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

/// Reorders [..., columns] as [batch..., panels, depth..., panel width], and
/// then a group of the last depth axis, if that is more than one.
class Packing {
public:
  Packing(Operation *anchor, int64_t width, int64_t group)
      : batch(batchAxes(anchor)), width(width), group(group),
        depthAxis(typeOf(anchor->getOperand(1)).getRank() -
                  (isa<ConvOp>(anchor) ? 3 : 2)) {}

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
    SymInt panel = floorDiv(axes.pop_back_val(), width);
    axes[depthAxis] = floorDiv(axes[depthAxis], group);
    return join(select(axes, batch), panel, without(axes, batch), column,
                Index(group > 1, member));
  }

  Axes batch;
  int64_t width, group, depthAxis;
};

struct PackPass : impl::PackPassBase<PackPass> {
  void runOnOperation() override {
    WeightAnalysis weights;
    // Layers that share a weight share its packed form.
    DenseMap<std::tuple<Value, OperationName, int64_t, int64_t>, Value>
        packedForms;
    for (KernelOp kernel : snapshot<KernelOp>(getOperation())) {
      Schedule schedule = Schedule::of(kernel).value_or(Schedule());
      int64_t width = schedule[Schedule::panel],
              group = std::max<int64_t>(schedule[Schedule::group], 1);
      Operation *anchor = kernel.getAnchor();
      if (width <= 0 || !isa_and_present<MatmulOp, ConvOp, WinogradOp>(anchor))
        continue;
      Value operand = anchor->getOperand(1),
            weight = kernel.getOutside(operand);
      if (!weight || !weights.isWeight(weight))
        continue;

      Packing packing(anchor, width, group);
      GraphBuilder outside(kernel), inside(anchor);
      Value &packed = packedForms[{weight, anchor->getName(), width, group}];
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
