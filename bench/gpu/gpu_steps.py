"""The check of one model, which gpu_check.py runs as a process, with the arguments of `main`.

Results come before times, so that a time limit costs the least. Several checks may share the GPU
while they compare results, but each has it alone while it tunes and times.
"""

import ctypes
import fcntl
import importlib.util
import json
import os
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import gpu_python
from gpu_driver import Gpu, Library, Tensor
from gpu_errors import TOLERANCES, error_of
from gpu_models import MODELS, Inputs, Model, weights_of
from gpu_rivals import RIVALS, Rival

NO_GPU = 3  # An exit status.
ROUNDS, RUNS_PER_ROUND = 15, 20
MAX_SMALL_TUNING_SECONDS = 10  # Small models are tuned to try more schedules, not to be fast.
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
SHOWN_KERNELS = 5
CUBIN_START = rb"(?s)\x7fELF(?=.{14}\xbe\x00)"  # Of an ELF file whose machine is EM_CUDA.


def save_tensor(path: Path, tensor: Any) -> None:
    """Writes .npy, as the machine may lack NumPy."""
    kind = f"<{'f' if tensor.is_floating_point() else 'i'}{tensor.element_size()}"
    header = repr({"descr": kind, "fortran_order": False, "shape": tuple(tensor.shape)}).encode()
    elements = ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
    path.write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + elements)


def describe(tensor: Any, address: int) -> Tensor:
    return Tensor.at(address, tensor.nbytes, str(tensor.dtype).removeprefix("torch."), tensor.shape)


def dimension_options(model: Model) -> list[str]:
    options = []
    for name in sorted({name for axes in model.network.axes for name in axes.values()}):
        sizes = [each[name] for each in model.sizes]
        options += ["--dim", f"{name}={min(sizes)}:{sizes[0]}:{max(sizes)}"]
    return options


@dataclass
class Sample:
    """Inputs of some sizes, and what PyTorch makes of them in f32 on the CPU."""

    name: str
    inputs: Inputs
    expected: Any

    def blank_output(self) -> Any:
        """Of NaNs, so that an element that is never written does not pass."""
        dtype = torch.half if self.inputs[0].dtype == torch.half else torch.float
        return torch.full(self.expected.shape, torch.nan, dtype=dtype)


@dataclass(frozen=True)
class Places:
    kerf: Path
    models: Path
    results: Path
    scratch: Path

    @contextmanager
    def turn(self, kind: int) -> Iterator[None]:
        """Waits for the GPU, to share it (`fcntl.LOCK_SH`) or to have it alone."""
        with (self.results / ".lock").open("a") as file:
            fcntl.flock(file, kind)
            yield


