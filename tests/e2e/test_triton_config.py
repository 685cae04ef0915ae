"""Each key of config.pbtxt that bears on the answers is honoured, or its model is refused."""

import base64
import io
import json

import numpy as np
import pytest
from harness import QUICK
from onnx_models import Sketch
from PIL import Image
from wire import LENGTH_HEADER, decode, encode, infer, infer_path

X, Y = 'name: "x0"', 'name: "t0_0"'


def relu(*shape, dtype=np.float32):
    g = Sketch()
    x = g.input(*shape, dtype=dtype)
    return g.model(g.Relu(x) if dtype == np.float32 else g.Cast(x, to=1))


def pool(*shape):
    g = Sketch()
    return g.model(g.GlobalMaxPool(g.input(*shape)))


def two_heads():
    g = Sketch()
    a, b = g.input("N", 2), g.input("N", 2)
    return g.model(g.Relu(a), g.Neg(a), g.Add(a, b))


MODELS = {
    "dropped": (
        pool("N", 3, "H", "W"),
        f"max_batch_size: 0 input {{ {X} dims: [3, 2, 2] reshape {{ shape: [1, 3, 2, 2] }} }}"
        f"output {{ {Y} dims: 3 reshape {{ shape: [1, 3, 1, 1] }} }}",
    ),
    "flat": (
        pool("N", 3, 2, 2),
        f"max_batch_size: 4 input {{ {X} dims: 12 reshape {{ shape: [3, 2, 2] }} }}"
        f"output {{ {Y} dims: 3 reshape {{ shape: [3, 1, 1] }} }}",
    ),
    "scalars": (
        relu("N"),
        f"max_batch_size: 4 input {{ {X} dims: 1 reshape {{ shape: [] }} }}"
        f"output {{ {Y} dims: 1 reshape {{}} }}",
    ),
    "inner": (
        relu("N", 2),
        f"input {{ {X} dims: [1, -1, 2] reshape {{ shape: [-1, 2] }} }}"
        f"output {{ {Y} dims: [1, -1, 2] reshape {{ shape: [-1, 2] }} }}",
    ),
    "pair": (relu("N", 2), f"input {{ {X} dims: 4 reshape {{ shape: [2, 2] }} }}"),
    "unbatched": (relu("N", 3), f"max_batch_size: 0 input {{ {X} dims: [-1, 3] }}"),
    "single": (relu("N", 3), f"input {{ {X} dims: [1, 3] }} output {{ {Y} dims: [1, 3] }}"),
    "completed": (relu("N", 1, "W"), f"input {{ {X} dims: [1, 3] }} output {{ {Y} dims: [1, 3] }}"),
    "huge": (relu("N", 2), "max_batch_size: 8192"),
    "fixed": (relu(1, 3), "max_batch_size: 1"),
    "stated": (relu("N", 3, 5, 3), f"max_batch_size: 2 input {{ {X} format: FORMAT_NHWC }}"),
    "last": (relu("N", 4, 5, 3), ""),
    "bytes": (relu("N", 4, dtype=np.uint8), f"input {{ {X} data_type: TYPE_UINT8 }}"),
    "halves": (
        relu("N", 2),
        f"input {{ {X} data_type: TYPE_FP16 }} output {{ {Y} data_type: 10 }}",
    ),
    "listed": (
        two_heads(),
        'input [{ name: "x1" }, { name: "x0" }] output [{ name: "t2_0" }, { name: "t0_0" }]',
    ),
    "labelled": (relu("N", 4), f'output {{ {Y} label_filename: "labels.txt" }}'),
    "tuned": (
        relu("N", 2),
        f"""input {{ {X} optional: false allow_ragged_batch: False is_shape_tensor: 0 }}
        model_transaction_policy {{ decoupled: false }} response_cache {{ enable: true }}
        dynamic_batching {{ priority_levels: 2 default_queue_policy {{ max_queue_size: 9 }} }}
        optimization {{ cuda {{ graphs: true }} }} instance_group [{{ count: 2 }}, {{}}]""",
    ),
}


def save(folder, model, config):
    (folder / "1").mkdir(parents=True)
    (folder / "1" / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "config.pbtxt").write_text(config)
    return folder


