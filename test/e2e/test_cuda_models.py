"""Whole models on the simulator, which checks every access of every kernel."""

import json

import numpy as np
import onnx
import pytest
import torch

import kerf
import networks
from gpu_errors import TOLERANCES, error_of
from gpu_models import calibrate, pictures
from models import MODELS, tokens
from planted_faults import errors_of_faults, unnoticed
from support import (
    DIGITS,
    assert_close,
    kerf_command,
    labels,
    random_inputs,
    reference,
    slow,
    write_model,
)

pytestmark = pytest.mark.usefixtures("simulator")
PRETRAINED = [
    "resnet18",
    "minilm",
    pytest.param("resnet50", marks=slow),
    pytest.param("bert_base", marks=slow),
]


def verify_counting(model, inputs, folder, *options, each_kernel=True):
    """Compares each kernel with the evaluator. Returns the outputs, and the simulator's counts."""
    arguments = ["--target", "cuda", "--output-dir", folder / "out", *options]
    arguments += ["--each-kernel"] * each_kernel
    for name, value in inputs.items():
        np.save(folder / f"{name}.npy", value)
        arguments += ["--input", f"{name}={folder / name}.npy"]
    report = folder / "report.jsonl"
    kerf_command("verify", model, *arguments, KERF_SIM_REPORT=report)
    counts = [json.loads(line) for line in report.read_text().splitlines()]
    return {path.stem: np.load(path) for path in (folder / "out").iterdir()}, counts


def pretrained(name):
    """BERT also gives what enters its untrained head, whose two sums can cancel to f16 rounding."""
    model = onnx.load(MODELS[name].path())
    if name == "bert_base":
        features = model.graph.node[-1].input[0]
        model.graph.output.extend(v for v in model.graph.value_info if v.name == features)
    return model


def inputs_of(name, seed=1):
    if name.startswith("resnet"):
        torch.manual_seed(seed)
        return {"image": pictures(batch=1, side=224)[0].numpy()}
    inputs = tokens(2, 37)
    return inputs | {"input_ids": inputs["input_ids"] + seed}


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("name", PRETRAINED)
def test_default_schedules_are_right_and_sound(name, precision, tmp_path):
    model, path, inputs = pretrained(name), tmp_path / "m.onnx", inputs_of(name)
    onnx.save(model, path)
    options = ["--precision", precision, "--arch", "sm_90"]
    outputs, counts = verify_counting(path, inputs, tmp_path, *options)
    errors = [
        error_of(outputs[output.name.replace("/", "_")], expected)
        for output, expected in zip(model.graph.output, reference(path)(inputs), strict=True)
    ]
    # So in f16, BERT's head is compared only as a kernel.
    assert (errors[-1] if precision == "f16" else max(errors)) < TOLERANCES[precision]

    described = kerf_command("inspect", path, "--json", "--target", "cuda", *options).stdout
    for kernel, counted in zip(json.loads(described)["kernels"], counts, strict=True):
        generator = kernel["schedule"].split()[0]
        assert generator != "threads" or kernel["flops"] == 0, kernel
        if generator in ("tiled", "attention", "stem"):
            assert (counted["tensor_instructions"] > 0) == (precision == "f16"), kernel
        if generator == "tiled":
            assert counted["shared_requests"] > 0 and counted["bank_conflicts"] == 0, kernel

    for_all = kerf.compile(path, target="cuda", arch="all", precision=precision)
    assert not [k for k in for_all.description["kernels"] if k["cuda"]["spill_bytes"]]


@pytest.mark.parametrize("name", PRETRAINED)
def test_a_fault_in_any_layer_of_a_pretrained_model_would_show(name):
    model, inputs = pretrained(name), inputs_of(name)
    # As inputs too, the weights can be replaced in each run.
    weights = [w for w in model.graph.initializer if len(w.dims) > 1 and min(w.dims[:2]) > 1]
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in weights
    )
    faults = {w.name: {w.name: np.zeros(w.dims, np.float32)} for w in weights}
    faults["another input"] = inputs_of(name, seed=2)
    if "attention_mask" in inputs:
        faults["the mask is ignored"] = {"attention_mask": np.ones_like(inputs["attention_mask"])}
    run = reference(model.SerializeToString())
    expected, results = run(inputs), {fault: run(inputs | given) for fault, given in faults.items()}

    def unnoticed_in(output):
        errors = {fault: error_of(got[output], expected[output]) for fault, got in results.items()}
        return set(unnoticed(errors, TOLERANCES["f16"]))

    assert len(faults) > 20 and not unnoticed_in(0)
    assert unnoticed_in(-1) <= set(model.graph.node[-1].input), "BERT's features miss only its head"


