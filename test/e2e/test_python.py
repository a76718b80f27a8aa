"""The Python package."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from ml_dtypes import bfloat16

import kerf
from support import DIGITS, IMAGES, assert_close, reference, write_model

X = np.load(IMAGES)


@pytest.fixture(scope="module")
def model():
    return kerf.compile(DIGITS, no_db=True, threads=2)


def test_describes_itself(model):
    assert model.inputs == [kerf.TensorInfo("images", np.dtype("float32"), ("batch", 1, 8, 8))]
    assert [(info.name, info.shape) for info in model.outputs] == [("probabilities", ("batch", 10))]


def test_takes_arrays_of_any_layout(model):
    misaligned = np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (X, np.asfortranarray(X), X.astype(">f4"), X.repeat(2, 0)[::2], misaligned):
        assert_close([model(x)], reference(DIGITS)({"images": X}))


def test_refuses_what_it_would_have_to_convert(model):
    for bad, cause in [
        ((X.astype(float),), "float64"),
        ((X, X), "got 2 inputs"),
        ((None,), "object"),
    ]:
        with pytest.raises(kerf.Error, match=cause):
            model(*bad)
    with pytest.raises(kerf.Error, match="no input 'x'"):
        model.run({"x": X})


def test_threads_share_a_model(model):
    batches = [X[: 1 + i % 8].repeat(9, 0) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(model, batches)), [model(batch) for batch in batches])


def test_a_replaced_library_loads_anew(tmp_path):
    graphs = [f"(float[1] x) => (float[1] y) {{ y = {op}(x) }}" for op in ("Neg", "Abs")]
    models = [
        kerf.compile(write_model(tmp_path, text), output=tmp_path / "m.so") for text in graphs
    ]
    models.append(kerf.load(tmp_path / "m.so", threads=1))
    assert [float(m(np.float32([2]))[0]) for m in models] == [-2, 2, 2]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_duplicate_outlives_the_model_and_its_file(duplicate, tmp_path):
    model = kerf.compile(DIGITS, tmp_path / "m.so", threads=3)
    kerf.compile("op:Relu(x: [4])", tmp_path / "m.so")
    twin, description = duplicate(model), model.description
    del model
    assert (twin.threads, twin.description) == (3, description)
    assert_close([duplicate(twin)(X)], reference(DIGITS)({"images": X}))


def test_a_deep_copy_shares_nothing_that_can_change(model):
    first, second = copy.deepcopy([model, model])
    first.description["kernels"].clear()
    assert first is second and model.description["kernels"]


def test_a_model_goes_to_another_process(model):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(model, X).result(), model(X))


def test_a_model_proto_is_compiled_and_left_as_it_was():
    proto = onnx.load(DIGITS)
    before = proto.SerializeToString()
    assert_close([kerf.compile(proto)(X)], reference(DIGITS)({"images": X}))
    assert kerf.kernel_ids(proto) == kerf.kernel_ids(DIGITS)
    assert proto.SerializeToString() == before


def test_a_model_proto_with_weights_in_an_attribute_and_a_branch(tmp_path):
    text = """(float[600] x, bool c) => (float[600] y) {
        k = Constant<value = float {0}>()
        y = If(c) <then_branch = a () => (float[600] p) { p = Add(x, k) },
                   else_branch = b () => (float[600] q) { q = Mul(x, w) }>
    }"""
    proto, x = onnx.load(write_model(tmp_path, text)), np.arange(600, dtype="f")
    constant, branches = proto.graph.node
    constant.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(2 * x))
    branches.attribute[1].g.initializer.append(onnx.numpy_helper.from_array(x + 1, "w"))
    model = kerf.compile(proto)
    assert_close([model(x, np.array(True)), model(x, np.array(False))], [3 * x, x * (x + 1)])


def test_a_model_proto_needs_its_external_data_loaded(tmp_path):
    text = "(float[600] x) => (float[600] y) { y = Add(x, w) }"
    path = write_model(tmp_path, text, {"w": np.ones(600, "f")}, data_file="weights.bin")
    assert kerf.compile(onnx.load(path))(np.ones(600, "f")).sum() == 1200
    with pytest.raises(kerf.Error, match="tensor 'w' has its data in a file"):
        kerf.compile(onnx.load(path, load_external_data=False))


class Foreign:
    """An array that has nothing but DLPack."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


BFLOAT16_SUM = """(bfloat16[2,3] x, bfloat16[2,3] c) => (float[2,3] y) {
    a = Cast<to = 1>(x) b = Cast<to = 1>(c) y = Add(a, b)
}"""


def test_bfloat16_through_dlpack(tmp_path):
    model = kerf.compile(write_model(tmp_path, BFLOAT16_SUM))
    dense = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
    strided = torch.arange(20, dtype=torch.bfloat16).reshape(4, 5).T[1:3, 1:]
    assert model(Foreign(dense), Foreign(strided)).tolist() == (dense + strided).tolist()
    with pytest.raises(kerf.Error, match="input 'x' is not an array"):
        model(Foreign(dense.to(torch.float8_e4m3fn)), dense)


