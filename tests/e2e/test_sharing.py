"""Models on one device: whose turn it is, and how much memory they take together."""

import numpy as np
from fake_gpu import enqueue
from harness import DIGITS, wait_until
from networks import Network, check_digits, layer, port
from wire import encode, infer_path


def test_a_request_waits_for_one_batch_of_another_models_backlog(gpu, digits):
    full, lone = digits.random_inputs(1, 4), digits.random_inputs(2, 1)
    with gpu.serve(f"other={DIGITS}", "--max-batch", 4) as server:
        with gpu.being("hold"):
            backlog = [gpu.occupy(server, full), *(enqueue(server, full) for _ in range(5))]
            other = server.connect()
            other.request("POST", infer_path("other"), *encode(lone))
            wait_until(lambda: server.metrics().total("convd_queue_rows") == 21, "it is queued")
        check_digits(digits, lone, other.last_reply())
        for connection in backlog:
            check_digits(digits, full, connection.last_reply())
        assert [rows for _, rows in gpu.batches()] == [4, 1, 4, 4, 4, 4, 4]


def test_idle_models_take_no_threads_or_buffers_of_their_own(convd, tmp_path):
    side = 512
    path = Network("wide", [port("x", 4, side, side)], [layer("relu", "y")]).save(tmp_path)
    row_bytes = 4 * side * side * np.dtype(np.float32).itemsize
    options = ["--device", "cpu", "--tuning", "heuristic", "--max-batch", 2]
    figures = []
    for count in (1, 9):
        with convd.serve(*(f"m{i}={path}" for i in range(count)), *options) as server:
            metrics = server.metrics()
        figures.append(
            [metrics.total(name) for name in ("process_threads", "process_resident_memory_bytes")]
        )
    (threads, resident), (more_threads, more_resident) = figures
    assert more_threads <= threads + 1  # the thread that loaded them may not have ended
    assert more_resident - resident < 8 * row_bytes
