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


@pytest.mark.parametrize("factors", ["x, gate", "gate, x"])
def test_silu(factors, tmp_path):
    ends = [np.inf, -np.inf, np.nan, 3e38, -3e38, -100, 0]
    x = np.concatenate([np.linspace(-86, 100, 1_000_000), ends]).astype("f")
    graph = f"(float[N] x) => (float[N] y) {{ gate = Sigmoid(x)  y = Mul({factors}) }}"
    with np.errstate(all="ignore"):
        exact = x / (1 + np.exp(-x.astype("d")))
    path = write_model(tmp_path, graph)
    np.testing.assert_allclose(kerf.compile(path)(x), exact, rtol=7e-7, atol=1e-37)
    code = kerf_command("compile", path, "--emit", "llvm", "-o", "-").stdout
    divisions = re.findall(r"fdiv .*", code)
    assert divisions and not any("1.000000e+00" in line for line in divisions), "a reciprocal"


FUNCTIONS = {
    "Log": np.log,
    "Log1p": np.log1p,
    "Expm1": np.expm1,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
}
MAX_ULPS = 4


def awkward_values(dtype):
    """Every exponent, the ends of each function's range, and the zeros of the circular ones."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    bits = random.integers(0, 256, 100_000 * info.bits // 8, np.uint8).view(dtype)
    near_one = 1 + np.geomspace(info.eps, 1, 5000) * [[-1], [1]]
    edges = [0, 1, np.inf, info.max, info.tiny, info.smallest_subnormal, 2**20, 80]
    overflows = np.log(float(info.max)) + np.linspace(-2, 2, 1001)
    turns = np.pi / 2 * random.integers(1, 2**21, 20_000) ** [[1], [0.3]] // (np.pi / 2) * np.pi / 2
    ranges = [random.uniform(0, high, 100_000) for high in (1, 8, 750)]
    sizes = np.concatenate([np.ravel(x) for x in (near_one, edges, overflows, turns, *ranges)])
    return np.concatenate([bits, sizes.astype(dtype), -sizes.astype(dtype)])


def assert_within_ulps(actual, exact, ulps):
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        is_plain = np.isfinite(rounded) & (exact != 0)
        spacing = np.ldexp(1.0, np.frexp(exact)[1] - 1 - np.finfo(actual.dtype).nmant)
        errors = np.abs(actual - exact) / np.maximum(
            spacing, np.finfo(actual.dtype).smallest_subnormal
        )
    assert errors[is_plain].max() <= ulps
    np.testing.assert_array_equal(actual[~is_plain], rounded[~is_plain])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))


# Plain x86-64 has no fused multiply-add.
@pytest.mark.parametrize("arch", ["native", "x86-64"])
@pytest.mark.parametrize("dtype, name", [("f", "float"), ("d", "double")])
def test_vector_functions_over_all_floats(dtype, name, arch, tmp_path):
    functions = FUNCTIONS | ({"Exp": np.exp, "Tanh": np.tanh} if dtype == "d" else {})
    outputs = ", ".join(f"{name}[N] of{op}" for op in functions)
    nodes = " ".join(f"of{op} = {op}(x)" for op in functions)
    path = write_model(tmp_path, f"({name}[N] x) => ({outputs}) {{ {nodes} }}", opset=29)
    x = awkward_values(dtype)
    results = kerf.compile(path, arch=arch).run({"x": x})
    for op, function in functions.items():
        print(op)
        with np.errstate(all="ignore"):
            assert_within_ulps(results[f"of{op}"], function(x.astype(np.longdouble)), MAX_ULPS)


@pytest.mark.parametrize("arch", ["native", "x86-64"])
@pytest.mark.parametrize(
    "op, function, dtype, ulps",
    [
        ("Pow", np.power, "f", 0.51),
        ("Pow", np.power, "d", MAX_ULPS),
        ("Mod<fmod = 1>", np.fmod, "f", 0),
        ("Mod<fmod = 1>", np.fmod, "d", 0),
    ],
)
def test_vector_functions_of_two_floats(op, function, dtype, ulps, arch, tmp_path):
    random, values = np.random.default_rng(1), awkward_values(dtype)
    edges = np.array([0, 0.5, 1, 2, 3, 2**23 + 1, 2**24, 1e30, 1e-42, np.inf, np.nan], dtype)
    pairs = np.reshape(np.meshgrid(*[np.concatenate([edges, -edges])] * 2), (2, -1))
    whole = random.integers(-9, 10, len(values)).astype(dtype)
    with np.errstate(all="ignore"):
        multiples = values * random.integers(1, 2**25, len(values)).astype(dtype)
    x = np.concatenate([pairs[0], values, values, multiples])
    y = np.concatenate([pairs[1], random.permutation(values), whole, values])
    kind = "float[N]" if dtype == "f" else "double[N]"
    path = write_model(tmp_path, f"({kind} x, {kind} y) => ({kind} z) {{ z = {op}(x, y) }}")
    with np.errstate(all="ignore"):
        exact = function(x.astype(np.longdouble), y.astype(np.longdouble))
    assert_within_ulps(kerf.compile(path, arch=arch)(x, y), exact, ulps)


@pytest.mark.parametrize("op", ["Log", "Sin", "Atan", "Elu"])
def test_ordinary_values_call_no_library(op, tmp_path):
    """The sine calls one for a lane beyond 2^20, in a loop of its own."""
    path = write_model(tmp_path, f"(float[4096] x) => (float[4096] y) {{ y = {op}(x) }}")
    code = kerf_command("compile", path, "--emit", "asm", "-o", "-").stdout
    assert len(re.findall(r"\b(?:log|sin|atan|expm1)f\b", code)) == (op == "Sin")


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
        ("x86-64-v3", "int7", r"vpmaddubsw.*ymm"),
        ("x86-64-v3", "f32", r"vfmadd.*ymm"),
    ],
)
def test_tiles_use_the_best_instruction_and_spill_nothing(arch, kind, instruction, tmp_path):
    text, w = "(float[N, 512] x) => (float[N, 384] y) { y = MatMul(x, w) }", (512, 384)
    if kind.startswith("int"):
        text = "(uint8[N, 512] x) => (int32[N, 384] y) { y = MatMulInteger(x, w) }"
        w = np.random.default_rng(0).integers(-128, 128, w, np.int8) >> (kind == "int7")
    options = ["--arch", arch, "--precision", "bf16" if kind == "bf16" else "f32", "--emit", "asm"]
    code = kerf_command(
        "compile", write_model(tmp_path, text, {"w": w}), *options, "-o", "-"
    ).stdout
    tiles = re.findall(r"^tile\..*?\.cfi_endproc", code, re.MULTILINE | re.DOTALL)
    assert tiles and all(re.search(instruction, tile) for tile in tiles)
    assert not any(re.search(r"[yz]mm.*rsp|rsp.*[yz]mm", tile) for tile in tiles)
    assert ("vpmaddubsw" in code) == (kind == "int7")  # On larger weights, it saturates.
