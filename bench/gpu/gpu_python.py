"""Checks of Kerf's Python package on PyTorch's CUDA tensors. Each gives an output to be judged.

The simulator's memory is no use to PyTorch, so there they take tensors on the CPU.
"""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from gpu_models import Inputs


@contextmanager
def arriving_late(inputs: Inputs, device: str) -> Iterator[list[Any]]:
    """Copies that a side stream fills after a delay, so that a run on another stream gets zeros."""
    if device == "cpu":
        yield list(inputs)
        return
    ready = [x.to(device) for x in inputs]
    late = [torch.zeros_like(x) for x in ready]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        yield [to.copy_(x) for to, x in zip(late, ready, strict=True)]


class Foreign:
    """Hides that a tensor is PyTorch's, so that it passes by DLPack."""

    def __init__(self, tensor: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def outputs(library: Path, module: Any, inputs: Inputs, device: str) -> Iterator[tuple[str, Any]]:
    import kerf
    from kerf._torch.graph import FallbackWarning

    model = kerf.load(library)
    compiled = torch.compile(copy.deepcopy(module).to(device), backend="kerf", fullgraph=True)
    calls = {
        "PyTorch's tensors": model,
        "DLPack": lambda *given: torch.from_dlpack(model(*map(Foreign, given))),
        "torch.compile": compiled,
    }
    for name, call in calls.items():
        with warnings.catch_warnings():
            warnings.simplefilter("error", FallbackWarning)
            call(*(x.to(device) for x in inputs))  # The first call outlasts any delay.
        with arriving_late(inputs, device) as given:
            output = call(*given)
            if output.device.type != device:
                raise RuntimeError(f"{name} gave a tensor on {output.device}")
            on_host = output.cpu()
        yield name, on_host
