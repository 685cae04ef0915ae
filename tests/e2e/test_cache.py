"""`convd cache`, as an operator uses it to ship one tuning to a fleet."""

import json
import re
import shutil
from dataclasses import replace

import pytest
from harness import DIGITS, ROOT, confirm, query
from networks import Network, assert_close, conv, layer, port
from wire import infer

MANUAL = (ROOT / "docs/reference/cache.md").read_text()
LAYERS = [conv("first", 8, pad=1), layer("relu"), layer("global_avg_pool", "mean")]
SUBCOMMANDS = ["list", "export", "merge", "check", "prune", "pin", "ban"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Network("tiny", [port("x", 8, 6, 6)], LAYERS).save(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def tuned(convd, model, tmp_path_factory):
    """A cache for the model with the default options, and what tune said of it."""
    path = tmp_path_factory.mktemp("tuned") / "tuning.db"
    (row,) = results(convd, "tune", model, "--cache", path)
    confirm(path)
    return path, row


@pytest.fixture
def cache(tuned, tmp_path):
    return shutil.copyfile(tuned[0], tmp_path / "tuning.db")


def results(convd, *arguments):
    return json.loads(convd.run(*arguments, "--json").stdout)


def assert_documented(*rows):
    assert [key for row in rows for key in row if f"`{key}`" not in MANUAL] == []


def first_layer(convd, model, cache):
    (plan,) = results(convd, "explain", model, "--cache", cache, "--tuning", "frozen")
    return plan["layers"][0]


def test_check_needs_no_device_and_foretells_a_frozen_start(convd, model, tuned, cache, tmp_path):
    export, said = tmp_path / "fleet.db", tuned[1]
    elsewhere = shutil.copyfile(cache, tmp_path / "elsewhere.db")
    query(elsewhere, "UPDATE devices SET name = 'Other X1', key = 'Other X1, sm_99'")
    (counts,) = results(convd, "cache", "export", export, "--cache", cache, "--cache", elsewhere)
    before = export.read_bytes()
    assert before[18:20] == b"\1\1"  # a rollback journal, not a write-ahead log
    assert export.stat().st_mode & 0o777 == 0o444

    (tmp_path / "bin").mkdir()  # without the CUDA module
    bare = replace(convd, binary=shutil.copy(convd.binary, tmp_path / "bin"), device="cuda")
    check = ["cache", "check", model, "--cache", export]
    for name in "other x1", "sm_99", said["device_name"]:
        (row,) = results(bare, *check, "--gpu", name)
        assert row["plan_hash"] == said["plan_hash"]
        assert row["locked_plans"] == row["buckets"] == counts["plans"] // 2
    assert_documented(row, counts)
    with convd.serve(model, "--cache", export, "--tuning", "frozen") as server:
        assert server.metrics().series("convd_plan_info", plan_hash=row["plan_hash"])

    missing = bare.run(*check, "--gpu", "x1", "--max-batch", 3, status=1).stderr
    assert "a frozen start would fail" in missing
    assert re.search(r"not in the tuning cache: tiny, layer first .* at batch 3", missing)
    assert "Other X1, sm_99" in bare.run(*check, "--gpu", "Absent", status=1).stderr
    assert "several" in bare.run(*check, "--gpu", " ", status=1).stderr
    assert "--sm-limit" in bare.run(*check, "--gpu", "x1", "--sm-limit", 8, status=1).stderr
    assert results(convd, *check)[0]["plan_hash"] == said["plan_hash"]
    assert export.read_bytes() == before


def test_check_trusts_only_its_own_version_and_tune_vouches_for_that(convd, model, tuned, cache):
    query(cache, "UPDATE builds SET version = '0.0.1'", "UPDATE algorithms SET version = '0.0.1'")
    check = ["cache", "check", model, "--cache", cache, "--gpu", tuned[1]["device_name"]]
    assert "there are none" in convd.run(*check, status=1).stderr
    export = cache.with_name("fleet.db")
    convd.run("cache", "export", export, "--cache", cache)
    assert "could be stored" in convd.run("tune", model, "--cache", export, status=1).stderr
    assert results(convd, "tune", model, "--cache", cache)[0]["races"] == 0
    convd.run(*check)


def test_check_names_an_absent_cache(convd, model, cache):
    absent = cache.with_name("absent.db")
    log = convd.run("cache", "check", model, "--cache", cache, "--cache", absent).stderr
    assert f"{absent} does not exist" in log


def test_an_empty_cache_does_not_replace_an_export(convd, cache, tmp_path):
    export = tmp_path / "fleet.db"
    convd.run("cache", "export", export, "--cache", cache)
    before = export.read_bytes()
    cache.write_bytes(b"")
    log = convd.run("cache", "export", export, "--cache", cache, status=1).stderr
    assert "the cache is empty" in log
    assert export.read_bytes() == before


def test_a_pin_names_the_batch_sizes_that_it_leaves_out(convd, tmp_path):
    """A CPU's matrix products are cut into blocks by their rows."""
    cpu = replace(convd, device="cpu")
    options = [DIGITS, "--threads", 2, "--cache", tmp_path / "c.db"]
    (plan,) = results(cpu, "explain", *options)
    (step,) = (step for step in plan["layers"] if step["layer"] == "fc")
    warned = False
    for one in [step, *step["runners_up"]]:
        pin = ["cache", "pin", f"{one['algorithm']} {one['config']}", *options, "--layer", "fc"]
        done = cpu.run(*pin, "--json")
        gaps = re.search(r"no candidate at batch ([\d, ]+), so", done.stderr)
        left_out = gaps[1].split(", ") if gaps else []
        assert "1" not in left_out
        assert json.loads(done.stdout)[0]["rules"] + len(left_out) == 4
        warned |= bool(left_out)
    assert warned


def test_pins_and_bans_travel_in_an_export_and_can_be_undone(convd, model, tuned, cache, tmp_path):
    before = first_layer(convd, model, cache)
    loser = next(r for r in before["runners_up"] if r["algorithm"] != before["algorithm"])
    candidate, note = f"{loser['algorithm']}  {loser['config']}", "'); DROP TABLE rules; \x1b[2J"
    pin = ["cache", "pin", candidate, model, "--layer", "first", "--cache", cache]
    convd.run(*pin, "--note", note, "--gpu", tuned[1]["device_name"], "--max-batch", 1)
    convd.run("cache", "ban", before["algorithm"], "--cache", cache)

    export, restored = tmp_path / "fleet.db", tmp_path / "new" / "restored.db"
    convd.run("cache", "export", export, "--cache", cache)
    after = first_layer(convd, model, export)
    assert (after["algorithm"], after["config"]) == (loser["algorithm"], loser["config"])
    assert after["pinned"]
    assert {r["algorithm"] for r in after["excluded"] if r["outcome"] == "banned"} == {
        before["algorithm"]
    }
    (listed,) = results(convd, "cache", "list", "--cache", export)
    assert listed["export"]
    assert [(r["kind"], r["batch"], r["note"]) for r in listed["rules"]] == [
        ("ban", None, ""),
        ("pin", 1, note),
    ]
    assert_documented(listed, listed["devices"][0], listed["plans"][0], listed["rules"][0])
    assert "DROP TABLE rules; \\x1b[2J" in convd.run("cache", "list", "--cache", export).stdout

    undo_ban = ["cache", "ban", before["algorithm"], "--undo", "--cache"]
    assert "it is an export" in convd.run(*undo_ban, export, status=1).stderr
    convd.run("cache", "merge", export, "--cache", restored)
    convd.run(*undo_ban, restored)
    convd.run("cache", "pin", loser["algorithm"], "--undo", "--cache", restored)
    convd.run("cache", "export", export, "--cache", restored)
    assert first_layer(convd, model, export) == before


def test_tune_replaces_what_is_provisional_and_serve_does_not(convd, model, tuned, cache):
    query(cache, "UPDATE results SET provisional = 1", "UPDATE plans SET provisional = 1")
    with convd.serve(model, "--cache", cache) as server:
        assert server.metrics().series("convd_plan_info", plan_hash=tuned[1]["plan_hash"])
    assert results(convd, "explain", model, "--cache", cache)[0]["provisional"]
    assert results(convd, "tune", model, "--cache", cache)[0]["races"] == tuned[1]["races"]


def test_explain_says_when_the_winner_is_not_the_fastest_alone(convd, model, cache):
    winner = first_layer(convd, model, cache)
    other = next(r for r in winner["runners_up"] if r["algorithm"] != winner["algorithm"])
    which = f"algorithm = '{other['algorithm']}' AND config = '{other['config']}'"
    query(cache, f"UPDATE results SET seconds = 1e-8, finalist = 1 WHERE {which}")
    row = first_layer(convd, model, cache)
    assert (row["algorithm"], row["fastest_alone"]) == (winner["algorithm"], other | {"us": 0.01})
    table = convd.run("explain", model, "--cache", cache).stdout
    assert re.search(rf"alone +{other['algorithm']} .* the fastest alone", table)
    assert "The network took" in table


def test_a_moved_model_with_other_weights_hits_the_cache(convd, tuned, cache, tmp_path):
    other = Network("other", [port("y", 8, 6, 6)], LAYERS)
    path = other.save(tmp_path)
    (row,) = results(convd, "tune", path, "--cache", cache)
    assert (row["races"], row["plan_hash"]) == (0, tuned[1]["plan_hash"])
    with convd.serve(path, "--cache", cache, "--tuning", "frozen") as server:
        for rows in 1, 3, 7:  # no new batch size stalls a request with a race
            inputs = other.random_inputs(seed=rows, rows=rows)
            got = infer(server, "other", inputs)["mean"]
            assert_close(got, other.evaluate(inputs)["mean"], row["precision"])
        assert server.metrics().total("convd_tuning_races_total") == 0


def test_list_shows_exclusions_and_prune_empties_a_cache(convd, cache):
    query(cache, "UPDATE results SET status = 'wrong', fault = 'why' WHERE algorithm = 'direct'")
    (listed,) = results(convd, "cache", "list", "--cache", cache)
    assert {(r["algorithm"], r["reason"]) for r in listed["excluded"]} == {("direct", "why")}
    assert_documented(listed["excluded"][0])
    assert results(convd, "cache", "prune", "--cache", cache)[0]["results"] == 0

    query(cache, "UPDATE results SET fault = hex(zeroblob(5000))")  # past the least size
    size = cache.stat().st_size
    (deleted,) = results(convd, "cache", "prune", "--older-than", 0, "--cache", cache)
    assert deleted["results"] == listed["devices"][0]["results"]
    assert deleted["plans"] == len(listed["plans"])
    assert results(convd, "cache", "list", "--cache", cache)[0]["devices"] == []
    assert cache.stat().st_size < size


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["lst"], 2, "did you mean cache list?"),
        ([], 2, "cache needs one of"),
        (["list", "tuning.db"], 2, "name the cache with --cache"),
        (["export"], 2, "one file to write"),
        (["check"], 2, "no model is given"),
        (["prune", "--older-than", "-1"], 2, "number of days"),
        (["pin", "direct"], 2, "needs a model"),
        (["ban", "direct", "--layer", "conv1"], 2, "needs a model"),
        (["ban", " "], 2, "is empty"),
        (["ban", "x" * 99], 2, "too long"),
        (["ban", "drect"], 1, "knows no candidate"),
        (["ban", "direct tile=0"], 1, "knows no candidate"),
        (["ban", "direct", "--undo"], 1, "no such ban"),
        (["pin", "direct", DIGITS, "--layer", "konv1"], 1, "did you mean conv1?"),
        (["pin", "direct", DIGITS, "--layer", "pool"], 1, "no candidate for layer pool"),
        (["prune", "--gpu", "absent"], 1, "no device like"),
        (["export", "tuning.db"], 1, "is not an export"),
        (["export", "notes.txt"], 1, "is not an export"),
        (["export", "absent/fleet.db"], 1, "No such file"),
        (["export", "fleet.db", "--cache", "notes.txt"], 1, "not a database"),
        (["merge", "absent.db"], 1, "absent.db"),
        (["merge", "newer.db"], 1, "schema version is 2"),
        (["merge", "tuning.db", "--cache", "notes.txt"], 1, "not a database"),
        (["ban", "direct", "--cache", "newer.db"], 1, "schema version is 2"),
        (["list", "--cache", "absent.db"], 1, "No such file"),
        (["prune", "--cache", "absent.db"], 1, "No such file"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(convd, cache, arguments, status, message):
    folder = cache.parent
    (folder / "notes.txt").write_text("notes\n")
    query(shutil.copyfile(cache, folder / "newer.db"), "PRAGMA user_version = 2")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = convd.run(
        "cache", *arguments, status=status, cwd=folder, env={"CONVD_CACHE": cache.name}
    )
    assert message in done.stderr
    assert done.stdout == ""
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_each_subcommand_has_help_and_a_manual(convd, name):
    text = convd.run("cache", name, "--help").stdout
    assert text == convd.run("help", "cache", name).stdout
    assert text.startswith(f"Usage: convd cache {name} ")
    manuals = MANUAL + (ROOT / "docs/reference/options.md").read_text()
    assert f"convd cache {name}" in MANUAL
    assert [
        f for f in re.findall(r"^  (--\S+)", text, re.MULTILINE) if f"`{f}" not in manuals
    ] == []


def test_the_cpu_refuses_a_multiprocessor_limit(convd, model):
    done = convd.run("tune", model, "--device", "cpu", "--sm-limit", 8, status=1)
    assert "--sm-limit applies to a GPU" in done.stderr
