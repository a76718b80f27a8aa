"""The gradients of layers, at sizes that reach the tiled kernels, and of whole networks."""

import itertools
import json

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import kerf
from support import kerf_command, labels
from torch_cases import Function
from training_set import TASKS, loss_of
from training_support import assert_as_exact_as_eager, compiled, distance, one_pass

pytestmark = [
    pytest.mark.filterwarnings("error::kerf.torch_backend.FallbackWarning"),
    pytest.mark.usefixtures("own_torch_cache"),
]


def attention(**options):
    return Function(lambda *qkv: functional.scaled_dot_product_attention(*qkv, **options))


def normed(conv):
    norm = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)[len(conv.kernel_size) - 1]
    return nn.Sequential(conv, norm(conv.out_channels), nn.SiLU())


def offset_norm():
    """The mean is a thousand times the spread."""
    conv = nn.Conv2d(8, 16, 1)
    nn.init.constant_(conv.bias, 600)
    return nn.Sequential(conv, nn.BatchNorm2d(16))


def looked_up(table, *shape):
    indices = torch.randint(table.num_embeddings, shape) // torch.randint(1, 9, shape)
    return table, indices


PADDING = (torch.arange(70) < torch.tensor([[70], [33]]))[:, None, None]
# Each gives a module, and then its inputs or their shapes.
LAYERS = {
    "conv 3x3": lambda: (nn.Conv2d(40, 48, 3, padding=1), (4, 40, 19, 22)),
    "conv 5x5": lambda: (nn.Conv2d(20, 50, 5), (8, 20, 12, 12)),
    "conv 1x1, strided": lambda: (nn.Conv2d(33, 70, 1, 2), (3, 33, 15, 14)),
    "conv, strided and dilated": lambda: (nn.Conv2d(17, 24, (3, 4), (2, 3), 2, 2), (2, 17, 23, 29)),
    "stem": lambda: (nn.Conv2d(3, 32, 7, 2, 3), (2, 3, 45, 45)),
    "conv, grouped": lambda: (nn.Conv2d(48, 72, 3, 2, 1, groups=3), (2, 48, 14, 17)),
    "conv, depthwise": lambda: (nn.Conv2d(44, 44, 3, 1, 1, groups=44), (5, 44, 20, 21)),
    "conv, depthwise and strided": lambda: (nn.Conv2d(24, 24, 5, 2, 2, groups=24), (3, 24, 21, 20)),
    "conv, two for each channel": lambda: (nn.Conv2d(12, 24, 3, groups=12), (2, 12, 11, 11)),
    "conv 1-D": lambda: (normed(nn.Conv1d(2, 32, 40, 8)), (6, 2, 1003)),
    "conv 3-D": lambda: (normed(nn.Conv3d(9, 20, 3, (1, 2, 1), 1)), (2, 9, 6, 11, 9)),
    "transposed conv": lambda: (normed(nn.ConvTranspose2d(40, 24, 4, 2, 1)), (3, 40, 9, 10)),
    "transposed conv, grouped": lambda: (nn.ConvTranspose1d(24, 16, 5, 3, 2, 1, 4), (2, 24, 50)),
    "transposed conv 3-D": lambda: (nn.ConvTranspose3d(16, 8, 2, 2), (2, 16, 4, 5, 6)),
    "parameters that are channels-last": lambda: (
        normed(nn.Conv2d(32, 32, 3)).to(memory_format=torch.channels_last),
        torch.randn(4, 16, 16, 32).permute(0, 3, 1, 2),
    ),
    "batch norm far from zero": lambda: (offset_norm(), (16, 8, 20, 20)),
    "batch norm of rows": lambda: (nn.Sequential(nn.Linear(50, 70), nn.BatchNorm1d(70)), (90, 50)),
    "batch norm, frozen": lambda: (normed(nn.Conv2d(8, 16, 3)).eval(), (2, 8, 9, 9)),
    "layer norm": lambda: (nn.LayerNorm(200), (7, 50, 200)),
    "group norm": lambda: (nn.Sequential(nn.Conv2d(8, 24, 3), nn.GroupNorm(4, 24)), (3, 8, 15, 15)),
    "RMS norm": lambda: (nn.RMSNorm(130, 1e-6), (300, 130)),
    "products": lambda: (Function(lambda a, b: (a.mT @ b, b @ a.mT)), (3, 70, 70), (3, 70, 70)),
    "pools": lambda: (
        nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(3)),
        (3, 20, 29, 30),
    ),
    "norm of a depthwise conv": lambda: (
        nn.Sequential(nn.Conv2d(20, 20, 3, padding=1, groups=20, bias=False), nn.BatchNorm2d(20)),
        (3, 20, 19, 23),
    ),
    "resizes": lambda: (
        nn.Sequential(nn.Upsample(None, 2), nn.Conv2d(8, 8, 3), nn.Upsample(None, 2, "bilinear")),
        (3, 8, 6, 7),
    ),
    "embedding": lambda: looked_up(nn.Embedding(300, 72, padding_idx=2), 40, 100),
    "embedding bag": lambda: looked_up(nn.EmbeddingBag(300, 40, padding_idx=2), 64, 9),
    "attention": lambda: (attention(), *[(2, 3, 70, 24)] * 3),
    "attention, causal and grouped": lambda: (
        attention(is_causal=True, enable_gqa=True),
        (2, 4, 150, 32),
        *[(2, 2, 150, 32)] * 2,
    ),
    "attention, masked and with dropout": lambda: (
        attention(attn_mask=PADDING, dropout_p=0.2),
        (2, 3, 45, 16),
        *[(2, 3, 70, 16)] * 2,
    ),
    "dropout": lambda: (nn.Sequential(nn.Dropout2d(0.3), nn.Dropout(0.4)), (6, 10, 9, 9)),
    "encoder layer": lambda: (nn.TransformerEncoderLayer(32, 4, 64, 0.1, "gelu"), (20, 3, 32)),
    "LSTM": lambda: (nn.LSTM(12, 20), (5, 3, 12)),
}


