// What a tuning database holds, and its form as text.

#pragma once

#include "codegen/schedule/Generator.h"

#include "llvm/Support/JSON.h"

namespace kerf {

/// All that a timing depends on. A record applies only under its own key.
struct TuningKey {
  std::string device; // As its runner names it.
  std::string target; // `Target::str`; see `instructionSetOf`.
  int64_t threads = 0;
  int64_t generator = generatorVersion;
  std::string kernel; // Its signature, and what may be assumed of its weights.

  static TuningKey of(const Problem &problem, StringRef device);
  /// Short names for users: of the record, and of the kernel on any device.
  std::string id() const;
  std::string kernelId() const;
  auto operator<=>(const TuningKey &) const = default;
};

/// The part of a key's `target` that must match. The rest is the cache sizes,
/// which only say what default schedules were chosen for. The device's name
/// implies them, and on a hybrid CPU they are those of whichever core asked.
std::string instructionSetOf(StringRef target);

struct Trial {
  std::string schedule;
  /// Either the time, or why the schedule must never be chosen. A task's times
  /// are all on the scale of its default's, so their ratios are the races'.
  int64_t nanoseconds = 0;
  std::string failure;
  /// What the cost model had said.
  int64_t estimate = 0;
  /// Its place in the order of trials, from 0.
  int64_t number = 0;
  /// Of a format or a mix, in billionths; 0 if it was not measured. Only a mix
  /// that was confirmed with its own library has a bound.
  int64_t error = 0, errorBound = 0;

  double seconds() const { return double(nanoseconds) * 1e-9; }
};

/// Both are at least 1, as 0 stands for no measurement.
int64_t nanosecondsOf(double seconds);
int64_t billionthsOf(double error);

/// What a record is of, and so what its trials' `schedule`s are.
enum class RecordKind : uint8_t {
  Kernel,   // Schedules.
  Decision, // The options of a question (ir/Decisions.h).
  // These two hold only for one model's weights and samples.
  Product, // Formats.
  Mixes,   // A format for each product, on the way to an error budget.
};
StringRef nameOf(RecordKind kind);
std::optional<RecordKind> recordKindNamed(StringRef name);

/// A kernel on a device, or something else that is chosen by measuring there.
struct TaskRecord {
  TuningKey key;
  std::string label;
  /// Kernels of one family are alike as far as their sizes are.
  std::string family, sizes;
  /// The schedule to compile with; empty if there is none.
  std::string winner;
  std::vector<Trial> trials;
  RecordKind kind = RecordKind::Kernel;

  static TaskRecord of(const Problem &problem, StringRef device);
  const Trial *find(StringRef schedule) const;
  /// In doublings.
  double distanceTo(const TaskRecord &other) const;
};

/// One use of the tuner.
struct RunRecord {
  std::string started; // In UTC, as ISO 8601.
  std::string model, device;
  int64_t threads = 0, budgetMilliseconds = 0, elapsedMilliseconds = 0,
          trials = 0;
  /// Of the whole model; 0 if the run did not get to time that.
  int64_t nanosecondsBefore = 0, nanosecondsAfter = 0;
};

struct Records {
  std::vector<RunRecord> runs;
  std::vector<TaskRecord> tasks;

  /// A line of JSON for each run, task and trial, in their order.
  std::string text() const;
  /// Refuses the whole text if any line is not right.
  static Expected<Records> parse(StringRef text);
};

/// The one device of `tasks` that is called `name`, or has that in its name.
Expected<std::string> findDevice(ArrayRef<TaskRecord> tasks, StringRef name);

llvm::json::Object describe(const RunRecord &run);
llvm::json::Object describe(const TaskRecord &task); // Without its trials.
llvm::json::Object describe(const Trial &trial);

llvm::json::Array describeAll(const auto &records) {
  llvm::json::Array array;
  for (const auto &record : records)
    array.push_back(describe(record));
  return array;
}

} // namespace kerf
