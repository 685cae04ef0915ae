"""One table of requests through tritonclient, which must get the same over HTTP and over gRPC."""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from harness import DIGITS, GRPC, QUICK
from networks import Network, assert_close, layer, port
from onnx import TensorProto, helper, save
from pictures import saved, scene
from tritonclient.utils import InferenceServerException, np_to_triton_dtype
from wire import INTEGERS

ODD_NAME = 'é "a\\b" 100%?'
PAIR = Network(
    "pair",
    [port("a", 3), port("b", 3)],
    [layer("add", "sum", ["a", "b"]), layer("relu", "positive")],
    outputs=["sum", "positive"],
)
FIXED = Network("fixed", [port("x", 2, 3)], [layer("relu", "y")], batched=False)
WIDE = Network("wide", [port("x", 3, 512, 512)], [layer("relu", "y")])


def save_typed(folder):
    """A model that gives back one input of each integer type."""
    kinds = {name: getattr(TensorProto, name.upper()) for name in INTEGERS}
    graph = helper.make_graph(
        [helper.make_node("Identity", [name], [f"{name}_out"]) for name in kinds],
        "typed",
        [helper.make_tensor_value_info(name, kind, ["N", 2]) for name, kind in kinds.items()],
        [helper.make_tensor_value_info(f"{n}_out", kind, ["N", 2]) for n, kind in kinds.items()],
    )
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "typed.onnx"
    )
    return folder / "typed.onnx"


