"""The examples of training, each against the same loop in eager PyTorch."""

import os
import re
import subprocess
import sys

import loops
import pytest

from kerf._torch.second_order import CompiledMasks
from support import ROOT, kerf_command

pytestmark = [
    pytest.mark.filterwarnings("error::kerf.torch_backend.FallbackWarning"),
    pytest.mark.usefixtures("own_torch_cache"),
]


def backward_passes(cache):
    return sum("input tangents" in kerf_command("inspect", x).stdout for x in cache.glob("*.so"))


def test_the_pages_loop_learns(capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)
    exec(code, {})
    first, *_, last = map(float, capsys.readouterr().out.split())
    assert last < first / 2


@pytest.mark.parametrize("name", loops.LOOPS)
def test_a_loop_learns_as_in_eager(name, own_torch_cache):
    ours = loops.run(name, "kerf")
    assert backward_passes(own_torch_cache) > 0
    with CompiledMasks():
        eager = loops.run(name, "eager")
    # Rounding makes two runs drift apart later on.
    assert ours.losses[:8] == pytest.approx(eager.losses[:8], rel=2e-3)
    assert ours.accuracy == pytest.approx(eager.accuracy, abs=0.03)
    assert ours.accuracy > 0.8


@pytest.mark.parametrize(
    "script, processes, graphs, tolerance",
    [
        ("data_parallel", 2, 2, 2e-3),
        ("accelerated", 2, 2, 0.05),
        ("pipeline", 2, 2, 2e-3),
        ("parameter_server", 3, 1, 2e-3),
    ],
)
def test_several_processes_learn_as_in_eager(script, processes, graphs, tolerance, own_torch_cache):
    environment = os.environ | {
        "PYTHONPATH": str(ROOT / "build/python"),
        "GLOO_SOCKET_IFNAME": "lo",
        "TP_SOCKET_IFNAME": "lo",
    }
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr", "127.0.0.1", "--nproc-per-node", str(processes)]
    command += [ROOT / f"examples/training/{script}.py"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "FallbackWarning" not in result.stderr
    assert backward_passes(own_torch_cache) >= graphs
    lines = map(str.split, result.stdout.splitlines())
    losses = {way: [float(x) for x in numbers] for way, *numbers in lines}
    assert losses["kerf:"] == pytest.approx(losses["eager:"], abs=tolerance)
    assert losses["kerf:"][-1] < 0.6 * losses["kerf:"][0]
