// Resizing and sampling images, and torchvision's operators.

#include "frontend/formulas/Conv.h"
#include "frontend/formulas/Sampling.h"
#include "frontend/formulas/Scatter.h"
#include "frontend/formulas/Selection.h"
#include "frontend/torch/Scope.h"
#include "ir/Constants.h"

namespace kerf::torch {
namespace {

/// Positions follow a scale factor if there is one, though it is not quite the
/// ratio of the extents.
SmallVector<ResizedAxis> resizedAxes(Node &n, Tensor x,
                                     ArrayRef<SymInt> shape) {
  n.ignore({"output_size", "input_size"}); // The declared shapes have them.
  if (x.rank() < 3 || x.rank() > 5 || std::ssize(shape) != x.rank())
    n.graph.fail("{} is no batch of images", toString(x.type()));
  const std::optional<std::vector<Item>> &factors =
      n.item("scale_factors").list;
  SmallVector<ResizedAxis> axes;
  for (int64_t axis = 2; axis < x.rank() && !n.graph.failed(); ++axis) {
    const char *own = x.rank() == 3
                          ? "scales"
                          : std::array{"scales_w", "scales_h",
                                       "scales_d"}[x.rank() - 1 - axis];
    std::optional<Number> factor = factors && axis - 2 < std::ssize(*factors)
                                       ? (*factors)[axis - 2].number
                                       : n.item(own).number;
    ResizedAxis &resized = axes.emplace_back(resizedTo(x, axis, shape[axis]));
    if (!factor || factor->constant().value_or(1) <= 0 ||
        (!factor->inexact &&
         resized.to * factor->divisor == resized.from * factor->value))
      continue;
    resized.gain = factor->as(n.graph, n.graph.ops.getF64Type());
    resized.loss = n.graph.fill(n.graph.ops.getF64Type(), {}, 1.0);
    resized.isExact = false;
    resized.scale = factor->constant();
  }
  return axes;
}

/// Makes the scale the ratio of the extents, if the result is `multiple` times
/// as long as the source and `condition` is 1. Some of PyTorch's kernels take
/// that shortcut.
void dropFactorIf(ResizedAxis &s, int64_t multiple, const SymInt &condition) {
  if (s.isExact)
    return;
  GraphBuilder &graph = s.gain.graph();
  Tensor applies =
      equal(graph.sizes(s.to, {}), graph.sizes(multiple * s.from, {})) &
      (graph.sizes(condition, {}) > 0);
  s.gain = where(applies, double(multiple), s.gain);
}

/// 1 if PyTorch would take its kernel for small or channels-last images.
SymInt takesShortcuts(Node &n, Tensor x, ArrayRef<ResizedAxis> axes) {
  constexpr int64_t fewChannels = 3, smallImage = 128;
  const TensorMeta *meta = n.item(0).meta;
  if (axes.size() < 2 || !meta)
    return 0;
  Axes order = axisRange(2, x.rank());
  order.insert(order.begin(), 0);
  order.push_back(1);
  SymInt isChannelsLast = n.scope.layoutOf(*meta).isDenseIn(order) *
                          oneIfPositive(x.extent(1) - fewChannels);
  return max(isChannelsLast,
             axes.size() == 2
                 ? oneIfPositive(smallImage + 1 - axes[0].to - axes[1].to)
                 : 0);
}

/// PyTorch works out positions in f32, and where one is a whole number that
/// decides which neighbour it takes.
Tensor nearestAlong(Tensor x, const ResizedAxis &s, bool isCentered) {
  GraphBuilder &graph = x.graph();
  Type f32 = graph.ops.getF32Type();
  Tensor step = s.isExact ? convert(s.loss, f32) / convert(s.gain, f32)
                          : convert(s.loss / s.gain, f32);
  Tensor at =
      (coordinates(graph, s.to, 0, f32) + (isCentered ? 0.5 : 0)) * step;
  Tensor positions =
      minimum(convert(at, graph.ops.getI64Type()), graph.sizes(s.from - 1, {}));
  // A view can be fused anywhere, and needs no check.
  auto exact = [&](const SymInt &i) {
    return floorDiv((2 * i + isCentered) * s.from, 2 * s.to);
  };
  std::optional<Shape> known = knownIntegers(positions.value());
  int64_t multiple = floorDiv(s.to, s.from).constant().value_or(0);
  if (known ? !llvm::all_of(llvm::seq<int64_t>(std::ssize(*known)),
                            [&](int64_t i) { return (*known)[i] == exact(i); })
            : !s.isExact || s.to != s.from * multiple ||
                  !llvm::isPowerOf2_64(multiple))
    return take(x, positions, s.axis);
  Shape shape(x.shape());
  shape[s.axis] = s.to;
  return view(x, shape, [&](Index i) {
    i[s.axis] = s.to == s.from * multiple ? floorDiv(i[s.axis], multiple)
                                          : exact(i[s.axis]);
    return i;
  });
}

Tensor importNearest(Node &n, bool isCentered) {
  Tensor x = n.tensor(0);
  SmallVector<ResizedAxis> axes = resizedAxes(n, x, n.shape());
  SymInt isShortcut =
      isCentered || n.graph.failed() ? 0 : takesShortcuts(n, x, axes);
  for (ResizedAxis &axis : axes) {
    for (int64_t multiple : {1, 2})
      dropFactorIf(axis, multiple, isShortcut);
    n.graph.require(Relation::Ordered, 1, axis.from, "an axis to resize");
    x = nearestAlong(x, axis, isCentered);
  }
  return x;
}

/// Stands for the source, whose shape a gradient's result has.
Tensor sourceOfGradient(Node &n) {
  return n.graph.fill(n.computeType(), n.shape(), 0.0);
}

/// The channels go last, so that each step moves whole rows.
Tensor importNearestGradient(Node &n, bool isCentered) {
  Tensor gradient = n["grad_output"];
  SmallVector<ResizedAxis> axes =
      resizedAxes(n, sourceOfGradient(n), gradient.shape());
  if (n.graph.failed())
    return gradient;
  gradient = channelsLast(gradient);
  for (ResizedAxis &s : axes) {
    for (int64_t multiple : {1, 2})
      dropFactorIf(s, multiple, !isCentered);
    n.graph.require(Relation::Ordered, 1, s.from, "an axis to resize");
    int64_t axis = std::exchange(s.axis, 0) - 1;
    gradient = addBack(
        gradient, nearestAlong(coordinates(n.graph, s.from, 0), s, isCentered),
        axis, s.from);
  }
  return channelsFirst(gradient);
}

Tensor importInterpolation(Node &n, Interpolation interpolation,
                           bool isAntialiased) {
  bool isGradient = n.has("grad_output");
  Tensor x = isGradient ? sourceOfGradient(n) : n.tensor(0);
  if (!x.elementType().isFloat())
    return n.graph.fail(
        "PyTorch interpolates integers in fixed point, which is not supported");
  bool alignsCorners = n.flag("align_corners");
  SmallVector<ResizedAxis> axes =
      resizedAxes(n, x, isGradient ? Shape(n.tensor(0).shape()) : n.shape());
  for (ResizedAxis &s : axes) {
    if (alignsCorners)
      s = resizedTo(x, s.axis, s.to);
    dropFactorIf(s, 1, interpolation == Interpolation::Linear || isAntialiased);
    // With antialiasing, aligned corners change the scale and nothing else.
    if (alignsCorners && isAntialiased && s.from != s.to)
      s = {s.axis,
           s.from,
           s.to,
           maximum(s.gain - 1, 1),
           where(s.gain > 1, s.loss - 1, 0),
           false};
  }
  ResizeOptions options{.interpolation = interpolation,
                        .alignment = alignsCorners && !isAntialiased
                                         ? Alignment::Corners
                                         : Alignment::HalfPixel,
                        .sharpness = isAntialiased ? -0.5 : -0.75,
                        .isAntialiased = isAntialiased,
                        .excludesOutside = isAntialiased};
  if (!isGradient)
    return resize(x, axes, options);
  for (ResizedAxis &s : axes)
    --s.axis;
  return channelsFirst(resizeGradient(channelsLast(n[0]), axes, options));
}

GridOptions gridOptionsOf(Node &n) {
  constexpr Interpolation interpolations[] = {
      Interpolation::Linear, Interpolation::Nearest, Interpolation::Cubic};
  constexpr Surroundings surroundings[] = {
      Surroundings::Zeros, Surroundings::Border, Surroundings::Reflection};
  uint64_t mode = n.integer("interpolation_mode"),
           padding = n.integer("padding_mode");
  if (mode > 2 || padding > 2)
    n.graph.fail("modes {} and {} are not supported", mode, padding);
  return {interpolations[mode % 3], surroundings[padding % 3],
          n.flag("align_corners")};
}

Outputs importGridSampleGradients(Node &n) {
  n.ignore({"output_mask"});
  auto [ofImage, ofGrid] =
      gridSampleGradients(n.tensor("input"), n.tensor("grid"),
                          n.tensor("grad_output"), gridOptionsOf(n));
  return {n.isUsed(0) ? ofImage : Tensor(), n.isUsed(1) ? ofGrid : Tensor()};
}

/// PyTorch puts the one pixel of a short axis in the middle, whatever the
/// corners.
Tensor importAffineGrid(Node &n) {
  Shape size = n.sizes("size");
  Tensor theta = n.factor("theta");
  bool alignsCorners = n.flag("align_corners");
  if (alignsCorners && size.size() > 2) {
    Shape isLong;
    for (const SymInt &extent : llvm::reverse(ArrayRef(size).drop_front(2)))
      isLong.push_back(oneIfPositive(extent - 1));
    isLong.push_back(1);
    if (numElements(isLong) != 1)
      theta = where(n.graph.sizes(isLong, SymInt(std::ssize(isLong))) > 0,
                    theta, 0);
  }
  return affineGrid(theta, size, alignsCorners);
}

Tensor importSuppression(Node &n) {
  Tensor boxes = widen(n.tensor("dets"));
  Tensor kept = nonMaxSuppression(unsqueeze(boxes, 0),
                                  unsqueeze(n.tensor("scores"), {0, 1}),
                                  {n.graph.sizes(boxes.extent(0), {}),
                                   n.as("iou_threshold", boxes.elementType())});
  return pick(withExtent(kept, 1, 3), 1, 2);
}

Tensor importRoiAlign(Node &n) {
  Tensor regions = withExtent(n["rois"], 1, 5);
  return roiAlign(n.factor(0), slice(regions, 1, 1, 4), pick(regions, 1, 0),
                  {{n.integer("pooled_height"), n.integer("pooled_width")},
                   n.real("spatial_scale"),
                   n.integer("sampling_ratio"),
                   n.flag("aligned")});
}

Tensor importDeformConv(Node &n) {
  Tensor x = withRank(n.factor(0), 4), filter = withRank(n.factor("weight"), 4),
         mask = n.factor("mask");
  auto pair = [&](Key down, Key across) {
    return Axes{n.perAxis(down, 1)[0], n.perAxis(across, 1)[0]};
  };
  Shape padding = join(pair("pad_h", "pad_w"));
  Window window{
      {filter.extent(2).constantTerm(), filter.extent(3).constantTerm()},
      pair("stride_h", "stride_w"),
      pair("dilation_h", "dilation_w"),
      padding,
      padding};
  Axes groups = pair("groups", "offset_groups");
  if (!isStatic(filter.shape()) || llvm::is_contained(groups, 0) ||
      llvm::is_contained(window.strides, 0))
    n.graph.fail("wanted a fixed filter, and positive strides and groups");
  if (n.graph.failed())
    return x;
  return addBias(deformConv(x, filter, n["offset"],
                            n.flag("use_mask") ? mask : Tensor(), window,
                            groups[0], groups[1]),
                 n.factor("bias"));
}

} // namespace

void addSamplingOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("upsample_nearest1d upsample_nearest2d upsample_nearest3d",
            [](Node &n) { return importNearest(n, false); });
  table.add("_upsample_nearest_exact1d _upsample_nearest_exact2d "
            "_upsample_nearest_exact3d",
            [](Node &n) { return importNearest(n, true); });
  table.add("upsample_nearest1d_backward upsample_nearest2d_backward "
            "upsample_nearest3d_backward",
            [](Node &n) { return importNearestGradient(n, false); });
  table.add(
      "_upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward "
      "_upsample_nearest_exact3d_backward",
      [](Node &n) { return importNearestGradient(n, true); });
  for (StringRef name : {"upsample_linear1d", "upsample_bilinear2d",
                         "upsample_trilinear3d", "upsample_bicubic2d",
                         "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"})
    table.add(formatText("{0} {0}_backward", name), [name](Node &n) {
      return importInterpolation(n,
                                 name.contains("cubic") ? Interpolation::Cubic
                                                        : Interpolation::Linear,
                                 name.ends_with("_aa"));
    });
  table.add("grid_sampler grid_sampler_2d grid_sampler_3d", [](Node &n) {
    return gridSample(n.factor(0), n["grid"], gridOptionsOf(n));
  });
  table.add("grid_sampler_2d_backward grid_sampler_3d_backward",
            importGridSampleGradients);
  table.add("affine_grid_generator", importAffineGrid);
  table.add("torchvision::nms", importSuppression);
  table.add("torchvision::roi_align", importRoiAlign);
  table.add("torchvision::deform_conv2d", importDeformConv);
}

} // namespace kerf::torch
