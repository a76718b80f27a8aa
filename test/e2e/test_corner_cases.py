"""The kinds of case that compilers get wrong, with values worked out from ONNX's specification.

Each runs on both targets, and once more with its inputs as constants, which are folded.
"""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy import inf, nan

import kerf
from support import write_model

LOWEST = -(2**63)


def f(*values):
    return np.array(values, np.float32)


def i(*values):
    return np.array(values, np.int64)


def image(*values):
    return f(*values)[None, None]


def resize(options, scale, x, y):
    text = f"y = Resize<{options}>(a, , scales)"
    return text, [image(*x)], [image(*y)], {"scales": f(1, 1, scale)}, 19


def attention(hide, second_row):
    """As PyTorch exports it. The first query sees two keys of four, and the second sees none."""
    text = """s = MatMul(a, keys)  masked = Add(s, b)  p = Softmax(masked)
        void = IsNaN(p)  safe = Where(void, zero, p)  y = MatMul(safe, c)"""
    mask, values = image([0, 0, hide, hide], [hide] * 4), image([1, 2], [3, 4], [5, 6], [7, 8])
    constants = {"keys": image([1] * 4, [2] * 4), "zero": np.float32(0)}
    return text, [image([1, 2], [3, 4]), mask, values], [image([2, 3], second_row)], constants


def cached(queries, used, y, key=0, opset=24):
    """All keys are alike, so each query gives the mean position of those that it sees."""
    text = "y = Attention<is_causal = 1>(a, b, positions, , , , c)"
    keys = image([key], *[[0]] * 7)
    inputs = [image(*[[1]] * queries), keys, i(used)]
    return text, inputs, [image(*y)[..., None]], {"positions": image(*range(8))[..., None]}, opset


def half(*values):
    return np.array(values, np.float16)


