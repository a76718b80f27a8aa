#include "driver/Library.h"

#include "runtime/Model.h"
#include "support/Files.h"
#include "support/Suggestions.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace kerf {

Error toError(kerf_status status, const kerf_error &error) {
  return status == KERF_OK ? Error::success()
                           : makeError("{}", StringRef(error.message));
}

bool isLibraryFile(StringRef path) {
  auto file = llvm::expectedToOptional(mapFile(path));
  return path.ends_with(".so") ||
         (file && (*file)->getBuffer().starts_with("\177ELF"));
}

static Expected<llvm::json::Value> descriptionIn(StringRef bytes,
                                                 StringRef path) {
  const char *text = nullptr;
  size_t length = 0;
  kerf_error error;
  KERF_CHECK(
      within(path, toError(kerfFindDescription(bytes.data(), bytes.size(),
                                               &text, &length, &error),
                           error)));
  auto description =
      llvm::expectedToOptional(llvm::json::parse({text, length}));
  if (!description || !description->getAsObject())
    return makeError("{}: the library's description is damaged", path);
  return std::move(*description);
}

Expected<llvm::json::Value> readDescription(StringRef path) {
  KERF_TRY(auto file, mapFile(path));
  return descriptionIn(file->getBuffer(), path);
}

SmallVector<const llvm::json::Object *>
objectsIn(const llvm::json::Value &description, StringRef key) {
  SmallVector<const llvm::json::Object *> objects;
  if (const llvm::json::Array *list = description.getAsObject()->getArray(key))
    for (const llvm::json::Value &item : *list)
      if (const llvm::json::Object *object = item.getAsObject())
        objects.push_back(object);
  return objects;
}

void selectProgram(llvm::json::Value &description, StringRef architecture) {
  auto programs = objectsIn(description, "programs");
  auto *found = llvm::find_if(programs, [&](const auto *program) {
    return program->getString("architecture") == architecture;
  });
  llvm::json::Object &whole = *description.getAsObject();
  if (found == programs.end() || !(*found)->get("target") ||
      !whole.getArray("kernels"))
    return;
  llvm::json::Value program = llvm::json::Object(**found);
  for (auto [kernel, changes] :
       llvm::zip(*whole.getArray("kernels"), objectsIn(program, "kernels"))) {
    for (const auto &[key, value] : *changes) {
      if (llvm::json::Object *fields = kernel.getAsObject();
          fields && value.getAsNull())
        fields->erase(key);
      else if (fields)
        (*fields)[key] = value;
    }
  }
  whole["target"] = *program.getAsObject()->get("target");
  whole["architecture"] = *program.getAsObject()->get("architecture");
}

Expected<std::unique_ptr<Library>> Library::open(StringRef path,
                                                 int64_t threads,
                                                 kerf_parallel_for *parallelFor,
                                                 void *user) {
  std::unique_ptr<Library> library(new Library());
  KERF_TRY(library->file, mapFile(path));
  KERF_TRY(library->described, descriptionIn(library->contents(), path));
  kerf_options options{
      .threads = int32_t(std::clamp<int64_t>(threads, INT32_MIN, INT32_MAX)),
      .parallel_for = parallelFor,
      .user = user};
  kerf_error error;
  KERF_CHECK(within(path, toError(kerfLoad(path.str().c_str(), &options,
                                           &library->loaded, &error),
                                  error)));
  const kerf_model *model = library->loaded.model;
  if (const char *architecture = kerf_architecture(model))
    selectProgram(library->described, architecture);
  for (size_t i = 0; i < kerf_input_count(model); ++i)
    library->inputInfos.push_back(*kerf_input_info(model, i));
  for (size_t i = 0; i < kerf_output_count(model); ++i)
    library->outputInfos.push_back(*kerf_output_info(model, i));
  return library;
}

Library::~Library() {
  llvm::for_each(idleContexts, kerf_context_close);
  kerfUnload(&loaded);
}

Error checkNamesOf(ArrayRef<kerf_tensor_info> inputs,
                   ArrayRef<std::string> names) {
  auto known = llvm::map_to_vector(
      inputs, [](const auto &input) { return StringRef(input.name); });
  for (StringRef name : names)
    KERF_CHECK(checkName("input", name, known));
  for (StringRef name : known)
    if (!llvm::is_contained(names, name))
      return makeError("input '{}' is missing; the model has: {}", name,
                       llvm::join(known, ", "));
  return Error::success();
}

Error Library::checkInputNames(ArrayRef<std::string> names) const {
  for (size_t i = 0; i < kerf_state_count(model()); ++i)
    if (StringRef name = inputs()[kerf_state_info(model(), i)->input].name;
        !llvm::is_contained(names, name))
      return makeError(
          "input '{}' is missing; it is state, which a session would hold",
          name);
  return checkNamesOf(inputs(), names);
}

Error Library::describeOutputs(ArrayRef<kerf_tensor> inputs,
                               MutableArrayRef<kerf_tensor> outputs) const {
  kerf_error error;
  return toError(kerf_output_shapes(loaded.model, inputs.data(), inputs.size(),
                                    outputs.data(), outputs.size(), &error),
                 error);
}

Error Library::run(ArrayRef<kerf_tensor> inputs,
                   MutableArrayRef<kerf_tensor> outputs, Keeper keep,
                   Probes probes, std::optional<Queue> queue) {
  kerf_error error;
  kerf_context *context = nullptr;
  if (std::scoped_lock lock(mutex); !idleContexts.empty()) {
    context = idleContexts.back();
    idleContexts.pop_back();
  }
  if (!context)
    KERF_CHECK(
        toError(kerf_context_open(loaded.model, &context, &error), error));
  kerf_observer *forward = [](void *user, size_t kernel, const void *result) {
    static_cast<Probes *>(user)->observer(kernel, result);
  };
  kerf_observe(context, probes.observer ? forward : nullptr, &probes);
  SmallVector<size_t> late;
  for (auto [position, output] : llvm::enumerate(outputs))
    if (!output.data && (!probes.lender || hasLateShape(output)))
      late.push_back(position);
  kerf_time_kernels(context, probes.kernelSeconds);
  auto install = [&](const Probes &from) {
    if (probes.interceptor || probes.lender) {
      auto *header = reinterpret_cast<ContextHeader *>(context);
      header->interceptor = from.interceptor;
      header->lender = from.lender;
    }
  };
  install(probes);
  kerf_status status =
      queue ? kerf_enqueue(context, queue->stream, inputs.data(), inputs.size(),
                           outputs.data(), outputs.size(), &error)
            : kerf_run(context, inputs.data(), inputs.size(), outputs.data(),
                       outputs.size(), &error);
  // A bad index is the cause of any size that came out wrong after it.
  if (queue && (queue->waits || !late.empty() || status != KERF_OK)) {
    bool yields = status == KERF_OK || status == KERF_INVALID_ARGUMENT;
    if (kerf_status ending = kerf_wait(context, yields ? &error : nullptr);
        yields && ending != KERF_OK)
      status = ending;
  }
  install({});
  for (size_t position : late) {
    if (status == KERF_OK)
      keep(position, outputs[position]);
    outputs[position].data = nullptr;
  }
  std::scoped_lock lock(mutex);
  idleContexts.push_back(context);
  return toError(status, error);
}

} // namespace kerf
