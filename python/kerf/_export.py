"""Turns a PyTorch module into an ONNX file."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from kerf._runtime import Error


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Kerf compiles inference, whichever mode the module has been left in."""
    modes = [(part, part.training) for part in module.modules()]
    for part, _ in modes:
        part.training = False
    try:
        yield
    finally:
        for part, was_training in modes:
            part.training = was_training


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on its own workings."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        logger.setLevel(level)


def _first_cause(failure: BaseException) -> str:
    while failure.__cause__:
        failure = failure.__cause__
    return f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0]}"


def _dynamo_options(dynamic_shapes: Any) -> dict[str, Any]:
    from kerf._translations import TRANSLATIONS  # Needs onnxscript, which may be missing.

    return {"dynamic_shapes": dynamic_shapes, "custom_translation_table": TRANSLATIONS}


def export(module: Any, example_inputs: Any, dynamic_shapes: Any, path: Path) -> dict[str, str]:
    """Returns the layouts of those inputs whose examples are channels_last."""
    if example_inputs is None:
        raise Error("a PyTorch module needs example_inputs, such as (x,)")
    by_name = dict(example_inputs) if isinstance(example_inputs, Mapping) else {}
    is_bare = isinstance(example_inputs, torch.Tensor)
    by_position = (example_inputs,) if is_bare else () if by_name else tuple(example_inputs)
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    if is_scripted and (by_name or dynamic_shapes):
        raise Error("a TorchScript module takes only fixed inputs by position; export it yourself")
    try:
        how = {"dynamo": False} if is_scripted else _dynamo_options(dynamic_shapes)
        with _evaluating(module), _quietly():
            program = torch.onnx.export(
                module, by_position, path, kwargs=by_name or None, verbose=False, **how
            )
    except ImportError as lack:
        raise Error(f"{lack}; exporting needs: pip install 'kerf-compiler[torch]'") from lack
    except Exception as failure:
        name = type(module).__name__
        raise Error(f"PyTorch could not export {name}: {_first_cause(failure)}") from failure

    inputs = [] if is_scripted else program.model.graph.inputs
    examples = [by_name.get(value.name) for value in inputs] if by_name else by_position
    if len(examples) != len(inputs):
        return {}
    return {
        value.name: "nhwc"
        for value, example in zip(inputs, examples, strict=True)
        if isinstance(example, torch.Tensor) and _is_channels_last(example, list(value.shape))
    }


def _is_channels_last(example: Any, shape: list[Any]) -> bool:
    """And no later input's shape can leave any doubt which axis has its channels."""
    if example.is_contiguous() or not example.is_contiguous(memory_format=torch.channels_last):
        return False
    _, channels, height, width = shape
    fixed = [extent for extent in (channels, height, width) if isinstance(extent, int)]
    return len(set(fixed)) > 1
