#include "tools/kerf/Reports.h"

#include "driver/Library.h"
#include "tools/kerf/ReportFiles.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {

namespace json = llvm::json;

Expected<std::string> profilePage(json::Object profile, Database &database) {
  std::set<std::string> wanted;
  for (const json::Value &kernel : *profile.getArray("kernels"))
    wanted.emplace(kernel.getAsObject()->getString("record").value_or(""));
  const json::Object *budget = profile.getObject("budget");
  StringRef fingerprint =
      budget ? budget->getString("fingerprint").value_or("") : "";
  json::Object records;
  json::Array mixes;
  KERF_TRY(std::vector<TaskRecord> tasks, database.winners());
  const TaskRecord *chosen =
      llvm::find_if(ArrayRef(tasks), [&](const TaskRecord &task) {
        return budget && budget->getString("record") == task.key.id();
      });
  for (TaskRecord &task : tasks) {
    // Those of the same model on the same device, for any budget.
    if (chosen != ArrayRef(tasks).end() && task.kind == RecordKind::Mixes &&
        StringRef(task.key.kernel).starts_with(fingerprint) &&
        task.key.device == chosen->key.device &&
        task.key.threads == chosen->key.threads) {
      KERF_CHECK(database.load(task));
      mixes.push_back(describeAll(task.trials));
    }
    if (!wanted.contains(task.key.id()))
      continue;
    KERF_CHECK(database.load(task));
    std::ranges::stable_sort(task.trials, {}, &Trial::number);
    records[task.key.id()] = describeAll(task.trials);
  }
  profile["records"] = std::move(records);
  profile["mixes"] = std::move(mixes);

  // With no '<' in it, no name can end the script that holds it.
  std::string data = formatText("{}", json::Value(std::move(profile)));
  ReportFiles files = reportFiles();
  auto [head, rest] = files.page.split("@PROFILE@");
  auto [middle, tail] = rest.split("@SCRIPT@");
  return formatText("{}{}{}{}{}", head,
                    llvm::join(llvm::split(data, '<'), "\\u003c"), middle,
                    files.script, tail);
}

std::string profileTrace(const json::Value &description,
                         ArrayRef<std::vector<double>> runs) {
  json::Array events;
  auto add = [&](StringRef name, StringRef category, int64_t begin, int64_t end,
                 json::Object details) {
    events.push_back(json::Object{{"name", name.str()},
                                  {"cat", category},
                                  {"ph", "X"},
                                  {"pid", 1},
                                  {"tid", 1},
                                  {"ts", double(begin) / 1e3},
                                  {"dur", double(end - begin) / 1e3},
                                  {"args", std::move(details)}});
  };
  // Slices must nest, so times are whole nanoseconds with two between them,
  // which no reader's rounding closes.
  constexpr int64_t gap = 2;
  auto nanoseconds = [](double seconds) {
    return std::llround(seconds * 1e9) + gap;
  };
  int64_t now = 0;
  for (auto [number, seconds] : llvm::enumerate(runs)) {
    int64_t end =
        now + gap + llvm::sum_of(llvm::map_range(seconds, nanoseconds));
    add(formatText("run {}", number), "run", now, end, {});
    now += gap;
    for (auto [kernel, time] :
         llvm::zip(objectsIn(description, "kernels"), seconds)) {
      if (time > 0) // Or else it is in a branch that was not taken.
        add(kernel->getString("label").value_or(""), "kernel", now,
            now + nanoseconds(time) - gap, *kernel);
      now += nanoseconds(time);
    }
    now += gap;
  }
  return formatText(
      "{}\n", json::Value(json::Object{{"traceEvents", std::move(events)}}));
}

} // namespace kerf
