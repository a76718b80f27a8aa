"""Tunes many models at once, on the machines of a Ray cluster.

    pip install 'kerf-compiler[fleet]'

Each kernel that the models have between them is tuned once on each kind of device.
"""

import logging
import subprocess
import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from kerf import _native, _tuner
from kerf._compiler import prepared
from kerf._options import Options, PathLike
from kerf._runtime import Error

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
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
    """Some kernels of one model, for one node to tune."""

    model: Path
    kernels: list[str]
    seconds: float
    attempts: int = 0


@dataclass
class FleetResult:
    trials: dict[str, int] = field(default_factory=dict)
    """By device."""
    lost: list[Node] = field(default_factory=list)
    """The node of each worker that died. Its share was given out again."""


def _db(action: str, database: PathLike, *files: str, text: str | None = None) -> str:
    command: list[PathLike] = [sys.executable, "-m", "kerf", "db", action, *files, "--db", database]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode != 0:
        raise Error(result.stderr.removeprefix("kerf: error: ").strip())
    return result.stdout


def _identify(is_gpu: bool) -> tuple[str, int]:
    return _native.local_device(is_gpu)


def _work(share: Share, files: dict[str, Any], known: str, options: Options) -> tuple[int, str]:
    """Runs on a node, which shares no file system. Returns the trials, and all records."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, database = Path(scratch) / "model", Path(scratch) / "tuning.db"
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            content.tofile(folder / name)
        _db("import", database, "-", text=known)
        options = {**options, "db": database}
        result = _tuner.tune(
            folder / share.model.name, share.seconds, kernels=share.kernels, **options
        )
        return result.trials, _db("export", database)


def _start(function: Callable[..., Any], node_id: str, *arguments: object, **needs: float) -> Any:
    pinned = NodeAffinitySchedulingStrategy(node_id, soft=False)
    # Each call has a new process, so none holds on to a GPU.
    remote = ray.remote(max_calls=1, max_retries=0, scheduling_strategy=pinned, **needs)
    return remote(function).remote(*arguments)


class _Fleet:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.is_gpu = options.get("target") == "cuda"
        self.database = options.get("db") or _native.Options().database
        self.resources = {n["NodeID"]: n["Resources"] for n in ray.nodes() if n["Alive"]}
        self.idle = self.find_nodes()
        self.waiting: dict[tuple[str, int], deque[Share]] = defaultdict(deque)
        self.files: dict[Path, Any] = {}
        self.result = FleetResult()

    def needs(self, node_id: str) -> dict[str, float]:
        """All of a node's CPUs, as other work would spoil its timings."""
        return {"num_cpus": self.resources[node_id]["CPU"], "num_gpus": int(self.is_gpu)}

    def find_nodes(self) -> list[Node]:
        wanted = {"CPU", "GPU"} if self.is_gpu else {"CPU"}
        answers = {
            node_id: _start(_identify, node_id, self.is_gpu, **self.needs(node_id))
            for node_id, resources in self.resources.items()
            if wanted <= resources.keys()
        }
        if not answers:
            raise Error(f"no node of the Ray cluster has a {'GPU' if self.is_gpu else 'CPU'}")
        addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
        nodes = []
        for node_id, answer in answers.items():
            device, cpus = ray.get(answer)
            threads = self.options.get("threads") or cpus
            nodes.append(Node(node_id, addresses[node_id], device, threads))
        return nodes

    def divide(self, models: list[Path], seconds: float) -> None:
        """A kernel goes with the first model that has it."""
        seen: set[str] = set()
        groups = [(node.device, node.threads) for node in self.idle]
        for model in models:
            kernels = list(dict.fromkeys(_tuner.kernel_ids(model, **self.options)))
            new = [kernel for kernel in kernels if kernel not in seen]
            seen.update(new)
            for group in set(groups):
                parts = min(groups.count(group), len(new))
                self.waiting[group].extend(
                    Share(model, new[part::parts], seconds) for part in range(parts)
                )

    def start(self, node: Node, share: Share) -> Any:
        if share.model not in self.files:
            with prepared(share.model, self.options) as compilation:
                names = [share.model.name, *_native.data_files(*compilation)]
            contents = {name: np.fromfile(share.model.parent / name, np.uint8) for name in names}
            self.files[share.model] = ray.put(contents)
        share.attempts += 1
        _log.info("%s: tuning %d kernels of %s", node.address, len(share.kernels), share.model)
        known = _db("export", self.database)
        arguments = share, self.files[share.model], known, self.options
        return _start(_work, node.id, *arguments, **self.needs(node.id))

    def finish(self, answer: Any, node: Node, share: Share) -> None:
        try:
            trials, records = ray.get(answer)
        except ray.exceptions.RayTaskError as failure:
            raise Error(f"{share.model} on {node.address}: {failure.cause}") from failure
        except ray.exceptions.RayError as failure:
            if share.attempts == _MAX_ATTEMPTS:
                raise Error(f"{_MAX_ATTEMPTS} workers died tuning {share.model}") from failure
            _log.warning("%s: a worker died; its share is given out again", node.address)
            self.result.lost.append(node)
            self.waiting[node.device, node.threads].append(share)
            if any(n["NodeID"] == node.id and n["Alive"] for n in ray.nodes()):
                self.idle.append(node)  # Last in line, as Ray is slow to see that a node is gone.
            return
        _db("import", self.database, "-", text=records)
        self.result.trials[node.device] = self.result.trials.get(node.device, 0) + trials
        self.idle.insert(0, node)

    def run(self) -> FleetResult:
        running: dict[Any, tuple[Node, Share]] = {}
        try:
            while True:
                for node in list(self.idle):
                    if shares := self.waiting[node.device, node.threads]:
                        self.idle.remove(node)
                        share = shares.popleft()
                        running[self.start(node, share)] = node, share
                if not running:
                    break
                [answer], _ = ray.wait(list(running))
                self.finish(answer, *running.pop(answer))
        finally:
            for answer in running:
                ray.cancel(answer, force=True)
        if orphans := [device for (device, _), shares in self.waiting.items() if shares]:
            raise Error(f"no node is left to tune for {orphans[0]}; what was finished is stored")
        return self.result


def tune(models: Iterable[PathLike], time: float = 60, **options: Unpack[Options]) -> FleetResult:
    """Tunes `models` on each kind of device in the cluster that `ray.init` has joined.

    Nodes of one kind divide each model's kernels, and each spends up to `time` seconds on its
    share. A share's records are merged into the database as it ends. Compile for a node's device
    with `device=`. Each node needs the same version of Kerf.
    """
    if not ray.is_initialized():
        raise Error("no Ray cluster has been joined; call ray.init(address=...) first")
    if options.get("no_db"):
        raise Error("tuning needs a database")
    fleet = _Fleet(options)
    fleet.divide([Path(m) for m in ([models] if isinstance(models, str) else models)], time)
    return fleet.run()
