"""Follows the shell commands of the README or another page as a reader would."""

import json
import re
import subprocess
from contextlib import ExitStack

from harness import ROOT, Server

SERVES = re.compile(r"^deploy/quickstart\.sh|^(\w+=\S+ |build/)?convd serve ")
BUILD_PATIENCE_S = 3600


def commands(page=ROOT / "README.md", mentioning=""):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.M | re.S)
    blocks = [block for block in blocks if mentioning in block]
    return [re.sub(r" +#.*", "", line) for block in blocks for line in block.splitlines() if line]


def start(command, environment=None):
    """A server that is ready, even if it has to be built first."""
    server = Server(command, environment)
    try:
        server.wait_until_listening(BUILD_PATIENCE_S)
        server.wait_until_ready()
    except BaseException:
        server.kill()
        raise
    return server


def follow(lines, shell, environment=None):
    """shell(line) gives the arguments that run a line. A server runs until the next line that is
    not curl, and on a free port in place of 8000. Gives what each other line printed."""
    printed = {}
    with ExitStack() as serving:
        address = None
        for line in lines:
            if not line.startswith("curl "):
                serving.close()
            if SERVES.match(line):
                server = start(shell(f"exec env {line} --listen 127.0.0.1:0"), environment)
                address = serving.enter_context(server).address
                continue
            adapted = re.sub(r"^curl ", "curl --fail-with-body ", line)
            done = subprocess.run(
                shell(adapted.replace("127.0.0.1:8000", str(address))),
                env=environment,
                capture_output=True,
                text=True,
                timeout=BUILD_PATIENCE_S,
            )
            assert done.returncode == 0, f"{line}\n{done.stdout[-6000:]}\n{done.stderr[-3000:]}"
            printed[line] = done.stdout
    return printed


def assert_says_six(reply):
    assert json.loads(reply)["outputs"][0]["data"][0].endswith(":6:six"), reply
