"""What the tests of training share."""

import copy
from contextlib import nullcontext

import torch
from torch.utils import _pytree as pytree

from kerf._torch.second_order import CompiledMasks


def compiled(function, **options):
    return torch.compile(function, backend="kerf", **options)


def one_pass(module, inputs, wrap=None, dtype=None, loss_of=None):
    """A copy's results, its gradients, and its buffers afterwards, by name.

    Without `wrap` it runs eagerly, with the dropout masks that Kerf draws.
    """

    def fresh(x):
        if not x.is_floating_point():
            return x
        return x.detach().to(dtype or x.dtype).requires_grad_(loss_of is None)

    module = copy.deepcopy(module).to(dtype)
    inputs = [fresh(x) for x in inputs]
    torch.manual_seed(2)
    with nullcontext() if wrap else CompiledMasks():
        results = pytree.tree_leaves((wrap(module) if wrap else module)(*inputs))
    if loss_of:
        loss_of(*results).backward()
    else:
        torch.autograd.backward(results, [torch.randn(y.shape).to(y.dtype) for y in results])
    leaves = {f"input {i}": x for i, x in enumerate(inputs)} | dict(module.named_parameters())
    return (
        {f"result {i}": y.detach() for i, y in enumerate(results)}
        | {f"gradient of {name}": x.grad for name, x in leaves.items() if x.requires_grad}
        | dict(module.named_buffers())
    )


def distance(actual, exact):
    return float((actual.double() - exact).norm())


def assert_as_exact_as_eager(module, inputs, wrap=compiled, floor=4e-6):
    """Each tensor is as near to float64's as eager's is, within a factor or `floor`."""
    exact = one_pass(module, inputs, dtype=torch.float64)
    eager, actual = one_pass(module, inputs), one_pass(module, inputs, wrap)
    assert actual.keys() == exact.keys()
    for name, wanted in exact.items():
        assert (actual[name].dtype, actual[name].shape) == (eager[name].dtype, wanted.shape), name
        allowed = 4 * distance(eager[name], wanted) + floor * float(wanted.double().norm())
        assert distance(actual[name], wanted) <= allowed, name
