"""The benchmark's sets of models, with the ratio to the faster rival that each aims for."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import nn

from models import MODELS, Model, Tensors, tokens
from tutorials import TUTORIALS, Tutorial


@dataclass(frozen=True)
class Set:
    models: list[Model]
    goal: float
    """For the geometric mean."""
    floor: float
    """For each model."""
    tolerance: float = 2e-4
    precision: str = "f32"


def as_model(name: str, tutorial: Tutorial, length: int = 10) -> Model:
    def write(path: Path) -> None:
        warnings.simplefilter("ignore")
        tutorial.export(path, "torchscript" if tutorial.is_large else tutorial.exporters[0])

    def inputs(batch: int = 1, length: int = length) -> Tensors:
        torch.manual_seed(1)
        return {
            f"x{i}": x.numpy() for i, x in enumerate(tutorial.sample({"N": batch, "T": length}))
        }

    return Model(name, write, inputs, tutorial.instance)


def tutorial(name: str) -> Model:
    """Its folder in the cache is not that of the pretrained model of the same name."""
    return as_model(f"{name}_seeded" if name in MODELS else name, TUTORIALS[name])


def tutorials(names: str) -> list[Model]:
    return list(map(tutorial, names.split()))


def quantize_bert(path: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(MODELS["bert_base"].path())
    del model.graph.value_info[:]  # The quantiser transposes weights, and then trips on these.
    quantize_dynamic(model, path, op_types_to_quantize=["MatMul"])


def vision(name: str, make: Callable[[], Any], side: int = 224, shape: str = "") -> Model:
    def calibrated() -> Any:
        """An untrained network's activations die out, unless its norms have seen some."""
        network = make()
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1
        with torch.no_grad():
            network(torch.randn(4, 3, side, side))
        return network

    return as_model(name, Tutorial(calibrated, shape or f"f32[1,3,{side},{side}]", is_large=True))


Module: Any = nn.Module  # The type checker does not look into PyTorch.


class UNet(Module):  # type: ignore[misc]
    def __init__(self, inputs: int = 3, width: int = 24, levels: int = 3) -> None:
        super().__init__()

        def twice(channels: int) -> Any:
            first, second = (nn.Conv2d(n, width, 3, padding=1) for n in (channels, width))
            return nn.Sequential(first, nn.BatchNorm2d(width), nn.ReLU(), second, nn.ReLU())

        self.down, self.inner = twice(inputs), None
        if levels > 0:
            up = nn.ConvTranspose2d(2 * width, width, 2, 2)
            self.inner = nn.Sequential(nn.MaxPool2d(2), UNet(width, 2 * width, levels - 1), up)
            self.up = twice(2 * width)

    def forward(self, x: Any) -> Any:
        x = self.down(x)
        return x if self.inner is None else self.up(torch.cat([x, self.inner(x)], 1))


class Decoder(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        sizes = {"hidden_size": 512, "intermediate_size": 1376, "num_attention_heads": 8}
        config = transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=4, **sizes)
        self.model = transformers.LlamaModel(config)

    def forward(self, words: Any) -> Any:
        return self.model(words, use_cache=False).last_hidden_state


LARGE = [
    MODELS["resnet18"],
    MODELS["resnet50"],
    *tutorials("densenet121"),
    MODELS["bert_base"],
    *tutorials("maskrcnn_backbone"),
]
SMALL = tutorials(
    "char_rnn_cls char_rnn_gen seq2seq_attn_decoder rpc_lstm mnist_sagemaker stn lenet_pruned "
    "dqn_conv m5_speech named_mha toy_mlp"
)
FAMILIES = [
    vision("mobilenet_v2", torchvision.models.mobilenet_v2),
    vision("efficientnet_b0", torchvision.models.efficientnet_b0),
    vision("shufflenet_v2", torchvision.models.shufflenet_v2_x1_0),
    vision("resnext50", torchvision.models.resnext50_32x4d),
    vision("regnet_y_400mf", torchvision.models.regnet_y_400mf),
    vision("convnext_atto", partial(timm.create_model, "convnext_atto", ls_init_value=0.5)),
    vision("vit_tiny", partial(timm.create_model, "vit_tiny_patch16_224")),
    vision("unet", UNet, 128),
    MODELS["minilm"],
    as_model("llama_4_layers", Tutorial(Decoder, "below1000[N,T]"), 128),
]
ANY_SIZE = [
    vision(f"{name}_any_size", getattr(torchvision.models, name), shape="f32[N,3,T,T]")
    for name in ("resnet18", "resnet50", "mobilenet_v2")
]
SETS = {
    "large": Set(LARGE, 1.7, 1.2),
    "small": Set(SMALL, 4.5, 1.5),
    # One value that rounds the other way sets off others, so no two engines agree closely.
    "int8": Set(
        [*tutorials("resnet18_int8"), Model("bert_base_int8", quantize_bert, tokens)],
        1.3,
        1.05,
        0.2,
    ),
    "bf16": Set(LARGE, 1.15, 1.0, 0.1, "bf16"),
    "families": Set(FAMILIES, 1.7, 1.2),
}
