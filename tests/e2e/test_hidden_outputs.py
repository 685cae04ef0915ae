"""Run-time checks, and outputs whose size depends on the data."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_models import QUICKLY, Sketch
from wire import decode, encode, infer, infer_path

# It gives the first `size` columns of x, and requires both elements of `fine` to be true.
LIST = {
    "inputs": [
        {"name": "x", "shape": [2, 3, 2]},
        {"name": "size", "shape": [1]},
        {"name": "fine", "shape": [2], "type": "BOOL"},
    ],
    "layers": [
        {"name": name, "op": "relu", "from": source}
        for name, source in [("kept", "x"), ("count", "size"), ("checks", "fine")]
    ],
    "outputs": [
        {"from": "kept", "counted_by": "count", "counted_axis": 2},
        {"from": "count", "type": "INT64"},
        {"from": "checks", "type": "BOOL", "checks": ["one", "100%s of two"]},
    ],
}
OPTIONS = [*QUICKLY, "--precision", "fp32", "--max-batch", 4]


def rows(*sizes, fine=(True, True)):
    x = np.arange(12 * len(sizes), dtype=np.float32).reshape(-1, 2, 3, 2) + sizes[0] % 7
    return {"x": x, "size": np.float32(sizes)[:, None], "fine": np.array([fine] * len(sizes))}


def send(server, inputs):
    return server.call("POST", infer_path("m"), *encode(inputs))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("hidden") / "m.json"
    path.write_text(json.dumps(LIST))
    return path


@pytest.fixture(scope="module")
def server(convd, model):
    with convd.serve(model, *OPTIONS) as running:
        yield running


def test_callers_see_an_open_axis_and_nothing_hidden(server):
    outputs = server.get("/v2/models/m").json()["outputs"]
    assert outputs == [{"name": "kept", "datatype": "FP32", "shape": [-1, 2, -1, 2]}]
    asked = encode(rows(1), outputs=[{"name": "count"}])
    assert server.call("POST", infer_path("m"), *asked).status == 400


@pytest.mark.parametrize("size", range(4))
@pytest.mark.parametrize("binary", [False, True])
def test_a_reply_has_the_real_size(server, size, binary):
    inputs = rows(size, size)
    got = infer(server, "m", inputs, parameters={"binary_data_output": binary})
    assert got.keys() == {"kept"}
    np.testing.assert_array_equal(got["kept"], inputs["x"][:, :, :size], strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (rows(4), 'axis 2 of output "kept" would have size 4, but its capacity is 3'),
        (rows(1e30), "would have size -9223372036854775808"),
        (rows(1, 2), "has size 1 for one row and 2 for another"),
        (rows(9, fine=(False, False)), "run m: one"),
        (rows(1, 1) | {"fine": np.array([[True, True], [True, False]])}, "row 1: 100%s of two"),
    ],
)
def test_nothing_is_cut_or_padded(server, inputs, message):
    reply = send(server, inputs)
    assert reply.status == 400
    assert message in reply.json()["error"]


def test_the_rest_of_a_batch_is_answered(convd, model):
    batch = [rows(1), rows(2, fine=(True, False)), rows(5), rows(3)]
    with convd.serve(model, *OPTIONS, "--max-batch-delay", "10s") as server:
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda inputs: send(server, inputs), batch))
        assert server.metrics().total("convd_batches_total") == 1
    assert [reply.status for reply in replies] == [200, 400, 400, 200]
    np.testing.assert_array_equal(decode(replies[0])["kept"], batch[0]["x"][:, :, :1])
    np.testing.assert_array_equal(decode(replies[3])["kept"], batch[3]["x"])


def test_run(convd, model, tmp_path):
    def run(inputs, status):
        for name, array in inputs.items():
            np.save(tmp_path / f"{name}.npy", array)
        files = [tmp_path / f"{name}.npy" for name in inputs]
        return convd.run("run", model, *files, *QUICKLY[:2], "--output", tmp_path, status=status)

    for size in (0, 2):
        run(rows(size, size), 0)
        wanted = rows(size, size)["x"][:, :, :size]
        np.testing.assert_array_equal(np.load(tmp_path / "kept.npy"), wanted, strict=True)
    assert "size 1 for one row and 2 for another" in run(rows(1, 2), 1).stderr
    assert "x.npy: one" in run(rows(1, fine=(False, True)), 1).stderr


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, {"counted_by": "absent"}, "must be an output of one INT64"),
        (0, {"counted_by": "checks"}, "must be an output of one INT64"),
        (0, {"counted_axis": 0}, "axis 0 of shape [N, 2, 3, 2] cannot be counted"),
        (0, {"counted_axis": 4}, "cannot be counted"),
        (2, {"checks": ["one"]}, "it has 1 checks"),
        (2, {"checks": [1, 2]}, "a list of messages"),
        (2, {"type": "FP32"}, "elements of BOOL"),
    ],
)
def test_a_faulty_list_is_refused(convd, tmp_path, index, change, message):
    outputs = [port | change if i == index else port for i, port in enumerate(LIST["outputs"])]
    (tmp_path / "m.json").write_text(json.dumps(LIST | {"outputs": outputs}))
    assert message in convd.run("tune", tmp_path / "m.json", status=1).stderr


def test_many_checks_name_their_nodes_and_survive_convert(convd, tmp_path):
    """There are more of them than a network may have outputs."""
    g = Sketch()
    x, index = g.input("N", 300, rows=1), g.input("N", 1, rows=1, dtype=np.int64)
    picks = [
        g.GatherElements(g.Slice(x, [n], [300], [1]), index, axis=1, name=f"pick{n}")
        for n in range(260)
    ]
    g.feeds[index][:] = 40
    case = g.case(tmp_path / "m.onnx", g.Concat(*picks, axis=1))
    convd.run("convert", case.path, tmp_path / "list.json")
    with convd.serve(case.path, tmp_path / "list.json", *OPTIONS) as server:
        for name in ("m", "list"):
            np.testing.assert_equal(infer(server, name, case.inputs), case.expected)
            reply = server.call(
                "POST", infer_path(name), *encode(case.inputs | {index: np.int64([[43]])})
            )
            assert (reply.status, "node pick257: " in reply.json()["error"]) == (400, True)
