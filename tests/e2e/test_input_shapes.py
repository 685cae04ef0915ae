"""A model that is given several input shapes."""

import base64
import json
import shutil

import numpy as np
import pytest
from onnx_models import QUICKLY, Sketch, assert_network_agrees, reference
from pictures import npy, saved
from PIL import Image
from wire import encode, infer, infer_path

SIZES = [(8, 8), (8, 16), (24, 24)]
SHAPES = ["--input-shape", "3x8x8", "--input-shape", "x0=3x8x16", "--input-shape", "3x24x24"]
NAMES = ["x0=3x8x8", "x0=3x8x16", "x0=3x24x24"]
LISTED = " or ".join(NAMES)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    g = Sketch()
    y = g.conv(g.input("N", 3, "H", "W"), 3, 2, pads=[1] * 4)
    return g.save(tmp_path_factory.mktemp("shapes") / "m.onnx", y)


@pytest.fixture(scope="module")
def server(convd, model):
    options = [*QUICKLY, "--precision", "fp32", "--max-batch", 2]
    with convd.serve(
        model, *SHAPES, "--input-shape=3x8x8", "--preprocess=unit", *options
    ) as running:
        yield running


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def picture(height, width, kind="png", **options):
    return saved(Image.new("RGB", (width, height)), kind, **options)


@pytest.mark.parametrize("size", SIZES)
def test_tensors_reach_the_plan_of_their_shape(server, model, size):
    inputs = {"x0": noise(2, 3, *size)}
    assert_network_agrees(infer(server, "m", inputs), reference(model, inputs))
    assert_network_agrees(infer(server, "m", inputs, as_json=["x0"]), reference(model, inputs))
    pixels = np.random.default_rng(1).integers(0, 256, (1, *size, 3), np.uint8)
    scaled = {"x0": pixels.transpose(0, 3, 1, 2) / np.float32(255)}
    assert_network_agrees(infer(server, "m", {"x0": pixels}), reference(model, scaled))


def test_any_other_shape_is_refused_with_the_list(server):
    other = noise(1, 3, 16, 8)
    reply = server.call("POST", infer_path("m"), *encode({"x0": other}))
    assert reply.status == 400
    assert f"[1, 3, 16, 8], expected a batch of {LISTED} (" in reply.json()["error"]
    reply = server.call("POST", "/v2/models/m/predict", npy(other))
    assert reply.status == 400
    assert LISTED in reply.json()["error"]


def test_metadata_leaves_the_differing_axes_open(server):
    metadata, config = server.get("/v2/models/m").json(), server.get("/v2/models/m/config").json()
    assert metadata["inputs"][0]["shape"] == [-1, 3, -1, -1]
    assert metadata["outputs"][0]["shape"] == [-1, 2, -1, -1]
    assert (config["input"][0]["dims"], config["output"][0]["dims"]) == ([3, -1, -1], [2, -1, -1])


def sideways(height, width):
    exif = Image.Exif()
    exif[0x112] = 6
    return picture(width, height, "jpeg", exif=exif)


