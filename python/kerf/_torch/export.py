"""Turns a module or an exported program into a file for the compiler."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from kerf._runtime import Error
from kerf._torch import archive, decompositions
from kerf._torch.capture import (
    Captured,
    Examples,
    capture,
    evaluating,
    explaining_failure,
    register_caches,
)
from kerf._torch.former_names import former_names
from kerf._torch.layouts import memory_order
from kerf._torch.module import Call, stored_tree
from kerf._torch.whole_operators import kept_whole


def _input_nodes(program: Any) -> list[Any]:
    nodes = program.graph.find_nodes(op="placeholder")
    return [
        n
        for n, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    ]


def _conditions(captured: Captured) -> list[str]:
    known = {
        symbol for node in _input_nodes(captured.program) for symbol in archive.symbols_in(node)
    }
    formulas = [truth.node.expr for truth in captured.conditions]
    return [
        PythonPrinter().doprint(f) for f in formulas if f.free_symbols and f.free_symbols <= known
    ]


def _dim_names(program: Any) -> dict[str, str]:
    """For each symbol that stands for a `Dim` with a name."""
    names: dict[str, str] = {}
    values = map(archive.value_of, _input_nodes(program))
    for size in (s for x in values if isinstance(x, torch.Tensor) for s in x.shape):
        for symbol in size.node.expr.free_symbols if isinstance(size, torch.SymInt) else ():
            facts = size.node.shape_env
            for source in facts.var_to_sources.get(symbol, ()):
                source_name = source.name() if callable(source.name) else source.name
                if (name := facts.source_name_to_debug_name.get(source_name, "")).isidentifier():
                    names.setdefault(str(symbol), name)
    return names


def _text_names(captured: Captured) -> dict[str, str]:
    """For each symbol that a string has named."""
    names: dict[str, str] = {}
    for node, axes in zip(_input_nodes(captured.program), captured.axes, strict=False):
        for axis, name in axes.items():
            size = archive.value_of(node).shape[axis]
            if (
                isinstance(name, str)
                and isinstance(size, torch.SymInt)
                and size.node.expr.is_Symbol
            ):
                names.setdefault(str(size.node.expr), name)
    return names


def _is_channels_last(example: Any) -> bool:
    """And no later input's shape can leave any doubt which axis has its channels."""
    if not isinstance(example, torch.Tensor) or example.dim() != 4:
        return False
    fixed = {extent for extent in example.shape[1:] if isinstance(extent, int)}
    return len(fixed) > 1 and memory_order(example) == [0, 2, 3, 1]


def _decomposed(program: Any) -> Any:
    """With only the operators that Kerf lacks rewritten, as that takes longer than exporting."""
    graphs = [
        part.graph
        for part in program.graph_module.modules()
        if isinstance(part, torch.fx.GraphModule)
    ]
    if all(decompositions.has_entry(node) for graph in graphs for node in graph.nodes):
        return program
    # The first table fixes PyTorch's list of composite operators for the whole process, so it must
    # not be made while some are kept whole.
    table = decompositions.for_programs()
    with kept_whole():
        return program.run_decompositions(table)


def _write(captured: Captured, path: Path) -> None:
    original = captured.program
    program = _decomposed(original)
    specs = program.graph_signature
    stored = dict(program.state_dict) | program.constants
    weights = {
        s.arg.name: s.target
        for s in specs.input_specs
        if isinstance(stored.get(s.target), torch.Tensor)
    }
    if others := [
        s for s in specs.input_specs if s.kind.name != "USER_INPUT" and s.arg.name not in weights
    ]:
        needed = others[0].kind.name.lower().replace("_", " ")
        raise Error(f"the program needs a {needed}, which is not supported")
    roles = [{s.kind.name.lower(): {"buffer_name": s.target or ""}} for s in specs.output_specs]
    call = {
        "in_spec": stored_tree(program.call_spec.in_spec),
        "out_spec": stored_tree(program.call_spec.out_spec),
        "forward_arg_names": original.module_call_graph[0].signature.forward_arg_names,
    }
    extras = {
        "dimension_names": _text_names(captured) | _dim_names(original),
        "chosen_ranges": list(_dim_names(original)),
        "former_names": former_names(original),
        "decomposed": True,
    }
    guards = list(
        dict.fromkeys([*original._guards_code, *program._guards_code, *_conditions(captured)])
    )
    writer = archive.GraphWriter.of(program.graph_module)
    text = archive.program_text(
        writer, weights, program.range_constraints, roles, call, guards_code=guards, kerf=extras
    )
    archive.write(path, text, {name: stored[name] for name in weights.values()})


@contextmanager
def _announcing(what: str) -> Iterator[None]:
    """A program's log is its own, so only a terminal shows progress."""
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    if is_watched:
        print(f"\r{what}\033[K", end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if is_watched:
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def _export_script(module: Any, examples: Examples, dynamic_shapes: Any, path: Path) -> None:
    """TorchScript is the one kind of module that only the older ONNX exporter can read."""
    if examples.kwargs or dynamic_shapes:
        raise Error("a TorchScript module takes only fixed inputs by position; export it yourself")
    torch.onnx.export(module, examples.args, path, dynamo=False)


def export(
    model: Any, example_inputs: Any, dynamic_shapes: Any, folder: Path
) -> tuple[Path, dict[str, str], Call | None]:
    """Returns the file, the layouts of its channels_last inputs, and how to call it."""
    name = type(model).__name__
    path, signature = folder / f"{name}.pt2", None
    with _announcing(f"Exporting {name}"), explaining_failure(model):
        if isinstance(model, torch.export.ExportedProgram):
            _write(captured := Captured(model), path)
        else:
            register_caches(model)
            examples = Examples.of(model, example_inputs)
            with evaluating(model):
                if isinstance(model, torch.jit.ScriptModule):
                    path = path.with_suffix(".onnx")
                    _export_script(model, examples, dynamic_shapes, path)
                    return path, {}, None
                _write(captured := capture(model, examples, dynamic_shapes), path)
            signature = inspect.signature(model.forward)
    program = captured.program
    layouts = {
        n.name: "nhwc" for n in _input_nodes(program) if _is_channels_last(archive.value_of(n))
    }
    return path, layouts, Call(program.call_spec.in_spec, program.call_spec.out_spec, signature)
