"""Compiling, tuning and loading."""

import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np
import numpy.typing as npt

from kerf import _runtime
from kerf._model import Model
from kerf._runtime import Error

if TYPE_CHECKING:
    from kerf import _native

PathLike = str | os.PathLike[str]
PROGRAMS = Path(__file__).parent / "bin"


class Options(TypedDict, total=False):
    """The options of the command line, under the same names."""

    target: str
    arch: str
    precision: str
    dims: Mapping[str, int | tuple[int, int | Sequence[int], int] | str]
    """A size, or (min, typical, max), for each symbolic dimension to fix or bound.
    Several typical sizes each get schedules of their own."""
    const: Mapping[str, npt.ArrayLike | PathLike]
    """An array, or a tensor file, for each input to turn into a constant."""
    input_layout: Mapping[str, str]
    from_: Iterable[str]
    to: Iterable[str]
    threads: int | None
    db: PathLike | None
    no_db: bool
    device: str
    disable_pass: Iterable[str]
    name: str


def _names(given: Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


@contextmanager
def _native_options(given: Options) -> Iterator["_native.Options"]:
    from kerf import _native

    if unknown := given.keys() - Options.__annotations__.keys():
        raise Error(
            f"there is no option {min(unknown)}; wanted {', '.join(Options.__annotations__)}"
        )
    options = _native.Options()
    options.target = given.get("target", options.target)
    options.arch = given.get("arch", options.arch)
    options.precision = given.get("precision", options.precision)
    options.name = given.get("name", options.name)
    options.threads = given.get("threads") or 0
    options.input_layouts = dict(given.get("input_layout") or {})
    options.database = "" if given.get("no_db") else os.fspath(given.get("db") or options.database)
    options.device = given.get("device", "")
    options.disabled_passes = set(_names(given.get("disable_pass")))
    options.cut_from, options.cut_to = _names(given.get("from_")), _names(given.get("to"))
    for name, size in (given.get("dims") or {}).items():
        parts = size if isinstance(size, tuple | list) else [size]
        options.set_dimension(name, ":".join(",".join(map(str, np.ravel(n))) for n in parts))

    with ExitStack() as files:
        constants = {}
        for name, value in (given.get("const") or {}).items():
            if isinstance(value, str | os.PathLike):
                constants[name] = os.fspath(value)
            else:
                constants[name] = files.enter_context(
                    tempfile.NamedTemporaryFile(suffix=".npy")
                ).name
                np.save(constants[name], value)
        options.constants = constants
        yield options


def _path(file: PathLike) -> str:
    if not isinstance(file, str | os.PathLike):
        raise Error(f"got a {type(file).__name__}, but wanted the path of a file")
    return os.fspath(file)


def compile(
    model: PathLike, output: PathLike | None = None, **options: Unpack[Options]
) -> Model | None:
    """Compiles an ONNX file, with the tuning database's schedules where it has them.

    With `output`, also writes that library and its C header. Returns the loaded model, or
    None if the library was written for a CPU or a GPU that this machine lacks.
    """
    from kerf import _native

    with _native_options(options) as native, tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "model.so") if output is None else _path(output)
        runs_here = _native.compile(_path(model), native, library)
        return load(library, native.threads) if runs_here or output is None else None


def load(library: PathLike, threads: int | None = None) -> Model:
    """Loads a compiled library, which runs its code. By default it uses all CPUs."""
    return Model(_runtime.load(_path(library), threads or 0))


@dataclass(frozen=True)
class TuningResult:
    trials: int
    elapsed_seconds: float
    default_seconds: float
    """This and the next are sums over the kernels that were measured, each run by itself."""
    best_seconds: float
    seconds_before: float
    """This and the next are the whole model's; 0 if it was not timed."""
    seconds_after: float
    unconfirmed: int
    """The kernels whose best schedule is not used yet, as the whole model was not timed."""


def tune(
    model: PathLike,
    time: float = 60,
    *,
    runner: str | None = None,
    trials: int | None = None,
    kernels: Iterable[str] = (),
    **options: Unpack[Options],
) -> TuningResult:
    """Times schedules for up to `time` seconds, and stores the best for `compile` to use.

    Args:
        runner: A shell command that starts kerf-runner, such as "ssh board kerf-runner".
        trials: How many to make of each kernel, if the time allows.
        kernels: Only these, of `kernel_ids`.
    """
    from kerf import _native

    tuning = _native.TuningOptions()
    tuning.seconds, tuning.max_trials, tuning.kernels = time, trials or 0, set(kernels)
    tuning.runner = runner or shlex.quote(str(PROGRAMS / "kerf-runner"))
    with _native_options(options) as native:
        report = _native.tune(_path(model), native, tuning)
    return TuningResult(*(getattr(report, field.name) for field in fields(TuningResult)))


def kernel_ids(model: PathLike, **options: Unpack[Options]) -> list[str]:
    """A name for each kernel of the model. Kernels that share one share their tuning."""
    from kerf import _native

    with _native_options(options) as native:
        return _native.kernel_ids(_path(model), native)


def data_files(model: PathLike, **options: Unpack[Options]) -> list[str]:
    """The files that hold the model's weights, relative to its folder."""
    from kerf import _native

    with _native_options(options) as native:
        return _native.data_files(_path(model), native)
