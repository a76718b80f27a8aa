// 1. Finds the matmuls of one lhs by constant weights whose results meet again,
//    as a query, a key and a value do.
// 2. Multiplies once, by the weights side by side.
// 3. For as long as the same happens next to each result, such as adding a
//    bias, does that once too.
// 4. Gives each of the old results its slice.

#include "ir/Decisions.h"
#include "ir/Kernels.h"
#include "ir/build/Packed.h"
#include "passes/Rewriting.h"

#include "llvm/ADT/SetOperations.h"

#include <map>

namespace kerf {

#define GEN_PASS_DEF_MERGEPRODUCTSPASS
#include "passes/Passes.h.inc"

namespace {

using Siblings = SmallVector<MatmulOp, 4>;

//===- Deciding -----------------------------------------------------------===//

/// What reads `product`, up to and with the next contractions.
DenseSet<Operation *> reachOf(MatmulOp product) {
  constexpr size_t maxOperations = 64; // A norm, a rotation and a cache fit.
  llvm::SetVector<Operation *> reached(product->user_begin(),
                                       product->user_end());
  for (size_t next = 0; next < reached.size() && reached.size() < maxOperations;
       ++next)
    if (isa<GraphOp>(reached[next]) && !isa<ContractionOp>(reached[next]))
      reached.insert_range(reached[next]->getUsers());
  reached.remove_if(llvm::IsaPred<func::ReturnOp>);
  return {reached.begin(), reached.end()};
}

/// Results that never meet would each need a kernel, to take up their slice.
SmallVector<Siblings> thoseThatMeet(ArrayRef<MatmulOp> products) {
  SmallVector<std::pair<Siblings, DenseSet<Operation *>>> sets;
  for (MatmulOp product : products) {
    DenseSet<Operation *> reach = reachOf(product);
    auto *found = llvm::find_if(sets, [&](const auto &set) {
      return llvm::set_intersects(set.second, reach);
    });
    auto &[siblings, shared] =
        found == sets.end() ? sets.emplace_back() : *found;
    siblings.push_back(product);
    shared.insert_range(reach);
  }
  return llvm::filter_to_vector(
      llvm::make_first_range(sets),
      [](const Siblings &set) { return set.size() > 1; });
}

SmallVector<Siblings> findSiblings(func::FuncOp model,
                                   WeightAnalysis &weights) {
  llvm::MapVector<std::pair<Value, Type>, Siblings> byLhs;
  for (MatmulOp product : model.getOps<MatmulOp>())
    if (product.getType().getRank() == 2 &&
        weights.isConstant(product.getRhs()) &&
        !weights.isConstant(product.getLhs()) && shapeOf(product).back() != 0)
      byLhs[{product.getLhs(), elementTypeOf(product.getRhs())}].push_back(
          product);
  SmallVector<Siblings> all;
  for (const Siblings &products : llvm::make_second_range(byLhs))
    if (products.size() > 1)
      llvm::append_range(all, thoseThatMeet(products));

  // A weight must not be stored twice: all its uses are beside the same others.
  auto weightsOf = [](const Siblings &siblings) {
    return llvm::map_to_vector(siblings, [](MatmulOp product) -> const void * {
      return product.getRhs().getAsOpaquePointer();
    });
  };
  std::map<SmallVector<const void *>, size_t> uses;
  for (const Siblings &siblings : all)
    ++uses[weightsOf(siblings)];
  llvm::erase_if(all, [&](const Siblings &siblings) {
    return llvm::any_of(siblings, [&](MatmulOp product) {
      return product.getRhs().getNumUses() != uses[weightsOf(siblings)];
    });
  });
  return all;
}

//===- Rewriting ----------------------------------------------------------===//

class Merger {
public:
  Merger(const Siblings &siblings, WeightAnalysis &weights)
      : siblings(siblings), weights(weights), first(siblings.front()),
        graph(first),
        ends(llvm::map_to_vector(
            siblings, [](MatmulOp product) -> Value { return product; })) {}

