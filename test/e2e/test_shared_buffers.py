"""Kernels with several results, with results that are windows, and with tied ones."""

import numpy as np
import pytest

import kerf
from support import assert_close, kerf_command, labels, random_inputs, reference, write_model


@pytest.fixture
def checked(target, tmp_path):
    """Compiles a graph, and checks it between guard pages or in the simulator."""

    def check(text, weights=None, inputs=None, **sizes):
        path = write_model(tmp_path, text, weights)
        model = kerf.compile(path, target=target)
        inputs = random_inputs(model, **sizes) | (inputs or {})
        before = {name: x.copy() for name, x in inputs.items()}
        outputs = list(model.run(inputs).values())
        assert_close(outputs, reference(path)(before))
        assert_close(list(inputs.values()), list(before.values()), tolerance=0)
        options = ["--target", target, *["--each-kernel"] * ("Loop" not in text)]
        for name, x in inputs.items():
            np.save(tmp_path / f"{name}.npy", x)
            options += ["--input", f"{name}={tmp_path / name}.npy"]
        kerf_command("verify", path, *options)
        return model

    return check


def results(model):
    return [result for kernel in model.description["kernels"] for result in kernel["results"]]


def test_a_residual_sum_and_its_norm_are_one_kernel(checked):
    text = """(float[N, 70] x, float[N, 70] skip) => (float[N, 70] sum, float[N, 70] y) {
        sum = Add(x, skip)  y = LayerNormalization(sum, scale, bias) }"""
    model = checked(text, {"scale": (70,), "bias": (70,)}, N=5)
    assert len(labels(model)) == 1 and len(results(model)) == 2


def test_a_concat_is_written_in_place(checked):
    text = """(float[N, 16, 9, 9] x) => (float[N, 8, 9, 9] y) {
        a = Conv(x, u)  b = Conv<pads = [1, 1, 1, 1]>(x, v)  r = Relu(b)
        c = Concat<axis = 1>(a, r)  y = Conv(c, w) }"""
    model = checked(text, {"u": (50, 16, 1, 1), "v": (16, 16, 3, 3), "w": (8, 66, 1, 1)}, N=2)
    assert not any("concat" in label for label in labels(model))
    windows = [result["window_of"]["shape"] for result in results(model) if "window_of" in result]
    assert windows == [["N", 9, 9, 66]] * 2


def test_a_growing_concat_has_one_buffer(checked):
    text = """(float[N, 32] x) => (float[N, 96] y) {
        a = MatMul(x, u)  b = MatMul(a, u)  ab = Concat<axis = 1>(a, b)
        c = MatMul(ab, v)  y = Concat<axis = 1>(a, b, c) }"""
    model = checked(text, {"u": (32, 32), "v": (64, 32)}, N=7)
    assert [result["window_of"]["shape"] for result in results(model)] == [["N", 96]] * 3


def test_gate_and_up_are_one_product(checked):
    text = """(float[N, 24] x) => (float[N, 24] y) {
        gate = MatMul(x, g)  up = MatMul(x, u)  s = Sigmoid(gate)  silu = Mul(gate, s)
        h = Mul(silu, up)  y = MatMul(h, d) }"""
    model = checked(text, {"g": (24, 50), "u": (24, 50), "d": (50, 24)}, N=9)
    assert sum("matmul" in label for label in labels(model)) == 2


def test_a_chain_of_scatters_copies_once(checked):
    steps = " ".join(f"x{i + 1} = ScatterND(x{i}, i{i}, u)" for i in range(32))
    text = f"(float[100, 8] x0, float[1, 8] u) => (float[100, 8] x32) {{ {steps} }}"
    model = checked(text, {f"i{i}": np.array([[3 * i]]) for i in range(32)})
    assert ["tied_to" in result for result in results(model)] == [False] + [True] * 31


def test_updates_see_their_source_unchanged(checked):
    text = """(float[6, 8] x, int64[6, 1] to) => (float[6, 8] y) {
        a = Softmax(x)  y = ScatterND(a, to, a) }"""
    checked(text, inputs={"to": np.array([[1], [2], [3], [4], [5], [0]])})


@pytest.mark.parametrize("count", [0, 1, 4, 5])
def test_a_loop_updates_its_state_in_place(count, checked):
    text = """(float[50, 8] x, int64 count) => (float[50, 8] y) {
        y = Loop(count, yes, x) <body = step (int64 i, bool go, float[50, 8] a)
                => (bool more, float[50, 8] b) {
            more = Identity(go)  at = Reshape(i, square)  b = ScatterND(a, at, row) }> }"""
    weights = {"yes": np.array(True), "square": np.array([1, 1]), "row": (1, 8)}
    model = checked(text, weights, {"count": np.array(count)})
    whole = [result for result in results(model) if np.prod(result["shape"]) == 400]
    assert ["tied_to" in result for result in whole] == [True]
