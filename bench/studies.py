"""What the race does not show: other sizes, the first run, and what each pass contributes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx

import kerf
from engines import of_kerf, onnx_runtime
from models import MODELS, tokens
from sets import ANY_SIZE, FAMILIES, LARGE, SETS, tutorial
from timing import Ceiling, Race, milliseconds, print_header, print_row
from tuning import KERF

ROUNDS = 7


def sizes(threads: int) -> None:
    """One library with symbolic dimensions, against one compiled for each size."""
    print_header("Model", "Batch", "Length", "Symbolic ms", "Fixed ms", "Symbolic / fixed")
    for name, batch, length in [
        ("bert_base", 1, 128),
        *(("minilm", *size) for size in [(1, 1), (1, 9), (1, 128), (1, 500), (16, 33)]),
    ]:
        path, inputs = MODELS[name].path(), tokens(batch, length)
        symbolic = kerf.compile(path, threads=threads, no_db=True)
        dims = dict(zip(map(str, symbolic.inputs[0].shape), (batch, length), strict=True))
        fixed = kerf.compile(path, threads=threads, no_db=True, dims=dims)
        race = Race(
            {"symbolic": of_kerf(symbolic, inputs), "fixed": of_kerf(fixed, inputs)}, ROUNDS
        )
        times = (milliseconds(race.seconds(kind)) for kind in ("symbolic", "fixed"))
        print_row([name, batch, length, *times, f"{race.ratio('symbolic', 'fixed'):.2f}"])


def batches(threads: int) -> None:
    print_header("Model", "Symbolic / fixed at batch 1", "Time an image, batch 16 / batch 1")
    for model in map(tutorial, ["resnet18", "resnet50", "mnist_sagemaker"]):
        symbolic = kerf.compile(model.path(), threads=threads, no_db=True)
        fixed = kerf.compile(model.path(), threads=threads, no_db=True, dims={"N": 1})
        engines = {str(n): of_kerf(symbolic, model.inputs(n)) for n in (1, 16)}
        race = Race({**engines, "fixed": of_kerf(fixed, model.inputs(1))}, ROUNDS)
        print_row(
            [model.name, f"{race.ratio('1', 'fixed'):.2f}", f"{race.ratio('16', '1') / 16:.2f}"]
        )


def pixels(threads: int) -> None:
    """The time for each pixel, over that of one image of 224 x 224."""
    print_header(
        "Model",
        "Compiled for",
        "1024 x 1024",
        "Batch 32",
        "1024 x 1024, no chains",
        "Batch 32, no chains",
    )
    sizes = {"usual": (1, 224), "large": (1, 1024), "batch": (32, 224)}
    random = np.random.default_rng(0)
    inputs = {
        name: {"x0": random.standard_normal((batch, 3, side, side), np.float32)}
        for name, (batch, side) in sizes.items()
    }

    def engine(path: Path, size: str, typical: str, disabled: list[str]) -> Callable[[], object]:
        batch, side = sizes[typical]
        dims = {"N": (1, batch, 64), "T": (32, side, 2048)}
        model = kerf.compile(path, threads=threads, no_db=True, dims=dims, disable_pass=disabled)
        return of_kerf(model, inputs[size])

    for model in ANY_SIZE:
        for is_own in (False, True):
            engines = {
                size + "".join(disabled): engine(
                    model.path(), size, size if is_own else "usual", disabled
                )
                for size in sizes
                for disabled in ([], ["chain"])
            }
            race = Race(engines, 5)
            cells = [
                race.ratio(size + suffix, "usual" + suffix)
                * inputs["usual"]["x0"].size
                / inputs[size]["x0"].size
                for suffix in ("", "chain")
                for size in ("large", "batch")
            ]
            typical = "Each size" if is_own else "224 x 224"
            print_row([model.name, typical, *(f"{cell:.2f}" for cell in cells)])


def cores(_: int) -> None:
    """How busy 32 cores would be, if a kernel's tasks were equal and cost nothing to hand out.

    Each kernel counts by its time on one thread.
    """
    count = 32
    print_header("Model", "Busy", "In kernels with a microsecond for each core")
    for model in (*LARGE, *FAMILIES, *SETS["int8"].models):
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder) / "model.so"
            kerf.compile(model.path(), library, threads=count, no_db=True)
            tasks = np.maximum(kerf.load(library).description["tasks"], 1)
            command = [str(KERF), "profile", str(library), "--threads", "1", "--json"]
            kernels = json.loads(subprocess.check_output(command))["kernels"]
        work = np.array([kernel["median_ms"] for kernel in kernels])
        held = work * np.ceil(tasks / count) * count / tasks
        is_long = work > count * 1e-3
        shares = work.sum() / held.sum(), work[is_long].sum() / held[is_long].sum()
        print_row([model.name, *(f"{share:.0%}" for share in shares)])


FIRST_RUNS = {
    "Kerf": "import kerf; kerf.load(library, threads=threads)(x)",
    "ONNX Runtime": "import onnxruntime as ort; o = ort.SessionOptions();"
    "o.intra_op_num_threads = threads; ort.InferenceSession(model, o).run(None, {'image': x})",
    "OpenVINO": "sys.modules['openvino_telemetry'] = None; import openvino;"
    "openvino.Core().compile_model(model, 'CPU', {'INFERENCE_PRECISION_HINT': 'f32',"
    "'INFERENCE_NUM_THREADS': threads})(x)",
}


def first_run(threads: int) -> None:
    """A new Python process that loads ResNet-50, from the page cache, and runs it once."""
    print_header("Engine", "Process, ms", "Peak memory, MB")
    with tempfile.TemporaryDirectory() as folder:
        model, library = str(MODELS["resnet50"].path()), str(Path(folder) / "resnet50.so")
        kerf.compile(model, library, threads=threads, no_db=True)
        before = f"import sys, numpy; model, library, threads = {model!r}, {library!r}, {threads};"
        before += "x = numpy.ones((1, 3, 224, 224), 'f');"
        after = ";print(*(l.split()[1] for l in open('/proc/self/status') if 'VmHWM' in l))"
        results: dict[str, list[tuple[float, float]]] = {name: [] for name in FIRST_RUNS}
        for _ in range(ROUNDS):
            for name, code in FIRST_RUNS.items():
                start = time.perf_counter()
                kibibytes = subprocess.check_output([sys.executable, "-c", before + code + after])
                results[name].append((time.perf_counter() - start, int(kibibytes) * 1024 / 1e6))
    for name, runs in results.items():
        seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
        print_row([name, milliseconds(seconds), f"{megabytes:.0f}"])


def passes(threads: int) -> None:
    """How many times as long each model takes without a pass."""
    names = ["fuse", "channels-last", "winograd", "shrink-early"]
    print_header("Without", *names)
    for model in LARGE:
        inputs = model.inputs()
        engines = {
            name: of_kerf(
                kerf.compile(model.path(), threads=threads, no_db=True, disable_pass=name.split()),
                inputs,
            )
            for name in ["", *names]
        }
        race = Race(engines, 5)
        print_row([model.name, *(f"{race.ratio(name, ''):.2f}" for name in names)])


def avx2(threads: int) -> None:
    """Without Winograd, so that the share is of multiplications that are really done."""
    print_header("Model", "GFLOP/s", "Of the AVX2 ceiling")
    for model in (MODELS["resnet50"], MODELS["bert_base"]):
        compiled = kerf.compile(
            model.path(), threads=threads, no_db=True, arch="x86-64-v3", disable_pass=["winograd"]
        )
        flops = sum(kernel["flops"] for kernel in compiled.description["kernels"])
        with tempfile.TemporaryDirectory() as folder:
            ceiling = Ceiling(Path(folder), "x86-64-v3")
            rate = flops / Race({"": of_kerf(compiled, model.inputs())}, ROUNDS).seconds("")
            peak = max(ceiling.flops_per_second(threads) for _ in range(6))
        print_row([model.name, f"{rate / 1e9:.0f}", f"{rate / peak:.0%}"])


def programs(threads: int) -> None:
    """One library for three levels of x86, against a library for each."""
    levels = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]
    print_header("Model", "Level", "Size, all / one", "Time, all / one")
    for model in (MODELS["resnet50"], tutorial("densenet121"), MODELS["bert_base"]):
        path, inputs = model.path(), model.inputs()
        with tempfile.TemporaryDirectory() as folder:
            whole = Path(folder) / "all.so"
            kerf.compile(path, whole, threads=threads, no_db=True, arch=",".join(levels))
            for level in levels:
                own = Path(folder) / f"{level}.so"
                single = kerf.compile(path, own, threads=threads, no_db=True, arch=level)
                size = whole.stat().st_size / own.stat().st_size
                if single is None:
                    print_row([model.name, level, f"{size:.2f}", "This CPU cannot run it"])
                    continue
                with patch.dict(os.environ, KERF_ARCH=level):
                    chosen = kerf.load(whole, threads=threads)
                assert chosen.architecture == level
                race = Race(
                    {"all": of_kerf(chosen, inputs), "one": of_kerf(single, inputs)}, ROUNDS
                )
                print_row([model.name, level, f"{size:.2f}", f"{race.ratio('all', 'one'):.2f}"])


def weights(threads: int) -> None:
    """ResNet-50 with all its weights as inputs, against the same with constants."""
    model = tutorial("resnet50")
    path, graph = model.path(), onnx.load(model.path())
    given = {}
    for tensor in list(graph.graph.initializer):
        if tensor.data_type == onnx.TensorProto.FLOAT:
            given[tensor.name] = onnx.numpy_helper.to_array(tensor)
            graph.graph.input.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
            graph.graph.initializer.remove(tensor)
    print_header("Batch", "Constants, ms", "Inputs, ms", "Inputs / constants")
    for batch in (1, 8):
        inputs = model.inputs(batch)
        options: kerf.Options = {"threads": threads, "no_db": True, "dims": {"N": batch}}
        engines = {
            "constants": of_kerf(kerf.compile(path, **options), inputs),
            "inputs": of_kerf(kerf.compile(graph, **options), inputs | given),
        }
        [expected], [got] = (run() for run in engines.values())
        np.testing.assert_allclose(got, expected, 0, 2e-4 * np.abs(expected).max())
        race = Race(engines, ROUNDS)
        times = (milliseconds(race.seconds(name)) for name in engines)
        print_row([batch, *times, f"{race.ratio('inputs', 'constants'):.2f}"])


def compilers(threads: int) -> None:
    """Those of the other compilers whose packages are installed."""
    from other_compilers import COMPILERS

    print_header("Model", "Compiler", "Its ms", "Kerf ms, untuned", "Speed-up")
    for model in (MODELS["resnet18"], MODELS["resnet50"]):
        path, inputs = model.path(), model.inputs()
        ours = of_kerf(kerf.compile(path, threads=threads, no_db=True), inputs)
        [expected] = onnx_runtime(path, inputs, threads)()
        for name, prepare in COMPILERS.items():
            try:
                theirs = prepare(model, threads)
            except ImportError as lack:
                print_row([model.name, name, f"skipped: {lack}", "", ""])
                continue
            np.testing.assert_allclose(theirs()[0], expected, 0, 2e-4 * np.abs(expected).max())
            race = Race({"theirs": theirs, "ours": ours}, 3)
            times = (milliseconds(race.seconds(side)) for side in ("theirs", "ours"))
            print_row([model.name, name, *times, f"{race.ratio('theirs', 'ours'):.1f}x"])


STUDIES: dict[str, Callable[[int], None]] = {
    study.__name__: study
    for study in (
        sizes,
        batches,
        pixels,
        cores,
        first_run,
        passes,
        avx2,
        programs,
        weights,
        compilers,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    for chosen in args.studies:
        STUDIES[chosen](args.threads)
