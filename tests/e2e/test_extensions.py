"""Statistics, compression, shared memory and the OpenAPI description."""

import gzip
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from harness import DIGITS, QUICK, ROOT
from networks import Network, assert_close, check_digits, layer, port
from onnx_models import Sketch
from pictures import form, saved, scene
from wire import encode, infer_path

OPENAPI = json.loads((ROOT / "proto" / "openapi.json").read_text())


@pytest.fixture(scope="module")
def server(convd):
    options = ["--precision", "fp32", "--tuning", "heuristic", "--max-batch", 4]
    with convd.serve(DIGITS, *options, "--allow-shared-memory", "--allow-model-control") as running:
        yield running


@pytest.fixture
def client(server):
    with closing(triton.InferenceServerClient(server.address)) as connected:
        yield connected


@pytest.fixture
def memory(client):
    """2 KiB of shared memory, of which all but the first 16 bytes are the region "r"."""
    path = Path("/dev/shm") / f"convd-test-{os.getpid()}"
    path.write_bytes(bytes(2048))
    client.register_system_shared_memory("r", f"/{path.name}", 2032, 16)
    yield path
    client.unregister_system_shared_memory()
    path.unlink()


def image_input(array):
    tensor = triton.InferInput("image", array.shape, "FP32")
    tensor.set_data_from_numpy(array)
    return tensor


def test_statistics_count_requests_rows_and_batches(client, digits):
    def counts():
        (stats,) = client.get_inference_statistics("digits", "1")["model_stats"]
        times = stats["inference_stats"]
        assert all(type(number) is int for pair in times.values() for number in pair.values())
        stages = ["success", "queue", "compute_input", "compute_infer", "compute_output"]
        rows_and_batches = [stats["inference_count"], stats["execution_count"]]
        return np.array(rows_and_batches + [times[stage]["count"] for stage in stages])

    before = counts()
    for rows in (1, 3):
        client.infer("digits", [image_input(digits.random_inputs(0, rows)["image"])])
    assert list(counts() - before) == [4, 2, 2, 2, 2, 2, 2]
    assert [s["name"] for s in client.get_inference_statistics()["model_stats"]] == ["digits"]


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_the_stock_client_compresses_both_ways(client, digits, coding):
    inputs = digits.random_inputs(seed=1, rows=4)
    both = {"request_compression_algorithm": coding, "response_compression_algorithm": coding}
    got = client.infer("digits", [image_input(inputs["image"])], **both).as_numpy("probabilities")
    assert_close(got, digits.evaluate(inputs)["probabilities"])


@pytest.mark.parametrize(
    ("accepted", "chosen"),
    [
        ("br, GZIP", "gzip"),
        ("gzip;q=0.2, deflate; q=0.7", "deflate"),
        ("gzip;q=0", None),
        ("identity, gzip;q=0.5", None),
    ],
)
def test_accept_encoding_is_weighed(server, digits, accepted, chosen):
    body, headers = encode(digits.random_inputs(seed=2))
    reply = server.call("POST", infer_path("digits"), body, headers | {"Accept-Encoding": accepted})
    assert (reply.status, reply.headers["Content-Encoding"]) == (200, chosen)


def test_gzip_members_may_follow_one_another_in_chunks_of_one_byte(server, digits):
    inputs = digits.random_inputs(seed=3)
    body, headers = encode(inputs)
    chunks = (bytes([byte]) for byte in gzip.compress(body[:50]) + gzip.compress(body[50:]))
    reply = server.call(
        "POST", infer_path("digits"), chunks, headers | {"Content-Encoding": "gzip"}
    )
    check_digits(digits, inputs, reply)


def test_inflating_is_not_the_work_of_a_thread_that_has_connections(convd, tmp_path):
    def cpu_ns():
        """By the threads' names."""
        spent = Counter()
        for task in Path(f"/proc/{server.process.pid}/task").iterdir():
            name = (task / "comm").read_text().strip()
            spent[name] += int((task / "schedstat").read_text().split()[0])
        return spent

    if not Path("/proc/self/schedstat").exists():
        pytest.skip("skipped: the kernel does not tell the threads' times")
    network = Network("roomy", [port("x", 1, 512, 512)], [layer("relu", "y")])
    body = gzip.compress(b" " * 2**24)
    with convd.serve(network.save(tmp_path), *QUICK, "--max-batch", 1) as server:
        before = cpu_ns()
        reply = server.call("POST", infer_path("roomy"), body, {"Content-Encoding": "gzip"})
        spent = cpu_ns() - before
    assert reply.status == 400
    assert spent["convd-decoder"] > spent["convd-io"] > 0


def infer_in(client, region="r", size=512, offset=3, output_size=200):
    image = triton.InferInput("image", [2, 1, 8, 8], "FP32")
    image.set_shared_memory(region, size, offset)
    output = triton.InferRequestedOutput("probabilities")
    output.set_shared_memory("r", output_size, 1024)
    return client.infer("digits", [image], outputs=[output])


def test_tensors_travel_in_shared_memory(client, memory, digits):
    inputs = digits.random_inputs(seed=4, rows=2)
    with memory.open("r+b") as file:
        file.write(bytes(16 + 3) + inputs["image"].tobytes())
    described = infer_in(client).get_output("probabilities")
    assert described == {"name": "probabilities", "datatype": "FP32", "shape": [2, 10]}
    after = memory.read_bytes()[16 + 1024 :]
    got = np.frombuffer(after[:80], np.float32).reshape(2, 10)
    assert_close(got, digits.evaluate(inputs)["probabilities"])
    assert not any(after[80:])
    status = {"name": "r", "key": f"/{memory.name}", "offset": 16, "byte_size": 2032}
    assert client.get_system_shared_memory_status("r") == [status]


