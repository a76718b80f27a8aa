// How a kernel is to be generated: a generator's name and its choices.

#pragma once

#include "ir/Dialect.h"

#include <map>

namespace kerf {

/// Written as text, `tiled rows=6 panel=16`, in the IR and in the database.
struct Schedule {
  std::string generator;
  std::map<std::string, int64_t, std::less<>> choices;

  static Expected<Schedule> parse(StringRef text);
  /// The schedule of `kernel`, if it has a well-formed one.
  static std::optional<Schedule> of(KernelOp kernel);
  std::string str() const;
  /// The value of a choice; 0 if it is not made.
  int64_t operator[](StringRef name) const;
  bool operator==(const Schedule &) const = default;

  // Three choices are carried out by passes, as they change the weights.
  /// The width of the column panels that the generator reads.
  static constexpr const char *panel = "panel";
  /// The consecutive rows that each column of a panel has side by side.
  static constexpr const char *group = "group";
  /// The side of a Winograd transform's output tile.
  static constexpr const char *winograd = "winograd";
};

} // namespace kerf
