"""Kerf compiles ONNX models into self-contained native libraries, and runs them.

>>> model = kerf.compile("model.onnx", dims={"batch": 1})
>>> logits = model(image)
"""

import importlib
from types import ModuleType

from kerf._compiler import Options, TuningResult, compile, load, tune
from kerf._model import Model, TensorInfo
from kerf._runtime import Error

__all__ = ["Error", "Model", "Options", "TensorInfo", "TuningResult", "compile", "load", "tune"]


def __getattr__(name: str) -> ModuleType:
    """`kerf.backend` needs the onnx package, so it is imported when it is first used."""
    if name != "backend":
        raise AttributeError(f"module 'kerf' has no attribute '{name}'")
    return importlib.import_module("kerf.backend")