FILES = {
    "own size": (picture(8, 16), (8, 16)),
    "large": (picture(100, 90, "jpeg"), (24, 24)),
    "large and wide": (picture(90, 160), (8, 16)),
    "small": (picture(6, 5), (8, 8)),
    "wide once upright": (sideways(7, 20), (8, 16)),
    "numbers": (npy(noise(3, 24, 24)), (24, 24)),
    "pixels": (npy(np.zeros((9, 17, 3), np.uint8)), (8, 16)),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_takes_the_nearest_shape_on_both_routes(server, kind):
    file, size = FILES[kind]
    predicted = server.call("POST", "/v2/models/m/predict", file).json()
    assert predicted["outputs"][0]["shape"] == [1, 2, *size]
    tensor = {"name": "x0", "datatype": "BYTES", "shape": [1]}
    tensor["data"] = [base64.b64encode(file).decode()]
    inferred = server.call("POST", infer_path("m"), json.dumps({"inputs": [tensor]})).json()
    assert inferred["outputs"] == predicted["outputs"]


def test_metrics_tell_the_shapes_apart(server):
    before = server.metrics()
    infer(server, "m", {"x0": noise(2, 3, 8, 16)})
    after = server.metrics()
    keys = [(name, *sorted(labels.items())) for name, labels, _ in after.samples]
    assert len(keys) == len(set(keys))
    rows = [
        after.total("convd_batch_rows_total", input_shape=name)
        - before.total("convd_batch_rows_total", input_shape=name)
        for name in NAMES
    ]
    assert rows == [0, 2, 0]
    layers = after.series("convd_layer_algorithm_info")
    assert {labels["input_shape"] for labels, _ in layers} == set(NAMES)
    statistics = server.get("/v2/models/m/stats").json()["model_stats"][0]
    assert statistics["inference_count"] == after.total("convd_batch_rows_total")


def test_a_reload_keeps_every_shape(server, model):
    assert server.reload() == 0
    inputs = {"x0": noise(1, 3, 24, 24)}
    assert_network_agrees(infer(server, "m", inputs), reference(model, inputs))


def test_every_shape_is_tuned_ahead(convd, model, tmp_path):
    options = ["--cache", tmp_path / "c.db", "--max-batch", 1, "--precision", "fp32"]
    convd.run("tune", model, *SHAPES[:2], *options)
    missed = convd.run("cache", "check", model, *SHAPES[:4], *options, status=1)
    assert "model m with x0=3x8x16" in missed.stderr

    def rows(*command):
        return json.loads(convd.run(*command, model, *SHAPES[:4], *options, "--json").stdout)

    [tuned], [checked] = rows("tune"), rows("cache", "check")
    assert (tuned["input_shapes"], checked["locked_plans"]) == (2, 2)
    assert [plan["input_shape"] for plan in rows("explain")] == NAMES[:2]
    with convd.serve(model, *SHAPES[:4], *options, "--tuning", "frozen") as frozen:
        [(labels, _)] = frozen.metrics().series("convd_plan_info")
    assert labels["plan_hash"] == tuned["plan_hash"] == checked["plan_hash"]


def test_the_shapes_of_several_inputs_go_in_pairs(convd, tmp_path):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", g.Concat(*[g.input("N", size) for size in "ABC"], axis=1))
    shapes = [f"--input-shape={shape}" for shape in ["x0=2", "x0=2", "x2=1", "x1=3", "x1=5"]]
    inputs = {"x0": noise(1, 2), "x1": noise(1, 5), "x2": noise(1, 1)}
    for name, array in inputs.items():
        np.save(tmp_path / f"{name}.npy", array)
    files = [tmp_path / f"{name}.npy" for name in inputs]
    reply = json.loads(
        convd.run("run", path, *files, *shapes, *QUICKLY, "--top=0", "--json").stdout
    )
    assert reply["outputs"][0]["shape"] == [1, 8]
    uneven = convd.run("explain", path, *shapes, "--input-shape=x1=7", status=1)
    assert "one of 3 for its input, but another input has 2" in uneven.stderr


def test_the_batch_may_not_differ(convd, model):
    done = convd.run("explain", model, *SHAPES[:2], "--input-shape", "2x3x8x8", status=1)
    assert "x0 both [N, 3, 8, 8] and [2, 3, 8, 8]" in done.stderr


@pytest.mark.parametrize("batch", [1, 2])
def test_run_repeats_a_model_of_fixed_shapes(convd, tmp_path, batch):
    g = Sketch()
    x = g.input(batch, 3, 4, 4)
    outputs = g.conv(x, 3, 2), g.Reshape(g.Relu(x), [-1]), g.ReduceMax(x, keepdims=0)
    path = g.save(tmp_path / "m.onnx", *outputs)
    images = noise(3 * batch, 3, 4, 4)
    files = [tmp_path / f"{i}.npy" for i in range(len(images))]
    for file, image in zip(files, images, strict=True):
        np.save(file, image)
    convd.run("run", path, *files, *QUICKLY, "--precision", "fp32", "--output", tmp_path / "out")
    runs = [reference(path, {x: part}) for part in np.split(images, 3)]
    for name, join in zip(outputs, [np.concatenate, np.stack, np.stack], strict=True):
        expected = join([run[name] for run in runs])
        assert_network_agrees({name: np.load(tmp_path / "out" / f"{name}.npy")}, {name: expected})


def test_bench_loads_the_shape_that_it_is_given(convd, server):
    command = ["bench", "m", "--url", server.url, "--duration", "50ms"]
    assert "needs --input-shape" in convd.run(*command, status=1).stderr
    before = server.metrics().total("convd_batches_total", input_shape="x0=3x8x16")
    convd.run(*command, "--input-shape", "3x8x16")
    assert server.metrics().total("convd_batches_total", input_shape="x0=3x8x16") > before


@pytest.mark.parametrize(
    "batching",
    ["max_batch_size: 0 input { dims: 1", "input { dims: -1", "max_batch_size: 2 input {"],
)
def test_a_repository_fixes_open_sizes(convd, model, tmp_path, batching):
    (tmp_path / "m" / "1").mkdir(parents=True)
    shutil.copy(model, tmp_path / "m" / "1" / "model.onnx")
    (tmp_path / "m" / "config.pbtxt").write_text(batching + ' dims: [3, 5, 7] name: "x0" }')
    np.save(tmp_path / "x.npy", noise(1, 3, 5, 7))
    done = convd.run("run", tmp_path / "m", tmp_path / "x.npy", *QUICKLY, "--json")
    assert json.loads(done.stdout)["outputs"][0]["shape"] == [1, 2, 5, 7]
