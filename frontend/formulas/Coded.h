// The types for which `isCodedType` holds: floats of 8 or 4 bits, and integers
// of 4 or 2. `dtype` is a `kerf_dtype`, and `codes` are unsigned bytes.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

int64_t bitsOfCoded(int32_t dtype);
bool isCodedInteger(int32_t dtype);
/// The least and the largest of such an integer.
Interval rangeOfCoded(int32_t dtype);

/// The numbers: f32, or bytes of the type's sign.
Tensor decode(Tensor codes, int32_t dtype);

/// How to find the code of a number that has none of its own.
struct Encoding {
  /// If not, a number beyond the largest becomes infinity, or else NaN.
  bool saturates = true;
  /// For the type that has only powers of two. All others take the nearest.
  enum Rounding : uint8_t { Up, Down, Nearest } rounding = Up;
};
/// To an integer, other integers wrap around, and floats that are out of range
/// give 0.
Tensor encode(Tensor x, int32_t dtype, const Encoding &how = {});

/// The number for each code of a float of 4 bits.
ArrayRef<float> levelsOfFloat4();

} // namespace kerf
