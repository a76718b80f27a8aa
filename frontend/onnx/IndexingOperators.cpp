// Operators that take parts of tensors, or join them.

#include "frontend/onnx/Operators.h"

#include "ir/Folding.h"

namespace kerf {
namespace {

/// Exporters write "to the end" as INT64_MAX, which leaves no room to add.
int64_t tame(int64_t number) {
  constexpr int64_t beyondAnyExtent = int64_t(1) << 48;
  return std::clamp(number, -beyondAnyExtent, beyondAnyExtent);
}

/// A slice's bound, counted from the front. It need not be within `extent`.
SymInt resolve(const SymInt &bound, const SymInt &extent) {
  if (std::optional<int64_t> constant = bound.constant();
      constant && tame(*constant) != *constant)
    return *constant < 0 ? -1 : extent;
  return fromFront(bound, extent);
}

/// The positions that a slice takes along one axis.
struct Positions {
  SymInt first, count;
};

/// `first` may be beyond the end, if there are none. The bounds are subtracted
/// before they are clamped, so that `x[p:p+1]` is seen to have at most one.
Positions forwards(const SymInt &start, const SymInt &end, const SymInt &step,
                   const SymInt &extent) {
  SymInt distance = min(end - start, extent - start);
  if (!provablyLessEqual(0, start))
    distance = min(distance, min(end, extent));
  return {max(start, 0), max(ceilDiv(distance, step), 0)};
}

Positions backwards(const SymInt &start, const SymInt &end, const SymInt &step,
                    const SymInt &extent) {
  SymInt first = min(max(start, 0), extent - 1);
  return {first, max(ceilDiv(first - max(end, -1), step), 0)};
}

Tensor sliceAxis(Tensor x, int64_t axis, SymInt start, SymInt end,
                 SymInt step) {
  SymInt extent = x.extent(axis);
  start = resolve(start, extent);
  end = resolve(end, extent);
  step = step.isConstant() ? tame(step.constantTerm()) : step;
  SymInt size = max(step, -step);
  x.graph().require(Relation::Ordered, 1, size, "a slice's step");
  Positions up = forwards(start, end, size, extent),
            down = backwards(start, end, size, extent);
  SymInt descends = provablyLessEqual(step, 0) ? 1 : oneIfPositive(-step);
  return slice(
      x, axis, simplifyByCases(up.first + descends * (down.first - up.first)),
      simplifyByCases(up.count + descends * (down.count - up.count)), step);
}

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
  SymInt extent = n[0].extent(axis), start;
  SymInt share = ceilDiv(extent, count);
  Shape even(std::max<int64_t>(count - 1, 0), share);
  even.push_back(extent - share * (count - 1));
  Shape lengths = n.sizes("split", 1, 13).value_or(even);
  if (std::ssize(lengths) != count)
    return n.graph.fail("{} lengths for {} outputs", lengths.size(), count);
  Outputs parts;
  for (const SymInt &length : lengths) {
    n.graph.require(Relation::Ordered, 0, length, "a part's length");
    parts.push_back(slice(n[0], axis, start, length));
    start += length;
  }
  n.graph.require(Relation::Equal, start, extent, "the sum of the parts");
  return parts;
}

/// Pads `axis` with the tensor's own elements.
Tensor padFromInside(Node &n, Tensor x, StringRef mode, int64_t axis,
                     const SymInt &before, const SymInt &after) {
  if (n.graph.failed() || (before == 0 && after == 0))
    return x;
  Shape shape(x.shape());
  SymInt extent = x.extent(axis), last = extent - 1;
  n.graph.require(Relation::Ordered, 1, extent, "padding");
  shape[axis] += before + after;
  return view(x, shape, [&](Index index) {
    SymInt i = index[axis] - before, phase = mod(i, 2 * last);
    index[axis] = mode == "edge"   ? min(max(i, 0), last)
                  : mode == "wrap" ? mod(i, extent)
                                   : min(phase, 2 * last - phase);
    return index;
  });
}

Tensor importPad(Node &n) {
  Tensor x = n[0];
  StringRef mode = n.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Shape pads = n.sizes("pads", 1, 11).value_or(Shape());
  Axes axes = n.optional(3) ? n.constants(3) : axisRange(0, x.rank());
  if (pads.size() != 2 * axes.size() || x.axes(axes).size() != axes.size())
    return n.graph.fail("{} pads for {} axes", pads.size(), axes.size());
  Tensor value = n.optional(2)
                     ? reshape(n[2], {})
                     : n.graph.fill(x.elementType(), {}, n.real("value", 0));

  // Negative padding crops.
  Shape before(x.rank()), after(x.rank());
  for (auto [position, given] : llvm::enumerate(axes)) {
    int64_t axis = x.axis(given);
    const SymInt &low = pads[position], &high = pads[position + axes.size()];
    SymInt total = x.extent(axis) + low + high;
    SymInt kept = max(x.extent(axis) + min(low, 0) + min(high, 0), 0);
    n.graph.require(Relation::Ordered, 0, total, "cropping");
    x = slice(x, axis, -min(low, 0), kept);
    before[axis] = min(max(low, 0), total);
    after[axis] = total - kept - before[axis];
    if (mode != "constant")
      x = padFromInside(n, x, mode, axis, before[axis], after[axis]);
  }
  if (mode != "constant" || n.graph.failed())
    return x;
  return padWith(x, before, after, value);
}

Tensor importGather(Node &n) {
  int64_t axis = n.integer("axis", 0);
  // One known index is a slice, which every kernel can read in place.
  std::optional<Shape> only =
      n[1].rank() == 0 ? knownIntegers(n[1].value()) : std::nullopt;
  if (!only)
    return take(n[0], n[1], axis);
  SymInt extent = n[0].extent(axis), index = fromFront(only->front(), extent);
  n.graph.require(Relation::Ordered, 0, index, "the index");
  n.graph.require(Relation::Ordered, index + 1, extent, "the index");
  return pick(n[0], axis, index);
}

/// Gathers from the indexed axes flattened into one.
Tensor importGatherND(Node &n) {
  Tensor data = n[0], indices = convert(n[1], n.graph.ops.getI64Type());
  int64_t batch = n.integer("batch_dims", 0);
  int64_t depth = indices.extent(-1).constant().value_or(-1);
  if (batch < 0 || batch >= indices.rank() || depth < 1 ||
      depth > data.rank() - batch)
    return n.graph.fail("indices {} do not fit data {}",
                        toString(indices.shape()), toString(data.shape()));
  for (int64_t axis = 0; axis < batch; ++axis)
    indices = withExtent(indices, axis, data.extent(axis));
  if (n.graph.failed())
    return data;

  ArrayRef<SymInt> indexed = data.shape().take_front(batch + depth);
  return take(reshape(data, join(numElements(indexed),
                                 data.shape().drop_front(batch + depth))),
              flatPositions(indices, indexed, batch), 0);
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
  Tensor diagonal = n.graph.iota({n[0].extent(-2), n[0].extent(-1)},
                                 [](const Index &i) { return i[1] - i[0]; });
  Operand k = n.optional(1) ? Operand(reshape(n[1], {})) : Operand(0.0);
  return where(n.integer("upper", 1) ? diagonal >= k : diagonal <= k, n[0], 0);
}

} // namespace

