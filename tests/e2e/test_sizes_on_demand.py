"""Sizes that requests choose, in models that share --model-memory."""

import numpy as np
from harness import QUICK
from onnx_models import Sketch, assert_network_agrees, reference
from wire import infer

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