@pytest.mark.parametrize("kind", ["NumPy", "transposed", "file", "PyTorch", "DLPack"])
def test_a_bfloat16_constant(kind, tmp_path):
    values = [[1.5, -2, 2.0**100], [0, 2.0**-100, 7]]
    array, tensor = np.array(values, bfloat16), torch.tensor(values, dtype=torch.bfloat16)
    np.save(tmp_path / "c.npy", array)
    constant = {
        "NumPy": array,
        "transposed": np.asfortranarray(array),
        "file": tmp_path / "c.npy",
        "PyTorch": torch.nn.Parameter(tensor),
        "DLPack": Foreign(tensor),
    }[kind]
    model = kerf.compile(write_model(tmp_path, BFLOAT16_SUM), const={"c": constant})
    assert model(np.zeros((2, 3), bfloat16)).tolist() == values


def test_options(tmp_path):
    text = "(float[N,3,H,4] x, int64[2] s) => (float[] y) { r = Relu(x) y = Reshape(r, s) }"
    options = {
        "dims": {"N": 2, "H": (1, 2, 5)},
        "const": {"s": np.array([2, -1])},
        "input_layout": {"x": "nhwc"},
    }
    model = kerf.compile(write_model(tmp_path, text), **options)
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((2, "H", 4, 3), (2, "12*H"))
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 4), np.float32)
    np.testing.assert_array_equal(model(x.transpose(0, 2, 3, 1)), x.clip(0).reshape(2, -1))
    with pytest.raises(kerf.Error, match="H = 6, but it must be from 1 to 5"):
        model(np.zeros((2, 6, 4, 3), np.float32))


def test_an_index_out_of_range_is_an_error_and_the_model_lives_on(tmp_path):
    path = write_model(
        tmp_path, "(int64[N] i) => (float[N] y) { y = Gather(w, i) }", {"w": np.float32([1, 2, 3])}
    )
    model = kerf.compile(path)
    for bad in (3, -4, 2**62):
        with pytest.raises(kerf.Error, match=f"node 'y': index {bad} is out of range"):
            model(np.array([0] * 9 + [bad]))
    assert model(np.array([-1, 0])).tolist() == [3, 1]


def test_a_bad_index_is_named_in_a_vector_of_any_width(tmp_path):
    """Repeating each of `z` three times makes a vector's width a multiple of 3."""
    text = """(int64[96] i, float[32, 1] z) => (float[96] y) {
        q = Expand(z, thrice)  r = Reshape(q, flat)  p = Gather(w, i)  y = Add(r, p) }"""
    model = kerf.compile(write_model(tmp_path, text, {"w": (9,), "thrice": [32, 3], "flat": [96]}))
    for position in range(48):
        with pytest.raises(kerf.Error, match="index 777 is out of range"):
            model(777 * (np.arange(96) == position), np.zeros((32, 1), "f"))


def test_a_path_that_the_loader_would_expand_is_refused(tmp_path):
    kerf.compile(DIGITS, tmp_path / "$LIBRARY.so")
    (tmp_path / "$LIBRARY.so").rename(tmp_path / "$LIB.so")
    with pytest.raises(kerf.Error, match="loader would expand"):
        kerf.load(tmp_path / "$LIB.so")


def test_a_lone_kernel_to_tune_needs_no_list():
    assert kerf.tune(DIGITS, trials=2, kernels=kerf.kernel_ids(DIGITS)[1]).trials > 0


def test_a_node_may_read_one_input_twice():
    [y] = kerf.backend.run_node(onnx.helper.make_node("Add", ["x", "x"], ["y"]), [X, X])
    np.testing.assert_array_equal(y, 2 * X)


def test_sizes_that_must_agree_are_checked(tmp_path):
    model = kerf.compile(
        write_model(tmp_path, "(float[A] a, float[B] b) => (float[] y) { y = Add(a, b) }")
    )
    assert model(np.float32([1, 2]), np.float32([3, 4])).tolist() == [4, 6]
    with pytest.raises(kerf.Error, match="A = 2, B = 3"):
        model(np.ones(2, np.float32), np.ones(3, np.float32))


def test_an_empty_batch_runs_if_its_range_allows():
    assert kerf.compile(DIGITS, dims={"batch": (0, 1, 8)})(X[:0]).shape == (0, 10)


@pytest.mark.parametrize("op", ["Relu", "Exp", "Erf", "Tanh", "Sigmoid", "Log", "Softplus"])
def test_special_values(op, tmp_path):
    path = write_model(tmp_path, f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}")
    x = np.float32([np.inf, -np.inf, 0, 1e-40, 200, -200, *np.linspace(-20, 20, 999)])
    model = kerf.compile(path)
    np.testing.assert_allclose(model(x), reference(path)({"x": x})[0], rtol=1e-5, atol=1e-6)
    assert np.isnan(model(np.full(19, np.nan, np.float32))).all()
