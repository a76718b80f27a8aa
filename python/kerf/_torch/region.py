"""One region of a graph as a library: its program, and the call with PyTorch's tensors.

The library sees each tensor with its axes in the order of memory, so that a transposed or
channels_last one is neither copied on its way in nor on its way out.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any

import torch

from kerf._model import Model
from kerf._torch import archive, devices, resources
from kerf._torch.archive import value_of
from kerf._torch.layouts import memory_order
from kerf._torch.partition import Region

_MAX_DIMENSION = 2**31 - 1
# What an extent that depends on data is scheduled for.
_TYPICAL_LATE_SIZE = 32


class Role(Enum):
    INFERENCE = auto()
    FORWARD = auto()
    BACKWARD = auto()


# Winograd's rounding grows with its points. In a forward pass it also flips ReLUs and the winners
# of pools, each of which changes a gradient by far more than the rounding itself.
_WINOGRAD_POINTS = {Role.FORWARD: 5, Role.BACKWARD: 6}


def _permutation_of(tensor: Any) -> list[int] | None:
    """None if the library takes it in row-major order."""
    order = memory_order(tensor)
    return None if order is None or order == sorted(order) else order


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _number_at(source: tuple[Any, int | None]) -> Any:
    node, axis = source
    return value_of(node) if axis is None else value_of(node).shape[axis]


def _range_of(size: Any) -> Any:
    return size.node.shape_env.bound_sympy(size.node.expr)


def _scalar_type(number: Any) -> Any:
    """That of the tensor in which a symbol is passed. None if it is passed as a dimension."""
    if isinstance(number, torch.SymInt):
        return None if _range_of(number).lower >= 0 else torch.int64
    return torch.float64 if isinstance(number, torch.SymFloat) else torch.bool


class Program:
    """`constants` has the value of each node that is to be compiled in."""

    def __init__(
        self, module: Any, region: Region, constants: Mapping[Any, Any], role: Role
    ) -> None:
        self.inputs = [node for node in region.inputs if node not in constants]
        self.weights = {node.name: constants[node] for node in region.inputs if node in constants}
        self.dimensions: dict[str, tuple[int, int, int]] = {}
        self._writer = writer = archive.GraphWriter(module)
        for node in region.inputs:
            self._add_input(node, None if node in constants else _permutation_of(value_of(node)))
        for symbol, source in region.symbols.items():
            self._add_symbol(f"symbol.{symbol}", _number_at(source))
        for node in region.nodes:
            writer.add_node(node)
        for node in region.outputs:
            result = writer.argument(node)
            if order := _permutation_of(value_of(node)):
                stored = writer.declare(f"{node.name}.stored", value_of(node), order)
                result = self._add_permutation(node.name, result, order, stored)
            writer.outputs.append(result)
        self.overwrites = [
            self.inputs.index(region.overwrites[node]) if node in region.overwrites else -1
            for node in region.outputs
        ]
        """For each output, the input that it is written over, or -1."""
        extras = {
            "decomposed": True,
            "overwrites": self.overwrites,
            "winograd_points": _WINOGRAD_POINTS.get(role),
        }
        self.text = archive.program_text(
            writer, {name: name for name in self.weights}, {}, kerf=extras
        )

    def _add_permutation(self, name: str, source: Any, order: list[int], result: Any) -> Any:
        self._writer.add_call(
            name,
            "aten.permute.default",
            {"self": source, "dims": self._writer.argument(order)},
            [result],
        )
        return result

    def _add_input(self, node: Any, order: list[int] | None) -> None:
        writer, value = self._writer, value_of(node)
        writer.inputs.append(
            writer.declare(f"{node.name}.stored" if order else node.name, value, order)
        )
        if order:
            self._add_permutation(
                node.name, writer.inputs[-1], _inverse(order), writer.declare(node.name, value)
            )
        for size in value.shape:
            self._note_dimension(size)

    def _add_symbol(self, name: str, number: Any) -> None:
        writer = self._writer
        if dtype := _scalar_type(number):
            writer.inputs.append(writer.declare(name, torch.empty((), dtype=dtype, device="meta")))
            writer.add_call(
                name,
                "aten.item.default",
                {"self": writer.inputs[-1]},
                [writer.declare(f"{name}.value", number)],
            )
        else:
            writer.inputs.append(writer.declare_dimension(name, number))
            self._note_dimension(number)

    def _note_dimension(self, size: Any) -> None:
        if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
            limits = _range_of(size)
            least, most = (
                int(max(0, min(limit, _MAX_DIMENSION))) for limit in (limits.lower, limits.upper)
            )
            typical = _TYPICAL_LATE_SIZE if size.node.hint is None else int(size.node.hint)
            self.dimensions[str(size.node.expr)] = (least, max(least, min(typical, most)), most)


def _allocator(example: Any) -> Callable[[list[int]], Any]:
    """Makes a result with the example's strides, from its extents in the order of memory."""
    options = {"dtype": example.dtype, "device": example.device}
    if all(isinstance(size, int) for size in (*example.shape, *example.stride())):
        shape, strides = tuple(example.shape), example.stride()
        return lambda _: torch.empty_strided(shape, strides, **options)
    order = _permutation_of(example) or list(range(example.dim()))
    inverse = _inverse(order)
    return lambda stored: torch.empty_permuted([stored[axis] for axis in inverse], order, **options)


