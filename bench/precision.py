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
MAIN_BUDGET, GOAL = 0.01, 1.3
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
    budgets, remarks = {}, {}
    for budget in (None, *args.budgets):
        name = f"Kerf within {100 * budget:g}%" if budget else "Kerf f32"
        options = {"threads": args.threads, "db": folder / f"{budget}.db"}
        options |= {"samples": samples, "max_error": budget} if budget else {}
        seconds = args.time if budget in (None, MAIN_BUDGET) else args.other_time
        result = kerf.tune(model.path(), seconds, **options)
        engines[name] = of_kerf(kerf.compile(model.path(), **options), inputs)
        formats = (f"{count} {each}" for each, count in result.formats.items())
        budgets[name] = budget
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
            print(f"MISSED: {ours.name} is over its budget")
        for other in points:
            if not other.is_ours and other.speedup > ours.speedup and other.error < ours.error:
                print(f"MISSED: {other.name} is faster and more exact than {ours.name}")


def plot(results: dict[str, list[Point]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((3 * len(results), 3.6), layout="constrained")
    for axes, (name, points) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        ours = sorted((100 * p.error, 1e3 * p.seconds) for p in points if p.is_ours)
        axes.plot(*zip(*ours, strict=True), "o-", color="black", label="Kerf")
        for point in points:
            if not point.is_ours:
                marker = "s" if point.name.startswith("ONNX") else "^"
                axes.plot(100 * point.error, 1e3 * point.seconds, marker, label=point.name)
        axes.set_xscale("symlog", linthresh=0.01, linscale=1)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=name, xlabel="Error, %", ylabel="ms", xlim=(-0.003, 1e3), ylim=(0, None))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--time", type=float, default=120, help="seconds for f32, and for 1%%")
    parser.add_argument("--other-time", type=float, default=60, help="for each other budget")
    parser.add_argument("--budgets", type=float, nargs="*", default=[0.001, 0.003, 0.01, 0.03, 0.1])
    parser.add_argument("--models", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument("--plot", type=Path, help="a .png file to write")
    args = parser.parse_args()
    results = {}
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            results[name] = measure((MODELS | {VIT.name: VIT})[name], Path(folder), args)
        report(name, results[name])
    if gains := [p.speedup for own in results.values() for p in own if p.budget == MAIN_BUDGET]:
        print(f"\nWithin 1%: {statistics.geometric_mean(gains):.2f}x in the mean (goal {GOAL}x)")
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
