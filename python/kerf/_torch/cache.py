"""The libraries of `torch.compile`, kept in a folder of limited size."""

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kerf import _compiler, _native
from kerf._model import Model
from kerf._options import Options
from kerf._runtime import Error
from kerf._torch.archive import bytes_of
from kerf._torch.region import Program

LIMIT_VARIABLE, DEFAULT_LIMIT = "KERF_TORCH_CACHE_BYTES", 1 << 30

_loaded: weakref.WeakValueDictionary[Path, Model] = weakref.WeakValueDictionary()


def cache_folder() -> Path:
    """Where the libraries are kept. It may be emptied at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerf" / "torch"


def _limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT)
    if not text.isdecimal():
        raise ValueError(f"{LIMIT_VARIABLE} is '{text}', but must be a number of bytes")
    return int(text)


def key_of(program: Program, options: Options, tunes: bool) -> str:
    """Of all that the library depends on. One that `tunes` updates the database itself."""
    files = [Path(_native.__file__)]
    if not tunes and not options.get("no_db"):
        database = options.get("db") or _native.Options().database
        files += [Path(database), Path(f"{database}-wal")]
    facts = (
        program.text,
        sorted(options.items()),
        tunes,
        [
            (status.st_size, status.st_mtime_ns)
            for status in map(Path.stat, filter(Path.exists, files))
        ],
        _native.local_device(False),
        _native.local_target(),
    )
    digest = hashlib.sha256(repr(facts).encode())
    for constant in program.weights.values():
        digest.update(bytes_of(constant))
    return digest.hexdigest()[:32]


def _store(library: Path, path: Path, limit: int) -> None:
    """Makes room by removing those that were used longest ago."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        Path(shutil.copy(library, scratch)).rename(path)
    statuses = {}
    for entry in path.parent.glob("*.so"):
        with suppress(FileNotFoundError):  # Another process is making room too.
            statuses[entry] = entry.stat()
    for entry in sorted(statuses, key=lambda entry: -statuses[entry].st_mtime_ns):
        limit -= statuses[entry].st_size
        if limit < 0:
            entry.unlink(missing_ok=True)


def library_for(key: str, threads: int | None, build: Callable[[Path], object]) -> Model:
    """`build` writes the library, if there is none. An unusable cache is passed over."""
    path, limit = cache_folder() / f"{key}.so", _limit()
    model = _loaded.get(path)
    with suppress(Error, OSError):
        model = model or _compiler.load(path, threads)
        os.utime(path)
    if model is None:
        with _compiler.scratch_folder() as folder:
            build(draft := folder / "kerf-temporary.so")
            model = _compiler.load(draft, threads)
            with suppress(OSError):
                if draft.stat().st_size <= limit:
                    _store(draft, path, limit)
    _loaded[path] = model
    return model