SymInt fromFront(const SymInt &position, const SymInt &extent) {
  if (provablyLess(position, 0))
    return position + extent;
  return simplifyByCases(position + extent * oneIfPositive(-position));
}

Tensor padWith(Tensor x, ArrayRef<SymInt> before, ArrayRef<SymInt> after,
               Tensor value) {
  if (auto constant = value.value().getDefiningOp<FillOp>())
    return pad(x, before, after, constant.getValue());
  Type i1 = x.graph().ops.getI1Type();
  return where(pad(x.graph().fill(i1, x.shape(), 1.0), before, after,
                   scalarAttribute(i1, 0)),
               pad(x, before, after, scalarAttribute(x.elementType(), 0)),
               value);
}

Tensor flatPositions(Tensor indices, ArrayRef<SymInt> shape, int64_t batch) {
  GraphBuilder &graph = indices.graph();
  indices = convert(indices, graph.ops.getI64Type());
  Tensor position =
      graph.iota(indices.shape().drop_back(), [&](const Index &i) {
        return linearize(ArrayRef(i).take_front(batch),
                         shape.take_front(batch));
      });
  Tensor isValid = graph.fill(graph.ops.getI1Type(), {}, 1.0);
  for (auto [k, size] : llvm::enumerate(shape.drop_front(batch))) {
    Tensor extent = graph.sizes(size, {}),
           index = pick(indices, -1, int64_t(k));
    index = where(index < 0, index + extent, index);
    isValid = isValid & (index >= 0) & (index < extent);
    position = position * extent + index;
  }
  return where(isValid, position, graph.sizes(numElements(shape), {}));
}

void addIndexingOperators(OperatorTable &table) {
  table["Slice"] = importSlice;
  table["Split"] = importSplit;
  table["Concat"] = [](Node &n) {
    return concat(n.inputs(), n.integer("axis"));
  };
  table["Pad"] = importPad;
  table["Gather"] = importGather;
  table["GatherElements"] = [](Node &n) {
    return takeAlongAxis(n[0], n[1], n.integer("axis", 0));
  };
  table["GatherND"] = importGatherND;
  table["CenterCropPad"] = importCenterCropPad;
  table["ReverseSequence"] = importReverseSequence;
  table["Trilu"] = importTrilu;
}

} // namespace kerf
