// Messages for names that may be mistyped.

#pragma once

#include "support/Support.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {

/// "; did you mean 'x'?", or nothing if none of `known` is near to `name`.
std::string suggestion(StringRef name, const auto &known) {
  StringRef nearest;
  // Two letters that are swapped are two edits.
  size_t limit = name.size() < 4 ? 2 : std::max<size_t>(name.size() / 3, 2) + 1;
  for (StringRef other : known)
    if (size_t edits = name.edit_distance_insensitive(other, true, limit);
        edits < limit)
      std::tie(nearest, limit) = std::pair(other, edits);
  return nearest.empty() ? "" : formatText("; did you mean '{}'?", nearest);
}

/// An error unless the model's `what`, such as "input", has `name` among them.
Error checkName(StringRef what, StringRef name, const auto &known) {
  if (llvm::is_contained(known, name))
    return Error::success();
  return makeError("the model has no {} '{}'; it has: {}{}", what, name,
                   known.empty() ? "none" : llvm::join(known, ", "),
                   suggestion(name, known));
}

} // namespace kerf
