"""Runs on arrays of any package, for a model and for a session."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kerf._arrays import Array, is_numpys_own, is_torch, to_numpy, to_torch
from kerf._outputs import Outputs
from kerf._runtime import Error

if TYPE_CHECKING:
    from kerf._runtime import Runs


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A symbolic extent is its name, or a formula of names."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    layout: str | None = None
    """Is "nhwc" for an image that is passed channels-last, as `shape` shows it."""

    def conform(self, value: object) -> Array:
        """`value` as the library needs it: a view, if its layout allows. No type is converted."""
        array = to_numpy(value, "input", self.name)
        if array.dtype.newbyteorder("=") != self.dtype or array.ndim != len(self.shape):
            found, wanted = (", ".join(map(str, shape)) for shape in (array.shape, self.shape))
            raise Error(
                f"input '{self.name}' is {array.dtype}[{found}], but must be {self.dtype}[{wanted}]"
            )
        if self.layout == "nhwc":
            array = self._channels_last(array, is_torch(value))
        array = np.require(array, self.dtype, ["C", "ALIGNED"])
        return array if is_numpys_own(self.dtype) else array.view(f"u{self.dtype.itemsize}")

    def _channels_last(self, array: Array, is_tensor: bool) -> Array:
        """PyTorch keeps an image's axes as NCHW, whatever their order in memory."""

        def fits(image: Array) -> bool:
            pairs = zip(image.shape, self.shape, strict=True)
            return all(isinstance(wanted, str) or found == wanted for found, wanted in pairs)

        moved = array.transpose(0, 2, 3, 1)
        is_marked = is_tensor and moved.flags.c_contiguous and not array.flags.c_contiguous
        return moved if fits(moved) and (is_marked or not fits(array)) else array


class Runnable:
    def __init__(
        self,
        runs: "Runs",
        inputs: list[TensorInfo],
        outputs: list[TensorInfo],
        former_names: dict[str, str],
    ) -> None:
        self._runs = runs
        self.inputs, self.outputs = inputs, outputs
        # Whether a plain array goes straight to the library.
        self._is_plain = all(not t.layout and is_numpys_own(t.dtype) for t in inputs + outputs)
        self._input_names = tuple(info.name for info in inputs)
        self._output_names = tuple(info.name for info in outputs)
        self._former_names = former_names

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the model on inputs by name, and returns its outputs by name."""
        outputs = self._run_by_name(inputs)
        return Outputs(outputs, self._former_names) if self._former_names else outputs

    def _run_by_name(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if self._is_plain:
            named = self._runs.run_by_name(inputs, self._input_names, self._output_names)
            if named is not None:
                return named
        if not isinstance(inputs, Mapping):
            raise Error(f"got a {type(inputs).__name__}, but wanted a dict of inputs by name")
        self._runs.check_input_names([k if isinstance(k, str) else repr(k) for k in inputs])
        outputs = self._convert_and_run(tuple(inputs[name] for name in self._input_names))
        return dict(zip(self._output_names, outputs, strict=True))

    def __call__(self, *inputs: Any) -> Any:
        """Runs the model on inputs by position. Returns one array, or a tuple of them."""
        outputs = self._runs.run(inputs) if self._is_plain else None
        if outputs is None:
            outputs = self._convert_and_run(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _convert_and_run(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(inputs) != len(self.inputs):
            names = ", ".join(self._input_names)
            raise Error(f"got {len(inputs)} inputs, but the model has {len(self.inputs)}: {names}")
        outputs = self._runs.run(tuple(map(TensorInfo.conform, self.inputs, inputs)))
        assert outputs is not None, "conformed inputs are always taken"
        if not self._is_plain:
            outputs = tuple(y.view(t.dtype) for y, t in zip(outputs, self.outputs, strict=True))
        for tensor in filter(is_torch, inputs):
            return tuple(to_torch(y, tensor.device) for y in outputs)
        return outputs

    def _signature(self) -> str:
        return f"({', '.join(self._input_names)}) -> ({', '.join(self._output_names)})"
