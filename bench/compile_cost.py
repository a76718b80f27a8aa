"""Measures the time and the peak memory of `kerf compile`, untuned, on the largest tutorials."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
NAMES = ["densenet121", "densenet121 x 10", "maskrcnn", "bert_base", "resnet50"]
STEPS = [200, 2000]
"""Of a recurrent cell that is unrolled."""


def export(name: str, path: Path) -> None:
    sys.path.append(str(ROOT / "examples/tutorials"))
    from tutorials import TUTORIALS

    warnings.simplefilter("ignore")
    if name.endswith("steps"):
        unroll(int(name.split()[0]), path)
        return
    name, _, copies = name.partition(" x ")
    TUTORIALS[name].export(path, "torchscript")
    if copies:
        multiply(path, int(copies))


def unroll(steps: int, path: Path) -> None:
    import torch

    cell = torch.nn.RNNCell(32, 64)

    def run(inputs: Any) -> Any:
        states = [torch.zeros(1, 64)]
        for x in inputs.unbind():
            states.append(cell(x, states[-1]))
        return torch.stack(states[1:])

    module = torch.nn.Sequential(cell)
    module.forward = run
    torch.onnx.export(module, (torch.randn(steps, 1, 32),), path, dynamo=False)


def multiply(path: Path, copies: int) -> None:
    """Each copy has an image of another size, so that no two share their kernels."""
    import onnx

    model, graph = onnx.load(path), onnx.GraphProto()
    for number in range(copies):
        copy = onnx.compose.add_prefix_graph(model.graph, f"{number}/")
        copy.input[0].type.tensor_type.shape.dim[-1].dim_value += 32 * number
        graph.MergeFrom(copy)
    model.graph.CopyFrom(graph)
    onnx.save(model, path)


def main() -> None:
    print("| Model | Weights, MB | Compile, s | Peak memory, MB | Twice the weights + 500 |")
    print("| --- | --- | --- | --- | --- |")
    for name in [*NAMES, *(f"{steps} steps" for steps in STEPS)]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            # A child starts with its parent's peak, so PyTorch stays out of this process.
            subprocess.run([sys.executable, __file__, name, path], check=True)
            kerf, library = ROOT / "build/bin/kerf", path.with_suffix(".so")
            begin = time.monotonic()
            process = subprocess.Popen(
                [kerf, "compile", path, "-o", library, "--no-db"], stderr=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds, weights = time.monotonic() - begin, path.stat().st_size / 1e6
        if status != 0:
            sys.exit(f"{name} did not compile")
        peak = usage.ru_maxrss * 1024 / 1e6
        print(f"| {name} | {weights:.0f} | {seconds:.1f} | {peak:.0f} | {2 * weights + 500:.0f} |")


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2])) if len(sys.argv) > 1 else main()
