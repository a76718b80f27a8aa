"""Code for sm_90a, on the simulator."""

import json

import numpy as np
import onnx
import pytest

import kerf
from gpu_errors import TOLERANCES, error_of
from support import generators_of, kerf_command, random_inputs, reference, write_model
from test_cuda_models import PRETRAINED, inputs_of, pretrained, verify_counting
from tuning_support import scripted_runner

pytestmark = pytest.mark.usefixtures("simulator")
LAYER = "(float16[N, 64] x) => (float16[N, 48] y) { y = MatMul(x, w) }"
WIDE_LAYER = "(float[N, 64] x) => (float[N, 48] y) { s = Softmax(x)  y = MatMul(s, w) }"
WEIGHTS = {"w": np.linspace(-1, 1, 64 * 48, dtype=np.float16).reshape(64, 48)}


def compile_for_hopper(path, **options):
    return kerf.compile(path, **{"target": "cuda", "arch": "sm_90a", "precision": "f16"} | options)


def check(path, model, inputs):
    [actual], [expected] = model.run(inputs).values(), reference(path)(inputs)
    assert error_of(actual, expected) < TOLERANCES["f16"]


@pytest.mark.parametrize("name", PRETRAINED)
def test_default_schedules_are_right_and_sound(name, tmp_path):
    model, path, inputs = pretrained(name), tmp_path / "m.onnx", inputs_of(name)
    onnx.save(model, path)
    outputs, _ = verify_counting(path, inputs, tmp_path, "--precision", "f16", "--arch", "sm_90a")
    actual = outputs[model.graph.output[-1].name.replace("/", "_")]
    assert error_of(actual, reference(path)(inputs)[-1]) < TOLERANCES["f16"]

    open_batch = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    for dims in [{}] + [{open_batch: 32}] * bool(open_batch):
        compiled = compile_for_hopper(path, dims=dims)
        generators = generators_of(compiled)
        assert generators.count("warpgroups") >= 19 and generators.count("tiled") <= 1
        for kernel in compiled.description["kernels"]:
            assert not kernel["cuda"]["spill_bytes"] and not kernel["cuda"]["serialized"], kernel


@pytest.mark.parametrize(
    "x, w, attributes, generator",
    [
        ((2, 16, 70), (24, 16, 5), "pads = [3, 1], strides = [2]", "warpgroups"),
        ((1, 16, 9, 140), (24, 16, 1, 2), "dilations = [1, 127]", "warpgroups"),
        # The copy engine's limits: a window's reach and its step, alignment, groups and rank.
        ((1, 16, 9, 140), (24, 16, 1, 2), "dilations = [1, 130]", "tiled"),
        ((1, 16, 40, 40), (24, 16, 3, 3), "strides = [9, 9]", "tiled"),
        ((1, 12, 9, 9), (24, 12, 3, 3), "strides = [1, 1]", "tiled"),
        ((1, 32, 9, 9), (32, 16, 3, 3), "group = 2", "tiled"),
        ((1, 16, 5, 5, 5), (24, 16, 2, 2, 2), "group = 1", "tiled"),
    ],
)
def test_the_copy_engine_gets_just_the_convs_that_it_can_read(
    x, w, attributes, generator, tmp_path
):
    text = f"(float{list(x)} x) => (float[] y) {{ y = Conv<{attributes}>(x, w) }}"
    path = write_model(tmp_path, text, {"w": w})
    model = compile_for_hopper(path)
    assert generator in generators_of(model)
    check(path, model, random_inputs(model))


@pytest.mark.parametrize(
    "batch, length, choices",
    [(1, 128, "groups=1 keys=128"), (32, 128, "groups=1 keys=64"), (8, 2048, "groups=2 keys=64")],
)
def test_the_default_for_attention_follows_its_size(batch, length, choices, tmp_path):
    heads = f"float16[{batch}, 12, {length}, 64]"
    text = f"({heads} q, {heads} k, {heads} v) => (float16[] y) {{ y = Attention(q, k, v) }}"
    [kernel] = compile_for_hopper(write_model(tmp_path, text, opset=23)).description["kernels"]
    assert choices in kernel["schedule"] and not kernel["cuda"]["spill_bytes"]


def test_an_operand_that_turns_out_to_be_stretched(tmp_path):
    text = """(float16[A, 20, 16] x, float16[B, 16, 24] w) => (float16[?, 20, 24] y) {
        y = MatMul(x, w)
    }"""
    path = write_model(tmp_path, text)
    model = compile_for_hopper(path)
    assert generators_of(model) == ["warpgroups"]
    for a, b in [(3, 3), (1, 3), (3, 1)]:
        check(path, model, random_inputs(model, A=a, B=b))


def test_few_rows_and_none(tmp_path):
    path = write_model(tmp_path, LAYER, WEIGHTS)
    model = compile_for_hopper(path, dims={"N": (0, 200, 1000)})
    assert generators_of(model) == ["warpgroups"]
    assert model(np.zeros((0, 64), np.float16)).shape == (0, 48)
    check(path, model, random_inputs(model, N=1))


def test_kernels_that_differ_only_in_what_is_constant_share_no_code(tmp_path):
    """The first reads its weight before the kernel before it has ended. The second may not."""
    text = """(float[64, 64] x) => (float[64, 64] y) {
        a = Softmax(x)  b = Add(a, w)  c = Softmax<axis = 0>(b)
        d = Softmax(c)  e = Add(d, c)  y = Softmax<axis = 0>(e)
    }"""
    path = write_model(tmp_path, text, {"w": (64, 64)})
    symbols = [
        k["cuda"]["symbol"]
        for k in compile_for_hopper(path, precision="f32").description["kernels"]
    ]
    assert symbols[0] != symbols[2] and symbols[1] == symbols[3]


