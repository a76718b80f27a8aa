// Values whose rank is known only as the model runs: those of a Squeeze with no
// axes, and of an If whose sides differ in rank. The dialect has no such types.
//
// 1. Such a node asks for the condition that decides its rank. It waits, and so
//    does each node that reads a waiting one.
// 2. A Reshape or a reduction may have one rank whatever the answers are. Then
//    it is imported, with what it waits for, on both sides of a branch for
//    each.
// 3. What still waits at the end of the graph must do without answers. Then a
//    Squeeze keeps its symbolic axes, and an If is refused.

#pragma once

#include "frontend/onnx/Scope.h"

namespace kerf {

class OpenRanks {
public:
  explicit OpenRanks(Scope &scope) : scope(scope) {}

  /// Imports `node`, now or later.
  Error add(const onnx::Node &node);
  /// Imports whatever `outputs` still wait for.
  Error settle(ArrayRef<onnx::ValueInfo> outputs);

private:
  using Nodes = std::vector<const onnx::Node *>;

  /// The waiting nodes that `names` need, in order.
  Nodes neededFor(ArrayRef<StringRef> names) const;
  void tryToJoin(const onnx::Node &node);

  Scope &scope;
  Nodes waiting;
  DenseSet<StringRef> open; // Their outputs.
  int failedJoins = 0;
};

} // namespace kerf
