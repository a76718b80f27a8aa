"""Cases for the operator sweep in shapes that are drawn at random, which nothing was tuned on."""

import math
import random
from collections.abc import Callable

import numpy as np

from operator_case import Case, Operand, below, case, normal, uniform, weight
from operator_cases import conv

Random = random.Random
CHANNELS = (1, 2, 3, 4, 5, 8, 12, 17, 24, 32, 48, 58, 64, 100, 128, 256)


def between(draw: Random, low: float, high: float) -> int:
    """Evenly over the logarithm."""
    return round(math.exp(draw.uniform(math.log(low), math.log(high))))


def shape(draw: Random, rank: int) -> list[int]:
    """Of 50,000 elements to a million."""
    shares = [draw.random() + 0.1 for _ in range(rank)]
    total = between(draw, 5e4, 1e6)
    return [max(round(total ** (share / sum(shares))), 2) for share in shares]


def tensor(draw: Random, rank: int) -> Operand:
    """One in five has symbolic extents."""
    x = normal(*shape(draw, rank))
    return x.opened(0, rank - 1) if draw.random() < 0.2 else x


def image(draw: Random, rank: int = 2) -> Operand:
    batch, channels = draw.choice([1, 1, 1, 2, 7]), draw.choice(CHANNELS)
    side = (between(draw, 3e4, 5e5) / batch / channels) ** (1 / rank)
    return normal(batch, channels, *(round(side * draw.uniform(0.7, 1.4)) + 7 for _ in range(rank)))


def elementwise(draw: Random) -> Case:
    x = tensor(draw, draw.randint(1, 4))
    if draw.random() < 0.3:
        return case(f"{draw.choice(['Sigmoid', 'Elu', 'Cos', 'Abs', 'Floor', 'Gelu'])}(x)", x=x)
    other = uniform(1, 2, *(n if draw.random() < 0.5 else 1 for n in x.shape))
    return case(f"{draw.choice(['Add', 'Mul', 'Div', 'Min', 'Less'])}(x, z)", x=x, z=other)


def reduction(draw: Random) -> Case:
    x = tensor(draw, rank := draw.randint(2, 4))
    axes = sorted(draw.sample(range(rank), draw.randint(1, rank)))
    if draw.random() < 0.3:
        op = draw.choice(
            ["ArgMax<axis = {}>(x)", "Softmax<axis = {}>(x)", "LogSoftmax<axis = {}>(x)"]
        )
        return case(op.format(axes[-1]), x=x)
    if draw.random() < 0.15:
        return case("CumSum(x, a)", x=x, a=axes[0])
    return case(f"Reduce{draw.choice(['Sum', 'Mean', 'Max', 'L2'])}(x, a)", x=x, a=axes)


def norm(draw: Random) -> Case:
    if draw.random() < 0.5:
        x = normal(*shape(draw, draw.randint(2, 3)))
        return case(
            "LayerNormalization(x, s, b)", x=x, s=weight(x.shape[-1]), b=weight(x.shape[-1])
        )
    x = image(draw, draw.randint(1, 2))
    return case("InstanceNormalization(x, s, b)", x=x, s=weight(x.shape[1]), b=weight(x.shape[1]))


def convolution(draw: Random) -> Case:
    x = image(draw, rank := draw.choice([1, 2, 2, 2, 2, 3]))
    channels, taps = x.shape[1], draw.choice([1, 3, 3, 3, 5, 7][: 4 if rank == 3 else 6])
    strides = [draw.choice([1, 1, 1, 2])] * rank
    if draw.random() < 0.15:
        filters = weight(channels, draw.choice(CHANNELS[:13]), *[draw.choice([2, 3, 4])] * rank)
        return case(f"ConvTranspose<strides = {[2] * rank}>(x, w)", x=x, w=filters)
    group = draw.choice([1, 1, 1, channels, math.gcd(channels, 4)])
    outputs = channels * draw.choice([1, 1, 2]) if group > 1 else draw.choice(CHANNELS[:15])
    dilations = [draw.choice([1, 1, 1, 1, 2])] * rank
    return conv(x, outputs, *[taps] * rank, group=group, strides=strides, dilations=dilations)


