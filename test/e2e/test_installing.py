"""Each way to get Kerf, tried from outside the checkout; and the README's commands."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from old_glibc import HOST, on_old_glibc
from support import CACHE, DIGITS, IMAGES, ROOT, kerf_command, slow, write_model

each_python = pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])


def shell(script, folder, machine=(), **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        [*machine, "/bin/sh", "-ec", script],
        cwd=folder,
        env=environment | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def do_the_main_job(folder, programs, machine=()):
    """With nothing else on the path."""
    script = f"""kerf tune '{DIGITS}' --trials 2
        kerf compile '{DIGITS}' -o digits.so
        kerf run digits.so --input 'images={IMAGES}' --top 1"""
    rows = [line.split() for line in shell(script, folder, machine, PATH=programs).splitlines()]
    labels = DIGITS.with_name("labels.txt").read_text().split()
    assert [row[2] for row in rows if row[0] == "row"] == labels


def build_the_example(folder, prefix):
    script = f"""cmake -S '{ROOT}/examples/cmake' -B b -DCMAKE_PREFIX_PATH='{prefix}'
        cmake --build b && b/classify"""
    assert shell(script, folder).endswith("This is a 0.\n")


def test_cmake_install(tmp_path):
    shell(f"cmake --install '{ROOT}/build' --prefix 'a prefix'", tmp_path)
    do_the_main_job(tmp_path, tmp_path / "a prefix/bin")
    build_the_example(tmp_path, tmp_path / "a prefix")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_shared_model_in_a_cmake_build(generator, tmp_path):
    """The program is in another folder than the model, and is installed elsewhere with it."""
    (tmp_path / "models").mkdir()
    (tmp_path / "models/CMakeLists.txt").write_text(
        f'kerf_add_model(model "{DIGITS}" SHARED NAME digits OPTIONS --dim batch=1)'
    )
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.21)
        project(Shared LANGUAGES CXX)
        find_package(Kerf REQUIRED)
        add_subdirectory(models)
        add_executable(classify "{ROOT}/examples/cmake/classify.cpp")
        target_compile_features(classify PRIVATE cxx_std_17)
        target_link_libraries(classify PRIVATE model)
        set_target_properties(classify PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
        install(TARGETS classify)
        install(IMPORTED_RUNTIME_ARTIFACTS model DESTINATION lib)""")
    script = f"""cmake --install '{ROOT}/build' --prefix kerf
        cmake -G '{generator}' -B 'a build' -DCMAKE_PREFIX_PATH="$PWD/kerf"
        cmake --build 'a build' --target classify && 'a build/classify'"""
    assert shell(script, tmp_path).endswith("This is a 0.\n")
    script = "cmake --install 'a build' --prefix app && rm -r 'a build' && app/bin/classify"
    assert shell(script, tmp_path).endswith("This is a 0.\n")


def test_the_archive_needs_only_the_old_glibc(tmp_path):
    shell(f"'{ROOT}/scripts/package' k.tar.gz && tar -xf k.tar.gz && mv kerf moved", tmp_path)
    do_the_main_job(tmp_path, tmp_path / "moved/bin", on_old_glibc(tmp_path, DIGITS.parent))
    build_the_example(tmp_path, tmp_path / "moved")


def test_a_build_without_llvm_says_what_to_install(tmp_path):
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_LLVM=ON"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert all(text in result.stderr for text in ("needs LLVM 22", "apt-get", "libmlir-22-dev"))


def test_the_build_has_the_entry_point_that_the_wheel_has():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    built = (ROOT / "build/python/kerf_compiler.dist-info/entry_points.txt").read_text()
    assert f"kerf = {declared['torch_dynamo_backends']['kerf']}\n" in built


def serve_without_a_compiler(folder: Path, python: Path, machine=(), **variables) -> None:
    log = "(float[S] x, float[T] past) => (float[1] y, float[U] all)"
    log += "{ all = Concat<axis = 0>(past, x) y = ReduceSum(all) }"
    kerf_command(
        "compile", write_model(folder, log), "--state", "all=past", "-o", folder / "log.so"
    )
    (folder / "serve.py").write_text("""if True:
        import kerf, numpy, subprocess, sys
        session = kerf.load("log.so").session()
        print([int(session.run({"x": numpy.ones(2, "f")})["y"][0]) for _ in range(3)])
        for function in kerf.compile, kerf.tune, kerf.kernel_ids:
            try:
                function("model.onnx")
            except kerf.Error as error:
                print(error)
        print(subprocess.getoutput(f"'{sys.executable}' -m kerf compile model.onnx"))""")
    sums, *refusals = shell(f"'{python}' serve.py", folder, machine, **variables).splitlines()
    assert sums == "[2, 4, 6]"
    assert len(refusals) == 4 and all(line.endswith("install kerf-compiler") for line in refusals)


