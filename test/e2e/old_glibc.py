"""A machine with glibc 2.28, made of the files that scripts/setup.sh installs."""

import platform
import shutil
from pathlib import Path

from support import CACHE

HOST = platform.machine()


def sysroot(arch: str) -> Path:
    return CACHE / f"glibc-2.28/{arch}-conda-linux-gnu/sysroot"


def on_old_glibc(*folders: Path, arch: str = HOST) -> list[str]:
    """What to put before a command. It sees a shell, glibc, libgcc_s and `folders`, and no other
    files. Another architecture is emulated, and sees this machine's files too."""
    if arch != HOST:
        return [f"qemu-{arch}", "-L", str(sysroot(arch))]
    command = [
        shutil.which("bwrap"),
        "--dev",
        "/dev",
        "--tmpfs",
        "/tmp",
        "--setenv",
        "HOME",
        "/tmp",
    ]
    command += ["--bind", "/proc", "/proc", "--ro-bind", "/sys", "/sys", "--unsetenv", "TMPDIR"]
    command += ["--ro-bind", sysroot(arch) / "lib64", "/lib64", "--symlink", "lib64", "/lib"]
    command += ["--ro-bind", CACHE / "glibc-2.28/lib/libgcc_s.so.1", "/usr/lib64/libgcc_s.so.1"]
    command += ["--ro-bind", shutil.which("busybox"), "/bin/sh"]
    for folder in folders:
        command += ["--bind", folder, folder]
    return list(map(str, command))


def linking_for_old_glibc(arch: str) -> list[str]:
    """Clang's flags for a C program. The compiler's start files are this machine's."""
    flags = [f"--target={arch}-linux-gnu", f"--sysroot={sysroot(arch)}", "--gcc-toolchain=/usr"]
    return [*flags, "-fuse-ld=lld", "-static-libgcc", "--unwindlib=none"]
