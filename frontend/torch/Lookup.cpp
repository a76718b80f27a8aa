#include "frontend/torch/Lookup.h"

namespace kerf::torch {

const OperatorTables &operatorTables() {
  static const OperatorTables tables = [] {
    OperatorTables tables;
    for (auto add : {addActivationOperators, addArithmeticOperators,
                     addAttentionOperators,  addComplexOperators,
                     addControlOperators,    addConvOperators,
                     addCountingOperators,   addCreationOperators,
                     addIndexingOperators,   addLossOperators,
                     addMatrixOperators,     addNormOperators,
                     addPoolOperators,       addQuantizationOperators,
                     addRecurrentOperators,  addReductionOperators,
                     addSamplingOperators,   addScatterOperators,
                     addShapeOperators,      addSortingOperators,
                     addViewOperators})
      add(tables);
    return tables;
  }();
  return tables;
}

Operator findOperator(StringRef target, bool isComplex) {
  const OperatorTables &tables = operatorTables();
  auto [space, rest] = target.split('.');
  auto [name, overload] = rest.split('.');
  auto find = [&](const OperatorTable &table, const std::string &name) {
    const auto *entry =
        table.find(formatText("{}.{}.{}", space, name, overload));
    return entry ? entry : table.find(formatText("{}.{}", space, name));
  };
  // `add_` is `add` in place, and `__iand__` is `__and__`.
  std::string plain = name.starts_with("__i") ? "__" + name.drop_front(3).str()
                      : name.ends_with("__")
                          ? name.str()
                          : name.drop_back(name.ends_with("_")).str();
  // An einsum is mostly a new tensor, but a view if it only rearranges one.
  if (const auto *entry =
          find(isComplex ? tables.complex : tables.fresh, plain))
    return {.entry = entry,
            .isInPlace = plain != name,
            .mayAlias = plain != name || name == "einsum"};
  if (const auto *entry = find(tables.views, plain))
    return {.entry = entry, .mayAlias = true};
  if (name.consume_back("_copy"))
    return {.entry = find(tables.views, name.str()), .copies = true};
  return {};
}

static bool touchesComplex(const Call &call, const Graph &graph) {
  bool touches = false;
  auto look = [&](const Argument &value) {
    const TensorMeta *meta = graph.metaOf(value.text);
    touches |= meta && meta->isComplex();
  };
  for (const NamedArgument &input : call.inputs)
    forEachValue(input.value, look);
  llvm::for_each(call.outputs, look);
  return touches;
}

Operator findOperator(const Call &call, const Graph &graph) {
  return findOperator(call.target, touchesComplex(call, graph));
}

bool isSizeArithmetic(StringRef target) {
  return llvm::any_of(
      ArrayRef<StringRef>{"_operator.", "math.", "torch.sym_", "torch._sym_",
                          "aten.sym_size", "aten.sym_numel", "aten.sym_stride",
                          "aten.sym_storage_offset", "aten.sym_is_contiguous"},
      [&](StringRef prefix) { return target.starts_with(prefix); });
}

UnsupportedOperators unsupportedAmong(ArrayRef<const Call *> calls,
                                      const Graph &graph) {
  UnsupportedOperators unsupported;
  for (const Call *call : calls) {
    if (!isSizeArithmetic(call->target) && !findOperator(*call, graph).entry)
      unsupported[call->target +
                  (touchesComplex(*call, graph) ? " of complex tensors" : "")]
          .push_back(call->name);
    for (const NamedArgument &input : call->inputs)
      if (const Graph *inner = input.value.subgraph.get())
        for (const auto &[name, nodes] : unsupportedAmong(
                 llvm::to_vector(llvm::make_pointer_range(inner->calls)),
                 *inner))
          llvm::append_range(unsupported[name], nodes);
  }
  return unsupported;
}

} // namespace kerf::torch
