"""Files that earlier releases wrote open whole, and mean what they meant."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from harness import DIGITS, QUICK, ROOT, query
from networks import assert_close
from onnx_models import assert_network_agrees, reference, shared_folder

RELEASE = ROOT / "tests" / "released" / "0.1.0"
IMAGES = RELEASE / "images.npy"
AS_TUNED = ["--threads", 1, "--max-batch", 2]
PORTABLE = {"CONVD_CPU_ISA": "portable"}
CACHES = ["tuning.db", "export.db"]


@pytest.fixture
def cpu(convd):
    return replace(convd, device="cpu")


def listing(convd, cache):
    return json.loads(convd.run("cache", "list", "--json", "--cache", cache).stdout)[0]


def content(convd, cache):
    """What is listed, apart from the file's name and kind."""
    return listing(convd, cache) | {"file": None, "export": None}


def outputs(convd, folder, *arguments):
    convd.run("run", *arguments, "--top", 0, "--output", folder, *QUICK)
    return {path.stem: np.load(path) for path in folder.glob("*.npy")}


def assert_merges_whole(convd, source, folder):
    convd.run("cache", "merge", source, "--cache", folder / "merged.db")
    assert content(convd, folder / "merged.db") == content(convd, source)
    for table in ["problems", "results", "plans", "plan_steps", "rules"]:
        count = f"SELECT count(*) FROM {table}"
        assert query(folder / "merged.db", count) == query(source, count)


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_has_its_results_plans_and_rules(convd, tmp_path, name):
    cache = shutil.copyfile(RELEASE / name, tmp_path / name)
    listed = listing(convd, cache)
    assert listed["export"] == (name == "export.db")
    assert [(d["versions"], d["problems"], d["results"]) for d in listed["devices"]] == [
        ("0.1.0", 12, 59)
    ]
    assert [(p["batch"], p["plan_hash"], p["state"]) for p in listed["plans"]] == [
        (1, "99195d216d97d2cb", "firm"),
        (2, "b7b1f1e68b92799c", "firm"),
    ]
    assert [(r["kind"], r["algorithm"], r["batch"], r["note"]) for r in listed["rules"]] == [
        ("ban", "im2col_gemm", None, "too much memory"),
        ("pin", "direct", 1, "slow but plain"),
        ("pin", "direct", 2, "slow but plain"),
    ]
    assert_merges_whole(convd, cache, tmp_path)
    assert cache.read_bytes() == (RELEASE / name).read_bytes()


def as_if_tuned_here(cpu, name, folder):
    """A copy of the cache that names this machine's processor."""
    cpu.run(
        "cache", "pin", "direct", DIGITS, *AS_TUNED, "--cache", folder / "here.db", env=PORTABLE
    )
    key = listing(cpu, folder / "here.db")["rules"][0]["device_key"].replace("'", "''")
    cache = shutil.copyfile(RELEASE / name, folder / name)
    query(
        cache,
        f"UPDATE devices SET key = '{key}'",
        f"UPDATE rules SET device_key = '{key}' WHERE device_key != ''",
    )
    return cache


@pytest.mark.parametrize("name", CACHES)
def test_its_plans_start_frozen(cpu, tmp_path, name):
    options = [*AS_TUNED, "--cache", as_if_tuned_here(cpu, name, tmp_path), "--json"]
    [checked] = json.loads(cpu.run("cache", "check", DIGITS, *options, env=PORTABLE).stdout)
    assert (checked["locked_plans"], checked["plan_hash"]) == (2, "44196ca3c36e5dbf")


def test_its_pins_and_its_ban_govern_a_new_race(cpu, tmp_path):
    cache = as_if_tuned_here(cpu, "tuning.db", tmp_path)
    query(cache, "DELETE FROM plans", "DELETE FROM plan_steps", "DELETE FROM results")
    cpu.run("tune", DIGITS, *AS_TUNED, "--cache", cache, env=PORTABLE)
    steps = "SELECT algorithm FROM plan_steps JOIN problems ON id = problem"
    assert query(cache, f"{steps} WHERE summary LIKE '%16x4x4>32x4x4%'") == [("direct",)] * 2
    raced = query(cache, "SELECT DISTINCT status FROM results WHERE algorithm = 'im2col_gemm'")
    assert raced == [("banned",)]


