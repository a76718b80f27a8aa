// `kerf bench` and `kerf profile`.

#include "codegen/library/Description.h"
#include "tools/kerf/Commands.h"
#include "tools/kerf/ProfileTable.h"
#include "tools/kerf/Reports.h"
#include "tools/kerf/Roofline.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kerf {
namespace {

namespace json = llvm::json;

/// Times runs for about `seconds`, after some that fault in the weights and the
/// arena.
Expected<std::vector<double>> timeRuns(double seconds,
                                       function_ref<Error()> run) {
  constexpr size_t warmUpRuns = 2, minRuns = 5;
  for (size_t i = 0; i < warmUpRuns; ++i)
    KERF_CHECK(run());
  std::vector<double> times;
  for (double begin = clockSeconds(), last = begin;
       times.size() < minRuns || last < begin + seconds;) {
    KERF_CHECK(run());
    times.push_back(clockSeconds() - last);
    last = clockSeconds();
  }
  return times;
}

double percentile(std::vector<double> times, size_t percent) {
  llvm::sort(times);
  return times[(times.size() - 1) * percent / 100];
}

/// `times` are each kernel's, run by run.
Error writeReports(const Invocation &invocation, const Library &library,
                   const json::Object &profile,
                   ArrayRef<std::vector<double>> times) {
  constexpr size_t tracedRuns = 10;
  for (const std::string &path : {invocation.html, invocation.trace})
    if (llvm::sys::fs::equivalent(path, invocation.file) ||
        llvm::sys::fs::equivalent(path, invocation.compile.database))
      return makeError("{}: the report would replace an input", path);
  if (!invocation.html.empty()) {
    json::Object all = *library.description().getAsObject();
    for (const auto &[key, value] : profile)
      all[key] = value;
    all["model"] = toJsonText(llvm::sys::path::filename(invocation.file));
    all["threads"] = library.threads();
    KERF_TRY(Database database,
             Database::openToRead(invocation.compile.database));
    KERF_TRY(std::string page, profilePage(std::move(all), database));
    KERF_CHECK(writeFile(invocation.html, page));
  }
  if (invocation.trace.empty())
    return Error::success();
  std::vector<std::vector<double>> runs(
      times.empty() ? 0 : std::min(times[0].size(), tracedRuns));
  for (ArrayRef<double> kernel : times)
    for (auto [run, seconds] : llvm::zip(runs, kernel.take_back(runs.size())))
      run.push_back(seconds);
  return writeFile(invocation.trace, profileTrace(library.description(), runs));
}

} // namespace

Error benchCommand(const Invocation &invocation) {
  KERF_TRY(Workload work,
           Workload::open(invocation, Workload::MissingInputs::MakeUp));
  KERF_TRY(auto times,
           timeRuns(invocation.seconds, [&] { return work.call.run(); }));
  const json::Value &description = work.library->description();
  std::optional<StringRef> architecture =
      description.getAsObject()->getString("architecture");
  double median = percentile(times, 50), least = percentile(times, 0),
         slow = percentile(times, 90);
  if (!invocation.json) {
    llvm::outs() << formatText(
        "median {}, best {}, 90th percentile {} ({} runs, {} threads{})\n",
        durationText(median), durationText(least), durationText(slow),
        times.size(), work.library->threads(),
        objectsIn(description, "programs").size() > 1
            ? formatText(", {}", architecture.value_or(""))
            : "");
    return Error::success();
  }
  json::Object shapes;
  for (auto [info, tensor] :
       llvm::zip(work.library->inputs(), work.call.inputs))
    shapes[toJsonText(info.name)] = json::Array(tensor.shape());
  llvm::outs() << indentedJson(
      json::Object{{"median_ms", median * 1e3},
                   {"min_ms", least * 1e3},
                   {"p90_ms", slow * 1e3},
                   {"runs", times.size()},
                   {"architecture", architecture},
                   {"threads", work.library->threads()},
                   {"inputs", std::move(shapes)}});
  return Error::success();
}

Error profileCommand(const Invocation &invocation) {
  KERF_TRY(Workload work,
           Workload::open(invocation, Workload::MissingInputs::MakeUp));
  auto kernels = objectsIn(work.library->description(), "kernels");
  std::vector<std::vector<double>> times(kernels.size());
  std::vector<double> latest(kernels.size());
  KERF_CHECK(timeRuns(invocation.seconds, [&]() -> Error {
               KERF_CHECK(work.call.run({.kernelSeconds = latest.data()}));
               for (auto [all, seconds] : llvm::zip(times, latest))
                 all.push_back(seconds);
               return Error::success();
             }).takeError());

  // The description counts the operations at typical sizes.
  bool isTypical = true;
  for (auto [info, tensor] :
       llvm::zip(work.library->inputs(), work.call.inputs))
    isTypical &= tensor.shape() == ArrayRef(info.typical_shape, info.rank);

  const json::Value &description = work.library->description();
  std::optional<Roofline> roofline;
  if (isTypical && description.getAsObject()->getObject("target")->getString(
                       "kind") == "cpu")
    roofline = Roofline::measure(description, work.library->threads());

  json::Array list;
  double total = 0;
  for (auto [number, kernel] : llvm::enumerate(kernels)) {
    double seconds = percentile(times[number], 50);
    total += seconds;
    json::Object entry = *kernel;
    entry["median_ms"] = seconds * 1e3;
    entry["min_ms"] = percentile(times[number], 0) * 1e3;
    // A kernel in a branch that was not taken has no time.
    auto addRate = [&](StringRef key, double amount) {
      if (isTypical && amount != 0 && seconds != 0)
        entry[key] = amount / seconds;
    };
    addRate("gflop_per_s", kernel->getNumber("flops").value_or(0) * 1e-9);
    addRate("gb_per_s", kernel->getNumber("bytes").value_or(0) * 1e-9);
    addRate("roofline_share", roofline ? roofline->secondsFor(*kernel) : 0);
    list.push_back(std::move(entry));
  }
  json::Object report{{"kernels", std::move(list)}, {"total_ms", total * 1e3}};
  addShares(report);
  std::string table = profileTable(report);
  if (roofline) {
    table += formatText("roofline: {0:.0f} GFLOP/s; weights at {1:.0f} GB/s, "
                        "other tensors at {2:.0f} GB/s\n",
                        roofline->flopsPerSecond * 1e-9,
                        roofline->weightBytesPerSecond * 1e-9,
                        roofline->arenaBytesPerSecond * 1e-9);
    report["roofline"] =
        json::Object{{"gflop_per_s", roofline->flopsPerSecond * 1e-9},
                     {"weight_gb_per_s", roofline->weightBytesPerSecond * 1e-9},
                     {"arena_gb_per_s", roofline->arenaBytesPerSecond * 1e-9}};
  }
  KERF_CHECK(writeReports(invocation, *work.library, report, times));
  llvm::outs() << (invocation.json ? indentedJson(std::move(report)) : table);
  return Error::success();
}

} // namespace kerf
