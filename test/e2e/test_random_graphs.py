"""A slice of the long run of test/fuzz/differential.py, and that it can find a fault."""

import os
import platform
import subprocess
import sys
from dataclasses import replace

import pytest

import differential
from differential import fault_in, make_case, shrink

IS_X86 = platform.machine() == "x86_64"
ARCHES = ["native", *(["x86-64-v3", "native,x86-64-v2"] if IS_X86 else ["aarch64"])]


@pytest.mark.parametrize("seed", range(150))
def test_on_the_cpu(seed):
    assert fault_in(make_case(seed, ARCHES[seed % len(ARCHES)])) is None


@pytest.mark.parametrize("seed", range(12))
def test_in_the_simulator(seed, simulator):
    case = make_case(seed, "sm_90")
    case.flags += ["--precision=f16"] * (seed % 2)
    assert fault_in(case) is None


def test_fresh_memory_is_poisoned():
    script = """if True:
        import ctypes
        malloc = ctypes.CDLL(None).malloc
        malloc.restype = ctypes.c_void_p
        assert set(ctypes.string_at(malloc(5000), 5000)) == {0xFE}"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | differential.POISON, check=True)


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    def verify_wrongly(case, folder, verify=differential.verify):
        nodes = [type(node).FromString(node.SerializeToString()) for node in case.nodes]
        for node in nodes:
            node.op_type = node.op_type.replace("Sigmoid", "Tanh")
        return verify(replace(case, nodes=nodes), folder)

    monkeypatch.setattr(differential, "verify", verify_wrongly)
    cases = (make_case(seed, "native") for seed in range(150))
    # Elsewhere, a later node or an empty tensor may hide the fault.
    case = next(
        case
        for case in cases
        if any(node.op_type == "Sigmoid" and node.output[0] in case.outputs for node in case.nodes)
        and all(x.size for x in case.inputs.values())
    )
    assert "differs from the oracles" in fault_in(case)
    assert [node.op_type for node in shrink(case, fault_in).nodes] == ["Sigmoid"]
