"""The Python package."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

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
