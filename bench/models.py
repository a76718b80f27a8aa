"""The pretrained models that the benchmark and the end-to-end tests share.

Each is downloaded by name from huggingface.co and exported once, into the cache folder.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Tensors = dict[str, npt.NDArray[Any]]
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerf" / "models"


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """It appears in the cache whole or not at all."""
    folder = cache_folder() / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / name
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder


def images(batch: int = 1) -> Tensors:
    return {"image": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}


def tokens(batch: int = 1, length: int = 128) -> Tensors:
    """Random sentences. Each is shorter than the one before, and padded."""
    random = np.random.default_rng(0)
    used = np.linspace(length, (length + 1) // 2, batch).astype(np.int64)
    ids = random.integers(1000, 30000, (batch, length))
    mask = (np.arange(length) < used[:, None]).astype(np.int64)
    return dict(zip(TOKEN_INPUTS, (ids, mask, random.integers(0, 2, ids.shape)), strict=True))


def timm_module(name: str) -> Any:
    import timm

    return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()


def bert_module(name: str) -> Any:
    import torch
    import transformers

    torch.manual_seed(0)  # The two-class head is not part of the checkpoint.
    return transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()


def export_timm(name: str, path: Path) -> None:
    import torch

    module = timm_module(name)
    example = (torch.from_numpy(images()["image"]),)
    torch.onnx.export(
        module, example, path, input_names=["image"], output_names=["logits"], verbose=False
    )


def export_bert(name: str, path: Path) -> None:
    import torch

    module = bert_module(name)
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    torch.onnx.export(
        module,
        (),
        path,
        kwargs={key: torch.from_numpy(value) for key, value in tokens(2, 16).items()},
        input_names=TOKEN_INPUTS,
        output_names=["logits"],
        dynamic_shapes=dict.fromkeys(TOKEN_INPUTS, sizes),
        verbose=False,
    )


def export_vit(name: str, path: Path) -> None:
    import torch
    import transformers

    module = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    example = (torch.from_numpy(images()["image"]),)
    torch.onnx.export(
        module, example, path, input_names=["image"], output_names=["logits"], verbose=False
    )


def download_onnx(name: str, path: Path) -> None:
    import huggingface_hub

    shutil.copyfile(huggingface_hub.hf_hub_download(name, "onnx/model.onnx"), path)


@dataclass(frozen=True)
class Model:
    name: str
    write: Callable[[Path], None]
    inputs: Callable[..., Tensors]
    module: Callable[[], Any] | None = None
    """Makes the PyTorch module that it is exported from. That takes the inputs in their order."""

    def path(self) -> Path:
        """The ONNX file."""
        return cached_folder(self.name, lambda to: self.write(to / "model.onnx")) / "model.onnx"


def _from_timm(name: str, source: str) -> Model:
    return Model(name, partial(export_timm, source), images, partial(timm_module, source))


BERT = "google-bert/bert-base-uncased"
MODELS = {
    model.name: model
    for model in (
        _from_timm("resnet18", "timm/resnet18.a1_in1k"),
        _from_timm("resnet50", "timm/resnet50.a1_in1k"),
        Model("bert_base", partial(export_bert, BERT), tokens, partial(bert_module, BERT)),
        Model("minilm", partial(download_onnx, "Xenova/all-MiniLM-L6-v2"), tokens),
    )
}
VIT = Model("vit_base", partial(export_vit, "google/vit-base-patch16-224"), images)