@pytest.fixture(scope="module")
def server(convd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transports")
    pair, *others = (network.save(folder) for network in (PAIR, FIXED, WIDE))
    models = [DIGITS, pair, f"{ODD_NAME}={pair}", *others, save_typed(folder)]
    allowed = ["--allow-shared-memory", "--allow-model-control"]
    with convd.serve(*models, *QUICK, *GRPC, *allowed, "--max-batch", 4) as running:
        yield running


class Transport:
    """tritonclient's two modules, which differ only in their details."""

    def __init__(self, server, name):
        self.is_grpc = name == "grpc"
        self.module = tritonclient.grpc if self.is_grpc else tritonclient.http
        address = server.grpc_address if self.is_grpc else server.address
        self.client = self.module.InferenceServerClient(address)

    def close(self):
        self.client.close()

    def infer(self, case):
        inputs = [
            self.module.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(
                x
            )
            for name, x in case.inputs.items()
        ]
        outputs = [self.module.InferRequestedOutput(n, class_count=k) for n, k in case.outputs]
        coding = "compression_algorithm" if self.is_grpc else "request_compression_algorithm"
        result = self.client.infer(
            case.model, inputs, case.version, outputs or None, case.id, **{coding: case.coding}
        )
        head = result.get_response(as_json=True) if self.is_grpc else result.get_response()
        tensors = [(output["name"], result.as_numpy(output["name"])) for output in head["outputs"]]
        return (head["model_name"], head["model_version"], head.get("id", "")), tensors

    def document(self, method, *arguments):
        ask = getattr(self.client, method)
        return ask(*arguments, as_json=True) if self.is_grpc else ask(*arguments)


@pytest.fixture
def both(server):
    with closing(Transport(server, "http")) as http, closing(Transport(server, "grpc")) as grpc:
        yield http, grpc


@pytest.fixture(params=["http", "grpc"])
def transport(server, request):
    with closing(Transport(server, request.param)) as connected:
        yield connected


class Case(NamedTuple):
    why: str
    model: str
    inputs: dict
    outputs: tuple = ()  # of a name and a number of classes
    version: str = ""
    id: str = ""
    coding: str | None = None


RANDOM = np.random.default_rng(1)
IMAGE = RANDOM.random((3, 1, 8, 8), np.float32)
DIGIT = {"image": IMAGE}
TWO = {"b": np.float16([[1, -5, 2]]), "a": np.float32([[np.nan, np.inf, 3]])}
LARGE = WIDE.random_inputs(seed=2, rows=2)
PIXELS = {"x": np.resize(RANDOM.integers(0, 256, 9999, np.uint8), (1, 3, 512, 512))}
FILES = np.array([saved(scene(9, 9), "PNG"), saved(scene(30, 20), "JPEG")], object)
EXTREMES = {
    name: np.array([[0, 1] if name == "bool" else [np.iinfo(name).min, np.iinfo(name).max]], name)
    for name in INTEGERS
}
ANSWERED = [
    Case("FP32", "digits", DIGIT, version="1", id='a"b\\c\n\x1b é🙂 %s'),
    Case("FP16", "digits", {"image": IMAGE.astype(np.float16)}),
    Case("UINT8", "digits", {"image": (IMAGE * 16).astype(np.uint8)}),
    Case("UINT8, channels last", "digits", {"image": np.uint8(IMAGE * 16).reshape(3, 8, 8, 1)}),
    Case("photographs", "digits", {"image": FILES}),
    Case("compressed photographs", "digits", {"image": FILES}, coding="gzip"),
    Case("classes", "digits", DIGIT, [("probabilities", 3)]),
    Case("more classes than there are", "digits", DIGIT, [("probabilities", 99)]),
    Case("classes without a batch", "fixed", FIXED.random_inputs(seed=3), [("y", 2)]),
    Case("inputs out of order, and NaN", ODD_NAME, TWO),
    Case("outputs out of order", "pair", TWO, [("positive", 0), ("sum", 0)]),
    Case("one output of two", "pair", TWO, [("positive", 0)]),
    Case("classes beside a tensor", "pair", TWO, [("sum", 0), ("positive", 1)]),
    Case("every integer type", "typed", EXTREMES),
    Case("many frames each way", "wide", LARGE),
    Case("gzip", "wide", PIXELS, coding="gzip"),
    Case("deflate", "wide", PIXELS, [("y", 0)], "1", coding="deflate"),
]


def bits(tensors):
    return [
        (n, x.dtype, x.shape, x.tolist() if x.dtype == object else x.tobytes()) for n, x in tensors
    ]


@pytest.mark.parametrize("case", ANSWERED, ids=lambda case: case.why)
def test_answers_have_the_same_bits(both, case):
    (http_head, over_http), (grpc_head, over_grpc) = (one.infer(case) for one in both)
    assert grpc_head == http_head == (case.model, "1", case.id)
    assert over_grpc
    assert bits(over_grpc) == bits(over_http)


def test_answers_are_right(transport, digits):
    expected = digits.evaluate(DIGIT)["probabilities"]
    assert_close(transport.infer(Case("", "digits", DIGIT))[1][0][1], expected)
    echoes = [(f"{name}_out", x) for name, x in EXTREMES.items()]
    assert bits(transport.infer(Case("", "typed", EXTREMES))[1]) == bits(echoes)


REFUSED = [
    Case("is [8, 3, 224, 224], expected", "digits", {"image": np.zeros((8, 3, 224, 224), "f4")}),
    Case("batch size is 5, expected 1 to 4", "digits", {"image": np.zeros((5, 1, 8, 8), "f4")}),
    Case('`datatype` is "FP64"', "digits", {"image": IMAGE.astype(np.float64)}),
    Case('the model has "image"', "digits", {"é" * 99: IMAGE}),
    Case('no input "more"', "digits", DIGIT | {"more": IMAGE}),
    Case('input "b" is missing', "pair", {"a": TWO["a"]}),
    Case('no output "logits"', "digits", DIGIT, [("logits", 0)]),
    Case('no output "scores"', "wide", PIXELS, [("scores", 0)], coding="gzip"),
    Case("asked for twice", "pair", TWO, [("sum", 0), ("sum", 0)]),
    Case("element 0", "digits", {"image": np.array([b"no picture"], object)}),
    Case('no model "digit"', "digit", DIGIT),
    Case("with version 2", "digits", DIGIT, version="2"),
    Case("with version 3", "wide", PIXELS, version="3", coding="gzip"),
]


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case.why)
def test_refusals_say_the_same_and_are_counted(server, both, case):
    def refusal(transport):
        before = server.metrics().total("convd_requests_total")
        with pytest.raises(InferenceServerException) as caught:
            transport.infer(case)
        assert server.metrics().total("convd_requests_total") == before + 1
        return caught.value

    http, grpc = map(refusal, both)
    assert case.why in grpc.message()
    assert grpc.message() == http.message()
    codes = {"400": "StatusCode.INVALID_ARGUMENT", "404": "StatusCode.NOT_FOUND"}
    assert grpc.status() == codes[http.status()]


