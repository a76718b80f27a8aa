"""What the training examples share. Each runs one loop twice: in eager PyTorch, and compiled.

The digits are "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0), in the copy that scikit-learn ships.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

sys.path.append(str(Path(__file__).parents[1] / "tutorials"))  # For the tutorials' networks.

Compile = Callable[[Any], Any]
"""Takes a module or a function, such as an optimiser's `step`."""

WAYS: dict[str, Compile] = {
    "eager": lambda function: function,
    "kerf": partial(torch.compile, backend="kerf"),
}


def digits(side: int = 28) -> tuple[Any, Any]:
    """The 1,797 images, enlarged and in a fixed random order, and their labels."""
    data = load_digits()
    order = torch.randperm(len(data.target), generator=torch.Generator().manual_seed(0))
    images = torch.tensor(data.images, dtype=torch.float32)[order, None] / 8 - 0.6
    return functional.interpolate(images, side, mode="bilinear"), torch.tensor(data.target)[order]


class Network(nn.Sequential):  # type: ignore[misc]
    """Within DistributedDataParallel, TorchDynamo passes over a `forward` that is PyTorch's own."""

    def forward(self, x: Any) -> Any:
        return super().forward(x)


def small_convnet() -> Any:
    """For digits of 8 x 8. Each call gives the same weights."""
    torch.manual_seed(0)
    return Network(
        nn.Sequential(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        nn.Sequential(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Sequential(nn.Flatten(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)),
    )


def report(way: str, losses: Sequence[float]) -> None:
    print(f"{way}:", *(f"{loss:.5f}" for loss in losses), flush=True)
