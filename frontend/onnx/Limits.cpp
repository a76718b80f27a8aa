#include "frontend/onnx/Limits.h"

#include "ir/Constants.h"

namespace kerf::limits {
namespace {

/// A constant that is made from a weight may be this many times that weight.
constexpr int64_t maxGrowth = 4;
/// The multiply-adds for a constant; some seconds' worth.
constexpr double maxFoldingWork = 0x1p32;
/// The symbols and functions in the formula of an extent or an index.
constexpr int64_t maxFormulaSize = 2000;

class Expansion {
public:
  explicit Expansion(const onnx::Model &model) : model(model) {}

  Expected<int64_t> count(const onnx::Graph &graph, int depth) {
    if (depth > maxNesting)
      return tooDeep();
    int64_t total = 0;
    for (const onnx::Node &node : graph.nodes) {
      total += weightOf(node);
      if (const onnx::Function *function = model.functionFor(node)) {
        if (!counts.contains(function)) {
          KERF_TRY(counts[function], count(function->body, depth + 1));
        }
        total += counts[function];
      }
      for (const onnx::Attribute &attribute : node.attributes) {
        if (!attribute.graph)
          continue;
        KERF_TRY(int64_t inside, count(*attribute.graph, depth + 1));
        total += inside;
      }
      if (total > maxNodes)
        return tooManyNodes();
    }
    return total;
  }

private:
  const onnx::Model &model;
  DenseMap<const onnx::Function *, int64_t> counts;
};

/// Takes the size of `formula` from `room`, and stops when none is left.
bool fitsIn(const SymInt &formula, int64_t &room) {
  for (const SymInt::Term &term : formula.terms()) {
    room -= std::ssize(term.factors);
    for (const AtomRef &atom : term.factors)
      if (room < 0 || !(atom->isSymbol() ||
                        (fitsIn(atom->lhs, room) && fitsIn(atom->rhs, room))))
        return false;
  }
  return true;
}

Error checkFormulas(Operation *op) {
  Shape formulas(shapeOf(op->getResult(0)));
  for (Value operand : tensorOperands(op)) // Folding made these.
    if (auto sizes = operand.getDefiningOp<SizesOp>())
      llvm::append_range(formulas, sizes.getValues());
  for (NamedAttribute attribute : op->getAttrDictionary())
    if (auto list = dyn_cast<SymIntsAttr>(attribute.getValue()))
      llvm::append_range(formulas, list.getValues());
  for (const SymInt &formula : formulas)
    if (int64_t room = maxFormulaSize; !fitsIn(formula, room))
      return makeError("the formula of a size has more than {} parts; fix its "
                       "dimensions with --dim",
                       maxFormulaSize);
  return Error::success();
}

} // namespace

int64_t weightOf(const onnx::Node &node) {
  constexpr size_t namesPerNode = 8;
  return 1 + int64_t((node.inputs.size() + node.outputs.size()) / namesPerNode);
}

Error tooManyNodes() {
  return makeError("the model has more than {} nodes, with its functions "
                   "expanded and its loops over sequences unrolled",
                   maxNodes);
}

Error tooDeep() {
  return makeError("functions and subgraphs nest more than {} deep",
                   maxNesting);
}

Expected<int64_t> countNodes(const onnx::Model &model,
                             const onnx::Graph &graph) {
  return Expansion(model).count(graph, 0);
}

Error Budget::admit(Operation *op) {
  if (--operationsLeft < 0)
    return makeError("the model comes to more than {} operations",
                     maxOperations);
  KERF_CHECK(checkFormulas(op));
  return checkFolding(op);
}

Error Budget::checkFolding(Operation *op) const {
  Value result = op->getResult(0), largest = result;
  auto elementsOf = [](Value value) {
    return typeOf(value).getNumElements().typical();
  };
  for (Value operand : tensorOperands(op))
    largest = elementsOf(operand) > elementsOf(largest) ? operand : largest;
  int64_t limit = std::max(maxComputedConstant, maxGrowth * largestWeight);
  double work = isa<AnchorOp>(op) ? double(elementsOf(result)) *
                                        double(workPerElement(op).typical())
                                  : 0;
  // What is no weight, such as a fill or a broadcast, is never held in memory.
  bool foldsToFill = isa<ViewOp, ReshapeOp, MapOp>(op) &&
                     llvm::all_of(tensorOperands(op), [](Value operand) {
                       return operand.getDefiningOp<FillOp>();
                     });
  if ((elementsOf(largest) <= limit && work <= maxFoldingWork) || foldsToFill ||
      !WeightAnalysis().isWeight(result))
    return Error::success();
  if (elementsOf(largest) > limit)
    return makeError("a constant of {} would be computed while compiling; the "
                     "limit is {} elements",
                     toString(typeOf(largest)), limit);
  return makeError("a constant would take {0:.1e} steps to compute while "
                   "compiling; the limit is {1:.1e}",
                   work, maxFoldingWork);
}

} // namespace kerf::limits
