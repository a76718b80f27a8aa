// Finds the entry for an operator.

#pragma once

#include "frontend/ModelSource.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {

struct Operator {
  /// Null if Kerf lacks it.
  const OperatorTable::Entry *entry = nullptr;
  /// Whether its result goes into its first argument.
  bool isInPlace = false;
  /// Whether its results may share memory with its arguments.
  bool mayAlias = false;
  /// Whether it is a view's `_copy`, whose results never do.
  bool copies = false;
};

const OperatorTables &operatorTables();

/// `target` is such as "aten.add_.Tensor".
Operator findOperator(StringRef target, bool isComplex = false);
Operator findOperator(const Call &call, const Graph &graph);

/// Whether `target` only computes numbers from sizes. Each of those has its
/// formula, so such a node needs no entry.
bool isSizeArithmetic(StringRef target);

/// Those in subgraphs too.
UnsupportedOperators unsupportedAmong(ArrayRef<const Call *> calls,
                                      const Graph &graph);

} // namespace kerf::torch
