"""How good the tuner is in f32: what it gains, and its search against a random one."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import kerf
from engines import Engine, of_kerf
from sets import FAMILIES, LARGE, SMALL
from timing import Race, milliseconds, print_header, print_row
from tutorials import relative_error

KERF = Path(__file__).parents[1] / "build/bin/kerf"
ROUNDS = 21
# With the gain that each aims for in the mean.
GROUPS = {"large and other families": ([*LARGE, *FAMILIES], 1.07), "small": (SMALL, 1.25)}

# An operator in ONNX's syntax, the shape of x, and that of the weight w. Images are channels-last.
KERNELS: dict[str, tuple[str, list[int], list[int]]] = {
    "matmul 128x384x384": ("MatMul(x, w)", [128, 384], [384, 384]),
    "matmul 49x500x70": ("MatMul(x, w)", [49, 500], [500, 70]),
    "matrix-vector 1024x1000": ("MatMul(x, w)", [1, 1024], [1024, 1000]),
    "conv 3x3, 64 at 28x28": ("Conv<pads=[1,1,1,1]>(image, w)", [1, 28, 28, 64], [64, 64, 3, 3]),
    "conv 5x5/2, 3 to 32": ("Conv<strides=[2,2]>(image, w)", [1, 96, 96, 3], [32, 3, 5, 5]),
    "depthwise 3x3, 96": ("Conv<group=96>(image, w)", [1, 58, 58, 96], [96, 1, 3, 3]),
    "max pool 3x3, 64": ("MaxPool<kernel_shape=[3,3]>(image)", [1, 56, 56, 64], []),
    "attention 4x128x64": ("Attention(x, x, x)", [1, 4, 128, 64], []),
    "softmax 512x200": ("Softmax(x)", [512, 200], []),
    "layer norm 128x768": ("LayerNormalization(x, w)", [128, 768], [768]),
}


def command(*arguments: object, program: Path = KERF) -> str:
    words = [str(word) for word in (program, *arguments)]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def gains(folder: Path, args: argparse.Namespace) -> None:
    """Each model has a database of its own, so none gains from another's time."""
    summary = []
    for name, (models, goal) in GROUPS.items():
        ratios = []
        if chosen := [model for model in models if not args.models or model.name in args.models]:
            titles = "Baseline, ms", "Tuned, ms", "Tuning, s"
            print_header(name, *titles, "Baseline / untuned", "Baseline / tuned")
        for model in chosen:
            path, inputs, database = model.path(), model.inputs(), folder / f"{model.name}.db"
            library = folder / f"{model.name}.so"
            flags = ["--no-db", "--threads", args.threads]
            command("compile", path, "-o", library, *flags, program=args.before)
            result = kerf.tune(path, args.time, threads=args.threads, db=database)
            versions = {
                "before": kerf.load(library, args.threads),
                "untuned": kerf.compile(path, threads=args.threads, no_db=True),
                "tuned": kerf.compile(path, threads=args.threads, db=database),
            }
            library.unlink()
            engines = {key: of_kerf(version, inputs) for key, version in versions.items()}
            if max(map(relative_error, engines["tuned"](), engines["before"]())) > 2e-4:
                raise SystemExit(f"{model.name}: the tuned library gives other results")
            race = Race(engines, ROUNDS, 0.02 if name == "small" else 0.1)
            ratios.append(race.ratio("before", "tuned"))
            times = (milliseconds(race.seconds(key)) for key in ("before", "tuned"))
            gained = (f"{race.ratio('before', key):.2f}" for key in ("untuned", "tuned"))
            print_row([model.name, *times, f"{result.elapsed_seconds:.0f}", *gained])
            if args.verbose:
                print(*result.changes, sep="\n")
        if ratios:
            mean = statistics.geometric_mean(ratios)
            summary.append([name, f"{mean:.2f}x", f"{goal}x", f"{min(ratios):.2f}x", "1x"])
    print_header("Set", "Geometric mean", "Goal for the mean", "Least", "Goal for each")
    for row in summary:
        print_row(row)


class Kernel:
    def __init__(self, name: str, folder: Path, threads: int) -> None:
        operator, shape, weight = KERNELS[name]
        self.path, self.threads = folder / f"{list(KERNELS).index(name)}.onnx", threads
        body = f"y = {operator}"
        if "image" in operator:
            body = f"image = Transpose<perm=[0,3,1,2]>(x) z = {operator} "
            body += "y = Transpose<perm=[0,2,3,1]>(z)"
        graph = f"g (float{shape} x) => (float[] y) {{ {body} }}"
        model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> {graph}')
        random = np.random.default_rng(0)
        self.inputs = {"x": random.standard_normal(shape, np.float32)}
        elements = random.standard_normal(weight, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(elements, "w"))
        onnx.save(model, self.path)

    def database(self, search: str) -> Path:
        return self.path.with_suffix(f".{search}.db")

    def tune(self, search: str, seconds: float, *flags: str) -> int:
        """Returns how many trials it made. It does not stop before the time is up."""
        options = [*flags, "--threads", self.threads, "--db", self.database(search)]
        command("tune", self.path, "--time", seconds, "--trials", 10**6, *options)
        return len(json.loads(command("db", "show", "--json", *options[-2:]))[0]["trials"])

    def engine(self, search: str) -> Engine:
        model = kerf.compile(self.path, threads=self.threads, db=self.database(search))
        return of_kerf(model, self.inputs)


def search(folder: Path, args: argparse.Namespace) -> None:
    """Both start from the default and get the same time. The winners are raced afresh."""
    print_header("Kernel", "Random trials", "Guided trials", "Default / random", "Default / guided")
    ratios = []
    for name in KERNELS:
        kernel = Kernel(name, folder, args.threads)
        counts = [
            kernel.tune("random", args.time, "--random-search"),
            kernel.tune("guided", args.time),
        ]
        race = Race({s: kernel.engine(s) for s in ("default", "random", "guided")}, ROUNDS, 0.02)
        ratios.append([race.ratio("default", each) for each in ("random", "guided")])
        print_row([name, *counts, *(f"{ratio:.3f}" for ratio in ratios[-1])])
    means = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
    print_row(["Geometric mean", "", "", *(f"{mean:.3f}" for mean in means)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["gains", "search"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--time", type=float, help="seconds for a model (120), or a kernel (5)")
    parser.add_argument("--before", type=Path, default=KERF, help="an earlier kerf to compare with")
    parser.add_argument("--models", nargs="+", help="only these")
    parser.add_argument("--verbose", action="store_true", help="list what tuning changed")
    args = parser.parse_args()
    args.time = args.time or (120 if args.study == "gains" else 5)
    results = Path(tempfile.mkdtemp(prefix="kerf-tuning-"))
    (gains if args.study == "gains" else search)(results, args)
    print(f"\nThe databases are in {results}")


if __name__ == "__main__":
    main()
