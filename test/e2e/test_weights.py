"""How weights are stored, and how they are prepared if they are not constants."""

import numpy as np
import pytest

import kerf
from support import assert_close, kerf_command, labels, random_inputs, reference, write_model

RANDOM = np.random.default_rng(0)
BYTES = RANDOM.integers(-128, 128, (512, 1000), np.int8)
SCALES = RANDOM.uniform(0.001, 0.01, 1000).astype("f")


def compile_and_check(path, target="cpu", **sizes):
    kerf_command("compile", path, "-o", path.with_suffix(".so"), "--target", target)
    model = kerf.load(path.with_suffix(".so"))
    inputs = random_inputs(model, **sizes)
    assert_close(list(model.run(inputs).values()), reference(path)(inputs))
    return model


def test_a_filter_that_is_an_input_gets_winograd(tmp_path):
    text = """(float[8, 64, 28, 28] x, float[64, 64, 3, 3] w) => (float[8, 64, 28, 28] y) {
        y = Conv<pads = [1, 1, 1, 1]>(x, w) }"""
    model = compile_and_check(write_model(tmp_path, text))
    assert "prepare weight" in labels(model)
    assert any(kernel["schedule"].startswith("winograd") for kernel in model.description["kernels"])


@pytest.mark.parametrize("rows, is_packed", [(1, False), (2000, True)])
def test_a_matrix_that_is_an_input_is_packed_where_that_pays(rows, is_packed, tmp_path):
    text = f"""(float[{rows}, 512] x, float[500, 512] w) => (float[{rows}, 500] y) {{
        y = Gemm<transB = 1>(x, w) }}"""
    model = compile_and_check(write_model(tmp_path, text))
    assert ("prepare weight" in labels(model)) == is_packed


@pytest.mark.parametrize("head", ["t = Transpose(table)", "t = Identity(copy)"])
def test_a_tied_embedding_is_stored_once(head, target, tmp_path):
    table = RANDOM.standard_normal((1000, 64), "f")
    text = f"""(int64[N] ids) => (float[N, 1000] y) {{
        x = Gather(table, ids)  h = Tanh(x)  {head}  y = MatMul(h, t) }}"""
    path = write_model(tmp_path, text, {"table": table, "copy": table.T.copy()})
    assert (
        compile_and_check(path, target, N=5).description["memory"]["weight_bytes"]
        < 1.1 * table.nbytes
    )


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    "widening, weights",
    [
        ("w = DequantizeLinear(q, s)", {"q": BYTES, "s": SCALES}),
        ("d = DequantizeLinear<axis = 0>(q, s)  w = Transpose(d)", {"q": BYTES.T, "s": SCALES}),
        ("c = Cast<to = 1>(q)  w = Mul(c, s)", {"q": BYTES, "s": SCALES}),
        ("w = Cast<to = 1>(q)", {"q": BYTES.astype("f2")}),
    ],
)
def test_a_narrow_weight_stays_narrow(widening, weights, rows, target, tmp_path):
    text = f"(float[{rows}, 512] x) => (float[{rows}, 1000] y) {{ {widening}  y = MatMul(x, w) }}"
    model = compile_and_check(write_model(tmp_path, text, weights), target)
    assert model.description["memory"]["weight_bytes"] < 1.1 * weights["q"].nbytes


@pytest.mark.parametrize("axis, blocks", [(0, (16, 1000)), (1, (512, 32))])
@pytest.mark.parametrize(
    "depth, product", [(512, "MatMul(x, w)"), (1000, "Gemm<transB = 1>(x, w)")]
)
def test_the_parameters_of_a_block_are_stored_once(depth, product, axis, blocks, target, tmp_path):
    text = f"""(float[N, {depth}] x) => (float[] y) {{
        w = DequantizeLinear<axis = {axis}, block_size = 32>(q, s, zero)  y = {product} }}"""
    weights = {"q": BYTES, "s": blocks, "zero": np.resize(BYTES, blocks)}
    model = compile_and_check(write_model(tmp_path, text, weights, opset=21), target, N=40)
    assert model.description["memory"]["weight_bytes"] < 1.1 * (BYTES.nbytes + 5 * np.prod(blocks))


def test_a_narrow_filter_stays_narrow(target, tmp_path):
    # Panels of any width divide these outputs, so none is stored with padding.
    text = """(float[1, 64, 14, 14] x) => (float[1, 192, 14, 14] y) {
        w = DequantizeLinear<axis = 0>(q, s)  y = Conv<pads = [1, 1, 1, 1]>(x, w) }"""
    weights = {"q": BYTES[:192, :576].reshape(192, 64, 3, 3), "s": SCALES[:192]}
    model = compile_and_check(write_model(tmp_path, text, weights), target)
    assert model.description["memory"]["weight_bytes"] < 1.1 * weights["q"].nbytes
