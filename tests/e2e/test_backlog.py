"""Results that wait to be written are bounded, and work that nobody wants any more is dropped."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from select import select

import pytest
from harness import DIGITS, QUICK, wait_until
from pictures import bytes_request, element, form, npy, saved
from PIL import Image
from transfers import check_echo, echo_inputs, held_mib, refused, save_echo, send_echo
from wire import encode, infer_path

FILES = 64
ONE_BATCH = ["--max-batch-delay", "1h", "--io-threads", 1]  # and one helper for each model


def enqueue_echoes(server, count, **parameters):
    sent = []
    for _ in range(count):
        sent.append(send_echo(server, **parameters))
        wait_until(lambda: server.metrics().total("convd_queue_rows") == len(sent), "it is queued")
    return sent


@pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])
def test_results_past_the_limit_wait_for_room(convd, tmp_path, binary):
    options = ["--max-batch", 12, "--transfer-memory", "3MiB", *ONE_BATCH]
    with convd.serve(save_echo(tmp_path), *QUICK, *options) as server:
        sent = enqueue_echoes(server, 11, binary_data_output=binary)
        sent.append(send_echo(server, binary_data_output=binary))
        with ThreadPoolExecutor(len(sent)) as readers:
            for reply in readers.map(lambda connection: connection.last_reply(), sent):
                check_echo(reply)
        assert refused(server, "memory") == 0
        wait_until(lambda: held_mib(server) == 0, "all is freed")


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_one_request_may_be_larger_than_the_limit(convd, tmp_path, coding):
    options = ["--max-batch", 2, "--transfer-memory", "256KiB"]
    body, headers = encode(echo_inputs(rows=2))
    with convd.serve(save_echo(tmp_path), *QUICK, *options) as server:
        reply = server.call("POST", infer_path("echo"), body, headers | {"Accept-Encoding": coding})
    if coding == "gzip":
        reply.body = gzip.decompress(reply.body)
    check_echo(reply, rows=2)


def test_a_result_whose_caller_has_left_is_not_written(gpu, tmp_path):
    with gpu.serve("--max-batch", 1, model=save_echo(tmp_path)) as server:
        with gpu.being("hold"):
            caller = send_echo(server)
            wait_until(gpu.batches, "it is running")
            caller.close()
        wait_until(lambda: refused(server, "caller_left") == 1, "the drop is counted")
        assert server.metrics().total("convd_requests_total", code="200") == 0
        wait_until(lambda: held_mib(server) == 0, "all is freed")


@pytest.mark.parametrize("route", ["infer", "predict"])
def test_writing_stops_when_the_caller_leaves(convd, tmp_path, route):
    rows = 32  # which take seconds to write
    request = encode(echo_inputs(rows)) if route == "infer" else [npy(echo_inputs(rows)["x"])]
    with convd.serve(save_echo(tmp_path), *QUICK, "--max-batch", rows) as server:
        caller = server.connect()
        caller.request("POST", f"/v2/models/echo/{route}", *request)
        wait_until(lambda: held_mib(server) > 2 * rows, "writing has begun")
        caller.close()
        wait_until(lambda: held_mib(server) == 0, "all is freed")
        assert server.metrics().total("convd_requests_total", code="200") == 0
        wait_until(lambda: refused(server, "caller_left") == 1, "the drop is counted")


def test_only_so_many_loads_wait(gpu):
    with gpu.serve("--allow-model-control", "--max-batch", 1) as server:
        callers = [server.connect() for _ in range(70)]
        with gpu.being("hold"):
            for caller in callers:
                caller.request("POST", "/v2/repository/models/digits/load")
            wait_until(lambda: select([c.sock for c in callers], [], [], 0)[0], "one is refused")
        statuses = [caller.last_reply().status for caller in callers]
    assert set(statuses) == {200, 503}
    assert statuses.count(200) >= 64


def test_the_wait_to_be_written_counts_against_a_timeout(convd, tmp_path):
    with convd.serve(save_echo(tmp_path), *QUICK, "--max-batch", 8, *ONE_BATCH) as server:
        patient = enqueue_echoes(server, 7)
        reply = send_echo(server, timeout=20_000).last_reply()
        assert (reply.status, refused(server, "timeout")) == (503, 1)
        server.terminate()  # which starts their batch, if the timeout passed before it did
        for connection in patient:
            check_echo(connection.last_reply())


@pytest.fixture(scope="module", params=["predict", "infer"])
def many_files(request):
    """A path and a request with files that take seconds to decode in all."""
    picture = saved(Image.new("1", (4000, 4000)), "PNG")
    if request.param == "predict":
        return "/v2/models/digits/predict", form(*[('name="f"', picture)] * FILES)
    return infer_path("digits"), *bytes_request("image", [FILES], element(picture) * FILES)


def decoder_ticks(server):
    stats = (path.read_text() for path in Path(f"/proc/{server.process.pid}").glob("task/*/stat"))
    return sum(int(stat.split()[13]) for stat in stats if "(convd-decoder)" in stat)


def test_files_are_not_decoded_once_their_caller_has_left(convd, many_files):
    with convd.serve(DIGITS, *QUICK, "--max-batch", FILES) as server:
        caller = server.connect()
        caller.request("POST", *many_files)
        wait_until(lambda: decoder_ticks(server), "decoding has begun")
        caller.close()
        wait_until(lambda: refused(server, "caller_left") == 1, "the drop is counted")
        assert server.metrics().total("convd_batch_rows_total") == 0


def test_files_are_not_decoded_once_their_timeout_has_passed(convd, many_files):
    with convd.serve(DIGITS, *QUICK, "--max-batch", FILES, "--queue-timeout", "50ms") as server:
        reply = server.call("POST", *many_files)
        assert (reply.status, refused(server, "timeout")) == (503, 1)
