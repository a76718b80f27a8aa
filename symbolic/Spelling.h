// The words in the printed form of symbolic integers, for those who parse it.

#pragma once

#include "symbolic/SymInt.h"

namespace kerf {

struct SymFunction {
  Atom::Kind kind;
  StringLiteral name;
  SymInt (*apply)(const SymInt &, const SymInt &);
};
/// Null if there is none of that name.
const SymFunction *findFunction(StringRef name);

/// The number in a coordinate's name, such as `i2`.
std::optional<unsigned> coordinateNamed(StringRef name);

} // namespace kerf
