"""Which folders of a Triton repository are served, and which versions of each."""

import gzip
import json
import shutil

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from grpc_wire import Peer, fields, framed, request
from harness import GRPC, QUICK
from onnx_models import Sketch
from wire import HeldUpload, decode, infer

ONES = {"x0": np.ones((1, 2), np.float32)}


def add_versions(folder, *versions, config=None):
    """Each version multiplies by the last digit of its number."""
    for version in versions:
        g = Sketch()
        (folder / str(version)).mkdir(parents=True)
        g.save(folder / str(version) / "model.onnx", g.Mul(g.input("N", 2), float(version % 10)))
    if config is not None:
        (folder / "config.pbtxt").write_text(config)


def factor(server, path):
    return infer(server, path, ONES)["t0_0"][0, 0]


def listed(server):
    index = server.call("POST", "/v2/repository/index").json()
    return {(entry["name"], int(entry["version"])): entry["state"] for entry in index}


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", [3]),
        ("version_policy { all {} }", [1, 2, 3]),
        ("version_policy: { latest: { num_versions: 2 } }", [2, 3]),
        ("version_policy { specific { versions: [2, 1] } }", [1, 2]),
        ("version_policy { specific { versions: 1 versions: 7 } }", [1]),
    ],
)
def test_the_versions_that_the_policy_allows_are_served(convd, tmp_path, policy, served):
    add_versions(tmp_path / "m", 1, 2, 3, config=policy)
    (tmp_path / "m" / "4").mkdir()
    with convd.serve(tmp_path, *QUICK) as server:
        assert factor(server, "m") == served[-1]
        assert [factor(server, f"m/versions/{version}") for version in served] == served
        assert server.get("/v2/models/m").json()["versions"] == list(map(str, served))
        assert listed(server) == {("m", version): "READY" for version in served}
        for other in {1, 2, 3, 4} - set(served):
            assert server.call("POST", f"/v2/models/m/versions/{other}/infer", b"{}").status == 404


def test_versions_are_tuned_reached_and_counted_apart(convd, tmp_path):
    add_versions(tmp_path / "m", 1, 2, config="version_policy { all {} }")
    options = [tmp_path / "m", "--cache", tmp_path / "tuning.db", "--max-batch", 1]
    for command in ["tune"], ["cache", "check"]:
        rows = json.loads(convd.run(*command, *options, "--json").stdout)
        assert [(row["model"], row["version"]) for row in rows] == [("m", "1"), ("m", "2")]
    with (
        convd.serve(*options, "--tuning", "frozen", *GRPC) as server,
        triton.InferenceServerClient(server.grpc_address) as client,
        Peer(server) as peer,
    ):
        old = request("m", ONES, model_version="1")
        packed = peer.send(
            peer.open(headers={"grpc-encoding": "gzip"}), framed(gzip.compress(old), 1)
        )
        answers = [peer.wait(packed), peer.call(old), peer.call(request("m", ONES))]
        assert [answer.outputs()["t0_0"][0, 0] for answer in answers] == [1, 1, 2]
        late = peer.call(request("m", ONES) + fields(model_version="1"))
        assert (late.status, "before the inputs" in late.message) == (3, True)
        assert [client.is_model_ready("m", version) for version in "123"] == [True, True, False]
        assert client.get_model_metadata("m").versions == ["1", "2"]
        assert client.get_model_metadata("m", "1").versions == ["1"]
        assert [one.version for one in client.get_model_repository_index().models] == ["1", "2"]
        for version, counts in ("", {"1": 2, "2": 1}), ("1", {"1": 2}):
            stats = client.get_inference_statistics("m", version).model_stats
            assert {one.version: one.inference_count for one in stats} == counts
        answered = server.metrics().series("convd_requests_total", code="200")
        assert {labels["version"]: count for labels, count in answered} == {"1": 2, "2": 1}


def test_a_reload_adds_and_removes_versions_but_keeps_them_after_a_failure(convd, tmp_path):
    def reload(policy):
        (tmp_path / "m" / "config.pbtxt").write_text(f"version_policy {{ {policy} }}")
        failures = server.reload()
        versions = [int(version) for version in server.get("/v2/models/m").json()["versions"]]
        assert [factor(server, f"m/versions/{version}") for version in versions] == versions
        assert factor(server, "m") == versions[-1]
        series = [(name, *labels.items()) for name, labels, _ in server.metrics().samples]
        assert len(series) == len(set(series))
        return failures, versions

    add_versions(tmp_path / "m", 1, 2)
    with convd.serve(tmp_path, *QUICK) as server:
        assert reload("all {}") == (0, [1, 2])
        add_versions(tmp_path / "m", 3)
        assert reload("latest { num_versions: 2 }") == (0, [2, 3])
        (tmp_path / "m" / "4").mkdir()
        (tmp_path / "m" / "4" / "model.onnx").write_text("?")
        assert reload("latest { num_versions: 2 }") == (1, [2, 3])
        assert reload("all {}") == (1, [1, 2, 3])
        assert listed(server)["m", 4] == "UNAVAILABLE"
        assert reload("specific { versions: 1 }") == (0, [1])
        assert listed(server) == {("m", 1): "READY"}


