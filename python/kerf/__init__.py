"""Kerf compiles ONNX models into self-contained native libraries, and runs them.

>>> model = kerf.compile("model.onnx", dims={"batch": 1})
>>> logits = model(image)
"""

from kerf._compiler import TuningResult, compile, load, tune
from kerf._model import Model, TensorInfo
from kerf._native import Error

__all__ = ["Error", "Model", "TensorInfo", "TuningResult", "compile", "load", "tune"]
