"""Rewrites the operators that the compiler lacks in terms of those that it has."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils import _pytree as pytree

from kerf import _native
from kerf._torch import optimizers, rare_operators, strides, training_rewrites
from kerf._torch.archive import operator_name, value_of
from kerf._torch.devices import CPU

Table = dict[Any, Callable[..., Any]]
aten = torch.ops.aten

# PyTorch has rewrites for these too, but does not apply them by default.
_BEYOND_CORE = [
    aten._batch_norm_with_update_functional,
    aten.dist,
    aten.tril_indices,
    aten.triu_indices,
]


def tensors_of(node: Any) -> list[Any]:
    """Those that it takes and gives."""
    values = pytree.tree_leaves([value_of(n) for n in (node, *node.all_input_nodes)])
    return [value for value in values if isinstance(value, torch.Tensor)]


def has_entry(node: Any) -> bool:
    """Whether the compiler knows the node's operator. It may still refuse its arguments."""
    if node.op != "call_function" or node.target is operator.getitem:
        return True
    return _native.has_torch_operator(
        operator_name(node.target), any(x.is_complex() for x in tensors_of(node))
    )


def _is_wanted(target: Any) -> bool:
    # A rewrite would draw other random numbers than PyTorch does.
    is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    return not is_random and not _native.has_torch_operator(operator_name(target), False)


def _completed(defaults: Table) -> Table:
    table = {**defaults, **torch._decomp.get_decompositions(_BEYOND_CORE)}
    return {
        target: rewrite for target, rewrite in table.items() if _is_wanted(target)
    } | rare_operators.TABLE


def _where_kerf_runs(rewrite: Callable[..., Any], device: Any) -> Callable[..., Any]:
    """What is left to PyTorch anyway is best left whole."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        for x in pytree.tree_leaves((args, kwargs)):
            if isinstance(x, torch.Tensor) and (
                x.is_complex() or x.device not in (CPU, device) or x.layout != torch.strided
            ):
                return NotImplemented
        return rewrite(*args, **kwargs)

    return guarded


@cache
def for_backend(trains: bool, device: Any) -> Table:
    table = _completed(torch._decomp.core_aten_decompositions()) | strides.TABLE
    table |= optimizers.TABLE | (training_rewrites.TABLE if trains else {})
    return {target: _where_kerf_runs(rewrite, device) for target, rewrite in table.items()}


def for_programs() -> Table:
    return _completed(torch.export.default_decompositions().materialize())