def layer(name):
    torch.manual_seed(0)
    module, *inputs = LAYERS[name]()
    return module, [torch.randn(x) if isinstance(x, tuple) else x for x in inputs]


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name):
    with torch._dynamo.config.patch(allow_rnn=True):
        assert_as_exact_as_eager(*layer(name), lambda module: compiled(module, fullgraph=True))


@pytest.mark.parametrize(
    "name", ["conv 3x3", "conv, depthwise", "conv 1-D", "transposed conv", "pools", "attention"]
)
def test_a_layer_of_any_size(name):
    assert_as_exact_as_eager(*layer(name), lambda module: compiled(module, dynamic=True))


def test_a_short_batch_of_a_network_that_resizes():
    module, [x] = layer("resizes")
    for batch in (x, x[:2]):
        assert_as_exact_as_eager(module, [batch])


def test_a_wrong_gradient_is_noticed():
    class Leaky(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: gradient * 1.0001)

    with pytest.raises(AssertionError, match="gradient of input 0"):
        assert_as_exact_as_eager(*layer("layer norm"), lambda m: lambda x: m(Leaky.apply(x)))


@pytest.mark.parametrize("name", TASKS)
def test_the_training_set_is_as_exact_as_eager(name):
    """One ReLU that rounding tips over moves all gradients before it, on either side. So this takes
    the median of several batches."""
    task, ratios = TASKS[name], []
    module = task.module()
    for seed in range(3):
        torch.manual_seed(seed)
        inputs, classes = task.make_inputs(task.batch), torch.randint(task.classes, (task.batch,))

        def gradients(inputs=inputs, classes=classes, **options):
            found = one_pass(module, inputs, loss_of=lambda y: loss_of(y, classes), **options)
            return torch.cat([x.flatten() for key, x in found.items() if "gradient" in key])

        exact = gradients(dtype=torch.float64)
        ratios.append(distance(gradients(wrap=compiled), exact) / distance(gradients(), exact))
    assert np.median(ratios) < 4, ratios


