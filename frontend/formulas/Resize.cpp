// An axis at a time. Each result is a weighted sum of a few gathered
// neighbours. Their positions and weights are tensors along that axis, in f64,
// which are constants if the shapes are.

#include "frontend/formulas/Resize.h"

#include "frontend/formulas/Scatter.h"
#include "ir/Constants.h"

namespace kerf {
namespace {

Tensor realOf(GraphBuilder &graph, const SymInt &value) {
  return convert(graph.sizes(value, {}), graph.ops.getF64Type());
}

class Resizer {
public:
  Resizer(GraphBuilder &graph, const ResizeOptions &options)
      : graph(graph), options(options), f64(graph.ops.getF64Type()) {}

  Tensor run(Tensor x, ArrayRef<ResizedAxis> axes) {
    Type type = x.elementType();
    if (!isNearest() && !type.isF64())
      x = convert(x, graph.ops.getF32Type());
    bool crops = options.alignment == Alignment::Crop,
         moves = crops || options.alignment == Alignment::HalfPixelShifted;
    Tensor isInside;
    // Only the last axis is gathered an element at a time, so it goes where the
    // others are shortest.
    SmallVector<ResizedAxis> ordered(axes);
    if (llvm::all_of(axes, [](const ResizedAxis &s) {
          return s.to.typical() >= s.from.typical();
        }))
      llvm::sort(ordered, [](const ResizedAxis &a, const ResizedAxis &b) {
        return a.axis > b.axis;
      });
    for (const ResizedAxis &s : ordered) {
      graph.require(Relation::Ordered, min(s.to, 1), s.from,
                    "an axis to resize");
      if (graph.failed() || (!moves && s.isExact && s.from == s.to))
        continue;
      Tensor at = sourceOf(s);
      x = isNearest() ? nearest(x, s, at) : interpolate(x, s, at);
      if (crops) {
        Tensor fits = along(x, s, (at >= 0) & (at <= number(s.from - 1)));
        isInside = isInside ? isInside & fits : fits;
      }
    }
    x = isInside ? where(isInside, x, options.outside) : x;
    return type.isFloat() || x.elementType() == type ? relabel(x, type)
                                                     : convert(round(x), type);
  }

  Tensor gradientOf(Tensor gradient, ArrayRef<ResizedAxis> axes) {
    for (const ResizedAxis &s : axes) {
      if (graph.failed() || (s.isExact && s.from == s.to))
        continue;
      auto [positions, weights] = tapsOf(s, sourceOf(s));
      Tensor terms =
          unsqueeze(gradient, s.axis) *
          reshape(convert(weights, gradient.elementType()),
                  join(weights.extent(0), alongAxis(s.to, gradient, s.axis)));
      Shape shape(gradient.shape());
      shape[s.axis] = numElements(positions.shape());
      gradient = addBack(reshape(terms, shape),
                         flatten(withinAxis(s, positions)), s.axis, s.from);
    }
    return gradient;
  }

private:
  bool isNearest() const {
    return options.interpolation == Interpolation::Nearest;
  }
  bool isCubic() const { return options.interpolation == Interpolation::Cubic; }
  Tensor number(const SymInt &value) { return realOf(graph, value); }
  static Tensor along(Tensor x, const ResizedAxis &s, Tensor values) {
    return reshape(values, alongAxis(s.to, x, s.axis));
  }

  /// Whole positions must come out whole, so this multiplies before it divides.
  /// And a scale of 0.2 is a little more as an f32, which rounding takes away.
  Tensor unscaled(const ResizedAxis &s, Tensor positions) {
    Tensor quotient = positions * s.loss / s.gain;
    if (s.isExact || !isNearest())
      return quotient;
    return convert(convert(quotient, graph.ops.getF32Type()), f64);
  }

  Tensor sourceOf(const ResizedAxis &s) {
    Tensor i = coordinates(graph, s.to, 0, f64), length = number(s.to),
           last = number(s.from - 1);
    Tensor centered = unscaled(s, i + 0.5) - 0.5;
    switch (options.alignment) {
    case Alignment::HalfPixel:
      return centered;
    case Alignment::HalfPixelSymmetric:
      return unscaled(s, i - (length - 1) / 2) + last / 2;
    case Alignment::HalfPixelOrFirst:
      return where(length > 1, centered, 0);
    case Alignment::HalfPixelShifted:
      return centered + 0.5;
    case Alignment::Corners:
      return where(length > 1, i * last / (length - 1), 0);
    case Alignment::FirstElements:
      return unscaled(s, i);
    case Alignment::Crop:
      return where(length > 1,
                   s.start * last + i * (s.end - s.start) * last / (length - 1),
                   (s.start + s.end) / 2 * last);
    }
    llvm_unreachable("all alignments are handled");
  }

  Tensor withinAxis(const ResizedAxis &s, Tensor positions) {
    return convert(clamp(positions, 0, number(s.from - 1)),
                   graph.ops.getI64Type());
  }

  Tensor neighbours(Tensor x, const ResizedAxis &s, Tensor positions) {
    return take(x, withinAxis(s, positions), s.axis);
  }

  Tensor nearest(Tensor x, const ResizedAxis &s, Tensor at) {
    Rounding rounding =
        options.rounding == Rounding::UpIfShrinking && s.scale >= 1
            ? Rounding::Down
            : options.rounding;
    // Where a whole scale repeats each element, no position is a tie.
    bool repeats =
        options.alignment == Alignment::HalfPixel &&
        (rounding == Rounding::HalfDown || rounding == Rounding::HalfUp) &&
        s.scale >= 1 && s.scale == std::floor(*s.scale);
    if (s.isExact &&
        (repeats || (options.alignment == Alignment::FirstElements &&
                     rounding == Rounding::Down))) {
      Shape shape(x.shape());
      shape[s.axis] = s.to;
      return view(x, shape, [&](Index i) {
        i[s.axis] = floorDiv(i[s.axis] * s.from, s.to);
        return i;
      });
    }
    return neighbours(x, s,
                      rounding == Rounding::Down     ? floor(at)
                      : rounding == Rounding::Up     ? ceil(at)
                      : rounding == Rounding::HalfUp ? floor(at + 0.5)
                      : rounding == Rounding::HalfDown
                          ? ceil(at - 0.5)
                          : where(s.gain < s.loss, ceil(at), floor(at)));
  }

