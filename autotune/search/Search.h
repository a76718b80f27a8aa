// Chooses which schedule of a kernel to try next.

#pragma once

#include "autotune/search/Surrogate.h"
#include "codegen/schedule/Generator.h"

#include <random>
#include <set>

namespace kerf {

/// Keeps a pool of candidates: those that the generators' cost models rank
/// highest, and the neighbours of each that did well. The next is the one that
/// is expected to gain most, once the models are corrected by all trials so
/// far.
class Search {
public:
  explicit Search(const Problem &problem);

  const Schedule &defaultSchedule() const { return suggestions.front(); }
  /// The legal schedule that is nearest to another kernel's is tried first, if
  /// it looks plausible.
  void seed(const Schedule &foreign);
  /// `ratio` is the time over the default's; infinite for a failure.
  void observe(const Schedule &schedule, double ratio);

  struct Proposal {
    Schedule schedule;
    /// As a share of the best time so far.
    double expectedGain;
  };
  /// None once the pool is spent.
  std::optional<Proposal> propose();
  /// Any that has not been tried, for comparison.
  std::optional<Proposal> proposeAtRandom();
  /// The cost model's own guess at the ratio.
  double estimate(const Schedule &schedule);

private:
  struct Space {
    const Generator *generator;
    SmallVector<NamedChoice> choices;
    CostModel model;
    double firstCycles; // Of its first suggestion.
  };
  struct Candidate {
    Schedule schedule;
    Surrogate::Point point;
    double prior; // The logarithm of `estimate`.
  };
  /// Schedules that have the same one make the same code.
  using Identity = std::pair<int64_t, SmallVector<double, 8>>;

  Space *spaceOf(const Schedule &schedule);
  Candidate describe(const Schedule &schedule);
  std::optional<Schedule> sample(const Space &space);
  void offer(Candidate candidate);
  void offerNeighbours(const Schedule &schedule);

  Problem problem;
  SmallVector<Schedule> suggestions;
  SmallVector<Space, 3> spaces;
  Estimate defaultEstimate;
  std::map<Identity, Candidate> pool;
  std::set<Identity> tried;
  SmallVector<Candidate> seeds;
  Surrogate surrogate;
  double best = 0; // The logarithm of the least ratio.
  std::mt19937 random;
};

} // namespace kerf
