"""Time against error: Kerf within each budget, and ONNX Runtime and OpenVINO in each precision."""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import kerf
import rival_int8
from engines import Engine, of_kerf, onnx_runtime, open_vino, open_vino_has_bf16
from models import MODELS, VIT, Model, Tensors
from real_inputs import SOURCES
from timing import Race, milliseconds, print_header, print_row

SAMPLES, FRESH_INPUTS, ROUNDS = 32, 48, 9
MAIN_BUDGET = 0.01
REFERENCE = "ONNX Runtime f32"


@dataclass
class Point:
    name: str
    seconds: float
    speedup: float
    """Over Kerf's tuned f32."""
    error: float
    """The largest on the fresh inputs."""
    median_error: float
    budget: float | None
    remark: str
    formats: dict[str, int]

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("Kerf")


def l2_error(actual: Sequence[Any], wanted: Sequence[Any]) -> float:
    pairs = zip(actual, wanted, strict=True)
    return max(float(np.linalg.norm(a - w) / np.linalg.norm(w)) for a, w in pairs)


def rivals(
    model: Model, samples: list[Tensors], inputs: Tensors, folder: Path, threads: int
) -> dict[str, Engine]:
    path, has_attention = model.path(), not model.name.startswith("resnet")
    of_ort = rival_int8.for_onnx_runtime(path, samples, folder / "int8.onnx", has_attention)
    of_vino = rival_int8.for_open_vino(path, samples, folder / "int8.xml", has_attention)
    engines = {
        REFERENCE: onnx_runtime(path, inputs, threads),
        "ONNX Runtime int8": onnx_runtime(of_ort, inputs, threads, is_exact=True),
        "ONNX Runtime int8, saturating": onnx_runtime(of_ort, inputs, threads),
        "OpenVINO f32": open_vino(path, inputs, threads),
        "OpenVINO int8": open_vino(of_vino, inputs, threads),
    }
    if open_vino_has_bf16():
        engines["OpenVINO bf16"] = open_vino(path, inputs, threads, "bf16")
    return engines


def measure(model: Model, folder: Path, args: argparse.Namespace) -> list[Point]:
    """Each budget has a database of its own, so none gains from another's time."""
    samples, fresh = SOURCES[model.name](SAMPLES, 0), SOURCES[model.name](FRESH_INPUTS, 1)
    inputs = dict(fresh[0])  # All engines read from this.
    engines: dict[str, Engine] = {}
    budgets, remarks, counts = {}, {}, {}
    for budget in (None, *args.budgets):
        name = f"Kerf within {100 * budget:g}%" if budget else "Kerf f32"
        options = {"threads": args.threads, "db": folder / f"{budget}.db"}
        options |= {"samples": samples, "max_error": budget} if budget else {}
        seconds = args.time if budget in (None, MAIN_BUDGET) else args.other_time
        result = kerf.tune(model.path(), seconds, **options)
        engines[name] = of_kerf(kerf.compile(model.path(), **options), inputs)
        formats = (f"{count} {each}" for each, count in result.formats.items())
        budgets[name], counts[name] = budget, result.formats
        remarks[name] = ", ".join([f"{result.elapsed_seconds:.0f} s", *formats])
    engines |= rivals(model, samples, inputs, folder, args.threads)

    errors: dict[str, list[float]] = {name: [] for name in engines}
    for each in fresh:
        inputs.update(each)
        wanted = engines[REFERENCE]()
        for name, engine in engines.items():
            errors[name].append(l2_error(engine(), wanted))
    race = Race(engines, ROUNDS)
    return [
        Point(
            name,
            race.seconds(name),
            race.ratio("Kerf f32", name),
            max(errors[name]),
            statistics.median(errors[name]),
            budgets.get(name),
            remarks.get(name, ""),
            counts.get(name, {}),
        )
        for name in engines
    ]


def report(name: str, points: list[Point]) -> None:
    print_header(name, "ms", "Kerf f32 / this", "Error, %", "Median", "Tuning, and formats")
    for point in points:
        speed = milliseconds(point.seconds), f"{point.speedup:.2f}"
        errors = (f"{100 * error:.2g}" for error in (point.error, point.median_error))
        print_row([point.name, *speed, *errors, point.remark])
    for ours in points:
        if not ours.budget:
            continue
        if ours.error > ours.budget:
            print(f"MISSED: on {name}, {ours.name} is over its budget")
        for other in points:
            if not other.is_ours and other.speedup > ours.speedup and other.error < ours.error:
                print(f"MISSED: on {name}, {other.name} is faster and more exact than {ours.name}")


def summarize(results: dict[str, list[Point]]) -> None:
    """Of the main budget."""
    errors, formats = ("Largest error", "Median error"), ("Products in f32", "In int16", "In int8")
    print_header("Model", "f32, ms", "Within 1%, ms", "Speed-up", *errors, *formats)
    speedups = []
    for name, (plain, *others) in results.items():
        [point] = (each for each in others if each.budget == MAIN_BUDGET)
        speedups.append(point.speedup)
        shorts = sum(n for each, n in point.formats.items() if each.startswith("int16"))
        print_row(
            [
                name,
                *(milliseconds(each.seconds) for each in (plain, point)),
                f"{point.speedup:.2f}x",
                *(f"{error:.2%}" for error in (point.error, point.median_error)),
                *(point.formats.get("f32", 0), shorts, point.formats.get("int8", 0)),
            ]
        )
    print_row(["Geometric mean", "", "", f"{statistics.geometric_mean(speedups):.2f}x", *[""] * 5])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--time", type=float, default=120, help="seconds for f32, and for 1%%")
    parser.add_argument("--other-time", type=float, default=60, help="for each other budget")
    parser.add_argument("--budgets", type=float, nargs="*", default=[0.001, 0.003, 0.01, 0.03, 0.1])
    parser.add_argument("--models", nargs="+", choices=SOURCES, default=SOURCES)
    args = parser.parse_args()
    results = {}
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            results[name] = measure((MODELS | {VIT.name: VIT})[name], Path(folder), args)
        report(name, results[name])
    if MAIN_BUDGET in args.budgets:
        summarize(results)


if __name__ == "__main__":
    main()
