// Chooses which schedule of a kernel to try next.

#pragma once

#include "codegen/schedule/Generator.h"

#include <random>
#include <set>

namespace kerf {

/// How the changes of one sort have turned out: the logarithms of their times
/// over what was expected of them.
struct Surprises {
  double sum = 0, count = 0;
};
/// By a generator, a choice and its new value. The kernels of a run share it.
using Experience = std::map<std::string, Surprises>;

/// Climbs from the generators' suggestions, a choice at a time, and now and
/// then leaps to a schedule that a cost model ranks high. A candidate is
/// expected to differ from the schedule that it comes from as the cost model
/// says, and as like changes have surprised before. The next is the one that is
/// expected to gain most.
class Search {
public:
  /// With `keepsToOneThread`, it proposes nothing that calls on helpers.
  Search(const Problem &problem, Experience &experience,
         bool keepsToOneThread = false);

  const Schedule &defaultSchedule() const { return suggestions.front(); }
  /// The default for one thread, kept to one thread, if there are several.
  std::optional<Schedule> singleThreaded() const;
  /// The legal schedule that is nearest to another kernel's is tried first, if
  /// it looks plausible.
  void seed(const Schedule &foreign);
  /// `ratio` is the time over the default's; infinite for a failure.
  void observe(const Schedule &schedule, double ratio);

  /// It is not worth a trial, as when it makes the code of one that has had
  /// one.
  void dismiss(const Schedule &schedule);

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
    /// Drawn at random, from the one that the cost model likes best.
    std::vector<Schedule> ranked;
  };
  /// Schedules that have the same one make the same code.
  struct Identity {
    int64_t family; // A generator, and one of its algorithms.
    std::vector<double> form;
    auto operator<=>(const Identity &) const = default;
  };
  struct Candidate {
    Schedule schedule;
    Identity identity;
    double prior; // The logarithm of `estimate`.
    /// The logarithm of its ratio, by the cost model and the trial of the
    /// schedule that it comes from; and how far off that may be.
    double expected = 0, spread = 0;
    /// The choice that it changes; and that with its new value.
    std::string choice, change;
  };

  Space *spaceOf(const Schedule &schedule);
  Schedule withinThreadLimit(Schedule schedule) const;
  Candidate describe(const Schedule &schedule);
  std::optional<Schedule> sample(const Space &space);
  void offer(const Candidate &candidate);
  void offerNeighbours(const Candidate &from, double logarithm);
  void offerLeaps(const Candidate &from, double logarithm);
  double expectedGainOf(const Candidate &candidate);

  Problem problem;
  bool keepsToOneThread;
  SmallVector<Schedule> suggestions;
  SmallVector<Space, 3> spaces;
  std::map<Identity, Candidate> pool;
  std::set<Identity> tried;
  std::vector<Candidate> seeds;
  Experience &experience;
  std::map<std::string, Surprises> byChoice; // Of this kernel alone.
  std::set<int64_t> triedFamilies;
  double best = 0; // The logarithm of the least ratio.
  std::mt19937 random;
};

} // namespace kerf
