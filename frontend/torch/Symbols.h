// The symbols of a program, and formulas of them. PyTorch writes sizes in
// SymPy's notation and guards in Python's. Both are read here; nothing is run.

#pragma once

#include "frontend/torch/Number.h"

#include "llvm/ADT/StringMap.h"

namespace kerf::torch {

class Symbols {
public:
  /// A branch or a loop sees those of its `parent`, and keeps its own to
  /// itself.
  explicit Symbols(GraphBuilder &graph, const Symbols *parent = nullptr)
      : graph(graph), parent(parent) {}

  void bind(StringRef symbol, Number value) {
    known[symbol] = std::move(value);
  }
  /// Binds what a guard calls `L[...]`, by the words of that Python expression.
  void bindSource(StringRef expression, Number value);
  const Number *find(StringRef symbol) const;

  /// An error if it has a symbol that is not bound, or a function that is not
  /// known.
  Expected<Number> evaluate(StringRef formula);
  /// Takes `value` as that of `formula`: it binds a lone symbol that is not
  /// bound yet. Else gives the formula's own value, if that is known.
  std::optional<Number> match(StringRef formula, const Number &value);

private:
  friend class FormulaParser;

  GraphBuilder &graph;
  const Symbols *parent;
  /// Symbols, and the formulas and calls that have been evaluated.
  llvm::StringMap<Number> known;
};

/// The name in a formula that is just one symbol; else empty.
StringRef loneSymbolOf(StringRef formula);

} // namespace kerf::torch
