// 1. Times the model in each format that the device has, which gives each
//    product's time in each, with its neighbours' cache state.
// 2. Measures the error that each faster format makes at the outputs, for one
//    product at a time.
// 3. Walks along the frontier of those costs as far as whole mixes, measured on
//    the samples, stay within the budget.
// 4. Confirms that mix with its own library: the error on samples that have had
//    no part in any of this, and the time against f32.
// The costs of 1 and 2 are stored, so another budget needs only 3 and 4.

#include "autotune/model/PrecisionSearch.h"

#include "autotune/model/Frontier.h"
#include "codegen/cpu/Instructions.h"
#include "codegen/library/Description.h"

namespace kerf {
namespace {

using Detail = ModelTimer::Detail;
using Samples = ErrorMeter::Samples;
using enum Format;

/// A format must save a product this much of its time, and the mix the model.
constexpr double leastFormatGain = 0.03, leastMixGain = 0.01;
/// A format that suits less of the model's time is not worth a build.
constexpr double leastSuitedShare = 0.02;
/// The shares of the time by which steps 1 and 2 are to be done.
constexpr double timingShare = 0.5, measuringShare = 0.75;

/// Those that may be faster than f32, from the likeliest to be of use.
SmallVector<Format> formatsOn(const Target &target) {
  if (target.gpu)
    return {F16, BF16, Int8};
  auto has = [&](cpu::Factors factors) {
    return cpu::fastestInstruction(factors, target) != nullptr;
  };
  SmallVector<Format> formats;
  if (has(cpu::Factors::BFloats))
    formats.push_back(BF16);
  if (has(cpu::Factors::Bytes))
    formats.append({Int16, Int16By4, Int16By2});
  if (has(cpu::Factors::SmallPairs))
    formats.push_back(Int8);
  formats.append({F16Weights, Int8Weights, Int4Weights});
  if (has(cpu::Factors::Bytes))
    formats.push_back(Int16By6);
  return formats;
}

/// With many rows, a product does not wait for its weight.
bool mayGain(Format format, ProductOp product) {
  constexpr int64_t fewRows = 16;
  return suits(format, product) &&
         (format < F16Weights ||
          numElements(shapeOf(product->getResult(0)).drop_back()).typical() <=
              fewRows);
}

/// Of the kernels whose anchors are product `number`, in `format`.
double secondsOf(size_t number, Format format, const VariantRace::Side &side) {
  std::string tag = tagOfProduct(number);
  double total = 0;
  for (auto [kernel, seconds] : side.kernels)
    if (isa_and_present<ProductOp>(kernel.getAnchor()) &&
        formatOf(kernel) == nameOf(format) &&
        llvm::is_contained(tagsOf(kernel.getAnchor()->getLoc()), tag))
      total += seconds;
  return total;
}

/// The record's `kernel` for the mixes that were tried for a budget.
std::string mixesKey(StringRef fingerprint, double maxError) {
  return formatText("{} within {}", fingerprint, maxError);
}

class PrecisionSearch {
public:
  PrecisionSearch(const ModelContext &context, const PrecisionSubject &subject,
                  double deadline)
      : context(context), subject(subject), deadline(deadline),
        exact(Mix::uniform(F32, subject.products)) {}

  Error run() {
    KERF_CHECK(loadRecords());
    KERF_CHECK(timeFormats());
    auto options = llvm::map_to_vector(records, fasterFormats);
    if (llvm::any_of(options, [](const auto &own) { return own.size() > 1; })) {
      KERF_CHECK(subject.meter.prepare(options));
      KERF_CHECK(measureErrors(options));
    }
    return choose(Frontier(costsOf(options)));
  }

private:
  double timeAt(double share) const {
    return std::lerp(start, deadline, share);
  }

  Error loadRecords() {
    for (auto [number, product] : llvm::enumerate(subject.products)) {
      KERF_TRY(records.emplace_back(),
               context.load(RecordKind::Product,
                            subject.fingerprint + " " + tagOfProduct(number),
                            toJsonText(sourceNodeOf(product))));
    }
    KERF_TRY(mixes,
             context.load(RecordKind::Mixes,
                          mixesKey(subject.fingerprint, subject.maxError),
                          formatText("precision within {}", subject.maxError)));
    return Error::success();
  }

