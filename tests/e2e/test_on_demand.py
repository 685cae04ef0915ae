"""--load-on-demand and --model-memory."""

import gzip
import json
import shutil
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_wire import Peer, framed
from grpc_wire import request as message_for
from harness import DIGITS, GRPC, QUICK, wait_until
from networks import Network, assert_close, port
from wire import HeldUpload, decode, encode, infer, infer_path

ON_DEMAND = [*QUICK, "--load-on-demand", "--max-batch", 4, "--threads", 1]
FEATURES = 256
MODEL_BYTES = 4 * FEATURES * FEATURES
X = {"x": np.random.default_rng(0).normal(size=(1, FEATURES)).astype(np.float32)}


def room_for(count):
    return ["--model-memory", f"{int((count + 0.5) * MODEL_BYTES)}B"]


class Repository:
    """Each model and version has weights of its own."""

    def __init__(self, path):
        self.path, self.networks = path, {}

    def add(self, *names, version=1, features=FEATURES):
        for name in names:
            layers = [{"name": "y", "op": "linear", "features": features}]
            network = Network(f"{name}-{version}", [port("x", FEATURES)], layers)
            folder = self.path / name / str(version)
            folder.mkdir(parents=True, exist_ok=True)
            network.save(folder).rename(folder / "model.json")
            self.networks[name] = network
        return self.path

    def check(self, name, outputs, inputs=X):
        assert_close(outputs["y"], self.networks[name].evaluate(inputs)["y"])

    def ask(self, peer, *names):
        for name in names:
            self.check(name, infer(peer, name, X))


@pytest.fixture
def models(tmp_path):
    return Repository(tmp_path / "models")


def states(server):
    return {model["name"]: model["state"] for model in server.get("/status").json()["models"]}


def in_memory(server):
    return {name for name, state in states(server).items() if state == "ready"}


def send(server, name, **fields):
    connection = server.connect()
    connection.request("POST", infer_path(name), *encode(X, **fields))
    return connection


def test_only_a_request_loads_and_nothing_is_raced(convd, models, tmp_path):
    options = ["--load-on-demand", "--precision", "fp32", "--max-batch", 1]
    options += ["--cache", tmp_path / "tuning.db"]
    convd.run("tune", models.add("tuned"), *options[1:])
    with convd.serve(models.add("untuned", features=7), DIGITS, *options) as server:
        for path in "health/ready", "models/tuned/ready", "models/digits/versions/1/ready":
            assert server.get(f"/v2/{path}").status == 200
        index = server.call("POST", "/v2/repository/index", b'{"ready": true}').json()
        assert [model["name"] for model in index] == ["tuned", "untuned", "digits"]
        assert len(server.get("/v2/models/stats").json()["model_stats"]) == 3
        assert server.get("/v2/models/tuned/races").status == 503
        assert server.reload() == 0
        assert set(states(server).values()) == {"on-demand"}
        unused = {name for name, labels, _ in server.metrics().samples if labels.get("model")}
        assert unused == {"convd_model_loaded"}
        models.ask(server, "tuned", "untuned")
        assert server.get("/v2/models/digits/config").json()["max_batch_size"] == 1
        metrics = server.metrics()
    sources = {its["model"]: its["source"] for its, _ in metrics.series("convd_plan_info")}
    assert sources == {"tuned": "cache", "untuned": "heuristic", "digits": "heuristic"}
    assert metrics.total("convd_tuning_races_total") == 0
    assert metrics.total("convd_loads_total", result="done") == 3


def test_a_cache_that_is_damaged_while_serving_stops_no_load(convd, models, tmp_path):
    options = [models.add("a"), "--cache", tmp_path / "tuning.db", "--precision", "fp32"]
    convd.run("tune", *options, "--max-batch", 1)
    with convd.serve(*options, *ON_DEMAND) as server:
        (tmp_path / "tuning.db").write_bytes(b"not a database" * 100)
        models.ask(server, "a")


def test_every_form_of_request_can_be_the_first(convd, models, tmp_path):
    names = ["text", "gzip", "bare", "file", "wrong", "grpc", "deflated", "stream", "metadata"]
    np.save(tmp_path / "x.npy", X["x"])
    body, headers = encode(X)
    with convd.serve(models.add(*names), *ON_DEMAND, *GRPC) as server, Peer(server) as peer:

        def post(name, *message):
            return decode(server.call("POST", infer_path(name), *message))

        models.check("text", infer(server, "text", X, as_json=["x"]))
        packed = gzip.compress(body), headers | {"Content-Encoding": "gzip"}
        models.check("gzip", post("gzip", *packed))
        models.check("bare", post("bare", X["x"].tobytes(), dict.fromkeys(headers, "0")))
        file = (tmp_path / "x.npy").read_bytes()
        models.check("file", decode(server.call("POST", "/v2/models/file/predict?top=0", file)))
        assert server.call("POST", infer_path("wrong"), b'{"parameters": "\\').status == 400
        models.check("grpc", peer.call(message_for("grpc", X)).outputs())
        message = framed(gzip.compress(message_for("deflated", X)), flag=1)
        stream = peer.send(peer.open(headers={"grpc-encoding": "gzip"}), message)
        models.check("deflated", peer.wait(stream).outputs())
        stream = peer.send(peer.open("ModelStreamInfer"), 3 * framed(message_for("stream", X)))
        replies = peer.wait(stream).messages(triton.service_pb2.ModelStreamInferResponse)
        assert [reply.infer_response.model_name for reply in replies] == 3 * ["stream"]
        with triton.InferenceServerClient(server.grpc_address) as client:
            assert client.get_model_metadata("metadata").inputs[0].shape == [-1, FEATURES]
        assert in_memory(server) == set(names)
        wait_until(lambda: not server.metrics().total("convd_transfer_memory_bytes"), "all is free")


