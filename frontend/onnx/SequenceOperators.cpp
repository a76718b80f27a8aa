// Sequences and optionals. A sequence whose length and positions are constant
// is a list of tensors, which exists only while importing. Any other is the
// rows of one tensor, so its elements must have one shape.

#include "frontend/formulas/Indexing.h"
#include "frontend/onnx/Operators.h"

#include "ir/Constants.h"

namespace kerf {
namespace {

/// The position in input `input`, counted from the front. It must be below
/// `end`.
std::optional<int64_t> positionOf(Node &n, size_t input, int64_t length,
                                  int64_t end) {
  Axes given = n.optional(input) ? n.constants(input) : Axes{end - 1};
  int64_t position = given.size() != 1 ? -1
                     : given[0] < 0    ? given[0] + length
                                       : given[0];
  if (position >= 0 && position < end)
    return position;
  n.graph.fail("the position is not within a sequence of {}", length);
  return std::nullopt;
}

/// The list in input 0, if it and the position in input `input` are constant.
std::optional<Tensors> fixedList(Node &n, size_t input) {
  Item list = n.sequence(0);
  if (!n.optional(input) || !list.sequence || list.sequence->empty())
    return list.sequence;
  std::optional<Shape> position = knownIntegers(n[input].value());
  return position && isStatic(*position) ? list.sequence : std::nullopt;
}

/// As `positionOf`, among `rows`.
SymInt rowAt(Node &n, size_t input, Tensor rows, const SymInt &end) {
  SymInt position = n.optional(input)
                        ? fromFront(readSize(n[input]), rows.extent(0))
                        : end - 1;
  n.graph.require(Relation::Ordered, 0, position, "a position in a sequence");
  n.graph.require(Relation::Ordered, position + 1, end,
                  "a position in a sequence");
  return position;
}

Tensor rowsFrom(Tensor rows, const SymInt &first) {
  return slice(rows, 0, first, rows.extent(0) - first);
}

Tensor importAt(Node &n) {
  if (std::optional<Tensors> parts = fixedList(n, 1)) {
    std::optional<int64_t> at =
        positionOf(n, 1, std::ssize(*parts), std::ssize(*parts));
    return at ? (*parts)[*at] : Tensor();
  }
  return take(rowsOf(n.sequence(0)), reshape(n[1], {}), 0);
}

Item importInsert(Node &n) {
  if (std::optional<Tensors> parts = fixedList(n, 2)) {
    if (std::optional<int64_t> at =
            positionOf(n, 2, std::ssize(*parts), std::ssize(*parts) + 1))
      parts->insert(parts->begin() + *at, n[1]);
    return Item::of(*parts);
  }
  Tensor rows = rowsOf(n.sequence(0));
  SymInt at = rowAt(n, 2, rows, rows.extent(0) + 1);
  return Item::ofRows(concat(
      {slice(rows, 0, 0, at), unsqueeze(n[1], 0), rowsFrom(rows, at)}, 0));
}

Item importErase(Node &n) {
  if (std::optional<Tensors> parts = fixedList(n, 1)) {
    if (std::optional<int64_t> at =
            positionOf(n, 1, std::ssize(*parts), std::ssize(*parts)))
      parts->erase(parts->begin() + *at);
    return Item::of(*parts);
  }
  Tensor rows = rowsOf(n.sequence(0));
  SymInt at = rowAt(n, 1, rows, rows.extent(0));
  return Item::ofRows(
      concat({slice(rows, 0, 0, at), rowsFrom(rows, at + 1)}, 0));
}

Tensor importConcat(Node &n) {
  Item list = n.sequence(0);
  bool addsAxis = n.integer("new_axis", 0);
  int64_t axis = n.integer("axis");
  if (list.sequence && list.sequence->empty())
    return n.graph.fail("the sequence is empty");
  if (list.sequence)
    return (addsAxis ? stack : concat)(*list.sequence, axis);
  if (addsAxis)
    return moveAxis(list.rows, 0, axis);
  Shape shape(list.rows.shape().drop_front());
  axis = n.graph.fill(list.rows.elementType(), shape, 0.0).axis(axis);
  if (n.graph.failed())
    return list.rows;
  shape[axis] *= list.rows.extent(0);
  return reshape(moveAxis(list.rows, 0, axis), shape);
}

/// Parts of `share` elements along `axis`, of which there may be any number.
Item splitEvenly(Tensor x, int64_t axis, const SymInt &share, bool keepsAxis) {
  axis = x.axis(axis);
  if (!keepsAxis || x.graph().failed())
    return Item::ofRows(moveAxis(x, axis, 0));
  x.graph().require(Relation::Ordered, 1, share, "a part's length");
  x.graph().require(Relation::Equal, mod(x.extent(axis), share), 0,
                    "a sequence of run-time length, whose parts are equal,");
  Shape shape =
      join(x.shape().take_front(axis), floorDiv(x.extent(axis), share), share,
           x.shape().drop_front(axis + 1));
  return Item::ofRows(moveAxis(reshape(x, shape), axis, 0));
}

Outputs importSplitToSequence(Node &n) {
  constexpr int64_t maxParts = 4096;
  int64_t axis = n.integer("axis", 0);
  bool keepsAxis = n.integer("keepdims", 1) || n.optional(1);
  SymInt extent = n[0].extent(axis), start;
  Shape lengths = n.optional(1) ? n.sizes(1) : Shape{1};
  if (!n.optional(1) || (n[1].rank() == 0 && !n.graph.failed())) {
    SymInt share = lengths.pop_back_val();
    std::optional<int64_t> count = ceilDiv(extent, share).constant();
    if (!count || *count > maxParts || !provablyLess(0, share))
      return splitEvenly(n[0], axis, share, keepsAxis);
    for (int64_t part = 0; part < *count; ++part)
      lengths.push_back(min(share, extent - part * share));
  }
  Tensors parts;
  for (const SymInt &length : lengths) {
    n.graph.require(Relation::Ordered, 0, length, "a part's length");
    parts.push_back(keepsAxis ? slice(n[0], axis, start, length)
                              : pick(n[0], axis, start));
    start += length;
  }
  n.graph.require(Relation::Equal, start, extent, "the sum of the parts");
  return Item::of(parts);
}

} // namespace

Tensor rowsOf(const Item &sequence) {
  if (!sequence.sequence || sequence.sequence->empty())
    return sequence.rows;
  return stack(*sequence.sequence, 0);
}

void addSequenceOperators(OperatorTable &table) {
  table["SequenceEmpty"] = [](Node &n) {
    n.ignore({"dtype"});
    return Item::of({});
  };
  table["SequenceConstruct"] = [](Node &n) { return Item::of(n.inputs()); };
  table["SequenceLength"] = [](Node &n) {
    Item list = n.sequence(0);
    return n.graph.sizes(list.sequence ? SymInt(std::ssize(*list.sequence))
                                       : list.rows.extent(0),
                         {});
  };
  table["SequenceAt"] = importAt;
  table["SequenceInsert"] = importInsert;
  table["SequenceErase"] = importErase;
  table["SplitToSequence"] = importSplitToSequence;
  table["ConcatFromSequence"] = importConcat;

  table["OptionalHasElement"] = [](Node &n) {
    return n.graph.fill(n.graph.ops.getI1Type(), {},
                        !n.items().empty() && n.items()[0].exists());
  };
  table["OptionalGetElement"] = [](Node &n) { return n[0]; };
}

} // namespace kerf
