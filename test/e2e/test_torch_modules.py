"""PyTorch's modules, exported programs and tensors."""

import collections
import copy
import inspect
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import kerf
from support import ROOT, write_model
from torch_cases import Function, network
from tutorials import EXAMPLE_SIZES, TUTORIALS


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


def test_tensors_of_a_byte_or_less(tmp_path):
    def cast(given, wanted):
        code = getattr(onnx.TensorProto, wanted.upper())
        text = f"({given}[2] x) => ({wanted}[2] y) {{ y = Cast<to = {code}>(x) }}"
        return kerf.compile(write_model(tmp_path, text, opset=21))

    x = torch.tensor([1.5, -3])
    narrow = cast("float", "float8e4m3fn")(x)
    assert narrow.dtype == torch.float8_e4m3fn
    assert cast("float8e4m3fn", "float")(narrow).tolist() == narrow.float().tolist() == x.tolist()
    with pytest.raises(kerf.Error, match="int4, which PyTorch cannot hold"):
        cast("float", "int4")(x)


def test_a_bfloat16_result_of_no_tensor():
    weight = torch.tensor([1.5, -3], dtype=torch.bfloat16)
    model = kerf.compile(Function(lambda n: weight * n), example_inputs=(2,))
    torch.testing.assert_close(model.as_module()(2), weight * 2)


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


def compiled(function, *inputs, axes=None, **options):
    """`axes` has those of each input that stay symbolic."""
    shapes = (tuple(axes),) if axes else None
    return kerf.compile(Function(function), example_inputs=inputs, dynamic_shapes=shapes, **options)


# Sizes


def test_an_adaptive_pool_follows_its_input():
    module = nn.AdaptiveAvgPool2d(7)
    model = kerf.compile(
        module, example_inputs=torch.randn(1, 2, 7, 7), dynamic_shapes=({2: "height", 3: "width"},)
    )
    for side in (7, 8, 9, 3, 30):
        assert_matches(model, module, torch.randn(1, 2, side, side + 1))


@pytest.mark.parametrize("axis", ["batch", Dim("batch"), Dim.AUTO], ids=str)
@pytest.mark.parametrize(
    "is_special, special", [(lambda n: n > 8, 16), (lambda n: n == 1, 1), (lambda n: n % 3 == 0, 6)]
)
def test_a_size_that_takes_another_branch_is_refused(axis, is_special, special):
    def function(x):
        return x * 2 if is_special(x.shape[0]) else x + 1

    model = compiled(function, torch.randn(4), axes=[{0: axis}])
    assert_matches(model, function, torch.randn(5))
    with pytest.raises(kerf.Error, match=rf"= {special}\b"):
        model(torch.randn(special))


def test_squeeze_keeps_a_symbolic_axis_and_refuses_1():
    model = compiled(lambda x: x.squeeze(0), torch.randn(3, 2), axes=[{0: "n"}])
    assert model(torch.randn(5, 2)).shape == (5, 2)
    with pytest.raises(kerf.Error, match="n = 1"):
        model(torch.randn(1, 2))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("factor", [1.2, 2.0, 0.5])
def test_a_symbolic_image_is_resized_by_a_factor(mode, factor):
    module = nn.Upsample(scale_factor=factor, mode=mode)
    model = kerf.compile(
        module, example_inputs=torch.randn(1, 2, 10, 12), dynamic_shapes=({2: "h", 3: "w"},)
    )
    for side in (4, 5, 13, 100):
        x = torch.randn(1, 2, side, side + 3)
        torch.testing.assert_close(model(x), module(x), rtol=0, atol=1e-4)


def test_dimensions_keep_their_names_and_their_ranges():
    batch = Dim("batch", min=2, max=9)
    axes = [{0: batch, 1: "width"}, {0: 2 * batch + 1}]
    model = compiled(
        lambda x, y: (x + 1, y[1::2]),
        torch.ones(3, 4),
        torch.ones(7),
        axes=axes,
        dims={"width": (1, 4, 8)},
    )
    assert [x.shape for x in model.inputs] == [("batch", "width"), ("2*batch + 1",)]
    assert model(torch.ones(9, 8), torch.ones(19))[1].shape == (9,)
    for rows, length, cause in [
        (1, 3, "from 2 to 9"),
        (10, 21, "from 2 to 9"),
        (3, 8, r"2\*batch \+ 1"),
    ]:
        with pytest.raises(kerf.Error, match=cause):
            model(torch.ones(rows, 4), torch.ones(length))


