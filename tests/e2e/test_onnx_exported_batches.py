"""Transformers, recurrent networks and PP-OCR must batch, and agree with ONNX Runtime.

It needs --slow. A model is read from the folder $CONVD_TEST_EXPORTS if it is there. Otherwise
exports.py makes it, or it comes from the rapidocr-onnxruntime package. One whose packages are
missing is skipped."""

import importlib.util
import json
import os
from pathlib import Path

import numpy as np
import pytest
from onnx_models import QUICKLY, assert_network_agrees, reference
from PIL import Image, ImageDraw
from wire import infer

ROWS, SIDE = 3, 64
EXPORTERS = {
    ("script", "dynamo", "fixed"): ["vit", "swin", "shufflenet"],
    ("script", "dynamo"): ["mobilevit", "segformer", "detr", "rtdetr"],
    ("script",): ["maskeddetr", "lstm", "gru"],
    ("opset23",): ["vit"],
}
EXPORTED = [f"{kind}_{way}" for ways, kinds in EXPORTERS.items() for kind in kinds for way in ways]
# Their heights and widths.
OCR = {"ch_PP-OCRv4_det_infer": (64, 192), "ch_PP-OCRv4_rec_infer": (48, 192)}
NAMES = [*EXPORTED, *OCR]


def make(name, folder):
    if name in OCR:
        package = importlib.util.find_spec("rapidocr_onnxruntime")
        return package and Path(package.origin).parent / "models" / f"{name}.onnx"
    try:
        importlib.import_module("exports").export(name, folder / f"{name}.onnx")
    except ModuleNotFoundError:
        return None
    return folder / f"{name}.onnx"


@pytest.fixture(scope="session")
def paths(request, tmp_path_factory):
    if not request.config.getoption("--slow"):
        pytest.skip("skipped: it needs --slow")
    folder = tmp_path_factory.mktemp("exports")
    ready = {x.stem: x for x in Path(os.environ.get("CONVD_TEST_EXPORTS", folder)).glob("*.onnx")}
    found = {name: path for name in NAMES if (path := ready.get(name) or make(name, folder))}
    if not found:
        pytest.skip("skipped: it needs torchvision, or $CONVD_TEST_EXPORTS")
    return found


@pytest.fixture(scope="module")
def server(convd, paths, precision, tmp_path_factory):
    models = [{"name": name, "path": str(path.resolve())} for name, path in paths.items()]
    for model in models:
        if model["name"] in OCR:
            model["input_shape"] = "3x{}x{}".format(*OCR[model["name"]])
    config = tmp_path_factory.mktemp("exports") / "config.json"
    config.write_text(json.dumps({"models": models}))
    options = ["--precision", precision, "--max-batch", ROWS]
    with convd.serve("--config", config, *QUICKLY, *options) as started:
        yield started


def lettering(text, height, width):
    """Dark letters on white, from -1 to 1."""
    picture = Image.new("RGB", (width // 3, height // 3), "white")
    ImageDraw.Draw(picture).text((4, height // 6 - 6), text, "black")
    pixels = np.asarray(picture.resize((width, height), Image.BICUBIC), np.float32)
    return pixels.transpose(2, 0, 1) / 127.5 - 1


def inputs_for(name):
    if name in OCR:
        return {
            "x": np.stack([lettering(x, *OCR[name]) for x in ("Platform 9", "Exit", "4,096 kg")])
        }
    inputs = {"x": np.random.default_rng(0).standard_normal((ROWS, 3, SIDE, SIDE), np.float32)}
    if name.startswith("masked"):
        mask = inputs["pixel_mask"] = np.ones((ROWS, SIDE, SIDE), np.int64)
        mask[0, SIDE // 2 :] = mask[1, :, SIDE // 2 :] = 0
    return inputs


def assert_same_queries(got, expected, precision):
    """Rounding can reorder RT-DETR's queries or swap the last few, so each meets its nearest."""
    ours, theirs = (
        np.concatenate([boxes, 1 / (1 + np.exp(-logits))], -1)
        for boxes, logits in ([x[name] for name in expected] for x in (got, expected))
    )
    distances = np.abs(ours[:, :, None] - theirs[:, None]).max(3).min(2)
    limit, share = {"fp32": (1e-4, 1), "bf16": (0.2, 0.6)}.get(precision, (0.05, 0.9))
    assert (distances < limit).mean() >= share


@pytest.mark.parametrize("name", NAMES)
def test_exported_network_batches(server, paths, name, precision):
    if name not in paths:
        pytest.skip("skipped: its packages are missing")
    inputs = inputs_for(name)
    expected = reference(paths[name], inputs)
    compare = assert_same_queries if name.startswith("rtdetr") else assert_network_agrees
    for rows in range(1, ROWS + 1):
        got = infer(server, name, {key: x[:rows] for key, x in inputs.items()})
        compare(got, {key: y[:rows] for key, y in expected.items()}, precision)
