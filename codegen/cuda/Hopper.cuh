// The part of the kernels' prelude that only sm_90a has. test/cuda/HopperTwin.h
// has the same functions for a CPU.

//===- Warps and clusters -------------------------------------------------===//

// The shuffle tells the assembler that all lanes have the same number, so that
// it keeps what follows from it in the warp's own registers.
KERF_INLINE i32 warpNumber() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

// True in one lane of the warp.
KERF_INLINE bool isElected() {
  i32 result;
  asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.b32 %0, 1, 0, p; }"
               : "=r"(result));
  return result;
}

KERF_INLINE void warpBarrier() { __syncwarp(); }

KERF_INLINE void clusterBarrier() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" : : : "memory");
}

// The same place in another block of the cluster.
KERF_INLINE Shared inBlock(Shared own, i32 rank) {
  Shared other;
  asm("mapa.u64 %0, %1, %2;"
      : "=l"(other.address)
      : "l"(own.address), "r"(rank));
  return other;
}

// A warpgroup keeps `Count` registers a thread, and another may take the rest.
template <int Count> KERF_INLINE void yieldRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Count));
}
template <int Count> KERF_INLINE void takeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Count));
}

//===- Barriers in shared memory ------------------------------------------===//

// A phase of such a barrier ends once it has had so many `arrivals`, and all
// the bytes that they said to expect.
KERF_INLINE void initBarrier(Shared barrier, i32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               "fence.mbarrier_init.release.cluster;"
               :
               : "r"(sharedAddress(barrier)), "r"(arrivals)
               : "memory");
}

KERF_INLINE void arriveAt(Shared barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :
               : "r"(sharedAddress(barrier))
               : "memory");
}

KERF_INLINE void arriveExpecting(Shared barrier, i32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(sharedAddress(barrier)), "r"(bytes)
               : "memory");
}

// Waits while the barrier is in a phase of this `parity`. The first is even.
KERF_INLINE void awaitPhase(Shared barrier, i32 parity) {
  asm volatile("{ .reg .pred p; again:"
               "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
               "@!p bra again; }"
               :
               : "r"(sharedAddress(barrier)), "r"(parity)
               : "memory");
}

//===- The copy engine ----------------------------------------------------===//

// The driver's form of a `TensorView` of runtime/cuda/Program.h.
struct __align__(64) TensorMap {
  u64 words[16];
};
#define KERF_TENSOR_MAP const __grid_constant__ TensorMap

KERF_INLINE void prefetchMap(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(&map) : "memory");
}

// Starts to copy the box whose corner is `at`, with zeros for what is outside
// the tensor. Its bytes count towards `barrier`.
template <int Rank>
KERF_INLINE void copyBox(Shared to, const TensorMap &map, Shared barrier,
                         Vec<i32, Rank> at);
// Starts to fetch that box into the L2 cache.
template <int Rank>
KERF_INLINE void prefetchBox(const TensorMap &map, Vec<i32, Rank> at);

#define KERF_BOX(Rank, corner)                                                 \
  template <>                                                                  \
  KERF_INLINE void copyBox(Shared to, const TensorMap &map, Shared barrier,    \
                           Vec<i32, Rank> at) {                                \
    asm volatile("cp.async.bulk.tensor." #Rank "d.shared::cluster.global"      \
                 ".mbarrier::complete_tx::bytes [%6], [%5, " corner "], [%7];" \
                 :                                                             \
                 : KERF_CORNER(Rank), "l"(&map), "r"(sharedAddress(to)),       \
                   "r"(sharedAddress(barrier))                                 \
                 : "memory");                                                  \
  }                                                                            \
  template <>                                                                  \
  KERF_INLINE void prefetchBox(const TensorMap &map, Vec<i32, Rank> at) {      \
    asm volatile("cp.async.bulk.prefetch.tensor." #Rank "d.L2.global "         \
                 "[%5, " corner "];"                                           \
                 :                                                             \
                 : KERF_CORNER(Rank), "l"(&map));                              \
  }
