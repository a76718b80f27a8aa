"""Symbolic extents at every size, 0 and 1 included, and the formulas that models make of them."""

import itertools

import numpy as np
import pytest
import torch
import torchvision

import kerf
from support import assert_close, labels, random_inputs, reference, write_model


def check(path, target, **sizes):
    """One library agrees with ONNX Runtime at each combination of `sizes`."""
    model, oracle = kerf.compile(path, target=target), reference(path)
    for combination in itertools.product(*sizes.values()):
        feed = random_inputs(model, **dict(zip(sizes, combination, strict=True)))
        assert_close(model.run(feed).values(), oracle(feed))
    return model


def ints(**values):
    return {name: np.array([value]) for name, value in values.items()}


@pytest.mark.parametrize("a, b", [(-2, 2**63 - 1), (2**63 - 1, -1), (2, -(2**63))])
def test_a_choice_between_a_size_and_no_limit(tmp_path, a, b):
    text = """(float[N] x) => (float[] y) {
        n = Shape(x)  long = Greater(n, three)  end = Where(long, a, b)
        y = Slice(x, zero, end) }"""
    check(write_model(tmp_path, text, ints(a=a, b=b, three=3, zero=0)), "cpu", N=[2, 6])


def test_the_lowest_integer_is_divided_beside_a_size(tmp_path):
    text = """(float[N] x) => (int64[2] y, int64[2] z) {
        n = Shape(x)  both = Concat<axis = 0>(lowest, n)
        y = Div(both, three)  z = Mod(both, three) }"""
    check(write_model(tmp_path, text, ints(lowest=-(2**63), three=3)), "cpu", N=[7])


@pytest.mark.parametrize(
    "body",
    [
        "y = Min(a, b)",
        "t = Greater(a, b)  y = Where(t, b, a)",
        "s = Shape(b)  y = Expand(a, s)",
        "p = MatMul(a, w)  y = Add(p, b)",
        "s = Add(a, b)  y = MatMul(s, w)",
        "p = Softmax(a)  s = Mul(b, p)  y = ReduceMax(s)",
    ],
)
@pytest.mark.parametrize("rows", ["2", "m"])
def test_an_extent_of_1_broadcasts(body, rows, target, tmp_path):
    text = f"(float[n, 4] a, float[{rows}, 4] b) => (float[] y) {{ {body} }}"
    check(write_model(tmp_path, text, {"w": (4, 4)}), target, n=[1, 2], m=[1, 2])


def test_an_extent_of_1_broadcasts_to_0(target, tmp_path):
    text = """(float[n, 4] a) => (float[] y) {
        half = Slice(a, zero, back, zero, two)  y = Add(a, half) }"""
    check(write_model(tmp_path, text, ints(zero=0, back=-1, two=2)), target, n=[0, 1, 2, 3])


def test_the_batches_of_a_matmul_broadcast(target, tmp_path):
    text = "(float[n, 5, 8] a, float[m, 8, 20] b) => (float[] y) { y = MatMul(a, b) }"
    check(write_model(tmp_path, text), target, n=[1, 3], m=[1, 3])


def test_a_conv_is_repeated_for_a_larger_residual(target, tmp_path):
    text = """(float[n, 16, h, 6] a, float[m, 16, k, 6] b) => (float[] y) {
        c = Conv<pads = [1, 1, 1, 1]>(a, w)  s = Add(c, b)  y = Relu(s) }"""
    path = write_model(tmp_path, text, {"w": (16, 16, 3, 3)})
    model = check(path, target, n=[1, 2], m=[1, 2], h=[1, 5], k=[1, 5])
    same = text.replace("[m, 16, k, 6]", "[n, 16, h, 6]")
    path = write_model(tmp_path, same, {"w": (16, 16, 3, 3)}, name="same")
    assert labels(model) == labels(kerf.compile(path, target=target))


