"""Runs clang-tidy on all C and C++, and remembers what has passed.

Most of clang-tidy's time goes to MLIR's headers, so each folder's C++ is checked as one unit. A
unit that has passed is skipped until its preprocessed text, or the configuration, changes.
"""

import hashlib
import os
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import nanobind
import numpy

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build"
FOLDERS = ["support", "symbolic", "target", "ir", "frontend", "passes", "codegen", "runtime"]
FOLDERS += ["runner", "autotune", "driver", "tools", "python"]
FOLDERS += [
    "test/e2e",
    "test/unit",
    "test/cuda",
    "test/fuzz",
    "test/compatibility",
    "bench",
    "examples",
]
OUTSIDE = [BUILD, "/usr/lib/llvm-22/include", nanobind.include_dir(), sysconfig.get_path("include")]
OUTSIDE += [numpy.get_include()]
CUDA = Path(sys.argv[2])
OUTSIDE += [CUDA / f"nvidia/cu13/include/{part}" for part in ("", "cccl")]
OUTSIDE += [CUDA / "cutlass_library/source/include"]
FLAGS = [
    "-I.",
    "-Ibuild/tidy",
    "-Iruntime",
    "-D_GNU_SOURCE",
    *(f"-isystem{path}" for path in OUTSIDE),
]
FLAGS += [f'-DKERF_{name}="."' for name in ("VERSION", "SOURCE_DIR", "BINARY_DIR", "CLANGXX")]
ENTRY = re.compile(r"int (main|LLVMFuzzerTestOneInput)\(")


def units() -> list[Path]:
    (BUILD / "tidy").mkdir(exist_ok=True)
    # The C clients include the headers that are written beside their libraries.
    for library, name in [("libdigits", "digits"), ("digits", "digits"), ("square", "square")]:
        command: list[str | Path] = [BUILD / "bin/kerf", "compile", "examples/digits/digits.onnx"]
        command += ["--no-db", "--name", name, "-o", BUILD / f"tidy/{library}.so"]
        subprocess.run(command, check=True, capture_output=True)
    found = []
    for folder in map(Path, FOLDERS):
        found += sorted(folder.rglob("*.c"))
        sources = sorted(folder.rglob("*.cpp"))
        # Two programs cannot share a unit.
        mains = [source for source in sources if ENTRY.search(source.read_text())][1:]
        if sources:
            unit = BUILD / "tidy" / f"{folder.name}.cpp"
            unit.write_text("".join(f'#include "{s}"\n' for s in sources if s not in mains))
            found += [unit.relative_to(ROOT), *mains]
    return found


def passes(stamps: Path, unit: Path) -> bool:
    flags = [*FLAGS, "-std=gnu11" if unit.suffix == ".c" else "-std=c++20"]
    text = subprocess.check_output(["clang-22", "-E", "-P", "-C", *flags, unit])
    text = text.replace(bytes(ROOT), b"") + Path(".clang-tidy").read_bytes()
    stamp = stamps / hashlib.sha256(text).hexdigest()
    if stamp.exists():
        return True
    command: list[str | Path] = ["clang-tidy-22", "--quiet", unit, "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    os.chdir(ROOT)
    stamps = Path(sys.argv[1])
    stamps.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(partial(passes, stamps), units()))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
