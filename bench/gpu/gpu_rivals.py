"""PyTorch at its best on a GPU: f16, folded norms, channels_last, and one CUDA graph."""

import copy
from typing import Any

import torch
from torch import nn

from gpu_driver import Gpu
from gpu_models import Inputs

RIVALS = ("PyTorch", "torch.compile")
WARM_UP_RUNS = 3  # In which cuDNN and Inductor choose their kernels.


def fold_norms(module: Any) -> None:
    for layer in list(module.modules()):
        if isinstance(layer, nn.Sequential) and isinstance(layer[-1], nn.BatchNorm2d):
            layer[0], layer[1] = nn.utils.fuse_conv_bn_eval(*layer), nn.Identity()


class Rival:
    """One of `RIVALS`, on the stream of `gpu`. In place of the simulator, it takes the CPU."""

    def __init__(self, name: str, gpu: Gpu, module: Any, inputs: Inputs) -> None:
        device = "cpu" if gpu.is_simulated else "cuda"
        module = copy.deepcopy(module)
        fold_norms(module)
        module = module.to(device, torch.half, memory_format=torch.channels_last)
        if name == "torch.compile":
            # Inductor's code for a CPU would take long to compile, and show nothing.
            module = torch.compile(module, backend="eager" if gpu.is_simulated else "inductor")
        given = [x.to(device, torch.half if x.is_floating_point() else None) for x in inputs]
        if any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
            given = [x.to(memory_format=torch.channels_last) for x in given]
        self.memory = module, given  # The graph has their addresses.
        if gpu.is_simulated:
            self.output = module(*given)
            return
        torch.backends.cudnn.benchmark = True
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.ExternalStream(gpu.stream.value))
        for _ in range(WARM_UP_RUNS):
            module(*given)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.output = module(*given)
        self.enqueue()

    def enqueue(self) -> None:
        self.graph.replay()
