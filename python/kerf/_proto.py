"""Turns an `onnx.ModelProto` into files for the compiler to read."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from kerf._runtime import Error


def _tensors(message: Any) -> Iterator[Any]:
    """At any depth: in graphs, attributes and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(part)


def save(model: Any, path: Path) -> None:
    """Leaves `model` as it is."""
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL and not tensor.HasField("raw_data"):
            raise Error(
                f"tensor '{tensor.name}' has its data in a file, but a ModelProto has no folder; "
                "call onnx.load_external_data_for_model, or give the model's path"
            )
    # A protobuf holds at most 2 GB, so the weights go beside it. That moves them out of the model
    # that is saved, which is therefore a copy.
    onnx.save(copy.deepcopy(model), path, save_as_external_data=True, convert_attribute=True)
