"""`torch.compile(backend="kerf")`, and PyTorch's contract with a backend."""

import os
import subprocess
import sys

import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import interpolate
from torch.utils._pytree import tree_leaves

import kerf
from kerf import _compiler, _tuner
from kerf._torch import cache, graph, region
from kerf.torch_backend import FallbackWarning
from support import ROOT
from torch_cases import network

pytestmark = pytest.mark.filterwarnings("error::kerf.torch_backend.FallbackWarning")


@pytest.fixture(autouse=True)
def counts(own_torch_cache, monkeypatch):
    """Of the libraries that are compiled, and of their runs."""
    counted = {"write_library": 0, "run": 0}

    def count(owner, name):
        original = getattr(owner, name)

        def counting(*arguments, **options):
            counted[name] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counting)

    count(_compiler, "write_library")
    count(region.Runner, "run")
    with torch.no_grad():
        yield counted


def compiled(function, **options):
    return torch.compile(function, backend="kerf", **options)


def assert_matches(ours, theirs, *inputs, **limits):
    actual, expected = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(actual, expected, **limits or {"rtol": 1e-4, "atol": 1e-5})
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if isinstance(wanted, torch.Tensor):
            assert got.stride() == wanted.stride()


def image(batch=2):
    return torch.randn(batch, 3, 9, 9)


# Weights


def test_instances_and_new_weights_share_one_library(counts):
    for _ in range(2):
        module = network().eval()
        fast = compiled(module)
        for change in (
            module[0].reset_parameters,
            lambda m=module: m[-1].weight.data[0].add_(1),
            module[1].running_var.exp_,
        ):
            assert_matches(fast, module, image())
            change()
        assert_matches(fast, module, image())
    assert counts == {"write_library": 1, "run": 8}


def test_frozen_weights_are_compiled_in_and_never_stored(counts, own_torch_cache):
    first, second = network().eval(), network().eval()
    second[0].reset_parameters()
    fast = {module: compiled(module, options={"freeze": True}) for module in (first, second)}
    for module in (first, second, first, second):
        assert_matches(fast[module], module, image())
    assert counts["write_library"] == 2
    first[-1].weight.neg_()
    assert_matches(fast[first], first, image())
    assert counts["write_library"] == 3 and not own_torch_cache.exists()


