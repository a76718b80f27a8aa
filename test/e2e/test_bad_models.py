"""A model file is untrusted. Each fault in one gets a message that names it."""

import json
import os
import resource
import subprocess

import onnx
import onnx.parser
import pytest

import kerf
from support import DIGITS, KERF, kerf_command, refusal, write_model


@pytest.mark.parametrize(
    "contents, cause",
    [
        (None, "No such file"),
        (b"", "empty"),
        (DIGITS.read_bytes()[:5000], "cut off"),
        (DIGITS.read_bytes()[:2], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"PK\3\4", "checkpoint"),
        (b"\xff" * 99, "ONNX's format"),
    ],
    ids=["missing", "empty", "cut", "header", "pointer", "zip", "noise"],
)
def test_a_bad_model_leaves_earlier_output_alone(contents, cause, tmp_path):
    model, folder = tmp_path / "bad.onnx", tmp_path / "out"
    if contents is not None:
        model.write_bytes(contents)
    folder.mkdir()
    (folder / "m.so").write_text("earlier")
    message = refusal("compile", model, "-o", folder / "m.so")
    assert cause in message.removeprefix(f"kerf: error: {model}: ")
    assert [(file.name, file.read_text()) for file in folder.iterdir()] == [("m.so", "earlier")]


def test_all_unsupported_operators_are_listed(tmp_path):
    path = write_model(
        tmp_path, "(float[2] x) => (float[2] c) { a = Frob(x) b = my.Relu(a) c = Frob(b) }"
    )
    message = refusal("compile", path, "-o", tmp_path / "m.so")
    assert "Frob, in 'a', 'c'" in message and "my.Relu, in 'b'" in message
    listed = json.loads(kerf_command("inspect", path, "--json").stdout)["unsupported_operators"]
    assert listed[0] == {"operator": "Frob", "nodes": ["a", "c"]}


@pytest.mark.parametrize(
    "body, cause",
    [
        ("y = Add(x, w)", "node 'y' (Add): shapes [2, 3] and [4] do not broadcast"),
        ("y = Relu(nothing)", "nothing in the graph produces 'nothing'"),
        ("y = Relu(z) z = Relu(y)", "cycle"),
        ("y = Relu<slope = 2>(x)", "attribute 'slope' is not supported"),
        ("y = Softmax<axis = 2>(x)", "axis 2 is out of range"),
        ('y = Resize<nearest_mode = "up">(x, "", "", sizes)', "nearest_mode 'up'"),
        ('y = Pad<mode = "edge">(x, pads)', "too large"),
        ("y = MaxPool<kernel_shape = [2], strides = [0]>(image)", "strides has 0"),
        ("y = Col2Im(image, sizes, vast)", "kernel_shape has"),
        ("y = DeformConv(image, image, w)", "cannot reshape 4 elements"),
        ('y = TensorScatter<mode = "ring">(x, x)', "mode 'ring' is not supported; wanted one of"),
        ("i = Cast<to = 6>(x) y = Gemm<alpha = 0.5, transB = 1>(i, i)", "int32 cannot hold"),
        (
            "i = Cast<to = 3>(x) z = ReduceMax<keepdims = 0>(i) y = ConvInteger(i, z, z, z)",
            "filter is",
        ),
        ("i = Size(x) y = ScatterND(x, i, x)", "axis -1 is out of range"),
        ("s = ReduceMax<keepdims = 0>(x) y = TensorScatter(x, s)", "the cache's rank"),
        ("y = DepthToSpace<blocksize = -2>(x)", "must be positive"),
        ("y = EyeLike(image)", "must be a matrix"),
        ("y = CumSum(x, sizes)", "wanted one axis"),
        ("y = Conv(x)", "input 1 is missing"),
        ("y = Cast<to = 8>(x)", "string is not supported"),
        ("s = ArgMax(x) y = ReduceSum(x, s)", "not from the model's data"),
    ],
)
def test_a_bad_graph_names_its_cause(body, cause, tmp_path):
    weights = {"w": (4,), "image": (1, 1, 3), "sizes": [4, 4], "vast": [2**62, 5]}
    weights["pads"] = [2**60, 1, 0, 1]
    path = write_model(tmp_path, f"(float[2,3] x) => (float[2,3] y) {{ {body} }}", weights)
    assert cause in refusal("compile", path, "-o", tmp_path / "m.so")


