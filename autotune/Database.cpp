#include "autotune/Database.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <sqlite3.h>

namespace kerf {
namespace {

constexpr int64_t applicationId = 0x4b657266; // "Kerf"
/// A change to the tables raises this, and comes with a migration.
constexpr int64_t schemaVersion = 1;
/// Other tuners hold the lock for one record at a time.
constexpr int lockPatienceMilliseconds = 10000;

constexpr StringLiteral schema[] = {
    R"(CREATE TABLE tasks (
  id INTEGER PRIMARY KEY,
  kernel TEXT NOT NULL,
  device TEXT NOT NULL,
  threads INTEGER NOT NULL,
  generator_version INTEGER NOT NULL,
  winner TEXT,
  UNIQUE (kernel, device, threads, generator_version)))",
    R"(CREATE TABLE trials (
  task INTEGER NOT NULL REFERENCES tasks (id),
  schedule TEXT NOT NULL,
  seconds REAL,
  failure TEXT,
  PRIMARY KEY (task, schedule)))"};

constexpr StringLiteral taskOfKey =
    "(SELECT id FROM tasks WHERE kernel = ?1 AND device = ?2 "
    "AND threads = ?3 AND generator_version = ?4)";

} // namespace

TuningKey TuningKey::of(const Problem &problem, StringRef deviceName) {
  const Target &target = problem.target;
  return {formatText("pack={} transform={} {}", problem.mayPack,
                     problem.mayTransform, signatureOf(problem.kernel)),
          target.gpu
              ? formatText("{}; cuda; {}", deviceName,
                           target.precision == Precision::TF32 ? "tf32" : "f32")
              : formatText("{}; {}; {}", deviceName, target.cpu,
                           llvm::join(target.features, " ")),
          target.threads};
}

std::string Database::defaultPath() {
  if (const char *given = std::getenv("KERF_DB"); given && *given)
    return given;
  SmallString<128> path;
  llvm::sys::path::cache_directory(path);
  llvm::sys::path::append(path, "kerf", "tuning.db");
  return std::string(path);
}

Expected<Database> Database::open(StringRef path, int flags) {
  Database database;
  database.path = path;
  // SQLite gives some relative names, such as ":memory:", meanings of their
  // own.
  SmallString<128> absolute(path);
  std::ignore = llvm::sys::fs::make_absolute(absolute);
  sqlite3 *connection = nullptr;
  int status = sqlite3_open_v2(absolute.c_str(), &connection, flags, nullptr);
  database.connection = {connection, sqlite3_close};
  if (status != SQLITE_OK)
    return makeError("{}: cannot open the tuning database: {}", path,
                     sqlite3_errstr(status));
  sqlite3_busy_timeout(connection, lockPatienceMilliseconds);
  return database;
}

Expected<Database> Database::openToRead(StringRef path) {
  if (!llvm::sys::fs::exists(path))
    return Database();
  // Writable if it can be, so that a killed tuner's journal can be rolled back.
  KERF_TRY(Database database, open(path, SQLITE_OPEN_READWRITE));
  KERF_TRY(bool hasTables, database.checkSchema());
  return hasTables ? database : Database();
}

Expected<Database> Database::openToWrite(StringRef path) {
  // If this fails, so does opening.
  std::ignore =
      llvm::sys::fs::create_directories(llvm::sys::path::parent_path(path));
  KERF_TRY(Database database,
           open(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE));
  KERF_CHECK(database.transaction([&]() -> Error {
    KERF_TRY(bool hasTables, database.checkSchema());
    if (hasTables)
      return Error::success();
    for (StringRef table : schema)
      KERF_CHECK(database.query(table).takeError());
    KERF_CHECK(
        database.query(formatText("PRAGMA application_id = {}", applicationId))
            .takeError());
    return database.query(formatText("PRAGMA user_version = {}", schemaVersion))
        .takeError();
  }));
  return database;
}

Expected<bool> Database::checkSchema() {
  KERF_TRY(
      Rows rows,
      query("SELECT application_id, user_version, (SELECT count(*) FROM "
            "sqlite_master) FROM pragma_application_id, pragma_user_version"));
  const std::vector<std::string> &found = rows.front();
  if (llvm::all_of(found, [](StringRef number) { return number == "0"; }))
    return false;
  if (found[0] != std::to_string(applicationId))
    return makeError("{}: this SQLite file is not a tuning database", path);
  if (found[1] != std::to_string(schemaVersion))
    return makeError(
        "{}: the tuning database has version {}, but this Kerf knows up to "
        "{}; use a newer Kerf, or another --db",
        path, found[1], schemaVersion);
  return true;
}

