"""Each engine as a function of no arguments, which runs a model and returns its outputs."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import kerf
from models import Tensors

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Keeps it from reporting.

Engine = Callable[[], Sequence[Any]]


def of_kerf(model: kerf.Model, inputs: Tensors) -> Engine:
    return lambda: [*model.run(inputs).values()]


def onnx_runtime(path: Path, inputs: Tensors, threads: int, is_exact: bool = False) -> Engine:
    """Unless it is exact, its int8 sums saturate on CPUs without VNNI, for speed."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def open_vino(path: Path, inputs: Tensors, threads: int, precision: str = "f32") -> Engine:
    import openvino

    core = openvino.Core()
    config = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # Or it may use fewer threads than it is given.
        "ENABLE_CPU_PINNING": False,  # Or it would pin this thread, which the others share.
    }
    model = core.read_model(path)
    model.reshape({name: list(value.shape) for name, value in inputs.items()})
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(inputs).to_tuple()


def open_vino_has_bf16() -> bool:
    import openvino

    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
