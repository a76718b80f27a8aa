"""scripts/gpu-check passes in the simulator, and fails with each fault that is planted in it."""

import json
import os
import subprocess
import sys

import pytest
import torch

from gpu_driver import Gpu
from gpu_errors import TOLERANCES
from gpu_models import MODELS, export
from gpu_steps import Check, Places, save_tensor
from planted_faults import errors_of_faults, unnoticed
from support import KERF, ROOT, records

pytestmark = pytest.mark.usefixtures("simulator")
NAMED = {model.name: model for model in MODELS}
SMALL = [model.name for model in MODELS if model.is_small]
GENERATORS = {
    *("warpgroups", "warpgroup_attention", "tiled", "stem", "unpacking", "decoding", "teams"),
    *("scanning", "sorting", "scattering", "suppressing", "transposing", "threads"),
}


@pytest.mark.parametrize(
    "name", ["small_bert", "small_resnet", "small_windows", "resnet50", "bert_base"]
)
def test_the_output_depends_on_every_layer(name):
    model = NAMED[name]
    inputs = [model.network.inputs(model.sizes[0], seed) for seed in (1, 2)]
    errors = errors_of_faults(model.network.module(), *inputs)
    assert not unnoticed(errors, TOLERANCES["f16"])
    assert min(errors.values()) > max(TOLERANCES[precision] for precision in model.precisions)


def open_check(name, folder):
    export(NAMED[name], folder)
    return Check(Gpu(), NAMED[name], Places(KERF, folder, folder, folder))


def use_another_picture(check):
    check.samples[0].inputs = check.model.network.inputs(check.model.sizes[0], seed=2)


def zero_a_conv(check):
    name = "4.spatial.0.weight"
    zeros = torch.zeros_like(check.module.get_parameter(name))
    save_tensor(check.places.scratch / f"{name}.npy", zeros)


def ignore_the_mask(check):
    check.samples[0].inputs[-1].fill_(1)


@pytest.mark.parametrize(
    "name, plant",
    [
        ("small_resnet", use_another_picture),
        ("small_resnet", zero_a_conv),
        ("small_bert", ignore_the_mask),
    ],
)
def test_a_fault_in_what_kerf_is_given_is_caught(name, plant, tmp_path, capsys):
    check = open_check(name, tmp_path)
    plant(check)
    check.check_from_host(check.compile("f16", "--no-db"), "f16")
    assert not check.is_right and "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name, bug", [("small_bert", "roughExp2=>expf"), ("small_control_flow", "tanhf=>erff")]
)
def test_a_wrong_kernel_is_named(name, bug, tmp_path, monkeypatch, capsys):
    check = open_check(name, tmp_path)
    monkeypatch.setenv("KERF_SIM_BUG", bug)
    check.compare_kernels("f32")
    assert not check.is_right
    assert ("gelu" if name == "small_bert" else "tanh") in capsys.readouterr().out


@pytest.mark.parametrize(
    "body, is_right, shown",
    [
        ('shift 4; exec "$@"', True, "synccheck: right"),
        ('[ "$2" != racecheck ] || { echo A hazard; exit "$4"; }', False, "WRONG, A hazard"),
        ("echo Error: Device not supported; exit 1", True, "skipped"),
    ],
)
def test_the_sanitizers_verdict_counts(body, is_right, shown, tmp_path, monkeypatch, capsys):
    """compute-sanitizer needs a GPU, so a script stands in for it."""
    (tmp_path / "compute-sanitizer").write_text(f"#!/bin/sh\n{body}\n")
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    check = open_check("small_gemm", tmp_path)
    check.sanitize(check.compile("f16", "--no-db"))
    assert check.is_right == is_right and shown in capsys.readouterr().out


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    subprocess.run([ROOT / "scripts/gpu-check", folder / "archive"], check=True)
    assert (folder / "archive").stat().st_size < 50 << 20
    subprocess.run(["tar", "--gzip", "-xf", "archive"], cwd=folder, check=True)
    return folder / "gpu-check"


def run(unpacked, folder, *options, status, **variables):
    command = [unpacked / "run", "--tune", "1", *options]
    environment = os.environ | {"PYTHON": sys.executable} | variables
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    assert (folder / "gpu-check-results/report.txt").read_text() == result.stdout
    return result.stdout


def test_the_archive_needs_no_llvm_and_passes(unpacked, tmp_path):
    needed = subprocess.check_output(["ldd", unpacked / "bin/kerf"], text=True)
    assert "LLVM" not in needed and "MLIR" not in needed
    package = str(ROOT / "build/python")
    report = run(unpacked, tmp_path, "--small", "--jobs", "2", status=0, PYTHONPATH=package)
    assert report.count("Python, ") == 3 * sum(bool(NAMED[name].goal) for name in SMALL)
    sizes = sum(len(NAMED[name].sizes) for name in SMALL)
    assert report.count("tuned, device memory: right") == sizes
    assert report.count("spoilt cubins, host memory: right") == sizes
    for_hopper = sum("f16" in NAMED[name].precisions for name in SMALL)
    assert report.count("--arch sm_90 ") == for_hopper
    variants = for_hopper + sum(len(NAMED[name].precisions) for name in SMALL)
    assert report.count("each kernel: right") == variants
    assert report.count("torch.compile: error") == sum(bool(NAMED[n].goal) for n in SMALL)
    lines = (tmp_path / "gpu-check-results/kernel_times.jsonl").read_text().splitlines()
    profiles = list(map(json.loads, lines))
    assert sorted(p["model"] for p in profiles if p["schedules"] == "tuned") == sorted(SMALL)
    assert all("median_ms" in kernel for p in profiles for kernel in p["kernels"])
    kernels = [kernel for p in profiles for kernel in p["kernels"]]
    assert {kernel["schedule"].split()[0] for kernel in kernels} >= GENERATORS


def test_the_tuning_database_comes_back(unpacked, tmp_path):
    options = ["--only", "small_control_flow"]
    report = run(unpacked, tmp_path, *options, status=0, KERF_SIM_NAME="Some GPU")
    stored = records(tmp_path / "gpu-check-results/tuning.db")
    assert {task["device"] for task in stored} == {"Some GPU"}
    assert f"{sum(len(task['trials']) for task in stored)} trials stored" in report
    assert "tuned schedules, launched one by one" in report


def test_a_model_that_hangs_costs_only_its_time(unpacked, tmp_path):
    hang = r"\{\n=>{ for (volatile int forever = 1; forever;);" + "\n"
    names = ["small_gemm", "small_control_flow"]
    report = run(unpacked, tmp_path, "--only", *names, "--limit", "6", status=1, KERF_SIM_BUG=hang)
    assert report.count("its 6 s ran out") == 2 and f"SOME FAILED ({', '.join(names)})" in report


def test_with_no_gpu_it_stops_at_once(unpacked, tmp_path):
    report = run(unpacked, tmp_path, status=1, KERF_SIM_ARCH="none")
    assert report.count("there is no GPU to use") == 1
