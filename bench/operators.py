"""Races untuned Kerf against ONNX Runtime on single operators and small blocks.

The exit status is 1 if Kerf refuses a case or gets it wrong. A missed goal is only reported.
"""

import argparse
import re
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator

import kerf
from drawn_cases import drawn_families
from engines import of_kerf, onnx_runtime
from operator_case import Case
from operator_cases import FAMILIES
from timing import Race, milliseconds, print_header, print_row

FLOOR = 0.67
BURST_SECONDS = 0.02
# Of the largest element, by the bytes of a float. ONNX Runtime's own error is most of it.
TOLERANCES = {2: 2e-3, 4: 2e-4, 8: 1e-6}


def agree(actual: Any, expected: Any) -> bool:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return bool(np.array_equal(actual, expected))
    limit = TOLERANCES[expected.itemsize] * np.abs(expected).max(initial=0)
    return bool(np.allclose(actual, expected, rtol=0, atol=limit))


def is_right(outputs: Sequence[Any], path: Path, inputs: dict[str, Any]) -> bool:
    """Where ONNX Runtime differs, ONNX's own evaluator decides. The former's transforms of other
    lengths than powers of two have only three digits."""

    def matches(expected: Sequence[Any]) -> bool:
        return all(agree(*pair) for pair in zip(outputs, expected, strict=True))

    return matches(onnx_runtime(path, inputs, 1, is_exact=True)()) or matches(
        ReferenceEvaluator(str(path)).run(None, inputs)
    )


def race(case: Case, path: Path, args: argparse.Namespace) -> float | None:
    """Prints a row. Returns how many times as fast Kerf is, unless it fails."""
    inputs = case.write(path)
    try:
        model = kerf.compile(path, threads=args.threads, arch=args.arch, no_db=True)
    except kerf.Error as error:
        print_row([case.name, f"REFUSED: {error}", "", ""])
        return None
    engines = {"Kerf": of_kerf(model, inputs), "rival": onnx_runtime(path, inputs, args.threads)}
    if not is_right(engines["Kerf"](), path, inputs):
        print_row([case.name, "WRONG", "", ""])
        return None
    result = Race(engines, args.rounds, BURST_SECONDS)
    speedup = result.ratio("rival", "Kerf")
    times = (milliseconds(result.seconds(name)) for name in engines)
    print_row([case.name, *times, f"{speedup:.3g}x" + (" SLOW" if speedup < FLOOR else "")])
    return speedup


def summarize(name: str, speedups: Sequence[float]) -> None:
    mean, slow = statistics.geometric_mean(speedups), sum(x < FLOOR for x in speedups)
    print_row([name, len(speedups), f"{mean:.2f}x", f"{min(speedups):.2g}x", slow])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", help="by default, all")
    parser.add_argument("--drawn", type=int, metavar="SEED", help="other cases, in random shapes")
    parser.add_argument("--only", type=re.compile, default="", help="a pattern in a case's name")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--arch", default="native")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the cases' models")
    args = parser.parse_args()
    families = FAMILIES if args.drawn is None else drawn_families(args.drawn)
    if not set(args.families or []) <= set(families):
        parser.error(f"the families are {', '.join(families)}")

    results: dict[str, list[float | None]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for family in args.families or families:
            cases = {n: x for n, x in enumerate(families[family]) if args.only.search(x.name)}
            if cases:
                print_header(family, "Kerf ms", "ONNX Runtime ms", "Speed-up")
            results[family] = [
                race(x, folder / f"{family}{n}.onnx", args) for n, x in cases.items()
            ]
    results["all"] = [speedup for speedups in results.values() for speedup in speedups]
    if not results["all"]:
        parser.error("--only matches no case")
    print_header("Family", "Cases", "Geometric mean", "Least", f"Below {FLOOR}x")
    for family, speedups in results.items():
        if timed := [speedup for speedup in speedups if speedup is not None]:
            summarize(family, timed)
    return int(None in results["all"])


if __name__ == "__main__":
    sys.exit(main())
