// The generators for CPUs. The vector width and register count vary as between
// AVX-512, AVX2 and NEON, while the instructions stay this machine's: LLVM
// splits a vector that is too wide.

#include "test/unit/RandomKernels.h"

namespace kerf::test {
namespace {

class Generators : public RandomKernels {
  Target targetFor(int trial) override {
    Target target = valueOf(Target::forArch("native"));
    target.vectorBytes = 16 << trial % 3;
    target.vectorRegisters = target.vectorBytes == 32 ? 16 : 32;
    return target;
  }
};

TEST_F(Generators, TiledMatmul) {
  check("tiled", 45, [&] { return product(extentUpTo(70)); });
}

TEST_F(Generators, TiledConv) {
  check("tiled", 45, [&] { return anyConvolution(); });
}

TEST_F(Generators, Winograd) {
  check("winograd", 24, [&] {
    return convolution(1, 15 + upTo(30), 15 + upTo(60),
                       {{3, 3}, {1, 1}, {1, 1}});
  });
}

TEST_F(Generators, Stencil) {
  check("stencil", 30, [&] {
    int64_t group = oneOf({1, 1, 2, 4, 8, 12, 16});
    return convolution(
        3 + upTo(group == 1 ? 30 : 5), group, group,
        {{upTo(3), upTo(5)}, {upTo(2), upTo(2)}, {upTo(2), upTo(2)}});
  });
}

TEST_F(Generators, Transpose) {
  auto extent = [&] {
    return random() % 2 ? 7 + upTo(40)
                        : SymInt::dimension(formatText("d{}", dimensions++),
                                            {1, 20, 40});
  };
  check("transpose", 15, [&] {
    return moveAxis(input({2, extent(), upTo(3), extent()}), 1, -1) + 1;
  });
}

TEST_F(Generators, Attention) {
  check("attention", 24, [&] { return attention(); });
  check("attention", 16, [&] { return causalAttention(); });
}

TEST_F(Generators, Rows) {
  check("rows", 36,
        [&] { return reduction(random() % 2 ? Axes{2} : Axes{0, 2}); });
}

TEST_F(Generators, LoopsCompileEveryAnchor) {
  check("loops", 24, [&] { return reduction(upTo(3) - 1); });
  check("loops", 12, [&] { return anyConvolution(); });
  check("loops", 6, [&] { return attention(); });
  check("loops", 4, [&] { return causalAttention(); });
  check("loops", 12, [&] { return pooling(); });
}

TEST_F(Generators, LoopsMoveElements) {
  check("loops", 24, [&] { return movement(); });
}

TEST_F(Generators, LoopsWorkThroughSlices) {
  check("loops", 30, [&] { return serial(); });
}

TEST_F(Generators, GuardPagesCatchAKernelThatStrays) {
  Target target = valueOf(Target::forArch("native"));
  auto square = [&](int64_t length) {
    reset();
    Tensor x = input(SymInt(length));
    problemOf(x * x, target).kernel.setSchedule(plainSchedule(target).str());
  };
  square(17);
  auto library = valueOf(Library::open(link(*module, target).path(), 1));
  Call call = valueOf(prepareSampleCall(*library, {}, {}, &context));
  ASSERT_EQ(messageOf(call.run()), "");
  EXPECT_EQ(messageOf(checkWithGuardPages(model, call)), "");
  square(16); // Its buffers are now one element short of what the code uses.
  EXPECT_THAT(messageOf(checkWithGuardPages(model, call)),
              testing::HasSubstr("kernel 0 touches memory"));
}

TEST_F(Generators, TilesMultiplyBytes) {
  Type types[] = {graph.ops.getIntegerType(8, false), graph.ops.getI8Type()};
  check("tiled", 45, [&] {
    Type lhs = types[upTo(4) == 1];
    real = types[upTo(4) != 1];
    int64_t depth = oneOf({upTo(9), 4 * upTo(80), upTo(300)}),
            columns = upTo(70);
    auto extremes = [&](ArrayRef<SymInt> shape, Type type) {
      return convert(input(shape, f32) * 400, type);
    };
    if (upTo(3) == 1)
      return conv(input({1, extentUpTo(6), 5, depth}, lhs),
                  weight({2, 3, depth, 1, columns}),
                  {{2, 3}, {1, 1}, {1, 1}, {1, oneOf({0, 1})}, {1, 0}});
    return matmul(random() % 2 ? input({extentUpTo(40), depth}, lhs)
                               : extremes({extentUpTo(40), depth}, lhs),
                  random() % 2 ? weight({depth, columns})
                               : extremes({depth, columns}, real));
  });
}

TEST_F(Generators, NarrowFloats) {
  for (Type type : {graph.ops.getF16Type(), graph.ops.getBF16Type()}) {
    real = type;
    check("loops", 3, [&] { return anyConvolution(); });
    check("tiled", 6, [&] { return anyConvolution(); });
    check("tiled", 8, [&] { return product(extentUpTo(30)); });
    check("winograd", 2,
          [&] { return convolution(1, 20, 24, {{3, 3}, {1, 1}, {1, 1}}); });
    check("stencil", 2,
          [&] { return convolution(20, 1, 1, {{3, 3}, {1, 1}, {1, 1}}); });
    check("attention", 2, [&] { return attention(); });
    check("loops", 3, [&] { return movement(); });
    check("rows", 3, [&] { return reduction(2); });
  }
}

} // namespace
} // namespace kerf::test
