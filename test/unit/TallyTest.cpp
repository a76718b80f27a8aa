// A tally needs each element once, whichever generator computes it.

#include "test/unit/RandomKernels.h"

namespace kerf::test {
namespace {

class Tallies : public RandomCpuKernels {
protected:
  void checkTally(StringRef name, int trials, function_ref<Tensor()> terms) {
    check(name, trials, [&]() -> Tensor {
      return graph.infer<TallyOp>(abs(terms()).value(), random() % 2 == 0);
    });
  }

  Tensor wideImage(int64_t channels) {
    return input({extentUpTo(2), extentUpTo(9), 75 + upTo(80), channels});
  }

  const Window small{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
};

TEST_F(Tallies, Tiled) {
  checkTally("tiled", 9, [&] { return anyConvolution(); });
  checkTally("tiled", 9, [&] {
    return matmul(input({extentUpTo(70), 301}), weight({301, upTo(130)}));
  });
}

TEST_F(Tallies, Winograd) {
  checkTally("winograd", 9, [&] {
    return convolution(1, 15 + upTo(30), 15 + upTo(60),
                       {{3, 3}, {1, 1}, {1, 1}});
  });
}

TEST_F(Tallies, Stencil) {
  checkTally("stencil", 18, [&] {
    int64_t group = oneOf({1, 1, 2, 4, 12});
    return convolution(3 + upTo(group == 1 ? 30 : 5), group, group,
                       {{3, upTo(5)}, {1, upTo(2)}, {1, 1}});
  });
}

TEST_F(Tallies, Planar) {
  checkTally("planar", 18, [&] {
    int64_t groups = upTo(2), inputs = upTo(3);
    return conv(wideImage(groups * inputs),
                weight({3, 3, inputs, groups, upTo(19)}), small);
  });
  checkTally("planar", 3,
             [&] { return pool(Combiner::Sum, wideImage(upTo(5)), small); });
}

TEST_F(Tallies, Thin) {
  checkTally("thin", 6, [&] {
    return matmul(input({extentUpTo(40), 90}), weight({90, upTo(4)}));
  });
  checkTally("thin", 6, [&] {
    return matmul(input({extentUpTo(2), 90}), input({90, 15 + upTo(200)}));
  });
}

TEST_F(Tallies, Packed) {
  checkTally("packed", 6, [&] { return packedProduct(); });
}

TEST_F(Tallies, Rows) {
  checkTally("rows", 9, [&] {
    Tensor x = input({extentUpTo(40), 1 + upTo(100)});
    return random() % 2 ? softmax(x, 1) : normalize(x, 1, 0.1, true);
  });
}

TEST_F(Tallies, Loops) {
  checkTally("loops", 6, [&] { return anyConvolution(); });
  checkTally("loops", 6,
             [&] { return pool(Combiner::Max, wideImage(upTo(40)), small); });
  checkTally("loops", 12, [&] {
    SymInt rows = extentUpTo(40);
    Tensor joined = concat(
        {input({rows, upTo(40)}), moveAxis(input({upTo(40), rows}), 0, 1)}, 1);
    return pad(joined, {1, upTo(9)}, {0, upTo(9)}, scalarAttribute(real, 2));
  });
}

} // namespace
} // namespace kerf::test