def comparable(value):
    """Protobuf's JSON has long integers as text, and leaves out what is zero or empty."""
    if isinstance(value, dict):
        members = {key: comparable(member) for key, member in value.items()}
        return {k: v for k, v in members.items() if v not in ("", "0", "FORMAT_NONE", {}, [])}
    return [comparable(item) for item in value] if isinstance(value, list) else str(value)


@pytest.mark.parametrize(
    ("method", "arguments", "wrapper"),
    [
        ("get_server_metadata", [], None),
        ("get_model_metadata", [ODD_NAME], None),
        ("get_model_metadata", ["typed", "1"], None),
        ("get_model_config", ["digits"], "config"),
        ("get_model_config", ["typed"], "config"),
        ("get_model_config", ["fixed", "1"], "config"),
        ("get_model_repository_index", [], "models"),
        ("get_inference_statistics", ["digits"], None),
        ("get_inference_statistics", [], None),
    ],
)
def test_documents_are_the_same(both, method, arguments, wrapper):
    both[1].infer(Case("", "digits", DIGIT))
    http, grpc = (one.document(method, *arguments) for one in both)
    for stats in http.get("model_stats", []) + grpc.get("model_stats", []) if not wrapper else []:
        stats["last_inference"] = int(stats.get("last_inference", 0)) > 0  # two clocks give it
    assert comparable(grpc[wrapper] if wrapper else grpc) == comparable(http), json.dumps(grpc)


def test_health_follows_unloading_and_loading(transport):
    client = transport.client
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert [client.is_model_ready("fixed", v) for v in ("", "1", "2")] == [True, True, False]
    assert not client.is_model_ready("absent")
    client.unload_model("fixed")
    assert (client.is_model_ready("fixed"), client.is_server_ready()) == (False, True)
    with pytest.raises(InferenceServerException, match="it is unloaded"):
        transport.infer(Case("", "fixed", FIXED.random_inputs(seed=4)))
    with pytest.raises(InferenceServerException, match='cannot bring its own "config"'):
        client.load_model("fixed", config="{}")
    client.load_model("fixed")
    assert client.is_model_ready("fixed")


def test_shared_memory_beside_the_message(transport):
    client, module = transport.client, transport.module
    memory = Path(f"/dev/shm/convd-transports-{os.getpid()}")
    memory.write_bytes(bytes(4) + np.float32([1, 2, 3, 0, 0, 0]).tobytes())
    try:
        client.register_system_shared_memory("r", f"/{memory.name}", 24, 4)
        with pytest.raises(InferenceServerException, match="already registered") as caught:
            client.register_system_shared_memory("r", f"/{memory.name}", 24)
        assert caught.value.status() in ("400", "StatusCode.ALREADY_EXISTS")
        status = transport.document("get_system_shared_memory_status")
        assert comparable(status["regions"]["r"] if transport.is_grpc else status[0]) == {
            "name": "r", "key": f"/{memory.name}", "offset": "4", "byte_size": "24"
        }  # fmt: skip
        a, b = (module.InferInput(name, [1, 3], "FP32") for name in "ab")
        outputs = [module.InferRequestedOutput(name) for name in ("sum", "positive")]
        a.set_shared_memory("r", 12)
        b.set_data_from_numpy(np.float32([[1, -5, 2]]))
        outputs[0].set_shared_memory("r", 12, 12)
        result = client.infer("pair", [a, b], outputs=outputs)
        assert result.as_numpy("positive").tolist() == [[2, 0, 5]]
        assert np.frombuffer(memory.read_bytes()[16:], np.float32).tolist() == [2, -3, 5]
        client.unregister_system_shared_memory()
        with pytest.raises(InferenceServerException, match='no region "r"'):
            client.infer("pair", [a, b])
    finally:
        memory.unlink()
