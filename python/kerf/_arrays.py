"""Views other packages' arrays as NumPy's, and NumPy's as PyTorch's."""

import sys
from typing import Any

import numpy as np
import numpy.typing as npt

from kerf._runtime import Error, bfloat16_bits

Array = npt.NDArray[Any]


def dtype_named(name: str) -> np.dtype[Any]:
    if name in np.sctypeDict and is_numpys_own(np.dtype(name)):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error(f"a {name} array needs the ml_dtypes package") from error
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def is_numpys_own(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "numpy"


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _passes_as_bits(name: str) -> bool:
    """Whether PyTorch and ml_dtypes both have this type, which PyTorch will not convert."""
    return name == "bfloat16" or name.startswith("float8_")


def _from_torch(tensor: Any) -> Array:
    if _passes_as_bits(name := str(tensor.dtype).removeprefix("torch.")):
        bits = getattr(sys.modules["torch"], f"uint{8 * tensor.itemsize}")
        return _from_torch(tensor.detach().view(bits)).view(dtype_named(name))
    return np.asarray(tensor.numpy(force=True))


def _from_dlpack(value: Any) -> Array:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):  # NumPy refuses bfloat16, and its versions differ in how.
        bits = bfloat16_bits(value.__dlpack__())
        if bits is None:
            raise
        return bits.view(dtype_named("bfloat16"))


def to_numpy(value: Any, role: str, name: str) -> Array:
    """A view, if `value` is in host memory. Its `role`, such as "input", is for the error."""
    try:
        if is_torch(value):
            return _from_torch(value)
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return _from_dlpack(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{role} '{name}' is not an array: {error}") from error


def to_torch(array: Array, device: object) -> Any:
    torch = sys.modules["torch"]
    if is_numpys_own(array.dtype):
        return torch.from_numpy(array).to(device)
    if not _passes_as_bits(name := array.dtype.name):
        raise Error(f"an output is {name}, which PyTorch cannot hold; give the inputs as NumPy's")
    return to_torch(array.view(f"u{array.itemsize}"), device).view(getattr(torch, name))
