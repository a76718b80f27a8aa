// Operators that read images at positions that are data.

#include "frontend/formulas/Sampling.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

Tensor importGridSample(Node &n) {
  using enum Interpolation;
  using enum Surroundings;
  return gridSample(
      n[0], n[1],
      {n.choice<Interpolation>("mode", {{"linear", Linear},
                                        {"nearest", Nearest},
                                        {"cubic", Cubic},
                                        {"bilinear", Linear},
                                        {"bicubic", Cubic}}),
       n.choice<Surroundings>(
           "padding_mode",
           {{"zeros", Zeros}, {"border", Border}, {"reflection", Reflection}}),
       n.integer("align_corners", 0) != 0});
}

Tensor importRoiAlign(Node &n) {
  StringRef origins[] = {"half_pixel", "output_half_pixel"};
  if (n.opset < 16)
    std::swap(origins[0], origins[1]);
  return roiAlign(
      n[0], n[1], n[2],
      {.bins = {n.integer("output_height", 1), n.integer("output_width", 1)},
       .scale = n.real("spatial_scale", 1),
       .ratio = n.integer("sampling_ratio", 0),
       .isCentered =
           n.choice("coordinate_transformation_mode", origins) == "half_pixel",
       .takesMax = n.choice("mode", {"avg", "max"}) == "max"});
}

Tensor importDeformConv(Node &n) {
  Tensor x = n[0], w = n[1];
  if (w.rank() != x.rank() || w.rank() < 3 || !isStatic(w.shape()))
    return n.graph.fail("the filter must have {} fixed extents", x.rank());
  std::optional<Window> window =
      readWindow(n, x,
                 llvm::map_to_vector(w.shape().drop_front(2),
                                     std::mem_fn(&SymInt::constantTerm)));
  int64_t groups = n.integer("group", 1), parts = n.integer("offset_group", 1);
  if (!window || groups < 1 || parts < 1)
    return n.graph.fail("the groups must be positive");
  Tensor y = deformConv(x, w, n[2], n.optional(4), *window, groups, parts);
  return n.optional(3) ? y + reshape(n[3], alongAxis(w.extent(0), y, 1)) : y;
}

} // namespace

void addSamplingOperators(OperatorTable &table) {
  table["GridSample"] = importGridSample;
  table["AffineGrid"] = [](Node &n) {
    return affineGrid(n[0], n.sizes(1), n.integer("align_corners", 0));
  };
  table["RoiAlign"] = importRoiAlign;
  table["DeformConv"] = importDeformConv;
  computeInFloat32(table,
                   {"AffineGrid", "DeformConv", "GridSample", "RoiAlign"});
}

} // namespace kerf
