"""A stop in the middle of a load, which here would never end by itself."""

import signal
from contextlib import closing

import pytest
from harness import wait_until
from networks import check_digits
from wire import HeldUpload


def test_sigterm_abandons_a_warm_up(gpu):
    with gpu.being("hold"), gpu.serve(ready=False) as server:
        wait_until((gpu.folder / "batches").exists, "the model is warming up")
    assert "in the middle of a load" in server.log


@pytest.mark.parametrize("by_route", [False, True])
def test_sigterm_abandons_a_reload(gpu, by_route):
    with (
        gpu.serve("--drain-timeout", "1h", "--allow-model-control") as server,
        gpu.being("hold"),
        closing(server.connect()) as caller,
    ):
        if by_route:
            caller.request("POST", "/v2/repository/models/digits/load")
        else:
            server.process.send_signal(signal.SIGHUP)
        wait_until(gpu.batches, "the new model is warming up")
        server.stop()
        if by_route:
            assert caller.reply().json() == {"error": "the server is stopping"}


def test_a_stop_that_abandons_a_reload_still_answers_what_it_accepted(gpu, digits):
    inputs = digits.random_inputs(seed=0)
    with gpu.serve("--drain-timeout", "1h") as server:
        upload = HeldUpload(server, "digits", inputs)
        with gpu.being("hold"):
            server.process.send_signal(signal.SIGHUP)
            wait_until(gpu.batches, "the new model is warming up")
            server.terminate()
            server.wait_for_log("stopping on SIGTERM")
        upload.finish()
        check_digits(digits, inputs, upload.reply())
