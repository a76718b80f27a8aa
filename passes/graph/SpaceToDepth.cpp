// A network's first conv often has a large filter, a stride of 2 and three
// channels. Winograd's algorithm would gain most there, but three channels
// leave its vectors empty. The image must be copied in any case, to be padded,
// so that copy can also make each 2 x 2 pixels one.

#include "ir/Decisions.h"
#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_SPACETODEPTHPASS
#include "passes/Passes.h.inc"

namespace {

constexpr int64_t side = 2;

bool isAtLeast(const SymInt &extent, int64_t least) {
  return provablyLessEqual(least, extent);
}

bool mayGain(ConvOp conv) {
  constexpr int64_t minInputs = 2, maxInputs = 8, minOutputs = 16, minTaps = 3;
  Window window = conv.getWindow();
  ArrayRef<SymInt> filter = shapeOf(conv.getFilter());
  return elementTypeOf(conv).isF32() && window.strides == Axes{side, side} &&
         window.dilations == Axes{1, 1} &&
         isAtLeast(min(filter[0], filter[1]), minTaps) &&
         isAtLeast(filter[2], minInputs) &&
         !isAtLeast(filter[2], maxInputs + 1) && filter[3] == 1 &&
         isAtLeast(filter[4], minOutputs);
}

bool usuallyGains(ConvOp conv) {
  constexpr int64_t maxInputs = 4, minTaps = 5;
  // Fewer would not pay for the larger weights.
  constexpr int64_t minPixels = 512;
  ArrayRef<SymInt> filter = shapeOf(conv.getFilter());
  return isAtLeast(min(filter[0], filter[1]), minTaps) &&
         !isAtLeast(filter[2], maxInputs + 1) &&
         numElements(shapeOf(conv).drop_back()).typical() >= minPixels;
}

/// Pads `x`, which is [outer, height, width, channels, inner], to so many
/// squares, and makes the pixels of each the channels of one.
Tensor foldSquares(Tensor x, ArrayRef<SymInt> before,
                   ArrayRef<SymInt> squares) {
  Shape after;
  for (int64_t axis : {0, 1})
    after.push_back(
        max(side * squares[axis] - before[axis] - x.extent(axis + 1), 0));
  Shape rest(x.shape().drop_front(4));
  x = pad(x, join(0, before, 0, Shape(rest.size())),
          join(0, after, 0, Shape(rest.size())),
          scalarAttribute(x.elementType(), 0));
  SymInt channels = x.extent(3);
  return view(x, join(x.extent(0), squares, side * side * channels, rest),
              [&](const Index &i) {
                Index within = delinearize(i[3], {side, side, channels});
                return join(i[0], side * i[1] + within[0],
                            side * i[2] + within[1], within[2],
                            ArrayRef(i).drop_front(4));
              });
}

void rewrite(ConvOp op) {
  GraphBuilder graph(op);
  Window window = op.getWindow();
  Axes taps;
  Shape squares;
  for (int64_t axis : {0, 1}) {
    taps.push_back(llvm::divideCeilSigned(window.taps[axis], side));
    squares.push_back(shapeOf(op)[axis + 1] + taps[axis] - 1);
  }
  Tensor source = foldSquares(graph(op.getSource()), window.before, squares);
  Tensor filter =
      pick(foldSquares(unsqueeze(graph(op.getFilter()), 0), {0, 0}, join(taps)),
           0, 0);
  replace(op, conv(source, filter, {taps, {1, 1}, {1, 1}, {0, 0}, {0, 0}}));
}

struct SpaceToDepthPass : impl::SpaceToDepthPassBase<SpaceToDepthPass> {
  void runOnOperation() override {
    for (ConvOp conv : snapshot<ConvOp>(getOperation()))
      if (mayGain(conv) &&
          decideWhether("space-to-depth", {conv}, usuallyGains(conv)))
        rewrite(conv);
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
