"""Models with open axes, whose requests choose the sizes."""

import base64
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc_wire
import numpy as np
import pytest
from harness import GRPC, query, wait_until
from onnx_models import QUICKLY, Sketch, assert_network_agrees, reference
from pictures import npy, saved
from PIL import Image
from wire import encode, infer, infer_path

FP32 = [*QUICKLY, "--precision", "fp32"]
PREDICT = "/v2/models/m/predict"


def pyramid(path):
    """Its skip connection needs sides that are multiples of 4."""
    g = Sketch()
    fine = g.Relu(g.conv(g.input("N", 3, "H", "W"), 3, 8, pads=[1] * 4))
    coarse = g.conv(g.MaxPool(fine, kernel_shape=[4, 4], strides=[4, 4]), 8, 8, pads=[1] * 4)
    joined = g.Concat(fine, g.Resize(coarse, "", [1.0, 1, 4, 4]), axis=1)
    return g.save(path, g.conv(joined, 16, 2, size=1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return pyramid(tmp_path_factory.mktemp("sizes") / "m.onnx")


@pytest.fixture(scope="module")
def server(convd, model):
    with convd.serve(model, *FP32, *GRPC, "--preprocess=unit", "--max-batch", 4) as running:
        yield running


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def check(server, path, x, **how):
    assert_network_agrees(infer(server, "m", {"x0": x}, **how), reference(path, {"x0": x}))


def refusal(server, x):
    reply = server.call("POST", infer_path("m"), *encode({"x0": x}))
    assert reply.status == 400
    return reply.json()["error"]


def photograph(height, width, kind="png", **options):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return saved(Image.fromarray(pixels), kind, **options)


def test_every_form_of_request_may_bring_a_new_size(server, model):
    check(server, model, noise(1, 3, 8, 12))
    check(server, model, noise(3, 3, 8, 12))
    check(server, model, noise(2, 3, 12, 4), as_json=["x0"])
    pixels = np.random.default_rng(1).integers(0, 256, (1, 16, 20, 3), np.uint8)
    scaled = {"x0": pixels.transpose(0, 3, 1, 2) / np.float32(255)}
    assert_network_agrees(infer(server, "m", {"x0": pixels}), reference(model, scaled))
    inputs = {"x0": noise(2, 3, 24, 28)}
    with grpc_wire.Peer(server) as peer:
        for _ in range(2):
            got = peer.call(grpc_wire.request("m", inputs)).outputs()
            assert_network_agrees(got, reference(model, inputs))


def test_the_default_limit_covers_1080p_either_way_up(server, model):
    allocations = server.metrics().total("convd_allocations_total")
    check(server, model, noise(1, 3, 1920, 1080))
    assert infer(server, "m", {"x0": np.zeros((1, 1080, 1920, 3), np.uint8)})
    assert server.metrics().total("convd_allocations_total") == allocations
    assert "(--max-input-shape)" in refusal(server, np.zeros((1, 3, 2000, 2000), np.uint8))


def test_metadata_shows_the_open_axes(server):
    metadata, config = server.get("/v2/models/m").json(), server.get("/v2/models/m/config").json()
    assert metadata["inputs"][0]["shape"] == [-1, 3, -1, -1]
    assert metadata["outputs"][0]["shape"] == [-1, 2, -1, -1]
    assert (config["input"][0]["dims"], config["output"][0]["dims"]) == ([3, -1, -1], [2, -1, -1])


def test_a_refusal_says_what_would_fit(server):
    assert "multiples of 4, such as x0=3x12x32" in refusal(server, noise(1, 3, 9, 30))
    assert "expected [-1, 3, -1, -1]" in refusal(server, noise(1, 2, 8, 8))
    assert "expected [-1, 3, -1, -1]" in refusal(server, noise(1, 3, 8))
    assert "expected at least 1" in refusal(server, noise(1, 3, 0, 8))
    reply = server.call("POST", PREDICT, npy(noise(3, 9, 30)))
    assert reply.status == 400
    assert "such as x0=3x12x32" in reply.json()["error"]


def sideways(height, width):
    exif = Image.Exif()
    exif[0x112] = 6
    return photograph(width, height, "jpeg", exif=exif)


FILES = {
    "a multiple": (photograph(20, 36), (20, 36)),
    "rounded": (photograph(21, 35, "jpeg"), (20, 36)),
    "one pixel": (photograph(1, 1), (4, 4)),
    "turned": (sideways(8, 40), (8, 40)),
    "numbers": (npy(noise(3, 44, 8)), (44, 8)),
    "numbers with channels last": (npy(noise(1, 48, 8, 3)), (48, 8)),
    "pixels": (npy(np.zeros((9, 17, 3), np.uint8)), (8, 16)),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_goes_in_at_its_own_size(convd, server, model, kind, tmp_path):
    file, size = FILES[kind]
    predicted = server.call("POST", PREDICT, file).json()
    assert predicted["outputs"][0]["shape"] == [1, 2, *size]
    tensor = {"name": "x0", "datatype": "BYTES", "shape": [1]}
    tensor["data"] = [base64.b64encode(file).decode()]
    inferred = server.call("POST", infer_path("m"), json.dumps({"inputs": [tensor]})).json()
    assert inferred["outputs"] == predicted["outputs"]
    (tmp_path / "file").write_bytes(file)
    ran = convd.run(
        "run", model, tmp_path / "file", *FP32[:2], *FP32[4:], "--preprocess=unit", "--json"
    )
    assert json.loads(ran.stdout)["outputs"] == predicted["outputs"]


def test_a_stated_limit_refuses_tensors_and_shrinks_photographs(convd, model):
    options = ["--max-input-shape", "3x30x64", "--preprocess=yolo", "--max-batch", 4]
    with convd.serve(model, *FP32, *options, "--input-shape", "3x8x8") as server:
        check(server, model, noise(1, 3, 28, 64))
        assert "at most x0=3x30x64" in refusal(server, noise(1, 3, 32, 8))
        check(server, model, noise(4, 3, 28, 64))
        for size, resized, shape in [
            ((10, 13), [13, 10], [12, 16]),
            ((64, 256), [64, 16], [16, 64]),
        ]:
            reply = server.call("POST", PREDICT, photograph(*size)).json()
            assert reply["preprocessing"][0]["resized"] == resized
            assert reply["outputs"][0]["shape"][2:] == shape
    past = ["--max-input-shape", "3x8x8", "--input-shape", "3x8x12"]
    assert "at most x0=3x8x8" in convd.run("explain", model, *past, status=1).stderr


def test_requests_of_one_size_share_a_batch(convd, model):
    with convd.serve(model, *FP32, "--max-batch", 4, "--max-batch-delay", "60s") as server:
        x = noise(4, 1, 3, 8, 20)
        replies = [None] * len(x)

        def ask(i):
            replies[i] = infer(server, "m", {"x0": x[i]})

        threads = [threading.Thread(target=ask, args=(i,)) for i in range(len(x))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        for row, reply in zip(x, replies, strict=True):
            assert_network_agrees(reply, reference(model, {"x0": row}))
        metrics = server.metrics()
        assert metrics.total("convd_batches_total", input_shape="other", batch="4") == 1
        assert metrics.total("convd_sizes_prepared_total") == 1


def test_a_size_that_comes_again_gets_its_larger_batches(convd, model):
    with convd.serve(model, *FP32, "--max-batch", 4) as server:
        inputs = {"x0": noise(1, 3, 8, 20)}
        first, second = infer(server, "m", inputs), infer(server, "m", inputs)
        prepared = lambda: server.metrics().total("convd_sizes_prepared_total")  # noqa: E731
        wait_until(lambda: prepared() == 2, "the complete shape")
        check(server, model, noise(4, 3, 8, 20))
        assert prepared() == 2
        np.testing.assert_equal([second, infer(server, "m", inputs)], [first, first])


def test_the_cache_and_the_labels_are_bounded(convd, model):
    with convd.serve(model, *FP32, "--max-batch", 1) as server:
        for width in range(4, 404, 4):
            for shape in [(4, width), (12, 12)]:
                infer(server, "m", {"x0": noise(1, 3, *shape)})
        metrics = server.metrics()
        counts = metrics.series("convd_untuned_size_requests")
        assert len(counts) == 10
        assert metrics.total("convd_untuned_size_requests", input_shape="x0=3x12x12") == 100
        assert metrics.total("convd_sizes_cached") == 64
        assert metrics.total("convd_sizes_prepared_total") == 101
        assert metrics.total("convd_batch_rows_total") == 200
        assert server.get("/v2/models/m/stats").json()["model_stats"][0]["inference_count"] == 200
        status = server.get("/status").json()["models"][0]
        assert status["untuned_sizes"][0] == {"input_shape": "x0=3x12x12", "requests": 100}
        assert status["rows"] == 200


def test_the_file_is_read_once(convd, tmp_path):
    path, copy = pyramid(tmp_path / "m.onnx"), pyramid(tmp_path / "copy.onnx")
    with convd.serve(path, *FP32, "--max-batch", 1) as server:
        path.write_bytes(b"gone")
        check(server, copy, noise(1, 3, 12, 8))


def test_a_frozen_start_takes_new_sizes_and_keeps_to_bans(convd, model, tmp_path):
    cache = tmp_path / "c.db"
    options = ["--cache", cache, "--max-batch", 1, "--precision", "fp32"]
    options += ["--input-shape", "3x16x16", "--max-input-shape", "3x64x64"]
    convd.run("tune", model, *options)
    checked = json.loads(convd.run("cache", "check", model, *options, "--json").stdout)
    assert checked[0]["max_input_shape"] == "x0=3x64x64"
    problems = query(cache, "SELECT count(*) FROM problems")
    with convd.serve(model, *options, "--tuning", "frozen") as server:
        check(server, model, noise(1, 3, 20, 60))
        assert server.metrics().total("convd_tuning_races_total") == 0
    assert query(cache, "SELECT count(*) FROM problems") == problems


def folder(tmp_path, g, y, config):
    (tmp_path / "m" / "1").mkdir(parents=True)
    (tmp_path / "m" / "config.pbtxt").write_text(config)
    return g.save(tmp_path / "m" / "1" / "model.onnx", y)


def test_a_config_may_leave_sizes_open_and_reshape_them(convd, tmp_path):
    g = Sketch()
    y = g.conv(g.input("N", 1, "H", "W"), 1, 2, pads=[1] * 4)
    port = 'input { name: "x0" dims: [5, -1] reshape { shape: [1, 5, -1] } }'
    path = folder(tmp_path, g, y, f"max_batch_size: 2 {port}")
    with convd.serve(tmp_path, *FP32) as server:
        assert server.get("/v2/models/m").json()["inputs"][0]["shape"] == [-1, 5, -1]
        x = noise(2, 5, 37)
        assert_network_agrees(infer(server, "m", {"x0": x}), reference(path, {"x0": x[:, None]}))
        assert "expected [-1, 5, -1]" in refusal(server, noise(2, 6, 37))


@pytest.mark.parametrize("mixes_rows", [False, True])
def test_a_config_without_a_batch_may_leave_the_rows_open(convd, tmp_path, mixes_rows):
    g = Sketch()
    y = g.Softmax(g.input("N", 2), axis=0 if mixes_rows else 1)
    path = folder(tmp_path, g, y, 'max_batch_size: 0 input { name: "x0" dims: [-1, 2] }')
    with convd.serve(tmp_path, *FP32) as server:
        assert server.get("/v2/models/m").json()["outputs"][0]["shape"] == [-1, 2]
        for rows in [1, 3, 70, 5000]:
            check(server, path, noise(rows, 2))


def test_long_audio_needs_no_flag(convd, tmp_path):
    g = Sketch()
    wave = g.Unsqueeze(g.input("N", "T"), [1])
    path = g.save(tmp_path / "m.onnx", g.Conv(wave, g.normal(4, 1, 10), strides=[5]))
    with convd.serve(path, *FP32, "--max-batch", 2) as server:
        check(server, path, noise(1, 16000 * 60))
        assert "it takes x0=10" in refusal(server, noise(1, 3))


def test_a_table_of_positions_is_the_limit(convd, tmp_path):
    g = Sketch()
    x = g.input("N", "T", 6)
    length = g.Shape(x, start=1, end=2)
    path = g.save(tmp_path / "m.onnx", g.Add(x, g.Slice(g.normal(300, 6), [0], length)))
    with convd.serve(path, *FP32, "--max-batch", 2) as server:
        for rows, length in [(2, 1), (2, 7), (1, 300)]:
            check(server, path, noise(rows, length, 6))
        assert "at most x0=300x6" in refusal(server, noise(1, 301, 6))


def test_a_line_of_text_takes_the_height_of_the_model(convd, tmp_path):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", g.conv(g.input("N", 3, 8, "W"), 3, 2))
    with convd.serve(path, *FP32, "--preprocess=unit", "--max-batch", 1) as server:
        reply = server.call("POST", PREDICT, photograph(16, 600)).json()
        assert reply["preprocessing"][0]["resized"] == [300, 8]


def test_inputs_choose_their_sizes_together(convd, tmp_path):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", g.Mul(g.input("N", 3, "H", "W"), g.input("N", 1, "H", "W")))
    with convd.serve(path, *FP32, "--max-batch", 2) as server:
        inputs = {"x0": noise(2, 3, 5, 7), "x1": noise(2, 1, 5, 7)}
        assert_network_agrees(infer(server, "m", inputs, ["x1"]), reference(path, inputs))
        inputs["x1"] = noise(2, 1, 5, 6)
        reply = server.call("POST", infer_path("m"), *encode(inputs))
        assert reply.status == 400
        assert re.search(r"cannot take x0=3x5x7,x1=1x5x6; it takes x0=", reply.json()["error"])


def scaled_by_width(g, x):
    """The scale is folded into the filters, which therefore differ from size to size."""
    return g.Mul(g.conv(x, 4, 6), g.Cast(g.Shape(x, start=3), to=1))


def normalised(g, x):
    statistics = [g.normal(6), g.normal(6), g.normal(6), np.abs(g.normal(6)) + 1]
    return g.BatchNormalization(g.conv(x, 4, 6), *statistics)


def shuffled(g, x):
    joined = g.Concat(g.conv(x, 4, 6), g.conv(x, 4, 6), axis=1)
    sides = g.Shape(joined, start=2)
    groups = g.Reshape(joined, g.Concat([0, 2, 6], sides, axis=0))
    mixed = g.Reshape(g.Transpose(groups, perm=[0, 2, 1, 3, 4]), g.Concat([0, 12], sides, axis=0))
    return g.conv(mixed, 12, 5, size=1)


def tied(g, x):
    filters = g.constant(g.normal(4, 4, 3, 3))
    return g.ConvTranspose(g.Conv(g.Conv(x, filters), filters, strides=[2, 2]), filters)


@pytest.mark.parametrize("graph", [scaled_by_width, normalised, shuffled, tied])
def test_filters_are_shared_only_where_they_are_the_same(convd, tmp_path, graph):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", graph(g, g.input("N", 4, "H", "W")))
    with convd.serve(path, *FP32, "--max-batch", 1, "--max-input-shape", "4x16x16") as server:
        for size in [(9, 16), (16, 7), (5, 5)]:
            check(server, path, noise(1, 4, *size))


def test_scales_serve_every_size(convd, model, tmp_path):
    (tmp_path / "samples").mkdir()
    for i in range(4):
        np.save(tmp_path / "samples" / f"{i}.npy", noise(4, 3, 16, 16)[i])
    scales = tmp_path / "scales.json"
    convd.run("calibrate", model, tmp_path / "samples", "--input-shape=3x16x16", "--output", scales)
    written = json.loads(scales.read_text())
    for layer in written["layers"].values():
        layer["int8"].pop("keep_fp16", None)  # layers so small gain no speed
    scales.write_text(json.dumps(written))
    options = [*FP32, "--max-batch", 1, "--simulate", "int8", "--scales", scales]
    inputs = {"x0": noise(1, 3, 8, 24)}
    with convd.serve(model, *options, "--input-shape", "3x8x24") as server:
        listed = infer(server, "m", inputs)
    with convd.serve(model, *options) as server:
        scales.unlink()
        np.testing.assert_equal(infer(server, "m", inputs), listed)


def test_sizes_come_and_go_across_reloads(convd, model):
    def ask(seed):
        random = np.random.default_rng(seed)
        for _ in range(40):
            check(server, model, noise(random.integers(1, 3), 3, *4 * random.integers(1, 11, 2)))

    options = ["--max-batch", 2, "--workers", 2, "--max-input-shape", "3x64x64"]
    with convd.serve(model, *FP32, *options) as server, ThreadPoolExecutor(4) as pool:
        asking = [pool.submit(ask, seed) for seed in range(4)]
        assert [server.reload(), server.reload()] == [0, 0]
        for each in asking:
            each.result()


def test_a_size_evicts_an_idle_model_for_its_tables(convd, tmp_path):
    ramp = Sketch()
    x = ramp.input("N", "T")
    length = ramp.Cast(ramp.Gather(ramp.Shape(x), 1), to=1)
    path = folder(tmp_path, ramp, ramp.Add(x, ramp.Range(0.0, length, 1.0)), "")
    other = Sketch()
    (tmp_path / "other" / "1").mkdir(parents=True)
    y = other.MatMul(other.input("N", 512), other.normal(512, 512))
    other.save(tmp_path / "other" / "1" / "model.onnx", y)
    options = ["--load-on-demand", "--model-memory", "1280KiB", "--max-batch", 1]
    with convd.serve(tmp_path, *FP32, *options) as server:
        infer(server, "other", {"x0": noise(1, 512)})
        check(server, path, noise(1, 60_000))
        states = {row["name"]: row["state"] for row in server.get("/status").json()["models"]}
        assert states["m"] == "ready" != states["other"]
