#include "test/unit/Models.h"

#include "autotune/Tuner.h"

namespace kerf::test {
namespace {

class Tuning : public ModelTest {
protected:
  std::string bytesOf(ModuleOp scheduled) {
    return valueOf(mapFile(link(scheduled, target).path()))->getBuffer().str();
  }

  /// Tunes until there have been four trials. All but the first are `tampered`
  /// with.
  std::vector<Trial> tuneWith(function_ref<std::string(ModuleOp)> tampered) {
    int built = 0;
    TuningSetup setup{.budgetSeconds = INFINITY,
                      .build =
                          [&](ModuleOp candidate) {
                            return built++ == 0 ? bytesOf(candidate)
                                                : tampered(candidate);
                          },
                      .onProgress = [](const TuningReport &report) -> Error {
                        if (report.trials() == 4)
                          return makeError("enough");
                        return Error::success();
                      }};
    Runner runner(KERF_BINARY_DIR "/bin/kerf-runner", target);
    EXPECT_EQ(
        messageOf(tuneKernels(problem, setup, runner, database).takeError()),
        "enough");
    return valueOf(database.trials(key));
  }

  void expectOnlyTheDefaultStands(const std::vector<Trial> &trials,
                                  const char *failure) {
    Schedule standard = suggestSchedules(problem).front();
    ASSERT_EQ(trials.size(), 4U);
    for (const Trial &trial : trials)
      if (trial.schedule != standard)
        EXPECT_THAT(trial.failure, testing::HasSubstr(failure));
    EXPECT_TRUE(valueOf(database.winner(key)) == standard);
  }

  Target target = valueOf(Target::forArch("native"));
  Problem problem =
      problemOf(matmul(input({20, 30}), weight({30, 40})) + 1, target);
  TuningKey key = TuningKey::of(problem, localDeviceName());
  PendingFile file = valueOf(PendingFile::temporary("db"));
  Database database = valueOf(Database::openToWrite(file.path()));
};

TEST_F(Tuning, AWrongResultNeverWins) {
  auto trials = tuneWith([&](ModuleOp candidate) {
    candidate.walk(
        [&](FillOp fill) { fill.setValueAttr(scalarAttribute(f32, 1.01)); });
    return bytesOf(candidate);
  });
  expectOnlyTheDefaultStands(trials, "wrong result");
}

TEST_F(Tuning, ACrashIsRecordedAndTuningGoesOn) {
  auto trials = tuneWith([&](ModuleOp candidate) {
    // Send the result far beyond the arena.
    candidate.walk([&](KernelOp kernel) {
      kernel.setOffsetAttr(
          SymIntsAttr::get(&context, SymInt(int64_t(1) << 60)));
    });
    return bytesOf(candidate);
  });
  expectOnlyTheDefaultStands(trials, "the runner ended");
}

TEST_F(Tuning, ARecordAppliesOnlyUnderItsOwnKey) {
  ASSERT_EQ(
      messageOf(database.record(key, {plainSchedule(target), 1e-3}, true)), "");
  Database reopened = valueOf(Database::openToRead(file.path()));
  EXPECT_TRUE(valueOf(reopened.winner(key)) == plainSchedule(target));
  std::vector<TuningKey> others(4, key);
  others[0].kernel += " ";
  others[1].device += " ";
  ++others[2].threads;
  ++others[3].generator;
  for (const TuningKey &other : others)
    EXPECT_FALSE(valueOf(reopened.winner(other)));
}

} // namespace
} // namespace kerf::test
