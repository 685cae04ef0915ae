"""The predict route, files as BYTES tensors, and `convd run`."""

import base64
import gzip
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import DIGITS
from networks import Network, assert_close
from onnx import TensorProto, helper
from pictures import bytes_request, element, form, npy, predict, saved, scene
from PIL import Image
from wire import decode, infer_path

QUICKLY = ("--tuning", "heuristic", "--workers", 1, "--max-batch", 3, "--precision", "fp32")
PORT = {"name": "x", "shape": [3, 8, 8], "mean": [0.4, 0.5, 0.6], "std": 0.1}
LOGITS = Network("logits", [PORT], [{"name": "y", "op": "linear", "features": 7}])
PAIR = Network(
    "pair",
    [PORT, {"name": "z", "shape": [7]}],
    [
        {"name": "fc", "op": "linear", "features": 7, "from": "x"},
        {"name": "y", "op": "add", "from": ["fc", "z"]},
    ],
    outputs=["fc", "y"],
)
IMAGES = [scene(8, 8, seed) for seed in range(4)]
FILES = [saved(image, "PNG") for image in IMAGES]
BATCH = np.stack(IMAGES).transpose(0, 3, 1, 2)
OFFSETS = np.arange(7, dtype=np.float32)
LIMIT_BYTES = 64 << 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    LOGITS.save(folder)
    PAIR.save(folder)
    for i, file in enumerate(FILES):
        (folder / f"{i}.png").write_bytes(file)
    np.save(folder / "z.npy", OFFSETS)
    return folder


@pytest.fixture(scope="module")
def server(convd, folder):
    with convd.serve(DIGITS, *folder.glob("*.json"), *QUICKLY) as running:
        yield running


