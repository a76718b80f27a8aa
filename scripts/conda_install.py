"""Installs packages of conda-forge into a folder, on a machine that has no conda.

Usage: conda_install.py FOLDER PACKAGE...
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def install(folder: Path, packages: list[str]) -> None:
    # Beside the folder, so that files are linked into it and not copied.
    with tempfile.TemporaryDirectory(dir=folder.parent) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, folder, cache_dir=Path(downloads, "packages"), show_progress=False
        )


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
