"""Which device a graph of `torch.compile` is compiled for."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


def device_of(graph: Any, trains: bool, target: str | None) -> Any:
    """`graph` is TorchDynamo's. Kerf trains only on a CPU."""
    values = pytree.tree_leaves([node.meta.get("example_value") for node in graph.graph.nodes])
    has_gpu = any(isinstance(x, torch.Tensor) and x.device == GPU for x in values)
    return GPU if has_gpu and not trains and target in (None, "cuda") else CPU


def stream_of(device: Any) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


def obstacle(device: Any, tensors: list[Any], results: list[Any]) -> str | None:
    """A library for the GPU also reads the host's memory, as PyTorch's scalars are there."""
    if all(x.device in (CPU, device) for x in tensors) and all(y.device == device for y in results):
        return None
    if device == CPU:
        return "its tensors are not all on the CPU, and on a GPU Kerf takes only inference"
    return f"its tensors are not all on {device}"