  void merge() {
    auto factors = llvm::map_to_vector(
        siblings, [](MatmulOp product) -> Value { return product.getRhs(); });
    if (!llvm::all_of(factors, [&](Value weight) { return hoist(weight); }))
      return;
    bool isPacked = llvm::any_of(factors, [](Value weight) {
      return llvm::any_of(producersOf(weight), llvm::IsaPred<UnpackOp>);
    });
    Tensor weight =
        isPacked ? unpackSideBySide(graph, factors) : sideBySide(factors);
    if (!weight)
      return;
    noteSources(llvm::map_to_vector(
        siblings, [](MatmulOp op) { return op.getOperation(); }));
    merged = matmul(graph(first.getLhs()), weight);
    while (!graph.failed() && (followReshapes() || followMaps()))
      ;
    SymInt start = 0;
    for (Value end : ends) {
      replace(end, slice(merged, -1, start, shapeOf(end).back()));
      start += shapeOf(end).back();
    }
  }

private:
  void noteSources(ArrayRef<Operation *> ops) {
    SmallVector<Location> locations;
    for (Operation *op : ops)
      if (op)
        locations.push_back(op->getLoc());
    graph.location = graph.ops.getFusedLoc(locations);
  }

  /// Moves what `value` is computed by before the first product, if it can go.
  bool hoist(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || op->isBeforeInBlock(first))
      return true;
    // In the model's own function, sizes are checked before anything runs.
    bool needsNoCheck = first->getParentOfType<func::FuncOp>().isPublic() &&
                        !isLate(typeOf(value));
    auto view = dyn_cast<ViewOp>(op);
    bool repeatsConstant = view && weights.isConstant(view.getSource()) &&
                           hasStaticAttributes(view);
    if (!isa<GraphOp>(op) ||
        tensorOperands(op).size() != op->getNumOperands() ||
        !(weights.isConstant(value) || repeatsConstant || isa<FillOp>(op) ||
          (needsNoCheck && isa<MapOp, MovementOp>(op))) ||
        !llvm::all_of(op->getOperands(),
                      [&](Value operand) { return hoist(operand); }))
      return false;
    op->moveBefore(first);
    return true;
  }

  /// Whether `values` are one tensor, which is repeated along their columns.
  static bool areOneColumn(ArrayRef<Value> values) {
    auto front = values.front().getDefiningOp<ViewOp>();
    return llvm::all_of(values, [&](Value value) {
      auto view = value.getDefiningOp<ViewOp>();
      return front && view && view.getSource() == front.getSource() &&
             view.getMap() == front.getMap() &&
             llvm::none_of(view.getMap(), [&](const SymInt &coordinate) {
               return coordinate.dependsOn(
                   mapVariable(typeOf(view).getRank() - 1));
             });
    });
  }

  static Axes rowAxesOf(Value value) {
    return axisRange(0, typeOf(value).getRank() - 1);
  }

  static bool isOneRow(Value value) {
    return llvm::all_of(rowAxesOf(value), [&](int64_t axis) {
      return isUniformAlong(value, axis);
    });
  }

  /// Concatenates along the columns, before any broadcast or widening.
  Tensor sideBySide(ArrayRef<Value> values) {
    Shape shape(shapeOf(values.front()));
    for (Value value : values.drop_front())
      shape.back() += shapeOf(value).back();
    auto fill = values.front().getDefiningOp<FillOp>();
    if (llvm::all_of(values, [&](Value value) {
          auto other = value.getDefiningOp<FillOp>();
          return fill && other && other.getValue() == fill.getValue();
        }))
      return graph.fill(elementTypeOf(fill), shape, fill.getValue());
    if (auto column = values.front().getDefiningOp<ViewOp>();
        areOneColumn(values))
      return view(graph(column.getSource()), shape,
                  [&](const Index &i) { return column.getSourceIndex(i); });

    auto map = values.front().getDefiningOp<MapOp>();
    if (llvm::all_of(values, [&](Value value) {
          auto other = value.getDefiningOp<MapOp>();
          return map && other && weights.isWidened(value) &&
                 haveSameBody(map, other);
        }))
      return applyBodyOf(
          map,
          llvm::map_to_vector(
              llvm::seq(map.getNumOperands()), [&](unsigned number) {
                return sideBySide(llvm::map_to_vector(values, [&](Value value) {
                  return value.getDefiningOp()->getOperand(number);
                }));
              }));

    Axes repeated =
        llvm::all_of(values, isOneRow) ? rowAxesOf(values.front()) : Axes();
    Tensor joined = concat(llvm::map_to_vector(values,
                                               [&](Value value) {
                                                 return withoutRepeats(
                                                     graph(value), repeated);
                                               }),
                           -1);
    return broadcastTo(joined, shape);
  }

