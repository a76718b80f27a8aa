// The tuning database: an SQLite file of trials and winners.

#pragma once

#include "codegen/Generator.h"

#include <variant>

struct sqlite3;

namespace kerf {

/// All that a timing depends on. A record applies only under its own key.
struct TuningKey {
  std::string kernel; // Its signature, and what may be assumed of its weights.
  std::string device; // Its name, and the instructions that code may use.
  int64_t threads = 0;
  int64_t generator = generatorVersion;

  static TuningKey of(const Problem &problem, StringRef deviceName);
};

struct Trial {
  Schedule schedule;
  /// Either the time, or why the schedule must never be chosen.
  double seconds = 0;
  std::string failure;
};

class Database {
public:
  /// Creates the file, and its folder, if need be.
  static Expected<Database> openToWrite(StringRef path);
  /// A file that does not exist is a database with no records.
  static Expected<Database> openToRead(StringRef path);
  /// $KERF_DB, or else a file in the user's cache folder.
  static std::string defaultPath();

  Expected<std::optional<Schedule>> winner(const TuningKey &key);
  Expected<std::vector<Trial>> trials(const TuningKey &key);
  /// Stored for good when this returns.
  Error record(const TuningKey &key, const Trial &trial, bool isWinner);

private:
  using Field = std::variant<std::string, int64_t, double>;
  using Rows = std::vector<std::vector<std::string>>;

  static Expected<Database> open(StringRef path, int flags);
  /// Whether the file has its tables. One that is not ours to use is an error.
  Expected<bool> checkSchema();
  Expected<Rows> query(StringRef sql, ArrayRef<Field> parameters = {});
  Error transaction(function_ref<Error()> body);

  std::string path;
  std::shared_ptr<sqlite3> connection; // Null if there are no records.
};

} // namespace kerf
