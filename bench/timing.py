"""Times engines side by side.

They take turns, a burst of runs each, so that a drift in the machine's speed hits them alike. A
ratio is the median over the rounds of the two bursts' medians.
"""

import ctypes
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

BURST_SECONDS = 0.15
# Of a burst: long enough for the last engine's spinning threads to fall asleep.
REST = 2 / 3


class Ceiling:
    """The peak f32 rate, and the bandwidth, of some number of threads."""

    def __init__(self, folder: Path, arch: str = "native") -> None:
        source, library = Path(__file__).with_name("ceiling.c"), folder / "ceiling.so"
        flags = ["-O2", f"-march={arch}", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["clang-22", *flags, source, "-o", library], check=True)
        self.reader = ctypes.CDLL(str(library)).read_bytes
        self.reader.argtypes, self.reader.restype = [ctypes.c_void_p, *[ctypes.c_int64] * 2], None
        self.kernel = ctypes.CDLL(str(library)).multiply_add
        self.kernel.argtypes, self.kernel.restype = [ctypes.c_int64], ctypes.c_double

    def flops_per_second(self, threads: int) -> float:
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            flops: float = sum(pool.map(self.kernel, [10_000_000] * threads))
            return flops / (time.perf_counter() - start)

    def bytes_per_second(self, threads: int, size: int, repeats: int = 20) -> float:
        """The best rate of reading `size` bytes again and again, as a model reads its own."""
        parts = np.ones((threads, size // threads), np.uint8)

        def read(part: Any, streams: int) -> None:
            for _ in range(repeats):
                self.reader(part.ctypes.data, part.nbytes, streams)

        def rate(streams: int) -> float:
            with ThreadPoolExecutor(threads) as pool:
                start = time.perf_counter()
                list(pool.map(read, parts, [streams] * threads))
                return repeats * size / (time.perf_counter() - start)

        return max(map(rate, [1, 2, 4, 8]))


def burst(engine: Callable[[], object], seconds: float) -> float:
    time.sleep(REST * seconds)
    engine()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        engine()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Race:
    def __init__(
        self,
        engines: Mapping[str, Callable[[], object]],
        rounds: int,
        seconds: float = BURST_SECONDS,
    ) -> None:
        self.rounds = [
            {
                name: burst(engines[name], seconds)
                for name in list(engines)[:: -1 if number % 2 else 1]
            }
            for number in range(rounds)
        ]

    def seconds(self, name: str) -> float:
        return statistics.median(times[name] for times in self.rounds)

    def ratio(self, slower: str, faster: str) -> float:
        return statistics.median(times[slower] / times[faster] for times in self.rounds)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(cells)
    print_row(["---"] * len(cells))
