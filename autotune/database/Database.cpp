#include "autotune/database/Database.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kerf {
namespace {

constexpr int64_t applicationId = 0x4b657266; // "Kerf"
/// A change to the tables raises this, and comes with a migration.
constexpr int64_t schemaVersion = 3;
/// The first that was released. A new file starts as one of these too.
constexpr int64_t firstVersion = 2;

constexpr StringLiteral firstSchema[] = {
    R"(CREATE TABLE tasks (
  id INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  target TEXT NOT NULL,
  threads INTEGER NOT NULL,
  generator_version INTEGER NOT NULL,
  kernel TEXT NOT NULL,
  label TEXT NOT NULL,
  family TEXT NOT NULL,
  sizes TEXT NOT NULL,
  winner TEXT,
  UNIQUE (device, target, threads, generator_version, kernel)))",
    R"(CREATE TABLE trials (
  task INTEGER NOT NULL REFERENCES tasks (id),
  schedule TEXT NOT NULL,
  ns INTEGER,
  failure TEXT,
  estimate_ns INTEGER NOT NULL,
  number INTEGER NOT NULL,
  PRIMARY KEY (task, schedule)))",
    R"(CREATE TABLE runs (
  started TEXT NOT NULL,
  model TEXT NOT NULL,
  device TEXT NOT NULL,
  threads INTEGER NOT NULL,
  budget_ms INTEGER NOT NULL,
  elapsed_ms INTEGER NOT NULL,
  trials INTEGER NOT NULL,
  before_ns INTEGER NOT NULL,
  after_ns INTEGER NOT NULL,
  PRIMARY KEY (started, model, device)))"};

constexpr StringLiteral toVersion3[] = {
    "ALTER TABLE tasks ADD COLUMN kind TEXT NOT NULL DEFAULT 'kernel'",
    "ALTER TABLE trials ADD COLUMN error_ppb INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE trials ADD COLUMN error_bound_ppb INTEGER NOT NULL DEFAULT 0"};

/// In a statement whose parameters come from `withKey`.
constexpr StringLiteral taskOfKey =
    "(SELECT id FROM tasks WHERE device = ?1 AND target = ?2 AND threads = ?3 "
    "AND generator_version = ?4 AND kernel = ?5)";

template <typename... More>
std::vector<Sqlite::Field> withKey(const TuningKey &key, const More &...more) {
  return {key.device,    key.target, key.threads,
          key.generator, key.kernel, more...};
}

int64_t integerIn(StringRef text) {
  int64_t value = 0;
  return llvm::to_integer(text, value, 10) ? value : 0;
}

} // namespace

//===- Opening ------------------------------------------------------------===//

std::string Database::defaultPath() {
  if (const char *given = std::getenv("KERF_DB"); given && *given)
    return given;
  SmallString<128> path;
  llvm::sys::path::cache_directory(path);
  llvm::sys::path::append(path, "kerf", "tuning.db");
  return std::string(path);
}

Expected<Database> Database::openToRead(StringRef path) {
  Database database;
  if (!llvm::sys::fs::exists(path))
    return database;
  KERF_TRY(database.file, Sqlite::open(path, /*creates=*/false));
  KERF_CHECK(database.checkSchema());
  return database.version ? database : Database();
}

Expected<Database> Database::openToWrite(StringRef path) {
  // If this fails, so does opening.
  std::ignore =
      llvm::sys::fs::create_directories(llvm::sys::path::parent_path(path));
  Database database;
  Sqlite &file = database.file;
  KERF_TRY(file, Sqlite::open(path, /*creates=*/true));
  KERF_CHECK(file.transaction([&]() -> Error {
    KERF_CHECK(database.checkSchema());
    if (database.version) { // Writing would spread any damage.
      KERF_TRY(Sqlite::Rows findings, file.query("PRAGMA quick_check(1)"));
      if (findings[0][0] != "ok")
        return makeError("{}: the tuning database is damaged: {}", path,
                         findings[0][0]);
    }
    return database.migrate();
  }));
  return database;
}

Error Database::migrate() {
  if (version == schemaVersion)
    return Error::success();
  if (version == 0) {
    for (StringRef table : firstSchema)
      KERF_CHECK(file.execute(table));
    KERF_CHECK(
        file.execute(formatText("PRAGMA application_id = {}", applicationId)));
  }
  for (StringRef change : toVersion3)
    KERF_CHECK(file.execute(change));
  version = schemaVersion;
  return file.execute(formatText("PRAGMA user_version = {}", version));
}

