// Sequences and optionals. They exist only while importing: a sequence is a
// list of tensors, whose length and positions must be constant.

#include "frontend/Operators.h"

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
      return n.graph.fail(
          "the number of parts must be constant, and at most {}", maxParts);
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

void addSequenceOperators(OperatorTable &table) {
  table["SequenceEmpty"] = [](Node &n) {
    n.ignore({"dtype"});
    return Item::of({});
  };
  table["SequenceConstruct"] = [](Node &n) { return Item::of(n.inputs()); };
  table["SequenceLength"] = [](Node &n) {
    return n.graph.sizes(SymInt(std::ssize(n.sequence(0))), {});
  };
  table["SequenceAt"] = [](Node &n) {
    Tensors parts = n.sequence(0);
    std::optional<int64_t> at =
        positionOf(n, 1, std::ssize(parts), std::ssize(parts));
    return at ? parts[*at] : Tensor();
  };
  table["SequenceInsert"] = [](Node &n) {
    Tensors parts = n.sequence(0);
    if (std::optional<int64_t> at =
            positionOf(n, 2, std::ssize(parts), std::ssize(parts) + 1))
      parts.insert(parts.begin() + *at, n[1]);
    return Item::of(parts);
  };
  table["SequenceErase"] = [](Node &n) {
    Tensors parts = n.sequence(0);
    if (std::optional<int64_t> at =
            positionOf(n, 1, std::ssize(parts), std::ssize(parts)))
      parts.erase(parts.begin() + *at);
    return Item::of(parts);
  };
  table["SplitToSequence"] = importSplitToSequence;
  table["ConcatFromSequence"] = [](Node &n) {
    Tensors parts = n.sequence(0);
    if (parts.empty())
      return n.graph.fail("the sequence is empty");
    return (n.integer("new_axis", 0) ? stack : concat)(parts,
                                                       n.integer("axis"));
  };

  table["OptionalHasElement"] = [](Node &n) {
    return n.graph.fill(n.graph.ops.getI1Type(), {},
                        !n.items().empty() && n.items()[0].exists());
  };
  table["OptionalGetElement"] = [](Node &n) { return n[0]; };
}

} // namespace kerf
