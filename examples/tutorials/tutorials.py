"""Exports a model of PyTorch's tutorials, compiles it, and checks it against PyTorch.

python examples/tutorials/tutorials.py stn
python examples/tutorials/tutorials.py all --target cuda --exporter torchscript
"""

import argparse
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torchvision
from torch import nn

import kerf
import networks_large as large
import networks_small as small

BOTH, TORCHSCRIPT = ("dynamo", "torchscript"), ("torchscript",)
# For the symbolic batch and length. Exporters would fix a size of 1.
EXAMPLE_SIZES, SIZES = {"N": 2, "T": 5}, [{"N": 1, "T": 1}, {"N": 3, "T": 17}, {"N": 2, "T": 128}]


@dataclass(frozen=True)
class Tutorial:
    make: Callable[[], Any]
    inputs: str
    """Such as "f32[N,3] below10[T] mask[N,T]": floats, integers below a limit, or a token mask."""
    exporters: tuple[str, ...] = BOTH
    tolerance: float = 2e-4
    """As a share of each output's largest element."""
    is_large: bool = False
    variant: str = ""
    """channels_last, fp16, int8 (dynamic), static int8 or detector."""
    has_fixed_length: bool = False
    """In a .pt2 file, as PyTorch exports a recurrent layer so."""

    def is_capturable(self) -> bool:
        """By `torch.export`, which takes neither eager quantisation nor torchvision's detectors."""
        return self.variant not in ("int8", "static int8", "detector")

    def specs(self) -> list[tuple[str, list[str]]]:
        found = re.findall(r"(\w+)\[(.*?)\]", self.inputs)
        return [(kind, shape.split(",")) for kind, shape in found]

    def sample(self, sizes: dict[str, int]) -> tuple[Any, ...]:
        def tensor(kind: str, extents: list[str]) -> Any:
            shape = [sizes[n] if n in sizes else int(n) for n in extents]
            if kind.startswith("below"):
                return torch.randint(int(kind.removeprefix("below")), shape)
            if kind == "mask":
                # The first token always shows. For a sentence with none, PyTorch's attention
                # gives zeros, but the graph from its newer ONNX exporter gives the values' mean.
                return torch.randint(2, shape).index_fill(-1, torch.tensor(0), 1)
            return torch.rand(shape) if kind == "pixels" else torch.randn(shape)

        return tuple(tensor(*spec) for spec in self.specs())

    def all_sizes(self) -> list[dict[str, int]]:
        return SIZES if re.search("[NT]", self.inputs) else SIZES[:1]

    def instance(self) -> Any:
        """With norms whose statistics and biases hide nothing."""
        torch.manual_seed(0)
        network = self.make()
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.running_mean += (
                    0.1 * layer.running_var.sqrt() * torch.randn(layer.num_features)
                )
                layer.running_var *= torch.empty(layer.num_features).uniform_(0.8, 1.5)
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm):
                nn.init.uniform_(layer.weight, 0.8, 1.2)
                nn.init.normal_(layer.bias, 0, 0.1)
        return network.eval()

    def symbolic_axes(self) -> list[dict[int, str]]:
        return [{i: n for i, n in enumerate(shape) if n in "NT"} for _, shape in self.specs()]

    def dynamic_shapes(self) -> list[dict[int, Any]]:
        dims = {name: torch.export.Dim(name, max=512) for name in "NT"}
        return [{i: dims[n] for i, n in axes.items()} for axes in self.symbolic_axes()]

    def module_and_example(self) -> tuple[Any, tuple[Any, ...]]:
        network, example = self.instance(), self.sample(EXAMPLE_SIZES)
        if self.variant == "fp16":
            network, example = network.half(), tuple(x.half() for x in example)
        if self.variant == "channels_last":
            network = network.to(memory_format=torch.channels_last)
            example = tuple(x.to(memory_format=torch.channels_last) for x in example)
        return network, example

    def save_program(self, path: Path) -> Path:
        """As a .pt2 file."""
        network, example = self.module_and_example()
        shapes = self.dynamic_shapes()
        if self.has_fixed_length:
            shapes = [{i: dim for i, dim in axes.items() if dim.__name__ != "T"} for axes in shapes]
        torch.export.save(torch.export.export(network, example, dynamic_shapes=shapes), path)
        return path

    def compile(self, route: str, folder: Path, **options: Any) -> Any:
        """From the "module", or from a .pt2 "file"."""
        if route == "file":
            return kerf.compile(self.save_program(folder / "model.pt2"), **options)
        network, example = self.module_and_example()
        return kerf.compile(
            network, example_inputs=example, dynamic_shapes=self.dynamic_shapes(), **options
        )

    def export(self, path: Path, exporter: str) -> Path:
        """As an ONNX file."""
        network, example = self.module_and_example()
        names = [f"x{i}" for i in range(len(example))]
        options: dict[str, Any] = {
            "dynamic_axes": dict(zip(names, self.symbolic_axes(), strict=True))
        }
        if exporter == "dynamo":
            options = {"dynamic_shapes": self.dynamic_shapes()}
        is_dynamo = exporter == "dynamo"
        torch.onnx.export(
            network, example, path, input_names=names, dynamo=is_dynamo, verbose=False, **options
        )
        if self.variant == "int8":
            from onnxruntime.quantization import quantize_dynamic

            quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
        return path

    def errors(
        self, path: Path | None, model: kerf.Model, sizes: list[dict[str, int]]
    ) -> Iterator[float]:
        """The error at each of `sizes`. PyTorch cannot run what ONNX Runtime has quantised."""
        network = self.instance()
        for these in sizes:
            inputs = self.sample(these)
            arrays = [
                x.numpy().astype(info.dtype) for x, info in zip(inputs, model.inputs, strict=True)
            ]
            feed = {info.name: x for info, x in zip(model.inputs, arrays, strict=True)}
            if self.variant == "int8":
                exact = onnxruntime.SessionOptions()  # Or its sums saturate on some CPUs.
                exact.add_session_config_entry("session.x64quantprecision", "1")
                expected = onnxruntime.InferenceSession(path, exact).run(None, feed)
            else:
                with torch.no_grad():
                    expected = [
                        y.numpy() for y in torch.utils._pytree.tree_leaves(network(*inputs))
                    ]
            actual = list(model.run(feed).values())
            if self.variant == "detector":
                actual = in_order_of(actual, expected)
            yield max(relative_error(*pair) for pair in zip(actual, expected, strict=True))


