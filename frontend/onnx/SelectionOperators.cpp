// Operators that choose elements by their values. How many they choose is often
// a late size.

#include "frontend/formulas/Reductions.h"
#include "frontend/formulas/Selection.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

Outputs importTopK(Node &n) {
  n.ignore({"sorted"}); // It always is.
  int64_t axis = n.integer("axis", -1);
  SymInt count =
      n.opset < 10 ? n.integer("k") : readSize(n[1], 0, n[0].extent(axis));
  Tensor positions = topPositions(n[0], axis, count, n.integer("largest", 1));
  return {takeAlongAxis(n[0], positions, axis), positions};
}

Tensor importCompress(Node &n) {
  Tensor positions = truePositions(flatten(n[1]));
  return n.has("axis") ? take(n[0], positions, n.integer("axis"))
                       : take(flatten(n[0]), positions, 0);
}

Outputs importUnique(Node &n) {
  UniqueSlices unique =
      uniqueAlong(n.has("axis") ? n[0] : flatten(n[0]), n.integer("axis", 0),
                  n.integer("sorted", 1));
  return {unique.slices, unique.firsts, unique.inverse, unique.counts};
}

Tensor importNonMaxSuppression(Node &n) {
  auto scalar = [&](size_t input) {
    return n.optional(input) ? reshape(n[input], {}) : Tensor();
  };
  auto scalarOrZero = [&](size_t input, Type type) {
    return n.optional(input) ? scalar(input) : n.graph.fill(type, {}, 0.0);
  };
  return nonMaxSuppression(
      n[0], n[1],
      {.count = scalarOrZero(2, n.graph.ops.getI64Type()),
       .overlap = scalarOrZero(3, n[0].elementType()),
       .score = scalar(4),
       .isCentered = n.integer("center_point_box", 0) != 0});
}

} // namespace

void addSelectionOperators(OperatorTable &table) {
  table["TopK"] = importTopK;
  table["NonZero"] = [](Node &n) { return nonZero(n[0]); };
  table["Compress"] = importCompress;
  table["Unique"] = importUnique;
  table["NonMaxSuppression"] = importNonMaxSuppression;
}

} // namespace kerf
