// Operators that take parts of tensors, or join them.

#include "frontend/formulas/Indexing.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

Tensor importSlice(Node &n) {
  Shape starts = n.opset < 10 ? join(n.integers("starts", {})) : n.bounds(1);
  Shape ends = n.opset < 10 ? join(n.integers("ends", {})) : n.bounds(2);
  Axes axes =
      n.constants("axes", 3, 10).value_or(axisRange(0, std::ssize(starts)));
  Shape steps = n.optional(4) ? n.bounds(4) : Shape(starts.size(), 1);
  if (!llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}))
    return n.graph.fail("starts, ends, axes and steps must have one length");
  if (llvm::is_contained(steps, 0))
    return n.graph.fail("a step must not be 0");

  Tensor x = n[0];
  for (auto [start, end, axis, step] : llvm::zip(starts, ends, axes, steps))
    x = sliceAxis(x, axis, start, end, step);
  return x;
}

Outputs importSplit(Node &n) {
  n.ignore({"num_outputs"});
  int64_t axis = n.integer("axis", 0);
  auto count = int64_t(n.outputCount());
  SymInt extent = n[0].extent(axis);
  SymInt share = ceilDiv(extent, count);
  Shape even(std::max<int64_t>(count - 1, 0), share);
  even.push_back(extent - share * (count - 1));
  Shape lengths = n.sizes("split", 1, 13).value_or(even);
  if (std::ssize(lengths) != count)
    return n.graph.fail("{} lengths for {} outputs", lengths.size(), count);
  return splitAxis(n[0], axis, lengths);
}

Tensor importPad(Node &n) {
  Tensor x = n[0];
  using enum PadMode;
  auto mode = n.choice<PadMode>("mode", {{"constant", Constant},
                                         {"reflect", Reflect},
                                         {"edge", Edge},
                                         {"wrap", Wrap}});
  Shape pads = n.sizes("pads", 1, 11).value_or(Shape());
  Axes axes = n.optional(3) ? n.constants(3) : axisRange(0, x.rank());
  if (pads.size() != 2 * axes.size() || x.axes(axes).size() != axes.size())
    return n.graph.fail("{} pads for {} axes", pads.size(), axes.size());
  Tensor value = n.optional(2)
                     ? reshape(n[2], {})
                     : n.graph.fill(x.elementType(), {}, n.real("value", 0));

  Shape before(x.rank()), after(x.rank());
  for (auto [position, axis] : llvm::enumerate(axes)) {
    before[x.axis(axis)] = pads[position];
    after[x.axis(axis)] = pads[position + axes.size()];
  }
  return padOrCrop(x, before, after, mode, value);
}

Tensor importCenterCropPad(Node &n) {
  Tensor x = n[0];
  Shape sizes = n.sizes(1), before(x.rank()), after(x.rank());
  Axes axes = n.integers("axes", axisRange(0, x.rank()));
  if (sizes.size() != axes.size() || x.axes(axes).size() != axes.size())
    return n.graph.fail("{} sizes for {} axes", sizes.size(), axes.size());
  for (auto [given, size] : llvm::zip(axes, sizes)) {
    int64_t axis = x.axis(given);
    SymInt kept = min(x.extent(axis), size);
    n.graph.require(Relation::Ordered, 0, size, "the new size");
    x = slice(x, axis, floorDiv(x.extent(axis) - kept, 2), kept);
    before[axis] = floorDiv(size - kept, 2);
    after[axis] = size - kept - before[axis];
  }
  return pad(x, before, after, scalarAttribute(x.elementType(), 0));
}

Tensor importReverseSequence(Node &n) {
  Tensor x = n[0];
  int64_t time = x.axis(n.integer("time_axis", 0)),
          batch = x.axis(n.integer("batch_axis", 1));
  if (n.graph.failed())
    return x;
  Tensor lengths = reshape(n[1], alongAxis(x.extent(batch), x, batch));
  Tensor i = coordinates(n.graph, x.shape(), time);
  return takeAlongAxis(x, where(i < lengths, lengths - 1 - i, i), time);
}

Tensor importTrilu(Node &n) {
  Operand k = n.optional(1) ? Operand(reshape(n[1], {})) : Operand(0.0);
  return triangleOf(n[0], k, n.integer("upper", 1));
}

} // namespace

void addIndexingOperators(OperatorTable &table) {
  table["Slice"] = importSlice;
  table["Split"] = importSplit;
  table["Concat"] = [](Node &n) {
    return concat(n.inputs(), n.integer("axis"));
  };
  table["Pad"] = importPad;
  table["Gather"] = [](Node &n) {
    return gatherAlong(n[0], n[1], n.integer("axis", 0));
  };
  table["GatherElements"] = [](Node &n) {
    return takeAlongAxis(n[0], n[1], n.integer("axis", 0));
  };
  table["GatherND"] = [](Node &n) {
    return gatherByCoordinates(n[0], n[1], n.integer("batch_dims", 0));
  };
  table["CenterCropPad"] = importCenterCropPad;
  table["ReverseSequence"] = importReverseSequence;
  table["Trilu"] = importTrilu;
}

} // namespace kerf
