"""Inputs and outputs of every type, scalars and empty tensors, however they travel."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import QUICKLY, Sketch
from PIL import Image
from wire import DATATYPES, INTEGERS, decode, encode, infer, infer_path

TYPES = [*INTEGERS, "float16"]
OPTIONS = [*QUICKLY, "--precision", "fp32", "--max-batch", 2]


def extremes(kind):
    if kind == "bool":
        return np.array([[True, False, False], [False, True, True]])
    if kind == "float16":
        return np.array([[65504, -65504, 2**-24], [0.1, np.inf, 1]], kind)
    least, most = np.iinfo(kind).min, np.iinfo(kind).max
    return np.array([[least, most, most - 1], [least + 1, most // 1024 + 2, 0]], kind)


def save_mirror(path, kind):
    """y is x with its columns reversed."""
    g = Sketch()
    g.Slice(g.input("N", 3, dtype=kind), [-1], [-4], [1], [-1])
    g.nodes[-1].output[0] = "y"
    model = g.model("y")
    declared = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", declared, ["N", 3]))
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("typed")


@pytest.fixture(scope="module")
def server(convd, folder):
    models = [save_mirror(folder / f"{kind}.onnx", kind) for kind in TYPES]
    with convd.serve(*models, *OPTIONS, "--allow-shared-memory") as running:
        yield running


def assert_same(got, wanted):
    np.testing.assert_array_equal(got, wanted, strict=True)


def post(server, model, datatype, text):
    tensor = f'{{"data": [{text}], "name": "x0", "shape": [1, 3], "datatype": "{datatype}"}}'
    return server.call("POST", infer_path(model), f'{{"inputs": [{tensor}]}}')


@pytest.mark.parametrize("kind", TYPES)
def test_json_and_binary_are_exact(server, kind):
    x = extremes(kind)
    metadata, config = (server.get(f"/v2/models/{kind}{end}").json() for end in ("", "/config"))
    assert {port["datatype"] for port in metadata["inputs"] + metadata["outputs"]} == {
        DATATYPES[kind]
    }
    assert config["output"][0]["data_type"] == f"TYPE_{DATATYPES[kind]}"
    assert_same(
        infer(server, kind, {"x0": x}, parameters={"binary_data_output": True})["y"], x[:, ::-1]
    )
    reply = server.call("POST", infer_path(kind), *encode({"x0": x}, as_json=["x0"]))
    assert_same(decode(reply)["y"], x[:, ::-1])
    assert type(reply.json()["outputs"][0]["data"][0]) is type(x.item(0))


@pytest.mark.parametrize("kind", TYPES)
def test_shared_memory_is_exact(server, kind):
    x, path = extremes(kind), Path(f"/dev/shm/convd-test-{os.getpid()}-{kind}")
    place = {"shared_memory_region": kind, "shared_memory_byte_size": x.nbytes}
    sent = {"name": "x0", "datatype": DATATYPES[kind], "shape": x.shape, "parameters": place}
    wanted = {"name": "y", "parameters": place | {"shared_memory_offset": x.nbytes}}
    region = json.dumps({"key": f"/{path.name}", "byte_size": 2 * x.nbytes})
    path.write_bytes(x.tobytes() * 2)
    try:
        route = f"/v2/systemsharedmemory/region/{kind}/register"
        assert server.call("POST", route, region).status == 200
        body = json.dumps({"inputs": [sent], "outputs": [wanted]})
        assert server.call("POST", infer_path(kind), body).status == 200
        assert path.read_bytes() == x.tobytes() + x[:, ::-1].tobytes()
    finally:
        path.unlink()


@pytest.mark.parametrize("kind", TYPES)
def test_run_reads_and_writes_the_type(convd, server, folder, tmp_path, kind):
    np.save(tmp_path / "x.npy", extremes(kind))
    convd.run(
        "run",
        folder / f"{kind}.onnx",
        tmp_path / "x.npy",
        "--output",
        tmp_path,
        *QUICKLY[:2],
        "--precision",
        "fp32",
    )
    assert_same(np.load(tmp_path / "y.npy"), extremes(kind)[:, ::-1])


def test_whole_numbers_may_be_written_in_any_way(server):
    reply = post(server, "int64", "INT64", "9007199254740993.000, -0.0e9, 0.0922337203685477580e20")
    assert decode(reply)["y"].tolist() == [[9223372036854775800, 0, 2**53 + 1]]
    assert decode(post(server, "bool", "BOOL", "1, 0, true"))["y"].tolist() == [[True, False, True]]


@pytest.mark.parametrize(
    ("kind", "word"),
    [
        ("int64", "9223372036854775808"),
        ("int64", "-9223372036854775809"),
        ("int64", "18446744073709551617"),
        ("int64", "9007199254740993.5"),
        ("int64", "NaN"),
        ("int64", "true"),
        ("int32", "2147483648"),
        ("int32", "1e-60"),
        ("uint32", "-1"),
        ("uint16", "65536"),
        ("int16", "1.5"),
        ("int8", "-129"),
        ("uint8", "1.00000001"),
        ("bool", "2"),
        ("float16", "70000"),
        ("float16", "false"),
    ],
)
def test_what_the_type_cannot_hold_is_refused(server, kind, word):
    reply = post(server, kind, DATATYPES[kind], f"1, {word}, 0")
    assert reply.status == 400
    assert 'input "x0": element 1 of `data` is' in reply.json()["error"]


def test_only_floats_and_pixels_may_come_as_another_type(server):
    assert_same(
        decode(post(server, "float16", "FP32", "1, 2, 0.5"))["y"], np.float16([[0.5, 2, 1]])
    )
    for kind, sent, expected in [("int64", "INT32", "INT64"), ("float16", "INT8", "FP32, FP16")]:
        reply = post(server, kind, sent, "1, 2, 3")
        assert (reply.status, f"expected {expected}" in reply.json()["error"]) == (400, True)


def test_integers_are_ranked_exactly(server):
    x = np.int64([[2**60, 2**60 + 2, 2**60 + 1]])
    outputs = [{"name": "y", "parameters": {"classification": 2}}]
    reply = server.call("POST", infer_path("int64"), *encode({"x0": x}, outputs=outputs))
    assert reply.json()["outputs"][0]["data"] == [f"{2**60 + 2}:1:1", f"{2**60 + 1}:0:0"]


@pytest.mark.parametrize("value", [2.5, 2.0**31, np.nan])
def test_an_array_that_the_type_cannot_hold_is_refused(convd, server, folder, tmp_path, value):
    np.save(tmp_path / "x.npy", [[1, value, 3]])
    done = convd.run("run", folder / "int32.onnx", tmp_path / "x.npy", status=1)
    assert "expected whole numbers from -2147483648 to 2147483647 for INT32" in done.stderr


@pytest.mark.parametrize(("kind", "served"), [("float16", "float32"), ("int32", "int64")])
def test_a_configuration_may_widen_an_output(convd, tmp_path, kind, served):
    (tmp_path / "m/1").mkdir(parents=True)
    save_mirror(tmp_path / "m/1/model.onnx", kind)
    output = f'output {{ name: "y" data_type: TYPE_{DATATYPES[served]} dims: [3] }}'
    (tmp_path / "m/config.pbtxt").write_text(f"max_batch_size: 2 {output}")
    with convd.serve(tmp_path, *OPTIONS) as server:
        x = extremes(kind)
        assert_same(infer(server, "m", {"x0": x})["y"], x[:, ::-1].astype(served))


def test_a_list_that_says_integer_takes_uint8_and_gives_int64(convd, tmp_path):
    x = {"name": "x", "shape": [2], "integer": True, "scale": 0.5}
    y = {"name": "y", "from": "r", "integer": True}
    layers = [{"name": "r", "op": "relu"}]
    (tmp_path / "m.json").write_text(json.dumps({"inputs": [x], "layers": layers, "outputs": [y]}))
    with convd.serve(tmp_path / "m.json", *OPTIONS) as server:
        assert server.get("/v2/models/m").json()["inputs"][0]["datatype"] == "UINT8"
        assert_same(infer(server, "m", {"x": np.uint8([[255, 4]])})["y"], np.int64([[127, 2]]))


def scalars_and_vectors(g):
    factor, vector = g.input(dtype=np.int64), g.input(5, dtype=np.int64)
    return g.Mul(vector, factor), g.Neg(factor), g.Not(g.input(dtype=bool)), g.Exp(g.input())


def batched_vector(g):
    return [g.Neg(g.input("N", rows=2, dtype=np.int32))]


def empty_ports(g):
    nothing, x = g.input(0, 3), g.input(2, 3)
    none = g.Slice(x, [5], [9], [1])
    joined = g.Concat(nothing, x, axis=0)
    return g.Relu(nothing), joined, none, g.Cast(none, to=TensorProto.INT32), g.Add(none, 1.0)


def only_empty_ports(g):
    return [g.Transpose(g.input(2, 0, 3, dtype=np.int64))]


def empty_in_a_batch(g):
    nothing, x = g.input("N", 0, rows=2), g.input("N", 3, rows=2)
    return g.Concat(x, nothing, axis=1), g.Slice(x, [1], [1], [1])


def reductions_of_nothing(g):
    nothing = g.input(2, 0, 3)
    folds = [g.ReduceSum, g.ReduceProd, g.ReduceMax, g.ReduceMin, g.ReduceL2]
    product = g.MatMul(g.input(2, 0), g.input(0, 3))
    return *(fold(nothing, [1]) for fold in folds), g.ReduceSum(nothing, [2]), product


def functions_of_nothing(g):
    nothing = g.input(0, 3)
    return g.Softmax(nothing), g.MatMul(nothing, g.normal(3, 2)), g.ArgMax(nothing, axis=1)


@pytest.mark.parametrize(
    "graph",
    [
        scalars_and_vectors,
        batched_vector,
        empty_ports,
        only_empty_ports,
        empty_in_a_batch,
        reductions_of_nothing,
        functions_of_nothing,
    ],
)
def test_small_shapes(convd, tmp_path, graph):
    g = Sketch()
    case = g.case(tmp_path / "m.onnx", *graph(g))
    convd.run("convert", case.path, tmp_path / "list.json")
    for name, array in case.inputs.items():
        np.save(tmp_path / f"{name}.npy", array)
    files = [tmp_path / f"{name}.npy" for name in case.inputs]
    convd.run("run", case.path, *files, "--output", tmp_path, *QUICKLY[:2], "--precision", "fp32")
    results = [{name: np.load(tmp_path / f"{name}.npy") for name in case.expected}]
    with convd.serve(case.path, tmp_path / "list.json", *OPTIONS) as server:
        results.append(infer(server, "m", case.inputs, as_json=case.inputs))
        results.append(infer(server, "list", case.inputs, parameters={"binary_data_output": True}))
    for got in results:
        for name, wanted in case.expected.items():
            np.testing.assert_allclose(got[name], wanted, 1e-6, err_msg=name, strict=True)


def test_a_photograph_beside_an_input_that_is_no_picture(convd, tmp_path):
    g = Sketch()
    image, mask = g.input("N", 3, 4, 4), g.input("N", 1, 4, 4, dtype=np.int64)
    y = g.Mul(image, g.Cast(mask, to=TensorProto.FLOAT))
    photograph = tmp_path / "white.png"
    Image.new("RGB", (4, 4), "white").save(photograph)
    np.save(tmp_path / "mask.npy", np.full((1, 4, 4), 3, np.uint8))
    run = ["run", *QUICKLY[:2], "--preprocess", "unit", g.save(tmp_path / "m.onnx", y), photograph]
    advice = 'input "x1", which is no picture; give it a .npy file of INT64 with shape [N, 1, 4, 4]'
    assert advice in convd.run(*run, status=1).stderr
    assert "the input is INT64, which needs a .npy" in convd.run(*run, photograph, status=1).stderr
    convd.run(*run, tmp_path / "mask.npy", "--output", tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / f"{y}.npy"), np.full((1, 3, 4, 4), 3), 1e-6)


def test_the_load_generator_sends_each_input_its_type(convd, server):
    done = convd.run("bench", "--url", server.url, "int64", "--duration", "0.1s", "--json")
    assert '"failed":0' in done.stdout.replace(" ", "")


def test_calibration_takes_typed_inputs(convd, tmp_path):
    g = Sketch()
    x, shift = g.input("N", 16, 4, 4, rows=24), g.input("N", 1, 1, 1, rows=24, dtype=np.int64)
    y = g.conv(g.Add(g.conv(x, 16, 16, 1), g.Cast(shift, to=TensorProto.FLOAT)), 16, 16, 1)
    model = g.save(tmp_path / "m.onnx", y, g.ArgMax(y, axis=1), g.Greater(y, 0.0))
    for name, samples in g.feeds.items():
        (tmp_path / "samples" / name).mkdir(parents=True)
        np.save(tmp_path / "samples" / name / "all.npy", samples)
    convd.run("calibrate", model, "samples", "--error-limit", 1, cwd=tmp_path)
    scales = next(tmp_path.glob("*.json")).read_text()
    assert "conv0" in scales
