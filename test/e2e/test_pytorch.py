"""Networks from both of PyTorch's exporters, against PyTorch, and with each pass left out."""

import functools
import re

import pytest
import torch

import kerf
import networks
from support import DIGITS, assert_close, kerf_command, labels

SIZES = [(1, 1), (1, 17), (3, 8), (2, 64)]
USAGE = kerf_command("inspect", DIGITS, "--disable-pass", "none", status=2).stderr
PASSES = USAGE[USAGE.index("{") + 1 : USAGE.index("}")].split(",")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(name, dynamo, opset=None):
        network = networks.make(name)
        return network, network.export(tmp_path_factory.mktemp(name) / "m.onnx", dynamo, opset)

    return export


def check(network, model, sizes=SIZES):
    for batch, length in sizes:
        inputs = network.make_inputs(batch=batch, length=length)
        with torch.no_grad():
            expected = network.module(*inputs)
        assert_close([model(*(x.numpy() for x in inputs))], [expected.numpy()])


@pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "torchscript"])
@pytest.mark.parametrize("name", networks.NETWORKS)
def test_one_library_serves_all_sizes(exported, name, dynamo):
    network, path = exported(name, dynamo)
    check(network, kerf.compile(path))


@pytest.mark.parametrize("disabled", [*PASSES, "all"])
@pytest.mark.parametrize("name, opset", [("branches", None), ("bert_eager", 14)])
def test_results_hold_without_a_pass(exported, name, opset, disabled):
    network, path = exported(name, False, opset)
    model = kerf.compile(path, disable_pass=PASSES if disabled == "all" else [disabled])
    check(network, model, [(3, 8)])


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("name", ["resnet", "bert_sdpa"])
def test_any_number_of_threads(exported, name, threads):
    network, path = exported(name, False)
    model = kerf.compile(path, threads=threads, dims={"batch": 2})
    assert model.threads == threads
    check(network, model, [(2, 33)])


@pytest.mark.parametrize("arch", ["x86-64", "x86-64-v3"])
def test_older_cpus(exported, arch, tmp_path):
    network, path = exported("branches", False)
    model = kerf.compile(path, tmp_path / "m.so", arch=arch)
    if model is None:
        pytest.skip(f"this CPU cannot run {arch}")
    check(network, model)


@pytest.mark.parametrize(
    "name, dynamo, opset",
    [
        ("bert_sdpa", True, None),
        ("bert_eager", True, None),
        ("bert_sdpa", False, None),
        ("bert_sdpa", False, 14),  # Norms and GELU are spelled out.
        ("bert_eager", False, 14),
    ],
)
def test_a_transformer_layer_is_seven_kernels(exported, name, dynamo, opset):
    kernels = labels(kerf.compile(exported(name, dynamo, opset)[1]))
    counts = {
        word: sum(word in label for label in kernels)
        for word in ("matmul", "attention", "norm", "gelu")
    }
    assert counts == {"matmul": 8, "attention": 2, "norm": 5, "gelu": 2}
    last_layer = kernels[-7:]
    assert all(re.search("matmul|attention|norm", label) for label in last_layer)


def test_dense_blocks_need_no_layout_change_or_norm_kernel(exported):
    kernels = labels(kerf.compile(exported("densenet", True)[1]))
    assert [label for label in kernels if "transpose" in label] == kernels[:1]
    assert all(
        any(word in label for word in ("conv", "pool", "reduce", "matmul", "concat"))
        for label in kernels[1:]
    )
