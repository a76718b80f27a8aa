// Turns an ONNX model into a function of the kerf dialect.

#pragma once

#include "frontend/onnx/Limits.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <set>

namespace kerf {

struct ImportOptions {
  /// Sizes for symbolic dimensions, by name.
  std::map<std::string, DimensionRange> dimensions;
  /// Inputs to turn into constants.
  std::map<std::string, Literal> constants;
  /// Image inputs that the caller passes channels-last.
  std::set<std::string> channelsLast;
  /// Whether the names above may be ones that the model lacks.
  bool allowsUnusedNames = false;
  /// A fuzzer lowers it, to see each operator fail at each of its steps.
  int64_t maxOperations = limits::maxOperations;
};

/// The operators that Kerf lacks, each with the nodes that need it.
std::map<std::string, std::vector<std::string>>
unsupportedOperators(const onnx::Model &model);

/// The names of all operators that Kerf has, sorted.
std::vector<std::string> supportedOperators();

/// The graph's inputs that have no initializer.
std::vector<onnx::ValueInfo> callerInputs(const onnx::Model &model);

/// Leaves just the part of `model` that computes the values `to`, or else its
/// outputs, from the values `from`, which become inputs.
Error cutModel(onnx::Model &model, ArrayRef<std::string> from,
               ArrayRef<std::string> to, const ImportOptions &options,
               MLIRContext *context);

/// The result holds the model's function and those that it calls, and points
/// into `model` for its weights.
Expected<OwningOpRef<ModuleOp>> importModel(onnx::Model &model,
                                            const ImportOptions &options,
                                            MLIRContext *context);

} // namespace kerf
