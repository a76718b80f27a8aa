"""Operators that have generators of their own on a GPU: their results, and how they fill it."""

import numpy as np
import pytest
from scipy.special import ndtr

import kerf
from gpu_errors import TOLERANCES, error_of
from sets import tutorial
from support import assert_close, generators_of, random_inputs, reference, write_model
from test_cuda_models import verify_counting

pytestmark = pytest.mark.usefixtures("simulator")
RANDOM = np.random.default_rng(3)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def boxes(count):
    corners = RANDOM.uniform(0, 100, (1, count, 2))
    return np.concatenate([corners, corners + RANDOM.uniform(5, 25, corners.shape)], 2).astype("f")


# The model, its constants, its inputs, and its generator. Each has one long slice.
LONG = {
    "TopK": (
        "(float[1, N] x) => (float[1, 50] y, int64[1, 50] i) { y, i = TopK(x, k) }",
        {"k": [50]},
        {"x": normal(1, 20000).round(2)},
        "sorting",
    ),
    "ArgMax": (
        "(float[N] x) => (int64[1] i) { i = ArgMax(x) }",
        {},
        {"x": normal(20000).round()},
        "teams",
    ),
    "CumSum": (
        "(int64[N] x) => (int64[N] y) { y = CumSum<reverse = 1, exclusive = 1>(x, axis) }",
        {"axis": np.int64(0)},
        {"x": RANDOM.integers(-9, 9, 50001)},
        "scanning",
    ),
    "ScatterElements": (
        """(float[5000] x, int64[N] i, float[N] u) => (float[5000] y) {
            y = ScatterElements<reduction = "add">(x, i, u)
        }""",
        {},
        {"x": normal(5000), "i": RANDOM.integers(-50, 5000, 9000) // 7, "u": normal(9000)},
        "scattering",
    ),
    "ScatterND": (
        """(float[900, 40] x, int64[N, 1] i, float[N, 40] u) => (float[] y) {
            y = ScatterND(x, i, u)
        }""",
        {},
        {"x": normal(900, 40), "i": RANDOM.permutation(900)[:600, None], "u": normal(600, 40)},
        "scattering",
    ),
    "ReduceSum": (
        "(float[N, 100] x) => (float[1, 1] y) { y = ReduceSum(x) }",
        {},
        {"x": abs(normal(2000, 100))},
        "teams",
    ),
    "Softmax": (
        "(float[N] x) => (float[N] y) { y = Softmax(x) }",
        {},
        {"x": normal(150000)},
        "teams",
    ),
    "NonMaxSuppression": (
        """(float[1, N, 4] b, float[1, 1, N] s) => (int64[?, 3] y) {
            y = NonMaxSuppression(b, s, most, overlap)
        }""",
        {"most": [200], "overlap": np.float32([0.4])},
        {"b": boxes(700), "s": normal(1, 1, 700)},
        "suppressing",
    ),
}


@pytest.mark.parametrize("name", LONG)
@pytest.mark.parametrize("is_expected", [True, False])
@pytest.mark.usefixtures("either_form")
def test_one_long_slice_is_shared_among_blocks(name, is_expected, tmp_path):
    """Unless that length `is_expected`, the library was compiled for the default size."""
    text, constants, inputs, generator = LONG[name]
    path = write_model(tmp_path, text, constants)
    length = max(list(inputs.values())[-1].shape)
    dims = {"N": length} if is_expected else {}
    model = kerf.compile(path, target="cuda", arch="sm_90", dims=dims)
    assert generator in generators_of(model)
    assert_close(model.run(inputs).values(), reference(path)(inputs))


@pytest.mark.parametrize("name", LONG)
def test_no_such_operator_is_one_block(name, tmp_path):
    text, constants, inputs, _ = LONG[name]
    path = write_model(tmp_path, text, constants)
    _, launches = verify_counting(path, inputs, tmp_path, each_kernel=False)
    busiest = max(launches, key=lambda launch: launch["global_requests"])
    assert busiest["blocks"] >= 8, busiest


def test_sorting_puts_nan_last_and_keeps_the_order_of_zeros(tmp_path):
    text = "(float[300] x) => (float[] y, int64[] i) { y, i = TopK<largest = 0>(x, k) }"
    model = kerf.compile(write_model(tmp_path, text, {"k": [300]}), target="cuda")
    x = RANDOM.choice(np.float32([0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-40, -3]), 300)
    np.testing.assert_array_equal(model(x)[1], np.argsort(x, kind="stable"))


def test_a_scatter_reports_a_bad_index(tmp_path):
    text, _, inputs, _ = LONG["ScatterElements"]
    model = kerf.compile(write_model(tmp_path, text), target="cuda")
    with pytest.raises(kerf.Error, match="index 5000"):
        model.run(inputs | {"i": np.append(inputs["i"][1:], 5000)})


def test_a_transpose_moves_whole_sectors(tmp_path):
    text = "(float[2, 64, 8, 12] x) => (float[] y) { y = Transpose<perm = [0, 2, 3, 1]>(x) }"
    x = normal(2, 64, 8, 12)
    _, [counts] = verify_counting(write_model(tmp_path, text), {"x": x}, tmp_path)
    assert counts["global_sectors"] == 2 * x.nbytes // 32
    assert counts["shared_requests"] > 0 and counts["bank_conflicts"] == 0


def test_an_int8_network_has_its_convs_on_tensor_cores(tmp_path):
    network = tutorial("resnet18_int8")
    path = network.path()
    model = kerf.compile(path, target="cuda", arch="sm_90")
    kernels = model.description["kernels"]
    convs = [kernel for kernel in kernels if kernel["label"].startswith("conv")]
    assert len(convs) == 20 and all(k["schedule"].startswith("tiled") for k in convs)
    assert not any(kernel["cuda"]["spill_bytes"] for kernel in kernels)
    _, launches = verify_counting(path, network.inputs(), tmp_path)
    for kernel, counted in zip(kernels, launches, strict=True):
        assert (counted["tensor_instructions"] > 0) == (kernel in convs), kernel


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_one_row_reads_each_code_of_a_4_bit_weight_once(precision, tmp_path):
    text = "(float[1, 1024] x) => (float[1, 256] y) { y = MatMul(x, w) }"
    path = write_model(tmp_path, text, {"w": (1024, 256)})
    options = ["--weights", "int4", "--precision", precision]
    _, launches = verify_counting(path, {"x": normal(1, 1024)}, tmp_path, *options)
    model = kerf.compile(path, target="cuda", weights="int4", precision=precision)
    assert "unpacking" in generators_of(model)
    assert launches[-1]["blocks"] == 32


ATTENTION = """(float16[1, 4, Q, 64] q, float16[1, 2, K, 64] k, float16[1, 2, K, 64] v)
    => (float16[1, 4, Q, 64] y) {{ y = Attention<is_causal = {causal}>(q, k, v) }}"""


def attend(folder, causal, queries, keys, *options):
    path = write_model(folder, ATTENTION.format(causal=causal), opset=23)
    lengths = {"q": (4, queries), "k": (2, keys), "v": (2, keys)}
    inputs = {name: normal(1, *shape, 64).astype("f2") for name, shape in lengths.items()}
    sizes = ["--dim", f"Q={queries}", "--dim", f"K={keys}"]
    outputs, launches = verify_counting(path, inputs, folder, *sizes, *options)
    assert error_of(outputs["y"], reference(path)(inputs)[0]) < TOLERANCES["f16"]
    return launches


def test_one_query_is_split_over_the_keys(tmp_path):
    parts, _ = attend(tmp_path, 0, 1, 2000)
    assert parts["blocks"] >= 100


@pytest.mark.parametrize("arch, sixteenths", [("sm_90", 9), ("sm_90a", 10)])
def test_causal_attention_skips_the_blocks_that_it_hides(arch, sixteenths, tmp_path_factory):
    """A block has 64 queries, and 64 keys on sm_90 or 128 on sm_90a."""
    [[whole], [causal]] = (
        attend(tmp_path_factory.mktemp("attention"), causal, 512, 512, "--arch", arch)
        for causal in (0, 1)
    )
    assert 16 * causal["tensor_instructions"] == sixteenths * whole["tensor_instructions"] > 0


@pytest.mark.parametrize("arch", ["sm_90", "sm_90a"])
@pytest.mark.parametrize("hidden", [-1e4, -1e9, -3e38])
def test_rows_that_a_finite_mask_hides_whole_or_in_part(hidden, arch, tmp_path):
    text = """(float[2, 70, 64] q, float[2, 64, 200] k, float[2, 200, 64] v, float[70, 200] m)
        => (float[2, 70, 64] y) {
        products = MatMul(q, k)  scores = Add(products, m)  p = Softmax(scores)  y = MatMul(p, v)
    }"""
    model = kerf.compile(write_model(tmp_path, text), target="cuda", arch=arch, precision="f16")
    inputs = random_inputs(model)
    inputs["q"] /= 8
    inputs["q"][:, 0], inputs["m"][0], inputs["m"][1, :130], inputs["m"][2, 5:] = 0, *[hidden] * 3
    scores = inputs["q"].astype("d") @ inputs["k"] + inputs["m"]
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    expected = weights / weights.sum(-1, keepdims=True) @ inputs["v"]
    assert any("attention" in generator for generator in generators_of(model))
    assert error_of(model.run(inputs)["y"][:, :3], expected[:, :3]) < TOLERANCES["f16"]


@pytest.mark.usefixtures("either_form")
def test_gelu_is_as_exact_as_f32_out_to_its_tails(tmp_path):
    path = write_model(tmp_path, "(float[N] x) => (float[N] y) { y = Gelu(x) }")
    model = kerf.compile(path, target="cuda")
    far = np.geomspace(1e-30, 1e38, 500)
    x = np.concatenate([np.linspace(-8, 8, 4001), far, -far]).astype("f")
    assert (abs(model(x) - x * ndtr(x.astype("d"))) <= 2e-7 * abs(x.astype("d"))).all()
    np.testing.assert_array_equal(model(np.array([np.inf, np.nan, -30], "f")), [np.inf, np.nan, 0])
