"""A model's files are copied over while convd reads them. It lives, and serves no mixture."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_models import QUICKLY, Sketch
from wire import infer

FEATURES, LAYERS = 512, 4
ONES = {"x0": np.ones((1, FEATURES), np.float32)}


def write_release(convd, folder, kind, gain):
    """A model whose every layer multiplies by the gain. Gives the name of its main file."""
    folder.mkdir()
    g = Sketch()
    x = g.input("N", FEATURES)
    for _ in range(LAYERS):
        x = g.Relu(g.MatMul(x, np.full((FEATURES, FEATURES), gain / FEATURES)))
    external = kind == "external data"
    onnx.save(g.model(x), folder / "m.onnx", save_as_external_data=external, location="m.data")
    if kind != "safetensors":
        return "m.onnx"
    convd.run("convert", folder / "m.onnx", folder / "m.json")
    return "m.json"


@pytest.mark.parametrize(
    ("kind", "weights"),
    [("onnx", "m.onnx"), ("external data", "m.data"), ("safetensors", "m.safetensors")],
)
def test_copying_over_weights_during_reloads(convd, tmp_path, kind, weights):
    for gain in (1, 2):
        main = write_release(convd, tmp_path / str(gain), kind, gain)
    live = shutil.copytree(tmp_path / "1", tmp_path / "live")

    def copy(gain):
        shutil.copyfile(tmp_path / str(gain) / weights, live / weights)

    def answers():
        return set(next(iter(infer(server, "m", ONES).values())).ravel())

    options = [*QUICKLY, "--precision", "fp32", "--max-batch", 1]
    with convd.serve(f"m={live / main}", *options) as server, ThreadPoolExecutor(1) as copier:
        for turn in range(10):
            copies = [copier.submit(copy, 1 + (turn + i) % 2) for i in range(3)]
            server.reload()
            assert answers() in ({1}, {2**LAYERS})
            for done in copies:
                done.result()
        copy(2)
        assert server.reload() == 0
        assert answers() == {2**LAYERS}


@pytest.mark.parametrize("replaced", ["m.onnx", "m.data"])
def test_all_shapes_of_a_model_come_from_the_same_files(convd, tmp_path, replaced):
    g = Sketch()
    model = g.model(g.GlobalAveragePool(g.conv(g.input("N", 32, "H", "W"), 32, 2)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    labels = tmp_path / "labels.txt"
    os.mkfifo(labels)  # it holds convd up between one shape and the next

    def replace_files():
        with labels.open("w") as pipe:
            for source, name in [(tmp_path / replaced, replaced), (None, labels.name)]:
                (tmp_path / "new").write_bytes(source.read_bytes() if source else b"a\nb\n")
                (tmp_path / "new").rename(tmp_path / name)
            pipe.write("a\nb\n")

    shapes = ["--input-shape", "32x4x4", "--input-shape", "32x8x8"]
    with ThreadPoolExecutor(1) as other:
        other.submit(replace_files)
        try:
            done = convd.run(
                "serve",
                tmp_path / "m.onnx",
                *shapes,
                "--labels",
                labels,
                "--listen",
                "127.0.0.1:0",
                status=1,
            )
        finally:
            os.close(
                os.open(labels, os.O_RDONLY | os.O_NONBLOCK)
            )  # frees a writer that still waits
    assert "changed while it was read" in done.stderr
