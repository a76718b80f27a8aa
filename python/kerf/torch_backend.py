"""`torch.compile(model, backend="kerf")`, for inference on a CPU.

AOTAutograd turns each graph into ATen operators that change nothing, and itself sees to mutation,
to views of inputs and to autocast. Kerf compiles what it can of those, and PyTorch runs the rest.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils import _pytree as pytree

from kerf._options import Options, check_names
from kerf._runtime import Error
from kerf._torch import decompositions
from kerf._torch.cache import cache_folder
from kerf._torch.freezing import FrozenGraph, weight_positions
from kerf._torch.graph import CompiledGraph, FallbackWarning, Settings, leave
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


def _needs_gradients(graph: Any) -> bool:
    values = [node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes]
    return any(isinstance(y, torch.Tensor) and y.grad_fn for y in pytree.tree_leaves(values))


def backend(
    graph: Any,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
    name: str | None = None,
) -> Callable[..., Any]:
    """What TorchDynamo calls. The `options` are those of `kerf.compile`, and `freeze`."""
    if mode not in _MODES:
        raise Error(f"there is no mode '{mode}'; wanted one of {', '.join(_MODES)}")
    given = dict(options or {})
    check_names(given, also=["freeze"])
    freezes = given.pop("freeze", False)
    settings = Settings(cast(Options, given), _MODES[mode])
    if _needs_gradients(graph):
        leave("a graph", "it needs gradients; for inference, call it under torch.no_grad()")
        return cast(Callable[..., Any], graph.forward)

    def compile_graph(module: Any, _: Any, may_freeze: bool = False) -> Any:
        if may_freeze and (positions := weight_positions()):
            return make_boxed_func(FrozenGraph(module, settings, positions).__call__)
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            return make_boxed_func(CompiledGraph(module, settings, {}).__call__)

    compiler = aot_autograd(
        fw_compiler=compile_graph,
        inference_compiler=lambda module, inputs: compile_graph(module, inputs, freezes),
        decompositions=decompositions.for_backend(),
    )
    with kept_whole(recurrent=False):
        return cast(Callable[..., Any], compiler(graph, examples))
