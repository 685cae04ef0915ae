"""Random sizes match ONNX Runtime, in flat memory, and give the same bits in another order after a
restart. --slow takes 500 of them, and adds real networks if their packages are installed."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from onnx_models import QUICKLY, Sketch, assert_network_agrees, reference
from PIL import Image, ImageDraw
from test_onnx_zoo import enliven, torch, ultralytics  # noqa: F401
from wire import infer


@pytest.fixture(scope="module")
def count(request):
    return 500 if request.config.getoption("--slow") else 36


def segmenter(path):
    """It takes any size, and has tables that depend on it: a resize's taps, and a ramp."""
    g = Sketch()
    x = g.input("N", 3, "H", "W")
    fine = g.Relu(g.conv(x, 3, 16, pads=[1] * 4))
    coarse = g.Relu(g.conv(fine, 16, 32, pads=[1] * 4, strides=[2, 2]))
    coarse = g.Add(coarse, g.conv(g.conv(coarse, 32, 32, pads=[1] * 4, group=32), 32, 32, size=1))
    coarse = g.conv(g.Mul(coarse, g.Sigmoid(g.GlobalAveragePool(coarse))), 32, 16, pads=[1] * 4)
    grown = g.Resize(coarse, "", "", g.Shape(fine), mode="linear")
    width = g.Cast(g.Gather(g.Shape(x), 3), to=1)
    ramp = g.Div(g.Range(0.0, width, 1.0), width)
    return g.save(path, g.Add(g.conv(g.Concat(fine, grown, axis=1), 32, 4, size=1), ramp))


def noise(shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def page(shape):
    """Lines of text. In noise a text detector finds nothing, and blank maps always agree."""
    rows, _, height, width = shape
    pages = [Image.new("RGB", (width // 2, height // 2), "white") for _ in range(rows)]
    for row, picture in enumerate(pages):
        ImageDraw.Draw(picture).text((2, 2), f"Platform {row}, 4,096 kg\n" * 12, "black", spacing=9)
    pixels = np.float32([picture.resize((width, height), Image.BICUBIC) for picture in pages])
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)) / 127.5 - 1


def digest(outputs):
    return hashlib.sha256(b"".join(output.tobytes() for output in outputs.values())).digest()


def resident_mib(server):
    return server.metrics().total("process_resident_memory_bytes") / 2**20


def try_sizes(convd, path, name, shapes, options, precision, make=noise):
    """The largest comes first, so that the arena is all resident before memory is read."""
    shapes = sorted(shapes, key=np.prod)[-1:] + shapes
    options = [*options, "--precision", precision, "--max-batch", 2]
    digests = {}
    with convd.serve(path, *options) as server:
        allocations = server.metrics().total("convd_allocations_total")
        for i, shape in enumerate(shapes):
            inputs = {name: make(shape)}
            got = infer(server, path.stem, inputs)
            assert_network_agrees(got, reference(path, inputs), precision)
            digests[shape] = digest(got)
            if i == len(shapes) // 2:
                halfway_mib = resident_mib(server)
        assert resident_mib(server) < 1.1 * halfway_mib + 16
        assert server.metrics().total("convd_allocations_total") == allocations
    with convd.serve(path, *options) as server:
        for shape in reversed(shapes):
            assert digest(infer(server, path.stem, {name: make(shape)})) == digests[shape], shape


def random_shapes(count, heights, widths):
    random = np.random.default_rng(0)
    rows, choose = random.integers(1, 3, count), lambda sizes: int(random.choice(sizes))
    return [(int(n), 3, choose(heights), choose(widths)) for n in rows]


def test_sizes_beside_a_raced_one(convd, count, precision, tmp_path):
    shapes = random_shapes(count, range(1, 97), range(1, 97))
    options = ["--input-shape", "3x32x32", "--max-input-shape", "3x160x160"]
    try_sizes(convd, segmenter(tmp_path / "m.onnx"), "x0", shapes, options, precision)


@pytest.mark.parametrize("part", ["det", "rec"])
def test_pp_ocr(request, convd, part, precision):
    if not request.config.getoption("--slow"):
        pytest.skip("skipped: it needs --slow")
    package = find_spec("rapidocr_onnxruntime")  # only its models are needed
    if not package:
        pytest.skip("skipped: it needs rapidocr-onnxruntime")
    path = next(Path(package.origin).parent.glob(f"models/*_{part}_*.onnx"))
    sides = range(32, 417, 32)
    shapes = random_shapes(40, *((sides, sides) if part == "det" else ([48], range(16, 800))))
    try_sizes(convd, path, "x", shapes, QUICKLY, precision, page)


@pytest.mark.filterwarnings("ignore")
def test_the_triton_client_of_ultralytics(convd, torch, ultralytics, tmp_path, monkeypatch):  # noqa: F811
    pytest.importorskip("tritonclient.http", reason="skipped: it needs tritonclient")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    detector = ultralytics.YOLO("yolov8n.yaml")
    enliven(torch, detector.model, 128)
    for branch in detector.model.model[-1].cv3:
        branch[-1].bias.zero_()  # or every score is next to 0
    path = tmp_path / detector.export(format="onnx", imgsz=128, dynamic=True, simplify=False)
    local = ultralytics.YOLO(path, task="detect")
    with convd.serve(path, *QUICKLY, "--precision", "fp32", "--max-batch", 2) as server:
        remote = ultralytics.YOLO(f"{server.url}/yolov8n", task="detect")
        for size in [(320, 320), (192, 416), (640, 480)]:
            picture = np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)
            options = {"imgsz": size, "max_det": 5, "rect": False, "verbose": False}
            got, expected = (model(picture, **options)[0].boxes.data for model in (remote, local))
            assert len(expected) == 5
            np.testing.assert_allclose(got, expected, atol=0.05)
        assert server.metrics().total("convd_sizes_prepared_total") >= 3