def test_a_converted_model_gives_its_answers(convd, digits, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 17, (4, 1, 8, 8), np.uint8)
    np.save(tmp_path / "pixels.npy", pixels)
    arguments = [RELEASE / "converted.json", tmp_path / "pixels.npy"]
    expected = digits.evaluate({"image": pixels})["probabilities"]
    assert_close(outputs(convd, tmp_path / "out", *arguments)["probabilities"], expected)
    labels = (DIGITS.parent / "labels.txt").read_text().split()
    assert labels[expected[0].argmax()] in convd.run("run", *arguments, "--top", 1, *QUICK).stdout


@pytest.mark.parametrize("kind", ["int8", "fp8"])
def test_scales_round_as_they_did(cpu, digits, tmp_path, kind):
    def distance(a, b):
        """Of the typical image, since a number next to a tie may round either way."""
        return np.median(np.abs(np.log(a / b)).max(axis=1))

    def simulate(scales):
        options = ["--scales", scales, "--simulate", kind]
        return outputs(cpu, tmp_path / "out", DIGITS, IMAGES, *options)["probabilities"]

    kept = RELEASE / "digits.scales.json"
    refusal = cpu.run("run", DIGITS, IMAGES, "--scales", kept, "--simulate", kind, status=1).stderr
    assert "fp16" in refusal  # the file keeps every layer in that

    scales = json.loads(kept.read_text())
    for layer in scales["layers"].values():
        layer[kind].pop("keep_fp16", None)
    (tmp_path / "s.json").write_text(json.dumps(scales))
    released = np.load(RELEASE / f"simulated_{kind}.npy")
    exact = digits.evaluate({"image": np.load(IMAGES)})["probabilities"]
    assert distance(simulate(tmp_path / "s.json"), released) < distance(exact, released) / 10


@pytest.mark.parametrize(
    ("name", "results", "pins"), [("gpu-export.db", 3188, 30), ("cpu-tuning.db", 63, 8)]
)
def test_larger_caches(convd, tmp_path, name, results, pins):
    cache = shutil.copyfile(shared_folder("released/7f95dd3") / name, tmp_path / name)
    listed = listing(convd, cache)
    assert (listed["devices"][0]["results"], len(listed["plans"])) == (results, 4)
    assert [rule["kind"] for rule in listed["rules"]] == ["ban"] + ["pin"] * pins
    assert_merges_whole(convd, cache, tmp_path)


def test_a_converted_detector(convd, tmp_path):
    converted = shared_folder("released/7f95dd3") / "yunet.json"
    x = np.random.default_rng(0).uniform(0, 255, (1, 3, 96, 128)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    expected = reference(shared_folder("models") / "yunet_n_dynamic.onnx", {"input": x})
    assert_network_agrees(outputs(convd, tmp_path / "out", converted, tmp_path / "x.npy"), expected)


def test_a_detectors_scales(cpu, tmp_path):
    scales = shared_folder("released/7f95dd3") / "ultraface.scales.json"
    model = shared_folder("models") / "ultraface_rfb320.onnx"
    x = np.random.default_rng(0).uniform(-1, 1, (1, 3, 240, 320)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    arguments = [model, tmp_path / "x.npy", "--scale", "1/128", "--mean", 0.9921875]
    arguments += ["--scales", scales, "--simulate", "int8"]
    got, exact = outputs(cpu, tmp_path / "out", *arguments), reference(model, {"input": x})
    assert 1e-5 < np.sqrt(np.mean((got["boxes"] - exact["boxes"]) ** 2)) < 0.1
    assert "scales" not in cpu.run("run", *arguments, *QUICK).stderr.partition("warning")[2]