// Always five operands, of which the instruction names `Rank`.
#define KERF_CORNER(Rank)                                                      \
  "r"(at[0]), "r"(at[1]), "r"(at[2 % Rank]), "r"(at[3 % Rank]),                \
      "r"(at[4 % Rank])
KERF_BOX(2, "{%0, %1}")
KERF_BOX(3, "{%0, %1, %2}")
KERF_BOX(4, "{%0, %1, %2, %3}")
KERF_BOX(5, "{%0, %1, %2, %3, %4}")

// Like `copyBox`, for what one `tap` of a conv reads. `at` is a channel, the
// column and row where the first window starts, and an image. The other windows
// follow it through rows and images.
KERF_INLINE void copyPixels(Shared to, const TensorMap &map, Shared barrier,
                            Vec<i32, 4> at, Vec<i32, 2> tap) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col"
               ".mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
               :
               : "r"(sharedAddress(to)), "l"(&map), "r"(sharedAddress(barrier)),
                 "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
                 "h"(u16(tap[0])), "h"(u16(tap[1]))
               : "memory");
}

//===- A warpgroup's products ---------------------------------------------===//

KERF_INLINE i64 describeTile(Shared tile) {
  return tileDescriptor(sharedAddress(tile));
}

// Comes before the products that follow any other use of their sums.
KERF_INLINE void beginProducts() {
  asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
}
// Makes a group of the products since the last one.
KERF_INLINE void commitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}
// Waits for all but the `Pending` latest groups.
template <int Pending> KERF_INLINE void awaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

// The same registers, which the compiler may not touch before this point.
KERF_INLINE void settle(float &x) { asm volatile("" : "+f"(x) : : "memory"); }
KERF_INLINE void settle(i32 &x) { asm volatile("" : "+r"(x) : : "memory"); }
template <typename Vector> KERF_INLINE Vector settled(Vector registers) {
#pragma unroll
  for (auto &lane : registers.lanes)
    settle(lane);
  return registers;
}

// Starts a * b + c, for 64 rows, twice `Lanes` columns and a depth of 16. Each
// warp has 16 of the rows, as a run of `mma`'s results.
template <typename T, int Lanes, bool IsDepthByColumns> struct GroupProduct;
template <typename T, int Lanes, bool IsDepthByColumns>
KERF_INLINE Vec<float, Lanes> groupMma(i64 a, i64 b, Vec<float, Lanes> c) {
  GroupProduct<T, Lanes, IsDepthByColumns>::start(a, b, c.lanes);
  return c;
}

// The same with `a` in registers, as `mma` has it, and `b` with its depth
// first.
template <typename T, int Lanes>
KERF_INLINE Vec<float, Lanes> groupMmaHeld(Vec<i32, 4> a, i64 b,
                                           Vec<float, Lanes> c);

// The instruction names each register. `each` is applied to runs of eight.
// clang-format off
#define KERF_8(each) each(0, "%2, %3, %4, %5, %6, %7, %8, %9")
#define KERF_16(each) KERF_8(each) each(8, ", %10, %11, %12, %13, %14, %15, %16, %17")
#define KERF_24(each) KERF_16(each) each(16, ", %18, %19, %20, %21, %22, %23, %24, %25")
#define KERF_32(each) KERF_24(each) each(24, ", %26, %27, %28, %29, %30, %31, %32, %33")
#define KERF_48(each) KERF_32(each) each(32, ", %34, %35, %36, %37, %38, %39, %40, %41") \
  each(40, ", %42, %43, %44, %45, %46, %47, %48, %49")
#define KERF_64(each) KERF_48(each) each(48, ", %50, %51, %52, %53, %54, %55, %56, %57") \
  each(56, ", %58, %59, %60, %61, %62, %63, %64, %65")