@pytest.mark.parametrize(
    "layer",
    [
        nn.RNN(3, 4, 2, nonlinearity="relu", bias=False),
        nn.GRU(3, 4, 2, batch_first=True, bidirectional=True, dropout=0.5),
        nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_recurrent_layer_is_a_loop_of_symbolic_length(layer):
    model = kerf.compile(
        layer, example_inputs=torch.randn(50, 60, 3), dynamic_shapes=({0: "a", 1: "b"},)
    )
    assert len(model.description["kernels"]) < 50
    for sizes in [(1, 1), (7, 3)]:
        assert_matches(model.as_module(), layer.eval(), torch.randn(*sizes, 3))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_the_length_stays_symbolic_beside_an_operator_that_is_decomposed(kind):
    class Shrunk(kind):
        def forward(self, x):
            return nn.functional.softshrink(super().forward(x)[0], 0.05)

    module = Shrunk(3, 4, 2, batch_first=True, bidirectional=True).eval()
    model = kerf.compile(module, example_inputs=torch.randn(2, 6, 3), dynamic_shapes=({1: "T"},))
    for length in (1, 11):
        assert_matches(model.as_module(), module, torch.randn(2, length, 3))


# Examples


class Subtract(nn.Module):
    def forward(self, a, b, scale=2, *, shift=None):
        return (a - b) * scale


def test_one_tensor_may_be_two_examples():
    x = torch.randn(3)
    assert_matches(kerf.compile(Subtract(), example_inputs=(x, x)), Subtract(), x, torch.randn(3))


def test_inputs_are_in_the_order_of_the_signature():
    a, b = torch.randn(3), torch.randn(3)
    model = kerf.compile(Subtract(), example_inputs={"b": b, "a": a})
    assert [x.name for x in model.inputs] == ["a", "b"]
    assert_matches(model, Subtract(), a, b)


class Merging(nn.Linear):
    """As a LoRA layer does, it changes its weight when it leaves training."""

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += -1 if mode else 1
        return super().train(mode)


def test_a_module_may_override_train():
    module, x = nn.Sequential(Merging(2, 2), nn.Dropout().eval()), torch.randn(2)
    before = module[0].weight.clone()
    model = kerf.compile(module, example_inputs=x)
    assert [part.training for part in module.modules()] == [True, True, False]
    torch.testing.assert_close(module[0].weight, before)
    assert_matches(model, module.eval(), x)


class Counting(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("total", torch.arange(3.0))

    def forward(self, x):
        self.step(self, x)
        return self.total + 0


@pytest.mark.parametrize(
    "step",
    [
        lambda self, x: self.total.add_(x),
        lambda self, x: self.total[1:].copy_(x[1:]),
        lambda self, x: setattr(self, "total", self.total + x),
        lambda self, x: self.total.add_(x.deg2rad()),
    ],
)
def test_a_buffer_that_changes_is_state(step):
    module, steps = Counting(step), torch.randn(4, 3)
    model = kerf.compile(module, example_inputs=torch.ones(3))
    assert model.state == {"total.next": "total"} and module.total.tolist() == [0, 1, 2]
    wanted, session, compiled = [module(x) for x in steps], model.session(), model.as_module()
    for _ in range(2):
        torch.testing.assert_close([session(x) for x in steps], wanted)
        session.reset()
    torch.testing.assert_close([compiled(x) for x in steps[:3]], wanted[:3])
    torch.testing.assert_close(pickle.loads(pickle.dumps(compiled))(steps[3]), wanted[3])


def test_a_cache_in_a_buffer_is_written_in_place():
    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(1, 2, 500, 8))
            self.register_buffer("length", torch.tensor([0]))

        def forward(self, x):
            self.cache.index_copy_(2, self.length, x)
            self.length += 1
            return self.cache.amax(2)

    module = Caching()
    model = kerf.compile(module, example_inputs=torch.ones(1, 2, 1, 8))
    session = model.session()
    for x in torch.randn(5, 1, 2, 1, 8):
        torch.testing.assert_close(session(x), module(x))
    large = [k for k in model.description["kernels"] if k["result_bytes"] >= module.cache.nbytes]
    assert large and all("tied_to" in kernel["results"][0] for kernel in large)


def test_an_input_is_never_changed():
    x = torch.tensor([-1.0, 2.0])
    with pytest.warns(UserWarning, match="changes its input 'input'"):
        model = kerf.compile(nn.ReLU(inplace=True), example_inputs=x.clone())
    assert (model(x).tolist(), x.tolist()) == ([0, 2], [-1, 2])
    with pytest.raises(kerf.Error, match="changes its input 'input'"):
        model.as_module()


def test_an_exported_program():
    module, x = network().eval(), torch.randn(2, 3, 9, 9)
    program = torch.export.export(module, (x,), dynamic_shapes=({0: Dim("batch", max=8)},))
    model = kerf.compile(program)
    assert model.inputs[0].shape == ("batch", 3, 9, 9)
    assert_matches(model.as_module(), module, x[:1])
    with pytest.raises(kerf.Error, match="are for a PyTorch module"):
        kerf.compile(program, example_inputs=x)


def test_what_kerf_lacks_is_decomposed_or_named():
    assert_matches(compiled(torch.deg2rad, torch.randn(3)), torch.deg2rad, torch.randn(3))
    with pytest.raises(kerf.Error, match="linalg_det") as refusal:
        compiled(torch.linalg.det, torch.eye(3))
    assert "run_decompositions" not in str(refusal.value)


def test_a_torchscript_module():
    module, x = torch.jit._script.script(nn.Linear(3, 2)), torch.randn(3)
    assert_matches(kerf.compile(module, example_inputs=x), module, x)


def test_neither_onnx_nor_onnxscript_is_needed():
    script = """if True:
        import sys
        sys.modules["onnx"] = sys.modules["onnxscript"] = None
        import torch, kerf
        class Sums(torch.nn.Module):
            def forward(self, x): return x + 1, x + 2
        assert kerf.compile(Sums(), example_inputs=torch.ones(1))(torch.ones(1))[1] == 3
        assert torch.compile(torch.neg, backend="kerf")(torch.ones(1)) == -1"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "build/python", check=True)


@pytest.mark.parametrize(
    "first_use",
    ["kerf.compile(module, example_inputs=x)", "torch.compile(module, backend='kerf')(x)"],
)
def test_pytorch_can_still_decompose_afterwards(first_use):
    """In a new process, since PyTorch lists its composite operators once."""
    script = f"""if True:
        import torch, kerf
        module = torch.nn.Sequential(torch.nn.Hardshrink(), torch.nn.Upsample(scale_factor=1.2))
        x = torch.randn(1, 2, 9, 9)
        {first_use}
        table = torch.export.default_decompositions()
        table.update(torch._decomp.get_decompositions([torch.ops.aten.upsample_nearest2d]))
        torch.export.export(module, (x,)).run_decompositions(table)"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "build/python", check=True)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_is_told_of_the_export(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    kerf.compile(nn.Linear(2, 2), example_inputs=torch.ones(2))
    assert ("Exporting Linear" in capsys.readouterr().err) == is_terminal


# Structure

Pair = collections.namedtuple("Pair", "first second")


class Structured(nn.Module):
    def forward(self, x, extra, *rest, flag=False, unused=None, **named):
        y = x + extra["b"] - extra["a"][0] + rest[0] * named["factor"]
        return {"y": y.relu(), "more": [None, Pair(y.tanh(), x.shape[0])], "flag": flag}


def structured_arguments(rows):
    x, a, b, c = torch.randn(4, rows)
    return (x, {"a": [a], "b": b}, c), {"factor": torch.randn(()), "flag": True}


@pytest.fixture(scope="module")
def structured():
    args, kwargs = structured_arguments(3)
    axes = {
        "x": {0: Dim.DYNAMIC},
        "extra": {"a": [{0: Dim.DYNAMIC}], "b": {0: Dim.DYNAMIC}},
        "rest": ({0: Dim.DYNAMIC},),
        "flag": None,
        "factor": None,
    }
    return kerf.compile(torch.export.export(Structured(), args, kwargs, dynamic_shapes=axes))


def test_outputs_take_their_keys_as_names(structured):
    assert [y.name for y in structured.outputs] == ["y", "more.1.0", "more.1.1"]
    args, kwargs = structured_arguments(5)
    outputs = structured.run(
        dict(
            zip(
                (x.name for x in structured.inputs),
                [*tree_leaves(args), kwargs["factor"]],
                strict=True,
            )
        )
    )
    assert outputs["relu"] is outputs["y"] and outputs.get("tanh") is outputs["more.1.0"]
    assert (
        "relu" in outputs
        and "linear" not in outputs
        and list(outputs) == ["y", "more.1.0", "more.1.1"]
    )


def test_as_module_gives_back_the_structure(structured):
    args, kwargs = structured_arguments(5)
    args[1]["a"] = args[1].pop("a")
    actual, expected = structured.as_module()(*args, **kwargs), Structured()(*args, **kwargs)
    assert actual["more"][0] is None and type(actual["more"][1]) is Pair
    torch.testing.assert_close(actual, expected)


def test_as_module_has_the_signature_and_holds_to_the_examples(tmp_path):
    a, b = torch.randn(2, 3)
    module = kerf.compile(
        Subtract(), tmp_path / "m.so", example_inputs={"a": a, "b": b, "scale": 2}
    ).as_module()
    assert isinstance(module, nn.Module)
    assert inspect.signature(module.forward) == inspect.signature(Subtract().forward)
    torch.testing.assert_close(module(a, b, shift=None), (a - b) * 2)
    with pytest.raises(kerf.Error, match="'scale' has 3, but was compiled for 2"):
        module(a, b, 3)
    with pytest.raises(kerf.Error, match="'shift' was not among the examples"):
        module(a, b, shift=a)
    with pytest.raises(TypeError, match="'b'"):
        module(a)
    for other in (
        kerf.load(tmp_path / "m.so").as_module(),
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
    ):
        torch.testing.assert_close(other(a, b=b), (a - b) * 2)


def test_only_a_module_becomes_a_module(tmp_path):
    model = kerf.compile(write_model(tmp_path, "(float[N] x) => (float[N] y) { y = Neg(x) }"))
    with pytest.raises(kerf.Error, match="only a whole PyTorch module"):
        model.as_module()


def released_outputs(module, args, kwargs, shapes=None):
    """The first release took its names from this exporter."""
    exported = torch.onnx.export(module, args, kwargs=kwargs, dynamic_shapes=shapes, verbose=False)
    return [y.name for y in exported.model.graph.outputs]


def assert_answers_to_released_names(module, args=(), kwargs=None, shapes=None):
    model = kerf.compile(module, example_inputs=kwargs or args, dynamic_shapes=shapes)
    outputs = model.run(
        dict(zip((x.name for x in model.inputs), tree_leaves((args, kwargs or {})), strict=True))
    )
    for name, own in zip(
        released_outputs(module, args, kwargs, shapes), outputs.values(), strict=True
    ):
        assert outputs[name] is own


@pytest.mark.parametrize(
    "name", ["char_rnn_cls", "seq2seq_attn_decoder", "rpc_lstm", "m5_speech", "named_mha"]
)
def test_the_tutorials_answer_to_their_released_names(name):
    tutorial = TUTORIALS[name]
    assert_answers_to_released_names(
        tutorial.instance(), tutorial.sample(EXAMPLE_SIZES), shapes=tutorial.dynamic_shapes()
    )


def test_outputs_of_one_operator_answer_to_their_released_names():
    module = Function(lambda x: (y := x.view(-1, 2) + 1, y.flatten() + 2, y + 3))
    assert_answers_to_released_names(module, (torch.randn(3, 4),), shapes=(({0: "rows"},),))


# Hugging Face

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "vocab_size": 50,
}
TOKEN_AXES = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}


