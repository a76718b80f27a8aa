// Holds a generator against the evaluator, on random shapes and random legal
// schedules.

#pragma once

#include "test/unit/Models.h"

#include "codegen/host/Program.h"
#include "driver/GuardPages.h"

namespace kerf::test {

class RandomKernels : public ModelTest {
protected:
  /// Also sets `real`, if the trial is of another type.
  virtual Target targetFor(int trial) = 0;

  virtual void forEachWayToRun(function_ref<void()> compare) { compare(); }

  int64_t oneOf(ArrayRef<int64_t> values) {
    return values[random() % values.size()];
  }
  int64_t upTo(int64_t most) { return 1 + int64_t(random() % most); }
  /// Symbolic half of the time.
  SymInt extentUpTo(int64_t most) {
    return random() % 2 ? upTo(most)
                        : SymInt::dimension(formatText("d{}", dimensions++),
                                            {1, upTo(most), most + 1});
  }

  Schedule randomSchedule(const Generator &generator, const Problem &problem) {
    Schedule schedule{generator.name().str()};
    do {
      for (const NamedChoice &choice : generator.choices(problem))
        schedule.choices[choice.name.str()] =
            oneOf(ArrayRef(choice.values).take_front(random() % 2 ? 3 : 99));
    } while (!isLegal(problem, schedule));
    return schedule;
  }

  void check(StringRef name, int trials, function_ref<Tensor()> build) {
    for (int trial = 0; trial < trials && !HasFailure(); ++trial) {
      Target target = targetFor(trial);
      reset();
      Problem problem = problemOf(build(), target);
      ASSERT_TRUE(findGenerator(target, name)->accepts(problem));
      for (const Schedule &suggestion : suggestSchedules(problem))
        EXPECT_TRUE(isLegal(problem, suggestion)) << suggestion.str();
      applySchedule(problem.kernel, problem,
                    randomSchedule(*findGenerator(target, name), problem));
      SCOPED_TRACE(formatText("{}\n{}",
                              problem.kernel.getSchedule().value_or(""),
                              signatureOf(problem.kernel, problem.target)));

      OwningOpRef<ModuleOp> planned = module->clone();
      PendingFile file = link(*planned, target);
      forEachWayToRun([&] {
        auto library = valueOf(Library::open(file.path(), upTo(3)));
        for (int run = 0; run < 3; ++run)
          compareOnce(*library, modelIn(*planned), target);
      });
    }
  }

  void compareOnce(Library &library, func::FuncOp planned,
                   const Target &target) {
    DimensionSizes sizes;
    for (const SymInt &dimension : dimensionsOf(model))
      sizes[dimension.asAtom()->name] =
          std::max(upTo(dimension.range().max), dimension.range().min);
    Call call = valueOf(prepareSampleCall(library, {}, sizes, &context));
    std::memset(call.outputs[0].data(), 0xff, call.outputs[0].byteSize());
    ASSERT_EQ(messageOf(call.run()), "");
    EXPECT_LT(relativeError(call.outputs[0],
                            valueOf(evaluateModel(model, call.inputs))[0]),
              toleranceFor(model, target));
    if (!target.gpu)
      EXPECT_EQ(messageOf(checkWithGuardPages(planned, call)), "");
  }

  Tensor convolution(int64_t groups, int64_t inputs, int64_t outputs,
                     Window window) {
    for (int64_t taps : window.taps) {
      window.before.push_back(oneOf({0, taps}));
      window.after.push_back(window.span(std::ssize(window.after)) - 1);
    }
    Tensor x =
        input({extentUpTo(2), extentUpTo(11), extentUpTo(15), groups * inputs});
    Tensor y = conv(
        x, weight({window.taps[0], window.taps[1], inputs, groups, outputs}),
        window);
    return maximum(y + weight(groups * outputs), -1) + 2;
  }

  Tensor anyConvolution() {
    return convolution(
        oneOf({1, 1, 3}), oneOf({1, 3, 16, 70}), oneOf({1, 8, 21, 50}),
        {{upTo(3), upTo(3)}, {upTo(2), upTo(2)}, {upTo(2), upTo(2)}});
  }

  Tensor attention() {
    SymInt heads = extentUpTo(3), queries = extentUpTo(30),
           keys = extentUpTo(70), depth = oneOf({upTo(20), 64});
    Tensor scores = matmul(input({heads, queries, depth}),
                           moveAxis(input({heads, keys, depth}), 1, 2));
    Tensor p = softmax(
        where(input({queries, keys}, graph.ops.getI1Type()), scores, -INFINITY),
        -1);
    return matmul(where(notEqual(p, p), 0, p),
                  input({heads, keys, oneOf({upTo(40), 64})})) +
           1;
  }

  /// With its heads in groups, and causal in either way.
  Tensor causalAttention() {
    int64_t groups = upTo(2), depth = oneOf({upTo(20), 64});
    SymInt queries = extentUpTo(70), keys = extentUpTo(90);
    AttentionKind kind{.maskable = true,
                       .causal =
                           random() % 2 ? Causality::First : Causality::Last};
    return kerf::attention(
               input({2, groups * upTo(3), queries, depth}),
               input({2, groups, keys, depth}),
               input({2, groups, keys, oneOf({upTo(40), 64})}), kind,
               [](Tensor products) { return widen(products) * 0.5; }) +
           1;
  }

