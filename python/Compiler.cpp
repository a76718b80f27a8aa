// The module that compiles and tunes.

#include "codegen/library/Description.h"
#include "driver/Compilation.h"
#include "driver/Precision.h"
#include "driver/ProgressBar.h"
#include "driver/TensorFiles.h"
#include "frontend/onnx/Source.h"
#include "frontend/torch/Source.h"
#include "python/Errors.h"
#include "python/Strings.h"
#include "python/Supervisor.h"
#include "runtime/Affinity.h"
#include "tools/kerf/CommandLine.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace kerf;

namespace {

/// A program's log is its own, so only a terminal shows progress.
bool isWatched() { return llvm::errs().is_displayed(); }

/// A process inherits the affinity of the thread that starts it. So while this
/// lives, a thread that was pinned may run on all of its own process's CPUs.
class Unpinned {
public:
  Unpinned() {
    sched_getaffinity(0, sizeof own, own.parts);
    CpuSet all = kerfProcessCpus();
    sched_setaffinity(0, sizeof all, all.parts);
  }
  ~Unpinned() { sched_setaffinity(0, sizeof own, own.parts); }

private:
  CpuSet own{};
};

/// Returns whether this machine can run the library.
bool compile(const std::string &model, CompileOptions options,
             const std::string &output) {
  Supervisor supervisor;
  ProgressBar bar;
  options.progress.listener = [&](double done) {
    if (isWatched())
      bar.showCompiling(done);
    return supervisor.poll();
  };
  auto compilation = take(Compilation::open(model, std::move(options)));
  supervisor.conclude(compilation->writeLibraryAndHeader(output));
  const Target &target = compilation->target();
  std::optional<Device> gpu =
      target.gpu ? llvm::expectedToOptional(Device::localGpu()) : std::nullopt;
  bool hasDevice = !target.gpu || (gpu && target.gpu->runsOn(gpu->capability));
  return target.runsHere() && hasDevice;
}

/// `function` may let go of the GIL, and so be running still as Python exits.
void callBack(nb::handle function, nb::handle argument) {
  PyObject *result = nullptr;
  callOrSleepForever([&] {
    result =
        PyObject_CallFunctionObjArgs(function.ptr(), argument.ptr(), nullptr);
  });
  if (!result)
    throw nb::python_error();
  Py_DECREF(result);
}

TuningReport tune(const std::string &model, const CompileOptions &options,
                  TuningOptions tuning, nb::handle onTrial) {
  Supervisor supervisor;
  ProgressBar bar;
  Unpinned forTheRunner;
  tuning.onProgress = [&, budget = tuning.seconds](const TuningReport &report) {
    if (isWatched())
      bar.showTuning(report, budget);
    return supervisor.poll([&] {
      if (report.latest)
        callBack(onTrial, nb::cast(report));
    });
  };
  TuningReport report;
  supervisor.conclude(take(Compilation::open(model, options))
                          ->tune(std::move(tuning))
                          .moveInto(report));
  return report;
}

/// Returns its element type's name, its shape and its elements.
std::tuple<std::string, std::vector<int64_t>, nb::bytes>
readTensorFile(const std::string &path) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<KerfDialect>();
  Literal tensor = take(readTensor(path, &context));
  return {std::string(dtypeName(tensor.elementType())), tensor.shape().vec(),
          nb::bytes(tensor.data(), tensor.byteSize())};
}

int runCommand(const std::vector<nb::bytes> &arguments,
               const std::string &programs) {
  std::vector<std::string> words;
  words.reserve(arguments.size());
  for (const nb::bytes &argument : arguments)
    words.emplace_back(argument.c_str(), argument.size());
  return runCommandLine(words, programs);
}

} // namespace

