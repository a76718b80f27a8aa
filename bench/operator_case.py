"""One case of the operator sweep: a few ONNX nodes, with their operands."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

OPSET = 21
Draw = Callable[[np.random.Generator, tuple[int, ...]], Any]


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    draw: Draw
    dtype: str = "float32"
    is_constant: bool = False
    open_axes: tuple[int, ...] = ()
    """Those whose extents the model leaves symbolic."""

    def of(self, dtype: str) -> "Operand":
        return replace(self, dtype=dtype)

    def opened(self, *axes: int) -> "Operand":
        return replace(self, open_axes=axes)

    def __str__(self) -> str:
        extents = (f"{n}?" if i in self.open_axes else str(n) for i, n in enumerate(self.shape))
        return "x".join(extents) + ("" if self.dtype == "float32" else f" {self.dtype}")


def normal(*shape: int) -> Operand:
    return Operand(shape, lambda random, size: random.standard_normal(size))


def uniform(low: float, high: float, *shape: int) -> Operand:
    return Operand(shape, lambda random, size: random.uniform(low, high, size))


def below(limit: int, *shape: int) -> Operand:
    return Operand(shape, lambda random, size: random.integers(0, limit, size), "int64")


def distinct(limit: int, *shape: int) -> Operand:
    """Indices, of which no two along the last axis are equal."""

    def draw(random: np.random.Generator, size: tuple[int, ...]) -> Any:
        return random.random((*size[:-1], limit)).argsort()[..., : size[-1]]

    return Operand(shape, draw, "int64")


def weight(*shape: int) -> Operand:
    scale = np.prod(shape[1:]) ** -0.5
    return Operand(shape, lambda random, size: random.normal(0, scale, size), is_constant=True)


def constant(values: Any) -> Operand:
    """Python's floats become f32."""
    array = np.asarray(values)
    is_plain = array.dtype == np.float64 and not isinstance(values, np.ndarray | np.generic)
    dtype = "float32" if is_plain else array.dtype.name
    return Operand(array.shape, lambda *_: array, dtype, is_constant=True)


@dataclass(frozen=True)
class Case:
    text: str
    """One call, or nodes in ONNX's syntax, of which the last gives the outputs."""
    operands: Mapping[str, Operand]
    opset: int = OPSET

    @property
    def nodes(self) -> str:
        return self.text if re.match(r"[\w, ]+ = ", self.text) else f"y = {self.text}"

    @property
    def name(self) -> str:
        calls = re.findall(r"= ([A-Z]\w*)(<[^>]*>)?", self.nodes)
        details = re.sub(r'[ "<>]', "", calls[0][1]) if len(calls) == 1 else ""
        sizes = (
            str(np.ravel(x.draw(np.random.default_rng(), x.shape)).tolist()).replace(" ", "")
            if x.is_constant and x.dtype == "int64" and np.prod(x.shape) <= 8
            else str(x)
            for x in self.operands.values()
        )
        kinds = "+".join(dict.fromkeys(kind for kind, _ in calls))
        return " ".join(filter(None, [kinds, details, ", ".join(filter(None, sizes))]))

    def write(self, path: Path) -> dict[str, Any]:
        """Saves the model, and returns inputs for it."""
        header = f'<ir_version: 10, opset_import: ["": {self.opset}]>'
        model = onnx.parser.parse_model(f"{header} graph () => () {{ {self.nodes} }}")
        graph, random, inputs = model.graph, np.random.default_rng(0), {}
        graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, graph.node[-1].output))
        for name, operand in self.operands.items():
            value = np.asarray(operand.draw(random, operand.shape)).astype(operand.dtype)
            if operand.is_constant:
                graph.initializer.append(onnx.numpy_helper.from_array(value, name))
                continue
            shape = [f"n{n}" if i in operand.open_axes else n for i, n in enumerate(value.shape)]
            element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
            inputs[name] = value
        onnx.save(model, path)
        return inputs


def case(text: str, opset: int = OPSET, **operands: Any) -> Case:
    """Any operand but an `Operand` is the values of a constant."""
    given = {name: x if isinstance(x, Operand) else constant(x) for name, x in operands.items()}
    return Case(text, given, opset)
