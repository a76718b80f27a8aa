"""How far a result may be from the reference's, in the GPU check and in the simulator's tests."""

from typing import Any

import torch

# About three times what rounding adds up to in ResNet-50, which is the worst of the models. A layer
# that gives zeros is beyond them in every precision, as test_cuda_check.py shows.
TOLERANCES = {"f32": 1e-4, "tf32": 2**-7, "f16": 2**-7, "bf16": 2**-4}


def error_of(actual: Any, expected: Any) -> float:
    """The relative L2 error of the worst sample, or infinity if there is a NaN.

    A share of the largest element would hide errors in the small ones, and one norm over a batch
    would hide a wrong sample among right ones.
    """
    actual, expected = (torch.as_tensor(x).double() for x in (actual, expected))
    if actual.shape != expected.shape:
        return float("inf")
    errors = (actual - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)
    return float(errors.nan_to_num(torch.inf).max())
