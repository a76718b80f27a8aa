import ctypes

import pytest

import nodes
from support import CACHE, ROOT


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    """No test reads or writes the user's tuning database."""
    monkeypatch.setenv("KERF_DB", str(tmp_path / "default.db"))


@pytest.fixture(autouse=True)
def own_random_numbers():
    nodes.reseed()


@pytest.fixture(scope="module")
def simulator():
    """Stands in for the CUDA driver, in this process and in those that it starts."""
    folder = ROOT / "build/cuda-sim"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")
        yield ctypes.CDLL(folder / "libcuda.so.1")


@pytest.fixture(autouse=True)
def own_context(request):
    """A fault in one test does not fail the next."""
    if "simulator" in request.fixturenames:
        request.getfixturevalue("simulator").kerfSimForgetFault()


@pytest.fixture(params=["cpu", "cuda"])
def target(request, simulator):
    return request.param


@pytest.fixture
def calls(simulator):
    """How often a driver function has been called since the last time of asking."""
    earlier = {}

    def since(name):
        count = simulator.kerfSimCallCount(name.encode())
        before, earlier[name] = earlier.get(name, 0), count
        return count - before

    return since


@pytest.fixture(params=["source", "ptx"])
def either_form(request, monkeypatch):
    """The simulator runs the kernels' source, and then their PTX."""
    monkeypatch.setenv("KERF_SIM_PTX", "1" * (request.param == "ptx"))


@pytest.fixture
def own_torch_cache(tmp_path, monkeypatch):
    """`torch.compile` starts from nothing. Gives the folder of its libraries."""
    import torch

    from kerf import torch_backend

    own = tmp_path / "cache/kerf"
    own.mkdir(parents=True)
    (own / "cuda").symlink_to(CACHE / "cuda")  # NVRTC, on a machine without the CUDA Toolkit.
    monkeypatch.setenv("XDG_CACHE_HOME", str(own.parent))
    torch.compiler.reset()
    return torch_backend.cache_folder()
