"""ATen's operators, by each of the three ways in, against eager PyTorch."""

import os
import random

import pytest
import torch
from torch.utils import _pytree as pytree

import kerf
import operator_table
import opinfo
import torch_cases
from torch_cases import CLOSE, COMPLEX, EXACT, Function

no_fallback = pytest.mark.filterwarnings("error::kerf.torch_backend.FallbackWarning")
pytestmark = pytest.mark.usefixtures("own_torch_cache")


def by_route(route, function, inputs, folder):
    if route == "torch.compile":
        return torch.compile(function, backend="kerf", fullgraph=True)
    if route == "module":
        return kerf.compile(Function(function), example_inputs=inputs).as_module()
    program = torch.export.export(Function(function), inputs)
    torch.export.save(
        program.run_decompositions() if route == "decomposed" else program, folder / "m.pt2"
    )
    return kerf.compile(folder / "m.pt2").as_module()


@no_fallback
@pytest.mark.parametrize("route", ["module", "decomposed", "torch.compile"])
@pytest.mark.parametrize("name", [*EXACT, *CLOSE, *COMPLEX])
def test_a_known_trap(name, route, tmp_path):
    function, *inputs = (EXACT | CLOSE | COMPLEX)[name]
    if (name, route) == ("a grid of one row", "decomposed"):
        pytest.skip("PyTorch fails to decompose it")
    compiled = by_route(route, function, tuple(inputs), tmp_path)
    if name in COMPLEX and route == "torch.compile":
        with pytest.warns(kerf.torch_backend.FallbackWarning, match="complex"):
            actual = compiled(*inputs)
    else:
        actual = compiled(*inputs)
    limits = {"rtol": 4e-6, "atol": 0} if name in EXACT else {"rtol": 1e-5, "atol": 1e-5}
    for got, wanted in zip(*map(pytree.tree_leaves, (actual, function(*inputs))), strict=True):
        torch.testing.assert_close(
            got, wanted, equal_nan=True, **limits if wanted.is_floating_point() else {}
        )


WRONG_DATA = {
    "embedding": (lambda i: torch.nn.functional.embedding(i, torch_cases.SQUARE), [0, 3], [0, -1]),
    "gather": (lambda i: torch_cases.SQUARE[0].gather(0, i), [0, 3], [-2, 0]),
    "index": (lambda i: torch_cases.SQUARE[i, i], [-4, 3], [0, 4]),
    "scatter": (lambda i: torch.zeros(4).scatter(0, i, 1.0), [0, 3], [-1, 0]),
    "label": (
        lambda i: torch.nn.functional.cross_entropy(torch_cases.SQUARE[:2], i),
        [-100, 3],
        [-1, 0],
    ),
    "one_hot": (lambda i: torch.nn.functional.one_hot(i, 4), [0, 3], [0, 4]),
    "division": (lambda i: 12 // i, [5, -5], [1, 0]),
    "assert": (
        lambda i: (torch._assert_async(i.sum() > 0, "not positive"), i + 1)[1],
        [1, 2],
        [1, -2],
    ),
}


@no_fallback
@pytest.mark.parametrize("route", ["file", "torch.compile"])
@pytest.mark.parametrize("name", WRONG_DATA)
def test_what_pytorch_raises_on_is_refused(name, route, tmp_path):
    function, *lists = WRONG_DATA[name]
    right, wrong = map(torch.tensor, lists)
    compiled = by_route(route, function, (right,), tmp_path)
    torch.testing.assert_close(compiled(right), function(right))
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(wrong)
    with pytest.raises(kerf.Error if route == "file" else (eager.type, RuntimeError)):
        compiled(wrong)


def opinfo_slice(cases, count):
    return cases if os.environ.get("KERF_SLOW") else random.Random(14).sample(cases, count)


def check_entry(name, kind, route):
    outcome = opinfo.check(name, kind, count=3, route=route)
    if outcome.verdict == "uncompilable":
        pytest.skip("aot_eager cannot compile it as one graph either")
    assert outcome.verdict == "kerf" or (
        outcome.verdict == "fallback" and name in opinfo.listed_fallbacks(route == "gradients")
    ), outcome


@pytest.mark.parametrize("name, kind", opinfo_slice(opinfo.cases(), 150))
def test_opinfo(name, kind):
    check_entry(name, kind, "kerf")


@pytest.mark.parametrize("name, kind", opinfo_slice(opinfo.cases(["f32"], gradients=True), 50))
def test_opinfo_gradients(name, kind):
    check_entry(name, kind, "gradients")


@pytest.mark.parametrize("name", ["max_pool2d", "max_pool3d", "interpolate.trilinear"])
def test_opinfo_gradients_of_any_size(name):
    outcome = opinfo.check(f"nn.functional.{name}", "f32", count=2, route="symbolic gradients")
    assert outcome.verdict == "kerf", outcome


def test_opinfo_notices_a_wrong_result(monkeypatch):
    rewrites = kerf.torch_backend.decompositions.for_backend(False, torch.device("cpu"))
    monkeypatch.setitem(rewrites, torch.ops.aten.exp.default, lambda x: torch.expm1(x) + 1.0001)
    assert opinfo.check("exp", "f32").verdict == "wrong"


def test_opinfo_notices_a_wrong_gradient(monkeypatch):
    rewrites = kerf.torch_backend.decompositions.for_backend(True, torch.device("cpu"))
    monkeypatch.setitem(rewrites, torch.ops.aten.tanh_backward.default, lambda g, y: g * (1 - y))
    assert opinfo.check("tanh", "f32", route="gradients").verdict == "wrong"


def test_the_page_lists_the_operators_and_the_fallbacks():
    page = operator_table.PAGE.read_text()
    assert operator_table.aten_table() in page, "run test/e2e/operator_table.py"
    assert operator_table.fallback_table() in page, "run test/e2e/operator_table.py"
    assert opinfo.listed_fallbacks().keys() <= opinfo.entries().keys()
