// The generators for GPUs, on whichever driver there is. scripts/test gives
// them the simulator, which checks each access as well.

#include "test/unit/RandomKernels.h"

#include "autotune/Runner.h"

namespace kerf::test {
namespace {

class CudaGenerators : public RandomKernels {
  void SetUp() override {
    Expected<Device> found = Device::localGpu();
    if (!found)
      GTEST_SKIP() << messageOf(found.takeError()) << "; try scripts/cuda-sim";
    architecture = Gpu::architectureFor(found->capability);
    random.seed(testing::UnitTest::GetInstance()->random_seed() *
                GTEST_FLAG_GET(shuffle));
  }

  Target targetFor(int trial) override {
    Target target = Target::forGpu(
        valueOf(Gpu::forArchitectures(formatText("sm_{}", architecture))));
    Type types[] = {graph.ops.getF16Type(), f32, graph.ops.getBF16Type(), f32};
    real = types[trial % 4];
    target.precision = trial % 4 == 3 ? Precision::TF32 : Precision::F32;
    return target;
  }

  int64_t architecture = 0;
};

TEST_F(CudaGenerators, TiledMatmul) {
  check("tiled", 24, [&] { return product(extentUpTo(150)); });
}

TEST_F(CudaGenerators, TiledConv) {
  check("tiled", 20, [&] { return anyConvolution(); });
}

TEST_F(CudaGenerators, Attention) {
  check("attention", 12, [&] { return attention(); });
}

TEST_F(CudaGenerators, TeamsReduce) {
  check("teams", 24, [&] {
    return reduction(random() % 4 ? Axes{upTo(3) - 1} : Axes{upTo(2) - 1, 2});
  });
}

TEST_F(CudaGenerators, TeamsMultiplyVectors) {
  check("teams", 12, [&] { return product(extentUpTo(4)); });
}

TEST_F(CudaGenerators, ThreadsCompileEveryAnchor) {
  check("threads", 4, [&] { return reduction(upTo(3) - 1); });
  check("threads", 4, [&] { return anyConvolution(); });
  check("threads", 4, [&] {
    return convolution(8 * upTo(5), 1, 1, {{3, 3}, {upTo(2), 1}, {1, 1}});
  });
  check("threads", 2, [&] { return attention(); });
  check("threads", 4, [&] { return pooling(); });
  check("threads", 9, [&] { return serial(); });
  check("threads", 6, [&] { return movement(); });
}

} // namespace
} // namespace kerf::test
