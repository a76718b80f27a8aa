"""Graphs with their weights compiled in."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from kerf._torch.graph import CompiledGraph, Settings

# Weights that keep changing would be compiled anew without end.
_MAX_COMPILATIONS = 16


def weight_positions() -> list[int]:
    """The parameters and the buffers among the arguments of the graph that is being compiled, but for those that it changes."""
    facts = torch._guards.TracingContext.get().fw_metadata
    first = len(facts.tokens)
    return [first + i for i in facts.static_input_indices if not facts.input_info[i].mutates_data]


class FrozenGraph:
    """TorchDynamo gives all instances of a class one graph, so this has a library for each set of weights."""

    def __init__(self, module: Any, settings: Settings, positions: Sequence[int]) -> None:
        self._module, self._settings, self._positions = module, settings, positions
        # By the weights' addresses. Each entry keeps that memory from being used for others.
        self._versions: dict[tuple[int, ...], tuple[list[int], CompiledGraph]] = {}
        self._compilations = 0
        self._thawed: CompiledGraph | None = None

    def __call__(self, *arguments: Any) -> Any:
        weights = [arguments[i] for i in self._positions]
        addresses = tuple(x.data_ptr() for x in weights)
        # A tensor of inference mode does not count its changes.
        changes = [0 if x.is_inference() else x._version for x in weights]
        known, graph = self._versions.get(addresses, (None, None))
        if graph is None or known != changes:
            self._versions.pop(addresses, None)
            graph = self._compile(weights)
            if graph is not self._thawed:
                self._versions[addresses] = changes, graph
        return graph(*arguments)

    def _compile(self, weights: Sequence[Any]) -> CompiledGraph:
        self._compilations += 1
        if self._compilations <= _MAX_COMPILATIONS:
            nodes = self._module.graph.find_nodes(op="placeholder")
            frozen = {nodes[i]: x.detach() for i, x in zip(self._positions, weights, strict=True)}
            return CompiledGraph(self._module, self._settings, frozen)
        if self._thawed is None:
            warnings.warn("Kerf stops freezing a graph, as its weights keep changing", stacklevel=2)
            self._thawed = CompiledGraph(self._module, self._settings, {})
        return self._thawed
