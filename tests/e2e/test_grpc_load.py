"""gRPC under stress: stops, reloads, and clients that stall, cancel or send too much."""

import gzip
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_wire import Peer, arrays, fields, framed, pb, request, tensors
from harness import DIGITS, GRPC, QUICK, wait_until
from networks import Network, assert_close, layer, port

MIB = 1 << 20
LARGE = Network("large", [port("x", 4, 256, 256)], [layer("relu", "y")])
ONES = {"x": np.ones((1, 4, 256, 256), np.float32)}
BIG = request("large", ONES)  # a MiB each way
IMAGE = request("digits", {"image": np.zeros((1, 1, 8, 8), np.float32)})


def held(server):
    return server.metrics().total("convd_transfer_memory_bytes")


def rejected(server, reason):
    return server.metrics().total("convd_requests_refused_total", reason=reason)


def resident_mib(server):
    return (
        int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
        >> 10
    )


@pytest.fixture
def serve(convd, tmp_path):
    def start(*options):
        environment = {"ASAN_OPTIONS": "quarantine_size_mb=1"}  # or freed memory stays resident
        models = [DIGITS, LARGE.save(tmp_path)]
        return convd.serve(*models, *QUICK, *GRPC, "--max-batch", 1, *options, env=environment)

    return start


def until_served(server, message):
    """A client counts as stalled only after half a second, and until then there may be no room."""
    with Peer(server) as peer:
        return wait_until(
            lambda: (answer := peer.call(message)).status == 0 and answer, "it is served"
        )


def test_stalled_uploads_lose_their_memory_and_not_their_connection(serve):
    with serve("--transfer-memory", "8MiB") as server, Peer(server) as peer:
        stalled = [peer.send(peer.open(), framed(BIG)[:-1], end=False) for _ in range(24)]
        peer.sync()
        assert 6 * MIB <= held(server) <= 10 * MIB
        assert np.array_equal(until_served(server, BIG).outputs()["y"], ONES["x"])
        assert peer.call(IMAGE).status == 0
        ended = [peer.answers[stream] for stream in stalled if peer.answers[stream].ended]
        assert {(a.status, "stalled" in a.message) for a in ended} - {(14, False)} == {(4, True)}
        survivor = next(stream for stream in stalled if not peer.answers[stream].ended)
        peer.send(survivor, BIG[-1:])
        assert peer.wait(survivor).status == 0


@pytest.mark.parametrize("method", ["ModelInfer", "ModelStreamInfer"])
def test_stalled_readers_lose_their_replies(serve, method):
    with serve("--transfer-memory", "8MiB") as server:
        with Peer(server, reads=False) as peer:
            streams = []

            def add_one():
                streams.append(peer.start(BIG, method=method))
                assert held(server) <= 16 * MIB
                until_served(server, BIG)
                return rejected(server, "slow_reader")

            wait_until(add_one, "a reader is cut")
            peer.until(lambda: any(peer.answers[stream].reset for stream in streams))
        wait_until(lambda: held(server) == 0, "the replies are freed")


def test_a_stream_that_never_reads_is_held_back_by_its_window(serve):
    with serve() as server, Peer(server, reads=False) as peer:
        stream, data, sent = peer.open("ModelStreamInfer"), framed(IMAGE) * 3000, 0
        while peer.http2.local_flow_control_window(stream) >= len(data):
            peer.send(stream, data, end=False)
            peer.sync()
            sent += len(data)
            assert sent < 18 * MIB
        assert 14 * MIB < held(server) < 18 * MIB
        until_served(server, IMAGE)
        peer.http2.reset_stream(stream)
        peer.sync()
        wait_until(lambda: held(server) == 0, "its backlog is freed")


def test_replies_that_wait_for_their_turn_cannot_starve_the_first(gpu, tmp_path):
    """The later requests run first, and their replies fill the memory that the worker needs."""
    options = ["--transfer-memory", "8MiB", "--workers", 1, "--max-batch", 1, "--max-queue", 32]
    urgent = BIG + fields(parameters={"priority": {"int64_param": 1}})
    with gpu.serve(*GRPC, *options, model=LARGE.save(tmp_path)) as server, Peer(server) as peer:
        with gpu.being("hold"):
            busy = peer.start(BIG)
            wait_until(gpu.batches, "the worker is busy")
            stream = peer.send(peer.open("ModelStreamInfer"), framed(BIG) + framed(urgent) * 16)
            wait_until(lambda: server.metrics().total("convd_queue_rows") == 17, "all are queued")
        answer = peer.wait(stream)
        assert (answer.status, "--transfer-memory" in answer.message) == (14, True)
        assert (peer.wait(busy).status, until_served(server, BIG).status) == (0, 0)


