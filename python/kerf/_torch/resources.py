"""How training shares threads and memory with PyTorch, and the machine with other ranks."""

import ctypes
import os
import threading
import weakref
from functools import cache

import torch

from kerf import _runtime

# glibc's names for `mallopt`, and the largest block that it takes from its heap.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _LARGEST_BLOCK = -1, -3, 32 << 20
_MAX_OPTION = 2**31 - 1

_kept_bytes = 0


def default_threads() -> int:
    """PyTorch's, but no more than this process's share if `torchrun` has started several."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    share = max((os.cpu_count() or 1) // ranks, 1)
    return int(torch.get_num_threads() if ranks == 1 else min(torch.get_num_threads(), share))


@cache
def openmp() -> "_runtime.OpenMp | None":
    """PyTorch's threads, which spin for milliseconds after each of its operators.

    In a training step those alternate with libraries, whose own threads would find the cores taken.
    """
    if not torch.backends.openmp.is_available():
        return None
    pytorch = ctypes.CDLL(torch._C.__file__)
    functions = (pytorch.GOMP_parallel, pytorch.omp_get_thread_num)
    return _runtime.OpenMp(*(ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions))


class SharedMemory(threading.local):
    def __init__(self) -> None:
        self.workspace = _runtime.Workspace()


_shared: weakref.WeakSet[SharedMemory] = weakref.WeakSet()


def shared_memory() -> SharedMemory:
    """It is freed with the last library that uses it."""
    _shared.add(memory := next(iter(_shared), None) or SharedMemory())
    return memory


def keep_freed_memory(size: int) -> None:
    """Has `malloc` keep `size` more bytes that are free, unless the user has set that limit.

    A step frees all its activations and gradients. Given back to the system, they would cost the
    next step a page fault for each 4 KiB, which can take longer than its kernels.
    """
    global _kept_bytes
    if any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ):
        return
    _kept_bytes += size
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_BLOCK)
    libc.mallopt(_TRIM_THRESHOLD, min(_kept_bytes + 2 * _LARGEST_BLOCK, _MAX_OPTION))
