"""Runs on arrays of any package, for a model and for a session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kerf import _device
from kerf._arrays import Array, is_numpys_own, is_torch, to_numpy, to_torch
from kerf._outputs import Outputs, former_names_in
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
        self.check(str(array.dtype.newbyteorder("=")), array.shape)
        if self.layout == "nhwc":
            moved = array.transpose(0, 2, 3, 1)
            is_marked = (
                is_torch(value) and moved.flags.c_contiguous and not array.flags.c_contiguous
            )
            array = moved if self.is_channels_first(array.shape, is_marked) else array
        array = np.require(array, self.dtype, ["C", "ALIGNED"])
        return array if is_numpys_own(self.dtype) else array.view(f"u{self.dtype.itemsize}")

    def check(self, dtype: str, shape: Sequence[int]) -> None:
        """Refuses an input of another type or rank."""
        if dtype != self.dtype.name or len(shape) != len(self.shape):
            found, wanted = (", ".join(map(str, each)) for each in (shape, self.shape))
            raise Error(
                f"input '{self.name}' is {dtype}[{found}], but must be {self.dtype}[{wanted}]"
            )

    def is_channels_first(self, shape: Sequence[int], is_marked: bool) -> bool:
        """PyTorch keeps an image's axes as NCHW, even if it `is_marked` as channels-last."""

        def fits(extents: Sequence[int]) -> bool:
            pairs = zip(extents, self.shape, strict=True)
            return all(isinstance(wanted, str) or found == wanted for found, wanted in pairs)

        return fits([shape[0], *shape[2:], shape[1]]) and (is_marked or not fits(shape))


class Runnable:
    def __init__(
        self,
        runs: "Runs",
        inputs: list[TensorInfo],
        outputs: list[TensorInfo],
        description: dict[str, Any],
    ) -> None:
        self._runs = runs
        self.inputs, self.outputs = inputs, outputs
        # Whether a plain array goes straight to the library.
        self._is_plain = all(not t.layout and is_numpys_own(t.dtype) for t in inputs + outputs)
        self._input_names = tuple(info.name for info in inputs)
        self._output_names = tuple(info.name for info in outputs)
        self._former_names = former_names_in(description)
        self._is_for_gpu = description["target"].get("kind") == "cuda"
        self._must_wait = _device.may_fail_late(description)

    def run(self, inputs: Mapping[str, Any], *, stream: int | None = None) -> dict[str, Any]:
        """Runs the model on inputs by name, and returns its outputs by name."""
        outputs = self._run_by_name(inputs, stream)
        return Outputs(outputs, self._former_names) if self._former_names else outputs

    def _run_by_name(self, inputs: Mapping[str, Any], stream: int | None) -> dict[str, Any]:
        if self._is_plain:
            named = self._runs.run_by_name(inputs, self._input_names, self._output_names)
            if named is not None:
                return named
        if not isinstance(inputs, Mapping):
            raise Error(f"got a {type(inputs).__name__}, but wanted a dict of inputs by name")
        self._runs.check_input_names([k if isinstance(k, str) else repr(k) for k in inputs])
        outputs = self._convert_and_run(tuple(inputs[name] for name in self._input_names), stream)
        return dict(zip(self._output_names, outputs, strict=True))

    def __call__(self, *inputs: Any, stream: int | None = None) -> Any:
        """Runs the model on inputs by position. Returns one array, or a tuple of them."""
        outputs = self._runs.run(inputs) if self._is_plain else None
        if outputs is None:
            outputs = self._convert_and_run(inputs, stream)
        return outputs[0] if len(outputs) == 1 else outputs

    def _convert_and_run(self, inputs: tuple[Any, ...], stream: int | None) -> tuple[Any, ...]:
        if len(inputs) != len(self.inputs):
            names = ", ".join(self._input_names)
            raise Error(f"got {len(inputs)} inputs, but the model has {len(self.inputs)}: {names}")
        if self._is_for_gpu and any(map(_device.is_on_gpu, inputs)):
            ports = (self.inputs, self.outputs)
            return _device.run(self._runs, ports, inputs, stream, self._must_wait)
        outputs = self._runs.run(tuple(map(TensorInfo.conform, self.inputs, inputs)))
        assert outputs is not None, "conformed inputs are always taken"
        if not self._is_plain:
            outputs = tuple(y.view(t.dtype) for y, t in zip(outputs, self.outputs, strict=True))
        tensor = next(filter(is_torch, inputs), None)
        return outputs if tensor is None else tuple(to_torch(y, tensor.device) for y in outputs)

    def _signature(self) -> str:
        return f"({', '.join(self._input_names)}) -> ({', '.join(self._output_names)})"
