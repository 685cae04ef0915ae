"""Exports small networks with seeded weights: `exports.py FOLDER NAME...` writes each NAME.onnx. A
name is a network's and an exporter's, as in swin_dynamo. It needs PyTorch and torchvision, and some
names need timm, transformers or onnxscript."""

import sys
from pathlib import Path

import torch
from torch import nn
from torchvision import models

ROWS, SIDE = 3, 64


class Fields(nn.Module):
    """Gives some of the results of a network of the transformers library."""

    def __init__(self, network, *names):
        super().__init__()
        self.network, self.names = network, names

    def forward(self, x, pixel_mask=None):
        results = self.network(x) if pixel_mask is None else self.network(x, pixel_mask)
        return tuple(results[name] for name in self.names)


class Crnn(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.columns = nn.Sequential(nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.MaxPool2d((16, 1)))
        self.cells = cell(32, 64, 2, bidirectional=True)
        self.classes = nn.Linear(128, 37)

    def forward(self, x):
        steps, _ = self.cells(self.columns(x).squeeze(2).permute(2, 0, 1))
        return self.classes(steps).transpose(0, 1)


def mobilevit():
    import timm

    return timm.create_model("mobilevit_xxs", num_classes=10)


def segformer():
    import transformers as t

    settings = t.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[16, 32, 40, 64], decoder_hidden_size=32, num_labels=5
    )
    return Fields(t.SegformerForSemanticSegmentation(settings), "logits")


DECODER = {"d_model": 64, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "decoder_layers": 2}
BACKBONE = {"embedding_size": 16, "hidden_sizes": [16, 32, 32, 64], "depths": [1] * 4}


def detr():
    import transformers as t

    settings = t.DetrConfig(
        use_timm_backbone=False,
        use_pretrained_backbone=False,
        backbone=None,
        backbone_config=t.ResNetConfig(**BACKBONE),
        encoder_layers=1,
        num_queries=10,
        init_std=0.1,
        **DECODER,
    )
    return Fields(t.DetrForObjectDetection(settings), "logits", "pred_boxes")


def rtdetr():
    """Its own initial weights would sample every query at the same offsets."""
    import transformers as t

    settings = t.RTDetrConfig(
        backbone_config=t.RTDetrResNetConfig(layer_type="basic", out_indices=[2, 3, 4], **BACKBONE),
        encoder_in_channels=[32, 32, 64],
        encoder_hidden_dim=32,
        decoder_in_channels=[32] * 3,
        decoder_attention_heads=4,
        num_queries=30,
        **DECODER,
    )
    network = t.RTDetrForObjectDetection(settings).eval()
    for weights in network.parameters():
        if weights.dim() > 1:
            weights.data.normal_(0, weights[0].numel() ** -0.5)
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.train()
            norm.momentum = 1
    network(torch.randn(16, 3, SIDE, SIDE))
    return Fields(network, "pred_boxes", "logits")


NETWORKS = {
    "vit": lambda: models.VisionTransformer(SIDE, 16, 2, 4, 64, 128, num_classes=10),
    "swin": lambda: models.SwinTransformer([4, 4], 24, [2, 2], [2, 4], [4, 4], num_classes=10),
    "shufflenet": lambda: models.ShuffleNetV2([2, 2, 2], [24, 48, 96, 192, 256], 10),
    "lstm": lambda: Crnn(nn.LSTM),
    "gru": lambda: Crnn(nn.GRU),
    "mobilevit": mobilevit,
    "segformer": segformer,
    "detr": detr,
    "maskeddetr": detr,
    "rtdetr": rtdetr,
}


def export(name, path):
    kind, exporter = name.split("_")
    torch.manual_seed(0)
    network, inputs = NETWORKS[kind]().eval(), {"x": torch.randn(ROWS, 3, SIDE, SIDE)}
    for parameter in network.parameters():
        if not parameter.any():  # zeros would hide a fault
            parameter.data.normal_(0, 0.05)
    if kind == "maskeddetr":
        inputs["pixel_mask"] = torch.ones(ROWS, SIDE, SIDE, dtype=torch.int64)
    dynamo = {
        "dynamo": True,
        "dynamic_shapes": ({0: torch.export.Dim("n")},) * len(inputs),
        "external_data": False,
    }
    options = {
        "script": {"dynamo": False, "dynamic_axes": {port: {0: "n"} for port in inputs}},
        "fixed": {"dynamo": False},
        "dynamo": dynamo,
        "opset23": dynamo | {"opset_version": 23},
    }[exporter]
    torch.onnx.export(network, tuple(inputs.values()), path, input_names=list(inputs), **options)


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        export(wanted, Path(sys.argv[1]) / f"{wanted}.onnx")
