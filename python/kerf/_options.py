"""The options of compiling and tuning, and their way to the compiler."""

import difflib
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import numpy.typing as npt

from kerf._arrays import to_numpy
from kerf._runtime import Error

if TYPE_CHECKING:
    from kerf import _native

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The options of the command line, under the same names."""

    target: str
    arch: str
    precision: str
    weights: str | None
    samples: PathLike | Iterable[Mapping[str, npt.ArrayLike]] | None
    """Real inputs: a folder with an .npz file for each run, or a dict of inputs for each."""
    max_error: float | None
    """The relative L2 error against f32 that the tuner may give each output."""
    state: Mapping[str, str]
    """For each output that is state, the input that it is next. A `*` matches alike in both."""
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


def names_in(given: Iterable[str] | None) -> list[str]:
    """A string is one name, not a name for each letter."""
    return [given] if isinstance(given, str) else list(given or ())


def check_names(given: Iterable[str], also: Iterable[str] = ()) -> None:
    known = [*Options.__annotations__, *also]
    if unknown := set(given) - set(known):
        near = difflib.get_close_matches(min(unknown), known, 1)
        advice = f"did you mean '{near[0]}'?" if near else f"wanted {', '.join(known)}"
        raise Error(f"there is no option '{min(unknown)}'; {advice}")


def save_samples(samples: Iterable[Mapping[str, npt.ArrayLike]], folder: Path) -> None:
    wanted = "samples must be a folder, or a list with a dict of inputs for each run"
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise Error(wanted)
    for number, sample in enumerate(samples):
        if not isinstance(sample, Mapping):
            raise Error(f"{wanted}, but number {number} is a {type(sample).__name__}")
        # numpy.savez would take an input called "file" for its own argument.
        with zipfile.ZipFile(folder / f"sample {number}.npz", "w") as archive:
            for name, value in sample.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, to_numpy(value, "input", name))


@contextmanager
def to_native(given: Options) -> Iterator["_native.Options"]:
    from kerf import _native

    check_names(given)
    options = _native.Options()
    options.target = given.get("target", options.target)
    options.arch = given.get("arch", options.arch)
    options.precision = given.get("precision", options.precision)
    options.weights = given.get("weights") or ""
    state = given.get("state") or {}
    if not isinstance(state, Mapping) or not all(
        isinstance(x, str) for x in (*state, *state.values())
    ):
        raise Error("state must be a dict from outputs' names to inputs' names")
    options.state = list(state.items())
    max_error = given.get("max_error")
    if max_error is not None and not isinstance(max_error, int | float | np.floating):
        raise Error(f"max_error is a {type(max_error).__name__}, but must be a number")
    options.max_error = None if max_error is None else float(max_error)
    options.name = given.get("name", options.name)
    options.threads = given.get("threads") or 0
    options.input_layouts = dict(given.get("input_layout") or {})
    options.database = "" if given.get("no_db") else os.fspath(given.get("db") or options.database)
    options.device = given.get("device", "")
    options.disabled_passes = set(names_in(given.get("disable_pass")))
    options.cut_from, options.cut_to = names_in(given.get("from_")), names_in(given.get("to"))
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
                np.save(constants[name], to_numpy(value, "constant", name))
        options.constants = constants
        if isinstance(samples := given.get("samples"), str | os.PathLike):
            options.samples = os.fspath(samples)
        elif samples is not None:
            options.samples = files.enter_context(tempfile.TemporaryDirectory(prefix="samples-"))
            save_samples(samples, Path(options.samples))
        yield options
