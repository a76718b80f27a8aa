from collections.abc import Callable

GRAPH_ID: str
UNTUNED_BUDGET: str

class Options:
    target: str
    arch: str
    precision: str
    weights: str
    state: list[tuple[str, str]]
    constants: dict[str, str]
    input_layouts: dict[str, str]
    cut_from: list[str]
    cut_to: list[str]
    threads: int
    samples: str
    max_error: float | None
    database: str
    device: str
    disabled_passes: set[str]
    name: str
    def set_dimension(self, name: str, size: str, /) -> None: ...

class TuningOptions:
    seconds: float
    max_trials: int
    kernels: set[str]
    runner: str

class TuningReport:
    error: float
    formats: dict[str, int]
    changes: list[str]
    seconds_before: float
    seconds_after: float
    unconfirmed: int
    elapsed_seconds: float
    trials: int
    default_seconds: float
    best_seconds: float
    latest: tuple[str, str, float, str]

def compile(model: str, options: Options, output: str, /) -> bool: ...
def tune(
    model: str, options: Options, tuning: TuningOptions, on_trial: Callable[[TuningReport], None], /
) -> TuningReport: ...
def kernel_ids(model: str, options: Options, /) -> list[str]: ...
def data_files(model: str, options: Options, /) -> list[str]: ...
def read_tensor(path: str, /) -> tuple[str, list[int], bytes]: ...
def local_device(is_gpu: bool, /) -> tuple[str, int]: ...
def local_target() -> str: ...
def has_gpu() -> bool: ...
def operators() -> list[str]: ...
def torch_operators() -> list[str]: ...
def has_torch_operator(target: str, is_complex: bool, /) -> bool: ...
def main(arguments: list[bytes], programs: str, /) -> int: ...
