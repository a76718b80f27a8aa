#include "codegen/cuda/Team.h"

#include "codegen/emit/Anchors.h"

namespace kerf::cuda {

Team::Team(BlockEmitter &e, int64_t size, int64_t across)
    : size(size), across(across), e(e) {
  Index seat = delinearize(e.thread, {perBlock() / across, size, across});
  member = seat[1];
  number = seat[0] * across + seat[2];
}

Emitter::Values Team::overWarps(Combiner combiner, Type elementType,
                                Value total, ArrayRef<SymInt> counts) const {
  Lanes lanes = e.makeLanes(widthOf(total), widthOf(total));
  Pointer totals =
      e.allocateShared(scalarTypeOf(elementType),
                       e.block.threads / warpSize * across * lanes.width);
  auto slot = [&](const SymInt &warp) {
    return totals + (warp * across + mod(e.thread, across)) * lanes.width +
           lanes.id;
  };
  SymInt warp = floorDiv(e.thread, warpSize),
         first = floorDiv(warp, warps()) * warps();
  e.whenLess(mod(e.thread, warpSize), across,
             [&] { e.store(total, slot(warp), lanes); });
  e.barrier();
  return llvm::map_to_vector<4>(counts, [&](const SymInt &count) {
    return emitReduction(
        e, combiner, elementType, count, lanes,
        [&](const Index &i) { return e.load(slot(first + i[0]), lanes); });
  });
}

Value Team::combine(Combiner combiner, Type elementType, Value value) const {
  Value total = e.combineInWarp(combiner, elementType, value, across,
                                std::min(size * across, warpSize));
  return warps() > 1
             ? overWarps(combiner, elementType, total, SymInt(warps()))[0]
             : total;
}

Team::Scan Team::scan(Combiner combiner, Type elementType, Value value) const {
  auto both = [&](Value a, Value b) {
    return emitCombine(e, combiner, elementType, a, b);
  };
  // At each step, neighbouring groups of lanes trade their totals.
  Scan so{e.constant(identityOf(combiner, elementType)), value};
  for (int64_t bit = across; bit < std::min(size * across, warpSize);
       bit *= 2) {
    Value other = e.exchange(so.total, bit),
          isLater = e.holds(Bound{0, mod(floorDiv(e.thread, bit), 2)});
    so = {emitSelect(e, isLater, both(other, so.before), so.before),
          both(other, so.total)};
  }
  if (warps() <= 1)
    return so;
  Emitter::Values totals =
      overWarps(combiner, elementType, so.total,
                {mod(floorDiv(e.thread, warpSize), warps()), warps()});
  return {both(totals[0], so.before), totals[1]};
}

SymInt partsFor(const SymInt &slices, const SymInt &length, int64_t wanted,
                int64_t least) {
  return max(min(floorDiv(wanted, max(slices, 1)), floorDiv(length, least)), 1);
}

SymInt partsFor(BlockEmitter &e, const SymInt &slices, const SymInt &length,
                int64_t wanted, int64_t least) {
  SymInt parts = partsFor(slices, length, wanted, least);
  return parts.typical() == 1 && e.assumes({parts, 2}) ? 1 : parts;
}

} // namespace kerf::cuda