def tokens(batch, length):
    mask = (torch.arange(length) < torch.linspace(length, 1, batch)[:, None]).long()
    return {"input_ids": torch.randint(50, (batch, length)), "attention_mask": mask}


def transformer(kind, head=transformers.AutoModel, **settings):
    torch.manual_seed(0)
    return head.from_config(transformers.AutoConfig.for_model(kind, **SMALL, **settings)).eval()


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_transformers_answer_to_their_released_names(kind):
    assert_answers_to_released_names(
        transformer(kind, use_cache=False), kwargs=tokens(2, 5), shapes=TOKEN_AXES
    )


@pytest.mark.parametrize(
    "kind, head, first_name",
    [
        ("bert", transformers.AutoModelForSequenceClassification, "logits"),
        ("gpt2", transformers.AutoModel, "last_hidden_state"),
        ("llama", transformers.AutoModelForCausalLM, "logits"),
    ],
)
def test_a_hugging_face_model_compiles_as_it_is(kind, head, first_name):
    module = transformer(kind, head)
    model = kerf.compile(
        module, example_inputs=transformers.BatchEncoding(tokens(2, 5)), dynamic_shapes=TOKEN_AXES
    )
    assert (model.outputs[0].name, model.inputs[0].shape) == (first_name, ("batch", "length"))
    for inputs in (tokens(1, 1), tokens(1, 4), tokens(3, 9)):
        with torch.no_grad():
            actual, expected = model.as_module()(**inputs), module(**inputs)
        assert type(actual) is type(expected) and actual.keys() == expected.keys()
        torch.testing.assert_close(tree_leaves(actual), tree_leaves(expected))