def test_the_package_without_its_compiler(tmp_path):
    """It is laid out as in the runtime's wheel, which takes minutes to build."""
    compiler = shutil.ignore_patterns("_native.*", "bin", "__pycache__")
    shutil.copytree(ROOT / "build/python/kerf", tmp_path / "kerf", ignore=compiler)
    shutil.copy(ROOT / "python/runtime-only/_native.py", tmp_path / "kerf")
    serve_without_a_compiler(tmp_path, Path(sys.executable))


@pytest.fixture(scope="module")
def wheels(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("wheels")
    shell(f"'{ROOT}/scripts/wheels' .", folder)
    return folder


def install_on_old_glibc(wheels: Path, name: str, version: str, folder: Path) -> list[str]:
    """Installs a wheel into `folder`/env, and gives that machine. Its own pip picks the wheel."""
    setup = f"source '{ROOT}/scripts/setup.sh' && install_python {version}"
    subprocess.run(["bash", "-ec", setup], check=True)
    python = CACHE / f"python-{version}"
    shell(f"'{python}/bin/python' -m venv env && env/bin/pip install numpy", folder)
    machine = on_old_glibc(folder, python, wheels, DIGITS.parent)
    shell(f"env/bin/pip install --no-index --find-links '{wheels}' {name}", folder, machine)
    return machine


@slow
def test_the_tags_of_the_wheels(wheels):
    assert {re.sub(r"-[\d.]+-", "-", wheel.stem, count=1) for wheel in wheels.iterdir()} == {
        f"kerf_{name}-{python}-manylinux_2_28_{HOST}"
        for name in ("compiler", "runtime")
        for python in ("cp311-cp311", "cp312-abi3")
    }


@slow
@each_python
def test_the_compilers_wheel_on_the_old_glibc(wheels, version, tmp_path):
    machine = install_on_old_glibc(wheels, "kerf-compiler", version, tmp_path)
    do_the_main_job(tmp_path, tmp_path / "env/bin", machine)
    code = f"import kerf, numpy; print(kerf.compile('{DIGITS}')(numpy.load('{IMAGES}')).shape)"
    assert shell(f'env/bin/python -c "{code}"', tmp_path, machine) == "(8, 10)\n"


@slow
@each_python
def test_the_runtimes_wheel_on_the_old_glibc(wheels, version, tmp_path):
    machine = install_on_old_glibc(wheels, "kerf-runtime", version, tmp_path)
    serve_without_a_compiler(tmp_path, tmp_path / "env/bin/python", machine)
    assert "Requires: numpy\n" in shell("env/bin/pip show kerf-runtime", tmp_path)
    assert all(wheel.stat().st_size < 2 << 20 for wheel in wheels.glob("kerf_runtime-*"))


@slow
def test_pip_compiles_only_the_modules_of_a_checkout_that_is_built(tmp_path):
    script = f"'{sys.executable}' -m venv env && env/bin/pip install --verbose '{ROOT}' 2>&1"
    compiled = re.findall(r"Building \w+ object (\w+)", shell(script, tmp_path))
    assert set(compiled) == {"python"}
    do_the_main_job(tmp_path, tmp_path / "env/bin")


@slow
def test_a_wheel_from_git(tmp_path):
    script = f"""'{sys.executable}' -m venv env
        env/bin/pip wheel --no-deps 'git+file://{ROOT}'
        env/bin/pip install ./*.whl
        ldd env/lib/*/site-packages/kerf/*.so"""
    assert not re.search("lib(LLVM|MLIR)", shell(script, tmp_path))
    do_the_main_job(tmp_path, tmp_path / "env/bin")
    code = f"import kerf, numpy; print(kerf.compile('{DIGITS}')(numpy.load('{IMAGES}')).shape)"
    assert shell(f'env/bin/python -c "{code}"', tmp_path) == "(8, 10)\n"
