"""`--state` and sessions. They are held against ONNX Runtime, which is fed its own outputs."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kerf
from nodes import reals
from support import assert_close, kerf_command, labels, reference, refusal, write_model

RECURRENT = """(float[N, 4] x, float[M, 6] h) => (float[N, 6] y, float[N, 6] next)
    { both = Concat<axis = 1>(x, h) sum = MatMul(both, w) next = Tanh(sum) y = Add(next, h) }"""

CACHED = """(int64[B, S] ids, float[B, 2, T, 16] past_k, float[B, 2, T, 16] past_v)
    => (float[B, 4, S, 16] y, float[B, 2, U, 16] present_k, float[B, 2, U, 16] present_v) {
        q0 = Gather(queries, ids) q = Transpose<perm = [0, 2, 1, 3]>(q0)
        k0 = Gather(keys, ids) k = Transpose<perm = [0, 2, 1, 3]>(k0) v = Sin(k)
        y, present_k, present_v = Attention<is_causal = 1>(q, k, v, "", past_k, past_v)
    }"""

# The index that fails is read after the cache has been written.
SCATTERED = """(float[2, S, 8] x, int64[2] at, int64[1] pick, float[2, 6, 8] cache)
    => (float[2, 1, 8] y, float[2, 6, 8] next) {
        next = TensorScatter<axis = 1>(cache, x, at)
        sums = CumSum(next, one) y = Gather<axis = 1>(sums, pick)
    }"""

MERGED = """(float[B, S, 8] x, float[B, E, 8] source, float[B, T, 8] past, float[B, F, 8] held,
    bool[1] use) => (float[B, 1, 8] y, float[B, U, 8] present, float[B, G, 8] kept) {
        y, present, kept = If<
            then_branch = later () => (a, b, c) {
                new = MatMul(x, w) b = Concat<axis = 1>(past, new)
                all = Concat<axis = 1>(b, held) a = ReduceMax(all, axis)
                c = Constant<value = float[0, 1, 8] {}>()
            },
            else_branch = first () => (d, e, f) {
                e = MatMul(x, w) f = MatMul(source, w)
                both = Concat<axis = 1>(e, f) d = ReduceMax(both, axis)
            }>(use)
    }"""
CACHE = {"present_*": "past_*"}


@pytest.fixture(params=["cpu", "cuda"])
def target(request):
    if request.param == "cpu":
        return {}
    request.getfixturevalue("simulator")
    return {"target": "cuda", "arch": "sm_90"}


def recurrent(folder):
    return write_model(folder, RECURRENT, {"w": (10, 6)})


def cached(folder):
    return write_model(folder, CACHED, {"queries": (20, 4, 16), "keys": (20, 2, 16)}, opset=23)


def tokens(count, batch=2):
    return {"ids": (np.arange(batch * count).reshape(batch, count) * 7 + count) % 20}


def assert_follows(path, model, start, steps):
    """Returns the session."""
    session, run, state = model.session(), reference(path), dict(start)
    for inputs in steps:
        wanted = dict(zip((y.name for y in model.outputs), run(inputs | state), strict=True))
        assert_close(model.run(inputs | state).values(), wanted.values())
        state = {x: wanted.pop(y) for y, x in model.state.items()}
        got = session.run(inputs)
        assert got.keys() == wanted.keys()
        assert_close(got.values(), wanted.values())
        assert_close([session[name] for name in state], state.values())
    return session


def empty_cache():
    return dict.fromkeys(["past_k", "past_v"], np.zeros((2, 2, 0, 16), np.float32))


def test_a_state_that_is_replaced(tmp_path, target):
    path = recurrent(tmp_path)
    model = kerf.compile(path, state={"next": "h"}, **target)
    steps = [{"x": reals(3, 4)} for _ in range(4)]
    session = assert_follows(path, model, {"h": np.zeros((3, 6), np.float32)}, steps)
    assert [x.name for x in session.inputs] == ["x"] and session.length == 0
    with pytest.raises(kerf.Error, match="state 'h' does not only grow"):
        session.truncate(0)
    session.reset()
    np.testing.assert_array_equal(session(steps[0]["x"][:1]), model.session()(steps[0]["x"][:1]))


@pytest.mark.parametrize("disabled", [[], ["append-in-place"], ["fuse"], ["simplify"]])
def test_a_cache_that_grows(tmp_path, disabled):
    path = cached(tmp_path)
    model = kerf.compile(path, state=CACHE, threads=2, disable_pass=disabled)
    lengths = [1, 70, 1, 2, 3, 4, 200, 1, 1]
    steps = [tokens(n) for n in lengths]
    assert assert_follows(path, model, empty_cache(), steps).length == sum(lengths)


def test_a_cache_that_grows_on_a_gpu(tmp_path, simulator):
    path = cached(tmp_path)
    model = kerf.compile(path, state=CACHE, target="cuda", arch="sm_90")
    session = assert_follows(path, model, empty_cache(), [tokens(n) for n in (5, 1, 9, 1)])
    twin = session.copy()
    np.testing.assert_array_equal(twin.run(tokens(1))["y"], session.run(tokens(1))["y"])


def written_bytes(model):
    return sum(kernel["result_bytes"] for kernel in model.description["kernels"])


def test_a_step_writes_nothing_as_large_as_its_past(tmp_path):
    dims = {"B": 2, "S": 1, "T": (0, 1000, 9999)}
    past = 2 * 2 * 1000 * 16 * 4
    assert written_bytes(kerf.compile(cached(tmp_path), dims=dims)) > 2 * past
    assert written_bytes(kerf.compile(cached(tmp_path), dims=dims, state=CACHE)) < past / 50


def test_copying_cutting_back_and_resetting(tmp_path):
    model = kerf.compile(cached(tmp_path), state=CACHE)
    session = model.session()
    first = session.run(tokens(5))["y"]
    twins = session.copy(), copy.deepcopy(session)
    second = session.run(tokens(2))["y"]
    session.run(tokens(9))
    session.truncate(5)
    restored = model.session()
    for name in ("past_k", "past_v"):
        restored[name] = session[name]
    for other in (session, *twins, restored):
        assert other.length == 5
        np.testing.assert_array_equal(other.run(tokens(2))["y"], second)
    for length in (-1, 8):
        with pytest.raises(kerf.Error, match=f"to a length of {length}, as it has 7"):
            session.truncate(length)
    session.reset()
    assert session.length == 0
    np.testing.assert_array_equal(session.run(tokens(5))["y"], first)


def test_sessions_share_a_model_and_outlive_its_name(tmp_path):
    model = kerf.compile(cached(tmp_path), state=CACHE, threads=2)
    sessions = [model.session() for _ in range(8)]
    del model

    def converse(number):
        sessions[number].run(tokens(100 + number % 4))
        return [sessions[number].run(tokens(1))["y"] for _ in range(30)][-1]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(converse, range(8)))
    np.testing.assert_array_equal(results[:4], results[4:])
    assert not np.allclose(results[0], results[1])


def test_a_failed_step_leaves_the_cache(tmp_path, target):
    session = kerf.compile(cached(tmp_path), state=CACHE, **target).session()
    with pytest.raises(kerf.Error, match="index 99"):
        session.run({"ids": np.full((3, 2), 99)})
    session.run(tokens(3))  # The failed step has not set the batch.
    before = session["past_k"]
    for bad, message in [
        ({"ids": np.full((2, 40), 99)}, "index 99"),
        (tokens(1, batch=3), "B = "),
        (tokens(1) | empty_cache(), "'past_k' is state"),
    ]:
        with pytest.raises(kerf.Error, match=message):
            session.run(bad)
        np.testing.assert_array_equal(session["past_k"], before)


def test_a_cache_of_fixed_size_is_written_in_place_and_put_back(tmp_path, target):
    path = write_model(tmp_path, SCATTERED, {"one": np.array(1)}, opset=24)
    model = kerf.compile(path, state={"next": "cache"}, **target)
    (scatter,) = (k for k in model.description["kernels"] if k["kind"] == "scatter")
    assert "tied_to" in scatter["results"][0]

    def step(length, at, pick=5):
        return {"x": reals(2, length, 8), "at": np.array(at), "pick": np.array([pick])}

    start = {"cache": np.zeros((2, 6, 8), np.float32)}
    session = assert_follows(path, model, start, [step(3, [0, 1]), step(1, [3, 2])])
    before = session["cache"]
    for bad in (step(2, [1, 2], pick=6), step(3, [0, 4])):
        with pytest.raises(kerf.Error, match="out of range"):
            session.run(bad)
        np.testing.assert_array_equal(session["cache"], before)


def test_a_merged_decoder(tmp_path, target):
    weights = {"w": (8, 8), "axis": np.array([1])}
    path = write_model(tmp_path, MERGED, weights)
    model = kerf.compile(path, state={"present": "past", "kept": "held"}, **target)
    assert "concat" not in labels(model)
    results = [result for kernel in model.description["kernels"] for result in kernel["results"]]
    assert sum("window_of" in result for result in results) == 1, "only the new rows are written"
    session, run, source = model.session(), reference(path), reals(2, 5, 8)
    state = dict.fromkeys(["past", "held"], np.zeros((2, 0, 8), np.float32))
    for step, length in enumerate([3, 1, 2, 1]):
        inputs = {"x": reals(2, length, 8), "source": source, "use": np.array([step > 0])}
        y, present, kept = run(inputs | state)
        state = {"past": present, "held": state["held"] if step else kept}
        assert_close(
            [session.run(inputs)["y"], session["past"], session["held"]], [y, *state.values()]
        )
    session.truncate(4)
    assert_close([session["past"], session["held"]], [present[:, :4], state["held"]])


@pytest.mark.parametrize("options", [{}, {"weights": "int4"}, {"state": {"present": "past"}}])
def test_a_merged_decoder_stores_its_weights_once(tmp_path, options):
    """Its branches have different numbers of rows, which would suit different packings."""
    text = MERGED.replace("8", "256").replace("float[B, S, 256] x", "float[B, 1, 256] x")
    path = write_model(tmp_path, text, {"w": (256, 256), "axis": np.array([1])})
    stored = kerf.compile(path, **options).description["memory"]["weight_bytes"]
    assert stored < 256 * 256 * (0.7 if "weights" in options else 4.5)


@pytest.mark.parametrize(
    ("body", "grows"),
    [
        ("a2 = Identity(a) b2 = Identity(b) y = Add(x, x)", False),
        ("a2 = Add(b, x) b2 = Identity(a) y = Identity(a)", False),
        ("a2 = Add(a, x) b2 = Identity(a2) y = Identity(a2)", False),
        ("y = ScatterElements(a, first, x) a2 = Identity(y) b2 = Add(a, b)", False),
        (
            "y = ScatterElements(a, first, x) a2 = ScatterElements(y, first, b) b2 = Add(y, x)",
            False,
        ),
        ("y = Concat<axis = 1>(a, x) a2 = Identity(y) b2 = Identity(a)", True),
        (
            "y = Concat<axis = 1>(a, x) a2 = Concat<axis = 1>(y, x) b2 = Concat<axis = 1>(x, b)",
            True,
        ),
        ("s = ReduceSum(a, one) y = Add(s, x) a2 = Concat<axis = 1>(a, y) b2 = Identity(b)", True),
        (
            "j = Concat<axis = 1>(a, x) a2 = Slice(j, back, far, one) "
            "b2 = Concat<axis = 1>(b, a) y = Neg(j)",
            True,
        ),
        (
            "t = Transpose(a) u = Transpose(x) y = Concat<axis = 0>(t, u) a2 = Transpose(y) "
            "b2 = Concat<axis = 1>(b, x)",
            True,
        ),
    ],
)
def test_parts_that_share_their_values(tmp_path, body, grows):
    first, second = ("T", "U") if grows else (3, 3)
    text = f"(float[2, 3] x, float[2, {first}] a, float[2, {second}] b) => (y, a2, b2) {{ {body} }}"
    constants = {
        "first": np.array([[1, 0, 0]] * 2) ^ [[0], [1]],
        "one": [1],
        "back": [-5],
        "far": [99],
    }
    path = write_model(tmp_path, text, {k: np.array(v) for k, v in constants.items() if k in body})
    start = dict.fromkeys("ab", np.zeros((2, 0 if grows else 3), np.float32))
    steps = [{"x": reals(2, 3)} for _ in range(4)]
    assert_follows(path, kerf.compile(path, state={"*2": "*"}), start, steps)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("y=past_k", "output 'y' is float32[B, 4, S, 16], which does not fit input 'past_k'"),
        ("present_k=ids", "does not fit input 'ids', int64[B, S]"),
        ("presnt_k=past_k", "did you mean 'present_k'"),
        ("present_*=pst_*", "for output 'present_k'"),
        ("present_*=past_k", "as many '*'"),
        ("later_*=past_*", "no output 'later_*'"),
    ],
)
def test_a_pair_that_does_not_fit_is_refused(tmp_path, option, message):
    assert message in refusal(
        "compile", cached(tmp_path), "--state", option, "-o", tmp_path / "x.so"
    )
    assert not (tmp_path / "x.so").exists()


def test_no_tensor_is_in_two_pairs(tmp_path):
    with pytest.raises(kerf.Error, match="input 'past_k' is paired with another output"):
        kerf.compile(cached(tmp_path), state={"present_k": "past_k", "present_v": "past_k"})
    with pytest.raises(kerf.Error, match="state must be a dict"):
        kerf.compile(cached(tmp_path), state="present_*=past_*")


def test_a_run_with_no_session_says_so(tmp_path):
    with pytest.raises(kerf.Error, match="'h' is missing; it is state"):
        kerf.compile(recurrent(tmp_path), state={"next": "h"}).run({"x": reals(1, 4)})


def test_inspect_suggests_pairs(tmp_path):
    def suggested(path, *options):
        return json.loads(kerf_command("inspect", path, "--json", *options).stdout).get(
            "suggested_state"
        )

    assert "--state 'present_*=past_*'" in kerf_command("inspect", cached(tmp_path)).stdout
    assert suggested(cached(tmp_path), "--state", "present_*=past_*") is None
    lstm = """(float[N, 4] x, float[N, 6] h, float[N, 6] c)
        => (float[N, 3] y, float[N, 6] hn, float[N, 6] cn)
        { a = MatMul(x, w) cn = Add(c, a) hn = Mul(cn, h) y = MatMul(hn, v) }"""
    assert suggested(write_model(tmp_path, lstm, {"w": (4, 6), "v": (6, 3)})) == ["hn=h", "cn=c"]
    assert suggested(write_model(tmp_path, "(float[N] x) => (float[N] y) { y = Neg(x) }")) is None


def test_the_other_commands_take_state(tmp_path):
    options = cached(tmp_path), "--state", "present_*=past_*", "--db", tmp_path / "state.db"
    for length in (1, 9):
        kerf_command("verify", *options, "--dim", f"S=1:{length}:99", "--each-kernel")
    kerf_command("tune", *options, "--time", "3s")
    assert "attention" in kerf_command("profile", *options, "--time", "0.1s").stdout
