"""Kinds of network that the tutorials lack, at small sizes, against PyTorch."""

import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

import kerf
from support import slow
from tutorials import Tutorial

SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
WORDS, IMAGES = "below100[N,T]", "f32[N,3,64,64]"


class Hidden(nn.Module):
    def __init__(self, config, **options):
        super().__init__()
        self.model, self.options = transformers.AutoModel.from_config(config), options

    def forward(self, x):
        more = {"decoder_input_ids": x} if self.model.config.is_encoder_decoder else {}
        return self.model(x, **self.options, **more).last_hidden_state


def decoder(kind, **sizes):
    return Tutorial(lambda: Hidden(kind(vocab_size=100, **sizes), use_cache=False), WORDS)


def calibrated(make):
    """An untrained network's activations die out, unless its norms have seen some."""

    def build():
        network = make()
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1
        network(torch.randn(8, 3, 64, 64))
        return network

    return Tutorial(build, IMAGES, tolerance=1e-3)


def u_net():
    up = [nn.ConvTranspose3d(6, 4, 3, 2, 1, 1, groups=2), nn.Upsample(None, 1.5, "trilinear")]
    return nn.Sequential(nn.Conv3d(2, 6, 3, 2, 1), nn.InstanceNorm3d(6), nn.PReLU(), *up)


models = torchvision.models
FAMILIES = {
    "mobilenet_v3": calibrated(models.mobilenet_v3_small),
    "shufflenet": calibrated(models.shufflenet_v2_x0_5),
    "efficientnet": calibrated(lambda: timm.create_model("tf_efficientnet_b0")),
    "convnext": Tutorial(lambda: timm.create_model("convnext_atto", ls_init_value=1), IMAGES),
    "vit": Tutorial(
        lambda: timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2), IMAGES
    ),
    "swin": Tutorial(lambda: models.SwinTransformer([4, 4], 24, [2, 2], [2, 4], [7, 7]), IMAGES),
    "segmentation": calibrated(
        lambda: models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    ),
    "volumes": Tutorial(u_net, "f32[N,2,6,8,10]"),
    "gpt2": decoder(transformers.GPT2Config, n_embd=32, n_layer=2, n_head=4),
    "llama": decoder(transformers.LlamaConfig, num_key_value_heads=2, **SIZES),
    # The exporter fails on its default attention.
    "t5": decoder(
        transformers.T5Config,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=1,
        num_heads=4,
        attn_implementation="eager",
    ),
    "wav2vec2": Tutorial(
        lambda: Hidden(transformers.Wav2Vec2Config(conv_dim=[16] * 7, **SIZES)), "f32[N,4000]"
    ),
}
QUICK = ["volumes", "llama", "swin"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[slow] * (n not in QUICK)) for n in FAMILIES]
)
def test_matches(name, tmp_path):
    family = FAMILIES[name]
    path = family.export(tmp_path / "m.onnx", "dynamo")
    assert max(family.errors(path, kerf.compile(path), family.all_sizes())) <= family.tolerance
