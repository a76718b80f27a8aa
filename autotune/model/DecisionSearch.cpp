// An answer's *subgraph* is the kernels that its question has tagged, and those
// that read their results. Subgraphs are raced where they are, in the model:
//
// 1. Builds the model with other answers to some questions of one kind. They
//    are as few as the time allows, since neighbours disturb each other.
// 2. Compares each subgraph's time with what it was before.
// 3. Builds the model with just the answers that gained. They become winners if
//    whole runs are faster too, and give the same outputs.

#include "autotune/model/DecisionSearch.h"

#include "codegen/library/Description.h"

namespace kerf {
namespace {

using Detail = ModelTimer::Detail;

/// Less cannot be told from noise: in a subgraph, and in whole runs.
constexpr double leastOwnGain = 0.015, leastModelGain = 0.005;
/// A subgraph with a smaller share of the model's time is not worth a build.
constexpr double leastShare = 0.005;

struct Subgraph {
  double seconds = 0;
  std::string label; // Of its first kernel.
};

Subgraph subgraphOf(StringRef key, const VariantRace::Side &side) {
  Subgraph subgraph;
  DenseSet<Operation *> tagged;
  auto isTagged = [&](Value input) {
    return tagged.contains(input.getDefiningOp());
  };
  for (auto [kernel, seconds] : side.kernels) {
    if (llvm::is_contained(tagsOf(kernel.getLoc()), key) &&
        tagged.insert(kernel).second && subgraph.label.empty())
      subgraph.label = labelWithShapeOf(kernel);
    if (tagged.contains(kernel) || llvm::any_of(kernel.getInputs(), isTagged))
      subgraph.seconds += seconds;
  }
  return subgraph;
}

class DecisionSearch {
public:
  DecisionSearch(const ModelContext &context, double deadline)
      : context(context), deadline(deadline) {}

  Error run() {
    KERF_CHECK(findOpenQuestions());
    while (!open.empty() && clockSeconds() + roundSeconds() < deadline) {
      KERF_CHECK(playRound(nextBatch()));
      KERF_CHECK(context.onProgress());
    }
    return Error::success();
  }

private:
  /// A question that has options left to try.
  struct Open {
    Question question;
    TaskRecord record;
    SmallVector<std::string> untried;
    double share; // Of the model's time.
  };
  /// One of those options, in this round.
  struct Attempt {
    Open *open;
    std::string option;
    double before = 0, after = 0; // The subgraph's seconds.
  };

  /// None if a variant does not build or run.
  std::optional<VariantRace::Outcome> raceWith(ArrayRef<Attempt> attempts,
                                               Detail detail) {
    return llvm::expectedToOptional(
        context.race.race(incumbent, with(attempts), detail));
  }

  Variant with(ArrayRef<Attempt> attempts) const {
    Variant variant = incumbent;
    for (const Attempt &attempt : attempts)
      variant.answers[attempt.open->question.key()] = attempt.option;
    return variant;
  }

  /// Adds those that the incumbent asks, and drops those that it does not.
  Error findOpenQuestions() {
    auto questions =
        llvm::expectedToOptional(context.race.questionsOf(incumbent))
            .value_or(std::map<std::string, Question>());
    std::erase_if(open, [&](const auto &entry) {
      return !questions.contains(entry.first);
    });
    std::erase_if(questions, [&](const auto &entry) {
      return !seen.insert(entry.first).second;
    });
    std::optional<VariantRace::Outcome> profile;
    if (!questions.empty())
      profile = raceWith({}, Detail::Kernels);
    if (!profile)
      return Error::success();
    for (const auto &[key, question] : questions) {
      Subgraph subgraph = subgraphOf(key, profile->incumbent);
      KERF_TRY(TaskRecord record,
               context.load(RecordKind::Decision, toJsonText(key),
                            question.kind + " at " + subgraph.label));
      auto untried = llvm::filter_to_vector(
          llvm::drop_begin(question.options),
          [&](StringRef option) { return !record.find(option); });
      double share = subgraph.seconds / profile->incumbent.seconds;
      if (!untried.empty() && share >= leastShare)
        open.emplace(key, Open{question, record, untried, share});
    }
    return Error::success();
  }

