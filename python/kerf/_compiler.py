"""Compiling and loading."""

import os
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

from kerf._model import Model
from kerf._options import Options, PathLike, to_native
from kerf._runtime import Error

if TYPE_CHECKING:
    from kerf import _native

PROGRAMS = Path(__file__).parent / "bin"


def _path(file: PathLike, wanted: str = "the path of a file") -> str:
    if not isinstance(file, str | os.PathLike):
        raise Error(f"got a {type(file).__name__}, but wanted {wanted}")
    return os.fspath(file)


@contextmanager
def _scratch_folder() -> Iterator[Path]:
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


@contextmanager
def prepared(
    model: Any, options: Options, example_inputs: Any = None, dynamic_shapes: Any = None
) -> Iterator[tuple[str, "_native.Options"]]:
    """A file for the compiler to read, and its options."""
    torch, onnx = sys.modules.get("torch"), sys.modules.get("onnx")
    with ExitStack() as stack:
        native = stack.enter_context(to_native(options))
        if torch and isinstance(model, torch.nn.Module):
            from kerf._export import export

            file = stack.enter_context(_scratch_folder()) / f"{type(model).__name__}.onnx"
            layouts = export(model, example_inputs, dynamic_shapes, file)
            native.input_layouts = layouts | native.input_layouts
            model = file
        elif example_inputs is not None or dynamic_shapes is not None:
            raise Error("example_inputs and dynamic_shapes are for a PyTorch module")
        elif onnx and isinstance(model, onnx.ModelProto):
            from kerf._proto import save

            file = stack.enter_context(_scratch_folder()) / "model.onnx"
            save(model, file)
            model = file
        try:
            yield _path(model, "the path of an ONNX file, a ModelProto or a PyTorch module"), native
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
        model: The path of an ONNX file, an `onnx.ModelProto`, or a PyTorch module, which is
            compiled for inference.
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
        prepared(model, options, example_inputs, dynamic_shapes) as (path, native),
        _scratch_folder() as folder,
    ):
        # The name becomes a SONAME in this process, so it is none that a user's library would have.
        library = _path(folder / "kerf-temporary.so" if output is None else output)
        runs_here = _native.compile(path, native, library) and not library.endswith(".a")
        return load(library, native.threads) if runs_here or output is None else None


def load(library: PathLike, threads: int | None = None) -> Model:
    """Loads a compiled library, which runs its code. By default it uses all CPUs."""
    return Model(_path(library), threads or 0)
