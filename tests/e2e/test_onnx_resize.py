"""A seeded sweep of Resize against ONNX Runtime. $CONVD_TEST_RESIZES lengthens it."""

import os

import numpy as np
import onnxruntime
import pytest
from onnx_models import QUICKLY, Sketch, reference
from wire import infer

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
TRANSFORMS += ["asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SCALES = [0.25, 0.3, 1 / 3, 0.5, 0.6, 2 / 3, 0.75, 0.9, 1, 1.05, 1.2, 1.3, 1.5, 1.7, 2, 2.4, 3]
NODES_PER_MODEL = 200
MODELS = int(os.environ.get("CONVD_TEST_RESIZES", 600)) // NODES_PER_MODEL

onnxruntime.set_default_logger_severity(3)  # it warns of each deprecated transform


def add_resize(g, x):
    """Adds a random Resize, and gives its output and a description."""
    pick = g.random.choice
    mode = str(pick(["nearest", "nearest", "linear", "cubic"]))
    transform = str(pick(TRANSFORMS))
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attributes["nearest_mode"] = str(pick(ROUNDINGS))
    if mode == "cubic":
        attributes["cubic_coeff_a"] = float(pick([-0.75, -0.5]))
        attributes["exclude_outside"] = int(pick(2))
    if mode != "nearest" and transform != "tf_crop_and_resize":
        attributes["antialias"] = int(pick(4) == 0)
    roi = ""
    if transform == "tf_crop_and_resize":
        starts, ends = pick([-0.2, 0, 0.25, 0.4], 2), pick([0.6, 0.75, 1, 1.3], 2)
        roi = [0, 0, *starts.tolist(), 1, 1, *ends.tolist()]
        attributes["extrapolation_value"] = 10.0
    sides = np.array(g.feeds[x].shape[2:])
    while True:
        if pick(2):
            sizes = g.random.integers(1, 48, 2)
            target = ["", [1, 2, *sizes.tolist()]]
        else:
            scales = pick(SCALES, 2)
            sizes, target = (scales * sides).astype(int), [[1.0, 1, *scales.tolist()]]
        if not roi or all(sizes != sides):  # ONNX Runtime fails to crop an axis that keeps its size
            break
    about = f"{g.feeds[x].shape} to {target[-1]}, {attributes}, roi {roi}"
    return g.Resize(x, roi, *target, **attributes), about


@pytest.mark.parametrize("seed", range(MODELS))
def test_random_resizes_agree_with_onnx_runtime(convd, tmp_path, seed):
    g = Sketch(opset=19, seed=seed)
    images = [g.input(1, 2, *map(int, g.random.integers(4, 32, 2))) for _ in range(20)]
    nodes = dict(add_resize(g, images[i % len(images)]) for i in range(NODES_PER_MODEL))
    path = g.save(tmp_path / "m.onnx", *nodes)
    with convd.serve(path, *QUICKLY, "--precision", "fp32") as server:
        got = infer(server, "m", g.feeds)
    wrong = [
        nodes[name]
        for name, wanted in reference(path, g.feeds).items()
        if got[name].shape != wanted.shape or not np.allclose(got[name], wanted, 1e-4, 1e-4)
    ]
    assert not wrong, "\n".join(wrong)


def test_corners_stay_aligned_and_ties_go_the_way_that_is_asked(convd, tmp_path):
    g = Sketch(opset=19)
    x = g.input(1, 1, 1, 14)
    g.feeds[x] = np.arange(14, dtype=np.float32).reshape(1, 1, 1, 14)
    shrink = [1.0, 1, 1, 0.25]  # to 3.5 pixels
    corners = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    crop = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    expected = {
        g.Resize(x, "", shrink, **corners): [0, 6.5, 13],
        g.Resize(x, [0, 0, 0, 0.5, 1, 1, 1, 1], shrink, **crop): [6.5, 9.75, 13],
        g.Resize(x, [0, 0, 0, 0.5, 1, 1, 1, 1], [1.0] * 4, **crop): [i / 2 for i in range(13, 27)],
        g.Resize(x, "", "", [1, 1, 1, 1], nearest_mode="round_prefer_ceil"): [7],
        g.Resize(x, "", "", [1, 1, 1, 1], nearest_mode="round_prefer_floor"): [6],
    }
    path = g.save(tmp_path / "m.onnx", *expected)
    with convd.serve(path, *QUICKLY, "--precision", "fp32") as server:
        got = infer(server, "m", g.feeds)
    assert {name: values.ravel().tolist() for name, values in got.items()} == expected
