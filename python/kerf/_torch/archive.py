"""Writes an FX graph of ATen operators as a .pt2 file, with just the fields that Kerf reads.

PyTorch's own writer takes only a whole exported program, and pickles its examples.
"""

import json
import math
import operator
import zipfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE as DTYPE_CODES

from kerf._runtime import Error

Json = Any
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_STRIDED, _SPARSE = 7, 1


def operator_name(target: Any) -> str:
    """Such as "aten.add.Tensor"."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"


def value_of(node: Any) -> Any:
    """A fake tensor, a symbolic number, or a list of those."""
    return node.meta.get("val")


def symbols_in(node: Any) -> set[Any]:
    """Those of its value, or of the shapes of that."""
    values = torch.utils._pytree.tree_leaves(value_of(node))
    sizes = [size for y in values for size in (y.shape if isinstance(y, torch.Tensor) else [y])]
    return {
        symbol
        for size in sizes
        if isinstance(size, SYMBOLIC)
        for symbol in size.node.expr.free_symbols
    }


_formula_of = lru_cache(1 << 12)(sympy.srepr)


def _size(size: Any) -> Json:
    if isinstance(size, int) or size.node.expr.is_number:
        return {"as_int": int(size)}
    hint = None if size.node.hint is None else {"as_int": int(size.node.hint)}
    return {"as_expr": {"expr_str": _formula_of(size.node.expr), "hint": hint}}


def _tensor_meta(tensor: Any, order: Sequence[int] | None = None) -> Json:
    is_strided = tensor.layout == torch.strided
    axes = range(tensor.dim()) if order is None else order
    return {
        "dtype": int(DTYPE_CODES.get(tensor.dtype, 0)),
        "sizes": [_size(tensor.shape[axis]) for axis in axes],
        "strides": [_size(tensor.stride(axis)) for axis in axes if is_strided],
        "storage_offset": _size(tensor.storage_offset() if is_strided else 0),
        "layout": _STRIDED if is_strided else _SPARSE,
    }


class GraphWriter:
    """Nodes must come after those that they use. `owner` has the graph's subgraphs."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.inputs: list[Json] = []
        self.outputs: list[Json] = []
        self._nodes: list[Json] = []
        self._tensors: dict[str, Json] = {}
        self._numbers: dict[str, Json] = {}
        self._names: dict[Any, str] = {}

    @classmethod
    def of(cls, module: Any) -> "GraphWriter":
        writer = cls(module)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                writer.inputs.append(writer.declare(node.name, value_of(node)))
            elif node.op == "call_function":
                writer.add_node(node)
            elif node.op == "output":
                writer.outputs = list(
                    map(writer.argument, torch.utils._pytree.tree_leaves(node.args))
                )
        return writer

    def json(self) -> Json:
        return {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "nodes": self._nodes,
            "tensor_values": self._tensors,
            "sym_int_values": self._numbers,
        }

    def declare(self, name: str, value: Any, order: Sequence[int] | None = None) -> Json:
        """Notes the type of a value, or of a tensor's permutation. Returns it as an argument."""
        if isinstance(value, torch.Tensor):
            self._tensors[name] = _tensor_meta(value, order)
            return {"as_tensor": {"name": name}}
        if isinstance(value, SYMBOLIC):
            self._numbers[name] = {"as_expr": {"expr_str": _formula_of(value.node.expr)}}
            return {"as_sym_int": {"as_name": name}}
        return self.argument(value)

    def declare_dimension(self, name: str, size: Any) -> Json:
        """An empty tensor, which serves only to pass `size`."""
        sizes, strides = [_size(size), _size(0)], [_size(1), _size(1)]
        self._tensors[name] = _tensor_meta(torch.empty(0, dtype=torch.uint8, device="meta")) | {
            "sizes": sizes,
            "strides": strides,
        }
        return {"as_tensor": {"name": name}}

    def argument(self, value: Any) -> Json:
        if isinstance(value, torch.fx.Node):
            return self._reference(value)
        if isinstance(value, list | tuple):
            # The schema has no list of mixed kinds, but the reader takes one in this form.
            return {"as_optional_tensors": list(map(self.argument, value))}
        if isinstance(value, float):
            return {"as_float": value if math.isfinite(value) else repr(value)}
        for kind, tag in ((bool, "as_bool"), (int, "as_int"), (str, "as_string")):
            if isinstance(value, kind):
                return {tag: value}
        return {"as_none": True} if value is None else {"as_other": type(value).__name__}

    def _reference(self, node: Any) -> Json:
        if node.op == "get_attr" and isinstance(
            inner := operator.attrgetter(node.target)(self.owner), torch.fx.GraphModule
        ):
            return {"as_graph": {"name": node.target, "graph": GraphWriter.of(inner).json()}}
        name = self._names.get(node, node.name)
        return (
            {"as_tensor": {"name": name}}
            if name in self._tensors
            else self.declare(name, value_of(node))
        )

    def add_call(
        self, name: str, target: str, inputs: Mapping[str, Json], outputs: list[Json]
    ) -> None:
        arguments = [{"name": key, "arg": value} for key, value in inputs.items()]
        self._nodes.append(
            {"name": name, "target": target, "inputs": arguments, "outputs": outputs}
        )

    def add_node(self, node: Any) -> None:
        if node.target is operator.getitem:
            return
        schema = getattr(node.target, "_schema", None)
        keys = [a.name for a in schema.arguments] if schema else map(str, range(len(node.args)))
        given = dict(zip(keys, node.args, strict=False)) | node.kwargs
        if schema:
            given = {a.name: given[a.name] for a in schema.arguments if a.name in given}
        inputs = {key: self.argument(value) for key, value in given.items()}
        self.add_call(node.name, operator_name(node.target), inputs, self._declare_results(node))

    def _declare_results(self, node: Any) -> list[Json]:
        """Each of several is called after the first node that picks it out."""
        value = value_of(node)
        if not isinstance(value, list | tuple):
            return [] if value is None else [self.declare(node.name, value)]
        names: dict[int, str] = {}
        for user in node.users:
            if user.target is operator.getitem:
                self._names[user] = names.setdefault(user.args[1] % len(value), user.name)
        return [
            self.declare(names.get(i, f"{node.name}.{i}"), part) for i, part in enumerate(value)
        ]


