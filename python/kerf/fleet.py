"""Tunes many models at once, on the machines of a Ray cluster.

    pip install 'kerf-compiler[fleet]'

On each kind of device, one node first tunes a model's graph: its precision and its decisions. Then
each kernel that the models have between them is tuned once.
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from kerf import _native, _tuner
from kerf._arrays import Array, dtype_named
from kerf._compiler import prepared
from kerf._options import Options, PathLike
from kerf._runtime import Error

try:
    import ray

    from kerf._remote import Call, NodeIsBusy, first_to_end, is_alive
except ImportError as lack:
    raise ImportError("kerf.fleet needs Ray: pip install 'kerf-compiler[fleet]'") from lack

_log = logging.getLogger(__name__)
# A share that has seen so many workers die may be the cause.
_MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    device: str
    threads: int


@dataclass
class Share:
    """The graph of one model, or some of its kernels, for one node to tune."""

    model: Path
    kernels: list[str]
    seconds: float
    attempts: int = 0

    @property
    def is_graph(self) -> bool:
        return self.kernels == [_native.GRAPH_ID]


@dataclass
class FleetResult:
    trials: dict[str, int] = field(default_factory=dict)
    """By device."""
    lost: list[Node] = field(default_factory=list)
    """The node of each worker that died. Its share was given out again."""
    busy: list[str] = field(default_factory=list)
    """The address of each node that was left out, as other work held its CPUs or its GPU."""


@dataclass
class _Payload:
    """All that a model's shares read, as a node shares no file system."""

    files: dict[str, Array]
    """The model and its external data, by their names within its folder."""
    constants: dict[str, Array]
    samples: list[bytes]
    """The .npz files."""


def _db(action: str, database: PathLike, *files: str, text: str | None = None) -> str:
    command: list[PathLike] = [sys.executable, "-m", "kerf", "db", action, *files, "--db", database]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode != 0:
        raise Error(result.stderr.removeprefix("kerf: error: ").strip())
    return result.stdout


def _read_tensor(path: str) -> Array:
    dtype, shape, elements = _native.read_tensor(path)
    return np.frombuffer(elements, dtype_named(dtype)).reshape(shape)


def _pack(model: Path, options: Options) -> _Payload:
    with prepared(model, options) as (path, native, _):
        names = [model.name, *_native.data_files(path, native)]
        return _Payload(
            {name: np.fromfile(model.parent / name, np.uint8) for name in names},
            {name: _read_tensor(file) for name, file in native.constants.items()},
            [file.read_bytes() for file in Path(native.samples).glob("*.npz") if native.samples],
        )


def _identify(is_gpu: bool) -> tuple[str, int]:
    """A `Call` for a node's device, and its count of CPUs."""
    return _native.local_device(is_gpu)


