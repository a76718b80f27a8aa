"""Operators that PyTorch's exporter would translate to a graph with other results."""

from typing import Any

import torch
from onnxscript import opset20 as op
from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """A query that sees no key gives zeros. The exporter's gives the values' mean, or NaN."""
    attended = aten_scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )
    if attn_mask is None:
        return attended
    is_added = attn_mask.dtype.is_floating_point()
    seen = op.Not(op.IsInf(attn_mask, detect_positive=0)) if is_added else attn_mask
    sees_any = op.ReduceMax(seen, [-1])
    return op.Where(sees_any, attended, op.CastLike(0.0, query))


TRANSLATIONS = {torch.ops.aten.scaled_dot_product_attention.default: _attention}
