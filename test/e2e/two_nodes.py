"""Tunes models on a local Ray cluster of two nodes, and kills the first worker that tunes."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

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


cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
    ray.init(address=cluster.address)
    threading.Thread(target=wait_until, args=[kill_a_worker], daemon=True).start()
    result = kerf.fleet.tune(sys.argv[2:], time=8, db=sys.argv[1], threads=1)
    print(json.dumps({"trials": result.trials, "lost": len(result.lost)}))
finally:
    ray.shutdown()
    cluster.shutdown()