def test_each_kernel_is_compared_even_where_the_output_hides_it(tmp_path):
    text = """(float[8, 64] x, float[8, 64] large) => (float[8, 64] y) {
        h = Tanh(x)
        p = Softmax(h)
        tiny = Softmax<axis = 0>(p)
        y = Max(tiny, large, one)
    }"""
    command = ["verify", write_model(tmp_path, text, {"one": np.float32(1)}), "--target", "cuda"]
    assert "kernels match the evaluator" in kerf_command(*command, "--each-kernel").stdout
    bug = {"KERF_SIM_BUG": "tanhf=>erff"}
    kerf_command(*command, **bug)
    result = kerf_command(*command, "--each-kernel", status=1, **bug)
    assert "differs is number 0" in result.stderr and "tanh" in result.stderr


def make_network(name):
    """One whose output depends on every layer. PyTorch's own weights shrink what passes a conv."""
    network = networks.make(name)
    for weight in network.module.parameters():
        if weight.ndim > 2:
            torch.nn.init.kaiming_normal_(weight)
    calibrate(network.module, network.make_inputs(batch=8, length=9))
    return network


def check(network, model, sizes, precision, dtype=np.float32):
    for batch, length in sizes:
        inputs = network.make_inputs(batch=batch, length=length)
        with torch.no_grad():
            expected = network.module(*inputs)
        given = (x.numpy().astype(dtype) if x.is_floating_point() else x.numpy() for x in inputs)
        assert error_of(model(*given), expected) < TOLERANCES[precision]


@pytest.mark.parametrize("name", networks.NETWORKS)
def test_a_fault_in_any_layer_of_a_small_network_would_show(name):
    network = make_network(name)
    inputs = [network.make_inputs(batch=3, length=17) for _ in range(2)]
    assert not unnoticed(errors_of_faults(network.module, *inputs), TOLERANCES["f16"])


@pytest.mark.parametrize(
    "name, precision",
    [
        *(("bert_sdpa", precision) for precision in TOLERANCES),
        ("branches", "f32"),
        ("branches", "f16"),
        ("densenet", "f16"),
        ("masked_attention", "f32"),
        ("speech", "tf32"),
    ],
)
def test_one_library_serves_all_sizes(name, precision, tmp_path):
    network = make_network(name)
    path = network.export(tmp_path / "m.onnx", dynamo=False)
    model = kerf.compile(path, target="cuda", precision=precision)
    check(network, model, [(1, 1), (3, 17), (2, 64)], precision)


def test_the_plain_generator_compiles_a_whole_model(tmp_path):
    network = make_network("bert_eager")
    path = network.export(tmp_path / "m.onnx", dynamo=False)
    check(network, kerf.compile(path, target="cuda", disable_pass=["schedule"]), [(2, 5)], "f32")


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("name", ["resnet", "bert_sdpa"])
def test_a_model_exported_in_fp16(name, target, tmp_path):
    network, half = make_network(name), make_network(name)
    half.module.half()
    half.make_inputs = lambda **sizes: tuple(
        x.half() if x.is_floating_point() else x for x in network.make_inputs(**sizes)
    )
    model = kerf.compile(half.export(tmp_path / "m.onnx", dynamo=True), target=target)
    assert sum("attention" in label for label in labels(model)) == (2 if "bert" in name else 0)
    assert model.outputs[0].dtype == np.float16
    check(network, model, [(2, 19)], "f16", np.float16)


