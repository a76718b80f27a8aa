"""Runs PyTorch's own operator tests (OpInfo) through `torch.compile(backend="kerf")`.

python test/e2e/opinfo.py                    all samples of all entries, in f32 and int64
python test/e2e/opinfo.py --samples 3 sort   three samples of one entry
python test/e2e/opinfo.py --route gradients  the gradients too, of those that have any
"""

import argparse
import functools
import random
import re
import sys
import warnings
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

import kerf
from kerf._torch.second_order import CompiledMasks
from kerf.torch_backend import FallbackWarning
from torch_cases import Function

DTYPES = {"f32": torch.float32, "int64": torch.int64}
MORE_DTYPES = {
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "uint8": torch.uint8,
    "bool": torch.bool,
}
# Each way into Kerf, and what shows whether PyTorch can go that way at all.
ROUTES = {
    "kerf": "aot_eager",
    "symbolic kerf": "symbolic aot_eager",
    "module": "export",
    "gradients": "gradients aot_eager",
    "symbolic gradients": "symbolic gradients aot_eager",
}
FALLBACKS_FILE = Path(__file__).with_name("torch_fallbacks.txt")
# Their results hold whatever was in memory.
UNINITIALISED = re.compile(r"(new_)?empty.*|resize_.*")
# Among equal elements, PyTorch leaves open whose position these give.
CHOOSES_AMONG_TIES = {"topk", "kthvalue", "mode", "sort", "argsort"}


@functools.cache
def entries():
    from torch.testing._internal import common_methods_invocations as tests

    # TorchDynamo cannot follow how they seed an operator. `run` seeds all of them.
    tests.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
    return {entry.full_name: entry for entry in tests.op_db}


def has_gradients(entry, dtype):
    return entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")


def cases(kinds=tuple(DTYPES), gradients=False):
    return [
        (name, kind)
        for name, entry in entries().items()
        for kind in kinds
        if entry.supports_dtype((DTYPES | MORE_DTYPES)[kind], "cpu")
        and (not gradients or has_gradients(entry, (DTYPES | MORE_DTYPES)[kind]))
    ]


def listed_fallbacks(gradients=True):
    """From an entry's name to why PyTorch runs some of it, which is the heading above it."""
    reasons, reason = {}, None
    for line in FALLBACKS_FILE.read_text().splitlines():
        if line.startswith("["):
            reason = line.strip("[]")
        elif line and not line.startswith("#") and (gradients or "gradient" not in reason):
            reasons |= dict.fromkeys(line.split(), reason)
    return reasons


@dataclass(frozen=True)
class Outcome:
    verdict: str
    """kerf, fallback, refused (as a module), wrong, or uncompilable (by `aot_eager` too)."""
    detail: str = ""


def module_of(function, args, kwargs):
    """A module that takes the tensors alone, and those."""
    leaves, tree = pytree.tree_flatten((args, kwargs))
    tensors = tuple(x for x in leaves if isinstance(x, torch.Tensor))

    def call(*given):
        each = iter(given)
        args, kwargs = tree.unflatten(
            [next(each) if isinstance(x, torch.Tensor) else x for x in leaves]
        )
        return tuple(pytree.tree_leaves(function(*args, **kwargs)))

    return Function(call), tensors


def run_exported(module, tensors, route):
    if route == "export":
        return torch.export.export(module, tensors).module()(*tensors)
    return kerf.compile(module, example_inputs=tensors).as_module()(*tensors)


def with_gradients(results, arguments, sample):
    """Adds the gradients of a random weighing of the results."""
    generator = torch.Generator().manual_seed(1)
    wanted = [
        y
        for y in pytree.tree_leaves(sample.output_process_fn_grad(results))
        if isinstance(y, torch.Tensor) and y.requires_grad
    ]
    weights = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in wanted]
    inputs = [x for x in arguments if x.requires_grad]
    gradients = torch.autograd.grad(wanted, inputs, weights, materialize_grads=True)
    return results, gradients


def run(function, sample, route=None):
    """Returns the results and any gradients, and then the arguments as they are afterwards."""

    def copy(x):
        return plain_copy(x.detach()).requires_grad_(x.requires_grad)

    def plain_copy(x):
        if x.layout != torch.strided or x.is_conj() or x.is_neg():
            return x.clone()
        storage = x.untyped_storage().clone()
        return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())

    args, kwargs = pytree.tree_map_only(
        torch.Tensor, copy, ((sample.input, *sample.args), sample.kwargs)
    )

    def call(*args, **kwargs):
        return function(*args, **kwargs)

    is_exported = route in ("module", "export")
    arguments = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    trains = any(x.requires_grad for x in arguments)
    if route and not is_exported:
        torch.compiler.reset()
        backend = "aot_eager" if "aot_eager" in route else "kerf"
        call = torch.compile(call, backend=backend, fullgraph=True, dynamic="symbolic" in route)
    torch.manual_seed(0)
    # Dropout is compared too, with the masks that Kerf draws.
    with torch.set_grad_enabled(trains), CompiledMasks() if trains and not route else nullcontext():
        results = (
            run_exported(*module_of(function, args, kwargs), route)
            if is_exported
            else call(*args, **kwargs)
        )
    results = with_gradients(results, arguments, sample) if trains else results
    return pytree.tree_map_only(
        torch.Tensor, torch.Tensor.detach, (pytree.tree_leaves(results), arguments)
    )


def has_ties(sample):
    return sample.input.unique().numel() < sample.input.numel() and not sample.kwargs.get("stable")


