"""Races Kerf against ONNX Runtime and OpenVINO on this machine.

All run on the same threads and inputs, at the same precision, and all outputs are checked.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import kerf
from engines import Engine, of_kerf, onnx_runtime, open_vino, open_vino_has_bf16
from models import Model
from sets import SETS, Set
from timing import Ceiling, Race, milliseconds, print_header, print_row
from tutorials import relative_error

RIVALS = ("ONNX Runtime", "OpenVINO")


def race(model: Model, group: Set, threads: int, args: argparse.Namespace) -> float:
    """Prints a row, and returns how many times as fast Kerf is as the faster rival."""
    path, inputs = model.path(), model.inputs()
    options: kerf.Options = {"threads": threads, "precision": group.precision, "no_db": True}
    tuned = untuned = kerf.compile(path, **options)
    if args.tune > 0:
        options.update({"no_db": False, "db": args.db})
        kerf.tune(path, time=args.tune, **options)
        tuned = kerf.compile(path, **options)
    engines: dict[str, Engine] = {"Kerf": of_kerf(tuned, inputs)}
    if tuned is not untuned:
        engines["untuned"] = of_kerf(untuned, inputs)
    if group.precision == "f32":
        engines["ONNX Runtime"] = onnx_runtime(path, inputs, threads)
    engines["OpenVINO"] = open_vino(path, inputs, threads, group.precision)

    reference = onnx_runtime(path, inputs, threads, is_exact=True)()
    errors = {name: max(map(relative_error, run(), reference)) for name, run in engines.items()}
    for name, error in errors.items():
        if error > group.tolerance:
            print(f"{model.name}: {name}'s error is {error:.1e}", file=sys.stderr)
            if name not in RIVALS:
                sys.exit(1)

    peaks = [args.ceiling.flops_per_second(threads) for _ in range(3)]
    result = Race(engines, args.rounds)
    peaks += [args.ceiling.flops_per_second(threads) for _ in range(3)]
    speedup = min(result.ratio(rival, "Kerf") for rival in RIVALS if rival in engines)
    flops = sum(kernel["flops"] for kernel in untuned.description["kernels"])
    print_row(
        [
            model.name,
            threads,
            *(milliseconds(result.seconds(n)) if n in engines else "" for n in ("Kerf", *RIVALS)),
            f"{speedup:.2f}x",
            f"{result.ratio('untuned', 'Kerf'):.2f}" if "untuned" in engines else "",
            f"{flops / result.seconds('Kerf') / max(peaks):.0%}",
            f"{errors['Kerf']:.0e}",
        ]
    )
    return speedup


def race_set(name: str, args: argparse.Namespace) -> list[list[object]]:
    """Prints its table, and returns its rows of the summary."""
    group = SETS[name]
    if group.precision == "bf16" and not open_vino_has_bf16():
        print(f"\n{name}: skipped, as OpenVINO has no bf16 on this CPU")
        return []
    models = [model for model in group.models if not args.models or model.name in args.models]
    if not models:
        return []
    times = (f"{engine} ms" for engine in ("Kerf", *RIVALS))
    print_header(name, "Threads", *times, "Speed-up", "Untuned / tuned", "Of the ceiling", "Error")
    speedups = {n: [race(model, group, n, args) for model in models] for n in args.threads}
    return [
        [
            name,
            n,
            f"{geometric_mean(xs):.2f}x",
            f"{group.goal}x",
            f"{min(xs):.2f}x",
            f"{group.floor}x",
        ]
        for n, xs in speedups.items()
    ]


def main() -> None:
    import onnxruntime
    import openvino

    names = sorted({model.name for group in SETS.values() for model in group.models})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--models", nargs="+", choices=names, help="only these, of those sets")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--tune", type=float, default=60, help="seconds for each row")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--db", type=Path, help="a tuning database to keep (default: a new one)")
    args = parser.parse_args()

    print(f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        args.db = args.db or Path(folder) / "tuning.db"
        args.ceiling = Ceiling(Path(folder))
        print(f"Ceiling of one core: {args.ceiling.flops_per_second(1) / 1e9:.0f} GFLOP/s in f32")
        summary = [row for name in args.sets for row in race_set(name, args)]
    print_header("Set", "Threads", "Geometric mean", "Goal for the mean", "Least", "Goal for each")
    for row in summary:
        print_row(row)


if __name__ == "__main__":
    main()
