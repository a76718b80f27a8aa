"""Each way to get Kerf, tried from outside the checkout; and the README's commands."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from support import DIGITS, IMAGES, ROOT


def shell(script, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        ["/bin/sh", "-ec", script],
        cwd=folder,
        env=environment | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def do_the_main_job(folder, programs):
    """With nothing else on the path."""
    script = f"""kerf tune '{DIGITS}' --trials 2
        kerf compile '{DIGITS}' -o digits.so
        kerf run digits.so --input 'images={IMAGES}' --top 1"""
    rows = [line.split() for line in shell(script, folder, PATH=programs).splitlines()]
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


def test_the_archive_needs_no_llvm(tmp_path):
    shell(f"'{ROOT}/scripts/package' k.tar.gz && tar -xf k.tar.gz && mv kerf moved", tmp_path)
    needed = re.findall(r"=> (\S+)", shell("ldd moved/bin/kerf", tmp_path))
    assert {os.path.basename(path) for path in needed if "/moved/" not in path} == {
        "libc.so.6",
        "libm.so.6",
    }
    do_the_main_job(tmp_path, tmp_path / "moved/bin")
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


@pytest.mark.skipif(not os.environ.get("KERF_SLOW"), reason="builds Kerf anew; set KERF_SLOW=1")
def test_a_wheel_from_git(tmp_path):
    script = f"""'{sys.executable}' -m venv env
        env/bin/pip wheel --no-deps 'git+file://{ROOT}'
        env/bin/pip install ./*.whl
        ldd env/lib/*/site-packages/kerf/*.so"""
    assert not re.search("lib(LLVM|MLIR)", shell(script, tmp_path))
    do_the_main_job(tmp_path, tmp_path / "env/bin")
    code = f"import kerf, numpy; print(kerf.compile('{DIGITS}')(numpy.load('{IMAGES}')).shape)"
    assert shell(f'env/bin/python -c "{code}"', tmp_path) == "(8, 10)\n"


def test_the_readme(tmp_path):
    """Its commands that install are the tests above; the ones that use Kerf run here."""
    text = (ROOT / "README.md").read_text()
    shutil.copytree(DIGITS.parent, tmp_path / "examples/digits")
    commands = re.findall(r"^    (kerf .*)", text, re.MULTILINE)
    [code] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert len(commands) >= 3
    shell("\n".join(commands), tmp_path, PATH=ROOT / "build/bin")
    (tmp_path / "example.py").write_text(code)
    printed = shell(f"'{sys.executable}' example.py", tmp_path, PYTHONPATH=ROOT / "build/python")
    assert "[8, 1000]" in printed
