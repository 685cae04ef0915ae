"""What only gRPC has: its messages' forms, streams, deadlines, health, reflection, tokens and TLS.
test_transports.py has what it shares with HTTP."""

import asyncio
import gzip
import itertools
import json
import queue
from contextlib import closing

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.wrappers_pb2 import BytesValue
from grpc_wire import Peer, arrays, fields, framed, pb, request, tensors
from harness import DIGITS, GRPC, QUICK, Connection, wait_until
from networks import assert_close
from pictures import saved, scene
from test_access import credentials  # noqa: F401
from test_transports import EXTREMES, PAIR, WIDE, save_typed
from wire import encode, infer_path

TWO = {"a": np.float32([[1, 2, 3]]), "b": np.float32([[1, -5, 2]])}
SUMS = request("pair", TWO)
IMAGE = {"image": np.zeros((1, 1, 8, 8), np.float32)}
CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
SERVING, NOT_SERVING = framed(b"\x08\x01"), framed(b"\x08\x02")


@pytest.fixture(scope="module")
def server(convd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grpc")
    models = [DIGITS, PAIR.save(folder), save_typed(folder)]
    with convd.serve(*models, *QUICK, *GRPC, "--max-batch", 4, "--max-queue", 8) as running:
        yield running


@pytest.fixture
def peer(server):
    with Peer(server) as connected:
        yield connected


def listed(outputs):
    return {name: x.tolist() for name, x in outputs.items()}


def stock_inputs(inputs):
    return [triton.InferInput(n, x.shape, "FP32").set_data_from_numpy(x) for n, x in inputs.items()]


def test_fields_may_come_in_any_order(peer):
    parts = [
        fields(model_name="pair"),
        fields(model_version="1", id="late", outputs=[{"name": "positive"}]),
        fields(inputs=tensors(TWO)),
        fields(raw_input_contents=[x.tobytes() for x in TWO.values()]),
        fields(outputs=[{"name": "sum"}]) + b"\xf8\x07\x01\xfa\x07\x01x",  # and unknown ones
    ]
    for order in itertools.permutations(parts):
        answer = peer.call(b"".join(order))
        assert listed(answer.outputs()) == {"positive": [[2, 0, 5]], "sum": [[2, -3, 5]]}
        assert answer.messages(pb.ModelInferResponse)[0].id == "late"


def test_a_message_may_be_cut_anywhere(peer):
    answer = peer.wait(peer.send(peer.open(), framed(SUMS), piece=1))
    assert answer.outputs()["sum"].tolist() == [[2, -3, 5]]


def typed(inputs, **kinds):
    described = tensors(inputs)
    for tensor, (name, x) in zip(described, inputs.items(), strict=True):
        tensor["contents"] = {f"{kinds[name]}_contents": x.ravel().tolist()}
    return described


def test_typed_contents_give_what_raw_ones_do(peer):
    kinds = {name: name.rstrip("12368") for name in EXTREMES} | {"int64": "int64"}
    pixels = {"image": np.arange(64, dtype=np.uint8).reshape(1, 1, 8, 8)}
    for model, inputs, described in [
        ("pair", TWO, typed(TWO, a="fp32", b="fp32")),
        ("typed", EXTREMES, typed(EXTREMES, **kinds)),
        ("digits", pixels, typed(pixels, image="uint")),
    ]:
        got = peer.call(fields(model_name=model, inputs=described)).outputs()
        assert listed(got) == listed(peer.call(request(model, inputs)).outputs())
    png = saved(scene(9, 9), "PNG")
    files = {"name": "image", "datatype": "BYTES", "shape": [1]}
    raw = [len(png).to_bytes(4, "little") + png]
    as_raw = fields(model_name="digits", inputs=[files], raw_input_contents=raw)
    as_typed = fields(model_name="digits", inputs=[files | {"contents": {"bytes_contents": [png]}}])
    assert listed(peer.call(as_typed).outputs()) == listed(peer.call(as_raw).outputs())


def pair(*raw, **more):
    return framed(
        fields(model_name="pair", raw_input_contents=raw, **{"inputs": tensors(TWO)} | more)
    )


GZIP = {"grpc-encoding": "gzip"}
TOO_BRIGHT = typed({"image": np.full((1, 1, 8, 8), 256, np.int32)}, image="uint")[0]
MISTAKES = [
    (
        3,
        'input "b": its `raw_input_contents` have 11 bytes, expected 12',
        pair(bytes(12), bytes(11)),
        {},
    ),
    (3, 'input "b" has no entry', pair(bytes(12)), {}),
    (3, "more entries than there are inputs", pair(bytes(12), bytes(12), b""), {}),
    (3, "neither `contents` nor", pair(), {}),
    (3, "cannot be mixed", pair(bytes(12), inputs=typed(TWO, a="fp32", b="fp32")), {}),
    (
        3,
        "`fp64_contents`, expected `fp32_contents`",
        pair(inputs=typed(TWO, a="fp64", b="fp32")),
        {},
    ),
    (
        3,
        "is 256",
        framed(fields(model_name="digits", inputs=[TOO_BRIGHT | {"datatype": "UINT8"}])),
        {},
    ),
    (3, "`shape` is not", pair(b"", inputs=[{"name": "a", "shape": [-1]}] * 2), {}),
    (
        3,
        "`priority` is not",
        framed(SUMS + fields(parameters={"priority": {"int64_param": -1}})),
        {},
    ),
    (3, "over the limit of 65536 bytes", framed(SUMS + fields(id="x" * 70_000)), {}),
    (3, "`id` is not UTF-8", framed(SUMS + b"\x1a\x01\xff"), {}),
    (3, "is given twice", framed(SUMS + fields(model_name="digits")), {}),
    (3, 'version is "one"', framed(fields(model_version="one") + SUMS), {}),
    (3, "not in the format of Protocol Buffers", framed(SUMS[:-1]), {}),
    (3, "not in the format of Protocol Buffers", framed(b'{"inputs": []}'), {}),
    (3, "not sound gzip", framed(SUMS, 1), GZIP),
    (3, "is cut short", framed(gzip.compress(SUMS)[:-4], 1), GZIP),
    (5, "with version 2", framed(SUMS + fields(model_version="2")), {}),
    (5, 'no model ""', framed(b""), {}),
    (8, "the message has 4294967295 bytes", b"\0\xff\xff\xff\xff", {}),
    (8, "headers are over the limit of 16384", framed(SUMS), {"x-long": "x" * 20_000}),
    (12, 'grpc-encoding is "snappy"', framed(SUMS, 1), {"grpc-encoding": "snappy"}),
    (12, "there is no method /a/é", framed(b""), {":path": "/a/é"}),
    (13, "or 1 with a grpc-encoding", framed(SUMS, 1), {}),
    (13, "ended before its message", framed(SUMS)[:-1], {}),
    (13, "ended before its message", b"", {}),
    (13, "grpc-timeout is not", framed(SUMS), {"grpc-timeout": "1 s"}),
    (13, "only a POST of application/grpc", b"{}", {"content-type": "application/json"}),
]


@pytest.mark.parametrize(
    ("status", "says", "data", "headers"), MISTAKES, ids=[m[1] for m in MISTAKES]
)
def test_a_mistake_is_named_and_leaves_the_connection_usable(
    server, peer, status, says, data, headers
):
    answer = peer.wait(peer.send(peer.open(headers=headers), data))
    assert (answer.status, answer.data) == (status, b""), answer.message
    assert says in answer.message
    assert peer.call(SUMS).outputs()["sum"].tolist() == [[2, -3, 5]]
    assert server.metrics().total("convd_transfer_memory_bytes") == 0


def test_what_is_off_says_how_to_turn_it_on(peer):
    for method, option in [
        ("RepositoryModelLoad", "model-control"),
        ("CudaSharedMemoryStatus", "shared-memory"),
    ]:
        answer = peer.call(b"", method=method)
        assert (answer.status, f"--allow-{option}" in answer.message) == (7, True)


def test_http_on_the_wrong_port_is_pointed_to_the_right_one(server):
    with closing(Connection(server.grpc_address)) as connection:
        assert b"This port speaks gRPC" in connection.call("GET", "/v2").body


def test_async_and_aio_clients(server):
    results = queue.Queue()
    with triton.InferenceServerClient(server.grpc_address) as client:
        client.async_infer(
            "pair", stock_inputs(TWO), lambda result, error: results.put(result or error)
        )
        assert results.get().as_numpy("sum").tolist() == [[2, -3, 5]]

    async def ask():
        async def requests():
            yield {"model_name": "pair", "inputs": stock_inputs(TWO)}

        async with tritonclient.grpc.aio.InferenceServerClient(server.grpc_address) as client:
            streamed = [result async for result, _ in client.stream_infer(requests())]
            return [*streamed, await client.infer("pair", stock_inputs(TWO))]

    assert [one.as_numpy("sum").tolist() for one in asyncio.run(ask())] == [[[2, -3, 5]]] * 2


def test_a_stream_answers_in_order_and_outlives_errors(server):
    """It sends far more than the queue holds, and is held back instead of being refused."""
    results = queue.Queue()
    with triton.InferenceServerClient(server.grpc_address) as client:
        client.start_stream(lambda result, error: results.put(result or error))
        for i in range(300):
            inputs = stock_inputs({"a": np.full((2, 3), i, "f4"), "b": np.ones((2, 3), "f4")})
            client.async_stream_infer(
                "absent" if i % 100 == 50 else "pair", inputs, request_id=str(i)
            )
        client.stop_stream()
    for i in range(300):
        got = results.get_nowait()
        if i % 100 == 50:
            assert 'no model "absent"' in got.message()
        else:
            assert (got.get_response().id, got.as_numpy("sum")[1, 2]) == (str(i), i + 1)


def test_a_stream_of_mixed_batch_sizes_never_overfills_the_queue(gpu):
    sizes = [4, 1, 1, 1, 1, 1, 1, 4, 1, 4, 4, 1]
    images = [{"image": np.zeros((rows, 1, 8, 8), "f4")} for rows in sizes]
    data = b"".join(framed(request("digits", image)) for image in images)
    options = ["--workers", 1, "--max-batch", 4, "--max-queue", 8]
    with gpu.serve(*GRPC, *options) as server, Peer(server) as peer:
        with gpu.being("hold"):
            busy = gpu.occupy(server, IMAGE)
            stream = peer.send(peer.open("ModelStreamInfer"), data)
            peer.sync()
            assert server.metrics().total("convd_queue_rows") > 4, "several run at once"
        replies = peer.wait(stream).messages(pb.ModelStreamInferResponse)
        assert [reply.error_message for reply in replies] == [""] * len(sizes)
        assert [reply.infer_response.outputs[0].shape[0] for reply in replies] == sizes
        assert busy.last_reply().status == 200


def test_a_streams_error_has_its_id_or_ends_it_if_asked(peer):
    data = framed(request("pair", IMAGE, id="bad")) + framed(gzip.compress(SUMS), 1)
    answer = peer.wait(peer.send(peer.open("ModelStreamInfer", GZIP), data * 20))
    bad, good, *rest = answer.messages(pb.ModelStreamInferResponse)
    assert (answer.status, len(rest), bad.infer_response.id) == (0, 38, "bad")
    assert ('no input "image"' in bad.error_message, good.error_message) == (True, "")
    assert arrays(good.infer_response)["sum"].tolist() == [[2, -3, 5]]
    strict = peer.open("ModelStreamInfer", GZIP | {"triton_grpc_error": "true"})
    answer = peer.wait(peer.send(strict, framed(SUMS) + data))
    assert (answer.status, len(answer.messages(pb.ModelStreamInferResponse))) == (3, 1)


def test_deadlines_cancellations_and_priorities_reach_the_queue(gpu):
    def queued(rows=1, headers=None, **parameters):
        before = server.metrics().total("convd_queue_rows")
        values = {name: {"uint64_param": value} for name, value in parameters.items()}
        message = request("digits", {"image": np.zeros((rows, 1, 8, 8), "f4")}, parameters=values)
        stream = peer.start(message, headers=headers)
        wait_until(lambda: server.metrics().total("convd_queue_rows") > before, "it is queued")
        return stream

    def dropped():
        refusals = server.metrics().series("convd_requests_refused_total")
        return sum(n for labels, n in refusals if labels["reason"] in ("caller_left", "incomplete"))

    options = ["--workers", 1, "--max-batch", 4, "--max-queue", 10]
    with gpu.serve(*GRPC, *options) as server, Peer(server) as peer:
        with gpu.being("hold"):
            busy = gpu.occupy(server, IMAGE)
            usual, urgent, cancelled = queued(3), queued(4, priority=1), queued()
            peer.http2.reset_stream(cancelled)
            late = peer.call(request("digits", IMAGE), headers={"grpc-timeout": "30m"})
            assert (late.status, "grpc-timeout" in late.message) == (4, True)
            full = peer.call(request("digits", {"image": np.zeros((4, 1, 8, 8), "f4")}))
            assert (full.status, "the queue of 10 rows" in full.message) == (14, True)
            impatient = peer.call(
                request("digits", IMAGE, parameters={"timeout": {"int64_param": 1000}})
            )
            assert (impatient.status, "timeout expired" in impatient.message) == (14, True)
        assert [peer.wait(stream).status for stream in (usual, urgent)] == [0, 0]
        assert busy.last_reply().status == 200
        wait_until(lambda: dropped() == 2, "both are dropped")
        assert [rows for _, rows in gpu.batches()] == [1, 4, 3]


def test_the_health_service_follows_a_stop(convd):
    with convd.serve(DIGITS, *QUICK, *GRPC, "--grace-period", "1h") as server:
        with Peer(server) as peer:
            assert peer.call(b"", method=CHECK).data == SERVING
            watch = peer.answers[peer.start(b"", method=WATCH)]
            peer.until(lambda: watch.data == SERVING)
            server.terminate()
            peer.until(lambda: watch.data == SERVING + NOT_SERVING and len(peer.goaways) == 2)
        with Peer(server) as peer:
            assert peer.call(b"", method=CHECK).data == NOT_SERVING
            assert peer.call(request("digits", IMAGE)).status == 0


def definitions(messages, scope=""):
    for message in messages:
        for f in message.field:
            yield scope + message.name, f.name, f.number, f.type, f.label, f.type_name
        yield from definitions(message.nested_type, f"{scope}{message.name}.")


def inner(data, *numbers):
    """The bytes of nested fields, each of which is the last in its message."""
    for number in numbers:
        assert data[0] == number << 3 | 2
        data = BytesValue.FromString(b"\x0a" + bytes(data[1:])).value
    return data


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_gives_messages_that_agree_with_tritons(peer, version):
    def ask(number, text):
        question = bytes([number << 3 | 2, len(text)]) + text.encode()
        answer = peer.call(
            question, method=f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        )
        return answer.data[5 + 2 + len(question) :]

    assert b"inference.GRPCInferenceService" in ask(7, "")
    assert b"no such file" in ask(4, "inference.ModelInferReques")
    assert (
        FileDescriptorProto.FromString(inner(ask(3, "health.proto"), 4, 1)).service[0].name
        == "Health"
    )
    ours = FileDescriptorProto.FromString(
        inner(ask(4, "inference.GRPCInferenceService.ModelInfer"), 4, 1)
    )
    theirs = [
        FileDescriptorProto.FromString(f.serialized_pb)
        for f in (pb.DESCRIPTOR, *pb.DESCRIPTOR.dependencies)
    ]
    known = {row for file in theirs for row in definitions(file.message_type)}
    assert [row for row in definitions(ours.message_type) if row not in known] == []
    for method in ours.service[0].method:
        assert peer.call(b"", method=method.name).status != 12, method.name


def test_tls_and_tokens(convd, digits, credentials, tmp_path):  # noqa: F811
    certificate, key, _ = credentials
    (tmp_path / "tokens").write_text("s3cret\n")
    options = ["--tls-cert", certificate, "--tls-key", key, "--token-file", tmp_path / "tokens"]
    inputs, token = digits.random_inputs(seed=0, rows=2), {"authorization": "Bearer s3cret"}
    large = {"x": np.random.default_rng(0).random((2, 3, 512, 512), np.float32)}
    with (
        convd.serve(
            DIGITS, WIDE.save(tmp_path), *QUICK, *GRPC, *options, "--max-batch", 2
        ) as server,
        triton.InferenceServerClient(
            server.grpc_address, ssl=True, root_certificates=certificate
        ) as client,
    ):
        assert (client.is_server_ready(), client.is_model_ready("digits")) == (True, True)
        result = client.infer("digits", stock_inputs(inputs), headers=token)
        assert_close(result.as_numpy("probabilities"), digits.evaluate(inputs)["probabilities"])
        assert np.array_equal(
            client.infer("wide", stock_inputs(large), headers=token).as_numpy("y"), large["x"]
        )
        for refused in (
            lambda: client.infer("digits", stock_inputs(inputs)),
            lambda: client.get_model_metadata("absent", headers={"authorization": "Bearer s3cre"}),
        ):
            with pytest.raises(triton.InferenceServerException, match="UNAUTHENTICATED"):
                refused()
        results = queue.Queue()
        client.start_stream(lambda result, error: results.put(error), headers=token)
        client.async_stream_infer("digits", stock_inputs(inputs))
        assert results.get() is None
        (tmp_path / "tokens").write_text("another\n")
        assert server.reload() == 0
        client.async_stream_infer("digits", stock_inputs(inputs))
        assert results.get().status() == "StatusCode.UNAUTHENTICATED"


TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.mark.parametrize(
    ("transport", "traceparent", "kept"),
    [
        ("http", f"00-{TRACE}-{PARENT}-01", True),
        ("grpc", f"00-{TRACE}-{PARENT}-01", True),
        ("grpc", f"01-{TRACE}-{PARENT}-00-later", True),
        ("grpc", f"00-{TRACE}-{PARENT}-00-later", False),
        ("http", f"00-{'0' * 32}-{PARENT}-01", False),
        ("http", f"00-{TRACE[:9]}", False),
    ],
)
def test_a_slow_request_is_logged_with_its_trace(convd, transport, traceparent, kept):
    headers = {"traceparent": traceparent, "x-request-id": "mine"}
    with convd.serve(
        DIGITS, *QUICK, *GRPC, "--log-format", "json", "--slow-request", "1us"
    ) as server:
        if transport == "grpc":
            with Peer(server) as peer:
                assert (
                    peer.call(request("digits", IMAGE), headers=headers).headers["x-request-id"]
                    == "mine"
                )
        else:
            body, lengths = encode(IMAGE)
            server.call("POST", infer_path("digits"), body, lengths | headers)
        slow = json.loads(server.wait_for_log(r".*slow request.*")[0])
    ids = [slow.get(key) for key in ("request_id", "trace_id", "parent_id")]
    assert ids == (["mine", TRACE, PARENT] if kept else ["mine", None, None])
