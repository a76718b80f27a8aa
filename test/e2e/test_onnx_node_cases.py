"""ONNX's own examples of each operator that Kerf has: the answer is right, or a known refusal."""

import re

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import kerf
from kerf._native import operators
from support import reference

SUPPORTED_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 11, 12, 13}
# The inputs that carry shapes or axes, which Kerf must know when it compiles.
SHAPE_INPUTS = {
    "ConstantOfShape": [0],
    "Dropout": [2],
    "Expand": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "Unsqueeze": [1],
    **{name: [1] for name in operators() if name.startswith("Reduce")},
}
REFUSALS = {
    r"test_training_dropout": "training mode",
    r"test_batchnorm_.*training_mode": "only inference",
    r"test_maxpool_with_argmax": "optional output",
    r"test_not_": "opset 1;",
}
# This example counts the overhang of ceil_mode as padding. PyTorch and ONNX Runtime do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def is_in_scope(case):
    graph = case.model.graph
    return (
        len(graph.node) == 1
        and graph.node[0].op_type in operators()
        and all(
            v.type.tensor_type.elem_type in SUPPORTED_TYPES for v in (*graph.input, *graph.output)
        )
    )


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


with np.errstate(all="ignore"):
    CASES = {case.name: case for case in collect_testcases(None) if is_in_scope(case)}


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    case = CASES[name]
    node, path = case.model.graph.node[0], tmp_path / "case.onnx"
    onnx.save(case.model, path)
    [(given, expected)] = case.data_sets
    inputs = {v.name: as_array(x) for v, x in zip(case.model.graph.input, given, strict=True)}
    shapes = [key for i, key in enumerate(node.input) if i in SHAPE_INPUTS.get(node.op_type, [])]
    constants = {key: inputs.pop(key) for key in shapes if key}

    for pattern, reason in REFUSALS.items():
        if re.match(pattern, name):
            with pytest.raises(kerf.Error, match=reason):
                kerf.compile(path, const=constants)
            return
    if name == DISPUTED:
        expected = reference(path)(inputs)
    outputs = kerf.compile(path, const=constants).run(inputs)
    for got, wanted in zip(outputs.values(), map(as_array, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=case.rtol, atol=1e-6)
        else:
            np.testing.assert_array_equal(got, wanted)
