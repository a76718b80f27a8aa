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

TEST_F(Generators, Attention) {
  check("attention", 24, [&] { return attention(); });
}

TEST_F(Generators, Rows) {
  check("rows", 36,
        [&] { return reduction(random() % 2 ? Axes{2} : Axes{0, 2}); });
}

TEST_F(Generators, LoopsCompileEveryAnchor) {
  check("loops", 24, [&] { return reduction(upTo(3) - 1); });
  check("loops", 12, [&] { return anyConvolution(); });
  check("loops", 6, [&] { return attention(); });
  check("loops", 12, [&] { return pooling(); });
}

TEST_F(Generators, LoopsMoveElements) {
  check("loops", 24, [&] { return movement(); });
}

TEST_F(Generators, LoopsWorkThroughSlices) {
  check("loops", 30, [&] { return serial(); });
}

TEST_F(Generators, TilesMultiplyBytes) {
  real = graph.ops.getI8Type();
  check("tiled", 12, [&] {
    int64_t depth = upTo(300);
    return matmul(
        input({extentUpTo(40), depth}, graph.ops.getIntegerType(8, false)),
        weight({depth, upTo(70)}));
  });
}

TEST_F(Generators, NarrowFloats) {
  for (Type type : {graph.ops.getF16Type(), graph.ops.getBF16Type()}) {
    real = type;
    check("loops", 3, [&] { return anyConvolution(); });
    check("tiled", 4, [&] { return anyConvolution(); });
    check("loops", 3, [&] { return movement(); });
    check("rows", 3, [&] { return reduction(2); });
  }
}

} // namespace
} // namespace kerf::test