# The graphs as files


def small_network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(32, 32, 3, 2, groups=32), nn.Flatten(), nn.Dropout(), nn.Linear(288, 5)]
    return nn.Sequential(*layers), [torch.randn(4, 16, 16, 16)]


def small_decoder():
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 12, "vocab_size": 30}
    model = transformers.GPT2Model(transformers.GPT2Config(**sizes, use_cache=False)).train()
    return model, [torch.randint(30, (2, 12))]


def graph_files(module, inputs, folder):
    """Of the forward pass, the backward pass and the step."""
    options = {"graph_folder": folder}
    torch.compiler.reset()
    one = compiled(module, options=options)(*inputs)
    (one if isinstance(one, torch.Tensor) else one[0]).square().sum().backward()
    compiled(torch.optim.AdamW(module.parameters()).step, options=options)()
    files = sorted(folder.glob("*.pt2"), key=lambda file: int(file.stem.removeprefix("graph")))
    assert len(files) == 3
    return files


def test_the_norms_statistics_come_from_the_conv(tmp_path):
    forward, backward, _ = (
        labels(kerf.compile(f)) for f in graph_files(*small_network(), tmp_path)
    )
    assert [label for label in forward if "tally" in label] == ["conv 3x3 + add + tally + tally"]
    assert not any("reduce" in label for label in forward)
    assert forward.count("prepare weight") == 1
    assert any("tally" in label for label in backward)


def test_attention_keeps_no_scores():
    saved = []
    query = torch.randn(1, 2, 300, 8, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled(attention(dropout_p=0.1))(query, query + 1, query + 2)
    assert max(x.numel() for x in saved) == query.numel()


def test_a_norm_a_relu_and_a_dropout_save_nothing_of_their_own():
    saved, conv = [], nn.Conv2d(8, 8, 3, padding=1)
    module = nn.Sequential(conv, nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Conv2d(8, 8, 1))
    x = torch.randn(4, 8, 20, 20)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled(module)(x)
    assert sum(y.numel() == x.numel() for y in saved) == 2  # The first conv's two sides.


def test_a_backward_pass_frees_what_was_saved_before_it_has_all_gradients():
    """Each activation is as large as each weight."""
    module = nn.Sequential(*(part for _ in range(8) for part in (nn.Linear(512, 512), nn.Tanh())))
    forward, x = compiled(module), torch.randn(512, 512)
    forward(x).sum().backward()
    module.zero_grad()
    with torch.profiler.profile(profile_memory=True) as profile:
        forward(x).sum().backward()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    assert 8 < max(itertools.accumulate(size for _, size in changes)) / x.nbytes < 12


def test_a_large_weights_gradient_comes_last(tmp_path):
    module = nn.Sequential(nn.Conv2d(64, 64, 1), nn.MaxPool2d(8), nn.Conv2d(64, 64, 3, padding=1))
    inputs = [torch.randn(2, 64, 16, 16)]
    assert_as_exact_as_eager(module, inputs)
    _, backward, _ = graph_files(module, inputs, tmp_path)
    products = [
        x for x in labels(kerf.compile(backward)) if "filter gradient" in x or "matmul" in x
    ]
    assert products[-1].startswith("filter gradient 3x3")


def test_the_tuner_and_the_profile_take_a_backward_graph(tmp_path):
    _, backward, _ = graph_files(*small_network(), tmp_path)
    kerf_command("tune", backward, "--time", 3)
    kerf_command("verify", backward, "--each-kernel")
    assert "filter_gradient" in kerf_command("profile", backward).stdout
    exported = list(map(json.loads, kerf_command("db", "export").stdout.splitlines()))
    assert any("trial" in line for line in exported)


@pytest.mark.parametrize("make", [small_network, small_decoder])
def test_random_schedules_and_the_simulator_agree_with_the_evaluator(make, simulator, tmp_path):
    for file in graph_files(*make(), tmp_path):
        kerf_command("verify", file, "--random-schedules", 1)
        kerf_command("verify", file, "--target", "cuda")
