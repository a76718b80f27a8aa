"""`kerf db`, and databases that are not as they should be."""

import json
import re
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

import kerf
from support import DIGITS, KERF, kerf_command, records, trial_count
from tuning_support import execute, recorded_count


def db(action, database, *arguments, status=0):
    result = kerf_command("db", action, *arguments, "--db", database, status=status)
    return result.stderr if status else result.stdout


def count_recorded(database, **options):
    return recorded_count(kerf.compile(DIGITS, db=database, **options).description["kernels"])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "t.db"
    kerf.tune(DIGITS, time=300, trials=3, db=path)
    return path


@pytest.fixture
def database(original, tmp_path):
    return shutil.copy(original, tmp_path / "t.db")


def test_list_and_show(database):
    listed = json.loads(db("list", database, "--json"))
    [run] = listed["runs"]
    assert (run["model"], run["budget_ms"]) == ("digits.onnx", 300_000)
    assert run["trials"] == trial_count(database) and 0 < run["after_ns"] <= run["before_ns"]
    task = listed["tasks"][0]
    assert task["id"] in db("list", database) and run["device"] in db("list", database)
    [starred] = [line for line in db("show", database, task["id"]).splitlines() if line[0] == "*"]
    assert starred.endswith(task["winner"])
    assert "no record" in db("show", database, "nothing", status=1)


@pytest.mark.parametrize("start, newline", [("", "\n"), ("\ufeff", "\r\n")])
def test_the_export_is_stable_and_whole(database, tmp_path, start, newline):
    text, file, copy = db("export", database), tmp_path / "t.jsonl", tmp_path / "copy.db"
    file.write_text(start + text, newline=newline)
    for _ in range(2):
        db("import", copy, file)
        assert db("export", copy) == text
    assert count_recorded(copy) == len(records(database))


def test_the_order_of_merging_does_not_matter(database, tmp_path):
    other = tmp_path / "other.db"
    kerf.tune(DIGITS, trials=2, db=other)
    db("merge", tmp_path / "ab.db", database, other)
    db("merge", tmp_path / "ba.db", other, database)
    assert db("export", tmp_path / "ab.db") == db("export", tmp_path / "ba.db")
    assert trial_count(tmp_path / "ab.db") >= trial_count(database)
    assert "no such database" in db("merge", database, tmp_path / "absent.db", status=1)


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ('"kerf_tuning_records":2', '"kerf_tuning_records":9', "version 9"),
        ('{"kerf_tuning_records"', '{"notes"', "not the text of"),
        ('"ns":', '"ns":-', "'ns' must be a whole number"),
        ('"schedule":"', '"schedule":"no', "has no generator"),
        ('"winner":"', '"winner":"not ', "not among its successful trials"),
        ('{"trial"', '<<<<<<< HEAD\n{"trial"', "line 4: wanted JSON"),
    ],
)
def test_bad_text_changes_nothing(database, tmp_path, old, new, cause):
    file, before = tmp_path / "t.jsonl", database.read_bytes()
    file.write_text(db("export", database).replace(old, new, 1))
    assert cause in db("import", database, file, status=1)
    assert database.read_bytes() == before


def test_an_illegal_record_is_not_used(database):
    execute(database, "UPDATE tasks SET winner = 'tiled rows=1000'")
    assert count_recorded(database) == 0


def test_another_device_is_chosen_by_name(database):
    all_kernels = count_recorded(database)
    execute(database, "UPDATE tasks SET device = 'The Board', threads = 7")
    assert count_recorded(database) == 0
    assert count_recorded(database, device="board") == all_kernels
    with pytest.raises(kerf.Error, match="the database has: The Board"):
        count_recorded(database, device="laptop")
    with pytest.raises(kerf.Error, match="--threads"):
        count_recorded(database, device="board", threads=2)


def test_records_are_found_whatever_cache_sizes_they_were_stored_with(database):
    """A hybrid CPU reports those of the core that asks, so a model's records may have either."""
    tasks, trials = len(records(database)), trial_count(database)
    [(target,)] = execute(database, "SELECT DISTINCT target FROM tasks")
    for parity, caches in enumerate(["l1=24576 l2=4194304", "l1=98304 l2=3145728"]):
        other = re.sub(r"l1=\d+ l2=\d+", caches, target)
        execute(database, "UPDATE tasks SET target = ? WHERE id % 2 = ?", other, parity)
    assert count_recorded(database) == tasks
    added = kerf.tune(DIGITS, trials=1, db=database).trials
    assert (len(records(database)), trial_count(database)) == (tasks, trials + added)
    assert count_recorded(database, device=records(database)[0]["device"]) == tasks

    execute(database, "UPDATE tasks SET target = target || ' another_feature'")
    assert count_recorded(database) == 0


def test_prune_removes_only_what_is_asked(database):
    tasks = len(records(database))
    execute(database, "UPDATE tasks SET generator_version = 1 WHERE id = 1")
    execute(database, "UPDATE tasks SET device = 'The Board' WHERE id = 2")
    assert count_recorded(database) == tasks - 2
    db("prune", database)
    assert len(records(database)) == tasks - 1
    db("prune", database, "--device", "The Board")
    assert len(records(database)) == count_recorded(database) == tasks - 2


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda path: execute(path, "PRAGMA user_version = 99"), "version 99"),
        (lambda path: execute(path, "PRAGMA application_id = 7"), "not a tuning database"),
        (lambda path: path.write_text("some notes" * 99), "not a database"),
        (lambda path: overwrite(path, 4096, b"\xff" * 8192), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
    ],
    ids=["newer", "foreign", "text", "overwritten", "cut off"],
)
def test_a_database_that_is_not_sound_is_left_alone(database, damage, cause):
    damage(database)
    before = database.read_bytes()
    for command in ("tune", "inspect"):
        assert cause in kerf_command(command, DIGITS, "--db", database, status=1).stderr
    assert database.read_bytes() == before


def test_a_read_only_database_serves_to_compile(database):
    overwrite(database, 18, b"\3")  # SQLite's own mark, as permissions do not stop root.
    before = database.read_bytes()
    assert "read-only" in kerf_command("tune", DIGITS, "--db", database, status=1).stderr
    assert count_recorded(database) == len(records(database)) and database.read_bytes() == before


def test_a_locked_database_is_waited_for_and_then_reported(database):
    with closing(sqlite3.connect(database)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert "is locked" in kerf_command("tune", DIGITS, "--db", database, status=1).stderr


@pytest.mark.parametrize("command", [["tune", DIGITS], ["db", "import", "-"]])
def test_a_full_disk_loses_nothing(database, command):
    before, room = db("export", database), database.stat().st_size
    others = (before.replace('"device":"', f'"device":"{n}').split("\n", 1)[1] for n in range(20))
    result = subprocess.run(
        [KERF, *command, "--db", database],
        input=before + "".join(others),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room // 8, room // 8)),
    )
    assert result.returncode == 1 and "disk may be full" in result.stderr
    assert db("export", database) == before
