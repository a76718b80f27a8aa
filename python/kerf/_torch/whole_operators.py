"""Keeps PyTorch from taking apart, as it traces, operators that the compiler does better whole.

It unrolls nn.LSTM and its kin, which fixes their length. And it turns a resize into gathers, which
are slow, and which take other pixels than its own kernels do for some scale factors.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._decomp.decompositions import upsample_compute_output_size
from torch._subclasses.fake_tensor import is_fake

aten, Key = torch.ops.aten, torch._C.DispatchKey
Kernels = dict[tuple[Any, Any], Callable[..., Any] | None]

_RECURRENT = [aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input]
_RESIZES = [
    *(
        getattr(aten, f"upsample_{name}")
        for name in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")
    ),
    *(
        getattr(aten, f"{name}{rank}d")
        for name in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in (1, 2, 3)
    ),
]

_lock = threading.RLock()


def _recurrent_shapes(unrolled: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(x: Any, hx: Any, *settings: Any) -> Any:
        if not is_fake(x):
            return unrolled(x, hx, *settings)
        *_, is_bidirectional, is_batch_first = settings
        state = hx if isinstance(hx, list | tuple) else [hx]
        steps = x.transpose(0, 1) if is_batch_first else x
        y = x.new_empty(*steps.shape[:2], state[0].shape[2] * (1 + is_bidirectional))
        return y.transpose(0, 1) if is_batch_first else y, *(
            x.new_empty(part.shape) for part in state
        )

    return kernel


def _with_extents(resize: Any) -> Callable[..., Any]:
    """The overload that takes extents or factors, in terms of the one that takes both."""

    def kernel(x: Any, extents: Any, *rest: Any) -> Any:
        *options, factors = rest
        extents = upsample_compute_output_size(x.shape, extents, factors)
        return resize.default(x, extents, *options, *(factors or [None] * len(extents)))

    return kernel


def _resize_gradient_shape(gradient: Any, _: Any, shape: Any, *_rest: Any, **_options: Any) -> Any:
    """Most of PyTorch's own take no symbolic size."""
    layout = torch._prims_common.suggest_memory_format(gradient)
    return torch.empty(shape, dtype=gradient.dtype, device=gradient.device, memory_format=layout)


def _install(kernels: Kernels) -> Kernels:
    """Returns those that they replace. None stands for the kernel in PyTorch's C++."""
    replaced: Kernels = {}
    for (overload, key), kernel in kernels.items():
        replaced[overload, key] = overload.py_kernels.pop(key, None)
        if kernel:
            overload.py_kernels[key] = kernel
        overload._dispatch_cache.clear()
    return replaced


@contextmanager
def replaced_kernels(kernels: Kernels) -> Iterator[None]:
    with _lock:
        originals = _install(kernels)
        try:
            yield
        finally:
            _install(originals)


@contextmanager
def kept_whole(recurrent: bool = True) -> Iterator[None]:
    """A `recurrent` operator then gives only shapes, so the trace must record it as it is."""
    composite = Key.CompositeImplicitAutograd
    with _lock:
        kernels: Kernels = {}
        rewrites = {}
        for overload in _RECURRENT if recurrent else ():
            # Fake tensors of symbolic size would prefer this rewrite to the kernel.
            rewrites[overload] = decomposition_table.pop(overload)
            kernels[overload, composite] = _recurrent_shapes(overload.py_kernels[composite])
        for resize in _RESIZES:
            for key in (Key.Autograd, composite):
                kernels |= {(resize.default, key): None, (resize.vec, key): _with_extents(resize)}
            backward = getattr(aten, f"{resize.__name__}_backward").default
            kernels[backward, Key.Meta] = _resize_gradient_shape
        try:
            with replaced_kernels(kernels):
                yield
        finally:
            decomposition_table.update(rewrites)
