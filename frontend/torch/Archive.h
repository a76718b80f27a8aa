// The files of a zip archive.

#pragma once

#include "support/Support.h"

#include "llvm/ADT/StringMap.h"

#include <deque>

namespace kerf::torch {

/// Contents by path, less the one folder that PyTorch puts everything in.
using Files = llvm::StringMap<StringRef>;

struct Archive {
  /// They point into the archive's bytes, or else into `inflated`.
  Files files;
  std::deque<std::string> inflated;
};

Expected<Archive> unzip(StringRef bytes);

} // namespace kerf::torch
