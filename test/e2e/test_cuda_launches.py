"""How many launches a model takes on a GPU, and which of them run side by side."""

import json
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import triton

import kerf
import networks
from gpu_errors import TOLERANCES, error_of
from gpu_models import Bert, sentences
from models import MODELS
from support import assert_close, kerf_command, labels, random_inputs, reference, write_model

pytestmark = pytest.mark.usefixtures("simulator")


def compile_for(path, arch="sm_90", precision="f16", **options):
    return kerf.compile(path, target="cuda", arch=arch, precision=precision, **options)


def check(path, model, inputs, precision="f16"):
    for actual, expected in zip(model.run(inputs).values(), reference(path)(inputs), strict=True):
        assert error_of(actual, expected) < TOLERANCES[precision]


def verify_random_schedule(path, seed, *options):
    """Against the evaluator. Returns the kernels' labels."""
    options = [path, "--target", "cuda", *options]
    kerf_command("verify", *options, "--each-kernel", "--random-schedules", str(seed))
    described = json.loads(kerf_command("inspect", *options, "--json").stdout)
    return [kernel["label"] for kernel in described["kernels"]]


# Transformers


@pytest.mark.parametrize("arch", ["sm_90", "sm_90a"])
@pytest.mark.parametrize("batch", [1, 32])
def test_a_layer_of_bert_is_seven_launches(batch, arch):
    kernels = labels(compile_for(MODELS["bert_base"].path(), arch, dims={"batch": batch}))
    attentions = [i for i, label in enumerate(kernels) if "attention" in label]
    assert len(attentions) == 12 and max(np.diff(attentions)) == 7


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.usefixtures("either_form")
def test_layers_are_right_at_any_size(arch):
    torch.manual_seed(0)
    module, example = Bert(2, 128, 100).eval(), sentences(100)(batch=2, length=70)
    shapes = ({0: "batch", 1: "length"},) * 3
    model = compile_for(module, arch, example_inputs=example, dynamic_shapes=shapes)
    for inputs in (example, sentences(100)(batch=1, length=3)):
        assert error_of(model(*inputs), module(*inputs).detach()) < TOLERANCES["f16"]


# Stems

STEM = """(float[N, {inputs}, H, W] x) => (float[] y) {{
    c = Conv<pads = [{pad}, {pad}, {pad}, 0], strides = [{stride}, {stride}]>(x, w, b)
    r = {activation}(c)
    y = {pool}
}}"""


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_stem_of_a_resnet_is_one_launch(name):
    first, second, *_ = labels(compile_for(MODELS[name].path()))
    assert "conv 7x7" in first and "max pool" in first and second.startswith("conv")


