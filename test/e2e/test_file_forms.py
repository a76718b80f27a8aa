"""The less common ways in which a file may say the same thing."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import kerf
from support import write_model

ADD = "(float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }"
X, W = np.ones((2, 3), "f"), np.float32([[0, 5, 0], [0, 0, 7]])


def load(folder, *arguments, **options):
    return onnx.load(write_model(folder, *arguments, **options), load_external_data=False)


def compile_as_it_is(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return kerf.compile(folder / "model.onnx")


def sparse(positions):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(positions)), W.shape)


@pytest.mark.parametrize("positions", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize("holder", ["initializer", "attribute"])
def test_a_sparse_tensor(holder, positions, tmp_path):
    model = load(tmp_path, ADD)
    if holder == "initializer":
        model.graph.sparse_initializer.append(sparse(positions))
    else:
        model.graph.node.insert(
            0, helper.make_node("Constant", [], "w", sparse_value=sparse(positions))
        )
    np.testing.assert_array_equal(compile_as_it_is(model, tmp_path)(X), X + W)


@pytest.mark.parametrize(
    "positions, cause",
    [
        ([1, 6], "index 6 for an extent of 6"),
        ([[0, 3], [1, 2]], "index 3 for an extent of 3"),
        ([-1, 2], "index -1"),
        ([1], "do not fit its values"),
    ],
)
def test_a_sparse_tensor_with_bad_positions(positions, cause, tmp_path):
    model = load(tmp_path, ADD)
    model.graph.sparse_initializer.append(sparse(positions))
    with pytest.raises(kerf.Error, match=cause):
        compile_as_it_is(model, tmp_path)


def test_data_location_decides_where_a_tensor_is(tmp_path):
    model = load(tmp_path, ADD, {"w": W})
    (2 * W).tofile(tmp_path / "other.bin")
    [tensor] = model.graph.initializer
    tensor.external_data.add(key="location", value="other.bin")
    np.testing.assert_array_equal(compile_as_it_is(model, tmp_path)(X), X + W)
    tensor.data_location = tensor.EXTERNAL
    np.testing.assert_array_equal(compile_as_it_is(model, tmp_path)(X), X + 2 * W)
    tensor.ClearField("external_data")
    with pytest.raises(kerf.Error, match="external, but has no location"):
        compile_as_it_is(model, tmp_path)


def test_subgraphs_list_their_initializers_as_inputs(tmp_path):
    text = """(float[2, 3] x, int64 n, bool c) => (float[2, 3] y) {
        sum = Loop(n, , x) <body = step (int64 i, bool go, float[2, 3] v, float[1] two)
            => (bool more, float[2, 3] next) <float[1] two = {2}> {
                more = Identity(go)  next = Add(v, two) }>
        y = If(c) <
            then_branch = a (float[1] k) => (float[2, 3] p) <float[1] k = {3}> { p = Mul(sum, k) },
            else_branch = b () => (float[2, 3] q) { q = Neg(sum) }>
    }"""
    model = load(tmp_path, text, opset=8)
    model.ir_version = 3
    compiled = compile_as_it_is(model, tmp_path)
    np.testing.assert_array_equal(compiled(X, np.array(2), np.array(True)), 15 * X)


def test_an_opset_from_the_future_is_refused(tmp_path):
    newest = onnx.defs.onnx_opset_version()
    kerf.compile(write_model(tmp_path, ADD, {"w": W}, opset=newest))
    for opset in (newest + 1, 99):
        with pytest.raises(kerf.Error, match=f"has opset {opset}, but the newest .* is {newest}"):
            kerf.compile(write_model(tmp_path, ADD, {"w": W}, opset=opset))
