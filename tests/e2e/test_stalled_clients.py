"""Clients that stop sending or reading lose their memory or connection to those who need it."""

import resource
import socket
import time
from contextlib import ExitStack, closing

import pytest
from fake_gpu import send
from harness import DIGITS, QUICK, Connection, wait_until
from networks import check_digits
from transfers import check_echo, echo_inputs, held_mib, refused, save_echo, send_echo
from wire import HeldUpload, encode, infer_path

STALL_S = 0.8  # the server's half second, and its rounds
CONNECTIONS = 16


def few_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))  # leaves the fewest connections


def once_admitted(call):
    """Until the others have stalled for long enough, a request is refused."""

    def attempt():
        try:
            reply = call()
        except ConnectionError:
            return None
        return reply.status != 503 and reply

    return wait_until(attempt, "the request is admitted")


def stall_uploads(server, count):
    uploads = []
    for _ in range(count):
        uploads.append(HeldUpload(server, "echo", echo_inputs()))
        wait_until(lambda: held_mib(server) > len(uploads) - 0.001, "the body is read")
    return uploads


def test_stalled_uploads_give_up_as_much_memory_as_is_needed(convd, tmp_path):
    options = ["--max-batch", 1, "--transfer-memory", "8MiB"]
    with convd.serve(save_echo(tmp_path), *QUICK, *options) as server:
        oldest, *others = stall_uploads(server, 8)
        check_echo(once_admitted(lambda: send_echo(server, binary_data_output=True).last_reply()))
        reply = oldest.reply()
        assert (reply.status, "had stalled" in reply.json()["error"]) == (408, True)
        wait_until(lambda: refused(server, "slow_upload"), "the eviction is counted")
        assert refused(server, "slow_upload") <= 2  # a reply is a little longer than a row
        for upload in others[:-1]:
            upload.connection.close()
        wait_until(lambda: held_mib(server) <= 1, "the others' memory is freed")
        others[-1].finish()
        check_echo(others[-1].reply())


def test_a_full_memory_keeps_no_other_model_out(convd, tmp_path):
    models = [save_echo(tmp_path), save_echo(tmp_path, "other")]
    with convd.serve(*models, *QUICK, "--max-batch", 1, "--transfer-memory", "32MiB") as server:
        uploads = stall_uploads(server, 32)
        check_echo(send_echo(server, model="other", binary_data_output=True).last_reply())
        assert refused(server, "slow_upload") == 0
        for upload in uploads:
            upload.connection.close()


def test_a_reader_who_does_not_read_gives_up_its_memory(convd, tmp_path):
    options = ["--max-batch", 8, "--transfer-memory", "1MiB"]
    with (
        convd.serve(save_echo(tmp_path), *QUICK, *options) as server,
        closing(server.connect()) as idler,
    ):
        idler.connect()
        idler.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        idler.request("POST", infer_path("echo"), *encode(echo_inputs(rows=8)))
        assert idler.sock.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
        reply = once_admitted(lambda: send_echo(server, 2, binary_data_output=True).last_reply())
        check_echo(reply, rows=2)
        wait_until(lambda: refused(server, "slow_reader") == 1, "the eviction is counted")
        wait_until(lambda: held_mib(server) == 0, "all is freed")


@pytest.mark.parametrize(
    "start",
    [b"", b"GET /v2 HT", b"POST /v2/models/digits/infer HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"],
    ids=["silent", "in the headers", "in the body"],
)
def test_stalled_clients_give_up_their_connections(convd, digits, start):
    inputs = digits.random_inputs(seed=0)
    with convd.serve(DIGITS, *QUICK, before=few_files) as server, ExitStack() as stack:
        stalled = [stack.enter_context(closing(server.connect())) for _ in range(CONNECTIONS)]
        for connection in stalled:
            connection.send(start)
        check_digits(digits, inputs, once_admitted(lambda: send(server, inputs).last_reply()))


def test_an_upload_may_pause_while_nobody_needs_what_it_holds(convd, tmp_path):
    with convd.serve(save_echo(tmp_path), *QUICK, "--max-batch", 1) as server:
        (upload,) = stall_uploads(server, 1)
        time.sleep(STALL_S)
        check_echo(send_echo(server).last_reply())
        upload.finish()
        check_echo(upload.reply())


def test_the_metrics_port_answers_when_callers_who_wait_fill_the_main_one(gpu, digits):
    inputs = digits.random_inputs(seed=0)
    options = ["--metrics-listen", "127.0.0.1:0", "--max-batch", 1]
    with gpu.serve(*options, before=few_files) as server:
        address = server.wait_for_log(r"health checks at http://(\S+)")[1]
        with closing(Connection(address)) as probe, gpu.being("hold"):
            waiting = [gpu.occupy(server, inputs)]
            waiting += [send(server, inputs) for _ in range(CONNECTIONS - 1)]
            queued = f'convd_queue_rows{{model="digits",version="1"}} {CONNECTIONS - 1}'.encode()
            wait_until(lambda: queued in probe.call("GET", "/metrics").body, "all are queued")
            time.sleep(STALL_S)
            with closing(server.connect()) as extra:
                extra.connect()
                with extra.sock.makefile("rb") as refusal:
                    assert b"limit of 16 connections" in refusal.read()
            assert probe.call("GET", "/v2/health/ready").status == 200
            assert b'reason="connections"} 1' in probe.call("GET", "/metrics").body
            assert probe.call("POST", infer_path("digits"), *encode(inputs)).status == 404
        for connection in waiting:
            check_digits(digits, inputs, connection.last_reply())