class Total(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.total.add_(super().forward(x)) * 2


@pytest.mark.parametrize("freezes", [False, True])
def test_a_buffer_keeps_its_state(counts, freezes):
    ours, theirs = Total(), Total()
    theirs.load_state_dict(ours.state_dict())
    for _ in range(3):
        assert_matches(compiled(ours, options={"freeze": freezes}), theirs, torch.randn(3))
    assert counts["write_library"] == 1


def test_weights_that_keep_changing_are_not_frozen_for_ever(counts):
    module = nn.Linear(2, 2)
    fast = compiled(module, options={"freeze": True})
    with pytest.warns(UserWarning, match="keep changing"):
        for _ in range(20):
            module.reset_parameters()
            assert_matches(fast, module, torch.ones(2))
    assert counts["write_library"] == 17


# Sizes and numbers


def test_dimensions_stay_symbolic(counts):
    module = network().eval()
    fast = compiled(module, options={"threads": 1})
    for batch in (2, 3, 4, 9):
        assert_matches(fast, module, image(batch))
    assert counts == {"write_library": 2, "run": 4}


@pytest.mark.parametrize(
    "function",
    [
        nn.AdaptiveAvgPool2d(7),
        nn.Upsample(scale_factor=1.2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        lambda x: x * 2 if x.shape[2] > 8 else x + 1,
        lambda x: (x / x.shape[2] ** 0.5).flatten(2)[..., x.shape[3] // 2 :].neg(),
        lambda x: (x.sum(2).squeeze(-1), x.shape[2] * 3),
    ],
)
@pytest.mark.parametrize("dynamic", [None, True])
def test_changing_sizes(function, dynamic):
    fast = compiled(function, dynamic=dynamic)
    for side in (7, 8, 9, 16, 1):
        assert_matches(fast, function, torch.randn(2, 3, side, side))


def test_python_numbers_that_change():
    def function(x, count, scale):
        return x[:count].exp() * scale + count, torch.arange(abs(count)) + 1

    fast = compiled(function)
    for count, scale in [(2, 0.5), (3, 0.1), (4, -7.3), (-2, 1e-3), (-3, 2.0)]:
        assert_matches(fast, function, torch.randn(6), count, scale)


def test_sizes_that_depend_on_data():
    def function(x):
        count = (x > 0).sum().item()
        return x[x > 0].cumsum(0), torch.ones(count) * x.mean()

    fast = compiled(function, fullgraph=True)
    for x in (torch.randn(9), torch.randn(9), -torch.ones(9)):
        assert_matches(fast, function, x)


# Memory


def test_a_view_of_an_input_aliases_it():
    x = torch.zeros(2, 3)
    view, other = compiled(lambda x: (x.t()[1], x + 1))(x)
    view += 5
    assert x.tolist() == [[0, 5, 0]] * 2 and other.unique().tolist() == [1]


def test_views_of_one_result_alias_each_other():
    whole, row, copy = compiled(lambda x: (y := x + 1, y[1], y.clone()))(torch.zeros(2, 3))
    row.zero_()
    assert whole.tolist() == [[1] * 3, [0] * 3] and copy.unique().tolist() == [1]
    assert whole._base is None and copy.resize_(100).numel() == 100


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.transpose(2, 3),
        lambda x: x[:, :, 1::2],
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: torch.complex(x, x).conj().imag,
    ],
)
def test_results_have_pytorchs_strides(arrange):
    conv = nn.Conv2d(3, 4, 3)

    def function(x):
        return (
            x.relu(),
            conv(x),
            torch.channel_shuffle(conv(x), 2),
            conv(x).roll(1, 2),
            nn.functional.logsigmoid(x),
            (x + 1)[:, 1:].permute(3, 0, 1, 2),
            x.sum(1, keepdim=True).expand_as(x),
        )

    assert_matches(compiled(function), function, arrange(image()))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inputs_are_changed_in_place(counts, mode):
    def function(state, x):
        state[1:].mul_(2)
        return state.add_(x).sum()

    fast = compiled(function)
    with mode():
        ours, theirs = torch.zeros(2, 3)[1], torch.zeros(3)
        for x in (torch.zeros(3), torch.randn(3), torch.randn(3)):
            torch.testing.assert_close((fast(ours, x), ours), (function(theirs, x), theirs))
    assert counts["run"] == 3


def test_a_frozen_module_changes_its_input():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.arange(4.0))

        def forward(self, x):
            return x.mul_(self.weight) + 1

    module, ours, theirs = Scale().eval(), torch.ones(4), torch.ones(4)
    fast = compiled(module, options={"freeze": True})
    torch.testing.assert_close((fast(ours), ours), (module(theirs), theirs))


def test_the_norms_of_a_list_in_another_type():
    def function(x):
        return torch._foreach_norm([x, x + 1], 2, dtype=torch.float64)

    assert_matches(compiled(function), function, image())


def test_inputs_that_overlap():
    def function(a, b):
        return a.add_(1) * b

    ours, theirs = torch.arange(5.0), torch.arange(5.0)
    torch.testing.assert_close(
        (compiled(function)(ours[1:], ours[:-1]), ours), (function(theirs[1:], theirs[:-1]), theirs)
    )


def test_autocast_has_a_library_of_its_own(counts):
    module, x = network().eval(), image()
    with torch.autocast("cpu"):
        assert_matches(compiled(module), module, x, rtol=0.02, atol=0.02)
    torch.compiler.reset()
    assert_matches(compiled(module), module, x)
    assert counts["write_library"] == 2


def test_pytorchs_own_transformer_layers():
    module = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, enable_nested_tensor=False
    ).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[4], [2]])
    assert_matches(compiled(module), module, x, None, padding)
    attention = module.layers[0].self_attn
    torch.testing.assert_close(compiled(attention)(x, x, x), attention(x, x, x))


# What is left to PyTorch


@pytest.mark.parametrize(
    "middle, cause",
    [
        (torch.linalg.inv, "linalg_inv_ex"),
        (lambda x: x + torch.rand(3, 3) - torch.rand(3, 3), "aten.rand.*random numbers"),
        (lambda x: torch.fft.fft(x).real, "complex"),
        (
            lambda x: interpolate(x[None, None].byte(), (3, 3), mode="bicubic")[0, 0],
            "bicubic.*fixed point",
        ),
    ],
)
def test_only_the_operator_is_left_to_pytorch(counts, middle, cause):
    def function(x):
        return middle(x * 2).float().cos() + x

    fast, x = compiled(function), torch.eye(3) + 1
    with pytest.warns(FallbackWarning, match=cause):
        torch.manual_seed(0)
        actual = fast(x)
    torch.manual_seed(0)
    torch.testing.assert_close(actual, function(x))
    assert counts["run"] >= 1 + ("random" not in cause)


