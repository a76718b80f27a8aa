"""The PTX interpreter: it runs Triton's kernels and Kerf's to the right answers, and catches the
faults that are planted in either."""

import ctypes
import functools
import re
from ctypes import byref, c_int32, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest

import kerf
import triton_kernels
from gpu_driver import Gpu
from gpu_errors import error_of
from support import kerf_command, write_model
from test_cuda_simulator import HOPPER_MODELS, MODELS
from triton_kernels import compile_kernel


@pytest.fixture(autouse=True)
def interpreted(simulator, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("KERF_SIM_PTX", "1")
    monkeypatch.setenv("TRITON_HOME", str(tmp_path_factory.getbasetemp()))


class Launch(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_uint32),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint32),
    )


def descriptor(gpu, address, shape, layout):
    """The parameters that Triton makes of a matrix of f16: a map, its extents and its strides."""
    rows, columns = shape
    room = (ctypes.c_char * 192)()
    tensor_map = (ctypes.c_char * 128).from_buffer(room, -ctypes.addressof(room) % 64)
    extents, strides = (c_uint64 * 2)(columns, rows), (c_uint64 * 1)(2 * columns)
    box, steps = (c_uint32 * 2)(*layout["block_size"][::-1]), (c_uint32 * 2)(1, 1)
    geometry = [1, 2, c_void_p(address), extents, strides, box, steps]
    gpu.call("cuTensorMapEncodeTiled", tensor_map, *geometry, 0, layout["swizzle"], 0, 0)
    return [tensor_map, c_int32(rows), c_int32(columns), c_uint64(columns), c_uint64(1)]


def launch(kernel, blocks, arrays, number):
    """Its arguments are `arrays`, of which the last is the result, and then `number`."""
    gpu = Gpu()
    addresses, parameters = [gpu.allocate(array.nbytes) for array in arrays], []
    layouts = kernel.metadata.tensordesc_meta or [None] * len(arrays)
    for array, address, layout in zip(arrays, addresses, layouts, strict=True):
        gpu.copy(address, array.ctypes.data, array.nbytes)
        parameters += (
            descriptor(gpu, address, array.shape, layout) if layout else [c_void_p(address)]
        )
    parameters += [c_int32(number), c_void_p(), c_void_p()]  # It needs no scratch.
    module = gpu.create("cuModuleLoadData", kernel.asm["ptx"].encode())
    function = gpu.create("cuModuleGetFunction", module, kernel.name.encode())
    gpu.call("cuFuncSetAttribute", function, 8, kernel.metadata.shared)
    threads = 32 * kernel.metadata.num_warps
    shape = Launch((blocks, 1, 1), (threads, 1, 1), kernel.metadata.shared, gpu.stream)
    pointers = (c_void_p * len(parameters))(*map(ctypes.addressof, parameters))
    gpu.call("cuLaunchKernelEx", byref(shape), function, pointers, None)
    gpu.copy(arrays[-1].ctypes.data, addresses[-1], arrays[-1].nbytes)
    return arrays[-1]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float16)


def box(rows, columns):
    return f"tensordesc<fp16[{rows}, {columns}]>"


def boxed_product(tile=64, step=64, flips=False, warps=4):
    """Gives its error. No extent is whole tiles, and the depth goes twice round the stages."""
    types = [box(tile, step), box(tile, step) if flips else box(step, tile), box(tile, tile), "i32"]
    constants = {"tile": tile, "step": step, "flips": flips}
    kernel = compile_kernel(triton_kernels.boxed_product, types, constants, 90, num_warps=warps)
    assert all(word in kernel.asm["ptx"] for word in ("wgmma", "mbarrier", "cp.async.bulk.tensor"))
    rows, depth, columns = 2 * tile - 3, 7 * step - 8, 2 * tile - 8
    a, b = normal(rows, depth), normal(depth, columns)
    arrays = [a, b.T.copy() if flips else b, normal(rows, columns)]
    return error_of(launch(kernel, 4, arrays, depth), a.astype("f") @ b.astype("f"))


def plain_product(factors="fp16", architecture=90):
    sums = "i32" if factors == "i8" else "fp32"
    types, constants = [f"*{factors}", f"*{factors}", f"*{sums}", "i32"], {"tile": 64, "step": 64}
    kernel = compile_kernel(triton_kernels.plain_product, types, constants, architecture)
    assert ("wgmma" if architecture == 90 else "mma.sync") in kernel.asm["ptx"]
    dtype = {"fp16": np.float16, "fp32": np.float32, "i8": np.int8}[factors]
    a, b = ((normal(rows, 320) * 30).astype(dtype) for rows in (128, 64))
    c = launch(kernel, 2, [a, b, np.zeros((128, 64), "i" if factors == "i8" else "f")], 320)
    return error_of(c.astype("d"), a.astype("d") @ b.astype("d").T)


def attention():
    kernel = compile_kernel(triton_kernels.attention, [box(64, 64)] * 4 + ["i32"], {"tile": 64}, 90)
    q, k, v = normal(100, 64) / 4, normal(256, 64), normal(64, 256).T.copy()
    weights = np.exp2(q.astype("d") @ k.T)
    expected = weights / weights.sum(1, keepdims=True) @ v
    return error_of(launch(kernel, 2, [q, k, v, np.zeros_like(q)], 256), expected)


