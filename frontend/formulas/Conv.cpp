#include "frontend/formulas/Conv.h"

#include "frontend/formulas/UnfoldedConv.h"
#include "ir/evaluate/Evaluator.h"

#include <numeric>

namespace kerf {
namespace {

/// `x` as `conv` takes it.
Tensor inputFor(Tensor x, Tensor filter, int64_t groups) {
  if (groups < 1 || provablyLess(0, mod(filter.extent(0), groups)))
    return x.graph().fail("{} filters do not make {} groups", filter.extent(0),
                          groups);
  x = channelsLast(x);
  return x.extent(-1).isConstant()
             ? x
             : withExtent(x, -1, filter.extent(1) * groups);
}

/// [outputs, inputs, taps...] becomes [taps..., inputs, groups, outputs].
Tensor tapsFirst(Tensor filter, int64_t groups) {
  Axes order = axisRange(3, filter.rank() + 1);
  order.append({2, 0, 1});
  return transpose(
      reshape(filter, join(groups, floorDiv(filter.extent(0), groups),
                           filter.shape().drop_front())),
      order);
}

/// Outputs that are a stride apart have the same taps. So each phase of the
/// stride is a plain conv, and all are one, whose channels are then
/// interleaved.
Tensor transposeByPhases(Tensor x, Tensor w, int64_t groups,
                         const Window &window) {
  GraphBuilder &graph = x.graph();
  int64_t rank = window.rank();
  SymInt outputs = w.extent(1);

  // Each axis of the filter becomes [taps, phases], and goes to the end.
  Window plain{{}, Axes(rank, 1), Axes(rank, 1)};
  w = reshape(
      w, join(groups, floorDiv(w.extent(0), groups), w.shape().drop_front()));
  Axes tapAxes, phaseAxes;
  for (int64_t axis = 0; axis < rank && !graph.failed(); ++axis) {
    int64_t stride = window.strides[axis],
            taps = llvm::divideCeil(window.span(axis), stride);
    auto padLast = [&](Tensor t, const SymInt &count) {
      if (graph.failed())
        return t;
      return pad(t, Shape(t.rank()), join(Shape(t.rank() - 1), count),
                 scalarAttribute(t.elementType(), 0));
    };
    w = padLast(unsqueeze(moveAxis(w, 3, -1), -1), window.dilations[axis] - 1);
    if (graph.failed())
      return x;
    Shape others(w.shape().drop_back(2));
    w = slice(reshape(w, join(others, numElements(w.shape().take_back(2)))), -1,
              0, window.span(axis));
    w = reverse(reshape(padLast(w, taps * stride - window.span(axis)),
                        join(others, taps, stride)),
                -2);
    plain.taps.push_back(taps);
    plain.before.push_back(taps - 1);
    tapAxes.push_back(3 + 2 * axis);
    phaseAxes.push_back(4 + 2 * axis);
  }
  plain.after = plain.before;
  w = transpose(w, llvm::to_vector(llvm::concat<const int64_t>(
                       tapAxes, Axes{1, 0}, phaseAxes, Axes{2})));
  Shape strides = join(window.strides);
  if (graph.failed())
    return x;
  Tensor phases = conv(x,
                       reshape(w, join(w.shape().take_front(rank + 2),
                                       numElements(strides) * outputs)),
                       plain);
  if (graph.failed())
    return x;
  Shape shape(phases.shape());
  for (int64_t axis = 0; axis < rank; ++axis)
    shape[axis + 1] *= strides[axis];
  shape.back() = groups * outputs;
  return view(phases, shape, [&](Index i) {
    Index phase;
    for (int64_t axis = 0; axis < rank; ++axis) {
      phase.push_back(mod(i[axis + 1], strides[axis]));
      i[axis + 1] = floorDiv(i[axis + 1], strides[axis]);
    }
    Index channel = delinearize(i.back(), {groups, outputs});
    i.back() = linearize(join(channel[0], phase, channel[1]),
                         join(groups, strides, outputs));
    return i;
  });
}

/// The taps that reach one phase of a transposed conv's result, along one axis.
/// They are evenly spaced, and so are the inputs that they read.
struct Phase {
  Phase(const Window &window, int64_t axis, int64_t phase) {
    int64_t stride = window.strides[axis], dilation = window.dilations[axis],
            start = phase + window.before[axis].constantTerm();
    tapStep = stride / std::gcd(stride, dilation);
    inputStep = tapStep * dilation / stride;
    // The phase's taps are `tapStep` apart, so the first gives all the others.
    for (int64_t tap = 0; tap < std::min(tapStep, window.taps[axis]); ++tap) {
      if ((start - tap * dilation) % stride != 0)
        continue;
      taps = llvm::divideCeilSigned(window.taps[axis] - tap, tapStep);
      lastTap = tap + (taps - 1) * tapStep;
      firstInput = (start - lastTap * dilation) / stride;
    }
  }