Error Database::checkSchema() {
  KERF_TRY(
      Sqlite::Rows rows,
      file.query(
          "SELECT application_id, user_version, (SELECT count(*) FROM "
          "sqlite_master) FROM pragma_application_id, pragma_user_version"));
  const std::vector<std::string> &found = rows.front();
  if (llvm::all_of(found, [](StringRef number) { return number == "0"; }))
    return Error::success();
  if (integerIn(found[0]) != applicationId)
    return makeError("{}: this SQLite file is not a tuning database",
                     file.path);
  version = integerIn(found[1]);
  if (version < firstVersion || version > schemaVersion)
    return makeError(
        "{}: the tuning database has version {}, but this Kerf knows {}; use "
        "the Kerf that wrote it, or another --db",
        file.path, found[1], schemaVersion);
  return Error::success();
}

//===- Reading ------------------------------------------------------------===//

Expected<TuningKey> Database::storedKey(TuningKey wanted) {
  KERF_TRY(
      Sqlite::Rows rows,
      file.query("SELECT target FROM tasks WHERE device = ?1 AND "
                 "threads = ?3 AND generator_version = ?4 AND kernel = ?5 "
                 "ORDER BY winner ISNULL, "
                 "(SELECT count(*) FROM trials WHERE task = id) DESC, target",
                 withKey(wanted)));
  auto found = llvm::find_if(rows, [&](const std::vector<std::string> &row) {
    return instructionSetOf(row[0]) == instructionSetOf(wanted.target);
  });
  if (found != rows.end())
    wanted.target = found->front();
  return wanted;
}

Expected<std::optional<Schedule>> Database::winner(const TuningKey &key) {
  KERF_TRY(Sqlite::Rows rows,
           file.query(
               formatText("SELECT winner FROM tasks WHERE id = {}", taskOfKey),
               withKey(key)));
  return rows.empty() ? std::nullopt
                      : llvm::expectedToOptional(Schedule::parse(rows[0][0]));
}

Error Database::load(TaskRecord &task) {
  KERF_TRY(
      Sqlite::Rows rows,
      file.query(
          formatText("SELECT schedule, ns, failure, estimate_ns, number, "
                     "winner, {} FROM trials "
                     "JOIN tasks ON task = id WHERE id = {} ORDER BY schedule",
                     version < 3 ? "0, 0" : "error_ppb, error_bound_ppb",
                     taskOfKey),
          withKey(task.key)));
  task.winner = rows.empty() ? "" : rows[0][5];
  task.trials.clear();
  for (const std::vector<std::string> &row : rows)
    task.trials.push_back({row[0], integerIn(row[1]), row[2], integerIn(row[3]),
                           integerIn(row[4]), integerIn(row[6]),
                           integerIn(row[7])});
  return Error::success();
}

Expected<std::vector<TaskRecord>> Database::tasksWhere(StringRef condition) {
  KERF_TRY(Sqlite::Rows rows,
           file.query(formatText(
               "SELECT device, target, threads, generator_version, kernel, "
               "label, family, "
               "sizes, winner, {} AS kind FROM tasks WHERE {} ORDER BY 1, 2, "
               "3, 4, 5",
               version < 3 ? "'kernel'" : "kind", condition)));
  std::vector<TaskRecord> tasks;
  tasks.reserve(rows.size());
  for (const std::vector<std::string> &row : rows)
    tasks.push_back(
        {{row[0], row[1], integerIn(row[2]), integerIn(row[3]), row[4]},
         row[5],
         row[6],
         row[7],
         row[8],
         {},
         recordKindNamed(row[9]).value_or(RecordKind::Kernel)});
  return tasks;
}

Expected<std::vector<TaskRecord>> Database::winners() {
  return tasksWhere("winner NOTNULL");
}

Expected<std::vector<TaskRecord>> Database::winnersFor(RecordKind kind,
                                                       const TuningKey &key) {
  KERF_TRY(
      std::vector<TaskRecord> all,
      tasksWhere(formatText("winner NOTNULL AND kind = '{}'", nameOf(kind))));
  std::vector<TaskRecord> applying;
  for (const TaskRecord &task : all) {
    TuningKey wanted = key;
    wanted.kernel = task.key.kernel;
    KERF_TRY(TuningKey stored, storedKey(wanted));
    if (stored == task.key)
      applying.push_back(task);
  }
  return applying;
}

Expected<Records> Database::everything() {
  Records records;
  auto read = [&]() -> Error {
    KERF_TRY(records.tasks, tasksWhere("true"));
    for (TaskRecord &task : records.tasks)
      KERF_CHECK(load(task));
    KERF_TRY(Sqlite::Rows rows,
             file.query("SELECT * FROM runs ORDER BY 1, 2, 3"));
    for (const std::vector<std::string> &row : rows)
      records.runs.push_back({row[0], row[1], row[2], integerIn(row[3]),
                              integerIn(row[4]), integerIn(row[5]),
                              integerIn(row[6]), integerIn(row[7]),
                              integerIn(row[8])});
    return Error::success();
  };
  KERF_CHECK(file.transaction(read, /*reads=*/true));
  return records;
}

