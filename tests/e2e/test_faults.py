"""Stopping, broken devices, slow clients and the log."""

import json
import socket
import subprocess
from contextlib import closing, suppress

import numpy as np
import pytest
from fake_gpu import enqueue, send
from harness import DIGITS, QUICK, Connection, wait_until
from networks import Network, check_digits, layer, port
from wire import HeldUpload, decode, encode, infer, infer_path


def test_in_the_grace_period_readiness_fails_and_requests_are_served(convd, digits):
    inputs = digits.random_inputs(seed=0)
    with convd.serve(DIGITS, *QUICK, "--grace-period", "1h") as server:
        server.terminate()
        server.wait_for_log("stopping on SIGTERM")
        assert server.get("/v2/health/ready").status == 503
        assert server.get("/v2/health/live").status == 200
        reply = send(server, inputs).last_reply()
        check_digits(digits, inputs, reply)
        assert reply.headers["Connection"] == "close"
        # Leaving the block sends a second signal, which must end the hour.


def test_a_stalled_upload_does_not_outlast_the_drain(convd, digits):
    with convd.serve(DIGITS, *QUICK, "--drain-timeout", "50ms") as server:
        upload = HeldUpload(server, "digits", digits.random_inputs(seed=0))
    upload.connection.close()
    assert "without 1 requests" in server.log


def test_work_left_at_the_drain_deadline_is_a_failure(gpu, digits):
    with gpu.serve("--drain-timeout", "50ms") as server, gpu.being("hold"):
        server.expected_status = 1
        with closing(gpu.occupy(server, digits.random_inputs(seed=0))):
            server.stop()
    assert "1 requests were still running" in server.log


@pytest.mark.parametrize(("state", "cause"), [("broken", "fell off the bus"), ("hold", "has hung")])
def test_a_dead_device_fails_health_and_the_process(gpu, digits, state, cause):
    inputs = digits.random_inputs(seed=0)
    with gpu.serve("--watchdog", "300ms", "--grace-period", "1h") as server, gpu.being(state):
        server.expected_status = 1
        with closing(send(server, inputs)) as victim:
            wait_until(lambda: server.get("/v2/health/live").status == 503, "liveness fails")
            for reply in (server.get("/v2/health/ready"), send(server, inputs).last_reply()):
                assert reply.status == 503
                assert cause in reply.json()["error"]
            if state == "broken":
                assert victim.reply().status == 500
            wait_until(lambda: server.get("/v2").headers["Connection"] == "close", "it retreats")
            server.stop()


def test_a_dead_device_ends_the_process_unasked(gpu, digits):
    with gpu.serve() as server, gpu.being("broken"):
        server.expected_status = 1
        assert send(server, digits.random_inputs(seed=0)).last_reply().status == 500
        server.wait()


def test_non_finite_outputs_are_sent_counted_and_logged_sparingly(convd, digits):
    poisoned = {"image": np.full((1, 1, 8, 8), np.nan, np.float32)}
    with convd.serve(DIGITS, *QUICK) as server:
        infer(server, "digits", digits.random_inputs(seed=0))
        for _ in range(11):
            assert np.isnan(infer(server, "digits", poisoned)["probabilities"]).all()
        assert server.metrics().total("convd_non_finite_replies_total") == 11
    assert server.log.count("NaN or an infinity") == 2


def test_a_slow_upload_gets_408(convd, digits):
    with convd.serve(DIGITS, *QUICK, "--transfer-timeout", "300ms") as server:
        reply = HeldUpload(server, "digits", digits.random_inputs(seed=0)).reply()
        assert reply.status == 408
        assert "--transfer-timeout" in reply.json()["error"]
        wait_until(lambda: server.metrics().total("convd_requests_total", code="408"), "counted")


