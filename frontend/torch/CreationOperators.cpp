// Tensors that are made from sizes and numbers.

#include "frontend/formulas/Functions.h"
#include "frontend/formulas/Indexing.h"
#include "frontend/formulas/Random.h"
#include "frontend/torch/Operators.h"

#include <numbers>

namespace kerf::torch {
namespace {

Tensor filled(Node &n, Tensor value) {
  n.ignoreOthers();
  return broadcastTo(value, n.shape());
}

Tensor importArange(Node &n) {
  Shape shape = n.shape();
  n.ignore({"end"});
  if (shape.size() != 1)
    return n.graph.fail("a range has one axis");
  auto isWhole = [&](Key key) {
    return !n.has(key) || (n.item(key).number && !n.item(key).number->isReal());
  };
  if (isWhole("start") && isWhole("step")) {
    SymInt start = n.size("start", 0), step = n.size("step", 1);
    return n.graph.iota(shape,
                        [&](const Index &i) { return start + i[0] * step; });
  }
  // A range of integers cuts its start and its step to whole numbers first.
  Type wide = n.type().isFloat() ? Type(n.graph.ops.getF64Type())
                                 : n.graph.ops.getI64Type();
  Tensor steps = coordinates(n.graph, shape, 0, wide);
  steps = n.has("step") ? steps * n.as("step", wide) : steps;
  return n.has("start") ? steps + n.as("start", wide) : steps;
}

/// Each half counts from its own end, so that both ends are exact.
Tensor importLinspace(Node &n) {
  Type real = n.type().isFloat() ? n.computeType() : n.graph.ops.getF64Type();
  SymInt count = n.size("steps");
  auto number = [&](const SymInt &value) {
    return convert(n.graph.sizes(value, {}), real);
  };
  Tensor start = convert(n.factor("start"), real),
         end = convert(n.factor("end"), real);
  Tensor i = coordinates(n.graph, count, 0, real),
         step = (end - start) / number(max(count - 1, 1));
  return where(i < number(max(floorDiv(count, 2), 1)), start + step * i,
               end - step * (number(count - 1) - i));
}

Tensor importEye(Node &n) {
  n.ignoreOthers();
  Shape shape = n.shape();
  if (shape.size() != 2)
    return n.graph.fail("a matrix has two axes");
  return equal(coordinates(n.graph, shape, 0), coordinates(n.graph, shape, 1));
}

/// `heightAt` takes positions from -1 to 1. A periodic window leaves out the
/// last of them.
Tensor window(Node &n, function_ref<Tensor(Tensor)> heightAt) {
  Type f64 = n.graph.ops.getF64Type();
  SymInt count = n.size("window_length");
  SymInt steps = n.flag("periodic", true) ? count : count - 1;
  Tensor position = 2 * coordinates(n.graph, count, 0, f64) /
                        convert(n.graph.sizes(steps, {}), f64) -
                    1;
  return heightAt(where(n.graph.sizes(count, {}) > 1, position, 0));
}

Tensor importHannWindow(Node &n) {
  return window(n, [](Tensor x) {
    return 0.5 + 0.5 * applyReal<math::CosOp>(std::numbers::pi * x);
  });
}

Tensor importKaiserWindow(Node &n) {
  Tensor beta = n.graph.fill(n.graph.ops.getF64Type(), {}, n.real("beta", 12));
  return window(n, [&](Tensor x) {
    return besselI0(beta * sqrt(abs(1 - x * x))) / besselI0(beta);
  });
}

} // namespace

void addCreationOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("zeros zeros_like new_zeros zero empty empty_like new_empty "
            "empty_strided new_empty_strided empty_permuted",
            [](Node &n) { return filled(n, n.graph.fill(n.type(), {}, 0.0)); });
  table.add("ones ones_like new_ones",
            [](Node &n) { return filled(n, n.graph.fill(n.type(), {}, 1.0)); });
  table.add("full full_like new_full",
            [](Node &n) { return filled(n, n.factor("fill_value")); });
  table.add("fill copy", [](Node &n) {
    // A source may have more axes than its target, if their extents are 1.
    Tensor value = n.factor(1);
    int64_t spare = std::max<int64_t>(value.rank() - n.tensor(0).rank(), 0);
    return filled(n, squeeze(value, axisRange(0, spare)));
  });
  table.add("scalar_tensor clone _to_copy prims::convert_element_type",
            [](Node &n) { return n.factor(0); });
  table.add("arange", importArange);
  table.add("linspace", importLinspace);
  table.add("eye", importEye);
  table.add("hann_window", importHannWindow);
  table.add("kaiser_window", importKaiserWindow);
  for (bool keepsUpper : {false, true})
    table.add(keepsUpper ? "triu" : "tril", [keepsUpper](Node &n) {
      return triangleOf(n.tensor(0), n.graph.sizes(n.size("diagonal", 0), {}),
                        keepsUpper);
    });
  table.add("kerf::random_mask", [](Node &n) {
    n.ignore({"size"}); // The declared shape has it.
    Tensor key = n.as("key", n.graph.ops.getI32Type());
    if (key.shape() != ArrayRef<SymInt>(SymInt(2)))
      return n.graph.fail("a key is two integers");
    return randomMask(key, n.shape(), n.real("probability"));
  });
}

} // namespace kerf::torch
