"""`torch.compile(model, backend="kerf")`, for training on a CPU, and for inference there or on a
GPU.

AOTAutograd turns each graph into ATen operators that change nothing, writes its backward pass, and
itself sees to views of inputs and to autocast. Kerf compiles what it can of those, and PyTorch runs
the rest.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.utils import _pytree as pytree

from kerf._options import Options, check_names
from kerf._runtime import Error
from kerf._torch import decompositions, devices, optimizers, saving
from kerf._torch.cache import cache_folder
from kerf._torch.freezing import FrozenGraph, weight_positions
from kerf._torch.graph import CompiledGraph, FallbackWarning, Settings, leave
from kerf._torch.region import Role
from kerf._torch.second_order import TwiceDifferentiable, for_eager
from kerf._torch.training_rewrites import own_composites
from kerf._torch.whole_operators import kept_whole

__all__ = ["FallbackWarning", "backend", "cache_folder"]

# Whether each tunes. A library's call has no overhead left to reduce.
_MODES = {
    "default": False,
    "lite": False,
    "reduce-overhead": False,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": True,
}
# These change a library's inputs or outputs, which must be the ones that PyTorch traced.
_INTERFACE_OPTIONS = ("const", "from_", "input_layout", "state", "to")


def _needs_gradients(graph: Any) -> bool:
    values = [node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes]
    return any(isinstance(y, torch.Tensor) and y.grad_fn for y in pytree.tree_leaves(values))


def _boxed(graph: CompiledGraph | FrozenGraph) -> Any:
    """Tells AOTAutograd to pass the arguments as one list."""
    function: Any = partial(graph.__call__)
    function._boxed_call = True
    return function


def backend(
    graph: Any,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
    name: str | None = None,
) -> Callable[..., Any]:
    """What TorchDynamo calls. The `options` are those of `kerf.compile`, `freeze` and
    `graph_folder`."""
    if mode not in _MODES:
        raise Error(f"there is no mode '{mode}'; wanted one of {', '.join(_MODES)}")
    given = dict(options or {})
    check_names(given, also=["freeze", "graph_folder"])
    if given.get("samples") is not None or given.get("max_error") is not None:
        raise Error(
            "torch.compile takes no samples or max_error, as its graphs have other inputs than "
            "the module; give them to kerf.tune and kerf.compile"
        )
    for option in _INTERFACE_OPTIONS:
        if given.get(option):
            raise Error(
                f"torch.compile takes no option '{option}', as PyTorch decides its graphs' inputs "
                "and outputs; give it to kerf.compile"
            )
    freezes, folder = given.pop("freeze", False), given.pop("graph_folder", None)
    trains = _needs_gradients(graph)
    optimizers.mend(graph)
    device = devices.device_of(graph, trains, given.get("target"))
    given |= {"target": "cuda"} if device == devices.GPU else {}
    settings = Settings(cast(Options, given), _MODES[mode], folder and Path(folder), device)
    changed: list[int] = []

    def compile_graph(module: Any, role: Role) -> Any:
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            return _boxed(CompiledGraph(module, replace(settings, role=role), {}))

    def compile_forward(module: Any, _: Any) -> Any:
        facts = torch._guards.TracingContext.get().fw_metadata
        changed.extend(i for i, info in enumerate(facts.input_info) if info.mutates_data)
        return compile_graph(module, Role.FORWARD)

    def compile_inference(module: Any, _: Any) -> Any:
        if freezes and (positions := weight_positions()):
            return _boxed(FrozenGraph(module, settings, positions))
        return compile_graph(module, Role.INFERENCE)

    compiler = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=lambda module, _: compile_graph(module, Role.BACKWARD),
        inference_compiler=compile_inference,
        partition_fn=saving.split,
        decompositions=decompositions.for_backend(trains, device),
        keep_inference_input_mutations=True,
    )
    with (
        kept_whole(recurrent=False),
        own_composites(trains) if trains or device == devices.GPU else nullcontext(),
        # A backward pass overwrites nothing that was saved, so it may run more than once.
        torch._functorch.config.patch(donated_buffer=False),
    ):
        try:
            compiled: Callable[..., Any] = compiler(graph, examples)
        except RuntimeError as failure:
            # Its subclasses are messages to TorchDynamo.
            if not trains or type(failure) not in (RuntimeError, NotImplementedError):
                raise
            leave("a graph", f"its backward pass cannot be traced: {failure}")
            return for_eager(graph)
    return TwiceDifferentiable(compiled, for_eager(graph), changed) if trains else compiled
