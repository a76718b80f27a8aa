"""The libraries of `torch.compile`, kept in a folder of limited size."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
        _native.local_device(options.get("target") == "cuda" and _native.has_gpu()),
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


@contextmanager
def _alone_with(key: str) -> Iterator[None]:
    """Ranks reach one graph together. One compiles it, with all cores, and the others load that."""
    with ExitStack() as stack:
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            file = stack.enter_context((cache_folder().parent / "torch.lock").open("a"))
            fcntl.lockf(file, fcntl.LOCK_EX, 1, int(key[:7], 16))
        yield


def _load(path: Path, threads: int | None) -> Model | None:
    model = _loaded.get(path)
    with suppress(Error, OSError):
        model = model or _compiler.load(path, threads)
        os.utime(path)
    return model


def _build(path: Path, threads: int | None, build: Callable[[Path], object]) -> Model:
    limit = _limit()
    with _compiler.scratch_folder() as folder:
        build(draft := folder / "kerf-temporary.so")
        model = _compiler.load(draft, threads)
        with suppress(OSError):
            if draft.stat().st_size <= limit:
                _store(draft, path, limit)
    return model


def library_for(key: str, threads: int | None, build: Callable[[Path], object]) -> Model:
    """`build` writes the library, if there is none. An unusable cache is passed over."""
    path = cache_folder() / f"{key}.so"
    with _alone_with(key):
        model = _loaded[path] = _load(path, threads) or _build(path, threads, build)
    return model
