"""What the tests of tuning share."""

import json
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from support import ROOT, kerf_command

RUNNER = ROOT / "build/bin/kerf-runner"


def execute(database, sql, *parameters):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


def kernels_of(model, *options):
    return json.loads(kerf_command("inspect", model, "--json", *options).stdout)["kernels"]


def recorded_count(kernels):
    """Those whose schedule comes from a record, which may have kept the default."""
    return sum("record" in kernel for kernel in kernels)


def scripted_runner(model, ratios, *options):
    """The command for a runner on which all schedules take the same time, but as `ratios` says.

    For a part of a label, that has the time of every schedule but the default, over the default's:
    alone, and in the model. None is for a kernel that does not run there.
    """
    script, kernels = {}, kernels_of(model, "--no-db", *options)
    for part, (alone, in_model) in ratios.items():
        [kernel] = [kernel for kernel in kernels if part in kernel["label"]]
        script[kernel["label"]] = {
            "default": kernel["schedule"],
            "alone": alone,
            "in_model": in_model,
        }
    return _runner_of(script)


def runner_with_factors(*factors):
    """A kernel takes `factor` times as long if its description has that `value` of `field`."""
    return _runner_of({"factors": factors})


def _runner_of(script):
    program = Path(__file__).with_name("scripted_runner.py")
    return shlex.join([sys.executable, "-S", str(program), str(RUNNER), json.dumps(script)])


def tuned_labels(model, database, *options):
    """Of the kernels that tuning has changed. Each must have its record's winner."""
    listed = json.loads(kerf_command("db", "list", "--json", "--db", database).stdout)
    winners = {task["id"]: task["winner"] for task in listed["tasks"]}
    kernels = kernels_of(model, "--db", database, *options)
    assert all(k["schedule"] == winners[k["record"]] for k in kernels if "record" in k)
    return [kernel["label"] for kernel in kernels if kernel["tuned"]]