def pool(draw: Random) -> Case:
    x, taps = image(draw, rank := draw.choice([1, 2, 2, 2, 3])), draw.choice([2, 3, 3, 5])
    window = f"kernel_shape = {[taps] * rank}, strides = {[draw.choice([1, 2, taps])] * rank}"
    pads = [draw.choice([0, (taps - 1) // 2])] * 2 * rank
    return case(f"{draw.choice(['Max', 'Average'])}Pool<{window}, pads = {pads}>(x)", x=x)


def product(draw: Random) -> Case:
    while True:
        batch = draw.choice([[], [], [between(draw, 2, 300)]])
        rows, depth, columns = (between(draw, 1, 3000) for _ in range(3))
        if 3e5 < math.prod([*batch, rows, depth, columns]) < 2e8:
            break
    x = normal(*batch, rows, depth)
    kind = draw.choice(["weight", "input", "transposed"])
    if kind == "transposed" and not batch:
        return case("Gemm<transB = 1>(x, z)", x=x, z=normal(columns, depth))
    rhs = weight(depth, columns) if kind == "weight" else normal(*batch, depth, columns)
    return case("MatMul(x, z)", x=x, z=rhs)


def attention(draw: Random) -> Case:
    heads, width = draw.choice([1, 4, 12]), draw.choice([16, 32, 40, 64, 128])
    queries, cache = between(draw, 1, 600), normal(1, heads, between(draw, 30, 1500), width)
    return case("Attention(q, k, v)", 23, q=normal(1, heads, queries, width), k=cache, v=cache)


def movement(draw: Random) -> Case:
    x = tensor(draw, rank := draw.randint(2, 4))
    axis, kind = draw.randrange(rank), draw.randrange(6)
    if kind < 2:
        return case(f"Transpose<perm = {draw.sample(range(rank), rank)}>(x)", x=x)
    if kind == 2:
        return case("Tile(x, r)", x=x, r=[3 if i == axis else 1 for i in range(rank)])
    if kind == 3:
        mode = draw.choice(["constant", "reflect", "edge"])
        return case(f'Pad<mode = "{mode}">(x, p)', x=x, p=[draw.randint(0, 1) for _ in x.shape * 2])
    if kind == 4:
        return case(f"Concat<axis = {axis}>(x, z)", x=x, z=x)
    return case("Slice(x, b, e, a, s)", x=x, b=[1], e=[10**9], a=[axis], s=[draw.choice([1, 2, 3])])


def indexing(draw: Random) -> Case:
    x = normal(*shape(draw, rank := draw.randint(1, 3)))
    extent = x.shape[axis := draw.randrange(rank)]
    op = draw.choice(["Gather", "GatherElements", "TopK"])
    if op == "TopK":
        return case(f"v, i = TopK<axis = {axis}>(x, k)", x=x, k=[between(draw, 1, extent)])
    picks = below(extent, *([extent] if op == "Gather" else x.shape))
    return case(f"{op}<axis = {axis}>(x, i)", x=x, i=picks)


def sampling(draw: Random) -> Case:
    mode, scale = draw.choice(["nearest", "linear"]), draw.choice([0.5, 0.8, 1.5, 2, 3])
    scales = np.array([1, 1, scale, scale], np.float32)
    return case(f'Resize<mode = "{mode}">(x, , s)', x=image(draw), s=scales)


KINDS: dict[Callable[[Random], Case], int] = {
    elementwise: 15,
    reduction: 25,
    norm: 8,
    convolution: 40,
    pool: 15,
    product: 30,
    attention: 7,
    movement: 30,
    indexing: 20,
    sampling: 10,
}
"""With how many cases each has."""


def drawn_families(seed: int) -> dict[str, list[Case]]:
    draws = {kind: Random(f"{seed} {kind.__name__}") for kind in KINDS}
    return {kind.__name__: [kind(draws[kind]) for _ in range(n)] for kind, n in KINDS.items()}
