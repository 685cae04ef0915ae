"""The page at /metrics. tests/unit/server/metrics_test.c checks the quantiles' accuracy."""

import gzip
import re
import shutil
import subprocess

import numpy as np
import pytest
from harness import DIGITS, QUICK, ROOT, wait_until
from wire import encode, infer, infer_path

MODEL = {"model", "version"}
LABELS = {
    "convd_requests_total": MODEL | {"code"},
    "convd_requests_refused_total": MODEL | {"reason"},
    "convd_request_latency_seconds": MODEL | {"quantile"},
    "convd_request_duration_seconds_bucket": MODEL | {"le"},
    "convd_stage_duration_seconds_bucket": MODEL | {"stage", "le"},
    "convd_tuning_races_total": set(),
    "convd_tuning_cache_hits_total": set(),
    "convd_allocations_total": {"memory"},
    "convd_layer_algorithm_info": {"model", "layer", "shape", "batch", "algorithm"},
    "convd_plan_info": MODEL | {"plan_hash", "device", "precision", "source"},
    "convd_build_info": {"version"},
}
REQUESTS = 12


@pytest.fixture(scope="module")
def scrapes(convd, digits):
    """One as soon as the server is ready, and one after requests of every size and type."""
    with convd.serve(DIGITS, "--precision", "fp32", "--max-batch", 4, "--workers", 2) as server:
        fresh = server.metrics()
        for i in range(REQUESTS):
            dtype = [np.float32, np.float16, np.uint8][i % 3]
            infer(server, "digits", digits.random_inputs(i, 1 + i % 4, dtype))
        server.call("POST", infer_path("digits"), b"callers-text")
        server.call("POST", infer_path("callers-text"), b"{}")
        timed = "convd_request_latency_seconds_count"
        wait_until(lambda: server.metrics().total(timed) >= REQUESTS, "all replies are timed")
        return fresh, server.metrics()


def test_promtool_finds_nothing(scrapes):
    if not shutil.which("promtool"):
        pytest.skip("skipped: promtool is not installed")
    for scrape in scrapes:
        command = ["promtool", "check", "metrics"]
        done = subprocess.run(
            command, input=scrape.text, capture_output=True, text=True, check=False
        )
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_names_and_labels_are_the_documented_ones(scrapes):
    _, used = scrapes
    for name, labels in LABELS.items():
        assert {frozenset(found) for found, _ in used.series(name)} == {frozenset(labels)}, name
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    for family in re.findall(r"^# TYPE (\w+)", used.text, re.MULTILINE):
        assert f"`{family}`" in manual
    identities = [(name, *labels.items()) for name, labels, _ in used.samples]
    assert len(set(identities)) == len(identities)
    assert "callers-text" not in used.text


def test_only_successes_are_timed_and_their_stages_add_up(scrapes):
    _, used = scrapes
    counted = {(s["model"], s["code"]): n for s, n in used.series("convd_requests_total") if n}
    assert counted == {("digits", "200"): REQUESTS, ("digits", "400"): 1, ("", "404"): 1}
    assert used.total("convd_request_duration_seconds_count") == REQUESTS
    stages = {s["stage"]: value for s, value in used.series("convd_stage_duration_seconds_sum")}
    assert list(stages) == ["receive", "decode", "queue", "compute", "send"]
    assert min(stages.values()) > 0
    assert sum(stages.values()) == pytest.approx(
        used.total("convd_request_duration_seconds_sum"), abs=1e-8
    )
    p50, p95, p99 = (value for _, value in used.series("convd_request_latency_seconds"))
    assert 0 < p50 <= p95 <= p99


def test_each_convolution_has_one_algorithm_per_bucket(scrapes):
    fresh, _ = scrapes
    for name in ("conv1", "conv2", "conv3"):
        found = [labels for labels, _ in fresh.series("convd_layer_algorithm_info", layer=name)]
        assert [labels["batch"] for labels in found] == ["1", "2", "4"]
        assert all("conv 3x3" in labels["shape"] for labels in found)


@pytest.mark.parametrize("memory", ["device", "pinned"])
def test_nothing_is_allocated_after_ready(scrapes, memory):
    fresh, used = (scrape.total("convd_allocations_total", memory=memory) for scrape in scrapes)
    assert 0 < fresh == used


def test_inflating_counts_as_decoding(digits_server, digits):
    body, headers = encode(digits.random_inputs(seed=0))
    packed = gzip.compress(b"") * 2000 + gzip.compress(body)  # slow to inflate, and quick to parse
    headers |= {"Content-Encoding": "gzip", "X-Server-Timing": "1"}

    def decoding_leads():
        reply = digits_server.call("POST", infer_path("digits"), packed, headers)
        stages = dict(re.findall(r"(\w+);dur=([\d.]+)", reply.headers["Server-Timing"]))
        return float(stages["decode"]) > float(stages["receive"])

    assert any(decoding_leads() for _ in range(20))


def test_a_reply_tells_its_own_stage_times_if_asked(convd, digits):
    body, headers = encode(digits.random_inputs(seed=0))
    with convd.serve(DIGITS, *QUICK, "--io-threads", 1) as server:
        asking = headers | {"X-Server-Timing": "1"}
        told = server.call("POST", infer_path("digits"), body, asking).headers["Server-Timing"]
        metrics = server.metrics()
        assert (
            "Server-Timing" not in server.call("POST", infer_path("digits"), body, headers).headers
        )
        assert (
            "Server-Timing" not in server.call("POST", infer_path("digits"), b"{", asking).headers
        )
    stages = dict(re.findall(r"(\w+);dur=([\d.]+)", told))
    assert list(stages) == ["receive", "decode", "queue", "compute"]
    for stage, ms in stages.items():
        seconds = metrics.total("convd_stage_duration_seconds_sum", stage=stage)
        assert float(ms) == pytest.approx(seconds * 1e3, abs=1e-4)
