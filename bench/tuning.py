"""How good the tuner is: a minute against a quarter of an hour, and 30 trials against 2,000."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

import kerf
from engines import Engine, of_kerf
from models import MODELS
from timing import Race, milliseconds, print_header, print_row

KERF = Path(__file__).parents[1] / "build/bin/kerf"
FEW, MANY, REFINING, ROUNDS = 30, 2000, 100, 21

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


def command(*arguments: object) -> str:
    words = [str(word) for word in (KERF, *arguments)]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def budget(folder: Path, threads: int) -> None:
    print_header(
        "Model", "--time 60s took", "Trials", "--time 15m took", "Trials",
        "Untuned / 15 min", "60 s / 15 min", "ms after 15 min",
    )  # fmt: skip
    for model in (MODELS["resnet50"], MODELS["bert_base"]):
        path, inputs, row = model.path(), model.inputs(), [model.name]
        engines = {"untuned": of_kerf(kerf.compile(path, threads=threads, no_db=True), inputs)}
        for length in ("60s", "15m"):
            database, start = folder / f"{model.name}-{length}.db", time.monotonic()
            command("tune", path, "--time", length, "--threads", threads, "--db", database)
            row.append(f"{time.monotonic() - start:.1f} s")
            [run] = json.loads(command("db", "list", "--json", "--db", database))["runs"]
            row.append(run["trials"])
            engines[length] = of_kerf(kerf.compile(path, threads=threads, db=database), inputs)
        race = Race(engines, ROUNDS)
        ratios = (f"{race.ratio(name, '15m'):.3f}" for name in ("untuned", "60s"))
        print_row([*row, *ratios, milliseconds(race.seconds("15m"))])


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

    def tune(self, search: str, trials: int, *flags: str) -> list[dict[str, Any]]:
        """All trials so far, in order."""
        options = [*flags, "--threads", self.threads, "--db", self.database(search)]
        command("tune", self.path, "--time", "1h", "--trials", trials, *options)
        [task] = json.loads(command("db", "show", "--json", "--db", self.database(search)))
        return [trial for trial in task["trials"] if not trial["failure"]]

    def engine(self, search: str) -> Engine:
        model = kerf.compile(self.path, threads=self.threads, db=self.database(search))
        return of_kerf(model, self.inputs)


def best_so_far(trials: list[dict[str, Any]]) -> Any:
    return np.minimum.accumulate([trial["ns"] for trial in trials]) / trials[0]["ns"]


def plot(curves: dict[str, tuple[Any, Any]], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 4.6), layout="constrained")
    for axes, (name, both) in zip(figure.subplots(2, 5).flat, curves.items(), strict=True):
        for label, curve in zip(("Kerf's search", "random search"), both, strict=True):
            axes.step(np.arange(1, len(curve) + 1), curve, where="post", label=label)
        axes.set_xscale("log")
        axes.set_title(name, fontsize=9)
    figure.axes[0].legend(fontsize=8)
    figure.supxlabel("Trials")
    figure.supylabel("Least time so far, over the default's")
    figure.savefig(file, dpi=80)


def rankers(samples: dict[str, list[dict[str, Any]]]) -> None:
    """A learned cost model against the analytic one, on each kernel that has the latter.

    It learns the analytic model's error from the other kernels' trials.
    """
    import lightgbm
    from sklearn.feature_extraction import DictVectorizer

    def features(trial: dict[str, Any], default: float) -> dict[str, float]:
        generator, *choices = trial["schedule"].split()
        values = {name: float(value) for name, value in (c.split("=") for c in choices)}
        return {generator: 1, "estimate": trial["estimate_ns"] / default, **values}

    modelled = {k: v for k, v in samples.items() if len({t["estimate_ns"] for t in v}) > FEW}
    rows = {k: [features(t, v[0]["ns"]) for t in v] for k, v in modelled.items()}
    times = {k: np.log([t["ns"] / v[0]["ns"] for t in v]) for k, v in modelled.items()}
    guesses = {k: np.log([row["estimate"] for row in each]) for k, each in rows.items()}
    encoder = DictVectorizer(sparse=False).fit([row for each in rows.values() for row in each])
    print_header("Mean time of the first ten, over the least", "Analytic", "LightGBM")
    for name in modelled:
        others = [other for other in modelled if other != name]
        known = [row for other in others for row in rows[other]]
        errors = np.concatenate([times[other] - guesses[other] for other in others])
        learned = lightgbm.LGBMRegressor(n_estimators=300, verbose=-1)
        learned.fit(encoder.transform(known), errors)
        scores = guesses[name], guesses[name] + learned.predict(encoder.transform(rows[name]))
        firsts = (times[name][np.argsort(score, kind="stable")[:10]] for score in scores)
        print_row([name, *(f"{np.exp(t.mean() - times[name].min()):.3f}" for t in firsts)])


def trials(folder: Path, threads: int) -> None:
    """The long search is random, and then refined. The winners are raced afresh."""
    print_header("Kernel", "Long search's trials", "Default", "30 at random", "30 of Kerf's")
    curves, samples, ratios = {}, {}, []
    for name in KERNELS:
        kernel = Kernel(name, folder, threads)
        guided = kernel.tune("guided", FEW)
        kernel.tune("random", FEW, "--random-search")
        samples[name] = kernel.tune("long", MANY - REFINING, "--random-search")
        count = len(kernel.tune("long", REFINING))
        curves[name] = best_so_far(guided), best_so_far(samples[name])
        searches = ("default", "random", "guided")
        race = Race({s: kernel.engine(s) for s in (*searches, "long")}, ROUNDS, seconds=0.02)
        ratios.append([race.ratio(search, "long") for search in searches])
        print_row([name, count, *(f"{ratio:.3f}" for ratio in ratios[-1])])
    means = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
    print_row(["Geometric mean", "", *(f"{mean:.3f}" for mean in means)])
    plot(curves, folder / "search.png")
    rankers(samples)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["budget", "trials"])
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    results = Path(tempfile.mkdtemp(prefix="kerf-tuning-"))
    (budget if args.study == "budget" else trials)(results, args.threads)
    print(f"\nThe databases, and any plot, are in {results}")
