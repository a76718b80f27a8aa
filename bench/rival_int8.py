"""A model in int8, as each rival's own quantiser makes it from samples."""

import os
from pathlib import Path

from models import Tensors


def for_onnx_runtime(path: Path, samples: list[Tensors], output: Path, has_attention: bool) -> Path:
    """As its manual advises: dynamic for transformers, and calibrated for the rest."""
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        rest = iter(samples)

        def get_next(self) -> Tensors | None:
            return next(self.rest, None)

    model = onnx.load(path)
    del model.graph.value_info[:]  # The quantiser transposes weights, and then trips on these.
    if has_attention:
        quantization.quantize_dynamic(model, output, ["MatMul"], per_channel=True)
    else:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            model, output, Reader(), per_channel=True, activation_type=unsigned
        )
    return output


def for_open_vino(path: Path, samples: list[Tensors], output: Path, has_attention: bool) -> Path:
    os.environ["NNCF_CI"] = "1"  # Keeps it from reporting.
    import nncf
    import openvino

    model = openvino.Core().read_model(path)
    model.reshape({name: list(value.shape) for name, value in samples[0].items()})
    kind = nncf.ModelType.TRANSFORMER if has_attention else None
    quantized = nncf.quantize(
        model, nncf.Dataset(samples), model_type=kind, subset_size=len(samples)
    )
    openvino.save_model(quantized, output, compress_to_fp16=False)
    return output
