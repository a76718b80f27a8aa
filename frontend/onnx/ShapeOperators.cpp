// Operators that make tensors, or that tell or change a shape.

#include "frontend/formulas/Shapes.h"
#include "frontend/onnx/Operators.h"

#include "ir/Constants.h"

namespace kerf {
namespace {

Item importConstant(Node &n) {
  for (StringRef name : {"value_float", "value_floats", "value_int",
                         "value_ints", "sparse_value"})
    if (n.has(name))
      return n.tensor(name);
  return n.tensor("value");
}

Item importConstantOfShape(Node &n) {
  Item value = n.has("value") ? n.tensor("value")
                              : n.graph.fill(n.graph.ops.getF32Type(), {}, 0.0);
  Tensor scalar = reshape(value.tensor, {});
  Shape shape = n.sizes(0);
  for (const SymInt &extent : shape)
    n.graph.require(Relation::Ordered, 0, extent, "the shape");
  return Item::ofCodes(broadcastTo(scalar, shape), value.coding);
}

Tensor importEyeLike(Node &n) {
  if (n[0].rank() != 2)
    return n.graph.fail("the input is {}, but must be a matrix",
                        toString(n[0].type()));
  Tensor diagonal =
      n.graph.iota(n[0].shape(), [](const Index &i) { return i[1] - i[0]; });
  return convert(equal(diagonal, double(n.integer("k", 0))),
                 n.has("dtype") ? n.elementType("dtype") : n[0].elementType());
}

Tensor importRange(Node &n) {
  n.ignore({"stash_type"});
  Type type = n[0].elementType();
  if (type.isFloat() || !knownIntegers(n[2].value()))
    return rangeOf(n[0], n[1], n[2]);
  Shape start = n.sizes(0), limit = n.sizes(1), delta = n.sizes(2);
  if (start.size() != 1 || limit.size() != 1 || delta.size() != 1 ||
      delta[0] == 0 || delta[0] == INT64_MIN)
    return n.graph.fail(
        "start, limit and delta must be scalars, and delta not 0");
  return convert(integerRange(n.graph, start[0], limit[0], delta[0]), type);
}

Tensor importShape(Node &n) {
  int64_t rank = n[0].rank();
  auto position = [&](int64_t given) {
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  Shape part =
      select(n[0].shape(), axisRange(position(n.integer("start", 0)),
                                     position(n.integer("end", rank))));
  return n.graph.sizes(part, SymInt(std::ssize(part)));
}

/// For a shape that is data, so that any extent may turn out to be 0 or -1.
Shape resolveLateShape(Node &n, Shape shape, bool zeroIsEmpty) {
  SymInt known = 1;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    n.graph.require(Relation::Ordered, -1, extent, "the new shape");
    if (!zeroIsEmpty && int64_t(axis) < n[0].rank())
      extent += n[0].extent(int64_t(axis)) * (1 - min(max(extent, -extent), 1));
    known = nameSize(n.graph, known * max(extent, -extent));
  }
  SymInt inferred = floorDiv(numElements(n[0].shape()), max(known, 1));
  for (SymInt &extent : shape)
    if (!provablyLessEqual(0, extent))
      extent = nameSize(n.graph, max(extent, -extent * inferred));
  return shape;
}

Tensor importReshape(Node &n) {
  bool zeroIsEmpty = n.integer("allowzero", 0);
  Shape shape = n.sizes(1);
  if (!knownIntegers(n[1].value()) && !llvm::is_contained(shape, -1))
    return reshape(n[0], resolveLateShape(n, shape, zeroIsEmpty));
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (extent == 0 && !zeroIsEmpty)
      extent = n[0].extent(int64_t(axis));
  return reshapeInferring(n[0], shape);
}

Tensor importFlatten(Node &n) {
  int64_t axis = n.integer("axis", 1);
  size_t split = axis == n[0].rank() ? axis : n[0].axis(axis);
  return reshape(n[0], {numElements(n[0].shape().take_front(split)),
                        numElements(n[0].shape().drop_front(split))});
}

Tensor importSqueeze(Node &n) {
  if (std::optional<Axes> axes = n.constants("axes", 1, 13))
    return squeeze(n[0], *axes);
  Axes ones;
  for (auto [axis, extent] : llvm::enumerate(n[0].shape())) {
    std::optional<bool> isOne =
        extent == 1 || provablyFails(Relation::Equal, extent, 1) ? extent == 1
                                                                 : n.answer();
    if (isOne.value_or(false))
      ones.push_back(int64_t(axis));
    else if (!isOne &&
             !n.ask(oneIfPositive(extent) - oneIfPositive(extent - 1)))
      n.graph.require(Relation::Ordered, 2, extent, "keeping an axis");
  }
  return squeeze(n[0], ones);
}

Tensor importTranspose(Node &n) {
  Axes reversed = axisRange(0, n[0].rank());
  std::ranges::reverse(reversed);
  return transpose(n[0], n.integers("perm", reversed));
}

/// DepthToSpace, or the reverse.
auto importBlocks(Tensor (*formula)(Tensor, const SymInt &, bool)) {
  return [=](Node &n) {
    int64_t side = n.integer("blocksize");
    if (side < 1)
      return n.graph.fail("blocksize is {}, but must be positive", side);
    return formula(n[0], side, n.choice("mode", {"DCR", "CRD"}) == "DCR");
  };
}

} // namespace

void addShapeOperators(OperatorTable &table) {
  table["Constant"] = importConstant;
  table["ConstantOfShape"] = importConstantOfShape;
  table["EyeLike"] = importEyeLike;
  table["Range"] = importRange;
  table["Shape"] = importShape;
  table["Size"] = [](Node &n) {
    return n.graph.sizes(numElements(n[0].shape()), {});
  };
  table["Reshape"] = importReshape;
  table["Flatten"] = importFlatten;
  table["Squeeze"] = importSqueeze;
  table["Unsqueeze"] = [](Node &n) {
    return unsqueeze(n[0], n.constants("axes", 1, 13).value_or(Axes()));
  };
  table["Transpose"] = importTranspose;
  table["Expand"] = [](Node &n) {
    return broadcastTo(n[0],
                       broadcastShapes(n.graph, n[0].shape(), n.sizes(1)));
  };
  table["Tile"] = [](Node &n) { return repeatAxes(n[0], n.sizes(1)); };
  table["DepthToSpace"] = importBlocks(depthToSpace);
  table["SpaceToDepth"] = importBlocks(spaceToDepth);
}

} // namespace kerf
