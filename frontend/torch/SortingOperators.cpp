// Sorting and searching.

#include "frontend/formulas/Reductions.h"
#include "frontend/formulas/Search.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

/// The values at the positions that `choose` gives, and those. It works along
/// the last axis; with no `dim` that holds all elements.
Outputs chosen(Node &n, std::optional<int64_t> defaultAxis,
               function_ref<Tensor(Tensor)> choose) {
  Tensor x = defaultAxis ? withAnAxis(n.tensor(0)) : flatten(n.tensor(0));
  int64_t axis = n.integer("dim", defaultAxis.value_or(0));
  Tensor positions = moveAxis(choose(moveAxis(x, axis, -1)), -1, axis);
  return {takeAlongAxis(x, positions, axis), positions};
}

Outputs importSort(Node &n) {
  n.ignore({"stable"}); // It always is.
  return chosen(n, -1, [&](Tensor x) {
    return argsort(x, -1, x.extent(-1), n.flag("descending"));
  });
}

Outputs importMedian(Node &n, bool skipsNaN) {
  if (!n.has("dim") && numElements(n.tensor(0).shape()) == 0)
    return n.graph.fill(n.type(), {}, NAN);
  return chosen(n, n.has("dim") ? std::optional(-1) : std::nullopt,
                [&](Tensor x) { return positionOfMedian(x, skipsNaN); });
}

Tensor importSearch(Node &n, Key sequence) {
  n.ignore({"out_int32"});
  auto [sorted, values] = n.promoted(sequence, "self");
  if (n.has("sorter"))
    sorted = takeAlongAxis(sorted, n.tensor("sorter"), -1, Negatives::Refused);
  bool isRight = n.choice("side", {"left", "right"}) == "right";
  return searchSorted(sorted, values, n.flag("right") || isRight);
}

} // namespace

void addSortingOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("sort", importSort);
  table.add("argsort", [](Node &n) { return importSort(n)[1]; });
  table.add("topk", [](Node &n) {
    n.ignore({"sorted"}); // It always is.
    return chosen(n, -1, [&](Tensor x) {
      return topPositions(x, -1, n.size("k"), n.flag("largest", true));
    });
  });
  table.add("kthvalue", [](Node &n) {
    SymInt k = n.size("k");
    n.graph.require(Relation::Ordered, 1, k, "k");
    return chosen(n, -1, [&](Tensor x) {
      return slice(argsort(x, -1, k, false), -1, k - 1, 1);
    });
  });
  table.add("median", [](Node &n) { return importMedian(n, false); });
  table.add("nanmedian", [](Node &n) { return importMedian(n, true); });
  table.add("mode", [](Node &n) { return chosen(n, -1, positionOfMode); });
  table.add("searchsorted",
            [](Node &n) { return importSearch(n, "sorted_sequence"); });
  table.add("bucketize", [](Node &n) { return importSearch(n, "boundaries"); });
  table.add("isin", [](Node &n) {
    n.ignore({"assume_unique"});
    auto [elements, wanted] = n.promoted(0, 1);
    Tensor found = reduce(Combiner::Max,
                          equal(unsqueeze(elements, -1), flatten(wanted)), -1);
    return found ^ double(n.flag("invert"));
  });
}

} // namespace kerf::torch
