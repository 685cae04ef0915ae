"""Exports a detector with seeded weights: `detectors.py FOLDER NAME...` writes NAME.onnx, and
NAME.input.npy with two pictures in bytes. It needs PyTorch, torchvision and ultralytics.

Untrained detectors give every box the same score. So the batch norms are fitted to the pictures,
and the last layers are scaled until some boxes score well and most do not."""

import os
import sys
import tempfile
from pathlib import Path

os.environ["YOLO_OFFLINE"] = "true"

import numpy as np
import torch
from torch import nn
from torchvision.models import detection

YOLOS = {
    "yolo26n": ("yolo26n", {"dynamic": True, "nms": False}),
    "yolov10n": ("yolov10n", {"dynamic": True, "nms": False}),
    "yolo11n_nms": ("yolo11n", {"nms": True}),
    "yolo11n_nms_dynamic": ("yolo11n", {"nms": True, "dynamic": True}),
}
SIDE = 320


def pictures(side):
    """Two of them, with detail at every scale."""
    layers = [torch.rand(2, 3, cells, cells) for cells in (3, 10, 40, 160)]
    return sum(nn.functional.interpolate(x, side, mode="bilinear") for x in layers) / len(layers)


def fit_batch_norms(network, run):
    """Their positive shifts keep activations nearly linear, so rounding errors do not grow."""
    network.eval()
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.train()
            norm.momentum = 1
            norm.weight.fill_(0.5)
            norm.bias.fill_(1)
    run()
    network.eval()


def fit_outputs(targets, run):
    """Gives each channel of these convolutions its target's mean and deviation."""

    def fit(conv, _, y):
        mean, deviation = targets.pop(conv, (None, None))
        if mean is not None:
            centre = y.mean((0, 2, 3))
            gain = deviation / (y - centre[:, None, None]).std()
            conv.weight *= gain
            conv.bias.copy_((conv.bias - centre) * gain + mean)

    hooks = [conv.register_forward_hook(fit) for conv in targets]
    run()
    for hook in hooks:
        hook.remove()


def export_yolo(name, path):
    from ultralytics import YOLO

    configuration, options = YOLOS[name]
    yolo, images = YOLO(f"{configuration}.yaml"), pictures(SIDE)
    network, head = yolo.model, yolo.model.model[-1]
    fit_batch_norms(network, lambda: network(images))
    targets = {}
    for prefix in ("", "one2one_"):
        targets |= {level[-1]: (2, 0.5) for level in getattr(head, f"{prefix}cv2", None) or []}
        targets |= {level[-1]: (-6, 1.5) for level in getattr(head, f"{prefix}cv3", None) or []}
    fit_outputs(targets, lambda: network(images))
    Path(yolo.export(format="onnx", imgsz=SIDE, simplify=False, **options)).replace(path)
    return images


def export_torchvision(name, path):
    untrained = {"weights": None, "weights_backbone": None, "num_classes": 5}
    if name == "ssdlite":
        network = detection.ssdlite320_mobilenet_v3_large(score_thresh=0.3, **untrained)
        targets = {x[-1]: (0, 0.5) for x in network.head.regression_head.module_list}
        targets |= {x[-1]: (0, 0.4) for x in network.head.classification_head.module_list}
    else:
        network = detection.retinanet_resnet50_fpn(min_size=128, max_size=128, **untrained)
        targets = {
            network.head.regression_head.bbox_reg: (0, 0.2),
            network.head.classification_head.cls_logits: (-6, 1.2),
        }
    images = pictures(network.transform.min_size[0])
    fit_batch_norms(network, lambda: network(images))
    fit_outputs(targets, lambda: network(images))
    outputs = ["boxes", "scores", "labels"]
    torch.onnx.export(
        network, images[:1], path, input_names=["images"], output_names=outputs, dynamo=False
    )
    return images


def main(folder, names):
    torch.set_grad_enabled(False)
    for name in names:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            os.chdir(scratch)  # ultralytics writes into the working folder
            export = export_yolo if name in YOLOS else export_torchvision
            images = export(name, Path("exported.onnx"))
            np.save(folder / f"{name}.input.npy", (255 * images).round().byte().numpy())
            Path("exported.onnx").replace(folder / f"{name}.onnx")
            os.chdir(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