  /// The neighbours on each side that a result takes.
  SymInt reachOf(const ResizedAxis &s, Tensor shrinking) {
    int64_t plain = isCubic() ? 2 : 1;
    if (!options.isAntialiased)
      return plain;
    if (s.isExact)
      return max(ceilDiv(plain * s.from, max(s.to, 1)), plain);
    // An empty result may have a scale of 0.
    return readSize(where(number(s.to) > 0, ceil(double(plain) / shrinking), 1),
                    1);
  }

  /// The positions and the weights, as [taps, results].
  std::pair<Tensor, Tensor> tapsOf(const ResizedAxis &s, Tensor at) {
    // Antialiasing widens the filter by as much as the axis shrinks.
    Tensor shrinking =
        options.isAntialiased ? minimum(s.gain / s.loss, 1) : number(1);
    SymInt reach = reachOf(s, shrinking), taps = 2 * reach;
    Tensor positions =
        floor(at) + (coordinates(graph, {taps, 1}, 0, f64) + number(1 - reach));
    Tensor distance = abs(positions - at) * shrinking;
    Tensor weights = isCubic() ? cubicWeight(distance, options.sharpness)
                               : maximum(1 - distance, 0);
    if (options.excludesOutside)
      weights =
          where((positions >= 0) & (positions < number(s.from)), weights, 0);
    if (options.excludesOutside || knownReal(shrinking.value()) != 1.0)
      weights = weights / reduce(Combiner::Sum, weights, 0);
    return {positions, weights};
  }

  Tensor interpolate(Tensor x, const ResizedAxis &s, Tensor at) {
    auto [positions, weights] = tapsOf(s, at);
    SymInt taps = positions.extent(0);
    weights = convert(weights, x.elementType());

    // A few terms are written out, and so fuse with what follows.
    constexpr int64_t fewTaps = 16;
    if (!taps.isConstant() || taps.constantTerm() > fewTaps) {
      Tensor terms = neighbours(x, s, positions) *
                     reshape(weights, join(taps, alongAxis(s.to, x, s.axis)));
      return squeeze(reduce(Combiner::Sum, terms, s.axis), s.axis);
    }
    Tensor sum;
    for (int64_t tap = 0; tap < taps.constantTerm(); ++tap) {
      Tensor term = neighbours(x, s, pick(positions, 0, tap)) *
                    along(x, s, pick(weights, 0, tap));
      sum = sum ? sum + term : term;
    }
    return sum;
  }

  GraphBuilder &graph;
  const ResizeOptions &options;
  Type f64;
};

} // namespace

ResizedAxis resizedBy(Tensor x, int64_t axis, Tensor scale) {
  GraphBuilder &graph = x.graph();
  axis = x.axis(axis);
  scale = convert(scale, graph.ops.getF64Type());
  constexpr int64_t finest = 1024;
  SymInt from = x.extent(axis);
  ResizedAxis resized{
      axis, from, 0, scale, realOf(graph, 1), false, knownReal(scale.value())};
  if (resized.scale && (std::isnan(*resized.scale) || *resized.scale <= 0 ||
                        *resized.scale >= maxLateSize))
    graph.fail("a scale is {}, but must be positive", *resized.scale);
  else if (double parts = resized.scale.value_or(NAN) * finest;
           parts == std::floor(parts)) {
    resized.to = floorDiv(from * int64_t(parts), finest);
    resized.isExact = resized.to * finest == from * int64_t(parts);
  } else // In f32, as 0.6f times 5 must come to 3.
    resized.to = readSize(
        floor(convert(realOf(graph, from) * scale, graph.ops.getF32Type())), 0);
  return resized;
}

ResizedAxis resizedTo(Tensor x, int64_t axis, const SymInt &extent) {
  GraphBuilder &graph = x.graph();
  graph.require(Relation::Ordered, 0, extent, "the new size");
  SymInt from = x.extent(axis);
  Tensor gain = realOf(graph, extent), loss = realOf(graph, from);
  return {x.axis(axis),
          from,
          extent,
          gain,
          loss,
          true,
          knownReal((gain / loss).value())};
}

void keepAspectRatio(MutableArrayRef<ResizedAxis> axes,
                     Tensor (*choice)(Operand, Operand)) {
  Tensor common;
  for (const ResizedAxis &s : axes)
    common = common ? choice(common, s.gain / s.loss) : s.gain / s.loss;
  for (ResizedAxis &s : axes)
    s = {s.axis,
         s.from,
         readSize(floor(s.loss * common + 0.5), 0),
         common,
         realOf(common.graph(), 1),
         false,
         knownReal(common.value())};
}

Tensor resize(Tensor x, ArrayRef<ResizedAxis> axes,
              const ResizeOptions &options) {
  return Resizer(x.graph(), options).run(x, axes);
}

Tensor resizeGradient(Tensor gradient, ArrayRef<ResizedAxis> axes,
                      const ResizeOptions &options) {
  return Resizer(gradient.graph(), options).gradientOf(gradient, axes);
}

Tensor cubicWeight(Tensor distance, double a) {
  Tensor d = distance;
  return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
               where(d < 2, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, 0));
}

} // namespace kerf
