"""The `kerf` command, on good input and bad."""

import json
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from support import (
    DIGITS,
    IMAGES,
    KERF,
    ROOT,
    assert_close,
    kerf_command,
    reference,
    refusal,
    write_model,
)

SQUARE = "(float[2,3] x) => (float[2,3] y) { y = Mul(x, x) }"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("a folder") / "digits.so"
    kerf_command("compile", DIGITS, "-o", path, "--no-db")
    return path


def test_the_demo_reads_the_digits():
    output = subprocess.run(
        [ROOT / "scripts/demo"], capture_output=True, text=True, check=True
    ).stdout
    predictions = [line.split()[2] for line in output.splitlines() if line.startswith("  row")]
    assert predictions == DIGITS.with_name("labels.txt").read_text().split()
    assert all(
        text in output for text in ("matches the evaluator", "untuned: median", "tuned:   median")
    )


def test_run_takes_a_model_or_a_library(library, tmp_path):
    expected = reference(DIGITS)({"images": np.load(IMAGES)})
    for source in (DIGITS, library):
        folder = tmp_path / source.name / "new"
        kerf_command("run", source, "--input", f"images={IMAGES}", "--output-dir", folder)
        assert_close([np.load(folder / "probabilities.npy")], expected)


@pytest.mark.parametrize("form", ["fortran", "big-endian", "version 3", "pb"])
def test_tensor_file_forms(form, tmp_path):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    path = tmp_path / ("x.pb" if form == "pb" else "x.npy")
    if form == "pb":
        onnx.save_tensor(onnx.numpy_helper.from_array(x), path)
    else:
        stored = {"fortran": np.asfortranarray(x), "big-endian": x.astype(">f4")}.get(form, x)
        with path.open("wb") as file:
            np.lib.format.write_array(file, stored, (3, 0) if form == "version 3" else None)
    kerf_command(
        "run", write_model(tmp_path, SQUARE), "--input", f"x={path}", "--output-dir", tmp_path
    )
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x * x)


def test_inspect_bench_and_profile(library):
    described = json.loads(kerf_command("inspect", library, "--json").stdout)
    assert described["inputs"] == [
        {"name": "images", "dtype": "float32", "shape": ["batch", 1, 8, 8]}
    ]
    assert (
        json.loads(kerf_command("inspect", DIGITS, "--json").stdout)["kernels"]
        == described["kernels"]
    )
    options = ["--json", "--time", "10ms", "--threads", 3, "--dim", "batch=5"]
    timed = json.loads(kerf_command("bench", library, *options).stdout)
    assert (timed["threads"], timed["inputs"]) == (3, {"images": [5, 1, 8, 8]})
    assert len(json.loads(kerf_command("profile", library, *options).stdout)["kernels"]) == len(
        described["kernels"]
    )


@pytest.mark.parametrize("options", [[], ["--dim", "batch=7"]])
def test_profile_ranks_kernels_and_totals_their_kinds(options, tmp_path):
    library = tmp_path / "m.so"
    kerf_command("compile", DIGITS, "-o", library)
    command = ["profile", library, "--time", "10ms", *options]
    profile = json.loads(kerf_command(*command, "--json").stdout)
    kernels, kinds = profile["kernels"], {kind["kind"]: kind for kind in profile["kinds"]}
    assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)
    convs = [kernel["median_ms"] for kernel in kernels if kernel["label"].startswith("conv")]
    assert kinds["conv"]["count"] == len(convs) > 0
    assert kinds["conv"]["total_ms"] == pytest.approx(sum(convs))

    table = kerf_command(*command).stdout
    rows = re.findall(r"^ *(\d+) +[\d.]+ \S+ +([\d.]+)% (.*)", table, re.MULTILINE)
    assert sorted(int(number) for number, _, _ in rows) == list(range(len(kernels)))
    shares = [float(share) for _, share, _ in rows]
    assert shares == sorted(shares, reverse=True)
    assert all(node in rest for n, _, rest in rows for node in kernels[int(n)]["nodes"][:1])
    assert f"conv ({len(convs)})" in table


def test_verify_names_the_first_kernel_that_differs(tmp_path):
    text = "(float[9,99] x) => (float[9,9] z) { y = Softmax(x) z = MatMul(y, w) }"
    path = write_model(tmp_path, text, {"w": (99, 9)})
    assert "matches" in kerf_command("verify", path).stdout
    assert "number 0" in kerf_command("verify", path, "--tolerance", 0, status=1).stderr


@pytest.mark.parametrize(
    "stage, word",
    [("graph", "kerf.conv"), ("kernels", "kerf.kernel"), ("llvm", "define "), ("asm", ".text")],
)
def test_emit(stage, word, tmp_path):
    kerf_command("compile", DIGITS, "--emit", stage, "-o", tmp_path / "out")
    assert word in (tmp_path / "out").read_text()
    if word.startswith("kerf."):
        subprocess.run(
            [ROOT / "build/bin/kerf-opt", tmp_path / "out", "-o", tmp_path / "again"], check=True
        )


