"""The listings of docs/architecture.md are what the compiler prints."""

import re

import numpy as np
import pytest

from listings import missing_part
from support import ROOT, kerf_command, write_model

PAGE = (ROOT / "docs/architecture.md").read_text()
LISTINGS = dict(re.findall(r"```\w+\n// --emit (\S+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(scope="module")
def emit(tmp_path_factory):
    [text] = re.findall(r"```onnx\n(.*?)```", PAGE, re.DOTALL)
    weights = {"w": (32, 32, 3, 3), "scale": (32,), "bias": (32,), "mean": (32,)}
    weights["variance"] = np.linspace(1, 2, 32, dtype="f")
    path = write_model(tmp_path_factory.mktemp("page"), text, weights)
    [flags] = re.findall(r"kerf compile model.onnx (.*) --emit STAGE", PAGE)
    return lambda stage, **options: kerf_command(
        "compile", path, *flags.split(), "--emit", stage, "-o", "-", **options
    )


@pytest.mark.parametrize("stage", LISTINGS)
def test_a_listing(stage, emit):
    assert missing_part(LISTINGS[stage], emit(stage).stdout) is None
    if stage != "imported":
        assert missing_part(LISTINGS[stage], emit("imported").stdout) is not None


def test_each_stage_is_described_and_can_be_printed(emit):
    [stages] = re.findall(r"not in \{(.*)\}", emit("none", status=2).stderr)
    for stage in stages.split(","):
        assert stage in LISTINGS or f"`{stage}`" in PAGE
        assert stage in ("cuda", "ptx") or emit(stage).stdout
