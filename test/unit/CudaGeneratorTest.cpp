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
    // The seed is 0, unless --gtest_shuffle asks for another.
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

TEST_F(CudaGenerators, TiledBytes) {
  check("tiled", 12, [&] {
    Type bytes[] = {graph.ops.getI8Type(), graph.ops.getIntegerType(8, false)};
    real = bytes[random() % 2];
    return productOfBytes(bytes[random() % 2]);
  });
}

TEST_F(CudaGenerators, Unpacking) {
  check("unpacking", 8, [&] {
    real = f32;
    return packedProduct();
  });
}

TEST_F(CudaGenerators, Decoding) {
  check("decoding", 10, [&] {
    int64_t groups = upTo(2), depth = oneOf({upTo(40), 64, 256});
    // Now and then, so many queries that the general form takes them.
    SymInt queries = SymInt::dimension("queries", {1, 1, oneOf({1, 4, 30})}),
           keys = extentUpTo(400);
    return kerf::attention(
               input({2, groups * upTo(3), queries, depth}),
               input({2, groups, keys, depth}),
               input({2, groups, keys, oneOf({upTo(40), depth})}),
               {.maskable = true, .causal = Causality::Last},
               [](Tensor products) { return widen(products) * 0.5; }) +
           1;
  });
}

TEST_F(CudaGenerators, TeamsShareLongSlices) {
  check("teams", 8, [&] {
    SymInt length = SymInt::dimension("length", {1, oneOf({9, 50000}), 70000});
    int64_t axis = upTo(2) - 1, kind = upTo(3);
    Tensor x = input(axis ? Shape{upTo(2), length} : Shape{length, upTo(2)});
    return 1 + (kind == 1   ? softmax(x, axis, /*log=*/true)
                : kind == 2 ? normalize(x, axis, 0.1, random() % 2)
                            : reduce(Combiner::Max, x, axis));
  });
}

TEST_F(CudaGenerators, Scanning) {
  check("scanning", 10, [&] {
    Tensor x =
        input({extentUpTo(3), extentUpTo(oneOf({70, 9000})), oneOf({1, 1, 5})});
    return scan(random() % 2 ? Combiner::Sum : Combiner::Max, abs(x), 1) + 1;
  });
}

/// Narrow keys have many ties.
TEST_F(CudaGenerators, Sorting) {
  check("sorting", 14, [&] {
    Type types[] = {real, real, graph.ops.getI64Type(),
                    graph.ops.getIntegerType(8, false)};
    SymInt length = extentUpTo(oneOf({70, 3000}));
    Tensor x = input({extentUpTo(3), length, upTo(2)}, types[random() % 4]);
    return argsort(x, 1, min(length, oneOf({1, 5, 40, 5000})), random() % 2);
  });
}

TEST_F(CudaGenerators, Scattering) {
  check("scattering", 12, [&] {
    int64_t lists = upTo(3), count = upTo(oneOf({9, 700})),
            row = oneOf({1, 3, 40}), length = 1 + upTo(300);
    Shape updates{lists, count, row};
    int64_t distinct = random() % 2 ? row : 1;
    std::vector<int64_t> numbers(lists * count * distinct);
    for (int64_t &number : numbers)
      number = upTo(2 * length) - length - 1;
    Tensor picks = graph.constant(Literal::from(
        graph.ops.getI64Type(), {lists, count, distinct}, numbers));
    std::optional<Combiner> combiners[] = {std::nullopt, Combiner::Sum,
                                           Combiner::Max};
    return scatter(input({lists, length, row}), broadcastTo(picks, updates),
                   abs(input(updates)), 1, combiners[random() % 3]);
  });
}

TEST_F(CudaGenerators, Suppressing) {
  check("suppressing", 8, [&] {
    Tensor x = input({extentUpTo(2), extentUpTo(600)}, f32);
    Tensor isNear = abs(unsqueeze(x, -1) - unsqueeze(x, -2)) < 0.01;
    Tensor limit = graph.fill(graph.ops.getI64Type(), {},
                              double(oneOf({0, 7, 100, 1000, 1000})));
    return graph.infer<SuppressOp>((x > -0.9).value(), isNear.value(),
                                   limit.value());
  });
}

TEST_F(CudaGenerators, Transposing) {
  check("transposing", 8, [&] {
    SymInt width = SymInt::dimension("width", {1, 9, 20});
    Tensor x = input({extentUpTo(2), 7 + upTo(70), 2 + upTo(6), width, 8});
    return (random() % 2 ? moveAxis(x, 1, 4) : moveAxis(x, 4, 1)) + 1;
  });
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

TEST_F(WarpgroupGenerator, Attends) {
  check("warpgroup_attention", 14, [&] {
    int64_t groups = upTo(2), heads = groups * upTo(2),
            depth = oneOf({8 * upTo(16), 64});
    SymInt queries = extentUpTo(200), keys = extentUpTo(300);
    std::optional<Causality> orders[] = {std::nullopt, Causality::First,
                                         Causality::Last};
    Tensor bias = input({queries, keys}, f32);
    return kerf::attention(
               moveAxis(input({2, queries, heads, depth}), 1, 2),
               input({2, groups, keys, depth}),
               input({2, groups, keys, oneOf({8 * upTo(16), 64})}),
               {.maskable = true, .causal = orders[random() % 3]},
               [&](Tensor products) { return widen(products) * 0.5 + bias; }) +
           1;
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
