// The one way from a model file to a library.

#pragma once

#include "autotune/Tuner.h"
#include "driver/Library.h"
#include "frontend/onnx/Import.h"
#include "support/Files.h"
#include "support/Progress.h"

namespace kerf {

struct CompileOptions {
  std::string target = "cpu", arch = "native", precision = "f32";
  std::map<std::string, DimensionRange> dimensions;
  /// More typical sizes for some of those, each to have schedules of its own.
  std::map<std::string, std::vector<int64_t>> moreSizes;
  /// Input names to tensor files.
  std::map<std::string, std::string> constants;
  /// Input names to "nchw" or "nhwc".
  std::map<std::string, std::string> inputLayouts;
  /// The values to cut the graph at: its new inputs, and its new outputs.
  std::vector<std::string> from, to;
  /// What to schedule for; 0 is all CPUs of this machine.
  int64_t threads = 0;
  /// The tuning database; empty for none.
  std::string database = Database::defaultPath();
  /// The recorded device to compile for, in place of this machine.
  std::string device;
  std::set<std::string> disabledPasses;
  /// If set, the seed of schedules that are drawn at random.
  std::optional<uint32_t> scheduleSeed;
  /// For `kerf_open_<name>`; by default the model file's.
  std::string name;
  /// Hears how far compiling is, and may stop it.
  Progress progress;

  /// `size` is `N`, or `MIN:TYPICAL:MAX` with one or more typical sizes.
  Error setDimension(const std::string &dimension, StringRef size);
};

/// The machine to compile for. If `options.device` is given, it becomes the
/// device's full name.
Expected<Target> chooseTarget(CompileOptions &options);

/// The passes that may be disabled, in the order that they run.
ArrayRef<StringLiteral> optionalPasses();
/// The stages that can be written as text.
ArrayRef<StringLiteral> textStages();

/// The model's own function.
inline func::FuncOp modelIn(ModuleOp module) {
  return *module.getOps<func::FuncOp>().begin();
}

/// A model on its way through the compiler. Each request takes it as far as
/// that needs; it never goes back.
class Compilation {
public:
  static Expected<std::unique_ptr<Compilation>> open(StringRef path,
                                                     CompileOptions options);

  /// The graph as imported, which no pass has touched.
  func::FuncOp source() const;
  /// The graph of kernels with their schedules and places in memory.
  Expected<func::FuncOp> planned();
  const Target &target() const { return machine; }
  std::vector<std::string> dataFiles() const { return file.dataFiles(); }
  MLIRContext *context() { return &mlir; }

  Expected<std::string> text(StringRef stage);
  /// `fileName` is the one that it will have; a temporary library needs none.
  Error writeLibrary(PendingFile &library, StringRef fileName = "");
  /// Compiles to a temporary file, and loads that.
  Expected<std::unique_ptr<Library>> load(int64_t threads);
  /// Writes the library and its header, both or neither. One whose name ends in
  /// ".a" is static.
  Error writeLibraryAndHeader(StringRef path);

  /// The time counts from when this was opened.
  Expected<TuningReport> tune(TuningOptions tuning);
  /// For each kernel, what `TuningOptions::kernels` calls it.
  Expected<std::vector<std::string>> kernelIds();

private:
  enum class Stage : uint8_t { Imported, Optimized, Fused, Planned };

  Compilation(onnx::Model file, CompileOptions options, Target machine);
  Error advanceTo(Stage wanted);
  Error optimize();
  Error fuse();
  Error resize();
  Error schedule();
  Error plan(ModuleOp scheduled);
  /// The bytes of a library, for the tuner.
  Expected<std::string> build(ModuleOp scheduled, const Target &target,
                              bool refusesSpills);

  bool isEnabled(StringRef pass) const;
  /// The module, and then its copies for other typical sizes.
  SmallVector<ModuleOp> versions() const;
  std::vector<Problem> problems(ModuleOp version) const;
  std::string symbolName() const;

  onnx::Model file;
  CompileOptions options;
  Target machine;
  MLIRContext mlir;
  OwningOpRef<ModuleOp> imported, module;
  std::vector<OwningOpRef<ModuleOp>> resized;
  Stage stage = Stage::Imported;
  double opened = 0;
};

} // namespace kerf
