"""Random operators: their distributions, and what their numbers follow from."""

import numpy as np
import pytest
from scipy import stats

import kerf
from support import kerf_command, write_model

COUNT = 40_000


def compiled(folder, body, result="float[N]", given="float[N] x", **options):
    text = f"({given}) => ({result} y) {{ {body} }}"
    return kerf.compile(write_model(folder, text), **options)


def drawn(model, x=None, seed=3):
    model.seed(seed)
    return model(np.zeros(COUNT, np.float32) if x is None else x)


@pytest.mark.parametrize(
    ("body", "result", "distribution"),
    [
        ("y = RandomUniformLike<low = -2.0, high = 3.0>(x)", "float[N]", stats.uniform(-2, 5)),
        ("y = RandomNormalLike<mean = 1.0, scale = 0.5>(x)", "float[N]", stats.norm(1, 0.5)),
        ("y = RandomNormalLike<dtype = 11>(x)", "double[N]", stats.norm()),
        (f"y = RandomUniform<shape = [{COUNT}], dtype = 11>()", "double[?]", stats.uniform()),
        (f"y = RandomNormal<shape = [{COUNT}], dtype = 10>()", "float16[?]", stats.norm()),
    ],
)
def test_the_distribution(tmp_path, body, result, distribution):
    y = drawn(compiled(tmp_path, body, result)).astype(np.float64)
    assert stats.kstest(y, distribution.cdf).pvalue > 0.001
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.02


def test_choices(tmp_path):
    chances = np.full(COUNT, 0.3, np.float32)
    chances[:2] = 0, 1
    y = drawn(compiled(tmp_path, "y = Bernoulli(x)"), chances)
    assert list(y[:2]) == [0, 1] and abs(y.mean() - 0.3) < 0.01

    shares = np.array([[0.5, 0.2, 0, 0.3], [0, 0, 0.1, 0.9]], np.float32)
    model = compiled(
        tmp_path, f"y = Multinomial<sample_size = {COUNT}>(x)", "int32[2, ?]", "float[2, 4] x"
    )
    with np.errstate(divide="ignore"):
        y = drawn(model, np.log(shares) + 7)
    found = np.array([np.bincount(row, minlength=4) for row in y]) / COUNT
    np.testing.assert_allclose(found, shares, atol=0.01)
    assert not found[shares == 0].any()


def test_dropout_in_training(tmp_path):
    body = (
        "r = Constant<value = float {0.25}>() t = Constant<value = bool {1}>() y = Dropout(x, r, t)"
    )
    y = drawn(compiled(tmp_path, body), np.full(COUNT, 3, np.float32))
    assert set(y) == {0, 4} and abs(y.mean() - 3) < 0.05


TWO = "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)"


def test_runs_are_fresh_and_repeat_from_a_seed(tmp_path):
    model, x = compiled(tmp_path, TWO, threads=2), np.zeros(COUNT, np.float32)
    first, second = drawn(model), model(x)
    assert abs(first.var() - 2) < 0.1, "two nodes must not draw the same"
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert abs(np.corrcoef(first, drawn(model, seed=4))[0, 1]) < 0.02
    for again in (model, compiled(tmp_path, TWO, threads=1)):
        np.testing.assert_array_equal(drawn(again), first)
        np.testing.assert_array_equal(again.session()(x), second)


@pytest.mark.parametrize(("attributes", "repeats"), [("", False), ("<seed = 5.0>", True)])
def test_the_seed_of_a_node_or_else_the_clock(tmp_path, attributes, repeats):
    x = np.zeros(9, np.float32)
    models = [compiled(tmp_path, f"y = RandomUniformLike{attributes}(x)") for _ in range(2)]
    first, other = (model(x) for model in models)
    assert np.array_equal(first, other) == repeats
    assert not np.array_equal(first, models[0](x))


LOOP = """n = Constant<value = int64 {3}>()
    y = Loop<body = step (int64 i, bool go) => (bool on, float[N] r)
        { on = Identity(go) r = RandomUniformLike(x) }>(n, "")"""


def test_each_step_of_a_loop_draws_anew(tmp_path):
    y = drawn(compiled(tmp_path, LOOP, "float[3, N]"))
    assert np.abs(np.corrcoef(y) - np.eye(3)).max() < 0.02


def test_the_evaluator_draws_the_same(tmp_path):
    for body, result in ((TWO, "float[N]"), (LOOP, "float[3, N]")):
        path = write_model(tmp_path, f"(float[N] x) => ({result} y) {{ {body} }}")
        assert "matches" in kerf_command("verify", path, "--dim", "N=1:50:99").stdout


def test_a_gpu_draws_the_same(tmp_path, simulator):
    x = np.zeros(300, np.float32)
    models = compiled(tmp_path, TWO), compiled(tmp_path, TWO, target="cuda", arch="sm_90")
    np.testing.assert_allclose(*(drawn(model, x) for model in models), atol=1e-5)
    np.testing.assert_allclose(*(model(x) for model in models), atol=1e-5)