def test_a_run_takes_the_schedules_of_the_nearest_typical_size(tmp_path):
    """The default for one row has no tiles, and so uses no tensor cores."""
    text = "(float[T, 64] x, float[64, 48] w) => (float[T, 48] y) { y = MatMul(x, w) }"
    path, library = write_model(tmp_path, text), tmp_path / "m.so"
    kerf.compile(path, library, target="cuda", precision="tf32", dims={"T": (1, (1, 100), 300)})
    for length, is_tiled in [(1, False), (9, False), (11, True), (300, True)]:
        report = tmp_path / f"{length}.jsonl"
        options = ["--dim", f"T={length}", "--time", "1ms"]
        kerf_command("bench", library, *options, KERF_SIM_REPORT=report)
        counts = json.loads(report.read_text().splitlines()[0])
        assert (counts["tensor_instructions"] > 0) == is_tiled, length


def test_narrowing_spares_masks_and_sums(tmp_path):
    text = """(float[8, 64] x, bool[8, 64] keep) => (float[8, 64] p, float[8, 1] total) {
        y = MatMul(x, w)
        mask = Where(keep, zero, lowest)
        masked = Add(y, mask)
        p = Softmax(masked)
        big = Mul(p, many)
        sum = ReduceSum(big, last)
        total = Add(sum, sum)
    }"""
    numbers = {"zero": 0, "lowest": -3e38, "many": 1e6}
    weights = {key: np.float32(value) for key, value in numbers.items()} | {
        "w": (64, 64),
        "last": [1],
    }
    path = write_model(tmp_path, text, weights)
    model = kerf.compile(path, target="cuda", precision="f16")
    inputs = random_inputs(model)
    inputs["keep"][3] = False
    assert_close(model.run(inputs).values(), reference(path)(inputs), tolerance=TOLERANCES["f16"])


def test_elementwise_kernels_move_whole_sectors_16_bytes_a_thread(tmp_path):
    path = write_model(tmp_path, "(float[N, 64] x) => (float[N, 64] y) { y = Relu(x) }")
    x = np.ones((100, 64), np.float32)
    _, [counts] = verify_counting(path, {"x": x}, tmp_path)
    assert counts["global_sectors"] == 2 * x.nbytes // 32
    assert counts["global_requests"] == 2 * x.nbytes // (32 * 16)


def test_sizes_beyond_32_bit_indices_are_refused_or_compiled_wide(tmp_path):
    text = """(float[N, 1] a, float[N] b) => (float[N, 1] y) {
        products = Mul(a, b)
        y = ReduceMax(products, last)
    }"""
    path = write_model(tmp_path, text, {"last": [1]})
    with pytest.raises(kerf.Error, match=r"smaller typical sizes.*N = 40000"):
        kerf.compile(path, target="cuda")(np.ones((40000, 1), "f"), np.ones(40000, "f"))
    wide = kerf.compile(path, target="cuda", dims={"N": (1, 40000, 50000)})
    inputs = random_inputs(wide, N=70)
    assert_close(wide.run(inputs).values(), reference(path)(inputs))


def test_emitted_text():
    options = ["--target", "cuda", "--precision", "f16", "--arch", "sm_86,sm_90", "-o", "-"]
    source = kerf_command("compile", DIGITS, *options, "--emit", "cuda").stdout
    assert "__global__" in source and "#include" not in source
    ptx = kerf_command("compile", DIGITS, *options, "--emit", "ptx").stdout
    for expected in (
        ".target sm_86",
        "mma.sync.aligned.m16n8k16",
        "ldmatrix",
        "cp.async.cg",
        "shfl.sync",
    ):
        assert expected in ptx


def test_tuning_checks_candidates_but_stores_no_simulated_time(tmp_path):
    path = write_model(
        tmp_path, "(float[40, 96] x) => (float[40, 48] y) { y = MatMul(x, w) }", {"w": (96, 48)}
    )
    database = tmp_path / "t.db"
    options = ["--target", "cuda", "--precision", "f16", "--trials", "12", "--time", "10m"]
    result = kerf_command("tune", path, *options, "--db", database)
    assert "12 trials of 1 of the 1 distinct kernels" in result.stdout
    assert "warning" not in result.stderr
    assert "simulated" in result.stderr and not database.exists()
