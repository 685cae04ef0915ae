"""--preprocess and --pad-align, and the refusal of pixels whose range nobody gave."""

import base64
import json
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from onnx_models import QUICKLY, Sketch
from pictures import bytes_request, element, form, npy, predict, saved, scene
from PIL import Image
from wire import decode, encode, infer, infer_path

SIDE = 14
FLAGS = (*QUICKLY, "--max-batch", 1, "--precision", "fp32")
SCENE = scene(56, 32)
PNG = saved(SCENE, "PNG")
BYTES = np.asarray(scene(SIDE, SIDE)).transpose(2, 0, 1)[None].copy()
STRETCHED = np.asarray(SCENE.resize((SIDE, SIDE), Image.BILINEAR), float)
CROPPED = np.asarray(SCENE.resize((28, 16), Image.BILINEAR), float)[1:15, 7:21]


def padded(top, value=114):
    pixels = np.full((SIDE, SIDE, 3), float(value))
    pixels[top : top + 8] = SCENE.resize((SIDE, 8), Image.BILINEAR)
    return pixels


IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PRESETS = {
    "imagenet": (CROPPED / 255 - IMAGENET_MEAN) / IMAGENET_STD,
    "unit": STRETCHED / 255,
    "signed": STRETCHED / 127.5 - 1,
    "raw": STRETCHED,
    "caffe": CROPPED[..., ::-1] - [104, 117, 123],
    "yolo": padded(3) / 255,
    "yolox": padded(0)[..., ::-1],
}
SETTINGS = {name: ({"preprocess": name}, pixels) for name, pixels in PRESETS.items()} | {
    "mean": ({"preprocess": "imagenet", "mean": 0}, CROPPED / 255 / IMAGENET_STD),
    "fit": ({"preprocess": "caffe", "resize": "stretch", "mean": 0}, STRETCHED[..., ::-1]),
    "centred": ({"preprocess": "yolox", "pad_align": "center", "channel_order": "rgb"}, padded(3)),
    "cropped": ({"preprocess": "yolo", "crop_fraction": 0.875}, CROPPED / 255),
    "corner": ({"scale": 1, "pad_align": "corner"}, padded(0, value=0)),
}


def write_mirror(path, shape=("N", 3, SIDE, SIDE), dtype=np.float32):
    g = Sketch()
    return g.save(path, g.Cast(g.input(*shape, dtype=dtype), to=1))


def assert_sees(reply, pixels):
    (output,) = decode(reply).values()
    np.testing.assert_allclose(output[0].transpose(1, 2, 0), pixels, atol=1e-5)