Expected<Database::Rows> Database::query(StringRef sql,
                                         ArrayRef<Field> parameters) {
  Rows rows;
  if (!connection)
    return rows;
  sqlite3_stmt *statement = nullptr;
  int status = sqlite3_prepare_v2(connection.get(), sql.data(), int(sql.size()),
                                  &statement, nullptr);
  llvm::scope_exit finalize([&] { sqlite3_finalize(statement); });
  for (int number = 1; status == SQLITE_OK && number <= std::ssize(parameters);
       ++number) {
    const Field &field = parameters[number - 1];
    if (const auto *text = std::get_if<std::string>(&field))
      status = sqlite3_bind_text(statement, number, text->data(),
                                 int(text->size()), nullptr);
    else if (const auto *integer = std::get_if<int64_t>(&field))
      status = sqlite3_bind_int64(statement, number, *integer);
    else
      status = sqlite3_bind_double(statement, number, std::get<double>(field));
  }
  while ((status == SQLITE_OK || status == SQLITE_ROW) &&
         (status = sqlite3_step(statement)) == SQLITE_ROW) {
    rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(statement); ++column) {
      const unsigned char *text = sqlite3_column_text(statement, column);
      rows.back().emplace_back(text ? reinterpret_cast<const char *>(text)
                                    : "");
    }
  }
  if (status != SQLITE_DONE)
    return makeError("{}: cannot use the tuning database: {}", path,
                     sqlite3_errmsg(connection.get()));
  return rows;
}

Error Database::transaction(function_ref<Error()> body) {
  KERF_CHECK(query("BEGIN IMMEDIATE").takeError());
  Error error = body();
  if (!error)
    return query("COMMIT").takeError();
  llvm::consumeError(query("ROLLBACK").takeError());
  return error;
}

Expected<std::optional<Schedule>> Database::winner(const TuningKey &key) {
  KERF_TRY(
      Rows rows,
      query(formatText("SELECT winner FROM tasks WHERE id = {}", taskOfKey),
            {key.kernel, key.device, key.threads, key.generator}));
  return rows.empty() ? std::nullopt
                      : llvm::expectedToOptional(Schedule::parse(rows[0][0]));
}

Expected<std::vector<Trial>> Database::trials(const TuningKey &key) {
  KERF_TRY(
      Rows rows,
      query(formatText(
                "SELECT schedule, seconds, failure FROM trials WHERE task = {}",
                taskOfKey),
            {key.kernel, key.device, key.threads, key.generator}));
  std::vector<Trial> trials;
  for (const std::vector<std::string> &row : rows) {
    Trial trial{.failure = row[2]};
    StringRef(row[1]).getAsDouble(trial.seconds);
    if (!llvm::errorToBool(Schedule::parse(row[0]).moveInto(trial.schedule)))
      trials.push_back(trial);
  }
  return trials;
}

Error Database::record(const TuningKey &key, const Trial &trial,
                       bool isWinner) {
  std::vector<Field> fields{key.kernel,    key.device,           key.threads,
                            key.generator, trial.schedule.str(), trial.seconds,
                            trial.failure};
  auto run = [&](const std::string &sql, size_t parameters) {
    return query(sql, ArrayRef(fields).take_front(parameters)).takeError();
  };
  return transaction([&]() -> Error {
    KERF_CHECK(run(
        "INSERT OR IGNORE INTO tasks VALUES (NULL, ?1, ?2, ?3, ?4, NULL)", 4));
    KERF_CHECK(run(formatText("INSERT OR REPLACE INTO trials VALUES "
                              "({}, ?5, nullif(?6, 0), nullif(?7, ''))",
                              taskOfKey),
                   7));
    if (isWinner)
      return run(
          formatText("UPDATE tasks SET winner = ?5 WHERE id = {}", taskOfKey),
          5);
    // A schedule that has failed may not stay the winner.
    return run(
        formatText(
            "UPDATE tasks SET winner = NULL WHERE id = {} AND winner = ?5 "
            "AND ?7 != ''",
            taskOfKey),
        7);
  });
}

} // namespace kerf