@pytest.mark.parametrize(
    "filters, stride, activation, pool, precision",
    [
        (
            (64, 3, 7, 7),
            2,
            "Relu",
            "MaxPool<kernel_shape=[3,3],strides=[2,2],pads=[1,1,1,1]>",
            "f16",
        ),
        ((64, 3, 7, 7), 2, "Neg", "MaxPool<kernel_shape=[3,3],strides=[2,2],ceil_mode=1>", "f32"),
        ((21, 1, 5, 3), 1, "Tanh", "MaxPool<kernel_shape=[2,3],strides=[2,1]>", "tf32"),
        ((8, 4, 3, 3), 4, "Relu", "AveragePool<kernel_shape=[2,2],strides=[2,2]>", "bf16"),
    ],
)
@pytest.mark.usefixtures("either_form")
def test_stems_are_right(filters, stride, activation, pool, precision, tmp_path):
    sizes = {"inputs": filters[1], "pad": filters[2] // 2, "stride": stride}
    text = STEM.format(**sizes, activation=activation, pool=f"{pool}(r)")
    random = np.random.default_rng(2)
    weights = {"w": random.standard_normal(filters, "f") / 8, "b": filters[:1]}
    path = write_model(tmp_path, text, weights)
    model = compile_for(path, precision=precision)
    assert model.description["kernels"][0]["schedule"].startswith("stem")
    for sizes in ({"N": 2, "H": 37, "W": 70}, {"N": 1, "H": 14, "W": 15}):
        check(path, model, random_inputs(model, **sizes), precision)
    plain = compile_for(path, precision=precision, disable_pass=["schedule"])
    check(path, plain, random_inputs(model, **sizes), precision)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.usefixtures("either_form")
def test_random_stems(seed, tmp_path):
    random = np.random.default_rng(seed)
    outputs, inputs, *taps, stride = map(int, random.integers([3, 1, 2, 2, 1], [65, 5, 8, 8, 4]))
    window, steps = random.integers([[2, 2], [1, 1]], 4).tolist()
    pool = f"MaxPool<kernel_shape = {window}, strides = {steps}, pads = [1, 0, 0, 1]>(r)"
    text = STEM.format(inputs=inputs, pad=taps[0] // 2, stride=stride, activation="Neg", pool=pool)
    path = write_model(tmp_path, text, {"w": (outputs, inputs, *taps), "b": (outputs,)})
    sizes = zip("NHW", random.integers([1, 16, 16], [3, 40, 40]), strict=True)
    options = [word for name, size in sizes for word in ("--dim", f"{name}={size}")]
    precision = ["f16", "f32", "bf16", "tf32"][seed % 4]
    kernels = verify_random_schedule(path, seed, *options, "--precision", precision)
    assert any("conv" in label and "pool" in label for label in kernels)


# Branches


def test_branches_run_side_by_side(simulator, tmp_path):
    """They write windows of one buffer, and each splits its sums in scratch of its own."""
    branches = " ".join(f"h{i} = MatMul(x, u{i})  y{i} = MatMul(h{i}, v{i})" for i in range(3))
    text = f"""(float[32, 2048] x) => (float[32, 96] y) {{
        {branches}  joined = Concat<axis = 1>(y0, y1, y2)  y = Softmax(joined)
    }}"""
    random = np.random.default_rng(0)
    shapes = {"u": (2048, 32), "v": (32, 32)}
    weights = {
        f"{key}{i}": random.standard_normal(shape, "f") / shape[0] ** 0.5
        for key, shape in shapes.items()
        for i in range(3)
    }
    path = write_model(tmp_path, text, weights)
    model = compile_for(path, precision="f32", disable_pass=["merge-products"])
    assert "split=1" not in model.description["kernels"][0]["schedule"].split()
    for _ in range(4):  # Each draws another order.
        check(path, model, random_inputs(model), "f32")
    assert (simulator.kerfSimGraphSize(), simulator.kerfSimGraphDepth()) == (7, 3)


def test_a_resnets_shortcuts_run_beside_its_blocks(simulator, tmp_path):
    network = networks.make("resnet")
    model = compile_for(network.export(tmp_path / "m.onnx", dynamo=False))
    model(*(x.numpy() for x in network.make_inputs(batch=1, length=9)))
    assert simulator.kerfSimGraphDepth() < simulator.kerfSimGraphSize() == len(labels(model))


# Stretches


def test_a_size_that_depends_on_data_ends_a_stretch_of_the_graph(calls, tmp_path):
    text = """(float[40, 32] x, float[40] least) => (float[?, 32] y) {
        a = MatMul(x, w)  b = Softmax(a)
        top = ReduceMax<keepdims = 0>(b, last)  keep = Greater(top, least)
        kept = Compress<axis = 0>(b, keep)
        c = MatMul(kept, w)  d = Tanh(c)  e = MatMul(d, w)  y = Softmax(e)
    }"""
    path = write_model(tmp_path, text, {"w": (32, 32), "last": [1]})
    model = compile_for(path, precision="f32")
    inputs = random_inputs(model) | {"least": np.zeros(40, "f")}

    def launches_of_a_run():
        calls("cuLaunchKernelEx"), calls("cuGraphLaunch")
        assert_close(model.run(inputs).values(), reference(path)(inputs))
        return calls("cuGraphLaunch"), calls("cuLaunchKernelEx")

    for _ in range(3):  # The first run also allocates, and the second records.
        launches_of_a_run()
    assert launches_of_a_run() == (2, 0)
    inputs["least"][:3] = 2
    graphs, kernels = launches_of_a_run()
    assert graphs == 1 and kernels >= 3
    launches_of_a_run()
    assert launches_of_a_run() == (2, 0)


# Inner loops


def inner_loops(model, word, folder):
    """For each kernel with `word` in its symbol: the instructions of its loop that has most of
    the tensor cores', and how many of them those are."""
    disassembler = Path(triton.__file__).parent / "backends/nvidia/bin/nvdisasm"
    library, cubin = model._library.contents(), folder / "kernel.cubin"
    for start in (found.start() for found in re.finditer(rb"(?s)(?<=.)\x7fELF", library)):
        [size] = struct.unpack_from("q", library, start - 8)
        if word.encode() not in library[start : start + size]:
            continue
        cubin.write_bytes(library[start : start + size])
        instructions, targets, loops = [], {}, []
        for line in subprocess.check_output([disassembler, "-c", cubin], text=True).splitlines():
            if label := re.match(r"(\.L\w+):", line):
                targets[label[1]] = len(instructions)
            elif re.match(r"\s+/\*\w+\*/", line):
                instructions.append(line)
                if (branch := re.search(r"BRA.*\((\.L\w+)\)", line)) and branch[1] in targets:
                    body = instructions[targets[branch[1]] :]
                    loops.append((sum("HMMA" in x for x in body), -len(body)))
        tensor, negated = max(loops)
        yield -negated, tensor


def test_the_inner_loops_of_3x3_convs_are_lean(tmp_path):
    loops = list(inner_loops(compile_for(MODELS["resnet50"].path()), "conv_3x3", tmp_path))
    assert len(loops) == 7 and all(count / tensor <= 131 / 2 / 8 for count, tensor in loops), loops


def test_the_inner_loop_of_attention_is_lean(tmp_path):
    """The general form, which has the second, is for more keys than BERT has."""
    model = compile_for(MODELS["bert_base"].path())
    count, tensor = min(inner_loops(model, "_transpose_transpose_", tmp_path))
    assert 64 <= tensor <= 68 and count / tensor <= 793 / 2 / 64
