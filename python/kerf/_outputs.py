"""Outputs that also answer to the names that the first release gave them."""

from collections.abc import Mapping
from typing import Any


def former_names_in(description: Mapping[str, Any]) -> dict[str, str]:
    """From each to the output's own name. Empty unless the library was compiled from a module."""
    leaves = description.get("signature", {}).get("outputs", ())
    return {
        leaf["former_name"]: leaf["tensor"]
        for leaf in leaves
        if "former_name" in leaf and "tensor" in leaf
    }


def operator_in(name: str) -> str:
    stem, _, number = name.rpartition("_")
    return stem if number.isdecimal() else name


class Outputs(dict[str, Any]):
    """A former name is an operator's, and a count of those before it, such as `linear_3`.

    The count included steps of an exporter that Kerf no longer runs. So where only one output comes
    from that operator, any count finds it.
    """

    def __init__(self, outputs: Mapping[str, Any], former_names: Mapping[str, str]) -> None:
        super().__init__(outputs)
        self._former_names = former_names

    def _own_name(self, name: object) -> str | None:
        if not isinstance(name, str):
            return None
        if name in self._former_names:
            return self._former_names[name]
        alike = [
            own
            for former, own in self._former_names.items()
            if operator_in(former) == operator_in(name)
        ]
        return alike[0] if len(alike) == 1 else None

    def __missing__(self, name: str) -> Any:
        own = self._own_name(name)
        if own is None or not super().__contains__(own):
            raise KeyError(name)
        return self[own]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or super().__contains__(self._own_name(name))

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def __reduce__(self) -> tuple[Any, ...]:
        return Outputs, (dict(self), self._former_names)