def test_attention_stays_one_kernel_though_its_mask_may_broadcast(target, tmp_path):
    text = """(float[n, 2, t, 8] q, float[m, 1, r, u] mask) => (float[] y) {
        k = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, k)  masked = Add(s, mask)
        p = Softmax(masked)  y = MatMul(p, q) }"""
    model = check(
        write_model(tmp_path, text), target, n=[1, 2], m=[1, 2], t=[5], r=[1, 5], u=[1, 5]
    )
    assert [label.split()[0] for label in labels(model)] == ["attention"]


def test_extents_that_do_not_broadcast_are_an_error(tmp_path):
    text = "(float[n] a, float[m] b) => (float[] y) { y = Add(a, b) }"
    model = kerf.compile(write_model(tmp_path, text))
    for n, m in [(2, 3), (3, 2), (0, 2), (2, 0)]:
        with pytest.raises(kerf.Error, match="broadcasting"):
            model(np.ones(n, "f"), np.ones(m, "f"))
    assert model(np.ones(1, "f"), np.ones(0, "f")).shape == (0,)


def test_a_row_that_data_picks_broadcasts(target, tmp_path):
    text = """(float[4, 3] x, int64[1] p) => (float[] y) {
        end = Add(p, one)  row = Slice(table, p, end)  y = Add(x, row) }"""
    path = write_model(tmp_path, text, {"table": (6, 3)} | ints(one=1))
    model, oracle = kerf.compile(path, target=target), reference(path)
    for p in (0, 5, -2):
        feed = {"x": np.ones((4, 3), "f"), "p": np.array([p])}
        assert_close(model.run(feed).values(), oracle(feed))


def test_a_cache_may_be_empty(target, tmp_path):
    text = """(float[1, 2, t, 4] x, float[1, 2, past, 4] cache) => (float[] y, float[] keys) {
        keys = Concat<axis = 2>(cache, x)  k = Transpose<perm = [0, 1, 3, 2]>(keys)
        s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, keys) }"""
    check(write_model(tmp_path, text), target, t=[1, 3], past=[0, 1, 7])


SLICES = {
    "x[n - 4 :]": "i = Sub(n, four)  y = Slice(x, i, end)",
    "x[: n - 4]": "i = Sub(n, four)  y = Slice(x, zero, i)",
    "x[4 - n : -n // 4]": "i = Sub(four, n)  m = Neg(n)  j = Div(m, four)  y = Slice(x, i, j)",
    "x[n - 4 :: -1]": "i = Sub(n, four)  y = Slice(x, i, start, zero, back)",
    "x[n % 4 : (n - 9) % 4]": "i = Mod(n, four)  m = Sub(n, nine)  j = Mod(m, four)"
    "  y = Slice(x, i, j)",
    "x[:: n // 4 + 1]": "q = Div(n, four)  s = Sub(q, back)  y = Slice(x, zero, end, zero, s)",
}
NUMBERS = ints(zero=0, back=-1, four=4, nine=9, start=-(2**63), end=2**63 - 1)


@pytest.mark.parametrize("name", SLICES)
def test_a_bound_may_have_either_sign(name, target, tmp_path):
    text = f"(float[N] x) => (float[] y) {{ n = Shape(x)  {SLICES[name]} }}"
    check(write_model(tmp_path, text, NUMBERS), target, N=range(1, 14))


@pytest.mark.parametrize("step", ["Add(q, one)", "Sub(even, nine)"])
def test_a_range_of_a_symbolic_step(step, target, tmp_path):
    text = f"""(float[N] x) => (int64[] y) {{
        n = Size(x)  q = Div(n, four)  even = Add(n, n)  step = {step}
        y = Range(four, n, step) }}"""
    numbers = {name: np.array(value) for name, value in {"one": 1, "four": 4, "nine": 9}.items()}
    check(write_model(tmp_path, text, numbers), target, N=range(14))


def test_a_symbolic_step_must_not_be_0(tmp_path):
    text = """(float[N] x) => (float[] y) {
        n = Shape(x)  step = Div(n, four)  y = Slice(x, zero, end, zero, step) }"""
    model = check(write_model(tmp_path, text, NUMBERS), "cpu", N=range(4, 20))
    with pytest.raises(kerf.Error, match="a slice's step"):
        model(np.ones(3, "f"))


