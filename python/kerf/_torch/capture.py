"""Exports a module, with `torch.export`."""

import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import dynamic_shapes as shapes
from torch.utils import _pytree as pytree

from kerf._runtime import Error
from kerf._torch.whole_operators import kept_whole


@dataclass(frozen=True)
class Examples:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, module: Any, given: Any) -> "Examples":
        """With names in the signature's order, and no tensor twice: PyTorch would see one input."""
        if given is None:
            raise Error("a PyTorch module needs example_inputs, such as (x,)")
        seen: set[int] = set()

        def distinct(tensor: Any) -> Any:
            tensor = tensor.clone() if id(tensor) in seen else tensor
            seen.add(id(tensor))
            return tensor

        if not isinstance(given, Mapping):
            args = (given,) if isinstance(given, torch.Tensor) else tuple(given)
            return cls(pytree.tree_map_only(torch.Tensor, distinct, args), {})
        is_scripted = isinstance(module, torch.jit.ScriptModule)
        order = [] if is_scripted else inspect.signature(module.forward).parameters
        kwargs = {name: given[name] for name in (*order, *given) if name in given}
        return cls((), pytree.tree_map_only(torch.Tensor, distinct, kwargs))

    def leaves(self) -> list[Any]:
        return list(pytree.tree_leaves((self.args, self.kwargs)))


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Kerf compiles inference, whichever mode the module has been left in.

    A module's own `train` may do more than set a flag, such as merge its weights.
    """
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, was_training in modes:
            if part.training != was_training:
                part.train(was_training)


@contextmanager
def explaining_failure(module: Any) -> Iterator[None]:
    try:
        with warnings.catch_warnings():  # PyTorch remarks on its own workings.
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    except Error:
        raise
    except Exception as failure:
        cause: BaseException = failure
        while cause.__cause__:
            cause = cause.__cause__
        first_line = str(cause).strip().partition("\n")[0]
        reason = f"{type(cause).__name__}: {first_line}"
        raise Error(f"PyTorch could not export {type(module).__name__}: {reason}") from failure


def register_caches(module: Any) -> None:
    """A Hugging Face model takes and gives its keys and values in a class of its own."""
    transformers = sys.modules.get("transformers.modeling_utils")
    if transformers is None:
        return
    for part in module.modules():
        if isinstance(part, transformers.PreTrainedModel):
            try:
                from transformers.exporters.exporter_dynamo import register_cache_pytrees_for_model
            except ImportError:  # Older versions register their caches as they are imported.
                return
            register_cache_pytrees_for_model(part)


def _export(module: Any, examples: Examples, dynamic_shapes: Any) -> Any:
    def export(shapes: Any, strict: bool = False) -> Any:
        return torch.export.export(
            module,
            examples.args,
            examples.kwargs,
            dynamic_shapes=shapes,
            strict=strict,
            prefer_deferred_runtime_asserts_over_guards=True,
        )

    try:
        return export(dynamic_shapes)
    except torch._dynamo.exc.UserError as violation:
        if "Suggested fixes" not in violation.msg:
            raise
        # The module holds for fewer sizes than were asked for. The library will refuse the others.
        return export(
            shapes.refine_dynamic_shapes_from_suggested_fixes(violation.msg, dynamic_shapes)
        )
    except Exception as failure:
        try:  # TorchDynamo follows some Python that running it cannot, such as NumPy's functions.
            return export(dynamic_shapes, strict=True)
        except Exception:
            raise failure from failure.__cause__


def _axes_of(module: Any, examples: Examples, dynamic_shapes: Any) -> list[dict[int, Any]]:
    """For each leaf of the examples, what `dynamic_shapes` says of its dynamic axes."""
    found: dict[int, dict[int, Any]] = {}

    def note(path: Any, example: Any, axes: Any) -> None:
        if not isinstance(axes, dict):
            axes = dict(enumerate(axes)) if isinstance(axes, list | tuple) else {}
        found[id(example)] = {
            axis: dim
            for axis, dim in axes.items()
            if not isinstance(dim, int | None) and dim != torch.export.Dim.STATIC
        }

    if isinstance(dynamic_shapes, dict | list | tuple) and dynamic_shapes:
        arguments = shapes._combine_args(module, examples.args, examples.kwargs)
        if not isinstance(dynamic_shapes, dict):
            arguments = type(dynamic_shapes)(arguments.values())
        shapes._tree_map_with_path(note, arguments, dynamic_shapes, tree_name="inputs")
    return [found.get(id(leaf), {}) for leaf in examples.leaves()]


@contextmanager
def _noting_branches() -> Iterator[list[Any]]:
    """Gives the conditions on sizes that the module's own code has relied on.

    PyTorch takes each dynamic size to be at least 2, so `if len(x) == 1` leaves no guard. PyTorch
    and transformers ask that too, but only to take a shorter way to the same result.
    """
    conditions: list[Any] = []
    decide = torch.SymBool.__bool__

    def noting(truth: Any) -> bool:
        holds, frame = bool(decide(truth)), sys._getframe(1)
        # `if len(x) - 1` comes here through `SymInt.__bool__`, whose caller is the one that counts.
        while frame.f_globals.get("__name__") == "torch" and frame.f_back:
            frame = frame.f_back
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "transformers"):
            conditions.append(truth if holds else torch.sym_not(truth))
        return holds

    torch.SymBool.__bool__ = noting
    try:
        yield conditions
    finally:
        torch.SymBool.__bool__ = decide


@dataclass(frozen=True)
class Captured:
    program: Any
    axes: Sequence[dict[int, Any]] = ()
    """For each of its inputs, the `Dim` or the name that each dynamic axis was given."""
    conditions: Sequence[Any] = ()
    """Symbolic truths that it relies on, beyond its own guards."""


def capture(module: Any, examples: Examples, dynamic_shapes: Any) -> Captured:
    axes = _axes_of(module, examples, dynamic_shapes)
    unnamed = pytree.tree_map_only(str, lambda _: torch.export.Dim.DYNAMIC, dynamic_shapes)
    # PyTorch would fix an axis whose example is 0 or 1.
    has_short_example = any(
        x.shape[axis] < 2 for x, own in zip(examples.leaves(), axes, strict=True) for axis in own
    )
    with (
        torch.fx.experimental._config.patch(backed_size_oblivious=has_short_example),
        kept_whole(),
        _noting_branches() as conditions,
    ):
        return Captured(_export(module, examples, unnamed), axes, conditions)
