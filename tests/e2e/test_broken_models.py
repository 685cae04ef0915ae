"""Repositories with models that cannot be served."""

import os
import shutil

import pytest
from harness import DIGITS, QUICK
from networks import Network, assert_close, conv, port
from wire import encode, infer, infer_path

SKIP = "--skip-broken-models"
LISTEN = ["--listen", "127.0.0.1:0"]


@pytest.fixture
def repository(tmp_path):
    return tmp_path / "models"


def add(repository, name, filters=2):
    network = Network("net", [port("x", 2, 6, 6)], [conv("y", filters)])
    folder = repository / name / "1"
    folder.mkdir(parents=True, exist_ok=True)
    network.save(folder).rename(folder / "model.json")
    return network


def add_broken(repository, name):
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "1" / "model.json").write_text("{")


def check(server, name, network):
    inputs = network.random_inputs(seed=0)
    assert_close(infer(server, name, inputs)["y"], network.evaluate(inputs)["y"])


def index(server):
    return {entry["name"]: entry for entry in server.call("POST", "/v2/repository/index").json()}


@pytest.mark.parametrize("command", [["tune"], ["serve", *LISTEN]], ids=lambda words: words[0])
@pytest.mark.parametrize("count", [3, 300])
def test_one_error_names_every_broken_model(convd, repository, command, count):
    add(repository, "sound")
    names = [f"broken-model-{i:03}" for i in range(count)]
    for name in names:
        add_broken(repository, name)
    log = convd.run(*command, repository, status=1).stderr
    assert f"error: {count} of {count + 1} models cannot be used: {', '.join(names)}" in log
    assert all(f"{name}/1/model.json" in log for name in names)
    assert (SKIP in log) == (command[0] == "serve")


def test_the_rest_are_served_and_a_broken_one_is_tried_again(convd, repository):
    sound = add(repository, "sound")
    for name in ("by-signal", "by-route", "given-up"):
        add_broken(repository, name)
    with convd.serve(repository, *QUICK, SKIP, "--allow-model-control") as server:
        assert server.get("/v2/health/ready").status == 200
        check(server, "sound", sound)
        assert server.get("/v2/models/by-route/ready").status == 503
        refusal = server.call("POST", infer_path("by-route"), *encode(sound.random_inputs(0)))
        assert refusal.status == 503
        entry = index(server)["by-route"]
        assert entry["state"] == "UNAVAILABLE"
        assert "by-route/1/model.json" in entry["reason"]
        assert entry["reason"] in refusal.json()["error"]
        (shown,) = (m for m in server.get("/status").json()["models"] if m["name"] == "by-route")
        assert (shown["state"], shown["reason"]) == ("unavailable", entry["reason"])

        assert server.call("POST", "/v2/repository/models/given-up/unload").status == 200
        assert server.reload() == 2
        assert server.get("/v2/health/ready").status == 200
        mended = add(repository, "by-route", 3)
        assert server.call("POST", "/v2/repository/models/by-route/load").status == 200
        check(server, "by-route", mended)
        mended = add(repository, "by-signal", 4)
        assert server.reload() == 0
        check(server, "by-signal", mended)
        assert [name for name, entry in index(server).items() if entry["reason"]] == ["given-up"]


def test_a_failure_in_tuning_is_named_or_skipped(convd, repository, tmp_path):
    options = ["--cache", tmp_path / "tuning.db", "--precision", "fp32", "--max-batch", 1]
    tuned = add(repository, "tuned")
    convd.run("tune", repository, *options)
    add(repository, "a", 3)
    add(repository, "z", 4)
    options += ["--tuning", "frozen"]
    log = convd.run("serve", repository, *options, *LISTEN, status=1).stderr
    assert "2 of 3 models cannot be used: a, z" in log
    with convd.serve(repository, *options, SKIP) as server:
        check(server, "tuned", tuned)
        assert "tuning is frozen" in index(server)["z"]["reason"]


def test_a_failure_in_warm_up_is_skipped(gpu):
    with gpu.serve() as server:
        blocks = server.metrics().total("convd_allocations_total")
    (gpu.folder / "room").write_text(str(int(blocks) + 1))
    with gpu.serve(f"second={DIGITS}", SKIP) as server:
        assert server.get("/v2/health/ready").status == 200
        assert "the fake GPU is full" in index(server)["second"]["reason"]
        (gpu.folder / "room").unlink()
        assert server.reload() == 0
        assert index(server)["second"]["state"] == "READY"


def test_a_name_that_cannot_be_served_is_listed_as_text(convd, repository):
    for name in ("sound", "stats", os.fsdecode(b"caf\xe9")):
        add(repository, name)
    with convd.serve(repository, *QUICK, SKIP) as server:
        assert server.reload() == 2
        states = {name: entry["state"] for name, entry in index(server).items()}
        assert states == {"sound": "READY", "stats": "UNAVAILABLE", "caf%E9": "UNAVAILABLE"}
        assert server.metrics().total("convd_reloads_total", model="caf%E9") == 1


def test_with_no_model_left_the_start_fails(convd, repository):
    add(repository, "untuned", 5)
    add_broken(repository, "unreadable")
    options = [repository, SKIP, *LISTEN, "--tuning", "frozen", "--cache", repository / "none.db"]
    assert "2 of 2 models" in convd.run("serve", *options, status=1).stderr
    shutil.rmtree(repository / "untuned")
    assert "unreadable/1/model.json" in convd.run("serve", *options, status=1).stderr
