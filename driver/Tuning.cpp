// Tunes a compilation's model: first its graph, and then its kernels at each
// typical size.

#include "codegen/cuda/Nvrtc.h"
#include "codegen/library/Link.h"
#include "driver/Compilation.h"
#include "driver/Scheduling.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SaveAndRestore.h"

namespace kerf {

/// The number of the target whose program `device` would choose.
static Expected<size_t> targetFor(const Device &device, const Targets &targets,
                                  StringRef arch) {
  if (targets.front().gpu) {
    KERF_CHECK(cuda::Nvrtc::get().takeError());
    size_t number = gpuTargetFor(device.capability, targets);
    if (!targets[number].gpu->runsOn(device.capability))
      return makeError("{} is sm_{}, so it cannot tune for {}", device.name,
                       device.capability, targets.front().architecture());
    return number;
  }
  if (device.name != Device::localCpu().name) {
    if (targets.size() > 1)
      return makeError("'{}' names several architectures, and a runner does "
                       "not say which it has; tune with that one as --arch",
                       arch);
    return 0;
  }
  auto found = llvm::find_if(targets, std::mem_fn(&Target::runsHere));
  if (found == targets.end())
    return makeError(
        "this CPU cannot run code for '{}', so tuning for it needs --runner",
        arch);
  return found - targets.begin();
}

Expected<std::string> Compilation::build(ModuleOp scheduled,
                                         const Target &target,
                                         bool refusesSpills) {
  Draft rest{options, {target}};
  rest.modules.emplace_back(scheduled);
  llvm::scope_exit giveBack([&] { (void)rest.modules.front().release(); });
  KERF_CHECK(runStages(rest, stagesThrough("schedule"), "kernels"));
  KERF_TRY(PendingFile library, PendingFile::temporary("so"));
  KERF_CHECK(kerf::writeLibrary(Program{target, {modelIn(scheduled)}},
                                {"candidate"}, library));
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
  KERF_CHECK(advanceThrough("specialize"));
  std::vector<std::string> ids;
  for (size_t size = 0; size < draft.sizeCount(); ++size)
    for (const Problem &problem : problemsOf(draft, localTarget(), size))
      ids.push_back(TuningKey::of(problem, "").kernelId());
  return ids;
}

Expected<TuningReport> Compilation::tune(TuningOptions tuning) {
  if (options.database.empty() || !options.isEnabled("schedule"))
    return makeError("tuning needs a database, and the schedule pass");
  if (!(tuning.seconds > 0))
    return makeError("the time to tune for is {} s, but must be positive",
                     tuning.seconds);
  if (!options.device.empty())
    return makeError("--device picks records to compile with; to tune for "
                     "another machine, give --runner");
  double deadline = opened + tuning.seconds;
  Runner runner(tuning.runner,
                draft.targets.front().gpu ? RunnerOnGpu : options.threads);
  KERF_TRY(Device device, runner.connect());
  KERF_TRY(size_t tuned, targetFor(device, draft.targets, options.arch));
  for (Target &target : draft.targets)
    target.threads = device.threads;
  // Candidates need code for the device alone.
  Target target = draft.targets[tuned];
  if (target.gpu)
    target.gpu->architecture = Gpu::architectureFor(device.capability);
  assert(finishedStages == stagesThrough("imported") &&
         "the graph has been rewritten already");
  draft.device = device.name;
  KERF_TRY(PendingFile scrap, PendingFile::temporary("db"));
  llvm::SaveAndRestore path(
      options.database, device.isSimulated() ? scrap.path() : options.database);
  KERF_TRY(Database database, Database::openToWrite(options.database));

  TuningReport done{.isSimulated = device.isSimulated()};
  if (tuning.kernels.empty() || tuning.kernels.contains(graphId.str()))
    KERF_CHECK(
        tuneGraph(tuning, tuned, target, runner, database, deadline, done));
  done.elapsedSeconds = clockSeconds() - opened;
  if (tuning.kernels == std::set{graphId.str()})
    return done;
  // The kernels' own timing of the model has what the graph has gained in it.
  if (done.secondsBefore > 0)
    tuning.speedup = done.secondsBefore / done.secondsAfter;
  TuningReport ofGraph = done;
  done.secondsBefore = done.secondsAfter = 0;
  KERF_CHECK(advanceThrough("specialize"));

  // Each size is a model of its own, with an equal part of the time that is
  // left.
  auto withDone = [&](TuningReport part) {
    part.tasks.insert(part.tasks.begin(), done.tasks.begin(), done.tasks.end());
    part.changes.insert(part.changes.begin(), done.changes.begin(),
                        done.changes.end());
    part.precision = done.precision;
    part.otherTrials = done.otherTrials;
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
  size_t sizes = draft.sizeCount();
  tuning.budget = tuning.seconds / double(sizes);
  for (size_t size = 0; size < sizes; ++size) {
    TuningSubject subject{
        llvm::sys::path::filename(file->path()).str(),
        draft.modelFor(tuned, size), problemsOf(draft, tuned, size),
        [&](ModuleOp kernel) {
          return build(kernel, target, /*refusesSpills=*/true);
        },
        [&](ModuleOp model) {
          return build(model, target, /*refusesSpills=*/false);
        }};
    tuning.seconds = (deadline - clockSeconds()) / double(sizes - size);
    KERF_TRY(TuningReport part, tuneKernels(subject, tuning, runner, database));
    done = withDone(part);
  }
  if (done.secondsBefore == 0)
    std::tie(done.secondsBefore, done.secondsAfter) =
        std::pair(ofGraph.secondsBefore, ofGraph.secondsAfter);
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
