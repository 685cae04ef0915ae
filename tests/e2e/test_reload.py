"""Model repositories, SIGHUP, and the routes that load and unload."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton
from harness import DIGITS, QUICK, wait_until
from networks import Network, assert_close, check_digits, conv, layer, port
from onnx_models import Sketch
from wire import HeldUpload, decode, encode, infer, infer_path

CONFIG = """# as Triton's documentation writes them
name: "net"
platform: "onnxruntime_onnx"
max_batch_size : 3
input [ { name: "x" data_type: TYPE_FP32 format: FORMAT_NCHW dims: [ 2, 6, 6 ] } ]
output { name: "y", data_type: TYPE_FP32; dims: 2 label_filename: 'labels.txt' }
instance_group [ { count: 2 kind: KIND_GPU }, { count: 1 } ]
dynamic_batching { preferred_batch_size: [ 2 ] max_queue_delay_microseconds: 100 }
parameters { key: "owner" value: { string_value: "caf\\303\\251 " "\\"team\\"" } }
"""


def add_version(folder, version):
    """Each version has as many outputs as its number says."""
    network = Network(
        "own-name", [port("x", 2, 6, 6)], [conv("c", version), layer("global_avg_pool", "y")]
    )
    (folder / str(version)).mkdir(parents=True)
    network.save(folder / str(version)).rename(folder / str(version) / "model.json")
    return network


def check(server, network, path="net"):
    inputs = network.random_inputs(seed=0)
    assert_close(infer(server, path, inputs)["y"], network.evaluate(inputs)["y"])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "repository" / "net"


def test_a_triton_repository_is_served_as_it_is(convd, folder):
    add_version(folder, 1)
    network = add_version(folder, 2)
    (folder / "config.pbtxt").write_bytes(CONFIG.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "labels.txt").write_text("cat\ndog\n")
    (folder.parent / "ensemble" / "1").mkdir(parents=True)
    (folder.parent / ".git").mkdir()
    add_version(folder.parent / "bare", 10)
    add_version(folder.parent / "bare", 9)
    with convd.serve(folder.parent, *QUICK) as server:
        check(server, network)
        check(server, network, "net/versions/2")
        index = server.call("POST", "/v2/repository/index").json()
        assert [(m["name"], m["version"], m["state"]) for m in index] == [
            ("bare", "10", "READY"),
            ("net", "2", "READY"),
        ]
        config = server.get("/v2/models/net/config").json()
        assert config["max_batch_size"] == 3
        assert config["dynamic_batching"] == {"max_queue_delay_microseconds": 100}
        assert config["parameters"] == {"owner": {"string_value": 'café "team"'}}
        best = [{"name": "y", "parameters": {"classification": 2}}]
        reply = server.call(
            "POST", infer_path("net"), *encode(network.random_inputs(0), outputs=best)
        )
        assert {c.split(":")[2] for c in reply.json()["outputs"][0]["data"]} == {"cat", "dog"}
    assert "ignoring instance_group, dynamic_batching.preferred_batch_size\n" in server.log
    assert "ensemble/1 holds no model.onnx" in server.log
    (tuned,) = json.loads(convd.run("tune", f"{folder}/", "--max-batch", 1, "--json").stdout)
    assert (tuned["model"], tuned["max_batch"]) == ("net", 1)


def test_an_empty_version_is_passed_over_and_a_number_can_name_a_model(convd, folder):
    networks = {name: add_version(folder.parent / name, 2) for name in ("net", "2024")}
    (folder / "3").mkdir()
    with convd.serve(folder.parent, *QUICK) as server:
        for name, network in networks.items():
            check(server, network, f"{name}/versions/2")
        (folder.parent / "2024" / "5").mkdir()
        assert server.reload() == 0
        check(server, networks["2024"], "2024/versions/2")
    assert "net/3 holds no model.onnx or model.json, so version 2 is taken" in server.log


def test_each_output_has_its_own_labels(convd, folder):
    heads = [{"name": name, "op": "linear", "features": 2, "from": "x"} for name in "abc"]
    network = Network("net", [port("x", 4)], heads, outputs=list("abc"))
    (folder / "1").mkdir(parents=True)
    network.save(folder / "1").rename(folder / "1" / "model.json")
    (folder / "a.txt").write_text("red\ngreen\n")
    (folder / "b.txt").write_text("small\nlarge\n")
    config = 'output [{name: "b" label_filename: "b.txt"}, {name: "a" label_filename: "a.txt"}'
    config += ', {name: "c"}]'
    (folder / "config.pbtxt").write_text(config)
    best = [{"name": name, "parameters": {"classification": 2}} for name in "abc"]
    with convd.serve(folder, *QUICK) as server:
        request = encode(network.random_inputs(0), outputs=best)
        outputs = server.call("POST", infer_path("net"), *request).json()["outputs"]
    labels = [sorted(c.split(":", 1)[1] for c in output["data"]) for output in outputs]
    assert labels == [["0:red", "1:green"], ["0:small", "1:large"], ["0:0", "1:1"]]
    (folder / "b.txt").write_text("small\n")
    assert "it has 1, but output b has 2 classes" in convd.run("explain", folder, *QUICK).stderr
    for name, cause in (
        ("bb", 'output "bb": the model\'s file has only'),
        ("a", 'output "a" is given twice'),
    ):
        (folder / "config.pbtxt").write_text(config.replace('name: "b"', f'name: "{name}"'))
        assert cause in convd.run("tune", folder, status=1).stderr


def test_slips_in_a_models_folder_are_named(convd, folder):
    add_version(folder, 1)
    (folder / "config.pbtxt").write_text("")
    (folder / "2").mkdir()
    (folder / "2" / "model.onnx").symlink_to("gone.onnx")
    broken = "net/2/model.onnx is a broken link to gone.onnx"
    assert f"{broken}, so version 1 is taken" in convd.run("explain", folder, *QUICK).stderr
    (folder / "config.pbtxt").write_text('max_batch_size: 2 input { name: "z" dims: [2, 6, 6] }')
    assert "the inputs of config.pbtxt" in convd.run("explain", folder, status=1).stderr
    (folder / "config.pbtxt").unlink()
    shutil.rmtree(folder / "1")
    for path in folder, folder.parent:
        assert broken in convd.run("explain", path, status=1).stderr


def test_options_beat_the_configuration(convd, folder):
    g = Sketch()
    model = g.model(g.Relu(g.input("N", 2, 6, 6)), g.Relu(g.input("N", 2, 6, 6)))
    config = "max_batch_size: 8192 dynamic_batching { max_queue_delay_microseconds: 900 }"
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[3].dim_param = f"{declared.name}_width"
        config += f' input {{ name: "{declared.name}" dims: [2, 6, 5] }}'
    (folder / "1").mkdir(parents=True)
    (folder / "1" / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "config.pbtxt").write_text(config)
    shape = f"{model.graph.input[0].name}=2x6x7"
    options = ["--max-batch", 2, "--max-batch-delay", 0, "--input-shape", shape]
    with convd.serve(folder, *QUICK, *options) as server:
        served = server.get("/v2/models/net/config").json()
    assert served["max_batch_size"] == 2
    assert served["dynamic_batching"].get("max_queue_delay_microseconds", 0) == 0
    assert [one["dims"] for one in served["input"]] == [[2, 6, 7], [2, 6, 5]]


@pytest.mark.parametrize("side", [6, "side"], ids=["fixed in the file", "open in the file"])
def test_the_configuration_gives_an_onnx_models_shape(convd, folder, side):
    g = Sketch()
    model = g.model(g.Relu(g.input("N", 2, 6, 6)))
    (declared,) = model.graph.input
    for axis in declared.type.tensor_type.shape.dim[2:]:
        setattr(axis, "dim_value" if side == 6 else "dim_param", side)
    (folder / "1").mkdir(parents=True)
    (folder / "1" / "model.onnx").write_bytes(model.SerializeToString())
    config = f'max_batch_size: 2 input {{ name: "{declared.name}" dims: [2, 6, 6] }}'
    (folder / "config.pbtxt").write_text(config)
    with convd.serve(folder.parent, *QUICK) as server:
        assert server.get("/v2/models/net").json()["inputs"][0]["shape"] == [-1, 2, 6, 6]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('name: "net\n', "line 1, column 11: expected a closing quote"),
        ("input [ { dims: [1 2] } ]", 'expected "," or "]"'),
        ("input {\n", "line 2, column 1: expected a field's name or a closing brace"),
        ("a {" * 1000, "no more than 32 levels"),
        ('name: "\\', "expected an escape"),
        ("max_batch_size: -1", 'max_batch_size is "-1", expected 0 to'),
    ],
    ids=lambda text: text[:20],
)
def test_a_broken_configuration_is_named(convd, folder, config, message):
    add_version(folder, 1)
    (folder / "config.pbtxt").write_text(config)
    error = convd.run("tune", folder.parent, status=1).stderr
    assert "net/config.pbtxt" in error
    assert message in error


def test_a_configuration_files_parameters_are_passed_on(convd, tmp_path):
    model = {"path": str(DIGITS), "parameters": {"a": "text", "b": [1]}}
    (tmp_path / "convd.json").write_text(json.dumps({"models": [model]}))
    with convd.serve("--config", tmp_path / "convd.json", *QUICK) as server:
        got = server.get("/v2/models/digits/config").json()["parameters"]
    assert got == {"a": {"string_value": "text"}, "b": {"string_value": "[1]"}}


def test_sighup_moves_to_a_new_version_without_racing(convd, folder):
    old = add_version(folder, 1)
    inputs = old.random_inputs(seed=1)
    with convd.serve(folder, "--precision", "fp32", "--max-batch", 1) as server:
        races = server.metrics().total("convd_tuning_races_total")
        assert server.reload() == 0
        assert not server.metrics().series("convd_plan_info", source="heuristic")
        begun = HeldUpload(server, "net", inputs)
        new = add_version(folder, 3)
        assert server.reload() == 0
        check(server, new, "net/versions/3")
        assert server.get("/v2/models/net/versions/1").status == 404
        assert server.metrics().total("convd_tuning_races_total") == races
        begun.finish()
        reply = begun.reply()
        assert reply.json()["model_version"] == "1"
        assert_close(decode(reply)["y"], old.evaluate(inputs)["y"])


def test_each_version_keeps_its_own_counts(convd, folder):
    def by_version(name, **labels):
        return {its["version"]: n for its, n in server.metrics().series(name, **labels)}

    old = add_version(folder, 1)
    with convd.serve(folder, *QUICK) as server:
        check(server, old)
        infer(server, "net", {"x": np.full((1, 2, 6, 6), np.nan, np.float32)})
        begun = HeldUpload(server, "net", old.random_inputs(seed=1))
        new = add_version(folder, 2)
        assert server.reload() == 0
        check(server, new)
        begun.finish()
        assert begun.reply().status == 200
        timed = "convd_request_duration_seconds_count"
        wait_until(lambda: sum(by_version(timed).values()) == 4, "all are timed")
        assert by_version(timed) == {"1": 3, "2": 1}
        assert by_version("convd_requests_total", code="200") == {"1": 3, "2": 1}
        assert by_version("convd_non_finite_replies_total") == {"1": 1, "2": 0}
        assert by_version("convd_plan_info") == {"2": 1}
        (stats,) = server.get("/v2/models/net/stats").json()["model_stats"]
        assert (stats["version"], stats["inference_stats"]["success"]["count"]) == ("2", 1)
        add_version(folder, 3)
        assert server.reload() == 0
        assert by_version("convd_requests_total", code="200") == {"2": 1, "3": 0}


def replaced(server):
    return server.metrics().total("convd_replaced_models")


def assert_evicted(server, upload):
    reply = upload.reply()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert "was replaced" in reply.json()["error"]
    refusals = "convd_requests_refused_total"
    wait_until(lambda: server.metrics().total(refusals, reason="not_ready") == 1, "it is counted")


def test_a_stalled_upload_holds_a_replaced_model_only_for_the_drain_timeout(convd, digits):
    inputs = digits.random_inputs(seed=0)
    with convd.serve(DIGITS, *QUICK, "--drain-timeout", "300ms", "--transfer-timeout", 0) as server:
        stalled = HeldUpload(server, "digits", inputs)
        assert server.reload() == 0
        on_the_new_one = HeldUpload(server, "digits", inputs)
        assert_evicted(server, stalled)
        wait_until(lambda: replaced(server) == 0, "the replaced instance is freed")
        on_the_new_one.finish()
        check_digits(digits, inputs, on_the_new_one.reply())


def test_a_stalled_upload_gives_way_to_a_reload_that_needs_its_memory(gpu, digits):
    with gpu.serve("--drain-timeout", "1h") as server:
        blocks = server.metrics().total("convd_allocations_total")
        (gpu.folder / "room").write_text(str(int(2 * blocks)))
        stalled = HeldUpload(server, "digits", digits.random_inputs(seed=0))
        assert [server.reload(), server.reload()] == [0, 0]
        assert_evicted(server, stalled)


def test_reloads_during_slow_uploads_leave_at_most_two_copies(convd, digits):
    inputs = digits.random_inputs(seed=0)
    with convd.serve(DIGITS, *QUICK, "--drain-timeout", "1h", "--transfer-timeout", 0) as server:
        on_the_first = HeldUpload(server, "digits", inputs)
        assert server.reload() == 0
        assert replaced(server) == 1
        on_the_second = HeldUpload(server, "digits", inputs)
        assert server.reload() == 0
        assert_evicted(server, on_the_first)
        wait_until(lambda: replaced(server) == 1, "the first copy is gone")
        on_the_second.finish()
        check_digits(digits, inputs, on_the_second.reply())


def test_an_unread_reply_holds_no_replaced_model(convd, tmp_path):
    network = Network("echo", [port("x", 1, 2048, 2048)], [layer("relu", "y")])
    inputs = {"x": np.zeros((1, 1, 2048, 2048), np.uint8)}
    with (
        convd.serve(network.save(tmp_path), *QUICK, "--max-batch", 1, "--max-queue", 1) as server,
        closing(server.connect()) as idler,
    ):
        binary = {"binary_data_output": True}
        idler.request("POST", infer_path("echo"), *encode(inputs, parameters=binary))
        wait_until(lambda: server.metrics().total("convd_requests_total"), "the reply has begun")
        assert server.reload() == 0
        wait_until(lambda: replaced(server) == 0, "the replaced instance is freed")
        assert not server.metrics().total("convd_request_duration_seconds_count")
        assert not decode(idler.reply())["y"].any()


def test_a_reload_that_fails_or_does_not_fit_keeps_the_old_model(gpu, folder):
    network = add_version(folder, 1)
    with gpu.serve(model=folder) as server:
        with gpu.being("full"):
            assert server.reload() == 1
        check(server, network)
        (folder / "2").mkdir()
        (folder / "2" / "model.json").write_text("{")
        assert server.reload() == 1
        check(server, network)
        (entry,) = server.call("POST", "/v2/repository/index").json()
        assert (entry["state"], entry["version"]) == ("READY", "1")
        assert "2/model.json" in entry["reason"]
        assert server.metrics().total("convd_reloads_total", result="failed") == 2


def test_the_control_routes_are_off_by_default(digits_server):
    for action in ("load", "unload"):
        reply = digits_server.call("POST", f"/v2/repository/models/digits/{action}")
        assert reply.status == 403
        assert "--allow-model-control" in reply.json()["error"]


def test_the_stock_client_unloads_and_loads(convd, folder):
    network = add_version(folder, 1)
    with (
        convd.serve(folder, *QUICK, "--allow-model-control") as server,
        closing(triton.InferenceServerClient(server.address)) as client,
    ):
        client.unload_model("net")
        assert server.reload() == 0
        assert (client.is_server_ready(), client.is_model_ready("net")) == (True, False)
        assert client.get_model_repository_index()[0]["state"] == "UNAVAILABLE"
        assert server.call("POST", "/v2/repository/index", b'{"ready": true}').json() == []
        client.load_model("net")
        check(server, network)
        with pytest.raises(triton.InferenceServerException, match="no model"):
            client.load_model("other")
        with pytest.raises(triton.InferenceServerException, match="cannot bring its own"):
            client.load_model("net", config="{}")
        shutil.rmtree(folder / "1")
        with pytest.raises(triton.InferenceServerException, match="no version"):
            client.load_model("net")
        check(server, network)


def test_64_clients_get_their_own_answers_through_50_reloads(convd, digits):
    done = threading.Event()

    def client(number):
        inputs = digits.random_inputs(number, 1 + number % 3)
        expected = digits.evaluate(inputs)["probabilities"]
        with closing(server.connect()) as connection:
            while True:
                assert_close(infer(connection, "digits", inputs)["probabilities"], expected)
                if done.is_set():
                    return

    with convd.serve(DIGITS, *QUICK, "--max-batch", 8, "--max-queue", 192) as server:
        with ThreadPoolExecutor(64) as pool:
            clients = pool.map(client, range(64))
            try:
                wait_until(lambda: server.metrics().total("convd_connections") > 64, "all connect")
                assert [server.reload() for _ in range(50)] == [0] * 50
            finally:
                done.set()
            list(clients)
        wait_until(lambda: replaced(server) == 0, "the replaced instances are freed")


def test_200_shutdowns_under_load_lose_no_accepted_request(convd, digits):
    """100 Continue shows that a request was accepted. The signal comes as the bodies end."""
    inputs = [digits.random_inputs(seed, 1 + seed % 2) for seed in range(6)]
    expected = [digits.evaluate(one)["probabilities"] for one in inputs]
    options = [*QUICK, "--device", "cpu", "--threads", 1, "--max-batch", 2, "--workers", 2]

    def shut_down(turn):
        # The search for leaks takes longer than all the rest.
        environment = {"LSAN_OPTIONS": f"detect_leaks={int(turn % 20 == 0)}"}
        with convd.serve(DIGITS, *options, env=environment) as server:
            uploads = [HeldUpload(server, "digits", one) for one in inputs]
            for i, upload in enumerate(uploads):
                if i == turn % len(uploads):
                    server.terminate()
                upload.finish()
            server.wait()
        for upload, answer in zip(uploads, expected, strict=True):
            assert_close(decode(upload.reply())["probabilities"], answer)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(shut_down, range(200)))