def difference(name, sample, actual, expected):
    """Empty if there is none."""
    (results, arguments), (wanted, wanted_arguments) = actual, expected
    if UNINITIALISED.fullmatch(name):
        same = [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in wanted]
        return "" if same else "the types differ"
    if name in CHOOSES_AMONG_TIES and has_ties(sample):
        if sample.input.requires_grad:
            results, wanted = results[:2], wanted[:2]
        axis = sample.kwargs.get("dim", (*sample.args[name in ("topk", "kthvalue") :], -1)[0])

        def picked(positions):
            has_axis = positions.dim() == sample.input.dim()
            return sample.input.gather(axis, positions if has_axis else positions.unsqueeze(axis))

        results, wanted = ([*side[:-1], picked(side[-1])] for side in (results, wanted))
    try:
        for got, right in zip([*results, *arguments], [*wanted, *wanted_arguments], strict=True):
            # Sums cancel, so an error may also be a millionth of the largest element.
            is_real = (
                isinstance(right, torch.Tensor)
                and right.is_floating_point()
                and right.layout == torch.strided
            )
            largest = (
                float(right.nan_to_num(0, 0, 0).abs().max()) if is_real and right.numel() else 0
            )
            is_narrow = is_real and right.element_size() == 2
            limits = (
                {"rtol": 2e-5, "atol": max(1e-5, 1e-6 * largest)}
                if is_real and not is_narrow
                else {}
            )
            torch.testing.assert_close(got, right, equal_nan=True, **limits)
    except (AssertionError, TypeError, ValueError) as mismatch:
        return " ".join(str(mismatch).split())
    return ""


def matches_in_double(name, sample, actual):
    """Kerf finds some things, such as where a resized pixel lies, more exactly than f32 PyTorch."""
    wide = sample.transform(
        lambda x: (
            x.double().requires_grad_(x.requires_grad)
            if getattr(x, "dtype", None) == torch.float32
            else x
        )
    )
    try:
        exact = run(entries()[name].op, wide)
    except Exception:
        return False
    rounded = pytree.tree_map_only(
        torch.Tensor, lambda y: y.float() if y.dtype == torch.float64 else y, exact
    )
    return not difference(name, sample, actual, rounded)


def strides_of(results):
    tensors = [
        y
        for y in results
        if isinstance(y, torch.Tensor) and y.layout == torch.strided and y.numel()
    ]
    return [
        [step for step, extent in zip(y.stride(), y.shape, strict=True) if extent > 1]
        for y in tensors
    ]


def is_masked(function, sample):
    """Whether it needs gradients and has dropout, whose masks differ in `aot_eager`."""
    outcomes = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        outcomes.append(
            pytree.tree_leaves(function(sample.input, *sample.args, **sample.kwargs))[0]
        )
    return getattr(outcomes[0], "requires_grad", False) and not torch.equal(*outcomes)


def check_sample(name, sample, route):
    function = entries()[name].op
    try:
        expected = run(function, sample)
    except Exception as failure:
        return Outcome("uncompilable", f"eager: {failure}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FallbackWarning)
        try:
            actual = run(function, sample, route)
            problem = difference(name, sample, actual, expected)
            problem = "" if problem and matches_in_double(name, sample, actual) else problem
        except kerf.Error as refusal:
            return Outcome("refused" if route == "module" else "wrong", str(refusal))
        except Exception as failure:
            actual, problem = None, f"{type(failure).__name__}: {failure}"
    has_strides = route != "module" and "gradients" not in route
    if problem or (has_strides and strides_of(actual[0]) != strides_of(expected[0])):
        try:
            traced = run(function, sample, ROUTES[route])
        except Exception as failure:
            return Outcome("uncompilable", f"{type(failure).__name__}: {failure}")
        if difference(name, sample, traced, expected) and not is_masked(function, sample):
            return Outcome("uncompilable", f"{ROUTES[route]} is wrong")
        if problem:
            return Outcome("wrong", f"{problem} for {sample.summary()}")
        if strides_of(actual[0]) != strides_of(traced[0]):
            found, wanted = strides_of(actual[0]), strides_of(expected[0])
            return Outcome("wrong", f"strides {found}, not {wanted} for {sample.summary()}")
    messages = [str(warning.message) for warning in caught if warning.category is FallbackWarning]
    return Outcome("fallback", "; ".join(messages)) if messages else Outcome("kerf")


def check(name, kind, count=None, seed=0, route="kerf"):
    """The worst outcome among the entry's samples, or among `count` of them."""
    torch.manual_seed(seed)
    dtype = (DTYPES | MORE_DTYPES)[kind]
    samples = list(entries()[name].sample_inputs("cpu", dtype, requires_grad="gradients" in route))
    if count and count < len(samples):
        samples = random.Random(seed).sample(samples, count)
    outcomes = [check_sample(name, sample, route) for sample in samples] or [
        Outcome("uncompilable", "no samples")
    ]
    return min(
        outcomes,
        key=lambda outcome: ["wrong", "refused", "fallback", "kerf", "uncompilable"].index(
            outcome.verdict
        ),
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, help="of each entry (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES | MORE_DTYPES, default=list(DTYPES))
    parser.add_argument("--route", choices=ROUTES, default="kerf")
    options, counts = parser.parse_args(), Counter()
    listed = listed_fallbacks("gradients" in options.route)
    for name, kind in cases(options.dtypes, "gradients" in options.route):
        if name in options.names or not options.names:
            outcome = check(name, kind, options.samples, options.seed, options.route)
            is_unlisted = outcome.verdict == "fallback" and name not in listed
            counts[kind, verdict := "unlisted" if is_unlisted else outcome.verdict] += 1
            print(name, kind, verdict, " ".join(outcome.detail.split())[:400], flush=True)
    for (kind, verdict), count in sorted(counts.items()):
        print(f"{kind}: {count} {verdict}")
    return any(verdict in ("wrong", "unlisted") for _, verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
