"""Training under `torch.compile(backend="kerf")`: optimisers, randomness, and what falls back."""

import copy
import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch import nn, optim
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from kerf._torch import graph, resources
from kerf._torch.second_order import CompiledMasks
from kerf.torch_backend import FallbackWarning
from support import ROOT
from torch_cases import Function
from training_support import assert_as_exact_as_eager, compiled, one_pass

pytestmark = pytest.mark.filterwarnings("error::kerf.torch_backend.FallbackWarning")
assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)


@pytest.fixture(autouse=True)
def regions(own_torch_cache, monkeypatch):
    """Each that has been compiled, or found in the cache."""
    found, original = [], graph._library_of
    monkeypatch.setattr(
        graph, "_library_of", lambda *arguments: found.append(1) or original(*arguments)
    )
    torch.manual_seed(0)
    return found


def network(*more):
    layers = [nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.Tanh(), *more]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(64, 4))


def images(batch=6):
    return torch.randn(batch, 3, 10, 10)


# Optimisers

OPTIMIZERS = {
    "SGD": optim.SGD,
    "SGD, Nesterov": partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.01),
    "SGD, foreach": partial(optim.SGD, momentum=0.5, dampening=0.1, foreach=True),
    "Adam": partial(optim.Adam, weight_decay=0.01),
    "Adam, foreach": partial(optim.Adam, foreach=True),
    "AdamW": partial(optim.AdamW, amsgrad=True, maximize=True),
    "RMSprop": optim.RMSprop,
    "RMSprop, foreach": partial(optim.RMSprop, foreach=True),
    "RMSprop, centred": partial(optim.RMSprop, momentum=0.9, centered=True),
}


@pytest.mark.parametrize("rate", [float, torch.tensor])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_is_in_place_and_a_new_rate_compiles_nothing(name, rate, regions):
    """The rate warms up from 0, and some gradients are always 0."""
    if (name, rate) == ("Adam, foreach", torch.tensor):
        pytest.skip("PyTorch refuses that pair on a CPU")
    start = [torch.randn(5, 6, 3, 3).to(memory_format=torch.channels_last), torch.randn(7)]
    sides = [[nn.Parameter(x.clone()) for x in start] for _ in range(2)]
    ours, theirs = (OPTIMIZERS[name](side, lr=rate(0.05)) for side in sides)
    schedulers = [optim.lr_scheduler.LambdaLR(o, lambda i: i / 12) for o in (ours, theirs)]
    step, addresses = compiled(ours.step), [x.data_ptr() for x in sides[0]]
    for number in range(12):
        for a, b in zip(*sides, strict=True):
            a.grad = torch.randn_like(a).index_fill_(0, torch.tensor(0), 0)
            b.grad = a.grad.clone()
        step()
        theirs.step()
        for scheduler in schedulers:
            scheduler.step()
        assert_close(*sides)
        if number == 3:
            settled = len(regions)
    assert 0 < len(regions) == settled
    assert [x.data_ptr() for x in sides[0]] == addresses
    for a, b in zip(*sides, strict=True):
        assert_close(ours.state[a], theirs.state[b])


def test_a_step_allocates_no_tensor():
    weight = nn.Parameter(torch.randn(1000, 100))
    weight.grad = torch.randn_like(weight)
    step = compiled(optim.AdamW([weight]).step)
    step()
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    assert max(event.cpu_memory_usage for event in profile.events()) < 1000


def test_a_step_between_the_passes_is_noticed():
    module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    forward, step = compiled(module), compiled(optim.SGD(module.parameters(), 0.1).step)
    forward(torch.ones(2, 4)).sum().backward()
    stale = forward(torch.ones(2, 4)).sum()
    step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


# Loops


def test_short_batches_compile_once_more(regions):
    module = network()
    twin, forward = copy.deepcopy(module), compiled(module)
    for batch in (8, 8, 5, 8, 3, 7, 12):
        x = images(batch)
        for function in (forward, twin):
            function(x).square().sum().backward()
    assert len(regions) == 4
    assert_close(*([x.grad for x in side.parameters()] for side in (module, twin)))
    assert_close(module.state_dict(), twin.state_dict())


def test_dropout_follows_the_seed():
    forward, x = compiled(nn.Dropout(0.3)), torch.ones(400, 500, requires_grad=True)

    def draw(seed):
        torch.manual_seed(seed)
        return forward(x), forward(x)

    (first, second), (again, _), (other, _) = draw(1), draw(1), draw(2)
    assert torch.equal(first, again)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    kept = first != 0
    assert kept.float().mean() == pytest.approx(0.7, abs=0.005)
    for unrelated in (second != 0, other != 0, kept.roll(1, 0), kept.roll(1, 1)):
        assert (kept & unrelated).float().mean() == pytest.approx(0.49, abs=0.005)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_run_repeats_bit_for_bit(threads):
    """Each sum here is shared among the threads."""
    convs = [nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.Conv2d(32, 32, 3, groups=32)]
    attend = Function(lambda x: functional.scaled_dot_product_attention(x, x, x, dropout_p=0.1))
    module = nn.Sequential(nn.Embedding(20, 32), nn.LayerNorm(32), *convs, attend)
    inputs, wrap = [torch.randint(20, (8, 32, 32))], partial(compiled, options={"threads": threads})
    first = one_pass(module, inputs, wrap)
    for _ in range(10):
        torch.testing.assert_close(one_pass(module, inputs, wrap), first, rtol=0, atol=0)


