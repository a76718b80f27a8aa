"""int8 models are computed in integers, exactly, from weights that stay int8."""

import numpy as np
import pytest

import kerf
from support import kerf_command, write_model

RANDOM = np.random.default_rng(0)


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


@pytest.mark.parametrize("depth", ["70000", "K"])
@pytest.mark.parametrize("product", ["MatMul(a, b)", "Gemm(a, b)"])
def test_a_deep_qdq_product_does_not_wrap(product, depth, target, tmp_path):
    text = f"""(uint8[2, {depth}] x, uint8[{depth}, 3] w) => (float[2, 3] y) {{
        a = DequantizeLinear(x, step)  b = DequantizeLinear(w, step)  y = {product} }}"""
    model = kerf.compile(write_model(tmp_path, text, {"step": np.float32(1 / 255)}), target=target)
    y = model(np.full((2, 70000), 255, "uint8"), np.full((70000, 3), 255, "uint8"))
    np.testing.assert_allclose(y, 70000, rtol=2e-5)


@pytest.mark.parametrize("op", ["QLinearMatMul", "QLinearConv"])
def test_a_deep_qlinear_product_does_not_wrap(op, tmp_path):
    shapes = [(1, 70000), (70000, 1)] if op == "QLinearMatMul" else [(1, 70000, 1)] * 2
    x, w = (np.full(shape, 255, "uint8") for shape in shapes)
    text = f"(uint8{list(x.shape)} x) => (uint8[] y) {{ y = {op}(x, s, p, w, s, p, coarse, p) }}"
    weights = {"w": w, "s": np.float32(1 / 255), "p": np.uint8(0), "coarse": np.float32(1000)}
    assert kerf.compile(write_model(tmp_path, text, weights))(x).item() == 70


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
