import ctypes

import pytest

from support import ROOT


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    """No test reads or writes the user's tuning database."""
    monkeypatch.setenv("KERF_DB", str(tmp_path / "default.db"))


@pytest.fixture(scope="module")
def simulator():
    """Stands in for the CUDA driver, in this process and in those that it starts."""
    folder = ROOT / "build/cuda-sim"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")
        yield ctypes.CDLL(folder / "libcuda.so.1")
