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

class TuningReport:
    elapsed_seconds: float
    trials: int
    default_seconds: float
    best_seconds: float

def compile(model: str, options: Options, output: str, /) -> bool: ...
def tune(model: str, options: Options, seconds: float, runner: str, /) -> TuningReport: ...
def has_gpu() -> bool: ...
def operators() -> list[str]: ...
