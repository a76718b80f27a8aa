"""The models of the GPU check, in plain PyTorch.

Their ONNX files take the weights as inputs. So the files are small, and the machine with the GPU
needs no exporter: it makes seeded weights, and gives them to Kerf as constants.

With PyTorch's default weights, a deep network's output hardly depends on its input or on any one
layer, and a check passes with whole layers broken. These weights are drawn so that each counts.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import gpu_operators as operators

Module: Any = nn.Module  # The type checker does not look into PyTorch.
Inputs = tuple[Any, ...]

# The size of a residual branch beside the path that it joins. Much more, and a ResNet amplifies
# rounding as it does faults, while a transformer's tokens grow alike and attention stops mattering.
BRANCH_GAIN = 0.25
# Of queries and keys. It gives scores a spread of 4, so that attention is far from a plain mean.
SCORE_GAIN = 2


def pictures(batch: int, side: int) -> Inputs:
    """They have detail at every scale. Any two pictures of white noise pool to much the same."""
    scales = (torch.randn(batch, 3, cells, cells) for cells in (1, 4, 16, side))
    return (sum(functional.interpolate(x, (side, side), mode="bilinear") for x in scales) / 2,)


def calibrate(module: Any, inputs: Inputs) -> Any:
    """Gives each batch norm the statistics of what reaches it, as training would have."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.train().momentum = 1
    with torch.no_grad():
        module(*inputs)
    return module.eval()


def drawn(norm: Any, gain: float = 1) -> Any:
    nn.init.uniform_(norm.weight, 0.5 * gain, 1.5 * gain)
    nn.init.normal_(norm.bias, 0, 0.1)
    return norm


def linear(inputs: int, outputs: int, gain: float = 1) -> Any:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, 0, gain / inputs**0.5)
    return layer


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1) -> Any:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, drawn(nn.BatchNorm2d(outputs), gain))


