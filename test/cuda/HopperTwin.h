// codegen/cuda/Hopper.cuh, for a CPU. Twin.h includes it.

//===- Warps and clusters -------------------------------------------------===//

KERF_INLINE i32 warpNumber() { return threadNumber() / 32; }
// A GPU may elect any lane.
KERF_INLINE bool isElected() { return threadNumber() % 32 == 5; }
KERF_INLINE void warpBarrier(KERF_HERE) { sim::warpBarrier({line, column}); }
KERF_INLINE void clusterBarrier(KERF_HERE) {
  sim::clusterBarrier({line, column});
}
KERF_INLINE Shared inBlock(Shared own, i32 rank) { return {own.offset, rank}; }
template <int Count> KERF_INLINE void yieldRegisters() {}
template <int Count> KERF_INLINE void takeRegisters() {}

//===- Barriers in shared memory ------------------------------------------===//

KERF_INLINE void initBarrier(Shared barrier, i32 arrivals, KERF_HERE) {
  sim::initBarrier(barrier.offset, arrivals, {line, column});
}
KERF_INLINE void arriveAt(Shared barrier, KERF_HERE) {
  sim::arriveAt(barrier.offset, 0, {line, column});
}
KERF_INLINE void arriveExpecting(Shared barrier, i32 bytes, KERF_HERE) {
  sim::arriveAt(barrier.offset, bytes, {line, column});
}
KERF_INLINE void awaitPhase(Shared barrier, i32 parity, KERF_HERE) {
  sim::awaitPhase(barrier.offset, parity, {line, column});
}

//===- The copy engine ----------------------------------------------------===//

using TensorMap = const sim::TensorMap *;
#define KERF_TENSOR_MAP TensorMap

KERF_INLINE void prefetchMap(TensorMap) {}
template <int Rank>
KERF_INLINE void copyBox(Shared to, TensorMap map, Shared barrier,
                         Vec<i32, Rank> at, KERF_HERE) {
  sim::copyBox(to.offset, *map, barrier.offset, {Rank, at.lanes, nullptr},
               {line, column});
}
template <int Rank> KERF_INLINE void prefetchBox(TensorMap, Vec<i32, Rank>) {}
KERF_INLINE void copyPixels(Shared to, TensorMap map, Shared barrier,
                            Vec<i32, 4> at, Vec<i32, 2> tap, KERF_HERE) {
  sim::copyBox(to.offset, *map, barrier.offset, {4, at.lanes, tap.lanes},
               {line, column});
}

//===- A warpgroup's products ---------------------------------------------===//

using sim::beginProducts;
using sim::commitProducts;

KERF_INLINE i64 describeTile(Shared tile) {
  return tileDescriptor(tile.offset);
}
template <int Pending> KERF_INLINE void awaitProducts(KERF_HERE) {
  sim::awaitProducts(Pending, {line, column});
}
template <typename Vector>
KERF_INLINE Vector settled(Vector registers, KERF_HERE) {
  sim::touchSums({line, column});
  return registers;
}
template <typename T, int Lanes, bool IsDepthByColumns>
KERF_INLINE Vec<float, Lanes> groupMma(i64 a, i64 b, Vec<float, Lanes> c,
                                       KERF_HERE) {
  sim::groupMma({c.lanes, u64(a), u64(b), 2 * Lanes, IsDepthByColumns,
                 operandOf<T>, true, nullptr},
                {line, column});
  return c;
}
template <typename T, int Lanes>
KERF_INLINE Vec<float, Lanes> groupMmaHeld(Vec<i32, 4> a, i64 b,
                                           Vec<float, Lanes> c, KERF_HERE) {
  sim::groupMma({c.lanes, 0, u64(b), 2 * Lanes, true, operandOf<T>, true,
                 reinterpret_cast<u32 *>(a.lanes)},
                {line, column});
  return c;
}