def test_the_least_recently_used_model_is_evicted(convd, models):
    with convd.serve(models.add(*"abcd"), *ON_DEMAND, *room_for(3)) as server:
        assert server.metrics().total("convd_model_memory_capacity_bytes") == 3.5 * MODEL_BYTES
        models.ask(server, *"abca")
        allocations = server.metrics().total("convd_allocations_total")
        models.ask(server, "d")
        assert in_memory(server) == set("acd")
        models.ask(server, "b")
        assert in_memory(server) == set("abd")
        metrics = server.metrics()
        (stats,) = server.get("/v2/models/b/stats").json()["model_stats"]
    assert (stats["inference_count"], stats["execution_count"]) == (2, 2)
    assert {its["model"] for its, n in metrics.series("convd_evictions_total") if n} == set("bc")
    assert metrics.total("convd_loads_total", model="b") == 2
    assert metrics.total("convd_model_loaded") == 3
    assert 3 * MODEL_BYTES <= metrics.total("convd_model_memory_used_bytes") <= 3.5 * MODEL_BYTES
    assert metrics.total("convd_allocations_total") == allocations


def test_a_busy_model_stays_and_its_rivals_callers_share_one_load(convd, models):
    with convd.serve(models.add(*"ab"), *ON_DEMAND, *room_for(1), *GRPC) as server:
        models.ask(server, "a")
        busy = HeldUpload(server, "a", X)
        patient = [send(server, "b") for _ in range(8)]
        wait_until(lambda: states(server)["b"] == "loading", "its callers wait")
        for as_json in [], ["x"]:
            reply = send(server, "b", as_json=as_json, parameters={"timeout": 20000}).last_reply()
            assert reply.status == 503
            assert "20 ms passed while the model was being loaded" in reply.json()["error"]
        with Peer(server) as peer:
            hasty = message_for("b", X, parameters={"timeout": {"int64_param": 20000}})
            assert "20 ms passed while the model was being loaded" in peer.call(hasty).message
            assert peer.call(message_for("b", X), headers={"grpc-timeout": "20m"}).status == 4
        send(server, "b").close()
        refused = "convd_requests_refused_total"
        wait_until(lambda: server.metrics().total(refused, model="b") == 5, "all five have left")
        assert in_memory(server) == {"a"}
        busy.finish()
        models.check("a", decode(busy.reply()))
        for connection in patient:
            models.check("b", decode(connection.last_reply()))
        assert server.metrics().total("convd_loads_total", model="b") == 1


def test_the_queue_timeout_covers_a_load(convd, models):
    options = [*ON_DEMAND, *room_for(1), "--queue-timeout", "20ms"]
    with convd.serve(models.add(*"ab"), *options) as server:
        assert server.get("/v2/models/a").status == 200
        with closing(HeldUpload(server, "a", X).connection):
            assert "20 ms passed" in send(server, "b").last_reply().json()["error"]


def test_a_model_that_is_never_idle_gives_way(gpu, models):
    (gpu.folder / "slow").write_text("10")
    done = threading.Event()

    def keep_busy(_):
        with closing(server.connect()) as connection:
            while not done.is_set():
                models.ask(connection, "a")

    options = ["--load-on-demand", "--precision", "fp32", "--max-batch", 1, *room_for(1)]
    with gpu.serve(*options, model=models.add(*"ab")) as server, ThreadPoolExecutor(6) as pool:
        clients = pool.map(keep_busy, range(6))
        try:
            wait_until(lambda: len(gpu.batches()) > 6, "the clients are under way")
            models.ask(server, "b")
        finally:
            done.set()
        list(clients)