@pytest.fixture(scope="module")
def server(convd, tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    for name, (model, config) in MODELS.items():
        save(repository / name, model, config)
    (repository / "labelled" / "labels.txt").write_bytes(b"ash\r\n\r\nelm\r\n")
    with convd.serve(repository, *QUICK, "--preprocess", "raw") as running:
        yield running


def count(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def describe(server, name):
    return [server.get(f"/v2/models/{name}{route}").json() for route in ("", "/config")]


def classes(server, name, x, wanted):
    best = [{"name": "t0_0", "parameters": {"classification": wanted}}]
    reply = server.call("POST", infer_path(name), *encode({"x0": x}, outputs=best))
    (output,) = reply.json()["outputs"]
    return output["shape"], [text.split(":", 1)[1] for text in output["data"]]


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "sent", "expected", "shapes"),
    [
        ("dropped", count(3, 2, 2), [3, 7, 11], [[3, 2, 2], [3]]),
        ("flat", count(2, 12), [[3, 7, 11], [15, 19, 23]], [[-1, 12], [-1, 3]]),
        ("scalars", count(3, 1), [[0], [1], [2]], [[-1, 1], [-1, 1]]),
        ("inner", count(1, 2, 2), [[[0, 1], [2, 3]]], [[1, -1, 2], [1, -1, 2]]),
        ("pair", count(4), [[0, 1], [2, 3]], [[4], [2, 2]]),
        ("single", count(1, 3), [[0, 1, 2]], [[1, 3], [1, 3]]),
    ],
)
def test_callers_see_the_configurations_shapes(server, name, sent, expected, shapes):
    for as_json in (), ("x0",):
        assert infer(server, name, {"x0": sent}, as_json)["t0_0"].tolist() == expected
    metadata, config = describe(server, name)
    assert [port["shape"] for port in metadata["inputs"] + metadata["outputs"]] == shapes
    skipped = int(config["max_batch_size"] > 0)
    assert skipped == (shapes[0][0] == -1)
    assert [port["dims"] for port in config["input"] + config["output"]] == [
        shape[skipped:] for shape in shapes
    ]


def test_a_reshaped_input_refuses_the_files_own_shape_but_takes_photographs(server):
    reply = server.call("POST", infer_path("dropped"), *encode({"x0": count(1, 3, 2, 2)}))
    assert (reply.status, "expected [3, 2, 2]" in reply.json()["error"]) == (400, True)
    photograph = png(np.full((2, 2, 3), (7, 8, 9), np.uint8))
    reply = server.call("POST", "/v2/models/dropped/predict?top=0", photograph)
    assert decode(reply)["t0_0"].tolist() == [7, 8, 9]


def test_classes_have_a_batch_axis_only_where_the_configuration_has_one(server):
    assert classes(server, "single", count(1, 3), 2) == ([2], ["2:2", "1:1"])
    assert classes(server, "dropped", count(3, 2, 2), 9) == ([3], ["2:2", "1:1", "0:0"])
    assert classes(server, "unbatched", count(2, 3), 2) == ([2], ["5:5", "4:4"])
    assert classes(server, "flat", count(2, 12), 1) == ([2, 1], ["2:2", "2:2"])
    assert classes(server, "fixed", count(1, 3), 1) == ([1, 1], ["2:2"])
    assert describe(server, "fixed")[1]["max_batch_size"] == 1


def test_a_label_files_lines_keep_their_numbers(server):
    assert classes(server, "labelled", count(1, 4), 4) == ([1, 4], ["3:3", "2:elm", "1:1", "0:ash"])


def test_channels_last_is_reported_and_decides_how_a_photograph_is_laid_out(server):
    formats = {name: describe(server, name)[1]["input"][0]["format"] for name in MODELS}
    assert formats["stated"] == formats["last"] == "FORMAT_NHWC"
    assert (formats["dropped"], formats["flat"]) == ("FORMAT_NCHW", "FORMAT_NONE")
    pixels = count(3, 5, 3).astype(np.uint8)
    reply = server.call("POST", "/v2/models/stated/predict?top=0", png(pixels))
    assert decode(reply)["t0_0"].tolist() == [pixels.tolist()]


