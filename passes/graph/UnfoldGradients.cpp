// Writes the two gradients that are anchors of their own as the products that
// they consist of, where no generator would take them whole.

#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_UNFOLDGRADIENTSPASS
#include "passes/Passes.h.inc"

namespace {

/// For each group, [outputs, pixels] times [pixels, taps and inputs].
void unfold(FilterGradientOp op) {
  GraphBuilder graph(op);
  Window window = op.getWindow();
  Tensor padded = pad(graph(op.getSource()), join(0, window.before, 0),
                      join(0, window.after, 0),
                      scalarAttribute(elementTypeOf(op.getSource()), 0));
  window.before = Shape(window.rank());
  auto groups = int64_t(op.getGroups());
  Shape pixels(shapeOf(op.getGradient()).drop_back()),
      filter(shapeOf(op).drop_front(2));
  Tensor columns =
      view(padded, {groups, numElements(pixels), numElements(filter)},
           [&](const Index &i) {
             Index pixel = delinearize(i[1], pixels),
                   tap = delinearize(i[2], filter);
             SymInt channel = i[0] * filter.back() + tap.pop_back_val();
             return join(pixel[0],
                         window.inputIndex(ArrayRef(pixel).drop_front(), tap),
                         channel);
           });
  Tensor rows =
      reshape(graph(op.getGradient()),
              {numElements(pixels), groups, floorDiv(shapeOf(op)[1], groups)});
  replace(op, reshape(matmul(moveAxis(rows, 0, 2), columns), shapeOf(op)));
}

void unfold(AttentionGradientOp op) {
  GraphBuilder graph(op);
  auto transposed = [](Tensor x) { return moveAxis(x, -1, -2); };
  Tensor query = widen(graph(op.getQuery())), key = widen(graph(op.getKey())),
         gradient = widen(graph(op.getGradient()));
  Tensor scores = matmul(query, transposed(key)) + widen(graph(op.getBias()));
  if (op.getCausal())
    scores = where(coordinates(graph, op.getKeyCount(), 0) <=
                       coordinates(graph, {op.getQueryCount(), 1}, 0),
                   scores, -INFINITY);
  Tensor weights = maskableSoftmax(scores, -1),
         survivors = weights * widen(graph(op.getKept()));
  Tensor terms =
      survivors * matmul(gradient, transposed(widen(graph(op.getValue()))));
  Tensor ofScores = terms - weights * reduce(Combiner::Sum, terms, -1);
  replace(op, relabel(concat({matmul(ofScores, key),
                              matmul(transposed(ofScores), query),
                              matmul(transposed(survivors), gradient)},
                             -2),
                      elementTypeOf(op)));
}

struct UnfoldGradientsPass
    : impl::UnfoldGradientsPassBase<UnfoldGradientsPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto op : snapshot<FilterGradientOp>(getOperation()))
      if (all && op.getParts() == 1)
        unfold(op);
    for (auto op : snapshot<AttentionGradientOp>(getOperation()))
      if (all || elementTypeOf(op).isF64())
        unfold(op);
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