  int64_t taps = 0, lastTap = 0, tapStep;
  int64_t firstInput = 0, inputStep; // For the phase's first result.
};

/// `cells` results along each axis, from just the taps that reach them. `w` is
/// [taps..., inputs, groups, outputs].
Tensor convolvePhase(Tensor x, Tensor w, ArrayRef<Phase> phases,
                     ArrayRef<SymInt> cells) {
  Window plain{{}, Axes(phases.size(), 1)};
  Shape skipped;
  for (auto [number, phase] : llvm::enumerate(phases)) {
    auto axis = int64_t(number);
    if (phase.taps == 0)
      return x.graph().fill(
          x.elementType(),
          join(x.extent(0), cells, numElements(w.shape().take_back(2))), 0.0);
    w = slice(w, axis, phase.lastTap, phase.taps, -phase.tapStep);
    plain.taps.push_back(phase.taps);
    plain.dilations.push_back(phase.inputStep);
    plain.before.push_back(std::max<int64_t>(-phase.firstInput, 0));
    plain.after.push_back(max(phase.firstInput + cells[axis] +
                                  plain.span(axis) - 1 - x.extent(axis + 1),
                              0));
    skipped.push_back(std::max<int64_t>(phase.firstInput, 0));
  }
  Tensor y = conv(x, w, plain);
  for (auto [axis, first] : llvm::enumerate(skipped))
    y = slice(y, int64_t(axis) + 1, first, cells[axis]);
  return y;
}

/// Each phase is a conv of its own, so none multiplies by zeros.
Tensor transposePhaseByPhase(Tensor x, Tensor w, int64_t groups,
                             const Window &window, ArrayRef<SymInt> extents) {
  Axes order = axisRange(3, w.rank() + 1);
  order.append({1, 0, 2});
  w = transpose(reshape(w, join(groups, floorDiv(w.extent(0), groups),
                                w.shape().drop_front())),
                order);
  Shape strides = join(window.strides), cells;
  for (auto [extent, stride] : llvm::zip(extents, strides))
    cells.push_back(ceilDiv(extent, stride));
  Tensors results;
  forEachIndex(window.strides, [&](ArrayRef<int64_t> numbers) {
    SmallVector<Phase> phases;
    for (auto [axis, number] : llvm::enumerate(numbers))
      phases.emplace_back(window, int64_t(axis), number);
    if (!x.graph().failed())
      results.push_back(convolvePhase(x, w, phases, cells));
  });
  if (x.graph().failed() || results.size() == 1)
    return results.empty() ? x : results.front();
  SymInt channels = results.front().extent(-1);
  return view(concat(results, -1), join(x.extent(0), extents, channels),
              [&](Index i) {
                Index phase;
                for (int64_t axis = 0; axis < window.rank(); ++axis) {
                  phase.push_back(mod(i[axis + 1], strides[axis]));
                  i[axis + 1] = floorDiv(i[axis + 1], strides[axis]);
                }
                i.back() += linearize(phase, strides) * channels;
                return i;
              });
}

/// One conv for all phases has more columns for its tiles, but fills each
/// phase's taps up with zeros.
bool keepsPhasesApart(Tensor filter, const Window &window) {
  constexpr int64_t minOutputs = 16, maxPhases = 8;
  int64_t phases = numElements(join(window.strides)).range().max;
  bool fillsUp = false;
  for (int64_t axis = 0; axis < window.rank(); ++axis)
    fillsUp |= window.taps[axis] % window.strides[axis] != 0 ||
               window.dilations[axis] > 1;
  return isStatic(window.before) &&
         llvm::all_of(
             window.before,
             [](const SymInt &size) { return provablyLessEqual(0, size); }) &&
         (phases == 1 || (fillsUp && phases <= maxPhases &&
                          (filter.extent(1) == 1 ||
                           provablyLessEqual(minOutputs, filter.extent(1)))));
}

/// Any other filter becomes a matmul's operand.
bool suitsConvOp(Tensor filter) {
  return isStatic(filter.shape()) && filter.elementType().isFloat();
}

} // namespace

Shape spansOf(Tensor filter, const Window &window) {
  Shape spans;
  for (auto [taps, dilation] :
       llvm::zip(filter.shape().drop_front(2), window.dilations))
    spans.push_back((taps - 1) * dilation + 1);
  return spans;
}

Tensor convolve(Tensor x, Tensor filter, int64_t groups, const Window &window) {
  x = inputFor(x, filter, groups);
  if (x.graph().failed())
    return x;
  if (suitsConvOp(filter))
    return channelsFirst(conv(x, tapsFirst(filter, groups), window));
  if (window.isPadded())
    x = pad(x, join(0, window.before, 0), join(0, window.after, 0),
            scalarAttribute(x.elementType(), 0));
  return channelsFirst(unfoldedConv(x, filter, groups, window));
}

Tensor convolveIntegers(Quantized x, Quantized filter, int64_t groups,
                        const Window &window) {
  if (!isStatic(filter.values.shape()))
    return convolve(centered(x), centered(filter), groups, window);
  x.values = inputFor(x.values, filter.values, groups);
  if (x.values.graph().failed())
    return x.values;
  if (numElements(filter.zero.shape()) != 1)
    filter.zero = reshape(filter.zero,
                          {groups, floorDiv(filter.values.extent(0), groups)});
  filter.values = tapsFirst(filter.values, groups);
  return channelsFirst(integerConv(x, filter, window));
}

Tensor convolveTransposed(Tensor x, Tensor filter, int64_t groups,
                          const Window &window, ArrayRef<SymInt> extents) {
  GraphBuilder &graph = x.graph();
  x = channelsLast(x);
  if (!x.extent(-1).isConstant())
    x = withExtent(x, -1, filter.extent(0));
  for (const SymInt &extent : extents)
    graph.require(Relation::Ordered, 0, extent, "the output size");
  if (!graph.failed() && suitsConvOp(filter) &&
      keepsPhasesApart(filter, window))
    return channelsFirst(
        transposePhaseByPhase(x, filter, groups, window, extents));
  Tensor y = suitsConvOp(filter)
                 ? transposeByPhases(x, filter, groups, window)
                 : unfoldedConvTranspose(x, filter, groups, window);
  for (int64_t axis = 0; axis < window.rank() && !graph.failed(); ++axis) {
    const SymInt &before = window.before[axis], &extent = extents[axis];
    graph.require(Relation::Ordered, 0, before, "the padding");
    Shape after(y.rank());
    after[axis + 1] = max(before + extent - y.extent(axis + 1), 0);
    y = slice(
        pad(y, Shape(y.rank()), after, scalarAttribute(y.elementType(), 0)),
        axis + 1, before, extent);
  }
  return channelsFirst(y);
}

Tensor addBias(Tensor image, Tensor bias) {
  if (!bias)
    return image;
  Tensor last = channelsLast(image);
  return channelsFirst(last + broadcastTo(bias, last.shape()));
}

std::pair<Tensor, Tensor> causalConv(Tensor x, Tensor filter, Tensor past,
                                     int64_t dilation) {
  GraphBuilder &graph = x.graph();
  int64_t taps = filter.extent(2).constantTerm();
  if (x.rank() != 3 || !isStatic(filter.shape()))
    return {graph.fail("needs 3 axes, and a fixed filter"), x};
  SymInt history = SymInt(taps - 1) * dilation;
  past = past ? withExtent(past, 2, history)
              : graph.fill(x.elementType(),
                           join(x.shape().drop_back(), history), 0.0);
  Tensor all = concat({past, x}, 2);
  Tensor y =
      conv(channelsLast(all),
           reshape(moveAxis(filter, 2, 0), {taps, 1, filter.extent(0), 1}),
           {{taps}, {1}, {dilation}, {0}, {0}});
  return {channelsFirst(y), slice(all, 2, x.extent(2), history)};
}

} // namespace kerf
