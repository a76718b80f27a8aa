from typing import Any

import numpy.typing as npt

class Error(Exception): ...

class Options:
    target: str
    arch: str
    precision: str
    constants: dict[str, str]
    input_layouts: dict[str, str]
    cut_from: list[str]
    cut_to: list[str]
    threads: int
    database: str
    disabled_passes: set[str]
    name: str
    def set_dimension(self, name: str, size: str, /) -> None: ...

class Library:
    threads: int
    description: str
    def check_input_names(self, names: list[str], /) -> None: ...
    def run(self, inputs: tuple[object, ...], /) -> tuple[npt.NDArray[Any], ...] | None: ...
    def run_by_name(
        self, inputs: object, input_names: tuple[str, ...], output_names: tuple[str, ...], /
    ) -> dict[str, npt.NDArray[Any]] | None: ...

class TuningReport:
    elapsed_seconds: float
    trials: int
    default_seconds: float
    best_seconds: float

def compile(model: str, options: Options, output: str | None, /) -> Library | None: ...
def tune(model: str, options: Options, seconds: float, runner: str, /) -> TuningReport: ...
def load(path: str, threads: int, /) -> Library: ...
def has_gpu() -> bool: ...
def operators() -> list[str]: ...
