"""More steps for the random graphs: the kinds of input on which compilers go wrong."""

import math

import numpy as np
import onnx.parser

from cases import LONG_SUM, MAGNIFIED, OPSET, name_an_unused_file, store_sparsely
from graphs import ABSENT, BOOL, END, F16, F32, I32, I64, U8, Grower, Loose, like, replaced


class AwkwardGrower(Grower):
    def function(self, name, body, inputs, shape, **options):
        """A node whose `body` is in ONNX's text syntax, and makes y from `inputs`."""
        name = f"{name}{len(self.case.nodes)}"
        self.case.functions[name] = onnx.parser.parse_function(
            f'<domain: "local", opset_import: ["": {OPSET}]>'
            f"{name} ({', '.join(inputs)}) => (y) {{ {body} }}"
        )
        return self.node(name, list(inputs.values()), shape, domain="local", **options)

    def given(self, elements, dtype=I64):
        """An input with these elements, of which the compiler knows nothing."""
        value = self.constant(elements, dtype)
        self.case.inputs[value.name] = self.case.weights[value.name]
        return value

    def integers(self, **numbers):
        return {name: self.constant([number]) for name, number in numbers.items()}

    # Long sums.

    def repeated(self, x, axis, length):
        """A corner of `x`, tiled along `axis`. Equal terms are a sum's worst case."""
        ends = [2 if i in (axis, len(x.shape) - 1) else 1 for i in range(len(x.shape))]
        shape = [like(min(n, end), n) for n, end in zip(x.shape, ends, strict=True)]
        bounds = [self.constant([0] * len(ends)), self.constant(ends)]
        corner = self.node("Slice", [x, *bounds], shape, is_private=True)
        count = length // shape[axis]
        return self.node(
            "Tile",
            [corner, self.constant(replaced([1] * len(shape), axis, count))],
            replaced(shape, axis, like(count * shape[axis], shape[axis])),
            is_private=True,
        )

    def add_long_sum(self, x):
        if x.dtype != F32 or 0 in x.shape:
            return
        axis, options = self.axis(x), {"rounds": True, "doc_string": LONG_SUM}
        x = self.repeated(x, axis, self.random.randint(20_000, 120_000))
        depth = x.shape[axis]
        if axis == len(x.shape) - 1 and self.chance(0.5):
            w = self.constant(np.full((depth, self.pick(1, 5)), 1 / depth), F32)
            self.node("MatMul", [x, w], [*x.shape[:-1], w.shape[1]], **options)
        else:
            self.node(
                "ReduceMean", [x, self.constant([axis])], replaced(x.shape, axis, 1), **options
            )

    def add_deep_quantized_product(self, x):
        if x.dtype != U8 or 0 in x.shape or len(x.shape) < 2:
            return
        x = self.elementwise("Max", [x, self.constant(200, U8)])
        x = self.repeated(x, len(x.shape) - 1, self.pick(30_000, 70_000))
        w = self.constant(self.numbers.integers(200, 256, (x.shape[-1], 3)), U8)
        factors = [
            self.node("DequantizeLinear", [q, self.constant(2**-16, F32)], q.shape, F32, True, True)
            for q in (x, w)
        ]
        self.node("MatMul", factors, [*x.shape[:-1], 3], rounds=True, doc_string=LONG_SUM)

    # Formulas whose steps do not fit 16 bits.

    def add_formula_of_large_values(self, x):
        if not self.is_image(x) or len(x.shape) != 4:
            return
        large = {"rounds": True, "is_private": True, "doc_string": MAGNIFIED}
        x = self.elementwise("Tanh", [x], **large)
        x = self.elementwise("Add", [x, self.constant(4, x.dtype)], **large)
        x = self.elementwise("Mul", [x, self.constant(128, x.dtype)], **large)
        (output, window), pooled = self.window(x), [*x.shape[:2], 1, 1]
        op, shape, size, attributes = self.pick(
            ("LRN", x.shape, 32, {"size": 3}),
            ("LpNormalization", x.shape, 1, {"axis": 1}),
            ("LpPool", x.shape[:2] + output, 1024, window),
            ("AveragePool", pooled, 512, {"kernel_shape": x.shape[2:]}),
            ("GlobalLpPool", pooled, 4096, {"p": 4}),
        )
        y = self.node(op, [x], shape, **large, **attributes)
        self.elementwise("Div", [y, self.constant(size, y.dtype)])

    def add_batch_norm_that_cancels(self, x):
        if self.is_image(x) and x.is_exact:
            x = self.elementwise("Add", [self.elementwise("Sign", [x]), self.constant(50, x.dtype)])
            statistics = [self.constant([n] * x.shape[1], x.dtype) for n in (1, 0, 50, 1e-3)]
            self.node("BatchNormalization", [x, *statistics], x.shape, rounds=True)

    def add_loss(self, x):
        if x.dtype in (F16, F32) and 1 < math.prod(x.shape) < 50:
            body = """row = Flatten<axis = 0>(x)  bounded = Tanh(row)  scores = Mul(bounded, gain)
                rows = Tile(scores, repeats)  y = SoftmaxCrossEntropyLoss(rows, labels)"""
            inputs = {"x": x, "gain": self.constant(20, x.dtype)}
            inputs["repeats"] = self.constant([3000, 1])
            inputs["labels"] = self.constant(self.numbers.integers(0, 2, 3000))
            self.function("Loss", body, inputs, [], rounds=True)

    def add_power(self, x):
        if x.dtype not in (F16, F32):
            return
        if x.is_exact and self.chance(0.5):
            exponent = self.constant(self.pick(2049, 4097, 2**24 + 1), self.pick(I32, I64))
            self.elementwise("Pow", [self.elementwise("Sign", [x]), exponent])
        else:
            base = self.elementwise("Sigmoid", [x], rounds=True)
            self.elementwise("Pow", [base, self.constant(self.pick(1.3, 2, 3.001), F32)])

    def add_rms_norm(self, x):
        if x.dtype in (F16, F32) and 0 not in x.shape:
            scale = self.weight(x.shape[-1:], self.pick(F16, F32))
            self.node("RMSNormalization", [x, scale], x.shape, scale.dtype, True, epsilon=0.5)

    # Resampling.

    def add_resize_by_a_fraction(self, x):
        if not self.is_image(x, F32) or len(x.shape) != 4:
            return
        scales = np.float32([1, 1, *(self.pick(0.2, 0.4, 0.5, 0.6, 1, 1.5, 1.6) for _ in "hw")])
        shape = [like(np.float32(n) * s, n) for n, s in zip(x.shape, scales, strict=True)]
        if 0 in shape:
            return
        mode, transform, rounding = self.pick(
            ("nearest", "asymmetric", "floor"),
            ("linear", "align_corners", "floor"),
            ("linear", "half_pixel", "floor"),
            ("cubic", "align_corners", "floor"),
        )
        self.node(
            "Resize",
            [x, ABSENT, self.constant(scales, F32)],
            shape,
            rounds=mode != "nearest",
            mode=mode,
            coordinate_transformation_mode=transform,
            nearest_mode=rounding,
        )

    def add_antialiased_resize(self, x):
        if self.is_image(x, F32) and len(x.shape) == 4 and x.shape[0]:
            sizes = [self.random.randint(1, 9) for _ in "hw"]
            inputs, shape = [x, ABSENT, ABSENT, self.constant(sizes)], x.shape[:2] + sizes
            options = {"mode": self.pick("linear", "cubic"), "antialias": 1, "exclude_outside": 1}
            self.node("Resize", inputs, shape, rounds=True, axes=[2, 3], **options)

    def add_unpool(self, x):
        side = self.pick(2, 3)
        if self.is_image(x, F32) and x.is_exact and min(x.shape[2:]) >= side and x.shape[0]:
            sides = [side] * len(x.shape[2:])
            window = f"<kernel_shape = {sides}, strides = {sides}>"
            body = f"p, at = MaxPool{window}(x)  s = Shape(x)  y = MaxUnpool{window}(p, at, s)"
            self.function("Unpool", body, {"x": x}, x.shape)

    # Attention.

    def add_attention_to_a_cache(self, x):
        if x.dtype != F32 or len(x.shape) != 4 or 0 in x.shape or x.shape[2] > 50:
            return
        keys, queries = x.shape[2], self.random.randint(1, x.shape[2])
        body = """k = Tanh(x)  q = Slice(k, zero, queries, two)
            y = Attention<is_causal = 1>(q, k, k, , , , used)"""
        inputs = {"x": x} | self.integers(zero=0, two=2, queries=queries)
        inputs["used"] = self.given(self.numbers.integers(queries, keys + 1, x.shape[0]))
        shape = replaced(x.shape, 2, like(queries, keys))
        self.function("Cached", body, inputs, shape, rounds=True)

    def add_attention_with_a_nan_key(self, x):
        """Only in the first head. Later steps get a number in its place."""
        if x.dtype != F32 or len(x.shape) != 4 or 0 in x.shape or x.shape[2] > 50:
            return
        poison = np.zeros([1, x.shape[1], x.shape[2], 1])
        poison[0, 0, self.random.randrange(x.shape[2])] = np.nan
        body = """q = Tanh(x)  k = Add(q, poison)  a = Attention(q, k, q)
            void = IsNaN(a)  y = Where(void, mark, a)"""
        inputs = {"x": x, "poison": self.constant(poison, F32), "mark": self.constant(2, F32)}
        self.function("Poisoned", body, inputs, x.shape, rounds=True)

    # Sizes.

    def add_slice_that_data_places(self, x):
        axis = self.axis(x)
        if x.shape[axis]:
            start, count = self.random.randrange(x.shape[axis]), self.pick(1, 1, 3)
            inputs = {"x": x, "start": self.given([start])} | self.integers(count=count, axis=axis)
            shape = replaced(x.shape, axis, Loose(min(count, x.shape[axis] - start)))
            body = "end = Add(start, count)  y = Slice(x, start, end, axis)"
            self.function("Placed", body, inputs, shape)

    def add_slice_by_formulas(self, x):
        axis, k = self.axis(x), self.random.randint(2, 9)
        n = x.shape[axis]
        formulas = {
            "Sub(n, k)": n - k,
            "Sub(k, n)": k - n,
            "Div(n, k)": n // k,
            "Mod(minus, k)": -n % k,
            "Div(minus, k)": -(n // k),
            "Identity(far)": END,
        }
        start, end = self.pick(*list(formulas)[:-1]), self.pick("Identity(far)", *formulas)
        step, stride = self.pick(("Identity(one)", 1), ("Add(part, one)", n // k + 1))
        count = like(len(range(n)[formulas[start] : formulas[end] : stride]), n)
        if count or self.chance(0.2):
            body = f"""n = Shape<start = {axis}, end = {axis + 1}>(x)  minus = Neg(n)
                part = Div(n, k)  start = {start}  end = {end}  step = {step}
                y = Slice(x, start, end, axis, step)"""
            inputs = {"x": x} | self.integers(k=k, one=1, far=END, axis=axis)
            self.function("Formulas", body, inputs, replaced(x.shape, axis, count))

    def add_windows(self, x):
        """Pads the last axis to whole windows, reverses each, and crops or strides it."""
        if x.dtype == BOOL or 0 in x.shape:
            return
        for _ in range(self.pick(1, 4)):
            k, step = self.pick(3, 4, 7), self.pick(1, 2)
            body = """n = Shape<start = -1>(x)  rest = Mod(n, k)  lack = Sub(k, rest)
                more = Mod(lack, k)  pads = Concat<axis = 0>(zero, more)
                padded = Pad(x, pads, , last)  whole = Shape(padded)  others = Shape<end = -1>(x)
                total = Add(n, more)  count = Div(total, k)
                cut = Concat<axis = 0>(others, count, k)  windows = Reshape(padded, cut)
                flipped = Slice(windows, last, front, last, last)  joined = Reshape(flipped, whole)
                y = Slice(joined, zero, n, last, step)"""
            inputs = {"x": x} | self.integers(k=k, zero=0, last=-1, front=-END, step=step)
            shape = [*x.shape[:-1], like(-(-x.shape[-1] // step), x.shape[-1])]
            x = self.function("Windows", body, inputs, shape)

    # Ranks and lists.

    def add_squeeze_of_all_axes(self, x):
        if sum(isinstance(n, Loose) for n in x.shape) <= 4:
            body = "s = Squeeze(x)  t = Transpose(s)  y = Reshape(t, flat)"
            shape = [like(math.prod(x.shape), *x.shape)]
            self.function("Squeezed", body, {"x": x} | self.integers(flat=-1), shape)

    def add_if_of_two_ranks(self, x):
        if x.dtype != F32 or 0 in x.shape:
            return
        holds = self.chance(0.5)
        body = """r = If(c) <
                then_branch = a () => (float[] p) <int64[1] first = {0}> {
                    p = ReduceMax<keepdims = 0>(x, first) },
                else_branch = b () => (float[] q) { q = Neg(x) }>
            y = Reshape(r, flat)"""
        inputs = {"x": x, "c": self.given(holds, BOOL)} | self.integers(flat=-1)
        self.function("TwoRanks", body, inputs, [Loose(math.prod(x.shape[holds:]))])

    def add_list_that_grows(self, x):
        if x.dtype != F32 or len(x.shape) > 4:
            return
        count, axis = self.random.randint(1, 4), self.random.randint(0, len(x.shape))
        where = self.pick("", ", front")
        body = f"""empty = SequenceEmpty()
            list = Loop(count, yes, empty) <body = step
                (int64 i, bool go, seq(float[]) before) => (bool more, seq(float[]) after) {{
                    more = Identity(go)  k = Cast<to = 1>(i)  v = Add(x, k)
                    after = SequenceInsert(before, v{where}) }}>
            y = ConcatFromSequence<axis = {axis}, new_axis = 1>(list)"""
        inputs = {"x": x, "count": self.given(count), "front": self.constant(0)}
        inputs["yes"] = self.constant(True, BOOL)
        shape = [*x.shape[:axis], Loose(count), *x.shape[axis:]]
        self.function("Stacked", body, inputs, shape, rounds=True)

    def add_conv_with_a_symbolic_filter(self, x):
        if not self.is_image(x, F32):
            return
        output, window = self.window(x)
        shape = [self.pick(1, 5), x.shape[1], *window.pop("kernel_shape")]
        w = self.input(shape, F32, [axis for axis in range(len(shape)) if self.chance(0.6)])
        self.values.remove(w)
        output = [like(n, taps, n) for n, taps in zip(output, w.shape[2:], strict=True)]
        self.node("Conv", [x, w], [x.shape[0], w.shape[0], *output], rounds=True, **window)

    # The file.

    def grow(self):
        case = super().grow()
        case.lists_initializers = self.chance(0.5)
        for name, weight in case.weights.items():
            if self.chance(0.1) and weight.ndim and weight.size:
                case.storage[name] = self.pick(store_sparsely, name_an_unused_file)
        return case
