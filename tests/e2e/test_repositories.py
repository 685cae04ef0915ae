"""Which folders of a Triton repository are served, and which version of each."""

import json

import numpy as np
import onnx
import pytest
from harness import QUICK
from onnx_models import Sketch
from wire import infer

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


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", 3),
        ("version_policy { all {} }", 3),
        ("version_policy: { latest: { num_versions: 2 } }", 3),
        ("version_policy { specific { versions: [2, 1] } }", 2),
        ("version_policy { specific { versions: 1 versions: 7 } }", 1),
    ],
)
def test_the_highest_version_that_the_policy_allows_is_served(convd, tmp_path, policy, served):
    add_versions(tmp_path / "m", 1, 2, 3, config=policy)
    with convd.serve(tmp_path, *QUICK) as server:
        assert factor(server, "m") == factor(server, f"m/versions/{served}") == served
        for other in {1, 2, 3} - {served}:
            assert server.call("POST", f"/v2/models/m/versions/{other}/infer", b"{}").status == 404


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
