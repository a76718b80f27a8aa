"""Each model of examples/tutorials, by each way in that can take it, against PyTorch.

KERF_SLOW=1 adds the second exporter of the large ones, and runs them in the simulator.
"""

import functools
import itertools
import json

import numpy as np
import onnx
import pytest
import torch

import kerf
import networks_large
from support import kerf_command, slow
from tutorials import EXAMPLE_SIZES, TUTORIALS, Detector


def cases():
    for name, tutorial in TUTORIALS.items():
        for exporter in tutorial.exporters:
            # The newer exporter takes up to a minute over a large model.
            is_slow = tutorial.is_large and exporter == "dynamo" and "channels_last" not in name
            yield pytest.param(name, exporter, "cpu", marks=[slow] * is_slow)
        yield pytest.param(name, "torchscript", "cuda", marks=[slow] * tutorial.is_large)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    return functools.lru_cache(1)(lambda name, how: TUTORIALS[name].export(folder / "m.onnx", how))


@pytest.mark.parametrize("name, exporter, target", list(cases()))
def test_matches(exported, name, exporter, target, simulator):
    tutorial, path = TUTORIALS[name], exported(name, exporter)
    sizes = tutorial.all_sizes()[: 1 if target == "cuda" and tutorial.is_large else None]
    model = kerf.compile(path, target=target)
    assert max(tutorial.errors(path, model, sizes)) <= tutorial.tolerance
    if "int8" in name and tutorial.is_large:
        assert model.description["memory"]["weight_bytes"] < 1.1 * path.stat().st_size


def pytorch_cases():
    for name, tutorial in TUTORIALS.items():
        for route, target in itertools.product(["module", "file"], ["cpu", "cuda"]):
            is_slow = tutorial.is_large and (route, target) != ("file", "cpu")
            if tutorial.is_capturable():
                yield pytest.param(name, route, target, marks=[slow] * is_slow)


@pytest.mark.parametrize("name, route, target", list(pytorch_cases()))
def test_matches_without_onnx(exported, name, route, target, simulator, tmp_path):
    tutorial = TUTORIALS[name]
    model = tutorial.compile(route, tmp_path, target=target)
    sizes = tutorial.all_sizes()[: 1 if target == "cuda" and tutorial.is_large else None]
    if route == "file" and tutorial.has_fixed_length:
        sizes = [these | {"T": EXAMPLE_SIZES["T"]} for these in sizes]
    assert max(tutorial.errors(None, model, sizes)) <= tutorial.tolerance
    if (route, target) == ("file", "cpu"):
        by_onnx = kerf_command("inspect", exported(name, "torchscript"), "--json")
        assert len(model.description["kernels"]) <= len(json.loads(by_onnx.stdout)["kernels"])


def test_a_detector_may_find_nothing(tmp_path):
    """The graph is traced on an image that has detections; then its threshold is raised."""
    tutorial = Detector(
        lambda: networks_large.small_maskrcnn(box_score_thresh=0.0625), "pixels[3,64,64]"
    )
    model = onnx.load(tutorial.export(tmp_path / "m.onnx", "torchscript"))
    image = torch.rand(3, 64, 64).numpy()
    assert len(kerf.backend.run_model(model, [image])[0]) > 0
    limits = {node.input[1] for node in model.graph.node if node.op_type == "Greater"}
    for node in model.graph.node:
        is_limit = node.op_type == "Constant" and node.output[0] in limits
        if is_limit and node.attribute[0].t.raw_data == np.float32(0.0625).tobytes():
            node.attribute[0].t.raw_data = np.float32(2).tobytes()
    outputs = kerf.backend.run_model(model, [image])
    assert [y.shape for y in outputs] == [(0, 4), (0,), (0,), (0, 1, 64, 64)]