def test_base64_may_be_written_with_json_escapes(server):
    pixels = count(4, 5, 3).astype(np.uint8)
    text = "".join(f"\\u{byte:04x}" for byte in base64.encodebytes(png(pixels)))
    tensor = {"name": "x0", "datatype": "BYTES", "shape": [1], "data": ["FILE"]}
    body = json.dumps({"inputs": [tensor]}).replace("FILE", text)
    assert decode(server.call("POST", infer_path("last"), body))["t0_0"].tolist() == [
        pixels.tolist()
    ]


def test_a_raw_request_has_the_declared_type(server):
    raw = {LENGTH_HEADER: "0"}
    reply = server.call("POST", infer_path("bytes"), bytes([0, 1, 128, 255]), raw)
    assert decode(reply)["t0_0"].tolist() == [[0, 1, 128, 255]]
    reply = server.call("POST", infer_path("bytes"), bytes(16), raw)
    assert "expected 4 for one row of UINT8" in reply.json()["error"]
    reply = server.call("POST", infer_path("halves"), np.float16([-1, 2.5]).tobytes(), raw)
    assert reply.json()["outputs"][0]["datatype"] == "FP16"
    assert reply.body[int(reply.headers[LENGTH_HEADER]) :] == np.float16([0, 2.5]).tobytes()
    metadata, config = describe(server, "halves")
    assert (metadata["inputs"][0]["datatype"], config["output"][0]["data_type"]) == (
        "FP16",
        "TYPE_FP16",
    )


def test_uint8_is_refused_for_floats_of_an_unknown_range(convd, tmp_path):
    pixels = {"x0": np.zeros((1, 3, 2, 2), np.uint8)}
    with convd.serve(save(tmp_path / "m", pool("N", 3, 2, 2), ""), *QUICK) as server:
        for as_json in (), ("x0",):
            reply = server.call("POST", infer_path("m"), *encode(pixels, as_json))
            assert (reply.status, "--preprocess" in reply.json()["error"]) == (400, True)
        assert server.call("POST", infer_path("m"), bytes(12), {LENGTH_HEADER: "0"}).status == 400


def test_only_the_listed_outputs_are_served_and_in_their_order(server):
    metadata, config = describe(server, "listed")
    for ports in metadata["inputs"] + metadata["outputs"], config["input"] + config["output"]:
        assert [port["name"] for port in ports] == ["x1", "x0", "t2_0", "t0_0"]
    inputs = {"x0": np.float32([[-1, 2]]), "x1": np.float32([[10, 20]])}
    outputs = [(name, y.tolist()) for name, y in infer(server, "listed", inputs).items()]
    assert outputs == [("t2_0", [[9, 22]]), ("t0_0", [[0, 2]])]
    hidden = encode(inputs, outputs=[{"name": "t1_0"}])
    assert server.call("POST", infer_path("listed"), *hidden).status == 400


def test_hiding_an_output_keeps_the_files_tuned_plans(convd, tmp_path):
    folder = save(tmp_path / "m", two_heads(), 'output { name: "t2_0" }')
    options = "--cache", tmp_path / "c.db", "--max-batch", 1
    convd.run("tune", folder / "1" / "model.onnx", *options)
    report = json.loads(convd.run("cache", "check", folder, "--json", *options).stdout)
    assert report == json.loads(
        convd.run("cache", "check", f"m={folder}/1/model.onnx", "--json", *options).stdout
    )


def test_sizes_without_the_batch_axis_make_a_batched_model(server):
    assert describe(server, "completed")[1]["max_batch_size"] > 0
    assert classes(server, "completed", count(2, 1, 3), 2) == ([2, 2], ["2:2", "1:1"] * 2)


def test_too_large_a_batch_is_cut_to_the_limit(server):
    assert describe(server, "huge")[1]["max_batch_size"] == 4096
    assert "max_batch_size is 8192, so the limit of 4096 is taken" in server.log


@pytest.mark.parametrize("x", [count(12), np.asfortranarray(count(2, 12)), count(2, 3, 2, 2)])
def test_an_array_file_may_have_the_shape_that_callers_see(server, x):
    file = io.BytesIO()
    np.save(file, x)
    (y,) = decode(server.call("POST", "/v2/models/flat/predict?top=0", file.getvalue())).values()
    assert y.ravel().tolist() == x.reshape(-1, 4).max(axis=1).tolist()