def scores(rows):
    return LOGITS.evaluate({"x": BATCH[rows]})["y"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def assert_ranks(predictions, probabilities, top=5):
    assert len(predictions) == len(probabilities)
    for best, expected in zip(predictions, probabilities, strict=True):
        order = np.argsort(-expected, kind="stable")[:top]
        assert [guess["index"] for guess in best] == order.tolist()
        assert [guess["probability"] for guess in best] == pytest.approx(expected[order], abs=1e-5)


def test_logits_become_probabilities(server):
    reply = predict(server, "logits", FILES[0]).json()
    assert list(reply) == ["model_name", "model_version", "predictions", "preprocessing"]
    assert_ranks(reply["predictions"], softmax(scores([0])))
    best = reply["predictions"][0][0]
    assert (best["label"], best["score"]) == (str(best["index"]), pytest.approx(scores([0]).max()))
    everything = predict(server, "logits", FILES[0], "?top=99").json()["predictions"]
    assert_ranks(everything, softmax(scores([0])), top=7)
    assert_close(decode(predict(server, "logits", FILES[0], "?top=0"))["y"], scores([0]))


def test_a_models_own_softmax_is_not_repeated(server, digits):
    request = json.loads((DIGITS.parent / "request.json").read_text())
    six = np.uint8(request["inputs"][0]["data"]).reshape(8, 8)
    predictions = predict(server, "digits", saved(Image.fromarray(six), "PNG")).json()[
        "predictions"
    ]
    assert predictions[0][0]["label"] == "six"
    assert_ranks(predictions, digits.evaluate({"image": six[None, None]})["probabilities"])


HEADS = {
    "Softmax": softmax,
    "LogSoftmax": softmax,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("head", HEADS)
def test_each_kind_of_onnx_head_gives_probabilities(convd, tmp_path, head):
    graph = helper.make_graph(
        [helper.make_node(head, ["x"], ["h"]), helper.make_node("Identity", ["h"], ["y"])],
        head,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 7])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["N", 7])],
    )
    (tmp_path / "m.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    np.save(tmp_path / "x.npy", OFFSETS)
    done = convd.run("run", "m.onnx", "x.npy", "--json", *QUICKLY, cwd=tmp_path)
    assert_ranks(json.loads(done.stdout)["predictions"], HEADS[head](OFFSETS[None]))


def test_a_form_is_a_batch(server):
    body = form(
        ('name="note"', b"not a file"),
        ('name="file"; filename="a; \\"b\\".png"', FILES[2]),
        ('name="unused"; filename=""', b""),
        ("name=more; filename=two.npy; filename*=utf-8''two.npy", npy(BATCH[:2])),
    )
    reply = predict(server, "logits", body).json()
    assert_ranks(reply["predictions"], softmax(scores([2, 0, 1])))
    described = [(entry["file"], entry["rows"]) for entry in reply["preprocessing"]]
    assert described == [('a; "b".png', 1), ("two.npy", 2)]


def test_a_field_may_hold_several_files(server, tmp_path):
    for index in range(3):
        (tmp_path / f"{index}.png").write_bytes(FILES[index])
    url = f"http://{server.address}/v2/models/logits/predict"
    command = ["curl", "--silent", "--noproxy", "*", "-F", "f=@2.png,0.png", "-F", "g=@1.png", url]
    reply = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert_ranks(reply["predictions"], softmax(scores([2, 0, 1])))
    assert [entry["file"] for entry in reply["preprocessing"]] == ["2.png", "0.png", "1.png"]


def test_fields_name_the_inputs(server):
    body = form(('name="z"', npy(OFFSETS)), ('name="x"', FILES[1]))
    expected = PAIR.evaluate({"x": BATCH[[1]], "z": OFFSETS[None]})
    assert_close(decode(predict(server, "pair", body))["y"], expected["y"])


def test_a_compressed_body(server):
    headers = {"Content-Encoding": "gzip"}
    reply = server.call("POST", "/v2/models/logits/predict", gzip.compress(npy(BATCH[:1])), headers)
    assert_ranks(reply.json()["predictions"], softmax(scores([0])))


ONE = ('name="x"; filename="a.png"', FILES[0])
WEBP = saved(scene(8, 8), "WEBP")
REFUSED = {
    "a cut form": ("logits", form(ONE)[:-30], "", "form is cut off"),
    "no boundary": ("logits", b"--abc", "", "does not start with a boundary"),
    "no file": ("logits", form(('name="x"', b"cat.jpg")), "", 'no file for input "x"'),
    "too many": ("logits", form(*[ONE] * 4), "", "at most 3 (--max-batch)"),
    "too many rows": ("logits", npy(BATCH), "", "room for 3"),
    "a bad second file": ("logits", form(ONE, ('filename="b.gif"', b"GIF89a")), "", "b.gif: this"),
    "a bad file with no name": (
        "logits",
        form(("name=f", WEBP), ONE),
        "",
        'field "f": this is a WebP',
    ),
    "a bad top": ("logits", FILES[0], "?top=-1", "top"),
    "a bare body for two inputs": ("pair", FILES[0], "", "multipart form"),
    "a wrong field": ("pair", form(('name="w"', FILES[0])), "", 'field "w"'),
    "uneven inputs": ("pair", form(ONE, ONE, ('name="z"', npy(OFFSETS))), "", "of 1, expected 2"),
    "an image for features": ("pair", form(('name="z"', FILES[0])), "", "no grey or colour"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_bad_prediction_is_refused_with_the_cause(server, kind):
    model, body, query, cause = REFUSED[kind]
    reply = predict(server, model, body, query)
    assert reply.status == 400
    assert cause in reply.json()["error"]


def test_files_have_a_limit_of_their_own(server):
    padded = FILES[0].ljust(LIMIT_BYTES, b"\0")
    assert predict(server, "logits", padded).status == 200
    reply = predict(server, "logits", padded + b"\0")
    assert (reply.status, str(LIMIT_BYTES) in reply.json()["error"]) == (413, True)
    reply = server.call("POST", infer_path("logits"), *bytes_request("x", [1], element(padded)))
    assert (reply.status, "64 MiB" in reply.json()["error"]) == (400, True)


def test_the_wait_for_a_decoder_counts_against_the_timeout(convd, folder):
    """No thread takes up a request within a microsecond."""
    with convd.serve(folder / "logits.json", *QUICKLY, "--queue-timeout", "1us") as server:
        file_tensor = bytes_request("x", [1], element(FILES[0]))
        for reply in (
            predict(server, "logits", FILES[0]),
            server.call("POST", infer_path("logits"), *file_tensor),
        ):
            assert (reply.status, "wait for a decoder" in reply.json()["error"]) == (503, True)
        data = [base64.b64encode(FILES[0]).decode()]
        tensor = {"name": "x", "datatype": "BYTES", "shape": [1], "data": data}
        patient = json.dumps({"inputs": [tensor], "parameters": {"timeout": 10**8}}).encode()
        headers = {"Content-Encoding": "gzip"}
        reply = server.call("POST", infer_path("logits"), gzip.compress(patient), headers)
        assert_close(decode(reply)["y"], scores([0]))


def test_run_warns_of_outputs_that_are_not_finite(convd, folder, tmp_path):
    np.save(tmp_path / "x.npy", np.full((1, 3, 8, 8), np.nan, np.float32))
    for file, warns in (tmp_path / "x.npy", True), (folder / "0.png", False):
        log = convd.run("run", folder / "logits.json", file, *QUICKLY).stderr
        assert ("NaN or an infinity in the outputs" in log) == warns


def test_predictions_run_side_by_side_and_are_counted(server):
    def answered():
        return server.metrics().total("convd_requests_total", model="logits", code="200")

    before, rows = answered(), [i % 4 for i in range(24)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda row: predict(server, "logits", FILES[row]).json(), rows))
    assert_ranks([reply["predictions"][0] for reply in replies], softmax(scores(rows)))
    assert answered() == before + len(rows)


@pytest.mark.parametrize("shape", [[2], [2, 1]], ids=str)
def test_tritons_client_sends_files_as_bytes(server, shape):
    triton = pytest.importorskip("tritonclient.http")
    files = np.array([FILES[3].ljust(300_000, b"\0"), FILES[1]], object).reshape(shape)
    x = triton.InferInput("x", shape, "BYTES").set_data_from_numpy(files)
    z = triton.InferInput("z", [2, 7], "FP32").set_data_from_numpy(np.stack([OFFSETS, -OFFSETS]))
    with triton.InferenceServerClient(server.address) as client:
        got = client.infer("pair", [x, z]).as_numpy("y")
    assert_close(got, PAIR.evaluate({"x": BATCH[[3, 1]], "z": np.stack([OFFSETS, -OFFSETS])})["y"])


def json_request(data, shape, datatype="BYTES"):
    tensor = {"name": "x", "datatype": datatype, "shape": shape, "data": data}
    return json.dumps({"inputs": [tensor]}).replace("/", "\\/"), {}


def test_json_carries_files_in_base64(server):
    texts = [
        base64.b64encode(FILES[0].ljust(300_000, b"\0")),
        base64.encodebytes(FILES[1]),
        base64.urlsafe_b64encode(FILES[2]).rstrip(b"="),
    ]
    request = json_request([[text.decode()] for text in texts], [3, 1])
    assert_close(
        decode(server.call("POST", infer_path("logits"), *request))["y"], scores([0, 1, 2])
    )


BAD_TENSORS = {
    "no length": (bytes_request("x", [1], FILES[0]), "first four bytes give a length"),
    "too few": (bytes_request("x", [2], element(FILES[0])), "element 1: it is missing"),
    "too many": (bytes_request("x", [1], element(FILES[0]) * 2), "follow the 1 elements"),
    "no bytes": (bytes_request("x", [1], b""), "element 0: it is missing"),
    "a cut file": (bytes_request("x", [1], element(FILES[0][:60])), "element 0: the PNG file is"),
    "the picture's shape": (bytes_request("x", [1, 3, 8, 8], b""), "expected [N] or [N, 1]"),
    "past the batch": (bytes_request("x", [4], b""), "--max-batch"),
    "a data URL": (json_request(["data:image/png;base64,AAAA"], [1]), "not plain base64"),
    "numbers": (json_request([1], [1]), "expected 1 strings"),
}


@pytest.mark.parametrize("kind", BAD_TENSORS)
def test_a_bad_bytes_tensor_is_refused_with_the_cause(server, kind):
    request, cause = BAD_TENSORS[kind]
    reply = server.call("POST", infer_path("logits"), *request)
    assert reply.status == 400
    assert cause in reply.json()["error"]


def test_run_gives_what_predict_does_for_any_number_of_files(convd, folder, server):
    names = [f"{i}.png" for i in range(4)]
    reply = json.loads(
        convd.run("run", "logits.json", *names, "--json", *QUICKLY, cwd=folder).stdout
    )
    assert_ranks(reply["predictions"], softmax(scores([0, 1, 2, 3])))
    served = predict(server, "logits", form(('name="x"; filename="3.png"', FILES[3]))).json()
    assert reply["preprocessing"][3:] == served["preprocessing"]

    table = convd.run("run", "logits.json", *names, "--top", 1, *QUICKLY[:4], cwd=folder).stdout
    rows = [line.split() for line in table.splitlines()[1:]]
    best = scores([0, 1, 2, 3]).argmax(axis=1)
    assert [(row[0], int(row[2])) for row in rows] == list(zip(names, best, strict=True))


@pytest.mark.parametrize("operands", [("1.png", "z.npy"), ("z=z.npy", "x=1.png")], ids=" ".join)
def test_run_saves_tensors(convd, folder, tmp_path, operands):
    done = convd.run(
        "run", "pair.json", *operands, "--output", tmp_path / "o", *QUICKLY, cwd=folder
    )
    assert "[1, 7]" in done.stdout
    for name, expected in PAIR.evaluate({"x": BATCH[[1]], "z": OFFSETS[None]}).items():
        assert_close(np.load(tmp_path / "o" / f"{name}.npy"), expected)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["logits.json"], 2, "a model and one or more files"),
        (["logits.json", "0.png", "--resize", "zoom"], 2, "none of stretch"),
        (["logits.json", "none.png"], 1, "none.png: "),
        (["logits.json", "pair.json"], 1, "pair.json: this is JSON"),
        (["logits.json", "-"], 1, "an empty file"),
        (["pair.json", "0.png"], 1, 'no file for input "z"'),
        ([DIGITS, "0.png", "--mean", "1,2,3"], 1, "the input has one channel"),
    ],
)
def test_run_names_a_mistake(convd, folder, arguments, status, cause):
    assert cause in convd.run("run", *arguments, status=status, cwd=folder).stderr