def test_the_transfer_timeout_and_a_reload_end_only_the_stream(serve):
    with serve("--transfer-timeout", "2s") as server, Peer(server) as peer:
        idle = peer.open("ModelStreamInfer")
        slow = peer.wait(peer.send(peer.open(), framed(IMAGE)[:-1], end=False))
        assert (slow.status, "--transfer-timeout" in slow.message) == (4, True)
        assert (
            len(peer.wait(peer.send(idle, framed(IMAGE))).messages(pb.ModelStreamInferResponse))
            == 1
        )
    with serve("--drain-timeout", "200ms") as server, Peer(server) as peer:
        stream = peer.send(peer.open(), framed(IMAGE)[:-1], end=False)
        peer.sync()
        assert server.reload() == 0
        assert (peer.wait(stream).status, "was replaced" in peer.wait(stream).message) == (14, True)
        assert peer.call(IMAGE).status == 0


def test_floods_of_cancellations_end_in_a_goaway_and_hold_nothing(serve):
    def flood():
        with Peer(server) as peer:
            while not peer.goaways:
                for i in range(500):
                    stream = peer.open()
                    peer.http2.send_data(stream, framed(IMAGE)[: -1 if i % 2 else None])
                    peer.http2.reset_stream(stream)
                with suppress(ConnectionError):
                    before = peer.pings
                    peer.http2.ping(bytes(8))
                    peer.until(lambda before=before: peer.pings > before or peer.goaways)
                until_served(server, IMAGE)

    with serve() as server:
        flood()
        before = resident_mib(server)
        for _ in range(3):
            flood()
        assert resident_mib(server) - before < 32
        wait_until(lambda: held(server) == 0, "all is freed")
        assert server.metrics().total("convd_requests_refused_total") >= 2000


def test_streams_past_the_limit_are_refused(serve):
    with serve() as server, Peer(server) as peer:
        assert peer.http2.remote_settings.max_concurrent_streams == 1024
        streams = [peer.open("ModelStreamInfer") for _ in range(1024)]
        until_served(server, IMAGE)
        assert peer.wait(peer.send(streams[-1], framed(IMAGE))).status == 0
        peer.http2.remote_settings.max_concurrent_streams = 2000
        peer.http2.remote_settings.acknowledge()
        peer.open(), peer.open()
        peer.until(lambda: peer.goaways)


def test_idle_streams_give_way_at_the_servers_limit(serve):
    with serve() as server, ExitStack() as stack:
        peers = [stack.enter_context(Peer(server)) for _ in range(8)]
        for peer in peers:
            for _ in range(1024):
                peer.open("ModelStreamInfer")
            peer.sync()
        until_served(server, IMAGE)
        for peer in peers:
            peer.sync()
        ended = [answer for peer in peers for answer in peer.answers.values() if answer.ended]
        assert [(answer.status, "was idle" in answer.message) for answer in ended] == [(14, True)]


def test_oversized_messages_are_refused_before_they_arrive(serve):
    nameless = b"\x3a\x80\x80\x80\x40"  # the head of a raw tensor of 128 MiB
    contents = b"\x2a\x85\x80\x80\x40\x2a\x80\x80\x80\x40"
    bomb = gzip.compress(fields(model_name="digits") + contents) + gzip.compress(bytes(MIB)) * 128
    with serve() as server, Peer(server) as peer:
        for method, size, start in [
            ("ModelInfer", 129 * MIB, nameless),
            ("ModelStreamInfer", 2**31, b""),
            ("ModelInfer", 65 * MIB, IMAGE[:40]),
            ("ModelMetadata", 65537, b""),
        ]:
            answer = peer.wait(
                peer.send(peer.open(method), b"\0" + size.to_bytes(4, "big") + start, end=False)
            )
            assert (answer.status, "at most" in answer.message) == (8, True), answer.message
        for method in ("ModelInfer", "ServerLive"):
            stream = peer.open(method, {"grpc-encoding": "gzip"})
            assert (
                peer.wait(
                    peer.send(stream, framed(bomb if method == "ModelInfer" else bomb[:9999], 1))
                ).status
                == 8
            )
        assert (peer.call(IMAGE).status, held(server)) == (0, 0)


def test_a_raw_tensor_is_not_kept_beside_its_staging(serve):
    """The tensor is held once, whatever follows it. A wrong size is refused at once."""
    head = fields(model_name="large", inputs=tensors(ONES))
    with serve() as server, Peer(server) as peer:
        short = framed(
            head
            + fields(
                raw_input_contents=[bytes(MIB - 1)],
            )
            + fields(id="after")
        )
        assert peer.wait(peer.send(peer.open(), short[:100], end=False)).status == 3
        data = framed(BIG + fields(id="after"))
        stream = peer.send(peer.open(), data[:-1], end=False)
        peer.sync()
        assert MIB <= held(server) < MIB + 1000
        assert np.array_equal(peer.wait(peer.send(stream, data[-1:])).outputs()["y"], ONES["x"])


