"""`--precision int8`: Kerf's own quantiser, with and without samples."""

import numpy as np
import pytest

import kerf
from precision_support import CNN, MLP, draw, errors_of, formats_of, l2_error, weights
from support import kerf_command, labels, write_model

PRODUCT = "(float[N, 96] x) => (float[N, 128] y) { y = MatMul(x, w1) }"
CONV = "(float[N, 24, 13, 11] x) => (float[N, 32, 11, 9] y) { y = Conv(x, f1) }"


@pytest.mark.parametrize("text", [MLP, CNN], ids=["mlp", "cnn"])
@pytest.mark.parametrize("count", [0, 8])
@pytest.mark.parametrize("where", [{}, {"arch": "portable"}, {"target": "cuda"}], ids=str)
def test_products_and_convs_become_bytes(tmp_path, simulator, text, count, where):
    path = write_model(tmp_path, text, weights())
    model = kerf.compile(path, precision="int8", samples=draw(text, count) or None, **where)
    assert set(formats_of(model)) == {"int8"}
    errors = errors_of(model, path, draw(text, 3, seed=1))
    assert min(errors) > 3e-3 and max(errors) < 0.04
    exact = kerf.compile(path, disable_pass="winograd", **where)
    sizes = [each.description["memory"]["weight_bytes"] for each in (model, exact)]
    assert sizes[0] < 0.35 * sizes[1]


def test_each_row_and_each_column_has_its_own_scale(tmp_path):
    w = weights()["w1"] * np.logspace(-6, 6, 128, dtype="f")
    x = draw(MLP, 1)[0]["x"] * np.float32([[1e-9], [1], [0], [1e9], [1]])
    x[4, 0] = np.nan
    y = kerf.compile(write_model(tmp_path, PRODUCT, {"w1": w}), precision="int8")(x)
    lengths = np.outer(np.linalg.norm(x[:4], axis=1), np.linalg.norm(w, axis=0))
    assert np.all(np.abs(y[:4] - x[:4] @ w) <= 0.01 * lengths) and np.isnan(y[4]).all()


def test_a_calibrated_conv_has_no_kernel_to_find_its_scale(tmp_path):
    path = write_model(tmp_path, CNN, weights())
    dynamic, calibrated = (
        labels(kerf.compile(path, precision="int8", samples=samples))
        for samples in (None, draw(CNN, 2))
    )
    assert any("reduce" in label for label in dynamic)
    assert not any("reduce" in label for label in calibrated)


@pytest.mark.parametrize("text, like", [(PRODUCT, MLP), (CONV, CNN)], ids=["matmul", "conv"])
def test_outliers_move_into_the_weights(tmp_path, text, like):
    """Two channels are large, and their weights small."""
    samples, fresh, given = draw(like, 16), draw(like, 4, seed=1), weights()
    for sample in (*samples, *fresh):
        sample["x"][:, :2] *= 100
    given["w1"][:2] /= 100
    given["f1"][:, :2] /= 100
    path = write_model(tmp_path, text, given)
    dynamic, calibrated = (
        np.mean(errors_of(kerf.compile(path, precision="int8", samples=each), path, fresh))
        for each in (None, samples)
    )
    assert calibrated < dynamic / 4


@pytest.mark.parametrize("text, like", [(PRODUCT, MLP), (CONV, CNN)], ids=["matmul", "conv"])
def test_the_bias_of_rounded_weights_is_corrected(tmp_path, text, like):
    """Inputs that are nearly constant turn the weights' rounding into a constant error."""
    samples, [fresh] = draw(like, 16), draw(like, 1, seed=1)
    for sample in (*samples, fresh):
        sample["x"] = 1 + sample["x"] / 30
    path = write_model(tmp_path, text, weights())
    exact = kerf.compile(path)(fresh["x"])

    def bias_of(**options):
        y = kerf.compile(path, precision="int8", **options)(fresh["x"])
        others = (0, *range(2, y.ndim))
        return l2_error(y.mean(others), exact.mean(others))

    assert bias_of(samples=samples) < bias_of() / 5


def test_small_weights_and_grouped_convs_stay_f32(tmp_path):
    text = """(float[1, 512, 5, 5] x) => (float[1, 4, 3, 3] y) {
        a = Conv<group = 512>(x, depthwise)  y = Conv(a, small) }"""
    path = write_model(tmp_path, text, {"depthwise": (512, 1, 3, 3), "small": (4, 512, 1, 1)})
    assert formats_of(kerf.compile(path, precision="int8")) == ["f32", "f32"]


@pytest.mark.parametrize("text", [MLP, CNN], ids=["mlp", "cnn"])
def test_it_verifies_and_tunes(tmp_path, text):
    path = write_model(tmp_path, text, weights())
    kerf_command("verify", path, "--precision", "int8", "--each-kernel")
    result = kerf_command("tune", path, "--precision", "int8", "--trials", 3, "--time", "1h")
    assert "warning" not in result.stderr
