// The tuning database: an SQLite file of records. Each change is stored for
// good when it returns, and any number of processes may share the file.

#pragma once

#include "autotune/database/Records.h"
#include "autotune/database/Sqlite.h"

namespace kerf {

class Database {
public:
  /// Creates the file, and its folder, if need be. Migrates an older one.
  static Expected<Database> openToWrite(StringRef path);
  /// A file that does not exist is a database with no records. An older one is
  /// read as it is.
  static Expected<Database> openToRead(StringRef path);
  /// $KERF_DB, or else a file in the user's cache folder.
  static std::string defaultPath();

  /// The key of the record that applies to `wanted`, which may differ from it
  /// in its cache sizes. Of several, it is the most tried one that has a
  /// winner. If there is none, it is `wanted`.
  Expected<TuningKey> storedKey(TuningKey wanted);
  Expected<std::optional<Schedule>> winner(const TuningKey &key);
  /// Fills in the winner and the trials of `task`.
  Error load(TaskRecord &task);
  /// The tasks that have a winner, without their trials.
  Expected<std::vector<TaskRecord>> winners();
  /// Those of them of one `kind` that apply where `key` does, whatever its
  /// `kernel`. Of several for one subject, it is that of `storedKey`.
  Expected<std::vector<TaskRecord>> winnersFor(RecordKind kind,
                                               const TuningKey &key);
  /// Sorted by their keys.
  Expected<Records> everything();

  /// Replaces an earlier trial of the schedule, unless that failed. `run` is
  /// stored in the same transaction, so that its count is right whenever it
  /// ends.
  Error record(const TaskRecord &task, const Trial &trial,
               const std::optional<RunRecord> &run = {});
  /// Does nothing if the schedule has failed, as another process may have seen.
  Error recordWinner(const TaskRecord &task, StringRef schedule);
  Error record(const RunRecord &run);
  /// Keeps the failure, or else the larger error, or else the shorter time, of
  /// a trial that both have; and the faster winner.
  Error merge(const Records &records);
  /// Removes the tasks and the runs that the predicates pick.
  Error remove(function_ref<bool(const TaskRecord &)> isTaskUnwanted,
               function_ref<bool(const RunRecord &)> isRunUnwanted);

private:
  /// Sets `version`, to 0 if the file has no tables. One that is not ours to
  /// use is an error.
  Error checkSchema();
  /// Within a transaction.
  Error migrate();
  Expected<std::vector<TaskRecord>> tasksWhere(StringRef condition);
  Error addTask(const TaskRecord &task);
  Error addTrial(const TuningKey &key, const Trial &trial,
                 StringRef replacesIf);
  Error setWinner(const TuningKey &key, StringRef schedule,
                  StringRef replacesIf);

  Sqlite file; // Not open if there are no records.
  int64_t version = 0;
};

} // namespace kerf
