"""Starts a local Ray cluster of two nodes, and runs the scenario that the first argument names."""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# At Ray's default of 15, the tests that run alongside would starve a worker of its time to tune.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

import numpy as np
import pytest
import ray
from ray.cluster_utils import Cluster

import kerf
from support import wait_until


def kill_a_worker():
    """One that has started a runner, and is of this cluster, which has its own network."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_ours = (process / "ns/net").readlink() == Path("/proc/self/ns/net").readlink()
            is_worker = is_ours and (process / "cmdline").read_bytes().startswith(b"ray::_work")
            if is_worker and (process / "task" / process.name / "children").read_text():
                os.kill(int(process.name), signal.SIGKILL)
                return True
    return False


def lose_a_worker(database, *models):
    threading.Thread(target=wait_until, args=[kill_a_worker], daemon=True).start()
    result = kerf.fleet.tune(models, time=60, db=database, threads=1)
    return {"trials": result.trials, "lost": len(result.lost)}


def tune_within_a_budget(database, model, samples):
    arrays = (dict(np.load(path)) for path in sorted(Path(samples).iterdir()))
    options = {"samples": arrays, "max_error": 0.1, "db": database, "threads": 1}
    return kerf.fleet.tune(Path(model), time=30, **options).trials


@ray.remote(num_cpus=1)
class Tenant:
    def is_up(self):
        return True


def share_with_actors(folder):
    # Only now, so that the constants' paths lead nowhere on the nodes.
    os.chdir(folder)
    options = {"const": {"shape": "shape.npy", "w": Path("w.pb")}, "db": "t.db", "threads": 1}
    tenants = []

    def take_a_node():
        tenants.append(Tenant.remote())
        ray.get(tenants[-1].is_up.remote())

    def once_the_nodes_are_known():
        take_a_node()
        yield "model.onnx"

    def refusal(models, wait):
        with pytest.raises(kerf.Error) as raised:
            kerf.fleet.tune(models, time=1, wait=wait, **options)
        return str(raised.value)

    take_a_node()
    result = kerf.fleet.tune(["model.onnx"], time=2, wait=10, **options)
    return {
        "trials": sum(result.trials.values()),
        "busy": result.busy,
        "taken meanwhile": refusal(once_the_nodes_are_known(), wait=10),
        "all taken": refusal(["model.onnx"], wait=1),
    }


def start_workers_slowly(database):
    def dawdle():
        time.sleep(6)

    ray.shutdown()
    ray.init(address=cluster.address, runtime_env={"worker_process_setup_hook": dawdle})
    return kerf.fleet.tune([], wait=4, db=database).busy


def lose_a_node(database, model):
    def once_the_nodes_are_known():
        cluster.remove_node(*cluster.worker_nodes)
        yield from [model, model]  # A share for each node.

    result = kerf.fleet.tune(once_the_nodes_are_known(), time=1, wait=60, db=database, threads=1)
    return {"trials": sum(result.trials.values()), "lost": len(result.lost), "busy": result.busy}


# A fleet that waits for ever is interrupted, and the cluster is still shut down.
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(600)
cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
    ray.init(address=cluster.address)
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
finally:
    ray.shutdown()
    cluster.shutdown()
