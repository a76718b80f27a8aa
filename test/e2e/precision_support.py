"""What the tests of precision share."""

import numpy as np

from support import reference
from tuning_support import runner_with_factors

MLP = """(float[N, 96] x) => (float[N, 64] y) {
    a = MatMul(x, w1)  b = Relu(a)  c = MatMul(b, w2)  d = Tanh(c)  y = MatMul(d, w3)
}"""
CNN = """(float[N, 24, 13, 11] x) => (float[N, 40, 7, 6] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, f1)  b = Relu(a)
    y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(b, f2)
}"""


def weights(seed=0):
    """They keep the activations near 1."""
    shapes = {"w1": (96, 128), "w2": (128, 72), "w3": (72, 64)}
    shapes |= {"f1": (32, 24, 3, 3), "f2": (40, 32, 3, 3)}
    random = np.random.default_rng(seed)
    return {
        name: (random.standard_normal(shape) / np.sqrt(max(shape[0], np.prod(shape[1:])))).astype(
            "f"
        )
        for name, shape in shapes.items()
    }


def draw(text, count, seed=0):
    shape = (5, 96) if text == MLP else (2, 24, 13, 11)
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal(shape, np.float32)} for _ in range(count)]


def save(folder, samples):
    folder.mkdir()
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number}.npz", **sample)
    return folder


def l2_error(actual, wanted):
    """Infinite if there is a NaN, which Python's `max` would pass over."""
    wanted = np.asarray(wanted, float)
    error = np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)
    return np.inf if np.isnan(error) else error


def errors_of(model, path, inputs):
    exact = reference(path)
    return [max(map(l2_error, model.run(x).values(), exact(x))) for x in inputs]


def formats_of(model):
    kernels = model.description["kernels"]
    return [k.get("format", "f32") for k in kernels if k["kind"] in ("matmul", "conv")]


def runner_that_likes(factors):
    """Products take nearly all the time, and in a format that much of it."""
    heavy = [["kind", kind, 1000] for kind in ("matmul", "conv")]
    return runner_with_factors(*heavy, *(["format", *pair] for pair in factors.items()))
