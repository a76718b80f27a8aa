"""Checks Kerf's results on a GPU, tunes briefly, and races PyTorch. See scripts/gpu-check.

The exit status is 1 if any result is wrong. A goal that is missed is only reported.
"""

import argparse
import copy
import ctypes
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gpu_driver import Gpu, Library, Tensor
from gpu_models import FULL, SMALL, Model, weights_of

HERE = Path(__file__).parent
# As a share of the largest output: those of `kerf verify`, and for f32 that of the benchmark.
TOLERANCES = {"f32": 2e-4, "tf32": 2**-6, "f16": 2**-6, "bf16": 2**-3}
ROUNDS, RUNS_PER_ROUND = 15, 20


def save_weight(path: Path, tensor: Any) -> None:
    """Writes .npy, as the machine may lack NumPy."""
    header = repr({"descr": "<f4", "fortran_order": False, "shape": tuple(tensor.shape)}).encode()
    elements = ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
    path.write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + elements)


def describe(tensor: Any, address: int) -> Tensor:
    return Tensor.at(address, tensor.nbytes, str(tensor.dtype).removeprefix("torch."), tensor.shape)


def fold_norms(module: Any) -> None:
    for layer in list(module.modules()):
        if isinstance(layer, nn.Sequential) and isinstance(layer[-1], nn.BatchNorm2d):
            layer[0], layer[1] = nn.utils.fuse_conv_bn_eval(*layer), nn.Identity()


class Check:
    def __init__(self, gpu: Gpu, model: Model, folder: Path) -> None:
        self.gpu, self.model, self.folder = gpu, model, folder
        self.is_simulated = gpu.name == "Kerf simulator"
        self.module, self.inputs = model.instance()
        self.expected = self.module(
            *(x.float() if x.is_floating_point() else x for x in self.inputs)
        )
        self.output = torch.empty_like(
            self.expected, dtype=torch.half if self.inputs[0].dtype == torch.half else None
        )
        self.options = ["--target", "cuda", "--db", str(folder / "tuning.db")]
        for name, weight in weights_of(self.module).items():
            save_weight(folder / f"{name}.npy", weight)
            self.options += ["--const", f"{name}={folder / name}.npy"]
        self.is_right = True

    def kerf(self, command: str, precision: str, *more: str | Path) -> None:
        onnx = HERE / f"models/{self.model.name}.onnx"
        arguments = [command, onnx, "--precision", precision, *self.options, *more]
        result = subprocess.run([HERE / "bin/kerf", *arguments], capture_output=True, text=True)
        if result.returncode != 0 or "was not tuned" in result.stderr:
            raise RuntimeError(result.stderr)

    def compile(self, precision: str, name: str) -> Library:
        self.kerf("compile", precision, "-o", self.folder / f"{name}.so")
        return Library(self.folder / f"{name}.so")

    def judge(self, what: str, precision: str, output: Any) -> None:
        error = float((output.float() - self.expected).abs().max() / self.expected.abs().max())
        is_right = error <= TOLERANCES[precision]
        self.is_right &= is_right
        print(f"  {what}: {'right' if is_right else 'WRONG'}, error {error:.1e}", flush=True)

    def check_from_host(self, precision: str) -> None:
        with closing(self.compile(precision, precision)) as library:
            inputs = [describe(x, x.data_ptr()) for x in self.inputs]
            library.run(inputs, describe(self.output, self.output.fill_(torch.nan).data_ptr()))
        self.judge(f"{precision}, default schedules, host memory", precision, self.output)

    def tune(self, precision: str, seconds: float) -> None:
        self.kerf("tune", precision, "--time", f"{seconds}s")
        if self.is_simulated:  # Then nothing is stored.
            return
        with closing(sqlite3.connect(self.folder / "tuning.db")) as database:
            trials = database.execute("SELECT schedule, failure FROM trials").fetchall()
        faults = [trial for trial in trials if trial[1] and not trial[1].startswith("dropped")]
        print(f"  tuned for {seconds:g} s: {len(trials)} trials, {len(faults)} failed")
        for schedule, failure in faults:
            print(f"    WRONG: {schedule}: {failure}")
        self.is_right &= not faults

    def prepare_rival(self) -> Callable[[], object]:
        """PyTorch at its best without a compiler: f16, folded norms, channels_last, one graph."""
        device = "cpu" if self.is_simulated else "cuda"
        module = copy.deepcopy(self.module)
        fold_norms(module)
        module = module.to(device, torch.half, memory_format=torch.channels_last)
        inputs = [x.to(device, torch.half if x.is_floating_point() else None) for x in self.inputs]
        inputs = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
        if self.is_simulated:
            self.judge("the rival, on the CPU", "f16", module(*inputs))
            return lambda: None
        torch.backends.cudnn.benchmark = True
        stream, graph = torch.cuda.ExternalStream(self.gpu.stream.value), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        torch.cuda.set_stream(stream)
        for _ in range(3):
            module(*inputs)
        with torch.cuda.graph(graph):
            output = module(*inputs)
        graph.replay()
        self.judge("the rival", "f16", output.cpu())
        self.rival_memory = module, inputs, output  # The graph has their addresses.
        return lambda: graph.replay()

    def race(self, precision: str) -> None:
        gpu, rival = self.gpu, self.prepare_rival()
        *inputs, output = (describe(x, gpu.allocate(x.nbytes)) for x in (*self.inputs, self.output))
        for tensor, given in zip(inputs, self.inputs, strict=True):
            gpu.copy(tensor.data, given.data_ptr(), tensor.bytes)
        with closing(self.compile(precision, "tuned")) as library:
            sides = [lambda: library.enqueue(gpu.stream, inputs, output), rival]
            rounds, runs = (1, 1) if self.is_simulated else (ROUNDS, RUNS_PER_ROUND)
            times = [[gpu.milliseconds(side, runs) for side in sides] for _ in range(rounds)]
            library.wait()
        gpu.copy(self.output.fill_(torch.nan).data_ptr(), output.data, output.bytes)
        self.judge(f"{precision}, tuned, device memory", precision, self.output)
        if self.is_simulated:
            print("  no times, as the device is simulated")
            return
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        verdict = "met" if theirs / ours >= self.model.goal else "MISSED"
        print(f"  Kerf {ours:.3f} ms, PyTorch {theirs:.3f} ms: {theirs / ours:.2f}x;", end=" ")
        print(f"the goal of {self.model.goal:g}x is {verdict}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="use tiny models of the same kinds")
    parser.add_argument("--tune", type=float, default=80, metavar="SECONDS", help="for each model")
    options = parser.parse_args()
    begin, is_right = time.monotonic(), True
    try:
        gpu = Gpu()
    except (OSError, RuntimeError) as error:
        sys.exit(f"gpu-check: there is no GPU to use: {error}")
    print(f"{gpu.name}, PyTorch {torch.__version__}")
    for model in SMALL if options.small else FULL:
        print(model.name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                check = Check(gpu, model, Path(folder))
                for precision in model.precisions:
                    check.check_from_host(precision)
                check.tune(model.precisions[-1], options.tune)
                check.race(model.precisions[-1])
                is_right &= check.is_right
            except RuntimeError as error:
                print(f"  FAILED: {error}")
                is_right = False
    print(
        f"{'All is right' if is_right else 'SOME FAILED'}, after {time.monotonic() - begin:.0f} s"
    )
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
