// Chooses which schedule of a kernel to try next.

#pragma once

#include "codegen/Generator.h"

#include <random>
#include <set>

namespace kerf {

/// Tries the generators' suggestions, and then climbs from the best so far:
/// first on in the direction that last paid, then to neighbours, then two steps
/// away.
class Search {
public:
  explicit Search(const Problem &problem)
      : problem(problem), suggestions(suggestSchedules(problem)) {}

  const Schedule &defaultSchedule() const { return suggestions.front(); }
  void markTried(const Schedule &schedule) { tried.insert(schedule.str()); }
  /// A legal schedule that has not been tried; none if `best` has none near it.
  std::optional<Schedule> next(const Schedule &best);

private:
  /// The legal schedules that differ from `from` by one step of one choice.
  SmallVector<Schedule> neighbours(const Schedule &from) const;
  std::optional<Schedule> stepped(Schedule from, const Choice &choice,
                                  int64_t steps) const;
  std::optional<Schedule> firstUntried(ArrayRef<Schedule> candidates);

  Problem problem;
  SmallVector<Schedule> suggestions;
  std::set<std::string> tried;
  Schedule previousBest;
  std::mt19937 random;
};

} // namespace kerf