@pytest.mark.parametrize("arch, register", [("x86-64-v3", "%ymm1"), ("x86-64-v4", "%zmm2")])
def test_code_uses_the_widest_registers(arch, register):
    assembly = kerf_command("compile", DIGITS, "--arch", arch, "--emit", "asm", "-o", "-").stdout
    assert any("vfmadd" in line and register in line for line in assembly.splitlines())


def test_compiling_twice_gives_the_same_bytes(library, tmp_path):
    kerf_command("compile", DIGITS, "-o", tmp_path / library.name, "--no-db")
    assert (tmp_path / library.name).read_bytes() == library.read_bytes()


@pytest.mark.parametrize(
    "name, array, cause",
    [
        ("image", np.zeros((1, 1, 8, 8), np.float32), "no input 'image'; it has: images"),
        (
            "images",
            np.zeros((1, 1, 8, 9), np.float32),
            "is float32[1, 1, 8, 9], but must be float32[batch, 1, 8, 8]",
        ),
        ("images", np.zeros((1, 1, 8, 8)), "is float64[1, 1, 8, 8], but must be float32"),
        ("images", np.array(["text"]), "is not supported"),
    ],
)
def test_a_wrong_input_is_refused(library, name, array, cause, tmp_path):
    np.save(tmp_path / "x.npy", array)
    assert cause in refusal(
        "run", library, "--input", f"{name}={tmp_path}/x.npy", "--output-dir", tmp_path / "out"
    )
    assert not (tmp_path / "out").exists()


def test_an_empty_batch_gives_an_empty_output(library, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((0, 1, 8, 8), np.float32))
    kerf_command(
        "run", library, "--input", f"images={tmp_path}/x.npy", "--output-dir", tmp_path / "out"
    )
    [output] = (tmp_path / "out").iterdir()
    assert np.load(output).shape == (0, 10)


def test_cut_off_libraries_and_tensors_are_refused(library, tmp_path):
    (tmp_path / "cut.so").write_bytes(library.read_bytes()[:9000])
    (tmp_path / "cut.npy").write_bytes(IMAGES.read_bytes()[:-1])
    assert "cut off" in refusal("bench", tmp_path / "cut.so")
    assert "cut off" in refusal("run", library, "--input", f"images={tmp_path}/cut.npy")
    assert "'images' is missing" in refusal("run", library)


@pytest.mark.parametrize("emit", [[], ["--emit", "graph"]])
@pytest.mark.parametrize("victim", ["model.onnx", "weights.bin", "c.npy", "tuning.db"])
def test_the_output_replaces_no_input(victim, emit, tmp_path):
    text = "(float[512] x, float[512] c) => (float[512] y) { y = Sum(x, c, w) }"
    path = write_model(tmp_path, text, {"w": (512,)}, data_file="weights.bin")
    np.save(tmp_path / "c.npy", np.ones(512, "f"))
    shutil.copy(ROOT / "test/compatibility/3/tuning.db", tmp_path)
    options = [*emit, "--const", f"c={tmp_path}/c.npy", "--db", tmp_path / "tuning.db"]
    before = (tmp_path / victim).read_bytes()
    assert "output would replace" in refusal("compile", path, "-o", tmp_path / victim, *options)
    assert (tmp_path / victim).read_bytes() == before


def test_standard_output_takes_no_library_and_may_be_full(library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "cannot go to standard output" in refusal("compile", DIGITS, "-o", "-")
    assert not list(tmp_path.glob("-*"))
    with open("/dev/full", "w") as full:
        result = subprocess.run([KERF, "inspect", library], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"standard output: cannot write" in result.stderr


@pytest.mark.parametrize("option", ["--weights=int4", "--state=a=b", "--arch=aarch64"])
def test_a_library_is_not_timed_as_if_it_had_other_options(library, option):
    assert "this is a compiled library" in refusal("bench", library, option)


@pytest.mark.parametrize(
    "options, status, cause",
    [
        (["--dim", "bacth=1"], 1, "no symbolic dimension 'bacth'; it has: batch"),
        (["--arch", "z80"], 1, "unknown architecture 'z80'"),
        (["--target", "cuda", "--arch", "sm_80,sm_75"], 1, "unknown CUDA architecture 'sm_75'"),
        (["--precision", "tf32"], 1, "not supported on a CPU"),
        (["--emit", "ptx"], 1, "wanted --target cuda"),
        (["--dim", "batch=4:2:8"], 2, "ascending"),
        (["--disable-pass", "nothing"], 2, "channels-last"),
        (["--frobnicate"], 2, "--frobnicate"),
    ],
)
def test_bad_options(options, status, cause, tmp_path):
    assert (
        cause
        in kerf_command("compile", DIGITS, "-o", tmp_path / "m.so", *options, status=status).stderr
    )
