"""Compiling and loading."""

import os
import sys
import tempfile
import warnings
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, overload

from kerf._model import Model
from kerf._options import Options, PathLike, to_native
from kerf._runtime import Error

if TYPE_CHECKING:
    from kerf import _native
    from kerf._torch.module import Call

PROGRAMS = Path(__file__).parent / "bin"


def _path(file: PathLike, wanted: str = "the path of a file") -> str:
    if not isinstance(file, str | os.PathLike):
        raise Error(f"got a {type(file).__name__}, but wanted {wanted}")
    return os.fspath(file)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Python removes it as it exits, even under a daemon thread. That thread then ends quietly."""
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    # At exit the newest finalizer runs first, so this one dies just before the folder goes.
    witness = weakref.finalize(folder, lambda: None)
    with folder as path:
        try:
            yield Path(path)
        except Exception:
            if not witness.alive:
                sys.exit()
            raise


class Prepared(NamedTuple):
    path: str
    options: "_native.Options"
    call: "Call | None"
    """Of a model from PyTorch."""


@contextmanager
def prepared(
    model: Any, options: Options, example_inputs: Any = None, dynamic_shapes: Any = None
) -> Iterator[Prepared]:
    """A file for the compiler to read, and its options."""
    torch, onnx = sys.modules.get("torch"), sys.modules.get("onnx")
    is_module, call = torch and isinstance(model, torch.nn.Module), None
    if not is_module and (example_inputs is not None or dynamic_shapes is not None):
        raise Error("example_inputs and dynamic_shapes are for a PyTorch module")
    with ExitStack() as stack:
        native = stack.enter_context(to_native(options))
        if is_module or (torch and isinstance(model, torch.export.ExportedProgram)):
            from kerf._torch.export import export

            folder = stack.enter_context(scratch_folder())
            model, layouts, call = export(model, example_inputs, dynamic_shapes, folder)
            native.input_layouts = layouts | native.input_layouts
        elif onnx and isinstance(model, onnx.ModelProto):
            from kerf._proto import save

            file = stack.enter_context(scratch_folder()) / "model.onnx"
            save(model, file)
            model = file
        try:
            wanted = "a path, a ModelProto, a PyTorch module or an ExportedProgram"
            yield Prepared(_path(model, wanted), native, call)
        except MemoryError as lack:
            raise Error("out of memory; a tensor is too large for this machine") from lack


@overload
def compile(
    model: Any,
    output: None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    **options: Unpack[Options],
) -> Model: ...
@overload
def compile(
    model: Any,
    output: PathLike,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    **options: Unpack[Options],
) -> Model | None: ...
def compile(
    model: Any,
    output: PathLike | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    **options: Unpack[Options],
) -> Model | None:
    """Compiles a model, with the tuning database's schedules where it has them.

    Args:
        model: The path of an ONNX file or a .pt2 file, an `onnx.ModelProto`, a
            `torch.export.ExportedProgram`, or a PyTorch module, which is compiled for inference.
        output: A library to write, beside its C header. It is static if it ends in ".a".
        example_inputs: For a module: a tuple of its arguments, or a dict of them by name.
        dynamic_shapes: For a module: the axes that stay symbolic, as `torch.export` takes them.
            `({0: "batch"},)` names the first axis of the only input.
        options: See `Options`.

    Returns:
        The loaded model; or None if `output` is static, or for a device that this machine lacks.
    """
    from kerf import _native

    with (
        prepared(model, options, example_inputs, dynamic_shapes) as (path, native, call),
        scratch_folder() as folder,
    ):
        # The name becomes a SONAME in this process, so it is none that a user's library would have.
        library = _path(folder / "kerf-temporary.so" if output is None else output)
        runs_here = _native.compile(path, native, library) and not library.endswith(".a")
        if not runs_here and output is not None:
            return None
        loaded = load(library, native.threads)
        for name in loaded.description.get("signature", {}).get("changed_inputs", ()):
            warnings.warn(
                f"the module changes its input '{name}', but its library does not", stacklevel=2
            )
        budget = loaded.description.get("budget")
        if budget and budget["products"] and "record" not in budget:
            warnings.warn(_native.UNTUNED_BUDGET, stacklevel=2)
        loaded._call = call
        return loaded


def write_library(model: Path, library: Path, options: Options) -> None:
    """Compiles a file, and loads nothing."""
    from kerf import _native

    with prepared(model, options) as (path, native, _):
        _native.compile(path, native, os.fspath(library))


def load(library: PathLike, threads: int | None = None) -> Model:
    """Loads a compiled library, which runs its code. By default it uses all CPUs."""
    return Model(_path(library), threads or 0)
