// Says where the time of a profile goes.

#pragma once

#include "llvm/Support/JSON.h"

namespace kerf {

/// Gives each of the profile's timed `kernels` its `share`, and adds `kinds`,
/// which has their totals from the largest.
void addShares(llvm::json::Object &profile);

/// The kernels from the slowest, and then their kinds.
std::string profileTable(const llvm::json::Object &profile);

} // namespace kerf
