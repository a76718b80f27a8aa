"""Graphs with their weights compiled in."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from kerf._torch.graph import CompiledGraph, Settings

# Weights that keep changing would be compiled anew without end.
_MAX_COMPILATIONS = 16
_CHANGES_OF = operator.attrgetter("_version")


def weight_positions() -> list[int]:
    """Which arguments of the graph being compiled are parameters, or buffers that it only reads."""
    facts = torch._guards.TracingContext.get().fw_metadata
    first = len(facts.tokens)
    return [first + i for i in facts.static_input_indices if not facts.input_info[i].mutates_data]


class _Version:
    """A graph compiled for these weights. It keeps their addresses from being used again."""

    def __init__(self, graph: CompiledGraph, weights: Sequence[Any]) -> None:
        self.graph, self._weights = graph, weights
        # A tensor of inference mode does not count its changes.
        self._counting = [x for x in weights if not x.is_inference()]
        self._changes = list(map(_CHANGES_OF, self._counting))

    def is_current(self) -> bool:
        return list(map(_CHANGES_OF, self._counting)) == self._changes


class FrozenGraph:
    """A library for each set of weights, as TorchDynamo gives a class's instances one graph."""

    def __init__(self, module: Any, settings: Settings, positions: Sequence[int]) -> None:
        self._module, self._settings, self._positions = module, settings, positions
        self._versions: dict[tuple[int, ...], _Version] = {}
        self._compilations = 0
        self._thawed: CompiledGraph | None = None

    def __call__(self, arguments: list[Any]) -> Any:
        weights = [arguments[i] for i in self._positions]
        addresses = (*map(id, weights), *map(torch.Tensor.data_ptr, weights))
        version = self._versions.get(addresses)
        if version and version.is_current():
            return version.graph(arguments)
        self._versions.pop(addresses, None)
        graph = self._compile(weights)
        if graph is not self._thawed:
            self._versions[addresses] = _Version(graph, weights)
        return graph(arguments)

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
