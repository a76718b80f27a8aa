"""Tuning, and what compiling makes of it."""

import json
import re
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
from tuning_support import execute, kernels_of, recorded_count

PRODUCT = "op:MatMul(a: [96,200], b: [200,120])"


def count_recorded(**options):
    model, inputs = kerf.compile(DIGITS, **options), {"images": np.load(IMAGES)}
    assert_close(model.run(inputs).values(), reference(DIGITS)(inputs))
    return recorded_count(model.description["kernels"])


def all_kernels():
    return len(kerf.kernel_ids(DIGITS))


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
    assert count_recorded(db=database, threads=2) == all_kernels()
    assert count_recorded(db=database, threads=1) == 0
    assert count_recorded(no_db=True, threads=2) == 0


def test_a_library_depends_only_on_the_model_the_options_and_the_records(tmp_path):
    kerf.tune(DIGITS, trials=3, db=tmp_path / "t.db")
    kerf_command("db", "merge", tmp_path / "t.db", "--db", tmp_path / "copy.db")
    kerf.compile(DIGITS, tmp_path / "m.so", db=tmp_path / "t.db")
    first = (tmp_path / "m.so").read_bytes()
    kerf_command("compile", DIGITS, "-o", tmp_path / "m.so", "--db", tmp_path / "copy.db")
    assert (tmp_path / "m.so").read_bytes() == first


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
    [run] = json.loads(kerf_command("db", "list", "--json", "--db", database).stdout)["runs"]
    assert run["trials"] == len(before) and run["elapsed_ms"] > 0
    result = kerf.tune(DIGITS, trials=2, db=database)
    assert len(schedules(database) - before) == result.trials > 0
    assert before <= schedules(database) and count_recorded(db=database) == all_kernels()


def test_tuners_share_a_database(tmp_path):
    database = tmp_path / "t.db"
    tuners = [start_tuning(database, "--trials", 3, "--threads", n) for n in (1, 1, 2)]
    for tuner in tuners:
        _, messages = tuner.communicate()
        assert tuner.returncode == 0, messages
    assert [count_recorded(db=database, threads=n) for n in (1, 2)] == [all_kernels()] * 2


def test_one_operator_needs_no_model_file(tmp_path):
    database, library = tmp_path / "t.db", tmp_path / "product.so"
    kerf_command("tune", PRODUCT, "--trials", 3, "--db", database)
    kerf_command("compile", PRODUCT, "-o", library, "--db", database)
    assert recorded_count(kernels_of(library)) == 1
    model = kerf.load(library)
    a, b = random_inputs(model).values()
    assert_close([model(a, b)], [a @ b])
    conv = kerf.compile("op:Conv(x: [N,3,9,9], w: [4,3,3,3], strides=[2,2], auto_pad=SAME_UPPER)")
    assert conv.outputs[0].shape == ("N", 4, 5, 5)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("op:MatMul", "name and '('"),
        ("op:MatMul(a: [2,3], b: [4,5])", "(MatMul): cannot multiply"),
        ("op:Relu(x: real[2])", "unknown type 'real'"),
        ("op:Relu(x: [2,-1])", "'-1'"),
        ("op:Nothing(x: [2])", "not supported:\n  Nothing"),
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


@pytest.mark.parametrize("plain_at", [4, 100])
def test_a_run_takes_the_schedules_of_the_nearest_typical_size(tmp_path, plain_at):
    """Plain loops sum in another order than vectors do, so the last bits tell which ran."""
    path = write_model(tmp_path, "(float[T, 200] x) => (float[T, 200] y) { y = Softmax(x) }")
    database, dims = tmp_path / "t.db", {"T": (1, (4, 100), 300)}
    kerf.tune(path, trials=1, dims=dims, db=database, threads=2)
    plain = kerf.compile(path, disable_pass=["schedule"])
    [kernel] = plain.description["kernels"]
    sql = "UPDATE tasks SET winner = ? WHERE sizes LIKE ?"
    execute(database, sql, kernel["schedule"] + " threads=0", f"{plain_at} %")
    model = kerf.compile(path, dims=dims, db=database, threads=2)
    for length, nearest in [(2, 4), (4, 4), (19, 4), (21, 100), (100, 100), (300, 100)]:
        [x] = random_inputs(model, T=length).values()
        assert np.array_equal(model(x), plain(x)) == (nearest == plain_at), length


# Kernels of sizes that depend on data. After the first, the typical sizes need mending.
LATE_MODELS = {
    "rows are picked": """(float[6, 4, 8, 8] x, bool[6] keep) => (float[] y) {
        picked = Compress<axis = 0>(x, keep)
        h = Conv<pads = [1, 1, 1, 1]>(picked, filter)
        y = Conv(h, filter)
    }""",
    "a reshape loses elements": """(float[6, 4] x, int64[2] shape) => (float[] y) {
        h = Relu(x)
        matrix = Reshape(h, shape)
        turned = Transpose(matrix)
        y = Softmax(turned)
    }""",
    "extents must be equal": """(float[100, 4] x, bool[100] keep) => (float[] y) {
        picked = Compress<axis = 0>(x, keep)
        sums = Add(x, picked)
        y = Softmax(sums)
    }""",
    "a slice is empty": """(float[100, 16] x, int64[1] start, int64[1] end) => (float[] y) {
        rows = Slice(x, start, end)
        y = MatMul(rows, w)
    }""",
    "an index of 1 is too large": """(float[1, 4] x, int64[8] picks) => (float[] y) {
        y = Gather(x, picks)
    }""",
}


@pytest.mark.parametrize(
    "case, target", [*((case, "cpu") for case in LATE_MODELS), ("a slice is empty", "cuda")]
)
def test_kernels_whose_sizes_depend_on_data_are_tuned(case, target, tmp_path, simulator):
    path = write_model(tmp_path, LATE_MODELS[case], {"filter": (4, 4, 3, 3), "w": (16, 16)})
    result = kerf_command("tune", path, "--trials", 2, "--time", "10m", "--target", target)
    assert "was not tuned" not in result.stderr and "lost" not in result.stderr
    tried, distinct = re.search(r"trials of (\d+) of the (\d+) distinct", result.stdout).groups()
    assert tried == distinct != "0"
    assert "the whole model" in result.stdout or case == "extents must be equal"


def test_even_the_shortest_run_makes_a_trial(tmp_path):
    assert kerf.tune(DIGITS, time=1e-9, db=tmp_path / "t.db").trials == 1