  //===- Times ------------------------------------------------------------===//

  Error timeFormats() {
    KERF_TRY(
        VariantRace::Outcome profile,
        context.race.race({.mix = exact}, {.mix = exact}, Detail::Kernels));
    modelSeconds = profile.incumbent.seconds;
    std::vector<double> shares;
    double recorded = 0;
    for (auto [number, record] : llvm::enumerate(records)) {
      double seconds = secondsOf(number, F32, profile.incumbent);
      shares.push_back(seconds / modelSeconds);
      if (seconds > 0 && !record.find(nameOf(F32)))
        KERF_CHECK(
            context.store(record, {nameOf(F32).str(), nanosecondsOf(seconds)}));
      recorded += seconds > 0 ? record.find(nameOf(F32))->seconds() : 0;
    }
    drift = llvm::sum_of(shares) * modelSeconds / std::max(recorded, 1e-9);
    bool isFirst = true;
    for (Format format : formatsOn(subject.target)) {
      Mix mix = exact;
      double share = 0;
      for (auto [number, product] : llvm::enumerate(subject.products)) {
        if (shares[number] > 0 && mayGain(format, product)) {
          mix.formats[number] = format;
          share += shares[number];
        }
      }
      if (share < leastSuitedShare || isTimed(format))
        continue;
      if (!std::exchange(isFirst, false) &&
          clockSeconds() + context.race.raceSeconds > timeAt(timingShare)) {
        context.report.precision->untimed.push_back(nameOf(format).str());
        continue;
      }
      KERF_CHECK(timeFormat(format, mix));
      KERF_CHECK(context.onProgress());
    }
    return Error::success();
  }

  bool isTimed(Format format) const {
    return llvm::any_of(records, [&](const TaskRecord &record) {
      return record.find(nameOf(format));
    });
  }

  Error timeFormat(Format format, const Mix &mix) {
    KERF_TRY(VariantRace::Outcome outcome,
             context.race.race({.mix = exact}, {.mix = mix}, Detail::Kernels));
    ++context.report.otherTrials;
    // Bytes are rounded in other kernels than the products' own. What all those
    // take is shared out by the elements that each product has to round.
    double elsewhere = outcome.challenger.seconds - outcome.incumbent.seconds,
           elements = 0;
    auto elementsOf = [&](size_t number) {
      return double(typeOf(subject.products[number]->getOperand(0))
                        .getNumElements()
                        .typical());
    };
    SmallVector<std::tuple<size_t, double, double>> times;
    for (size_t number : llvm::seq(records.size())) {
      double before = secondsOf(number, F32, outcome.incumbent),
             after = secondsOf(number, format, outcome.challenger);
      if (before == 0 || after == 0)
        continue;
      times.emplace_back(number, before, after);
      elsewhere -= after - before;
      elements += elementsOf(number);
    }
    bool roundsElsewhere = format == Int8 || format == BF16 || format == F16;
    for (auto [number, before, after] : times) {
      if (roundsElsewhere && elsewhere > 0)
        after += elsewhere * elementsOf(number) / std::max(elements, 1.0);
      // On the scale of the record's time for f32.
      if (const Trial *ofF32 = records[number].find(nameOf(F32)))
        KERF_CHECK(
            context.store(records[number],
                          {nameOf(format).str(),
                           nanosecondsOf(ofF32->seconds() * after / before)}));
    }
    return Error::success();
  }

  /// f32, and the formats that beat it. Of shorts, one that rounds more must
  /// beat those that round less too.
  static std::vector<Format> fasterFormats(const TaskRecord &record) {
    std::vector<Format> formats{F32};
    auto secondsIn = [&](Format format) {
      const Trial *trial = record.find(nameOf(format));
      return trial && trial->failure.empty() ? trial->seconds() : INFINITY;
    };
    auto isShorts = [](Format any) { return any >= Int16 && any <= Int16By6; };
    for (int number = int(BF16); number <= int(Int4Weights); ++number) {
      auto format = Format(number);
      Format rival =
          (isShorts(format) || format == Int8) && isShorts(formats.back())
              ? formats.back()
              : F32;
      if (std::isfinite(secondsIn(rival)) &&
          secondsIn(format) < (1 - leastFormatGain) * secondsIn(rival))
        formats.push_back(format);
    }
    return formats;
  }

