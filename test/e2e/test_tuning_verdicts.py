"""What the tuner concludes from the times that it sees. They are scripted, so no test is timed."""

import numpy as np
import pytest

import kerf
from support import assert_close, kerf_command, random_inputs, records, reference, write_model
from tuning_support import execute, kernels_of, runner_with_factors, scripted_runner, tuned_labels

FASTER, SLOWER = 0.9, 1.2  # In a GPU's single launch, the first is too little to resolve.
CUDA = ["--target", "cuda"]


@pytest.fixture
def gpu(simulator, monkeypatch):
    """Under the simulator's own name, nothing would be stored."""
    monkeypatch.setenv("KERF_SIM_NAME", "Scripted GPU")


@pytest.fixture
def database(tmp_path):
    return tmp_path / "t.db"


@pytest.fixture
def model(tmp_path):
    text = "(float[40, 96] x) => (float[40, 48] y) { h = MatMul(x, w) y = Softmax(h) }"
    return write_model(tmp_path, text, {"w": (96, 48)})


def tune(model, database, ratios, *options, trials=2):
    runner = scripted_runner(model, ratios, *options)
    limits = ["--time", "1h", "--trials", trials]
    result = kerf_command("tune", model, "--db", database, "--runner", runner, *limits, *options)
    assert "warning" not in result.stderr


def record_of(database, label):
    [record] = [task for task in records(database) if label in task["label"]]
    return record


def test_a_faster_schedule_is_adopted_and_only_that_counts_as_tuned(model, database, tmp_path):
    tune(model, database, {"matmul": (FASTER, FASTER), "softmax": (SLOWER, SLOWER)})
    assert tuned_labels(model, database) == ["matmul"]

    library = tmp_path / "m.so"
    message = kerf_command("compile", model, "-o", library, "--db", database).stderr
    assert "1 tuned and 1 with default schedules, of which tuning kept 1" in message
    assert kerf_command("inspect", library).stdout.count("(tuned)") == 1
    (product, softmax), defaults = kernels_of(library), kernels_of(model, "--no-db")
    assert product["schedule"] != defaults[0]["schedule"]
    assert softmax["schedule"] == defaults[1]["schedule"] and "record" in softmax
    inputs = random_inputs(compiled := kerf.load(library))
    assert_close(compiled.run(inputs).values(), reference(model)(inputs))


def test_it_stops_when_nothing_is_left_to_gain(database):
    # Most of this product's candidates are never tried, as the cost model rules them out.
    product, patience = "op:MatMul(a: [12,2048], b: [2048,64])", 100

    def watch(trial):
        assert trial.number < patience, "it goes on, though every trial has lost"

    options = {"time": 1e6, "db": database, "threads": 1, "callback": watch}
    options["runner"] = scripted_runner(product, {"matmul": (2, 2)}, "--threads", 1)
    assert kerf.tune(product, **options).trials > 1
    assert kerf.tune(product, trials=3, **options).trials == 3  # It had not run out of them.


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_rejection_in_the_model_lasts_for_one_run(model, database, gpu, target):
    options = ["--target", target]
    tune(model, database, {"matmul": (FASTER, SLOWER)}, *options)
    assert tuned_labels(model, database, *options) == []
    default, rejected = record_of(database, "matmul")["trials"]
    assert rejected["ns"] == pytest.approx(FASTER * default["ns"])

    tune(model, database, {"matmul": (FASTER, FASTER)}, *options, trials=1)
    assert record_of(database, "matmul")["winner"] == rejected["schedule"]


@pytest.mark.parametrize(
    "softmax_in_model, adopted",
    [(FASTER, ["matmul", "softmax"]), (SLOWER, ["matmul"])],
    ids=["together", "one spoils the other's gain"],
)
def test_a_gpu_confirms_by_whole_runs(model, database, gpu, softmax_in_model, adopted):
    ratios = {"matmul": (FASTER, FASTER), "softmax": (FASTER, softmax_in_model)}
    tune(model, database, ratios, *CUDA)
    assert tuned_labels(model, database, *CUDA) == adopted


@pytest.mark.parametrize("alone, adopted", [(1.02, ["matmul"]), (SLOWER, [])])
def test_a_near_loser_may_win_among_its_neighbours(model, database, alone, adopted):
    runner = scripted_runner(model, {"matmul": (alone, FASTER)})
    kerf.tune(model, time=1e4, db=database, runner=runner)
    assert tuned_labels(model, database) == adopted


@pytest.mark.parametrize("length, may_share", [(1, False), (100, True)], ids=["4 us", "200 us"])
def test_a_model_too_short_to_wake_a_helper_keeps_to_one_thread(model, database, length, may_share):
    runner = runner_with_factors(("label", "matmul", length))
    kerf.tune(model, time=1e4, trials=8, threads=2, db=database, runner=runner)
    _, *candidates = record_of(database, "matmul")["trials"]
    assert len(candidates) == 7
    assert any("threads=1" not in trial["schedule"] for trial in candidates) == may_share


def test_a_winner_outlasts_a_change_of_default(model, database):
    tune(model, database, {"matmul": (FASTER, FASTER)})
    default, winner = record_of(database, "matmul")["trials"]
    execute(database, "DELETE FROM trials WHERE schedule = ?", default["schedule"])
    tune(model, database, {"matmul": (FASTER, FASTER)}, trials=1)
    record = record_of(database, "matmul")
    assert record["winner"] == winner["schedule"] and len(record["trials"]) == 2


WEIGHTS = {"w": (16, 16), "five": np.float32(5)}
# Made-up inputs are from -1 to 1, so they give each product nothing to do.
HIDDEN_PRODUCTS = {
    "no rows": """(float[40, 16] x, float[40] score) => (float[] y) {
        keep = Greater(score, five)
        rows = Compress<axis = 0>(x, keep)
        y = MatMul(rows, w)
    }""",
    "a branch not taken": """(float[40, 16] x, float score) => (float[] y) {
        holds = Greater(score, five)
        y = If(holds) <
            then_branch = yes () => (float[] a) { a = MatMul(x, w) },
            else_branch = no () => (float[] b) { b = Neg(x) }>
    }""",
}


@pytest.mark.parametrize("case, in_model", [("no rows", SLOWER), ("a branch not taken", None)])
def test_a_kernel_that_the_model_hides_is_judged_by_itself(case, in_model, database, tmp_path):
    model = write_model(tmp_path, HIDDEN_PRODUCTS[case], WEIGHTS)
    tune(model, database, {"matmul": (FASTER, in_model)})
    [label] = tuned_labels(model, database)
    assert "matmul" in label


def test_a_kernel_that_takes_no_time_on_made_up_inputs_still_gets_trials(database, tmp_path):
    model = write_model(tmp_path, HIDDEN_PRODUCTS["no rows"], WEIGHTS)
    runner = scripted_runner(model, {"matmul": (FASTER, None)})

    def watch(trial):
        if "matmul" in trial.kernel:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        kerf.tune(model, time=1e6, db=database, runner=runner, callback=watch)
