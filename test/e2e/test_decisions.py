"""The questions that passes ask. The times are scripted, so each test knows the answers."""

import pytest

import kerf
from support import assert_close, labels, random_inputs, records, reference, write_model
from tuning_support import execute, runner_with_factors

# For each kind of question: a model, its weights, options, and the kernels that are to be slow.
CASES = {
    "merge-products": (
        "(float[8, 32] x) => (float[8, 16] y) { a = MatMul(x, v) b = MatMul(x, w) y = Mul(a, b) }",
        {"v": (32, 16), "w": (32, 16)},
        {},
        ["shape", [8, 32]],
    ),
    "space-to-depth": (
        "(float[1, 3, 56, 56] x) => (float[] y) { y = Conv<strides = [2, 2]>(x, w) }",
        {"w": (16, 3, 7, 7)},
        {},
        ["label", "conv 4x4"],
    ),
    "split-depth": (
        "(float[4, 2049] x) => (float[4, 256] y) { y = MatMul(x, w) }",
        {"w": (2049, 256)},
        {"threads": 2},
        ["flops", 2 * 4 * 2049 * 256],
    ),
    "channels-last": (
        """(float[1, 16, 40, 40] x) => (float[] y) {
            c = Conv(x, w)  y = Softmax<axis = 3>(c) }""",
        {"w": (16, 16, 3, 3)},
        {},
        None,
    ),
    "planar": (
        "(float[1, 3, 40, 64] x) => (float[] y) { y = Conv(x, w) }",
        {"w": (2, 3, 3, 3)},
        {},
        None,
    ),
    "recompute": (
        """(float[8, 32] x) => (float[8, 32] y, float[8, 1] z) {
            e = Exp(x)  y = MatMul(e, w)  z = ReduceMax(e, last) }""",
        {"w": (32, 32), "last": [1]},
        {},
        ["label", "exp"],
    ),
    "chain": (
        """(float[1, 16, 64, 64] x) => (float[] y) {
            a = Conv(x, v)  b = Relu(a)  c = Conv<group = 48>(b, d)  y = Conv(c, w) }""",
        {"v": (48, 16, 1, 1), "d": (48, 1, 3, 3), "w": (16, 48, 1, 1)},
        {"threads": 1},
        None,
    ),
    "weight-layout": (
        "(float[N, 32, H, H] x) => (float[] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }",
        {"w": (32, 32, 3, 3)},
        {"dims": {"H": (2, (2, 48), 48), "N": 1}},
        None,
    ),
}


def tune_graph(path, database, *factors, **options):
    runner = runner_with_factors(*factors)
    return kerf.tune(path, 1e4, kernels=["graph"], db=database, runner=runner, **options)


def decisions(database, kind):
    return [task for task in records(database) if task["label"].startswith(f"{kind} at ")]


def check(model, path):
    inputs = random_inputs(model, H=9)
    assert_close(model.run(inputs).values(), reference(path)(inputs))


@pytest.mark.parametrize("kind", CASES)
def test_every_option_is_tried_and_makes_another_right_library(tmp_path, kind):
    text, weights, options, _ = CASES[kind]
    path, database = write_model(tmp_path, text, weights), tmp_path / "t.db"
    tune_graph(path, database, **options)
    record, *_ = decisions(database, kind)
    libraries = set()
    for trial in record["trials"]:
        sql = "UPDATE tasks SET winner = ? WHERE kernel = ?"
        execute(database, sql, trial["schedule"], record["kernel"])
        check(kerf.compile(path, tmp_path / "m.so", db=database, **options), path)
        libraries.add((tmp_path / "m.so").read_bytes())
    assert len(libraries) == len(record["trials"]) > 1


@pytest.mark.parametrize("kind", [kind for kind, case in CASES.items() if case[3]])
def test_a_faster_answer_is_kept_for_its_own_thread_count(tmp_path, kind):
    text, weights, options, slow = CASES[kind]
    path, database = write_model(tmp_path, text, weights), tmp_path / "t.db"
    options = {"threads": 2, **options}
    result = tune_graph(path, database, [*slow, 50], **options)
    assert any(change.startswith(kind) for change in result.changes)
    assert result.seconds_after < result.seconds_before
    check(model := kerf.compile(path, db=database, **options), path)
    assert labels(model) != labels(kerf.compile(path, no_db=True, **options))
    options["threads"] = 3
    untuned = labels(kerf.compile(path, no_db=True, **options))
    assert labels(kerf.compile(path, db=database, **options)) == untuned

    before = records(database)
    assert tune_graph(path, database, [*slow, 50], **{**options, "threads": 2}).changes == []
    assert records(database) == before


def test_a_slower_answer_is_not(tmp_path):
    text, weights, _, _ = CASES["merge-products"]
    path, database = write_model(tmp_path, text, weights), tmp_path / "t.db"
    assert tune_graph(path, database, ["kind", "matmul", 50]).changes == []
    [record] = decisions(database, "merge-products")
    assert record["winner"] == "yes" and len(record["trials"]) == 2


def test_an_answer_that_is_no_option_gives_the_default(tmp_path):
    text, weights, _, _ = CASES["merge-products"]
    path, database = write_model(tmp_path, text, weights), tmp_path / "t.db"
    tune_graph(path, database)
    execute(database, "UPDATE tasks SET winner = 'perhaps'")
    assert labels(kerf.compile(path, db=database)) == labels(kerf.compile(path, no_db=True))
