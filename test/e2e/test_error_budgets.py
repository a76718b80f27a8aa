"""`--max-error`. The times are scripted, so each test knows which formats must be chosen."""

import json
import platform

import numpy as np
import pytest

import kerf
from precision_support import (
    CNN,
    MLP,
    draw,
    errors_of,
    formats_of,
    l2_error,
    runner_that_likes,
    save,
    weights,
)
from support import kerf_command, records, reference, refusal, write_model

needs_shorts = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has shorts")
USUAL = {"int16": 0.6, "int8": 0.3}


def tuned(path, samples, max_error, factors, **options):
    options |= {"samples": samples, "max_error": max_error}
    result = kerf.tune(
        path, 1e4, kernels=["graph"], trials=1, runner=runner_that_likes(factors), **options
    )
    return result, kerf.compile(path, **options)


@pytest.fixture
def mlp(tmp_path):
    return write_model(tmp_path, MLP, weights())


@pytest.mark.parametrize(
    "text, name, least, most",
    [
        pytest.param(MLP, "int16", 1e-5, 1e-3, marks=needs_shorts),
        pytest.param(CNN, "int16", 1e-5, 1e-3, marks=needs_shorts),
        pytest.param(CNN, "int16-f2", 1e-5, 2e-3, marks=needs_shorts),
        pytest.param(CNN, "int16-f4", 1e-5, 5e-3, marks=needs_shorts),
        pytest.param(CNN, "int16-f6", 1e-5, 2e-2, marks=needs_shorts),
        (MLP, "int8", 3e-3, 4e-2),
        (CNN, "int8", 3e-3, 4e-2),
        (MLP, "f16-weights", 1e-4, 1e-3),
        (MLP, "int8-weights", 1e-3, 2e-2),
        (MLP, "int4-weights", 3e-2, 0.3),
    ],
    ids=lambda value: {MLP: "mlp", CNN: "cnn"}.get(value, value),
)
def test_the_fastest_format_is_taken_if_the_budget_allows(tmp_path, text, name, least, most):
    path, samples = write_model(tmp_path, text, weights()), draw(text, 8)
    result, model = tuned(path, samples, 0.5, {name: 0.5})
    assert set(formats_of(model)) == {name} == set(result.formats)
    errors = errors_of(model, path, draw(text, 4, seed=1))
    assert least < min(errors) and max(errors) < most
    # It is the worst of the half that is held out.
    half_or_more = sorted(errors_of(model, path, samples))[len(samples) // 2 - 1 :]
    assert pytest.approx(result.error, rel=1e-2) in half_or_more


@needs_shorts
def test_a_larger_budget_buys_more_bytes(mlp):
    counts = []
    for budget in (1e-5, 2e-3, 0.02, 0.1):
        _, model = tuned(mlp, draw(MLP, 24), budget, USUAL)
        assert max(errors_of(model, mlp, draw(MLP, 20, seed=1))) < budget
        counts.append([formats_of(model).count(name) for name in ("f32", "int16", "int8")])
    assert counts[:2] == [[3, 0, 0], [0, 3, 0]] and counts[3] == [0, 0, 3]
    assert counts[2][0] == 0 and 0 < counts[2][2] < 3


def test_the_product_that_matters_least_is_lowered_first(tmp_path):
    text = """(float[N, 96] x) => (float[N, 128] y) {
        a = MatMul(x, w1)  t = Tanh(x)  b = MatMul(t, slight)  y = Add(a, b) }"""
    path = write_model(tmp_path, text, {"w1": weights()["w1"], "slight": weights(1)["w1"] / 100})
    _, model = tuned(path, draw(MLP, 8), 1e-3, {"int8": 0.3})
    assert sorted(formats_of(model)) == ["f32", "int8"]
    assert max(errors_of(model, path, draw(MLP, 4, seed=1))) < 1e-3


def test_every_output_is_held_to_the_budget(tmp_path):
    """Beside the first output, the second would hardly count."""
    text = """(float[N, 96] x) => (float[N, 96] large, float[N, 128] small) {
        large = Mul(x, much)  small = MatMul(x, w1) }"""
    path = write_model(tmp_path, text, {"w1": weights()["w1"], "much": np.float32(1e6)})
    assert formats_of(tuned(path, draw(MLP, 8), 1e-3, {"int8": 0.3})[1]) == ["f32"]


def test_held_out_samples_have_the_last_word(tmp_path):
    """Whichever half the odd one falls in: calibrated on, it ruins the rest; held out, it clips."""
    path = write_model(tmp_path, CNN, weights())
    for seed in range(4):
        samples = draw(CNN, 4, seed)
        samples[0]["x"] *= 300
        _, model = tuned(path, samples, 0.1, {"int8": 0.3})
        assert max(errors_of(model, path, samples)) < 0.1


def test_a_slower_format_is_not_taken(mlp):
    result, model = tuned(mlp, draw(MLP, 4), 0.5, {"int8": 2})
    assert result.error == 0 and set(formats_of(model)) == {"f32"}


@needs_shorts
@pytest.mark.parametrize("depth", [97, 40000])
def test_no_input_overflows_a_sum_of_shorts(tmp_path, depth):
    random = np.random.default_rng(0)
    w = random.standard_normal((depth, 48), np.float32)
    w[:, 0], w[:, 1], w[:, 2], w[:, 3] = 1, np.sign(w[:, 1]), np.arange(depth) == 5, 0
    text = f"(float[N, {depth}] x) => (float[N, 48] y) {{ y = MatMul(x, w) }}"
    samples = [{"x": random.standard_normal((3, depth), np.float32)} for _ in range(4)]
    _, model = tuned(write_model(tmp_path, text, {"w": w}), samples, 0.1, {"int16": 0.5})
    assert formats_of(model) == ["int16"]
    # A row that points along a column makes the largest sum that there can be.
    for scale in (1, -1, 1e-30, 1e-21, 1e17, 1e30):
        x = np.float32(scale) * w.T[:8]
        wanted = x.astype(float) @ w
        bound = np.outer(np.linalg.norm(x.astype(float), axis=1), np.linalg.norm(w, axis=0))
        assert np.all(np.abs(model(x) - wanted) <= 0.01 * bound), scale
    x = w.T[4:8].copy()
    x[1, 7], x[2, 0] = np.nan, np.inf
    y = model(x)
    assert not np.isfinite(y[1:3, 4:]).any() and l2_error(y[[0, 3]], x[[0, 3]] @ w) < 0.01


def test_a_product_in_a_branch_is_lowered_too(tmp_path):
    text = """(float[N, 96] x, bool wanted) => (float[N, 128] y) {
        y = If(wanted) <then_branch = yes () => (float[] a) { a = MatMul(x, w1) },
                        else_branch = no () => (float[] b) { b = MatMul(x, w1) }> }"""
    path = write_model(tmp_path, text, {"w1": weights()["w1"]})
    samples = [{**x, "wanted": np.array(n % 2 == 0)} for n, x in enumerate(draw(MLP, 12))]
    _, model = tuned(path, samples, 0.1, {"int8": 0.3})
    assert formats_of(model) == ["int8", "int8"]
    assert min(errors := errors_of(model, path, samples)) > 1e-3 and max(errors) < 0.1


def test_a_product_that_the_samples_never_reach_stays_exact(tmp_path):
    text = """(float[N, 96] x, bool wanted) => (float[N, 128] y) {
        y = If(wanted) <then_branch = yes () => (float[] a) { a = MatMul(x, w1) },
                        else_branch = no () => (float[] b) { t = Neg(x) b = MatMul(t, w1) }> }"""
    path = write_model(tmp_path, text, {"w1": weights()["w1"]})
    samples = [{**x, "wanted": np.array(False)} for x in draw(MLP, 8)]
    assert formats_of(tuned(path, samples, 0.1, {"int8": 0.3})[1]) == ["f32", "int8"]


def test_a_gpu_chooses_among_its_own_formats(mlp, simulator, monkeypatch):
    monkeypatch.setenv("KERF_SIM_NAME", "Scripted GPU")
    _, model = tuned(mlp, draw(MLP, 8), 5e-3, {"f16": 0.4, "bf16": 0.3}, target="cuda")
    assert set(formats_of(model)) <= {"f16", "bf16"} and "f16" in formats_of(model)
    assert 1e-4 < max(errors_of(model, mlp, draw(MLP, 4, seed=1))) < 5e-3


def test_a_mix_is_only_for_its_own_weights_samples_and_budget(mlp, tmp_path):
    samples = draw(MLP, 8)
    tuned(mlp, samples, 0.1, {"int8": 0.3})
    assert set(formats_of(kerf.compile(mlp, samples=samples, max_error=0.2))) == {"int8"}
    for options in ({}, {"samples": samples}):
        assert set(formats_of(kerf.compile(mlp, **options))) == {"f32"}

    changed = weights()
    changed["w2"][100, 3] += 1e-3
    other = write_model(tmp_path, MLP, changed, name="other")
    for path, its_samples, budget in [
        (other, samples, 0.1),
        (mlp, samples[1:], 0.1),
        (mlp, samples, 0.09),
    ]:
        with pytest.warns(UserWarning, match="all f32.*tune with the same options"):
            model = kerf.compile(path, samples=its_samples, max_error=budget)
        assert set(formats_of(model)) == {"f32"}


def test_the_same_records_give_the_same_bytes_by_way_of_an_export(tmp_path):
    path, samples = write_model(tmp_path, CNN, weights()), draw(CNN, 6)
    tuned(path, samples, 0.1, {"int8": 0.3}, db=tmp_path / "t.db")
    kerf.compile(path, tmp_path / "m.so", samples=samples, max_error=0.1, db=tmp_path / "t.db")
    first = (tmp_path / "m.so").read_bytes()
    kerf_command("db", "export", "--db", tmp_path / "t.db", "-o", tmp_path / "t.jsonl")
    kerf_command("db", "import", tmp_path / "t.jsonl", "--db", tmp_path / "copy.db")
    assert records(tmp_path / "copy.db") == records(tmp_path / "t.db")
    flags = ["--samples", save(tmp_path / "s", samples[::-1]), "--max-error", 0.1]
    kerf_command("compile", path, "-o", tmp_path / "m.so", "--db", tmp_path / "copy.db", *flags)
    assert (tmp_path / "m.so").read_bytes() == first and b'"format":"int8"' in first


def test_the_commands_say_what_was_chosen(mlp, tmp_path):
    flags = ["--samples", save(tmp_path / "s", draw(MLP, 8)), "--max-error", 0.1]
    library = tmp_path / "m.so"
    assert "all f32" in kerf_command("compile", mlp, "-o", library, *flags).stderr
    assert "nothing was tuned for it" in kerf_command("inspect", library).stdout

    limits = ["--trials", 2, "--time", "1h", "--runner", runner_that_likes({"int8": 0.5})]
    result = kerf_command("tune", mlp, *flags, *limits)
    assert "warning" not in result.stderr
    assert "3 in int8" in result.stdout and "ms in f32 (2.0" in result.stdout
    assert "warning" not in kerf_command("compile", mlp, "-o", library, *flags).stderr
    budget = json.loads(kerf_command("inspect", library, "--json").stdout)["budget"]
    assert budget["max_error"] == 0.1 and 0 < budget["error"] < budget["error_bound"] < 0.1
    said = f"at most {100 * budget['error']:.3g}% on 4 held-out samples"
    assert said in result.stdout and said in kerf_command("inspect", library).stdout
    kerf_command("verify", mlp, *flags)


def test_real_times_keep_to_the_budget_too(tmp_path):
    path = write_model(tmp_path, CNN, weights())
    options = {"samples": draw(CNN, 8), "max_error": 0.01}
    assert sum(kerf.tune(path, 6, **options).formats.values()) == 2
    assert max(errors_of(kerf.compile(path, **options), path, draw(CNN, 8, seed=1))) < 0.01


def test_a_model_with_no_product_stays_as_it_is(tmp_path):
    path = write_model(tmp_path, "(float[N, 96] x) => (float[N, 96] y) { y = Tanh(x) }")
    result, model = tuned(path, draw(MLP, 4), 0.1, {})
    [x] = draw(MLP, 1)
    assert result.formats == {} and l2_error(model(x["x"]), reference(path)(x)[0]) < 1e-6


def spoil(**arrays):
    return lambda folder: np.savez(folder / "2.npz", **arrays)


def remove(*numbers):
    return lambda folder: [(folder / f"{number}.npz").unlink() for number in numbers]


@pytest.mark.parametrize(
    "harm, cause",
    [
        (lambda folder: folder.rename(folder.with_name("gone")), "cannot read the folder"),
        (remove(0, 1, 2, 3), "there are no samples"),
        (remove(0), "too few samples"),
        (spoil(**draw(MLP, 1)[0]), "at least 4 that differ"),
        (spoil(xs=np.ones((5, 96), "f")), "2.npz: the model has no input 'xs'"),
        (spoil(x=np.ones((5, 95), "f")), "2.npz: input 'x': is float32[5, 95], but must be"),
        (spoil(x=np.ones(96, "f")), "is float32[96], but must be"),
        (spoil(x=np.ones((5, 96))), "is float64[5, 96], but must be"),
        (spoil(x=np.full((5, 96), np.nan, "f")), "input 'x': is not finite"),
        (spoil(x=np.full((5, 96), -np.inf, "f")), "input 'x': is not finite"),
        (spoil(x=np.array([{}])), "is not supported"),
        (lambda folder: (folder / "2.npz").write_text("1,2"), "not an .npz file"),
        (
            lambda folder: (folder / "2.npz").write_bytes((folder / "1.npz").read_bytes()[:900]),
            "cut off",
        ),
    ],
)
def test_bad_samples_are_refused(mlp, tmp_path, harm, cause):
    harm(folder := save(tmp_path / "s", draw(MLP, 4)))
    flags = ["--samples", folder, "--max-error", 0.01]
    assert cause in refusal("tune", mlp, *flags)
    assert cause in refusal("compile", mlp, "-o", tmp_path / "m.so", *flags)
    assert not (tmp_path / "m.so").exists()


def test_a_sample_needs_every_input(tmp_path):
    path = write_model(tmp_path, "(float[N, 96] x, float[96] b) => (float[] y) { y = Add(x, b) }")
    with pytest.raises(kerf.Error, match="input 'b' is missing"):
        kerf.compile(path, samples=draw(MLP, 4), max_error=0.01)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"samples": None}, "needs samples"),
        ({"samples": []}, "there are no samples"),
        ({"samples": draw(MLP, 1)[0]}, "a list with a dict"),
        ({"samples": [np.ones(3)]}, "number 0 is a ndarray"),
        *(({"max_error": bad}, "between 0 and 1") for bad in (0, -1, 1, float("nan"))),
        ({"max_error": "1%"}, "must be a number"),
        ({"precision": "bf16"}, "does not go with --precision"),
        ({"weights": "int8"}, "does not go with --precision or --weights"),
    ],
)
def test_bad_options_are_refused(mlp, options, cause):
    with pytest.raises(kerf.Error, match=cause):
        kerf.tune(mlp, 1, **{"samples": draw(MLP, 4), "max_error": 0.01, **options})
