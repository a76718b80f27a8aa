// A compiled model, loaded into this process and called through its C API. This
// needs none of the compiler.

#pragma once

#include "runtime/Loader.h"
#include "support/Support.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <mutex>

struct Interceptor;
struct Lender;

namespace kerf {

/// Any number of threads may run one library at once.
class Library {
public:
  /// The arguments after `path` are those of `kerf_options`.
  static Expected<std::unique_ptr<Library>>
  open(StringRef path, int64_t threads,
       kerf_parallel_for *parallelFor = nullptr, void *user = nullptr);
  ~Library();

  ArrayRef<kerf_tensor_info> inputs() const { return inputInfos; }
  ArrayRef<kerf_tensor_info> outputs() const { return outputInfos; }
  int64_t threads() const { return kerf_thread_count(loaded.model); }
  kerf_model *model() const { return loaded.model; }
  /// It is of the program that the library chose.
  const llvm::json::Value &description() const { return described; }
  /// The file as it was loaded, though it may be replaced or gone by now.
  StringRef contents() const { return file->getBuffer(); }

  /// An error that lists the inputs, unless `names` are just those.
  Error checkInputNames(ArrayRef<std::string> names) const;

  /// Ways to look into a run.
  struct Probes {
    function_ref<void(size_t kernel, const void *result)> observer;
    double *kernelSeconds;
    /// These two are only for a library that this build of Kerf has compiled.
    const Interceptor *interceptor;
    const Lender *lender;
  };
  /// Sets all of each output but its `data`.
  Error describeOutputs(ArrayRef<kerf_tensor> inputs,
                        MutableArrayRef<kerf_tensor> outputs) const;
  /// Must copy an output whose shape came out only in the run.
  using Keeper = function_ref<void(size_t position, const kerf_tensor &output)>;
  /// For `kerf_enqueue`. Only a run that is waited for can report a bad index.
  struct Queue {
    void *stream;
    bool waits;
  };
  Error run(ArrayRef<kerf_tensor> inputs, MutableArrayRef<kerf_tensor> outputs,
            Keeper keep, Probes probes = {}, std::optional<Queue> queue = {});

private:
  Library() = default;

  std::unique_ptr<llvm::MemoryBuffer> file;
  LoadedLibrary loaded{};
  llvm::json::Value described = nullptr;
  std::vector<kerf_tensor_info> inputInfos, outputInfos;
  std::mutex mutex;
  std::vector<kerf_context *> idleContexts;
};

Error toError(kerf_status status, const kerf_error &error);
/// An error that lists the `inputs`, unless `names` are just theirs.
Error checkNamesOf(ArrayRef<kerf_tensor_info> inputs,
                   ArrayRef<std::string> names);

/// For an output that `describeOutputs` has set.
inline bool hasLateShape(const kerf_tensor &output) {
  return llvm::is_contained(ArrayRef(output.shape, output.rank), -1);
}

/// Whether the file is a shared library rather than a model, judging by its
/// name or by how it starts.
bool isLibraryFile(StringRef path);
/// Reads a library's description without loading it, so it may be for any CPU.
Expected<llvm::json::Value> readDescription(StringRef path);
/// Makes `description` that of its program for `architecture`, and notes that
/// name. One of the first release has no programs, and stays as it is.
void selectProgram(llvm::json::Value &description, StringRef architecture);
/// The objects in a description's list `key`.
SmallVector<const llvm::json::Object *>
objectsIn(const llvm::json::Value &description, StringRef key);

} // namespace kerf
