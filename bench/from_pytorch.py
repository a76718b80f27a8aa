"""Races Kerf's ways in from PyTorch against eager PyTorch, Inductor and Kerf's own ONNX route.

All are untuned, on the same threads and inputs, and all outputs are checked.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

import kerf
from engines import Engine, of_kerf
from kerf.torch_backend import FallbackWarning
from models import MODELS, TOKEN_INPUTS, Model, tokens
from sets import LARGE
from timing import Race, milliseconds, print_header, print_row
from tutorials import relative_error

TOLERANCE = 2e-4
# Each is the first's time over the second's.
RATIOS = [
    ("eager", "default"),
    ("Inductor", "default"),
    ("Inductor, frozen", "frozen"),
    ("frozen", "ONNX"),
    ("unguarded", "ONNX"),
    ("module", "ONNX"),
]


def engines_for(model: Model, threads: int) -> dict[str, Engine]:
    assert model.module
    module, arrays = model.module(), model.inputs()
    inputs = tuple(map(torch.from_numpy, arrays.values()))

    def of_module(function: Callable[..., Any]) -> Engine:
        return lambda: [y.numpy() for y in torch.utils._pytree.tree_leaves(function(*inputs))]

    torch.compiler.reset()
    torch.set_num_threads(threads)
    options: kerf.Options = {"threads": threads, "no_db": True}
    return {
        "eager": of_module(module),
        "Inductor": of_module(torch.compile(module)),
        "Inductor, frozen": of_module(torch.compile(module, options={"freezing": True})),
        "default": of_module(torch.compile(module, backend="kerf", options=options)),
        "frozen": of_module(
            torch.compile(module, backend="kerf", options={**options, "freeze": True})
        ),
        # Without TorchDynamo's checks of the module, which come before any backend is called.
        "unguarded": of_module(
            torch.compile(
                lambda *xs: module(*xs),
                backend="kerf",
                options={
                    **options,
                    "freeze": True,
                    "guard_filter_fn": lambda guards: [False] * len(guards),
                },
            )
        ),
        "module": of_module(kerf.compile(module, example_inputs=inputs, **options)),
        "ONNX": of_kerf(kerf.compile(model.path(), **options), arrays),
    }


def race(model: Model, threads: int, rounds: int) -> None:
    engines = engines_for(model, threads)
    reference = engines["eager"]()
    for name, run in engines.items():
        with torch._inductor.config.patch(freezing=name == "Inductor, frozen"):
            error = max(map(relative_error, run(), reference))
        if error > TOLERANCE:
            sys.exit(f"{model.name}: the error of '{name}' is {error:.1e}")
    result = Race(engines, rounds)
    ratios = (f"{result.ratio(*pair):.2f}" for pair in RATIOS)
    print_row([model.name, threads, milliseconds(result.seconds("default")), *ratios])


def time_compiling(rounds: int) -> None:
    """The goal is 1.5 times the export's time, plus 3 s."""
    model = MODELS["bert_base"]
    assert model.module
    module, examples = (
        model.module(),
        {name: torch.from_numpy(x) for name, x in tokens(2, 16).items()},
    )
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}

    def seconds(work: Callable[..., object], *args: Any, **options: Any) -> float:
        start = time.perf_counter()
        work(*args, **options)
        return time.perf_counter() - start

    print_header("BERT-base", "torch.export.export, s", "kerf.compile, s", "Goal, s")
    for name, shapes in (
        ("fixed sizes", None),
        ("symbolic sizes", dict.fromkeys(TOKEN_INPUTS, axes)),
    ):
        times = [
            (
                seconds(torch.export.export, module, (), examples, dynamic_shapes=shapes),
                seconds(
                    kerf.compile, module, example_inputs=examples, dynamic_shapes=shapes, no_db=True
                ),
            )
            for _ in range(rounds)
        ]
        export, whole = map(statistics.median, zip(*times, strict=True))
        print_row([name, *(f"{value:.1f}" for value in (export, whole, 1.5 * export + 3))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [model.name for model in LARGE]
    parser.add_argument("--models", nargs="*", choices=names, default=names)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    warnings.simplefilter("error", FallbackWarning)
    print(f"PyTorch {torch.__version__}")
    time_compiling(rounds=3)
    print_header("Model", "Threads", "Default, ms", *map(" / ".join, RATIOS))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        for model in LARGE:
            for threads in args.threads if model.name in args.models else ():
                race(model, threads, args.rounds)


if __name__ == "__main__":
    main()
