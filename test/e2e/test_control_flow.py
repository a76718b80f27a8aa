"""Branches, loops, functions, sizes that depend on data, and models cut into stages."""

import ctypes
from contextlib import closing

import numpy as np
import onnx
import pytest

import kerf
from gpu_driver import Library, Tensor
from models import MODELS
from support import assert_close, kerf_command, labels, random_inputs, reference, write_model


def check(path, target, *feeds):
    model, oracle = kerf.compile(path, target=target), reference(path)
    for feed in feeds:
        assert_close(model.run(feed).values(), oracle(feed))
    return model


def test_branches_may_differ_in_shape(target, tmp_path):
    text = """(float[N, 4] x, bool wide) => (float[?, ?] y) {
        h = MatMul(x, w)
        r = If(wide) <
            then_branch = a () => (float[?, ?] p) { t = MatMul(h, w)  p = Concat<axis = 1>(t, x) },
            else_branch = b () => (float[?, ?] q) { q = Identity(h) }>
        y = Softmax(r)
    }"""
    path, x = write_model(tmp_path, text, {"w": (4, 4)}), np.ones((3, 4), "f")
    check(path, target, *({"x": x[:n], "wide": np.array(n != 2)} for n in (1, 2, 3)))
    kerf_command("verify", path, "--target", target)


def test_a_loop_ends_on_data_and_its_state_grows(target, tmp_path):
    text = """(float[1] x, int64 most) => (float[?] all, float[?, 1] seen, float[1] last) {
        last, all, seen = Loop(most, yes, x, x) <body = step
            (int64 n, bool go, float[1] v, float[?] so)
            => (bool more, float[1] next, float[?] grown, float[1] shown) {
                k = Cast<to = 1>(n)
                twice = Add(v, v)
                next = Add(twice, k)
                grown = Concat<axis = 0>(so, next)
                shown = Identity(v)
                size = ReduceMax<keepdims = 0>(next)
                more = Less(size, limit)
            }>
    }"""
    path = write_model(tmp_path, text, {"yes": np.array(True), "limit": np.float32(1e9)})
    feeds = [{"x": np.ones(1, "f"), "most": np.array(most)} for most in (3, 2**63 - 1, 1)]
    model = check(path, target, *feeds)
    assert [y.shape for y in model(np.ones(1, "f"), np.array(0))] == [(1,), (0, 1), (1,)]
    kerf_command("verify", path, "--target", target)


def test_loops_nest_and_swap_their_state(target, tmp_path):
    text = """(float[T, 3] rows, float[3] a, float[3] b)
        => (float[3] p, float[3] q, float[T, 3] sums) {
        p, q, sums = Scan<num_scan_inputs = 1, scan_input_directions = [1], body = outer
            (float[3] u, float[3] v, float[3] row) => (float[3] u2, float[3] v2, float[3] sum) {
                u2 = Identity(v)
                v2 = Loop(two, , u) <body = inner (int64 n, bool go, float[3] s)
                    => (bool on, float[3] t) {
                    on = Identity(go)
                    m = Mul(s, row)
                    t = Add(m, a)
                }>
                sum = Add(u, v2)
            }>(a, b, rows)
    }"""
    path = write_model(tmp_path, text, {"two": np.int64(2)})
    model = kerf.compile(path)
    check(path, target, *(random_inputs(model, T=length) for length in (1, 6, 3)))


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers_are_loops_over_ragged_batches(kind, target, tmp_path):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    text = f"""(float[T, N, 5] x, int32[N] lengths) => (float[T, 2, N, 7] y, float[2, N, 7] h) {{
        y, h = {kind}<hidden_size = 7, direction = "bidirectional", clip = 3.0>(x, w, r, b, lengths)
    }}"""
    weights = {"w": (2, gates * 7, 5), "r": (2, gates * 7, 7), "b": (2, gates * 14)}
    x = np.random.default_rng(0).standard_normal((9, 3, 5), "f")
    feeds = [{"x": x[: max(n), : len(n)], "lengths": np.array(n, "i")} for n in ([9, 1, 4], [1])]
    model = check(write_model(tmp_path, text, weights), target, *feeds)
    hoisted = [
        k for k in model.description["kernels"] if "matmul" in k["label"] and "T" in str(k["shape"])
    ]
    assert len(hoisted) == 2