FIVE, FOUR = image(1, 2, 3, 4, 5), (10, 20, 30, 40)
SQUARE = np.arange(25, dtype="f").reshape(1, 1, 5, 5)
PLANES = f([[[1, 2]], [[3, 4]]])  # Two channels of one row.
SWAP = {"w": f([0, 1], [1, 0]).reshape(2, 2, 1, 1)}
ASYMMETRIC = 'coordinate_transformation_mode = "asymmetric"'
# The graph, its inputs a, b, ..., its outputs y, z, ..., its constants, and its opset.
CASES = {
    "ceil_mode adds a partial window": (
        "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(a)",
        [FIVE],
        [image(2, 4, 5)],
    ),
    "ceil_mode adds no window that starts in the padding": (
        "y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(a)",
        [FIVE],
        [image(1, 3, 5)],
    ),
    "an average does not count ceil_mode's overhang": (
        "y = AveragePool<kernel_shape = [2], strides = [2], ceil_mode = 1,"
        " count_include_pad = 1>(a)",
        [FIVE],
        [image(1.5, 3.5, 5)],
    ),
    "SAME_UPPER pads the end": (
        'y = Conv<auto_pad = "SAME_UPPER">(a, w)',
        [FIVE],
        [image(21, 32, 43, 54, 5)],
        {"w": image(1, 10)},
    ),
    "SAME_LOWER pads the start": (
        'y = Conv<auto_pad = "SAME_LOWER">(a, w)',
        [FIVE],
        [image(10, 21, 32, 43, 54)],
        {"w": image(1, 10)},
    ),
    "a transposed conv with stride and dilation": (
        "y = ConvTranspose<strides = [2], dilations = [3], output_padding = [1]>(a, w)",
        [image(1, 2)],
        [image(1, 0, 2, 10, 0, 20, 0)],
        {"w": image(1, 10)},
    ),
    "zeros before a max pool are not its padding": (
        "p = Pad(a, pads)  y = MaxPool<kernel_shape = [2]>(p)",
        [-FIVE],
        [image(0, -1, -2, -3, -4)],
        {"pads": i(0, 0, 1, 0, 0, 0)},
    ),
    "zeros before an average count": (
        "p = Pad(a, pads)  y = AveragePool<kernel_shape = [2], pads = [0, 1]>(p)",
        [image(2, 4)],
        [image(1, 3, 4)],
        {"pads": i(0, 0, 1, 0, 0, 0)},
    ),
    "negative indices and axes": (
        "y = Gather<axis = -1>(a, b)",
        [f([1, 2, 3]), i(-1, -3)],
        [f([3, 1])],
    ),
    "a negative step runs to the first element": (
        "y = Slice(a, start, end, axis, step)",
        [f(1, 2, 3, 4, 5)],
        [f(5, 3, 1)],
        {"start": i(99), "end": i(LOWEST), "axis": i(-1), "step": i(-2)},
    ),
    "slice bounds that are data": (
        "y = Slice(a, b, c)",
        [f(1, 2, 3, 4, 5), i(-4), i(2**63 - 1)],
        [f(2, 3, 4, 5)],
    ),
    "a scatter combines in order, from negative indices": (
        'y = ScatterElements<reduction = "add">(a, b, c)',
        [f(1, 2), i(-1, 1, 0), f(10, 20, 30)],
        [f(31, 32)],
    ),
    "0 copies an extent and -1 infers one": (
        "y = Reshape(a, shape)",
        [np.ones((2, 3, 4), "f")],
        [np.ones((2, 6, 2), "f")],
        {"shape": i(0, -1, 2)},
    ),
    "0 and -1 in a shape that is data": (
        "y = Reshape(a, b)",
        [np.ones((2, 3, 4), "f"), i(0, -1, 2)],
        [np.ones((2, 6, 2), "f")],
    ),
    "allowzero means empty": (
        "y = Reshape<allowzero = 1>(a, shape)",
        [np.ones((0, 3), "f")],
        [np.ones((3, 0), "f")],
        {"shape": i(3, 0)},
    ),
    "empty sums and products": (
        "y = ReduceSum(a, last)  z = MatMul(a, b)",
        [np.ones((2, 0), "f"), np.ones((0, 1), "f")],
        [f([0], [0])] * 2,
        {"last": i(-1)},
    ),
    "an empty part of a concat": ("y = Concat<axis = 0>(a, b)", [f(), f(1)], [f(1)]),
    "nothing is not zero": ("y = NonZero(a)", [f([0, 0])], [np.ones((2, 0), np.int64)]),
    "ties round down by default": resize('mode = "nearest"', 0.5, FOUR, (10, 30)),
    "or up": resize('nearest_mode = "round_prefer_ceil"', 0.5, FOUR, (20, 40)),
    "asymmetric, floor": resize(
        f'{ASYMMETRIC}, nearest_mode = "floor"', 1.5, FOUR, (10, 10, 20, 30, 30, 40)
    ),
    "asymmetric, ceil": resize(
        f'{ASYMMETRIC}, nearest_mode = "ceil"', 1.5, FOUR, (10, 20, 30, 30, 40, 40)
    ),
    "half_pixel": resize('mode = "linear"', 2, (0, 4), (0, 1, 3, 4)),
    "align_corners": resize(
        'mode = "linear", coordinate_transformation_mode = "align_corners"', 2, (0, 3), (0, 1, 2, 3)
    ),
    "a scale that f32 rounds up still hits whole positions": resize(
        f'{ASYMMETRIC}, nearest_mode = "floor"', 0.2, range(10), (0, 5)
    ),
    "and so does one that it rounds down": resize(
        f'{ASYMMETRIC}, nearest_mode = "ceil"', 0.7, range(12), (0, 2, 3, 5, 6, 8, 9, 10)
    ),
    "and positions that are counted from the middle": resize(
        'coordinate_transformation_mode = "half_pixel_symmetric", nearest_mode = "floor"',
        0.6,
        range(10),
        (0, 2, 3, 5, 7, 8),
    ),
    "align_corners keeps the corners, whatever the scale": resize(
        'mode = "linear", coordinate_transformation_mode = "align_corners"',
        0.5,
        range(7),
        (0, 3, 6),
    ),
    "MaxUnpool undoes a pool that left a margin": (
        """p, at = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)  s = Shape(a)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, at, s)""",
        [SQUARE],
        [SQUARE * np.isin(SQUARE, [6, 8, 16, 18])],
    ),
    "pytorch_half_pixel to one element": resize(
        'mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"', 0.25, FOUR, (10,)
    ),
    "Div rounds to zero, and Mod follows the divisor": (
        "y = Div(a, b)  z = Mod(a, b)",
        [i(-7, 7, -7), i(2, -2, -2)],
        [i(-3, -3, 3), i(1, -1, -1)],
    ),
    "a Mod of zero has the divisor's sign too": (
        "m = Mod(a, b)  y = Reciprocal(m)",
        [f(0, -0.0, 4, -4, 3, -3, -0.0), f(-2, 2, -2, 2, -2, 2, inf)],
        [f(-inf, inf, -inf, inf, -1, 1, inf)],
        {},
        28,
    ),
    "fmod follows the dividend": ("y = Mod<fmod = 1>(a, b)", [i(-7, 7), i(2, -2)], [i(-1, 1)]),
    "the lowest integer over -1 wraps": ("y = Div(a, b)", [i(LOWEST), i(-1)], [i(LOWEST)]),
    "each cast of a chain rounds": (
        "h = Cast<to = 10>(a)  y = Cast<to = 1>(h)  n = Cast<to = 6>(a)  z = Cast<to = 1>(n)",
        [f(2049, -1.75, 70000)],
        [f(2048, -1.75, inf), f(2049, -1, 70000)],
    ),
    "a chain through bool and a narrow integer": (
        "t = Cast<to = 9>(a)  y = Cast<to = 7>(t)  n = Cast<to = 3>(a)  z = Cast<to = 7>(n)",
        [i(256, 0, 200)],
        [i(1, 0, 1), i(0, 0, -56)],
    ),
    "bfloat16 rounds to even": (
        "y = Cast<to = 16>(a)",
        [f(257, 259)],
        [f(256, 260).astype(ml_dtypes.bfloat16)],
    ),
    "quantising rounds to even, and saturates": (
        "y = QuantizeLinear(a, scale, zero)",
        [f(1, 3, -999, 999)],
        [np.array([1, 3, -128, 127], np.int8)],
        {"scale": np.float32(2), "zero": np.int8(1)},
    ),
    "a fused value is also an output": (
        "y = Conv(a, w)  n = Neg(y)  z = Relu(n)",
        [-PLANES],
        [-PLANES[:, ::-1], PLANES[:, ::-1]],
        SWAP,
    ),
    "channels keep their meaning after a conv": (
        "c = Conv(a, w)  y = ArgMax<axis = 1>(c)  z = Gather<axis = 1>(c, one)",
        [PLANES],
        [i([[[0, 0]]]), PLANES[:, :1]],
        SWAP | {"one": i(1)},
    ),
    "and so does their order when flattened": (
        "c = Conv(a, w)  y = Flatten(c)  z = CumSum(c, one)",
        [PLANES],
        [f([3, 4, 1, 2]), f([[[3, 4]], [[4, 6]]])],
        SWAP | {"one": np.int64(1)},
    ),
    "Softmax took all later axes until opset 13": (
        "y = Softmax<axis = 1>(a)",
        [np.ones((1, 2, 2), "f")],
        [np.full((1, 2, 2), 0.25, "f")],
        {},
        12,
    ),
    "and just the one since": (
        "y = Softmax<axis = 1>(a)",
        [np.ones((1, 2, 2), "f")],
        [np.full((1, 2, 2), 0.5, "f")],
        {},
        13,
    ),
    "Resize was asymmetric in opset 10": (
        'y = Resize<mode = "linear">(a, scales)',
        [image(0, 4)],
        [image(0, 2, 4, 4)],
        {"scales": f(1, 1, 2)},
        10,
    ),
    "attributes that later became inputs": (
        "y = Clip<min = 2.0>(a)  z = Slice<starts = [1], ends = [9]>(a)",
        [f(1, 3)],
        [f(2, 3), f(3)],
        {},
        9,
    ),
    "NaN passes Relu and Clip": (
        "y = Relu(a)  z = Clip(a, low, high)",
        [f(nan, -inf)],
        [f(nan, 0), f(nan, 0)],
        {"low": np.float32(0), "high": np.float32(1)},
    ),
    "NaN passes Min and Max from either side": (
        "y = Min(a, b)  z = Max(a, b)",
        [f(nan, 1), f(1, nan)],
        [f(nan, nan)] * 2,
    ),
    "the first NaN is both the largest and the least": (
        "y = ArgMax(a)  z = ArgMin(a)",
        [f(1, nan, inf, nan, -inf)],
        [i(1), i(1)],
    ),
    "NaN is cast to 0, and to true": (
        "y = Cast<to = 7>(a)  z = Cast<to = 9>(a)",
        [f(nan, 0)],
        [i(0, 0), np.array([True, False])],
    ),
    "NaN passes a pool, and is the largest": (
        "y = MaxPool<kernel_shape = [2]>(a)  v, z = TopK(a, two)",
        [image(1, nan, 3, 3)],
        [image(nan, nan, 3), i([[1, 2]])],
        {"two": i(2)},
    ),
    "a query whose keys are all hidden by -inf gives zeros": attention(-inf, [0, 0]),
    "a query whose keys are all hidden by the lowest float gives their mean": attention(
        np.finfo(np.float32).min, [4, 5]
    ),
    "a causal query sees the used part of its cache": cached(1, 4, [1.5]),
    "causal queries end where the used keys do": cached(2, 2, [0, 0.5], opset=25),
    "a query before the first key gives zeros": cached(3, 2, [0, 0, 0.5]),
    "a NaN key gives NaN": cached(1, 4, [nan], key=nan),
    "an exponent is not rounded to f16": (
        "y = Pow(a, b)  z = Pow(a, c)",
        [half(-1, -1), i(2049, 2048), f(2049, 4097)],
        [half(-1, 1), half(-1, -1)],
    ),
    "nor to f32, nor to f64": (
        "y = Pow(a, b)",
        [f(-1, -1, -1), i(2**24 + 1, 2**53 + 1, 2**53 + 2)],
        [f(-1, -1, 1)],
    ),
    "nor to a narrower integer, or to any": (
        "y = Pow(a, b)  z = Pow(a, c)",
        [np.int32([0, 9]), i(2**32, 2), f(1, 0.5)],
        [np.int32([0, 81]), np.int32([0, 3])],
    ),
    "a norm's result has its scale's type": (
        "y = RMSNormalization<epsilon = 0.0>(a, b)",
        [half(512, -512), f(1e6, 1 + 2**-20)],
        [f(1e6, -1 - 2**-20)],
        {},
        23,
    ),
    "a filling of few bits is a number and not its code": (
        """n = Shape(a)  f = ConstantOfShape<value = float8e4m3fn[1] {60}>(n)  y = Cast<to = 1>(f)
        i = ConstantOfShape<value = int4[1] {13}>(n)  z = Cast<to = 1>(i)""",
        [f(0, 0)],
        [f(1.5, 1.5), f(-3, -3)],
        {},
        21,
    ),
    "a sum of a vast nothing": (
        "s = ReduceSum(nothing)  y = Add(a, s)",
        [f([1])],
        [f([1])],
        {"nothing": np.empty((2**40, 0), "f")},
    ),
    "an f16 batch norm cancels": (
        "y = BatchNormalization(a, one, zero, b, c)",
        [half([50]), half(50), half(1e-4)],
        [half([0])],
        {"one": half(1), "zero": half(0)},
    ),
}


def declare(names, arrays, has_shape):
    def one(name, array):
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = ",".join(map(str, array.shape)) if has_shape else ""
        return f"{onnx.TensorProto.DataType.Name(code).lower()}[{shape}] {name}"

    return ", ".join(map(one, names, arrays))


def check(folder, way, text, inputs, expected, constants=None, opset=20):
    graph = f"({declare('abc', inputs, True)}) => ({declare('yz', expected, False)}) {{ {text} }}"
    path, given = (
        write_model(folder, graph, constants, opset),
        dict(zip("abc", inputs, strict=False)),
    )
    model = kerf.compile(path, const=given) if way == "folded" else kerf.compile(path, target=way)
    for got, wanted in zip(
        model.run({} if way == "folded" else given).values(), expected, strict=True
    ):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("way", ["cpu", "folded", "cuda", "ptx"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, way, tmp_path, simulator, monkeypatch):
    """Only the PTX has NVIDIA's own mathematical functions, which round otherwise than libm's."""
    monkeypatch.setenv("KERF_SIM_PTX", "1" * (way == "ptx"))
    check(tmp_path, way.replace("ptx", "cuda"), *CASES[name])
