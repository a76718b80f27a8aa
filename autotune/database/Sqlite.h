// An SQLite file, with errors that name it.

#pragma once

#include "support/Support.h"

#include <variant>
#include <vector>

struct sqlite3;

namespace kerf {

/// One that was never opened answers each query with no rows.
class Sqlite {
public:
  using Field = std::variant<std::string, int64_t>;
  using Rows = std::vector<std::vector<std::string>>;

  static Expected<Sqlite> open(StringRef path, bool creates);

  Expected<Rows> query(StringRef sql, ArrayRef<Field> parameters = {});
  Error execute(StringRef sql, ArrayRef<Field> parameters = {}) {
    return query(sql, parameters).takeError();
  }
  /// Takes the lock for writing at once, unless it only `reads`.
  Error transaction(function_ref<Error()> body, bool reads = false);

  std::string path;

private:
  std::shared_ptr<sqlite3> connection;
};

} // namespace kerf
