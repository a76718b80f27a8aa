"""Mends the graph that TorchDynamo makes of an optimiser's step, before AOTAutograd sees it."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

aten = torch.ops.aten

# For each operator that scales its second operand by a number: that argument.
_SCALED = {
    target: key
    for name, key in (
        ("add", "alpha"),
        ("sub", "alpha"),
        ("addcmul", "value"),
        ("addcdiv", "value"),
    )
    for target in (name, f"{name}_", getattr(torch, f"_foreach_{name}_"))
}


def _is_symbolic(argument: Any) -> bool:
    value = getattr(argument, "meta", {}).get("example_value")
    return isinstance(value, torch.SymFloat | torch.Tensor)


def _is_tensor(argument: Any) -> bool:
    return isinstance(getattr(argument, "meta", {}).get("example_value"), torch.Tensor)


def _is(node: Any, target: Any) -> bool:
    return getattr(node, "target", None) == target and not node.kwargs and len(node.users) == 1


def _multiply_by_rate(graph: Any, node: Any) -> None:
    """PyTorch passes a changing number as a tensor only to plain arithmetic. Anywhere else, it
    would trace the graph again for each new learning rate."""
    key = _SCALED.get(node.target)
    operands = pytree.tree_leaves(node.args[1:2])
    if _is_symbolic(rate := node.kwargs.get(key)) and operands and all(map(_is_tensor, operands)):
        scaled = torch.fx.map_arg(node.args[1], lambda x: graph.call_function(torch.mul, (x, rate)))
        node.update_arg(1, scaled)
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != key}
    elif str(node.target) == "prims.fma.default" and any(map(_is_symbolic, node.args)):
        product = graph.call_function(operator.mul, node.args[:2])
        node.target, node.args = operator.add, (node.args[2], product)


def _keep_rate_out_of_divisor(graph: Any, node: Any) -> None:
    """Under a compiler, Adam adds `m / (r / (c * s) + eps / s)`, where s has the learning rate.

    A warm-up starts that at 0, and wherever a gradient is 0 too, the weight would become NaN. This
    makes it `m * s / (r / c + eps)`, as eager PyTorch has it.
    """
    if node.target != "addcdiv_" or node.kwargs or not _is(divisor := node.args[2], "add_"):
        return
    quotient, offset = divisor.args
    if not (_is(quotient, operator.truediv) and _is(offset, operator.truediv)):
        return
    product, (epsilon, rate) = quotient.args[1], offset.args
    if _is(product, operator.mul) and product.args[1] is rate:
        quotient.update_arg(1, product.args[0])
        divisor.update_arg(1, epsilon)
        node.update_arg(1, graph.call_function(operator.mul, (node.args[1], rate)))


def mend(module: Any) -> None:
    for node in list(module.graph.nodes):
        with module.graph.inserting_before(node):
            _multiply_by_rate(module.graph, node)
            _keep_rate_out_of_divisor(module.graph, node)
    module.recompile()


def _for_each(function: Callable[..., Any], tensors: Any, *others: Any, **options: Any) -> Any:
    def nth(argument: Any, position: int) -> Any:
        return argument[position] if isinstance(argument, list | tuple) else argument

    count = len(tensors if isinstance(tensors, list | tuple) else others[0])
    return [function(*(nth(x, i) for x in (tensors, *others)), **options) for i in range(count)]


def _scaled(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, a, b, value=1: function(x, a, b, value=value)


def _norm(x: Any, order: float = 2, dtype: Any = None) -> Any:
    return torch.linalg.vector_norm(x, order, dtype=dtype)


_SAME_NAME = "abs add sub mul div neg sqrt rsqrt reciprocal pow lerp sign"
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "addcmul": _scaled(torch.addcmul),
    "addcdiv": _scaled(torch.addcdiv),
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": _norm,
}
# With `foreach=True`, each operator takes lists. One at a time, they fuse.
TABLE: dict[Any, Callable[..., Any]] = {
    getattr(packet, overload): partial(_for_each, function)
    for name, function in _ELEMENTWISE.items()
    for packet in [getattr(aten, f"_foreach_{name}")]
    for overload in packet.overloads()
    if "out" not in overload and not (overload == "Tensor" and name.startswith("addc"))
}
