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
HISTORY = """(float[N] x, float[T] past) => (float[1] total, float[1] draw, float[U] present) {
    squares = Mul(x, x)
    present = Concat<axis = 0>(past, squares)
    total = ReduceSum(present)
    draw = RandomUniform<shape = [1]>() }"""
# The model and the options behind each stored library, by its name.
LIBRARIES = {"square.so": (SQUARE, []), "history.so": (HISTORY, ["--state", "present=past"])}
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the libraries are x86-64's")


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


def run_client(release, header_folder, library, folder):
    command = ["clang-22", "-Wall", "-Werror", "-I", header_folder, release / "client.c", library]
    subprocess.run([*command, f"-Wl,-rpath,{library.parent}", "-o", folder / "client"], check=True)
    subprocess.run(folder / "client", check=True)


@pytest.mark.parametrize("header", ["its own", "today's"])
def test_the_client(release, header, tmp_path):
    [stored] = release.glob("*.so")
    text, options = LIBRARIES[stored.name]
    library = tmp_path / stored.name
    kerf_command("compile", write_model(tmp_path, text), *options, "-o", library)
    run_client(release, release if header == "its own" else ROOT / "runtime", library, tmp_path)


@needs_x86
def test_the_library(release, tmp_path):
    [library] = release.glob("*.so")
    run_client(release, release, library, tmp_path)
    model, x = kerf.load(library), np.arange(4, dtype="f")
    if library.name == "history.so":
        session = model.session()
        assert [session.run({"x": x})["total"].item() for _ in range(2)] == [14, 28]
    else:
        assert model(x).tolist() == [0, 1, 4, 9]
    assert "mul" in kerf_command("profile", library, "--time", "1ms").stdout
