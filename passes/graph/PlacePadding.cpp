#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_PLACEPADDINGPASS
#include "passes/Passes.h.inc"

namespace {

/// Below this many channels, moving on to the next tap costs as much as the
/// arithmetic of one.
constexpr int64_t fewChannels = 8;

bool hasFewChannels(ConvOp conv) {
  ArrayRef<SymInt> channels = shapeOf(conv.getFilter()).take_back(3);
  return channels[0].constantTerm() < fewChannels && channels[1] == 1 &&
         conv.getDilations().back() == 1;
}

void exposePadding(ConvOp op, int64_t channelMultiple) {
  Window window = op.getWindow();
  SymInt channels = shapeOf(op.getSource()).back();
  if (elementTypeOf(op.getSource()).isInteger(8)) // They multiply in fours.
    channelMultiple = 4;
  SymInt extra = roundUp(channels, channelMultiple) - channels;
  if (provablyLessEqual(channels, extra)) // Half of the work would be wasted.
    extra = 0;
  if (!window.isPadded() && extra == 0)
    return;
  GraphBuilder graph(op);
  TypedAttr zero = scalarAttribute(elementTypeOf(op.getSource()), 0);
  Shape none(window.rank());
  Tensor source = pad(graph(op.getSource()), join(0, window.before, 0),
                      join(0, window.after, extra), zero);
  Tensor filter = pad(graph(op.getFilter()), join(none, 0, 0, 0),
                      join(none, extra, 0, 0), zero);
  window.before = window.after = none;
  replace(op, conv(source, filter, window));
}

void absorbPadding(ConvOp op) {
  auto pad = op.getSource().getDefiningOp<PadOp>();
  if (!pad || pad.getValue() != scalarAttribute(elementTypeOf(pad), 0))
    return;
  ArrayRef<SymInt> before = pad.getBefore(), after = pad.getAfter();
  if (join(before.front(), before.back(), after.front(), after.back()) !=
      Shape(4))
    return;
  Window window = op.getWindow();
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    window.before[axis] += before[axis + 1];
    window.after[axis] += after[axis + 1];
  }
  GraphBuilder graph(op);
  replace(op, conv(graph(pad.getSource()), graph(op.getFilter()), window));
}

struct PlacePaddingPass : impl::PlacePaddingPassBase<PlacePaddingPass> {
  using Base::Base;

  void runOnOperation() override {
    for (ConvOp conv : snapshot<ConvOp>(getOperation()))
      hasFewChannels(conv) ? exposePadding(conv, channelMultiple)
                           : absorbPadding(conv);
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
