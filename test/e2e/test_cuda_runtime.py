"""A CUDA library's dealings with the driver, through its C API."""

import ctypes
import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import kerf
from gpu_driver import Gpu, Library, Tensor
from support import DIGITS, ROOT, kerf_command, write_model

pytestmark = pytest.mark.usefixtures("simulator")
TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


@pytest.fixture(scope="module")
def lookup(tmp_path_factory, simulator):
    folder = tmp_path_factory.mktemp("lookup")
    text = """(int64[N] words) => (float[N, 4] y) {
        [pick] rows = Gather(table, words)
        y = Add(rows, rows)
    }"""
    path = write_model(folder, text, {"table": TABLE})
    kerf_command(
        "compile", path, "--target", "cuda", "--arch", "sm_86,sm_90", "-o", folder / "m.so"
    )
    return folder / "m.so"


@pytest.fixture(scope="module")
def gpu(simulator):
    return Gpu()


def describe(array, address=None):
    return Tensor.at(address or array.ctypes.data, array.nbytes, array.dtype.name, array.shape)


def run(library, *words):
    words, y = np.array(words), np.empty((len(words), 4), np.float32)
    library.run([describe(words)], describe(y))
    np.testing.assert_array_equal(y, 2 * TABLE[words])


class OnDevice:
    def __init__(self, gpu, *words, offset=0):
        self.gpu, self.words, self.y = gpu, np.array(words), np.empty((len(words), 4), np.float32)
        self.input, self.output = (
            describe(x, gpu.allocate(x.nbytes + offset) + offset) for x in (self.words, self.y)
        )
        gpu.copy(self.input.data, self.words.ctypes.data, self.words.nbytes)

    def enqueue(self, library):
        library.enqueuer(self.gpu.stream, [self.input], self.output)()

    def check(self):
        self.gpu.copy(self.y.ctypes.data, self.output.data, self.y.nbytes)
        np.testing.assert_array_equal(self.y, 2 * TABLE[self.words])


def test_each_shape_is_captured_once(lookup, calls):
    with closing(Library(lookup)) as library:
        for words in [(1, 2, 3), (4,)]:
            run(library, *words)
        for name in ("cuLaunchKernelEx", "cuMemAlloc_v2", "cuGraphLaunch", "cuMemcpyAsync"):
            calls(name)
        for words in [(7, 8, 9), (5,), (0, 0, -1)]:
            run(library, *words)
        assert (calls("cuLaunchKernelEx"), calls("cuMemAlloc_v2")) == (0, 0)
        assert (calls("cuGraphLaunch"), calls("cuMemcpyAsync")) == (3, 6)


def test_more_shapes_than_graphs_are_kept(lookup, simulator):
    with closing(Library(lookup)) as library:
        held = []
        for count in [*range(300, 0, -1), 300]:
            run(library, *[count % 10] * count)
            held.append(simulator.kerfSimHeldCount())
        assert held[-1] == held[-40] > held[0]


@pytest.mark.parametrize("offset, copies", [(0, 0), (8, 4)])
def test_device_memory_is_used_in_place_if_aligned(lookup, gpu, calls, offset, copies):
    jobs = [OnDevice(gpu, *words, offset=offset) for words in [(1, 2), (3, 4)]]
    with closing(Library(lookup)) as library:
        calls("cuMemcpyAsync"), calls("cuGraphExecUpdate_v2")
        for job in jobs:
            job.enqueue(library)
        library.wait()
        assert calls("cuMemcpyAsync") == copies
        assert calls("cuGraphExecUpdate_v2") == (0 if copies else 1)
    for job in jobs:
        job.check()


def test_a_transform_of_symbolic_length_does_not_wait_for_data(calls, tmp_path):
    path = write_model(tmp_path, "(float[1, T, 2] x) => (float[] y) { y = DFT(x) }")
    model = kerf.compile(path, target="cuda")
    calls("cuGraphLaunch")
    y = model(np.ones((1, 5, 2), "f"))
    np.testing.assert_allclose(y[0], [[5, 5]] + [[0, 0]] * 4, atol=1e-5)
    assert calls("cuGraphLaunch") == 1


