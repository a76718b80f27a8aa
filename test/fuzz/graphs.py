"""Seeded random graphs that cross fusion, layouts, views, broadcasts, types and odd sizes."""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import helper

from cases import Case

F16, F32, F64, BOOL = map(np.dtype, ["f2", "f4", "f8", "?"])
I8, U8, I32, I64 = map(np.dtype, ["i1", "u1", "i4", "i8"])
END = 2**62


class Loose(int):
    """An extent that may be symbolic."""


def like(extent, *sources):
    return Loose(extent) if any(isinstance(n, Loose) for n in sources) else int(extent)


def replaced(shape, axis, *extents):
    return [*shape[:axis], *extents, *shape[axis + 1 :]]


@dataclass
class Value:
    name: str
    shape: list
    dtype: np.dtype
    is_exact: bool
    """Whether it is the same in every implementation, so that a comparison of it is too."""

    @property
    def is_real(self):
        return self.dtype.kind == "f"

    @property
    def has_arithmetic(self):
        """ONNX Runtime lacks most of it for narrower integers."""
        return self.is_real or self.dtype.itemsize >= 4


ABSENT = Value("", [], F32, True)
"""An optional input that is left out."""


class Grower:
    """Each `add_` method adds a few nodes that read `x`, or none if they do not suit it."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.case, self.values = Case(), []
        self.real = self.pick(F32, F32, F32, F32, F32, F32, F16, F64)

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def elements(self, shape, dtype):
        if dtype.kind == "f":
            return self.numbers.standard_normal(shape).astype(dtype)
        low, high = {"b": (0, 2), "u": (0, 256)}.get(dtype.kind, (-100, 100))
        return self.numbers.integers(low, high, shape).astype(dtype)

    def input(self, shape, dtype, symbols=()):
        name = f"x{len(self.case.inputs)}"
        self.case.inputs[name] = self.elements(shape, dtype)
        self.case.symbols[name] = {axis: f"{name}_{axis}" for axis in symbols}
        for axis in symbols:
            if self.chance(0.5):
                least = min(shape[axis], self.pick(0, 1))
                typical, most = self.pick(1, 5, 24, 50), self.pick(64, 2**31 - 1)
                most = max(most, shape[axis])
                if self.chance(0.3):
                    typical = f"{typical},{self.pick(2, 64)}"
                self.case.ranges[f"{name}_{axis}"] = f"{least}:{typical}:{most}"
        extents = [Loose(n) if axis in symbols else int(n) for axis, n in enumerate(shape)]
        self.values.append(Value(name, extents, dtype, True))
        return self.values[-1]

    def constant(self, elements, dtype=I64):
        name = f"w{len(self.case.weights)}"
        self.case.weights[name] = np.asarray(elements, dtype)
        return Value(name, list(np.shape(elements)), dtype, True)

    def weight(self, shape, dtype, fan_in=1):
        elements = self.elements(shape, dtype)
        return self.constant(elements / math.sqrt(max(fan_in, 1)), dtype)

    def node(self, op, inputs, shape, dtype=None, rounds=False, is_private=False, **attributes):
        dtype = dtype or inputs[0].dtype
        is_exact = all(x.is_exact for x in inputs) and not (rounds and dtype.kind == "f")
        value = Value(f"v{len(self.case.nodes)}", list(shape), dtype, is_exact)
        names = [x.name for x in inputs]
        self.case.nodes.append(helper.make_node(op, names, [value.name], **attributes))
        if not is_private:
            self.values.append(value)
        return value

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def partner(self, x, dtype):
        """Another value, a weight or an input that broadcasts with `x`."""
        fits = [
            other
            for other in self.values
            if other.dtype == dtype
            and len(other.shape) <= len(x.shape)
            and all(b in (1, a) for a, b in zip(x.shape[::-1], other.shape[::-1], strict=False))
        ]
        if fits and self.chance(0.6):
            return self.pick(*fits[-3:])
        shape = [self.pick(1, 3 if n == 1 and self.chance(0.3) else int(n)) for n in x.shape]
        shape = shape[self.random.randint(0, len(shape)) :]
        if self.chance(0.7):
            return self.weight(shape, dtype)
        return self.input(shape, dtype, [axis for axis in range(len(shape)) if self.chance(0.5)])

    def elementwise(self, op, inputs, dtype=None, **options):
        shapes = [[1] * 8 + x.shape for x in inputs]
        shape = [
            like(next((n for n in extents if n != 1), 1), *extents)
            for extents in zip(*(shape[-8:] for shape in shapes), strict=True)
        ]
        return self.node(
            op, inputs, shape[8 - max(len(x.shape) for x in inputs) :], dtype, **options
        )

    def add_unary(self, x):
        if x.dtype in (F32, F16) and self.chance(0.6):
            op = self.pick("Tanh", "Gelu", "Sigmoid", "Erf", "HardSwish", "Elu", "Softsign")
            self.elementwise(op, [x], rounds=True)
        elif x.has_arithmetic:
            self.elementwise(self.pick("Neg", "Abs", "Relu" if x.is_real else "Sign"), [x])
        elif x.dtype == BOOL:
            self.elementwise("Not", [x])

    def add_binary(self, x):
        operands = self.random.sample([x, self.partner(x, x.dtype)], 2)
        if x.dtype == BOOL:
            self.elementwise(self.pick("And", "Or", "Xor"), operands)
        elif x.has_arithmetic:
            op = self.pick("Add", "Add", "Sub", "Mul", "Max", "Min")
            y = self.elementwise(op, operands, rounds=op not in ("Max", "Min"))
            if op == "Mul" and not x.is_real:  # Keeps integers from overflowing.
                self.values.pop()
                self.elementwise("Mod", [y, self.constant(self.pick(97, -31), x.dtype)])

    def add_division(self, x):
        if x.has_arithmetic:
            self.elementwise("Div", [x, self.constant(self.pick(3, -7, 2), x.dtype)], rounds=True)

    def add_selection(self, x):
        other = self.partner(x, x.dtype)
        if x.has_arithmetic:
            condition = self.partner(x, BOOL)
            if x.is_exact and other.is_exact:
                condition = self.elementwise(self.pick("Less", "Equal"), [x, other], BOOL)
            self.elementwise("Where", [condition, x, other], x.dtype)

    def add_cast(self, x):
        # Only an integer has a meaning in a type that it does not fit.
        integers = [I32, I64, BOOL] if x.is_real else [I32, I64, BOOL, I8, U8]
        dtype = self.pick(self.real, self.real, F32, *(integers if x.is_exact else []))
        rounds = dtype.itemsize <= x.dtype.itemsize and dtype != x.dtype
        to = helper.np_dtype_to_tensor_dtype(dtype)
        self.elementwise("Cast", [x], dtype, rounds=rounds, to=to)

    def window(self, x):
        image = x.shape[2:]
        taps = [min(self.pick(1, 2, 3, 3, 5), n + 1) for n in image]
        strides = [self.pick(1, 1, 2) for _ in image]
        if self.chance(0.3):
            taps, strides = [3] * len(image), [1] * len(image)
        after = [k // 2 for k in taps]
        before = [
            self.pick(0, k // 2) if k <= n else k // 2 for k, n in zip(taps, image, strict=True)
        ]
        output = [
            like((n + b + a - k) // s + 1, n)
            for n, b, a, k, s in zip(image, before, after, taps, strides, strict=True)
        ]
        return output, {"kernel_shape": taps, "strides": strides, "pads": before + after}

    def is_image(self, x, *dtypes):
        has_channels = 3 <= len(x.shape) <= 5 and not isinstance(x.shape[1], Loose)
        return has_channels and x.dtype in (dtypes or (F32, F16)) and all(x.shape[1:])

    def add_conv(self, x):
        if not self.is_image(x, F32, F16, U8):
            return
        (output, window), inputs = self.window(x), x.shape[1]
        groups = self.pick(1, 1, 1, inputs, 2 - inputs % 2)
        channels = groups * (self.pick(1, 2) if groups > 2 else self.pick(1, 5, 16, 27))
        shape = [channels, inputs // groups, *window["kernel_shape"]]
        result, window["group"] = [x.shape[0], channels, *output], groups
        if x.dtype == U8:
            operands = [x, self.weight(shape, U8), self.weight([], U8), self.weight([], U8)]
            self.tame(self.node("ConvInteger", operands, result, I32, is_private=True, **window))
        else:
            w, bias = (
                self.weight(shape, x.dtype, math.prod(shape[1:])),
                self.weight([channels], x.dtype),
            )
            self.node("Conv", [x, w, bias][: self.pick(2, 3)], result, rounds=True, **window)

    def tame(self, sums):
        self.elementwise("Mod", [sums, self.constant(101, I32)])

    def add_transposed_conv(self, x):
        if self.is_image(x):
            taps, strides = ([self.pick(1, 2, 3) for _ in x.shape[2:]] for _ in "ab")
            channels = self.pick(1, 5, 16)
            w = self.weight([x.shape[1], channels, *taps], x.dtype, x.shape[1])
            output = [
                like((n - 1) * s + k, n) for n, s, k in zip(x.shape[2:], strides, taps, strict=True)
            ]
            self.node(
                "ConvTranspose",
                [x, w],
                [x.shape[0], channels, *output],
                rounds=True,
                strides=strides,
            )

    def add_pool(self, x):
        if self.is_image(x):
            (output, window), op = self.window(x), self.pick("MaxPool", "AveragePool")
            if op == "AveragePool":
                window["count_include_pad"] = self.pick(0, 1)
            self.node(op, [x], x.shape[:2] + output, rounds=op != "MaxPool", **window)

    def add_batch_norm(self, x):
        if self.is_image(x):
            statistics = [self.weight([x.shape[1]], x.dtype) for _ in range(3)]
            variance = self.constant(self.numbers.uniform(0.5, 2, x.shape[1]), x.dtype)
            self.node("BatchNormalization", [x, *statistics, variance], x.shape, rounds=True)

    def add_resize(self, x):
        if self.is_image(x, F32) and len(x.shape) == 4:
            scales, mode = [1, 1, self.pick(1, 2), self.pick(2, 4)], self.pick("nearest", "linear")
            inputs = [x, ABSENT, self.constant(scales, F32)]
            shape = [like(n * scale, n) for n, scale in zip(x.shape, scales, strict=True)]
            self.node("Resize", inputs, shape, rounds=mode == "linear", mode=mode)

    def add_matmul(self, x):
        depth, columns = x.shape[-1], self.pick(1, 7, 16, 40, 100)
        shape = [*x.shape[:-1], columns]
        if x.is_real:
            self.node(
                "MatMul", [x, self.weight([depth, columns], x.dtype, depth)], shape, rounds=True
            )
        elif x.dtype == U8:
            w = self.weight([depth, columns], self.pick(I8, U8))
            self.tame(
                self.node("MatMulInteger", [x, w, self.weight([], U8)], shape, I32, is_private=True)
            )

    def add_attention(self, x):
        if len(x.shape) > 1 and x.is_real and 0 < x.shape[-2] < 200 and x.shape[-1] > 0:
            x = self.elementwise("Tanh", [x], rounds=True)  # Large scores would be ill-conditioned.
            order = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
            flipped = self.node("Transpose", [x], [x.shape[i] for i in order], perm=order)
            scores = self.node("MatMul", [x, flipped], [*x.shape[:-1], x.shape[-2]])
            scores = self.elementwise("Div", [scores, self.constant(x.shape[-1], x.dtype)])
            self.node("MatMul", [self.node("Softmax", [scores], scores.shape), x], x.shape)

    def add_transpose(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        self.node("Transpose", [x], [x.shape[i] for i in order], perm=order)

    def add_reshape(self, x):
        """Keeps some leading axes, and cuts up the rest anew."""
        kept = self.axis(x)
        left, fresh = math.prod(x.shape[kept:]), []
        if 0 in x.shape:
            return
        while kept + len(fresh) < 4 and self.chance(0.6):
            fresh.append(self.pick(*(d for d in range(1, 33) if left % d == 0)))
            left //= fresh[-1]
        at = self.random.randint(0, len(fresh))
        wanted = self.constant([*[0] * kept, *fresh[:at], -1, *fresh[at:]])
        self.node(
            "Reshape",
            [x, wanted],
            [*x.shape[:kept], *fresh[:at], like(left, *x.shape), *fresh[at:]],
        )

    def add_expand(self, x):
        if len(x.shape) < 5:
            axis, count = self.random.randint(0, len(x.shape)), self.pick(1, 2, 9)
            shape = [*x.shape[:axis], 1, *x.shape[axis:]]
            y = self.node("Unsqueeze", [x, self.constant([axis])], shape)
            wanted = self.constant(replaced([1] * len(shape), axis, count))
            self.node(self.pick("Expand", "Tile"), [y, wanted], replaced(shape, axis, count))

    def add_slice(self, x):
        axis, step = self.axis(x), self.pick(1, 1, 2, 3, -1, -2)
        extent = x.shape[axis]
        start = self.random.randint(-extent, max(extent - 1, 0))
        end = self.random.randint(-extent, extent) if self.chance(0.15) else END * np.sign(step)
        count = like(len(range(extent)[start:end:step]), extent)
        bounds = [self.constant([number]) for number in (start, end, axis, step)]
        self.node("Slice", [x, *bounds], replaced(x.shape, axis, count))

    def add_concat(self, x):
        axis = self.axis(x)
        fits = [
            other
            for other in self.values
            if (other.dtype, len(other.shape)) == (x.dtype, len(x.shape))
            and replaced(other.shape, axis) == replaced(x.shape, axis)
        ]
        parts = [x, *self.random.choices(fits, k=self.pick(1, 2))]
        shape = [like(n[0], *n) for n in zip(*(part.shape for part in parts), strict=True)]
        shape[axis] = like(sum(part.shape[axis] for part in parts), shape[axis])
        self.node("Concat", parts, shape, axis=axis)

    def add_pad(self, x):
        if x.dtype != BOOL and 0 not in x.shape:
            before, after = ([self.pick(0, 0, 1, 2) % n for n in x.shape] for _ in "ab")
            shape = [like(n + b + a, n) for n, b, a in zip(x.shape, before, after, strict=True)]
            inputs = [x, self.constant(before + after), self.constant(self.pick(0, 0, 2), x.dtype)]
            self.node(
                "Pad", inputs, shape, mode=self.pick("constant", "constant", "reflect", "edge")
            )

    def add_gather(self, x):
        axis, count = self.axis(x), self.random.randint(0, 11)
        if extent := x.shape[axis]:
            indices = self.constant(self.numbers.integers(-extent, extent, count))
            if self.chance(0.3):
                self.case.inputs[indices.name] = self.case.weights[indices.name]
            self.node("Gather", [x, indices], replaced(x.shape, axis, count), axis=axis)

    def add_reduce(self, x):
        axes = sorted({self.axis(x), self.axis(x)})
        if x.has_arithmetic and all(x.shape[axis] for axis in axes):
            op = self.pick("ReduceMean" if x.is_real else "ReduceSum", "ReduceMax", "ReduceMin")
            shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
            self.node(op, [x, self.constant(axes)], shape, rounds=op == "ReduceMean")

    def add_argmax(self, x):
        axis = self.axis(x)
        if x.is_exact and x.dtype in (F32, I32) and x.shape[axis]:
            self.node("ArgMax", [x], replaced(x.shape, axis, 1), I64, axis=axis)

    def add_cumulative_sum(self, x):
        axis = self.axis(x)
        if x.dtype in (F32, F64, I64) and x.shape[axis] < 100:
            self.node(
                "CumSum", [x, self.constant(axis)], x.shape, rounds=True, reverse=self.pick(0, 1)
            )

    def add_normalize(self, x):
        axis = self.axis(x)
        if x.is_real and self.chance(0.5):
            self.node(self.pick("Softmax", "LogSoftmax"), [x], x.shape, rounds=True, axis=axis)
        elif x.is_real and 0 not in x.shape:
            scale = self.weight(x.shape[axis:], x.dtype)
            self.node(
                "LayerNormalization", [x, scale], x.shape, rounds=True, axis=axis, epsilon=0.5
            )

    def grow(self):
        sides = [self.random.randint(1, most) for most in (12, 20, 4)][
            : self.pick(0, 1, 2, 2, 2, 3)
        ]
        shape = [self.pick(1, 1, 2, 3), self.pick(1, 3, 8, 16, 17, 32), *sides]
        shape[1] = min(shape[1], 20000 // math.prod([shape[0], *sides]))
        if self.chance(0.06):
            shape[self.random.randrange(len(shape))] = 0
        odds = self.pick([0] * 5, [1, 0, 0, 0, 0], [0.5, 0.15, 0.5, 0.5, 0.5])
        symbols = [axis for axis in range(len(shape)) if self.chance(odds[axis])]
        self.input(shape, self.pick(U8, I32, I64) if self.chance(0.15) else self.real, symbols)

        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        steps += [self.add_conv] * 6 + [self.add_binary] * 6 + [self.add_matmul, self.add_unary] * 2
        while len(self.case.nodes) < 12:
            small = [
                x
                for x in self.values
                if x.shape and math.prod(x.shape) < 30000 and max(x.shape) < 2000
            ]
            self.pick(*steps)(self.pick(*small[-2:]))
        used = {name for node in self.case.nodes for name in node.input}
        made = [x.name for x in self.values if x.name not in self.case.inputs]
        self.case.outputs = [name for name in made if name not in used or self.chance(0.1)]
        self.case.weights = {
            k: v for k, v in self.case.weights.items() if k not in self.case.inputs
        }
        if self.chance(0.6):
            self.case.flags.append(f"--random-schedules={self.random.randrange(2**31)}")
        if self.chance(0.3):
            passes = "plan-memory plan-memory fuse channels-last pack simplify recompose tie"
            self.case.flags.append(f"--disable-pass={self.pick(*passes.split())}")
        self.case.flags.append(f"--threads={self.pick(1, 2, 3)}")
        return self.case