class Bottleneck(Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.narrow = conv_norm(inputs, width, 1)
        self.spatial = conv_norm(width, width, 3, stride)
        self.widen = conv_norm(width, 4 * width, 1, gain=BRANCH_GAIN)
        self.bypass = (
            nn.Identity() if inputs == 4 * width else conv_norm(inputs, 4 * width, 1, stride)
        )

    def forward(self, x: Any) -> Any:
        return (self.widen(self.spatial(self.narrow(x).relu()).relu()) + self.bypass(x)).relu()


def resnet(depths: tuple[int, ...], width: int, side: int) -> Any:
    layers = [conv_norm(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    channels = width
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(Bottleneck(channels, width << stage, 2 if stage and not block else 1))
            channels = 4 * width << stage
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear(channels, 1000)]
    return calibrate(nn.Sequential(*layers), pictures(batch=8, side=side))


def windows() -> Any:
    """No two axes of a conv are alike, so that a copy which mistakes one for the other shows."""
    layers = [
        nn.Conv2d(3, 72, 1),
        nn.Conv2d(72, 40, (3, 2), stride=(1, 2), padding=(2, 0), dilation=(2, 1)),
        nn.Conv2d(40, 136, (1, 4), stride=(3, 1), padding=(0, 3), dilation=(1, 2)),
        nn.Conv2d(136, 24, 1, stride=(1, 2)),
        nn.Conv2d(24, 21, (2, 3), padding=(1, 2)),
    ]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*(nn.Sequential(layer, nn.ReLU()) for layer in layers))


class Encoder(Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = (linear(width, width, SCORE_GAIN) for _ in range(2))
        self.value, self.merge = linear(width, width), linear(width, width, 2 * BRANCH_GAIN)
        self.up, self.down = linear(width, 4 * width), linear(4 * width, width, BRANCH_GAIN)
        self.first_norm, self.second_norm = (drawn(nn.LayerNorm(width)) for _ in range(2))
        self.heads = width // 64

    def forward(self, x: Any, mask: Any) -> Any:
        query, key, value = (
            layer(x).reshape(x.shape[0], x.shape[1], self.heads, 64).transpose(1, 2)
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
        self.norm = drawn(nn.LayerNorm(width))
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


class Refiner(Module):  # type: ignore[misc]
    """Its inputs decide how many rows there are, how often it loops, and which branch it takes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.step, self.left, self.right = (
            nn.Parameter(torch.randn(width, width) / width**0.5) for _ in range(3)
        )

    def forward(self, x: Any, keep: Any, steps: Any, goes_left: Any) -> Any:
        rows = x.index_select(0, keep.nonzero()[:, 0])
        for _ in range(int(steps)):
            rows = rows + (rows @ self.step).tanh()
        return rows @ self.left if goes_left else (rows @ self.right).softmax(1)


# Tracing would keep only the path that it saw.
REFINER_TEXT = """<ir_version: 9, opset_import: ["": 20]>
refiner (float[rows, 64] input0, int64[rows] input1, int64 input2, int64 input3,
         float[64, 64] step, float[64, 64] left, float[64, 64] right) => (float[] y) {
    keep = Cast<to = 9>(input1)
    goes_left = Cast<to = 9>(input3)
    kept = Compress<axis = 0>(input0, keep)
    refined = Loop(input2, , kept) <
        body = refine (int64 i, bool go, float[] x) => (bool go_on, float[] next) {
            go_on = Identity(go)
            product = MatMul(x, step)
            change = Tanh(product)
            next = Add(x, change)
        }>
    y = If(goes_left) <
        then_branch = yes () => (float[] a) { a = MatMul(refined, left) },
        else_branch = no () => (float[] b) { scores = MatMul(refined, right) b = Softmax(scores) }>
}"""


def sentences(words: int) -> Callable[..., Inputs]:
    def make(batch: int, length: int) -> Inputs:
        """A third or more of each is padding, so that the mask matters."""
        used = torch.arange(length) < torch.linspace(2 * length / 3, length / 3, batch)[:, None]
        return torch.randint(words, used.shape), torch.randint(2, used.shape), used.long()

    return make


def matrices(side: int) -> Inputs:
    return tuple((torch.randn(side, side) / side**0.25).half() for _ in range(2))


def choices(rows: int, steps: int, goes_left: int) -> Inputs:
    keep = torch.arange(rows) % 3
    return torch.randn(rows, 64), keep, torch.tensor(steps), torch.tensor(goes_left)


@dataclass(frozen=True)
class Network:
    name: str
    make_module: Callable[[], Any]
    make_inputs: Callable[..., Inputs]
    axes: tuple[Mapping[int, str], ...]
    """The symbolic ones of each input. Their names are among the arguments of `make_inputs`."""
    text: str = ""
    """In ONNX's syntax, for one that cannot be traced."""
    depends_on_data: bool = False
    """For its sizes or its path."""

    def module(self) -> Any:
        torch.manual_seed(0)
        return self.make_module().eval().requires_grad_(False)

    def inputs(self, sizes: Mapping[str, int], seed: int = 1) -> Inputs:
        torch.manual_seed(seed)
        return self.make_inputs(**sizes)


def attender(name: str, is_causal: bool, heads: int, key_heads: int, depth: int) -> Network:
    return Network(
        name,
        partial(operators.Attender, is_causal),
        partial(operators.attended, heads, key_heads, depth),
        ({2: "queries"}, {2: "keys"}, {2: "keys"}),
        operators.attender_text(is_causal, heads, key_heads, depth),
    )


PICTURE = ({0: "batch", 2: "side", 3: "side"},)
SENTENCE = ({0: "batch", 1: "length"},) * 3
RESNET50 = Network("resnet50", lambda: resnet((3, 4, 6, 3), 64, side=224), pictures, PICTURE)
SMALL_RESNET = Network("small_resnet", lambda: resnet((1, 1), 8, side=32), pictures, PICTURE)
WINDOWS = Network("windows", windows, pictures, PICTURE)
BERT_BASE = Network("bert_base", lambda: Bert(12, 768, 30522), sentences(30522), SENTENCE)
SMALL_BERT = Network("small_bert", lambda: Bert(2, 64, 100), sentences(100), SENTENCE)
GEMM = Network("gemm", Product, matrices, ({0: "side", 1: "side"},) * 2)
REFINER = Network(
    "refiner", lambda: Refiner(64), choices, ({0: "rows"},) * 2 + ({}, {}), REFINER_TEXT, True
)
CAUSAL = attender("causal", is_causal=True, heads=4, key_heads=2, depth=64)
DECODING = attender("decoding", is_causal=False, heads=4, key_heads=2, depth=64)
ENCODER_HEADS = attender("encoder_heads", is_causal=False, heads=48, key_heads=48, depth=64)
DECODER_HEADS = attender("decoder_heads", is_causal=True, heads=32, key_heads=8, depth=128)
BYTES = Network(
    "bytes", operators.Bytes, operators.byte_pictures, ({0: "batch"},), operators.BYTES_TEXT
)
NIBBLES = Network(
    "nibbles", operators.Nibbles, lambda: (torch.randn(1, 1024),), ({},), operators.NIBBLES_TEXT
)
SLICES = Network(
    "slices", operators.Slices, operators.long_slices, ({0: "length"},) * 2, operators.SLICES_TEXT
)
SUPPRESSOR = Network(
    "suppressor",
    operators.Suppressor,
    operators.scored_boxes,
    ({1: "boxes"}, {2: "boxes"}),
    operators.SUPPRESSOR_TEXT,
    depends_on_data=True,
)


@dataclass(frozen=True)
class Model:
    """A network, and what to check of it."""

    name: str
    network: Network
    sizes: tuple[Mapping[str, int], ...]
    """The first are tuned and timed. A dimension that differs among them stays symbolic."""
    precisions: tuple[str, ...]
    """The last one is tuned and timed."""
    goal: float | None = None
    """A rival's time over Kerf's. With none, there is no race."""
    is_small: bool = False
    """Enough so for compute-sanitizer, and for the simulator."""
    is_huge: bool = False
    """Too much so for the evaluator to follow a whole run."""


def small(
    name: str, network: Network, precisions: tuple[str, ...], *sizes: Mapping[str, int]
) -> Model:
    goal = None if network.text else 1  # Such a module is written to be right, not fast.
    return Model(name, network, sizes, precisions, goal, is_small=True)


ALL, F32, F16 = ("f32", "tf32", "bf16", "f16"), ("f32",), ("f16",)
# The quickest come first, and among those the ones whose failure would explain the others'.
MODELS = (
    small("small_gemm", GEMM, F16, {"side": 136}),
    small(
        "small_bert",
        SMALL_BERT,
        ("f32", "f16"),
        {"batch": 1, "length": 24},
        {"batch": 3, "length": 7},
    ),
    small("small_resnet", SMALL_RESNET, F16, {"batch": 1, "side": 32}, {"batch": 2, "side": 21}),
    small("small_windows", WINDOWS, F16, {"batch": 3, "side": 37}, {"batch": 2, "side": 14}),
    small(
        "small_control_flow",
        REFINER,
        F32,
        {"rows": 48, "steps": 3, "goes_left": 1},
        {"rows": 5, "steps": 0, "goes_left": 0},
    ),
    small("small_causal", CAUSAL, F16, {"queries": 200, "keys": 200}, {"queries": 67, "keys": 67}),
    small("small_decoding", DECODING, F16, {"queries": 1, "keys": 900}, {"queries": 1, "keys": 5}),
    small("small_int8", BYTES, F32, {"batch": 2}, {"batch": 1}),
    small("small_int4", NIBBLES, ("f32", "f16"), {}),
    small("small_slices", SLICES, F32, {"length": 20000}, {"length": 120}),
    small("small_boxes", SUPPRESSOR, F32, {"boxes": 300}, {"boxes": 7}),
    Model("resnet50", RESNET50, ({"batch": 1, "side": 224},), ALL, goal=1.3),
    Model("bert_base", BERT_BASE, ({"batch": 1, "length": 128},), ALL, goal=1.3),
    Model("gemm4096", GEMM, ({"side": 4096},), F16, goal=0.9, is_huge=True),
    Model(
        "bert_base_symbolic",
        BERT_BASE,
        ({"batch": 1, "length": 128}, {"batch": 5, "length": 37}, {"batch": 2, "length": 512}),
        F16,
        goal=1,
    ),
    Model("bert_base_batch32", BERT_BASE, ({"batch": 32, "length": 128},), F16, 1, is_huge=True),
    Model("resnet50_batch32", RESNET50, ({"batch": 32, "side": 224},), F16, 1, is_huge=True),
    Model("attention2048", ENCODER_HEADS, ({"queries": 2048, "keys": 2048},), F16, 1, is_huge=True),
    Model("causal2048", DECODER_HEADS, ({"queries": 2048, "keys": 2048},), F16, 1, is_huge=True),
)


def weights_of(module: Any) -> dict[str, Any]:
    return {name: value for name, value in module.state_dict().items() if value.is_floating_point()}


def export(model: Model, folder: Path) -> None:
    """Writes the file of the model's network, which serves all sizes."""
    import onnx.parser  # The machine with the GPU may lack it.

    network, path = model.network, folder / f"{model.network.name}.onnx"
    if network.text:
        onnx.save(onnx.parser.parse_model(network.text), path)
        return
    module, inputs = network.module(), network.inputs(model.sizes[0])
    names = [f"input{i}" for i in range(len(inputs))]
    torch.onnx.export(
        module,
        inputs,
        path,
        input_names=names,
        dynamic_axes=dict(zip(names, network.axes, strict=True)),
        export_params=False,
        do_constant_folding=False,
        dynamo=False,
    )


if __name__ == "__main__":
    # Tracing computes, so each network is exported from its first model, which is the quickest.
    for each in {model.network.name: model for model in reversed(MODELS)}.values():
        export(each, Path(sys.argv[1]))
