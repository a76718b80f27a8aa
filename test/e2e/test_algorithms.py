"""Operators whose algorithm depends on their sizes, on both sides of each such choice."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import kerf
from support import KERF, assert_close, generators_of, random_inputs, reference, write_model

needs_avx2 = pytest.mark.skipif(
    "avx2" not in Path("/proc/cpuinfo").read_text(), reason="this CPU has no AVX2"
)


def compile_and_check(folder, text, weights=None, sizes=({},)):
    path = write_model(folder, text, weights)
    model = kerf.compile(path)
    for each in sizes:
        inputs = random_inputs(model, **each)
        assert_close(model.run(inputs).values(), reference(path)(inputs), tolerance=1e-5)
    return model


def as_complex(x):
    return x[..., 0].astype("d") + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def assert_transform(actual, expected):
    error = np.linalg.norm(as_complex(actual) - expected) / np.linalg.norm(expected)
    assert error < (100 * np.finfo(actual.dtype).eps if actual.itemsize == 8 else 1e-6)


# One product; two stages and three; a large prime as a radix; and primes too large for that.
@pytest.mark.parametrize("points", [100, 1000, 8192, 127 * 12, 1031, 2 * 4099])
@pytest.mark.parametrize("inverse", [0, 1])
def test_a_transform_of_any_length(points, inverse, tmp_path):
    text = f"(float[3, {points}, 2] x) => (float[] y) {{ y = DFT<inverse = {inverse}>(x) }}"
    library = tmp_path / "m.so"
    model = kerf.compile(write_model(tmp_path, text), library)
    x = random_inputs(model)["x"]
    assert_transform(model(x), (np.fft.ifft if inverse else np.fft.fft)(as_complex(x)))
    assert library.stat().st_size < 2 << 20


@pytest.mark.parametrize("kind", ["float", "double"])
def test_a_transform_of_symbolic_length(kind, tmp_path):
    text = f"({kind}[B, T, 1] x) => ({kind}[] y) {{ y = DFT<onesided = 1>(x) }}"
    model = kerf.compile(write_model(tmp_path, text))
    for points in (1, 2, 33, 1024, 1025, 8193, 70001):
        x = random_inputs(model, B=2, T=points)["x"]
        assert_transform(model(x), np.fft.rfft(x[..., 0].astype("d")))
    assert model(np.zeros((0, 9, 1), x.dtype)).shape == (0, 5, 2)


@pytest.mark.parametrize("given, points", [(513, 1024), (300, 1031), (900, 1200)])
def test_a_real_signal_from_half_of_its_spectrum(given, points, tmp_path):
    text = f"(float[2, {given}, 2] x) => (float[] y) {{ y = DFT<inverse = 1, onesided = 1>(x, n) }}"
    model = kerf.compile(write_model(tmp_path, text, {"n": np.int64(points)}))
    x = random_inputs(model)["x"]
    assert_transform(model(x), np.fft.irfft(as_complex(x), points))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("kind", ["float", "double", "int64"])
def test_top_k_keeps_ties_in_order(kind, largest, tmp_path):
    text = f"""({kind}[N] x, int64[1] k) => ({kind}[] v, int64[] i) {{
        v, i = TopK<largest = {largest}>(x, k)
    }}"""
    model, random = kerf.compile(write_model(tmp_path, text)), np.random.default_rng(0)
    special = [-(2**63), 2**63 - 1, 0] if kind == "int64" else [np.nan, -np.nan, -np.inf, -0.0, 0.0]
    for length in (1, 17, 129, 5000):
        mixed = random.integers(-9, 9, length).astype(model.inputs[0].dtype)
        mixed[random.integers(0, length, 20)] = random.choice(np.array(special, mixed.dtype), 20)
        for x in (mixed, np.sort(mixed), np.zeros_like(mixed)):
            ranks = np.unique(x, return_inverse=True)[1]
            expected = np.argsort(-ranks if largest else ranks, kind="stable")
            for k in {0, 1, min(40, length), length // 4, length}:
                np.testing.assert_array_equal(model(x, np.int64([k]))[1], expected[:k])


@pytest.mark.parametrize("most, threshold", [(5, 0.0), (1000, 0.9), (1000, 2.0), (0, 0.5)])
def test_suppression_among_many_boxes(most, threshold, tmp_path):
    text = """(float[2, N, 4] b, float[2, 3, N] s) => (int64[] y) {
        y = NonMaxSuppression(b, s, most, overlap, threshold)
    }"""
    limits = {"most": [most], "overlap": np.float32([0.3]), "threshold": np.float32([threshold])}
    path, random = write_model(tmp_path, text, limits), np.random.default_rng(0)
    corners = random.uniform(0, 50, (2, 700, 2))
    boxes = np.concatenate([corners, corners + random.uniform(1, 20, corners.shape)], -1)
    # The classes have unequal numbers of candidates.
    scores = random.uniform(0, 1, (2, 3, 700)) ** [[1], [9], [0.2]]
    inputs = {"b": boxes.astype("f"), "s": scores.astype("f")}
    assert_close(kerf.compile(path).run(inputs).values(), reference(path)(inputs))


@pytest.mark.parametrize(
    "node, filters",
    [
        ("MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)", None),
        ("AveragePool<kernel_shape = [2, 3], pads = [0, 2, 1, 0]>(x)", None),
        ("Conv<group = 9, pads = [2, 2, 2, 2]>(x, w)", (18, 1, 5, 5)),
        ("Conv<dilations = [2, 3]>(x, w)", (2, 9, 2, 3)),
    ],
)
def test_a_lone_window_leaves_channels_first(node, filters, tmp_path):
    text = f"(float[N, 9, H, 70] x) => (float[] y) {{ y = {node} }}"
    sizes = [{"N": 2, "H": 3}, {"N": 1, "H": 150}]
    model = compile_and_check(tmp_path, text, filters and {"w": filters}, sizes)
    assert generators_of(model)[-1] == "planar" and "transpose" not in generators_of(model)


@pytest.mark.parametrize("kind", ["float", "float16", "uint8", "int8"])
def test_a_planar_maximum_orders_every_value(kind, tmp_path):
    text = f"""({kind}[1, 2, 4, 50] x) => ({kind}[] y) {{
        y = MaxPool<kernel_shape = [1, 2], pads = [0, 1, 0, 0]>(x)
    }}"""
    model = kerf.compile(write_model(tmp_path, text))
    assert generators_of(model) == ["planar"]
    dtype = model.inputs[0].dtype
    values = [-np.inf, -9, -1e-7, 0, 1e-7, 9, np.inf, np.nan, -np.nan]
    values = np.array(values if dtype.kind == "f" else [0, 1, 127, 128, 255]).astype(dtype)
    x = np.random.default_rng(0).choice(values, (1, 2, 4, 50))
    expected = np.maximum(x, np.concatenate([x[..., :1], x[..., :-1]], -1))
    np.testing.assert_array_equal(model(x), expected)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_large_pool_goes_an_axis_at_a_time(op, tmp_path):
    node = f"{op}<kernel_shape = [9, 7], pads = [4, 1, 2, 3], strides = [2, 1], ceil_mode = 1>(x)"
    model = compile_and_check(tmp_path, f"(float[2, 16, 19, 17] x) => (float[] y) {{ y = {node} }}")
    assert sum("pool" in kernel["label"] for kernel in model.description["kernels"]) == 2


@pytest.mark.parametrize(
    "block, strides, pads, dilations",
    [
        ([3, 3], [1, 1], [1, 1, 1, 1], [1, 1]),
        ([4, 4], [4, 4], [0, 0, 0, 0], [1, 1]),
        ([5, 2], [2, 3], [3, 0, 1, 2], [1, 1]),
        ([2, 3], [2, 1], [0, 1, 0, 0], [2, 3]),
    ],
)
def test_windows_are_folded_back(block, strides, pads, dilations, tmp_path):
    image = np.array([13, 38])
    span = (np.array(block) - 1) * dilations + 1
    count = np.prod((image + pads[:2] + pads[2:] - span) // strides + 1)
    text = f"""(float[2, {3 * np.prod(block)}, {count}] x) => (float[] y) {{
        y = Col2Im<strides = {strides}, pads = {pads}, dilations = {dilations}>(x, image, block)
    }}"""
    compile_and_check(tmp_path, text, {"image": image, "block": block})


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL1"])
@pytest.mark.parametrize("kind", ["float", "int32"])
def test_a_full_reduction_is_shared_out(op, kind, tmp_path):
    path = write_model(tmp_path, f"({kind}[N] x) => ({kind}[] y) {{ y = {op}(x) }}")
    model = kerf.compile(path, threads=4, dims={"N": (1, 2_000_000, 10**7)})
    assert max(model.description["tasks"]) >= 4
    for length in (1, 7, 1_000_003):
        x = np.abs(random_inputs(model, N=length)["x"]) + 1
        x = -x if op == "ReduceMax" else x  # So that padding with zeros would show.
        assert_close([model(x)], reference(path)({"x": x}))


@pytest.mark.parametrize("depth", [65536, 100_003, "K"])
def test_a_deep_product_is_shared_out(depth, tmp_path):
    text = f"(float[5, {depth}] a, float[{depth}, 20] b) => (float[] y) {{ y = MatMul(a, b) }}"
    dims = {"K": (0, 100_000, 10**6)} if depth == "K" else {}
    model = kerf.compile(write_model(tmp_path, text), threads=4, dims=dims)
    assert max(model.description["tasks"]) >= 4
    for length in (0, 3, 50_001):
        a, b = random_inputs(model, K=length).values()
        assert_close([model(a, b)], [(a.astype("d") @ b).astype("f")], tolerance=1e-5)


@pytest.mark.parametrize("taps, pads", [(7, [3, 3, 3, 3]), (6, [0, 2, 1, 0]), (5, [0, 0, 0, 0])])
def test_a_strided_stem_gets_winograd(taps, pads, tmp_path):
    text = f"""(float[N, 3, H, 131] x) => (float[] y) {{
        y = Conv<pads = {pads}, strides = [2, 2]>(x, w) }}"""
    path = write_model(tmp_path, text, {"w": (64, 3, taps, taps)})
    model = kerf.compile(path, dims={"H": (7, 128, 999)})
    assert generators_of(model)[:2] == ["interleave", "winograd"]
    for height in (7, 8, 77):
        inputs = random_inputs(model, N=2, H=height)
        assert_close(model.run(inputs).values(), reference(path)(inputs), tolerance=2e-5)


@needs_avx2
@pytest.mark.parametrize("outliers, group", [(0, 4), (9, 4), (3000, 2)])
def test_bytes_without_vnni_never_saturate(outliers, group, tmp_path):
    random = np.random.default_rng(0)
    w = random.integers(-64, 65, (512, 96), np.int8)
    for row, column in random.integers(0, (256, 96), (outliers, 2)):
        w[2 * row : 2 * row + 2, column] = random.choice([-128, 127])
    text = "(uint8[N, 512] x) => (int32[N, 96] y) { y = MatMulInteger(x, w) }"
    model = kerf.compile(write_model(tmp_path, text, {"w": w}), arch="x86-64-v3")
    assert f"group={group}" in model.description["kernels"][-1]["schedule"]
    x = np.maximum(random.integers(0, 256, (9, 512), np.uint8), np.uint8([[0], [255], [0]] * 3))
    np.testing.assert_array_equal(model(x), x.astype("i") @ w.astype("i"))


@needs_avx2
@pytest.mark.parametrize("channels, outputs", [(114, 4), (115, 2), (1800, 2)])
def test_winograd_on_bytes_is_exact_at_the_extremes(channels, outputs, tmp_path):
    w = np.full((32, channels, 3, 3), -128, np.int8)
    w[16:] = np.random.default_rng(0).choice([-128, 127], w[16:].shape)
    text = f"(uint8[1, {channels}, 26, 26] x) => (int32[] y) {{ y = ConvInteger(x, w) }}"
    model = kerf.compile(write_model(tmp_path, text, {"w": w}), arch="x86-64-v3")
    assert any(f"winograd={outputs}" in k["schedule"] for k in model.description["kernels"])
    x = np.full((1, channels, 26, 26), 255, np.uint8)
    x[:, :, 6:] = np.random.default_rng(1).choice([0, 255], x[:, :, 6:].shape)
    # The signs of the input transform's largest row, along both axes.
    signs = np.array([1, 0, -1, 0, 1, 0])
    x[:, :, 12:18, :6] = 255 * (np.outer(signs, signs) > 0)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("i"), (3, 3), (2, 3))
    np.testing.assert_array_equal(model(x), np.einsum("nchwyx,ocyx->nohw", windows, w.astype("i")))


def test_causal_attention_does_not_visit_hidden_values(tmp_path):
    shape = "float[1, 2, 300, 32]"
    text = f"""({shape} q, {shape} k, {shape} v) => ({shape} y) {{
        y = Attention<is_causal = 1>(q, k, v) }}"""
    model = kerf.compile(write_model(tmp_path, text, opset=23))
    inputs = random_inputs(model)
    expected = model(*inputs.values())
    inputs["v"][:, :, 200:] = np.nan
    np.testing.assert_array_equal(model(*inputs.values())[:, :, :150], expected[:, :, :150])


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
def test_padding_of_a_symbolic_line(mode, tmp_path):
    text = f'(float[3, W] x) => (float[] y) {{ y = Pad<mode = "{mode}">(x, p) }}'
    model = kerf.compile(write_model(tmp_path, text, {"p": np.int64([0, 19, 0, 5])}))
    for width in (1, 2, 7, 20, 301):
        x = random_inputs(model, W=width)["x"]
        np.testing.assert_array_equal(model(x), np.pad(x, [(0, 0), (19, 5)], mode))


@needs_avx2
@pytest.mark.parametrize("kind", ["uint8", "float16", "float", "int64"])
def test_the_end_of_a_line_is_stored_with_no_mask(kind, tmp_path):
    text = f"""({kind}[3, W] a, {kind}[3, V] b) => ({kind}[] y) {{
        y = Concat<axis = 1>(a, b) }}"""
    model = kerf.compile(write_model(tmp_path, text), arch="x86-64-v3")
    for width in range(35):
        a, b = random_inputs(model, W=width, V=34 - width).values()
        np.testing.assert_array_equal(model(a, b), np.hstack([a, b]))
    command = [KERF, "compile", write_model(tmp_path, text), "--arch", "x86-64-v3"]
    code = subprocess.check_output([*command, "--emit", "llvm", "-o", "-"], text=True)
    assert "masked.store" not in code


@needs_avx2
@pytest.mark.parametrize("inner", [2, 3, "C"])
@pytest.mark.parametrize(
    "node, expected",
    [
        ("Pad(x, p)", lambda x: np.pad(x, [(1, 0), (2, 3), (0, 0)])),
        ("Concat<axis = 1>(x, x)", lambda x: np.hstack([x, x])),
        ("CumSum(x, zero)", lambda x: x.cumsum(0)),
        ("ArgMax(x)", lambda x: x.argmax(0, keepdims=True)),
    ],
)
def test_short_last_axes_are_walked_as_one(node, expected, inner, tmp_path):
    text = f"(float[5, 37, {inner}] x) => (y) {{ y = {node} }}"
    weights = {"p": np.int64([1, 2, 0, 0, 3, 0]), "zero": np.int64(0)}
    model = kerf.compile(write_model(tmp_path, text, weights), arch="x86-64-v3")
    # Two or three elements alone would get four lanes at most.
    assert int(model.description["kernels"][0]["schedule"].split("lanes=")[1].split()[0]) >= 8
    for channels in (0, 1, 5, 40):
        x = random_inputs(model, C=channels)["x"]
        assert_close([model(x)], [expected(x)], tolerance=1e-5)


@pytest.mark.parametrize("shape", [(45, 3, 70), (9, 2, 2, 33)])
def test_a_transpose_joins_short_last_axes(shape, tmp_path):
    order = [len(shape) - 1, *range(len(shape) - 1)]
    text = f"(float{list(shape)} x) => (float[] y) {{ y = Transpose<perm = {order}>(x) }}"
    assert generators_of(compile_and_check(tmp_path, text)) == ["transpose"]


@pytest.mark.parametrize("length, wanted", [(20, 2), (300, 31), (300, 32), (700, 500), (700, 600)])
@pytest.mark.parametrize("distinct", [3, 10**6])
def test_top_k_weeds_out_no_winner(length, wanted, distinct, tmp_path):
    text = f"(int32[9, {length}] x) => (v, i) {{ v, i = TopK<largest = 0>(x, k) }}"
    model = kerf.compile(write_model(tmp_path, text, {"k": np.int64([wanted])}))
    x = np.random.default_rng(0).integers(0, distinct, (9, length), np.int32)
    np.testing.assert_array_equal(model(x)[1], x.argsort(kind="stable")[:, :wanted])


@needs_avx2
def test_the_end_of_a_symbolic_line_of_pixels(tmp_path):
    text = "(float[3, W] x) => (y) { padded = Pad(x, p)  y = Reshape(padded, shape) }"
    weights = {"p": np.int64([0, 2, 1, 2]), "shape": np.int64([4, -1, 9])}
    model = kerf.compile(write_model(tmp_path, text, weights), arch="x86-64-v3")
    assert generators_of(model) == ["interleave"]
    for width in (5, 68, 77, 140):
        x = random_inputs(model, W=width)["x"]
        np.testing.assert_array_equal(model(x), np.pad(x, [(0, 1), (2, 2)]).reshape(4, -1, 9))


def test_a_model_of_very_many_kernels(tmp_path):
    steps = " ".join(f"p{i} = MatMul(h{i}, w)  h{i + 1} = Tanh(p{i})" for i in range(600))
    text = f"(float[N, 8] h0) => (float[] y) {{ {steps}  y = Add(h600, h3) }}"
    weights = {"w": np.eye(8, k=1, dtype="f") + np.eye(8, k=-7, dtype="f")}
    model = compile_and_check(tmp_path, text, weights, [{"N": 1}, {"N": 5}])
    assert len(model.description["kernels"]) >= 600
