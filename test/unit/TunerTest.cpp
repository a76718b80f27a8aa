#include "test/unit/Models.h"

#include "autotune/Tuner.h"
#include "autotune/measure/TrialSizes.h"

#include "llvm/Object/ObjectFile.h"

namespace kerf::test {
namespace {

class Tuning : public ModelTest {
protected:
  std::string bytesOf(ModuleOp scheduled,
                      function_ref<void(KernelOp)> tamper = {}) {
    return valueOf(mapFile(link(scheduled, target, tamper).path()))
        ->getBuffer()
        .str();
  }

  static Schedule scheduleOf(ModuleOp scheduled) {
    return *Schedule::of(kernelsOf(modelIn(scheduled))[0]);
  }

  /// Makes three trials. All but the default schedule's are `tampered` with.
  void tuneWith(function_ref<std::string(ModuleOp)> tampered) {
    Build build = [&](ModuleOp candidate) {
      return scheduleOf(candidate) == byDefault ? bytesOf(candidate)
                                                : tampered(candidate);
    };
    Runner runner(KERF_BINARY_DIR "/bin/kerf-runner", target.threads);
    valueOf(tuneKernels(
        {"test", model, {problem}, build, build},
        {.seconds = 600,
         .maxTrials = 3,
         .onProgress = [](const TuningReport &) { return Error::success(); }},
        runner, database));
    ASSERT_EQ(messageOf(database.load(task)), "");
  }

  void expectOnlyTheDefaultStands(const char *failure) {
    ASSERT_EQ(task.trials.size(), 3U);
    for (const Trial &trial : task.trials)
      if (trial.schedule != byDefault.str())
        EXPECT_THAT(trial.failure, testing::HasSubstr(failure));
    EXPECT_EQ(task.winner, byDefault.str());
  }

  Target target = valueOf(Target::forArch("native"));
  Problem problem =
      problemOf(matmul(input({20, 30}), weight({30, 40})) + 1, target);
  Schedule byDefault = suggestSchedules(problem).front();
  TaskRecord task = TaskRecord::of(problem, Device::localCpu().name);
  PendingFile file = valueOf(PendingFile::temporary("db"));
  Database database = valueOf(Database::openToWrite(file.path()));
};

TEST_F(Tuning, AWrongResultNeverWins) {
  tuneWith([&](ModuleOp candidate) {
    candidate.walk(
        [&](FillOp fill) { fill.setValueAttr(scalarAttribute(f32, 1.01)); });
    return bytesOf(candidate);
  });
  expectOnlyTheDefaultStands("wrong result");
}

TEST_F(Tuning, ACrashIsRecordedAndTuningGoesOn) {
  tuneWith([&](ModuleOp candidate) {
    // Send the result far beyond the arena.
    return bytesOf(candidate, [&](KernelOp kernel) {
      kernel.setStorageAttr(graph.ops.getArrayAttr(
          StorageAttr::get(&context, StorageKind::Arena, int64_t(1) << 60)));
    });
  });
  expectOnlyTheDefaultStands("crashed");
}

TEST_F(Tuning, AHangIsRecordedAndTuningGoesOn) {
  tuneWith([&](ModuleOp candidate) {
    // Make the start of the kernel jump to itself.
    std::string library = bytesOf(candidate);
    StringRef forever =
        target.isX86() ? StringRef("\xeb\xfe") : StringRef("\0\0\0\x14", 4);
    auto object =
        valueOf(llvm::object::ObjectFile::createObjectFile({library, ""}));
    for (const llvm::object::SymbolRef &symbol : object->symbols()) {
      if (!valueOf(symbol.getName()).starts_with("kernel"))
        continue;
      llvm::object::SectionRef section = *valueOf(symbol.getSection());
      size_t offset = valueOf(section.getContents()).data() - library.data() +
                      valueOf(symbol.getAddress()) - section.getAddress();
      llvm::copy(forever, &library[offset]);
    }
    return library;
  });
  expectOnlyTheDefaultStands("hung");
}

TEST_F(Tuning, AWinnerThatIsSlowerInTheModelIsNotUsed) {
  // By itself the default is made to seem slow, and in the model all others.
  auto slowing = [&](bool slowsDefault) -> Build {
    return [&, slowsDefault](ModuleOp scheduled) {
      if ((scheduleOf(scheduled) == byDefault) == slowsDefault)
        scheduled.walk([&](KernelOp kernel) {
          kernel.setSchedule(plainSchedule(target).str());
        });
      return bytesOf(scheduled);
    };
  };
  Runner runner(KERF_BINARY_DIR "/bin/kerf-runner", target.threads);
  bool hasWon = false;
  auto watch = [&](const TuningReport &report) {
    hasWon |= report.unconfirmed > 0;
    return Error::success();
  };
  valueOf(tuneKernels({"test", model, {problem}, slowing(true), slowing(false)},
                      {.seconds = 600, .maxTrials = 3, .onProgress = watch},
                      runner, database));
  EXPECT_TRUE(hasWon);
  EXPECT_TRUE(valueOf(database.winner(task.key)) == byDefault);
}

class TrialSizes : public ModelTest {
protected:
  SymInt lateSize() {
    return readSize(input({}, graph.ops.getI64Type()), 0, 1000);
  }

