// Joining, repeating, padding and rearranging.

#include "frontend/formulas/Indexing.h"
#include "frontend/formulas/Shapes.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

Tensors partsOf(Node &n) {
  return llvm::map_to_vector<4>(
      n.tensors(0), [&](Tensor part) { return convert(part, n.type()); });
}

Tensor joined(Node &n, Tensors parts, int64_t axis) {
  // An empty vector may be joined to anything.
  llvm::erase_if(parts, [](Tensor part) {
    return part.rank() == 1 && part.extent(0) == 0;
  });
  return parts.empty() ? n.graph.fill(n.type(), n.shape(), 0.0)
                       : concat(parts, axis);
}

/// Joins the parts once `lift` has given enough axes to scalars and vectors.
Tensor joinedAs(Node &n, function_ref<Tensor(Tensor)> lift, int64_t axis) {
  return joined(n,
                llvm::map_to_vector<4>(partsOf(n),
                                       [&](Tensor part) {
                                         return part.rank() < 2
                                                    ? lift(withAnAxis(part))
                                                    : part;
                                       }),
                axis);
}

Tensor importChannelShuffle(Node &n) {
  Tensor x = n.tensor(0);
  int64_t groups = std::max<int64_t>(n.integer("groups"), 1);
  SymInt perGroup = floorDiv(x.extent(1), groups);
  n.graph.require(Relation::Equal, perGroup * groups, x.extent(1),
                  "the channels");
  if (n.graph.failed())
    return x;
  return view(x, x.shape(), [&](Index i) {
    i[1] = mod(i[1], groups) * perGroup + floorDiv(i[1], groups);
    return i;
  });
}

Tensor importRepeat(Node &n) {
  Tensor x = n.tensor(0);
  Shape counts = n.sizes(1);
  int64_t rank = std::max<int64_t>(x.rank(), std::ssize(counts));
  return repeatAxes(withRank(x, rank),
                    join(Shape(rank - counts.size(), 1), counts));
}

Tensor importRepeatEach(Node &n) {
  n.ignore({"output_size"});
  Tensor x = n.has("dim") ? withAnAxis(n.tensor(0)) : flatten(n.tensor(0));
  int64_t axis = x.axis(n.integer("dim", 0));
  SymInt count = n.size("repeats");
  n.graph.require(Relation::Ordered, 0, count, "repeats");
  Shape shape(x.shape());
  shape[axis] *= count;
  return view(x, shape, [&](Index i) {
    i[axis] = floorDiv(i[axis], count);
    return i;
  });
}

Tensor importRoll(Node &n) {
  Axes axes = n.integers("dims");
  Tensor x = axes.empty() ? flatten(n.tensor(0)) : n.tensor(0);
  Shape shifts = n.sizes("shifts");
  axes.resize(std::max<size_t>(axes.size(), 1));
  for (auto [axis, shift] : llvm::zip(axes, shifts)) {
    SymInt extent = x.extent(axis), moved = mod(shift, max(extent, 1));
    if (extent != 0)
      x = concat({slice(x, axis, extent - moved, moved),
                  slice(x, axis, 0, extent - moved)},
                 axis);
  }
  return reshape(x, n.tensor(0).shape());
}

/// The amounts are before and after the last axis, and then the one before it.
Tensor padded(Node &n, PadMode mode) {
  Tensor x = n.tensor(0);
  Shape amounts = n.sizes(1), before(x.rank()), after(x.rank());
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * before.size())
    return n.graph.fail("the padding {} does not fit {}", toString(amounts),
                        toString(x.shape()));
  for (size_t pair = 0; 2 * pair < amounts.size(); ++pair) {
    before.rbegin()[pair] = amounts[2 * pair];
    after.rbegin()[pair] = amounts[2 * pair + 1];
  }
  Tensor value =
      n.has("value") ? n.factor("value") : n.graph.fill(n.type(), {}, 0.0);
  if (mode == PadMode::Constant || mode == PadMode::Wrap)
    return padOrCrop(x, before, after, mode, value);
  // These modes crop only after they have read what they mirror or repeat.
  auto each = [](ArrayRef<SymInt> amounts,
                 SymInt (*bound)(const SymInt &, const SymInt &)) {
    return llvm::map_to_vector<4>(
        amounts, [&](const SymInt &amount) { return bound(amount, 0); });
  };
  return padOrCrop(
      padOrCrop(x, each(before, max), each(after, max), mode, value),
      each(before, min), each(after, min), PadMode::Constant, value);
}

