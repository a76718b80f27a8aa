"""C programs that link compiled models, on this CPU and under emulation."""

import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import DIGITS, IMAGES, ROOT, assert_close, kerf_command, reference, write_model

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates from an x86 host")
STRICT = ["-std=c11", "-Wall", "-Werror", "-pedantic"]


def run_client(folder, arch, flags=(), emulator=(), suffixes=("so", "so")):
    square = write_model(folder, "(float[N] x) => (float[N] y) { y = Mul(x, x) }", name="square")
    libraries = [folder / f"digits.{suffixes[0]}", folder / f"square.{suffixes[1]}"]
    for model, library in zip((DIGITS, square), libraries, strict=True):
        kerf_command("compile", model, "-o", library, "--arch", arch)
    source, client = Path(__file__).with_name("client.c"), folder / "client"
    command = ["clang-22", *STRICT, *flags, "-I", folder, source, *libraries, "-lm"]
    subprocess.run([*command, "-Wl,-rpath,$ORIGIN", "-o", client], check=True)
    return subprocess.run([*emulator, client], input=np.load(IMAGES).tobytes(), capture_output=True)


def assert_classified(result):
    assert result.returncode == 0, result.stderr
    probabilities = np.frombuffer(result.stdout, np.float32).reshape(-1, 10)
    assert_close([probabilities], reference(DIGITS)({"images": np.load(IMAGES)}))


def test_the_example(tmp_path):
    kerf_command("compile", DIGITS, "-o", tmp_path / "libdigits.so")
    command = ["clang-22", *STRICT, ROOT / "examples/c/classify.c", "-I.", "-L.", "-ldigits"]
    subprocess.run([*command, "-Wl,-rpath,.", "-o", "classify"], cwd=tmp_path, check=True)
    assert subprocess.check_output("./classify", cwd=tmp_path, text=True).startswith("This is a 7")


@needs_x86
def test_sessions(tmp_path):
    text = """(float[S] x, int64[1] pick, float[T] past) => (float[1] y, float[U] all)
        { all = Concat<axis = 0>(past, x) y = Gather(all, pick) }"""
    library, released = tmp_path / "log.so", ROOT / "test/compatibility/2/square.so"
    model = write_model(tmp_path, text, name="log")
    kerf_command("compile", model, "--state", "all=past", "-o", library)
    source, client = Path(__file__).with_name("session_client.c"), tmp_path / "client"
    command = ["clang-22", *STRICT, "-fsanitize=address", "-I", ROOT / "runtime", source]
    command += [library, released]
    subprocess.run([*command, f"-Wl,-rpath,{tmp_path}:{released.parent}", "-o", client], check=True)
    subprocess.run(client, check=True)


def test_a_library_needs_glibc_alone(tmp_path):
    kerf_command("compile", DIGITS, "-o", tmp_path / "m.so")
    dynamic = subprocess.check_output(["llvm-readelf-22", "-d", tmp_path / "m.so"], text=True)
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert needed == ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0"]


def test_a_program_names_a_library_by_its_file_and_not_by_its_path(tmp_path):
    (tmp_path / "built").mkdir()
    run_client(tmp_path / "built", "native")
    client = (tmp_path / "built").rename(tmp_path / "moved") / "client"
    assert_classified(subprocess.run(client, input=np.load(IMAGES).tobytes(), capture_output=True))


def symbols(*arguments):
    """The name, the version and the address of each. A version with "@" before it is a default."""
    listing = subprocess.check_output(["llvm-nm-22", "-D", "-P", *arguments], text=True)
    return re.findall(r"^(\w+)@?(\S*) \w (\w+)", listing, re.MULTILINE)


@pytest.mark.parametrize("arch", ["native", "aarch64"])
def test_a_library_asks_for_versions(arch, tmp_path):
    text = "(float[N] x, double[N] z) => (float[N] y, double[N] w) { y = Sin(x) w = Pow(z, z) }"
    kerf_command("compile", write_model(tmp_path, text), "-o", tmp_path / "m.so", "--arch", arch)
    imports = symbols("--undefined-only", tmp_path / "m.so")
    versions = {name: version for name, version, _ in imports}
    assert all(versions.values())
    assert {versions["pow"], versions["sinf"]} <= {"GLIBC_2.2.5", "GLIBC_2.17"}


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("suffixes", [("so", "so"), ("a", "a"), ("a", "so")])
def test_two_models_in_one_program(tmp_path, suffixes, linker):
    flags = [f"-fuse-ld={linker}", "-Wl,--fatal-warnings"]
    assert_classified(run_client(tmp_path, "native", flags, suffixes=suffixes))


def test_a_program_that_is_static_throughout(tmp_path):
    flags = ["-static", "-fuse-ld=bfd", "-Wl,--fatal-warnings"]
    assert_classified(run_client(tmp_path, "native", flags, suffixes=("a", "a")))


def test_a_static_library_cannot_be_loaded(tmp_path):
    kerf_command("compile", DIGITS, "-o", tmp_path / "m.a")
    assert "static library" in kerf_command("bench", tmp_path / "m.a", status=1).stderr


@needs_x86
def test_neon(tmp_path):
    flags = ["--target=aarch64-linux-gnu", "-fuse-ld=lld"]
    assert_classified(
        run_client(tmp_path, "aarch64", flags, ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"])
    )
    assert "another architecture" in kerf_command("bench", tmp_path / "digits.so", status=1).stderr


@needs_x86
def test_a_cpu_that_lacks_the_instructions_gets_a_status(tmp_path):
    result = run_client(tmp_path, "x86-64-v4", emulator=["qemu-x86_64", "-cpu", "Haswell"])
    assert result.returncode == 3 and b"needs avx512f" in result.stderr
