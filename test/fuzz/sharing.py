"""More steps for the random graphs: those whose kernels share buffers, or have several results."""

import math

import numpy as np

from awkward import AwkwardGrower
from graphs import BOOL, F32, I8, Loose, like, replaced


class SharingGrower(AwkwardGrower):
    def product(self, x, columns, **options):
        w = self.weight([x.shape[-1], columns], x.dtype, x.shape[-1])
        return self.node("MatMul", [x, w], [*x.shape[:-1], columns], rounds=True, **options)

    # Several results.

    def add_sum_and_norm(self, x):
        if x.is_real and 0 not in x.shape:
            total = self.elementwise("Add", [x, self.partner(x, x.dtype)], rounds=True)
            inputs = [total, self.weight(total.shape[-1:], x.dtype)]
            normed = self.node("LayerNormalization", inputs, total.shape, rounds=True, epsilon=0.5)
            y = self.product(normed, total.shape[-1], is_private=True)
            self.elementwise("Add", [y, total], rounds=True)

    # Windows.

    def add_sibling_products(self, x):
        if x.is_real:
            columns, parts = self.pick(1, 7, 16, 40), []
            for _ in range(self.pick(2, 3)):
                parts.append(self.product(x, columns, is_private=self.chance(0.8)))
                if self.chance(0.6):
                    operands = [parts.pop(), self.weight([columns], x.dtype)]
                    op = self.pick("Add", "Add", "Mul")
                    parts.append(self.elementwise(op, operands, is_private=True))
            self.elementwise(self.pick("Max", "Sum"), parts)

    def add_dense_block(self, x):
        """Each layer reads the concat of all before it."""
        if not x.is_real or math.prod(x.shape[:-1]) > 300:
            return
        parts, nests = [self.product(x, self.pick(16, 49))], self.chance(0.5)
        whole = parts[0]
        for _ in range(self.pick(1, 2, 3)):
            fresh = self.product(whole, self.pick(3, 16, 51), is_private=self.chance(0.7))
            parts = [whole, fresh] if nests else [*parts, fresh]
            parts = parts[:: self.pick(1, 1, 1, -1)]
            shape = [*x.shape[:-1], sum(part.shape[-1] for part in parts)]
            whole = self.node("Concat", parts, shape, axis=-1)

    def add_concat_of_anchors(self, x):
        if x.is_real:
            axis = self.axis(x)
            parts = [
                self.node(op, [x], x.shape, rounds=True, is_private=self.chance(0.7), axis=at)
                for op, at in [("Softmax", -1), ("LogSoftmax", self.axis(x))]
            ]
            parts.insert(self.pick(0, 1, 2), self.pick(x, self.elementwise("Neg", [x])))
            extent = like(3 * x.shape[axis], x.shape[axis])
            self.node("Concat", parts, replaced(x.shape, axis, extent), axis=axis)

    # Ties.

    def add_scatter_chain(self, x):
        if 0 in x.shape or x.dtype != F32:
            return
        for _ in range(self.pick(2, 3, 4)):
            count = self.random.randint(1, min(x.shape[0], 3))
            rows, sources = (self.numbers.permutation(x.shape[0])[:count] for _ in "ab")
            shape, reduction = [count, *x.shape[1:]], self.pick("none", "add", "max")
            updates = (
                self.node("Gather", [x, self.given(sources)], shape, is_private=True)
                if self.chance(0.5)
                else self.weight(shape, F32)
            )
            inputs = [x, self.pick(self.given, self.constant)(rows[:, None]), updates]
            x = self.node("ScatterND", inputs, x.shape, rounds=True, reduction=reduction)

    def add_loop_with_state(self, x):
        """Two states, which a step may update, keep, swap or make the same."""
        if 0 in x.shape or x.dtype != F32:
            return
        step = self.pick(
            "a2 = ScatterND(a, row, new)  b2 = Identity(b)",
            "a2 = ScatterND(a, row, new)  b2 = Add(a, b)",
            "a2 = ScatterND(b, row, new)  b2 = Neg(a)",
            "a2 = ScatterND(a, row, new)  b2 = Identity(a2)",
            's = ScatterND(a, row, new)  a2 = ScatterND<reduction = "add">(s, row, new)'
            " b2 = Softmax(b)",
            "a2 = Identity(b)  b2 = Identity(a)",
            "a2 = Softmax(b)  b2 = Max(a, x)",
        )
        body = f"""first = Neg(x)
            p, q = Loop(count, yes, first, {self.pick("x", "first")}) <body = step
                (int64 i, bool go, float[] a, float[] b) => (bool more, float[] a2, float[] b2) {{
                    more = Identity(go)  at = Mod(i, rows)  row = Reshape(at, square)
                    k = Cast<to = 1>(i)  new = Add(update, k)  {step} }}>
            y = Sub({self.pick("p, q", "q, first", "p, x")})"""
        inputs = {
            "x": x,
            "count": self.pick(self.given, self.constant)(self.pick(0, 1, 2, 5)),
            "yes": self.constant(True, BOOL),
            "rows": self.constant(x.shape[0]),
            "square": self.constant([1, 1]),
            "update": self.weight([1, *x.shape[1:]], F32),
        }
        self.function("Stateful", body, inputs, x.shape, rounds=True)

    # Weights that are prepared.

    def add_product_by_an_unusual_weight(self, x):
        if x.dtype != F32 or isinstance(x.shape[-1], Loose):
            return
        depth, columns = x.shape[-1], self.pick(7, 40, 100)
        if self.chance(0.5):
            w = self.given(self.elements([depth, columns], F32) / max(depth, 1) ** 0.5, F32)
        else:
            scales = self.constant(np.full(columns, 0.01) * self.numbers.random(columns), F32)
            inputs = [self.constant(self.elements([depth, columns], I8), I8), scales]
            w = self.node("DequantizeLinear", inputs, [depth, columns], F32, is_private=True)
        self.node("MatMul", [x, w], [*x.shape[:-1], columns], rounds=True)
