"""Operators that neither the compiler nor PyTorch can take apart, written in terms of others."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten
TABLE: dict[Any, Callable[..., Any]] = {}


def _rewrites(*targets: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rewrite: Callable[..., Any]) -> Callable[..., Any]:
        TABLE.update(dict.fromkeys(targets, rewrite))
        return rewrite

    return register


@_rewrites(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def _fractional_max_pool(x: Any, taps: Sequence[int], extents: Sequence[int], samples: Any) -> Any:
    rank = len(extents)
    image = x.shape[-rank:]
    planes = x.reshape(-1, math.prod(image))
    # In two dimensions, the first sample is for the width.
    samples = samples.reshape(-1, rank).flip(1) if rank == 2 else samples.reshape(-1, rank)
    pixels = planes.new_zeros(planes.shape[0], 1, 1, dtype=torch.int64)  # [planes, windows, taps]
    for axis, (size, count, width) in enumerate(zip(image, extents, taps, strict=True)):
        step = samples.new_full((), size - width) / max(count - 1, 1)
        window, sample = torch.arange(count, device=x.device), samples[:, axis, None]
        starts = ((window + sample) * step).long() - (sample * step).long()
        starts = torch.where(window == count - 1, size - width, starts)
        under = starts[:, None, :, None, None] + torch.arange(width, device=x.device)
        pixels = (pixels[:, :, None, :, None] * size + under).flatten(3).flatten(1, 2)
    largest, tap = planes.gather(1, pixels.flatten(1)).view(pixels.shape).max(2, keepdim=True)
    shape = (*x.shape[:-rank], *extents)
    return largest.reshape(shape), pixels.gather(2, tap).reshape(shape)


@_rewrites(aten.embedding_renorm.default)
def _embedding_renorm(table: Any, indices: Any, limit: float, order: float) -> Any:
    norms = torch.linalg.vector_norm(table, order, 1, keepdim=True)
    is_used = torch.zeros_like(norms, dtype=torch.bool).index_fill(
        0, indices.flatten().long(), True
    )
    return torch.where(is_used & (norms > limit), table * (limit / (norms + 1e-7)), table)


@_rewrites(aten.segment_reduce.default)
def _segment_reduce(
    x: Any,
    reduce: str,
    *,
    lengths: Any = None,
    indices: Any = None,
    offsets: Any = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Any:
    if indices is not None:
        return NotImplemented
    if offsets is None:
        offsets = functional.pad(lengths.cumsum(-1), (1, 0))
        if not unsafe:
            fits = (lengths >= 0).all() & (offsets[..., -1] == x.shape[axis]).all()
            aten._assert_async.msg(fits, "the lengths must add up to the axis")
    axis, count = axis % x.dim(), offsets.shape[-1] - 1
    later = (1,) * (x.dim() - axis - 1)
    position = torch.arange(x.shape[axis], device=x.device).expand(x.shape[: axis + 1]).contiguous()
    # The first and the last segment here hold what is outside the given ones.
    segment = torch.searchsorted(offsets.long().contiguous(), position, right=True)
    identity = {"max": -math.inf, "min": math.inf, "prod": 1}.get(reduce, 0)
    totals = x.new_full(
        (*x.shape[:axis], count + 2, *x.shape[axis + 1 :]), identity if initial is None else initial
    )
    how = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    totals = totals.scatter_reduce(
        axis, segment.view(*segment.shape, *later).expand(x.shape), x, how
    ).narrow(axis, 1, count)
    if reduce != "mean":
        return totals.clone(memory_format=torch.contiguous_format)
    counts = offsets.diff().view(*offsets.shape[:-1], count, *later)
    return totals / (counts if initial is None else counts.clamp(min=1))


@_rewrites(aten._histogramdd_from_bin_tensors.default)
def _histogram_between(
    x: Any, edges: Sequence[Any], *, weight: Any = None, density: bool = False
) -> Any:
    points = x.reshape(math.prod(x.shape[:-1]), len(edges))
    weights = points.new_ones(len(points)) if weight is None else weight.flatten()
    bins, volumes = torch.zeros_like(weights, dtype=torch.int64), x.new_ones(())
    for values, own in zip(points.unbind(1), edges, strict=True):
        count = len(own) - 1
        weights = torch.where((values >= own[0]) & (values <= own[-1]), weights, 0)
        bins = bins * count + (torch.searchsorted(own, values.contiguous(), right=True) - 1).clamp(
            0, count - 1
        )
        volumes = volumes[..., None] * own.diff()
    totals = x.new_zeros(volumes.numel()).index_add(0, bins, weights).view(volumes.shape)
    return totals / totals.sum() / volumes if density else totals


@_rewrites(aten._histogramdd_bin_edges.default)
def _histogram_edges(
    x: Any, counts: Sequence[int], *, range: Sequence[float] | None = None, **_: Any
) -> Any:
    edges = []
    for axis, count in enumerate(counts):
        if range is None and x.numel() > 0:
            low, high = x[..., axis].min(), x[..., axis].max()
            aten._assert_async.msg((high - low).isfinite(), "the range must be finite")
        else:
            low, high = (
                x.new_full((), end) for end in (range[2 * axis :][:2] if range else (0, 1))
            )
        margin = (low == high) * 0.5
        edges.append(
            torch.linspace(low - margin, high + margin, count + 1, dtype=x.dtype, device=x.device)
        )
    return edges


@_rewrites(aten._histogramdd_from_bin_cts.default)
def _histogram_of_counts(
    x: Any, counts: Sequence[int], *, range: Any = None, **options: Any
) -> Any:
    return _histogram_between(x, _histogram_edges(x, counts, range=range), **options)


@_rewrites(aten.histogram.bins_tensor, aten.histogram.bin_ct)
def _histogram(x: Any, bins: Any = 100, *, range: Any = None, **options: Any) -> Any:
    points = x.reshape(-1, 1)
    edges = (
        _histogram_edges(points, [bins], range=range) if isinstance(bins, int) else [bins.clone()]
    )
    return _histogram_between(points, edges, **options), edges[0]


@_rewrites(aten._native_multi_head_attention.default)
def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    gives_weights: bool = True,
    averages: bool = True,
    mask_kind: int | None = None,
) -> Any:
    """What nn.MultiheadAttention calls in inference. Its mask hides a key wherever it is not 0."""
    if query.is_nested:
        return NotImplemented
    query, key, value = (
        functional.linear(x, w, b).unflatten(2, (heads, -1)).transpose(1, 2)
        for x, w, b in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = query @ key.transpose(2, 3) / math.sqrt(width // heads)
    if mask is not None:
        is_padding = mask_kind == 1 and mask.dim() == 2
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask) != 0, -math.inf)
    weights = scores.softmax(3)
    y = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (weights.mean(1) if averages else weights) if gives_weights else y.new_empty(0)


@_rewrites(aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(
    x: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    uses_gelu: bool,
    norms_first: bool,
    epsilon: float,
    *rest: Any,
) -> Any:
    """What nn.TransformerEncoderLayer calls in inference."""
    if x.is_nested:
        return NotImplemented
    first_norm, second_norm, up, down = (rest[i : i + 2] for i in range(0, 8, 2))
    mask, mask_kind = (*rest[8:], None, None)[:2]

    def attend(x: Any) -> Any:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _multi_head_attention(
            x, x, x, width, heads, *weights, mask, False, False, mask_kind
        )[0]

    def expand(x: Any) -> Any:
        return functional.linear(
            (functional.gelu if uses_gelu else torch.relu)(functional.linear(x, *up)), *down
        )

    for block, (scale, shift) in ((attend, first_norm), (expand, second_norm)):
        if norms_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, epsilon)
    return x


def _area_along(x: Any, axis: int, count: int, step: float, shrinks_both: bool) -> Any:
    """Each result covers `step` source elements. Unless both axes shrink, it takes just two."""
    size = x.shape[axis]
    start = torch.arange(count, dtype=torch.float64, device=x.device)[:, None] * step
    pixels = start.floor() + torch.arange(
        math.ceil(step) + 1 if shrinks_both else 2, device=x.device
    )
    if shrinks_both:
        end = (start + step).clamp(max=size)
        shares = torch.minimum(pixels + 1, end) - torch.maximum(pixels, start)
        weights = torch.where(shares > 1e-3, shares / (end - start), 0)  # OpenCV drops slivers.
    else:
        second = ((start + step - pixels[:, 1:]) / step).clamp(min=0).frac()
        weights = torch.cat([1 - second, second], 1)
    terms = x.movedim(axis, -1)[..., pixels.long().clamp(max=size - 1)] * weights.to(x.dtype)
    return torch.where(weights != 0, terms, 0).sum(-1).movedim(-1, axis)


def _resize_by_area(x: Any, extents: Sequence[int], *factors: float | None) -> Any:
    if not x.is_floating_point() or not all(isinstance(n, int) for n in (*x.shape[2:], *extents)):
        return NotImplemented
    given = (*factors, None, None)
    steps = [
        1 / (factor or to / size)
        for size, to, factor in zip(x.shape[2:], extents, given, strict=False)
    ]
    layout = torch._prims_common.suggest_memory_format(x)
    for axis, (count, step) in enumerate(zip(extents, steps, strict=True), 2):
        x = _area_along(x, axis, count, step, min(steps) >= 1)
    return x.contiguous(memory_format=layout)


if hasattr(aten, "_upsample_inter_area2d"):  # Only recent versions have it.
    TABLE[aten._upsample_inter_area2d.default] = _resize_by_area
