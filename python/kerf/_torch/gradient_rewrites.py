"""Gradients that neither the compiler nor PyTorch can take apart, written in terms of others."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten
_SUM, _MEAN = 0, 1


def _replication_pad_backward(gradient: Any, x: Any, padding: Sequence[int]) -> Any:
    for axis, before in enumerate(padding[::2], 1):
        size = x.shape[-axis]
        sources = (torch.arange(gradient.shape[-axis]) - before).clamp(0, size - 1)
        shape = list(gradient.shape)
        shape[-axis] = size
        gradient = gradient.new_zeros(shape).index_add(-axis, sources, gradient)
    return gradient


def _masked_scatter_backward(gradient: Any, mask: Any, shape: Sequence[int]) -> Any:
    size, mask = math.prod(shape), mask.expand_as(gradient).flatten()
    sources = torch.where(mask, mask.cumsum(0) - 1, size)
    totals = gradient.new_zeros(size + 1).index_add(0, sources, gradient.flatten())
    return totals[:size].clone().view(shape)


def _bags_of(indices: Any, offsets: Any, bags: int, padding: int) -> Any:
    """The bag of each index. What is in none goes to a spare one."""
    positions = torch.arange(indices.shape[0], dtype=offsets.dtype)
    found = torch.searchsorted(offsets.contiguous(), positions, right=True) - 1
    return torch.where(indices == padding, bags, found)


def _embedding_bag_backward(
    gradient: Any,
    indices: Any,
    offsets: Any,
    _bags: Any,
    _sizes: Any,
    _winners: Any,
    rows: int,
    by_frequency: bool,
    mode: int,
    is_sparse: bool,
    weights: Any,
    padding: int = -1,
) -> Any:
    if by_frequency or is_sparse or mode not in (_SUM, _MEAN):
        return NotImplemented
    bag = _bags_of(indices, offsets, gradient.shape[0], padding)
    gradient = functional.pad(gradient, (0, 0, 0, 1))
    if mode == _MEAN:
        sizes = bag.new_zeros(gradient.shape[0]).index_add(0, bag, torch.ones_like(bag))
        gradient = gradient / sizes.clamp(min=1)[:, None]
    terms = gradient[bag] if weights is None else gradient[bag] * weights[:, None]
    return gradient.new_zeros(rows, gradient.shape[1]).index_add(0, indices, terms)


def _bag_weights_backward(
    gradient: Any, table: Any, indices: Any, offsets: Any, _bags: Any, _mode: int, padding: int = -1
) -> Any:
    bag = _bags_of(indices, offsets, gradient.shape[0], padding)
    return (functional.pad(gradient, (0, 0, 0, 1))[bag] * table[indices]).sum(1)


def affine_grid_backward(gradient: Any, shape: Sequence[int], align_corners: bool) -> Any:
    """PyTorch's own cannot be traced with a batch of any size."""
    rank = len(shape) - 2
    identity = torch.eye(rank, rank + 1, dtype=gradient.dtype, device=gradient.device)
    points = aten.affine_grid_generator(identity[None], [1, 1, *shape[2:]], align_corners)
    return gradient.flatten(1, rank).mT @ functional.pad(points.view(-1, rank), (0, 1), value=1)


TABLE: dict[Any, Callable[..., Any]] = {
    **{
        getattr(aten, f"replication_pad{rank}d_backward").default: _replication_pad_backward
        for rank in (1, 2, 3)
    },
    aten.masked_scatter_backward.default: _masked_scatter_backward,
    aten._embedding_bag_backward.default: _embedding_bag_backward,
    aten._embedding_bag_per_sample_weights_backward.default: _bag_weights_backward,
    aten.log_sigmoid_backward.default: lambda gradient, x, _: gradient * torch.sigmoid(-x),
    aten._efficientzerotensor.default: torch.zeros,
}
