"""Values whose rank, and lists whose length, is known only as the model runs."""

import numpy as np
import pytest

import kerf
from support import assert_close, reference, write_model

NUMBERS = {"flat": [-1], "zero": [0], "yes": np.array(True), "last": np.array(-1)}


def check(folder, target, text, *feeds):
    path = write_model(folder, text, NUMBERS)
    model, oracle = kerf.compile(path, target=target), reference(path)
    for feed in feeds:
        assert_close(model.run(feed).values(), oracle(feed))


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="f").reshape(shape) / 7


JOINS = ["Reshape(t, flat)", "ReduceSum<keepdims = 0>(t)", "Flatten<axis = 0>(t)"]


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("between", ["Identity(s)", "Softmax<axis = 0>(s)", "Transpose(s)"])
def test_a_squeeze_with_no_axes(between, join, target, tmp_path):
    text = f"(float[n, 3, 1, m] x) => (float[] y) {{ s = Squeeze(x)  t = {between}  y = {join} }}"
    check(tmp_path, target, text, *({"x": ramp(n, 3, 1, m)} for n in (1, 2) for m in (1, 4)))


def test_a_squeeze_that_nothing_joins_keeps_its_symbolic_axes(tmp_path):
    text = "(float[n, 1, 3] x) => (float[] y) { y = Squeeze(x) }"
    model = kerf.compile(write_model(tmp_path, text))
    assert model(ramp(2, 1, 3)).shape == (2, 3)
    with pytest.raises(kerf.Error, match="keeping an axis needs 2 <= n"):
        model(ramp(1, 1, 3))


TWO_RANKS = """r = If(c) <
    then_branch = a () => (float[] p) { p = ReduceMax<keepdims = 0>(x, zero) },
    else_branch = b () => (float[] q) { q = Neg(x) }>"""


@pytest.mark.parametrize("join", JOINS)
def test_an_if_of_two_ranks(join, target, tmp_path):
    text = f"(float[n, 3] x, bool c) => (float[] y) {{ {TWO_RANKS}  t = Softmax(r)  y = {join} }}"
    feeds = ({"x": ramp(n, 3), "c": np.array(c)} for n in (1, 4) for c in (False, True))
    check(tmp_path, target, text, *feeds)


def test_an_output_must_have_one_rank(tmp_path):
    text = f"(float[n, 3] x, bool c) => (float[] r) {{ {TWO_RANKS} }}"
    with pytest.raises(kerf.Error, match="must have one type and rank"):
        kerf.compile(write_model(tmp_path, text, NUMBERS))


def growing(start, step, end):
    return f"""(float[n, 3] x, int64 count) => (float[] y) {{
        start = {start}
        list = Loop(count, yes, start) <body = step
            (int64 i, bool go, seq(float[]) before) => (bool more, seq(float[]) after) {{
                more = Identity(go)  k = Cast<to = 1>(i)  {step}
            }}>
        y = {end}
    }}"""


STEPS = {
    "appends": "v = Mul(x, k)  after = SequenceInsert(before, v)",
    "prepends": "v = Mul(x, k)  at = Constant<value_int = 0>()"
    "  after = SequenceInsert(before, v, at)",
    "counts its list": "size = SequenceLength(before)  s = Cast<to = 1>(size)  v = Add(x, s)"
    "  after = SequenceInsert(before, v)",
    "appends at some steps": """two = Constant<value_int = 2>()  rest = Mod(i, two)
        odd = Cast<to = 9>(rest)
        after = If(odd) <then_branch = a () => (seq(float[]) p) { p = Identity(before) },
            else_branch = b () => (seq(float[]) q) { v = Add(x, k)  q = SequenceInsert(before, v) }>
    """,
}


@pytest.mark.parametrize("start", ["SequenceEmpty()", "SequenceConstruct(x, x)"])
@pytest.mark.parametrize(
    "end",
    [
        "ConcatFromSequence<axis = 0, new_axis = 1>(list)",
        "ConcatFromSequence<axis = -1, new_axis = 1>(list)",
        "ConcatFromSequence<axis = 1>(list)",
        "SequenceAt(list, last)",
    ],
)
@pytest.mark.parametrize("step", STEPS)
def test_a_list_grows_in_a_loop(start, step, end, target, tmp_path):
    feeds = ({"x": ramp(n, 3), "count": np.array(count)} for n, count in [(1, 1), (2, 6)])
    check(tmp_path, target, growing(start, STEPS[step], end), *feeds)


def test_each_step_reads_the_last_element(target, tmp_path):
    step = "p = SequenceAt(before, last)  v = Add(p, k)  after = SequenceInsert(before, v)"
    text = growing("SequenceConstruct(x)", step, "ConcatFromSequence<axis = 0>(list)")
    check(tmp_path, target, text, *({"x": ramp(2, 3), "count": np.array(n)} for n in (0, 1, 5)))


def test_elements_of_different_lengths_are_joined(target, tmp_path):
    step = """one = Constant<value_ints = [1]>()  end = Add(i, one)  v = Slice(x, zero, end)
        after = SequenceInsert(before, v)"""
    text = growing("SequenceEmpty()", step, "ConcatFromSequence<axis = 0>(list)")
    check(tmp_path, target, text, *({"x": ramp(4, 3), "count": np.array(n)} for n in (1, 3, 6)))


def test_a_list_of_a_symbolic_number_of_rows(target, tmp_path):
    text = """(float[n, 3] x, int64 at) => (float[] y, int64[] size) {
        rows = SplitToSequence<keepdims = 0>(x)  size = SequenceLength(rows)
        fewer = SequenceErase(rows, at)  y = ConcatFromSequence<axis = 1, new_axis = 1>(fewer) }"""
    check(tmp_path, target, text, *({"x": ramp(4, 3), "at": np.array(at)} for at in (0, 2, -1)))
