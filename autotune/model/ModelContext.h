// What the searches over a whole model share.

#pragma once

#include "autotune/Tuner.h"
#include "autotune/measure/Variants.h"

namespace kerf {

struct ModelContext {
  VariantRace &race;
  Database &database;
  /// That of any record of this run, but for its `kernel`.
  TuningKey key;
  /// Gets what is found. Its `secondsBefore` and `secondsAfter` are kept up.
  TuningReport &report;
  /// To be called after each step. An error stops the tuning.
  std::function<Error()> onProgress;

  /// With its winner and its trials so far.
  Expected<TaskRecord> load(RecordKind kind, StringRef subject,
                            StringRef label) const {
    TaskRecord record{.key = key, .label = label.str(), .kind = kind};
    record.key.kernel = subject;
    KERF_TRY(record.key, database.storedKey(record.key));
    KERF_CHECK(database.load(record));
    return record;
  }

  /// Adds `trial` to `record`, or replaces the one of the same option.
  Error store(TaskRecord &record, Trial trial) const {
    const Trial *earlier = record.find(trial.schedule);
    trial.number = earlier ? earlier->number : std::ssize(record.trials);
    std::erase_if(record.trials, [&](const Trial &other) {
      return other.schedule == trial.schedule;
    });
    return database.record(record, record.trials.emplace_back(trial));
  }

  /// The model takes so many `seconds` before anything is changed.
  void noteStart(double seconds) const {
    if (report.secondsBefore == 0)
      report.secondsBefore = report.secondsAfter = seconds;
  }
};

} // namespace kerf
