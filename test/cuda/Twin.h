// codegen/cuda/Intrinsics.cuh, for a CPU. The very text that NVRTC compiled is
// compiled against this, and runs with one fiber for each thread.

#include "test/cuda/Machine.h"

#define KERF_KERNEL(threads)                                                   \
  extern "C" const int kerfMaxThreads = threads;                               \
  static void

/// Follows the kernel. All parameters are 64 bits wide.
#define KERF_ENTRY(kernel)                                                     \
  extern "C" const int kerfParameterCount = countParameters(kernel);           \
  extern "C" void kerfEntry(const char *all) {                                 \
    callWith(reinterpret_cast<const u64 *>(all), kernel);                      \
  }

template <typename... T> constexpr int countParameters(void (*)(T...)) {
  return sizeof...(T);
}
template <typename... T> void callWith(const u64 *next, void (*kernel)(T...)) {
  struct InOrder { // Braces fix the order of evaluation.
    InOrder(void (*kernel)(T...), T... arguments) { kernel(arguments...); }
  };
  InOrder{kernel, bitCast<T>(*next++)...};
}

#define KERF_LIBM(name, ...)                                                   \
  extern "C" float name##f(__VA_OPT__(float, ) float);                         \
  extern "C" double name(__VA_OPT__(double, ) double);
// clang-format off
KERF_LIBM(acos) KERF_LIBM(acosh) KERF_LIBM(asin) KERF_LIBM(asinh)
KERF_LIBM(atan) KERF_LIBM(atanh) KERF_LIBM(cosh) KERF_LIBM(sinh)
KERF_LIBM(ceil) KERF_LIBM(cos) KERF_LIBM(erf) KERF_LIBM(exp) KERF_LIBM(expm1)
KERF_LIBM(fabs) KERF_LIBM(floor) KERF_LIBM(log) KERF_LIBM(log1p) KERF_LIBM(rint)
KERF_LIBM(sin) KERF_LIBM(sqrt) KERF_LIBM(tan) KERF_LIBM(tanh)
KERF_LIBM(fmod, binary) KERF_LIBM(pow, binary)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
// clang-format on

namespace sim = kerf::sim;
using sim::awaitPredecessor;
using sim::beginPhase;
using sim::blockCount;
using sim::blockNumber;
using sim::commitCopies;
using sim::fence;
using sim::Global;
using sim::threadNumber;

/// The last parameter of whatever can fail.
#define KERF_HERE int line = __builtin_LINE(), int column = __builtin_COLUMN()

//===- Threads ------------------------------------------------------------===//

KERF_INLINE void barrier(KERF_HERE) { sim::barrier({line, column}); }

template <typename T> KERF_INLINE T exchange(T value, i32 mask, KERF_HERE) {
  u64 bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  sim::shuffle(&bits, threadNumber() % 32 ^ mask, {line, column});
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

KERF_INLINE i32 votesOf(bool vote, KERF_HERE) {
  u32 bits = vote;
  sim::ballot(&bits, {line, column});
  return bits;
}

KERF_INLINE void startSuccessor() {}

//===- Memory -------------------------------------------------------------===//

struct Shared {
  i64 offset;
  i32 rank = -1;
};

inline Global claim(char *begin, i64 bytes, sim::Access access,
                    sim::Site site) {
  return {sim::claim(begin, bytes, access, site), bytes, 0, access};
}
KERF_INLINE Global constant(char *begin, i64 bytes, KERF_HERE) {
  return claim(begin, bytes, sim::Access::Constant, {line, column});
}
KERF_INLINE Global input(char *begin, i64 bytes, KERF_HERE) {
  return claim(begin, bytes, sim::Access::Input, {line, column});
}
KERF_INLINE Global output(char *begin, i64 bytes, KERF_HERE) {
  return claim(begin, bytes, sim::Access::Output, {line, column});
}
KERF_INLINE Global update(char *begin, i64 bytes, KERF_HERE) {
  return claim(begin, bytes, sim::Access::Update, {line, column});
}
KERF_INLINE Global window(char *begin, i64 bytes, i64 first, i64 run, i64 pitch,
                          KERF_HERE) {
  Global whole = claim(begin, bytes, sim::Access::Window, {line, column});
  sim::claimRuns(whole, first, run, pitch);
  return whole;
}
KERF_INLINE Global workspace(char *begin, i64 offset, i64 bytes, KERF_HERE) {
  return claim(begin + offset, bytes, sim::Access::Workspace, {line, column});
}
KERF_INLINE Shared sharedMemory() { return {0}; }

template <typename T, typename Pointer>
KERF_INLINE Pointer at(Pointer base, i64 index) {
  base.offset += index * i64(sizeof(T));
  return base;
}

template <typename T> KERF_INLINE T pinned(T value) { return value; }

template <typename T> KERF_INLINE T read(const char *from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}
template <typename T> KERF_INLINE T loadConstant(Global from, KERF_HERE) {
  if (from.access != sim::Access::Constant)
    sim::fault({line, column}, "reads what may change as if it were constant");
  return read<T>(sim::touchGlobal(from, sizeof(T), false, {line, column}));
}
template <typename T> KERF_INLINE T load(Global from, KERF_HERE) {
  if (from.access != sim::Access::Input)
    sim::fault({line, column},
               "reads what the kernel writes through the read-only cache");
  return read<T>(sim::touchGlobal(from, sizeof(T), false, {line, column}));
}
template <typename T> KERF_INLINE T load(Shared from, KERF_HERE) {
  return read<T>(sim::touchShared(from.offset, from.rank, sizeof(T), false,
                                  {line, column}));
}
template <typename T> KERF_INLINE void store(Global to, T value, KERF_HERE) {
  __builtin_memcpy(sim::touchGlobal(to, sizeof(T), true, {line, column}),
                   &value, sizeof(T));
}
template <typename T> KERF_INLINE void store(Shared to, T value, KERF_HERE) {
  __builtin_memcpy(
      sim::touchShared(to.offset, to.rank, sizeof(T), true, {line, column}),
      &value, sizeof(T));
}

//===- Between blocks -----------------------------------------------------===//

KERF_INLINE i32 arrive(Global counter, i32 count, KERF_HERE) {
  return sim::arrive(counter, count, sim::Site{line, column});
}
template <typename T> KERF_INLINE T loadFresh(Global from, KERF_HERE) {
  return read<T>(sim::touchGlobal(from, sizeof(T), false, {line, column}));
}

//===- Asynchronous copies ------------------------------------------------===//

template <int Bytes>
KERF_INLINE void copyAsync(Shared to, Global from, bool isInside, KERF_HERE) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  // An address that is not read must still be aligned.
  if (from.offset % Bytes != 0)
    sim::fault({line, column}, "misaligned global address: %d bytes at %lld",
               Bytes, from.offset);
  sim::copyAsync(to.offset,
                 isInside ? sim::touchGlobal(from, Bytes, false, {line, column})
                          : nullptr,
                 Bytes, {line, column});
}
template <int Pending> KERF_INLINE void awaitCopies(KERF_HERE) {
  sim::awaitCopies(Pending, {line, column});
}

