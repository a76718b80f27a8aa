"""PyTorch's modules and tensors, and `torch.compile`."""

import numpy as np
import pytest
import torch
from torch import nn

import kerf
from kerf import _compiler, torch_backend
from support import write_model


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


def assert_matches(compiled, function, *inputs):
    with torch.no_grad():
        torch.testing.assert_close(compiled(*inputs), function(*inputs), rtol=1e-4, atol=1e-5)


def test_a_module_is_compiled_for_inference_and_left_as_it_was():
    module = network()
    model = kerf.compile(
        module, example_inputs=(torch.randn(1, 3, 9, 9),), dynamic_shapes=({0: "batch"},)
    )
    assert module.training and model.inputs[0].shape == ("batch", 3, 9, 9)
    assert_matches(model, module.eval(), torch.randn(5, 3, 9, 9, requires_grad=True))
    assert isinstance(model(np.zeros((2, 3, 9, 9), np.float32)), np.ndarray)


class Attention(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, query, memory, mask=None):
        attend = nn.functional.scaled_dot_product_attention
        return attend(query, memory, memory, mask, **self.options)


@pytest.mark.parametrize("kind", ["bool", "-inf", "lowest"])
def test_a_query_that_sees_no_key_gives_what_pytorch_gives(kind):
    mask = torch.ones(5, 5, dtype=torch.bool).tril() & (torch.arange(5) >= 2)  # Padded on the left.
    if kind != "bool":
        mask = torch.where(mask, 0, -torch.inf if kind == "-inf" else torch.finfo().min)
    inputs = torch.randn(2, 3, 5, 8), torch.randn(2, 3, 5, 8), mask
    model = kerf.compile(Attention(), example_inputs=inputs)
    assert_matches(model, Attention(), *inputs)
    assert any(k["schedule"].startswith("attention") for k in model.description["kernels"])


def test_attention_keeps_its_options():
    module = Attention(is_causal=True, scale=0.7, enable_gqa=True)
    inputs = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 5, 8)
    assert_matches(kerf.compile(module, example_inputs=inputs), module, *inputs)


def test_a_module_is_tuned_as_it_is_compiled():
    module, example = network(), torch.randn(1, 3, 9, 9)
    kerf.tune(module, example_inputs=example, trials=2)
    kernels = kerf.compile(module, example_inputs=example).description["kernels"]
    assert all("record" in kernel for kernel in kernels)


def test_a_channels_last_example_makes_such_tensors_pass_without_a_copy():
    module, x = network().eval(), torch.randn(2, 3, 9, 7)
    last = x.to(memory_format=torch.channels_last)
    model = kerf.compile(module, example_inputs=(last,))
    assert model.inputs[0].conform(last).ctypes.data == last.data_ptr()
    for image in (x, last):
        assert_matches(model, module, image)


def test_an_image_whose_shape_leaves_its_layout_open(tmp_path):
    path = write_model(tmp_path, "(float[1,4,4,4] x) => (float[1,4,4,4] y) { y = Neg(x) }")
    model, x = kerf.compile(path, input_layout={"x": "nhwc"}), torch.randn(1, 4, 4, 4)
    nhwc = x.permute(0, 2, 3, 1)
    for image in (nhwc, nhwc.contiguous(), x.to(memory_format=torch.channels_last)):
        assert torch.equal(model(image), -x)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_what_passes_without_a_copy(tmp_path):
    model = kerf.compile(write_model(tmp_path, "(float[N] x) => (float[N] y) { y = Neg(x) }"))
    x = np.arange(8, dtype=np.float32)
    frozen = np.frombuffer(memoryview(x).toreadonly(), np.float32)
    for given in (x, frozen, torch.from_numpy(x), OnlyDLPack(x)):
        assert np.shares_memory(model.inputs[0].conform(given), x)
        np.testing.assert_array_equal(model.run({"x": given})["y"], -x)
    assert torch.equal(model(torch.arange(8.0)[::2]), -torch.arange(8.0)[::2])


def test_bfloat16_tensors(tmp_path):
    text = "(bfloat16[3] x) => (bfloat16[3] y) { y = Add(x, x) }"
    x = torch.tensor([1.5, -3e30, 7], dtype=torch.bfloat16)
    torch.testing.assert_close(kerf.compile(write_model(tmp_path, text))(x), x + x)


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x - 1


def test_what_cannot_be_compiled():
    with pytest.raises(kerf.Error, match="needs example_inputs"):
        kerf.compile(network())
    with pytest.raises(kerf.Error, match=r"could not export Branching: .*data-dependent"):
        kerf.compile(Branching(), example_inputs=(torch.ones(2),))


@pytest.fixture
def counts(tmp_path, monkeypatch):
    """Of the libraries that `torch.compile` has compiled, and of their runs."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.compiler.reset()
    counted = {"compile": 0, "__call__": 0}

    def count(owner, name):
        original = getattr(owner, name)

        def counting(*arguments, **options):
            counted[name] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counting)

    count(_compiler, "compile")
    count(kerf.Model, "__call__")
    return counted


no_fallback = pytest.mark.filterwarnings("error::kerf.torch_backend.FallbackWarning")


@no_fallback
def test_the_backend_caches_its_libraries(counts):
    for _ in range(2):
        torch.compiler.reset()
        module = network().eval()
        compiled = torch.compile(module, backend="kerf")
        for _ in range(2):
            assert_matches(compiled, module, torch.randn(2, 3, 9, 9))
    assert counts == {"compile": 1, "__call__": 4}


@no_fallback
def test_the_backend_keeps_dimensions_symbolic(counts):
    module = network().eval()
    compiled = torch.compile(module, backend="kerf", options={"threads": 1})
    for batch in (2, 3, 4, 9):
        assert_matches(compiled, module, torch.randn(batch, 3, 9, 9))
    assert counts == {"compile": 2, "__call__": 4}


@no_fallback
def test_the_backend_follows_changes_to_the_weights(counts):
    module, x = network().eval(), torch.randn(2, 3, 9, 9)
    compiled = torch.compile(module, backend="kerf")
    for change in (module[0].reset_parameters, module[-1].weight.data.neg_, lambda: None):
        assert_matches(compiled, module, x)
        change()
    assert_matches(compiled, module, x)
    assert counts["compile"] == 3


@pytest.mark.parametrize(
    "function, cause",
    [
        (lambda x: torch.linalg.det(x * 2), "Det"),
        (lambda x: x.mul_(2) + 1, "changes its inputs"),
        (lambda x: x + torch.rand(3, 3).floor(), "random numbers"),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_backend_says_what_it_leaves_to_pytorch(counts, function, cause, mode):
    compiled = torch.compile(function, backend="kerf")
    with mode():
        ours, theirs = torch.eye(3), torch.eye(3)
        with pytest.warns(torch_backend.FallbackWarning, match=cause):
            torch.testing.assert_close(compiled(ours), function(theirs))
        torch.testing.assert_close(compiled(ours), function(theirs))
    assert counts["__call__"] == 0


def test_training_is_left_to_pytorch(counts):
    module = nn.Linear(3, 2)
    with pytest.warns(torch_backend.FallbackWarning, match="no_grad"):
        torch.compile(module, backend="kerf")(torch.ones(1, 3)).sum().backward()
    assert module.bias.grad.tolist() == [1, 1]