def test_clients_get_their_own_answers_through_50_reloads(convd, digits):
    done = threading.Event()

    def client(number):
        inputs = digits.random_inputs(number, 1 + number % 3)
        expected, message = digits.evaluate(inputs)["probabilities"], request("digits", inputs)
        with Peer(server) as peer:
            while True:
                calls = [peer.start(message) for _ in range(4)]
                stream = peer.send(peer.open("ModelStreamInfer"), framed(message) * 4)
                replies = peer.wait(stream).messages(pb.ModelStreamInferResponse)
                assert [reply.error_message for reply in replies] == [""] * 4
                streamed = [arrays(reply.infer_response) for reply in replies]
                for got in streamed + [peer.wait(call).outputs() for call in calls]:
                    assert_close(got["probabilities"], expected)
                if done.is_set():
                    return

    with (
        convd.serve(DIGITS, *QUICK, *GRPC, "--max-batch", 8, "--max-queue", 192) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        clients = pool.map(client, range(8))
        try:
            wait_until(lambda: server.metrics().total("convd_connections") > 8, "all connect")
            assert [server.reload() for _ in range(50)] == [0] * 50
        finally:
            done.set()
        list(clients)


@pytest.mark.parametrize(
    "stops", [pytest.param(200, id="200_shutdowns"), pytest.param(4, id="few")]
)
def test_stops_under_load_lose_no_accepted_call(convd, digits, stops):
    """A call is accepted if the last GOAWAY covers it. Calls start until the first one comes."""
    inputs = digits.random_inputs(seed=0, rows=2)
    expected, data = digits.evaluate(inputs)["probabilities"], framed(request("digits", inputs))
    options = [*QUICK, *GRPC, "--device", "cpu", "--threads", 1, "--max-batch", 2, "--workers", 2]

    def shut_down(turn):
        # The search for leaks takes longer than all the rest.
        environment = {"LSAN_OPTIONS": f"detect_leaks={int(turn % 20 == 0)}"}
        with convd.serve(DIGITS, *options, "--max-queue", 64, env=environment) as server:
            with Peer(server) as peer:
                cut = turn % len(data)
                unfinished, calls = peer.send(peer.open(), data[:cut], end=False), []
                while not peer.goaways:
                    peer.until(lambda: peer.http2.open_outbound_streams < 20)
                    calls += [peer.send(peer.open(), data) for _ in range(3)]
                    if len(calls) == 3:
                        server.terminate()
                    peer.sync()
                peer.until(lambda: len(peer.goaways) == 2)
                peer.send(unfinished, data[cut:])
                peer.until(lambda: peer.closed)
            server.wait()
        accepted = [call for call in [unfinished, *calls] if call <= peer.goaways[1]]
        assert unfinished in accepted
        for call in accepted:
            assert_close(peer.answers[call].outputs()["probabilities"], expected)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(shut_down, range(stops)))


def test_a_stop_under_load_ends_a_stock_clients_stream_after_its_replies(convd, digits):
    inputs, results = digits.random_inputs(seed=1), []
    tensor = triton.InferInput("image", [1, 1, 8, 8], "FP32").set_data_from_numpy(inputs["image"])
    with (
        convd.serve(DIGITS, *QUICK, *GRPC) as server,
        triton.InferenceServerClient(server.grpc_address) as client,
    ):
        client.start_stream(lambda result, error: results.append(result or error))
        for i in range(200):
            client.async_stream_infer("digits", [tensor], request_id=str(i))
        wait_until(lambda: results, "the first is answered")
        server.stop()
        wait_until(lambda: isinstance(results[-1], Exception), "the stream ends")
    *answers, last = results
    assert [answer.get_response().id for answer in answers] == [str(i) for i in range(len(answers))]
    assert (last.status(), last.message()) == ("StatusCode.UNAVAILABLE", "the server is stopping")


def test_the_load_generator_speaks_grpc(convd, serve):
    def bench(model, *options, status=0):
        url = f"grpc://{server.grpc_address}"
        return convd.run("bench", model, "--url", url, "--json", *options, status=status)

    with serve() as server:
        rows = json.loads(
            bench("large", "--concurrency", "1,3", "--rate", 50, "--duration", "200ms").stdout
        )
        assert [(row["answered"], row["failed"]) for row in rows] == [(10, 0)] * 2
        assert server.metrics().total("convd_requests_total", code="200") == 23  # with the warm-up
        assert "expected 1 to 1 (--max-batch)" in bench("large", "--batches", 20, status=1).stderr
        assert 'there is no model "é"' in bench("é", status=1).stderr