@pytest.mark.parametrize(
    ("start", "dims", "tuned"),
    [
        ("max_batch_size: 4", "[3, 48, -1]", "3x48x224"),
        ("max_batch_size: 0", "[-1, 3, 48, -1]", "3x48x224"),
        ("", "[]", "3x224x224"),
    ],
)
def test_a_folder_with_open_dims_keeps_its_fixed_sizes(convd, tmp_path, start, dims, tuned):
    folder = save(tmp_path / "m", pool("N", 3, "H", "W"), f"{start} input {{ {X} dims: {dims} }}")
    assert f"={tuned} at batch" in convd.run("explain", folder, *QUICK).stdout
    convd.run("explain", folder, *QUICK, "--input-shape", "3x8x8")


def test_keys_about_speed_are_passed_over_with_a_warning(server):
    assert (
        "tuned/config.pbtxt: ignoring response_cache, dynamic_batching.priority_levels, "
        "dynamic_batching.default_queue_policy, optimization, instance_group\n"
    ) in server.log


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("sequence_batching {}", "sequence_batching cannot be honoured"),
        ("ensemble_scheduling {}", "does not run ensembles"),
        ('batch_input { target_name: "n" }', "batch_input cannot"),
        ('batch_output { target_name: "n" }', "batch_output cannot"),
        ('cc_model_filenames { key: "9.0" value: "b.onnx" }', "cc_model_filenames cannot"),
        ("model_transaction_policy { decoupled: true }", "decoupled cannot"),
        ('model_repository_agents { agents { name: "checksum" } }', "agents cannot"),
        ('runtime: "model.py"', 'its runtime is "model.py"'),
        (f"input {{ {X} optional: true }}", "input.optional cannot"),
        (f"input {{ {X} allow_ragged_batch: true }}", "allow_ragged_batch cannot"),
        (f"output {{ {Y} is_shape_tensor: true }}", "output.is_shape_tensor cannot"),
        (f"input {{ {X} is_non_linear_format_io: true }}", "is_non_linear_format_io cannot"),
        (f"input {{ {X} data_type: TYPE_UINT8 }}", "TYPE_UINT8, but the model's file has floats"),
        (f"output {{ {Y} data_type: TYPE_INT64 }}", "TYPE_INT64, but the model's file has floats"),
        (f"input {{ {X} data_type: FP32 }}", "expected a name such as TYPE_FP32"),
        ('output { name: "z" }', 'output "z": the model\'s file has only "t0_0"'),
        (f"output [{{ {Y} }}, {{ {Y} }}]", 'output "t0_0" is given twice'),
        (f"output {{ {Y} dims: 6 reshape {{ shape: [2, 3] }} }}", "file has [N, 6]"),
        (f"output {{ {Y} dims: 5 reshape {{ shape: [1, 6] }} }}", "as many elements"),
        (f"output {{ {Y} dims: 6 reshape {{ shape: [-1, 6] }} }}", "as many open sizes"),
        (f"input {{ {X} dims: [1, 1, 1, 1, 1, 1, 1, 1, 6] }}", "more than 8 sizes"),
        (f"max_batch_size: 0 input {{ {X} dims: 6 }}", "write dims: [-1, 6]"),
        (f"max_batch_size: 0 output {{ {Y} dims: 6 }}", "write dims: [-1, 6]"),
        ("version_polcy { all {} }", "did you mean version_policy?"),
        ("version_policy { specific { version: 1 } }", "key version_policy.specific.version;"),
        ("version_policy { specific { versions: [] } }", "names no version"),
        ("version_policy { all {} specific { versions: 1 } }", "takes one of"),
        ("version_policy: 1", "must be a message"),
        ("max_batch_size { }", "must be a value"),
        ("max_batch_size: 1 max_batch_size: 2", "is given twice"),
    ],
    ids=lambda text: text[:24],
)
def test_what_cannot_be_honoured_is_refused(convd, tmp_path, config, message):
    error = convd.run("explain", save(tmp_path / "m", relu("N", 6), config), status=1).stderr
    assert "m/config.pbtxt" in error
    assert message in error
