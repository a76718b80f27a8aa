#include "autotune/database/Sqlite.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"

#include <sqlite3.h>

namespace kerf {

Expected<Sqlite> Sqlite::open(StringRef path, bool creates) {
  // Other tuners hold the lock for one record at a time.
  constexpr int lockPatienceMilliseconds = 10000;
  Sqlite file;
  file.path = path;
  // SQLite gives some relative names, such as ":memory:", meanings of their
  // own.
  SmallString<128> absolute(path);
  std::ignore = llvm::sys::fs::make_absolute(absolute);
  sqlite3 *connection = nullptr;
  // Writable if it can be, so that a killed tuner's journal can be rolled back.
  int status = sqlite3_open_v2(
      absolute.c_str(), &connection,
      SQLITE_OPEN_READWRITE | (creates ? SQLITE_OPEN_CREATE : 0), nullptr);
  file.connection = {connection, sqlite3_close};
  if (status != SQLITE_OK)
    return makeError("{}: cannot open the tuning database: {}", path,
                     sqlite3_errstr(status));
  sqlite3_busy_timeout(connection, lockPatienceMilliseconds);
  return file;
}

Expected<Sqlite::Rows> Sqlite::query(StringRef sql,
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
    const auto *text = std::get_if<std::string>(&field);
    status =
        text ? sqlite3_bind_text(statement, number, text->data(),
                                 int(text->size()), nullptr)
             : sqlite3_bind_int64(statement, number, std::get<int64_t>(field));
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
  if (status == SQLITE_DONE)
    return rows;
  StringRef state = status == SQLITE_CORRUPT    ? ", which is damaged"
                    : status == SQLITE_READONLY ? ", which is read-only"
                    : status == SQLITE_IOERR    ? ", whose disk may be full"
                                                : "";
  return makeError("{}: cannot use the tuning database{}: {}", path, state,
                   sqlite3_errmsg(connection.get()));
}

Error Sqlite::transaction(function_ref<Error()> body, bool reads) {
  KERF_CHECK(execute(reads ? "BEGIN" : "BEGIN IMMEDIATE"));
  Error error = body();
  if (!error)
    error = execute("COMMIT");
  if (error)
    llvm::consumeError(execute("ROLLBACK"));
  return error;
}

} // namespace kerf
