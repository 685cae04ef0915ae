"""Image files reach the network as Pillow would deliver them. Each model here hands its input
back, so the pixels themselves are compared."""

import io
import json
import struct

import numpy as np
import pytest
from onnx import TensorProto, helper
from pictures import adam7_rows, exif, npy, png_by_hand, png_chunk, predict, saved, scene
from PIL import Image, ImageOps
from wire import decode, encode, infer, infer_path

WIDTH, HEIGHT = 40, 24
QUICKLY = ("--tuning", "heuristic", "--workers", 1, "--max-batch", 2, "--precision", "fp32")
FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos": Image.LANCZOS}
MIRRORS = {name: {"interpolation": name} for name in FILTERS} | {
    "exact": {"resize": "none"},
    "grey": {"shape": [1, HEIGHT, WIDTH]},
    "crop": {"shape": [3, 24, 24], "crop_fraction": 0.8, "interpolation": "bicubic"},
    "last": {"shape": [HEIGHT, WIDTH, 3], "std": [1, 2, 4]},
    "narrow": {"shape": [4, 5, 3], "std": [1, 2, 4, 8]},
    "pad": {"resize": "pad", "pad_value": 114},
}
SCENE = scene(WIDTH, HEIGHT)
PIXELS = np.asarray(SCENE)
JPEG, PNG = saved(SCENE, "JPEG"), saved(SCENE, "PNG")
PROGRESSIVE = saved(SCENE, "JPEG", progressive=True)


@pytest.fixture(scope="module")
def mirrors(convd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirrors")
    for name, keys in MIRRORS.items():
        port = {"name": "x", "shape": [3, HEIGHT, WIDTH], "scale": 1} | keys
        spec = {"inputs": [port], "layers": [{"op": "relu"}]}
        (folder / f"{name}.json").write_text(json.dumps(spec))
    with convd.serve(*folder.glob("*.json"), *QUICKLY) as server:
        yield server


def seen(server, model, file):
    """As [height, width, channels]."""
    return decode(predict(server, model, file))["output"][0].transpose(1, 2, 0)


def opened(file):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))


def with_alpha(image):
    image = image.copy()
    image.putalpha(scene(WIDTH, HEIGHT, seed=1).convert("L"))
    return image


def deep(pixels):
    return (pixels.astype(np.uint16) * 257).astype(">u2")


GREY = SCENE.convert("L")
GREY_PIXELS = np.asarray(GREY.convert("RGB"))
PALETTE = SCENE.quantize(16)
LOSSLESS = {
    "rgb": (PNG, PIXELS),
    "alpha": (saved(with_alpha(SCENE), "PNG"), PIXELS),
    "grey": (saved(GREY, "PNG"), GREY_PIXELS),
    "grey and alpha": (saved(with_alpha(GREY), "PNG"), GREY_PIXELS),
    "one bit": (saved(SCENE.convert("1"), "PNG"), SCENE.convert("1").convert("RGB")),
    "palette": (saved(PALETTE, "PNG", bits=4), PALETTE.convert("RGB")),
    "clear palette entry": (saved(PALETTE, "PNG", transparency=3), PALETTE.convert("RGB")),
    "clear colour": (saved(SCENE, "PNG", transparency=SCENE.getpixel((0, 0))), PIXELS),
    "16-bit": (png_by_hand(WIDTH, HEIGHT, 16, 2, deep(PIXELS)), PIXELS),
    "16-bit grey": (png_by_hand(WIDTH, HEIGHT, 16, 0, deep(GREY_PIXELS[..., 0])), GREY_PIXELS),
    "interlaced": (png_by_hand(WIDTH, HEIGHT, 8, 2, adam7_rows(PIXELS), interlaced=True), PIXELS),
    "gamma": (PNG[:33] + png_chunk(b"gAMA", struct.pack(">I", 100000)) + PNG[33:], PIXELS),
    "a broken profile": (saved(SCENE, "PNG", icc_profile=b"nonsense"), PIXELS),
    "no end chunk": (PNG[:-12], PIXELS),
    "exif first": (saved(SCENE.transpose(Image.ROTATE_90), "PNG", exif=exif(6)), PIXELS),
    "exif last": (
        png_by_hand(
            WIDTH, HEIGHT, 8, 2, PIXELS[::-1], last=png_chunk(b"eXIf", exif(4).tobytes()[6:])
        ),
        PIXELS,
    ),
    "npy": (npy(PIXELS), PIXELS),
    "npy in Fortran order": (npy(np.asfortranarray(PIXELS)), PIXELS),
    "npy of doubles": (npy(PIXELS.transpose(2, 0, 1).astype(">f8")), PIXELS),
}


