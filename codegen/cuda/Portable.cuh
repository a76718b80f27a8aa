// The part of the kernels' prelude that is plain C++, and so is the same on a
// GPU and in the simulator. It includes nothing.

#ifdef __CUDACC__
#define KERF_INLINE __device__ __forceinline__
#else
#define KERF_INLINE __attribute__((always_inline)) inline
#endif

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// Only ways to store; see toFloat.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
// An f32, of which a tensor core uses 10 bits of fraction.
struct tf32;

// The lanes of one thread. They live in registers.
template <typename T, int Lanes> struct Vec {
  T lanes[Lanes];
  KERF_INLINE T operator[](int lane) const { return lanes[lane]; }
};

template <typename To, typename From> KERF_INLINE To bitCast(From from) {
  static_assert(sizeof(To) == sizeof(From), "the sizes must agree");
  union {
    From from;
    To to;
  } both = {from};
  return both.to;
}

template <typename T> KERF_INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <typename T> KERF_INLINE T greater(T a, T b) { return a > b ? a : b; }
template <typename T> KERF_INLINE T magnitude(T x) {
  return x < 0 ? T(0 - u64(x)) : x;
}

// Rounds towards zero, to the nearest value that T has. NaN becomes 0.
template <typename T, typename Real> KERF_INLINE T saturate(Real x) {
  constexpr bool isSigned = T(-1) < T(0);
  constexpr T highest = T(~0ULL >> (64 - 8 * sizeof(T) + isSigned));
  constexpr T lowest = T(~highest);
  if (x >= Real(highest))
    return highest;
  if (x <= Real(lowest))
    return lowest;
  return x < Real(highest) ? T(x) : T(0);
}

KERF_INLINE float toFloat(bf16 x) { return bitCast<float>(u32(x.bits) << 16); }

// How sm_90a's tensor cores are told of a tile at this shared `address`, which
// has rows of 128 bytes and is swizzled as the copy engine leaves it. Adding 1
// moves the start by 16 bytes.
KERF_INLINE i64 tileDescriptor(u32 address) {
  // From 64 rows to the next, where those hold further columns; and from 8.
  constexpr i64 leadingBytes = 64 * 128, strideBytes = 8 * 128, swizzle128 = 1;
  return (address & 0x3ffff) / 16 | leadingBytes / 16 << 16 |
         strideBytes / 16 << 32 | swizzle128 << 62;
}
