// Imports the nodes of one graph: the program's, a branch's or a loop's.

#pragma once

#include "frontend/Limits.h"
#include "frontend/torch/Operators.h"
#include "frontend/torch/Symbols.h"

#include "llvm/ADT/StringSet.h"

namespace kerf::torch {

/// What all scopes of a program share.
struct Session {
  GraphBuilder &graph;
  std::deque<Alias> aliases;
  int64_t nodeCount = 0;
};

class Scope {
public:
  Scope(Session &session, const Graph &source, const Scope *parent = nullptr);

  /// Gives the value `name`, after holding it against its declared type.
  void define(StringRef name, Item item);
  /// With a tensor's contents as they are now.
  Item resolve(const Argument &argument);
  Error add(const Call &call);
  /// Imports the graph that `subgraph` holds. A tensor with no alias is passed
  /// by value.
  Outputs call(const Item &subgraph, ArrayRef<Item> arguments);

  bool isUsed(StringRef name) const { return used.contains(name); }
  void markUsed(StringRef name) { used.insert(name); }

  /// For a complex tensor, that of its parts.
  Type elementTypeOf(const TensorMeta &meta);
  SymInt sizeOf(const Size &size);
  /// Without an axis for the parts of a complex tensor.
  Shape shapeOf(const TensorMeta &meta);
  Layout layoutOf(const TensorMeta &meta);
  Item viewOf(const Item &source, View view);

  Session &session;
  const Graph &source;
  Symbols symbols;

private:
  Outputs evaluate(const Call &call);
  Shape conformingShape(ArrayRef<SymInt> found, const TensorMeta &meta);
  Item conform(Item item, const TensorMeta &meta);
  void defineNumber(StringRef name, const Number &value);

  GraphBuilder &graph;
  llvm::StringMap<Item> values;
  llvm::StringSet<> used;
};

} // namespace kerf::torch