def test_functions_take_attributes_and_defaults(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 20, "own": 1]>
        graph (float[N] x) => (float[N] y) { a = own.Twice<slope = 0.5>(x)  y = own.Leak(a) }
        <domain: "own", opset_import: ["": 20]>
        Leak <by: float = 0.25> (v, low) => (w) {
            u = LeakyRelu<alpha: float = @by>(v)  w = Clip(u, low)
        }
        <domain: "own", opset_import: ["": 20, "own": 1]>
        Twice <slope> (v) => (w) {
            u = own.Leak<by: float = @slope>(v)  w = own.Leak<by: float = @slope>(u)
        }
    """)
    onnx.save(model, tmp_path / "m.onnx")
    assert kerf.compile(tmp_path / "m.onnx")(np.array([-32, 3], "f")).tolist() == [-2, 3]
    model.functions[0].node[0].domain, model.functions[0].node[0].op_type = "own", "Leak"
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(kerf.Error, match="nest more than 64 deep"):
        kerf.compile(tmp_path / "m.onnx")


def test_sequences_are_lists(tmp_path):
    text = """(float[N, 6] x) => (float[3, N, 2] y) {
        parts = SplitToSequence<axis = 1>(x, two)
        last = SequenceAt(parts, back)
        rest = SequenceErase(parts)
        moved = SequenceInsert(rest, last, front)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(moved)
    }"""
    numbers = {"two": np.int64(2), "back": np.int64(-1), "front": np.int64(0)}
    check(
        write_model(tmp_path, text, numbers), "cpu", {"x": np.arange(12, dtype="f").reshape(2, 6)}
    )


POSITIVES = """(float[N] x) => (float[?] y) { keep = Greater(x, zero)  y = Compress(x, keep) }"""


def test_late_outputs_through_the_c_api(target, tmp_path):
    path = write_model(tmp_path, POSITIVES, {"zero": np.float32(0)})
    kerf.compile(path, tmp_path / "m.so", target=target)

    def run(values, output):
        x = np.array(values, "f")
        library.run([Tensor.at(x.ctypes.data, x.nbytes, "float32", x.shape)], output)
        return np.frombuffer(ctypes.string_at(output.data, 4 * output.shape[0]), "f").tolist()

    with closing(Library(tmp_path / "m.so")) as library:
        borrowed, room = Tensor(), np.zeros(2, "f")
        assert run([1, -2, 3], borrowed) == [1, 3]
        assert run([-1], borrowed) == []
        assert run([5] * 999, borrowed) == [5] * 999
        own = Tensor.at(room.ctypes.data, room.nbytes, "float32", [])
        with pytest.raises(
            RuntimeError, match="status 7: output 'y' has 8 bytes, but came to need 12"
        ):
            run([1, 2, 3], own)
        assert own.shape[0] == 3
        assert run([4, 0, 6], own) == room.tolist() == [4, 6]
        # Growing the borrowed memory would free the input.
        with pytest.raises(RuntimeError, match="output 'y' overlaps"):
            library.run([Tensor.at(borrowed.data, borrowed.bytes, "float32", [999])], borrowed)
        with pytest.raises(RuntimeError, match="output 'y' overlaps"):
            library.run([Tensor.at(own.data, own.bytes, "float32", [2])], own)


@pytest.mark.parametrize(
    "node, cause",
    [
        ("y = ScatterElements(x, i, x)", "index 7 is out of range"),
        ("j = Unsqueeze(i, last)  y = ScatterND(x, j, x)", "out of range"),
        ("v, y = TopK(x, i)", "must be from 0 to 1, but it is 7"),
        ("y = Reshape(x, i)", "the reshape needs"),
    ],
)
def test_bad_data_is_an_error_and_the_model_lives(node, cause, target, tmp_path):
    path = write_model(tmp_path, f"(float[1] x, int64[1] i) => (y) {{ {node} }}", {"last": [-1]})
    model, x = kerf.compile(path, target=target), np.ones(1, "f")
    with pytest.raises(kerf.Error, match=cause):
        model(x, np.array([7]))
    assert model(x, np.array([0 if "Scatter" in node else 1])).shape == (1,)


def test_a_size_beyond_memory_is_an_error(target, tmp_path):
    path = write_model(tmp_path, "(float[1] x, int64[3] shape) => (y) { y = Expand(x, shape) }")
    with pytest.raises(kerf.Error, match=r"cannot allocate|need .* < "):
        kerf.compile(path, target=target)(np.ones(1, "f"), np.array([2**29] * 3))


def test_resnet50_in_two_stages(tmp_path):
    path, inputs = MODELS["resnet50"].path(), MODELS["resnet50"].inputs()
    nodes = onnx.load(path, load_external_data=False).graph.node
    # The stem has one Relu, and each of the seven blocks up to the end of layer2 has three.
    middle = [node.output[0] for node in nodes if node.op_type == "Relu"][21]
    kerf_command("compile", path, "--to", middle, "-o", tmp_path / "first.so")
    first, second = kerf.load(tmp_path / "first.so"), kerf.compile(path, from_=middle)
    assert first.outputs == second.inputs and first.outputs[0].shape == (1, 512, 28, 28)
    assert sum("conv" in label for label in labels(first) + labels(second)) == 53
    assert_close([second(first(inputs["image"]))], reference(path)(inputs))


def test_a_cut_leaves_out_what_kerf_lacks(tmp_path):
    text = """(float[N, 2, 2] x, float[N, 1] b) => (float[N] y) {
        a = Relu(x)  c = Concat<axis = 0>(a, a)  d = Neg(c)  y = Det(d)
    }"""
    path = write_model(tmp_path, text)
    model = kerf.compile(path, from_="c", to=["d"])
    assert model(np.ones((3, 2, 2), "f")).sum() == -12
    with pytest.raises(kerf.Error, match="no value 'e'"):
        kerf.compile(path, to="e")
    with pytest.raises(kerf.Error, match="do not depend on 'd'"):
        kerf.compile(path, from_="d", to="a")


def test_an_lstm_clips_its_gates_and_not_its_memory(tmp_path):
    text = """(float[3, 1, 2] x) => (float[] y) {
        all, y = LSTM<hidden_size = 2, clip = 0.5>(x, w, r, , , , memory) }"""
    weights = {"w": (1, 8, 2), "r": (1, 8, 2), "memory": np.full((1, 1, 2), 9, "f")}
    path, feed = write_model(tmp_path, text, weights), {"x": np.ones((3, 1, 2), "f")}
    assert_close(kerf.compile(path).run(feed).values(), reference(path)(feed))
