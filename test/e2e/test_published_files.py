"""ONNX files as their makers publish them. The first run downloads them."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import kerf
import speak
from models import tokens
from nodes import reals
from precision_support import l2_error
from support import assert_close, reference

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def errors_between_cuts(path, inputs, cuts_of, folder):
    """Each value that `cuts_of` names for a node is an output, and its readers get ONNX Runtime's.

    Some values must be equal to the last bit, or all that follows them differs.
    """
    model, cut = onnx.load(path), folder / "cut.onnx"
    names = list(dict.fromkeys(name for node in model.graph.node for name in cuts_of(node)))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, cut)
    wanted = reference(cut)(inputs)
    given = {f"{name}.given": x for name, x in zip(names, wanted[-len(names) :], strict=True)}
    for node in model.graph.node:
        node.input[:] = [f"{name}.given" if name in names else name for name in node.input]
    for name, x in given.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, x.shape))
    onnx.save(model, cut)
    got = kerf.compile(cut).run(inputs | given).values()
    return [l2_error(a, b) for a, b in zip(got, wanted, strict=True)]


def before_rounding(node):
    return node.input[:1] if node.op_type.startswith("DynamicQuantize") else []


def test_a_quantised_minilm(tmp_path):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    inputs = tokens(3, 40)
    assert max(errors_between_cuts(path, inputs, before_rounding, tmp_path)) < 1e-5
    assert_close(kerf.compile(path).run(inputs).values(), reference(path)(inputs), tolerance=0.1)


def test_piper():
    path = hf_hub_download(speak.VOICES, speak.VOICE)
    model = kerf.compile(path)

    def inputs(noise):
        scales = np.array([noise, 1, noise], np.float32)
        return {"input": np.arange(14, 54)[None], "input_lengths": np.array([40]), "scales": scales}

    assert_close(model.run(inputs(0)).values(), reference(path)(inputs(0)), tolerance=2e-3)
    runs = []
    for _ in range(2):
        model.seed(7)
        runs += [model.run(inputs(0.6))["output"].tobytes() for _ in range(2)]
    assert runs[:2] == runs[2:] and runs[0] != runs[1]


@pytest.mark.parametrize("name", ["model", "model_quantized"])
def test_kokoro(tmp_path, name):
    """It takes the phase of bins that hold only rounding noise, so it is cut after its STFT."""
    inputs = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": reals(1, 256, scale=0.1),
        "speed": np.ones(1, np.float32),
    }

    def cuts_of(node):
        return node.output if node.op_type == "STFT" else before_rounding(node)

    path = hf_hub_download(KOKORO, f"onnx/{name}.onnx")
    waveform, *others = errors_between_cuts(path, inputs, cuts_of, tmp_path)
    # The spectrum's signal is the sine of a long sum, which magnifies that sum's rounding.
    assert waveform < 1e-4 and max(others) < 5e-3
