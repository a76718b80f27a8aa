"""Libraries and the runner on glibc 2.28. The archive and the wheels are in test_installing.py."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from old_glibc import HOST, linking_for_old_glibc, on_old_glibc, sysroot
from support import DIGITS, ROOT, kerf_command, trial_count
from test_c_api import assert_classified, run_client, symbols

each_arch = pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
CPUS = {"x86_64": "x86-64-v2", "aarch64": "aarch64"}


def classify(folder: Path, arch: str, *options: str) -> subprocess.CompletedProcess[str]:
    """Runs the C example. It names no library but the model, so libc comes before libpthread."""
    kerf_command("compile", DIGITS, "-o", folder / "libdigits.so", *options)
    command = ["clang-22", *linking_for_old_glibc(arch), ROOT / "examples/c/classify.c", "-I."]
    command += ["-L.", "-ldigits", "-Wl,-rpath,$ORIGIN", "-o", "classify"]
    subprocess.run(command, cwd=folder, check=True)
    machine = on_old_glibc(folder, arch=arch)
    return subprocess.run([*machine, folder / "classify"], capture_output=True, text=True)


def test_the_old_machine_refuses_a_program_of_this_one(tmp_path: Path) -> None:
    program = shutil.copy("/bin/true", tmp_path)
    result = subprocess.run([*on_old_glibc(tmp_path), program], capture_output=True, text=True)
    assert result.returncode != 0 and "GLIBC_2.34' not found" in result.stderr


@each_arch
@pytest.mark.parametrize("user", ["runtime", "runner"])
@pytest.mark.parametrize("library", ["libc", "libdl", "libm", "libpthread"])
def test_each_import_is_the_code_that_the_old_glibc_gives_new_programs(
    arch: str, user: str, library: str
) -> None:
    offered = symbols("--defined-only", sysroot(arch) / f"lib64/{library}-2.28.so")
    addresses = {(name, version.lstrip("@")): address for name, version, address in offered}
    defaults = {name: address for name, version, address in offered if version.startswith("@")}
    imports = symbols("--defined-only", ROOT / f"build/{user}/{arch}/{library}.so")
    assert imports
    for name, version, _ in imports:
        assert addresses[name, version[1:]] == defaults[name], name


@each_arch
def test_the_example(tmp_path: Path, arch: str) -> None:
    result = classify(tmp_path, arch, "--arch", CPUS[arch])
    assert result.stdout.startswith("This is a 7"), result.stderr


@each_arch
@pytest.mark.parametrize("suffixes", [("so", "so"), ("a", "a")])
def test_threads_and_two_models(tmp_path: Path, arch: str, suffixes: tuple[str, str]) -> None:
    flags = [*linking_for_old_glibc(arch), "-pthread", "-ldl"]
    machine = on_old_glibc(tmp_path, arch=arch)
    assert_classified(run_client(tmp_path, CPUS[arch], flags, machine, suffixes))


def test_a_cuda_library_runs(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.copy(ROOT / "build/cuda-sim-old-glibc/libcuda.so.1", tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("KERF_SIM_PTX", "1")
    result = classify(tmp_path, HOST, "--target", "cuda", "--arch", "sm_90")
    assert result.stdout.startswith("This is a 7"), result.stderr


@each_arch
def test_the_runner(tmp_path: Path, arch: str) -> None:
    name = "kerf-runner" if arch == HOST else f"kerf-runner-{arch}"
    program = shutil.copy(ROOT / "build/bin" / name, tmp_path)
    runner = shlex.join([*on_old_glibc(tmp_path, arch=arch), str(program)])
    options = ["--arch", CPUS[arch], "--trials", 2, "--db", tmp_path / "t.db", "--runner", runner]
    assert "warning" not in kerf_command("tune", DIGITS, *options).stderr
    assert trial_count(tmp_path / "t.db") >= 2
