"""Runs other people's servers on loopback, for as long as a test needs them."""

import itertools
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from harness import wait_until

# Below the ports that the kernel hands out, one of which any connection could take before the
# server binds it. Each process starts at a place of its own.
PORTS = itertools.count(10000 + os.getpid() % 200 * 100)


def free_addresses(count):
    addresses = []
    while len(addresses) < count:
        port = next(PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            addresses.append(f"127.0.0.1:{port}")
    return addresses


def eventually(condition, what):
    return wait_until(lambda: time.sleep(0.2) or condition(), what)


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
