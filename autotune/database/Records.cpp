#include "autotune/database/Records.h"

#include "codegen/library/Description.h"
#include "runtime/kerf.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <set>

namespace kerf {
namespace {

namespace json = llvm::json;

constexpr StringLiteral formatKey = "kerf_tuning_records";
constexpr int64_t formatVersion = 2;
constexpr StringLiteral kindNames[] = {"kernel", "decision", "product",
                                       "mixes"};
/// The fields that version 1 lacks. They keep their defaults.
constexpr StringLiteral laterFields[] = {"kind", "error_ppb",
                                         "error_bound_ppb"};

std::string shortHash(StringRef text) {
  return llvm::utohexstr(llvm::xxh3_64bits(text) >> 16, /*LowerCase=*/true,
                         /*Width=*/12);
}

// Each of these visits the fields of a record, to write them or to read them.
void visitFields(auto &run, auto field)
  requires requires { run.started; }
{
  field("started", run.started);
  field("model", run.model);
  field("device", run.device);
  field("threads", run.threads);
  field("budget_ms", run.budgetMilliseconds);
  field("elapsed_ms", run.elapsedMilliseconds);
  field("trials", run.trials);
  field("before_ns", run.nanosecondsBefore);
  field("after_ns", run.nanosecondsAfter);
}

void visitFields(auto &task, auto field)
  requires requires { task.key; }
{
  field("device", task.key.device);
  field("target", task.key.target);
  field("threads", task.key.threads);
  field("generator_version", task.key.generator);
  field("kernel", task.key.kernel);
  field("label", task.label);
  field("family", task.family);
  field("sizes", task.sizes);
  field("winner", task.winner);
  field("kind", task.kind);
}

void visitFields(auto &trial, auto field)
  requires requires { trial.failure; }
{
  field("schedule", trial.schedule);
  field("ns", trial.nanoseconds);
  field("failure", trial.failure);
  field("estimate_ns", trial.estimate);
  field("number", trial.number);
  field("error_ppb", trial.error);
  field("error_bound_ppb", trial.errorBound);
}

json::Object describeFields(const auto &record) {
  json::Object object;
  visitFields(record, [&]<typename T>(StringRef name, const T &value) {
    if constexpr (std::is_integral_v<T>)
      object[name] = value;
    else if constexpr (std::is_same_v<T, RecordKind>)
      object[name] = nameOf(value);
    else
      object[name] = toJsonText(value);
  });
  return object;
}

Error readFields(const json::Object &object, auto &record) {
  std::string problem;
  visitFields(record, [&]<typename T>(StringRef name, T &value) {
    if (!object.get(name) && llvm::is_contained(laterFields, name))
      return;
    if constexpr (std::is_same_v<T, RecordKind>) {
      std::optional<RecordKind> kind =
          recordKindNamed(object.getString(name).value_or(""));
      value = kind.value_or(value);
      if (!kind)
        problem =
            formatText("'{}' must be one of {}", name, joinText(kindNames));
    } else if constexpr (std::is_integral_v<T>) {
      value = object.getInteger(name).value_or(-1);
      if (value < 0)
        problem =
            formatText("'{}' must be a whole number, and not negative", name);
    } else {
      std::optional<StringRef> text = object.getString(name);
      value = text.value_or("");
      if (!text || text->contains('\0'))
        problem = formatText("'{}' must be text", name);
    }
  });
  return problem.empty() ? Error::success() : makeError("{}", problem);
}

Error checkTask(const TaskRecord &task) {
  if (task.key.threads < 1 || task.key.threads > KERF_MAX_THREADS)
    return makeError("threads is {}, but must be from 1 to {}",
                     task.key.threads, KERF_MAX_THREADS);
  if (task.key.kernel.empty() || task.key.device.empty())
    return makeError("a task must have a kernel and a device");
  return task.key.generator == generatorVersion
             ? Target::parse(task.key.target).takeError()
             : Error::success();
}

/// Whether the schedule is legal for its kernel is seen when that is compiled.
Error checkTrial(const Trial &trial, const TaskRecord &task) {
  if ((trial.nanoseconds == 0) == trial.failure.empty())
    return makeError("a trial must have either a time or a failure");
  if (task.kind != RecordKind::Kernel)
    return Error::success();
  KERF_TRY(Schedule schedule, Schedule::parse(trial.schedule));
  if (task.key.generator == generatorVersion &&
      !findGenerator(llvm::cantFail(Target::parse(task.key.target)),
                     schedule.generator))
    return makeError("the task's target has no generator '{}'",
                     schedule.generator);
  return Error::success();
}

Error parseLine(StringRef line, bool isFirst, Records &records) {
  std::optional<json::Value> value = llvm::expectedToOptional(
      // The parser would recurse as deep as a hostile line is long.
      json::parse(line.count('[') + line.count('{') < 10000 ? line : ""));
  const json::Object *object = value ? value->getAsObject() : nullptr;
  if (isFirst) {
    std::optional<int64_t> version =
        object ? object->getInteger(formatKey) : std::nullopt;
    if (!version)
      return makeError("this is not the text of `kerf db export`");
    return version >= 1 && version <= formatVersion
               ? Error::success()
               : makeError("the format has version {}, but this Kerf knows {}",
                           *version, formatVersion);
  }
  if (const json::Object *run = object ? object->getObject("run") : nullptr)
    return readFields(*run, records.runs.emplace_back());
  if (const json::Object *task = object ? object->getObject("task") : nullptr) {
    KERF_CHECK(readFields(*task, records.tasks.emplace_back()));
    return checkTask(records.tasks.back());
  }
  const json::Object *trial = object ? object->getObject("trial") : nullptr;
  if (!trial || records.tasks.empty())
    return makeError(
        "wanted JSON for a run, a task, or a trial after its task");
  TaskRecord &task = records.tasks.back();
  KERF_CHECK(readFields(*trial, task.trials.emplace_back()));
  return checkTrial(task.trials.back(), task);
}

} // namespace

int64_t nanosecondsOf(double seconds) {
  return std::max<int64_t>(std::llround(seconds * 1e9), 1);
}

int64_t billionthsOf(double error) {
  constexpr double most = 1e6; // Also for one that is not finite.
  return nanosecondsOf(error < most ? error : most);
}

StringRef nameOf(RecordKind kind) { return kindNames[size_t(kind)]; }

std::optional<RecordKind> recordKindNamed(StringRef name) {
  const StringLiteral *found = llvm::find(kindNames, name);
  return found == std::end(kindNames)
             ? std::nullopt
             : std::optional(RecordKind(found - kindNames));
}

TuningKey TuningKey::of(const Problem &problem, StringRef device) {
  std::string layout;
  if (const std::optional<Packing> &packing = problem.packing)
    layout =
        formatText("layout={},{},{} ", packing->width,
                   packing->group > 1 ? packing->group : 0, packing->winograd);
  if (problem.winogradPoints)
    layout += formatText("points={} ", *problem.winogradPoints);
  // What is prepared at run time follows from the schedule alone.
  bool isConstant = problem.weight != WeightKind::Given;
  return {device.str(), problem.target.str(), problem.target.threads,
          generatorVersion,
          toJsonText(formatText("pack={} transform={} {}{}",
                                problem.mayPack && isConstant,
                                problem.mayTransform && isConstant, layout,
                                signatureOf(problem.kernel, problem.target)))};
}

std::string TuningKey::id() const {
  return shortHash(formatText("{}\n{}\n{} {}\n{}", device, target, threads,
                              generator, kernel));
}

std::string TuningKey::kernelId() const { return shortHash(kernel); }

std::string instructionSetOf(StringRef target) {
  SmallVector<StringRef> words(llvm::split(target, ' '));
  llvm::erase_if(words, [](StringRef word) {
    return word.starts_with("l1=") || word.starts_with("l2=");
  });
  return llvm::join(words, " ");
}

TaskRecord TaskRecord::of(const Problem &problem, StringRef device) {
  KernelOp kernel = problem.kernel;
  Operation *anchor = kernel.getAnchor();
  Value result = domainOf(kernel);
  ArrayRef<SymInt> shape = shapeOf(result);
  return {
      TuningKey::of(problem, device), labelWithShapeOf(kernel),
      formatText(
          "{} {}", anchor ? anchor->getName().stripDialect() : "map",
          dtypeName(elementTypeOf(anchor ? anchor->getOperand(0) : result))),
      formatText("{} {} {}",
                 shape.empty() ? 1 : numElements(shape.drop_back()).typical(),
                 shape.empty() ? 1 : shape.back().typical(),
                 workPerElement(anchor).typical())};
}

const Trial *TaskRecord::find(StringRef schedule) const {
  auto found = llvm::find_if(
      trials, [&](const Trial &trial) { return trial.schedule == schedule; });
  return found == trials.end() ? nullptr : &*found;
}

double TaskRecord::distanceTo(const TaskRecord &other) const {
  constexpr double otherDevice = 3;
  double distance = (key.device == other.key.device ? 0 : otherDevice) +
                    double(key.threads != other.key.threads);
  for (auto [ours, theirs] :
       llvm::zip(llvm::to_vector(llvm::split(sizes, ' ')),
                 llvm::to_vector(llvm::split(other.sizes, ' ')))) {
    uint64_t a = 0, b = 0;
    if (llvm::to_integer(ours, a) && llvm::to_integer(theirs, b))
      distance += std::abs(std::log2((double(a) + 1) / (double(b) + 1)));
  }
  return distance;
}

Expected<std::string> findDevice(ArrayRef<TaskRecord> tasks, StringRef name) {
  std::set<std::string> all, matches;
  for (const TaskRecord &task : tasks) {
    if (task.key.device == name)
      return task.key.device;
    all.insert(task.key.device);
    if (StringRef(task.key.device).contains_insensitive(name))
      matches.insert(task.key.device);
  }
  if (matches.size() == 1)
    return *matches.begin();
  return makeError("{} recorded device is called '{}'; the database has: {}",
                   matches.empty() ? "no" : "more than one", name,
                   all.empty() ? "none" : llvm::join(all, ", "));
}

json::Object describe(const RunRecord &run) { return describeFields(run); }
json::Object describe(const TaskRecord &task) { return describeFields(task); }
json::Object describe(const Trial &trial) { return describeFields(trial); }

std::string Records::text() const {
  std::string text;
  auto add = [&](StringRef kind, json::Value value) {
    text +=
        formatText("{}\n", json::Value(json::Object{{kind, std::move(value)}}));
  };
  add(formatKey, formatVersion);
  for (const RunRecord &run : runs)
    add("run", describe(run));
  for (const TaskRecord &task : tasks) {
    add("task", describe(task));
    for (const Trial &trial : task.trials)
      add("trial", describe(trial));
  }
  return text;
}

Expected<Records> Records::parse(StringRef text) {
  Records records;
  text.consume_front("\xef\xbb\xbf"); // An editor's byte order mark.
  SmallVector<StringRef> lines;
  text.split(lines, '\n');
  for (auto [number, line] : llvm::enumerate(lines))
    if (number == 0 || !line.trim().empty())
      KERF_CHECK(within(formatText("line {}", number + 1),
                        parseLine(line, number == 0, records)));
  for (const TaskRecord &task : records.tasks)
    if (const Trial *won = task.find(task.winner);
        !task.winner.empty() && (!won || !won->failure.empty()))
      return makeError("the winner of '{}' is '{}', which is not among its "
                       "successful trials",
                       task.label, task.winner);
  return records;
}

} // namespace kerf
