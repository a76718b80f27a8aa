// A way to turn kernels of some kind into loop nests, with the choices it
// leaves open. A schedule names a generator and makes its choices.

#pragma once

#include "codegen/emit/KernelEmitter.h"
#include "ir/Flow.h"
#include "ir/Folding.h"
#include "ir/Schedule.h"
#include "target/Target.h"

#include <random>

namespace kerf {

/// Stored timings hold for one version. Raise it with any change that makes a
/// schedule mean, or perform, differently.
inline constexpr int64_t generatorVersion = 2;

/// A kernel that needs a schedule, and what may be assumed of it.
struct Problem {
  KernelOp kernel;
  Target target;
  /// Whether the anchor's second operand is a weight that passes may repack,
  /// and that they may transform.
  bool mayPack = false, mayTransform = false;
  /// If there is one, the weight is laid out for this schedule already.
  std::optional<Schedule> layout;

  /// Makes those choices of `schedule` that `layout` leaves no room for.
  void pinLayout(Schedule &schedule) const;
  /// Allows both wherever `weights` finds a weight.
  static Problem of(KernelOp kernel, const Target &target,
                    WeightAnalysis &weights);
  Operation *anchor() const { return KernelOp(kernel).getAnchor(); }
};

struct Choice {
  StringRef name;
  /// Neighbours behave alike, which a search may rely on.
  SmallVector<int64_t> values;

  /// The powers of two from `least` to `most`; at least the first.
  static Choice powersOfTwo(StringRef name, int64_t least, int64_t most);
  /// The largest value that is at most `limit`; else the first.
  int64_t atMost(int64_t limit) const;
  /// The smallest value that is at least `limit`; else the last.
  int64_t atLeast(int64_t limit) const;
};

struct Estimate {
  /// 0 if the generator cannot tell.
  double cycles = 0;
  /// The loop nest at typical sizes, in doublings. Schedules of one form are
  /// the same there, and those of near forms behave alike.
  SmallVector<double, 8> form;
};
using CostModel = std::function<Estimate(const Schedule &)>;

/// The form of a schedule whose choices all count.
SmallVector<double, 8> formOf(const Schedule &schedule);

class Generator {
public:
  virtual ~Generator() = default;

  virtual StringRef name() const = 0;
  virtual bool accepts(const Problem &problem) const = 0;
  /// Whether it is likely to beat the less specialised generators.
  virtual bool isPreferred(const Problem &) const { return true; }
  virtual SmallVector<Choice> choices(const Problem &problem) const = 0;
  /// Whether values that are each on offer also go together.
  virtual bool allows(const Problem &, const Schedule &) const { return true; }
  /// Brings the other choices in line after the one named was changed.
  virtual Schedule adjust(const Problem &, Schedule schedule, StringRef) const {
    return schedule;
  }
  /// A good schedule, from reasoning alone. The first is the best guess; others
  /// are different starting points for a search.
  virtual SmallVector<Schedule> suggest(const Problem &problem) const = 0;
  /// For the tuner, which calls it thousands of times.
  virtual CostModel costModel(const Problem &) const {
    return
        [](const Schedule &schedule) { return Estimate{0, formOf(schedule)}; };
  }
};

/// Null if `target` has none of that name.
const Generator *findGenerator(const Target &target, StringRef name);

/// All generators of a target emit through one kind of emitter.
template <typename TargetEmitter> class GeneratorFor : public Generator {
public:
  /// Emits the whole body of the kernel, which has a legal schedule.
  static void generate(TargetEmitter &e, const Target &target) {
    Schedule schedule = *Schedule::of(e.kernel);
    static_cast<const GeneratorFor *>(findGenerator(target, schedule.generator))
        ->emit(e, schedule, target);
    e.template create<LLVM::ReturnOp>(ValueRange());
  }

private:
  virtual void emit(TargetEmitter &e, const Schedule &schedule,
                    const Target &target) const = 0;
};

bool isLegal(const Problem &problem, const Schedule &schedule);
/// The default schedule, and then other starting points for a search.
SmallVector<Schedule> suggestSchedules(const Problem &problem);
/// Draws each choice evenly. The result need not be legal.
Schedule drawSchedule(const Generator &generator, ArrayRef<Choice> choices,
                      const Problem &problem, std::mt19937 &random);
/// A legal schedule of any generator.
Schedule randomSchedule(const Problem &problem, std::mt19937 &random);
/// Scalar loops, which compile any kernel.
Schedule plainSchedule(const Target &target);

/// Text that is the same for two kernels just if their code can be.
std::string signatureOf(KernelOp kernel);

/// The kernels of a scheduled model. Those that differ only in their buffers
/// share their code.
struct DistinctKernels {
  explicit DistinctKernels(func::FuncOp model);

  SmallVector<KernelOp> kernels;
  /// For each kernel of the model, the one of `kernels` that stands for it.
  SmallVector<size_t> numbers;
};

} // namespace kerf
