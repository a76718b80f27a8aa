"""Rewrites of operators whose kernels give other strides than PyTorch traces for them.

A library's results have the traced strides, so each rewrite makes those the kernel's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

aten = torch.ops.aten


def _unique(x: Any, dim: int, *flags: bool, **named_flags: bool) -> Any:
    if dim == 0:
        return NotImplemented
    slices, *others = aten.unique_dim(x.movedim(dim, 0), 0, *flags, **named_flags)
    return slices.movedim(0, dim), *others


def _unique_runs(
    x: Any, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    if not dim:
        return NotImplemented
    slices, *others = aten.unique_consecutive(x.movedim(dim, 0), return_inverse, return_counts, 0)
    return slices.movedim(0, dim), *others


def _keeping_layout(operator: Any, x: Any, *arguments: Any) -> Any:
    layout = torch._prims_common.suggest_memory_format(x)
    if layout == torch.contiguous_format or x.is_contiguous():
        return NotImplemented
    return operator(x.contiguous(), *arguments).contiguous(memory_format=layout)


def _channel_shuffle(x: Any, groups: int) -> Any:
    return _keeping_layout(aten.channel_shuffle, x, groups)


def _roll(x: Any, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    return _keeping_layout(aten.roll, x, shifts, dims) if dims else NotImplemented


def _log_sigmoid(x: Any) -> Any:
    return NotImplemented if x.is_contiguous() else aten.log_sigmoid_forward(x.contiguous())


TABLE: dict[Any, Callable[..., Any]] = {
    aten.channel_shuffle.default: _channel_shuffle,
    aten.log_sigmoid_forward.default: _log_sigmoid,
    aten.roll.default: _roll,
    aten.unique_consecutive.default: _unique_runs,
    aten.unique_dim.default: _unique,
}
