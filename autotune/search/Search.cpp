#include "autotune/search/Search.h"

#include <numbers>

namespace kerf {
namespace {

// All of these are in logarithms of time, so 0.05 is about 5%.
/// How far off a cost model is, between schedules and between algorithms.
constexpr double modelSpread = 0.04, familySpread = 0.2;
/// Settings that are far apart, and do not come from the generator's reasoning,
/// are often slower than the model says.
constexpr double leapPenalty = 0.02;
/// A change that loses or gains more says no more about like changes.
constexpr double maxLoss = 0.06, maxGain = 0.3;
/// An algorithm that starts out so far behind may still win once it is tuned.
constexpr double withinReach = 0.12;
/// How much schedules differ where there is no model.
constexpr double blindSpread = 0.12;
/// What to hold against a generator that did not want the kernel.
constexpr double outsiderPenalty = 0.5;
/// A gain that is smaller would not win its race.
constexpr double margin = 0.01;

constexpr size_t samples = 1000, leaps = 24, maxSeeds = 2;

} // namespace

Search::Search(const Problem &problem, Experience &experience,
               bool keepsToOneThread)
    : problem(problem), keepsToOneThread(keepsToOneThread),
      suggestions(suggestSchedules(problem)), experience(experience) {
  llvm::append_range(suggestions, furtherSchedules(problem));
  for (const Schedule &suggestion : suggestions) {
    if (spaceOf(suggestion))
      continue;
    const Generator *generator =
        findGenerator(problem.target, suggestion.generator);
    CostModel model = generator->costModel(problem);
    spaces.push_back({generator, generator->choices(problem), model,
                      model(suggestion).cycles});
  }
  if (std::optional<Schedule> alone = singleThreaded())
    suggestions.push_back(*alone);
  for (const Schedule &suggestion : suggestions) {
    Candidate candidate = describe(withinThreadLimit(suggestion));
    candidate.expected = candidate.prior;
    candidate.spread = familySpread;
    candidate.choice = candidate.change =
        formatText("{} {} for {}", suggestion.generator,
                   candidate.identity.family, defaultSchedule().generator);
    offer(candidate);
  }
  for (Space &space : spaces) {
    std::multimap<double, Schedule> byCycles;
    for (size_t i = 0; i < (space.firstCycles > 0 ? samples : leaps); ++i)
      if (std::optional<Schedule> schedule = sample(space))
        byCycles.emplace(space.model(*schedule).cycles, *schedule);
    llvm::append_range(space.ranked, llvm::make_second_range(byCycles));
  }
}

std::optional<Schedule> Search::singleThreaded() const {
  if (!defaultSchedule().choices.contains(std::string_view(threadsChoice)))
    return std::nullopt;
  Problem alone = problem;
  alone.target.threads = 1;
  Schedule schedule = suggestSchedules(alone).front();
  schedule.choices[threadsChoice.str()] = 1;
  return isLegal(problem, schedule) &&
                 llvm::any_of(spaces,
                              [&](const Space &space) {
                                return space.generator->name() ==
                                       schedule.generator;
                              })
             ? std::optional(schedule)
             : std::nullopt;
}

Search::Space *Search::spaceOf(const Schedule &schedule) {
  Space *found = llvm::find_if(spaces, [&](const Space &space) {
    return space.generator->name() == schedule.generator;
  });
  return found == spaces.end() ? nullptr : found;
}

Schedule Search::withinThreadLimit(Schedule schedule) const {
  if (auto threads = schedule.choices.find(std::string_view(threadsChoice));
      keepsToOneThread && threads != schedule.choices.end())
    threads->second = 1;
  return schedule;
}

std::optional<Schedule> Search::sample(const Space &space) {
  Schedule schedule =
      withinThreadLimit(drawSchedule(*space.generator, space.choices, random));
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
  return {schedule,
          {estimate.algorithm * std::ssize(spaces) + (&space - &home),
           {estimate.form.begin(), estimate.form.end()}},
          prior};
}

void Search::offer(const Candidate &candidate) {
  const Identity &identity = candidate.identity;
  auto known = pool.find(identity);
  if (!tried.contains(identity) &&
      (known == pool.end() || candidate.expected < known->second.expected))
    pool.insert_or_assign(identity, candidate);
}

void Search::offerNeighbours(const Candidate &from, double logarithm) {
  const Space &space = *spaceOf(from.schedule);
  for (const NamedChoice &choice : space.choices) {
    for (int64_t value : choice.values) {
      Schedule changed = from.schedule;
      changed.choices[choice.name.str()] = value;
      changed = space.generator->adjust(problem, changed, from.schedule);
      if (!space.generator->allows(problem, changed))
        continue;
      Candidate candidate = describe(withinThreadLimit(changed));
      candidate.expected = logarithm + candidate.prior - from.prior;
      candidate.spread = candidate.identity.family != from.identity.family
                             ? familySpread / 2
                         : space.firstCycles > 0 ? modelSpread
                                                 : blindSpread;
      candidate.choice = formatText("{} {}", changed.generator, choice.name);
      candidate.change = formatText("{}={}", candidate.choice, value);
      offer(candidate);
    }
  }
}

/// A leap takes the choices that the cost model cares about from a schedule
/// that it ranks high, and keeps the others.
void Search::offerLeaps(const Candidate &from, double logarithm) {
  const Space &space = *spaceOf(from.schedule);
  size_t offered = 0;
  for (Schedule leap : space.ranked) {
    if (describe(leap).identity.family != from.identity.family)
      continue;
    double cycles = space.model(leap).cycles;
    for (const auto &[name, value] : from.schedule.choices) {
      Schedule nearer = leap;
      nearer.choices[name] = value;
      if (cycles > 0 && space.generator->allows(problem, nearer) &&
          space.model(nearer).cycles == cycles)
        leap = nearer;
    }
    Candidate candidate = describe(withinThreadLimit(leap));
    candidate.expected = logarithm + candidate.prior - from.prior + leapPenalty;
    candidate.spread = space.firstCycles > 0 ? 1.5 * modelSpread : blindSpread;
    candidate.choice = candidate.change = leap.generator + " leap";
    offer(candidate);
    if (++offered == leaps)
      return;
  }
}

void Search::seed(const Schedule &foreign) {
  const Space *space = spaceOf(foreign);
  if (!space || seeds.size() == maxSeeds)
    return;
  Schedule near{foreign.generator};
  // A choice that it lacks is as this kernel would have it.
  auto theirs = foreign.choices;
  for (const Schedule &suggestion : suggestions)
    if (suggestion.generator == foreign.generator)
      theirs.insert(suggestion.choices.begin(), suggestion.choices.end());
  for (const NamedChoice &choice : space->choices)
    near.choices[choice.name.str()] = choice.atMost(theirs[choice.name.str()]);
  if (!isLegal(problem, near))
    return;
  Candidate candidate = describe(withinThreadLimit(near));
  if (candidate.prior < modelSpread && !tried.contains(candidate.identity))
    seeds.push_back(candidate);
}

void Search::observe(const Schedule &schedule, double ratio) {
  if (!spaceOf(schedule) || !isLegal(problem, schedule))
    return;
  Candidate candidate = describe(schedule);
  const Identity &identity = candidate.identity;
  double logarithm = std::log(ratio);
  if (auto offered = pool.find(identity); offered != pool.end()) {
    double surprise =
        std::clamp(logarithm - offered->second.expected, -maxGain, maxLoss);
    for (Surprises *like : {&byChoice[offered->second.choice],
                            &experience[offered->second.change]})
      *like = {like->sum + surprise, like->count + 1};
    pool.erase(offered);
  }
  tried.insert(identity);
  llvm::erase_if(seeds, [&](const Candidate &seed) {
    return tried.contains(seed.identity);
  });
  bool isFirstOfItsKind =
      triedFamilies.insert(candidate.identity.family).second;
  if (logarithm < best + (isFirstOfItsKind ? withinReach : 0))
    offerNeighbours(candidate, logarithm);
  if (isFirstOfItsKind && logarithm < best + withinReach)
    offerLeaps(candidate, logarithm);
  best = std::min(best, logarithm);
}

void Search::dismiss(const Schedule &schedule) {
  Candidate candidate = describe(schedule);
  const Identity &identity = candidate.identity;
  // Other values of that choice are then likely to change nothing either.
  if (auto offered = pool.find(identity); offered != pool.end())
    ++byChoice[offered->second.choice].count;
  tried.insert(identity);
  pool.erase(identity);
  llvm::erase_if(
      seeds, [&](const Candidate &seed) { return seed.schedule == schedule; });
}

double Search::estimate(const Schedule &schedule) {
  return spaceOf(schedule) ? std::exp(describe(schedule).prior) : 1;
}

double Search::expectedGainOf(const Candidate &candidate) {
  // Another value of the same choice says less than the same value in another
  // kernel.
  constexpr double ownWeight = 0.4;
  Surprises own = byChoice[candidate.choice],
            shared = experience[candidate.change];
  double mean = candidate.expected +
                (ownWeight * own.sum + shared.sum) /
                    (2 + ownWeight * own.count + shared.count),
         deviation = candidate.spread / std::sqrt(1 + ownWeight * own.count +
                                                  std::log1p(shared.count) / 2);
  // How far a normal variable is expected to lie below the level.
  double z = (best - margin - mean) / deviation;
  return deviation * (z * std::erfc(-z / std::numbers::sqrt2) / 2 +
                      std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi));
}

std::optional<Search::Proposal> Search::propose() {
  std::optional<Proposal> chosen;
  for (const Candidate &candidate : llvm::make_second_range(pool)) {
    double gain = expectedGainOf(candidate);
    if (!chosen || gain > chosen->expectedGain)
      chosen = {candidate.schedule, gain};
  }
  // Few candidates are ever proposed, so it is only now that this is checked.
  if (chosen && !isLegal(problem, chosen->schedule)) {
    dismiss(chosen->schedule);
    return propose();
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
    if (!tried.contains(describe(*schedule).identity) &&
        isLegal(problem, *schedule))
      return Proposal{*schedule, 1};
  }
  return std::nullopt;
}

} // namespace kerf