#define KERF_96(each) KERF_64(each) each(64, ", %66, %67, %68, %69, %70, %71, %72, %73") \
  each(72, ", %74, %75, %76, %77, %78, %79, %80, %81") \
  each(80, ", %82, %83, %84, %85, %86, %87, %88, %89") \
  each(88, ", %90, %91, %92, %93, %94, %95, %96, %97")
#define KERF_128(each) KERF_96(each) each(96, ", %98, %99, %100, %101, %102, %103, %104, %105") \
  each(104, ", %106, %107, %108, %109, %110, %111, %112, %113") \
  each(112, ", %114, %115, %116, %117, %118, %119, %120, %121") \
  each(120, ", %122, %123, %124, %125, %126, %127, %128, %129")
#define KERF_NAMES(i, names) names
#define KERF_SUMS(i, names) , "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3]), \
  "+f"(c[i + 4]), "+f"(c[i + 5]), "+f"(c[i + 6]), "+f"(c[i + 7])

#define KERF_GROUP_PRODUCT(T, Lanes, Columns, Transposes)                      \
  template <> struct GroupProduct<T, Lanes, Transposes> {                      \
    static KERF_INLINE void start(i64 a, i64 b, float (&c)[Lanes]) {           \
      asm volatile("wgmma.mma_async.sync.aligned.m64n" #Columns "k16.f32." #T  \
                   "." #T " {" KERF_##Lanes(KERF_NAMES) "}, "                  \
                   "%0, %1, 1, 1, 1, 0, " #Transposes ";"                      \
                   : "+l"(a), "+l"(b) KERF_##Lanes(KERF_SUMS));                \
    }                                                                          \
  };
#define KERF_GROUP_PRODUCTS(T)                                                 \
  KERF_GROUP_PRODUCT(T, 8, 16, 0) KERF_GROUP_PRODUCT(T, 16, 32, 0)             \
  KERF_GROUP_PRODUCT(T, 24, 48, 0) KERF_GROUP_PRODUCT(T, 48, 96, 0)            \
  KERF_GROUP_PRODUCT(T, 32, 64, 0) KERF_GROUP_PRODUCT(T, 32, 64, 1)            \
  KERF_GROUP_PRODUCT(T, 64, 128, 0) KERF_GROUP_PRODUCT(T, 64, 128, 1)          \
  KERF_GROUP_PRODUCT(T, 96, 192, 0) KERF_GROUP_PRODUCT(T, 96, 192, 1)          \
  KERF_GROUP_PRODUCT(T, 128, 256, 0) KERF_GROUP_PRODUCT(T, 128, 256, 1)
KERF_GROUP_PRODUCTS(f16)
KERF_GROUP_PRODUCTS(bf16)

// The descriptor is given twice, so that the sums have the same numbers.
#define KERF_HELD_PRODUCT(T, Lanes, Columns, held)                             \
  template <> KERF_INLINE Vec<float, Lanes> groupMmaHeld<T, Lanes>(            \
      Vec<i32, 4> a, i64 b, Vec<float, Lanes> sums) {                          \
    float (&c)[Lanes] = sums.lanes;                                            \
    i64 again = b;                                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #Columns "k16.f32." #T    \
                 "." #T " {" KERF_##Lanes(KERF_NAMES) "}, "                    \
                 held ", %0, 1, 1, 1, 1;"                                      \
                 : "+l"(b), "+l"(again) KERF_##Lanes(KERF_SUMS)                \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                \
    return sums;                                                               \
  }
#define KERF_HELD_PRODUCTS(T)                                                  \
  KERF_HELD_PRODUCT(T, 32, 64, "{%34, %35, %36, %37}")                         \
  KERF_HELD_PRODUCT(T, 64, 128, "{%66, %67, %68, %69}")
KERF_HELD_PRODUCTS(f16)
KERF_HELD_PRODUCTS(bf16)
// clang-format on
