// What `kerf profile` writes for other programs to show.

#pragma once

#include "autotune/database/Database.h"

namespace kerf {

/// One page that needs nothing else. `profile` is a library's description, with
/// the measurements added. Its kernels' trials come from `database`.
Expected<std::string> profilePage(llvm::json::Object profile,
                                  Database &database);

/// The Trace Event format, which Perfetto opens. Each of `runs` has the seconds
/// of each of the description's kernels.
std::string profileTrace(const llvm::json::Value &description,
                         ArrayRef<std::vector<double>> runs);

} // namespace kerf
