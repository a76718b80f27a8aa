"""Tuning."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Unpack

from kerf._compiler import PROGRAMS, prepared
from kerf._options import Options, PathLike, names_in
from kerf._runtime import Error


@dataclass(frozen=True)
class Trial:
    """One schedule of one kernel, which has just been tried."""

    number: int
    """Among this run's trials, from 1."""
    kernel: str
    schedule: str
    seconds: float | None
    """None if it failed."""
    failure: str | None
    speedup: float
    """The defaults' time over the best schedules', of all kernels that have been measured."""
    elapsed_seconds: float


@dataclass(frozen=True)
class TuningResult:
    """What a run of `tune` did."""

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
    error: float = 0
    """With `max_error`: the largest error of the chosen precision on the held-out samples."""
    formats: dict[str, int] = field(default_factory=dict)
    """With `max_error`: how many products and convs have each format."""
    changes: list[str] = field(default_factory=list)
    """A line for each schedule and each answer that this run has changed."""


@contextmanager
def _logger(folder: PathLike | None) -> Iterator[Callable[[Trial], None]]:
    if folder is None:
        yield lambda trial: None
        return
    try:
        from tensorboard.summary import Writer
    except ImportError as lack:
        raise Error("logging to TensorBoard needs the tensorboard package") from lack
    writer = Writer(str(folder))

    def log(trial: Trial) -> None:
        writer.add_scalar("model/speed-up", trial.speedup, trial.number)
        if trial.seconds is not None:
            writer.add_scalar(f"microseconds/{trial.kernel}", trial.seconds * 1e6, trial.number)

    try:
        yield log
    finally:
        writer.close()


def tune(
    model: Any,
    time: float = 60,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    runner: str | None = None,
    trials: int | None = None,
    kernels: Iterable[str] = (),
    callback: Callable[[Trial], object] | None = None,
    tensorboard: PathLike | None = None,
    **options: Unpack[Options],
) -> TuningResult:
    """Times choices for up to `time` seconds, and stores the best for `compile` to use.

    With `samples` and `max_error`, those include the precision of each product and conv.

    Ctrl-C, or an exception in `callback`, stops it. The trials so far are kept.

    Args:
        model, example_inputs, dynamic_shapes, options: As for `compile`.
        runner: A shell command that starts kerf-runner, such as "ssh board kerf-runner".
        trials: How many to make of each kernel, if the time allows.
        kernels: Only these, of `kernel_ids`; "graph" stands for the precision and the decisions.
        callback: Is called with each `Trial`.
        tensorboard: A folder to log the curves in.
    """
    from kerf import _native

    tuning = _native.TuningOptions()
    tuning.seconds, tuning.max_trials = time, trials or 0
    tuning.kernels = set(names_in(kernels))
    tuning.runner = runner or shlex.quote(str(PROGRAMS / "kerf-runner"))
    with (
        _logger(tensorboard) as log,
        prepared(model, options, example_inputs, dynamic_shapes) as (path, native, _),
    ):

        def hear(report: "_native.TuningReport") -> None:
            kernel, schedule, seconds, failure = report.latest
            speedup = report.default_seconds / report.best_seconds if report.best_seconds else 1
            trial = Trial(
                report.trials,
                kernel,
                schedule,
                None if failure else seconds,
                failure or None,
                speedup,
                report.elapsed_seconds,
            )
            log(trial)
            if callback:
                callback(trial)

        report = _native.tune(path, native, tuning, hear)
    return TuningResult(*(getattr(report, each.name) for each in fields(TuningResult)))


def kernel_ids(model: Any, **options: Unpack[Options]) -> list[str]:
    """A name for each kernel of the model. Kernels that share one share their tuning."""
    from kerf import _native

    with prepared(model, options) as (path, native, _):
        return _native.kernel_ids(path, native)