  //===- Errors -----------------------------------------------------------===//

  /// Short of time, it takes fewer samples, and then several products at once.
  Error measureErrors(ArrayRef<std::vector<Format>> options) {
    constexpr double maxSamples = 8;
    std::map<Format, SmallVector<size_t>> wanted;
    double count = 0;
    for (auto [number, formats] : llvm::enumerate(options)) {
      for (Format format : llvm::drop_begin(formats)) {
        if (records[number].find(nameOf(format))->error == 0) {
          wanted[format].push_back(number);
          ++count;
        }
      }
    }
    if (wanted.empty())
      return Error::success();
    KERF_CHECK(subject.meter.measure(exact, Samples::Choosing, 1).takeError());
    double begun = clockSeconds();
    KERF_CHECK(subject.meter.measure(exact, Samples::Choosing, 1).takeError());
    // However late it is, there must be something to choose by.
    constexpr double leastRuns = 8;
    double runs = std::max((timeAt(measuringShare) - clockSeconds()) /
                               (clockSeconds() - begun),
                           leastRuns);
    auto samples = size_t(std::clamp(runs / count, 1.0, maxSamples));
    auto together = size_t(std::ceil(count / runs));
    for (auto &[format, numbers] : wanted) {
      // In a group, one that is in a branch could pass without having run.
      auto *nested = llvm::partition(numbers, [&](size_t number) {
        return isa<func::FuncOp>(subject.products[number]->getParentOp());
      });
      for (size_t number : ArrayRef(nested, numbers.end()))
        KERF_CHECK(measureGroup(format, number, size_t(maxSamples)));
      for (ArrayRef rest(numbers.begin(), nested); !rest.empty();
           rest = rest.drop_front(std::min(together, rest.size())))
        KERF_CHECK(measureGroup(format, rest.take_front(together), samples));
    }
    return Error::success();
  }

  Error measureGroup(Format format, ArrayRef<size_t> numbers, size_t samples) {
    Mix mix = exact;
    for (size_t number : numbers)
      mix.formats[number] = format;
    KERF_TRY(std::vector<double> errors,
             subject.meter.measure(mix, Samples::Choosing, samples));
    double squares = 0;
    for (double error : errors)
      squares += error * error / double(errors.size() * numbers.size());
    for (size_t number : numbers) {
      Trial trial = *records[number].find(nameOf(format));
      trial.error = billionthsOf(std::sqrt(squares));
      // So nothing says what it does to the inputs that do reach it.
      if (squares == 0)
        trial.failure = "no sample's outputs depend on it";
      KERF_CHECK(context.store(records[number], trial));
    }
    return context.onProgress();
  }

  std::vector<std::vector<FormatCost>>
  costsOf(ArrayRef<std::vector<Format>> options) const {
    std::vector<std::vector<FormatCost>> all;
    for (auto [record, formats] : llvm::zip(records, options)) {
      std::vector<FormatCost> &costs = all.emplace_back();
      for (Format format : formats) {
        const Trial *trial = record.find(nameOf(format));
        if (!trial || trial->failure.empty())
          costs.push_back({format, trial ? trial->seconds() : 0,
                           trial ? double(trial->error) * 1e-9 : 0});
      }
    }
    return all;
  }

  //===- Mixes ------------------------------------------------------------===//

  /// The most steps, up to `most`, whose error on `samples` is bound by
  /// `limit`.
  Expected<size_t> stepsWithin(const Frontier &frontier, size_t most,
                               double limit, Samples samples) {
    constexpr size_t maxSamples = 16;
    size_t passing = 0, failing = most + 1;
    for (size_t steps = most; steps > passing;
         steps = (passing + failing) / 2) {
      Mix mix = frontier.mixAfter(steps);
      KERF_TRY(std::vector<double> errors,
               subject.meter.measure(mix, samples, maxSamples));
      (errorBound(errors) <= limit ? passing : failing) = steps;
      double seconds = modelSeconds - frontier.secondsSavedBy(steps) * drift;
      if (!mixes.find(mix.str()))
        KERF_CHECK(context.store(
            mixes, {.schedule = mix.str(),
                    .nanoseconds = nanosecondsOf(seconds),
                    .error = billionthsOf(*llvm::max_element(errors))}));
      KERF_CHECK(context.onProgress());
    }
    return passing;
  }

