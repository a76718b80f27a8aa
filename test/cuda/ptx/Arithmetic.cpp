// The instructions that compute registers from registers. Those that a GPU only
// approximates are exact here.

#include "test/cuda/ptx/Decoder.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

namespace kerf::sim::ptx {
namespace {

using Wide = unsigned __int128;

/// The slots of a result, and of up to four sources.
struct Slots {
  explicit Slots(const Decoder &decoder) {
    int *all[] = {&d, &a, &b, &c, &e};
    for (size_t i = 0; i < std::min(decoder.count(), std::size(all)); ++i)
      *all[i] = decoder.slot(i);
  }
  int d = Sink, a = Sink, b = Sink, c = Sink, e = Sink;
};

//===- Integers -----------------------------------------------------------===//

/// `body` gets three sources, each extended from `type`.
Action onIntegers(const Decoder &decoder, Type type, auto body) {
  if (!type.isInteger())
    decoder.reject();
  return [=, s = Slots(decoder)](Frame &f) {
    f[s.d] =
        body(type.extend(f[s.a]), type.extend(f[s.b]), type.extend(f[s.c]));
  };
}

/// Its `a * b` or `a`, plus or minus the last source, and perhaps a carry.
Action sum(Decoder &decoder, Type type) {
  const std::string &opcode = decoder.statement.opcode;
  bool multiplies = opcode[0] == 'm', subtracts = opcode[0] == 's',
       takesCarry = opcode.ends_with('c'), givesCarry = decoder.take("cc");
  std::string_view half = decoder.takeAny({"lo", "hi", "wide"});
  Type result{Type::Unsigned, half == "wide" ? 2 * type.bits : type.bits};
  int shift = half == "hi" ? type.bits : 0;
  Slots s(decoder);
  int last = opcode == "mul" ? -1 : multiplies ? s.c : s.b;
  return [=](Frame &f) {
    auto widened = [&](int slot) {
      u64 value = type.extend(f[slot]);
      return type.kind == Type::Signed ? Wide(i64(value)) : Wide(value);
    };
    Wide first = result.extend(
             multiplies ? u64(widened(s.a) * widened(s.b) >> shift) : f[s.a]),
         second = Wide(last < 0 ? 0 : result.extend(f[last])) +
                  Wide(takesCarry && f.carry),
         whole = subtracts ? first - second : first + second;
    if (givesCarry)
      f.carry = whole >> result.bits != 0;
    f[s.d] = u64(whole);
  };
}

bool isLess(Type type, u64 a, u64 b) {
  return type.kind == Type::Signed ? i64(a) < i64(b) : a < b;
}

/// A GPU's result for a divisor of 0 is not specified.
Action divide(const Decoder &decoder, Type type, bool givesRest) {
  return onIntegers(decoder, type, [=](u64 a, u64 b, u64) {
    u64 quotient = b == 0                      ? ~0ULL
                   : type.kind != Type::Signed ? a / b
                                               : u64(__int128(i64(a)) / i64(b));
    return givesRest ? a - quotient * b : quotient;
  });
}

Action shift(Decoder &decoder) {
  Type type = decoder.takeType();
  bool isLeft = decoder.statement.opcode == "shl";
  return [=, s = Slots(decoder)](Frame &f) {
    u64 value = type.extend(f[s.a]);
    u32 count = std::min(u32(f[s.b]), 64U);
    Wide wide = type.kind == Type::Signed ? Wide(i64(value)) : Wide(value);
    f[s.d] = u64(isLeft ? wide << count : wide >> count);
  };
}

Action funnelShift(Decoder &decoder) {
  bool isLeft = decoder.takeAny({"l", "r"}) == "l",
       wraps = decoder.takeAny({"wrap", "clamp"}) == "wrap";
  return onIntegers(decoder, decoder.takeType(), [=](u64 a, u64 b, u64 c) {
    u64 count = wraps ? c % 32 : std::min(c, 32ULL), both = b << 32 | a;
    return isLeft ? both << count >> 32 : both >> count;
  });
}

Action extractField(Decoder &decoder) {
  Type type = decoder.takeType();
  return onIntegers(decoder, type, [=](u64 a, u64 first, u64 length) {
    int start = std::min<int>(u8(first), type.bits - 1);
    Type field{type.kind, std::min<int>(u8(length), type.bits - start)};
    return field.bits == 0 ? 0 : field.extend(a >> start);
  });
}

Action insertField(Decoder &decoder) {
  decoder.takeType();
  return [s = Slots(decoder)](Frame &f) {
    int start = std::min<int>(u8(f[s.c]), 64);
    u64 mask = u64(((Wide(1) << std::min<int>(u8(f[s.e]), 64)) - 1) << start);
    f[s.d] = (f[s.b] & ~mask) | (u64(Wide(f[s.a]) << start) & mask);
  };
}

u64 permuteBytes(u64 a, u64 b, u64 picks) {
  u64 result = 0;
  for (int i = 0; i < 4; ++i, picks >>= 4) {
    auto byte = i8((b << 32 | a) >> picks % 8 * 8);
    result |= u64(u8(picks & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

Action dotProduct(Decoder &decoder) {
  Type lhs{decoder.takeType().kind, 8}, rhs{decoder.takeType().kind, 8};
  int count = decoder.statement.opcode == "dp4a" ? 4 : 2,
      first = decoder.takeAny({"lo", "hi"}) == "hi" ? 2 : 0;
  lhs.bits = 32 / count;
  return onIntegers(decoder, {Type::Unsigned, 32}, [=](u64 a, u64 b, u64 c) {
    for (int i = 0; i < count; ++i)
      c += lhs.extend(a >> i * lhs.bits) * rhs.extend(b >> (first + i) * 8);
    return c;
  });
}

/// Packs the sources into the result, or unpacks it.
Action move(Decoder &decoder) {
  int bits = decoder.takeType().bits;
  std::vector<int> to = decoder.operand(0).slots,
                   from = decoder.operand(1).slots;
  if (to.size() == from.size())
    return [d = to[0], a = from[0], offset = decoder.operand(1).offset](
               Frame &f) { f[d] = f[a] + offset; };
  Type part{Type::Unsigned, bits / int(std::max(to.size(), from.size()))};
  return [=](Frame &f) {
    u64 whole = from.size() == 1 ? f[from[0]] : 0;
    for (size_t i = 0; from.size() > 1 && i < from.size(); ++i)
      whole |= part.extend(f[from[i]]) << i * part.bits;
    for (size_t i = 0; i < to.size(); ++i)
      f[to[i]] = whole >> i * part.bits;
  };
}

//===- Floats -------------------------------------------------------------===//

template <typename Real> Real realIn(u64 bits) {
  if constexpr (sizeof(Real) == 4)
    return std::bit_cast<float>(u32(bits));
  else
    return std::bit_cast<double>(bits);
}
u64 bitsOf(float x) { return std::bit_cast<u32>(x); }
u64 bitsOf(double x) { return std::bit_cast<u64>(x); }

double valueOf(Type type, u64 bits) {
  if (type.bits > 16)
    return type.bits == 32 ? realIn<float>(bits) : realIn<double>(bits);
  return type.kind == Type::BFloat ? toFloat(bf16{u16(bits)})
                                   : float(std::bit_cast<_Float16>(u16(bits)));
}

/// The modifiers of an instruction on floats.
struct Mode {
  explicit Mode(Decoder &decoder)
      : flushes(decoder.take("ftz")), saturates(decoder.take("sat")) {
    std::string_view name = decoder.takeAny({"rn", "rz", "rm", "rp"});
    rounding = name == "rz"   ? FE_TOWARDZERO
               : name == "rm" ? FE_DOWNWARD
               : name == "rp" ? FE_UPWARD
                              : FE_TONEAREST;
    decoder.ignore({"approx", "full"});
  }

  template <typename Real> Real flushed(Real x) const {
    return flushes && std::fpclassify(x) == FP_SUBNORMAL
               ? std::copysign(Real(0), x)
               : x;
  }
  template <typename Real> Real result(auto compute) const {
    if (rounding != FE_TONEAREST)
      std::fesetround(rounding);
    volatile Real computed = compute();
    if (rounding != FE_TONEAREST)
      std::fesetround(FE_TONEAREST);
    Real x = flushed(Real(computed));
    return saturates ? std::fmin(std::fmax(x, Real(0)), Real(1)) : x;
  }

  bool flushes, saturates;
  int rounding;
};

Action onReals(Decoder &decoder, Type type, auto body) {
  if (type.kind != Type::Float || type.bits < 32)
    decoder.reject();
  auto as = [&]<typename Real>(Real) -> Action {
    return [=, s = Slots(decoder), mode = Mode(decoder)](Frame &f) {
      auto in = [&](int slot) { return mode.flushed(realIn<Real>(f[slot])); };
      f[s.d] = bitsOf(
          mode.result<Real>([&] { return body(in(s.a), in(s.b), in(s.c)); }));
    };
  };
  return type.bits == 32 ? as(0.0F) : as(0.0);
}

Action extremum(Decoder &decoder) {
  Type type = decoder.takeType();
  bool isMin = decoder.statement.opcode == "min",
       keepsNaN = decoder.take("NaN");
  if (decoder.count() != 3)
    decoder.reject();
  if (type.isInteger())
    return onIntegers(decoder, type, [=](u64 a, u64 b, u64) {
      return isLess(type, a, b) == isMin ? a : b;
    });
  return onReals(decoder, type, [=](auto a, auto b, auto) {
    if (std::isunordered(a, b))
      return std::isnan(a) == keepsNaN ? a : b;
    return (a == b ? std::signbit(a) : a < b) == isMin ? a : b;
  });
}

Action compare(Decoder &decoder) {
  enum Outcome : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };
  static const std::map<std::string, int> relations{
      {"eq", Equal},      {"ne", Less | Greater},
      {"lt", Less},       {"le", Less | Equal},
      {"gt", Greater},    {"ge", Greater | Equal},
      {"nan", Unordered}, {"num", Less | Equal | Greater}};
  int holds = 0;
  for (const auto &[name, outcomes] : relations)
    holds |= decoder.take(name)         ? outcomes
             : decoder.take(name + "u") ? outcomes | Unordered
                                        : 0;
  Type type = decoder.takeType();
  return [=, s = Slots(decoder)](Frame &f) {
    Outcome outcome = Equal;
    if (type.isInteger()) {
      u64 a = type.extend(f[s.a]), b = type.extend(f[s.b]);
      outcome = a == b ? Equal : isLess(type, a, b) ? Less : Greater;
    } else {
      double a = valueOf(type, f[s.a]), b = valueOf(type, f[s.b]);
      outcome = a == b ? Equal : a < b ? Less : a > b ? Greater : Unordered;
    }
    f[s.d] = (holds & outcome) != 0;
  };
}

//===- Conversions --------------------------------------------------------===//

/// `x` holds any source exactly.
u64 toReal(Type type, const Mode &mode, long double x) {
  if (type.bits == 64)
    return bitsOf(mode.result<double>([&] { return double(x); }));
  if (type.bits == 16 && type.kind == Type::Float)
    return std::bit_cast<u16>(_Float16(double(x)));
  u64 bits = bitsOf(mode.result<float>([&] { return float(x); }));
  if (type.kind == Type::TF32) // Ties go away from zero.
    return std::isfinite(x) ? (bits + 0x1000) & ~0x1fffULL : bits;
  if (type.kind == Type::BFloat)
    return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return bits;
}

u64 toInteger(Type type, long double x) {
  bool isSigned = type.kind == Type::Signed;
  long double end = std::ldexp(1.0L, type.bits - int(isSigned));
  x = std::isnan(x) ? 0 : std::clamp(x, isSigned ? -end : 0, end - 1);
  return isSigned ? u64(i64(x)) : u64(x);
}

Action convert(Decoder &decoder) {
  Type to = decoder.takeType(), from = decoder.takeType();
  std::string_view whole = decoder.takeAny({"rni", "rzi", "rmi", "rpi"});
  if (to.kind == Type::TF32)
    decoder.need({"rna"});
  Mode mode(decoder);
  if (to.bits == 16 && !to.isInteger() && mode.rounding != FE_TONEAREST)
    decoder.reject();
  auto one = [=](u64 bits) {
    long double x = from.kind == Type::Signed
                        ? (long double)i64(from.extend(bits))
                    : from.isInteger() ? (long double)from.extend(bits)
                    : from.bits == 32  ? mode.flushed(realIn<float>(bits))
                                       : valueOf(from, bits);
    if (!whole.empty())
      x = whole == "rni"   ? std::nearbyint(x)
          : whole == "rzi" ? std::trunc(x)
          : whole == "rmi" ? std::floor(x)
                           : std::ceil(x);
    return to.isInteger() ? toInteger(to, x) : toReal(to, mode, x);
  };
  Slots s(decoder);
  if (to.isInteger() && from.isInteger() && !mode.saturates)
    return [=](Frame &f) { f[s.d] = to.extend(from.extend(f[s.a])); };
  if (to.count == 2)
    return [=](Frame &f) { f[s.d] = one(f[s.a]) << 16 | one(f[s.b]); };
  return [=](Frame &f) { f[s.d] = one(f[s.a]); };
}

//===- The table ----------------------------------------------------------===//

auto ofIntegers(auto body) {
  return [=](Decoder &d) { return onIntegers(d, d.takeType(), body); };
}
auto ofReals(auto body) {
  return [=](Decoder &d) { return onReals(d, d.takeType(), body); };
}
/// `integers` makes the action for those, and `body` is that for floats.
auto ofEither(auto integers, auto body) {
  return [=](Decoder &d) {
    Type type = d.takeType();
    return type.isInteger() ? integers(d, type) : onReals(d, type, body);
  };
}

Action negate(const Decoder &decoder, Type type) {
  bool isAlways = decoder.statement.opcode == "neg";
  return onIntegers(decoder, type, [=](u64 a, u64, u64) {
    return isAlways || i64(a) < 0 ? -a : a;
  });
}

Action countZeros(Decoder &decoder) {
  Type type = decoder.takeType();
  return onIntegers(decoder, type, [=](u64 a, u64, u64) {
    return std::countl_zero(a) - (64 - type.bits);
  });
}

Action reverseBits(Decoder &decoder) {
  Type type = decoder.takeType();
  return onIntegers(decoder, type, [=](u64 a, u64, u64) {
    return __builtin_bitreverse64(a) >> (64 - type.bits);
  });
}

Action choose(Decoder &decoder) {
  decoder.takeType();
  return [s = Slots(decoder)](Frame &f) { f[s.d] = f[f[s.c] & 1 ? s.a : s.b]; };
}

} // namespace

Meanings arithmetic() {
  auto withCarry = [](Decoder &d) { return sum(d, d.takeType()); };
  auto fused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
  return {
      {"mov", move},
      {"selp", choose},
      {"setp", compare},
      {"cvt", convert},
      {"min", extremum},
      {"max", extremum},
      {"add", ofEither(sum, [](auto a, auto b, auto) { return a + b; })},
      {"sub", ofEither(sum, [](auto a, auto b, auto) { return a - b; })},
      {"mul", ofEither(sum, [](auto a, auto b, auto) { return a * b; })},
      {"mad", ofEither(sum, fused)},
      {"neg", ofEither(negate, [](auto a, auto, auto) { return -a; })},
      {"abs", ofEither(negate, [](auto a, auto, auto) { return std::abs(a); })},
      {"div",
       ofEither([](Decoder &d, Type type) { return divide(d, type, false); },
                [](auto a, auto b, auto) { return a / b; })},

      {"addc", withCarry},
      {"subc", withCarry},
      {"madc", withCarry},
      {"rem", [](Decoder &d) { return divide(d, d.takeType(), true); }},
      {"and", ofIntegers([](u64 a, u64 b, u64) { return a & b; })},
      {"or", ofIntegers([](u64 a, u64 b, u64) { return a | b; })},
      {"xor", ofIntegers([](u64 a, u64 b, u64) { return a ^ b; })},
      {"not", ofIntegers([](u64 a, u64, u64) { return ~a; })},
      {"popc", ofIntegers([](u64 a, u64, u64) { return std::popcount(a); })},
      {"prmt", ofIntegers(permuteBytes)},
      {"clz", countZeros},
      {"brev", reverseBits},
      {"shl", shift},
      {"shr", shift},
      {"shf", funnelShift},
      {"bfe", extractField},
      {"bfi", insertField},
      {"dp2a", dotProduct},
      {"dp4a", dotProduct},

      {"fma", ofReals(fused)},
      {"copysign",
       ofReals([](auto a, auto b, auto) { return std::copysign(b, a); })},
      {"rcp", ofReals([](auto a, auto, auto) { return 1 / a; })},
      {"sqrt", ofReals([](auto a, auto, auto) { return std::sqrt(a); })},
      {"rsqrt", ofReals([](auto a, auto, auto) { return 1 / std::sqrt(a); })},
      {"ex2", ofReals([](auto a, auto, auto) { return std::exp2(a); })},
      {"lg2", ofReals([](auto a, auto, auto) { return std::log2(a); })}};
}

} // namespace kerf::sim::ptx
