"""Decides what the forward pass saves for the backward pass.

AOTAutograd gives one graph of both, and its partitioner saves each forward value that a backward
node reads. Before that, this rewrites those readers, so that what they read is

- no view, but the whole tensor that it is of;
- nothing, if they need only its shape;
- the input of a few cheap steps, if that is saved in any case: a batch norm and its ReLU cost no
  memory, and a dropout's mask is its key;
- channels-last, if a conv or a pool has made it so, and narrow, if it is a pool's indices.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch.partitioners import default_partition
from torch.utils.checkpoint import CheckpointPolicy

from kerf._torch import operators
from kerf._torch.archive import value_of
from kerf._torch.layouts import hinted_size, memory_order
from kerf._torch.ordering import defer_large_gradients
from kerf._torch.partition import is_view

aten = torch.ops.aten

_BATCH_NORM = aten._native_batch_norm_legit_functional.default
_CHEAP = {
    *(aten.add, aten.sub, aten.mul, aten.neg, aten.where, aten._to_copy, aten.clone),
    *(aten.relu, aten.leaky_relu, aten.hardtanh, aten.clamp, aten.clamp_min),
    *(aten.gelu, aten.silu, aten.hardswish),
    operators.random_mask.overloadpacket,
}
_MAX_STEPS = 4
# A tensor that is so many times smaller than another costs nothing to save beside it.
_SMALLER = 16
# These read only the shape of their second argument.
_READ_ONLY_SHAPE = {
    *(
        getattr(aten, f"{name}{rank}d_backward")
        for name in ("avg_pool", "_adaptive_avg_pool")
        for rank in (2, 3)
    ),
    *(getattr(aten, f"max_pool{rank}d_with_indices_backward") for rank in (2, 3)),
    aten.nll_loss_backward,
    aten.nll_loss2d_backward,
}
_MAX_POOLS = {getattr(aten, f"max_pool{rank}d_with_indices"): rank for rank in (2, 3)}
_MAKE_CHANNELS_LAST = {
    aten.convolution,
    *(
        getattr(aten, f"{name}{rank}d")
        for name in ("avg_pool", "_adaptive_avg_pool")
        for rank in (2, 3)
    ),
    *_MAX_POOLS,
}


def _kind_of(node: Any) -> Any:
    """Its operator, whatever the overload; for one of several results, theirs."""
    source = node.args[0] if node.target is operator.getitem else node
    return getattr(source.target, "overloadpacket", None)


def _tensor_inputs(node: Any) -> list[Any]:
    return [x for x in node.all_input_nodes if isinstance(value_of(x), torch.Tensor)]


def _base_of(node: Any) -> Any:
    return _base_of(node.args[0]) if _is_single_view(node) else node


def _is_single_view(node: Any) -> bool:
    return is_view(node) and isinstance(value_of(node), torch.Tensor)


def _is_normalized(node: Any) -> bool:
    """Whether it is the first result of a batch norm in training."""
    return (
        node.target is operator.getitem
        and node.args[0].target is _BATCH_NORM
        and node.args[1] == 0
        and node.args[0].args[5]
        and {1, 2} <= {user.args[1] for user in node.args[0].users}
    )


def _channels_last_among(nodes: Iterable[Any]) -> set[Any]:
    """Those that the compiler is likely to compute so."""
    found = set()
    for node in nodes:
        source = node.args[0] if node.target is operator.getitem else node
        value = value_of(node)
        if isinstance(value, torch.Tensor) and value.dim() > 2:
            keeps_layout = (
                x in found
                and hinted_size(value_of(x), 0) == hinted_size(value, 0)
                and (is_view(node) or value_of(x).dim() == value.dim())
                and (not is_view(node) or hinted_size(value_of(x), 1) == hinted_size(value, 1))
                for x in source.all_input_nodes
            )
            if _kind_of(node) in _MAKE_CHANNELS_LAST or any(keeps_layout):
                found.add(node)
    return found


def _stored_type(node: Any) -> Any:
    """A pool's indices count the pixels of one image."""
    if _kind_of(node) not in _MAX_POOLS or node.args[1] != 1:
        return value_of(node).dtype
    pixels = math.prod(value_of(node.args[0].args[0]).shape[-_MAX_POOLS[_kind_of(node)] :])
    if not isinstance(pixels, int) or pixels > 2**31:
        return torch.int64
    return torch.int16 if pixels <= 2**15 else torch.int32


