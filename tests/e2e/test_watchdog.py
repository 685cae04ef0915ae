"""What must not be taken for a hang or for a slow client. test_faults.py has the real hang."""

import signal
import time
from contextlib import closing

from fake_gpu import send
from harness import DIGITS, QUICK, wait_until
from networks import check_digits
from wire import HeldUpload


def pause(server, seconds):
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    server.process.send_signal(signal.SIGCONT)


def is_live(server):
    return server.get("/v2/health/live").status == 200


def test_a_pause_fails_neither_a_batch_nor_an_upload(gpu, digits):
    inputs = digits.random_inputs(seed=0)
    with gpu.serve("--watchdog", "2s", "--transfer-timeout", "2s") as server:
        with gpu.being("hold"):
            running = gpu.occupy(server, inputs)
            upload = HeldUpload(server, "digits", inputs)
            time.sleep(0.15)  # the watchdog's next round sees the batch
            pause(server, 2.1)
            time.sleep(0.15)
        upload.finish()
        check_digits(digits, inputs, running.last_reply())
        check_digits(digits, inputs, upload.reply())
        assert is_live(server)


def test_a_pause_uses_up_none_of_the_drain(convd, digits):
    inputs = digits.random_inputs(seed=0)
    with convd.serve(DIGITS, *QUICK, "--drain-timeout", "2s") as server:
        upload = HeldUpload(server, "digits", inputs)
        server.terminate()
        wait_until(lambda: send(server, inputs).last_reply().status == 503, "the drain begins")
        pause(server, 2.1)
        time.sleep(0.1)
        upload.finish()
        check_digits(digits, inputs, upload.reply())


def test_a_batch_that_advances_is_borne_until_it_stops_advancing(gpu, digits):
    with gpu.serve("--watchdog", "200ms", "--grace-period", "1h") as server, gpu.being("hold"):
        server.expected_status = 1
        with gpu.being("crawl"):
            connection = gpu.occupy(server, digits.random_inputs(seed=0))
            time.sleep(0.8)
            assert is_live(server)
        with closing(connection):
            wait_until(lambda: not is_live(server), "the hang is noticed")
            wait_until(lambda: server.get("/v2").headers["Connection"] == "close", "it retreats")
            server.stop()
    assert "has hung" in server.log


def test_a_quick_model_may_wait_behind_a_slow_one(gpu, digits):
    inputs = digits.random_inputs(seed=0)
    options = ["--watchdog", "200ms", "--max-batch", 1, "--allow-model-control"]
    with gpu.serve(f"other={DIGITS}", *options) as server:
        (gpu.folder / "slow").write_text("400")
        for action in ("unload", "load"):
            assert server.call("POST", f"/v2/repository/models/other/{action}").status == 200
        (gpu.folder / "slow").unlink()
        with gpu.being("hold"):
            waiting = gpu.occupy(server, inputs)
            time.sleep(0.8)
        check_digits(digits, inputs, waiting.last_reply())
        assert is_live(server)
