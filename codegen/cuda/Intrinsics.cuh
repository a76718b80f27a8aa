// The part of the kernels' prelude that speaks to the GPU. Kernels touch memory
// and other threads through this alone. test/cuda/Twin.h has the same functions
// for a CPU, so a change here needs its like there.

#ifdef KERF_RESIDENT_BLOCKS
#define KERF_KERNEL(threads)                                                   \
  extern "C" __global__ void __launch_bounds__(threads, KERF_RESIDENT_BLOCKS)
#else
#define KERF_KERNEL(threads)                                                   \
  extern "C" __global__ void __launch_bounds__(threads)
#endif

//===- Threads ------------------------------------------------------------===//

KERF_INLINE i32 threadNumber() { return threadIdx.x; }
KERF_INLINE i32 blockNumber() { return blockIdx.x; }
KERF_INLINE i32 blockCount() { return gridDim.x; }
KERF_INLINE void barrier() { __syncthreads(); }

// The `value` of the lane whose number is this one's XOR `mask`.
template <typename T> KERF_INLINE T exchange(T value, i32 mask) {
  return T(__shfl_xor_sync(~0U, +value, mask));
}

// A bit for the `vote` of each lane.
KERF_INLINE i32 votesOf(bool vote) { return __ballot_sync(~0U, vote); }

//===- Between kernels ----------------------------------------------------===//

// From sm_90 on, the next kernel starts once all blocks of this one have let
// it.
KERF_INLINE void startSuccessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Tells the simulator that an earlier phase may have written the results.
KERF_INLINE void beginPhase(i64 /*phase*/) {}

// Waits until the kernel before has ended. Until then, only constants may be
// touched.
KERF_INLINE void awaitPredecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

//===- Memory -------------------------------------------------------------===//

struct Global {
  char *address;
};
struct Shared {
  char *address;
};

// Each names the bytes that the kernel may touch, which the simulator checks.
KERF_INLINE Global constant(char *begin, i64 /*bytes*/) { return {begin}; }
KERF_INLINE Global input(char *begin, i64 /*bytes*/) { return {begin}; }
KERF_INLINE Global output(char *begin, i64 /*bytes*/) { return {begin}; }
// An output that starts as what is there.
KERF_INLINE Global update(char *begin, i64 /*bytes*/) { return {begin}; }
// An output of which the kernel owns `run` bytes in each `pitch`, from `first`.
KERF_INLINE Global window(char *begin, i64 /*bytes*/, i64 /*first*/,
                          i64 /*run*/, i64 /*pitch*/) {
  return {begin};
}
KERF_INLINE Global workspace(char *begin, i64 offset, i64 /*bytes*/) {
  return {begin + offset};
}
KERF_INLINE Shared sharedMemory() {
  extern __shared__ __align__(1024) char begin[];
  return {begin};
}

template <typename T, typename Pointer, typename Index>
KERF_INLINE Pointer at(Pointer base, Index index) {
  return {
      reinterpret_cast<char *>(reinterpret_cast<T *>(base.address) + index)};
}

// The same value, which stays in a register. The compiler would otherwise
// take it apart, and put it together again at each step of a loop.
KERF_INLINE Global pinned(Global pointer) {
  asm("" : "+l"(pointer.address));
  return pointer;
}
KERF_INLINE i32 pinned(i32 value) {
  asm("" : "+r"(value));
  return value;
}
KERF_INLINE Shared pinned(Shared pointer) {
  u32 offset = pinned(i32(__cvta_generic_to_shared(pointer.address)));
  return {static_cast<char *>(__cvta_shared_to_generic(offset))};
}

// What one instruction moves.
template <int Bytes> struct Unit;
template <> struct Unit<1> {
  using Type = u8;
};
template <> struct Unit<2> {
  using Type = u16;
};
template <> struct Unit<4> {
  using Type = u32;
};
template <> struct Unit<8> {
  using Type = uint2;
};
template <> struct Unit<16> {
  using Type = uint4;
};
template <typename T> using UnitOf = typename Unit<sizeof(T)>::Type;

template <typename T, typename Pointer>
KERF_INLINE UnitOf<T> *unitAt(Pointer p) {
  return reinterpret_cast<UnitOf<T> *>(p.address);
}

template <typename T> KERF_INLINE T loadConstant(Global from) {
  return bitCast<T>(__ldg(unitAt<T>(from)));
}
// Of an input. The read-only cache is for what nothing writes in the kernel's
// lifetime, and a load through it may move above `awaitPredecessor`.
template <typename T> KERF_INLINE T load(Global from) {
#if __CUDA_ARCH__ >= 900
  return bitCast<T>(*unitAt<T>(from));
#else
  return loadConstant<T>(from);
#endif
}
template <typename T> KERF_INLINE T load(Shared from) {
  return bitCast<T>(*unitAt<T>(from));
}
template <typename T, typename Pointer>
KERF_INLINE void store(Pointer to, T value) {
  *unitAt<T>(to) = bitCast<UnitOf<T>>(value);
}

