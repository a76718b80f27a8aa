// Resize and Upsample, an axis at a time. Each result is a weighted sum of a
// few gathered neighbours. Their positions and weights are tensors along that
// axis, in f64, which are constants if the shapes are.

#include "frontend/onnx/Operators.h"

#include "ir/Folding.h"

namespace kerf {
namespace {

/// One axis goes from `from` elements to `to`, scaled by `gain / loss`.
struct Stretch {
  int64_t axis;
  SymInt from, to;
  Tensor gain, loss;
  /// Whether the scale is just `to / from`.
  bool isExact;
  /// What the scale is, if it is known.
  std::optional<double> scale;
};

class Resizer {
public:
  explicit Resizer(Node &n)
      : n(n), graph(n.graph), f64(graph.ops.getF64Type()),
        mode(n.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        transform(n.text("coordinate_transformation_mode",
                         n.opset < 11 ? "asymmetric" : "half_pixel")),
        rounding(n.text("nearest_mode",
                        n.opset < 11 ? "floor" : "round_prefer_floor")),
        sharpness(n.real("cubic_coeff_a", -0.75)),
        isAntialiased(n.integer("antialias", 0)),
        excludesOutside(n.integer("exclude_outside", 0)),
        outside(n.real("extrapolation_value", 0)),
        axes(n.integers("axes", axisRange(0, n[0].rank()))) {}

  Tensor run() {
    Tensor x = n[0];
    Type type = x.elementType();
    if (mode != "nearest" && !type.isF64())
      x = convert(x, graph.ops.getF32Type());
    SmallVector<Stretch> stretches = readStretches();
    Tensor isInside;
    for (auto [position, stretch] : llvm::enumerate(stretches)) {
      bool crops = transform == "tf_crop_and_resize";
      if (graph.failed() ||
          (!crops && stretch.isExact && stretch.from == stretch.to &&
           transform != "tf_half_pixel_for_nn"))
        continue;
      Tensor at =
          crops ? cropped(stretch, int64_t(position)) : sourceOf(stretch);
      x = mode == "nearest" ? nearest(x, stretch, at)
                            : interpolate(x, stretch, at);
      if (Tensor fits =
              along(x, stretch, (at >= 0) & (at <= number(stretch.from - 1)));
          crops)
        isInside = isInside ? isInside & fits : fits;
    }
    x = isInside ? where(isInside, x, outside) : x;
    return type.isFloat() || x.elementType() == type ? relabel(x, type)
                                                     : convert(round(x), type);
  }

private:
  Tensor number(const SymInt &value) {
    return convert(graph.sizes(value, {}), f64);
  }
  static Tensor along(Tensor x, const Stretch &stretch, Tensor values) {
    return reshape(values, alongAxis(stretch.to, x, stretch.axis));
  }

  Stretch byScale(int64_t axis, Tensor scale) {
    constexpr int64_t finest = 1024;
    SymInt from = n[0].extent(axis);
    Stretch stretch{
        axis, from, 0, scale, number(1), false, knownReal(scale.value())};
    if (stretch.scale && (std::isnan(*stretch.scale) || *stretch.scale <= 0 ||
                          *stretch.scale >= maxLateSize))
      graph.fail("a scale is {}, but must be positive", *stretch.scale);
    else if (double parts = stretch.scale.value_or(NAN) * finest;
             parts == std::floor(parts))
      stretch.to = floorDiv(from * int64_t(parts), finest),
      stretch.isExact = stretch.to * finest == from * int64_t(parts);
    else // In f32, as 0.6f times 5 must come to 3.
      stretch.to = readSize(
          floor(convert(number(from) * scale, graph.ops.getF32Type())), 0);
    return stretch;
  }

  SmallVector<Stretch> readStretches() {
    SmallVector<Stretch> stretches;
    StringRef policy = n.choice("keep_aspect_ratio_policy",
                                {"stretch", "not_larger", "not_smaller"});
    bool hasSizes = n.optional(3) && n[3].extent(0) != 0;
    Tensor given = hasSizes      ? n[3]
                   : n.opset < 9 ? n.tensor("scales")
                                 : n[n.opset < 11 ? 1 : 2];
    if (given.shape() != ArrayRef(SymInt(std::ssize(axes))) ||
        n[0].axes(axes).size() != axes.size())
      graph.fail("needs a scale or a size for each of {} axes", axes.size());
    Shape sizes = hasSizes ? n.sizes(3) : Shape();
    if (graph.failed())
      return {};
    Tensor common;
    for (auto [i, axis] : llvm::enumerate(axes)) {
      if (!hasSizes) {
        stretches.push_back(
            byScale(n[0].axis(axis), convert(pick(given, 0, int64_t(i)), f64)));
        continue;
      }
      SymInt from = n[0].extent(axis), to = sizes[i];
      graph.require(Relation::Ordered, 0, to, "the new size");
      Tensor scale = number(to) / number(from);
      stretches.push_back({n[0].axis(axis), from, to, number(to), number(from),
                           true, knownReal(scale.value())});
      common = !common                  ? scale
               : policy == "not_larger" ? minimum(common, scale)
                                        : maximum(common, scale);
    }
    if (hasSizes && policy != "stretch")
      for (Stretch &s : stretches)
        s = {s.axis,
             s.from,
             readSize(floor(number(s.from) * common + 0.5), 0),
             common,
             number(1),
             false,
             knownReal(common.value())};
    for (const Stretch &s : stretches)
      graph.require(Relation::Ordered, min(s.to, 1), s.from,
                    "an axis to resize");
    return stretches;
  }

  /// Whole positions must come out whole, so this multiplies before it divides.
  /// And a scale of 0.2 is a little more as an f32, which rounding takes away.
  Tensor unscaled(const Stretch &s, Tensor positions) {
    Tensor quotient = positions * s.loss / s.gain;
    if (s.isExact || mode != "nearest")
      return quotient;
    return convert(convert(quotient, graph.ops.getF32Type()), f64);
  }

  Tensor sourceOf(const Stretch &s) {
    Tensor i = coordinates(graph, s.to, 0, f64), length = number(s.to);
    Tensor centered = unscaled(s, i + 0.5) - 0.5;
    if (transform == "half_pixel")
      return centered;
    if (transform == "half_pixel_symmetric")
      return unscaled(s, i - (length - 1) / 2) + number(s.from - 1) / 2;
    if (transform == "pytorch_half_pixel")
      return where(length > 1, centered, 0);
    if (transform == "tf_half_pixel_for_nn")
      return centered + 0.5;
    if (transform == "align_corners")
      return where(length > 1, i * number(s.from - 1) / (length - 1), 0);
    if (transform != "asymmetric")
      graph.fail("coordinate_transformation_mode '{}' is not supported",
                 transform);
    return unscaled(s, i);
  }

  Tensor cropped(const Stretch &s, int64_t position) {
    Tensor bounds = convert(withExtent(n[1], 0, 2 * std::ssize(axes)), f64),
           last = number(s.from - 1);
    Tensor start = pick(bounds, 0, position),
           end = pick(bounds, 0, position + std::ssize(axes));
    Tensor length = number(s.to), i = coordinates(graph, s.to, 0, f64);
    return where(length > 1,
                 start * last + i * (end - start) * last / (length - 1),
                 (start + end) / 2 * last);
  }

  Tensor neighbours(Tensor x, const Stretch &s, Tensor positions) {
    return take(x,
                convert(clamp(positions, 0, number(s.from - 1)),
                        graph.ops.getI64Type()),
                s.axis);
  }

  Tensor nearest(Tensor x, const Stretch &s, Tensor at) {
    // Until opset 11, shrinking rounded up.
    if (n.opset < 11 && !(s.scale >= 1))
      return neighbours(x, s, where(s.gain < s.loss, ceil(at), floor(at)));
    if (transform == "asymmetric" && rounding == "floor" && s.isExact) {
      Shape shape(x.shape());
      shape[s.axis] = s.to;
      return view(x, shape, [&](Index i) {
        i[s.axis] = floorDiv(i[s.axis] * s.from, s.to);
        return i;
      });
    }
    if (!llvm::is_contained(
            {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"},
            rounding))
      return graph.fail("nearest_mode '{}' is not supported", rounding);
    return neighbours(x, s,
                      rounding == "floor"               ? floor(at)
                      : rounding == "ceil"              ? ceil(at)
                      : rounding == "round_prefer_ceil" ? floor(at + 0.5)
                                                        : ceil(at - 0.5));
  }

  /// The neighbours on each side that a result takes.
  SymInt reachOf(const Stretch &s, Tensor shrinking) {
    int64_t plain = mode == "cubic" ? 2 : 1;
    if (!isAntialiased)
      return plain;
    if (s.isExact)
      return max(ceilDiv(plain * s.from, max(s.to, 1)), plain);
    // An empty result may have a scale of 0.
    return readSize(where(number(s.to) > 0, ceil(double(plain) / shrinking), 1),
                    1);
  }

  Tensor interpolate(Tensor x, const Stretch &s, Tensor at) {
    // Antialiasing widens the filter by as much as the axis shrinks.
    Tensor shrinking = isAntialiased ? minimum(s.gain / s.loss, 1) : number(1);
    SymInt reach = reachOf(s, shrinking), taps = 2 * reach;
    Tensor positions =
        floor(at) + (coordinates(graph, {taps, 1}, 0, f64) + number(1 - reach));
    Tensor distance = abs(positions - at) * shrinking;
    Tensor weights = mode == "cubic" ? cubicWeight(distance, sharpness)
                                     : maximum(1 - distance, 0);
    if (excludesOutside)
      weights =
          where((positions >= 0) & (positions < number(s.from)), weights, 0);
    if (excludesOutside || knownReal(shrinking.value()) != 1.0)
      weights = weights / reduce(Combiner::Sum, weights, 0);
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

  Node &n;
  GraphBuilder &graph;
  Type f64;
  StringRef mode, transform, rounding;
  double sharpness;
  bool isAntialiased, excludesOutside;
  double outside;
  Axes axes;
};

} // namespace

Tensor cubicWeight(Tensor distance, double a) {
  Tensor d = distance;
  return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
               where(d < 2, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, 0));
}

void addResizeOperators(OperatorTable &table) {
  table["Resize"] =
      table["Upsample"] = [](Node &n) { return Resizer(n).run(); };
}

} // namespace kerf
