"""A request and its regions, while their names and sizes change."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from harness import wait_until
from networks import assert_close
from transfers import refused
from wire import encode, infer_path

UNTOUCHED = b"\xaa" * 40


@pytest.fixture
def objects():
    paths = [Path("/dev/shm") / f"convd-test-{os.getpid()}-{name}" for name in ("old", "new")]
    for path in paths:
        path.write_bytes(UNTOUCHED)
    yield paths
    for path in paths:
        path.unlink()


@pytest.fixture
def server(gpu, objects):
    with gpu.serve("--allow-shared-memory") as running:
        register(running, objects[0])
        yield running


@pytest.fixture
def body(digits):
    place = {"shared_memory_region": "out", "shared_memory_byte_size": len(UNTOUCHED)}
    outputs = [{"name": "probabilities", "parameters": place}]
    return encode(digits.random_inputs(seed=0), as_json=["image"], outputs=outputs)[0]


def register(server, path):
    route = "/v2/systemsharedmemory/region/out"
    assert server.call("POST", f"{route}/unregister").status == 200
    region = json.dumps({"key": f"/{path.name}", "byte_size": len(UNTOUCHED)})
    assert server.call("POST", f"{route}/register", region).status == 200


def start(gpu, server, body):
    connection = server.connect()
    connection.request("POST", infer_path("digits"), body)
    wait_until(gpu.batches, "it is running")
    return connection


def test_an_output_goes_to_the_region_that_was_named(gpu, server, objects, body, digits):
    old, new = objects
    with gpu.being("hold"):
        caller = start(gpu, server, body)
        register(server, new)
    assert caller.last_reply().status == 200
    expected = digits.evaluate(digits.random_inputs(seed=0))["probabilities"]
    assert_close(np.frombuffer(old.read_bytes(), np.float32)[None], expected)
    assert new.read_bytes() == UNTOUCHED


def test_a_region_that_took_the_name_during_the_upload_is_refused(server, objects, body):
    caller = server.connect()
    headers = {"Content-Length": len(body), "Expect": "100-continue"}
    caller.request("POST", infer_path("digits"), headers=headers)
    with caller.sock.makefile("rb", buffering=0) as interim:
        assert interim.readline().startswith(b"HTTP/1.1 100")
        assert interim.readline() == b"\r\n"
    register(server, objects[1])
    caller.send(body)
    reply = caller.last_reply()
    assert (reply.status, "after this request began" in reply.json()["error"]) == (400, True)
    assert [path.read_bytes() for path in objects] == [UNTOUCHED] * 2


def test_an_object_that_has_shrunk_is_an_error_and_stays_small(gpu, server, objects, body):
    with gpu.being("hold"):
        caller = start(gpu, server, body)
        os.truncate(objects[0], 8)
    reply = caller.last_reply()
    assert (reply.status, "has shrunk" in reply.json()["error"]) == (400, True)
    assert objects[0].read_bytes() == UNTOUCHED[:8]


def test_the_memory_of_a_caller_who_has_left_is_not_written(gpu, server, objects, body):
    with gpu.being("hold"):
        start(gpu, server, body).close()
    wait_until(lambda: refused(server, "caller_left") + refused(server, "incomplete"), "it ends")
    assert objects[0].read_bytes() == UNTOUCHED
