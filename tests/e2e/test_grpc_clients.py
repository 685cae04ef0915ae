"""Other people's gRPC clients, unchanged. A test is skipped where its client is not installed.
$CONVD_TEST_CLIENT_PYTHON names another interpreter for those in Python."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import DIGITS, GRPC, PATIENCE_S, QUICK
from networks import assert_close

IMAGE = np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8) / 64


@pytest.fixture(scope="module")
def server(convd):
    with convd.serve(DIGITS, *QUICK, *GRPC, "--max-batch", 4, "--allow-shared-memory") as running:
        yield running


def output_of(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"skipped: {command[0]} is not installed")
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    if missing := re.search(r"No module named '(kserve|ultralytics)'", done.stderr):
        pytest.skip(f"skipped: {missing[1]} is not installed")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("mode", ["--sync", "--async", "--streaming", "--shared-memory=system"])
def test_perf_analyzer(server, mode):
    options = "-i grpc -m digits -b 2 --concurrency-range 4 -p 200 -s 999"
    report = output_of("perf_analyzer", "-u", server.grpc_address, *options.split(), mode)
    assert re.search(r"Execution count: [1-9]", report), report


def test_grpcurl(server):
    def grpcurl(*words, data="{}"):
        return output_of("grpcurl", "-plaintext", "-d", data, server.grpc_address, *words)

    assert grpcurl("list").split() == ["grpc.health.v1.Health", "inference.GRPCInferenceService"]
    assert "rpc ModelStreamInfer" in grpcurl("describe", "inference.GRPCInferenceService")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    tensor = {"name": "image", "datatype": "FP32", "shape": IMAGE.shape}
    tensor["contents"] = {"fp32_contents": IMAGE.ravel().tolist()}
    request = json.dumps({"model_name": "digits", "inputs": [tensor]})
    reply = json.loads(grpcurl("inference.GRPCInferenceService/ModelInfer", data=request))
    assert reply["outputs"][0]["shape"] == ["1", "10"]


# These run in a process of their own, since kserve and tritonclient define the same messages.
KSERVE = """
import asyncio, sys, numpy, kserve
async def main():
    client = kserve.InferenceGRPCClient(sys.argv[1])
    assert await client.is_server_live() and await client.is_model_ready("digits")
    tensor = kserve.InferInput("image", [1, 1, 8, 8], "FP32")
    image = numpy.arange(64, dtype="f4").reshape(1, 1, 8, 8) / 64
    for binary in (True, False):
        tensor.set_data_from_numpy(image, binary_data=binary)
        reply = await client.infer(kserve.InferRequest("digits", [tensor]))
        print(reply.outputs[0].as_numpy().tolist())
asyncio.run(main())
"""
ULTRALYTICS = """
import sys, numpy
from ultralytics.utils.triton import TritonRemoteModel
image = numpy.arange(64, dtype="f4").reshape(1, 1, 8, 8) / 64
print(TritonRemoteModel(f"grpc://{sys.argv[1]}/digits")(image)[0].tolist())
"""


@pytest.mark.parametrize("program", [KSERVE, ULTRALYTICS], ids=["kserve", "ultralytics"])
def test_python_clients(server, digits, program):
    python = os.environ.get("CONVD_TEST_CLIENT_PYTHON", sys.executable)
    answers = re.findall(r"^\[\[.*", output_of(python, "-c", program, server.grpc_address), re.M)
    assert answers
    for answer in answers:
        got = np.float32(json.loads(answer))
        assert_close(got, digits.evaluate({"image": IMAGE})["probabilities"])
