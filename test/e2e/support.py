"""What the end-to-end tests share."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]
KERF = ROOT / "build/bin/kerf"
DIGITS = ROOT / "examples/digits/digits.onnx"
IMAGES = ROOT / "examples/digits/images.npy"
# What scripts/setup.sh installs.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerf"

slow = pytest.mark.skipif(not os.environ.get("KERF_SLOW"), reason="takes minutes; set KERF_SLOW=1")


def kerf_command(*arguments, status=0, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [KERF, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, errors="surrogateescape", env=environment)
    assert result.returncode == status, result.stderr
    return result


def refusal(*arguments):
    result = kerf_command(*arguments, status=1)
    assert result.stdout == ""
    return result.stderr


def write_model(folder, text, weights=None, opset=20, name="model", data_file=None):
    """Saves a graph in ONNX's text syntax. A weight is an array, or the shape of a random one."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> graph {text}')
    random = np.random.default_rng(1)
    for key, value in (weights or {}).items():
        if isinstance(value, tuple):
            value = random.standard_normal(value, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), key))
    path = folder / f"{name}.onnx"
    onnx.save(model, path, save_as_external_data=bool(data_file), location=data_file)
    return path


def random_inputs(model, **sizes):
    random = np.random.default_rng(0)
    inputs = {}
    for info in model.inputs:
        shape = [sizes.get(extent, extent) for extent in info.shape]
        real = info.dtype.kind == "f"
        values = random.standard_normal(shape) if real else random.integers(0, 2, shape)
        inputs[info.name] = values.astype(info.dtype)
    return inputs


def reference(path):
    """ONNX Runtime, as a function of the inputs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.enable_mem_reuse = False  # It takes a cache's buffer for that of another length.
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)


def assert_close(actual, expected, least_scale=0, tolerance=1e-4):
    """Lists of outputs agree, to within `tolerance` of each one's largest element."""
    for got, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=least_scale)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest)
        else:
            np.testing.assert_array_equal(got, wanted)


def labels(model):
    return [kernel["label"] for kernel in model.description["kernels"]]


def generators_of(model):
    return [kernel["schedule"].split()[0] for kernel in model.description["kernels"]]


def records(database):
    """The tasks of a tuning database, with their trials."""
    return json.loads(kerf_command("db", "show", "--json", "--db", database).stdout)


def trial_count(database):
    """Of schedules."""
    return sum(len(task["trials"]) for task in records(database) if task["kind"] == "kernel")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.05)
