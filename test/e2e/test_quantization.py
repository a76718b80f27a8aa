"""int8 models are computed in integers, exactly, from weights that stay int8."""

import numpy as np
import pytest

import kerf
from support import kerf_command, write_model

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=["cpu", "cuda"])
def target(request, simulator):
    return request.param


def integers(dtype, *shape):
    """Mostly the extremes, which is where sums saturate."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return RANDOM.integers(4 * low - 600, 4 * high, shape).clip(low, high).astype(dtype)


@pytest.mark.parametrize("lhs, rhs", [("uint8", "int8"), ("int8", "uint8"), ("uint8", "uint8")])
def test_matmul_is_exact(lhs, rhs, target, tmp_path):
    text = f"({lhs}[N, 999] x, {lhs} p) => (int32[N, 37] y) {{ y = MatMulInteger(x, w, p, q) }}"
    x, p, w, q = integers(lhs, 19, 999), integers(lhs), integers(rhs, 999, 37), integers(rhs, 37)
    model = kerf.compile(write_model(tmp_path, text, {"w": w, "q": q}), target=target)
    np.testing.assert_array_equal(model(x, p), (x.astype(int) - p) @ (w.astype(int) - q))


def test_a_qdq_conv_is_one_integer_kernel(target, tmp_path):
    text = """(uint8[N, 32, 6, 6] x) => (uint8[N, 64, 6, 6] y) {
        a = DequantizeLinear(x, step, p)
        b = DequantizeLinear<axis = 0>(w, steps)
        c = Conv<pads = [1, 1, 1, 1]>(a, b, bias)
        r = Relu(c)
        y = QuantizeLinear(r, coarse, p)
    }"""
    x, w = integers("uint8", 2, 32, 6, 6), integers("int8", 64, 32, 3, 3)
    # Powers of two leave nothing to the order of rounding.
    steps, bias = np.float32(2) ** RANDOM.integers(-3, 0, 64), RANDOM.integers(-99, 99, 64)
    weights = {"w": w, "steps": steps.astype("f"), "bias": bias.astype("f"), "p": np.uint8(100)}
    path = write_model(
        tmp_path, text, weights | {"step": np.float32(0.5), "coarse": np.float32(512)}
    )
    model = kerf.compile(path, target=target)

    padded = np.pad(x.astype(int) - 100, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    sums = np.einsum("nchwij,ocij->nhwo", windows, w.astype(int)) * 0.5 * steps + bias
    expected = (np.round(sums.clip(0) / 512) + 100).clip(0, 255).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(model(x), expected)
    assert model.description["memory"]["weight_bytes"] < 1.3 * w.nbytes
    [conv] = (k for k in model.description["kernels"] if "conv" in k["label"])
    assert conv["dtype"] == "uint8"
    assert "-> i32" in kerf_command("compile", path, "--emit", "graph", "-o", "-").stdout
