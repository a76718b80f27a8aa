"""A compiled model, loaded into this process."""

import copy
import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kerf import _runtime
from kerf._arrays import Array, dtype_named, is_torch, to_numpy, to_torch
from kerf._outputs import Outputs, former_names_in
from kerf._runtime import Error

if TYPE_CHECKING:
    from kerf._torch.module import Call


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
        return array.view(np.uint16) if self.dtype.name == "bfloat16" else array

    def _channels_last(self, array: Array, is_tensor: bool) -> Array:
        """PyTorch keeps an image's axes as NCHW, whatever their order in memory."""

        def fits(image: Array) -> bool:
            pairs = zip(image.shape, self.shape, strict=True)
            return all(isinstance(wanted, str) or found == wanted for found, wanted in pairs)

        moved = array.transpose(0, 2, 3, 1)
        is_marked = is_tensor and moved.flags.c_contiguous and not array.flags.c_contiguous
        return moved if fits(moved) and (is_marked or not fits(array)) else array


def _infos(tensors: list[dict[str, Any]]) -> list[TensorInfo]:
    return [
        TensorInfo(t["name"], dtype_named(t["dtype"]), tuple(t["shape"]), t.get("layout"))
        for t in tensors
    ]


def _unpickle(contents: bytes, threads: int) -> "Model":
    """Stored pickles name this function, so it keeps its name and its arguments."""
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(contents)
        file.flush()
        return Model(file.name, threads)


class Model:
    """Made by `kerf.compile` and `kerf.load`. Several threads may call one model at once.

    An input is a NumPy array, a PyTorch tensor, or any other in host memory that has DLPack. The
    outputs are PyTorch's if any input is, and else NumPy's.

    A pickle holds the whole library. A copy shares the loaded one, which never changes.

    Attributes:
        inputs, outputs: In the model's order.
        description: What `kerf inspect --json` shows: kernels, schedules and memory.
        threads: How many a run uses.
        architecture: The one of the library's that it chose for this machine, such as "x86-64-v3".
            None for a library of the first release.
    """

    def __init__(self, path: str, threads: int) -> None:
        self._library = library = _runtime.load(path, threads)
        self._wanted_threads = threads
        self.description: dict[str, Any] = json.loads(library.description)
        self.inputs = _infos(self.description["inputs"])
        self.outputs = _infos(self.description["outputs"])
        self.threads = library.threads
        self.architecture: str | None = self.description.get("architecture")
        # Whether a plain array goes straight to the library.
        self._is_plain = not any(
            t.layout or t.dtype.name == "bfloat16" for t in self.inputs + self.outputs
        )
        self._input_names = tuple(info.name for info in self.inputs)
        self._output_names = tuple(info.name for info in self.outputs)
        self._former_names = former_names_in(self.description)
        self._call: Call | None = None

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the model on inputs by name, and returns its outputs by name."""
        outputs = self._run_by_name(inputs)
        return Outputs(outputs, self._former_names) if self._former_names else outputs

    def as_module(self) -> Any:
        """A `torch.nn.Module` that takes and gives what the module that was compiled does."""
        from kerf._torch.module import CompiledModule

        return CompiledModule(self, self._call)

    def _run_by_name(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if self._is_plain:
            named = self._library.run_by_name(inputs, self._input_names, self._output_names)
            if named is not None:
                return named
        if not isinstance(inputs, Mapping):
            raise Error(f"got a {type(inputs).__name__}, but wanted a dict of inputs by name")
        self._library.check_input_names([k if isinstance(k, str) else repr(k) for k in inputs])
        outputs = self._convert_and_run(tuple(inputs[name] for name in self._input_names))
        return dict(zip(self._output_names, outputs, strict=True))

    def __call__(self, *inputs: Any) -> Any:
        """Runs the model on inputs by position. Returns one array, or a tuple of them."""
        outputs = self._library.run(inputs) if self._is_plain else None
        if outputs is None:
            outputs = self._convert_and_run(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _convert_and_run(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(inputs) != len(self.inputs):
            names = ", ".join(self._input_names)
            raise Error(f"got {len(inputs)} inputs, but the model has {len(self.inputs)}: {names}")
        outputs = self._library.run(tuple(map(TensorInfo.conform, self.inputs, inputs)))
        assert outputs is not None, "conformed inputs are always taken"
        if not self._is_plain:
            outputs = tuple(y.view(t.dtype) for y, t in zip(outputs, self.outputs, strict=True))
        for tensor in filter(is_torch, inputs):
            return tuple(to_torch(y, tensor.device) for y in outputs)
        return outputs

    def __reduce__(self) -> tuple[Callable[[bytes, int], "Model"], tuple[bytes, int]]:
        return _unpickle, (self._library.contents(), self._wanted_threads)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        memo[id(self._library)] = self._library
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __repr__(self) -> str:
        return f"<kerf.Model ({', '.join(self._input_names)}) -> ({', '.join(self._output_names)})>"
