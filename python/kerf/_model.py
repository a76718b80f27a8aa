"""A compiled model, loaded into this process."""

import copy
import json
import operator
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from kerf import _runtime
from kerf._arrays import dtype_named
from kerf._runnable import Runnable, TensorInfo
from kerf._session import Session

if TYPE_CHECKING:
    from kerf._torch.module import Call


def _infos(tensors: list[dict[str, Any]]) -> list[TensorInfo]:
    return [
        TensorInfo(t["name"], dtype_named(t["dtype"]), tuple(t["shape"]), t.get("layout"))
        for t in tensors
    ]


def _unpickle(contents: bytes, threads: int) -> "Model":
    """Stored pickles name this function, so it keeps its name and its arguments."""
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(contents)
        file.flush()
        return Model(file.name, threads)


class Model(Runnable):
    """Made by `kerf.compile` and `kerf.load`. Several threads may call one model at once.

    An input is a NumPy array, a PyTorch tensor, or any other in host memory that has DLPack. The
    outputs are PyTorch's if any input is, and else NumPy's.

    A CUDA library takes any tensor on the first GPU by DLPack, and leaves its outputs there: as
    PyTorch's, or else as `DeviceArray`s. It runs on the current stream of PyTorch or CuPy, or on
    the one whose handle is given as `stream=`.

    A pickle holds the whole library. A copy shares the loaded one, which never changes.

    Attributes:
        inputs, outputs: In the model's order.
        state: For each output that is state, the input that it is next. `run` takes and gives
            those too, and a `session` holds them.
        description: What `kerf inspect --json` shows: kernels, schedules and memory.
        threads: How many a run uses.
        architecture: The one of the library's that it chose for this machine, such as "x86-64-v3".
            None for a library of the first release.
    """

    def __init__(self, path: str, threads: int) -> None:
        self._library = library = _runtime.load(path, threads)
        self._wanted_threads = threads
        self.description: dict[str, Any] = json.loads(library.description)
        super().__init__(
            library,
            _infos(self.description["inputs"]),
            _infos(self.description["outputs"]),
            self.description,
        )
        self.state: dict[str, str] = {
            part["output"]: part["input"] for part in self.description.get("state", ())
        }
        self.threads = library.threads
        self.architecture: str | None = self.description.get("architecture")
        self._call: Call | None = None

    def session(self) -> Session:
        """Holds the state from step to step. Any number may share a model."""
        return Session(self, self._library.session())

    def seed(self, seed: int) -> None:
        """Makes the random numbers of all later runs, and of its sessions, follow from `seed`."""
        self._library.seed(operator.index(seed) % 2**64)

    def as_module(self) -> Any:
        """A `torch.nn.Module` that takes and gives what the module that was compiled does."""
        from kerf._torch.module import CompiledModule

        return CompiledModule(self, self._call)

    def __reduce__(self) -> tuple[Callable[[bytes, int], "Model"], tuple[bytes, int]]:
        return _unpickle, (self._library.contents(), self._wanted_threads)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        memo[id(self._library)] = self._library
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __repr__(self) -> str:
        return f"<kerf.Model {self._signature()}>"
