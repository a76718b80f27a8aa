"""Has a graph that needs gradients, or is on a GPU, use Kerf's own dropout and attention."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch

from kerf._torch import gradient_rewrites, operators
from kerf._torch.whole_operators import replaced_kernels

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_ATTENTION = aten.scaled_dot_product_attention.default


def _is_proper(probability: Any) -> bool:
    return isinstance(probability, float) and 0 < probability < 1


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    if not isinstance(p, int | float):
        return NotImplemented
    if train is False or p in (0, 1):
        keeps = train is False or p == 0
        return x * int(keeps), torch.full_like(x, keeps, dtype=torch.bool)
    kept = operators.draw_mask(x.shape, 1 - p)
    return x * kept * (1 / (1 - p)), kept


def _bernoulli(x: Any, p: float = 0.5, *, generator: Any = None) -> Any:
    if generator is not None or not _is_proper(p):
        return NotImplemented
    return aten.copy(x, operators.draw_mask(x.shape, p))


def _flash_attention_backward(
    gradient: Any,
    query: Any,
    key: Any,
    value: Any,
    _out: Any,
    _logsumexp: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    """PyTorch's kernel gives its results with the heads inside the length."""
    scoring = (attn_mask, None, dropout_p, is_causal, scale)
    return tuple(
        x.transpose(1, 2).contiguous().transpose(1, 2)
        for x in operators.attention_backward(gradient, query, key, value, *scoring)
    )


RANDOM: dict[Any, Callable[..., Any]] = {
    aten.native_dropout.default: _dropout,
    aten.bernoulli.p: _bernoulli,
}
TABLE = {
    **RANDOM,
    **gradient_rewrites.TABLE,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _flash_attention_backward,
}


def _attention(
    trains: bool,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """With dropout, PyTorch would write out the scores on a CPU, and save them three times.

    On a GPU it would pick among operators of its own kernels.
    """
    fits = (
        (_is_proper(dropout_p) and query.is_cpu if trains else dropout_p == 0)
        and query.dim() == key.dim() == value.dim() == 4
        and key.shape == value.shape
        and query.dtype == key.dtype == value.dtype
        and all(query.shape[axis] == key.shape[axis] for axis in (0, 3))
        and (enable_gqa or query.shape[1] == key.shape[1])
        and (attn_mask is None or not (attn_mask.requires_grad or is_causal))
    )
    if not fits:
        given = (query, key, value, attn_mask, dropout_p, is_causal)
        return _ATTENTION._op_dk(_COMPOSITE, *given, scale=scale, enable_gqa=enable_gqa)
    kept = operators.draw_mask([*query.shape[:3], key.shape[2]], 1 - dropout_p) if trains else None
    return operators.attention(query, key, value, attn_mask, kept, dropout_p, is_causal, scale)


def own_composites(trains: bool) -> AbstractContextManager[None]:
    """PyTorch takes these apart before a table of rewrites would see them."""
    kernels: dict[Any, Callable[..., Any]] = {
        _ATTENTION: partial(_attention, trains),
        aten.affine_grid_generator_backward.default: gradient_rewrites.affine_grid_backward,
    }
    return replaced_kernels({(target, _COMPOSITE): kernel for target, kernel in kernels.items()})