  /// The result's shape, in a trial of the model's last kernel.
  Expected<SmallVector<int64_t, 4>> shapeInTrial(Tensor result) {
    finish(result);
    runPasses(*module, createSimplifyPass(), createFusePass());
    KernelOp kernel = kernelsOf(model).back();
    KERF_TRY(DimensionSizes sizes, trialSizesFor(kernel));
    return Evaluator(sizes).resolve(shapeOf(kernel.getResult(0)));
  }
};

TEST_F(TrialSizes, AreTypicalIfThoseFit) {
  SymInt rows = lateSize();
  EXPECT_THAT(valueOf(shapeInTrial(slice(input({1000, 8}), 0, 0, rows) + 1)),
              testing::ElementsAre(rows.typical(), 8));
}

TEST_F(TrialSizes, GiveAnEmptySliceRows) {
  SymInt begin = lateSize(), end = lateSize();
  Tensor rows = slice(input({1000, 8}), 0, begin, max(end - begin, 0));
  EXPECT_GT(valueOf(shapeInTrial(rows + 1)).front(), 1);
}

TEST_F(TrialSizes, KeepASliceWithinItsTensor) {
  EXPECT_THAT(
      valueOf(shapeInTrial(slice(input({10, 8}), 0, 0, lateSize()) + 1)),
      testing::ElementsAre(10, 8));
}

TEST_F(TrialSizes, AreRefusedIfNoneFit) {
  Tensor beyond = slice(input({10, 8}), 0, 10, lateSize());
  EXPECT_THAT(messageOf(shapeInTrial(beyond + 1).takeError()),
              testing::HasSubstr("do not fit together"));
}

using Runners = ModelTest;

// The tuner does this with each candidate that is about to win.
TEST_F(Runners, TimeAGpuLibraryThatHasNotRun) {
  Expected<Device> device = Device::localGpu();
  if (!device)
    GTEST_SKIP() << messageOf(device.takeError()) << "; try scripts/cuda-sim";
  Target target = Target::forGpu(
      valueOf(Gpu::forArchitectures(formatText(
                  "sm_{}", Gpu::architectureFor(device->capability))))
          .front());
  Problem problem = problemOf(input({64}) + 1, target);
  IsolatedKernel isolated = valueOf(IsolatedKernel::of(problem));
  PendingFile file =
      link(*isolated.scheduled(suggestSchedules(problem).front()), target);
  std::string library = valueOf(mapFile(file.path()))->getBuffer().str();

  Runner runner(KERF_BINARY_DIR "/bin/kerf-runner", RunnerOnGpu);
  ASSERT_EQ(messageOf(runner.load(0, library)), "");
  ASSERT_EQ(messageOf(runner.setInputs(isolated.inputs())), "");
  ASSERT_EQ(messageOf(runner.load(1, library)), "");
  EXPECT_THAT(valueOf(runner.time({.rounds = 1})),
              testing::ElementsAre(testing::Gt(0), testing::Gt(0)));
}

TEST_F(Tuning, ARecordAppliesOnlyUnderItsOwnKey) {
  std::string plain = plainSchedule(target).str();
  ASSERT_EQ(messageOf(database.record(task, {plain, 1000})), "");
  ASSERT_EQ(messageOf(database.recordWinner(task, plain)), "");
  Database reopened = valueOf(Database::openToRead(file.path()));
  EXPECT_TRUE(valueOf(reopened.winner(task.key)) == plainSchedule(target));
  std::vector<TuningKey> others(5, task.key);
  others[0].kernel += " ";
  others[1].device += " ";
  ++others[2].threads;
  ++others[3].generator;
  others[4].target += " ";
  for (const TuningKey &other : others)
    EXPECT_FALSE(valueOf(reopened.winner(other)));
}

} // namespace
} // namespace kerf::test