def as_flags(keys):
    return [word for key, value in keys.items() for word in (f"--{key.replace('_', '-')}", value)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("presets")
    write_mirror(folder / "m.onnx")
    write_mirror(folder / "bytes.onnx", dtype=np.uint8)
    write_mirror(folder / "vector.onnx", ("N", 5))
    (folder / "photos").mkdir()
    for name in "ab":
        (folder / "photos" / f"{name}.png").write_bytes(PNG)
    return folder


@pytest.fixture(scope="module")
def server(convd, folder):
    models = [{"name": name, "path": "m.onnx"} | keys for name, (keys, _) in SETTINGS.items()]
    for name, (keys, _) in SETTINGS.items():
        convd.run("convert", "m.onnx", f"{name}-list.json", *as_flags(keys), cwd=folder)
        models.append({"name": f"{name}-list", "path": f"{name}-list.json"})
    convd.run("convert", "m.onnx", "unknown.json", "--resize", "pad", cwd=folder)
    port = {"name": "x0", "shape": [3, SIDE, SIDE], "resize": "stretch"}
    (folder / "plain.json").write_text(json.dumps({"inputs": [port], "layers": [{"op": "relu"}]}))
    models += [
        {"name": "m", "path": "m.onnx", "resize": "crop", "channel_order": "bgr"},
        {"name": "converted", "path": "unknown.json"},
        {"name": "told-later", "path": "unknown.json", "scale": 1},
        {"name": "overruled", "path": "caffe-list.json", "preprocess": "unit"},
        {"name": "bytes-unit", "path": "bytes.onnx", "preprocess": "unit"},
        {"name": "vector-signed", "path": "vector.onnx", "preprocess": "signed"},
        *["bytes.onnx", "vector.onnx", "plain.json"],
    ]
    (folder / "convd.json").write_text(json.dumps({"models": models}))
    with convd.serve("--config", folder / "convd.json", "--allow-shared-memory", *FLAGS) as running:
        yield running


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_reach_the_pixels_and_survive_conversion(server, name):
    for model in name, f"{name}-list":
        assert_sees(predict(server, model, PNG), SETTINGS[name][1])


def test_a_preset_beats_the_models_file(server):
    assert_sees(predict(server, "overruled", PNG), PRESETS["unit"])
    assert_sees(predict(server, "told-later", PNG), padded(3, value=0))


def test_a_preset_reaches_uint8_tensors(server):
    expected = BYTES[0].transpose(1, 2, 0)[..., ::-1] - np.float32([104, 117, 123])
    assert_sees(server.call("POST", infer_path("caffe"), *encode({"x0": BYTES})), expected)
    vector = np.uint8([[0, 51, 102, 204, 255]])
    (output,) = infer(server, "vector-signed", {"x0": vector}).values()
    np.testing.assert_allclose(output, vector / 127.5 - 1, atol=1e-6)


def test_inputs_of_uint8_and_layer_lists_need_no_preset(server):
    assert_sees(predict(server, "bytes", PNG), STRETCHED)
    assert_sees(predict(server, "bytes-unit", PNG), STRETCHED)
    assert_sees(predict(server, "plain", PNG), STRETCHED / 255)


def test_only_a_range_silences_the_warning(server):
    assert "model plain: a photograph for input x0 gets only the default" in server.log
    assert "model m: input x0: the model takes floats" in server.log
    assert "model unit: a photograph" not in server.log
    assert "model unit: input" not in server.log


def assert_lists_the_presets(text):
    assert all(f"--preprocess {name}" in text for name in PRESETS), text


def json_tensor(datatype, shape, **keys):
    return json.dumps({"inputs": [{"name": "x0", "datatype": datatype, "shape": shape} | keys]})


PIXEL_REQUESTS = {
    "png": ("predict", PNG),
    "jpeg": ("predict", saved(SCENE, "JPEG")),
    "array": ("predict", npy(BYTES)),
    "array of another size": ("predict", npy(np.asarray(SCENE))),
    "form": ("predict", form(('name="f"; filename="a.png"', PNG))),
    "file": ("infer", *bytes_request("x0", [1], element(PNG))),
    "base64": ("infer", json_tensor("BYTES", [1], data=[base64.b64encode(PNG).decode()])),
    "binary": ("infer", *encode({"x0": BYTES})),
    "json": ("infer", json_tensor("UINT8", BYTES.shape, data=BYTES.tolist())),
}


@pytest.mark.parametrize("model", ["m", "converted"])
@pytest.mark.parametrize("kind", PIXEL_REQUESTS)
def test_pixels_of_an_unknown_range_are_refused(server, model, kind):
    route, *request = PIXEL_REQUESTS[kind]
    reply = server.call("POST", f"/v2/models/{model}/{route}", *request)
    assert reply.status == 400
    assert_lists_the_presets(reply.json()["error"])


def test_they_are_refused_in_shared_memory_too(server):
    memory = SharedMemory(create=True, size=BYTES.size)
    try:
        region = json.dumps({"key": f"/{memory.name}", "offset": 0, "byte_size": BYTES.size})
        assert server.call("POST", "/v2/systemsharedmemory/region/r/register", region).status == 200
        place = {"shared_memory_region": "r", "shared_memory_byte_size": BYTES.size}
        body = json_tensor("UINT8", BYTES.shape, parameters=place)
        assert_lists_the_presets(server.call("POST", infer_path("m"), body).json()["error"])
    finally:
        memory.close()
        memory.unlink()


def test_bytes_for_an_input_that_is_no_picture_are_refused(server):
    vector = np.zeros((1, 5), np.uint8)
    for reply in (
        predict(server, "vector", npy(vector)),
        server.call("POST", infer_path("vector"), *encode({"x0": vector})),
    ):
        assert "--preprocess unit" in reply.json()["error"]


def test_floats_need_no_range(server):
    floats = BYTES / np.float32(7)
    expected = floats[0].transpose(1, 2, 0)
    assert_sees(predict(server, "m", npy(floats)), expected)
    assert_sees(server.call("POST", infer_path("m"), *encode({"x0": floats})), expected)


def test_commands_refuse_them_too(convd, folder, server):
    g = Sketch()
    g.save(folder / "conv.onnx", g.conv(g.input("N", 3, SIDE, SIDE), 3, 8))
    for command in (
        ("run", "conv.onnx", "photos/a.png"),
        ("calibrate", "conv.onnx", "photos", "--output", "scales.json"),
        ("bench", "m", "--url", server.url, "--datatype", "UINT8", "--batches", 1),
    ):
        log = convd.run(*command, status=1, cwd=folder).stderr
        assert_lists_the_presets(log)
        assert "mend or remove" not in log
