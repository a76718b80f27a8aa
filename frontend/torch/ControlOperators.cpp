// Branches, loops, asserts, and numbers that are read from tensors.

#include "frontend/torch/Scope.h"

namespace kerf::torch {
namespace {

std::vector<Item> listAt(Node &n, int position) {
  return n.item(position).list.value_or(std::vector<Item>());
}

/// A branch or a loop passes numbers on as tensors.
Tensors tensorsOf(Node &n, ArrayRef<Item> items) {
  Tensors tensors;
  for (const Item &item : items) {
    bool isWhole = item.number && !item.number->isReal();
    tensors.push_back(
        item.tensor ? item.tensor
        : isWhole ? n.graph.sizes(item.number->value, {})
                  : n.graph.fail("only tensors and integers can be passed on"));
  }
  return tensors;
}

/// Calls the graph at `position`, which may change none of its arguments.
Tensors callOn(Node &n, int position, ArrayRef<Tensor> tensors,
               ArrayRef<Item> others) {
  std::vector<Item> arguments(tensors.begin(), tensors.end());
  for (const Item &other : others)
    arguments.push_back(other.tensor ? Item(other.tensor) : other);
  return tensorsOf(n, n.scope.call(n.item(position), arguments));
}

SymInt truthOf(Node &n, ArrayRef<Tensor> scalar) {
  if (scalar.size() != 1)
    n.graph.fail("a condition must be one value");
  return n.graph.failed() ? 0 : readSize(notEqual(scalar[0], 0), 0, 1);
}

Outputs importCond(Node &n) {
  auto side = [&](int position) {
    return callOn(n, position, {}, listAt(n, 3));
  };
  n.ignore({1, 2, 3}); // A constant condition leaves one side unread.
  return branch(
      n.graph, truthOf(n, tensorsOf(n, n.item(0))), [&] { return side(1); },
      [&] { return side(2); });
}

/// The condition is asked before the first step, and after each.
Outputs importWhile(Node &n) {
  Tensors initial = tensorsOf(n, listAt(n, 2));
  std::vector<Item> others = listAt(n, 3);
  SymInt starts = truthOf(n, callOn(n, 0, initial, others));
  return loop(n.graph, starts * maxLateSize, initial,
              [&](const SymInt &, const Tensors &state) {
                Tensors next = callOn(n, 1, state, others);
                return Iteration{
                    next, {}, truthOf(n, callOn(n, 0, next, others))};
              });
}

/// A step for each slice of `sequences`. The graph gives the next state, and
/// then what is to be stacked.
Outputs loopOver(Node &n, const Tensors &initial, const Tensors &sequences,
                 ArrayRef<Item> others) {
  if (sequences.empty())
    return n.graph.fail("there is nothing to loop over");
  SymInt length = sequences[0].extent(0);
  return loop(
      n.graph, length, initial, [&](const SymInt &step, Tensors arguments) {
        for (Tensor sequence : sequences)
          arguments.push_back(pick(withExtent(sequence, 0, length), 0, step));
        Tensors results = callOn(n, 0, arguments, others);
        return Iteration{Tensors(ArrayRef(results).take_front(initial.size())),
                         Tensors(ArrayRef(results).drop_front(
                             std::min(initial.size(), results.size())))};
      });
}

/// The declared types within it show what autocast did, and gradients do not
/// matter. Its arguments follow it.
Outputs importRegion(Node &n) {
  ArrayRef<Item> items =
      n.items().drop_until([](const Item &item) { return item.subgraph; });
  return items.empty() ? n.graph.fail("it has no graph")
                       : n.scope.call(items.front(), items.drop_front());
}

Item importItem(Node &n) {
  Tensor scalar = reshape(n.tensor(0), {});
  if (scalar.elementType().isFloat())
    return Number::real(scalar);
  return scalar.elementType().isInteger(1)
             ? Number::truth(readSize(scalar, 0, 1))
             : Number::integer(readSize(scalar));
}

std::string messageOf(Node &n) {
  constexpr size_t lengthShown = 200;
  return formatText(
      "the assertion \"{}\"",
      n.item("assert_msg").text.value_or("").take_front(lengthShown));
}

} // namespace

void addControlOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("higher_order::cond", importCond);
  table.add("higher_order::while_loop", importWhile);
  table.add("higher_order::scan", [](Node &n) {
    return loopOver(n, tensorsOf(n, listAt(n, 1)), tensorsOf(n, listAt(n, 2)),
                    listAt(n, 3));
  });
  table.add("higher_order::map_impl", [](Node &n) {
    return loopOver(n, {}, tensorsOf(n, listAt(n, 1)), listAt(n, 2));
  });
  for (OperatorTable *each : {&tables.fresh, &tables.complex})
    each->add("higher_order::wrap_with_set_grad_enabled "
              "higher_order::wrap_with_autocast",
              importRegion);

  table.add("item _local_scalar_dense", importItem);
  table.add("_assert_async", [](Node &n) {
    n.check(notEqual(n.tensor(0), 0), messageOf(n));
    return Outputs();
  });
  table.add("_assert_scalar", [](Node &n) {
    require(n.graph, n.item(0).number.value_or(Number()), messageOf(n));
    return Outputs();
  });
  table.add("sym_constrain_range sym_constrain_range_for_size", [](Node &n) {
    SymInt size = n.size(0);
    n.graph.require(Relation::Ordered, n.size("min", size), size,
                    "a constraint");
    n.graph.require(Relation::Ordered, size, n.size("max", size),
                    "a constraint");
    return Outputs();
  });
  // Types are checked at each node.
  for (OperatorTable *each : {&tables.fresh, &tables.complex})
    each->add("_assert_tensor_metadata", [](Node &n) {
      n.ignoreOthers();
      return Outputs();
    });
}

} // namespace kerf::torch
