"""ONNX's own node tests, through `kerf.backend`: those of the default domain, on tensors of the
types that Kerf has. Each passes, or is listed in onnx_exceptions.txt with why not.

CUDA takes a slice of them in the simulator, and all with KERF_SLOW=1.
"""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

import kerf
import operator_table
from support import ROOT

KNOWN_TYPES = {*range(1, 8), *range(9, 14), *range(16, 27)}
EXCEPTIONS = dict(
    line.split(maxsplit=1)
    for line in Path(__file__).with_name("onnx_exceptions.txt").read_text().splitlines()
    if not line.startswith("#")
)
CUDA_EXCEPTIONS = EXCEPTIONS | dict.fromkeys(
    ["test_attention_4d_fp16", "test_attention_4d_causal_fp16"],
    "rounding: the expected values are 1.4 units in the last place from float64's, and Kerf's 0.9",
)


def is_in_scope(case):
    graph = case.model.graph
    return all(node.domain in ("", "ai.onnx") for node in graph.node) and all(
        value.type.tensor_type.elem_type in KNOWN_TYPES for value in (*graph.input, *graph.output)
    )


with np.errstate(all="ignore"):
    CASES = {case.name: case for case in collect_testcases(None) if is_in_scope(case)}


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def assert_agree(outputs, expected, case):
    """With the tolerances of ONNX's runner."""
    for got, wanted in zip(outputs, map(as_array, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.name == "bfloat16":
            np.testing.assert_allclose(got.astype("f"), wanted.astype("f"), 2**-6, case.atol)
        elif wanted.dtype.type.__module__ == "ml_dtypes":
            np.testing.assert_array_equal(got.astype("f"), wanted.astype("f"))
        elif wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, case.rtol, case.atol)
        else:
            np.testing.assert_array_equal(got, wanted)


def by_onnx_runtime(model, inputs):
    feed = {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def check(name, device):
    case = CASES[name]
    exception = (EXCEPTIONS if device == "CPU" else CUDA_EXCEPTIONS).get(name, "")
    inputs, expected = case.data_sets[0]
    if exception and not exception.startswith(("rounding:", "disputed:", "random:")):
        with pytest.raises(kerf.Error, match=re.escape(exception)):
            kerf.backend.run_model(case.model, inputs, device)
        return
    outputs = kerf.backend.run_model(case.model, inputs, device)
    if not exception:
        return assert_agree(outputs, expected, case)
    if exception.startswith("random:"):
        for got, wanted in zip(outputs, map(as_array, expected), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        return
    if device == "CPU":
        with pytest.raises(AssertionError):
            assert_agree(outputs, expected, case)
    if exception.startswith("disputed:"):
        expected = by_onnx_runtime(case.model, inputs)
    # A few units in the last place of the largest result.
    for got, wanted in zip(outputs, map(as_array, expected), strict=True):
        share = 2**-9 if wanted.dtype == np.float16 else 2**-20
        np.testing.assert_allclose(got, wanted, rtol=0, atol=share * np.abs(wanted).max())


@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(name):
    check(name, "CPU")


@pytest.mark.parametrize("name", list(CASES)[:: 1 if os.environ.get("KERF_SLOW") else 29])
def test_in_the_simulator(name, simulator):
    check(name, "CUDA")


def test_the_list_and_the_docs_are_current():
    assert EXCEPTIONS.keys() <= CASES.keys() and len(EXCEPTIONS) <= 0.05 * len(CASES)
    page = (ROOT / "docs/operators.md").read_text()
    assert f"{len(CASES) - len(EXCEPTIONS):,} of the {len(CASES):,}" in page
    assert operator_table.markdown() in page, "run test/e2e/operator_table.py"
