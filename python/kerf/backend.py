"""ONNX's backend interface: `prepare(model, device).run(inputs)`. It needs the `onnx` package.

Axes must be known when Kerf compiles, and shapes are better so. A model that has them as inputs is
compiled once for each of their values. Other inputs are always data, for the kernels to work on.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from kerf import _compiler, _native
from kerf._arrays import Array
from kerf._model import Model
from kerf._runtime import Error

_SHAPE_INPUTS = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Dropout": [2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "MaxUnpool": [2],
    "Pad": [1, 3],
    "Reshape": [1],
    "Resize": [2, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "Unsqueeze": [1],
    **{name: [1] for name in _native.operators() if name.startswith("Reduce")},
}
_TARGETS = {"CPU": "cpu", "CUDA": "cuda"}


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _shape_carriers(graph: Any) -> set[str]:
    """The values whose elements decide a shape or an axis."""
    names: set[str] = set()
    for node in reversed(list(_nodes(graph))):
        if names.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            names.update(node.input)
        positions = _SHAPE_INPUTS.get(node.op_type, ())
        names.update(name for i, name in enumerate(node.input) if i in positions)
    return names


def _array(value: Any) -> Array:
    return np.asarray(onnx.numpy_helper.to_array(value) if hasattr(value, "raw_data") else value)


class Prepared(base.BackendRep):  # type: ignore[misc]
    def __init__(self, model: Any, target: str) -> None:
        self._model, self._target = model, target
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [value for value in model.graph.input if value.name not in weights]
        self._compiled: dict[tuple[bytes, ...], Model] = {}
        # An input that a shape follows from may be data too, if it is more than a list.
        carriers = _shape_carriers(model.graph)
        self._fixed = [
            value.name
            for value in self._inputs
            if value.name in carriers and len(value.type.tensor_type.shape.dim) <= 1
        ]
        if not self._fixed:
            self._compile({})

    def _compile(self, constants: Mapping[str, Array]) -> Model:
        key = tuple(value.tobytes() for value in constants.values())
        if key not in self._compiled:
            self._compiled[key] = _compiler.compile(
                self._model, target=self._target, const=constants
            )
        return self._compiled[key]

    def run(self, inputs: Array | Sequence[Any] | Mapping[str, Any], **_: Any) -> Any:
        """Takes inputs by position or by name. The outputs are a tuple that names index too."""
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else inputs
            if len(values) != len(self._inputs):
                raise Error(f"got {len(values)} inputs, but wanted {len(self._inputs)}")
            inputs = {info.name: x for info, x in zip(self._inputs, values, strict=True)}
        given = {name: _array(value) for name, value in inputs.items()}
        model = self._compile({name: given.pop(name) for name in self._fixed if name in given})
        outputs = model.run(given)
        names = [info.name for info in model.outputs]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))


class Backend(base.Backend):  # type: ignore[misc]
    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **_: Any) -> Prepared:
        target = _TARGETS.get(device.removesuffix(":0"))
        if target is None:
            raise Error(f"device '{device}' is not supported; wanted CPU or CUDA")
        return Prepared(model, target)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        target = _TARGETS.get(device.removesuffix(":0"))
        return target == "cpu" or (target == "cuda" and _native.has_gpu())

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> Any:
        make = onnx.helper
        # A node may read one value twice, which the graph then takes once.
        arrays = dict(zip(filter(None, node.input), map(_array, inputs), strict=True))
        declared = [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [make.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = make.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))
        graph = make.make_graph([node], "node", declared, outputs)
        return cls.prepare(make.make_model(graph, opset_imports=[opset]), device).run(arrays)


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
supports_device, is_compatible = Backend.supports_device, Backend.is_compatible