@pytest.mark.parametrize("kind", LOSSLESS)
def test_a_lossless_file_gives_its_pixels(mirrors, kind):
    file, pixels = LOSSLESS[kind]
    np.testing.assert_array_equal(seen(mirrors, "exact", file), pixels)


JPEGS = {
    "baseline": JPEG,
    "full chroma": saved(SCENE, "JPEG", subsampling=0, quality=100),
    "progressive": PROGRESSIVE,
    "grey": saved(GREY, "JPEG"),
    "cmyk": saved(Image.merge("CMYK", [*SCENE.split(), GREY]), "JPEG"),
    "restart markers": saved(SCENE, "JPEG", restart_marker_blocks=1),
    "a video after it": JPEG + b"\0\0\0\x18ftypmp42" * 9,
    "padding between segments": JPEG[:20] + b"\0\0\0" + JPEG[20:],
} | {
    f"orientation {turn}": saved(
        SCENE if turn < 5 else scene(HEIGHT, WIDTH), "JPEG", exif=exif(turn)
    )
    for turn in range(1, 9)
}


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_gives_pillows_pixels(mirrors, kind):
    np.testing.assert_array_equal(seen(mirrors, "exact", JPEGS[kind]), opened(JPEGS[kind]))


def test_a_jpeg_may_lack_its_end_marker(mirrors):
    np.testing.assert_array_equal(seen(mirrors, "exact", JPEG[:-2]), opened(JPEG))


@pytest.mark.parametrize("size", [(301, 173), (7, 5), (1, 1), (WIDTH, 99), (500, 3)], ids=str)
@pytest.mark.parametrize("interpolation", FILTERS)
def test_resizing_is_pillows(mirrors, interpolation, size):
    image = scene(*size)
    expected = image.resize((WIDTH, HEIGHT), FILTERS[interpolation])
    np.testing.assert_array_equal(seen(mirrors, interpolation, saved(image, "PNG")), expected)


def test_each_rule_and_what_the_reply_says_of_it(mirrors):
    image = scene(90, 60)
    file = saved(image.transpose(Image.ROTATE_270), "PNG", exif=exif(8))
    cropped = image.resize((45, 30), Image.BICUBIC).crop((10, 3, 34, 27))
    np.testing.assert_array_equal(seen(mirrors, "crop", file), cropped)
    np.testing.assert_array_equal(seen(mirrors, "crop", npy(np.asarray(image))), cropped)
    padded = Image.new("RGB", (WIDTH, HEIGHT), (114, 114, 114))
    padded.paste(image.resize((36, 24), Image.BILINEAR), (2, 0))
    np.testing.assert_array_equal(seen(mirrors, "pad", file), padded)
    grey = image.convert("L").resize((WIDTH, HEIGHT), Image.BILINEAR)
    np.testing.assert_array_equal(seen(mirrors, "grey", file)[..., 0], grey)

    assert predict(mirrors, "crop", file).json()["preprocessing"] == [
        {"input": "x", "format": "png", "rows": 1, "settings": "model", "size": [90, 60]}
        | {"orientation": 8, "resize": "crop", "crop_fraction": 0.8, "interpolation": "bicubic"}
        | {"resized": [45, 30], "offset": [-10, -3], "channel_order": "rgb", "scale": 1}
        | {"mean": [0, 0, 0], "std": [1, 1, 1]}
    ]
    assert "default preprocessing" not in mirrors.log


