"""Whole models on the simulator, which checks every access of every kernel."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import kerf
import networks
from models import MODELS, tokens
from support import (
    DIGITS,
    ROOT,
    assert_close,
    kerf_command,
    labels,
    random_inputs,
    reference,
    write_model,
)

pytestmark = pytest.mark.usefixtures("simulator")
# Those of `kerf verify`.
TOLERANCES = {"f32": 1e-4, "tf32": 2**-6, "f16": 2**-6, "bf16": 2**-3}
slow = pytest.mark.skipif(not os.environ.get("KERF_SLOW"), reason="takes minutes; set KERF_SLOW=1")


def run_counting(library, inputs, folder):
    """The outputs, and what the simulator counted for each kernel."""
    arguments = []
    for name, value in inputs.items():
        np.save(folder / f"{name}.npy", value)
        arguments += ["--input", f"{name}={folder / name}.npy"]
    report = folder / "report.jsonl"
    kerf_command("run", library, *arguments, "--output-dir", folder / "out", KERF_SIM_REPORT=report)
    counts = [json.loads(line) for line in report.read_text().splitlines()]
    return [np.load(path) for path in (folder / "out").iterdir()], counts


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "minilm",
        pytest.param("resnet50", marks=slow),
        pytest.param("bert_base", marks=slow),
    ],
)
def test_default_schedules_are_right_and_sound(name, precision, tmp_path):
    path, library = MODELS[name].path(), tmp_path / "m.so"
    inputs = tokens(2, 37) if name == "minilm" else MODELS[name].inputs()
    model = kerf.compile(path, library, target="cuda", arch="all", precision=precision)
    outputs, counts = run_counting(library, inputs, tmp_path)
    assert_close(outputs, reference(path)(inputs), tolerance=TOLERANCES[precision])

    for kernel, counted in zip(model.description["kernels"], counts, strict=True):
        generator = kernel["schedule"].split()[0]
        assert kernel["cuda"]["spill_bytes"] == 0, kernel
        assert generator != "threads" or kernel["flops"] == 0, kernel
        if generator in ("tiled", "attention"):
            assert (counted["tensor_instructions"] > 0) == (precision == "f16"), kernel
        if generator == "tiled":
            assert counted["shared_requests"] > 0 and counted["bank_conflicts"] == 0, kernel


def check(network, model, sizes, tolerance, dtype=np.float32):
    for batch, length in sizes:
        inputs = network.make_inputs(batch=batch, length=length)
        with torch.no_grad():
            expected = network.module(*inputs).numpy().astype(dtype)
        given = (x.numpy().astype(dtype) if x.is_floating_point() else x.numpy() for x in inputs)
        assert_close([model(*given)], [expected], tolerance=tolerance)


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
    network = networks.make(name)
    path = network.export(tmp_path / "m.onnx", dynamo=False)
    model = kerf.compile(path, target="cuda", precision=precision)
    check(network, model, [(1, 1), (3, 17), (2, 64)], TOLERANCES[precision])


def test_the_plain_generator_compiles_a_whole_model(tmp_path):
    network = networks.make("bert_eager")
    path = network.export(tmp_path / "m.onnx", dynamo=False)
    check(network, kerf.compile(path, target="cuda", disable_pass=["schedule"]), [(2, 5)], 1e-4)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("name", ["resnet", "bert_sdpa"])
def test_a_model_exported_in_fp16(name, target, tmp_path):
    network, half = networks.make(name), networks.make(name)
    half.module.half()
    half.make_inputs = lambda **sizes: tuple(
        x.half() if x.is_floating_point() else x for x in network.make_inputs(**sizes)
    )
    model = kerf.compile(half.export(tmp_path / "m.onnx", dynamo=True), target=target)
    assert sum("attention" in label for label in labels(model)) == (2 if "bert" in name else 0)
    assert model.outputs[0].dtype == np.float16
    check(network, model, [(2, 19)], TOLERANCES["f16"], np.float16)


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
    kerf.compile(path, tmp_path / "m.so", target="cuda")
    x = np.ones((100, 64), np.float32)
    _, [counts] = run_counting(tmp_path / "m.so", {"x": x}, tmp_path)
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
    trials = int(result.stdout.splitlines()[1].split()[5])
    assert trials == 12 and "warning" not in result.stderr
    assert "simulated" in result.stderr and not database.exists()


def test_gpu_check_needs_no_llvm(tmp_path):
    archive = tmp_path / "check.tar.xz"
    subprocess.run([ROOT / "scripts/gpu-check", archive], check=True)
    assert archive.stat().st_size < 50 << 20
    subprocess.run(["tar", "-xf", archive], cwd=tmp_path, check=True)
    needed = subprocess.check_output(["ldd", tmp_path / "gpu-check/bin/kerf"], text=True)
    assert "LLVM" not in needed and "MLIR" not in needed
    command = [ROOT / "scripts/cuda-sim", tmp_path / "gpu-check/run", "--small", "--tune", "1"]
    result = subprocess.run(
        command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("tuned, device memory: right") == 3
