"""Tuning, and the database between it and compiling."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import kerf
from support import DIGITS, IMAGES, assert_close, kerf_command, reference


def execute(database, sql):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(sql).fetchall()


def tuned_count(**options):
    model, inputs = kerf.compile(DIGITS, **options), {"images": np.load(IMAGES)}
    assert_close(model.run(inputs).values(), reference(DIGITS)(inputs))
    return sum(kernel["tuned"] for kernel in model.description["kernels"])


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "new folder" / "t.db"
    result = kerf_command("tune", DIGITS, "--time", "1s", "--db", path, "--threads", 2)
    assert "trials" in result.stderr and "warning" not in result.stderr
    return path


def test_records_apply_to_their_own_thread_count(database):
    assert tuned_count(db=database, threads=2) > 0
    assert tuned_count(db=database, threads=1) == 0
    assert tuned_count(no_db=True, threads=2) == 0


def test_a_second_run_tries_new_schedules(database):
    before = execute(database, "SELECT count(*) FROM trials")
    kerf.tune(DIGITS, time=2, db=database, threads=2)
    assert execute(database, "SELECT count(*) FROM trials") > before


def test_an_illegal_record_is_not_used(database):
    execute(database, "UPDATE tasks SET winner = 'tiled rows=1000'")
    assert tuned_count(db=database, threads=2) == 0


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda path: execute(path, "PRAGMA user_version = 99"), "version 99"),
        (lambda path: execute(path, "PRAGMA application_id = 7"), "not a tuning database"),
        (lambda path: path.write_text("some notes" * 99), "not a database"),
    ],
    ids=["newer", "foreign", "text"],
)
def test_a_database_that_is_not_ours_is_left_alone(database, damage, cause):
    damage(database)
    before = database.read_bytes()
    for command in ("tune", "inspect"):
        assert cause in kerf_command(command, DIGITS, "--db", database, status=1).stderr
    assert database.read_bytes() == before
