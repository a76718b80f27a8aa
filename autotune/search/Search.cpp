#include "autotune/search/Search.h"

namespace kerf {
namespace {

// All of these are in logarithms of time, so 0.05 is about 5%.
/// How far off a cost model is, between schedules and between algorithms.
constexpr double modelSpread = 0.05, familySpread = 0.2;
/// How much schedules differ where there is no model.
constexpr double blindSpread = 0.12;
/// What to hold against a generator that did not want the kernel.
constexpr double outsiderPenalty = 0.5;
/// An error beyond this says that the schedule is bad, and little of others.
constexpr double maxError = 0.3;
/// A gain that is smaller would not win its race.
constexpr double margin = 0.01;

constexpr size_t samples = 2000, keptSamples = 150, maxSeeds = 2;
/// Beyond this, choosing would take as long as a trial.
constexpr size_t maxObservations = 200;

} // namespace

Search::Search(const Problem &problem)
    : problem(problem), suggestions(suggestSchedules(problem)) {
  for (const Schedule &suggestion : suggestions) {
    if (spaceOf(suggestion))
      continue;
    const Generator *generator =
        findGenerator(problem.target, suggestion.generator);
    CostModel model = generator->costModel(problem);
    spaces.push_back({generator, generator->choices(problem), model,
                      model(suggestion).cycles});
  }
  defaultEstimate = spaces.front().model(defaultSchedule());
  for (const Schedule &suggestion : suggestions) {
    offer(describe(suggestion));
    offerNeighbours(suggestion);
  }
  for (const Space &space : spaces) {
    std::vector<Candidate> ranked;
    for (size_t i = 0; i < (space.firstCycles > 0 ? samples : keptSamples); ++i)
      if (std::optional<Schedule> schedule = sample(space))
        ranked.push_back(describe(*schedule));
    std::ranges::stable_sort(ranked, {}, &Candidate::prior);
    for (const Candidate &candidate : ArrayRef(ranked).take_front(keptSamples))
      offer(candidate);
  }
}

Search::Space *Search::spaceOf(const Schedule &schedule) {
  Space *found = llvm::find_if(spaces, [&](const Space &space) {
    return space.generator->name() == schedule.generator;
  });
  return found == spaces.end() ? nullptr : found;
}

std::optional<Schedule> Search::sample(const Space &space) {
  Schedule schedule = drawSchedule(*space.generator, space.choices, random);
  return space.generator->allows(problem, schedule) ? std::optional(schedule)
                                                    : std::nullopt;
}

Search::Candidate Search::describe(const Schedule &schedule) {
  const Space &space = *spaceOf(schedule), &home = spaces.front();
  Estimate estimate = space.model(schedule);
  bool hasModel = space.firstCycles > 0;
  double prior = hasModel ? std::log(estimate.cycles / space.firstCycles) : 0;
  if (&space != &home)
    prior += hasModel && home.firstCycles > 0
                 ? std::log(space.firstCycles / home.firstCycles)
                 : outsiderPenalty;
  auto familyOf = [&](const Space &of, const Estimate &any) {
    return any.algorithm * std::ssize(spaces) + (&of - &home);
  };
  int64_t family = familyOf(space, estimate);
  return {
      schedule,
      {family, estimate.form,
       family == familyOf(home, defaultEstimate) ? modelSpread : familySpread,
       hasModel ? modelSpread : blindSpread},
      prior};
}

void Search::offer(Candidate candidate) {
  Identity identity{candidate.point.family, candidate.point.form};
  if (!tried.contains(identity) && !pool.contains(identity) &&
      isLegal(problem, candidate.schedule))
    pool.emplace(identity, std::move(candidate));
}

void Search::offerNeighbours(const Schedule &schedule) {
  const Space &space = *spaceOf(schedule);
  for (const NamedChoice &choice : space.choices) {
    for (int64_t value : choice.values) {
      Schedule changed = schedule;
      changed.choices[choice.name.str()] = value;
      changed = space.generator->adjust(problem, changed, schedule);
      if (space.generator->allows(problem, changed))
        offer(describe(changed));
    }
  }
}

void Search::seed(const Schedule &foreign) {
  const Space *space = spaceOf(foreign);
  if (!space || seeds.size() == maxSeeds)
    return;
  Schedule near{foreign.generator};
  auto theirs = foreign.choices; // One that it lacks takes the least value.
  for (const NamedChoice &choice : space->choices)
    near.choices[choice.name.str()] = choice.atMost(theirs[choice.name.str()]);
  if (!isLegal(problem, near))
    return;
  Candidate candidate = describe(near);
  if (candidate.prior < modelSpread &&
      !tried.contains({candidate.point.family, candidate.point.form}))
    seeds.push_back(candidate);
}

void Search::observe(const Schedule &schedule, double ratio) {
  if (!spaceOf(schedule) || !isLegal(problem, schedule))
    return;
  Candidate candidate = describe(schedule);
  Identity identity{candidate.point.family, candidate.point.form};
  tried.insert(identity);
  pool.erase(identity);
  llvm::erase_if(seeds, [&](const Candidate &seed) {
    return tried.contains({seed.point.family, seed.point.form});
  });
  double logarithm = std::log(ratio);
  if (std::isfinite(logarithm) && surrogate.size() < maxObservations)
    surrogate.observe(candidate.point, std::clamp(logarithm - candidate.prior,
                                                  -2 * maxError, maxError));
  if (logarithm < best + margin)
    offerNeighbours(schedule);
  best = std::min(best, logarithm);
}

double Search::estimate(const Schedule &schedule) {
  return spaceOf(schedule) ? std::exp(describe(schedule).prior) : 1;
}

std::optional<Search::Proposal> Search::propose() {
  std::optional<Proposal> chosen;
  for (const Candidate &candidate : llvm::make_second_range(pool)) {
    Surrogate::Belief belief = surrogate.predict(candidate.point);
    double gain = belief.expectedShortfall(best - margin - candidate.prior);
    if (!chosen || gain > chosen->expectedGain)
      chosen = {candidate.schedule, gain};
  }
  if (chosen && !seeds.empty())
    chosen->schedule = seeds.front().schedule;
  return chosen;
}

std::optional<Search::Proposal> Search::proposeAtRandom() {
  for (size_t attempt = 0; attempt < 10 * samples; ++attempt) {
    std::optional<Schedule> schedule = sample(spaces[random() % spaces.size()]);
    if (!schedule)
      continue;
    Surrogate::Point point = describe(*schedule).point;
    if (!tried.contains({point.family, point.form}) &&
        isLegal(problem, *schedule))
      return Proposal{*schedule, 1};
  }
  return std::nullopt;
}

} // namespace kerf