def relative_error(actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        return np.inf
    error = np.abs(actual.astype("d") - expected).max(initial=0)
    return float(error and np.nan_to_num(error / np.abs(expected).max(), nan=np.inf))


def in_order_of(actual: list[Any], expected: list[Any]) -> list[Any]:
    """Detections of nearly equal scores may swap, so each is paired with its nearest."""
    if len(actual[0]) != len(expected[0]) or len(actual[0]) == 0:
        return actual
    ours, theirs = (np.column_stack(side[:2]) for side in (actual, expected))
    nearest = np.abs(theirs[:, None] - ours[None]).sum(2).argmin(1)
    return [values[nearest] for values in actual]


Large = partial(Tutorial, is_large=True)
Detector = partial(Tutorial, exporters=TORCHSCRIPT, tolerance=2e-3, variant="detector")
DIGITS, IMAGES, STATE = "f32[N,1,28,28]", "f32[N,3,224,224]", "below2803[1] f32[1,1,256]"
SENTENCES = "below1000[N,T] mask[N,T] below2[N,T]"
SMALL_BERT = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 96,
}
TUTORIALS = {
    "char_rnn_cls": Tutorial(small.NameClassifierCell, "f32[N,57] f32[N,128]"),
    "char_rnn_cls_newer": Tutorial(
        small.NameClassifier, "f32[T,1,58]", TORCHSCRIPT, has_fixed_length=True
    ),
    "char_rnn_gen": Tutorial(small.NameGenerator, "f32[N,18] f32[N,59] f32[N,128]"),
    "seq2seq_encoder": Tutorial(small.Encoder, STATE),
    "seq2seq_decoder": Tutorial(small.Decoder, STATE),
    "seq2seq_attn_decoder": Tutorial(small.AttentionDecoder, f"{STATE} f32[10,256]"),
    "seq2seq_newer": Tutorial(small.Translator, "below2803[N,10]"),
    "stn": Tutorial(small.SpatialTransformer, DIGITS),
    "m5_speech": Tutorial(small.SpeechCommands, "f32[N,1,8000]"),
    "dqn_conv": Tutorial(small.dqn_conv, "f32[N,3,40,90]"),
    "dqn_newer": Tutorial(partial(small.mlp, 4, 128, 128, 2), "f32[N,4]"),
    "lenet_pruned": Tutorial(small.lenet_pruned, DIGITS),
    "fashion_lenet": Tutorial(partial(small.lenet, 5, 256), DIGITS),
    "named_mha": Tutorial(small.MaskedAttention, "f32[N,T,6] below2[N,T]"),
    "mnist_dist": Tutorial(small.mnist_dist, DIGITS),
    "mnist_sagemaker": Tutorial(small.mnist_sagemaker, DIGITS),
    "toy_mlp": Tutorial(partial(small.mlp, 10, 10, 5), "f32[N,10]"),
    "rpc_policy": Tutorial(lambda: small.mlp(4, 128, 2).append(nn.Softmax(1)), "f32[N,4]"),
    "rpc_lstm": Tutorial(
        small.LanguageModel, "below10[T,N] f32[4,N,3] f32[4,N,3]", has_fixed_length=True
    ),
    "small_bert_int8": Tutorial(
        partial(large.Bert, **SMALL_BERT), SENTENCES, TORCHSCRIPT, 2e-2, variant="int8"
    ),
    "small_maskrcnn": Detector(large.small_maskrcnn, "pixels[3,64,64]"),
    "resnet18": Large(torchvision.models.resnet18, IMAGES),
    # One value that rounds the other way sets off others. ONNX Runtime too, when it evaluates the
    # graph as written, differs from PyTorch by 0.05 here.
    "resnet18_int8": Large(large.resnet18_int8, IMAGES, TORCHSCRIPT, 0.1, variant="static int8"),
    "resnet50": Large(large.resnet50, IMAGES),
    "resnet50_channels_last": Large(large.resnet50, "f32[2,3,128,128]", variant="channels_last"),
    "resnet50_fp16": Large(large.resnet50, "f32[N,3,128,128]", tolerance=2**-6, variant="fp16"),
    "densenet121": Large(torchvision.models.densenet121, "f32[1,3,224,224]"),
    "bert_base": Large(large.Bert, SENTENCES),
    "bert_base_int8": Large(large.Bert, SENTENCES, TORCHSCRIPT, 0.2, variant="int8"),
    "maskrcnn_backbone": Large(large.ProposalFeatures, "f32[1,3,320,320]"),
    "maskrcnn": Detector(large.maskrcnn, "pixels[3,320,320]", is_large=True),
    "fasterrcnn_mobilenet": Detector(
        large.fasterrcnn_mobilenet, "pixels[3,320,320]", is_large=True
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "names", nargs="+", choices=[*TUTORIALS, "all"], metavar="NAME", help=", ".join(TUTORIALS)
    )
    parser.add_argument("--exporter", choices=BOTH, help="default: the first that can export it")
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the models and libraries")
    parser.add_argument("--once", action="store_true", help="check at the smallest sizes alone")
    options, failures = parser.parse_args(), 0
    warnings.simplefilter("ignore")
    for name in TUTORIALS if "all" in options.names else options.names:
        tutorial = TUTORIALS[name]
        exporter = (
            options.exporter if options.exporter in tutorial.exporters else tutorial.exporters[0]
        )
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.keep or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            path = tutorial.export(folder / f"{name}.onnx", exporter)
            begin = time.monotonic()
            try:
                model = kerf.compile(path, path.with_suffix(".so"), target=options.target)
                seconds = time.monotonic() - begin
                if model is None:
                    print(f"{name}: compiled, but this machine cannot run it")
                    continue
                error = max(
                    tutorial.errors(
                        path, model, tutorial.all_sizes()[: 1 if options.once else None]
                    )
                )
            except kerf.Error as refusal:
                print(f"{name}: FAILED: {refusal}", flush=True)
                failures += 1
                continue
        verdict = "right" if error <= tutorial.tolerance else "WRONG"
        failures += verdict == "WRONG"
        print(f"{name}: {verdict}, error {error:.1e}; compiled in {seconds:.1f} s", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
