"""How good the tuner is in f32: what it gains, and its search against a random one."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import kerf
from engines import Engine, of_kerf
from models import Model, Tensors
from sets import FAMILIES, LARGE, SMALL
from timing import Race, milliseconds, print_header, print_row
from tutorials import relative_error

KERF = Path(__file__).parents[1] / "build/bin/kerf"
ROUNDS = 21


@dataclass(frozen=True)
class Group:
    models: list[Model]
    goal: float
    """For the geometric mean of the gains."""
    burst: float
    """In seconds."""
    loadings: int
    """The pages that a small library happens to get can change its time by a tenth."""


GROUPS = {
    "large and other families": Group([*LARGE, *FAMILIES], goal=1.07, burst=0.1, loadings=1),
    "small": Group(SMALL, goal=1.25, burst=0.02, loadings=7),
}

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


def typical_sizes(path: Path, inputs: Tensors) -> dict[str, tuple[int, int, int]]:
    """Each symbolic dimension stays symbolic, but is tuned for the size that it has in `inputs`."""
    return {
        dimension.dim_param: (0, size, 2**31 - 1)
        for value in onnx.load(path, load_external_data=False).graph.input
        for dimension, size in zip(
            value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True
        )
        if dimension.dim_param
    }


def race_copies(libraries: dict[str, Path], inputs: Tensors, threads: int, burst: float) -> Race:
    """Each is loaded from a new copy of its file, and so gets other pages of memory."""
    engines = {}
    for version, library in libraries.items():
        copy = shutil.copy(library, tempfile.mkdtemp(dir=library.parent))
        engines[version] = of_kerf(kerf.load(copy, threads), inputs)
    if max(map(relative_error, engines["tuned"](), engines["before"]())) > 2e-4:
        raise SystemExit("the tuned library gives other results")
    return Race(engines, ROUNDS, burst)


def gain_of(model: Model, group: Group, folder: Path, args: argparse.Namespace) -> float:
    """Prints the model's row. It has a database of its own, so it gains from no other's time."""
    path, inputs, database = model.path(), model.inputs(), folder / f"{model.name}.db"
    dims = typical_sizes(path, inputs)
    result = kerf.tune(path, args.time, threads=args.threads, db=database, dims=dims)
    flags = [f"--dim={name}={':'.join(map(str, sizes))}" for name, sizes in dims.items()]
    flags.append(f"--threads={args.threads}")
    with tempfile.TemporaryDirectory() as scratch:
        libraries = {key: Path(scratch, f"{key}.so") for key in ("before", "untuned", "tuned")}
        command("compile", path, "-o", libraries["before"], "--no-db", *flags, program=args.before)
        command("compile", path, "-o", libraries["untuned"], "--no-db", *flags)
        command("compile", path, "-o", libraries["tuned"], "--db", database, *flags)
        races = [
            race_copies(libraries, inputs, args.threads, group.burst) for _ in range(group.loadings)
        ]
    times = (statistics.median(race.seconds(key) for race in races) for key in ("before", "tuned"))
    noise, gain = (
        statistics.median(race.ratio("before", key) for race in races)
        for key in ("untuned", "tuned")
    )
    figures = f"{result.elapsed_seconds:.0f}", f"{noise:.2f}", f"{gain:.2f}"
    print_row([model.name, *map(milliseconds, times), *figures])
    if args.verbose:
        print(*result.changes, sep="\n")
    return gain


def gains(folder: Path, args: argparse.Namespace) -> None:
    summary = []
    for name, group in GROUPS.items():
        chosen = [model for model in group.models if not args.models or model.name in args.models]
        if not chosen:
            continue
        titles = "Baseline, ms", "Tuned, ms", "Tuning, s"
        print_header(name, *titles, "Baseline / untuned", "Baseline / tuned")
        ratios = [gain_of(model, group, folder, args) for model in chosen]
        mean = statistics.geometric_mean(ratios)
        summary.append([name, f"{mean:.2f}x", f"{group.goal}x", f"{min(ratios):.2f}x", "1x"])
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