def test_a_list_of_stds_shows_which_axis_is_the_channels(mirrors):
    assert (decode(predict(mirrors, "last", PNG))["output"] == PIXELS / [1, 2, 4]).all()
    planes = PIXELS[None, :4, :5]
    expected = planes / np.reshape([1, 2, 4, 8], (4, 1, 1))
    assert (infer(mirrors, "narrow", {"x": planes})["output"] == expected).all()
    assert (decode(predict(mirrors, "narrow", npy(planes)))["output"] == expected).all()
    assert "no grey or colour picture" in predict(mirrors, "narrow", PNG).json()["error"]


def jpeg_of_size(width, height):
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + struct.pack(">HH", height, width) + JPEG[at + 4 :]


LAST_SCAN = PROGRESSIVE.rindex(b"\xff\xda")
FIRST_SCAN = PROGRESSIVE[PROGRESSIVE.index(b"\xff\xda") :].split(b"\xff\xc4")[0]
# A scan that claims all its bits may be repeated.
WHOLE_SCAN = FIRST_SCAN[:13] + b"\0" + FIRST_SCAN[14:]
REFUSED = {
    "nothing": (b"", "an empty file"),
    "gif": (saved(SCENE, "GIF"), "a GIF image"),
    "webp": (saved(SCENE, "WEBP"), "a WebP image"),
    "bmp": (saved(SCENE, "BMP"), "a BMP image"),
    "tiff": (saved(SCENE, "TIFF"), "a TIFF"),
    "heic": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a HEIC image"),
    "html": (b"<!DOCTYPE html><title>404</title>", "an HTML page"),
    "json": (b'{"inputs": []}', "this is JSON"),
    "curl without its @": (b"cat.jpg", "no format that convd knows"),
    "jpeg cut in its header": (JPEG[:100], "JPEG file is cut off"),
    "jpeg cut in its data": (JPEG[:-60], "JPEG file is cut off"),
    "jpeg cut between scans": (PROGRESSIVE[:LAST_SCAN], "JPEG file is cut off"),
    "jpeg with a hole": (JPEG[:-100] + JPEG[-2:], "premature end of data"),
    "jpeg of endless scans": (
        PROGRESSIVE.replace(FIRST_SCAN, WHOLE_SCAN * 101),
        "limit of 100 scans",
    ),
    "huge jpeg": (jpeg_of_size(9000, 8000), "9000 x 8000, over the limit of 67108864 pixels"),
    "png cut": (PNG[:-200], "PNG file is cut off"),
    "png with a flipped byte": (PNG[:99] + bytes([PNG[99] ^ 1]) + PNG[100:], "cannot read the PNG"),
    "png sent as text": (PNG.replace(b"\r\n", b"\n"), "ASCII conversion"),
    "huge png": (png_by_hand(2**31 - 1, 2**31 - 1, 8, 0, []), "over the limit"),
    "thin png": (png_by_hand(70000, 1, 8, 0, []), "65500 on a side"),
    "another size": (saved(scene(8, 9), "PNG"), "8 x 9, expected 40 x 24"),
    "npy cut": (npy(PIXELS)[:-1], "cut off"),
    "floats of another size": (npy(np.zeros((3, 8, 8), np.float32)), "expected [N, 3, 24, 40]"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_bad_file_is_refused_with_the_cause(mirrors, kind):
    file, cause = REFUSED[kind]
    reply = predict(mirrors, "exact", file)
    assert reply.status == 400
    assert cause in reply.json()["error"]


def write_onnx_mirror(path, shape, datatype=TensorProto.FLOAT):
    graph = helper.make_graph(
        [helper.make_node("Cast", ["x"], ["output"], to=TensorProto.FLOAT)],
        "mirror",
        [helper.make_tensor_value_info("x", datatype, shape)],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, shape)],
    )
    path.write_bytes(helper.make_model(graph).SerializeToString())
    return path