NB_MODULE(_native, module) {
  nb::module_::import_("kerf._runtime"); // It translates refusals.
  Supervisor::waitAtExit();
  using Supervised = nb::call_guard<Supervisor>;

  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("target", &CompileOptions::target)
      .def_rw("arch", &CompileOptions::arch)
      .def_rw("precision", &CompileOptions::precision)
      .def_rw("weights", &CompileOptions::weights)
      .def_rw("samples", &CompileOptions::samples)
      .def_rw("max_error", &CompileOptions::maxError)
      .def_rw("state", &CompileOptions::state)
      .def_rw("constants", &CompileOptions::constants)
      .def_rw("input_layouts", &CompileOptions::inputLayouts)
      .def_rw("cut_from", &CompileOptions::from)
      .def_rw("cut_to", &CompileOptions::to)
      .def_rw("threads", &CompileOptions::threads)
      .def_rw("database", &CompileOptions::database)
      .def_rw("device", &CompileOptions::device)
      .def_rw("disabled_passes", &CompileOptions::disabledPasses)
      .def_rw("name", &CompileOptions::name)
      .def("set_dimension", [](CompileOptions &options, const std::string &name,
                               const std::string &size) {
        check(within(formatText("dimension '{}'", name),
                     options.setDimension(name, size)));
      });

  nb::class_<TuningOptions>(module, "TuningOptions")
      .def(nb::init<>())
      .def_rw("seconds", &TuningOptions::seconds)
      .def_rw("max_trials", &TuningOptions::maxTrials)
      .def_rw("kernels", &TuningOptions::kernels)
      .def_rw("runner", &TuningOptions::runner);

  nb::class_<TuningReport>(module, "TuningReport")
      .def_ro("elapsed_seconds", &TuningReport::elapsedSeconds)
      .def_ro("seconds_before", &TuningReport::secondsBefore)
      .def_ro("seconds_after", &TuningReport::secondsAfter)
      .def_ro("unconfirmed", &TuningReport::unconfirmed)
      .def_prop_ro("error",
                   [](const TuningReport &report) {
                     return report.precision.value_or(PrecisionReport()).error;
                   })
      .def_prop_ro(
          "formats",
          [](const TuningReport &report) {
            return report.precision.value_or(PrecisionReport()).formats;
          })
      .def_prop_ro("changes",
                   [](const TuningReport &report) {
                     std::vector<std::string> lines;
                     lines.reserve(report.changes.size());
                     for (const Change &change : report.changes)
                       lines.push_back(
                           toJsonText(change.subject + ": " + change.choice));
                     return lines;
                   })
      .def_prop_ro("latest",
                   [](const TuningReport &report) {
                     Trial trial = report.latest.value_or(Trial());
                     return std::tuple(
                         toJsonText(report.tasks.at(report.latestTask).label),
                         trial.schedule, double(trial.nanoseconds) * 1e-9,
                         toJsonText(trial.failure));
                   })
      .def_prop_ro("trials", &TuningReport::trials)
      .def_prop_ro("default_seconds", &TuningReport::defaultSeconds)
      .def_prop_ro("best_seconds", &TuningReport::bestSeconds);

  module.attr("GRAPH_ID") = graphId.str();
  module.attr("UNTUNED_BUDGET") = untunedBudgetWarning.str();
  module.def("compile", compile);
  module.def("tune", tune);
  module.def(
      "kernel_ids",
      [](const std::string &model, const CompileOptions &options) {
        return take(take(Compilation::open(model, options))->kernelIds());
      },
      Supervised());
  module.def(
      "data_files",
      [](const std::string &model, const CompileOptions &options) {
        return take(Compilation::open(model, options))->dataFiles();
      },
      Supervised());
  module.def("read_tensor", readTensorFile);
  module.def("local_device", [](bool isGpu) {
    Device device = isGpu ? take(Device::localGpu()) : Device::localCpu();
    return std::pair(device.name, device.threads);
  });
  module.def("local_target",
             [] { return take(Target::forArchs("native")).front().str(); });
  module.def("has_gpu", [] {
    return llvm::expectedToOptional(Device::localGpu()).has_value();
  });
  module.def("main", runCommand);
  module.def("operators", supportedOperators);
  module.def("torch_operators", torch::supportedOperators);
  module.def("has_torch_operator",
             [](const std::string &target, bool isComplex) {
               return torch::hasOperator(target, isComplex);
             });
}
