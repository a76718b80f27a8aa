// The generators for GPUs, on whichever driver there is. scripts/test gives
// them the simulator, which checks each access, and runs both a kernel's source
// and its PTX.

#include "test/unit/RandomKernels.h"

#include "autotune/measure/Runner.h"

namespace kerf::test {
namespace {

class GpuKernels : public RandomKernels {
protected:
  void SetUp() override {
    Expected<Device> found = Device::localGpu();
    if (!found)
      GTEST_SKIP() << messageOf(found.takeError()) << "; try scripts/cuda-sim";
    capability = found->capability;
    random.seed(testing::UnitTest::GetInstance()->random_seed() *
                GTEST_FLAG_GET(shuffle));
  }

  void forEachWayToRun(function_ref<void()> compare) override {
    compare();
    SCOPED_TRACE("as PTX");
    setenv("KERF_SIM_PTX", "1", /*replace=*/1);
    compare();
    unsetenv("KERF_SIM_PTX");
  }

  int64_t capability = 0;
};

class CudaGenerators : public GpuKernels {
  Target targetFor(int trial) override {
    int64_t architecture = Gpu::architectureFor(capability);
    Target target = Target::forGpu(
        valueOf(Gpu::forArchitectures(formatText("sm_{}", architecture)))
            .front());
    Type types[] = {graph.ops.getF16Type(), f32, graph.ops.getBF16Type(), f32};
    real = types[trial % 4];
    target.precision = trial % 4 == 3 ? Precision::TF32 : Precision::F32;
    return target;
  }
};

TEST_F(CudaGenerators, TiledMatmul) {
  check("tiled", 24, [&] { return product(extentUpTo(150)); });
}

TEST_F(CudaGenerators, TiledConv) {
  check("tiled", 20, [&] { return anyConvolution(); });
}

TEST_F(CudaGenerators, Attention) {
  check("attention", 12, [&] { return attention(); });
  check("attention", 6, [&] { return causalAttention(); });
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

class WarpgroupGenerator : public GpuKernels {
protected:
  void SetUp() override {
    GpuKernels::SetUp();
    if (!IsSkipped() && capability != 90)
      GTEST_SKIP() << "the device is not sm_90";
  }

  Target targetFor(int trial) override {
    real = trial % 3 ? Type(graph.ops.getF16Type()) : graph.ops.getBF16Type();
    return Target::forGpu(valueOf(Gpu::forArchitectures("sm_90a")).front());
  }
};

TEST_F(WarpgroupGenerator, MultipliesByWeights) {
  check("warpgroups", 16, [&] {
    SymInt rows = SymInt::dimension("rows", {1, 4 + upTo(500), 500});
    int64_t depth = 8 * oneOf({1, 8, 33, 65}),
            columns = oneOf({1 + upTo(300), 8 * upTo(40), 256});
    return gelu(matmul(input({rows, depth}), weight({depth, columns})) +
                weight(columns)) +
           input({rows, columns});
  });
}

TEST_F(WarpgroupGenerator, MultipliesViewsOfInputs) {
  check("warpgroups", 12, [&] {
    SymInt batch = extentUpTo(3);
    int64_t rows = 4 + upTo(200), depth = 8 * upTo(40), columns = 8 * upTo(35);
    Tensor lhs = random() % 2 ? input({batch, rows, depth})
                              : moveAxis(input({rows, batch, depth}), 0, 1);
    Tensor rhs = random() % 2 ? input({batch, depth, columns})
                              : moveAxis(input({batch, columns, depth}), 1, 2);
    return moveAxis(matmul(lhs, rhs), upTo(2) - 1, 2) + 1;
  });
}

TEST_F(WarpgroupGenerator, Convolves) {
  check("warpgroups", 20, [&] {
    Window window{{upTo(3), upTo(3)}, {upTo(2), upTo(3)}, {upTo(2), upTo(2)}};
    for (int64_t axis : {0, 1}) {
      window.before.push_back(upTo(window.span(axis) + 1) - 1);
      window.after.push_back(window.span(axis) - 1);
    }
    int64_t inputs = oneOf({8, 64, 72, 136}), outputs = oneOf({8, 21, 64, 200});
    auto side = [&](StringRef name) {
      return SymInt::dimension(name, {1, 6 + upTo(10), 18});
    };
    Tensor y = conv(
        input({extentUpTo(3), side("height"), side("width"), inputs}),
        weight({window.taps[0], window.taps[1], inputs, 1, outputs}), window);
    return maximum(y + weight(outputs), -1) + 2;
  });
}

/// These need no driver.
class CudaDefaults : public ModelTest,
                     public testing::WithParamInterface<const char *> {
protected:
  static Target targetFor(StringRef architectures) {
    return Target::forGpu(
        valueOf(Gpu::forArchitectures(architectures)).front());
  }

  Problem product(Type type, int64_t rows, int64_t depth, int64_t columns) {
    reset();
    real = type;
    return problemOf(matmul(input({rows, depth}), input({depth, columns})),
                     targetFor(GetParam()));
  }
};

TEST_P(CudaDefaults, ALargeProductHasLargeTiles) {
  Schedule schedule =
      suggestSchedules(product(graph.ops.getF16Type(), 4096, 4096, 4096))
          .front();
  EXPECT_GE(schedule.choices["rows"] * schedule.choices["columns"], 128 * 128)
      << schedule.str();
}

TEST_P(CudaDefaults, FitAnyGpuAndAreNoWorseThanThoseForAll) {
  // Rows, depth and columns: cubes, and the products of BERT and of ResNet.
  constexpr int64_t shapes[][3] = {{4096, 4096, 4096}, {1024, 1024, 1024},
                                   {128, 768, 3072},   {4096, 3072, 768},
                                   {3136, 576, 64},    {1568, 4608, 512}};
  for (Type type : {Type(graph.ops.getF16Type()), f32}) {
    for (auto [rows, depth, columns] : shapes) {
      Problem alone = product(type, rows, depth, columns), forAll = alone;
      forAll.target = targetFor("all");
      Schedule own = suggestSchedules(alone).front(),
               common = suggestSchedules(forAll).front();
      SCOPED_TRACE(formatText("{}x{}x{}: {} against {}", rows, depth, columns,
                              own.str(), common.str()));
      EXPECT_TRUE(isLegal(forAll, own));
      CostModel cost = findGenerator(alone.target, "tiled")->costModel(alone);
      EXPECT_LE(cost(own).cycles, cost(common).cycles);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EachArchitecture, CudaDefaults,
                         testing::Values("sm_80", "sm_86", "sm_89", "sm_90",
                                         "sm_100", "sm_120"));

} // namespace
} // namespace kerf::test
