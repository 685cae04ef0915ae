"""A model with large tensors, and what the tests of the server's limits read from its metrics."""

import numpy as np
from networks import Network, layer, port
from wire import decode, encode, infer_path

SIDE = 512  # so that a row is 1 MiB


def save_echo(folder, name="echo"):
    return Network(name, [port("x", 1, SIDE, SIDE)], [layer("relu", "y")]).save(folder)


def echo_inputs(rows=1):
    return {"x": np.random.default_rng(rows).random((rows, 1, SIDE, SIDE), np.float32)}


def send_echo(server, rows=1, model="echo", **parameters):
    """The connection's last_reply() waits for the answer."""
    connection = server.connect()
    connection.request("POST", infer_path(model), *encode(echo_inputs(rows), parameters=parameters))
    return connection


def check_echo(reply, rows=1):
    np.testing.assert_array_equal(decode(reply)["y"], echo_inputs(rows)["x"])


def refused(server, reason):
    return server.metrics().total("convd_requests_refused_total", reason=reason)


def held_mib(server):
    return server.metrics().total("convd_transfer_memory_bytes") / 2**20
