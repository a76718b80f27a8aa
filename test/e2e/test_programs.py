"""Libraries with a program for each of several architectures."""

import json
import os
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kerf
from support import (
    DIGITS,
    IMAGES,
    ROOT,
    assert_close,
    kerf_command,
    reference,
    refusal,
    write_model,
)

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are x86's")
LEVELS = "x86-64-v2,x86-64-v3,x86-64-v4"
MIXED = """(float[N, 16, 12, 12] x) => (float[N, 40] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w)  h = Cast<to = 10>(a)  m = MaxPool<kernel_shape = [6, 6],
    strides = [6, 6]>(h)  f = Cast<to = 1>(m)  rows = Flatten(f)  y = MatMul(rows, v) }"""


def build_client(folder, arch):
    """A C program that says which program it got, and gives its output."""
    path = write_model(folder, MIXED, {"w": (32, 16, 3, 3), "v": (128, 40)})
    kerf_command("compile", path, "--arch", arch, "--no-db", "-o", folder / "model.so")
    command = ["clang-22", "-I", ROOT / "runtime", Path(__file__).with_name("chooser.c")]
    command += [folder / "model.so", "-Wl,-rpath,$ORIGIN", "-o", folder / "client"]
    subprocess.run(command, check=True)
    return folder


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    return build_client(tmp_path_factory.mktemp("portable"), "portable")


def run_client(folder, *emulator, **variables):
    x = np.random.default_rng(0).standard_normal((1, 16, 12, 12), "f")
    command, environment = [*emulator, folder / "client"], os.environ | variables
    result = subprocess.run(command, input=x.tobytes(), capture_output=True, env=environment)
    if result.returncode == 0:
        y = np.frombuffer(result.stdout, "f").reshape(1, 40)
        assert_close([y], reference(folder / "model.onnx")({"x": x}), tolerance=2e-3)
    return result.returncode, result.stderr.decode().splitlines()[-1]


@pytest.mark.parametrize(
    "cpu, chosen",
    [
        ("core2duo", "x86-64"),
        ("Nehalem", "x86-64-v2"),
        ("SandyBridge", "x86-64-v2"),
        ("Haswell", "x86-64-v3"),
    ],
)
def test_each_cpu_gets_the_best_that_it_can_run(cpu, chosen, portable):
    assert run_client(portable, "qemu-x86_64", "-cpu", cpu) == (0, chosen)


@pytest.mark.skipif("avx512vl" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX-512")
def test_avx512_is_taken_where_it_is(portable):
    assert run_client(portable) == (0, "x86-64-v4")


def test_a_cpu_below_all_levels_gets_a_status(tmp_path):
    build_client(tmp_path, "x86-64-v4,x86-64-v3")
    status, message = run_client(tmp_path, "qemu-x86_64", "-cpu", "Nehalem")
    assert status == 1 and "needs" in message and "avx512" not in message


def test_the_environment_may_choose_what_the_cpu_can_run(portable):
    assert run_client(portable, KERF_ARCH="x86-64-v2") == (0, "x86-64-v2")
    emulator = ["qemu-x86_64", "-cpu", "Haswell"]
    assert run_client(portable, *emulator, KERF_ARCH="x86-64-v4") == (0, "x86-64-v3")


def test_the_tools_say_which_was_chosen(portable):
    chosen = run_client(portable)[1]
    assert kerf.load(portable / "model.so").architecture == chosen
    described = json.loads(kerf_command("inspect", portable / "model.so", "--json").stdout)
    assert described["architecture"] == chosen
    assert sorted(described["target"]["architectures"]) == ["x86-64", *LEVELS.split(",")]
    assert chosen in kerf_command("bench", portable / "model.so", "--time", "1ms").stdout


def test_the_programs_share_their_weights(tmp_path):
    text = """(float[1, 128, 14, 14] x) => (float[1, 1000] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = Conv(a, u)  p = GlobalAveragePool(b)
        f = Flatten(p)  y = MatMul(f, v) }"""
    weights = {"w": (128, 128, 3, 3), "u": (512, 128, 1, 1), "v": (512, 1000)}
    path, sizes = write_model(tmp_path, text, weights), []
    for arch in ("x86-64-v3", LEVELS):
        kerf_command("compile", path, "--arch", arch, "-o", tmp_path / "m.so")
        sizes.append((tmp_path / "m.so").stat().st_size)
    assert sizes[0] < sizes[1] < 1.25 * sizes[0]


def test_each_gpu_has_its_own_schedules(simulator, tmp_path):
    text = "(float[512, 256] x) => (float[512, 512] y) { y = MatMul(x, w) }"
    path = write_model(tmp_path, text, {"w": (256, 512)})

    def describe(arch):
        options = ["--target", "cuda", "--precision", "f16", "--arch", arch, "--json"]
        return json.loads(kerf_command("inspect", path, *options, KERF_SIM_ARCH="none").stdout)

    both = describe("sm_80,sm_90")
    for program in both["programs"]:
        own = (both["kernels"][0] | next(iter(program.get("kernels", [])), {}))["schedule"]
        assert own == describe(program["architecture"])["kernels"][0]["schedule"]
    model = kerf.compile(DIGITS, target="cuda", arch="sm_80,sm_90")
    assert model.architecture == "sm_90"
    assert_close([model(np.load(IMAGES)[:2])], reference(DIGITS)({"images": np.load(IMAGES)[:2]}))


def test_a_list_must_be_of_one_instruction_set(tmp_path):
    message = refusal("compile", DIGITS, "--arch", "x86-64-v3,aarch64", "-o", tmp_path / "m.so")
    assert "both x86-64 and Arm" in message and "aarch64" in message


def test_f16_converts_exactly_without_f16c(tmp_path):
    text = """(float16[N] h, float[M] f) => (float[N] wide, float16[M] narrow) {
        wide = Cast<to = 1>(h)  narrow = Cast<to = 10>(f) }"""
    halves = np.arange(1 << 16, dtype=np.uint16).view("f2")
    finite = np.sort(halves[np.isfinite(halves)]).astype("f")
    ties = (finite[1:] + finite[:-1]) / 2
    beyond = np.float32([65519, 65520, 1e9, -np.inf, np.nan, 1e-30])
    floats = np.concatenate(
        [finite, ties, *(np.nextafter(ties, np.float32(end)) for end in (-1e9, 1e9)), beyond]
    )
    wide, narrow = kerf.compile(write_model(tmp_path, text), arch="x86-64-v2")(halves, floats)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, halves.astype("f"))
        np.testing.assert_array_equal(narrow, floats.astype("f2"))
