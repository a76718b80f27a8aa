// The CPU's generators for what only training needs.

#include "test/unit/RandomKernels.h"

namespace kerf::test {
namespace {

class GradientGenerators : public RandomCpuKernels {
protected:
  Tensor filterParts(int64_t groups, int64_t inputs, int64_t outputs,
                     const Window &window) {
    SymInt batch = extentUpTo(3);
    Shape source{batch}, gradient{batch};
    SmallVector<int64_t> before;
    for (int64_t axis = 0; axis < window.rank(); ++axis) {
      int64_t most = window.rank() == 3 ? 5 : 13;
      gradient.push_back(extentUpTo(most));
      source.push_back(extentUpTo(most * window.strides[axis] + 4));
      before.push_back(upTo(window.taps[axis]) - 1);
    }
    return graph.infer<FilterGradientOp>(
        input(join(source, groups * inputs)).value(),
        input(join(gradient, groups * outputs)).value(), window.taps,
        window.strides, window.dilations, before, groups, upTo(4));
  }

  Window anyWindow() {
    Window window;
    for (int64_t rank = upTo(3); window.rank() < rank;) {
      window.taps.push_back(upTo(4));
      window.strides.push_back(upTo(2));
      window.dilations.push_back(oneOf({1, 1, 2}));
    }
    return window;
  }

  Tensor anyFilterParts() {
    return filterParts(oneOf({1, 1, 3}), oneOf({1, 3, 16, 37}),
                       oneOf({1, 8, 21, 50}), anyWindow());
  }

  Tensor attentionGradient() {
    SymInt heads = extentUpTo(3), queries = extentUpTo(80),
           keys = extentUpTo(70), depth = oneOf({upTo(20), 64});
    auto rows = [&](const SymInt &count) {
      return input({heads, count, depth}).value();
    };
    Shape scores{heads, queries, keys};
    Tensor bias = where(input(scores, graph.ops.getI1Type()),
                        0.5 * input(scores), -INFINITY);
    return graph.infer<AttentionGradientOp>(
        rows(queries), rows(keys), rows(keys), rows(queries), bias.value(),
        abs(input(scores)).value(), /*causal=*/random() % 2);
  }
};

TEST_F(GradientGenerators, Filters) {
  check("filter_gradient", 30, [&] { return anyFilterParts(); });
  check("loops", 6, [&] { return anyFilterParts(); });
}

TEST_F(GradientGenerators, FiltersByWinograd) {
  check("filter_gradient", 18, [&] {
    return filterParts(1, 15 + upTo(30), 15 + upTo(40),
                       {{3, 3}, {1, 1}, {1, 1}});
  });
}

TEST_F(GradientGenerators, DepthwiseFilters) {
  check("depthwise_gradient", 18,
        [&] { return filterParts(1 + upTo(70), 1, 1, anyWindow()); });
}

TEST_F(GradientGenerators, Attention) {
  check("attention_gradient", 18, [&] { return attentionGradient(); });
}

TEST_F(GradientGenerators, RowsAreScattered) {
  check("scatter", 18, [&] {
    SymInt batch = extentUpTo(2), count = extentUpTo(60), width = upTo(70);
    Tensor indices = input({batch, count, 1}, graph.ops.getI64Type());
    return scatter(input({batch, 1 + upTo(40), width}),
                   broadcastTo(indices, {batch, count, width}),
                   input({batch, count, width}), 1,
                   random() % 2 ? std::optional(Combiner::Sum) : std::nullopt);
  });
}

TEST_F(GradientGenerators, NarrowFloats) {
  real = graph.ops.getBF16Type();
  check("filter_gradient", 6, [&] { return anyFilterParts(); });
  check("depthwise_gradient", 3,
        [&] { return filterParts(20, 1, 1, anyWindow()); });
}

} // namespace
} // namespace kerf::test