def test_a_batch_norm_that_trains_by_its_outputs_is_refused(tmp_path):
    text = "(float[2,3] x) => (float[] y) { y, a, b, c, d = BatchNormalization(x, w, w, w, w) }"
    assert "only inference" in refusal("verify", write_model(tmp_path, text, {"w": (3,)}, opset=9))


def test_a_tensor_beyond_any_memory_is_an_error(tmp_path):
    text = "(float[1] x) => (float[] y) { y = Expand(x, w) }"
    assert "out of memory" in refusal("bench", write_model(tmp_path, text, {"w": [2**47]}))
    with pytest.raises(kerf.Error, match="out of memory"):
        kerf.tune(f"op:Relu(x: [{2**47}])")


def test_external_data_must_be_whole(tmp_path):
    path, data = tmp_path / "m.onnx", tmp_path / "m.data"
    onnx.save(onnx.load(DIGITS), path, save_as_external_data=True, location=data.name)
    kerf_command("verify", path)
    data.write_bytes(data.read_bytes()[:-9])
    assert "m.data is cut off" in refusal("verify", path)
    data.unlink()
    assert "m.data: cannot read" in refusal("verify", path)


@pytest.mark.parametrize(
    "location, cause",
    [
        ("../m.data", "outside the model's folder"),
        ("a/../../m.data", "outside the model's folder"),
        ("{outside}/m.data", "outside the model's folder"),
        ("..\0", "outside the model's folder"),
        ("pipe", "not a regular file"),
    ],
)
def test_external_data_must_be_a_file_beside_the_model(location, cause, tmp_path):
    onnx.save(onnx.load(DIGITS), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    model, folder = onnx.load(tmp_path / "m.onnx", load_external_data=False), tmp_path / "inside"
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = location.format(outside=tmp_path)
    (folder / "a").mkdir(parents=True)
    os.mkfifo(folder / "pipe")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    assert cause in refusal("verify", folder / "m.onnx")


def test_names_that_the_c_api_could_not_tell_apart(tmp_path):
    path = write_model(tmp_path, "(float[N] x, float[M] x) => (float[] y) { y = Neg(x) }")
    assert "two inputs are called 'x'" in refusal("inspect", path)
    model = onnx.load(write_model(tmp_path, "(float[N,M] x) => (float[] y) { y = Neg(x) }"))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "N\0M"
    onnx.save(model, path)
    assert "NUL character" in refusal("inspect", path)


def graph(body, inputs="float[2] x", functions=""):
    header = '<ir_version: 10, opset_import: ["": 20, "own": 1]>'
    text = f"{header} g ({inputs}) => (float[] y) {{ {body} }} {functions}"
    return onnx.parser.parse_model(text).SerializeToString()


def functions(count, body):
    """Each calls the next, as `body` says, and the last does nothing."""
    header = '<domain: "own", opset_import: ["": 20, "own": 1]>'
    bodies = [*(body.format(f"own.F{i + 1}") for i in range(count)), "y = Neg(x)"]
    return " ".join(f"{header} F{i}(x) => (y) {{ {text} }}" for i, text in enumerate(bodies))


def chain(count, step):
    return " ".join(step.format(this=f"v{i + 1}", last=f"v{i}") for i in range(count))


def integers(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


def nested_branches(depth):
    def field(number, data):
        return bytes([number << 3 | 2, len(data) & 127 | 128, len(data) >> 7]) + data

    inside = b""
    for _ in range(depth):
        inside = field(1, field(5, field(6, inside)))
    return graph("y = Neg(x)") + field(7, inside)


def nested_loops(depth):
    body = "e = SequenceAt(s, zero)"
    for _ in range(depth):
        step = f"b (int64 i, bool c, float[2] a) => (bool c, float[2] e) {{ {body} }}"
        body = f'f = SequenceAt(s, zero) e = Loop(n, "", f) <body = {step}>'
    numbers = "n = Constant<value_int = 4000>() zero = Constant<value_int = 0>()"
    return graph(f"s = SequenceConstruct(x) {numbers} {body} y = Neg(e)")


def doubled(count):
    steps = chain(count, "{this} = Concat<axis = 0>({last}, {last})")
    return graph(f"v0 = Constant<value_floats = [1.0, 2.0]>() {steps} y = Neg(v{count})")


def nested_formulas(count):
    step = "{this}a = Sub({last}, s) {this}b = Sub(t, {last}) {this} = Max({this}a, {this}b)"
    start = "s = Shape<end = 1>(x) t = Shape<start = 1, end = 2>(x) v0 = Shape<start = 2>(x)"
    return graph(f"{start} {chain(count, step)} y = ConstantOfShape(v{count})", "float[A,B,C] x")


def doubled_shape(count):
    steps = chain(count, "{this} = Concat<axis = 0>({last}, {last})")
    return graph(f"{steps} y = Reshape(x, v{count})", "float[2] x, int64[1] v0")


def doubled_branches(count):
    """Each function hands the next a graph that holds its own twice."""
    header = '<domain: "own", opset_import: ["": 20, "own": 1]>'
    both = "z = If(x) <then_branch: graph = @g, else_branch: graph = @g>"
    calls = [f"y = own.F{i + 1}<g = b () => (z) {{ {both} }}>(x)" for i in range(count)]
    bodies = [*calls, "y = Not(x)"]
    listed = " ".join(f"{header} F{i}<g>(x) => (y) {{ {text} }}" for i, text in enumerate(bodies))
    return graph("y = own.F0<g = b () => (z) { z = Not(x) }>(x)", "bool x", listed)


ONES = (
    "ones = ConstantOfShape<value = float[1] {1}>(shape) c = Constant<value_floats = [1.0, 2.0]>()"
)
BOMBS = {
    "nodes": (
        lambda: graph(f"v0 = Neg(x) {chain(200_000, '{this} = Neg({last})')} y = Neg(v200000)"),
        "200000 nodes",
    ),
    "empty nodes": (
        lambda: graph("y = Neg(x)") + b"\x3a\x02\x0a\x00" * 30_000_000,
        "nodes, attributes and tensors",
    ),
    "operands": (lambda: graph(f"y = Sum({'x, ' * 2_000_000}x)"), "200000 nodes"),
    "rank": (lambda: graph("y = Neg(x)", f"float{[1] * 5000} x"), "5000 axes"),
    "rank on the way": (
        lambda: graph(f"{integers('a', *range(40))} z = Unsqueeze(x, a) y = Squeeze(z)"),
        "41 axes",
    ),
    "outputs' rank": (lambda: graph("y = Neg(x)", f"float{[1] * 17} x"), "at most 16 axes"),
    "inputs": (
        lambda: graph("y = Neg(x0)", ", ".join(f"float[1] x{i}" for i in range(20_000))),
        "inputs and outputs",
    ),
    "subgraphs": (lambda: nested_branches(500), "nest more than 64"),
    "calls": (
        lambda: graph("y = own.F0(x)", functions=functions(50_000, "y = {}(x)")),
        "nest more than 64",
    ),
    "recursion": (
        lambda: graph("y = own.F0(x)", functions=functions(1, "y = own.F0(x)")),
        "nest more than 64",
    ),
    "expansion": (
        lambda: graph("y = own.F0(x)", functions=functions(60, "z = {0}(x) y = {0}(z)")),
        "functions expanded",
    ),
    "passed graphs": (lambda: doubled_branches(50), "functions expanded"),
    "shape": (lambda: doubled_shape(40), "a short list of integers"),
    "unrolling": (lambda: nested_loops(4), "unrolled"),
    "constant": (
        lambda: graph(f"{integers('shape', 2**36, 2)} {ONES} w = Mul(ones, c) y = Add(x, w)"),
        "computed while compiling",
    ),
    "doubling": (lambda: doubled(40), "computed while compiling"),
    "product": (
        lambda: graph(f"{integers('shape', 10**4, 10**4)} {ONES} y = MatMul(ones, ones)"),
        "steps to compute",
    ),
    "formula": (lambda: nested_formulas(60), "formula of a size"),
}


def compile_under_a_cap(model, folder):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    (folder / "m.onnx").write_bytes(model)
    command = [KERF, "compile", folder / "m.onnx", "-o", folder / "m.so"]
    return subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)


@pytest.mark.parametrize("name", BOMBS)
def test_a_model_beyond_the_limits_is_refused(name, tmp_path):
    make, cause = BOMBS[name]
    result = compile_under_a_cap(make(), tmp_path)
    assert result.returncode == 1 and cause in result.stderr, result.stderr
    assert os.listdir(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize("channels, side, taps", [(4, 2**23, 3), (8, 2**20, 2**20)])
def test_a_conv_just_within_the_limits_compiles(channels, side, taps, tmp_path):
    inputs = f"float{[1, channels, side, side]} x, float{[1, channels, taps, taps]} w"
    result = compile_under_a_cap(graph("y = Conv<pads = [1, 1, 1, 1]>(x, w)", inputs), tmp_path)
    assert result.returncode == 0, result.stderr