//===- Between blocks -----------------------------------------------------===//

// Orders this thread's accesses before it ahead of those after it.
KERF_INLINE void fence() { __threadfence(); }

// Returns how many came before. The last of `count` leaves the counter at 0.
KERF_INLINE i32 arrive(Global counter, i32 count) {
  return atomicInc(unitAt<u32>(counter), count - 1);
}

// Of what the kernel itself has stored, so not through this block's cache.
template <typename T> KERF_INLINE T loadFresh(Global from) {
  return bitCast<T>(__ldcg(unitAt<T>(from)));
}

//===- Asynchronous copies ------------------------------------------------===//

KERF_INLINE u32 sharedAddress(Shared pointer) {
  return u32(__cvta_generic_to_shared(pointer.address));
}

// Unless `isInside`, writes zeros and does not read.
template <int Bytes>
KERF_INLINE void copyAsync(Shared to, Global from, bool isInside) {
  u32 target = sharedAddress(to), given = isInside ? Bytes : 0;
  u64 source = __cvta_generic_to_global(from.address);
  if constexpr (Bytes == 16) // Only that size can bypass the L1 cache.
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(target), "l"(source), "r"(given)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :
                 : "r"(target), "l"(source), "n"(Bytes), "r"(given)
                 : "memory");
}

// Makes a group of this thread's copies since the last one.
KERF_INLINE void commitCopies() {
  asm volatile("cp.async.commit_group;" : : : "memory");
}

// Waits for all but this thread's `Pending` latest groups.
template <int Pending> KERF_INLINE void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

//===- Arithmetic ---------------------------------------------------------===//

// Each gives NaN if either operand is.
KERF_INLINE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
KERF_INLINE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

KERF_INLINE i32 countBits(i32 x) { return __popc(x); }

// Within 2^-22 of 2^x, but 0 below 2^-126.
KERF_INLINE float roughExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

//===- Narrow floats ------------------------------------------------------===//

KERF_INLINE float toFloat(f16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

template <typename T> KERF_INLINE T roundTo(float x);
template <> KERF_INLINE f16 roundTo(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return {bits};
}
template <> KERF_INLINE bf16 roundTo(float x) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return {bits};
}

// Two in a register, as tensor cores take them.
template <typename T> KERF_INLINE i32 roundPair(float first, float second);
template <> KERF_INLINE i32 roundPair<f16>(float first, float second) {
  i32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}
template <> KERF_INLINE i32 roundPair<bf16>(float first, float second) {
  i32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// A tensor core would cut the other bits off, which biases long sums.
KERF_INLINE i32 roundToTf32(i32 bits) {
  i32 result;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result) : "f"(bitCast<float>(bits)));
  return result;
}

//===- Tensor cores -------------------------------------------------------===//

// Four 8 x 8 matrices of 16-bit elements. Each lane gives the address of one
// row, and gets two elements of each matrix.
template <bool IsTransposed> KERF_INLINE Vec<i32, 4> loadMatrices(Shared row) {
  i32 a, b, c, d;
  if constexpr (IsTransposed)
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
        : "r"(sharedAddress(row))
        : "memory");
  else
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
        : "r"(sharedAddress(row))
        : "memory");
  return {a, b, c, d};
}

// A warp's a * b + c, for 16 rows, 8 columns and 32 bytes of depth.
template <typename Lhs, typename Rhs, typename Sum>
KERF_INLINE Vec<Sum, 4> mma(Vec<i32, 4> a, Vec<i32, 2> b, Vec<Sum, 4> c);

#define KERF_MMA(Lhs, Rhs, Sum, kind, types)                                   \
  template <>                                                                  \
  KERF_INLINE Vec<Sum, 4> mma<Lhs, Rhs, Sum>(Vec<i32, 4> a, Vec<i32, 2> b,     \
                                             Vec<Sum, 4> c) {                  \
    asm volatile(                                                              \
        "mma.sync.aligned." types                                              \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"     \
        : kind(c.lanes[0]), kind(c.lanes[1]), kind(c.lanes[2]),                \
          kind(c.lanes[3])                                                     \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));   \
    return c;                                                                  \
  }
KERF_MMA(f16, f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
KERF_MMA(bf16, bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
KERF_MMA(tf32, tf32, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
KERF_MMA(i8, i8, i32, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
KERF_MMA(i8, u8, i32, "+r", "m16n8k32.row.col.s32.s8.u8.s32")
KERF_MMA(u8, i8, i32, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
KERF_MMA(u8, u8, i32, "+r", "m16n8k32.row.col.s32.u8.u8.s32")