  /// With its second build, which not all rounds have.
  double roundSeconds() const { return 1.5 * context.race.raceSeconds; }

  /// The weightiest open questions, of the kind that the weightiest has.
  SmallVector<Attempt> nextBatch() {
    auto all = llvm::to_vector(
        llvm::make_pointer_range(llvm::make_second_range(open)));
    std::ranges::stable_sort(all, std::greater(), &Open::share);
    double options = 0, rounds = (deadline - clockSeconds()) / roundSeconds();
    for (const Open *each : all)
      options += double(each->untried.size());
    // Batches are seldom full, as the kinds and the options are uneven.
    double size = options <= rounds ? 1 : 2 * options / rounds;
    SmallVector<Attempt> batch;
    for (Open *each : all)
      if (each->question.kind == all.front()->question.kind &&
          double(batch.size()) < size)
        batch.push_back({each, each->untried.front()});
    return batch;
  }

  Error playRound(SmallVector<Attempt> batch) {
    for (const Attempt &attempt : batch) {
      attempt.open->untried.erase(attempt.open->untried.begin());
      attempt.open->share /= 2; // Its later options are less likely to win.
    }
    KERF_TRY(SmallVector<Attempt> promising, raceSubgraphs(batch));
    KERF_TRY(bool isAdopted, confirm(promising));
    std::erase_if(
        open, [](const auto &entry) { return entry.second.untried.empty(); });
    return isAdopted ? findOpenQuestions() : Error::success();
  }

  /// Returns those that are worth a race of whole runs.
  Expected<SmallVector<Attempt>> raceSubgraphs(MutableArrayRef<Attempt> batch) {
    SmallVector<Attempt> promising;
    std::optional<VariantRace::Outcome> outcome =
        raceWith(batch, Detail::Kernels);
    if (!outcome)
      return promising;
    for (Attempt &attempt : batch) {
      std::string key = attempt.open->question.key();
      attempt.before = subgraphOf(key, outcome->incumbent).seconds;
      attempt.after = subgraphOf(key, outcome->challenger).seconds;
      if (attempt.before == 0 || attempt.after == 0)
        continue; // Another answer has done away with the question.
      KERF_CHECK(store(attempt));
      if (attempt.after < (1 - leastOwnGain) * attempt.before)
        promising.push_back(attempt);
    }
    return promising;
  }

  static std::string answerOf(const Open &open) {
    return open.record.find(open.record.winner) ? open.record.winner
                                                : open.question.options.front();
  }

  /// A record's times are all on the scale of its first.
  Error store(const Attempt &attempt) {
    TaskRecord &record = attempt.open->record;
    std::string answer = answerOf(*attempt.open);
    if (!record.find(answer))
      KERF_CHECK(
          context.store(record, {answer, nanosecondsOf(attempt.before)}));
    double held = record.find(answer)->seconds();
    ++context.report.otherTrials;
    KERF_CHECK(context.store(
        record, {attempt.option,
                 nanosecondsOf(held * attempt.after / attempt.before)}));
    record.winner = answer;
    return context.database.recordWinner(record, record.winner);
  }

  Expected<bool> confirm(ArrayRef<Attempt> attempts) {
    std::optional<VariantRace::Outcome> outcome =
        attempts.empty() ? std::nullopt : raceWith(attempts, Detail::Run);
    if (!outcome || !outcome->agrees || outcome->ratio() > 1 - leastModelGain)
      return false;
    context.noteStart(outcome->incumbent.seconds);
    context.report.secondsAfter *= outcome->ratio();
    incumbent = with(attempts);
    for (const Attempt &attempt : attempts) {
      TaskRecord &record = attempt.open->record;
      context.report.changes.push_back(
          {record.label,
           formatText("{}, not {}", attempt.option, record.winner),
           attempt.before, attempt.after});
      record.winner = attempt.option;
      KERF_CHECK(context.database.recordWinner(record, record.winner));
    }
    return true;
  }

  const ModelContext &context;
  double deadline;
  Variant incumbent;
  std::map<std::string, Open> open;
  std::set<std::string> seen;
};

} // namespace

Error tuneDecisions(const ModelContext &context, double deadline) {
  return DecisionSearch(context, deadline).run();
}

} // namespace kerf