class Windows(torch.nn.Module):
    """Pads an image to whole windows, mixes each, crops it again, and halves it."""

    def forward(self, x):
        for _ in range(4):
            h, w = x.shape
            x = torch.nn.functional.pad(x, (0, (4 - w % 4) % 4, 0, (4 - h % 4) % 4))
            rows, columns = x.shape[0] // 4, x.shape[1] // 4
            x = x.roll((-2, -2), (0, 1)).reshape(rows, 4, columns, 4).transpose(1, 2)
            x = x.reshape(-1, 16).softmax(-1).reshape(rows, columns, 4, 4).transpose(1, 2)
            x = x.reshape(4 * rows, 4 * columns).roll((2, 2), (0, 1))[:h, :w][::2, ::2]
        return x


def trace(module, example, axes, path):
    """The tracing exporter writes each size as a formula of the input's."""
    names = {"input_names": ["x"], "dynamic_axes": {"x": axes}}
    torch.onnx.export(module.eval(), (example,), path, dynamo=False, **names)
    return path


@pytest.mark.filterwarnings("ignore")
def test_windows_of_a_padded_image(target, tmp_path):
    path = trace(Windows(), torch.ones(37, 41), {0: "h", 1: "w"}, tmp_path / "m.onnx")
    check(path, target, h=[1, 16, 37], w=[3, 50])


class Margins(torch.nn.Module):
    """Each layer's sizes use the last's several times, so written out they grow exponentially."""

    def forward(self, x):
        for k in range(3, 15):
            h, w = x.shape
            x = torch.nn.functional.pad(x, (0, h % k, 0, w % k))[h // 8 :, w // 8 :].flip(1) + 1
        return x


@pytest.mark.filterwarnings("ignore")
def test_formulas_too_large_to_write_out(target, tmp_path):
    path = trace(Margins(), torch.ones(37, 41), {0: "h", 1: "w"}, tmp_path / "m.onnx")
    check(path, target, h=[1, 37, 300], w=[3, 250])


@pytest.mark.filterwarnings("ignore")
def test_swin_at_any_size(tmp_path):
    swin = torchvision.models.SwinTransformer([4, 4], 16, [2, 2, 2], [1, 2, 4], [7, 7])
    axes = {0: "n", 2: "h", 3: "w"}
    path = trace(swin, torch.ones(2, 3, 150, 170), axes, tmp_path / "m.onnx")
    check(path, "cpu", n=[1, 2], h=[113, 224], w=[130])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_from_a_symbolic_size(mode, target, tmp_path):
    text = f"""(float[1, 2, h, w] x) => (float[] y) {{
        y = Resize<mode = "{mode}", antialias = 1, exclude_outside = 1>(x, , , sizes) }}"""
    check(write_model(tmp_path, text, {"sizes": [1, 2, 6, 5]}), target, h=[3, 6, 100], w=[4, 17])


@pytest.mark.parametrize(
    "conv",
    [
        "Conv",
        "Conv<pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>",
        'Conv<auto_pad = "SAME_UPPER">',
        "ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1]>",
    ],
)
def test_a_filter_of_symbolic_extents(conv, target, tmp_path):
    channels = "c, o" if "Transpose" in conv else "o, c"
    text = f"(float[2, c, 9, 8] x, float[{channels}, k, l] w) => (float[] y) {{ y = {conv}(x, w) }}"
    check(write_model(tmp_path, text), target, c=[1, 3], o=[5], k=[1, 4], l=[2, 3])


def test_a_symbolic_filter_in_groups(target, tmp_path):
    text = "(float[1, 6, n] x, float[o, 2, k] w) => (float[] y) { y = Conv<group = 3>(x, w) }"
    check(write_model(tmp_path, text), target, n=[7], o=[3, 6], k=[1, 7])