def test_a_reader_who_never_reads_is_cut_off(convd, tmp_path):
    network = Network("echo", [port("x", 1, 1024, 1024)], [layer("relu", "y")])
    inputs = {"x": np.full((1, 1, 1024, 1024), 77, np.uint8)}
    with convd.serve(
        network.save(tmp_path), *QUICK, "--max-batch", 1, "--transfer-timeout", "1s"
    ) as server:
        with closing(server.connect()) as idler:
            idler.connect()
            idler.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            idler.request("POST", infer_path("echo"), *encode(inputs))
            refusals = "convd_requests_refused_total"
            wait_until(lambda: server.metrics().total(refusals, reason="slow_reader"), "it is cut")
        wait_until(lambda: not server.metrics().total("convd_transfer_memory_bytes"), "it is freed")


@pytest.mark.parametrize("with_length", [False, True])
def test_large_json_tensors_come_back_whole(convd, tmp_path, with_length):
    """Both the body and the reply are large enough to be left to the helper threads."""
    network = Network("echo", [port("x", 1, 256, 256)], [layer("relu", "y")])
    inputs = network.random_inputs(seed=0)
    body, _ = encode(inputs, as_json=["x"])
    headers = {"Inference-Header-Content-Length": len(body)} if with_length else {}
    with convd.serve(network.save(tmp_path), *QUICK, "--max-batch", 1) as server:
        got = decode(server.call("POST", infer_path("echo"), body, headers))["y"]
    np.testing.assert_array_equal(got, np.maximum(inputs["x"], 0))


def test_a_slow_request_is_logged_with_its_ids_and_stages(convd, digits):
    text = 'a"\n\x1b%s'
    body, headers = encode(digits.random_inputs(seed=0), id=text)
    with convd.serve(DIGITS, *QUICK, "--log-format", "json", "--slow-request", "1us") as server:
        reply = server.call("POST", infer_path("digits"), body, headers | {"X-Request-Id": "r-1"})
        assert reply.headers["X-Request-Id"] == "r-1"
        made = [server.call("GET", "/v2", None, {"X-Request-Id": "a b"}) for _ in range(2)]
        assert len({reply.headers["X-Request-Id"] for reply in made} - {"a b"}) == 2
    lines = [json.loads(line) for line in server.log.splitlines()]
    (slow,) = (line for line in lines if line["message"] == "slow request")
    assert (slow["level"], slow["request_id"], slow["id"]) == ("warning", "r-1", text)
    stages = [slow[f"{stage}_ms"] for stage in ("receive", "decode", "queue", "compute", "send")]
    assert sum(stages) == pytest.approx(slow["total_ms"], rel=1e-4)


def test_a_log_that_nobody_reads_stalls_nothing(convd, digits):
    command = [convd.binary, "serve", DIGITS, *QUICK, "--listen", "127.0.0.1:0", "--json"]
    command += ["--slow-request", "1us", "--allow-model-control"]
    ours, theirs = socket.socketpair()
    pipes = {"stdout": subprocess.PIPE, "stderr": theirs, "env": convd.environment()}
    with ours, theirs, subprocess.Popen(list(map(str, command)), **pipes) as process:
        try:
            address = json.loads(process.stdout.readline())["url"].removeprefix("http://")
            with suppress(BlockingIOError):
                while True:
                    theirs.send(b"x", socket.MSG_DONTWAIT)
            with closing(Connection(address, timeout=60)) as connection:
                for seed in range(3):
                    load = connection.call("POST", "/v2/repository/models/digits/load")
                    assert load.status == 200
                    assert infer(connection, "digits", digits.random_inputs(seed))
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_several_gpus_share_one_queue(gpu, digits):
    inputs = [digits.random_inputs(seed) for seed in range(3)]
    with gpu.serve("--device", "cuda:0,2", "--workers", 1) as server:
        with gpu.being("hold"):
            sent = [gpu.occupy(server, one) for one in inputs[:2]] + [enqueue(server, inputs[2])]
            assert sorted(gpu.batches()) == [("cuda:0", 1), ("cuda:2", 1)]
        for one, connection in zip(inputs, sent, strict=True):
            check_digits(digits, one, connection.last_reply())
        assert len(server.metrics().series("convd_plan_info")) == 2
        used = "convd_gpu_utilization_ratio"
        assert wait_until(lambda: server.metrics().total(used, device="cuda:2"), "a reading") == 0.5
        assert not server.metrics().series("convd_gpu_power_watts")
