"""Sizes that requests choose, in models that share --model-memory."""

import numpy as np
from harness import QUICK, wait_until
from onnx_models import Sketch, assert_network_agrees, reference
from wire import HeldUpload, decode, encode, infer, infer_path

OPTIONS = [*QUICK, "--max-batch", 1, "--threads", 1]


def save(repository, name, g, y):
    (repository / name / "1").mkdir(parents=True)
    return g.save(repository / name / "1" / "model.onnx", y)


def ramp(repository, name):
    """Each size has tables of 12 bytes for each element."""
    g = Sketch()
    x = g.input("N", "T")
    length = g.Cast(g.Gather(g.Shape(x), 1), to=1)
    return save(repository, name, g, g.Add(x, g.Range(0.0, length, 1.0)))


def dense(repository, name):
    """Its weights take 1 MiB."""
    g = Sketch()
    return save(repository, name, g, g.MatMul(g.input("N", 512), g.normal(512, 512)))


def row(length):
    return {"x0": np.random.default_rng(length).standard_normal((1, length)).astype(np.float32)}


def check(server, name, path, length):
    assert_network_agrees(infer(server, name, row(length)), reference(path, row(length)))


def test_statistics_keep_the_sizes_of_an_evicted_model(convd, tmp_path):
    path, other = ramp(tmp_path, "m"), dense(tmp_path, "other")
    with convd.serve(tmp_path, *OPTIONS, "--load-on-demand", "--model-memory=1280KiB") as server:
        check(server, "m", path, 60_000)
        check(server, "other", other, 512)
        assert server.metrics().total("convd_evictions_total", model="m") == 1
        assert server.get("/v2/models/m/stats").json()["model_stats"][0]["inference_count"] == 1


def test_cached_sizes_make_room_for_other_models_and_for_reloads(convd, tmp_path):
    paths = {name: ramp(tmp_path, name) for name in "ab"}
    with convd.serve(tmp_path, *OPTIONS, "--model-memory=2MiB") as server:
        for name in "aba":
            check(server, name, paths[name], 100_000)
        added = dense(tmp_path, "added")
        assert server.reload() == 0
        check(server, "added", added, 512)
        reply = server.call("POST", infer_path("a"), *encode(row(100_000)))
        assert reply.status == 503
        assert "the 2 MiB of --model-memory have no room" in reply.json()["error"]


def test_a_size_waits_for_a_busy_model_to_become_idle(convd, tmp_path):
    path, other = ramp(tmp_path, "m"), dense(tmp_path, "other")
    with convd.serve(tmp_path, *OPTIONS, "--load-on-demand", "--model-memory=1280KiB") as server:
        check(server, "other", other, 512)
        check(server, "m", path, 3)
        busy, patient = HeldUpload(server, "other", row(512)), server.connect()
        patient.request("POST", infer_path("m"), *encode(row(60_000)))
        wait_until(lambda: server.metrics().total("convd_sizes_cached") == 0, "it lacks room")
        busy.finish()
        assert_network_agrees(decode(busy.reply()), reference(other, row(512)))
        assert_network_agrees(decode(patient.last_reply()), reference(path, row(60_000)))


def test_a_model_that_lies_in_its_own_way_is_loaded_afresh(convd, tmp_path):
    path, other = ramp(tmp_path, "m"), dense(tmp_path, "other")
    with convd.serve(tmp_path, *OPTIONS, "--load-on-demand", "--model-memory=2MiB") as server:
        check(server, "other", other, 512)
        check(server, "m", path, 3)  # which puts it in the middle of the budget
        message = encode(row(165_000))
        wait_until(lambda: server.call("POST", infer_path("m"), *message).status == 200, "it fits")
        check(server, "m", path, 165_000)
