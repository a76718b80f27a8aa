"""Kernels that take turns on bands of lines."""

import json
import random

import numpy as np
import pytest

import kerf
from support import assert_close, kerf_command, random_inputs, reference, write_model


class Network:
    """Random layers of the kinds that chains are for."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.channels = self.random.choice([3, 8, 16, 20])
        self.input = f"float[N, {self.channels}, H, W] x"
        self.nodes, self.weights, self.last = [], {}, "x"
        blocks = [self.dense, self.bottleneck, self.pool, self.mlp, self.fork]
        for _ in range(3):
            self.random.choice(blocks)()

    def add(self, op, *operands):
        self.nodes.append(f"v{len(self.nodes)} = {op}({', '.join(operands)})")
        self.last = f"v{len(self.nodes) - 1}"
        return self.last

    def weight(self, *shape):
        values = np.random.default_rng(len(self.weights)).standard_normal(shape, np.float32)
        self.weights[f"w{len(self.weights)}"] = values / np.float32(np.prod(shape[1:]) ** 0.5)
        return f"w{len(self.weights) - 1}"

    def conv(self, outputs, taps=1, stride=1, groups=1, dilation=1, shift=0):
        before = (taps - 1) * dilation // 2
        pads = [max(before - shift, 0), before, before + shift, before]
        window = f"pads = {pads}, strides = {[stride] * 2}, dilations = {[dilation] * 2}"
        weight = self.weight(outputs, self.channels // groups, taps, taps)
        self.channels = outputs
        return self.add("Relu", self.add(f"Conv<{window}, group = {groups}>", self.last, weight))

    def dense(self):
        pick = self.random.choice
        window = {"stride": pick([1, 1, 2, 3]), "dilation": pick([1, 1, 2]), "shift": pick([0, 1])}
        self.conv(pick([16, 24, 40]), pick([1, 3, 3, 5]), **window)

    def bottleneck(self):
        narrow, wide = self.channels, self.random.choice([16, 36])
        skipped = self.conv(narrow)
        stride = self.random.choice([1, 1, 2])
        self.conv(wide)
        self.conv(wide, self.random.choice([3, 5]), stride, self.random.choice([1, wide]))
        self.conv(narrow)
        if stride == 1:
            self.add("Add", self.last, skipped)

    def pool(self):
        self.conv(16, 3)
        op, stride = self.random.choice(["MaxPool", "AveragePool"]), self.random.choice([1, 2])
        window = f"kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = {[stride] * 2}"
        self.add(f"{op}<{window}>", self.last)

    def mlp(self):
        self.add("Transpose<perm = [0, 2, 3, 1]>", self.last)
        self.add("LayerNormalization<epsilon = 0.1>", self.last, self.weight(self.channels))
        self.add("Gelu", self.add("MatMul", self.last, self.weight(self.channels, 50)))
        self.add("MatMul", self.last, self.weight(50, self.channels))
        self.add("Transpose<perm = [0, 3, 1, 2]>", self.last)

    def fork(self):
        source = self.conv(16, 3)
        left = self.conv(16, 5)
        self.last = source
        right = self.conv(16, 3, groups=16)
        if self.random.random() < 0.5:
            self.add("Add", left, right)
        else:
            self.add("Concat<axis = 1>", left, right)
            self.channels = 32

    def write(self, folder):
        text = f"({self.input}) => (float[] {self.last}) {{ {' '.join(self.nodes)} }}"
        return write_model(folder, text, self.weights)


def chains_of(model):
    """The kinds of each chain's kernels."""
    chains = [[]]
    for kernel in model.description["kernels"]:
        if "feeds_chain" in kernel:
            chains[-1].append(kernel["kind"])
            chains += [] if kernel["feeds_chain"] else [[]]
    return chains[:-1]


def check_network(seed, folder):
    """Returns how many chains it had."""
    path, library = Network(seed).write(folder), folder / f"{seed}.so"
    sizes = [{"N": 2, "H": 37, "W": 11}]
    if seed % 2:
        dims = ["--dim", "H=37", "--dim", "W=11"]
    else:
        dims = ["--dim", "H=1:30:99", "--dim", "W=1:12:99"]
        sizes += [{"N": 1, "H": 1, "W": 3}, {"N": 3, "H": 64, "W": 5}]
    kerf_command("compile", path, "--random-schedules", seed, *dims, "-o", library)
    alone, shared = (kerf.load(library, threads=threads) for threads in (1, 5))
    for each in sizes:
        inputs = random_inputs(alone, **each)
        for model in (alone, shared):  # Any line that is read but not written is now NaN.
            model(np.full_like(inputs["x"], np.nan))
        outputs = alone.run(inputs).values()
        assert_close(outputs, reference(path)(inputs))
        # Whoever has had which band, no bit changes.
        assert_close(shared.run(inputs).values(), outputs, tolerance=0)
    return len(chains_of(alone))


@pytest.mark.parametrize("first", [0, 8, 16])
def test_random_networks(first, tmp_path):
    assert sum(check_network(seed, tmp_path) for seed in range(first, first + 8)) >= 6


BLOCK = """(float[N, 16, 112, 112] x) => (float[] y) {
    a = Conv(x, expand)  b = Relu(a)
    c = Conv<group = 96, pads = [1, 1, 1, 1], strides = [2, 2]>(b, depthwise)  d = Relu(c)
    y = Conv(d, project)
}"""
WEIGHTS = {"expand": (96, 16, 1, 1), "depthwise": (96, 1, 3, 3), "project": (24, 96, 1, 1)}


def test_a_wide_activation_stays_out_of_the_arena(tmp_path):
    path = write_model(tmp_path, BLOCK, WEIGHTS)
    model, apart = (kerf.compile(path, threads=2, disable_pass=off) for off in ([], ["chain"]))
    assert chains_of(model) == [["conv"] * 3] and not chains_of(apart)
    wide = 112 * 112 * 96 * 4
    assert model.description["memory"]["arena_bytes"] < wide / 2
    assert apart.description["memory"]["arena_bytes"] > wide
    for batch in (0, 1, 3):
        inputs = random_inputs(model, N=batch)
        assert_close(model.run(inputs).values(), apart.run(inputs).values(), tolerance=1e-6)


def test_a_pair_of_matmuls(tmp_path):
    text = (
        "(float[60001, 24] x) => (float[] y) { a = MatMul(x, up) b = Relu(a) y = MatMul(b, down) }"
    )
    path = write_model(tmp_path, text, {"up": (24, 192), "down": (192, 24)})
    model = kerf.compile(path, threads=2)
    assert chains_of(model) == [["matmul", "matmul"]]
    inputs = random_inputs(model)
    assert_close(model.run(inputs).values(), reference(path)(inputs))


def test_each_kernel_can_still_be_timed_and_observed(tmp_path):
    path = write_model(tmp_path, BLOCK, WEIGHTS)
    kernels = json.loads(kerf_command("profile", path, "--time", "20ms", "--json").stdout)[
        "kernels"
    ]
    assert any(kernel.get("feeds_chain") for kernel in kernels)
    assert all(kernel["median_ms"] > 0 for kernel in kernels)
    assert (
        f"all {len(kernels)} kernels match" in kerf_command("verify", path, "--each-kernel").stdout
    )
