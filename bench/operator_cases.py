"""The cases of the operator sweep, by family. Their sizes are those of real models, and mostly
not round ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from operator_case import OPSET, Case, Operand, below, case, distinct, normal, uniform, weight

Cases = Iterator[Case]
ROWS = normal(197, 771)
IMAGE = normal(1, 40, 75, 75)


def functions() -> Cases:
    unbounded = """Relu LeakyRelu Sigmoid HardSigmoid HardSwish Tanh Erf Gelu Exp Elu Selu Celu
        Softplus Softsign Mish Sin Cos Tan Atan Sinh Cosh Asinh Round Sign"""
    for name in unbounded.split():
        yield case(f"{name}(x)", x=ROWS)
    for name in ("Log", "Sqrt", "Reciprocal", "Acosh"):
        yield case(f"{name}(x)", x=uniform(1, 50, 197, 771))
    for name in ("Asin", "Acos", "Atanh"):
        yield case(f"{name}(x)", x=uniform(-0.99, 0.99, 197, 771))
    for name in ("Exp", "Tanh", "Sigmoid", "Sin"):
        yield case(f"{name}(x)", x=ROWS.of("float64"))
    yield case("Log(x)", x=uniform(1, 50, 197, 771).of("float64"))
    yield case("Pow(x, p)", x=uniform(0.1, 4, 197, 771).of("float64"), p=ROWS.of("float64"))
    yield case("Mod<fmod = 1>(x, d)", x=ROWS.of("float64"), d=np.float64(0.3))
    yield case('Gelu<approximate = "tanh">(x)', x=ROWS)
    yield case("Pow(x, p)", x=uniform(0.1, 4, 197, 771), p=ROWS)
    yield case("Pow(x, p)", x=uniform(0.1, 4, 197, 771), p=0.75)
    yield case("Pow(x, p)", x=normal(197, 773), p=3.0)
    yield case("Mod<fmod = 1>(x, d)", x=uniform(-99, 99, 197, 771), d=uniform(1, 7, 197, 771))


def elementwise() -> Cases:
    for other in (ROWS, normal(771), normal(197, 1)):
        yield case("Add(x, z)", x=ROWS, z=other)
    yield case("Mul(x, z)", x=IMAGE, z=normal(40, 1, 1))
    yield case("Sub(x, z)", x=normal(50000, 3), z=normal(3))
    yield case("Sub(x, z)", x=normal(300, 1, 4), z=normal(1, 170, 4))
    yield case("Div(x, z)", x=normal(8400, 85), z=uniform(1, 2, 8400, 1))
    yield case("Add(x, z)", x=ROWS.opened(0, 1), z=ROWS.opened(0, 1))
    yield case("Add(x, z)", x=ROWS.of("float16"), z=ROWS.of("float16"))
    yield case("Mul(x, z)", x=below(999, 197, 771), z=below(999, 771))
    yield case("Div(x, z)", x=below(99999, 197, 771).of("int32"), z=np.int32(7))
    yield case("Mod(x, z)", x=below(99999, 197, 771), z=224)
    yield case("Max(x, z, v)", x=ROWS, z=ROWS, v=normal(771))
    yield case("PRelu(x, s)", x=IMAGE, s=weight(40, 1, 1))
    yield case("Clip(x, low, high)", x=IMAGE, low=0.0, high=6.0)
    yield case("Where(c, x, z)", c=below(2, 197, 771).of("bool"), x=ROWS, z=-1e4)
    yield case("Greater(x, z)", x=ROWS, z=normal(771))
    yield case("And(x, z)", x=below(2, 500, 999).of("bool"), z=below(2, 999).of("bool"))
    yield case("Cast<to = 1>(x)", x=below(256, 1, 427, 641, 3).of("uint8"))
    yield case("Cast<to = 7>(x)", x=uniform(0, 999, 197, 771))
    yield case("Cast<to = 10>(x)", x=ROWS)
    yield case("QuantizeLinear(x, s, z)", x=IMAGE, s=0.03, z=np.uint8(128))
    yield case("DequantizeLinear(x, s)", x=below(99, 1, 40, 75, 75).of("int8"), s=weight(40))
    yield case("y, s, z = DynamicQuantizeLinear(x)", x=ROWS)


def reductions() -> Cases:
    for name in ("ReduceSum", "ReduceMax", "ReduceMean"):
        for x, axes in [(ROWS, [0]), (ROWS, [1]), (normal(3, 517, 517), [0, 1, 2])]:
            yield case(f"{name}(x, a)", x=x, a=axes)
    yield case("ReduceSum(x, a)", x=normal(90000, 3), a=[1])
    yield case("ReduceSum(x, a)", x=normal(90000, 3), a=[0])
    yield case("ReduceMean(x, a)", x=normal(7, 40, 35, 35), a=[0, 2, 3])
    yield case("ReduceMax(x, a)", x=IMAGE, a=[1])
    yield case("ReduceSum(x, a)", x=below(99, 197, 771), a=[1])
    for name in ("ReduceL2", "ReduceLogSumExp", "ReduceMin"):
        yield case(f"{name}(x, a)", x=ROWS, a=[1])
    yield case("ReduceProd(x, a)", x=uniform(0.9, 1.1, 5000, 37), a=[1])
    yield case("ArgMax<axis = 1>(x)", x=normal(5, 50257))
    yield case("ArgMax<axis = 1>(x)", x=normal(1, 21, 129, 129))
    yield case("ArgMin<axis = 1>(x)", x=normal(8400, 80))
    yield case("CumSum(x, a)", x=ROWS, a=1)
    yield case("CumSum(x, a)", x=ROWS, a=0)
    yield case("CumSum(x, a)", x=below(2, 1, 100000), a=1)
    yield case("GlobalAveragePool(x)", x=normal(1, 1280, 7, 7))
    yield case("GlobalMaxPool(x)", x=IMAGE)


def norms() -> Cases:
    for x in (normal(12, 197, 197), normal(3, 50257), normal(40000, 5), ROWS.opened(0, 1)):
        yield case("Softmax(x)", x=x)
    yield case("Softmax<axis = 1>(x)", x=normal(1, 21, 129, 129))
    yield case("LogSoftmax(x)", x=normal(301, 1001))
    for rows, width in [(197, 771), (3136, 50), (3, 4099)]:
        scales = {"s": weight(width), "b": weight(width)}
        yield case("LayerNormalization(x, s, b)", OPSET, x=normal(rows, width), **scales)
    yield case("RMSNormalization(x, s)", 23, x=normal(77, 2050), s=weight(2050))
    yield case("InstanceNormalization(x, s, b)", x=IMAGE, s=weight(40), b=weight(40))
    yield case("GroupNormalization<num_groups = 8>(x, s, b)", x=IMAGE, s=weight(40), b=weight(40))
    statistics = dict.fromkeys("sbmv", np.linspace(0.5, 2, 40, dtype=np.float32))
    yield case("BatchNormalization(x, s, b, m, v)", OPSET, x=IMAGE, **statistics)
    yield case("LpNormalization(x)", x=ROWS)
    yield case("LRN<size = 5>(x)", x=normal(1, 96, 27, 27))


def conv(x: Operand, outputs: int, *taps: int, group: int = 1, **more: list[int]) -> Case:
    """Padded so that it keeps the image's size, but for its strides."""
    reach = [(n - 1) * d // 2 for n, d in zip(taps, more.get("dilations", [1] * 3), strict=False)]
    attributes: dict[str, Any] = {"pads": reach * 2, **more} | (
        {"group": group} if group > 1 else {}
    )
    text = ", ".join(f"{key} = {value}" for key, value in attributes.items())
    filters = weight(outputs, x.shape[1] // group, *taps)
    return case(f"Conv<{text}>(x, w, b)", x=x, w=filters, b=weight(outputs))


def convs() -> Cases:
    yield conv(normal(1, 3, 225, 225), 24, 3, 3, strides=[2, 2])
    yield conv(normal(1, 3, 224, 224), 96, 4, 4, strides=[4, 4])
    yield conv(normal(1, 1, 257, 257), 1, 5, 5)
    yield conv(normal(1, 1, 129, 257), 8, 3, 3)
    yield conv(normal(1, 32, 129, 129), 3, 3, 3)
    yield conv(normal(1, 64, 97, 97), 1, 1, 1)
    yield conv(normal(1, 17, 57, 57), 33, 3, 3)
    yield conv(IMAGE, 120, 1, 1)
    yield conv(normal(1, 64, 38, 38), 64, 3, 3)
    yield conv(normal(1, 512, 7, 7), 512, 3, 3)
    yield conv(normal(1, 64, 57, 57), 128, 3, 3, strides=[2, 2])
    yield conv(normal(1, 96, 33, 33), 96, 3, 3, dilations=[6, 6])
    yield conv(normal(1, 48, 35, 35), 64, 5, 5)
    yield conv(normal(1, 128, 17, 17), 128, 1, 7)
    yield conv(normal(5, 24, 29, 29).opened(0, 2, 3), 40, 3, 3)
    yield conv(normal(1, 128, 28, 28), 128, 3, 3, group=32)
    yield conv(normal(1, 144, 57, 57), 144, 3, 3, group=144)
    yield conv(normal(1, 72, 57, 57), 72, 5, 5, group=72, strides=[2, 2])
    yield conv(normal(1, 96, 28, 28), 96, 7, 7, group=96)
    yield conv(normal(1, 3, 257, 257), 3, 5, 5, group=3)
    yield conv(normal(1, 24, 57, 57), 48, 3, 3, group=24)
    yield conv(normal(1, 48, 57, 57), 24, 3, 3, group=24)
    yield conv(normal(1, 1, 16001), 64, 10, strides=[5])
    yield conv(normal(1, 1, 48000), 1, 63)
    yield conv(normal(1, 80, 601), 192, 3)
    yield conv(normal(1, 256, 301), 256, 31, group=256)
    yield conv(normal(1, 12, 9, 29, 29), 20, 3, 3, 3)
    doubling = "ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)"
    yield case(doubling, x=normal(1, 64, 23, 23), w=weight(64, 32, 4, 4))
    yield case(doubling, x=normal(1, 32, 65, 65), w=weight(32, 3, 4, 4))
    yield case("ConvTranspose<strides = [8]>(x, w)", x=normal(1, 128, 99), w=weight(128, 64, 16))


def pools() -> Cases:
    square = "kernel_shape = [3, 3], pads = [1, 1, 1, 1]"
    for x in (normal(1, 1, 513, 513), normal(1, 17, 97, 97), normal(1, 64, 112, 112)):
        yield case(f"MaxPool<{square}>(x)", x=x)
        yield case(f"MaxPool<{square}, strides = [2, 2]>(x)", x=x)
        yield case(f"AveragePool<{square}>(x)", x=x)
    yield case("MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)", x=normal(1, 6, 222, 222))
    yield case("MaxPool<kernel_shape = [13, 13], pads = [6, 6, 6, 6]>(x)", x=normal(1, 256, 19, 19))
    yield case("MaxPool<kernel_shape = [4], strides = [4]>(x)", x=normal(1, 33, 7999))
    yield case("y, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)", x=IMAGE)
    yield case("AveragePool<kernel_shape = [2, 2, 2]>(x)", x=normal(1, 12, 15, 29, 29))
    yield case("LpPool<kernel_shape = [3, 3]>(x)", x=IMAGE)


def products() -> Cases:
    for rows, depth, columns in [(1, 2050, 1001), (5, 771, 3070), (197, 771, 385), (9000, 3, 3)]:
        yield case("MatMul(x, w)", x=normal(rows, depth), w=weight(depth, columns))
    for lhs, rhs in [
        ((1, 1025), (1025, 1500)),
        ((1500, 1025), (1025, 1)),
        ((333, 257), (257, 391)),
        ((9, 50001), (50001, 11)),
        ((700, 2), (2, 700)),
        ((12, 197, 64), (12, 64, 197)),
        ((5000, 4, 4), (5000, 4, 4)),
        ((300001,), (300001,)),
    ]:
        yield case("MatMul(x, z)", x=normal(*lhs), z=normal(*rhs))
    for dtype in ("float64", "float16"):
        yield case("MatMul(x, z)", x=normal(233, 257).of(dtype), z=normal(257, 191).of(dtype))
    yield case("MatMul(x, z)", x=below(9, 133, 257).of("int32"), z=below(9, 257, 91).of("int32"))
    yield case("Gemm<transB = 1>(x, z)", x=normal(1, 1025), z=normal(1500, 1025))
    yield case("Gemm<transA = 1>(x, z)", x=normal(900, 130), z=normal(900, 250))
    yield case("MatMul(x, w)", x=normal(3, 41, 384).opened(0, 1), w=weight(384, 1530))
    bytes_ = np.random.default_rng(0).integers(-64, 64, (771, 385), np.int8)
    yield case("MatMulInteger(x, w)", x=below(256, 197, 771).of("uint8"), w=bytes_)
    yield case(
        'Einsum<equation = "bhwc,hkc->bhwk">(x, z)', x=normal(25, 14, 14, 64), z=normal(14, 14, 64)
    )
    yield case('Einsum<equation = "ij,ij->i">(x, z)', x=ROWS, z=ROWS)


def sequences() -> Cases:
    def attention(text: str, queries: int, keys: int, heads: int = 8, shared: int = 8) -> Case:
        cache = normal(1, shared, keys, 64)
        return case(text, 23, q=normal(1, heads, queries, 64), k=cache, v=cache)

    yield attention("Attention(q, k, v)", 197, 197)
    yield attention("Attention(q, k, v)", 1025, 77)
    yield attention("Attention(q, k, v)", 1, 4001)
    yield attention("Attention(q, k, v)", 1, 2001, heads=16, shared=4)
    yield attention("Attention<is_causal = 1>(q, k, v)", 515, 515)
    for name, gates, batch in [("LSTM", 4, 1), ("LSTM", 4, 13), ("GRU", 3, 1), ("RNN", 1, 5)]:
        weights = {"w": weight(1, gates * 130, 81), "r": weight(1, gates * 130, 130)}
        yield case(f"{name}<hidden_size = 130>(x, w, r)", OPSET, x=normal(99, batch, 81), **weights)


def movement() -> Cases:
    for x, order in [
        (normal(771, 1025), [1, 0]),
        (normal(771, 1025).opened(0, 1), [1, 0]),
        (normal(1, 427, 641, 3), [0, 3, 1, 2]),
        (normal(1, 3, 427, 641), [0, 2, 3, 1]),
        (normal(2, 197, 12, 64), [0, 2, 1, 3]),
        (normal(1, 3, 85, 40, 40), [0, 1, 3, 4, 2]),
        (below(256, 771, 1025).of("uint8"), [1, 0]),
    ]:
        yield case(f"Transpose<perm = {order}>(x)", x=x)
    for x, repeats in [(normal(999, 37), [1, 9]), (normal(9999, 3), [1, 7]), (ROWS, [3, 1])]:
        yield case("Tile(x, r)", x=x, r=repeats)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case(f'Pad<mode = "{mode}">(x, p)', x=IMAGE, p=[0, 0, 3, 3] * 2)
    yield case('Pad<mode = "reflect">(x, p)', x=normal(1, 1, 160000), p=[0, 0, 200] * 2)
    yield case("Expand(x, s)", x=normal(197, 1), s=[3, 197, 771])
    yield case("Concat<axis = 1>(x, z)", x=IMAGE, z=normal(1, 13, 75, 75))
    yield case(
        "Concat<axis = 1>(x, z, v)", x=normal(25200, 2), z=normal(25200, 2), v=normal(25200, 9)
    )
    yield case("Concat<axis = 1>(x, z)", x=ROWS.opened(1), z=normal(197, 55).opened(1))
    yield case("a, b, c = Split<axis = 1, num_outputs = 3>(x)", x=ROWS)
    yield case(
        "Slice(x, b, e, a, s)", x=normal(1, 3, 427, 641), b=[0, 1], e=[999, 999], a=[2, 3], s=[2, 2]
    )
    yield case("Slice(x, b, e, a, s)", x=ROWS, b=[-1], e=[-999], a=[1], s=[-1])
    yield case("Slice(x, b, e, a)", x=normal(25200, 85), b=[0], e=[4], a=[1])
    yield case("DepthToSpace<blocksize = 2>(x)", x=IMAGE)
    yield case('DepthToSpace<blocksize = 3, mode = "CRD">(x)', x=normal(1, 27, 99, 99))
    yield case("SpaceToDepth<blocksize = 2>(x)", x=normal(1, 3, 320, 322))
    yield case("Trilu(x)", x=normal(3, 333, 333))
    yield case("Col2Im(x, i, b)", x=normal(1, 24 * 9, 55 * 55), i=[57, 57], b=[3, 3])
    yield case(
        "Col2Im<strides = [8, 8]>(x, i, b)", x=normal(1, 3 * 64, 29 * 29), i=[232, 232], b=[8, 8]
    )


def indexing() -> Cases:
    yield case("Gather(w, i)", w=weight(9999, 385), i=below(9999, 3, 197))
    yield case("Gather<axis = 1>(x, i)", x=ROWS, i=below(771, 500))
    yield case("Gather(x, i)", x=normal(99999), i=below(99999, 77777))
    yield case("Gather(x, i)", x=normal(25200, 4), i=below(25200, 9000))
    yield case("GatherElements<axis = 1>(x, i)", x=ROWS, i=below(771, 197, 500))
    yield case("GatherND(x, i)", x=normal(99, 99, 33), i=below(99, 5000, 2))
    yield case(
        "ScatterElements<axis = 1>(x, i, u)", x=ROWS, i=distinct(771, 197, 300), u=normal(197, 300)
    )
    yield case(
        'ScatterElements<reduction = "add">(x, i, u)',
        x=normal(999, 65),
        i=below(999, 3000, 65),
        u=normal(3000, 65),
    )
    yield case(
        'ScatterND<reduction = "add">(x, i, u)',
        x=normal(2708, 65),
        i=below(2708, 9999, 1),
        u=normal(9999, 65),
    )
    yield case("OneHot(i, n, v)", i=below(91, 3001), n=91, v=[0.0, 1.0])
    yield case("NonZero(x)", x=below(2, 301, 333).of("bool"))
    yield case("Compress<axis = 0>(x, c)", x=normal(8400, 85), c=below(2, 8400).of("bool"))


def sampling() -> Cases:
    for mode, x, scale in [
        ("nearest", IMAGE, 2.0),
        ("nearest", normal(1, 3, 241, 321), 1.7),
        ("linear", IMAGE, 2.0),
        ("linear", normal(1, 21, 33, 33), 8.0),
        ("linear", normal(1, 3, 427, 641), 0.6),
        ("cubic", normal(1, 3, 129, 129), 2.0),
    ]:
        yield case(f'Resize<mode = "{mode}">(x, , s)', x=x, s=[1.0, 1.0, scale, scale])
    for x in (normal(1, 3, 129, 129), IMAGE):
        yield case("GridSample(x, g)", x=x, g=uniform(-1, 1, 1, 99, 99, 2))
    pooling = "RoiAlign<output_height = 7, output_width = 7, sampling_ratio = 2>(x, r, i)"
    yield case(pooling, x=normal(1, 64, 50, 50), r=boxes(50, 99, 4), i=below(1, 99))


def boxes(side: float, *shape: int) -> Operand:
    def draw(random: np.random.Generator, size: tuple[int, ...]) -> Any:
        corners = random.uniform(0, 0.8 * side, (*size[:-1], 2))
        return np.concatenate([corners, corners + random.uniform(1, side / 5, corners.shape)], -1)

    return Operand(shape, draw)


def selection() -> Cases:
    for x, count in [
        (normal(1, 50257), 50),
        (normal(301, 1001), 5),
        (normal(1, 24000), 1000),
        (normal(4099, 64), 8),
        (normal(33, 2001), 2001),
    ]:
        yield case("v, i = TopK(x, k)", x=x, k=[count])
    yield case("v, i = TopK<axis = 0>(x, k)", x=ROWS, k=[9])
    yield case("Unique(x)", x=below(5000, 30000))
    for classes, count, most, score in [
        (80, 8400, 100, 0.998),
        (1, 3001, 300, 0.0),
        (20, 1917, 10, 0.5),
    ]:
        scores = uniform(0, 1, 1, classes, count)
        yield case(
            "NonMaxSuppression(b, s, n, o, t)",
            b=boxes(640, 1, count, 4),
            s=scores,
            n=[most],
            o=[0.5],
            t=[score],
        )


def signals() -> Cases:
    for rows, points in [(301, 64), (99, 512), (33, 1000), (9, 1031), (3, 2048)]:
        yield case("DFT(x)", x=normal(rows, points, 2))
    yield case("DFT<onesided = 1>(x)", x=normal(99, 1024, 1))
    yield case("DFT<inverse = 1>(x)", x=normal(99, 512, 2).opened(1))
    for points, step in [(400, 160), (2048, 512)]:
        window = np.hanning(points).astype(np.float32)
        yield case("STFT(x, s, w)", x=normal(1, 48000, 1), s=step, w=window)


def blocks() -> Cases:
    same = "pads = [1, 1, 1, 1]"
    x, w, scales = normal(1, 64, 45, 45), weight(64, 64, 3, 3), weight(64)
    for norm in ("GroupNormalization<num_groups = 8>", "InstanceNormalization"):
        text = f"a = Conv<{same}>(x, w) n = {norm}(a, s, s) r = Relu(n) y = Conv<{same}>(r, w)"
        yield case(text, x=x, w=w, s=scales)
    text = f"""a = Conv<{same}>(x, w) r = Relu(a)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)"""
    yield case(text, x=normal(1, 3, 150, 150), w=weight(32, 3, 3, 3))
    text = f"""a = Conv(x, e) r = Relu(a) b = Conv<{same}, group = 144>(r, d) s = Relu(b)
        c = Conv(s, p) y = Add(c, x)"""
    yield case(
        text,
        x=normal(1, 24, 57, 57),
        e=weight(144, 24, 1, 1),
        d=weight(144, 1, 3, 3),
        p=weight(24, 144, 1, 1),
    )
    text = """m = GlobalAveragePool(x) a = Conv(m, d) r = Relu(a) b = Conv(r, u)
        g = Sigmoid(b) y = Mul(x, g)"""
    yield case(text, x=IMAGE, d=weight(10, 40, 1, 1), u=weight(40, 10, 1, 1))
    text = (
        "a = MatMul(x, u) g = Gelu(a) b = MatMul(g, d) s = Add(b, x) y = LayerNormalization(s, n)"
    )
    yield case(text, x=normal(785, 96), u=weight(96, 384), d=weight(384, 96), n=weight(96))
    text = 'p = Pad<mode = "reflect">(x, n) c = Conv(p, w) y = Resize(c, , s)'
    yield case(text, x=x, n=[0, 0, 1, 1] * 2, w=w, s=[1.0, 1.0, 2.0, 2.0])
    text = "d = Sub(x, z) s = Mul(d, d) y = ReduceSum(s, a)"
    yield case(text, x=normal(513, 1, 3), z=normal(1, 1025, 3), a=[2])
    text = "f = Cast<to = 1>(x) s = Div(f, n) y = Transpose<perm = [0, 3, 1, 2]>(s)"
    yield case(text, x=below(256, 1, 427, 641, 3).of("uint8"), n=255.0)


FAMILIES = {
    family.__name__: list(family())
    for family in (
        functions,
        elementwise,
        reductions,
        norms,
        convs,
        pools,
        products,
        sequences,
        movement,
        indexing,
        sampling,
        selection,
        signals,
        blocks,
    )
}
