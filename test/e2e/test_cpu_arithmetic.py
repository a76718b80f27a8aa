"""The accuracy of the polynomials and of narrow floats, and the instructions for other CPUs."""

import math
import re

import numpy as np
import pytest

import kerf
from support import assert_close, kerf_command, random_inputs, reference, write_model


@pytest.mark.parametrize(
    "op, exact, low, high, bound",
    [
        ("Exp", np.exp, -86.9, 88.72, 6e-7),
        ("Erf", np.vectorize(math.erf), -6, 6, 6e-7),
        ("Tanh", np.tanh, -10, 10, 6e-7),
    ],
)
def test_relative_error(op, exact, low, high, bound, tmp_path):
    tiny = np.geomspace(1e-30, 1, 10_000)
    x = np.concatenate([np.linspace(low, high, 1_000_000), tiny, -tiny]).astype("f")
    model = kerf.compile(write_model(tmp_path, f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}"))
    np.testing.assert_allclose(model(x), exact(x.astype("d")), rtol=bound, atol=0)


def test_gelu_has_exact_tails(tmp_path):
    model = kerf.compile(write_model(tmp_path, "(float[N] x) => (float[N] y) { y = Gelu(x) }"))
    x = np.float32([-1e30, -100, -7, 7, 100, 1e30])
    np.testing.assert_array_equal(model(x), x.clip(0))


NETWORK = """(float[N, 3, 20, 20] x) => (float[N, 70] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, stem)  b = Relu(a)
    c = Conv(b, dense)  d = Conv<group = 32>(c, depthwise)
    e = Flatten(d)  y = MatMul(e, head)
}"""
WEIGHTS = {
    "stem": (32, 3, 3, 3),
    "dense": (32, 32, 3, 3),
    "depthwise": (32, 1, 3, 3),
    "head": (8192, 70),
}


@pytest.mark.parametrize("precision, tolerance", [("bf16", 2**-5), ("f16", 2**-8)])
def test_narrow_precision(precision, tolerance, tmp_path):
    path = write_model(tmp_path, NETWORK, WEIGHTS)
    model = kerf.compile(path, precision=precision)
    inputs = random_inputs(model, N=3)
    assert_close(model.run(inputs).values(), reference(path)(inputs), tolerance=tolerance)
    narrow, wide = (m.description["memory"]["weight_bytes"] for m in (model, kerf.compile(path)))
    assert narrow < 0.6 * wide


@pytest.mark.parametrize(
    "arch, kind, instruction",
    [
        ("znver4", "f32", r"vfmadd.*zmm"),
        ("znver4", "bf16", r"vdpbf16ps.*zmm"),
        ("znver4", "int8", r"vpdpbusd.*zmm"),
        ("x86-64-v4", "int8", r"vpmaddwd.*zmm"),
        ("alderlake", "int8", r"vpdpbusd.*ymm"),
        ("x86-64-v3", "int8", r"vpmaddwd.*ymm"),
        ("x86-64-v3", "f32", r"vfmadd.*ymm"),
    ],
)
def test_tiles_use_the_best_instruction_and_spill_nothing(arch, kind, instruction, tmp_path):
    text, w = "(float[N, 512] x) => (float[N, 384] y) { y = MatMul(x, w) }", (512, 384)
    if kind == "int8":
        text = "(uint8[N, 512] x) => (int32[N, 384] y) { y = MatMulInteger(x, w) }"
        w = np.random.default_rng(0).integers(-128, 128, w, np.int8)
    options = ["--arch", arch, "--precision", "bf16" if kind == "bf16" else "f32", "--emit", "asm"]
    code = kerf_command(
        "compile", write_model(tmp_path, text, {"w": w}), *options, "-o", "-"
    ).stdout
    tiles = re.findall(r"^tile\..*?\.cfi_endproc", code, re.MULTILINE | re.DOTALL)
    assert tiles and all(re.search(instruction, tile) for tile in tiles)
    assert not any(re.search(r"[yz]mm.*rsp|rsp.*[yz]mm", tile) for tile in tiles)
    assert "vpmaddubsw" not in code  # It saturates.
