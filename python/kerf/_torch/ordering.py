"""Moves to the end of a backward pass each weight's gradient that is larger than its operands.

A network's last layers have large weights and small activations. Their gradients would come first,
while nearly all that was saved is still held.
"""

import operator
from typing import Any

import torch

from kerf._torch.archive import value_of
from kerf._torch.layouts import hinted_size
from kerf._torch.partition import is_view

aten = torch.ops.aten
# Of `convolution_backward`: the argument that asks for results, and the filter's result.
_WANTED, _FILTER = 10, 1


def _is_worth_deferring(gradient: Any, product: Any) -> bool:
    operands = sum(hinted_size(value_of(x)) for x in product.args[:2])
    return bool(hinted_size(value_of(gradient)) > 2 * operands)


def _keep_only(conv: Any, results: set[int]) -> None:
    conv.update_arg(_WANTED, [i in results for i in range(3)])
    conv.meta["val"] = tuple(y if i in results else None for i, y in enumerate(value_of(conv)))


def _split_off(gradient: Any) -> Any:
    """Gives a filter's `gradient` a node of its own."""
    shared = gradient.args[0]
    with shared.graph.inserting_after(shared):
        own = shared.graph.node_copy(shared)
    gradient.update_arg(0, own)
    _keep_only(own, {_FILTER})
    _keep_only(shared, {user.args[1] for user in shared.users})
    return own


def defer_large_gradients(module: Any) -> None:
    output = module.graph.output_node()
    for node in output.all_input_nodes:
        steps = [node]
        while len(node.users) == 1 and (is_view(node) or node.target is aten._to_copy.default):
            steps.insert(0, node := node.args[0])
        if len(node.users) > 1:
            continue
        if node.target is operator.getitem and node.args[1] == _FILTER:
            conv = node.args[0]
            if conv.target is aten.convolution_backward.default and _is_worth_deferring(node, conv):
                for step in (_split_off(node), *steps):
                    output.prepend(step)
        elif node.target is aten.mm.default and _is_worth_deferring(node, node):
            for step in steps:
                output.prepend(step)
    module.graph.eliminate_dead_code()
    module.recompile()