@torch.library.custom_op("kerf_test::count_up", mutates_args=["x"])
def count_up(x: torch.Tensor) -> None:
    x += torch.arange(len(x))


def test_a_custom_operator_is_named():
    def function(x):
        count_up(y := x * 2)
        return y.neg()

    with pytest.warns(FallbackWarning, match="kerf_test.count_up"):
        assert_matches(compiled(function), function, torch.ones(3))


# Generation


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_generate_runs_wholly_in_kerf(counts, kind, cache):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
    config = transformers.AutoConfig.for_model(
        kind, **sizes, initializer_range=0.5, eos_token_id=None
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    prompts, steps = torch.randint(50, (2, 6)), 12
    options = {
        "attention_mask": (torch.arange(6) >= torch.tensor([[0], [2]])).long(),
        "max_new_tokens": steps,
        "cache_implementation": cache,
    }
    wanted = model.generate(prompts, **options)
    assert len(wanted[:, 6:].unique()) > 2
    model.forward = compiled(model.forward)
    assert model.generate(prompts, **options).equal(wanted)
    assert counts["run"] == steps and counts["write_library"] <= 3


# Options and the cache


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_modes(mode, monkeypatch):
    monkeypatch.setattr(graph, "_TUNING_SECONDS", 1)
    tune, tunings = _tuner.tune, []
    monkeypatch.setattr(
        _tuner, "tune", lambda *args, **options: tunings.append(tune(*args, **options))
    )
    assert_matches(compiled(torch.cos, mode=mode), torch.cos, image())
    assert [result.trials > 0 for result in tunings] == [True] * (mode == "max-autotune")


def test_an_error_budget_is_refused():
    with pytest.raises(RuntimeError, match="takes no samples or max_error"):
        compiled(torch.cos, options={"max_error": 0.01})(image())


@pytest.mark.parametrize("name, value", [("to", ["cos"]), ("input_layout", {"arg0_1": "nhwc"})])
def test_an_option_that_changes_the_inputs_or_outputs_is_refused(name, value):
    with pytest.raises(RuntimeError, match=f"takes no option '{name}'"):
        compiled(torch.cos, options={name: value})(image())


def test_a_mistyped_option_is_an_error():
    with pytest.raises(RuntimeError, match="did you mean 'freeze'"):
        compiled(torch.cos, options={"freez": True})(image())


def test_another_process_finds_the_library(counts):
    compiled(torch.cos)(torch.ones(3))
    script = """if True:
        import torch, kerf._compiler
        kerf._compiler.write_library = None
        assert torch.compile(torch.cos, backend="kerf")(torch.zeros(3)).sum() == 3"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "build/python", check=True)


def test_the_key_holds_constants_options_and_the_database(counts):
    def check(value, **options):
        torch.compiler.reset()
        assert (
            compiled(lambda x: x * torch.tensor([value, 1]), options=options)(torch.ones(2))[0]
            == value
        )
        return counts["write_library"]

    assert [check(2.0), check(2.0), check(3.0), check(3.0, disable_pass=["fuse"])] == [1, 1, 2, 3]
    kerf.tune("op:Relu(x: [16])", trials=1)
    assert check(2.0) == 4


def test_the_cache_holds_no_weights_and_keeps_to_its_limit(own_torch_cache, monkeypatch):
    compiled(nn.Linear(1000, 1000))(torch.ones(1000))
    [oldest] = own_torch_cache.iterdir()
    size = oldest.stat().st_size
    assert size < 400_000
    os.utime(oldest, (0, 0))
    monkeypatch.setenv(cache.LIMIT_VARIABLE, str(limit := size * 5 // 2))
    for function in (torch.cos, torch.sin, torch.tan):
        compiled(function)(torch.ones(3))
    assert (
        not oldest.exists()
        and 0 < sum(path.stat().st_size for path in own_torch_cache.iterdir()) <= limit
    )


def test_a_cache_that_is_unwritable_or_damaged_is_no_error(own_torch_cache, monkeypatch, tmp_path):
    compiled(torch.cos)(image())
    for library in own_torch_cache.iterdir():
        contents = library.read_bytes()
        library.unlink()
        library.write_bytes(contents[: len(contents) // 2])
    (tmp_path / "file").touch()
    for home in (tmp_path / "cache", tmp_path / "file"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(home))
        torch.compiler.reset()
        cache._loaded.clear()
        assert_matches(compiled(torch.cos), torch.cos, image())
