// Any text is either refused, or goes into a database whose export is stable.

#include "autotune/database/Database.h"
#include "support/Files.h"
#include "test/fuzz/Fuzzer.h"

using namespace kerf;

/// Imports `text` into a new database, and exports that.
static Expected<std::string> passThroughDatabase(StringRef text) {
  KERF_TRY(Records records, Records::parse(text));
  PendingFile file = llvm::cantFail(PendingFile::temporary("db"));
  Database database = llvm::cantFail(Database::openToWrite(file.path()));
  llvm::cantFail(database.merge(records));
  return llvm::cantFail(database.everything()).text();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (auto exported = llvm::expectedToOptional(
          passThroughDatabase(test::asText(data, size))))
    test::expect(llvm::expectedToOptional(passThroughDatabase(*exported)) ==
                     exported,
                 "an export is imported as it is");
  return 0;
}
