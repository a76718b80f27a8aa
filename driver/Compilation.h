// The one way from a model file to a library.

#pragma once

#include "autotune/Tuner.h"
#include "codegen/host/Program.h"
#include "driver/Library.h"
#include "driver/Pipeline.h"
#include "frontend/ModelSource.h"
#include "support/Files.h"
#include "support/Progress.h"

namespace kerf {

/// What `--emit` can write: each stage of the pipeline, and the code after it.
SmallVector<StringRef> textStages();

/// A model on its way through the compiler. Each request takes it as far as
/// that needs.
class Compilation {
public:
  static Expected<std::unique_ptr<Compilation>> open(StringRef path,
                                                     CompileOptions options);

  /// The graph as imported, before anything is optimised.
  func::FuncOp source() const;
  /// For each target, the graph of kernels with their schedules and their
  /// memory.
  Expected<SmallVector<Program, 1>> programs();
  /// The one of those that this machine would choose, or else the first.
  Expected<func::FuncOp> planned();
  const Target &target() const { return draft.targets[localTarget()]; }
  std::vector<std::string> dataFiles() const { return file->dataFiles(); }
  MLIRContext *context() { return &mlir; }

  Expected<std::string> text(StringRef stage);
  /// `fileName` is the one that it will have; a temporary library needs none.
  Error writeLibrary(PendingFile &library, StringRef fileName = "");
  /// Compiles to a temporary file, and loads that.
  Expected<std::unique_ptr<Library>> load(int64_t threads);
  /// Fails if `path` is a file that this compilation reads.
  Error checkOutput(StringRef path) const;
  /// Writes the library and its header, both or neither. One whose name ends in
  /// ".a" is static.
  Error writeLibraryAndHeader(StringRef path);

  /// The time counts from when this was opened.
  Expected<TuningReport> tune(TuningOptions tuning);
  /// For each kernel, what `TuningOptions::kernels` calls it.
  Expected<std::vector<std::string>> kernelIds();

private:
  Compilation(std::unique_ptr<ModelSource> file, CompileOptions options,
              Targets targets);
  /// Runs the stages up to and with the one of that `name`, unless they have
  /// run.
  Error advanceThrough(StringRef name);
  size_t localTarget() const;
  /// Another of the model, as it was imported.
  Draft freshDraft(Targets targets) const;
  /// Tunes the precision and the decisions, within part of the time to
  /// `deadline`. Candidates are for `target`, which stands for number `tuned`.
  Error tuneGraph(const TuningOptions &tuning, size_t tuned,
                  const Target &target, const Runner &runner,
                  Database &database, double deadline, TuningReport &report);
  Expected<std::shared_ptr<BuiltVariant>> buildVariant(const Variant &variant,
                                                       size_t tuned,
                                                       const Target &target,
                                                       size_t size);
  /// The bytes of a library, for the tuner.
  Expected<std::string> build(ModuleOp scheduled, const Target &target,
                              bool refusesSpills);
  std::string symbolName() const;

  std::unique_ptr<ModelSource> file;
  CompileOptions options;
  MLIRContext mlir;
  /// The IR at the stages of these names.
  OwningOpRef<ModuleOp> translated, imported;
  Draft draft;
  size_t finishedStages = 0;
  double opened = 0;
};

} // namespace kerf