//===- Arithmetic ---------------------------------------------------------===//

KERF_INLINE float maximum(float a, float b) {
  return __builtin_elementwise_maximum(a, b);
}
KERF_INLINE float minimum(float a, float b) {
  return __builtin_elementwise_minimum(a, b);
}
KERF_INLINE i32 countBits(i32 x) { return __builtin_popcount(x); }
KERF_INLINE float roughExp2(float x) {
  return x < -126 ? 0 : __builtin_exp2f(x);
}

//===- Narrow floats ------------------------------------------------------===//

KERF_INLINE float toFloat(f16 x) { return bitCast<_Float16>(x); }

template <typename T> KERF_INLINE T roundTo(float x);
template <> KERF_INLINE f16 roundTo(float x) {
  return bitCast<f16>(_Float16(x));
}
template <> KERF_INLINE bf16 roundTo(float x) {
  u32 bits = bitCast<u32>(x);
  return {u16(__builtin_isnan(x) ? 0x7fff
                                 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
template <typename T> KERF_INLINE i32 roundPair(float first, float second) {
  return bitCast<i32>(Vec<T, 2>{roundTo<T>(first), roundTo<T>(second)});
}
/// Ties go away from zero.
KERF_INLINE i32 roundToTf32(i32 bits) {
  return __builtin_isfinite(bitCast<float>(bits)) ? (bits + 0x1000) & ~0x1fff
                                                  : bits;
}

//===- Tensor cores -------------------------------------------------------===//

template <bool IsTransposed>
KERF_INLINE Vec<i32, 4> loadMatrices(Shared row, KERF_HERE) {
  Vec<u32, 4> words;
  sim::loadMatrices(words.lanes, 4, row.offset, IsTransposed, {line, column});
  return bitCast<Vec<i32, 4>>(words);
}

template <typename T>
constexpr sim::Operand operandOf = __is_same(T, f16)    ? sim::Operand::F16
                                   : __is_same(T, bf16) ? sim::Operand::BF16
                                   : __is_same(T, i8)   ? sim::Operand::S8
                                   : __is_same(T, u8)   ? sim::Operand::U8
                                                        : sim::Operand::TF32;

template <typename Lhs, typename Rhs, typename Sum>
KERF_INLINE Vec<Sum, 4> mma(Vec<i32, 4> a, Vec<i32, 2> b, Vec<Sum, 4> c,
                            KERF_HERE) {
  u32 words[10];
  __builtin_memcpy(words, &c, sizeof c);
  __builtin_memcpy(words + 4, &a, sizeof a);
  __builtin_memcpy(words + 8, &b, sizeof b);
  sim::mma(words, operandOf<Lhs>, operandOf<Rhs>, {line, column});
  return read<Vec<Sum, 4>>(reinterpret_cast<char *>(words));
}

#include "test/cuda/HopperTwin.h"
