#include "autotune/measure/Variants.h"

#include "ir/Model.h"

namespace kerf {
namespace {

/// Rounds go on for so long, and for so many if those take longer.
constexpr double timingSeconds = 0.6;
constexpr int64_t minRounds = 5, maxRounds = 4096;

bool agree(StringRef first, StringRef second, const BuiltVariant &built) {
  if (first.size() != second.size())
    return false;
  for (Type type : modelIn(*built.planned).getResultTypes()) {
    auto tensor = cast<TensorType>(type);
    if (isLate(tensor))
      continue;
    auto shape =
        llvm::map_to_vector(tensor.getShape(), std::mem_fn(&SymInt::typical));
    Literal a = Literal::borrow(tensor.getElementType(), shape, first.begin()),
            b = Literal::borrow(tensor.getElementType(), shape, second.begin());
    if (a.byteSize() > std::ssize(first) ||
        relativeError(a, b) > built.tolerance)
      return false;
    first = first.drop_front(a.byteSize());
    second = second.drop_front(a.byteSize());
  }
  return true;
}

} // namespace

VariantRace::VariantRace(BuildVariant build, size_t sizeCount,
                         const Runner &runner)
    : build(std::move(build)) {
  while (sizes.size() < sizeCount)
    sizes.emplace_back(runner);
}

Expected<unsigned> VariantRace::load(size_t size, const Variant &variant,
                                     std::optional<unsigned> keep) {
  AtSize &at = sizes[size];
  for (unsigned slot = 0; slot < RunnerSlots; ++slot)
    if (at.timer.isLoaded(slot) && at.variants[slot] == variant)
      return slot;
  unsigned slot = keep == 0U ? 1 : 0;
  KERF_TRY(std::shared_ptr<BuiltVariant> built, build(variant, size));
  KERF_TRY(auto bytes, mapFile(built->library.path()));
  at.variants[slot] = variant;
  at.built[slot] = built;
  KERF_CHECK(at.timer.load(slot, bytes->getBuffer(), modelIn(*built->planned)));
  return slot;
}

Expected<std::map<std::string, Question>>
VariantRace::questionsOf(const Variant &variant) {
  KERF_TRY(unsigned slot, load(0, variant, std::nullopt));
  return sizes.front().built[slot]->questions;
}

Expected<VariantRace::Outcome> VariantRace::race(const Variant &incumbent,
                                                 const Variant &challenger,
                                                 ModelTimer::Detail detail) {
  double start = clockSeconds(), firstSeconds = 0;
  Outcome outcome;
  for (auto [size, at] : llvm::enumerate(sizes)) {
    KERF_TRY(unsigned held, load(size, incumbent, std::nullopt));
    KERF_TRY(unsigned other, load(size, challenger, held));
    outcome.agrees &= agree(at.timer.outputsOf(held), at.timer.outputsOf(other),
                            *at.built[other]);
    double turn = at.timer.turnSeconds;
    KERF_TRY(
        auto seconds,
        at.timer.time(detail, maxRounds,
                      clockSeconds() + std::max(timingSeconds,
                                                2 * turn * (minRounds + 0.5))));
    double total = std::max(llvm::sum_of(seconds[held]), 1e-9);
    firstSeconds = size == 0 ? total : firstSeconds;
    double weight = firstSeconds / total / double(sizes.size());
    for (auto [side, slot] : {std::pair(&outcome.incumbent, held),
                              std::pair(&outcome.challenger, other)}) {
      side->seconds += weight * llvm::sum_of(seconds[slot]);
      if (detail == ModelTimer::Detail::Kernels)
        for (auto [kernel, own] : llvm::zip(
                 kernelsOf(modelIn(*at.built[slot]->planned)), seconds[slot]))
          side->kernels.push_back({kernel, weight * own});
    }
  }
  raceSeconds = std::max(clockSeconds() - start, raceSeconds / 2);
  return outcome;
}

} // namespace kerf
