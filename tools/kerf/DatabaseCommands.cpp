// `kerf db`.

#include "tools/kerf/Commands.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

namespace kerf {
namespace {

namespace json = llvm::json;

Expected<Records> recordsIn(StringRef path) {
  KERF_TRY(Database database, Database::openToRead(path));
  return database.everything();
}

/// Those of the device that `--device` names, if it is given.
Expected<Records> chosenRecords(const Invocation &invocation) {
  KERF_TRY(Records records, recordsIn(invocation.compile.database));
  if (invocation.compile.device.empty())
    return records;
  KERF_TRY(std::string device,
           findDevice(records.tasks, invocation.compile.device));
  std::erase_if(records.tasks, [&](const TaskRecord &task) {
    return task.key.device != device;
  });
  std::erase_if(records.runs,
                [&](const RunRecord &run) { return run.device != device; });
  return records;
}

std::string timeOf(const Trial *trial) {
  return trial && trial->failure.empty() ? durationText(trial->seconds()) : "-";
}

json::Object summarize(const TaskRecord &task) {
  json::Object summary = describe(task);
  summary["id"] = task.key.id();
  summary["trials"] = task.trials.size();
  if (const Trial *winner = task.find(task.winner))
    summary["ns"] = winner->nanoseconds;
  return summary;
}

Error printJson(json::Value value) {
  llvm::outs() << indentedJson(value);
  return Error::success();
}

Error report(const Invocation &invocation, StringRef verb, size_t tasks,
             size_t runs) {
  if (invocation.json)
    return printJson(json::Object{{"tasks", tasks}, {"runs", runs}});
  llvm::errs() << formatText("{}: {} {} kernels' records and {} runs\n",
                             invocation.compile.database, verb, tasks, runs);
  return Error::success();
}

/// Reads all the files before it changes anything.
Error takeIn(const Invocation &invocation, StringRef verb,
             function_ref<Expected<std::string>(StringRef)> textOf) {
  Records all;
  for (StringRef path : invocation.files) {
    KERF_TRY(std::string text, textOf(path));
    Records records;
    KERF_CHECK(within(path, Records::parse(text).moveInto(records)));
    llvm::append_range(all.tasks, records.tasks);
    llvm::append_range(all.runs, records.runs);
  }
  KERF_TRY(Database database,
           Database::openToWrite(invocation.compile.database));
  KERF_CHECK(database.merge(all));
  return report(invocation, verb, all.tasks.size(), all.runs.size());
}

} // namespace

Error listRecordsCommand(const Invocation &invocation) {
  KERF_TRY(Records records, chosenRecords(invocation));
  if (invocation.json) {
    json::Array tasks;
    for (const TaskRecord &task : records.tasks)
      tasks.push_back(summarize(task));
    return printJson(json::Object{{"tasks", std::move(tasks)},
                                  {"runs", describeAll(records.runs)}});
  }
  std::string heading;
  for (const TaskRecord &task : records.tasks) {
    const TuningKey &key = task.key;
    std::string group = formatText(
        "{}, {} threads, for {}{}\n", key.device, key.threads,
        StringRef(key.target).split(' ').first,
        key.generator == generatorVersion ? "" : ", by another Kerf");
    if (std::exchange(heading, group) != group)
      llvm::outs() << group;
    llvm::outs() << formatText("  {0} {1:>10} {2:>5} trials  {3}\n", key.id(),
                               timeOf(task.find(task.winner)),
                               task.trials.size(), task.label);
  }
  llvm::outs() << (records.runs.empty() ? "" : "Runs\n");
  for (const RunRecord &run : records.runs)
    llvm::outs() << formatText(
        "  {0}  {1} on {2}: {3} trials in {4:.0f} of {5:.0f} s{6}\n",
        run.started, run.model, run.device, run.trials,
        double(run.elapsedMilliseconds) * 1e-3,
        double(run.budgetMilliseconds) * 1e-3,
        run.nanosecondsAfter
            ? formatText(", {0:.3f}x as fast", double(run.nanosecondsBefore) /
                                                   double(run.nanosecondsAfter))
            : "");
  if (records.tasks.empty())
    llvm::errs() << invocation.compile.database << " has no records\n";
  return Error::success();
}

Error showRecordsCommand(const Invocation &invocation) {
  KERF_TRY(Records records, chosenRecords(invocation));
  std::erase_if(records.tasks, [&](const TaskRecord &task) {
    return !task.key.id().starts_with(invocation.file) &&
           !StringRef(task.label).contains(invocation.file);
  });
  if (records.tasks.empty() && !invocation.file.empty())
    return makeError("{}: no record has the id or the label '{}'",
                     invocation.compile.database, invocation.file);
  json::Array shown;
  std::string text;
  for (TaskRecord &task : records.tasks) {
    std::ranges::stable_sort(task.trials, {}, &Trial::number);
    json::Object object = summarize(task);
    object["trials"] = describeAll(task.trials);
    shown.push_back(std::move(object));
    text += formatText("{} {}\n{}, {} threads, for {}\n{}\n", task.key.id(),
                       task.label, task.key.device, task.key.threads,
                       task.key.target, task.key.kernel);
    for (const Trial &trial : task.trials)
      text += formatText(
          "{0} {1:>10}  {2}{3}{4}{5}\n",
          trial.schedule == task.winner ? "*" : " ", timeOf(&trial),
          trial.schedule, trial.failure.empty() ? "" : ": ", trial.failure,
          trial.error
              ? ", with an error of " + percentText(double(trial.error) * 1e-9)
              : "");
  }
  if (invocation.json)
    return printJson(std::move(shown));
  llvm::outs() << text;
  return Error::success();
}

Error exportRecordsCommand(const Invocation &invocation) {
  KERF_TRY(Records records, chosenRecords(invocation));
  if (llvm::sys::fs::equivalent(invocation.output, invocation.compile.database))
    return makeError("{}: the text would replace the database",
                     invocation.output);
  if (!invocation.output.empty() && invocation.output != "-")
    return writeFile(invocation.output, records.text());
  llvm::outs() << records.text();
  return Error::success();
}

Error importRecordsCommand(const Invocation &invocation) {
  return takeIn(
      invocation, "imported", [](StringRef path) -> Expected<std::string> {
        KERF_TRY(auto file, mapFile(path == "-" ? "/dev/stdin" : path));
        return file->getBuffer().str();
      });
}

Error mergeRecordsCommand(const Invocation &invocation) {
  // By way of text, to be checked alike.
  return takeIn(invocation, "merged",
                [](StringRef path) -> Expected<std::string> {
                  if (!llvm::sys::fs::exists(path))
                    return makeError("{}: there is no such database", path);
                  KERF_TRY(Records records, recordsIn(path));
                  return records.text();
                });
}

Error pruneRecordsCommand(const Invocation &invocation) {
  KERF_TRY(Records chosen, chosenRecords(invocation));
  std::string device =
      invocation.compile.device.empty() ? "" : chosen.tasks.front().key.device;
  size_t tasks = 0, runs = 0;
  if (!chosen.tasks.empty()) {
    KERF_TRY(Database database,
             Database::openToWrite(invocation.compile.database));
    KERF_CHECK(database.remove(
        [&](const TaskRecord &task) {
          bool isUnwanted = device.empty()
                                ? task.key.generator < generatorVersion
                                : task.key.device == device;
          tasks += isUnwanted;
          return isUnwanted;
        },
        [&](const RunRecord &run) {
          bool isUnwanted = run.device == device;
          runs += isUnwanted;
          return isUnwanted;
        }));
  }
  return report(invocation, "removed", tasks, runs);
}

} // namespace kerf
