"""Kerf compiles ONNX models and PyTorch modules into native libraries, and runs them.

>>> model = kerf.compile("model.onnx", dims={"batch": 1})
>>> logits = model(image)
"""

import importlib
from types import ModuleType

from kerf._compiler import compile, load
from kerf._device import DeviceArray
from kerf._model import Model
from kerf._options import Options
from kerf._runnable import TensorInfo
from kerf._runtime import Error
from kerf._session import Session
from kerf._tuner import Trial, TuningResult, kernel_ids, tune

__all__ = [
    "DeviceArray",
    "Error",
    "Model",
    "Options",
    "Session",
    "TensorInfo",
    "Trial",
    "TuningResult",
    "compile",
    "kernel_ids",
    "load",
    "tune",
]


def __getattr__(name: str) -> ModuleType:
    """`kerf.backend` needs onnx and `kerf.fleet` Ray, so each is imported on first use."""
    if name not in ("backend", "fleet"):
        raise AttributeError(f"module 'kerf' has no attribute '{name}'")
    return importlib.import_module(f"kerf.{name}")
