"""Steers fake_gpu.c, a device that can be held up, broken or filled at will."""

import shutil
from contextlib import contextmanager

from harness import DIGITS, Convd, wait_until
from wire import encode, infer_path


class FakeGpu:
    def __init__(self, binary, module, folder):
        """convd looks for its CUDA module beside itself, so both are copied to the folder."""
        folder.mkdir()
        self.folder = folder
        shutil.copy(module, folder / "libconvd_cuda.so")
        self.convd = Convd(shutil.copy(binary, folder), "cuda", folder / "cache")
        self.environment = {"CONVD_TEST_GPU_FOLDER": str(folder)}

    @contextmanager
    def serve(self, *options, model=DIGITS, before=None, ready=True):
        arguments = [model, "--tuning", "heuristic", *options]
        with self.convd.serve(
            *arguments, env=self.environment, before=before, ready=ready
        ) as server:
            if ready:
                (self.folder / "batches").write_text("")
            yield server

    @contextmanager
    def being(self, state):
        """state is one of the files that fake_gpu.c lists."""
        (self.folder / state).touch()
        try:
            yield
        finally:
            (self.folder / state).unlink()

    def batches(self):
        """(device, rows) of each batch that has started since the server was ready."""
        lines = (self.folder / "batches").read_text().splitlines()
        return [(line.split()[0], int(line.split()[1])) for line in lines]

    def occupy(self, server, inputs, **parameters):
        """Sends a request, and waits until a worker has taken it."""
        before = len(self.batches())
        connection = send(server, inputs, **parameters)
        wait_until(lambda: len(self.batches()) > before, "a worker is busy")
        return connection


def send(server, inputs, **parameters):
    """Sends a request to the digits model; the connection's last_reply() waits for the answer."""
    connection = server.connect()
    connection.request("POST", infer_path("digits"), *encode(inputs, parameters=parameters))
    return connection


def enqueue(server, inputs, **parameters):
    """Sends a request, and waits until it is in the queue."""
    before = server.metrics().total("convd_queue_rows")
    connection = send(server, inputs, **parameters)
    wait_until(lambda: server.metrics().total("convd_queue_rows") > before, "it is queued")
    return connection
