"""Seeded random graphs that cross fusion, layouts, views and symbolic sizes."""

import os
import random

import numpy as np
import onnx
import pytest
from onnx import helper

import kerf
from support import assert_close, random_inputs, reference

SEEDS = range(int(os.environ.get("KERF_RANDOM_GRAPHS", "150")))
FLOAT = onnx.TensorProto.FLOAT


class Graph:
    """Grows a graph from an input whose first axis is the symbolic batch, here written as 0."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        channels = self.random.choice([1, 3, 8, 16, 17, 32])
        self.shapes = {"x": [0, channels, self.random.randint(1, 12), self.random.randint(1, 20)]}

    def constant(self, value):
        self.weights.append(
            onnx.numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}")
        )
        return self.weights[-1].name

    def weight(self, *shape, fan_in=1):
        return self.constant((self.numbers.standard_normal(shape) / fan_in**0.5).astype(np.float32))

    def add(self, op, inputs, shape, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        self.shapes[name] = list(shape)
        return name

    def axis(self, shape):
        return self.random.randrange(1, len(shape))

    def unary(self, x, shape):
        self.add(self.random.choice(["Relu", "Tanh", "Neg", "Abs", "Gelu", "Sigmoid"]), [x], shape)

    def binary(self, x, shape):
        fits = [
            name
            for name, other in self.shapes.items()
            if len(other) == len(shape)
            and all(b in (1, a) for a, b in zip(shape, other, strict=True))
        ]
        weight = self.weight(*(self.random.choice([1, extent or 1]) for extent in shape))
        operands = [x, self.random.choice([*fits[-3:], weight])]
        self.random.shuffle(operands)
        self.add(self.random.choice(["Add", "Sub", "Mul", "Max"]), operands, shape)

    def window(self, shape):
        taps = [min(self.random.choice([1, 2, 3, 3]), extent + 1) for extent in shape[2:]]
        strides = [self.random.choice([1, 1, 2]) for _ in taps]
        if self.random.random() < 0.3:
            taps, strides = [3] * len(taps), [1] * len(taps)
        before = [
            self.random.choice([0, k // 2]) if k <= n else k // 2
            for k, n in zip(taps, shape[2:], strict=True)
        ]
        after = [k // 2 for k in taps]
        output = [
            (n + b + a - k) // s + 1
            for n, b, a, k, s in zip(shape[2:], before, after, taps, strides, strict=True)
        ]
        return output, {"kernel_shape": taps, "strides": strides, "pads": before + after}

    def conv(self, x, shape):
        if 3 <= len(shape) <= 5:
            output, window = self.window(shape)
            groups = self.random.choice([1, 1, 1, shape[1], 2 - shape[1] % 2])
            channels = groups * self.random.choice([1, 2] if groups > 2 else [1, 5, 16, 27])
            kernel = [shape[1] // groups, *window["kernel_shape"]]
            inputs = [
                x,
                self.weight(channels, *kernel, fan_in=np.prod(kernel)),
                self.weight(channels),
            ]
            self.add("Conv", inputs, [0, channels, *output], group=groups, **window)

    def pool(self, x, shape):
        if 3 <= len(shape) <= 5:
            output, window = self.window(shape)
            self.add(
                self.random.choice(["MaxPool", "AveragePool"]), [x], shape[:2] + output, **window
            )

    def matmul(self, x, shape):
        if len(shape) > 2 and self.random.random() < 0.4:
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            flipped = self.add("Transpose", [x], [shape[i] for i in order], perm=order)
            square = [*shape[:-1], shape[-2]]
            scores = self.add("MatMul", [x, flipped], square)
            scores = self.add("Div", [scores, self.constant(np.float32(shape[-1]))], square)
            self.add("MatMul", [self.add("Softmax", [scores], square), x], shape)
        else:
            columns = self.random.choice([1, 7, 16, 40])
            weight = self.weight(shape[-1], columns, fan_in=shape[-1])
            self.add("MatMul", [x, weight], [*shape[:-1], columns])

    def transpose(self, x, shape):
        order = [0, *self.random.sample(range(1, len(shape)), len(shape) - 1)]
        self.add("Transpose", [x], [shape[i] for i in order], perm=order)

    def reshape(self, x, shape):
        left, result = int(np.prod(shape[1:])), [0]
        for _ in range(self.random.randint(0, 3)):
            result.append(self.random.choice([d for d in range(1, 33) if left % d == 0]))
            left //= result[-1]
        self.add("Reshape", [x, self.constant([*result, left])], [*result, left])

    def slice(self, x, shape):
        axis, step = self.axis(shape), self.random.choice([1, 1, 2, -1])
        start = self.random.randrange(shape[axis])
        end = 2**62 if step > 0 else -(2**62)
        count = len(range(shape[axis])[start::step])
        bounds = [self.constant([value]) for value in (start, end, axis, step)]
        self.add("Slice", [x, *bounds], [*shape[:axis], count, *shape[axis + 1 :]])

    def concat(self, x, shape):
        axis = self.axis(shape)
        rest = shape[:axis], shape[axis + 1 :]
        fits = [
            n for n, s in self.shapes.items() if len(s) > axis and (s[:axis], s[axis + 1 :]) == rest
        ]
        parts = [x, *self.random.choices(fits, k=self.random.randint(1, 2))]
        extent = sum(self.shapes[part][axis] for part in parts)
        self.add("Concat", parts, [*rest[0], extent, *rest[1]], axis=axis)

    def pad(self, x, shape):
        pads = np.array(
            [[0, *(self.random.randint(0, min(2, n - 1)) for n in shape[1:])] for _ in "ab"]
        )
        mode = self.random.choice(["constant", "constant", "reflect", "edge"])
        self.add("Pad", [x, self.constant(pads.ravel())], (shape + pads.sum(0)).tolist(), mode=mode)

    def gather(self, x, shape):
        axis, count = self.axis(shape), self.random.randint(1, 11)
        indices = self.constant(self.numbers.integers(-shape[axis], shape[axis], count))
        self.add("Gather", [x, indices], [*shape[:axis], count, *shape[axis + 1 :]], axis=axis)

    def reduce(self, x, shape):
        axes = sorted({self.axis(shape), self.axis(shape)})
        result = [1 if i in axes else extent for i, extent in enumerate(shape)]
        self.add(self.random.choice(["ReduceMean", "ReduceMax"]), [x, self.constant(axes)], result)

    def normalize(self, x, shape):
        axis = self.axis(shape)
        if self.random.random() < 0.5:
            self.add(self.random.choice(["Softmax", "LogSoftmax"]), [x], shape, axis=axis)
        else:
            self.add(
                "LayerNormalization", [x, self.weight(*shape[axis:])], shape, axis=axis, epsilon=0.1
            )

    def save(self, path):
        steps = [self.unary, self.binary, self.binary, self.conv, self.conv, self.pool, self.matmul]
        steps += [self.transpose, self.reshape, self.slice, self.concat, self.pad, self.gather]
        steps += [self.reduce, self.normalize]
        while len(self.nodes) < 12:
            small = [
                name
                for name, shape in self.shapes.items()
                if np.prod(shape[1:]) < 20000 and max(shape) < 2000
            ]
            x = self.random.choice(small[-2:])
            self.random.choice(steps)(x, self.shapes[x])
        used = {name for node in self.nodes for name in node.input}
        outputs = [n for n in self.shapes if n not in used or self.random.random() < 0.1]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", FLOAT, ["batch", *self.shapes["x"][1:]])],
            [helper.make_tensor_value_info(name, FLOAT, None) for name in outputs],
            self.weights,
        )
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
        return path


@pytest.mark.parametrize("seed", SEEDS)
def test_matches_onnx_runtime(seed, tmp_path):
    path, batch = Graph(seed).save(tmp_path / "random.onnx"), 1 + seed % 3
    model = kerf.compile(path, dims={"batch": batch} if seed % 2 else {})
    inputs = random_inputs(model, batch=batch)
    # An output may cancel to zero, and then the inputs' scale is the only one there is.
    assert_close(model.run(inputs).values(), reference(path)(inputs), least_scale=1)
