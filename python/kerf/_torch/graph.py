"""A graph from AOTAutograd, compiled: libraries, and between them what is left to PyTorch."""

import itertools
import operator
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kerf import _compiler, _tuner
from kerf._model import Model
from kerf._options import Options
from kerf._runtime import Error
from kerf._torch import archive, cache, devices, resources
from kerf._torch.archive import value_of
from kerf._torch.layouts import hinted_size
from kerf._torch.partition import Partition, Region
from kerf._torch.region import Program, Role, Runner

# For each region, under `mode="max-autotune"`.
_TUNING_SECONDS = 30
_graph_numbers = itertools.count()


class FallbackWarning(UserWarning):
    """Kerf has left an operator, a graph or a call to PyTorch."""

    __module__ = "kerf.torch_backend"


def leave(what: str, reason: object) -> None:
    warnings.warn(f"Kerf leaves {what} to PyTorch: {reason}", FallbackWarning, stacklevel=2)


@dataclass(frozen=True)
class Settings:
    options: Options
    tunes: bool
    graph_folder: Path | None
    device: Any = devices.CPU
    role: Role = Role.INFERENCE


def _name_of(node: Any) -> str:
    """An operator that has effects, or changes its arguments, comes wrapped in another."""
    inner = [x for x in node.args if isinstance(x, torch._ops.OpOverload)]
    return archive.operator_name(inner[0] if inner else node.target)


def _library_of(program: Program, settings: Settings, is_cached: bool) -> Model:
    options: Options = {
        "threads": resources.default_threads(),
        "dims": program.dimensions,
        **settings.options,
    }

    if folder := settings.graph_folder:
        folder.mkdir(parents=True, exist_ok=True)
        archive.write(folder / f"graph{next(_graph_numbers)}.pt2", program.text, program.weights)

    def build(library: Path) -> None:
        archive.write(file := library.with_name("graph.pt2"), program.text, program.weights)
        if settings.tunes:
            _tuner.tune(file, _TUNING_SECONDS, **options)
        _compiler.write_library(file, library, options)

    if is_cached:
        return cache.library_for(
            cache.key_of(program, options, settings.tunes), options["threads"], build
        )
    with _compiler.scratch_folder() as folder:
        build(library := folder / "kerf-temporary.so")
        return _compiler.load(library, options["threads"])


def _refusals(region: Region, refusal: Error) -> dict[Any, str]:
    """The node that the compiler has named; or else all of them."""
    if found := re.search(r"node '(.*?)' \(.*?\): (.*)", str(refusal), re.DOTALL):
        for node in region.nodes:
            if node.name == found[1]:
                return {node: found[2]}
    return dict.fromkeys(region.nodes, re.sub(r"^\S*graph\.pt2: ", "", str(refusal)))


class CompiledGraph:
    """`frozen` has the value of each placeholder that is to be compiled in."""

    def __init__(self, module: Any, settings: Settings, frozen: Mapping[Any, Any]) -> None:
        self._module, self._settings, self._frozen = module, settings, frozen
        attributes = {
            n: operator.attrgetter(n.target)(module) for n in module.graph.find_nodes(op="get_attr")
        }
        self._constants = {
            n: x for n, x in attributes.items() if isinstance(x, torch.Tensor)
        } | dict(frozen)
        self._libraries: dict[str, Model] = {}
        refused: dict[Any, str] = {}
        while more := self._compile(partition := Partition(module.graph, refused, settings.device)):
            refused |= more
        self._forward = self._stitch(partition)
        if settings.role is not Role.INFERENCE:
            results = [value_of(n) for r in partition.regions.values() for n in r.outputs]
            resources.keep_freed_memory(sum(hinted_size(y) * y.element_size() for y in results))
        names: dict[str, dict[str, None]] = {}
        for node, reason in partition.reasons.items():
            names.setdefault(reason, {})[_name_of(node)] = None
        for reason, operators in names.items():
            leave(", ".join(operators), reason)

    def _compile(self, partition: Partition) -> dict[Any, str]:
        """Stops at the first region that is refused, and returns the nodes to blame."""
        self._runners: list[Runner] = []
        for region in partition.regions.values():
            program = Program(self._module, region, self._constants, self._settings.role)
            # A frozen library on the disk would be a second copy of the weights.
            is_cached = self._frozen.keys().isdisjoint(region.inputs)
            try:
                model = self._libraries.get(program.text) or _library_of(
                    program, self._settings, is_cached
                )
            except Error as refusal:
                return _refusals(region, refusal)
            self._libraries[program.text] = model
            self._runners.append(
                Runner(model, program, region, self._settings.role, self._settings.device)
            )
        return {}

    def _stitch(self, partition: Partition) -> Any:
        """A function of the runners, and then of a list of the graph's own arguments."""
        graph = torch.fx.Graph()
        runners = {level: graph.placeholder(f"runner{level}") for level in partition.regions}
        arguments = graph.placeholder("arguments")
        values = {
            node: graph.call_function(operator.getitem, (arguments, position))
            for position, node in enumerate(self._module.graph.find_nodes(op="placeholder"))
        }
        # An odd level's views come after its region.
        steps = [(level, -1, None) for level in partition.regions]
        steps += [
            (partition.levels[n], i, n)
            for i, n in enumerate(self._module.graph.nodes)
            if n in partition.outside and n.op not in ("placeholder", "output")
        ]
        for level, _, node in sorted(steps, key=lambda step: step[:2]):
            if node in partition.written:
                values[node] = values[partition.written[node]]
                continue
            if node is not None:
                values[node] = graph.node_copy(node, values.__getitem__)
                continue
            region = partition.regions[level]
            # As a node of its own, the list is then all that the function has of its tensors.
            tensors = graph.call_function(
                list, ([values[n] for n in region.inputs if n not in self._constants],)
            )
            frees = self._settings.role is Role.BACKWARD and level == max(partition.regions)
            owners = arguments if frees and not region.overwrites else None
            numbers = [
                values[n] if axis is None else graph.call_method("size", (values[n], axis))
                for n, axis in region.symbols.values()
            ]
            results = graph.call_method("run", (runners[level], tensors, numbers, owners))
            for position, output in enumerate(region.outputs):
                values[output] = graph.call_function(operator.getitem, (results, position))
        graph.node_copy(self._module.graph.output_node(), values.__getitem__)
        return torch.fx.GraphModule(self._module, graph).forward

    def __call__(self, arguments: list[Any]) -> Any:
        """A backward pass empties the list, to free the saved tensors as it goes."""
        count = len(arguments)
        try:
            return self._forward(*self._runners, arguments)
        except Error as refusal:
            if len(arguments) < count:
                raise
            reason = str(refusal)
        # The call has changed nothing, so it can run again. Mostly PyTorch then raises too.
        results = self._module(*arguments)
        leave("a call", reason)
        return results
