"""Releases of the built-in model, laid out and published as docs/rollout.md describes."""

import json
import os
import shutil
import subprocess

import numpy as np
import readme
import tritonclient.grpc
from harness import DIGITS, PATIENCE_S, ROOT
from wire import infer_path


def write_release(folder, version):
    """From version 2 on, the network has one more layer. That changes no answer, but does need
    another export."""
    place = folder / "digits" / str(version)
    shutil.copytree(DIGITS.parent, place, ignore=shutil.ignore_patterns("*.json"))
    listed = json.loads(DIGITS.read_text())
    if version > 1:
        listed["layers"].insert(3, {"op": "avg_pool", "kernel": 1})
    (place / "model.json").write_text(json.dumps(listed))
    return folder


def publish(convd, *arguments, status=0, env=None):
    path = {"PATH": f"{convd.binary.parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        [ROOT / "deploy" / "convd-publish", *map(str, arguments)],
        env=convd.environment(path | (env or {})),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert done.returncode == status, done.stderr
    return done


def assert_serves_digits(server):
    request = (DIGITS.parent / "request.json").read_bytes()
    readme.assert_says_six(server.call("POST", infer_path("digits"), request).body)
    assert b"<title>convd" in server.get("/").body


def ask_over_grpc(client):
    """Sends the README's picture of a six, checks the answer, and gives the model's version."""
    request = json.loads((DIGITS.parent / "request.json").read_text())
    (given,), (wanted,) = request["inputs"], request["outputs"]
    pixels = tritonclient.grpc.InferInput(given["name"], given["shape"], "UINT8")
    pixels.set_data_from_numpy(np.array(given["data"], np.uint8).reshape(given["shape"]))
    best = tritonclient.grpc.InferRequestedOutput(wanted["name"], class_count=1)
    result = client.infer("digits", [pixels], outputs=[best], client_timeout=PATIENCE_S)
    assert result.as_numpy(wanted["name"]).item().endswith(b":6:six")
    return result.get_response().model_version
