"""Calls on a chosen node of a Ray cluster, which give up if the node stays busy.

Ray queues a call until its node has the CPUs free, and an actor may never let go of them. So each
call reserves them with a placement group, and only the reservation has a deadline. The call itself
may be long in beginning: it needs a new process, which Ray starts at a low priority.
"""

import time
from collections.abc import Callable, Collection
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

_POLL_SECONDS = 1


class NodeIsBusy(Exception):
    """The call was withdrawn, as its node could not be reserved in time."""


def is_alive(node_id: str) -> bool:
    return any(node["NodeID"] == node_id and node["Alive"] for node in ray.nodes())


class Call:
    """Holds its node until `answer` or `close`."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: tuple[object, ...],
        node_id: str,
        *,
        cpus: float,
        gpus: int,
        wait: float,
    ) -> None:
        self.node_id = node_id
        self.deadline = time.monotonic() + wait
        self.reservation = ray.util.placement_group(
            [{"CPU": cpus, "GPU": gpus}], bundle_label_selector=[{"ray.io/node-id": node_id}]
        )
        remote = ray.remote(
            num_cpus=cpus,
            num_gpus=gpus,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self.reservation),
            max_calls=1,  # Each call has a new process, so none holds on to a GPU.
            max_retries=0,
        )
        try:
            self.result = remote(function).remote(*arguments)
        except BaseException:
            self.close()
            raise
        self.failure: Exception | None = None

    def check_reservation(self) -> None:
        """Sets `failure` if the node is not reserved, and is dead or has had its time."""
        state = ray.util.placement_group_table(self.reservation)["state"]
        if state not in ("PENDING", "RESCHEDULING"):
            return
        if not is_alive(self.node_id):
            self.failure = ray.exceptions.NodeDiedError(f"node {self.node_id} has died")
        elif time.monotonic() > self.deadline:
            self.failure = NodeIsBusy()

    def close(self) -> None:
        """Frees the node, and ends the call if it still waits or runs."""
        ray.util.remove_placement_group(self.reservation)

    def answer(self) -> Any:
        """For a call that has ended. Raises NodeIsBusy, or Ray's error if the call failed."""
        try:
            if self.failure:
                raise self.failure
            return ray.get(self.result)
        finally:
            self.close()


def first_to_end(calls: Collection[Call]) -> Call:
    """Waits until one of them returns, fails, or gives up on its node."""
    by_result = {call.result: call for call in calls}
    while True:
        ends, _ = ray.wait(list(by_result), timeout=_POLL_SECONDS)
        if ends:
            return by_result[ends[0]]
        for call in calls:
            call.check_reservation()
            if call.failure:
                return call
