"""A sum's error must not depend much on its length, its axis or its layout.

All terms are positive, so each result is held to its own size, against NumPy in float64.
"""

import numpy as np
import pytest

import kerf
from support import write_model

TOLERANCE = 2e-5
TERMS = 10**7


def uniform(*shape):
    return np.random.default_rng(sum(shape)).random(shape, np.float32)


def tenths(*shape):
    """Equal terms all round the same way, which is the worst case."""
    return np.full(shape, 0.1, np.float32)


def run(folder, body, *inputs, weights=None, symbolic=False, **options):
    def declare(name, x):
        extents = (f"d{n}" if symbolic and n > 1000 else str(n) for n in x.shape)
        return f"float[{','.join(extents)}] {name}"

    text = f"({', '.join(map(declare, 'abc', inputs))}) => (float[] y) {{ {body} }}"
    return kerf.compile(write_model(folder, text, weights, opset=24), **options)(*inputs)


def assert_accurate(got, wanted):
    np.testing.assert_allclose(got.reshape(wanted.shape), wanted, rtol=TOLERANCE)


@pytest.fixture(params=[uniform, tenths])
def draw(request):
    return request.param


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "shape, axes",
    [
        ((TERMS,), [0]),
        ((TERMS, 3), [0]),
        ((TERMS // 8, 16), [0]),
        ((2, TERMS // 4, 5), [1]),
        ((3000, 3, 3001), [0, 2]),
        ((TERMS // 3, 2, 3), [0, 2]),
    ],
)
def test_a_reduction(shape, axes, symbolic, draw, tmp_path):
    x = draw(*shape)
    y = run(tmp_path, "y = ReduceSum(a, axes)", x, weights={"axes": axes}, symbolic=symbolic)
    assert_accurate(y, x.sum(tuple(axes), float))


FORMULAS = {
    "ReduceMean(a, axes)": lambda x, axis: x.mean(axis),
    "ReduceL2(a, axes)": lambda x, axis: np.sqrt((x * x).sum(axis)),
    "ReduceLogSumExp(a, axes)": lambda x, axis: np.log(np.exp(x).sum(axis)),
    "Softmax<axis = {}>(a)": lambda x, axis: np.exp(x) / np.exp(x).sum(axis, keepdims=True),
    "LpNormalization<p = 1, axis = {}>(a)": lambda x, axis: x / x.sum(axis, keepdims=True),
    "CumSum(a, axis)": lambda x, axis: x.cumsum(axis),
}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_along_either_axis(formula, axis, draw, tmp_path):
    x = draw(*[2, TERMS // 4][:: 1 if axis else -1])
    y = run(tmp_path, f"y = {formula.format(axis)}", x, weights={"axes": [axis], "axis": axis})
    assert_accurate(y, FORMULAS[formula](x.astype(float), axis))


def test_a_product_of_many_factors(tmp_path):
    x = np.full((10**6, 2), 1 + 2**-20, np.float32)
    y = run(tmp_path, "y = ReduceProd(a, axes)", x, weights={"axes": [0]})
    assert_accurate(y, x.astype(float).prod(0))


def test_the_position_of_the_largest_among_very_many(tmp_path):
    x = np.zeros(2**27 + 5, "f")
    x[-2] = 1
    text = f"(float[{x.size}] x) => (int64[1] y) {{ y = ArgMax(x) }}"
    assert kerf.compile(write_model(tmp_path, text))(x) == x.size - 2


@pytest.mark.parametrize("disabled", [[], ["channels-last"]])
def test_an_instance_norm_after_a_conv(disabled, tmp_path):
    x = (uniform(1, 3, 1024, 1024) < 0.97).astype("f")
    weights = {"w": uniform(16, 3, 1, 1), "one": np.ones(16, "f"), "zero": np.zeros(16, "f")}
    body = "c = Conv(a, w)  y = InstanceNormalization(c, one, zero)"
    y = run(tmp_path, body, x, weights=weights, disable_pass=disabled)
    c = np.einsum("oi,nihw->nohw", weights["w"][..., 0, 0].astype(float), x)
    wanted = (c - c.mean((2, 3), keepdims=True)) / np.sqrt(c.var((2, 3), keepdims=True) + 1e-5)
    np.testing.assert_allclose(y, wanted, rtol=0, atol=TOLERANCE * np.abs(wanted).max())


@pytest.mark.parametrize("kind", ["input", "symbolic", "weight"])
@pytest.mark.parametrize(
    "left, right", [((TERMS,), (TERMS,)), ((1, 10**6), (10**6, 5)), ((13, 200_000), (200_000, 40))]
)
def test_a_matmul(left, right, kind, draw, tmp_path):
    a, b = draw(*left), draw(*right)
    inputs, weights = ([a], {"b": b}) if kind == "weight" else ([a, b], None)
    y = run(tmp_path, "y = MatMul(a, b)", *inputs, weights=weights, symbolic=kind == "symbolic")
    assert_accurate(y, a.astype(float) @ b)


@pytest.mark.parametrize(
    "image, groups", [((100_000, 3, 3), 1), ((2, 700, 700), 1), ((4, 700, 700), 4)]
)
def test_a_conv_whose_filter_covers_its_image(image, groups, draw, tmp_path):
    x, w = draw(1, *image), draw(16 if groups == 1 else 4, image[0] // groups, *image[1:])
    y = run(tmp_path, f"y = Conv<group = {groups}>(a, w)", x, weights={"w": w})
    assert_accurate(y, (x.reshape(groups, *w.shape[1:]).astype(float) * w).sum((1, 2, 3)))


@pytest.mark.parametrize("pool", ["GlobalAveragePool", "AveragePool<kernel_shape = [1500, 1500]>"])
def test_a_pool(pool, draw, tmp_path):
    x = draw(1, 3, 1500, 1500)
    assert_accurate(run(tmp_path, f"y = {pool}(a)", x), x.mean((2, 3), float))


def test_attention_over_many_keys(draw, tmp_path):
    query, keys = draw(1, 1, 2, 8), draw(1, 1, 10**6, 8)
    y = run(tmp_path, "y = Attention<scale = 1.0>(a, b, b)", query, keys)
    weights = np.exp(query.astype(float) @ keys.swapaxes(2, 3))
    assert_accurate(y, weights / weights.sum(-1, keepdims=True) @ keys)


def test_many_updates_of_one_element(draw, tmp_path):
    updates, weights = draw(10**6), {"at": np.zeros(10**6, "i4")}
    body = 'y = ScatterElements<reduction = "add">(a, at, b)'
    y = run(tmp_path, body, np.zeros(1, "f"), updates, weights=weights)
    assert_accurate(y, updates.sum(dtype=float))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("kind", ["columns", "row", "matmul", "attention"])
def test_in_the_simulator(kind, symbolic, simulator, tmp_path):
    """With fewer terms, which are still enough for a plain sum to be ten times too far off."""
    count = 50_000
    body, inputs, wanted = {
        "columns": ("y = ReduceSum(a, axes)", [tenths(count, 40)], 0.1 * count),
        "row": ("y = ReduceSum(a)", [tenths(20 * count)], 2 * count),
        "matmul": ("y = MatMul(a, b)", [tenths(20, count), tenths(count, 24)], 0.01 * count),
        "attention": ("y = Attention(a, b, b)", [tenths(1, 1, 2, 8), tenths(1, 1, count, 8)], 0.1),
    }[kind]
    y = run(tmp_path, body, *inputs, weights={"axes": [0]}, symbolic=symbolic, target="cuda")
    np.testing.assert_allclose(y, wanted, rtol=TOLERANCE)