def test_onnx_models_take_settings_from_every_source(convd, tmp_path):
    write_onnx_mirror(tmp_path / "first.onnx", ["N", 3, HEIGHT, WIDTH])
    write_onnx_mirror(tmp_path / "last.onnx", [1, HEIGHT, WIDTH, 3])
    config = {"std": [1, 2, 4], "models": ["first.onnx", {"path": "last.onnx", "resize": "none"}]}
    (tmp_path / "convd.json").write_text(json.dumps(config))
    flags = ("--config", tmp_path / "convd.json", "--channel-order", "BGR", "--scale", "1/2")
    expected = ((PIXELS[..., ::-1] / 2 - [104, 117, -3]) / [1, 2, 4])[None]
    with convd.serve(*flags, *QUICKLY, env={"CONVD_MEAN": "104,117,-3"}) as server:
        np.testing.assert_array_equal(seen(server, "first", PNG), expected[0])
        np.testing.assert_array_equal(decode(predict(server, "last", PNG))["output"], expected)
        tensor = {"x": PIXELS[None]}
        np.testing.assert_array_equal(
            infer(server, "first", tensor)["output"], expected.transpose(0, 3, 1, 2)
        )
        refusal = server.call("POST", infer_path("last"), *encode(tensor))
        assert (refusal.status, "channels last" in refusal.json()["error"]) == (400, True)
        assert "default preprocessing" not in server.log


def test_the_default_is_warned_of_and_reported(convd, tmp_path):
    spec = {"inputs": [{"name": "x", "shape": [3, HEIGHT, WIDTH]}], "layers": [{"op": "relu"}]}
    floats = tmp_path / "floats.json"
    floats.write_text(json.dumps(spec))
    pixels = write_onnx_mirror(tmp_path / "pixels.onnx", [1, 3, HEIGHT, WIDTH], TensorProto.UINT8)
    with convd.serve(floats, pixels, *QUICKLY) as server:
        assert "model floats: a photograph for input x gets only the default" in server.log
        assert predict(server, "floats", PNG).json()["preprocessing"][0]["settings"] == "default"
        np.testing.assert_allclose(seen(server, "floats", PNG), PIXELS / 255, rtol=1e-6)
        np.testing.assert_array_equal(seen(server, "pixels", PNG), PIXELS)


@pytest.mark.parametrize(
    ("options", "mean", "std"),
    [
        (["imagenet", "--channel-order", "bgr"], [0.406, 0.456, 0.485], [0.225, 0.224, 0.229]),
        (
            ["imagenet", "--channel-order", "bgr", "--mean", "0,1,2"],
            [0, 1, 2],
            [0.225, 0.224, 0.229],
        ),
        (["caffe", "--channel-order", "rgb"], [123, 117, 104], [1, 1, 1]),
        (["caffe", "--channel-order", "BGR"], [104, 117, 123], [1, 1, 1]),
    ],
)
def test_a_presets_numbers_follow_their_colours(convd, tmp_path, options, mean, std):
    model = write_onnx_mirror(tmp_path / "m.onnx", [1, 3, HEIGHT, WIDTH])
    (tmp_path / "x.png").write_bytes(PNG)
    done = convd.run("run", model, tmp_path / "x.png", "--json", *QUICKLY, "--preprocess", *options)
    (used,) = json.loads(done.stdout)["preprocessing"]
    assert used["mean"] + used["std"] == pytest.approx(mean + std)


def test_a_newcomers_slips_are_named(convd, tmp_path):
    model = write_onnx_mirror(tmp_path / "m.onnx", [1, 3, HEIGHT, WIDTH])
    for slip in ("--mean", "0,116.3,103.5"), ("--std", 58):
        assert "add --scale 1" in convd.run("explain", model, *slip, status=1).stderr
        convd.run("explain", model, *QUICKLY, *slip, "--scale", 1)
    with convd.serve(
        model, *QUICKLY, "--preprocess", "unit", "--mean", "123.7,116.3,103.5"
    ) as server:
        assert "a mean in pixel values needs --scale 1" in server.log
        for body in b"cat.png", PNG.replace(b"\n", b"").replace(b"\r", b""):
            assert "--data-binary @FILE" in predict(server, "m", body).json()["error"]
        assert "curl" not in predict(server, "m", PNG[:40]).json()["error"]
        assert "/predict" in server.call("POST", "/v2/models/m/infer", PNG).json()["error"]
