"""A GPU in exclusive-process mode, which the racing process and its parent cannot share."""

import fcntl
import json

import numpy as np
import pytest
from harness import DIGITS, wait_until
from networks import Network, assert_close, conv, layer, port
from onnx_models import Sketch
from wire import infer


@pytest.fixture
def alone(gpu):
    with gpu.being("alone"):
        yield gpu


def tiny(name, filters):
    return Network(name, [port("x", 2, 6, 6)], [conv("y", filters)])


def test_every_model_is_tuned_before_the_daemon_takes_its_gpus(alone, tmp_path):
    networks = [tiny("first", 2), tiny("second", 3)]
    first, second = (network.save(tmp_path) for network in networks)
    options = [second, "--tuning", "race", "--max-batch", 1, "--device", "cuda:0,1"]
    with alone.serve(*options, model=first) as server:
        assert len(server.metrics().series("convd_plan_info", source="race")) == 4
        assert server.reload() == 0
        for network in networks:
            inputs = network.random_inputs(seed=0)
            assert_close(infer(server, network.name, inputs)["y"], network.evaluate(inputs)["y"])
    assert "fake GPU" not in server.log


def test_liveness_and_gauges_answer_during_a_race(alone, tmp_path):
    layers = [conv(f"c{i}", 8 + i % 50, 1 + 2 * (i // 50), pad=i // 50) for i in range(150)]
    endless = Network("endless", [port("x", 8, 8, 8)], [*layers, layer("relu")]).save(tmp_path)
    with alone.serve("--tuning", "race", "--max-batch", 256, model=endless, ready=False) as server:
        wait_until(lambda: server.metrics().total("convd_gpu_utilization_ratio"), "a reading")
        races = server.metrics().total("convd_tuning_races_total")
        wait_until(lambda: server.metrics().total("convd_tuning_races_total") > races, "a race")
        assert server.get("/v2/health/live").status == 200


@pytest.mark.parametrize("command", ["tune", "explain", "bench", "run"])
def test_each_command_tunes_before_it_runs(alone, tmp_path, command):
    g = Sketch()
    model = g.model(g.Relu(g.input("N", 2, 6, 6)))
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "width"
    (tmp_path / "open.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "x.npy", np.zeros((1, 2, 6, 7), np.float32))
    own = {"tune": ["--max-batch", 1], "run": [tmp_path / "x.npy"]}.get(command, ["--batches", 1])
    shapes = ["--input-shape", "2x6x6", "--input-shape", "2x6x7"]
    done = alone.convd.run(command, tmp_path / "open.onnx", *own, *shapes, env=alone.environment)
    assert "to race" in done.stderr
    assert "fake GPU" not in done.stderr


def test_a_table_of_layers_is_tuned_before_any_is_timed(alone, tmp_path):
    lines = [
        "layer c h w k r stride pad dilation groups",
        "a 2 6 6 2 3 1 1 1 1",
        "b 2 6 6 3 1 1 0 1 1",
    ]
    (tmp_path / "layers.tsv").write_text("\n".join(lines).replace(" ", "\t"))
    options = ["--layers", tmp_path / "layers.tsv", "--batches", 1, "--json"]
    done = alone.convd.run("bench", *options, env=alone.environment)
    assert [row["layer"] for row in json.loads(done.stdout)] == ["a", "b"]


def test_a_gpu_that_another_process_has_is_an_error(alone):
    with (alone.folder / "alone").open() as context:
        fcntl.flock(context, fcntl.LOCK_EX)
        done = alone.convd.run(
            "bench", DIGITS, "--tuning", "heuristic", env=alone.environment, status=1
        )
    assert "belongs to another process" in done.stderr