def program_text(
    writer: GraphWriter,
    weight_names: Mapping[str, str],
    ranges: Mapping[Any, Any],
    output_roles: Sequence[Json] | None = None,
    call: Json = None,
    **fields: Json,
) -> str:
    """`weight_names` has the graph's inputs that are weights, and what their module calls them."""

    def role_of(argument: Json) -> Json:
        name = weight_names.get(argument.get("as_tensor", {}).get("name"))
        return {"parameter": {"parameter_name": name}} if name else {"user_input": {}}

    def bound(limit: Any) -> int | None:
        return int(limit) if limit.is_Integer and abs(limit) < 2**63 else None

    signature = {
        "input_specs": list(map(role_of, writer.inputs)),
        "output_specs": output_roles or [{"user_output": {}}] * len(writer.outputs),
    }
    module = {
        "graph": writer.json(),
        "signature": signature,
        "module_call_graph": [{"signature": call}],
    }
    limits = {
        str(key): {"min_val": bound(r.lower), "max_val": bound(r.upper)}
        for key, r in ranges.items()
    }
    return json.dumps(
        {
            "schema_version": {"major": 8},
            "graph_module": module,
            "range_constraints": limits,
            **fields,
        }
    )


def bytes_of(tensor: Any) -> memoryview:
    """In row-major order."""
    plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return memoryview(plain.as_strided([plain.numel()], [1]).view(torch.uint8).numpy())


def write(path: Path, program: str, weights: Mapping[str, Any]) -> None:
    files: dict[tuple[Any, ...], str] = {}
    config = {}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/models/model.json", program)
        for name, weight in weights.items():
            if (
                type(weight) not in (torch.Tensor, torch.nn.Parameter)
                or weight.is_meta
                or weight.layout != torch.strided
                or weight.is_quantized
            ):
                raise Error(f"'{name}' must be a plain tensor that holds its elements, but is not")
            place = (
                weight.device,
                weight.data_ptr(),
                weight.dtype,
                weight.shape,
                weight.stride(),
                weight.is_conj(),
                weight.is_neg(),
            )
            if place not in files:
                files[place] = f"weight_{len(files)}"
                with archive.open(
                    f"archive/data/weights/{files[place]}", "w", force_zip64=True
                ) as file:
                    file.write(bytes_of(weight))
            meta = _tensor_meta(torch.empty(weight.shape, dtype=weight.dtype, device="meta"))
            config[name] = {"path_name": files[place], "use_pickle": False, "tensor_meta": meta}
        for kind, payloads in (("weights", config), ("constants", {})):
            archive.writestr(
                f"archive/data/{kind}/model_{kind}_config.json", json.dumps({"config": payloads})
            )
