"""The models of the GPU check, in plain PyTorch.

Their ONNX files take the weights as inputs. So the files are small, and the machine with the GPU
needs no exporter: it makes seeded weights, and gives them to Kerf as constants.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

Module: Any = nn.Module  # The type checker does not look into PyTorch.


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
    norm = nn.BatchNorm2d(outputs)
    norm.running_mean.normal_(0, 0.1)
    norm.running_var.uniform_(0.5, 1.5)
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm)


class Bottleneck(Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.narrow = conv_norm(inputs, width, 1)
        self.spatial = conv_norm(width, width, 3, stride)
        self.widen = conv_norm(width, 4 * width, 1)
        self.bypass = (
            nn.Identity() if inputs == 4 * width else conv_norm(inputs, 4 * width, 1, stride)
        )

    def forward(self, x: Any) -> Any:
        return (self.widen(self.spatial(self.narrow(x).relu()).relu()) + self.bypass(x)).relu()


def resnet(depths: tuple[int, ...], width: int) -> Any:
    layers = [conv_norm(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    channels = width
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(Bottleneck(channels, width << stage, 2 if stage and not block else 1))
            channels = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class Encoder(Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.heads = width // 64

    def forward(self, x: Any, mask: Any) -> Any:
        query, key, value = (
            layer(x).reshape(1, -1, self.heads, 64).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, mask, scale=1 / 8)
        x = self.first_norm(x + self.merge(mixed.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.down(functional.gelu(self.up(x))))


class Bert(Module):  # type: ignore[misc]
    """Gives the hidden states, which show a fault that two logits could hide."""

    def __init__(self, layers: int, width: int, words: int) -> None:
        super().__init__()
        self.words, self.kinds = nn.Embedding(words, width), nn.Embedding(2, width)
        self.positions = nn.Parameter(torch.randn(512, width))
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(Encoder(width) for _ in range(layers))

    def forward(self, words: Any, kinds: Any, used: Any) -> Any:
        x = self.norm(self.words(words) + self.kinds(kinds) + self.positions[: words.shape[1]])
        mask = ((used[:, None, None, :] - 1) * 10000).to(x.dtype)
        for layer in self.layers:
            x = layer(x, mask)
        return x


class Product(Module):  # type: ignore[misc]
    def forward(self, lhs: Any, rhs: Any) -> Any:
        return lhs @ rhs


def sentence(length: int, words: int) -> tuple[Any, ...]:
    used = (torch.arange(length) < length - 5).long()[None]
    return torch.randint(words, (1, length)), torch.randint(2, (1, length)), used


def matrices(side: int) -> tuple[Any, ...]:
    return tuple((torch.randn(side, side) / side**0.25).half() for _ in range(2))


@dataclass(frozen=True)
class Model:
    name: str
    make: Callable[[], tuple[Any, tuple[Any, ...]]]
    precisions: tuple[str, ...]
    """The last one is raced."""
    goal: float
    """The rival's time over Kerf's."""

    def instance(self) -> tuple[Any, tuple[Any, ...]]:
        """The module and its inputs."""
        torch.manual_seed(0)
        module, inputs = self.make()
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
                nn.init.uniform_(layer.weight, 0.5, 1.5)
                nn.init.normal_(layer.bias, 0, 0.1)
        return module.eval().requires_grad_(False), inputs


def weights_of(module: Any) -> dict[str, Any]:
    return {name: value for name, value in module.state_dict().items() if value.is_floating_point()}


ALL = ("f32", "tf32", "bf16", "f16")
FULL = (
    Model("resnet50", lambda: (resnet((3, 4, 6, 3), 64), (torch.randn(1, 3, 224, 224),)), ALL, 1),
    Model("bert_base", lambda: (Bert(12, 768, 30522), sentence(128, 30522)), ALL, 1),
    Model("gemm4096", lambda: (Product(), matrices(4096)), ("f16",), 0.6),
)
SMALL = (
    Model("small_resnet", lambda: (resnet((1, 1), 8), (torch.randn(1, 3, 32, 32),)), ("f16",), 1),
    Model("small_bert", lambda: (Bert(1, 64, 100), sentence(24, 100)), ("f32", "f16"), 1),
    Model("small_gemm", lambda: (Product(), matrices(128)), ("f16",), 0.6),
)


def export(model: Model, folder: Path) -> None:
    module, inputs = model.instance()
    if not weights_of(module):  # Tracing computes, and a CPU takes minutes over large f16 products.
        inputs = tuple(x.to("meta") for x in inputs)
    torch.onnx.export(
        module,
        inputs,
        folder / f"{model.name}.onnx",
        input_names=[f"input{i}" for i in range(len(inputs))],
        export_params=False,
        do_constant_folding=False,
        dynamo=False,
    )


if __name__ == "__main__":
    for each in FULL + SMALL:
        export(each, Path(sys.argv[1]))