class Check:
    def __init__(self, gpu: Gpu, model: Model, places: Places) -> None:
        self.gpu, self.model, self.places = gpu, model, places
        self.module, self.samples = model.network.module(), []
        for sizes in model.sizes:
            inputs = model.network.inputs(sizes)
            expected = self.module(*(x.float() if x.is_floating_point() else x for x in inputs))
            name = " ".join(f"{key}={size}" for key, size in sizes.items())
            self.samples.append(Sample(name, inputs, expected))
        self.database = places.results / "tuning.db"
        self.options = ["--target", "cuda", *dimension_options(model)]
        self.options += self.tensor_options("--const", weights_of(self.module))
        self.arch = "native"
        self.is_right = True

    def variants(self) -> list[tuple[str, str]]:
        """The architectures and precisions to check. The last is tuned and timed."""
        variants = [("native", precision) for precision in self.model.precisions]
        if self.gpu.is_hopper and self.model.precisions[-1] == "f16":
            variants.insert(-1, ("sm_90", "f16"))  # What other GPUs run, where native is sm_90a.
        return variants

    def run(self, tuning_seconds: float) -> None:
        with self.places.turn(fcntl.LOCK_SH):
            for arch, precision in self.variants():
                self.arch = arch
                print(f"--arch {arch} --precision {precision}")
                library = self.compile(precision, "--no-db")
                self.check_from_host(library, precision)
                self.compare_kernels(precision)
                if self.model.is_small:
                    self.sanitize(library)
            if self.model.is_small:
                self.check_fallback(precision)
            if self.model.is_small and self.model.goal:
                self.check_python(library, precision)
            rivals = self.prepare_rivals()
        with self.places.turn(fcntl.LOCK_EX):
            self.tune_and_race(library, precision, tuning_seconds, rivals)

    def tune_and_race(
        self, library: Path, precision: str, tuning_seconds: float, rivals: dict[str, Rival]
    ) -> None:
        self.record_kernel_times(library, "default")
        if self.model.is_small:
            tuning_seconds = min(tuning_seconds, MAX_SMALL_TUNING_SECONDS)
        self.tune(precision, tuning_seconds)
        library = self.compile(precision, "--db", self.database)
        self.record_kernel_times(library, "tuned")
        with closing(Library(library)) as tuned:
            enqueue, *_ = [self.check_on_device(tuned, each, precision) for each in self.samples]
            for name, rival in () if self.gpu.is_simulated else rivals.items():
                self.race(enqueue, name, rival)
            tuned.wait()

    # Running Kerf

    def tensor_options(self, flag: str, tensors: dict[str, Any]) -> list[str]:
        options = []
        for name, tensor in tensors.items():
            save_tensor(self.places.scratch / f"{name}.npy", tensor)
            options += [flag, f"{name}={self.places.scratch / name}.npy"]
        return options

    def input_options(self, sample: Sample) -> list[str]:
        return self.tensor_options("--input", {f"input{i}": x for i, x in enumerate(sample.inputs)})

    def kerf(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        # Kerf asks the PATH's Python for NVRTC, and this one's PyTorch has brought it.
        path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        environment = os.environ | {"PATH": path}
        command = [self.places.kerf, *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    def on_model(self, command: str, precision: str, *more: str | Path) -> Any:
        file = self.places.models / f"{self.model.network.name}.onnx"
        options = ["--arch", self.arch, "--precision", precision, *self.options]
        return self.kerf(command, file, *options, *more)

    def compile(self, precision: str, *more: str | Path) -> Path:
        # Each has a name of its own, or the system might take it for one that it has loaded.
        library = Path(tempfile.mkdtemp(dir=self.places.scratch)) / "model.so"
        result = self.on_model("compile", precision, "-o", library, *more)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return library

    # Results

    def note(self, what: str, is_right: bool, detail: str) -> None:
        self.is_right &= is_right
        print(f"{what}: {'right' if is_right else 'WRONG'}, {detail.strip()}")

    def judge(self, what: str, precision: str, output: Any, sample: Sample) -> None:
        error = error_of(output, sample.expected)
        self.note(what, error <= TOLERANCES[precision], f"error {error:.1e} at {sample.name}")

    def check_from_host(self, path: Path, precision: str, how: str = "default schedules") -> None:
        with closing(Library(path)) as library:
            for sample in self.samples:
                output = sample.blank_output()
                inputs = [describe(x, x.data_ptr()) for x in sample.inputs]
                library.run(inputs, describe(output, output.data_ptr()))
                self.judge(f"{precision}, {how}, host memory", precision, output, sample)

    def check_fallback(self, precision: str) -> None:
        """No driver loads a cubin whose first bytes are spoilt."""
        library = self.compile(precision, "--no-db")
        contents, cubins = re.subn(CUBIN_START, b"????", library.read_bytes())
        if not cubins:
            raise RuntimeError("the library has no cubin")
        library.write_bytes(contents)
        self.check_from_host(library, precision, "PTX in place of spoilt cubins")

    def check_python(self, library: Path, precision: str) -> None:
        if not importlib.util.find_spec("kerf"):
            print("Python: skipped, as Kerf's wheel is not installed")
            return
        sample, device = self.samples[0], "cpu" if self.gpu.is_simulated else "cuda"
        for name, output in gpu_python.outputs(library, self.module, sample.inputs, device):
            self.judge(f"Python, {name}", precision, output, sample)

    def check_on_device(
        self, library: Library, sample: Sample, precision: str
    ) -> Callable[[], None]:
        """Returns a function that enqueues the same run again."""
        gpu, output = self.gpu, sample.blank_output()
        on_host = (*sample.inputs, output)
        *inputs, result = on_device = [describe(x, gpu.allocate(x.nbytes)) for x in on_host]
        for tensor, given in zip(on_device, on_host, strict=True):
            gpu.copy(tensor.data, given.data_ptr(), tensor.bytes)
        enqueue = library.enqueuer(gpu.stream, inputs, result)
        enqueue()
        library.wait()
        gpu.copy(output.data_ptr(), result.data, output.nbytes)
        self.judge(f"{precision}, tuned, device memory", precision, output, sample)
        return enqueue

    def compare_kernels(self, precision: str) -> None:
        """With the evaluator: within a run if it can follow one, or else in a trial of each."""
        if self.model.is_huge or self.model.network.depends_on_data:
            database = self.places.scratch / "checks.db"
            options = ["--trials", "1", "--time", "1h", "--db", str(database)]
            result = self.on_model("tune", precision, *options)
            is_right = result.returncode == 0 and "was not tuned" not in result.stderr
            self.note(f"{precision}, each kernel", is_right, "alone" if is_right else result.stderr)
            return
        inputs = self.input_options(self.samples[0])
        result = self.on_model("verify", precision, "--each-kernel", "--no-db", *inputs)
        is_right = result.returncode == 0
        detail = result.stdout.splitlines()[-1] if is_right else result.stderr
        self.note(f"{precision}, each kernel", is_right, detail)

    def sanitize(self, library: Path) -> None:
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        folders = os.pathsep.join([*os.get_exec_path(), str(toolkit)])
        if not (sanitizer := shutil.which("compute-sanitizer", path=folders)):
            print(f"compute-sanitizer: skipped, as it is neither on the PATH nor in {toolkit}")
            return
        # The last sizes are the ones that fill no tile.
        run = [self.places.kerf, "run", library, *self.input_options(self.samples[-1])]
        for tool in SANITIZER_TOOLS:
            command = [sanitizer, "--tool", tool, "--error-exitcode", "1", *map(str, run)]
            result = subprocess.run(command, capture_output=True, text=True)
            if "Device not supported" in result.stdout:
                print("compute-sanitizer: skipped, as it does not support this device")
                return
            is_right = result.returncode == 0
            detail = "no errors" if is_right else result.stdout + result.stderr
            self.note(f"compute-sanitizer's {tool}", is_right, detail)

    # Times

    def trials(self) -> set[tuple[int, str, str | None]]:
        if not self.database.exists():
            return set()
        with closing(sqlite3.connect(self.database)) as database:
            return set(database.execute("SELECT task, schedule, failure FROM trials"))

    def tune(self, precision: str, seconds: float) -> None:
        earlier = self.trials()  # Of the other models.
        result = self.on_model("tune", precision, "--time", f"{seconds}s", "--db", self.database)
        trials = self.trials() - earlier
        faults = [
            f"{schedule}: {failure}"
            for _, schedule, failure in trials
            if failure and not failure.startswith("dropped")
        ]
        if result.returncode != 0 or "was not tuned" in result.stderr:
            faults.append(result.stderr)
        detail = "\n".join([f"{len(trials)} trials stored", *faults])
        self.note(f"{precision}, candidates of {seconds:g} s of tuning", not faults, detail)
        for line in result.stdout.splitlines() + result.stderr.splitlines():
            if "the whole model" in line or "confirms" in line:
                print(line.strip())

    def record_kernel_times(self, library: Path, schedules: str) -> None:
        seconds = "1ms" if self.gpu.is_simulated else "1s"
        inputs = self.input_options(self.samples[0])
        result = self.kerf("profile", library, "--json", "--time", seconds, *inputs)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        profile = json.loads(result.stdout)
        profile |= {"model": self.model.name, "device": self.gpu.name, "schedules": schedules}
        with (self.places.results / "kernel_times.jsonl").open("a") as file:
            print(json.dumps(profile), file=file)
        if self.gpu.is_simulated:
            return
        print(f"{schedules} schedules, launched one by one: {profile['total_ms']:.3f} ms")
        for kernel in sorted(profile["kernels"], key=lambda k: -k["median_ms"])[:SHOWN_KERNELS]:
            print(f"  {kernel['median_ms']:.3f} ms  {kernel['label']}  {kernel['schedule']}")

    def prepare_rivals(self) -> dict[str, Rival]:
        """What goes wrong with a rival is reported, but is no fault of Kerf's."""
        sample, rivals = self.samples[0], {}
        for name in RIVALS if self.model.goal else ():
            try:
                rival = rivals[name] = Rival(name, self.gpu, self.module, sample.inputs)
            except Exception as error:  # Inductor needs Triton and a C compiler, and may fail.
                print(f"{name}: no race, as it failed: {error}")
            else:
                print(f"{name}: error {error_of(rival.output.cpu(), sample.expected):.1e}")
        return rivals

    def race(self, enqueue: Callable[[], None], name: str, rival: Rival) -> None:
        sides = [enqueue, rival.enqueue]
        times = [[self.gpu.milliseconds(x, RUNS_PER_ROUND) for x in sides] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        verdict = "met" if theirs / ours >= (self.model.goal or 0) else "MISSED"
        print(f"{name}: {theirs:.3f} ms against Kerf's {ours:.3f} ms:", end=" ")
        print(f"{theirs / ours:.2f}x;", end=" ")
        print(f"the goal of {self.model.goal:g}x is {verdict}")


def main(name: str, tuning_seconds: str, results: str, scratch: str) -> int:
    try:
        gpu = Gpu()
    except (OSError, RuntimeError) as error:
        print(f"there is no GPU to use: {error}")
        return NO_GPU
    print(f"{gpu.name}, PyTorch {torch.__version__}")
    [model] = [model for model in MODELS if model.name == name]
    here = Path(__file__).parent
    places = Places(here / "bin/kerf", here / "models", Path(results), Path(scratch))
    check = Check(gpu, model, places)
    try:
        check.run(float(tuning_seconds))
    except RuntimeError as error:
        print(f"FAILED: {error}")
        return 1
    return 0 if check.is_right else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