//===- Writing ------------------------------------------------------------===//

Error Database::addTask(const TaskRecord &task) {
  return file.execute("INSERT OR IGNORE INTO tasks VALUES (NULL, ?, ?, ?, ?, "
                      "?, ?, ?, ?, NULL, ?)",
                      withKey(task.key, task.label, task.family, task.sizes,
                              nameOf(task.kind).str()));
}

Error Database::addTrial(const TuningKey &key, const Trial &trial,
                         StringRef replacesIf) {
  KERF_CHECK(file.execute(
      formatText(
          "INSERT INTO trials VALUES ({}, ?6, nullif(?7, 0), nullif(?8, ''), "
          "?9, ?10, ?11, ?12) "
          "ON CONFLICT DO UPDATE SET (ns, failure, estimate_ns, number, "
          "error_ppb, error_bound_ppb) = "
          "(excluded.ns, excluded.failure, ?9, ?10, ?11, ?12) "
          "WHERE failure ISNULL AND (excluded.failure NOTNULL OR {})",
          taskOfKey, replacesIf),
      withKey(key, trial.schedule, trial.nanoseconds, trial.failure,
              trial.estimate, trial.number, trial.error, trial.errorBound)));
  if (trial.failure.empty())
    return Error::success();
  return file.execute(
      formatText("UPDATE tasks SET winner = NULL WHERE id = {} AND winner = ?6",
                 taskOfKey),
      withKey(key, trial.schedule));
}

Error Database::setWinner(const TuningKey &key, StringRef schedule,
                          StringRef replacesIf) {
  return file.execute(formatText("UPDATE tasks SET winner = ?6 WHERE id = {} "
                                 "AND EXISTS (SELECT 1 FROM trials "
                                 "WHERE task = id AND schedule = ?6 AND "
                                 "failure ISNULL AND (winner ISNULL OR {}))",
                                 taskOfKey, replacesIf),
                      withKey(key, schedule.str()));
}

Error Database::record(const TaskRecord &task, const Trial &trial,
                       const std::optional<RunRecord> &run) {
  return file.transaction([&]() -> Error {
    KERF_CHECK(addTask(task));
    KERF_CHECK(addTrial(task.key, trial, "true"));
    return run ? record(*run) : Error::success();
  });
}

Error Database::recordWinner(const TaskRecord &task, StringRef schedule) {
  return setWinner(task.key, schedule, "true");
}

Error Database::record(const RunRecord &run) {
  return file.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON "
                      "CONFLICT DO UPDATE "
                      "SET (elapsed_ms, trials, before_ns, after_ns) = (?6, "
                      "?7, ?8, ?9) WHERE elapsed_ms <= ?6",
                      {run.started, run.model, run.device, run.threads,
                       run.budgetMilliseconds, run.elapsedMilliseconds,
                       run.trials, run.nanosecondsBefore,
                       run.nanosecondsAfter});
}

Error Database::merge(const Records &records) {
  return file.transaction([&]() -> Error {
    for (const RunRecord &run : records.runs)
      KERF_CHECK(record(run));
    for (const TaskRecord &task : records.tasks) {
      KERF_CHECK(addTask(task));
      for (const Trial &trial : task.trials)
        KERF_CHECK(addTrial(
            task.key, trial,
            "(-?12, -?11, ?7, ?9, ?10) < (-error_bound_ppb, -error_ppb, "
            "ns, estimate_ns, number)"));
      KERF_CHECK(setWinner(task.key, task.winner,
                           "(ns, schedule) < (SELECT ns, schedule FROM trials "
                           "WHERE task = id AND schedule = winner)"));
    }
    return Error::success();
  });
}

Error Database::remove(function_ref<bool(const TaskRecord &)> isTaskUnwanted,
                       function_ref<bool(const RunRecord &)> isRunUnwanted) {
  KERF_TRY(Records records, everything());
  KERF_CHECK(file.transaction([&]() -> Error {
    for (const TaskRecord &task :
         llvm::make_filter_range(records.tasks, isTaskUnwanted)) {
      KERF_CHECK(file.execute(
          formatText("DELETE FROM trials WHERE task = {}", taskOfKey),
          withKey(task.key)));
      KERF_CHECK(
          file.execute(formatText("DELETE FROM tasks WHERE id = {}", taskOfKey),
                       withKey(task.key)));
    }
    for (const RunRecord &run :
         llvm::make_filter_range(records.runs, isRunUnwanted))
      KERF_CHECK(file.execute(
          "DELETE FROM runs WHERE (started, model, device) = (?, ?, ?)",
          {run.started, run.model, run.device}));
    return Error::success();
  }));
  return file.execute("VACUUM");
}

} // namespace kerf
