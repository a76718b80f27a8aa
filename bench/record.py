"""Runs the benchmarks of docs/performance.md, and saves their tables in docs/results.

Afterwards, `scripts/bench publish` carries the new figures to the pages and the plots.
"""

import argparse
import datetime
import importlib.metadata
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from tables import RESULTS, parse

ROOT = Path(__file__).parents[1]
# The arguments of scripts/bench for each file. These run on any machine.
USUAL = {
    "race": ["race --sets large families int8 small --rounds 7 --tune 0"],
    "precision": ["precision --other-time 30 --budgets 0.001 0.01 0.03 0.1"],
    "decoders": ["decoders"],
    "training": ["training"],
    "from_pytorch": ["from_pytorch --rounds 5"],
    "tuning": ["tuning gains"],
    "search": ["tuning search"],
    "operators": ["operators"],
    "drawn": [f"operators --drawn {seed}" for seed in range(21, 26)],
    "sizes": ["studies sizes batches", "studies pixels --threads 1"],
    "cores": ["studies cores"],
    "passes": ["studies passes avx2"],
    "weights": ["studies weights"],
    "first_run": ["studies first_run"],
    "compile_cost": ["compile_cost"],
}
# These need bf16 instructions, AVX-512, and IREE's packages.
ON_REQUEST = {
    "bf16": ["race --sets bf16 --tune 10"],
    "programs": ["studies programs"],
    "compilers": ["studies compilers"],
}
BENCHMARKS = USUAL | ON_REQUEST
RIVALS = "onnxruntime", "openvino", "torch", "llama_cpp_python", "iree-base-compiler"


def output_of(arguments: str) -> str:
    """Also shows it as it comes."""
    command, lines = [str(ROOT / "scripts/bench"), *arguments.split()], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode != 0:
        sys.exit(f"scripts/bench {arguments} failed, so its results were not saved")
    return "".join(lines)


def circumstances(seconds: float) -> str:
    cpus = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["a CPU"]
    versions = {each.name: each.version for each in importlib.metadata.distributions()}
    rivals = ", ".join(f"{name} {versions[name]}" for name in RIVALS if name in versions)
    duration = f"{seconds / 60:.0f} minutes" if seconds >= 90 else "about a minute"
    return (
        f"Measured on {datetime.date.today()}, on {len(os.sched_getaffinity(0))} logical cores of "
        f"{cpus[0]}, in {duration}.\nThe rivals were {rivals}.\n"
    )


def record(name: str) -> None:
    start = time.monotonic()
    output = "".join(map(output_of, BENCHMARKS[name]))
    tables = [table.markdown() for table in parse(output) if table.rows]
    if not tables:
        sys.exit(f"{name} measured nothing on this machine, so its results stay as they were")
    commands = "".join(f"    scripts/bench {arguments}\n" for arguments in BENCHMARKS[name])
    remarks = re.findall(r"^(?:MISSED|Ceiling).*\n", output, re.MULTILINE)
    parts = [f"# {name}\n", commands, circumstances(time.monotonic() - start), *tables, *remarks]
    (RESULTS / f"{name}.md").write_text("\n".join(parts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all but {', '.join(ON_REQUEST)}")
    names = parser.parse_args().names or list(USUAL)
    if not set(names) <= set(BENCHMARKS):
        parser.error(f"the names are {', '.join(BENCHMARKS)}")
    for name in names:
        record(name)


if __name__ == "__main__":
    main()
