"""Splits a functional graph between Kerf and PyTorch.

Each node gets a level. PyTorch runs the even ones, and each odd one is a region, for a library.
A node has the lowest level that its inputs and its side allow, so there are few regions.

Views and sizes cost nothing, and each side computes those that it needs. So a library gives only
whole tensors, and a result that is a view is PyTorch's own, with its strides and its aliasing.

The graph changes its inputs only in its last nodes, which copy their new values in. PyTorch runs
those after all regions, so a call that fails has changed nothing. A graph that is one elementwise
region, as an optimiser's step is, cannot fail halfway, and writes its inputs itself.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch
from torch.utils import _pytree as pytree

from kerf._torch import devices, operators
from kerf._torch.archive import SYMBOLIC, operator_name, symbols_in, value_of
from kerf._torch.decompositions import has_entry, tensors_of
from kerf._torch.layouts import memory_order

aten = torch.ops.aten

# These compute nothing, so that PyTorch runs them is no news. `as_strided` may see memory that is
# outside its argument.
_BOOKKEEPING = {
    aten._assert_scalar.default,
    aten._local_scalar_dense.default,
    aten.as_strided.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}
# Beside views and elementwise operators, these have no index or size to check as they run.
_PLAIN = {
    "aten._to_copy.default",
    "aten.copy.default",
    "aten.scalar_tensor.default",
    "prims.convert_element_type.default",
    "prims.fma.default",
}


class Side(Enum):
    KERF = auto()
    PYTORCH = auto()
    EITHER = auto()


@dataclass
class Region:
    nodes: list[Any] = field(default_factory=list)
    """In order, with the views that they read."""
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    symbols: dict[Any, tuple[Any, int | None]] = field(default_factory=dict)
    """Those that no input's shape gives. Each is a node's value, or the extent of its axis."""
    overwrites: dict[Any, Any] = field(default_factory=dict)
    """For each output that is written in place, its input."""


def is_view(node: Any) -> bool:
    is_unmarked = node.target in (aten._unsafe_view.default, aten.unsafe_split.Tensor)
    return is_unmarked or bool(getattr(node.target, "is_view", False))


def _changes_input(node: Any) -> bool:
    is_mutable = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
    return bool(is_mutable) and getattr(node.args[0], "op", None) == "placeholder"


def _draws_key(node: Any) -> bool:
    return node.target is aten.randint.low and any(
        user.target is operators.random_mask for user in node.users
    )


def _cannot_fail(node: Any) -> bool:
    is_elementwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_view(node) or is_elementwise or operator_name(node.target) in _PLAIN


def _is_size(node: Any) -> bool:
    name = operator_name(node.target)
    is_arithmetic = not isinstance(node.target, torch._ops.OperatorBase) or name.startswith(
        "aten.sym_"
    )
    return is_arithmetic and isinstance(value_of(node), (*SYMBOLIC, int, float))


def _is_whole(tensor: Any) -> bool:
    """Whether its memory holds nothing else, as far as its strides tell."""
    return memory_order(tensor) is not None and str(tensor.storage_offset()) == "0"


def _lie_alike(a: Any, b: Any) -> bool:
    """Whether one can be written over the other, and has no gaps."""
    forms = [(x.dtype, str(x.shape), memory_order(x), x.is_neg()) for x in (a, b)]
    return forms[0] == forms[1] and memory_order(a) is not None


def _obstacle(node: Any, device: Any) -> str | None:
    """Why the compiler need not be asked."""
    tensors = tensors_of(node)
    results = [y for y in pytree.tree_leaves(value_of(node)) if isinstance(y, torch.Tensor)]
    if elsewhere := devices.obstacle(device, tensors, results):
        return elsewhere
    if any(x.layout != torch.strided or x.is_nested for x in tensors):
        return "it has sparse tensors"
    if any(x.is_complex() for x in tensors):
        return "it has complex tensors"
    if not has_entry(node) or getattr(getattr(node.target, "_schema", None), "is_mutable", False):
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        return "it draws random numbers" if is_random else "Kerf lacks this operator"
    if any(not isinstance(y, torch.Tensor | None) for y in pytree.tree_leaves(value_of(node))):
        return "it gives a Python number"
    if node.target is aten.as_strided_scatter.default and not _is_whole(value_of(node.args[0])):
        return "it may reach memory outside its argument"
    return None


def _lone_symbol(size: Any) -> Any:
    """None unless `size` is just a symbol, or the truth that one is 1."""
    if not isinstance(size, SYMBOLIC):
        return None
    formula = size.node.expr
    formula = formula.lhs if formula.is_Equality and formula.rhs == 1 else formula
    return formula if formula.is_Symbol else None


class Partition:
    """`refused` gives the reason for each node that the compiler has turned down."""

    def __init__(self, graph: Any, refused: Mapping[Any, str], device: Any) -> None:
        self.graph, self._device = graph, device
        self.reasons: dict[Any, str] = {}
        """Why PyTorch computes each node that it does."""
        self.sides: dict[Any, Side] = {}
        for node in graph.nodes:
            self.sides[node] = self._side_of(node, refused)
        while True:
            self._assign_levels()
            self._gather_regions()
            if not self._hand_over_odd_layouts():
                break
        self._write_in_place()

    def _side_of(self, node: Any, refused: Mapping[Any, str]) -> Side:
        if node.op != "call_function" or node.target in _BOOKKEEPING:
            return Side.PYTORCH
        if _changes_input(node) or _draws_key(node):
            return Side.PYTORCH
        if node.target is operator.getitem:
            return self.sides[node.args[0]]
        if _is_size(node):
            return Side.EITHER
        reason = refused.get(node) or _obstacle(node, self._device)
        if is_view(node):
            return Side.PYTORCH if reason else Side.EITHER
        if reason:
            self.reasons[node] = reason
        return Side.PYTORCH if reason else Side.KERF

    def _assign_levels(self) -> None:
        self.levels: dict[Any, int] = {}
        self.sources: dict[Any, tuple[Any, int | None]] = {}
        latest = 0  # What PyTorch computes stays in order, as it may draw numbers or have effects.
        for node in self.graph.nodes:
            needed = [
                *node.all_input_nodes,
                *(self.sources[s][0] for s in symbols_in(node) if s in self.sources),
            ]
            level = max((self.levels[other] for other in needed), default=0)
            side_at_level = Side.KERF if level % 2 else Side.PYTORCH
            if self.sides[node] not in (side_at_level, Side.EITHER):
                level += 1
            if node in self.reasons or _draws_key(node):
                level = latest = max(level, latest)
            if _changes_input(node):
                level = 2 * len(self.sides)
            self.levels[node] = level
            value = value_of(node)
            for axis, size in (
                enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            ):
                if (symbol := _lone_symbol(size)) is not None:
                    self.sources.setdefault(symbol, (node, axis))

    def _gather_regions(self) -> None:
        self.regions: dict[int, Region] = {}
        members: dict[int, set[Any]] = {}
        for node in reversed(self.graph.nodes):
            # A view joins each region that reads it.
            levels = {self.levels[node]} if self.sides[node] is Side.KERF else set()
            if self.sides[node] is Side.EITHER and not _is_size(node):
                levels = {level for level, own in members.items() if not own.isdisjoint(node.users)}
            for level in levels:
                members.setdefault(level, set()).add(node)
        for level in sorted(members):
            self.regions[level] = self._region_of(members[level])

        wanted = {other for region in self.regions.values() for other in region.inputs}
        wanted |= {
            source for region in self.regions.values() for source, _ in region.symbols.values()
        }
        self.outside: set[Any] = set()
        """The nodes that PyTorch runs."""
        for node in reversed(self.graph.nodes):
            side = self.sides[node]
            if side is Side.PYTORCH or (side is Side.EITHER and node in wanted):
                self.outside.add(node)
                wanted.update(node.all_input_nodes)
            elif node in wanted:
                self.regions[self.levels[node]].outputs.insert(0, node)

    def _region_of(self, members: set[Any]) -> Region:
        nodes = [node for node in self.graph.nodes if node in members]
        read = dict.fromkeys(
            other for node in nodes for other in node.all_input_nodes if other not in members
        )
        inputs = [node for node in read if isinstance(value_of(node), torch.Tensor)]
        given = {_lone_symbol(size) for node in inputs for size in value_of(node).shape}
        needed = set().union(*map(symbols_in, (*nodes, *read))) - given
        sources = {
            symbol: self.sources[symbol]
            for symbol in sorted(needed, key=str)
            if symbol in self.sources
        }
        return Region(
            nodes,
            inputs,
            [],
            {s: source for s, source in sources.items() if source[0] not in members},
        )

    def _write_in_place(self) -> None:
        self.written: dict[Any, Any] = {}
        """For each copy that a region has made needless, the input that it is into."""
        regions = list(self.regions.values())
        if len(regions) != 1 or self.reasons or not all(map(_cannot_fail, regions[0].nodes)):
            return
        [region] = regions
        for copy in self.graph.find_nodes(op="call_function", target=aten.copy_.default):
            old, new = copy.args[:2]
            if (
                _changes_input(copy)
                and new in region.outputs
                and _lie_alike(value_of(old), value_of(new))
                and all(
                    user is copy or user not in self.outside for user in (*old.users, *new.users)
                )
            ):
                if old not in region.inputs:
                    region.inputs.append(old)
                region.overwrites[new] = self.written[copy] = old

    def _hand_over_odd_layouts(self) -> bool:
        """A library's results have no gaps, nor an offset for `as_strided` to count from."""
        looks_at_memory = bool(
            self.graph.find_nodes(op="call_function", target=aten.as_strided.default)
        )
        odd = [
            node.args[0] if node.target is operator.getitem else node
            for region in self.regions.values()
            for node in region.outputs
            if memory_order(value_of(node)) is None
            or (looks_at_memory and not _is_whole(value_of(node)))
        ]
        for node in odd:
            for part in (node, *(user for user in node.users if user.target is operator.getitem)):
                self.sides[part] = Side.PYTORCH
            if "empty" not in operator_name(node.target):
                self.reasons[node] = "its result has gaps in memory"
        return bool(odd)