TRITON = {
    "boxes": boxed_product,
    "boxes with the depth last": functools.partial(boxed_product, flips=True),
    "a swizzle of 64 bytes, and two warpgroups": functools.partial(boxed_product, 128, 32, True, 8),
    "a swizzle of 32 bytes": functools.partial(boxed_product, step=16),
    "copies by threads": plain_product,
    "attention": attention,
    "mma in f16": functools.partial(plain_product, "fp16", 80),
    "mma in tf32": functools.partial(plain_product, "fp32", 80),
    "mma on bytes": functools.partial(plain_product, "i8", 80),
}


@pytest.mark.parametrize("name", TRITON)
def test_tritons_kernels_are_right(name):
    assert TRITON[name]() < 1e-3


# The kernel, a pattern and its replacement in the PTX, and what the simulator then says.
TRITON_FAULTS = {
    "no fence before products": ("attention", r"wgmma\.fence.*", "", "no fence"),
    "no fence before a store": ("boxes", r"fence\.proxy.*", "", "no fence after a thread's write"),
    "no fence after copies": ("copies by threads", r"fence\.proxy.*", "", "no fence after a"),
    "no wait for products": ("attention", r"wgmma\.wait_group.*", "", "products are in flight"),
    "too short a wait": ("boxes", r"(wait_group\S*) 1;", "$1 3;", "may still be reading"),
    "no wait for a box": ("boxes", r"mbarrier\.try_wait.*", "mov.pred complete, 1;", "in flight"),
    "no wait for a store": ("boxes", r"cp\.async\.bulk\.wait.*", "", "ends with copies in flight"),
    "the phase never changes": ("boxes", r"(try_wait.*\]),.*", "$1, 0;", "in flight|deadlock"),
    "an unknown instruction": ("boxes", r"selp\.b32", "selp.sat.b32", "is not simulated"),
}


@pytest.mark.parametrize("fault", TRITON_FAULTS)
def test_a_fault_in_tritons_ptx_is_caught(fault, monkeypatch, capfd):
    name, pattern, replacement, cause = TRITON_FAULTS[fault]
    monkeypatch.setenv("KERF_SIM_BUG", f"{pattern}=>{replacement}")
    with pytest.raises(RuntimeError, match="failed with status"):
        TRITON[name]()
    assert re.search(f"cuda-sim: .*({cause})", capfd.readouterr().err)


def test_a_wrong_swizzle_gives_a_wrong_result(monkeypatch, tmp_path):
    """The highest bits of each descriptor say 64 bytes, and not 128."""
    monkeypatch.setenv("KERF_SIM_BUG", rf"\b46116\d{{14}}=>{2 << 62 | 64 << 32 | 512 << 16}")
    assert boxed_product(flips=True) > 0.5
    path = write_model(tmp_path, MODELS["product"])
    result = kerf_command("verify", path, "--target", "cuda", "--arch", "sm_90a", status=1)
    assert re.search("differs|cuda-sim", result.stderr)


KERF_FAULTS = {
    "no fence before products": ("ring", r"wgmma\.fence.*", "", "no fence"),
    "no wait for products": ("ring", r"wgmma\.wait_group\S* 0;", "", "products are in flight"),
    "no wait for a stage": ("ring", r"mbarrier\.try_wait[^;]*", "mov.pred p, 1", "uninitialised"),
    "a wrong phase": ("ring", r"(try_wait[^\]]*\]),[^;]*", "$1, 0", "in flight|deadlock"),
    "no wait for copies": ("product", r"cp\.async\.wait_group.*", "", "in flight"),
    "no fence between blocks": ("product", r"membar\.gl;", "", "no fence"),
    "no wait for the kernel before": ("chain", r"griddepcontrol\.wait;", "", "before the kernel"),
    "a load that may move above that": (
        "chain",
        r"ld\.global\.v",
        "ld.global.nc.v",
        "as if it were constant",
    ),
}


@pytest.mark.parametrize("fault", KERF_FAULTS)
def test_a_fault_in_kerfs_ptx_is_caught(fault, tmp_path):
    name, pattern, replacement, cause = KERF_FAULTS[fault]
    path = write_model(tmp_path, (MODELS | HOPPER_MODELS)[name].replace("8448", "1000"))
    architecture = "sm_90a" if name in HOPPER_MODELS else "sm_90"
    command = ["verify", path, "--target", "cuda", "--arch", architecture]
    kerf_command(*command)
    result = kerf_command(*command, status=1, KERF_SIM_BUG=f"{pattern}=>{replacement}")
    assert re.search(cause, result.stderr)


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_nvidias_mathematical_functions(dtype, tmp_path):
    """They use tables, calls, carries and directed rounding, the more so for large arguments."""
    functions = {"Sin": np.sin, "Cos": np.cos, "Atan": np.arctan, "Tanh": np.tanh, "Log": np.log}
    functions |= {"Sqrt": np.sqrt, "Round": np.rint, "Asinh": np.arcsinh}
    outputs = ", ".join(f"{dtype}[N] {name}_y" for name in [*functions, "Mod", "Pow"])
    nodes = " ".join(f"{name}_y = {name}(x)" for name in functions)
    nodes += " Mod_y = Mod<fmod = 1>(x, Sqrt_y)  Pow_y = Pow(x, Sin_y)"
    path = write_model(tmp_path, f"({dtype}[N] x) => ({outputs}) {{ {nodes} }}")
    x = np.geomspace(1e-3, 1e12, 300).astype(dtype[0])
    *plain, rest, power = kerf.compile(path, target="cuda", arch="sm_80")(x)
    expected = [function(x.astype("d")) for function in functions.values()]
    expected += [np.fmod(x, np.sqrt(x)), x.astype("d") ** plain[0]]
    for got, wanted in zip([*plain, rest, power], expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=8 * np.finfo(x.dtype).eps)
