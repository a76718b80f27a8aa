// Resize, and Upsample, which is its oldest form.

#include "frontend/formulas/Resize.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

ResizeOptions readResizeOptions(Node &n) {
  using enum Interpolation;
  using enum Alignment;
  using enum Rounding;
  ResizeOptions options{
      .interpolation = n.choice<Interpolation>("mode", {{"nearest", Nearest},
                                                        {"linear", Linear},
                                                        {"bilinear", Linear},
                                                        {"cubic", Cubic}}),
      .alignment =
          n.choice<Alignment>("coordinate_transformation_mode",
                              {{"half_pixel", HalfPixel},
                               {"half_pixel_symmetric", HalfPixelSymmetric},
                               {"pytorch_half_pixel", HalfPixelOrFirst},
                               {"tf_half_pixel_for_nn", HalfPixelShifted},
                               {"align_corners", Corners},
                               {"asymmetric", FirstElements},
                               {"tf_crop_and_resize", Crop}}),
      .sharpness = n.real("cubic_coeff_a", -0.75),
      .isAntialiased = n.integer("antialias", 0) != 0,
      .excludesOutside = n.integer("exclude_outside", 0) != 0,
      .outside = n.real("extrapolation_value", 0)};
  n.ignore({"nearest_mode"}); // By the other modes.
  if (options.interpolation == Nearest)
    options.rounding =
        n.choice<Rounding>("nearest_mode", {{"round_prefer_floor", HalfDown},
                                            {"round_prefer_ceil", HalfUp},
                                            {"floor", Down},
                                            {"ceil", Up}});
  // Until opset 11 there was no choice.
  if (n.opset < 11 && !n.has("coordinate_transformation_mode"))
    options.alignment = FirstElements;
  if (n.opset < 11 && !n.has("nearest_mode"))
    options.rounding = UpIfShrinking;
  return options;
}

SmallVector<ResizedAxis> readResizedAxes(Node &n) {
  Axes axes = n.integers("axes", axisRange(0, n[0].rank()));
  StringRef policy = n.choice("keep_aspect_ratio_policy",
                              {"stretch", "not_larger", "not_smaller"});
  bool hasSizes = n.optional(3) && n[3].extent(0) != 0;
  Tensor given = hasSizes      ? n[3]
                 : n.opset < 9 ? n.tensor("scales").tensor
                               : n[n.opset < 11 ? 1 : 2];
  if (given.shape() != ArrayRef(SymInt(std::ssize(axes))) ||
      n[0].axes(axes).size() != axes.size())
    n.graph.fail("needs a scale or a size for each of {} axes", axes.size());
  Shape sizes = hasSizes ? n.sizes(3) : Shape();
  if (n.graph.failed())
    return {};
  SmallVector<ResizedAxis> resized;
  for (auto [i, axis] : llvm::enumerate(axes))
    resized.push_back(hasSizes
                          ? resizedTo(n[0], axis, sizes[i])
                          : resizedBy(n[0], axis, pick(given, 0, int64_t(i))));
  if (hasSizes && policy != "stretch")
    keepAspectRatio(resized,
                    policy == "not_larger"
                        ? static_cast<Tensor (*)(Operand, Operand)>(minimum)
                        : maximum);
  return resized;
}

Tensor importResize(Node &n) {
  ResizeOptions options = readResizeOptions(n);
  SmallVector<ResizedAxis> axes = readResizedAxes(n);
  if (options.alignment == Alignment::Crop) {
    int64_t count = std::ssize(axes);
    Tensor bounds =
        convert(withExtent(n[1], 0, 2 * count), n.graph.ops.getF64Type());
    for (int64_t i = 0; i < count; ++i) {
      axes[i].start = pick(bounds, 0, i);
      axes[i].end = pick(bounds, 0, count + i);
    }
  }
  return resize(n[0], axes, options);
}

} // namespace

void addResizeOperators(OperatorTable &table) {
  table["Resize"] = table["Upsample"] = importResize;
}

} // namespace kerf
