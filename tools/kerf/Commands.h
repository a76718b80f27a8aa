// The commands of `kerf`. Results go to standard output, and messages to
// standard error.

#pragma once

#include "driver/Call.h"
#include "driver/Compilation.h"
#include "driver/ProgressBar.h"

namespace kerf {

/// The command line. Each command reads the parts that it has options for.
struct Invocation {
  std::string file; // A model or a library.
  std::vector<std::string> files;
  CompileOptions compile;
  std::string output, emit, html, trace;
  std::map<std::string, std::string> inputs; // Names to tensor files.
  double seconds = 0;
  std::optional<double> tolerance;
  int64_t top = 0;
  bool json = false, eachKernel = false;
  TuningOptions tuning;
};

Error compileCommand(const Invocation &invocation);
Error tuneCommand(const Invocation &invocation);
Error runCommand(const Invocation &invocation);
Error benchCommand(const Invocation &invocation);
Error profileCommand(const Invocation &invocation);
Error verifyCommand(const Invocation &invocation);
Error inspectCommand(const Invocation &invocation);

Error listRecordsCommand(const Invocation &invocation);
Error showRecordsCommand(const Invocation &invocation);
Error exportRecordsCommand(const Invocation &invocation);
Error importRecordsCommand(const Invocation &invocation);
Error mergeRecordsCommand(const Invocation &invocation);
Error pruneRecordsCommand(const Invocation &invocation);

/// While there is one, a first Ctrl-C lets the work stop at its next step. A
/// second does not wait.
class Foreground {
public:
  Foreground();
  ~Foreground();

  bool isInterrupted() const;
  /// `options`, with which compiling shows on the bar and can be stopped.
  CompileOptions watching(CompileOptions options);

  ProgressBar bar;

private:
  void (*formerHandler)(int);
};

/// A model that is compiled if need be, loaded, and ready to be called on the
/// command line's inputs.
struct Workload {
  enum class MissingInputs : uint8_t { Refuse, MakeUp };
  static Expected<Workload> open(const Invocation &invocation,
                                 MissingInputs missing);
  /// As .npy files, all or none.
  Error writeOutputs(StringRef folder) const;

  std::unique_ptr<Compilation> compilation; // Null if a library was given.
  std::unique_ptr<MLIRContext> ownContext;
  std::unique_ptr<Library> library;
  Call call;
};

/// `float32[N, 3]`, for a tensor of a description.
std::string typeText(const llvm::json::Object &tensor);

/// For people to read too. It ends with a line break.
std::string indentedJson(const llvm::json::Value &value);

} // namespace kerf
