// How a kernel is to be generated: a generator's name and its choices.

#pragma once

#include "ir/Dialect.h"

#include <map>

namespace kerf {

/// As searches and stores see it. It is written as text, `tiled rows=6
/// panel=16`, in the IR and in the database. A generator sees a struct; see
/// TypedGenerator.h.
struct Schedule {
  std::string generator;
  std::map<std::string, int64_t, std::less<>> choices;

  static Expected<Schedule> parse(StringRef text);
  /// The schedule of `kernel`, if it has a well-formed one.
  static std::optional<Schedule> of(KernelOp kernel);
  std::string str() const;
  /// The choices that `other` makes differently; all, if its generator differs.
  std::string changesFrom(const Schedule &other) const;
  bool operator==(const Schedule &) const = default;
};

} // namespace kerf