def test_a_run_joins_the_callers_capture(lookup, gpu):
    small, large = OnDevice(gpu, 1, 2), OnDevice(gpu, *range(10), *[0] * 999, offset=8)
    with closing(Library(lookup)) as library:
        run(library, 0, 0)
        gpu.call("cuStreamBeginCapture_v2", gpu.stream, 0)
        small.enqueue(library)
        with pytest.raises(RuntimeError, match="cannot grow"):
            large.enqueue(library)
        graph = ctypes.c_void_p()
        gpu.call("cuStreamEndCapture", gpu.stream, ctypes.byref(graph))
        executable = gpu.create("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong())
        gpu.call("cuGraphLaunch", executable, gpu.stream)
        small.check()


def test_a_bad_index_is_a_status_and_the_context_lives(lookup, gpu):
    with closing(Library(lookup)) as library:
        with pytest.raises(RuntimeError, match=r"status 5: node 'pick': index -11 .* extent 10"):
            run(library, 3, -11)
        OnDevice(gpu, 1 << 40).enqueue(library)
        with pytest.raises(RuntimeError, match=f"index {1 << 40}"):
            library.wait()
        run(library, 3, -10)


def test_any_driver_call_may_fail_and_nothing_leaks(lookup, simulator):
    held, messages = simulator.kerfSimHeldCount(), set()
    for count in itertools.count(1):
        simulator.kerfSimFailCall(ctypes.c_long(count))
        try:
            with closing(Library(lookup)) as library:
                for words in [(1, 2), (3,) * 500, (4, 5)]:
                    try:
                        run(library, *words)
                    except RuntimeError:
                        run(library, *words)
                        raise
        except RuntimeError as error:
            messages.add(str(error).split()[2])
            assert str(error).startswith("status 6")
        else:
            break
        finally:
            simulator.kerfSimFailCall(ctypes.c_long(0))
            assert simulator.kerfSimHeldCount() == held
    assert {"cuInit", "cuModuleLoadData", "cuGraphLaunch", "cuEventSynchronize"} <= messages


def test_threads_share_a_model(lookup):
    model = kerf.load(lookup)
    batches = [np.arange(count) % 10 for count in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        for words, y in zip(batches, pool.map(model, batches), strict=True):
            np.testing.assert_array_equal(y, 2 * TABLE[words])


@pytest.mark.parametrize(
    "compiled_for, device, image",
    [
        ("sm_80,sm_86,sm_90", "sm_80", "sm_80"),
        ("sm_80,sm_86,sm_90", "sm_86", "sm_86"),
        ("sm_80,sm_86,sm_90", "sm_89", "sm_86"),
        ("sm_80,sm_86,sm_90", "sm_90", "sm_90"),
        ("sm_80,sm_86,sm_90", "sm_120", "compute_80"),
        ("sm_90,sm_100", "sm_103", "sm_100"),
        ("sm_90,sm_90a", "sm_100", "compute_90"),
    ],
)
def test_a_device_takes_the_latest_cubin_of_its_family_or_else_the_ptx(
    compiled_for, device, image, tmp_path
):
    report, options = tmp_path / "report.jsonl", ["--target", "cuda", "--arch", compiled_for]
    kerf_command(
        "verify", "op:Relu(x: [8])", *options, KERF_SIM_ARCH=device, KERF_SIM_REPORT=report
    )
    assert json.loads(report.read_text())["image"] == image


@pytest.mark.parametrize(
    "environment, cause",
    [
        ({"KERF_SIM_ARCH": "none"}, "finds no CUDA device"),
        ({"KERF_SIM_ARCH": "sm_80"}, "needs sm_86 or later, but Kerf simulator is sm_80"),
        ({"KERF_SIM_MEMORY": 100}, "out of memory: cannot allocate 192 bytes of weights"),
        ({"KERF_SIM_MEMORY": 1000}, "bytes of working memory"),
    ],
)
def test_an_unfit_device_is_named(lookup, environment, cause):
    assert cause in kerf_command("bench", lookup, status=1, **environment).stderr


@pytest.mark.parametrize("compiled_for, image", [("sm_90a", "90"), ("sm_86,sm_90", "86")])
def test_a_cubin_that_does_not_load_falls_back_to_the_ptx(compiled_for, image, tmp_path):
    report, options = tmp_path / "report.jsonl", ["--target", "cuda", "--arch", compiled_for]
    kerf_command("verify", "op:Relu(x: [8])", *options, KERF_SIM_PTX=1, KERF_SIM_REPORT=report)
    assert json.loads(report.read_text())["image"] == f"compute_{image}"


def test_the_error_says_when_a_fault_has_killed_the_context(lookup):
    error = kerf_command("bench", lookup, status=1, KERF_SIM_BUG=r"output\(=>input(").stderr
    assert "has killed the GPU's context" in error and "restart the process" in error
    assert "killed" not in kerf_command("bench", lookup, status=1, KERF_SIM_MEMORY=100).stderr


def test_no_driver(lookup, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("The first that is found cannot be loaded.")
    for command in (["bench", lookup], ["tune", DIGITS, "--target", "cuda"]):
        result = kerf_command(*command, status=1, LD_LIBRARY_PATH=tmp_path)
        assert "needs the NVIDIA driver" in result.stderr


def test_compiling_needs_no_device(tmp_path):
    path = write_model(tmp_path, "(float[N] x) => (float[N] y) { y = Relu(x) }")
    kerf_command("compile", path, "--target", "cuda", "-o", tmp_path / "m.so", KERF_SIM_ARCH="none")
    assert "sm_80, sm_90, sm_100, sm_120" in kerf_command("inspect", tmp_path / "m.so").stdout


def test_without_nvrtc_only_cuda_is_lacking(tmp_path):
    command, absent = ["compile", DIGITS, "-o", tmp_path / "m.so"], tmp_path / "absent.so"
    result = kerf_command(*command, "--target", "cuda", status=1, KERF_NVRTC=absent)
    assert "needs NVRTC" in result.stderr and not list(tmp_path.glob("m.*"))
    kerf_command(*command, KERF_NVRTC=absent)


@pytest.mark.parametrize("caller", ["the command", "Python"])
def test_nvrtc_is_found_in_site_packages(caller, tmp_path):
    """PyTorch has brought it there. This machine's others are hidden."""
    source = r"""
        #include <dlfcn.h>
        #include <string.h>
        void *dlopen(const char *file, int mode) {
          if (file && strstr(file, "libnvrtc.so") && !strstr(file, "site-packages")) return 0;
          return ((void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen"))(file, mode);
        }"""
    hider = tmp_path / "hider.so"
    command = ["clang-22", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", hider]
    subprocess.run(command, input=source, text=True, check=True)
    arguments = ["compile", "op:Relu(x: [8])", "--target", "cuda", "-o", tmp_path / "m.so"]
    hidden = {"LD_PRELOAD": str(hider), "PATH": str(tmp_path)}
    if caller == "Python":
        environment = os.environ | hidden | {"PYTHONPATH": str(ROOT / "build/python")}
        subprocess.run([sys.executable, "-m", "kerf", *arguments], env=environment, check=True)
    else:
        assert "site-packages" in kerf_command(*arguments, status=1, **hidden).stderr
        kerf_command(*arguments, **hidden | {"PATH": os.path.dirname(sys.executable)})


def test_profile_times_each_kernel():
    assert "conv 3x3" in kerf_command("profile", DIGITS, "--target", "cuda", "--time", "1ms").stdout
