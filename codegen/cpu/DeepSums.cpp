#include "codegen/cpu/DeepSums.h"

#include "codegen/emit/Sums.h"

namespace kerf::cpu {

/// The passes that add up in f32. That is all of them in ordinary networks.
static constexpr int64_t runPasses = maxSerialTerms;

DeepSums::DeepSums(TaskEmitter &e, Type type, int64_t size,
                   const SymInt &passes, int64_t lanes)
    : sums(e.allocate(type, size)), e(e), passes(passes), lanes(lanes) {
  if (type.isF32() && !provablyLessEqual(passes, runPasses))
    totals = e.allocate(e.builder.getF64Type(), size);
}

SymInt DeepSums::passOfTile(const SymInt &pass) const {
  return totals ? mod(pass, runPasses) : pass;
}

void DeepSums::endPass(const SymInt &pass, const Span &part) const {
  if (!totals)
    return;
  auto moveSums = [&] {
    Value isFirstRun = e.holds(Bound{pass, runPasses});
    e.loop(floorDiv(part.size, lanes), [&](const SymInt &vector) {
      Lanes all = e.makeLanes(lanes, lanes);
      SymInt at = part.first + vector * lanes + all.id;
      Value run = e.load(sums + at, all);
      Value earlier = emitSelect(e, isFirstRun, emptyTotal(e, run),
                                 e.load(*totals + at, all));
      Value total = addToTotal(e, earlier, run);
      e.store(total, *totals + at, all);
      e.store(roundTotal(e, total), sums + at, all);
    });
  };
  SymInt leftInRun = min(runPasses - 1 - passOfTile(pass), passes - 1 - pass);
  e.whenLess(runPasses, passes, [&] { e.whenLess(leftInRun, 1, moveSums); });
}

} // namespace kerf::cpu
