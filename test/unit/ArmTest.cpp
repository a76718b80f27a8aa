// Arm's rows of the table of instructions, on random kernels under qemu.

#include "test/unit/RandomKernels.h"

#include "autotune/measure/Runner.h"
#include "codegen/cpu/Instructions.h"
#include "ir/evaluate/Evaluator.h"

namespace kerf::test {
namespace {

struct Row {
  const char *instruction, *cpu;
  int64_t group;
};

class Arm : public RandomKernels, public testing::WithParamInterface<Row> {
protected:
  Target targetFor(int) override {
    return valueOf(Target::forArch(GetParam().cpu));
  }

  void checkUnderQemu(StringRef generator, Tensor result) {
    Target target = targetFor(0);
    Problem problem = problemOf(result, target);
    auto anySchedule = [&] {
      return randomSchedule(*findGenerator(target, generator), problem);
    };
    Schedule schedule = anySchedule();
    if (generator != "packed") { // It has no choice of instruction.
      const cpu::Instruction *row = cpu::findInstruction(
          cpu::factorsIn(problem.anchor()), GetParam().group, target);
      ASSERT_TRUE(row && row->name == GetParam().instruction);
      while (schedule.choices["group"] != GetParam().group)
        schedule = anySchedule();
    }
    SCOPED_TRACE(schedule.str() + "\n" + signatureOf(problem.kernel, target));
    applySchedule(problem.kernel, problem, schedule);

    std::vector<Literal> inputs;
    std::string bytes;
    for (Value input : model.getArguments()) {
      inputs.push_back(randomLiteral(typeOf(input), random));
      bytes.append(inputs.back().data(), inputs.back().byteSize());
    }
    Literal expected = valueOf(evaluateModel(model, inputs))[0];
    OwningOpRef<ModuleOp> planned = module->clone();
    auto library = valueOf(mapFile(link(*planned, target).path()));
    ASSERT_EQ(messageOf(runner.load(0, library->getBuffer())), "");
    ASSERT_EQ(messageOf(runner.setInputs(bytes)), "");
    std::string actual = valueOf(runner.run(0));
    ASSERT_EQ(std::ssize(actual), expected.byteSize());
    EXPECT_LE(relativeError(Literal::borrow(expected.elementType(),
                                            expected.shape(), actual.data()),
                            expected),
              real.isFloat() ? toleranceFor(model, target) : 0);
  }

  Runner runner{"qemu-aarch64 -L /usr/aarch64-linux-gnu " +
                    quoteForShell(KERF_BINARY_DIR "/bin/kerf-runner-aarch64"),
                2};
};

TEST_P(Arm, TilesMatchTheEvaluator) {
  if (!valueOf(Target::forArch("native")).isX86())
    GTEST_SKIP() << "it needs the emulator that x86 machines are set up with";
  valueOf(runner.connect());
  bool takesBFloats = StringRef(GetParam().instruction).starts_with("bf");
  real = takesBFloats ? Type(graph.ops.getBF16Type()) : graph.ops.getI8Type();
  for (int trial = 0; trial < 24 && !HasFailure(); ++trial) {
    reset();
    if (!takesBFloats)
      checkUnderQemu("tiled",
                     productOfBytes(graph.ops.getIntegerType(8, false)));
    else if (trial % 3 == 0 && GetParam().group == 2)
      checkUnderQemu("attention", attention());
    else
      checkUnderQemu("tiled",
                     trial % 2 ? anyConvolution() : product(extentUpTo(30)));
  }
  real = f32;
  for (int trial = 0; trial < 12 && GetParam().group == 4 && !takesBFloats;
       ++trial) {
    reset();
    checkUnderQemu("packed", packedProduct());
  }
}

INSTANTIATE_TEST_SUITE_P(Instructions, Arm,
                         testing::Values(Row{"sdot", "neoverse-n1", 4},
                                         Row{"usdot", "neoverse-v1", 4},
                                         Row{"usmmla", "neoverse-v1", 8},
                                         Row{"bfdot", "neoverse-v1", 2},
                                         Row{"bfmmla", "neoverse-v1", 4}),
                         [](const auto &row) { return row.param.instruction; });

} // namespace
} // namespace kerf::test
