"""What was stored or written for each release, in test/compatibility, still works.

Those files never change. A release that changes a format or the ABI adds a folder.
"""

import json
import platform
import shutil
import sqlite3
import subprocess

import numpy as np
import pytest

import kerf
from support import ROOT, kerf_command, write_model
from tuning_support import execute

pytestmark = pytest.mark.parametrize(
    "release", sorted((ROOT / "test/compatibility").iterdir()), ids=lambda path: path.name
)
SQUARE = "(float[N] x) => (float[N] y) { y = Mul(x, x) }"


def assert_whole(database, release):
    """A later format may have more fields, but lacks none and changes none."""
    now = kerf_command("db", "export", "--db", database).stdout.splitlines()[1:]
    then = (release / "tuning.jsonl").read_text().splitlines()[1:]
    for ours, theirs in zip(map(json.loads, now), map(json.loads, then), strict=True):
        [(kind, fields)] = theirs.items()
        assert ours[kind].items() >= fields.items()


def test_the_database(release, tmp_path):
    database = shutil.copy(release / "tuning.db", tmp_path)
    assert_whole(database, release)
    kerf_command("tune", "op:MatMul(a: [3,5], b: [5,7])", "--trials", 2, "--db", database)
    with sqlite3.connect(database) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_database_is_migrated_only_by_a_command_that_writes(release, tmp_path):
    database, fresh = tmp_path / "tuning.db", tmp_path / "fresh.db"
    shutil.copy(release / "tuning.db", database)
    kerf_command("db", "show", "--db", database)
    kerf.compile(write_model(tmp_path, SQUARE), db=database)
    assert database.read_bytes() == (release / "tuning.db").read_bytes()

    for each in (database, fresh):
        kerf_command("db", "import", release / "tuning.jsonl", "--db", each)
    assert_whole(database, release)
    for query in ["PRAGMA user_version", *(f"PRAGMA table_info({t})" for t in ("tasks", "trials"))]:
        assert execute(database, query) == execute(fresh, query)
    assert execute(database, "PRAGMA user_version") == [(3,)]


def test_the_export(release, tmp_path):
    kerf_command("db", "import", release / "tuning.jsonl", "--db", tmp_path / "t.db")
    assert_whole(tmp_path / "t.db", release)


@pytest.mark.parametrize("header", ["its own", "today's"])
def test_the_client(release, header, tmp_path):
    kerf_command("compile", write_model(tmp_path, SQUARE), "-o", tmp_path / "square.so")
    folder = release if header == "its own" else ROOT / "runtime"
    command = ["clang-22", "-Wall", "-Werror", "-I", folder, release / "client.c"]
    command += ["-Wl,-rpath,$ORIGIN"]
    subprocess.run([*command, tmp_path / "square.so", "-o", tmp_path / "client"], check=True)
    subprocess.run(tmp_path / "client", check=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored library is for x86-64")
def test_the_library(release):
    assert kerf.load(release / "square.so")(np.arange(4, dtype="f")).tolist() == [0, 1, 4, 9]
    assert "mul" in kerf_command("profile", release / "square.so", "--time", "1ms").stdout
