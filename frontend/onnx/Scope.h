// Imports the nodes of one graph: the model's, a subgraph's or a function's.

#pragma once

#include "frontend/onnx/Limits.h"
#include "frontend/onnx/Operators.h"

namespace kerf {

const OperatorTable &operatorTable();
/// With its domain, unless that is ONNX's own.
std::string qualifiedName(const onnx::Node &node);

/// The nodes that `outputs` need, short of the values `given`. Each comes after
/// its inputs, and otherwise they keep the file's order.
Expected<std::vector<const onnx::Node *>>
neededNodes(const onnx::Graph &graph, ArrayRef<onnx::ValueInfo> outputs,
            const DenseSet<StringRef> &given = {});
/// The names that `node` reads, those in its subgraphs included.
SmallVector<StringRef> namesReadBy(const onnx::Node &node);

/// What all scopes of a model share.
struct Session {
  onnx::Model &model;
  GraphBuilder &graph;
  limits::Budget &budget;
  int64_t nodeCount = 0;
  /// Whether some size has had a long formula, and whether each such is to
  /// become a late dimension instead.
  bool hasLargeSizes = false, namesLargeSizes = false;
  /// Dimensions that have turned out to have just one size, by their names.
  std::map<std::string, int64_t> fixedSizes;

  Expected<Item> constant(const onnx::Tensor &tensor);
};

class Scope {
public:
  /// Names that `proto` does not define are looked up in `parent`.
  Scope(Session &session, const onnx::Graph &proto, int64_t opset,
        const Scope *parent = nullptr, int depth = 0);

  void define(StringRef name, Item item) { values[name] = std::move(item); }
  /// Makes the graph keep what `define` gives a value, in place of what its
  /// node would.
  void cutAt(StringRef name) { given.insert(name); }
  /// Imports what the values `wanted` need, given that the inputs are defined.
  Expected<Outputs> run(ArrayRef<onnx::ValueInfo> wanted);
  Expected<Outputs> run() { return run(proto.outputs); }
  /// Imports a subgraph of one of this scope's nodes.
  Expected<Outputs> runSubgraph(const onnx::Graph &subgraph,
                                ArrayRef<Item> arguments);

  /// A scope for nodes of this one's graph, whose values stay its own.
  Scope nested() const;
  Expected<Item> lookUp(StringRef name);
  /// Defines the node's outputs, unless it leaves a question in `inquiry`.
  Error addNode(const onnx::Node &node, Inquiry &inquiry);

  Session &session;
  const onnx::Graph &proto;
  const int64_t opset;

private:
  Expected<Outputs> importNode(const onnx::Node &node, Inquiry &inquiry);
  SymInt shortened(const SymInt &size);
  Tensor withShortSizes(Tensor x);
  Expected<Outputs> callFunction(const onnx::Function &function,
                                 const onnx::Node &call,
                                 ArrayRef<Item> arguments);

  const Scope *parent;
  int depth;
  DenseMap<StringRef, const onnx::Tensor *> initializers;
  DenseMap<StringRef, Item> values;
  DenseSet<StringRef> given;
  /// Each long formula, and the dimension that stands for it.
  SmallVector<std::pair<SymInt, SymInt>> namedSizes;
};

} // namespace kerf
