"""Races Kerf against ONNX Runtime and OpenVINO on this machine.

All run in f32 on the same threads and inputs, and all outputs are checked. The engines take
turns, a burst of runs each, so that a drift in the machine's speed hits them alike. A ratio is
the median over the rounds of the two bursts' medians.
"""

import argparse
import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

import kerf
from models import MODELS, Model, Tensors

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Keeps it from reporting.

Engine = Callable[[], npt.NDArray[Any]]
TOLERANCE = 1e-4
BURST_SECONDS = 0.25
# Long enough for the last engine's spinning threads to fall asleep.
REST_SECONDS = 0.1
RIVALS = ("ONNX Runtime", "OpenVINO")


def onnx_runtime(path: Path, inputs: Tensors, threads: int) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]


def open_vino(path: Path, inputs: Tensors, threads: int) -> Engine:
    import openvino

    core = openvino.Core()
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # Or it may use fewer threads than it is given.
        "ENABLE_CPU_PINNING": False,  # Or it would pin this thread, which the others share.
    }
    model = core.read_model(path)
    model.reshape({name: list(value.shape) for name, value in inputs.items()})
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(inputs)[0]


class Ceiling:
    """The peak f32 rate of some number of threads."""

    def __init__(self, folder: Path) -> None:
        source, library = Path(__file__).with_name("ceiling.c"), folder / "ceiling.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["clang-22", *flags, source, "-o", library], check=True)
        self.kernel = ctypes.CDLL(str(library)).multiply_add
        self.kernel.argtypes, self.kernel.restype = [ctypes.c_int64], ctypes.c_double

    def flops_per_second(self, threads: int) -> float:
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            flops: float = sum(pool.map(self.kernel, [30_000_000] * threads))
            return flops / (time.perf_counter() - start)


def burst(engine: Engine) -> float:
    time.sleep(REST_SECONDS)
    engine()
    times: list[float] = []
    while len(times) < 3 or sum(times) < BURST_SECONDS:
        start = time.perf_counter()
        engine()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(model: Model, threads: int, args: argparse.Namespace, ceiling: Ceiling) -> list[str]:
    path, inputs = model.path(), model.inputs()
    start = time.perf_counter()
    untuned = kerf.compile(path, threads=threads, no_db=True)
    compile_seconds = time.perf_counter() - start
    if args.tune > 0:
        kerf.tune(path, time=args.tune, threads=threads, db=args.db)
    tuned = kerf.compile(path, threads=threads, db=args.db)
    assert tuned is not None and untuned is not None
    ordered = [inputs[info.name] for info in tuned.inputs]
    engines: dict[str, Engine] = {
        "Kerf": lambda: tuned(*ordered),
        "untuned": lambda: untuned(*ordered),
        "ONNX Runtime": onnx_runtime(path, inputs, threads),
        "OpenVINO": open_vino(path, inputs, threads),
    }

    reference = engines["ONNX Runtime"]()
    errors = {
        name: float(np.abs(engine() - reference).max() / np.abs(reference).max())
        for name, engine in engines.items()
    }
    if wrong := {name: error for name, error in errors.items() if not error <= TOLERANCE}:
        sys.exit(f"{model.name}: outputs differ from ONNX Runtime's: {wrong}")

    rounds, peaks = [], []
    for number in range(args.rounds):
        order = list(engines)[:: 1 if number % 2 == 0 else -1]
        rounds.append({name: burst(engines[name]) for name in order})
        time.sleep(REST_SECONDS)
        peaks.append(ceiling.flops_per_second(threads))

    def median(value: Callable[[dict[str, float]], float]) -> float:
        return statistics.median(map(value, rounds))

    def seconds(name: str) -> float:
        return median(lambda times: times[name])

    def speedup(rival: str) -> float:
        return median(lambda times: times[rival] / times["Kerf"])

    peak = statistics.median(peaks)
    flops = sum(kernel["flops"] for kernel in tuned.description["kernels"])
    return [
        model.name,
        str(threads),
        *(f"{seconds(name) * 1e3:.1f}" for name in engines),
        *(f"{speedup(rival):.2f}x" for rival in RIVALS),
        f"{flops / seconds('Kerf') / peak:.0%} of {peak / 1e9:.0f}",
        f"{errors['Kerf']:.0e}",
        f"{compile_seconds:.1f}",
    ]


def main() -> None:
    import onnxruntime
    import openvino

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--tune", type=float, default=60, help="seconds for each model and row")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--db", type=Path, help="a tuning database to keep (default: a new one)")
    args = parser.parse_args()

    def print_row(cells: list[str]) -> None:
        print("|", " | ".join(cells), "|", flush=True)

    print(f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__}\n")
    header = ["Model", "Threads", *(f"{name} ms" for name in ("Kerf", "Untuned", *RIVALS))]
    header += [*(f"vs {rival}" for rival in RIVALS), "Ceiling, GFLOP/s", "Error", "Compile s"]
    print_row(header)
    print_row(["---"] * len(header))
    with tempfile.TemporaryDirectory() as folder:
        args.db = args.db or Path(folder) / "tuning.db"
        ceiling = Ceiling(Path(folder))
        for name in args.models:
            for threads in args.threads:
                print_row(race(MODELS[name], threads, args, ceiling))


if __name__ == "__main__":
    main()
