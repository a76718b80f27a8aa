// The 16-bit floats as C++ types. They only store: arithmetic is in `float`.
// All weights of a narrowed model pass through here, which rules out APFloat.

#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace kerf {

/// `bits >> count`, rounded to the nearest, and to even on a tie.
constexpr uint32_t shiftRounding(uint32_t bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

/// The upper half of a `float`.
class BFloat16 {
public:
  BFloat16() = default;
  explicit BFloat16(float value)
      : bits(std::isnan(value)
                 ? 0x7fc0
                 : shiftRounding(std::bit_cast<uint32_t>(value), 16)) {}
  operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }

private:
  uint16_t bits;
};

/// IEEE binary16.
class Float16 {
public:
  Float16() = default;
  explicit Float16(float value)
      : bits((std::signbit(value) ? sign : 0) | encode(std::abs(value))) {}
  operator float() const {
    return bits & sign ? -decode(bits & ~sign) : decode(bits);
  }

private:
  static constexpr uint32_t sign = 0x8000, infinity = 0x7c00, one = 0x0400;
  /// `float` has this many more bits of fraction, and this much more bias.
  static constexpr uint32_t extraBits = 13, extraBias = (127 - 15) << 23;

  static uint32_t encode(float magnitude) {
    if (!(magnitude < 0x1p16F))
      return std::isnan(magnitude) ? infinity | one >> 1 : infinity;
    if (magnitude < 0x1p-14F) // The sum is rounded to the subnormals' step.
      return std::bit_cast<uint32_t>(magnitude + 0.5F) -
             std::bit_cast<uint32_t>(0.5F);
    return shiftRounding(std::bit_cast<uint32_t>(magnitude) - extraBias,
                         extraBits);
  }
  static float decode(uint32_t magnitude) {
    if (magnitude >= infinity)
      return magnitude == infinity ? INFINITY : NAN;
    if (magnitude < one)
      return float(magnitude) * 0x1p-24F;
    return std::bit_cast<float>((magnitude << extraBits) + extraBias);
  }

  uint16_t bits;
};

} // namespace kerf
