"""The load generator."""

import json

import pytest
from harness import ROOT


def bench(convd, server, *options, **settings):
    return convd.run("bench", "digits", "--url", server.url, "--json", *options, **settings)


@pytest.mark.parametrize("datatype", ["FP32", "FP16", "UINT8"])
def test_a_closed_loop_reports_each_batch_and_concurrency(convd, digits_server, datatype):
    def served():
        return digits_server.metrics().total("convd_requests_total", code="200")

    before = served()
    options = ["--batches", "1,3", "--concurrency", "1,5", "--threads", 2, "--duration", "100ms"]
    rows = json.loads(bench(convd, digits_server, *options, "--datatype", datatype).stdout)
    assert [(row["batch"], row["concurrency"]) for row in rows] == [(1, 1), (1, 5), (3, 1), (3, 5)]
    assert 0 < sum(row["answered"] for row in rows) <= served() - before
    manual = (ROOT / "docs/reference/commands.md").read_text()
    for row in (row for row in rows if row["answered"]):
        assert 0 < row["p50_ms"] <= row["p95_ms"] <= row["p99_ms"] <= row["max_ms"]
        assert row["images_per_s"] == pytest.approx(row["batch"] * row["requests_per_s"], rel=1e-4)
        assert [key for key in row if f"`{key}`" not in manual] == []


def test_a_stall_counts_against_every_request_that_was_due_in_it(gpu):
    """With one connection, a generator that timed from sending would see one slow request."""
    options = ["--rate", 200, "--concurrency", 1, "--duration", "1s"]
    with gpu.serve("--max-batch-delay", "10ms") as server:
        (row,) = json.loads(bench(gpu.convd, server, *options).stdout)
    assert row["answered"] == 200
    assert row["requests_per_s"] <= 101
    assert row["p50_ms"] > 500  # request k is due at 5k ms, and answered after 10k ms


def test_refusals_are_counted_apart(gpu):
    options = ["--duration", "200ms"]
    queue = ["--max-batch", 2, "--max-batch-delay", "1h", "--queue-timeout", "1ms"]
    with gpu.serve(*queue) as server:
        (row,) = json.loads(bench(gpu.convd, server, *options).stdout)
    assert row["refused"] > 0
    assert (row["answered"], row["failed"], row["p50_ms"]) == (0, 0, None)


def test_mistakes_are_told_in_the_servers_words(convd, digits_server):
    assert "--max-batch" in bench(convd, digits_server, "--batches", 5, status=1).stderr
    unknown = convd.run("bench", "a b", "--url", digits_server.url, status=1).stderr
    assert r"there is no model \"a b\"" in unknown
    assert "only http://" in convd.run("bench", "m", "--url", "ftp://127.0.0.1", status=2).stderr
