#include "autotune/Search.h"

namespace kerf {

std::optional<Schedule> Search::stepped(Schedule from, const Choice &choice,
                                        int64_t steps) const {
  int64_t &value = from.choices[choice.name.str()];
  int64_t position =
      llvm::find(choice.values, value) - choice.values.begin() + steps;
  if (position < 0 || position >= std::ssize(choice.values))
    return std::nullopt;
  value = choice.values[position];
  return findGenerator(problem.target, from.generator)
      ->adjust(problem, from, choice.name);
}

SmallVector<Schedule> Search::neighbours(const Schedule &from) const {
  SmallVector<Schedule> found;
  for (const Choice &choice :
       findGenerator(problem.target, from.generator)->choices(problem)) {
    // A long list is fine-grained, and one step would be lost in the noise.
    int64_t stride = choice.values.size() > 10 ? 3 : 1;
    for (int64_t steps : {-stride, stride})
      if (std::optional<Schedule> next = stepped(from, choice, steps))
        found.push_back(*next);
  }
  return found;
}

std::optional<Schedule> Search::firstUntried(ArrayRef<Schedule> candidates) {
  for (const Schedule &candidate : candidates)
    if (isLegal(problem, candidate) && tried.insert(candidate.str()).second)
      return candidate;
  return std::nullopt;
}

std::optional<Schedule> Search::next(const Schedule &best) {
  SmallVector<Schedule> candidates = suggestions, near = neighbours(best);
  std::ranges::shuffle(near, random);
  Schedule before = std::exchange(previousBest, best);
  if (before.generator == best.generator)
    for (const Choice &choice :
         findGenerator(problem.target, best.generator)->choices(problem))
      for (const Schedule &neighbour : near)
        if ((neighbour[choice.name] - best[choice.name]) *
                (best[choice.name] - before[choice.name]) >
            0)
          candidates.push_back(neighbour);
  llvm::append_range(candidates, near);
  if (std::optional<Schedule> found = firstUntried(candidates))
    return found;

  SmallVector<Schedule> far;
  for (const Schedule &neighbour : near)
    llvm::append_range(far, neighbours(neighbour));
  std::ranges::shuffle(far, random);
  return firstUntried(far);
}

} // namespace kerf
