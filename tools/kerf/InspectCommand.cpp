#include "autotune/measure/Runner.h"
#include "codegen/library/Description.h"
#include "runtime/Cpu.h"
#include "tools/kerf/Commands.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/NativeFormatting.h"

namespace kerf {
namespace {

namespace json = llvm::json;

/// All that can be said of a model that does not import: what the file
/// declares.
json::Array describeDeclared(ArrayRef<DeclaredTensor> values) {
  json::Array tensors;
  for (const DeclaredTensor &value : values) {
    json::Array shape;
    for (const auto &extent : value.shape)
      shape.push_back(std::holds_alternative<int64_t>(extent)
                          ? json::Value(std::get<int64_t>(extent))
                          : toJsonText(std::get<std::string>(extent)));
    tensors.push_back(json::Object{{"name", toJsonText(value.name)},
                                   {"dtype", value.dtype},
                                   {"shape", std::move(shape)}});
  }
  return tensors;
}

Expected<json::Value> describe(const Invocation &invocation) {
  if (isLibraryFile(invocation.file))
    return readDescription(invocation.file);
  KERF_TRY(auto file, ModelSource::open(invocation.file));
  json::Array unsupported;
  for (const auto &[name, nodes] : file->unsupportedOperators())
    unsupported.push_back(json::Object{
        {"operator", toJsonText(name)},
        {"nodes", json::Array(llvm::map_range(nodes, toJsonText))}});
  json::Object description{{"inputs", describeDeclared(file->inputs())},
                           {"outputs", describeDeclared(file->outputs())}};
  if (unsupported.empty() || !invocation.compile.from.empty() ||
      !invocation.compile.to.empty()) {
    KERF_TRY(auto compilation,
             Compilation::open(invocation.file, invocation.compile));
    KERF_TRY(auto programs, compilation->programs());
    description = describeLibrary(programs, weightsOf(programs));
  }
  description["unsupported_operators"] = std::move(unsupported);
  return description;
}

/// Shows the newest of a GPU's programs that has cubins for this machine's.
void selectLocalGpuProgram(json::Value &description) {
  std::optional<Device> device = llvm::expectedToOptional(Device::localGpu());
  std::string chosen;
  for (const json::Object *program : objectsIn(description, "programs"))
    if (auto gpus = llvm::expectedToOptional(Gpu::forArchitectures(
            program->getString("architecture").value_or("")));
        device && gpus && gpus->front().hasCubinFor(device->capability))
      chosen = gpus->front().name();
  selectProgram(description, chosen);
}

/// Shows the program that this machine would choose, without running the
/// library.
void selectLocalProgram(json::Value &description) {
  for (const json::Object *program : objectsIn(description, "programs")) {
    const json::Object *target = program->getObject("target");
    if (target && target->getString("kind") == "cuda")
      return selectLocalGpuProgram(description);
    const json::Array *features =
        target ? target->getArray("features") : nullptr;
    if (features && target->getString("kind") == "cpu" &&
        llvm::all_of(*features, [](const json::Value &feature) {
          return kerfCpuHas(feature.getAsString().value_or("").str().c_str());
        }))
      return selectProgram(
          description, program->getString("architecture").value_or("").str());
  }
}

std::string joined(const json::Array *strings) {
  SmallVector<StringRef> all;
  for (size_t i = 0; strings && i < strings->size(); ++i)
    all.push_back((*strings)[i].getAsString().value_or(""));
  return llvm::join(all, ", ");
}

std::string withCommas(int64_t number) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::write_integer(stream, number, 0, llvm::IntegerStyle::Number);
  return text;
}

void printBudget(const json::Object &budget) {
  auto percent = [&](StringRef key) {
    return percentText(budget.getNumber(key).value_or(0));
  };
  llvm::outs() << "error budget: " << percent("max_error");
  if (!budget.get("record"))
    llvm::outs() << ", but nothing was tuned for it, so all is f32\n";
  else if (budget.getNumber("error") == 0.0)
    llvm::outs() << ", within which nothing was faster than f32\n";
  else
    llvm::outs() << formatText(
        ", in relative L2 error against f32; at most {} on {} held-out "
        "samples, and under {} is to be expected of inputs like them\n",
        percent("error"), budget.getInteger("held_out_samples").value_or(0),
        percent("error_bound"));
}

void print(const json::Value &description) {
  llvm::raw_ostream &out = llvm::outs();
  auto text = [](const json::Object *object, StringRef key) {
    return object->getString(key).value_or("");
  };
  auto number = [](const json::Object *object, StringRef key) {
    return object->getInteger(key).value_or(0);
  };
  for (StringRef role : {"input", "output"})
    for (const json::Object *tensor : objectsIn(description, role.str() + "s"))
      out << formatText("{} {}: {}\n", role, text(tensor, "name"),
                        typeText(*tensor));
  for (const json::Object *part : objectsIn(description, "state")) {
    std::optional<int64_t> axis = part->getInteger("axis");
    out << formatText(
        "state {} -> {}{}\n", text(part, "output"), text(part, "input"),
        axis ? formatText(", which grows along axis {}", *axis) : "");
  }
  if (const json::Array *options =
          description.getAsObject()->getArray("suggested_state")) {
    out << "this looks like state:";
    for (const json::Value &option : *options)
      out << formatText(" --state '{}'", option.getAsString().value_or(""));
    out << "\n";
  }
  for (const json::Object *size : objectsIn(description, "dimensions"))
    out << formatText("dimension {}: from {} to {}, typically {}\n",
                      text(size, "name"), number(size, "min"),
                      number(size, "max"), number(size, "typical"));
  for (const json::Object *lacking :
       objectsIn(description, "unsupported_operators"))
    out << formatText("unsupported operator {}: {}\n",
                      text(lacking, "operator"),
                      joined(lacking->getArray("nodes")));
  const json::Object *target = description.getAsObject()->getObject("target");
  if (target && text(target, "kind") == "cuda")
    out << formatText("target: cuda ({}), precision {}\n",
                      joined(target->getArray("architectures")),
                      text(target, "precision"));
  else if (target)
    out << formatText("target: {} ({}), scheduled for {} threads\n",
                      text(target, "cpu"), joined(target->getArray("features")),
                      number(target, "threads"));
  if (target && text(target, "kind") == "cpu" &&
      objectsIn(description, "programs").size() > 1)
    out << formatText(
        "programs: {}; this CPU takes {}\n",
        joined(target->getArray("architectures")),
        description.getAsObject()->getString("architecture").value_or("none"));
  if (const json::Object *budget =
          description.getAsObject()->getObject("budget"))
    printBudget(*budget);
  if (const json::Object *memory =
          description.getAsObject()->getObject("memory"))
    out << formatText(
        "memory: {} bytes of weights, {} of arena at typical sizes\n",
        withCommas(number(memory, "weight_bytes")),
        withCommas(number(memory, "arena_bytes")));
  for (auto [position, kernel] :
       llvm::enumerate(objectsIn(description, "kernels"))) {
    out << formatText(
        "kernel {}: {} -> {}{}\n    {}{}\n", position, text(kernel, "label"),
        typeText(*kernel),
        kernel->get("format") ? ", in " + text(kernel, "format").str() : "",
        text(kernel, "schedule"),
        kernel->getBoolean("tuned").value_or(false) ? " (tuned)"
        : kernel->get("record") ? " (the default, which tuning kept)"
                                : "");
    if (const json::Object *code = kernel->getObject("cuda"))
      out << formatText("    {} blocks of {} threads, {} registers, {} bytes "
                        "spilled, {} shared\n",
                        number(code, "blocks"), number(code, "threads"),
                        number(code, "registers"), number(code, "spill_bytes"),
                        number(code, "shared_bytes"));
  }
}

} // namespace

Error inspectCommand(const Invocation &invocation) {
  KERF_TRY(json::Value description, describe(invocation));
  selectLocalProgram(description);
  if (invocation.json)
    llvm::outs() << indentedJson(description);
  else
    print(description);
  return Error::success();
}

} // namespace kerf
