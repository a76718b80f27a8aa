"""Runs a CUDA library on tensors that are on its GPU, with no copy, on the caller's stream."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kerf import _runtime
from kerf._arrays import is_torch
from kerf._runtime import Error

if TYPE_CHECKING:
    from kerf._runnable import TensorInfo

# As DLPack names them: the first GPU, the legacy default stream, and each kind of element.
GPU, _DEFAULT_STREAM = (2, 0), 1
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}

Addressed = tuple[int, int, tuple[int, ...]]
"""A tensor's address, its bytes and its shape."""


def _dlpack_type(dtype: np.dtype[Any]) -> tuple[int, int]:
    """A type that DLPack lacks passes as its bits."""
    return _CODES.get(dtype.name.rstrip("0123456789"), _CODES["uint"]), 8 * dtype.itemsize


class DeviceArray:
    """An output on the GPU. The `from_dlpack` of PyTorch, CuPy or JAX takes it with no copy."""

    __module__ = "kerf"

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any], stream: int) -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self._memory = _runtime.DeviceMemory(math.prod(shape) * dtype.itemsize)
        self._stream = stream

    def data_ptr(self) -> int:
        return self._memory.address

    def __dlpack_device__(self) -> tuple[int, int]:
        return GPU

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, GPU):
            raise BufferError("a kerf.DeviceArray is only lent where it is, on the GPU")
        if stream not in (-1, self._stream):
            _runtime.finish_stream(self._stream)
        return self._memory.to_dlpack(self.shape, *_dlpack_type(self.dtype))

    def __repr__(self) -> str:
        return f"<kerf.DeviceArray {self.dtype}{list(self.shape)}>"


def is_on_gpu(value: Any) -> bool:
    if is_torch(value):
        return bool(value.is_cuda and value.device.index == 0)
    return hasattr(value, "__dlpack_device__") and tuple(value.__dlpack_device__()) == GPU


def current_stream(example: Any) -> int:
    """Of the package that `example` is from."""
    if is_torch(example):
        return int(sys.modules["torch"].cuda.current_stream(example.device).cuda_stream)
    if type(example).__module__.partition(".")[0] == "cupy":
        return int(sys.modules["cupy"].cuda.get_current_stream().ptr)
    return example._stream if isinstance(example, DeviceArray) else 0


def _borrow_torch(info: "TensorInfo", tensor: Any) -> tuple[Addressed, object]:
    info.check(str(tensor.dtype).removeprefix("torch."), tensor.shape)
    if info.layout == "nhwc":
        moved = tensor.permute(0, 2, 3, 1)
        is_marked = moved.is_contiguous() and not tensor.is_contiguous()
        tensor = moved if info.is_channels_first(tensor.shape, is_marked) else tensor
    tensor = tensor.detach().resolve_neg().contiguous()
    return (tensor.data_ptr(), tensor.nbytes, tuple(tensor.shape)), tensor


def _borrow_dlpack(info: "TensorInfo", value: Any, stream: int) -> tuple[Addressed, object]:
    try:
        tensor = _runtime.DeviceTensor(value.__dlpack__(stream=stream))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"input '{info.name}' is not an array: {error}") from error
    address, shape, strides, code, bits = tensor.describe()
    kind = next((name for name, known in _CODES.items() if known == code), f"code{code}:")
    is_right = (code, bits) == _dlpack_type(info.dtype)
    info.check(info.dtype.name if is_right else f"{kind}{bits}", shape)
    if math.prod(shape) > 0 and any(
        extent > 1 and stride != math.prod(shape[axis + 1 :])
        for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True))
    ):
        raise Error(f"input '{info.name}' is on the GPU, so must be contiguous in row-major order")
    return (address, math.prod(shape) * info.dtype.itemsize, tuple(shape)), tensor


def _borrow(info: "TensorInfo", value: Any, stream: int) -> tuple[Addressed, object]:
    """Also gives what keeps the memory alive."""
    if not is_on_gpu(value):
        array = info.conform(value)
        return (array.ctypes.data, array.nbytes, array.shape), array
    return _borrow_torch(info, value) if is_torch(value) else _borrow_dlpack(info, value, stream)


def may_fail_late(description: dict[str, Any]) -> bool:
    """Whether a run must be waited for, as only then can it report a bad index."""
    return bool(description.get("checks_indices", True))


def run(
    runs: "_runtime.Runs",
    ports: tuple[list["TensorInfo"], list["TensorInfo"]],
    inputs: tuple[Any, ...],
    stream: int | None,
    must_wait: bool,
) -> tuple[Any, ...]:
    """Some of `inputs` are on the GPU. `ports` are the library's inputs and outputs."""
    example = next(filter(is_on_gpu, inputs))
    # The run may outlast this call only if the inputs are sure to: PyTorch frees a GPU's memory in
    # the stream's order, and a caller who names the stream knows how long to keep them.
    is_safe = all(map(is_on_gpu, inputs)) and (stream is not None or all(map(is_torch, inputs)))
    own_stream = current_stream(example) or _DEFAULT_STREAM
    chosen = own_stream if stream is None else stream or _DEFAULT_STREAM
    borrowed = [_borrow(info, x, chosen) for info, x in zip(ports[0], inputs, strict=True)]
    if chosen != own_stream and any(map(is_torch, inputs)):
        raise Error("PyTorch's tensors run on its current stream; use torch.cuda.stream to set it")
    outputs: list[Any] = [None] * len(ports[1])

    def allocate(position: int, shape: list[int]) -> int:
        dtype = ports[1][position].dtype
        outputs[position] = (
            example.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
            if is_torch(example)
            else DeviceArray(shape, dtype, chosen)
        )
        return int(outputs[position].data_ptr())

    runs.run_on_stream([x for x, _ in borrowed], allocate, chosen, must_wait or not is_safe)
    return tuple(outputs)