def test_a_model_that_cannot_load_is_refused_until_a_reload(convd, models):
    models.add("large", features=3 * FEATURES)
    models.add("sound", "garbled")
    (models.path / "garbled" / "1" / "model.json").write_text("{")
    with convd.serve(models.path, *ON_DEMAND, *room_for(2)) as server:
        models.ask(server, "sound")
        causes = {"large": "do not fit in the 0.625 MiB of --model-memory", "garbled": "model.json"}
        for name, cause in 2 * list(causes.items()):
            reply = send(server, name).last_reply()
            assert reply.status == 503
            assert cause in reply.json()["error"]
        assert states(server) == dict.fromkeys(causes, "unavailable") | {"sound": "ready"}
        assert server.metrics().total("convd_loads_total", result="failed") == 2
        assert server.get("/v2/health/ready").status == 200
        models.add(*causes)
        assert server.reload() == 0
        models.ask(server, *causes)
    listen = ["--listen", "127.0.0.1:0"]
    assert (
        "--model-memory"
        in convd.run("serve", models.path, *listen, *QUICK, *room_for(2), status=1).stderr
    )
    assert "gone.onnx" in convd.run("serve", "gone.onnx", *listen, *ON_DEMAND, status=1).stderr


def test_a_model_that_fits_alone_loads_whatever_was_there_before(convd, models):
    models.add("small", features=FEATURES // 2 + 32)
    with convd.serve(models.add("large"), *ON_DEMAND, *room_for(1)) as server:
        models.ask(server, "small", "large")


def test_reloads_and_the_control_routes_work_in_a_full_budget(convd, models):
    options = [*ON_DEMAND, *room_for(1), "--allow-model-control"]
    with convd.serve(models.add(*"ab"), *options) as server:
        models.ask(server, "a")
        models.add(*"ab", version=2)
        models.add("c")
        assert server.reload() == 0
        models.ask(server, *"abc")
        assert server.call("POST", "/v2/repository/models/a/unload").status == 200
        assert send(server, "a").last_reply().status == 503
        assert server.call("POST", "/v2/repository/models/a/load").status == 200
        assert in_memory(server) == {"a"}
        shutil.rmtree(models.path / "a")
        assert server.reload() == 0
        assert send(server, "a").last_reply().status == 404
        models.ask(server, "b")


def test_a_model_that_was_removed_while_awaited_can_come_back(convd, models):
    with convd.serve(models.add(*"abcd"), *ON_DEMAND, *room_for(1)) as server:
        models.ask(server, "a")
        busy, callers = HeldUpload(server, "a", X), []
        for name in "bcd":
            callers.append(send(server, name))
            wait_until(lambda name=name: states(server)[name] == "loading", "its caller waits")
        shutil.rmtree(models.path / "d")
        server.process.send_signal(signal.SIGHUP)
        busy.finish()
        models.check("a", decode(busy.reply()))
        assert [caller.last_reply().status for caller in callers][:2] == [200, 200]
        server.wait_for_log("reloaded")
        models.add("d")
        assert server.reload() == 0
        models.ask(server, "d")


def test_a_stop_answers_the_callers_that_wait_for_a_load(convd, models):
    with convd.serve(models.add(*"ab"), *ON_DEMAND, *room_for(1)) as server:
        models.ask(server, "a")
        busy, waiting = HeldUpload(server, "a", X), HeldUpload(server, "b", X)
        server.terminate()
        server.wait_for_log("stopping on SIGTERM")
        waiting.finish()
        busy.finish()
        models.check("b", decode(waiting.reply()))
        server.wait()


@pytest.mark.parametrize("device", ["its own", "a stand-in"])
def test_skewed_traffic_over_ten_times_the_budget(convd, gpu, models, request, device):
    """With --slow it has 200 models and 32 clients."""
    count, clients, turns = (200, 32, 200) if request.config.getoption("--slow") else (30, 8, 30)
    names = [f"m{i:03}" for i in range(count)]
    shares = 1 / np.arange(1, count + 1)
    options = [*ON_DEMAND, *room_for(count // 10), *GRPC]

    def client(number):
        random = np.random.default_rng(number)
        with closing(server.connect()) as connection, Peer(server) as peer:
            for name in random.choice(names, turns, p=shares / shares.sum()):
                inputs = {"x": random.normal(size=(1 + number % 2, FEATURES)).astype(np.float32)}
                if number % 4:
                    models.check(name, infer(connection, name, inputs), inputs)
                else:
                    models.check(name, peer.call(message_for(name, inputs)).outputs(), inputs)

    program = convd if device == "its own" else gpu.convd
    with program.serve(models.add(*names), *options, env=gpu.environment) as server:
        models.ask(server, names[0])
        before = server.metrics()
        with ThreadPoolExecutor(clients) as pool:
            running = [pool.submit(client, number) for number in range(clients)]
            assert server.reload() == 0
            while not all(future.done() for future in running):
                status = server.get("/status").json()
                assert status["model_memory"]["used_bytes"] <= (count // 10 + 0.5) * MODEL_BYTES
                threading.Event().wait(0.05)
            for future in running:
                future.result()
        after = server.metrics()
        assert Counter(states(server).values())["ready"] <= count // 10
    assert after.total("convd_evictions_total") >= count // 2
    assert after.total("convd_requests_total", code="200") == 1 + clients * turns
    names = ["convd_allocations_total", "process_resident_memory_bytes"]
    print(json.dumps({name: [before.total(name), after.total(name)] for name in names}))
