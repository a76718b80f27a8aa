"""Races a step of training against eager PyTorch and Inductor, each in the best of its forms.

A step is the forward pass, the loss, the backward pass and the optimiser. Kerf is untuned.
"""

import argparse
import ctypes
import gc
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
from torch import distributed

from kerf.torch_backend import FallbackWarning
from timing import Race, milliseconds, print_header, print_row
from training_set import TASKS, Task
from training_steps import VARIANTS, Step, step_of, variants_for

ENGINES = "Kerf", "eager", "Inductor"
# Each engine draws its own dropout masks.
LOSS_TOLERANCE = 0.1


def checked_steps(task: Task, in_bf16: bool = False) -> dict[str, Step]:
    """After three steps, all are compiled, and have learnt alike."""
    torch.compiler.reset()
    steps = {name: step_of(task, variant, in_bf16) for name, variant in variants_for(task).items()}
    losses = {name: [step() for _ in range(3)] for name, step in steps.items()}
    for ours, eager in zip(losses["Kerf"], losses["eager"], strict=True):
        if not abs(ours - eager) <= LOSS_TOLERANCE * max(eager, 1):
            sys.exit(f"{task.name}: the losses differ: {losses}")
    return steps


def row_of(race: Race) -> tuple[list[str], float]:
    """Each engine's best time, and Kerf's lead over the best of the others."""
    names = list(race.rounds[0])
    times = [min(race.seconds(n) for n in names if VARIANTS[n].engine == e) for e in ENGINES]
    lead = min(race.ratio(name, "Kerf") for name in names if name != "Kerf")
    return [*map(milliseconds, times), f"{lead:.2f}x"], lead


def print_speeds(title: str, races: dict[str, Race]) -> None:
    print_header(title, *ENGINES, "Lead")
    rows = {name: row_of(race) for name, race in races.items()}
    for name, (cells, _) in rows.items():
        print_row([name, *cells])
    mean = statistics.geometric_mean(lead for _, lead in rows.values())
    print_row(["Geometric mean", "", "", "", f"{mean:.2f}x"])


def speed(args: argparse.Namespace, in_bf16: bool = False) -> None:
    races = {name: Race(checked_steps(TASKS[name], in_bf16), args.rounds) for name in args.models}
    print_speeds(f"A step in {'bf16' if in_bf16 else 'f32'}, ms", races)


def bf16(args: argparse.Namespace) -> None:
    if {"avx512_bf16", "amx_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split()):
        speed(args, in_bf16=True)
    else:
        print("\nThis CPU has no bf16 instructions, so bf16 is not timed.")


def as_rank(args: argparse.Namespace) -> None:
    """A burst is one step, so that both ranks take the same number."""
    distributed.init_process_group("gloo")
    races = {name: Race(checked_steps(TASKS[name]), args.rounds, 0) for name in args.models}
    if distributed.get_rank() == 0:
        print_speeds(f"A step under DDP, {distributed.get_world_size()} processes, ms", races)
    distributed.destroy_process_group()


def ddp(args: argparse.Namespace) -> None:
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command += ["--local-addr=127.0.0.1", __file__, "--child=rank", f"--rounds={args.rounds}"]
    command += [f"--threads={max(args.threads // 2, 1)}", "--models", *args.models]
    subprocess.run(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)


# Each of these figures is taken in a process of its own.


def first_step(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def resident(field: str) -> float:
    found = re.search(rf"{field}:(.*)kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def peak_memory(task: Task, variant: str) -> tuple[float, float]:
    """The most that the process holds in a later step, and what is left without the model."""
    step = step_of(task, VARIANTS[variant])
    for _ in range(3):
        step()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    for _ in range(3):
        step()
    peak = resident("VmHWM")
    del step
    torch.compiler.reset()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return peak, resident("VmRSS")


def in_child(what: str, name: str, variant: str, threads: int, **variables: str) -> list[float]:
    command = [sys.executable, __file__, f"--child={what}", f"--variant={variant}"]
    command += [f"--threads={threads}", "--models", name]
    return list(map(float, subprocess.check_output(command, env=os.environ | variables).split()))


def first(args: argparse.Namespace) -> None:
    print_header("The first step, s", "Kerf", "Inductor", "Share")
    for name in args.models:
        with tempfile.TemporaryDirectory() as empty:
            caches = {"XDG_CACHE_HOME": empty, "TORCHINDUCTOR_CACHE_DIR": empty, "TMPDIR": empty}
            [ours], [theirs] = (
                in_child("first", name, engine, args.threads, **caches)
                for engine in ("Kerf", "Inductor")
            )
        print_row([name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.0%}"])


def memory(args: argparse.Namespace) -> None:
    """For the model's figure, each tensor is mapped by itself, so `malloc` keeps nothing.
    It has the weights, the optimiser's state, the step's tensors, and any graphs and code."""
    titles = "The model, Kerf", "The model, eager", "The process, Kerf", "The process, eager"
    print_header("Peak memory, MB", *titles)
    for name in args.models:
        own, whole = {}, {}
        for key, variant in variants_for(TASKS[name]).items():
            if variant.engine != "Inductor":
                whole[key], _ = in_child("memory", name, key, args.threads)
                peak, rest = in_child(
                    "memory", name, key, args.threads, MALLOC_MMAP_THRESHOLD_="16384"
                )
                own[key] = peak - rest
        sizes = own.pop("Kerf"), min(own.values()), whole.pop("Kerf"), min(whole.values())
        print_row([name, *(f"{size:.0f}" for size in sizes)])


PARTS = {part.__name__: part for part in (speed, bf16, first, memory, ddp)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--variant", help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("error", FallbackWarning)
    torch.set_num_threads(args.threads)
    if args.child == "rank":
        as_rank(args)
    elif args.child == "first":
        print(first_step(step_of(TASKS[args.models[0]], VARIANTS[args.variant])))
    elif args.child == "memory":
        print(*peak_memory(TASKS[args.models[0]], args.variant))
    else:
        for part in args.parts:
            PARTS[part](args)


if __name__ == "__main__":
    main()
