"""An operator on 16-bit floats keeps its intermediate values and its constants in f32.

So it gives what its f32 twin does, rounded once. In each case below, some step of the formula
would overflow f16, or would lose all its digits in either type.
"""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kerf
from support import reference, write_model


def around(center, *shape):
    return center * np.random.default_rng(0).uniform(0.9, 1.1, shape)


def channels(*values):
    return {
        name: np.full(2, value, float)
        for name, value in zip(["scale", "bias", "mean", "variance"], values, strict=False)
    }


IMAGE, LARGE = np.full((1, 2, 4, 4), 50.0), around(300, 1, 8, 4, 4)
BATCH_NORM = "y = BatchNormalization({}, scale, bias, mean, variance)"
LABELS = {"labels": np.zeros(3000, np.int64)}
# The graph, its input x, and its constants.
CASES = {
    "BatchNormalization": (BATCH_NORM.format("x"), IMAGE + 0.25, channels(1, 0, 50, 1e-4)),
    "BatchNormalization after a conv": (
        "c = Conv(x, w)" + BATCH_NORM.format("c"),
        IMAGE + 0.25,
        channels(1, 0, 50, 1e-4) | {"w": np.eye(2).reshape(2, 2, 1, 1)},
    ),
    "AveragePool": ("y = AveragePool<kernel_shape = [256, 256]>(x)", around(2, 1, 2, 256, 256)),
    "AveragePool with padding": (
        "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        100 * LARGE,
    ),
    "GlobalAveragePool": ("y = GlobalAveragePool(x)", around(2, 1, 2, 256, 256)),
    "LpPool": ("y = LpPool<kernel_shape = [2, 2], p = 3>(x)", LARGE),
    "GlobalLpPool": ("y = GlobalLpPool(x)", LARGE),
    "LRN": ("y = LRN<size = 5>(x)", LARGE),
    "LpNormalization": ("y = LpNormalization(x)", LARGE),
    "MeanVarianceNormalization": ("y = MeanVarianceNormalization(x)", LARGE - 600 * (LARGE > 300)),
    "InstanceNormalization": (
        "y = InstanceNormalization(x, scale, bias)",
        around(9000, 1, 2, 8, 8),
        channels(1, 0),
    ),
    "RMSNormalization": ("y = RMSNormalization(x, scale)", LARGE, {"scale": np.ones(4)}),
    "ReduceL2": ("y = ReduceL2(x)", LARGE),
    "ReduceMean": ("y = ReduceMean(x)", 100 * LARGE),
    "ReduceLogSum": ("y = ReduceLogSum(x)", 100 * LARGE),
    "ReduceLogSumExp": ("y = ReduceLogSumExp(x)", np.zeros(70_000)),
    "Mean": ("y = Mean(x, x, x)", 100 * LARGE),
    "Gemm": ("y = Gemm<alpha = 1e-3, transB = 1>(x, x)", LARGE.reshape(4, -1)),
    "Einsum": ('y = Einsum<equation = "ij,ij,i->i">(x, x, w)', LARGE[0, 0], {"w": around(1e-3, 4)}),
    "NegativeLogLikelihoodLoss": (
        "y = NegativeLogLikelihoodLoss(x, labels)",
        around(-30, 3000, 4),
        LABELS,
    ),
    "SoftmaxCrossEntropyLoss": (
        "y = SoftmaxCrossEntropyLoss(x, labels)",
        around(30, 3000, 2) * [0, 1],
        LABELS,
    ),
    "Softplus": ("y = Softplus(x)", around(20, 8)),
    "Attention": ("y = Attention(x, x, x)", around(100, 1, 2, 3, 16)),
    "Resize": (
        'y = Resize<mode = "cubic">(x, , , sizes)',
        around(58_000, 1, 1, 4, 4),
        {"sizes": np.array([1, 1, 7, 9])},
    ),
}


@pytest.mark.parametrize("way", ["cpu", "folded", "cuda"])
@pytest.mark.parametrize("narrow", [np.float16, bfloat16])
@pytest.mark.parametrize("name", CASES)
def test_rounds_once(name, narrow, way, simulator, tmp_path):
    body, x, constants = (*CASES[name], {})[:3]

    def write(dtype):
        word = np.dtype(dtype).name.replace("32", "")
        text = f"({word}[{','.join(map(str, x.shape))}] x) => ({word}[] y) {{ {body} }}"
        weights = {
            key: value.astype(narrow).astype(dtype) if value.dtype.kind == "f" else value
            for key, value in constants.items()
        }
        opset = 23 if name in ("Attention", "RMSNormalization") else 21
        return write_model(tmp_path, text, weights, opset, name=word)

    x = x.astype(narrow)
    [wanted] = reference(write(np.float32))({"x": x.astype("f")})
    if way == "folded":
        got = kerf.compile(write(narrow), const={"x": x})()
    else:
        got = kerf.compile(write(narrow), target=way)(x)
    assert got.dtype == narrow
    last_place = 2.0 ** (-10 if narrow is np.float16 else -7)
    np.testing.assert_allclose(
        got.astype("f"), wanted, rtol=0, atol=last_place * np.abs(wanted).max()
    )
