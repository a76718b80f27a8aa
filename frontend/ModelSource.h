// A model's file, in whichever format.

#pragma once

#include "ir/Literal.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/MemoryBuffer.h"

#include <map>
#include <set>
#include <variant>

namespace kerf {

struct ImportOptions {
  /// Sizes for symbolic dimensions, by name.
  std::map<std::string, DimensionRange> dimensions;
  /// Inputs to turn into constants.
  std::map<std::string, Literal> constants;
  /// Image inputs that the caller passes channels-last.
  std::set<std::string> channelsLast;
  /// Values to mark with `kerf.cut`, and values to return in place of the
  /// outputs.
  std::vector<std::string> from, to;
  /// A fuzzer sets it, to see each operator fail at each of its steps.
  std::optional<int64_t> maxOperations;
};

/// An input or an output, as the file states it.
struct DeclaredTensor {
  std::string name, dtype;
  /// Sizes, and names of dimensions.
  std::vector<std::variant<int64_t, std::string>> shape;
};

/// Each with the nodes that need it.
using UnsupportedOperators = std::map<std::string, std::vector<std::string>>;

/// Must outlive any IR that is imported from it, which points into it for its
/// weights.
class ModelSource {
public:
  static Expected<std::unique_ptr<ModelSource>> open(StringRef path);
  /// The first bytes decide the format. `path` names the model in messages, and
  /// is where its other files are.
  static Expected<std::unique_ptr<ModelSource>>
  parse(std::unique_ptr<llvm::MemoryBuffer> file, StringRef path);
  virtual ~ModelSource() = default;

  virtual StringRef path() const = 0;
  /// What to call its library, if the user does not say.
  virtual std::string name() const = 0;
  virtual std::vector<DeclaredTensor> inputs() const = 0;
  virtual std::vector<DeclaredTensor> outputs() const = 0;
  virtual UnsupportedOperators unsupportedOperators() const = 0;

  /// The result holds the model's function, and then those that it calls.
  virtual Expected<OwningOpRef<ModuleOp>> import(const ImportOptions &options,
                                                 MLIRContext *context) = 0;
  /// The other files that importing has read, relative to the model's folder.
  virtual std::vector<std::string> dataFiles() const = 0;
};

} // namespace kerf
