"""Optional rivals, with their default options. Each raises ImportError if its package is missing.

pip install iree-base-compiler iree-base-runtime
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from engines import Engine
from models import Model


def inductor(model: Model, threads: int) -> Engine:
    import torch

    torch.set_num_threads(threads)
    assert model.module
    compiled = torch.compile(model.module(), options={"freezing": True})
    [image] = map(torch.from_numpy, model.inputs().values())

    def run() -> list[object]:
        with torch.no_grad():
            return [compiled(image).numpy()]

    return run


def iree(model: Model, threads: int) -> Engine:
    from iree import compiler, runtime

    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "model.mlir"
        importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx"]
        subprocess.run([*importer, model.path(), "-o", text], check=True)
        options = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3"]
        code = compiler.compile_file(str(text), target_backends=["llvm-cpu"], extra_args=options)
    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    main = runtime.load_vm_flatbuffer(code, driver="local-task").main_graph
    inputs = model.inputs().values()
    return lambda: [main(*inputs).to_host()]


COMPILERS: dict[str, Callable[[Model, int], Engine]] = {
    "Inductor": inductor,
    "IREE": iree,
}
