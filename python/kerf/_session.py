"""The state of one sequence of steps."""

import operator
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kerf._arrays import Array
from kerf._runnable import Runnable
from kerf._runtime import Error

if TYPE_CHECKING:
    from kerf import _runtime
    from kerf._model import Model


class Session(Runnable):
    """Made by `Model.session`. It runs as its model does, less the state's inputs and outputs.

    The state starts as zeros, or as a module's buffers, with any axis that grows at length 0. A
    step that fails leaves it as it was. `session[name]` reads a copy of the part with that input's
    name, or sets it. Threads that share a session take turns.

    Attributes:
        inputs, outputs: Those of a step, in the model's order.
    """

    def __init__(self, model: "Model", native: "_runtime.Session") -> None:
        held_inputs, held_outputs = set(model.state.values()), set(model.state)
        super().__init__(
            native,
            [info for info in model.inputs if info.name not in held_inputs],
            [info for info in model.outputs if info.name not in held_outputs],
            model.description,
        )
        self.model = model
        self._native = native
        self._parts = [info for info in model.inputs if info.name in held_inputs]
        self._lock = threading.RLock()

    def run(self, inputs: Mapping[str, Any], *, stream: int | None = None) -> dict[str, Any]:
        """Takes a step on inputs by name, and returns its outputs by name."""
        with self._lock:
            return super().run(inputs, stream=stream)

    def __call__(self, *inputs: Any, stream: int | None = None) -> Any:
        """Takes a step on inputs by position. Returns one array, or a tuple of them."""
        with self._lock:
            return super().__call__(*inputs, stream=stream)

    def reset(self) -> None:
        """Goes back to the start."""
        with self._lock:
            self._native.reset()

    @property
    def length(self) -> int:
        """The extent of the axis that grows; 0 if none does."""
        with self._lock:
            return self._native.length()

    def truncate(self, length: int) -> None:
        """Keeps the first `length` of each axis that grows."""
        with self._lock:
            self._native.truncate(max(-(2**63), min(operator.index(length), 2**63 - 1)))

    def copy(self) -> "Session":
        """A session of the same model that goes on from the same state."""
        with self._lock:
            return Session(self.model, self._native.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "Session":
        return self.copy()

    def _part_named(self, name: str) -> int:
        names = [info.name for info in self._parts]
        if name not in names:
            raise Error(f"there is no state {name!r}; the session has: {', '.join(names)}")
        return names.index(name)

    def __getitem__(self, name: str) -> Array:
        part = self._part_named(name)
        with self._lock:
            return self._native.get(part).view(self._parts[part].dtype)

    def __setitem__(self, name: str, value: object) -> None:
        part = self._part_named(name)
        with self._lock:
            self._native.set(part, self._parts[part].conform(value))

    def __repr__(self) -> str:
        return f"<kerf.Session {self._signature()}>"
