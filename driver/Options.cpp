// Makes sense of the options: the sizes, and the machine to compile for.

#include "driver/Options.h"

#include "autotune/measure/Runner.h"
#include "ir/Dialect.h"
#include "runtime/Cpu.h"
#include "runtime/kerf.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {

Error CompileOptions::setDimension(const std::string &dimension,
                                   StringRef size) {
  SmallVector<StringRef> parts(llvm::split(size, ':'));
  if (parts.size() == 1)
    parts.assign(3, size);
  SmallVector<int64_t> numbers;
  for (StringRef part : parts)
    for (StringRef number : llvm::split(part, ','))
      if (!llvm::to_integer(number, numbers.emplace_back(), 10))
        numbers.back() = -1;
  if (parts.size() != 3 || parts[0].contains(',') || parts[2].contains(',') ||
      numbers.front() < 0 || numbers.back() > INT32_MAX ||
      llvm::any_of(numbers, [&](int64_t n) {
        return n < numbers.front() || n > numbers.back();
      }))
    return makeError("size '{}' must be N or MIN:TYPICAL:MAX, in ascending "
                     "order from 0 to {}",
                     size, INT32_MAX);
  dimensions[dimension] = {numbers.front(), numbers[1], numbers.back()};
  if (numbers.size() > 3 && numbers.front() < numbers.back())
    moreSizes[dimension].assign(numbers.begin() + 2, numbers.end() - 1);
  return Error::success();
}

/// One architecture of each major version, which among them run on all devices.
static constexpr StringLiteral anyGpu = "sm_80,sm_90,sm_100,sm_120";

/// "native" is this machine's GPU, if it has one.
static Expected<std::vector<Gpu>> gpusFor(StringRef arch) {
  if (arch != "native")
    return Gpu::forArchitectures(arch);
  std::optional<Device> local = llvm::expectedToOptional(Device::localGpu());
  int64_t own = local ? Gpu::architectureFor(local->capability) : 0;
  return Gpu::forArchitectures(own ? formatText("sm_{}", own) : anyGpu.str());
}

static Expected<Targets> targetsFor(const CompileOptions &options) {
  if (options.target != "cpu" && options.target != "cuda")
    return makeError("target '{}' is not supported; wanted cpu or cuda",
                     options.target);
  if (!llvm::is_contained({"", "int8", "int4"}, options.weights))
    return makeError("weights '{}' are not supported; wanted int8 or int4",
                     options.weights);
  // With int8, a pass marks the products, and all else is as with f32.
  KERF_TRY(
      Precision precision,
      precisionNamed(options.precision == "int8" ? "f32" : options.precision));
  if (options.target == "cpu" && precision == Precision::TF32)
    return makeError("precision '{}' is not supported on a CPU; wanted f32, "
                     "bf16, f16, int8, or "
                     "the cuda target",
                     options.precision);
  if (options.threads < 0 || options.threads > KERF_MAX_THREADS)
    return makeError("threads is {}, but must be from 0 to {}", options.threads,
                     KERF_MAX_THREADS);
  Targets targets;
  if (options.target == "cuda") {
    bool isElsewhere = !options.device.empty() && options.arch == "native";
    KERF_TRY(std::vector<Gpu> gpus,
             gpusFor(isElsewhere ? anyGpu.str() : options.arch));
    llvm::append_range(targets, llvm::map_range(gpus, Target::forGpu));
  } else {
    KERF_TRY(targets, Target::forArchs(options.arch));
    for (Target &target : targets)
      target.threads = options.threads > 0 ? options.threads : kerfCpuCount();
  }
  for (Target &target : targets)
    target.precision = precision;
  return targets;
}

/// Takes from the records of `options.device` whatever else is not given.
static Expected<Target> recordedTarget(CompileOptions &options, Target target) {
  KERF_TRY(Database database, Database::openToRead(options.database));
  KERF_TRY(std::vector<TaskRecord> tasks, database.winners());
  KERF_TRY(options.device, findDevice(tasks, options.device));
  // From an instruction set and a thread count to the first such target.
  std::map<std::pair<std::string, int64_t>, Target> setups;
  for (const TaskRecord &task : tasks) {
    const TuningKey &key = task.key;
    std::optional<Target> recorded =
        llvm::expectedToOptional(Target::parse(key.target));
    if (key.device != options.device || key.generator != generatorVersion ||
        !recorded)
      continue;
    if (recorded->gpu.has_value() != target.gpu.has_value())
      return makeError("'{}' is not a device for --target {}", options.device,
                       options.target);
    std::string instructions = instructionSetOf(key.target);
    if ((options.arch == "native" ||
         instructions == instructionSetOf(target.str())) &&
        (options.threads == 0 || key.threads == options.threads))
      setups.try_emplace({instructions, key.threads}, *recorded);
  }
  if (target.gpu)
    return target;
  if (setups.size() != 1)
    return makeError("'{}' has records for {} combinations of this --arch and "
                     "--threads, but wanted one; see `kerf db list`",
                     options.device, setups.size());
  auto [setup, recorded] = *setups.begin();
  recorded.threads = setup.second;
  recorded.precision = target.precision;
  return recorded;
}

static Error checkBudget(const CompileOptions &options) {
  if (!options.maxError)
    return Error::success();
  if (std::isnan(*options.maxError) || *options.maxError <= 0 ||
      *options.maxError >= 1)
    return makeError("the error budget is {}, but must be between 0 and 1, "
                     "such as 0.01 for 1%",
                     *options.maxError);
  if (options.samples.empty())
    return makeError("an error budget needs samples to measure the error on; "
                     "give --samples, a folder of .npz files");
  if (options.precision != "f32" || !options.weights.empty())
    return makeError("an error budget has the tuner choose the precision, so "
                     "it does not go with --precision or --weights");
  return Error::success();
}

Expected<Targets> chooseTargets(CompileOptions &options) {
  KERF_CHECK(checkBudget(options));
  KERF_TRY(Targets targets, targetsFor(options));
  if (options.device.empty())
    return targets;
  // The device need have records for just one of them.
  std::string lack;
  bool hasAny = false;
  for (Target &target : targets) {
    if (Error error = recordedTarget(options, target).moveInto(target))
      lack = llvm::toString(std::move(error));
    else
      hasAny = true;
  }
  if (!hasAny)
    return makeError("{}", lack);
  return targets;
}

static bool hasNarrowFloats(ModuleOp model) {
  return model
      .walk([](GraphOp op) {
        return isNarrowFloat(elementTypeOf(op->getResult(0)))
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

void addHopperTarget(Targets &targets, const CompileOptions &options,
                     ModuleOp model) {
  auto plain = llvm::find_if(targets, [](const Target &target) {
    return target.gpu && target.gpu->architecture == Gpu::hopper;
  });
  if (plain == targets.end() ||
      !llvm::is_contained({"native", "all"}, options.arch) ||
      !(llvm::is_contained({Precision::F16, Precision::BF16},
                           plain->precision) ||
        options.maxError || hasNarrowFloats(model)))
    return;
  // The oldest target stays, as its PTX serves later GPUs.
  if (plain == targets.begin()) {
    plain = std::next(targets.insert(plain, Target(*plain)));
    targets.front().gpu->sharedBytes = Gpu::portableSharedBytes;
  }
  plain->gpu->hasWarpgroups = true;
}

size_t gpuTargetFor(int64_t capability, const Targets &targets) {
  size_t number = targets.size() - 1;
  while (number > 0 && !targets[number].gpu->hasCubinFor(capability))
    --number;
  return number;
}

} // namespace kerf
