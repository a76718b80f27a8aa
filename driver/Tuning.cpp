// Sets a compilation's model before the tuner.

#include "codegen/cuda/Nvrtc.h"
#include "codegen/library/Link.h"
#include "driver/Pipeline.h"

#include "llvm/Support/Path.h"

namespace kerf {

/// The machine that candidates are built for. They are legal on all of a GPU
/// target's architectures, but need code for the device's alone.
static Expected<Target> targetOn(const Device &device, Target target) {
  if (!target.gpu)
    return target;
  KERF_CHECK(cuda::Nvrtc::get().takeError());
  if (device.capability < target.gpu->architectures.front())
    return makeError("{} is sm_{}, so it cannot tune for {}", device.name,
                     device.capability, target.gpu->names().front());
  target.gpu->architectures = {Gpu::architectureFor(device.capability)};
  return target;
}

Expected<std::string> Compilation::build(ModuleOp scheduled,
                                         const Target &target,
                                         bool refusesSpills) {
  KERF_CHECK(plan(scheduled));
  KERF_TRY(PendingFile library, PendingFile::temporary("so"));
  KERF_CHECK(
      kerf::writeLibrary(modelIn(scheduled), target, {"candidate"}, library));
  if (target.gpu && refusesSpills) {
    KERF_TRY(llvm::json::Value description, readDescription(library.path()));
    for (const llvm::json::Object *kernel : objectsIn(description, "kernels"))
      if (int64_t bytes = *kernel->getObject("cuda")->getInteger("spill_bytes"))
        return makeError("dropped: it spills {} bytes of registers", bytes);
  }
  KERF_TRY(auto bytes, mapFile(library.path()));
  return bytes->getBuffer().str();
}

Expected<std::vector<std::string>> Compilation::kernelIds() {
  KERF_CHECK(advanceTo(Stage::Fused));
  std::vector<std::string> ids;
  for (ModuleOp version : versions())
    for (const Problem &problem : problems(version))
      ids.push_back(TuningKey::of(problem, "").kernelId());
  return ids;
}

Expected<TuningReport> Compilation::tune(TuningOptions tuning) {
  if (options.database.empty() || !isEnabled("schedule"))
    return makeError("tuning needs a database, and the schedule pass");
  if (!(tuning.seconds > 0))
    return makeError("the time to tune for is {} s, but must be positive",
                     tuning.seconds);
  if (!options.device.empty())
    return makeError("--device picks records to compile with; to tune for "
                     "another machine, give --runner");
  double deadline = opened + tuning.seconds;
  Runner runner(tuning.runner, machine.gpu ? RunnerOnGpu : options.threads);
  KERF_TRY(Device device, runner.connect());
  if (device.name == Device::localCpu().name && !machine.runsHere())
    return makeError(
        "this CPU cannot run code for '{}', so tuning for it needs --runner",
        options.arch);
  machine.threads = device.threads;
  KERF_TRY(Target target, targetOn(device, machine));
  assert(stage <= Stage::Fused && "planning has changed the kernels");
  KERF_CHECK(advanceTo(Stage::Fused));
  KERF_TRY(PendingFile scrap, PendingFile::temporary("db"));
  KERF_TRY(Database database,
           Database::openToWrite(device.isSimulated() ? scrap.path()
                                                      : options.database));

  // Each size is a model of its own, with an equal part of the time that is
  // left.
  TuningReport done{.isSimulated = device.isSimulated()};
  auto withDone = [&](TuningReport part) {
    part.tasks.insert(part.tasks.begin(), done.tasks.begin(), done.tasks.end());
    part.latestTask += done.tasks.size();
    part.elapsedSeconds = clockSeconds() - opened;
    part.secondsBefore += done.secondsBefore;
    part.secondsAfter += done.secondsAfter;
    part.unconfirmed += done.unconfirmed;
    part.obstacle = part.obstacle.empty() ? done.obstacle : part.obstacle;
    part.isSimulated = done.isSimulated;
    return part;
  };
  auto onProgress = std::move(tuning.onProgress);
  tuning.onProgress = [&](const TuningReport &part) {
    return onProgress(withDone(part));
  };
  SmallVector<ModuleOp> all = versions();
  tuning.budget = tuning.seconds / double(all.size());
  for (auto [number, version] : llvm::enumerate(all)) {
    TuningSubject subject{
        llvm::sys::path::filename(file.path).str(), modelIn(version),
        problems(version),
        [&](ModuleOp kernel) {
          return build(kernel, target, /*refusesSpills=*/true);
        },
        [&](ModuleOp model) {
          return build(model, target, /*refusesSpills=*/false);
        }};
    tuning.seconds = (deadline - clockSeconds()) / double(all.size() - number);
    KERF_TRY(TuningReport part, tuneKernels(subject, tuning, runner, database));
    done = withDone(part);
  }
  const TaskReport *failed =
      llvm::find_if(ArrayRef(done.tasks), [](const TaskReport &task) {
        return !task.problem.empty();
      });
  if (done.trials() == 0 && failed != ArrayRef(done.tasks).end())
    return makeError("no kernel could be tuned on {}: {}", device.name,
                     failed->problem);
  return done;
}

} // namespace kerf
