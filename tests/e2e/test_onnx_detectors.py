"""Whole detectors against ONNX Runtime. Needs --slow, and ultralytics unless $CONVD_TEST_EXPORTS
names a folder that detectors.py has filled."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_models import QUICKLY, reference
from wire import infer

# The name, and the rows of one request.
DETECTORS = {"yolo26n": 2, "yolov10n": 2, "yolo11n_nms": 1, "yolo11n_nms_dynamic": 1}
DETECTORS |= {"ssdlite": 1, "retinanet": 1}
# How far a score may be off, and a corner as a share of the picture; and the share of detections
# that must have such a partner. Rounding moves some across a threshold or the end of the list.
LIMITS = {"fp32": (1e-3, 0.99), "tf32": (0.02, 0.9), "fp16": (0.02, 0.9), "bf16": (0.1, 0.6)}


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    ready = os.environ.get("CONVD_TEST_EXPORTS")
    if not request.config.getoption("--slow") or not (
        ready or importlib.util.find_spec("ultralytics")
    ):
        pytest.skip("skipped: it needs --slow, and ultralytics")
    if ready:
        return Path(ready)
    made = tmp_path_factory.mktemp("detectors")
    script = Path(__file__).with_name("detectors.py")
    subprocess.run([sys.executable, script, made, *DETECTORS], check=True)
    return made


def detections(outputs, image, side):
    """Rows of four corners, a score and a class."""
    if "boxes" in outputs:
        rows = np.column_stack([outputs[name] for name in ("boxes", "scores", "labels")])
    else:
        rows = outputs["output0"][image]
    return rows[rows[:, 4] > 0] / [side, side, side, side, 1, 1]


@pytest.mark.parametrize("name", DETECTORS)
def test_detector(convd, folder, name, precision):
    path, pictures = folder / f"{name}.onnx", np.load(folder / f"{name}.input.npy")
    pictures = pictures / np.float32(255)
    rows, side = DETECTORS[name], pictures.shape[-1]
    shape = f"images={'' if rows > 1 else '1x'}3x{side}x{side}"
    distance, share = LIMITS[precision]
    options = ["--precision", precision, "--max-batch", rows, "--input-shape", shape]
    with convd.serve(path, *QUICKLY, *options) as server:
        for images in pictures.reshape(-1, rows, 3, side, side):
            outputs = infer(server, name, {"images": images}), reference(path, {"images": images})
            for image in range(rows):
                got, expected = (detections(x, image, side) for x in outputs)
                assert len(expected) >= 20
                near = np.abs(got[:, None] - expected).max(axis=2) < distance
                assert min(near.any(axis=0).mean(), near.any(axis=1).mean()) >= share