class _Rewriter:
    def __init__(self, graph: Any, output_count: int) -> None:
        self._graph = graph
        nodes = list(graph.nodes)
        tags = [node.meta.get("partitioner_tag") for node in nodes]
        end = max((i for i, tag in enumerate(tags) if tag == "is_forward"), default=0) + 1
        self._forward = {n for n in nodes[:end] if not str(n.target).startswith("tangents")}
        self._backward = [
            node
            for node, tag in zip(nodes[end:], tags[end:], strict=True)
            if node.op == "call_function" and tag != "must_be_in_forward"
        ]
        results = graph.output_node().args[0][:output_count]
        self._returned = {_base_of(node) for node in results if isinstance(node, torch.fx.Node)}
        self._changed = {
            n.args[0] for n in graph.find_nodes(op="call_function", target=aten.copy_.default)
        }
        self._channels_last = _channels_last_among(nodes[:end])
        self._saved: set[Any] = set()
        self._restored: dict[Any, Any] = {}

    def run(self) -> None:
        # Even under `torch.utils.checkpoint`, as a key is smaller than a generator's state.
        for mask in self._graph.find_nodes(op="call_function", target=operators.random_mask):
            mask.args[0].meta["recompute"] = CheckpointPolicy.MUST_SAVE
        for node in self._backward:
            if _kind_of(node) in _READ_ONLY_SHAPE and node.target is not operator.getitem:
                with self._graph.inserting_before(node):
                    node.update_arg(1, self._empty_like(node.args[1]))
        self._saved = {_base_of(x) for node in self._backward for x in self._saved_inputs(node)}
        for node in self._backward:
            with self._graph.inserting_before(node):
                for saved in self._saved_inputs(node):
                    node.replace_input_with(saved, self._restore(saved))

    def _saved_inputs(self, node: Any) -> list[Any]:
        return [x for x in _tensor_inputs(node) if x in self._forward]

    def _call(self, target: Any, *args: Any, tag: str = "is_backward", **kwargs: Any) -> Any:
        node = self._graph.call_function(target, args, kwargs)
        values = torch.fx.map_arg(args, value_of)
        with torch._guards.TracingContext.get().fake_mode, enable_python_dispatcher():
            node.meta.update(val=target(*values, **kwargs), partitioner_tag=tag)
        return node

    def _empty_like(self, node: Any) -> Any:
        value, sizes = value_of(node), []
        order = memory_order(value)
        if order is None or node not in self._forward:
            return node
        with self._graph.inserting_after(node):
            for axis in range(value.dim()):
                size = self._call(aten.sym_size.int, node, axis, tag="is_forward")
                is_fixed = isinstance(value_of(size), int)
                sizes.append(value_of(size) if is_fixed else size)
                if is_fixed:
                    self._graph.erase_node(size)
        return self._call(
            aten.empty_permuted.default, sizes, order, dtype=value.dtype, device=value.device
        )

    # What to compute again

    def _sources_of(self, node: Any, size: int, steps: int) -> set[Any] | None:
        """The large saved tensors that `node` follows from. None if it does not, cheaply."""
        if _is_normalized(node):
            inputs = [node.args[0].args[0]]
        elif _kind_of(node) in _CHEAP and steps > 0:
            inputs = _tensor_inputs(node)
        else:
            return None
        sources: set[Any] = set()
        for base in map(_base_of, inputs):
            is_input = base.op == "placeholder"
            if base in self._changed or (is_input and base not in self._saved):
                return None  # Its owner may change it before the backward pass.
            if hinted_size(value_of(base)) * _SMALLER <= size:
                continue
            further = None if is_input else self._sources_of(base, size, steps - 1)
            if further is None and base not in self._saved:
                return None
            sources |= {base} if further is None else further
        return sources if len(sources) <= 1 else None

    def _is_cheap(self, node: Any) -> bool:
        return self._sources_of(node, hinted_size(value_of(node)), _MAX_STEPS) is not None

    # The backward pass's copy of a forward value

    def _restore(self, node: Any) -> Any:
        # PyTorch sees to what `torch.utils.checkpoint` has marked.
        if (
            node.op != "call_function"
            or "recompute" in node.meta
            or not isinstance(value_of(node), torch.Tensor)
        ):
            return node
        if node not in self._restored:
            if _is_single_view(node) or (node not in self._returned and self._is_cheap(node)):
                self._restored[node] = self._repeat(node)
            else:
                self._restored[node] = self._as_stored(node)
        return self._restored[node]

    def _repeat(self, node: Any) -> Any:
        if _is_normalized(node):
            return self._normalize(node)
        copy = self._graph.node_copy(node, self._restore)
        copy.meta["partitioner_tag"] = "is_backward"
        return copy

    def _normalize(self, node: Any) -> Any:
        """The steps of frontend/torch/NormOperators.cpp, so that a ReLU decides alike."""
        norm, value = node.args[0], value_of(node)
        x, weight, bias = (a and self._restore(a) for a in norm.args[:3])
        results = {user.args[1]: user for user in norm.users}
        mean, scale = results[1], results[2]

        def for_channels(vector: Any) -> Any:
            return self._call(aten.view.default, vector, [-1] + [1] * (value.dim() - 2))

        scale = self._call(aten.mul.Tensor, scale, weight) if weight else scale
        y = self._call(
            aten.mul.Tensor, self._call(aten.sub.Tensor, x, for_channels(mean)), for_channels(scale)
        )
        y = self._call(aten.add.Tensor, y, for_channels(bias)) if bias else y
        return (
            y
            if value_of(y).dtype == value.dtype
            else self._call(aten._to_copy.default, y, dtype=value.dtype)
        )

    def _as_stored(self, node: Any) -> Any:
        """In a library, these copies cancel against the transposes and conversions beside them."""
        value, rank = value_of(node), value_of(node).dim()
        if (
            node not in self._channels_last
            or node in self._returned
            or memory_order(value) != list(range(rank))
        ):
            return node
        whole = {"memory_format": torch.contiguous_format}
        with self._graph.inserting_after(node):
            moved = self._call(
                aten.permute.default, node, [0, *range(2, rank), 1], tag="is_forward"
            )
        with self._graph.inserting_after(moved):
            stored = self._call(
                aten._to_copy.default, moved, tag="is_forward", dtype=_stored_type(node), **whole
            )
        back = self._call(aten.permute.default, stored, [0, rank - 1, *range(1, rank - 1)])
        return self._call(aten._to_copy.default, back, dtype=value.dtype, **whole)


def split(joint: Any, inputs: Sequence[Any], *, num_fwd_outputs: int, **options: Any) -> Any:
    """AOTAutograd's `partition_fn`. Gives the forward and the backward graph."""
    _Rewriter(joint.graph, num_fwd_outputs).run()
    forward, backward = default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    defer_large_gradients(backward)
    return forward, backward
