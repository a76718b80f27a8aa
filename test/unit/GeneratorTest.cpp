// The generators for CPUs.

#include "test/unit/RandomKernels.h"

#include "ir/Shorts.h"

namespace kerf::test {
namespace {

using Generators = RandomCpuKernels;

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

TEST_F(Generators, WinogradInPieces) {
  check("winograd", 36, [&] {
    Window window{{upTo(7), 3 + upTo(6)}, {upTo(2), upTo(3)}, {1, 1}};
    if (random() % 2) {
      std::swap(window.taps[0], window.taps[1]);
      std::swap(window.strides[0], window.strides[1]);
    }
    return convolution(1, 7 + upTo(20), 15 + upTo(30), window);
  });
}

/// Marks the product behind `result`, which is to use F(`outputs`, r) if any.
Tensor inShorts(Tensor result, int64_t outputs = 0) {
  OpBuilder &ops = result.graph().ops;
  for (ProductOp product :
       result.value().getParentBlock()->getOps<ProductOp>()) {
    product->setAttr(shortsAttribute, ops.getUnitAttr());
    product->setAttr(winogradAttribute, ops.getI64IntegerAttr(outputs));
  }
  return result;
}

using Shorts = RandomCpuKernels;

TEST_F(Shorts, Tiled) {
  check("tiled", 24, [&] {
    int64_t depth = upTo(random() % 2 ? 40 : 700);
    return inShorts(
        matmul(input({extentUpTo(70), depth}) * 3, weight({depth, upTo(70)})) +
        1);
  });
  check("tiled", 24, [&] {
    return inShorts(convolution(
        1, oneOf({1, 3, 16, 70}), oneOf({1, 8, 21, 50}),
        {{upTo(3), upTo(3)}, {upTo(2), upTo(2)}, {upTo(2), upTo(2)}}));
  });
}

TEST_F(Shorts, Winograd) {
  check("winograd", 24, [&] {
    Window window{{2 + upTo(3), 2 + upTo(3)}, {upTo(2), 1}, {1, 1}};
    return inShorts(convolution(1, 7 + upTo(40), 15 + upTo(40), window),
                    2 * upTo(3));
  });
}

TEST_F(Generators, Interleave) {
  check("interleave", 18, [&] {
    SymInt width =
        random() % 2 ? 24 + upTo(90) : SymInt::dimension("width", {1, 30, 99});
    int64_t step = upTo(3);
    Tensor planes = pad(input({2, 1 + upTo(12), extentUpTo(3), width}),
                        {0, 0, 1, step * upTo(3)}, {0, 0, 0, step},
                        scalarAttribute(real, 2));
    return 1 + view(planes,
                    {2, planes.extent(2), floorDiv(planes.extent(3), step),
                     planes.extent(1)},
                    [&](const Index &i) {
                      return Index{i[0], i[3], i[1], step * i[2]};
                    });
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

TEST_F(Generators, Planar) {
  auto image = [&](int64_t channels) {
    SymInt width = random() % 2
                       ? 75 + upTo(80)
                       : SymInt::dimension("width", {1, 75 + upTo(80), 200});
    return input({extentUpTo(2), extentUpTo(20), width, channels});
  };
  auto anyWindow = [&] {
    Window window{{upTo(3), upTo(9)}, {upTo(2), upTo(3)}, {upTo(2), upTo(2)}};
    for (int64_t axis : {0, 1}) {
      window.before.push_back(oneOf({0, window.taps[axis] / 2}));
      window.after.push_back(window.span(axis) - 1);
    }
    return window;
  };
  check("planar", 24, [&] {
    Window window = anyWindow();
    int64_t groups = upTo(3), inputs = upTo(3),
            outputs = upTo(random() % 2 ? 4 : 19);
    return conv(image(groups * inputs),
                weight(
                    {window.taps[0], window.taps[1], inputs, groups, outputs}),
                window) +
           weight(groups * outputs);
  });
  check("planar", 12, [&] {
    Tensor y = pool(random() % 2 ? Combiner::Max : Combiner::Sum,
                    image(upTo(5)), anyWindow());
    return maximum(y, -9);
  });
}

TEST_F(Generators, Thin) {
  check("thin", 24, [&] {
    int64_t depth = 15 + upTo(700), many = 15 + upTo(200), kind = upTo(4);
    if (kind == 1)
      return matmul(input({extentUpTo(2), depth}), input({depth, many})) + 1;
    if (kind == 2)
      return matmul(input({2, extentUpTo(2), depth}),
                    moveAxis(input({2, many, depth}), 1, 2));
    return matmul(input({extentUpTo(40), depth}),
                  kind == 3 ? weight({depth, upTo(4)}) : input({depth, 1}));
  });
  check("thin", 12, [&] {
    return convolution(upTo(2), 15 + upTo(60), upTo(4),
                       {{upTo(3), upTo(3)}, {upTo(2), upTo(2)}, {upTo(2), 1}});
  });
}

TEST_F(Generators, Packed) {
  check("packed", 30, [&] { return packedProduct(); });
}

TEST_F(Generators, Decoding) {
  check("decoding", 30, [&] {
    int64_t groups = upTo(2), depth = oneOf({1 + upTo(40), 64});
    SymInt keys = extentUpTo(600);
    AttentionKind kind{.maskable = true};
    if (random() % 2)
      kind.causal = random() % 2 ? Causality::First : Causality::Last;
    auto cache = [&](int64_t width) {
      return random() % 2 ? input({2, groups, keys, width})
                          : moveAxis(input({keys, 2, groups, width}), 0, 2);
    };
    return kerf::attention(input({2, groups * upTo(6), extentUpTo(3), depth}),
                           cache(depth), cache(oneOf({depth, 1 + upTo(150)})),
                           kind,
                           [](Tensor products) { return products * 0.5; }) +
           1;
  });
}

TEST_F(Generators, Sorting) {
  OpBuilder &b = graph.ops;
  Type types[] = {f32,           b.getF16Type(), b.getF64Type(),
                  b.getI8Type(), b.getI64Type(), b.getIntegerType(32, false)};
  check("sorting", 48, [&] {
    int64_t axis = upTo(2) - 1;
    Shape shape{extentUpTo(3), extentUpTo(3)};
    shape[axis] = extentUpTo(oneOf({40, 400, 3000}));
    Tensor x = input(shape, types[upTo(6) - 1]);
    return argsort(x, axis, min(shape[axis], upTo(oneOf({9, 90, 3000}))),
                   random() % 2);
  });
}

TEST_F(Generators, TilesMultiplyDoubles) {
  real = graph.ops.getF64Type();
  check("tiled", 15, [&] { return product(extentUpTo(70)); });
  check("tiled", 15, [&] { return anyConvolution(); });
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
  check("loops", 60, [&] {
    Tensor x = input(
        {extentUpTo(3),
         random() % 2 ? 1 + upTo(150) : SymInt::dimension("n", {2, 100, 150})});
    SymInt length = x.extent(1), last = length - 1;
    int64_t rim = upTo(20), step = upTo(5), kind = upTo(6);
    Shape extents{length + 2 * rim, length + 2 * rim, length + 2 * rim,
                  length * step,    length * step,    ceilDiv(length, step)};
    return 1 + view(x, {x.extent(0), extents[kind - 1]}, [&](const Index &i) {
             SymInt inside = i[1] - rim, phase = mod(inside, 2 * last);
             Index sources{min(max(inside, 0), last),    mod(inside, length),
                           min(phase, 2 * last - phase), mod(i[1], length),
                           floorDiv(i[1], step),         last - i[1] * step};
             return Index{i[0], sources[kind - 1]};
           });
  });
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
    return productOfBytes(lhs);
  });
}

TEST_F(Generators, WinogradMultipliesBytes) {
  Type types[] = {graph.ops.getIntegerType(8, false), graph.ops.getI8Type()};
  check("winograd", 18, [&] {
    real = types[upTo(4) != 1];
    int64_t depth = 7 + upTo(48); // So no sum can pass `maxSmallSum`.
    Tensor y = conv(input({extentUpTo(2), extentUpTo(9), extentUpTo(9), depth},
                          types[upTo(4) == 1]),
                    anyBytes({3, 3, depth, 1, 15 + upTo(60)}),
                    {{3, 3}, {1, 1}, {1, 1}, {1, oneOf({0, 1})}, {1, 2}});
    if (!isUnsigned(real))
      y.value().getDefiningOp()->setAttr(smallSumsAttribute,
                                         graph.ops.getUnitAttr());
    return y;
  });
}

TEST_F(Generators, NarrowFloats) {
  for (Type type : {graph.ops.getF16Type(), graph.ops.getBF16Type()}) {
    real = type;
    check("loops", 3, [&] { return anyConvolution(); });
    check("tiled", 6, [&] { return anyConvolution(); });
    check("tiled", 8, [&] { return product(extentUpTo(30)); });
    check("winograd", 4,
          [&] { return convolution(1, 20, 24, {{3, 3}, {1, 1}, {1, 1}}); });
    check("stencil", 2,
          [&] { return convolution(20, 1, 1, {{3, 3}, {1, 1}, {1, 1}}); });
    check("attention", 8, [&] { return attention(); });
    check("attention", 6, [&] { return causalAttention(); });
    check("loops", 3, [&] { return movement(); });
    check("rows", 3, [&] { return reduction(2); });
  }
}

} // namespace
} // namespace kerf::test
