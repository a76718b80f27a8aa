"""A compiled model as a module, with the signature and the containers of its source."""

import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree as pytree

from kerf._arrays import is_torch, to_torch
from kerf._runtime import Error

if TYPE_CHECKING:
    from kerf._model import Model

Module: Any = torch.nn.Module  # The type checker does not look into PyTorch.
Parameter = inspect.Parameter


@dataclass(frozen=True)
class Call:
    """How the module was called as it was exported."""

    input_tree: Any
    output_tree: Any
    signature: inspect.Signature | None
    """None if only the names of the arguments that were given are known."""


def _children(tree: Any) -> list[Any]:
    return [tree.child(i) for i in range(tree.num_children)]


def stored_tree(tree: Any) -> str:
    """A container that PyTorch cannot write is stored as a tuple."""

    def plain(part: Any) -> Any:
        if part.is_leaf():
            return part
        children = list(map(plain, _children(part)))
        try:
            pytree.treespec_dumps(whole := pytree.TreeSpec(part.type, part.context, children))
        except (NotImplementedError, TypeError):
            return pytree.TreeSpec(tuple, None, children)
        return whole

    return str(pytree.treespec_dumps(plain(tree)))


def _loaded_call(described: dict[str, Any]) -> Call:
    try:
        trees = [pytree.treespec_loads(described[key]) for key in ("input_tree", "output_tree")]
    except NotImplementedError as unknown:
        raise Error(
            f"import the class of the module's inputs or outputs first: {unknown}"
        ) from unknown
    return Call(trees[0], trees[1], None)


def _constant_of(leaf: dict[str, Any]) -> Any:
    return float(leaf["float"]) if "float" in leaf else leaf["constant"]


class CompiledModule(Module):  # type: ignore[misc]
    """It has no parameters, and gives no gradients.

    Attributes:
        session: Holds the buffers that the module changes. None if there are none.
    """

    def __init__(self, model: "Model", call: Call | None) -> None:
        super().__init__()
        self.model = model
        self._described: dict[str, Any] = model.description.get("signature", {})
        if not self._described:
            raise Error("only a whole PyTorch module or exported program can become a module again")
        if changed := self._described["changed_inputs"]:
            raise Error(
                f"the module changes its input '{changed[0]}', which a library never does; "
                "use torch.compile"
            )
        self._call = call = call or _loaded_call(self._described)
        by_position, by_name = _children(call.input_tree)
        names = [*self._described["parameters"][: by_position.num_children], *by_name.context]
        self._trees = dict(zip(names, _children(by_position) + _children(by_name), strict=True))
        self._signature = call.signature or self._traced_signature()
        passed = {leaf.get("tensor") for leaf in self._described["inputs"]}
        self._buffers_held = set(model.state.values()) - passed
        self.session = model.session() if self._buffers_held else None

        def forward(*args: Any, **kwargs: Any) -> Any:
            return self._results(self._run(self._inputs(self._arguments(args, kwargs))))

        forward.__signature__ = self._signature  # type: ignore[attr-defined]
        self.forward = forward

    def __reduce__(self) -> tuple[Any, ...]:
        buffers = {name: self.session[name] for name in self._buffers_held if self.session}
        return _restored, (self.model, buffers)

    def _run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """State that is an argument stays one."""
        if self.session is None:
            return self.model.run(inputs)
        passed = {y: x for y, x in self.model.state.items() if x in inputs}
        for name in passed.values():
            self.session[name] = inputs.pop(name)
        return self.session.run(inputs) | {y: self.session[x] for y, x in passed.items()}

    def _traced_signature(self) -> inspect.Signature:
        """An argument that was a constant has that as its default."""
        parameters, leaves = [], iter(self._described["inputs"])
        for name, tree in self._trees.items():
            own = [next(leaves) for _ in range(tree.num_leaves)]
            is_constant = tree.is_leaf() and own[0].keys() & {"constant", "float"}
            default = _constant_of(own[0]) if is_constant else None
            parameters.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default))
        return inspect.Signature(parameters)

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """By the names that `torch.export` gives them."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            parameter = self._signature.parameters[name]
            if parameter.kind == Parameter.VAR_POSITIONAL:
                arguments |= {f"{name}_{i}": part for i, part in enumerate(value)}
            elif parameter.kind == Parameter.VAR_KEYWORD:
                arguments |= value
            elif name in self._trees or not _is_same(value, parameter.default):
                arguments[name] = value
        if others := arguments.keys() - self._trees.keys():
            raise Error(
                f"'{min(others)}' was not among the examples, so the library cannot take it"
            )
        return arguments

    def _inputs(self, arguments: dict[str, Any]) -> dict[str, Any]:
        leaves = iter(self._described["inputs"])
        inputs = {}
        for name, tree in self._trees.items():
            try:
                values = tree.flatten_up_to(arguments.get(name))
            except ValueError as mismatch:
                raise Error(f"'{name}' is not built as its example was: {mismatch}") from mismatch
            for value, leaf in zip(values, leaves, strict=False):
                if "tensor" in leaf:
                    inputs[leaf["tensor"]] = (
                        torch.view_as_real(value.resolve_conj()) if leaf.get("complex") else value
                    )
                elif "number" in leaf:
                    inputs[leaf["number"]] = torch.tensor(value, device="cpu")
                elif not _is_same(value, constant := _constant_of(leaf)):
                    raise Error(f"'{name}' has {value!r}, but was compiled for {constant!r}")
        # One that was made a constant is no input of the library's.
        return {
            info.name: self._in_library_order(inputs[info.name], info)
            for info in self.model.inputs
            if info.name not in self._buffers_held
        }

    @staticmethod
    def _in_library_order(value: Any, info: Any) -> Any:
        """A module's image is NCHW, even if its shape would also pass for NHWC."""
        is_image = info.layout == "nhwc" and isinstance(value, torch.Tensor) and value.dim() == 4
        return value.permute(0, 2, 3, 1).contiguous() if is_image else value

    def _results(self, outputs: dict[str, Any]) -> Any:
        def leaf_of(leaf: dict[str, Any]) -> Any:
            if "tensor" in leaf:
                output = outputs[leaf["tensor"]]
                tensor = output if is_torch(output) else to_torch(output, "cpu")
                return torch.complex(*tensor.unbind(-1)) if leaf.get("complex") else tensor
            return outputs[leaf["number"]].item() if "number" in leaf else _constant_of(leaf)

        return self._call.output_tree.unflatten(list(map(leaf_of, self._described["outputs"])))


def _restored(model: "Model", buffers: dict[str, Any]) -> Any:
    module = model.as_module()
    for name, value in buffers.items():
        module.session[name] = value
    return module


def _is_same(value: Any, constant: Any) -> bool:
    is_plain = isinstance(value, bool | int | float | str | tuple)
    return value is constant or (
        is_plain and type(value) is type(constant) and repr(value) == repr(constant)
    )
