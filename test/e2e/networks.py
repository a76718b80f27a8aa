"""Small PyTorch networks of the kinds that users bring, with weights that hide nothing."""

from dataclasses import dataclass, field

import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional


@dataclass
class Network:
    module: nn.Module
    make_inputs: object  # From sizes to a tuple of tensors.
    axes: dict = field(default_factory=lambda: {0: "batch"})  # The symbolic ones, of each input.

    def __post_init__(self):
        for layer in self.module.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.running_mean.normal_(0, 0.2)
                layer.running_var.uniform_(0.5, 1.5)
            if "Norm" in type(layer).__name__ and getattr(layer, "bias", None) is not None:
                nn.init.uniform_(layer.weight, 0.5, 1.5)
                nn.init.normal_(layer.bias, 0, 0.2)
        self.module.eval()

    def export(self, path, dynamo, opset=None):
        example = self.make_inputs(batch=2, length=9)
        names = [f"x{i}" for i in range(len(example))]
        if dynamo:
            dims = {axis: torch.export.Dim(name, max=64) for axis, name in self.axes.items()}
            options = {"dynamic_shapes": (dims,) * len(example), "verbose": False}
        else:
            options = {"dynamic_axes": dict.fromkeys(names, self.axes)}
        torch.onnx.export(
            self.module,
            example,
            path,
            input_names=names,
            dynamo=dynamo,
            opset_version=opset,
            **options,
        )
        return path


def images(*shape):
    return lambda batch, length: (torch.randn(batch, *shape),)


def tokens(batch, length):
    used = torch.linspace(length, (length + 1) // 2, batch)[:, None]
    return torch.randint(0, 100, (batch, length)), (torch.arange(length) < used).long()


class HiddenStates(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


class Branches(nn.Module):
    """Odd channel counts, groups, dilation, a squeeze-and-excite gate, a concat and a flatten."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 18, 5, 2, 2), nn.BatchNorm2d(18), nn.Hardswish())
        self.depthwise = nn.Conv2d(18, 18, 3, padding=1, groups=18)
        self.grouped = nn.Conv2d(18, 21, 3, padding=2, dilation=2, groups=3)
        self.wide = nn.Conv2d(18, 35, 3, padding=1)
        self.gate = nn.Conv2d(35, 35, 1)
        self.norm = nn.BatchNorm2d(74)
        self.mix = nn.Conv2d(74, 10, 1)
        self.head = nn.Linear(10 * 5 * 4, 7)

    def forward(self, x):
        x = self.stem(x)
        wide = self.wide(x)
        wide = wide * self.gate(wide.mean((2, 3), keepdim=True)).sigmoid()
        x = torch.cat([self.depthwise(x), self.grouped(x), wide], 1)
        x = self.mix(self.norm(x).relu())
        return self.head(functional.avg_pool2d(x, 3, 2, 1).flatten(1)).log_softmax(1)


class MaskedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(6, 18)

    def forward(self, x):
        batch, length, _ = x.shape
        query, key, value = self.project(x).view(batch, length, 3, 3, 2).permute(2, 0, 3, 1, 4)
        future = torch.ones(length, length).triu(1) > 0
        scores = (query @ key.transpose(2, 3) / 2**0.5).masked_fill(future, -torch.inf)
        return (scores.softmax(-1) @ value).transpose(1, 2).reshape(batch, length, 6)


def bert(attention):
    config = transformers.BertConfig(
        vocab_size=100,
        hidden_size=48,
        num_hidden_layers=2,
        num_attention_heads=3,
        intermediate_size=100,
        max_position_embeddings=64,
        initializer_range=0.2,
        attn_implementation=attention,
    )
    model = transformers.BertModel(config, add_pooling_layer=False)
    return Network(HiddenStates(model), tokens, {0: "batch", 1: "length"})


def speech():
    layers = [nn.Conv1d(1, 32, 80, 16), nn.BatchNorm1d(32), nn.ReLU(), nn.MaxPool1d(4)]
    layers += [nn.Conv1d(32, 24, 3), nn.GELU(), nn.GroupNorm(4, 24), nn.AdaptiveAvgPool1d(1)]
    return Network(nn.Sequential(*layers), images(1, 2000))


NETWORKS = {
    "branches": lambda: Network(Branches(), images(3, 19, 15)),
    "speech": speech,
    "resnet": lambda: Network(
        torchvision.models.ResNet(
            torchvision.models.resnet.Bottleneck, [1, 1, 1, 1], 10, width_per_group=16
        ),
        images(3, 61, 75),
    ),
    "densenet": lambda: Network(
        torchvision.models.DenseNet(12, (2, 3), 20, num_classes=10), images(3, 40, 40)
    ),
    "masked_attention": lambda: Network(
        MaskedAttention(),
        lambda batch, length: (torch.randn(batch, length, 6),),
        {0: "batch", 1: "length"},
    ),
    "bert_sdpa": lambda: bert("sdpa"),
    "bert_eager": lambda: bert("eager"),
}


def make(name):
    torch.manual_seed(0)
    return NETWORKS[name]()
