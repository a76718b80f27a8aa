// The files of a zip archive.

#pragma once

#include "support/Support.h"

#include "llvm/ADT/StringMap.h"

#include <deque>

namespace kerf {

/// Contents by path.
using Files = llvm::StringMap<StringRef>;

struct Archive {
  /// They point into the archive's bytes, or else into `inflated`.
  Files files;
  std::deque<std::string> inflated;
};

/// PyTorch puts everything in one folder, which paths are best without.
enum class TopFolder : uint8_t { Keep, Drop };
Expected<Archive> unzip(StringRef bytes, TopFolder top);

} // namespace kerf
