"""`torch.compile(model, backend="kerf")`, for inference on a CPU.

A graph's parameters and buffers are compiled in as constants. The first call for each form of its
inputs is run by PyTorch, and Kerf takes over once its library has given the same results.
"""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kerf import _compiler, _native
from kerf._model import Model
from kerf._options import Options
from kerf._runtime import Error

# As shares of the largest element. This check is for a wrong export or a stale library.
_TOLERANCE, _NARROW_TOLERANCE = 2e-3, 0.15
# Weights that keep changing would be compiled anew without end.
_MAX_COMPILATIONS = 16


class FallbackWarning(UserWarning):
    """Kerf has left a graph to PyTorch."""


def cache_folder() -> Path:
    """Where the libraries are kept. It may be emptied at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerf" / "torch"


def _bytes_of(tensor: Any) -> memoryview:
    return memoryview(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy())


class _Weight:
    """Notices when a tensor changes. A write through `.data` shows only in the elements."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.marks = tensor, self.marks_of(tensor)
        # In the order of memory, so that the sample is a view.
        axes = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        elements = _bytes_of(tensor.permute(axes))
        self.sample = elements[len(elements) // 2 :][:32]
        self.expected = bytes(self.sample)

    @staticmethod
    def marks_of(tensor: Any) -> tuple[int, int]:
        return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version

    def is_still(self, tensor: Any) -> bool:
        return self.marks_of(tensor) == self.marks and self.sample == self.expected


@dataclass
class _Version:
    weights: list[_Weight]
    model: Model | None
    """None if PyTorch runs it."""


def _is_close(actual: Any, expected: Any, tolerance: float) -> bool:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if not expected.is_floating_point() or expected.numel() == 0:
        return bool(torch.equal(actual, expected))
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    tolerance = _NARROW_TOLERANCE if expected.element_size() == 2 else tolerance
    return bool(torch.allclose(actual, expected, 0, tolerance * scale, equal_nan=True))


class _Graph:
    """Stands in for a graph that TorchDynamo has captured."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: Options) -> None:
        self.graph, self.options = graph, options
        self.versions: dict[tuple[Any, ...], _Version] = {}
        self.compilations = 0
        nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
        self.traced = [n.meta.get("example_value", x) for n, x in zip(nodes, examples, strict=True)]

        # The arguments are weights, inputs, the inputs' symbolic extents, and other numbers.
        tensors = [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor)]
        self.weights = [
            i
            for i in tensors
            if isinstance(examples[i], torch.nn.Parameter) or "_buffers_" in nodes[i].name
        ]
        self.inputs = [i for i in tensors if i not in self.weights]
        places = {
            str(extent): (position, axis)
            for position, i in enumerate(self.inputs)
            for axis, extent in enumerate(self.traced[i].shape)
            if isinstance(extent, torch.SymInt)
        }
        others = [i for i in range(len(examples)) if i not in tensors]
        self.extents = {i: places[s] for i in others if (s := str(self.traced[i])) in places}
        self.numbers = [i for i in others if i not in self.extents]

    def __call__(self, *arguments: Any) -> Any:
        key = tuple(arguments[i] for i in self.numbers)
        version = self.versions.get(key)
        if version is None or not all(
            weight.is_still(arguments[i])
            for weight, i in zip(version.weights, self.weights, strict=False)
        ):
            return self.first_call(key, arguments)
        if version.model:
            try:
                return self.run(version.model, arguments)
            except Error as refusal:  # PyTorch has an answer, or its own exception.
                self.leave("this call", refusal)
        return self.graph(*arguments)

    def run(self, model: Model, arguments: Sequence[Any]) -> tuple[Any, ...]:
        outputs = model(*(arguments[i] for i in self.inputs))
        return outputs if isinstance(outputs, tuple) else (outputs,)

    def leave(self, what: str, reason: Error) -> None:
        warnings.warn(f"Kerf leaves {what} to PyTorch: {reason}", FallbackWarning, stacklevel=3)

    def first_call(self, key: tuple[Any, ...], arguments: Sequence[Any]) -> Any:
        tensors = [arguments[i] for i in self.inputs + self.weights]
        marks, generator = list(map(_Weight.marks_of, tensors)), torch.get_rng_state()
        # A tensor of inference mode has no version.
        copies = [(x, x.clone()) for x in tensors if x.is_inference()]
        results = self.graph(*arguments)
        try:
            if not self.inputs or not all(isinstance(y, torch.Tensor) for y in results):
                raise Error("it takes no tensor, or has a result that is not one")
            if any(y.requires_grad for y in results):
                raise Error("it needs gradients; for inference, call it under torch.no_grad()")
            if any(x.device.type != "cpu" for x in (*tensors, *results)):
                raise Error("its tensors are not all on the CPU")
            if marks != list(map(_Weight.marks_of, tensors)) or any(
                _bytes_of(x) != _bytes_of(copy) for x, copy in copies
            ):
                raise Error("it changes its inputs or its weights")
            if not torch.equal(generator, torch.get_rng_state()):
                raise Error("it draws random numbers")
            self.compilations += 1
            if self.compilations > _MAX_COMPILATIONS:
                raise Error("its weights, or the numbers that it is given, keep changing")
            model = self.load(arguments)
            is_narrow = self.options.get("precision", "f32") != "f32"
            tolerance = _NARROW_TOLERANCE if is_narrow else _TOLERANCE
            ours = self.run(model, arguments)
            if len(ours) != len(results) or not all(
                _is_close(a, b, tolerance) for a, b in zip(ours, results, strict=True)
            ):
                raise Error("the exported graph's results differ from PyTorch's")
            self.versions[key] = _Version([_Weight(arguments[i]) for i in self.weights], model)
        except Error as reason:
            self.leave("a graph", reason)
            self.versions[key] = _Version([], None)
        return results

    def load(self, arguments: Sequence[Any]) -> Model:
        inputs = tuple(arguments[i].detach() for i in self.inputs)
        symbolic = [
            {
                axis: torch.export.Dim.AUTO
                for axis, extent in enumerate(self.traced[i].shape)
                if isinstance(extent, torch.SymInt)
            }
            for i in self.inputs
        ]
        library = cache_folder() / f"{self.fingerprint(arguments)}.so"
        if not library.exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                draft = Path(scratch) / library.name
                _compiler.compile(
                    self.as_module(arguments),
                    draft,
                    example_inputs=inputs,
                    dynamic_shapes=(tuple(symbolic),) if any(symbolic) else None,
                    **self.options,
                )
                draft.rename(library)
        return _compiler.load(library, self.options.get("threads"))

    def as_module(self, arguments: Sequence[Any]) -> Any:
        """The graph as a function of its inputs alone."""
        graph, inputs, extents, weights = self.graph, self.inputs, self.extents, self.weights

        class Bound(torch.nn.Module):  # type: ignore[misc]
            def forward(self, *given: Any) -> Any:
                values = dict(enumerate(arguments)) | dict(zip(inputs, given, strict=True))
                values |= {
                    i: given[position].shape[axis] for i, (position, axis) in extents.items()
                }
                values |= {i: self.get_buffer(f"weight{i}") for i in weights}
                return self.graph(*values.values())

        module = Bound()
        module.graph = graph
        for i in weights:
            module.register_buffer(f"weight{i}", arguments[i].detach())
        return module

    def fingerprint(self, arguments: Sequence[Any]) -> str:
        """Of all that the library depends on."""
        database = Path(self.options.get("db") or _native.Options().database)
        files = [path.stat() for path in (Path(_native.__file__), database) if path.exists()]
        facts = [
            [part.code for part in self.graph.modules() if isinstance(part, torch.fx.GraphModule)],
            [(self.traced[i].dtype, self.traced[i].shape) for i in self.inputs + self.weights],
            [arguments[i].is_contiguous() for i in self.inputs],
            [arguments[i] for i in self.numbers],
            [(file.st_size, file.st_mtime_ns) for file in files],
            (sorted(self.options.items()), _native.local_device(False), torch.__version__),
        ]
        digest = hashlib.sha256(repr(facts).encode())
        for tensor in (*(arguments[i] for i in self.weights), *self.graph.state_dict().values()):
            digest.update(_bytes_of(tensor))
        return digest.hexdigest()[:32]


def backend(
    graph: Any, examples: Sequence[Any], options: Options | None = None
) -> Callable[..., Any]:
    """What TorchDynamo calls. `torch.compile`'s `options` are those of `kerf.compile`."""
    return _Graph(graph, examples, options or {})
