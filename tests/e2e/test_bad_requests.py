"""A bad request gets a 4xx that names the fault, is counted, and leaves its connection usable.
tests/unit/server/request_parser_test.c has the long list of faulty bodies."""

import gzip
import socket
from typing import NamedTuple

import numpy as np
import pytest
from harness import wait_until
from networks import assert_close
from wire import LENGTH_HEADER, HeldUpload, encode, infer, infer_path

INFER = infer_path("digits")
IMAGE = {"image": np.zeros((1, 1, 8, 8), np.float32)}
BODY, HEADERS = encode(IMAGE)
REASONS = {
    400: "bad_request",
    404: "not_found",
    405: "wrong_method",
    413: "too_large",
    415: "unsupported_encoding",
}


class Case(NamedTuple):
    says: str
    body: bytes | None = None
    headers: dict | None = None
    status: int = 400
    path: str = INFER
    method: str = "POST"
    model: str = "digits"  # the label that it is counted under


def zeros(*shape, as_json=()):
    return encode({"image": np.zeros(shape, np.float32)}, as_json)


CASES = [
    Case("and send Content-Encoding: gzip", gzip.compress(b"{}")),
    Case("JSON must be in UTF-8", "{}".encode("utf-16")),
    Case("the body is empty"),
    Case("line 1, column 12: found '}'", b'{"inputs": }'),
    Case("found byte 0x89, expected '{'", b"\x89PNG" + bytes(5_000_000)),
    Case("over the limit of 32 levels", b'{"x":' + b"[" * 100_000),
    Case("over the limit of 65536 bytes", *encode(IMAGE, id="x" * 70_000)),
    Case("is [1, 3, 224, 224], expected [N, 1, 8, 8]", *zeros(1, 3, 224, 224)),
    Case("batch size is 5, expected 1 to 4", *zeros(5, 1, 8, 8, as_json=["image"])),
    Case('the model has "image"', *encode({"é" * 99: IMAGE["image"]})),
    Case('no output "logits"', *encode(IMAGE, outputs=[{"name": "logits"}])),
    Case("255 bytes of binary tensors, expected 256", BODY[:-1], HEADERS),
    Case("257 bytes of binary tensors, expected 256", BODY + b"\0", HEADERS),
    Case("64 bytes of binary tensors, expected 256", bytes(64), {LENGTH_HEADER: "0"}),
    Case("exact length in " + LENGTH_HEADER, BODY),
    Case('is "\ufffd"", expected a byte count', BODY, {LENGTH_HEADER: b'\xff"'}),
    Case("has 5000000 bytes, expected at most 81920", b" " * 5_000_000, status=413),
    Case('Content-Encoding is "br"', BODY, {"Content-Encoding": "br"}, 415),
    Case("not sound gzip", BODY, {"Content-Encoding": "gzip"}),
    Case("cut short", gzip.compress(BODY)[:-4], HEADERS | {"Content-Encoding": "gzip"}),
    Case("the inflated body", gzip.compress(b" " * 2**22), {"Content-Encoding": "gzip"}, 413),
    Case("the method is GET", method="GET", status=405),
    Case("takes GET, HEAD", BODY, path="/v2/health/live", status=405, model=""),
    Case('this server has "digits"', BODY, HEADERS, 404, infer_path("digit"), model=""),
    Case('no model "\ufffd"\n"', BODY, HEADERS, 404, infer_path("%ff%22%0a"), model=""),
    Case("with version 2", BODY, HEADERS, 404, infer_path("digits/versions/2"), model=""),
    Case("no route /v1/models", path="/v1/models", method="GET", status=404, model=""),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.says)
def test_refusal(digits_server, digits, case):
    def counts():
        metrics = digits_server.metrics()
        refused = {"model": case.model, "reason": REASONS[case.status]}
        return np.array(
            [
                metrics.total("convd_requests_total", model=case.model, code=str(case.status)),
                metrics.total("convd_requests_refused_total", **refused),
            ]
        )

    before = counts()
    connection = digits_server.connect()
    reply = connection.call(case.method, case.path, case.body, case.headers)
    assert reply.status == case.status
    assert case.says in reply.json()["error"]
    assert ("Allow" in reply.headers) == (case.status == 405)
    assert list(counts() - before) == [1, 1]

    assert connection.sock, "the server closed the connection"
    got = infer(connection, "digits", IMAGE)
    assert_close(got["probabilities"], digits.evaluate(IMAGE)["probabilities"])
    connection.close()


def test_a_chunked_body_is_held_to_the_limit(digits_server):
    reply = digits_server.call("POST", INFER, iter([b" " * 50_000] * 3))
    assert reply.status == 413


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        (INFER, {"Content-Length": 10**12}, 413),
        (infer_path("absent"), {"Content-Length": 10, "Expect": "100-continue"}, 404),
    ],
)
def test_a_refusal_need_not_wait_for_the_body(digits_server, path, headers, status):
    assert digits_server.call("POST", path, None, headers).status == status


def incomplete(server):
    return server.metrics().total("convd_requests_refused_total", reason="incomplete")


def test_stalled_uploads_block_nobody_and_are_counted_when_dropped(digits_server):
    expected = incomplete(digits_server) + 500
    full_batch = {"image": np.zeros((4, 1, 8, 8), np.float32)}
    stalled = [HeldUpload(digits_server, "digits", full_batch) for _ in range(500)]
    assert infer(digits_server, "digits", IMAGE)
    for upload in stalled:
        upload.connection.close()
    wait_until(lambda: incomplete(digits_server) == expected, "the dropped uploads are counted")


@pytest.mark.parametrize(
    "rest",
    [
        "Content-Length: 99\r\n\r\n",
        "Content-Length: 99\r\n\r\n{",
        "Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n",
    ],
)
def test_a_hang_up_in_the_same_packet_as_the_last_bytes_is_noticed(digits_server, rest):
    expected = incomplete(digits_server) + 1
    host, port = digits_server.address.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as client:  # under the idle limit
        client.sendall(
            f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\n{rest}".encode(), socket.MSG_MORE
        )
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    wait_until(lambda: incomplete(digits_server) == expected, "the upload is counted")
