"""A compiled model, loaded into this process."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from kerf._runtime import Error, Library

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A symbolic extent is its name, or a formula of names."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def conform(self, value: npt.ArrayLike) -> Array:
        """`value`, laid out as the library needs it. Its type is never converted."""
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise Error(f"input '{self.name}' is not an array: {error}") from error
        if array.dtype.newbyteorder("=") != self.dtype or array.ndim != len(self.shape):
            found, wanted = (", ".join(map(str, shape)) for shape in (array.shape, self.shape))
            raise Error(
                f"input '{self.name}' is {array.dtype}[{found}], but must be {self.dtype}[{wanted}]"
            )
        array = np.require(array, self.dtype, ["C", "ALIGNED"])
        return array.view(np.uint16) if self.dtype.name == "bfloat16" else array


def _dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error("a bfloat16 input or output needs the ml_dtypes package") from error
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _infos(tensors: list[dict[str, Any]]) -> list[TensorInfo]:
    return [TensorInfo(t["name"], _dtype(t["dtype"]), tuple(t["shape"])) for t in tensors]


class Model:
    """Made by `kerf.compile` and `kerf.load`. Several threads may call one model at once.

    Attributes:
        inputs, outputs: In the model's order.
        description: What `kerf inspect --json` shows: kernels, schedules and memory.
        threads: How many a run uses.
    """

    def __init__(self, library: Library) -> None:
        self._library = library
        self.description: dict[str, Any] = json.loads(library.description)
        self.inputs = _infos(self.description["inputs"])
        self.outputs = _infos(self.description["outputs"])
        self.threads = library.threads
        self._has_bfloat16 = any(t.dtype.name == "bfloat16" for t in self.inputs + self.outputs)
        self._input_names = tuple(info.name for info in self.inputs)
        self._output_names = tuple(info.name for info in self.outputs)

    def run(self, inputs: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
        """Runs the model on inputs by name, and returns its outputs by name."""
        if not self._has_bfloat16:
            named = self._library.run_by_name(inputs, self._input_names, self._output_names)
            if named is not None:
                return named
        if not isinstance(inputs, Mapping):
            raise Error(f"got a {type(inputs).__name__}, but wanted a dict of inputs by name")
        self._library.check_input_names([k if isinstance(k, str) else repr(k) for k in inputs])
        outputs = self._convert_and_run(tuple(inputs[name] for name in self._input_names))
        return dict(zip(self._output_names, outputs, strict=True))

    def __call__(self, *inputs: npt.ArrayLike) -> Any:
        """Runs the model on inputs by position. Returns one array, or a tuple of them."""
        outputs = None if self._has_bfloat16 else self._library.run(inputs)
        if outputs is None:
            outputs = self._convert_and_run(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _convert_and_run(self, inputs: tuple[npt.ArrayLike, ...]) -> tuple[Array, ...]:
        if len(inputs) != len(self.inputs):
            names = ", ".join(self._input_names)
            raise Error(f"got {len(inputs)} inputs, but the model has {len(self.inputs)}: {names}")
        outputs = self._library.run(tuple(map(TensorInfo.conform, self.inputs, inputs)))
        assert outputs is not None, "conformed inputs are always taken"
        return tuple(y.view(info.dtype) for y, info in zip(outputs, self.outputs, strict=True))

    def __repr__(self) -> str:
        return f"<kerf.Model ({', '.join(self._input_names)}) -> ({', '.join(self._output_names)})>"