Tensor importPad(Node &n) {
  StringRef mode =
      n.choice("mode", {"constant", "reflect", "replicate", "circular"});
  return padded(n, mode == "reflect"     ? PadMode::Reflect
                   : mode == "replicate" ? PadMode::Edge
                   : mode == "circular"  ? PadMode::Wrap
                                         : PadMode::Constant);
}

/// With one axis for all before the channels.
Tensor asImages(Tensor x) {
  if (x.rank() < 3)
    return x.graph().fail("{} is no image", toString(x.type()));
  return reshape(
      x, join(numElements(x.shape().drop_back(3)), x.shape().take_back(3)));
}

Tensor importDiff(Node &n) {
  constexpr int64_t maxOrder = 64;
  int64_t axis = n.integer("dim", -1), order = n.integer("n", 1);
  Tensors parts;
  for (const char *name : {"prepend", "self", "append"})
    if (n.has(name) && (order > 0 || StringRef(name) == "self"))
      parts.push_back(n[name]);
  if (parts.empty() || order > maxOrder)
    return n.graph.fail("wanted a tensor, and an order of at most {}",
                        maxOrder);
  Tensor x = concat(parts, axis);
  for (int64_t step = 0; step < order; ++step) {
    SymInt count = max(x.extent(axis) - 1, 0);
    x = slice(x, axis, 1, count) - slice(x, axis, 0, count);
  }
  return x;
}

/// The elements in order, cut short or filled up.
Tensor importResize(Node &n) {
  n.ignoreOthers();
  Tensor x = flatten(n.tensor(0));
  Shape shape = n.shape();
  return reshape(padOrCrop(x, SymInt(0), numElements(shape) - x.extent(0),
                           PadMode::Constant, n.graph.fill(n.type(), {}, 0.0)),
                 shape);
}

} // namespace

void addShapeOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("cat concat concatenate",
            [](Node &n) { return joined(n, partsOf(n), n.integer("dim", 0)); });
  table.add("hstack", [](Node &n) {
    return joinedAs(n, withAnAxis, n.shape().size() > 1);
  });
  table.add("vstack row_stack", [](Node &n) {
    return joinedAs(n, [](Tensor x) { return unsqueeze(x, 0); }, 0);
  });
  table.add("column_stack", [](Node &n) {
    return joinedAs(n, [](Tensor x) { return unsqueeze(x, 1); }, 1);
  });
  table.add("stack",
            [](Node &n) { return stack(partsOf(n), n.integer("dim", 0)); });
  table.add("repeat tile", importRepeat);
  table.add("repeat_interleave.self_int", importRepeatEach);
  table.add("flip", [](Node &n) {
    return llvm::accumulate(n.integers("dims"), withAnAxis(n.tensor(0)),
                            reverse);
  });
  table.add("roll", importRoll);
  table.add("pad constant_pad_nd", importPad);
  table.add("reflection_pad1d reflection_pad2d reflection_pad3d",
            [](Node &n) { return padded(n, PadMode::Reflect); });
  table.add("replication_pad1d replication_pad2d replication_pad3d",
            [](Node &n) { return padded(n, PadMode::Edge); });
  table.add("pixel_shuffle", [](Node &n) {
    return depthToSpace(asImages(n.tensor(0)), n.size(1), false);
  });
  table.add("pixel_unshuffle", [](Node &n) {
    return spaceToDepth(asImages(n.tensor(0)), n.size(1), false);
  });
  table.add("channel_shuffle", importChannelShuffle);
  table.add("diff", importDiff);
  table.add("resize resize_as", importResize);
}

} // namespace kerf::torch
