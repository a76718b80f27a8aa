"""Calls on a chosen node of a Ray cluster, which give up if the node stays busy.

Ray queues a call until its node has the CPUs free, and an actor may never let go of them. To tell
such a call from one that takes long, each is a generator: it yields None as it begins, and then
its answer.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class NodeIsBusy(Exception):
    """The call was withdrawn, as it did not begin in time."""


class Call:
    def __init__(
        self,
        function: Callable[..., Iterator[Any]],
        arguments: tuple[object, ...],
        node_id: str,
        *,
        cpus: float,
        gpus: int,
        wait: float,
    ) -> None:
        remote = ray.remote(
            num_cpus=cpus,
            num_gpus=gpus,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
            max_calls=1,  # Each call has a new process, so none holds on to a GPU.
            max_retries=0,
        )
        self.yields = remote(function).remote(*arguments)
        self.deadline = time.monotonic() + wait
        """By when it must begin. Infinite once it is known to have begun."""
        self.is_cancelled = False

    def has_begun(self) -> bool:
        ready, _ = ray.wait([self.yields], timeout=0)
        return bool(ready)

    def cancel(self) -> None:
        ray.cancel(self.yields, force=True)
        self.is_cancelled = True

    def answer(self) -> Any:
        """For a call that has ended. Raises NodeIsBusy, or Ray's error if the call failed."""
        if self.is_cancelled:
            raise NodeIsBusy
        *_, last = self.yields
        return ray.get(last)


def first_to_end(calls: Collection[Call]) -> Call:
    """Waits until one of them returns, fails, or is cancelled for missing its deadline."""
    by_end = {call.yields.completed(): call for call in calls}
    while True:
        urgent = min(calls, key=lambda call: call.deadline)
        seconds = max(urgent.deadline - time.monotonic(), 0)
        ends, _ = ray.wait(list(by_end), timeout=seconds if seconds < math.inf else None)
        if ends:
            return by_end[ends[0]]
        if not urgent.has_begun():
            urgent.cancel()
            return urgent
        urgent.deadline = math.inf