def test_a_graph_may_be_kept_and_calls_may_overlap():
    def gradients(wrap):
        torch.manual_seed(0)
        module = network()
        losses = [wrap(module)(images()).square().sum() for _ in range(2)]
        losses[0].backward(retain_graph=True)
        sum(losses).backward()
        return [x.grad for x in module.parameters()]

    assert_close(gradients(compiled), gradients(lambda module: module))


def test_what_is_frozen_or_unused_gets_no_gradient():
    module = nn.ModuleList([nn.Linear(3, 3) for _ in range(3)])
    module[0].requires_grad_(False)
    compiled(lambda x: module[1](module[0](x)))(torch.ones(2, 3)).sum().backward()
    assert [part.bias.grad is None for part in module] == [True, False, True]


class Checkpointed(nn.Sequential):
    def forward(self, x):
        if not torch.compiler.is_compiling():
            return super().forward(x)
        return checkpoint(super().forward, x, use_reentrant=False)


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_a_checkpoint_is_computed_again_alike(dropout):
    block = Checkpointed(nn.Linear(20, 30), nn.Dropout(dropout), nn.GELU(), nn.Linear(30, 20))
    assert_as_exact_as_eager(nn.Sequential(block, nn.Tanh()), [torch.randn(9, 20)])


def test_a_function_with_its_own_backward():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: -gradient)

    assert_as_exact_as_eager(network(Function(lambda x: Reversed.apply(x))), [images()])


def test_autocast_is_no_less_exact_than_eagers():
    def in_bf16(module):
        return torch.autocast("cpu", torch.bfloat16)(module)

    module, inputs = network(nn.Conv2d(16, 16, 3), nn.GELU()), [images(32)]
    exact, eager = one_pass(module, inputs), one_pass(module, inputs, in_bf16)
    for name, ours in one_pass(module, inputs, lambda m: in_bf16(compiled(m))).items():
        assert ours.dtype == eager[name].dtype
        errors = [(x.double() - exact[name]).norm() for x in (ours, eager[name])]
        assert errors[0] <= 2 * errors[1] + 0.004 * exact[name].double().norm(), name


# What PyTorch runs


def test_hooks_see_and_change_gradients():
    def run(wrap):
        torch.manual_seed(0)
        module, seen = network(), []
        module[2].register_full_backward_hook(lambda _, inner, __: seen.append(inner[0]))
        module[0].weight.register_hook(lambda gradient: 2 * gradient)
        wrap(module)(images()).square().sum().backward()
        return seen, [x.grad for x in module.parameters()]

    assert_close(run(compiled), run(lambda module: module))


CRITICS = {
    "plain": network,
    "dropout": lambda: network(nn.Dropout(), nn.Dropout2d()),
    "spectral norm": lambda: network(nn.utils.parametrizations.spectral_norm(nn.Conv2d(16, 16, 1))),
    "checkpoint": lambda: network(Checkpointed(nn.Dropout(), nn.Tanh())),
    "a view as the result": lambda: nn.Sequential(network(), Function(lambda y: y[:, 1:].T)),
}


@pytest.mark.parametrize("name", CRITICS)
def test_a_gradient_penalty_falls_back_and_is_right(name):
    def two_steps(wrap):
        torch.manual_seed(0)
        critic = CRITICS[name]()
        forward = wrap(critic)
        for _ in range(2):
            x = images().requires_grad_()
            scores = forward(x)
            [slope] = torch.autograd.grad(scores.sum(), x, create_graph=True)
            (scores.square().sum() + 100 * slope.square().sum()).backward()
        return [x.grad for x in critic.parameters()], critic.state_dict()

    def eagerly(critic):
        """Only the first call is compiled, and draws Kerf's masks."""
        modes = iter([CompiledMasks(), torch.enable_grad()])

        def forward(x):
            with next(modes):
                return critic(x)

        return forward

    with pytest.warns(FallbackWarning, match="create_graph=True"):
        actual = two_steps(compiled)
    assert_close(actual, two_steps(eagerly))


def test_a_gradient_that_kerf_lacks_is_named():
    with pytest.warns(FallbackWarning, match="polygamma.*Kerf lacks"):
        assert_as_exact_as_eager(Function(lambda x: x.exp().digamma().sin()), [torch.rand(9)])


def test_an_operator_with_no_gradient_fails_as_in_eager():
    forward, x = compiled(lambda x: torch.igamma(x, x)), torch.rand(3, requires_grad=True)
    with pytest.warns(FallbackWarning, match="backward pass cannot be traced"):
        y = forward(x)
    assert_close(y, torch.igamma(x, x))
    with pytest.raises(NotImplementedError, match="igamma"):
        y.sum().backward()


# Several processes


def test_ranks_share_the_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    for ranks, threads in (("1", 8), ("3", 4), ("20", 1)):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        assert resources.default_threads() == threads


RANK = """
import torch
from kerf import _compiler
write = _compiler.write_library
_compiler.write_library = lambda *arguments: print("compiled") or write(*arguments)
x = torch.zeros(3, requires_grad=True)
torch.compile(lambda x: x.exp() * 3, backend="kerf")(x).sum().backward()
assert x.grad.tolist() == [3, 3, 3]
"""


def test_ranks_that_start_at_once_compile_each_graph_once(own_torch_cache):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/python")}
    command = [sys.executable, "-c", RANK]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for _ in range(3)]
    assert b"".join(rank.communicate()[0] for rank in ranks).split() == [b"compiled"] * 2
    assert [rank.returncode for rank in ranks] == [0, 0, 0]
