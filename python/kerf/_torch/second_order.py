"""Leaves a backward pass to PyTorch if it is itself to be differentiated.

That shows only once it runs, with `create_graph=True`, and AOTAutograd would then raise an error.
So each call keeps its arguments. A hook runs the graph again in eager PyTorch, with the same random
numbers, and puts its gradients in place of the compiled ones. Later calls go to PyTorch at once.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.utils._python_dispatch import TorchDispatchMode

from kerf._runtime import Error
from kerf._torch import training_rewrites
from kerf._torch.graph import leave

aten = torch.ops.aten
_Mode: Any = TorchDispatchMode  # The type checker does not look into PyTorch.


class CompiledMasks(_Mode):  # type: ignore[misc]
    """Eager PyTorch then draws the masks that the compiled graph has drawn."""

    def __torch_dispatch__(
        self, target: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, in_place = kwargs or {}, target is aten.bernoulli_.float
        rewrite = training_rewrites.RANDOM.get(aten.bernoulli.p if in_place else target)
        result = rewrite(*args, **kwargs) if rewrite and args[0].is_cpu else NotImplemented
        if result is NotImplemented:
            return target(*args, **kwargs)
        return args[0].copy_(result) if in_place else result


def _call_plainly(block: Any, *arguments: Any, **_: Any) -> Any:
    return block(*arguments)


def for_eager(graph: Any) -> Callable[..., Any]:
    """Takes out the checkpoints, which outside a compiler would recompute with new masks."""
    checkpoint = torch.ops.higher_order.tag_activation_checkpoint
    for module in graph.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.target = _call_plainly if node.target is checkpoint else node.target
            module.recompile()
    return lambda *arguments: graph.forward(*arguments)


def _needs_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _is_compiled(node: Any) -> bool:
    return type(node).__name__ == "CompiledFunctionBackward"


class _Call:
    """One run of the compiled graph, as far as is needed to run it again."""

    def __init__(self, owner: "TwiceDifferentiable", arguments: Sequence[Any]) -> None:
        self._owner, self.arguments = owner, list(arguments)
        self._random_state = torch.get_rng_state()
        for position in owner.changed:
            self.arguments[position] = arguments[position].clone()
        # For each result of the compiled node: the graph's result that is it, or a view of it.
        self._results: dict[int, tuple[int, bool]] = {}

    def watch(self, results: Sequence[Any]) -> None:
        nodes = []
        for position, y in enumerate(results):
            if not _needs_gradient(y):
                continue
            is_view = y._base is not None and not _is_compiled(y.grad_fn)
            whole = y._base if is_view else y
            if _is_compiled(whole.grad_fn) and not any(whole is x for x in self.arguments):
                self._results.setdefault(whole.output_nr, (position, is_view))
                nodes.append(whole.grad_fn)
        if nodes:
            node = max(nodes, key=lambda node: node._sequence_nr())
            self._edges = node.next_functions
            node.register_hook(self._after_backward)

    def _after_backward(self, compiled: Sequence[Any], gradients: Sequence[Any]) -> Any:
        if not torch.is_grad_enabled():
            if not torch._C._autograd._get_current_graph_task_keep_graph():
                self.arguments = []
            return None
        self._owner.give_up()
        given = {number: g for number, g in enumerate(gradients) if g is not None}
        if not given.keys() <= self._results.keys():
            raise Error(
                "a compiled graph that changes an input cannot be differentiated twice in its "
                "first call; call it again, and PyTorch will run it"
            )
        # Each is a node of its own, at which this pass stops.
        inputs = {i: x.view_as(x) for i, x in enumerate(self.arguments) if _needs_gradient(x)}
        results = self._replay([inputs.get(i, x) for i, x in enumerate(self.arguments)])
        wholes = [
            results[position]._base if is_view else results[position]
            for position, is_view in map(self._results.__getitem__, given)
        ]
        found = torch.autograd.grad(
            wholes,
            list(inputs.values()),
            list(given.values()),
            create_graph=True,
            materialize_grads=True,
        )
        by_edge = {
            tuple(get_gradient_edge(self.arguments[i])[:2]): gradient
            for i, gradient in zip(inputs, found, strict=True)
        }
        return tuple(
            None if before is None else by_edge[edge]
            for edge, before in zip(self._edges, compiled, strict=True)
        )

    def _replay(self, arguments: list[Any]) -> Any:
        for position in self._owner.changed:
            arguments[position] = arguments[position].clone()
        with torch.random.fork_rng(devices=[]), CompiledMasks(), self._owner.autocast():
            torch.set_rng_state(self._random_state)
            return self._owner.eager(*arguments)


class TwiceDifferentiable:
    """`changed` has the positions of the arguments that the graph changes."""

    def __init__(
        self, compiled: Callable[..., Any], eager: Callable[..., Any], changed: Sequence[int]
    ) -> None:
        self._compiled: Callable[..., Any] | None = compiled
        self.eager, self.changed = eager, changed
        self._autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def autocast(self) -> Any:
        return torch.autocast("cpu", *self._autocast)

    def give_up(self) -> None:
        if self._compiled:
            leave("a graph", "its backward pass is differentiated again (create_graph=True)")
        self._compiled = None

    def __call__(self, *arguments: Any) -> Any:
        if not self._compiled:
            return self.eager(*arguments)
        call = _Call(self, arguments)
        results = self._compiled(*arguments)
        call.watch(results)
        return results