class Runner:
    """Calls the library of `program`. In a training step, that is on PyTorch's threads, and in
    working memory that all such libraries share."""

    def __init__(
        self, model: Model, program: Program, region: Region, role: Role, device: Any
    ) -> None:
        self.model = model
        self._gpu = device if device == devices.GPU else None
        trains = role is not Role.INFERENCE or region.overwrites
        self._openmp = resources.openmp() if trains else None
        self._shared = resources.shared_memory() if trains else None
        values = list(map(value_of, program.inputs))
        self._permuted = [(i, order) for i, x in enumerate(values) if (order := _permutation_of(x))]
        self._negated = [i for i, x in enumerate(values) if x.is_neg()]
        self._scalar_types = [
            _scalar_type(_number_at(source)) for source in region.symbols.values()
        ]
        self._allocators = [_allocator(value_of(node)) for node in region.outputs]
        self._overwrites = program.overwrites

    def run(
        self, tensors: list[Any], numbers: Sequence[Any], owners: list[Any] | None = None
    ) -> list[Any]:
        """Given the other list that holds `tensors`, it empties that, and lets go of each tensor
        that it has finished with before it allocates more."""
        for i, order in self._permuted:
            tensors[i] = tensors[i].permute(order)
        for i in self._negated:
            tensors[i] = tensors[i].resolve_neg()
        for number, dtype in zip(numbers, self._scalar_types, strict=True):
            tensors.append(
                torch.tensor(number, dtype=dtype, device="cpu")
                if dtype
                else torch.empty(number, 0, dtype=torch.uint8, device="cpu")
            )
        tensors[:] = [x.contiguous() for x in tensors]
        results: list[Any] = [None] * len(self._allocators)

        def allocate(position: int, shape: list[int], finished: Sequence[int] = ()) -> int:
            if finished and owners is not None:
                owners.clear()
                for i in finished:
                    tensors[i] = None
            if (old := self._overwrites[position]) >= 0:
                return int(tensors[old].data_ptr())
            results[position] = self._allocators[position](shape)
            return int(results[position].data_ptr())

        given = [(x.data_ptr(), x.nbytes, x.shape) for x in tensors]
        if self._gpu:
            # PyTorch frees the host's memory at once, but the GPU's in the stream's order.
            waits = self.model._must_wait or any(x.is_cpu and x.numel() for x in tensors)
            self.model._library.run_on_stream(given, allocate, devices.stream_of(self._gpu), waits)
            return results
        is_same_team = self.model.threads == torch.get_num_threads()
        workspace = self._shared.workspace if self._shared else None
        self.model._library.run_at(
            given, allocate, workspace, self._openmp if is_same_team else None
        )
        return results
