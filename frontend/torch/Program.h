// An exported program, as the JSON of a .pt2 file states it: a graph of ATen
// operators in which each value has its type. The Python package writes the
// same for modules, and for the graphs of torch.compile.

#pragma once

#include "frontend/Archive.h"

#include <map>

namespace kerf::torch {

struct Size {
  /// In SymPy's notation; empty if it is `example` for all inputs.
  std::string formula;
  /// For the inputs that were traced. None if it depends on their data.
  std::optional<int64_t> example;
};

/// Strides matter only to operators that look at memory. A tensor's elements
/// never depend on them.
struct TensorMeta {
  /// NumPy's name for the type.
  std::string dtype;
  std::vector<Size> sizes, strides;
  Size offset;
  bool isSparse = false;

  bool isComplex() const { return StringRef(dtype).starts_with("complex"); }
};

struct Graph;

struct Argument {
  enum class Kind : uint8_t {
    None,
    Tensor,
    Symbolic, // A number that is not constant.
    Truth,
    Integer,
    Real,
    Text,
    List,
    Subgraph,
    Other // A type, a device and the like, which the result's type implies.
  };
  Kind kind = Kind::None;
  /// The text, or the value's name.
  std::string text;
  int64_t integer = 0;
  double real = 0;
  std::vector<Argument> items;
  std::shared_ptr<Graph> subgraph;

  bool isValue() const {
    return kind == Kind::Tensor || kind == Kind::Symbolic;
  }
};

struct NamedArgument {
  std::string name;
  Argument value;
};

struct Call {
  std::string name;
  /// Such as "aten.add.Tensor".
  std::string target;
  /// In the order of the operator's schema. Defaults may be left out.
  std::vector<NamedArgument> inputs;
  /// With lists spread out.
  std::vector<Argument> outputs;
};

struct Graph {
  std::vector<Argument> inputs, outputs;
  std::vector<Call> calls;
  std::map<std::string, TensorMeta, std::less<>> tensors;
  /// The formula of each symbolic number.
  std::map<std::string, std::string, std::less<>> numbers;

  /// Null unless `name` is a tensor's.
  const TensorMeta *metaOf(StringRef name) const;
};

/// A parameter, a buffer or a constant.
struct Weight {
  /// As its module calls it.
  std::string name;
  TensorMeta meta;
  /// The storage, which other weights may share.
  StringRef bytes;
};

struct Range {
  std::optional<int64_t> min, max;
};

/// What only the Python package writes, as it has the module at hand.
struct Extras {
  /// The user's name for each symbol.
  std::map<std::string, std::string> dimensionNames;
  /// For each of the module's outputs, what the first release called it.
  std::vector<std::string> formerNames;
  /// The symbols whose range is the user's own, and not PyTorch's default.
  std::vector<std::string> chosenRanges;
  /// Whether PyTorch has rewritten all that it can of what Kerf lacks.
  bool isDecomposed = false;
  /// For each of the first outputs: the input that it may be written over, or
  /// -1.
  std::vector<int64_t> overwrites;
  /// For `winogradPointsAttribute`.
  std::optional<int64_t> winogradPoints;
};

struct Program {
  Graph graph;
  /// By the name of the graph's input.
  llvm::StringMap<Weight> weights;
  /// What the module takes and gives, with its containers flattened.
  std::vector<Argument> inputs, outputs;
  /// The graph's inputs for which it returns new contents.
  std::vector<std::string> changedInputs;
  /// The new contents that it returns for weights, by their module's names.
  llvm::StringMap<Argument> changedWeights;
  /// Those containers, as PyTorch serialises them.
  std::string inputTree, outputTree;
  std::vector<std::string> parameterNames;
  /// For symbols, and for formulas of them.
  std::map<std::string, Range> ranges;
  /// Python expressions that the inputs' sizes must satisfy.
  std::vector<std::string> guards;
  Extras extras;
};

/// The result points into `files` for its weights.
Expected<Program> readProgram(const Files &files);

/// Calls `visit` with each tensor or symbolic number in `argument`.
void forEachValue(const Argument &argument,
                  function_ref<void(const Argument &)> visit);

} // namespace kerf::torch
