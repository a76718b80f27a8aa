// How to write a generator. Its choices are the members of a struct, so that a
// mistyped one does not compile:
//
//     template <typename T> struct RowsChoices {
//       T lanes, grain;
//       void forEach(auto visit) {
//         visit("lanes", lanes);
//         visit("grain", grain);
//       }
//     };
//
// With `Choice` for T that is the space of its schedules, and with `int64_t` it
// is one of them. The names are those of the text, and of tuning databases.

#pragma once

#include "codegen/schedule/Generator.h"

namespace kerf {

template <template <typename> class Choices, typename TargetEmitter>
class TypedGenerator {
public:
  using Space = Choices<Choice>;
  using Settings = Choices<int64_t>;
  using Model = std::function<Estimate(const Settings &)>;
  using EmitterType = TargetEmitter;

  virtual ~TypedGenerator() = default;

  virtual StringRef name() const = 0;
  virtual bool accepts(const Problem &problem) const = 0;
  /// Whether it is likely to beat the less specialised generators.
  virtual bool isPreferred(const Problem &) const { return true; }
  /// If the problem's `packing` is fixed, just the values that can read that.
  virtual Space choices(const Problem &problem) const = 0;
  /// Whether values that are each on offer also go together.
  virtual bool allows(const Problem &, const Settings &) const { return true; }
  /// Brings the other choices in line with the one that was changed.
  virtual void adjust(const Problem &, Settings &changed,
                      const Settings &before) const {}
  /// Good settings, from reasoning alone. The first is the best guess; others
  /// are different starting points for a search.
  virtual SmallVector<Settings> suggest(const Problem &problem) const = 0;
  /// For the tuner, which calls it thousands of times. If an estimate has no
  /// form, all choices count.
  virtual Model costModel(const Problem &) const {
    return [](const Settings &) { return Estimate(); };
  }
  /// The form that it is to read the weight in: the problem's, if that is fixed
  /// and will do.
  virtual Packing packingFor(const Problem &, const Settings &) const {
    return {};
  }
  /// If not 0, the kernel can be in a chain: `emit` keeps to the emitter's band
  /// of lines, which starts at a multiple of this many.
  virtual int64_t bandGranule(KernelOp, const Settings &) const { return 0; }
  virtual void emit(TargetEmitter &e, const Settings &settings,
                    const Target &target) const = 0;
};

namespace detail {

template <typename Typed> class Untyped final : public Generator {
  using Settings = Typed::Settings;

  static Settings decode(const Schedule &schedule) {
    Settings settings{};
    settings.forEach([&](std::string_view name, int64_t &value) {
      if (auto found = schedule.choices.find(name);
          found != schedule.choices.end())
        value = found->second;
    });
    return settings;
  }

  /// Sets those choices that `schedule` has.
  static Schedule encode(Settings settings, Schedule schedule) {
    settings.forEach([&](std::string_view name, int64_t value) {
      if (auto found = schedule.choices.find(name);
          found != schedule.choices.end())
        found->second = value;
    });
    return schedule;
  }

  StringRef name() const override { return typed.name(); }
  bool accepts(const Problem &problem) const override {
    return typed.accepts(problem);
  }
  bool isPreferred(const Problem &problem) const override {
    return typed.isPreferred(problem);
  }

  SmallVector<NamedChoice> choices(const Problem &problem) const override {
    SmallVector<NamedChoice> offered;
    typed.choices(problem).forEach([&](StringRef name, const Choice &choice) {
      if (!choice.values.empty())
        offered.push_back({choice, name});
    });
    if (const Target &target = problem.target;
        !target.gpu && target.threads > 1) {
      Choice threads = Choice::powersOfTwo(1, target.threads - 1);
      threads.values.insert(threads.values.begin(), 0);
      offered.push_back({threads, threadsChoice});
    }
    return offered;
  }

  bool allows(const Problem &problem, const Schedule &schedule) const override {
    return typed.allows(problem, decode(schedule));
  }

  Schedule adjust(const Problem &problem, const Schedule &changed,
                  const Schedule &before) const override {
    Settings settings = decode(changed);
    typed.adjust(problem, settings, decode(before));
    return encode(settings, changed);
  }

  SmallVector<Schedule> suggest(const Problem &problem) const override {
    Schedule blank{name().str()};
    for (const NamedChoice &choice : choices(problem))
      blank.choices[choice.name.str()] = 0;
    return llvm::map_to_vector(
        typed.suggest(problem),
        [&](const Settings &settings) { return encode(settings, blank); });
  }

  CostModel costModel(const Problem &problem) const override {
    return [model = typed.costModel(problem)](const Schedule &schedule) {
      Estimate estimate = model(decode(schedule));
      bool allCount = estimate.form.empty();
      for (const auto &[name, value] : schedule.choices)
        if (allCount || name == threadsChoice)
          estimate.form.push_back(std::log2(double(value) + 1));
      return estimate;
    };
  }

  Packing packingFor(const Problem &problem,
                     const Schedule &schedule) const override {
    return typed.packingFor(problem, decode(schedule));
  }

  int64_t bandGranule(KernelOp kernel,
                      const Schedule &schedule) const override {
    return typed.bandGranule(kernel, decode(schedule));
  }

  void emit(KernelEmitter &e, const Schedule &schedule,
            const Target &target) const override {
    typed.emit(static_cast<Typed::EmitterType &>(e), decode(schedule), target);
  }

  Typed typed;
};

} // namespace detail

/// The one instance of a `TypedGenerator`, as searches see it.
template <typename Typed> const Generator &generatorOf() {
  static const detail::Untyped<Typed> generator;
  return generator;
}

} // namespace kerf
