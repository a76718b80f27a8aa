"""Tensors on the GPU, from Python. PyTorch cannot use the simulator, so a small array of our own
stands in for its tensors. bench/gpu/gpu_python.py has the checks that need a GPU."""

import ctypes
import warnings
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import kerf
from gpu_driver import Gpu
from kerf._torch import devices, graph
from support import write_model

pytestmark = pytest.mark.usefixtures("simulator")
LAYER = "(float[N, 8] x, float[N, 8] z) => (float[N, 8] y) { s = Add(x, z)  y = Relu(s) }"
X = np.arange(-8, 16, dtype=np.float32).reshape(3, 8)


class Managed(ctypes.Structure):
    """DLPack's DLManagedTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("offset", c_uint64),
        ("context", c_void_p),
        ("deleter", c_void_p),
    )


def python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", ctypes.py_object, *[c_void_p] * 3)
open_capsule = python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, ctypes.c_char_p)
CAPSULE_NAME = ctypes.create_string_buffer(b"dltensor")


class Lent:
    """A copy of `array` on the GPU. It notes the streams that it is asked for."""

    def __init__(self, gpu, array, strides=None):
        address = gpu.allocate(array.nbytes)
        gpu.copy(address, array.ctypes.data, array.nbytes)
        extents = c_int64 * array.ndim
        kind = ({"f": 2, "i": 0}[array.dtype.kind], 8 * array.itemsize, 1)
        layout = (extents(*array.shape), strides and extents(*strides))
        self.tensor, self.streams = Managed(address, (2, 0), array.ndim, *kind, *layout), []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return new_capsule(ctypes.addressof(self.tensor), ctypes.addressof(CAPSULE_NAME), None)


def fetch(gpu, value):
    capsule = value.__dlpack__()
    tensor = Managed.from_address(open_capsule(capsule, b"dltensor"))
    assert tuple(tensor.device) == value.__dlpack_device__() == (2, 0)
    array = np.empty(tensor.shape[: tensor.rank], f"{'iuf'[tensor.code]}{tensor.bits // 8}")
    gpu.copy(array.ctypes.data, tensor.data + tensor.offset, array.nbytes)
    return array


@pytest.fixture(scope="module")
def gpu(simulator):
    return Gpu()


@pytest.fixture(scope="module")
def layer(simulator, tmp_path_factory):
    return kerf.compile(write_model(tmp_path_factory.mktemp("layer"), LAYER), target="cuda")


def test_tensors_pass_with_no_copy_on_the_callers_stream(gpu, layer, calls):
    x, stream = Lent(gpu, X), gpu.stream.value
    layer(x, x)
    calls("cuMemcpyAsync"), calls("cuEventSynchronize"), calls("cuStreamSynchronize")
    y = layer(x, x, stream=stream)
    again = layer.run({"x": y, "z": x}, stream=stream)["y"]
    assert calls("cuMemcpyAsync") == calls("cuEventSynchronize") == 0
    assert calls("cuStreamSynchronize") == 0
    assert x.streams == [1, 1, stream, stream, stream]
    assert isinstance(again, kerf.DeviceArray) and again.shape == (3, 8)
    np.testing.assert_array_equal(fetch(gpu, again), 3 * X.clip(0))


def test_the_stream_is_really_the_one_that_is_named(gpu, layer):
    with pytest.raises(kerf.Error, match=r"cuStreamIsCapturing|cuStreamWaitEvent|cuGraphLaunch"):
        layer(*[Lent(gpu, X)] * 2, stream=12345)


def test_an_input_on_the_host_may_join_them(gpu, layer):
    np.testing.assert_array_equal(fetch(gpu, layer(X, Lent(gpu, X))), 2 * X.clip(0))


def test_what_the_library_cannot_take_is_named(gpu, layer):
    with pytest.raises(kerf.Error, match=r"'z' is float64\[3, 8\], but must be float32\[N, 8\]"):
        layer(X, Lent(gpu, X.astype("d")))
    with pytest.raises(kerf.Error, match="'z' is on the GPU, so must be contiguous"):
        layer(X, Lent(gpu, X, strides=(1, 3)))


def test_a_bad_index_is_reported_by_its_own_call(gpu, tmp_path):
    text = "(int64[N] words) => (float[N, 4] y) { y = Gather(table, words) }"
    model = kerf.compile(write_model(tmp_path, text, {"table": (10, 4)}), target="cuda")
    with pytest.raises(kerf.Error, match="index 10"):
        model(Lent(gpu, np.array([1, 10])), stream=gpu.stream.value)


def test_an_output_whose_size_depends_on_data(gpu, tmp_path):
    text = "(float[N, 8] x) => (int64[2, ?] y) { y = NonZero(x) }"
    model = kerf.compile(write_model(tmp_path, text), target="cuda")
    np.testing.assert_array_equal(fetch(gpu, model(Lent(gpu, X))), np.nonzero(X))


def test_a_session_takes_them_too(gpu, tmp_path):
    text = """(float[3, 8] x, float[3, 8] before) => (float[3, 8] y, float[3, 8] after) {
        after = Add(before, x)  y = Neg(after)
    }"""
    model = kerf.compile(write_model(tmp_path, text), target="cuda", state={"after": "before"})
    session, x = model.session(), Lent(gpu, X)
    session(x)
    np.testing.assert_array_equal(fetch(gpu, session(x)), -2 * X)


class Block(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 16, 3, device=device)
        self.norm = torch.nn.LayerNorm(16, device=device)

    def forward(self, x):
        heads = self.norm(self.conv(x).relu().permute(0, 2, 3, 1))
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads) * 2


@pytest.mark.usefixtures("own_torch_cache")
def test_torch_compile_builds_one_cuda_library_for_cuda_tensors(monkeypatch):
    """Tensors with no memory need no GPU. They are traced and compiled, but cannot run."""
    built = []
    monkeypatch.setattr(graph.Runner, "run", lambda self, *_: built.append(self.model) or 1 / 0)
    with FakeTensorMode(), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("error", graph.FallbackWarning)
        compiled = torch.compile(Block("cuda:0"), backend="kerf", fullgraph=True)
        with pytest.raises(ZeroDivisionError):
            compiled(torch.empty(2, 3, 9, 9, device="cuda:0"))
    [model] = built
    assert model.description["target"]["kind"] == "cuda"
    assert sum("attention" in kernel["label"] for kernel in model.description["kernels"]) == 1


@pytest.mark.usefixtures("own_torch_cache")
def test_torch_compile_runs_such_a_library_on_the_stream(gpu, monkeypatch, calls):
    """The host's memory stands in for the GPU's, which a library takes just the same."""
    monkeypatch.setattr(devices, "GPU", devices.CPU)
    monkeypatch.setattr(devices, "stream_of", lambda _: gpu.stream.value)
    module, x = Block("cpu"), torch.randn(2, 3, 9, 9)
    calls("cuGraphLaunch")
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(module, backend="kerf")(x), module(x))
    assert calls("cuGraphLaunch") == 1