def test_an_integer_output_reaches_shared_memory_as_integers(convd, memory, tmp_path):
    g = Sketch()
    model = g.save(tmp_path / "best.onnx", g.ArgMax(g.input("N", 5), axis=1))
    with (
        convd.serve(model, *QUICK, "--allow-shared-memory") as server,
        closing(triton.InferenceServerClient(server.address)) as client,
    ):
        client.register_system_shared_memory("r", f"/{memory.name}", 16)
        names = client.get_model_metadata("best")
        scores = triton.InferInput(names["inputs"][0]["name"], [2, 5], "FP32")
        scores.set_data_from_numpy(np.eye(5, dtype=np.float32)[[3, 1]])
        output = triton.InferRequestedOutput(names["outputs"][0]["name"])
        output.set_shared_memory("r", 16)
        client.infer("best", [scores], outputs=[output])
    assert list(np.frombuffer(memory.read_bytes()[:16], np.int64)) == [3, 1]


def test_mistakes_with_shared_memory_are_errors(client, memory):
    register = client.register_system_shared_memory
    for mistake, message in [
        (lambda: infer_in(client, region="other"), 'no region "other"'),
        (lambda: infer_in(client, size=511), "expected 512"),
        (lambda: infer_in(client, offset=1521), "would end at 2033"),
        (lambda: infer_in(client, output_size=79), "expected at least 80"),
        (lambda: infer_in(client, output_size=1009), "would end at 2033"),
        (lambda: register("r", f"/{memory.name}", 8), "already registered"),
        (lambda: register("s", f"/{memory.name}", 2049), "has 2048 bytes"),
        (lambda: register("s", f"/{memory.name}", -8), "`byte_size` is -8, expected a whole"),
        (lambda: register("s", None, 8), "`key` is missing"),
        (lambda: register("s", f"/{memory.name}-absent", 8), "No such file"),
        (lambda: (memory.write_bytes(b""), infer_in(client)), "has shrunk"),
    ]:
        with pytest.raises(triton.InferenceServerException, match=message):
            mistake()


@pytest.mark.parametrize("mode", ["--sync", "--async", "--shared-memory=system"])
def test_perf_analyzer_runs_unchanged(server, mode):
    if not shutil.which("perf_analyzer"):
        pytest.skip("skipped: perf_analyzer is not installed")
    command = (
        f"perf_analyzer -m digits -u {server.address} -b 2 --concurrency-range 4 -p 200 -s 999"
    )
    done = subprocess.run([*command.split(), mode], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"Execution count: [1-9]", done.stdout), done.stdout


def assert_fits(value, schema):
    """The part of JSON Schema that the description uses. A key that it leaves out is a misfit."""
    if "$ref" in schema:
        schema = OPENAPI["components"]["schemas"][schema["$ref"].split("/")[-1]]
    types = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}
    assert isinstance(value, types.get(schema.get("type"), object)), (value, schema)
    assert value in schema.get("enum", [value])
    for item in value if "items" in schema else []:
        assert_fits(item, schema["items"])
    if "properties" in schema:
        assert set(schema.get("required", [])) <= set(value) <= set(schema["properties"])
        for key, member in value.items():
            assert_fits(member, schema["properties"][key])


def test_every_described_route_answers_as_described(server, memory, digits):
    bodies = {
        "infer": encode(digits.random_inputs(seed=5), as_json=["image"], id="i")[0],
        "register": json.dumps({"key": f"/{memory.name}", "byte_size": 8}),
    }
    for template, item in OPENAPI["paths"].items():
        if template.startswith("/v2/cudasharedmemory/region"):
            continue  # test_cuda_shared_memory.py has a GPU for these
        ((method, operation),) = ((m, item[m]) for m in ("get", "post") if m in item)
        path = template.format(model="digits", version=1, region="s")
        body = bodies.get(path.split("/")[-1])
        if path.endswith("/predict"):
            body = form(('name="file"; filename="a.png"', saved(scene(9, 9), "PNG")))
        elif body:
            assert_fits(
                json.loads(body), operation["requestBody"]["content"]["application/json"]["schema"]
            )
        reply = server.call(method.upper(), path, body)
        assert reply.status == 200, (path, reply.body)
        kind = reply.headers.get_content_type()
        got = reply.json() if kind == "application/json" else reply.body.decode()
        assert_fits(got, operation["responses"]["200"]["content"][kind]["schema"])
        wrong = server.call("DELETE", path)
        assert (wrong.status, wrong.headers["Allow"].split(",")[0]) == (405, method.upper())
        assert_fits(wrong.json(), {"$ref": "Error"})


def test_every_route_is_described():
    table = re.findall(r'\{"(/[^"]*)", CVD_ROUTE', (ROOT / "src/server/http/route.c").read_text())
    routes = {
        pattern.replace("V", version).replace("M", "{model}").replace("R", "{region}")
        for pattern in table
        for version in ("", "/versions/{version}")
    }
    assert routes == set(OPENAPI["paths"])
