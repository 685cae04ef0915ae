"""Starts and reloads while the tuning cache cannot be read."""

import re
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest
from harness import query
from networks import Network, assert_close, conv, layer, port
from wire import infer

losses = pytest.mark.parametrize(
    "replacement", [None, b"", b"not a database" * 100], ids=["gone", "emptied", "ruined"]
)


def lose(cache, replacement):
    cache.unlink()
    if replacement is not None:
        cache.write_bytes(replacement)


def save(folder, name, filters):
    layers = [conv("c", filters), layer("global_avg_pool", "y")]
    network = Network(name, [port("x", 2, 6, 6)], layers)
    return network, network.save(folder)


@contextmanager
def locked(cache):
    with closing(sqlite3.connect(cache)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


def plans(server):
    series = server.metrics().series("convd_plan_info")
    return {labels["model"]: (labels["plan_hash"], labels["source"]) for labels, _ in series}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "tuning.db"


@pytest.fixture
def options(cache):
    return ["--cache", cache, "--precision", "fp32", "--max-batch", 1]


def test_a_reload_under_a_lock_keeps_its_plan_or_its_model(convd, tmp_path, cache, options):
    (tmp_path / "next").mkdir()
    _, same = save(tmp_path, "same", 2)
    _, grown = save(tmp_path, "grown", 3)
    network, larger = save(tmp_path / "next", "grown", 4)
    convd.run("tune", same, grown, f"larger={larger}", *options)
    with convd.serve(same, grown, *options) as server:
        before = plans(server)
        shutil.copytree(tmp_path / "next", tmp_path, dirs_exist_ok=True)
        with locked(cache):
            assert server.reload() == 1
        assert plans(server) == before
        assert f"model grown: the tuning cache {cache} is locked" in server.log
        assert server.reload() == 0
        assert plans(server)["grown"][1] == "cache"
        inputs = network.random_inputs(seed=0)
        assert_close(infer(server, "grown", inputs)["y"], network.evaluate(inputs)["y"])


@losses
def test_a_reload_keeps_a_plan_that_the_cache_has_lost(
    convd, tmp_path, cache, options, replacement
):
    _, path = save(tmp_path, "net", 2)
    convd.run("tune", path, *options)
    with convd.serve(path, *options) as server:
        before = plans(server)
        lose(cache, replacement)
        assert server.reload() == 0
        assert plans(server) == before


@losses
def test_a_ban_beats_the_plan_in_use_and_outlasts_its_cache(
    convd, tmp_path, cache, options, replacement
):
    _, path = save(tmp_path, "net", 2)
    convd.run("tune", path, *options)
    with convd.serve(path, *options) as server:
        before = plans(server)["net"][0]
        ((winner,),) = query(cache, "SELECT algorithm FROM plan_steps WHERE position = 0")
        convd.run("cache", "ban", winner, "--cache", cache)
        assert server.reload() == 0
        after = plans(server)["net"][0]
        assert after != before
        lose(cache, replacement)
        assert server.reload() == 0
        assert plans(server)["net"][0] == after


@pytest.mark.parametrize("written", [True, False], ids=["written", "only read"])
def test_a_new_architecture_obeys_the_bans_of_a_cache_that_is_gone(
    convd, tmp_path, cache, options, written
):
    def algorithms():
        return set(re.findall(r'algorithm="(\w+)"', server.get("/metrics").body.decode()))

    _, path = save(tmp_path, "net", 3)
    options += ["--tuning", "heuristic", *([] if written else ["--cache", tmp_path / "own.db"])]
    with convd.serve(path, *options) as server:
        (favourite,) = algorithms() - {"global_pool"}
        convd.run("cache", "ban", favourite, "--cache", cache)
        save(tmp_path, "net", 2)
        assert server.reload() == 0
        cache.unlink()
        save(tmp_path, "net", 3)
        for _ in range(2):
            assert server.reload() == 0
            assert favourite not in algorithms()
        assert server.get("/v2/models/net").json()["outputs"][0]["shape"][1] == 3


def test_a_start_waits_for_the_lock(convd, tmp_path, cache, options):
    _, path = save(tmp_path, "net", 2)
    convd.run("tune", path, *options)
    with closing(sqlite3.connect(cache)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with convd.serve(path, *options, ready=False) as server:
            server.wait_for_log("waiting up to 20 s for the lock")
            assert server.get("/v2/health/live").status == 200
            other.rollback()
            server.wait_until_ready()
            assert plans(server)["net"][1] == "cache"
            assert server.metrics().total("convd_tuning_races_total") == 0