  SmallVector<Operation *> nextOperations() const {
    return llvm::map_to_vector(ends, [](Value end) {
      return end.hasOneUse() ? *end.user_begin() : nullptr;
    });
  }

  /// Those that only split the rows.
  bool followReshapes() {
    SmallVector<Operation *> next = nextOperations();
    for (auto [op, end] : llvm::zip(next, ends)) {
      if (!isa_and_present<ReshapeOp>(op) || op->getNumOperands() > 1)
        return false;
      ArrayRef<SymInt> shape = shapeOf(op->getResult(0));
      if (shape.empty() || shape.back() != shapeOf(end).back() ||
          shape.drop_back() !=
              shapeOf(next.front()->getResult(0)).drop_back() ||
          numElements(shape) != numElements(shapeOf(end)))
        return false;
    }
    for (auto [op, end] : llvm::zip(next, ends))
      end = op->getResult(0);
    merged = reshape(
        merged, join(shapeOf(ends.front()).drop_back(), merged.extent(-1)));
    return true;
  }

  bool followMaps() {
    SmallVector<Operation *> next = nextOperations();
    // If only some add a bias, the others add a zero.
    auto addsRow = [](Operation *op, Value end) {
      ValueRange terms = isa_and_present<MapOp>(op)
                             ? operandsOfMap<arith::AddFOp>(op->getResult(0))
                             : ValueRange();
      return !terms.empty() && isOneRow(terms[terms[0] == end]);
    };
    bool isBias = llvm::any_of(llvm::zip(next, ends), [&](auto pair) {
      return std::apply(addsRow, pair);
    });
    if (isBias) {
      SmallVector<Value> biases;
      for (auto [op, end] : llvm::zip(next, ends)) {
        op = addsRow(op, end) ? op : nullptr;
        biases.push_back(
            op ? op->getOperand(op->getOperand(0) == end)
               : graph.fill(elementTypeOf(end), shapeOf(end), -0.0).value());
      }
      if (!canJoin(biases))
        return false;
      noteSources(next);
      merged = merged + sideBySide(biases);
    } else if (!applyAlike(next)) {
      return false;
    }
    for (auto [op, end] : llvm::zip(next, ends))
      end = op ? op->getResult(0) : end;
    return true;
  }

  bool canJoin(ArrayRef<Value> values) {
    return (llvm::all_of(values, isOneRow) || areOneColumn(values)) &&
           llvm::all_of(values, [&](Value value) { return hoist(value); });
  }

  /// Applies to `merged` what each of `maps` does to its part, if they are
  /// alike.
  bool applyAlike(ArrayRef<Operation *> maps) {
    auto map = dyn_cast_if_present<MapOp>(maps.front());
    if (!llvm::all_of(maps, [&](Operation *op) {
          return map && isa_and_present<MapOp>(op) &&
                 haveSameBody(map, cast<MapOp>(op));
        }))
      return false;
    SmallVector<Tensor> operands;
    for (unsigned number : llvm::seq(map.getNumOperands())) {
      auto values = llvm::map_to_vector(
          maps, [&](Operation *op) { return op->getOperand(number); });
      if (!llvm::equal(values, ends) && !canJoin(values))
        return false;
      operands.push_back(llvm::equal(values, ends) ? merged
                                                   : sideBySide(values));
    }
    noteSources(maps);
    merged = applyBodyOf(map, operands);
    return true;
  }

  const Siblings &siblings;
  WeightAnalysis &weights;
  MatmulOp first;
  GraphBuilder graph;
  /// For each sibling, the last value that `merged` stands for.
  SmallVector<Value> ends;
  Tensor merged;
};

struct MergeProductsPass : impl::MergeProductsPassBase<MergeProductsPass> {
  void runOnOperation() override {
    WeightAnalysis weights;
    for (const Siblings &siblings : findSiblings(getOperation(), weights))
      if (decideWhether(
              "merge-products",
              SmallVector<Operation *>(siblings.begin(), siblings.end()), true))
        Merger(siblings, weights).merge();
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