@pytest.mark.parametrize(
    "text, options, device, programs",
    [
        (LAYER, [], "sm_90", ["sm_90", "sm_90a"]),
        (LAYER, [], "none", ["sm_80", "sm_90a", "sm_100", "sm_120"]),
        (LAYER, [], "sm_89", ["sm_89"]),
        (LAYER, ["--arch", "sm_90"], "sm_90", ["sm_90"]),
        (WIDE_LAYER, [], "sm_90", ["sm_90"]),
        (WIDE_LAYER, ["--precision", "bf16"], "sm_90", ["sm_90", "sm_90a"]),
    ],
)
def test_it_is_the_default_for_16_bits_on_hopper(text, options, device, programs, tmp_path):
    path = write_model(tmp_path, text, WEIGHTS if text == LAYER else {"w": (64, 48)})
    options = [path, "--target", "cuda", "--dim", "N=200", *options, "--json"]
    described = json.loads(kerf_command("inspect", *options, KERF_SIM_ARCH=device).stdout)
    architectures = [program["architecture"] for program in described.get("programs", [described])]
    assert architectures == programs
    is_chosen = device == "sm_90" and "sm_90a" in programs
    assert described["kernels"][-1]["schedule"].startswith("warpgroups") == is_chosen


def test_a_library_for_this_hopper_still_runs_on_later_gpus(tmp_path):
    path, library = write_model(tmp_path, LAYER, WEIGHTS), tmp_path / "m.so"
    kerf_command("compile", path, "--target", "cuda", "--dim", "N=200", "-o", library)
    for device, architecture in [("sm_90", "sm_90a"), ("sm_100", "sm_90"), ("sm_120", "sm_90")]:
        result = kerf_command("bench", library, "--json", "--time", "1ms", KERF_SIM_ARCH=device)
        assert json.loads(result.stdout)["architecture"] == architecture


@pytest.mark.parametrize("device", ["sm_89", "sm_100"])
def test_other_devices_are_refused(device, tmp_path):
    path, library = write_model(tmp_path, LAYER, WEIGHTS), tmp_path / "m.so"
    options = ["--target", "cuda", "--arch", "sm_90a", "--dim", "N=200"]
    kerf_command("compile", path, *options, "-o", library)
    error = kerf_command("bench", library, status=1, KERF_SIM_ARCH=device).stderr
    assert f"for sm_90a, which runs on sm_90 alone, but Kerf simulator is {device}" in error
    error = kerf_command("tune", path, *options, status=1, KERF_SIM_ARCH=device).stderr
    assert "cannot tune for sm_90a" in error


@pytest.mark.parametrize(
    "device, architecture, generator",
    [("sm_80", "sm_80", "tiled"), ("sm_90", "sm_90a", "warpgroups"), ("sm_100", "sm_80", "tiled")],
)
def test_one_weight_serves_it_and_other_architectures(device, architecture, generator, tmp_path):
    path, library = write_model(tmp_path, LAYER, WEIGHTS), tmp_path / "m.so"
    options = ["--target", "cuda", "--arch", "sm_80,sm_90a", "--dim", "N=200"]
    kerf_command("verify", path, *options, KERF_SIM_ARCH=device)
    kerf_command("compile", path, *options, "-o", library)
    options = [library, "--json", "--time", "1ms"]
    bench, profile = (
        json.loads(kerf_command(command, *options, KERF_SIM_ARCH=device).stdout)
        for command in ("bench", "profile")
    )
    assert bench["architecture"] == architecture
    assert profile["kernels"][0]["schedule"].startswith(generator)


def with_a_slow_default(path):
    """Options under which any other schedule wins. The simulator's times leave that to chance."""
    hopper = ["--target", "cuda", "--arch", "sm_90a", "--dim", "N=200"]
    return ["--runner", scripted_runner(path, {"matmul": (0.5, 0.5)}, *hopper)]


def test_tuned_schedules_are_kept_apart_from_those_for_sm_90(tmp_path):
    path, database = write_model(tmp_path, LAYER, WEIGHTS), tmp_path / "t.db"
    options = [path, "--target", "cuda", "--dim", "N=200", "--db", database]
    named = {"KERF_SIM_NAME": "Some GPU"}
    tuning = ["--arch", "sm_90a", "--trials", "6", *with_a_slow_default(path)]
    result = kerf_command("tune", *options, *tuning, **named)
    assert "warning" not in result.stderr
    for arch, is_tuned in [("sm_90a", True), ("sm_90", False)]:
        described = kerf_command("inspect", *options, "--arch", arch, "--json", **named).stdout
        assert json.loads(described)["kernels"][0]["tuned"] == is_tuned


def test_what_is_tuned_on_hopper_is_compiled_there_and_elsewhere(tmp_path):
    path, database = write_model(tmp_path, LAYER, WEIGHTS), tmp_path / "t.db"
    options = [path, "--target", "cuda", "--dim", "N=200", "--db", database]
    tuning = ["--trials", "2", *with_a_slow_default(path)]
    result = kerf_command("tune", *options, *tuning, KERF_SIM_NAME="Some GPU")
    assert "warning" not in result.stderr
    options += ["-o", tmp_path / "m.so"]
    assert "1 tuned" in kerf_command("compile", *options, KERF_SIM_NAME="Some GPU").stderr
    kerf_command("compile", *options, "--device", "Some GPU", KERF_SIM_ARCH="none")
    described = json.loads(kerf_command("inspect", tmp_path / "m.so", "--json").stdout)
    assert "sm_90a" in described["target"]["architectures"] and described["kernels"][0]["tuned"]
