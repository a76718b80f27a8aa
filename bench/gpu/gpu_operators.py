"""Small models for the generators that ResNet and BERT do not reach.

Each has a module, which is the reference, and the same in ONNX's syntax, as no trace gives these
operators.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

Module: Any = nn.Module  # The type checker does not look into PyTorch.
HEADER = '<ir_version: 10, opset_import: ["": 23]>\n'


def whole_numbers(low: int, high: int, *shape: int) -> Any:
    return torch.randint(low, high, shape).float()


class Attender(Module):  # type: ignore[misc]
    """Several heads of queries may share each head of keys."""

    def __init__(self, is_causal: bool) -> None:
        super().__init__()
        self.is_causal = is_causal

    def forward(self, query: Any, key: Any, value: Any) -> Any:
        return functional.scaled_dot_product_attention(
            query, key, value, is_causal=self.is_causal, enable_gqa=True
        )


def attender_text(is_causal: bool, heads: int, key_heads: int, depth: int) -> str:
    keys = f"float16[1, {key_heads}, keys, {depth}]"
    return f"""{HEADER}attender (float16[1, {heads}, queries, {depth}] input0, {keys} input1,
        {keys} input2) => (float16[] y) {{
        y = Attention<is_causal = {int(is_causal)}>(input0, input1, input2)
    }}"""


def attended(heads: int, key_heads: int, depth: int, queries: int, keys: int) -> tuple[Any, ...]:
    query = 2 * torch.randn(1, heads, queries, depth).half()
    return query, *(torch.randn(1, key_heads, keys, depth).half() for _ in range(2))


class Bytes(Module):  # type: ignore[misc]
    """Unsigned by signed in a conv, and then signed by signed in a product. f32 holds the sums."""

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Parameter(whole_numbers(-128, 128, 40, 32, 3, 3))
        self.matrix = nn.Parameter(whole_numbers(-128, 128, 40, 24))

    def forward(self, x: Any) -> Any:
        sums = functional.conv2d(x.double(), self.filters.double(), padding=1)
        return (sums % 255 - 127).flatten(2).transpose(1, 2).float() @ self.matrix


BYTES_TEXT = f"""{HEADER}bytes (float[batch, 32, 9, 11] input0, float[40, 32, 3, 3] filters,
    float[40, 24] matrix) => (float[] y)
    <int32 period = {{255}}, int32 half = {{127}}, int64[3] flat = {{0, 0, -1}}> {{
    x = Cast<to = 2>(input0)
    w = Cast<to = 3>(filters)
    sums = ConvInteger<pads = [1, 1, 1, 1]>(x, w)
    rest = Mod(sums, period)
    centred = Sub(rest, half)
    narrow = Cast<to = 3>(centred)
    columns = Reshape(narrow, flat)
    rows = Transpose<perm = [0, 2, 1]>(columns)
    v = Cast<to = 3>(matrix)
    products = MatMulInteger(rows, v)
    y = Cast<to = 1>(products)
}}"""


def byte_pictures(batch: int) -> tuple[Any, ...]:
    return (whole_numbers(0, 256, batch, 32, 9, 11),)


class Nibbles(Module):  # type: ignore[misc]
    """One row by 4-bit weights, with a scale for each 32 of the depth."""

    def __init__(self) -> None:
        super().__init__()
        self.codes = nn.Parameter(whole_numbers(-8, 8, 1024, 200))
        self.scales = nn.Parameter(torch.rand(32, 200) / 64)

    def forward(self, x: Any) -> Any:
        return x @ (self.codes * self.scales.repeat_interleave(32, 0))


NIBBLES_TEXT = f"""{HEADER}nibbles (float[1, 1024] input0, float[1024, 200] codes,
    float[32, 200] scales) => (float[] y) {{
    narrow = Cast<to = 22>(codes)
    w = DequantizeLinear<axis = 0, block_size = 32>(narrow, scales)
    y = MatMul(input0, w)
}}"""


class Slices(Module):  # type: ignore[misc]
    """Operators along one long axis. Each gives a row, which is judged by itself."""

    def forward(self, x: Any, places: Any) -> Any:
        rows = [
            x.sort(descending=True).values,
            x.double().cumsum(0).float(),
            x.scatter_add(0, places, x),
            x.softmax(0),
            x * x.abs().sum(),
            x.reshape(-1, 40).t().flatten(),
        ]
        return torch.stack(rows)


SLICES_TEXT = f"""{HEADER}slices (float[length] input0, int64[length] input1) => (float[] y)
    <int64 axis = {{0}}, int64[2] wide = {{-1, 40}}, int64[1] flat = {{-1}},
     int64[2] rows = {{6, -1}}> {{
    count = Shape(input0)
    sorted, order = TopK(input0, count)
    running = CumSum(input0, axis)
    added = ScatterElements<reduction = "add">(input0, input1, input0)
    shares = Softmax(input0)
    total = ReduceL1(input0)
    scaled = Mul(input0, total)
    table = Reshape(input0, wide)
    turned = Transpose(table)
    mixed = Reshape(turned, flat)
    all = Concat<axis = 0>(sorted, running, added, shares, scaled, mixed)
    y = Reshape(all, rows)
}}"""


def long_slices(length: int) -> tuple[Any, ...]:
    return torch.randn(length), torch.randint(length // 8, (length,))


class Suppressor(Module):  # type: ignore[misc]
    """Gives the numbers of the boxes that no better one overlaps by more than 0.4."""

    def forward(self, boxes: Any, scores: Any) -> Any:
        low, high = boxes[0].double().chunk(2, 1)
        areas = (high - low).prod(1)
        sides = torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)
        shared = sides.clamp(min=0).prod(2)
        overlaps = shared / (areas[:, None] + areas - shared) > 0.4
        kept: list[int] = []
        for box in scores.flatten().argsort(descending=True, stable=True).tolist():
            kept += [] if overlaps[box, kept].any() else [box]
        return torch.tensor(kept).float()[:, None] + 1


SUPPRESSOR_TEXT = f"""{HEADER}suppressor (float[1, boxes, 4] input0, float[1, 1, boxes] input1)
    => (float[] y)
    <int64[1] most = {{1000}}, float[1] overlap = {{0.4}}, int64[1] last = {{2}},
     float one = {{1}}> {{
    triples = NonMaxSuppression(input0, input1, most, overlap)
    numbers = Gather<axis = 1>(triples, last)
    real = Cast<to = 1>(numbers)
    y = Add(real, one)
}}"""


def scored_boxes(boxes: int) -> tuple[Any, ...]:
    corners = 100 * torch.rand(1, boxes, 2)
    sides = 5 + 20 * torch.rand(1, boxes, 2)
    return torch.cat([corners, corners + sides], 2), torch.rand(1, 1, boxes)
