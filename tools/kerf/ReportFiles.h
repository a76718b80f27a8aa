// The sources of the page of `kerf profile --html`.

#pragma once

#include "llvm/ADT/StringRef.h"

namespace kerf {

struct ReportFiles {
  llvm::StringRef page, script;
};
ReportFiles reportFiles();

} // namespace kerf
