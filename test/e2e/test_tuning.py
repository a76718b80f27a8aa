"""Tuning, and what compiling makes of it."""

import signal
import subprocess

import numpy as np
import pytest

import kerf
from support import (
    DIGITS,
    IMAGES,
    KERF,
    assert_close,
    kerf_command,
    random_inputs,
    records,
    reference,
    trial_count,
    wait_until,
    write_model,
)

PRODUCT = "op:MatMul(a: [96,200], b: [200,120])"


def tuned_count(**options):
    model, inputs = kerf.compile(DIGITS, **options), {"images": np.load(IMAGES)}
    assert_close(model.run(inputs).values(), reference(DIGITS)(inputs))
    return sum(kernel["tuned"] for kernel in model.description["kernels"])


def schedules(database):
    return {(task["id"], t["schedule"]) for task in records(database) for t in task["trials"]}


def start_tuning(database, *options):
    command = [KERF, "tune", DIGITS, "--db", database, "--time", "10m", *map(str, options)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_records_apply_to_their_own_thread_count(tmp_path):
    database = tmp_path / "new folder" / "t.db"
    result = kerf_command("tune", DIGITS, "--trials", 2, "--db", database, "--threads", 2)
    assert "trials" in result.stderr and "warning" not in result.stderr
    assert "the whole model" in result.stdout
    tuned = tuned_count(db=database, threads=2)
    assert tuned > 0
    assert tuned_count(db=database, threads=1) == 0
    assert tuned_count(no_db=True, threads=2) == 0
    options = ["-o", tmp_path / "m.so", "--db", database, "--threads", 2]
    assert f"{tuned} tuned and 0 with default" in kerf_command("compile", DIGITS, *options).stderr


def test_a_library_depends_only_on_the_model_the_options_and_the_records(tmp_path):
    kerf.tune(DIGITS, trials=3, db=tmp_path / "t.db")
    kerf_command("db", "merge", tmp_path / "t.db", "--db", tmp_path / "copy.db")
    kerf.compile(DIGITS, tmp_path / "a.so", db=tmp_path / "t.db")
    kerf_command("compile", DIGITS, "-o", tmp_path / "b.so", "--db", tmp_path / "copy.db")
    assert (tmp_path / "a.so").read_bytes() == (tmp_path / "b.so").read_bytes()


def test_it_stops_when_nothing_is_left_to_gain(tmp_path):
    result = kerf.tune("op:Relu(x: [64])", time=1e6, db=tmp_path / "t.db")
    assert 0 < result.trials < 100


@pytest.mark.parametrize("blow, status", [(signal.SIGINT, 1), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_run_that_is_cut_short_is_resumed(tmp_path, blow, status):
    database = tmp_path / "t.db"
    with start_tuning(database, "--trials", 1000) as tuner:
        wait_until(lambda: trial_count(database) >= 8)
        seen = schedules(database)
        tuner.send_signal(blow)
        _, messages = tuner.communicate()
    assert tuner.returncode == status
    assert blow == signal.SIGKILL or "the next run resumes" in messages
    before = schedules(database)
    assert seen <= before
    result = kerf.tune(DIGITS, trials=2, db=database)
    assert len(schedules(database) - before) == result.trials > 0
    assert before <= schedules(database) and tuned_count(db=database) > 0


def test_tuners_share_a_database(tmp_path):
    database = tmp_path / "t.db"
    tuners = [start_tuning(database, "--trials", 3, "--threads", n) for n in (1, 1, 2)]
    for tuner in tuners:
        _, messages = tuner.communicate()
        assert tuner.returncode == 0, messages
    assert tuned_count(db=database, threads=1) == tuned_count(db=database, threads=2) > 0


def test_one_operator_needs_no_model_file(tmp_path):
    database, library = tmp_path / "t.db", tmp_path / "product.so"
    kerf_command("tune", PRODUCT, "--trials", 3, "--db", database)
    assert "1 tuned" in kerf_command("compile", PRODUCT, "-o", library, "--db", database).stderr
    model = kerf.load(library)
    a, b = random_inputs(model).values()
    assert_close([model(a, b)], [a @ b])
    conv = kerf.compile("op:Conv(x: [N,3,9,9], w: [4,3,3,3], strides=[2,2], auto_pad=SAME_UPPER)")
    assert conv.outputs[0].shape == ("N", 4, 5, 5)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("op:MatMul", "name and '('"),
        ("op:MatMul(a: [2,3], b: [4,5])", "MatMul"),
        ("op:Relu(x: real[2])", "unknown type 'real'"),
        ("op:Relu(x: [2,-1])", "'-1'"),
        ("op:Nothing(x: [2])", "Nothing"),
    ],
)
def test_a_bad_operator_is_refused(text, cause):
    assert cause in kerf_command("tune", text, status=1).stderr


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_each_typical_size_has_schedules_of_its_own(tmp_path, simulator, target):
    path = write_model(
        tmp_path,
        "(float[T, 64] x) => (float[T, 48] y) { h = MatMul(x, w) y = Softmax(h) }",
        {"w": (64, 48)},
    )
    options = {"target": target, "dims": {"T": (1, (1, 100), 300)}, "db": tmp_path / "t.db"}
    if target == "cpu":
        kerf.tune(path, trials=2, **options)
        assert len(records(tmp_path / "t.db")) == 2 * len(kerf.kernel_ids(path))
    model = kerf.compile(path, **options)
    for length in (1, 2, 9, 11, 100, 300):
        inputs = random_inputs(model, T=length)
        assert_close(model.run(inputs).values(), reference(path)(inputs))


def test_even_the_shortest_run_makes_a_trial(tmp_path):
    assert kerf.tune(DIGITS, time=1e-9, db=tmp_path / "t.db").trials == 1