  Error choose(const Frontier &frontier) {
    // Fusion rounds a little otherwise, and each new attempt is more cautious.
    constexpr double firstShare = 0.97, retreat = 0.75;
    KERF_CHECK(
        context.store(mixes, {exact.str(), nanosecondsOf(modelSeconds)}));
    size_t steps = frontier.stepCount();
    for (double limit = firstShare * subject.maxError; steps > 0;
         limit *= retreat, --steps) {
      for (Samples samples : {Samples::Choosing, Samples::HeldOut})
        KERF_CHECK(
            stepsWithin(frontier, steps, limit, samples).moveInto(steps));
      if (steps == 0)
        break;
      Mix mix = frontier.mixAfter(steps);
      KERF_TRY(std::vector<double> errors, subject.meter.confirm(mix));
      if (errorBound(errors) <= subject.maxError)
        return adoptIfFaster(mix, errors);
    }
    return adopt(exact, 1);
  }

  Error adoptIfFaster(const Mix &mix, ArrayRef<double> errors) {
    KERF_TRY(VariantRace::Outcome outcome,
             context.race.race({.mix = exact}, {.mix = mix}, Detail::Run));
    ++context.report.otherTrials;
    context.noteStart(outcome.incumbent.seconds);
    KERF_CHECK(context.store(
        mixes, {.schedule = mix.str(),
                .nanoseconds = nanosecondsOf(modelSeconds * outcome.ratio()),
                .error = billionthsOf(*llvm::max_element(errors)),
                .errorBound = billionthsOf(errorBound(errors))}));
    context.report.precision->heldOut = std::ssize(errors);
    return outcome.ratio() < 1 - leastMixGain ? adopt(mix, outcome.ratio())
                                              : adopt(exact, 1);
  }

  Error adopt(const Mix &mix, double ratio) {
    context.noteStart(modelSeconds);
    PrecisionReport &report = *context.report.precision;
    const Trial &trial = *mixes.find(mix.str());
    report.exactSeconds = context.report.secondsAfter;
    report.seconds = context.report.secondsAfter *= ratio;
    report.error = double(trial.error) * 1e-9;
    report.errorBound = double(trial.errorBound) * 1e-9;
    for (Format format : mix.formats)
      ++report.formats[nameOf(format).str()];
    return context.database.recordWinner(mixes, mix.str());
  }

  const ModelContext &context;
  const PrecisionSubject &subject;
  double start = clockSeconds(), deadline;
  const Mix exact;
  std::vector<TaskRecord> records; // Of each product.
  TaskRecord mixes;
  double modelSeconds = 0; // In f32.
  /// This run's times over those of the products' records, which may be older.
  double drift = 1;
};

} // namespace

Expected<std::optional<TaskRecord>> findMixes(Database &database,
                                              const TuningKey &key,
                                              StringRef fingerprint,
                                              double maxError) {
  KERF_TRY(std::vector<TaskRecord> tasks,
           database.winnersFor(RecordKind::Mixes, key));
  std::optional<TaskRecord> found;
  double largest = 0;
  for (const TaskRecord &task : tasks) {
    auto [named, number] = StringRef(task.key.kernel).split(" within ");
    if (double budget = 0; named == fingerprint &&
                           !number.getAsDouble(budget) && budget <= maxError &&
                           budget > largest)
      std::tie(found, largest) = std::pair(task, budget);
  }
  if (found)
    KERF_CHECK(database.load(*found));
  return found;
}

Error tunePrecision(const ModelContext &context,
                    const PrecisionSubject &subject, double deadline) {
  context.report.precision = {.maxError = subject.maxError};
  return subject.products.empty()
             ? Error::success()
             : PrecisionSearch(context, subject, deadline).run();
}

} // namespace kerf