def test_a_reload_finds_new_and_removed_folders(convd, tmp_path):
    models = tmp_path / "models"
    add_versions(models / "old", 1)
    with convd.serve(models, *QUICK, *GRPC, "--allow-model-control") as server:
        begun = HeldUpload(server, "old", ONES)
        shutil.rmtree(models / "old")
        add_versions(models / "new", 2)
        add_versions(models / "garbled", 1, config="input {")
        assert server.reload() == 1
        assert listed(server) == {("garbled", 1): "UNAVAILABLE", ("new", 2): "READY"}
        assert (server.get("/v2/health/ready").status, factor(server, "new")) == (200, 2)
        assert not server.metrics().series("convd_requests_total", model="old")
        begun.finish()
        assert decode(begun.reply())["t0_0"][0, 0] == 1

        shutil.rmtree(models / "garbled")
        add_versions(models / "old", 5)
        add_versions(models / "other", 6)
        assert server.call("POST", "/v2/repository/models/old/load").status == 200
        assert server.call("POST", "/v2/repository/models/%2E%2E/load").status == 404
        assert server.get("/v2/models/other").status == 404
        with triton.InferenceServerClient(server.grpc_address) as client:
            client.load_model("other")
        assert server.reload() == 0
        assert listed(server).keys() == {("new", 2), ("old", 5), ("other", 6)}

        models.rename(tmp_path / "unmounted")
        assert server.reload() > 0
        models.mkdir()
        assert server.reload() > 0
        assert [factor(server, name) for name in ("new", "old", "other")] == [2, 5, 6]


def test_a_reload_follows_the_policy(convd, tmp_path):
    def pin(version):
        policy = f"version_policy {{ specific {{ versions: {version} }} }}"
        (tmp_path / "m" / "config.pbtxt").write_text(policy)

    add_versions(tmp_path / "m", 1, 2)
    with convd.serve(tmp_path, *QUICK) as server:
        assert factor(server, "m") == 2
        pin(1)
        add_versions(tmp_path / "m", 3)
        assert (server.reload(), factor(server, "m")) == (0, 1)
        pin(4)
        assert (server.reload(), factor(server, "m")) == (1, 1)
        assert "that its version_policy names, such as 4" in server.log
        (tmp_path / "m" / "config.pbtxt").unlink()
        (tmp_path / "m" / "config.pbtxt").symlink_to("gone.pbtxt")
        assert (server.reload(), factor(server, "m")) == (1, 1)


def test_a_version_may_be_a_timestamp_or_picked_by_the_configuration_file(convd, tmp_path):
    add_versions(tmp_path / "m", 1, 20240101120005)
    models = [{"path": "m"}, {"path": "m", "name": "old", "version": 1}]
    (tmp_path / "convd.json").write_text(json.dumps({"models": models}))
    with convd.serve("--config", tmp_path / "convd.json", *QUICK) as server:
        assert factor(server, "m") == factor(server, "m/versions/20240101120005") == 5
        assert factor(server, "old") == factor(server, "old/versions/1") == 1


def test_a_model_with_external_data_may_be_a_folder(convd, tmp_path):
    g = Sketch()
    weights = g.normal(2, 3)
    model = g.model(g.MatMul(g.input("N", 2), weights))
    inner = tmp_path / "m" / "1" / "model.onnx"
    inner.mkdir(parents=True)
    assert "is a folder without a model.onnx" in convd.run("tune", tmp_path, status=1).stderr
    onnx.save(model, inner / "model.onnx", save_as_external_data=True, size_threshold=0)
    with convd.serve(tmp_path, f"{inner}/", *QUICK) as server:
        for name in "m", "model":
            np.testing.assert_allclose(infer(server, name, ONES)["t0_0"], [weights.sum(0)], 1e-6)


def test_other_backends_are_passed_over_even_beside_an_onnx_file(convd, tmp_path):
    add_versions(tmp_path / "script", 1, config='backend: "python"')
    add_versions(tmp_path / "chain", 1, config='platform: "ensemble" ensemble_scheduling {}')
    add_versions(tmp_path / "exported", 2, config='platform: "tensorrt_plan"')
    (tmp_path / "plan" / "1").mkdir(parents=True)
    (tmp_path / "plan" / "config.pbtxt").write_text('backend: "tensorrt" sequence_batching {}')
    with convd.serve(tmp_path, *QUICK) as server:
        assert [m["name"] for m in server.call("POST", "/v2/repository/index").json()] == [
            "exported"
        ]
        assert server.log.count("passing over a model") == 3
    assert 'its backend is "python"' in convd.run("tune", tmp_path / "script", status=1).stderr


def test_broken_models_are_all_named_or_else_skipped(convd, tmp_path):
    broken = {
        "garbled": "input {",
        "pinned": "version_policy { specific { versions: 2 } }",
        "stateful": "sequence_batching {}",
        "unfilled": 'backend: "onnxruntime"',
    }
    for name, config in broken.items():
        add_versions(tmp_path / name, 1, config=config)
    (tmp_path / "unfilled" / "1" / "model.onnx").unlink()
    add_versions(tmp_path / "sound", 3)
    error = convd.run("serve", tmp_path, "--listen", "127.0.0.1:0", status=1).stderr
    assert all(name in error for name in broken)
    with convd.serve(tmp_path, *QUICK, "--skip-broken-models") as server:
        assert factor(server, "sound") == 3
        index = server.call("POST", "/v2/repository/index").json()
    states = {m["name"]: m["state"] for m in index}
    assert states == dict.fromkeys(broken, "UNAVAILABLE") | {"sound": "READY"}
