// The function of a model that is being imported: its dimensions, inputs and
// outputs, as the user's options change them.

#pragma once

#include "frontend/Limits.h"
#include "frontend/ModelSource.h"
#include "ir/build/Builder.h"

#include "llvm/ADT/MapVector.h"

namespace kerf {

class Interface {
public:
  /// Starts the function, and makes `graph` build within it and within the
  /// limits.
  Interface(GraphBuilder &graph, const ImportOptions &options);

  /// The dimension `name`, first met as `axis` of an input. It lies within
  /// `bounds`, unless the user gives it a range.
  SymInt dimension(StringRef name, size_t axis,
                   Interval bounds = {0, INT32_MAX});
  /// Lets names that were in use stand for new dimensions.
  void forgetDimensions() { dimensions.clear(); }

  Value argument(StringRef name, TensorType type);
  /// An input as the model sees it. Unless the user makes it a constant, it is
  /// what `declare` gives for the type that is passed: by default an argument.
  Expected<Tensor> input(StringRef name, TensorType type,
                         function_ref<Value(TensorType)> declare = nullptr);

  /// Refuses an option that names no dimension, or none of `inputs`.
  Error checkOptionsApply(ArrayRef<StringRef> inputs) const;
  func::FuncOp finish(ArrayRef<std::pair<std::string, Tensor>> outputs);

  limits::Budget budget;
  /// For `finish`: the `codedAttribute` of some, by their names.
  llvm::StringMap<int32_t> inputCodings, outputCodings;

private:
  Expected<Tensor> constantInput(TensorType type, const Literal &value);
  DictionaryAttr attributesOf(StringRef name, bool isChannelsLast,
                              int32_t coding) const;

  GraphBuilder &graph;
  const ImportOptions &options;
  func::FuncOp function;
  llvm::MapVector<StringAttr, Value> arguments;
  std::map<std::string, SymInt> dimensions;
};

/// Refuses what the C API cannot take: it has these names as strings, and tells
/// inputs apart by them.
Error checkInterface(ArrayRef<DeclaredTensor> inputs,
                     ArrayRef<DeclaredTensor> outputs);

/// An error that lists the operators, each with some of its nodes, if there are
/// any.
Error refuseOperators(const UnsupportedOperators &unsupported,
                      StringRef advice = "");

} // namespace kerf