  Tensor reduction(ArrayRef<int64_t> axes) {
    Shape shape{extentUpTo(5), extentUpTo(9),
                random() % 2 ? 8 * upTo(40) : extentUpTo(100)};
    // The builder would fold a reduction of one element away.
    for (int64_t axis : axes)
      shape[axis] = shape[axis] == 1 ? 2 : shape[axis];
    Tensor x = input(shape) * 3;
    int64_t kind = upTo(4);
    return 1 + (kind == 1   ? softmax(x, axes, random() % 2)
                : kind == 2 ? normalize(x, axes, 0.1, random() % 2)
                            : reduce(kind == 3 ? Combiner::Max : Combiner::Sum,
                                     abs(x), axes));
  }

  Tensor product(SymInt rows) {
    if (random() % 2) {
      int64_t depth = oneOf({1, 7, 64, 301, 520});
      return gelu(matmul(input({rows, depth}), weight({depth, upTo(130)}))) + 1;
    }
    auto aligned = [&](int64_t most) {
      return random() % 2 ? 8 * upTo(most / 8) : extentUpTo(most);
    };
    SymInt batch = extentUpTo(3), depth = aligned(200), columns = aligned(96);
    Tensor lhs = random() % 2 ? input({batch, rows, depth})
                              : moveAxis(input({batch, depth, rows}), 1, 2);
    Tensor rhs = random() % 2 ? input({batch, depth, columns})
                              : moveAxis(input({batch, columns, depth}), 1, 2);
    return moveAxis(matmul(random() % 2 ? lhs : abs(lhs), rhs), 1, 2) + 1;
  }

  /// A weight that has all values of `real`, which is a byte.
  Tensor anyBytes(ArrayRef<int64_t> shape) {
    Literal bytes(real, shape);
    std::generate_n(bytes.data(), bytes.byteSize(),
                    [&] { return char(random()); });
    return graph.constant(bytes);
  }

  Tensor productOfBytes(Type lhs) {
    int64_t depth = oneOf({upTo(9), 4 * upTo(80), upTo(300)}),
            columns = upTo(70);
    auto extremes = [&](ArrayRef<SymInt> shape, Type type) {
      return convert(input(shape, f32) * 400, type);
    };
    if (upTo(3) == 1)
      return conv(input({1, extentUpTo(6), 5, depth}, lhs),
                  anyBytes({2, 3, depth, 1, columns}),
                  {{2, 3}, {1, 1}, {1, 1}, {1, oneOf({0, 1})}, {1, 0}});
    return matmul(random() % 2 ? input({extentUpTo(40), depth}, lhs)
                               : extremes({extentUpTo(40), depth}, lhs),
                  random() % 2 ? anyBytes({depth, columns})
                               : extremes({depth, columns}, real));
  }

  /// Rounding loses nothing of its lhs, whose blocks have whole numbers that
  /// reach 127.
  Tensor packedProduct() {
    int64_t bits = oneOf({2, 4, 4, 8}), block = oneOf({16, 32, 32, 128, 512}),
            depth = 70 + upTo(800), columns = 15 + upTo(130),
            blocks = llvm::divideCeilSigned(depth, block),
            strips = llvm::divideCeilSigned(columns, UnpackOp::width);
    Literal words(graph.ops.getI32Type(),
                  {strips, blocks * block * bits / 32, UnpackOp::width});
    std::generate_n(words.data(), words.byteSize(),
                    [&] { return char(random()); });
    Shape parameters{strips, blocks, UnpackOp::width};
    Tensor zeros = random() % 2 ? graph.fill(f32, parameters, 2.0)
                                : weight({strips, blocks, UnpackOp::width});
    Tensor matrix = graph.create<UnpackOp>(
        TensorType::get(f32, {depth, columns}), graph.constant(words).value(),
        weight({strips, blocks, UnpackOp::width}).value(), zeros.value(), bits,
        block, nullptr, /*roundsLhs=*/random() % 4 != 0);
    Tensor isLargest = equal(
        graph.iota({depth}, [](const Index &i) { return mod(i[0], 16); }), 0);
    Tensor x = clamp(round(input({extentUpTo(30), depth}) * 100), -127, 127);
    return matmul(where(isLargest, -127, x), matrix) + 1;
  }

  Tensor serial() {
    SymInt rows = extentUpTo(20), length = extentUpTo(70);
    Tensor x = input({rows, length});
    int64_t kind = upTo(3), axis = upTo(2) - 1;
    if (kind == 1)
      return scan(Combiner::Sum, abs(x), axis) + 1;
    if (kind == 2)
      return argsort(x, axis, min(x.extent(axis), upTo(40)), random() % 2);
    x = input({rows, 2, length});
    Tensor indices = input({rows, 5, length}, graph.ops.getI64Type());
    return scatter(x, indices, input(indices.shape()), 1,
                   random() % 2 ? std::optional(Combiner::Max) : std::nullopt);
  }

  Tensor pooling() {
    Tensor x = input({extentUpTo(2), extentUpTo(9), extentUpTo(70)});
    return pool(Combiner::Max, x, {{3}, {upTo(2)}, {1}, {1}, {1}});
  }

  Tensor movement() {
    SymInt rows = extentUpTo(6);
    Tensor picked = take(input({rows, 2}),
                         input(extentUpTo(20), graph.ops.getI64Type()), 1);
    Tensor joined = concat({picked, input({rows, extentUpTo(40)})}, 1);
    return pad(joined, {1, upTo(9)}, {0, upTo(9)}, scalarAttribute(real, 2));
  }

  int dimensions = 0;
};

/// The vector width and register count vary as between AVX-512, AVX2 and NEON,
/// while the instructions stay this machine's: LLVM splits a vector that is too
/// wide.
class RandomCpuKernels : public RandomKernels {
  Target targetFor(int trial) override {
    Target target = valueOf(Target::forArch("native"));
    target.vectorBytes = 16 << trial % 3;
    target.vectorRegisters = target.vectorBytes == 32 ? 16 : 32;
    return target;
  }
};

} // namespace kerf::test
