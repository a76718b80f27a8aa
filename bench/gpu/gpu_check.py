"""Checks Kerf's results on a GPU, tunes briefly, and races PyTorch. See scripts/gpu-check.

The exit status is 1 if any model is wrong, fails or runs out of time. A goal that is missed is only
reported.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

from gpu_models import MODELS, Model
from gpu_steps import NO_GPU

HERE = Path(__file__).parent


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [model.name for model in MODELS]
    add = parser.add_argument
    add("--small", action="store_true", help="check only the small models")
    add("--only", nargs="+", choices=names, default=names, metavar="MODEL", help=", ".join(names))
    add("--tune", type=float, default=80, metavar="SECONDS", help="of tuning, for each model")
    add("--limit", type=float, default=600, metavar="SECONDS", help="in all, for each model")
    add("--jobs", type=int, default=1, metavar="N", help="models that are checked side by side")
    add("--results", type=Path, default=Path("gpu-check-results"), metavar="FOLDER")
    options = parser.parse_args()
    chosen = [model for model in MODELS if model.name in options.only]
    options.models = [model for model in chosen if model.is_small or not options.small]
    if not options.models:
        parser.error("--small leaves none of the models of --only")
    if not (options.tune > 0 and options.limit > 0 and options.jobs > 0):
        parser.error("--tune, --limit and --jobs must be positive")
    return options


def check_apart(model: Model, options: argparse.Namespace, say: Callable[[str], None]) -> int:
    """Returns the exit status. A kernel that hangs, or spoils its context, costs one model."""
    command = [sys.executable, "-B", "-u", str(HERE / "gpu_steps.py"), model.name]
    command += [str(options.tune), str(options.results)]
    threads = max(len(os.sched_getaffinity(0)) // options.jobs, 1)
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [*command, scratch], stdout=PIPE, stderr=STDOUT, env=environment, start_new_session=True
        ) as child,
    ):

        def kill_all() -> None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)

        begin, alarm = time.monotonic(), threading.Timer(options.limit, kill_all)
        alarm.start()
        try:
            for line in child.stdout or ():
                say(line.decode(errors="replace").rstrip())
            status = child.wait()
        finally:
            alarm.cancel()
            kill_all()
    if status < 0:
        is_late = time.monotonic() - begin >= options.limit
        cause = f"its {options.limit:g} s ran out" if is_late else signal.strsignal(-status)
        say(f"FAILED: {cause}")
    return status


def main() -> int:
    options = parse_arguments()
    begin, one_line_at_a_time, no_gpu = time.monotonic(), threading.Lock(), threading.Event()
    try:
        options.results.mkdir(parents=True, exist_ok=True)
        report = (options.results / "report.txt").open("a")
    except OSError as error:
        sys.exit(f"gpu-check: cannot write the results: {error}")

    def say(line: str) -> None:
        with one_line_at_a_time:
            for stream in (sys.stdout, report):
                print(line, file=stream, flush=True)

    def passes(model: Model) -> bool:
        def say_of_model(line: str) -> None:
            say(f"{time.monotonic() - begin:4.0f} s  {model.name}: {line}")

        status = NO_GPU if no_gpu.is_set() else check_apart(model, options, say_of_model)
        if status == NO_GPU:
            no_gpu.set()
        return status == 0

    with report, ThreadPoolExecutor(options.jobs) as pool:
        verdicts = list(pool.map(passes, options.models))
        if no_gpu.is_set():
            return 1
        failed = [model.name for model, ok in zip(options.models, verdicts, strict=True) if not ok]
        verdict = f"SOME FAILED ({', '.join(failed)})" if failed else "All is right"
        say(f"{verdict}, after {time.monotonic() - begin:.0f} s. Bring back {options.results}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
