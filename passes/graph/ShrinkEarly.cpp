// One sweep from the results backwards. Where all that reads an operation takes
// the same few positions of one axis, the operation is redone on just those.
// Its operands are then read likewise, and so the selection climbs. A
// classifier that takes one token of a transformer's result is spared most of a
// layer.

#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_SHRINKEARLYPASS
#include "passes/Passes.h.inc"

namespace {

/// A view, and where its elements are in a value that may be reshapes away.
struct Reader {
  ViewOp view;
  Index index;
};

/// Fails unless only views read `value`. `toSource` leads on to the operation.
bool findReaders(Value value, function_ref<Index(const Index &)> toSource,
                 SmallVector<Reader> &readers) {
  return llvm::all_of(value.getUsers(), [&](Operation *user) {
    auto onward = [&](const Index &i) {
      return toSource(sourceIndex(user, i));
    };
    if (isa<ReshapeOp>(user))
      return findReaders(user->getResult(0), onward, readers);
    auto view = dyn_cast<ViewOp>(user);
    if (!view || isLate(typeOf(view)) ||
        llvm::any_of(view.getMap(),
                     [](const SymInt &i) { return isLate(i); }) ||
        typeOf(view).getNumElements() == 0)
      return false;
    readers.push_back({view, onward(coordinatesOf(shapeOf(view)))});
    return true;
  });
}

/// The positions that a reader takes along one axis.
struct Selection {
  Selection(Reader reader, ArrayRef<SymInt> source, int64_t axis) {
    ArrayRef<SymInt> shape = shapeOf(reader.view);
    Index coordinates = coordinatesOf(shape);
    Axes walking = llvm::filter_to_vector<4>(
        axisRange(0, std::ssize(shape)), [&](int64_t i) {
          return shape[i] != 1 && reader.index[axis].dependsOn(coordinates[i]);
        });
    Shape extents = select(shape, walking);
    count = numElements(extents);
    number = linearize(select(coordinates, walking), extents);
    Index at =
        mergeAxes(Index(shape.size() - walking.size()),
                  delinearize(SymInt::index(0, count), extents), walking);
    position = makeMap(applyMap(makeMap(reader.index[axis]), at))[0];
    // The map of an empty view need not stay within its source, so an empty
    // reader must select nothing.
    for (const SymInt &extent : shape)
      if (mod(count * numElements(without(source, axis)), extent) != 0 ||
          extent.range().max == 1)
        count *= min(extent, 1);
  }

  SymInt count;
  SymInt position; // In terms of i0, which counts them.
  SymInt number;   // Of the one that each element of the reader takes.
};

/// The operands that have `axis` of the result as their own, and no others do.
/// None if `op` combines elements along it.
Axes operandsAlong(Operation *op, int64_t axis) {
  if (auto anchor = dyn_cast<AnchorOp>(op))
    return anchor.getOperandsAlong(axis);
  return axisRange(0, isa<MapOp>(op) ? op->getNumOperands() : 0);
}

bool selectEarly(Operation *op, int64_t axis, ArrayRef<Reader> readers) {
  TensorType type = typeOf(op->getResult(0));
  Axes operands = operandsAlong(op, axis);
  if (operands.empty())
    return false;
  Selection chosen(readers.front(), type.getShape(), axis);
  if (2 * chosen.count.typical() > type.getShape()[axis].typical() ||
      llvm::any_of(readers, [&](const Reader &reader) {
        Selection other(reader, type.getShape(), axis);
        return other.count != chosen.count || other.position != chosen.position;
      }))
    return false;

  GraphBuilder graph(op);
  auto shrunk = [&](Value value) {
    Shape shape(shapeOf(value));
    shape[axis] = chosen.count;
    return shape;
  };
  SmallVector<Value> inputs(op->getOperands());
  for (int64_t number : operands)
    inputs[number] =
        view(graph(inputs[number]), shrunk(inputs[number]), [&](Index i) {
          i[axis] = applyMap(chosen.position, i[axis])[0];
          return i;
        }).value();
  Operation *smaller = graph.ops.clone(*op);
  smaller->setOperands(inputs);
  smaller->getResult(0).setType(type.withShape(shrunk(op->getResult(0))));
  Tensor result = graph.finish(smaller);
  for (Reader reader : readers) {
    Index index = reader.index;
    index[axis] = Selection(reader, type.getShape(), axis).number;
    ArrayRef<SymInt> shape = shapeOf(reader.view);
    // Unlike a view, a reshape lets what follows join the smaller epilogue.
    bool keepsOrder = numElements(shape) == numElements(result.shape()) &&
                      linearize(index, result.shape()) ==
                          linearize(coordinatesOf(shape), shape);
    replace(reader.view, keepsOrder ? reshape(result, shape)
                                    : view(result, shape, [&](const Index &i) {
                                        return applyMap(makeMap(index), i);
                                      }));
  }
  return !graph.failed();
}

/// Erases `op` and what reads it, which nothing else does any longer.
void eraseWithUsers(Operation *op) {
  while (!op->use_empty())
    eraseWithUsers(*op->user_begin());
  op->erase();
}

/// Both are linear, and one mixes only pixels and the other only channels.
void poolFirst(PoolOp op) {
  auto mix = op.getSource().getDefiningOp<ConvOp>();
  if (!mix || !mix->hasOneUse() || op.getCombiner() != Combiner::Sum ||
      !elementTypeOf(mix).isF32() || llvm::product_of(op.getStrides()) == 1)
    return;
  Window window = mix.getWindow();
  if (window.isPadded() ||
      llvm::product_of(window.taps) * llvm::product_of(window.strides) != 1)
    return;
  GraphBuilder graph(op);
  graph.location = graph.ops.getFusedLoc({mix.getLoc(), op.getLoc()});
  replace(op, conv(pool(Combiner::Sum, graph(mix.getSource()), op.getWindow()),
                   graph(mix.getFilter()), window));
}

struct ShrinkEarlyPass : impl::ShrinkEarlyPassBase<ShrinkEarlyPass> {
  void runOnOperation() override {
    func::FuncOp model = getOperation();
    for (PoolOp pool : snapshot<PoolOp>(model))
      poolFirst(pool);
    eraseDeadOperations(model);
    // In a branch or a loop, positions may be in range only after a check.
    if (!model.isPublic())
      return;
    WeightAnalysis weights;
    SmallVector<GraphOp> ops = snapshot(model);
    llvm::erase_if(
        ops, [&](GraphOp op) { return weights.isConstant(op->getResult(0)); });
    for (GraphOp op : llvm::reverse(ops)) {
      SmallVector<Reader> readers;
      if (op->use_empty()) {
        op->erase();
      } else if (findReaders(op->getResult(0), llvm::identity(), readers) &&
                 !readers.empty() &&
                 llvm::any_of(axisRange(0, typeOf(op->getResult(0)).getRank()),
                              [&](int64_t axis) {
                                return selectEarly(op, axis, readers);
                              })) {
        eraseWithUsers(op);
      }
    }
    eraseDeadOperations(model);
  }
};

} // namespace
} // namespace kerf
