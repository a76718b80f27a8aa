"""The CUDA driver and a compiled library's C API, through ctypes."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any


class Gpu:
    """Device 0, with its primary context current."""

    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        name = ctypes.create_string_buffer(128)
        self.call("cuInit", 0)
        self.call("cuDeviceGetName", name, len(name), 0)
        self.name = name.value.decode()
        # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        self.is_hopper = self.create("cuDeviceGetAttribute", 75, 0).value == 9
        self.is_simulated = self.name == "Kerf simulator"
        self.call("cuCtxPushCurrent_v2", self.create("cuDevicePrimaryCtxRetain", 0))
        self.stream = self.create("cuStreamCreate", 0)
        self.events = [self.create("cuEventCreate", 0) for _ in range(2)]

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self.driver, function)(*arguments):
            raise RuntimeError(f"{function} failed with status {status}")

    def create(self, function: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle

    def allocate(self, size: int) -> int:
        return self.create("cuMemAlloc_v2", c_size_t(size)).value or 0

    def copy(self, to: int, source: int, size: int) -> None:
        self.call("cuMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(size), self.stream)
        self.call("cuStreamSynchronize", self.stream)

    def milliseconds(self, enqueue: Callable[[], object], runs: int) -> float:
        """The time of one of `runs` in a row. One more before them keeps the device busy."""
        elapsed = ctypes.c_float()
        enqueue()
        self.call("cuEventRecord", self.events[0], self.stream)
        for _ in range(runs):
            enqueue()
        self.call("cuEventRecord", self.events[1], self.stream)
        self.call("cuEventSynchronize", self.events[1])
        self.call("cuEventElapsedTime", byref(elapsed), *self.events)
        return elapsed.value / runs


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * 16),
    )

    @staticmethod
    def at(address: int, size: int, dtype: str, shape: Sequence[int]) -> "Tensor":
        code = {"float32": 1, "int64": 7, "float16": 10}[dtype]
        return Tensor(address, size, code, len(shape), (c_int64 * 16)(*shape))


class Library:
    """A model with one context. A status other than 0 raises a RuntimeError."""

    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path))
        self.model, self.context = c_void_p(), c_void_p()
        self.error = ctypes.create_string_buffer(512)
        try:
            self.call("kerf_open", 1, None, byref(self.model))
            self.call("kerf_context_open", self.model, byref(self.context))
        except RuntimeError:
            self.close()
            raise

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self.functions, function)(*arguments, self.error):
            raise RuntimeError(f"status {status}: {self.error.value.decode()}")

    @staticmethod
    def arguments(inputs: Sequence[Tensor], output: Tensor) -> tuple[Any, ...]:
        return (Tensor * len(inputs))(*inputs), c_size_t(len(inputs)), byref(output), c_size_t(1)

    def run(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        self.call("kerf_run", self.context, *self.arguments(inputs, output))

    def enqueuer(
        self, stream: c_void_p, inputs: Sequence[Tensor], output: Tensor
    ) -> Callable[[], None]:
        """Its arguments are made once, as that takes longer than a small model's run."""
        arguments = self.arguments(inputs, output)
        return lambda: self.call("kerf_enqueue", self.context, stream, *arguments)

    def wait(self) -> None:
        self.call("kerf_wait", self.context)

    def close(self) -> None:
        self.functions.kerf_context_close(self.context)
        self.functions.kerf_close(self.model)
