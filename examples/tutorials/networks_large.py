"""The tutorials' networks from torchvision and transformers, with seeded weights."""

from typing import Any

import torch
import torchvision
import transformers
from torch import nn
from torchvision.models import detection

Module: Any = nn.Module  # The type checker does not look into PyTorch.


def resnet50(**options: Any) -> Any:
    """Each block adds only a little, as in a trained one, or activations would outgrow f16."""
    network = torchvision.models.resnet50(**options)
    for name, parameter in network.named_parameters():
        if name.endswith("conv3.weight"):
            parameter.data *= 0.1
    return network


def resnet18_int8() -> Any:
    """An int8 body from eager static quantisation, and an f32 head."""
    body = torchvision.models.quantization.resnet18().eval()
    body.fc = nn.Identity()
    body.fuse_model()
    body.qconfig = torch.ao.quantization.get_default_qconfig("x86")
    torch.ao.quantization.prepare(body, inplace=True)
    body(torch.randn(4, 3, 224, 224))
    return nn.Sequential(torch.ao.quantization.convert(body), nn.Linear(512, 2))


class Bert(Module):  # type: ignore[misc]
    def __init__(self, **sizes: int) -> None:
        super().__init__()
        self.bert = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))

    def forward(self, words: Any, mask: Any, kinds: Any) -> Any:
        return self.bert(input_ids=words, attention_mask=mask, token_type_ids=kinds).logits


class Detector(Module):  # type: ignore[misc]
    """Takes one image, and gives its boxes, labels, scores and any masks."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        # Untrained heads give all boxes one score, and then the order of ties decides all.
        nn.init.normal_(network.rpn.head.cls_logits.weight, 0, 0.3)
        nn.init.normal_(network.roi_heads.box_predictor.cls_score.weight, 0, 0.5)

    def forward(self, image: Any) -> Any:
        return tuple(self.network([image])[0].values())


def pyramid(body: Any, width: int) -> Any:
    layers = {f"layer{i + 1}": str(i) for i in range(4)}
    widths = [body.inplanes >> (3 - i) for i in range(4)]
    return detection.backbone_utils.BackboneWithFPN(body, layers, widths, width)


def maskrcnn(**options: Any) -> Any:
    backbone = pyramid(resnet50(), 256)
    return Detector(detection.MaskRCNN(backbone, 2, min_size=320, max_size=320, **options))


def small_maskrcnn(**options: Any) -> Any:
    """The same graph, with a thin backbone and few proposals."""
    body = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1])
    sizes = {"rpn_pre_nms_top_n_test": 40, "rpn_post_nms_top_n_test": 12, "min_size": 64}
    heads = {"mask_head": detection.mask_rcnn.MaskRCNNHeads(8, [256], 1), "max_size": 64}
    network = detection.MaskRCNN(
        pyramid(body, 8), 3, box_detections_per_img=4, **sizes, **heads, **options
    )
    return Detector(network)


def fasterrcnn_mobilenet() -> Any:
    backbone = torchvision.models.mobilenet_v2().features
    backbone.out_channels = 1280
    # Without statistics of its own, an untrained MobileNet's activations die out.
    for layer in backbone.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    backbone(torch.rand(2, 3, 160, 160))
    anchors = detection.rpn.AnchorGenerator(((32, 64, 128, 256, 512),), ((0.5, 1.0, 2.0),))
    pool = torchvision.ops.MultiScaleRoIAlign(["0"], 7, 2)
    options = {"rpn_anchor_generator": anchors, "box_roi_pool": pool}
    return Detector(detection.FasterRCNN(backbone, 2, min_size=320, max_size=320, **options))


class ProposalFeatures(Module):  # type: ignore[misc]
    """The static part of Mask R-CNN: the backbone, the pyramid and the proposals' head."""

    def __init__(self) -> None:
        super().__init__()
        network = maskrcnn().network
        self.backbone, self.head = network.backbone, network.rpn.head

    def forward(self, images: Any) -> Any:
        features = list(self.backbone(images).values())
        scores, boxes = self.head(features)
        return *features, *scores, *boxes
