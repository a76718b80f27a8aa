"""One step of training, by each engine and in each of its forms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from training_set import Task, loss_of

Step = Callable[[], float]


@dataclass(frozen=True)
class Variant:
    engine: str
    is_channels_last: bool = False
    compiles_optimizer: bool = False
    """Or else it takes PyTorch's fused one."""


KERF = Variant("Kerf", compiles_optimizer=True)
VARIANTS = {
    "Kerf": KERF,
    "eager": Variant("eager"),
    "eager, channels-last": Variant("eager", is_channels_last=True),
    "Inductor": Variant("Inductor", compiles_optimizer=True),
    "Inductor, fused optimiser": Variant("Inductor"),
    "Inductor, channels-last": Variant("Inductor", is_channels_last=True),
}
_COMPILERS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda function: function,
    "Inductor": torch.compile,
    "Kerf": partial(torch.compile, backend="kerf", options={"no_db": True}),
}


class Traced(torch.nn.Module):  # type: ignore[misc]
    """Within DDP, TorchDynamo passes over a `forward` that is PyTorch's own."""

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *inputs: Any) -> Any:
        return self.inner(*inputs)


def variants_for(task: Task) -> dict[str, Variant]:
    has_images = task.examples()[0][0].dim() == 4
    return {name: v for name, v in VARIANTS.items() if has_images or not v.is_channels_last}


def step_of(task: Task, variant: Variant, in_bf16: bool = False) -> Step:
    """It is under DDP if there is a process group. The loss is not compiled."""
    module, (inputs, labels) = task.module(), task.examples()
    if variant.is_channels_last:
        module = module.to(memory_format=torch.channels_last)
        inputs = tuple(x.to(memory_format=torch.channels_last) for x in inputs)
    if torch.distributed.is_initialized():
        module = DistributedDataParallel(Traced(module))
    compile = _COMPILERS[variant.engine]
    optimizer = task.make_optimizer(module.parameters(), fused=not variant.compiles_optimizer)
    forward = compile(module)
    update = compile(optimizer.step) if variant.compiles_optimizer else optimizer.step

    def step() -> float:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            loss = loss_of(forward(*inputs), labels)
        loss.backward()
        update()
        return float(loss.detach())

    return step
