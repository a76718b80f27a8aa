"""What the first release called a module's outputs.

It went through `torch.onnx.export`, which decomposes a program and then names each node after its
operator, with a count of the earlier ones: `linear`, `linear_1`. That takes longer than all the
rest of compiling, so the names are worked out from the program as it is.
"""

import operator
from collections import Counter
from contextlib import suppress
from typing import Any

import torch

from kerf._outputs import operator_in
from kerf._torch.archive import value_of

# The last operator that each of these became.
_BECOMES = {
    "adaptive_avg_pool1d": "squeeze",
    "batch_norm": "getitem",
    "chunk": "getitem",
    "contiguous": "clone",
    "dropout": "clone",
    "expand_as": "expand",
    "flatten": "view",
    "reshape": "view",
    "reshape_as": "view",
    "to": "_to_copy",
    "type_as": "_to_copy",
    "unflatten": "view",
    "view_as": "view",
}
# No decomposition and no arithmetic on sizes adds one of these, so their counts are exact.
_COUNTED_EXACTLY = {
    *("cat", "conv1d", "conv2d", "conv3d", "embedding", "gelu", "layer_norm", "linear"),
    *("log_softmax", "max_pool2d", "relu", "sigmoid", "silu", "softmax", "stack", "tanh"),
}


def _operator_of(node: Any) -> str:
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    name = name if name.endswith("__") else name.removesuffix("_")
    if name == "adaptive_avg_pool2d" and list(node.args[1]) == [1, 1]:
        return "mean"
    return _BECOMES.get(name, name)


def _predicted(program: Any) -> dict[Any, str]:
    names: dict[Any, str] = {}
    counts = Counter[str]()
    for node in program.graph.nodes:
        kind = _operator_of(node) if node.op == "call_function" else None
        source = node.args[0] if kind in ("clone", "_to_copy", "detach", "alias") else None
        if (
            source is not None
            and value_of(source).dtype == value_of(node).dtype
            and not str(node.target).startswith("aten.clone")
        ):
            names[node] = names[source]
        elif kind and not (node.target is operator.getitem and _is_wrapper(node.args[0])):
            names[node] = f"{kind}_{counts[kind]}" if counts[kind] else kind
            counts[kind] += 1
        else:
            names[node] = node.name
    return names


def _is_wrapper(node: Any) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def _user_outputs(program: Any) -> list[Any]:
    results = zip(
        program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True
    )
    return [result for result, spec in results if spec.kind.name == "USER_OUTPUT"]


def _as_the_exporter_has_them(program: Any) -> list[str]:
    from torch.onnx._internal.exporter import _core, _registration

    registry = _registration.ONNXRegistry.from_torchlib()
    decomposed = _core._prepare_exported_program_for_export(program, registry=registry)
    return [getattr(result, "name", "") for result in _user_outputs(decomposed)]


def former_names(program: Any) -> list[str]:
    """For each leaf of the module's result. A constant has an empty one."""
    predicted = _predicted(program)
    names = [predicted[y] if isinstance(y, torch.fx.Node) else "" for y in _user_outputs(program)]
    # Only its count tells one of several from the others, and a wrong count would pick a wrong
    # output. Whoever ran the first release has onnxscript.
    exact = (
        _COUNTED_EXACTLY
        if any(_operator_of(n) == "getitem" and n.target is not operator.getitem for n in predicted)
        else {*_COUNTED_EXACTLY, "getitem"}
    )
    kinds = Counter(map(operator_in, set(names) - {""}))
    if any(count > 1 and kind not in exact for kind, count in kinds.items()):
        with suppress(Exception):  # The first release could not compile it either.
            names = _as_the_exporter_has_them(program)
    return [
        f"{name}_alias_{i}" if name and name in names[:i] else name for i, name in enumerate(names)
    ]