def _work(
    share: Share, payload: _Payload, known: str, options: Options
) -> tuple[int, str, list[str]]:
    """A `Call` for the count of trials, all records, and the model's kernels on this device."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, database = Path(scratch) / "model", Path(scratch) / "tuning.db"
        for name, content in payload.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            content.tofile(folder / name)
        _db("import", database, "-", text=known)
        options = {**options, "db": database, "const": payload.constants}
        if payload.samples:
            options["samples"] = scratch
            for number, sample in enumerate(payload.samples):
                (Path(scratch) / f"{number}.npz").write_bytes(sample)
        model = folder / share.model.name
        result = _tuner.tune(model, share.seconds, kernels=share.kernels, **options)
        kernels = _tuner.kernel_ids(model, **options) if share.is_graph else []
        records = _db("export", database)
    return result.trials, records, kernels


class _Fleet:
    def __init__(self, options: Options, wait: float) -> None:
        self.options, self.wait = options, wait
        self.is_gpu = options.get("target") == "cuda"
        self.database = options.get("db") or _native.Options().database
        self.members = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        self.result = FleetResult()
        self.idle = self.find_nodes()
        self.waiting: dict[tuple[str, int], deque[Share]] = defaultdict(deque)
        self.group_sizes = Counter((node.device, node.threads) for node in self.idle)
        self.seen: dict[tuple[str, int], set[str]] = defaultdict(set)
        self.payloads: dict[Path, Any] = {}

    def call(self, node_id: str, function: Callable[..., Any], *arguments: object) -> Call:
        """It takes all of the node's CPUs, as other work would spoil its timings."""
        cpus = self.members[node_id]["Resources"]["CPU"]
        return Call(function, arguments, node_id, cpus=cpus, gpus=int(self.is_gpu), wait=self.wait)

    def leave_out(self, address: str) -> None:
        _log.warning("%s: the node is left out, as it was not free for %g s", address, self.wait)
        self.result.busy.append(address)

    def lack_of_nodes(self, consequence: str) -> Error:
        if not self.result.busy:
            return Error(consequence)
        needs = "all of a node's CPUs" + (" and a GPU" if self.is_gpu else "")
        return Error(
            f"{consequence}. Tuning needs {needs}, "
            f"but {', '.join(self.result.busy)} stayed busy for {self.wait:g} s; "
            "end the actors or tasks there, or raise wait="
        )

    def find_nodes(self) -> list[Node]:
        wanted = {"CPU", "GPU"} if self.is_gpu else {"CPU"}
        ids = [id for id, member in self.members.items() if wanted <= member["Resources"].keys()]
        if not ids:
            raise Error(f"no node of the Ray cluster has a {'GPU' if self.is_gpu else 'CPU'}")
        nodes = []
        with ExitStack() as stack:
            calls = [
                stack.enter_context(closing(self.call(id, _identify, self.is_gpu))) for id in ids
            ]
            for call in calls:
                address = self.members[call.node_id]["NodeManagerAddress"]
                try:
                    device, cpus = first_to_end([call]).answer()
                    threads = self.options.get("threads") or cpus
                    nodes.append(Node(call.node_id, address, device, threads))
                except NodeIsBusy:
                    self.leave_out(address)
        if not nodes:
            raise self.lack_of_nodes("no node of the Ray cluster is free")
        return nodes

    def begin(self, models: list[Path], seconds: float) -> None:
        for model in models:
            _tuner.kernel_ids(model, **self.options)  # Refuses a bad one before a node starts.
            for group in self.group_sizes:
                self.waiting[group].append(Share(model, [_native.GRAPH_ID], seconds))

    def divide(self, graph: Share, kernels: list[str], group: tuple[str, int]) -> None:
        """A kernel goes with the first model that has it."""
        new = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self.seen[group]]
        self.seen[group].update(new)
        parts = min(self.group_sizes[group], len(new))
        self.waiting[group].extend(
            Share(graph.model, new[part::parts], graph.seconds) for part in range(parts)
        )

    def start(self, node: Node, share: Share) -> Call:
        if share.model not in self.payloads:
            self.payloads[share.model] = ray.put(_pack(share.model, self.options))
        part = "the graph" if share.is_graph else f"{len(share.kernels)} kernels"
        _log.info("%s: tuning %s of %s", node.address, part, share.model)
        known = _db("export", self.database)
        options = {**self.options, "const": {}, "samples": None}  # The payload has them.
        return self.call(node.id, _work, share, self.payloads[share.model], known, options)

    def finish(self, call: Call, node: Node, share: Share) -> None:
        try:
            trials, records, kernels = call.answer()
        except NodeIsBusy:
            self.leave_out(node.address)
            self.waiting[node.device, node.threads].append(share)
            return
        except ray.exceptions.RayTaskError as failure:
            raise Error(f"{share.model} on {node.address}: {failure.cause}") from failure
        except ray.exceptions.RayError as failure:
            share.attempts += 1
            if share.attempts == _MAX_ATTEMPTS:
                raise Error(f"{_MAX_ATTEMPTS} workers died tuning {share.model}") from failure
            _log.warning("%s: a worker died; its share is given out again", node.address)
            self.result.lost.append(node)
            self.waiting[node.device, node.threads].append(share)
            if is_alive(node.id):
                self.idle.append(node)  # Last in line, as Ray is slow to see that a node is gone.
            return
        _db("import", self.database, "-", text=records)
        self.result.trials[node.device] = self.result.trials.get(node.device, 0) + trials
        self.divide(share, kernels, (node.device, node.threads))
        self.idle.insert(0, node)

    def run(self) -> FleetResult:
        running: dict[Call, tuple[Node, Share]] = {}
        try:
            while True:
                for node in list(self.idle):
                    if shares := self.waiting[node.device, node.threads]:
                        self.idle.remove(node)
                        share = shares.popleft()
                        running[self.start(node, share)] = node, share
                if not running:
                    break
                call = first_to_end(running)
                self.finish(call, *running.pop(call))
        finally:
            for call in running:
                call.close()
        if orphans := [device for (device, _), shares in self.waiting.items() if shares]:
            raise self.lack_of_nodes(
                f"no node is left to tune for {orphans[0]}; what was finished is stored"
            )
        return self.result


def tune(
    models: Iterable[PathLike], time: float = 60, *, wait: float = 30, **options: Unpack[Options]
) -> FleetResult:
    """Tunes `models` on each kind of device in the cluster that `ray.init` has joined.

    Of the nodes of one kind, one tunes a model's graph, and then all divide its kernels. Each
    spends up to `time` seconds on such a share. A share's records are merged into the database as
    it ends. Compile for a node's device with `device=`. Each node needs the same version of Kerf.

    A node whose CPUs other work holds for `wait` seconds is left out.
    """
    if not ray.is_initialized():
        raise Error("no Ray cluster has been joined; call ray.init(address=...) first")
    if options.get("no_db"):
        raise Error("tuning needs a database")
    if isinstance(samples := options.get("samples"), Iterator):
        options["samples"] = list(samples)  # They are read more than once.
    paths = [models] if isinstance(models, str | os.PathLike) else models
    fleet = _Fleet(options, wait)
    fleet.begin([Path(path) for path in paths], time)
    return fleet.run()
