// A way to turn kernels of some kind into loop nests, with the choices it
// leaves open. A schedule names a generator and makes its choices.

#pragma once

#include "codegen/emit/KernelEmitter.h"
#include "codegen/schedule/Schedule.h"
#include "codegen/schedule/Signature.h"
#include "ir/Constants.h"
#include "ir/Flow.h"
#include "target/Target.h"

#include <random>

namespace kerf {

/// Stored timings hold for one version. Raise it with any change that makes a
/// schedule mean, or perform, differently.
inline constexpr int64_t generatorVersion = 8;

/// A choice that all generators for several CPU threads have: the most that the
/// kernel takes near its typical size, or 0 for all.
inline constexpr StringLiteral threadsChoice = "threads";

/// The form of a product's weight in memory, as `#kerf.packing` has it.
struct Packing {
  /// 0 if the weight stays as it is.
  int64_t width = 0;
  int64_t group = 1, winograd = 0;
  bool operator==(const Packing &) const = default;
};

/// Where the weight of a product comes from, which decides what preparing it
/// costs.
enum class WeightKind : uint8_t {
  None,    // There is no product, or nothing in memory that could be packed.
  Stored,  // A constant, which is prepared as the library is written.
  Widened, // Computed from narrower constants. They are packed, but stay
           // narrow.
  Given,   // Not constant, so a kernel prepares it in each run.
};

/// A kernel that needs a schedule, and what may be assumed of it.
struct Problem {
  KernelOp kernel;
  Target target;
  WeightKind weight = WeightKind::None;
  /// Whether Winograd's transform of the weight would be made in each run.
  bool transformsAtRunTime = false;
  /// Whether the weight may be packed, and transformed.
  bool mayPack = false, mayTransform = false;
  /// The most points along an axis, if the model limits Winograd's.
  std::optional<int64_t> winogradPoints;
  /// If there is one, other code shares the weight, which has this form.
  std::optional<Packing> packing;

  /// If there is a weight, it may be packed and transformed.
  static Problem of(KernelOp kernel, const Target &target,
                    WeightAnalysis &weights);
  Operation *anchor() const { return KernelOp(kernel).getAnchor(); }
};

/// The values that one choice may take. Neighbours behave alike, which a search
/// may rely on. With none, the choice is not on offer.
struct Choice {
  Choice() = default;
  Choice(std::initializer_list<int64_t> values) : values(values) {}
  explicit Choice(ArrayRef<int64_t> values) : values(values) {}
  /// The powers of two from `least` to `most`; at least the first.
  static Choice powersOfTwo(int64_t least, int64_t most);

  /// The largest value that is at most `limit`; else the first.
  int64_t atMost(int64_t limit) const;
  /// The smallest value that is at least `limit`; else the last.
  int64_t atLeast(int64_t limit) const;

  SmallVector<int64_t> values;
};

struct NamedChoice : Choice {
  StringRef name;
};

struct Estimate {
  /// 0 if the generator cannot tell.
  double cycles = 0;
  /// The loop nest at typical sizes, in doublings. Schedules of one form are
  /// the same there, and those of near forms behave alike.
  SmallVector<double, 8> form;
  /// Tells apart the algorithms of one generator, whose times have no common
  /// error.
  int64_t algorithm = 0;
};
using CostModel = std::function<Estimate(const Schedule &)>;

/// A generator as searches see it. To write one, see TypedGenerator.h, which
/// also says what each of these functions is for.
class Generator {
public:
  virtual ~Generator() = default;

  virtual StringRef name() const = 0;
  virtual bool accepts(const Problem &problem) const = 0;
  virtual bool isPreferred(const Problem &problem) const = 0;
  virtual SmallVector<NamedChoice> choices(const Problem &problem) const = 0;
  virtual bool allows(const Problem &problem,
                      const Schedule &schedule) const = 0;
  virtual Schedule adjust(const Problem &problem, const Schedule &changed,
                          const Schedule &before) const = 0;
  virtual SmallVector<Schedule> suggest(const Problem &problem) const = 0;
  virtual CostModel costModel(const Problem &problem) const = 0;
  virtual Packing packingFor(const Problem &problem,
                             const Schedule &schedule) const = 0;
  virtual int64_t bandGranule(KernelOp kernel,
                              const Schedule &schedule) const = 0;
  /// `e` is the kind of emitter that the generator's target has.
  virtual void emit(KernelEmitter &e, const Schedule &schedule,
                    const Target &target) const = 0;
};

/// Null if `target` has none of that name.
const Generator *findGenerator(const Target &target, StringRef name);
/// Emits the whole body of the kernel, which has a legal schedule.
void generateBody(KernelEmitter &e, const Target &target);

bool isLegal(const Problem &problem, const Schedule &schedule);
/// The default schedule, and then other starting points for a search.
SmallVector<Schedule> suggestSchedules(const Problem &problem);
/// Yet others, which are too unlikely to be worked out for every kernel.
SmallVector<Schedule> furtherSchedules(const Problem &problem);
/// Draws each choice evenly. The result need not be legal.
Schedule drawSchedule(const Generator &generator, ArrayRef<NamedChoice> choices,
                      std::mt19937 &random);
/// A legal schedule of any generator.
Schedule randomSchedule(const Problem &problem, std::mt19937 &random);
/// Scalar loops, which compile any kernel.
Schedule plainSchedule(const Target &target);

/// Gives `kernel`, which is the problem's or a copy of it, a legal `schedule`
/// and the packing that this needs.
void applySchedule(KernelOp kernel, const Problem &problem,
                   const Schedule &schedule);

/// One form of the weight for `problems`, which are one kernel on several
/// targets.
Packing sharedPacking(ArrayRef<Problem> problems);

} // namespace kerf
