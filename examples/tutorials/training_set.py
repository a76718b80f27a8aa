"""The networks whose training step is tested and timed, each with a batch and an optimiser."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn import functional

import networks_large as large
import networks_small as small

Module: Any = nn.Module  # The type checker does not look into PyTorch.


class SpelledNameClassifier(Module):  # type: ignore[misc]
    """The char-RNN, with its loop over the letters written out."""

    def __init__(self) -> None:
        super().__init__()
        self.cell = small.NameClassifierCell()

    def forward(self, name: Any) -> Any:
        state = name.new_zeros(name.shape[1], 128)
        for letter in name:
            guess, state = self.cell(letter, state)
        return guess


def resnet18_cifar() -> Any:
    network = torchvision.models.resnet18(num_classes=10)
    network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return network


def small_bert(**sizes: Any) -> Any:
    widths = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
    return large.Bert(**{"num_hidden_layers": 4, **widths, **sizes})


def sentences(batch: int, length: int = 128, words: int = 30522) -> tuple[Any, ...]:
    is_used = torch.arange(length) < torch.linspace(length, length / 2, batch)[:, None]
    return torch.randint(words, is_used.shape), is_used.long(), torch.randint(2, is_used.shape)


def noise(*shape: int) -> Callable[[int], tuple[Any, ...]]:
    return lambda batch: (torch.randn(batch, *shape),)


def names(batch: int) -> tuple[Any, ...]:
    return (functional.one_hot(torch.randint(57, (12, batch)), 57).float(),)


MOMENTUM = partial(torch.optim.SGD, lr=0.01, momentum=0.9)


@dataclass(frozen=True)
class Task:
    name: str
    make_module: Callable[[], Any]
    make_inputs: Callable[[int], tuple[Any, ...]]
    batch: int
    classes: int
    make_optimizer: Callable[..., Any] = MOMENTUM

    def module(self) -> Any:
        torch.manual_seed(0)
        return self.make_module().train()

    def examples(self, batch: int | None = None) -> tuple[tuple[Any, ...], Any]:
        """The inputs, and their labels."""
        torch.manual_seed(1)
        batch = batch or self.batch
        return self.make_inputs(batch), torch.randint(self.classes, (batch,))


def loss_of(scores: Any, labels: Any) -> Any:
    return functional.cross_entropy(scores.flatten(1), labels)


TASKS = {
    task.name: task
    for task in (
        Task("mnist_sagemaker", small.mnist_sagemaker, noise(1, 28, 28), 64, 10),
        Task("resnet18_cifar", resnet18_cifar, noise(3, 32, 32), 16, 10),
        Task("resnet50", large.resnet50, noise(3, 128, 128), 8, 1000),
        Task("bert_4_layers", small_bert, sentences, 8, 2, partial(torch.optim.AdamW, lr=2e-5)),
        Task("m5_speech", small.SpeechCommands, noise(1, 8000), 32, 35, torch.optim.Adam),
        Task("stn", small.SpatialTransformer, noise(1, 28, 28), 64, 10),
        Task("char_rnn", SpelledNameClassifier, names, 1, 18, partial(torch.optim.SGD, lr=0.005)),
    )
}
