"""The operators that Kerf adds to PyTorch's, for training.

The compiler has an entry for each. What is written here says what they mean, and runs if a call is
left to PyTorch.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

_library = torch.library.Library("kerf", "DEF")
_SCORING = "Tensor? attn_mask, Tensor? kept, float dropout_p, bool is_causal, float? scale"
_MASK_BITS = 24


def _define(schema: str, meaning: Any, shapes: Any) -> Any:
    name = _library.define(schema)
    _library.impl(name, meaning, "CompositeExplicitAutograd")
    torch.library.register_fake(f"kerf::{name}", shapes, lib=_library)
    return getattr(torch.ops.kerf, name).default


def _random_mask(key: Any, size: Sequence[int], probability: float) -> Any:
    """The steps of frontend/formulas/Random.cpp, on 32 bits of int64."""
    first, second = key.tolist()
    x = torch.arange(math.prod(size)).view(size)
    for salt, shift, factor in (
        (first, 16, 0x21F0AAAD),
        (second, 15, 0x735A2D97),
        (first, 15, 0x2C1B3C6D),
    ):
        x = (x + salt) & 0xFFFFFFFF
        x = ((x ^ (x >> shift)) * factor) & 0xFFFFFFFF
    return (x >> (32 - _MASK_BITS)) < math.floor(probability * 2**_MASK_BITS)


random_mask = _define(
    "random_mask(Tensor key, SymInt[] size, float probability) -> Tensor",
    _random_mask,
    lambda key, size, _: key.new_empty(size, dtype=torch.bool),
)


def draw_mask(size: Sequence[Any], probability: float) -> Any:
    """PyTorch's generator draws only the key, from which the mask can be computed again."""
    key = torch.randint(-(2**31), 2**31, [2], dtype=torch.int32, device="cpu")
    return random_mask(key, size, probability)


class _Weights:
    """The steps of an attention up to its weights, in f32 or wider."""

    def __init__(self, query: Any, key: Any, value: Any, *scoring: Any) -> None:
        mask, kept, dropout, is_causal, scale = scoring
        self.type = torch.promote_types(query.dtype, torch.float32)
        self.sharers = query.shape[1] // key.shape[1]
        self.key, self.value = (
            x.to(self.type).repeat_interleave(self.sharers, 1) for x in (key, value)
        )
        self.scale = query.shape[-1] ** -0.5 if scale is None else scale
        self.query = query.to(self.type) * self.scale
        scores = self.query @ self.key.mT
        if is_causal:
            scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(), -math.inf)
        if mask is not None:
            scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        self.plain = torch.ops.aten._safe_softmax(scores, -1)
        self.survivors = self.plain if kept is None else self.plain * kept / (1 - dropout)


def _attention(query: Any, *others: Any) -> Any:
    weights = _Weights(query, *others)
    return (weights.survivors @ weights.value).to(query.dtype)


def _attention_backward(gradient: Any, query: Any, *others: Any) -> tuple[Any, ...]:
    weights = _Weights(query, *others)
    gradient = gradient.to(weights.type)
    terms = weights.survivors * (gradient @ weights.value.mT)
    of_scores = terms - weights.plain * terms.sum(-1, keepdim=True)
    shared = (of_scores.mT @ weights.query, weights.survivors.mT @ gradient)
    results = (
        of_scores @ weights.key * weights.scale,
        *(x.unflatten(1, (-1, weights.sharers)).sum(2) for x in shared),
    )
    return tuple(x.to(query.dtype).contiguous() for x in results)


attention = _define(
    f"attention(Tensor query, Tensor key, Tensor value, {_SCORING}) -> Tensor",
    _attention,
    lambda query, *_: query.new_empty(query.shape),
)
attention_backward = _define(
    f"attention_backward(Tensor gradient, Tensor query, Tensor key, Tensor value, {_SCORING})"
    " -> (Tensor, Tensor, Tensor)",
    _attention_backward,
    lambda _, *operands: tuple(x.new_empty(x.shape) for x in operands[:3]),
)


def _save_operands(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.options = inputs[5:]


def _differentiate(ctx: Any, gradient: Any) -> tuple[Any, ...]:
    return *attention_backward(gradient, *ctx.saved_tensors, *ctx.options), *[None] * 5


torch.library.register_autograd(
    attention, _differentiate, setup_context=_save_operands, lib=_library
)
