"""Tuning on other machines: through ssh, through an emulator, and on a Ray cluster."""

import contextlib
import json
import os
import platform
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import kerf
from precision_support import MLP, draw, save, weights
from support import DIGITS, KERF, ROOT, kerf_command, records, trial_count, wait_until, write_model
from tuning_support import RUNNER, kernels_of, recorded_count


def children(process):
    return list(map(int, Path(f"/proc/{process}/task/{process}/children").read_text().split()))


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def sshd(tmp_path):
    """A server on loopback, and the command that starts the runner through it."""
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    settings = ["ListenAddress=127.0.0.1", f"AuthorizedKeysFile={key}.pub", "StrictModes=no"]
    settings += ["PasswordAuthentication=no", "KbdInteractiveAuthentication=no", "PidFile=none"]
    command = ["/usr/sbin/sshd", "-D", "-f", "/dev/null", "-h", key, "-p", str(port)]
    with subprocess.Popen(command + [f"-o{setting}" for setting in settings]) as server:
        try:
            wait_until(lambda: listens(port))
            hosts = tmp_path / "hosts"
            hosts.write_text(f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
            options = f"-F /dev/null -oBatchMode=yes -oUserKnownHostsFile={hosts} -i {key}"
            yield server, f"ssh {options} -p {port} 127.0.0.1 {shlex.quote(str(RUNNER))}"
        finally:
            server.kill()


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_lost_connection_blames_no_candidate(sshd, tmp_path, comes_back):
    server, runner = sshd
    database = tmp_path / "t.db"
    command = [KERF, "tune", DIGITS, "--trials", "8", "--time", "10m", "--db", database]
    with subprocess.Popen([*command, "--runner", runner], stderr=subprocess.PIPE) as tuner:
        wait_until(lambda: trial_count(database) >= 6)
        sessions = children(server.pid)
        if not comes_back:
            server.kill()
        before = trial_count(database)
        for session in sessions:
            for process in (*children(session), session):
                with contextlib.suppress(ProcessLookupError):  # A session ends with its child.
                    os.kill(process, signal.SIGKILL)
        messages = tuner.communicate()[1].decode()
    assert sessions and tuner.returncode == (0 if comes_back else 1), messages
    assert comes_back or "the connection to `ssh" in messages
    assert trial_count(database) >= before + comes_back
    assert not any(trial["failure"] for task in records(database) for trial in task["trials"])


def test_ssh_leaves_the_callers_standard_error_as_it_was(sshd):
    _, runner = sshd
    reading, writing = os.pipe()
    command = [KERF, "tune", "op:Relu(x: [64])", "--trials", "2"]
    command += ["--runner", f"echo A word from the command >&2; {runner}"]
    with open(reading) as messages:
        with open(writing, "w") as shared:
            subprocess.run(command, stderr=shared, check=True)
            assert os.get_blocking(writing)
        assert "A word from the command" in messages.read()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates AArch64 on x86")
def test_an_aarch64_runner(tmp_path):
    database = tmp_path / "t.db"
    runner = f"qemu-aarch64 -L /usr/aarch64-linux-gnu {shlex.quote(str(RUNNER))}-aarch64"
    options = ["--trials", 2, "--db", database, "--runner", runner]
    assert "warning" not in kerf_command("tune", DIGITS, "--arch", "aarch64", *options).stderr
    kerf_command("compile", DIGITS, "-o", tmp_path / "m.so", "--db", database, "--device", "Arm")
    assert all("record" in kernel for kernel in kernels_of(tmp_path / "m.so"))
    assert (tmp_path / "m.so").read_bytes()[18] == 183  # ELF's number for AArch64.
    assert recorded_count(kernels_of(DIGITS, "--db", database)) == 0
    assert "no kernel could be tuned" in kerf_command("tune", DIGITS, *options, status=1).stderr
    assert "--runner" in kerf_command("tune", DIGITS, "--arch", "aarch64", status=1).stderr


@pytest.mark.parametrize(
    "runner, cause",
    [
        ("exit 3", "exit status 3"),
        ("echo Last words >&2", "Last words\n"),
        ("cat", "does not answer as"),
        ("yes", "nothing else may write to its standard output"),
    ],
)
def test_a_command_that_is_no_runner(runner, cause):
    assert cause in kerf_command("tune", DIGITS, "--runner", runner, status=1).stderr


def on_two_nodes(scenario, *arguments):
    """What that function of two_nodes.py returns."""
    # With no network but its own loopback, the cluster can neither be reached nor report.
    isolate = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    if subprocess.run([*isolate, "true"]).returncode != 0:
        pytest.skip("this machine does not allow a network namespace")
    result = subprocess.run(
        [*isolate, sys.executable, Path(__file__).with_name("two_nodes.py"), scenario, *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT / "build/python")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_a_fleet_sends_constants_and_leaves_busy_nodes_out(tmp_path):
    text = """(float[256] x, int64[2] shape, float[32, 16] w) => (float[8, 16] y) {
        r = Reshape(x, shape) y = MatMul(r, w)
    }"""
    np.save(tmp_path / "shape.npy", [8, 32])
    onnx.save_tensor(onnx.numpy_helper.from_array(np.ones((32, 16), "f")), tmp_path / "w.pb")
    write_model(tmp_path, text)
    report = on_two_nodes("share_with_actors", tmp_path)
    assert report["busy"] == ["127.0.0.1"]
    assert 0 < report["trials"] == trial_count(tmp_path / "t.db")
    assert re.match("no node is left to tune for .* stayed busy", report["taken meanwhile"])
    assert re.match("no node of the Ray cluster is free.* stayed busy", report["all taken"])


def test_a_node_whose_worker_is_slow_to_start_is_not_busy(tmp_path):
    assert on_two_nodes("start_workers_slowly", tmp_path / "t.db") == []


def test_a_fleet_does_not_wait_for_a_dead_node(tmp_path):
    product = "(float[8, 32] x) => (float[8, 16] y) { y = MatMul(x, w) }"
    model = write_model(tmp_path, product, {"w": (32, 16)})
    report = on_two_nodes("lose_a_node", tmp_path / "t.db", model)
    assert report["lost"] == 1 and report["busy"] == []
    assert 0 < report["trials"] == trial_count(tmp_path / "t.db")


def test_a_fleet_tunes_the_precision_and_then_its_kernels(tmp_path):
    model, samples = write_model(tmp_path, MLP, weights()), save(tmp_path / "s", draw(MLP, 8))
    on_two_nodes("tune_within_a_budget", tmp_path / "t.db", model, samples)
    options = {"samples": samples, "max_error": 0.1, "db": tmp_path / "t.db", "threads": 1}
    description = kerf.compile(model, **options).description
    assert "record" in description["budget"]
    assert all("record" in kernel for kernel in description["kernels"])


def test_a_fleet_outlives_a_worker(tmp_path):
    product = "(float[8, 32] x) => (float[8, 16] y) { y = MatMul(x, w) }"
    models = [DIGITS, write_model(tmp_path, product, {"w": (32, 16)}, data_file="weights.bin")]
    database = tmp_path / "t.db"
    report = on_two_nodes("lose_a_worker", database, *models)
    assert report["lost"] == 1 and list(report["trials"].values()) == [trial_count(database)]
    for model in models:
        kernels = kerf.compile(model, db=database, threads=1).description["kernels"]
        assert all("record" in kernel for kernel in kernels)
