"""The commands: exit status, messages, results, and their manual."""

import json
import re
import shutil
import signal
import socket
from dataclasses import replace

import pytest
from harness import DIGITS, ROOT, Server, confirm
from networks import Network, conv, layer, port
from onnx_models import Sketch

COMMANDS = ["serve", "tune", "explain", "bench", "run"]
MANUAL = (ROOT / "docs/reference/commands.md").read_text()
OPTIONS = (ROOT / "docs/reference/options.md").read_text()
HEADER = "layer\tc\th\tw\tk\tr\tstride\tpad\tdilation\tgroups\n"


@pytest.fixture
def tiny(tmp_path):
    layers = [conv("first", 8, pad=1), layer("relu"), layer("global_avg_pool", "mean")]
    return Network("tiny", [port("x", 8, 6, 6)], layers).save(tmp_path)


def results(convd, *arguments, **settings):
    return json.loads(convd.run(*arguments, "--json", **settings).stdout)


def assert_documented(row):
    assert [key for key in row if f"`{key}`" not in MANUAL] == []


def test_version_and_overview(convd):
    assert re.fullmatch(r"convd \d+\.\d+\.\d+\n", convd.run("--version").stdout)
    overview = convd.run("--help").stdout
    assert re.findall(r"^  convd (?!cache)(\w+)", overview, re.MULTILINE) == [
        *COMMANDS,
        "convert",
        "calibrate",
    ]
    assert convd.run(status=2).stderr == overview


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_the_real_options(convd, command):
    text = convd.run(command, "--help").stdout
    real = {line[:30].strip(): line for line in text.splitlines() if line.startswith("  --")}
    rows = re.findall(r"^\| `(--[^`]+)` \| ([^|]+) \|([^|]*)\|", OPTIONS, re.MULTILINE)
    documented = {
        usage: default for usage, used, default in rows if used == "all" or command in used
    }
    assert list(documented) == list(real)
    for usage, line in real.items():
        default = re.search(r"\(default: (.*)\)$", line)
        if default and default[1] != "the device's":
            assert documented[usage].strip() == default[1]


def test_only_what_is_near_and_would_be_taken_is_offered(convd, tmp_path):
    assert "did you mean" not in convd.run("frobnicate", status=2).stderr
    for config in {"colour": 1}, {"models": [{"path": "m", "lisen": ":1"}]}:
        (tmp_path / "convd.json").write_text(json.dumps(config))
        error = convd.run("serve", "--config", tmp_path / "convd.json", status=2).stderr
        assert "unknown key" in error
        assert "did you mean" not in error
    variables = {"CONVD_PORT": "8000", "CONVD_URLS": "x", "CONVD_COLOUR": "1"}
    log = convd.run("serve", env=variables, status=2).stderr
    assert "CONVD_PORT; did you mean CONVD_LISTEN?" in log
    assert "variable CONVD_URLS\n" in log
    assert "variable CONVD_COLOUR\n" in log
    service = {"CONVD_PORT": "tcp://10.0.0.1:80", "CONVD_PORT_80_TCP_PORT": "80"}
    assert "variable" not in convd.run("serve", env=service, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["srve"], "did you mean serve?"),
        (["--json", "serve"], "a command must come before --json"),
        (["serve"], "no model is given"),
        (["tune", DIGITS, "--precison", "fp32"], "did you mean --precision?"),
        (["tune", DIGITS, "--precision", "int4"], "bf16, int8 or fp8"),
        (["calibrate", DIGITS], "a model and one folder of samples"),
        (["calibrate", DIGITS, ".", "--error-limit", "10%"], "not a number above 0"),
        (["serve", DIGITS, "--device", "cuda:1,1"], "different N"),
        (["serve", DIGITS, f"digits={DIGITS}"], "both named digits"),
        (["serve", DIGITS, "--max-batch", 8, "--max-queue", 7], "7 is under --max-batch 8"),
        (["bench", DIGITS, "--rate", 5], "--rate needs --url"),
        (["bench", DIGITS, "--all-algorithms"], "--all-algorithms needs --layers"),
        (["bench", DIGITS, "--config", "absent.json"], "absent.json"),
    ],
)
def test_wrong_usage_exits_2(convd, arguments, message):
    done = convd.run(*arguments, status=2)
    assert message in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("command", "old", "new", "words"),
    [
        ("serve", '"filters": 32', '"filters": 24', ["conv3", "[32, 16, 3, 3]", "[24, 16, 3, 3]"]),
        ("tune", '"kernel": 2', '"kernal": 2', ["digits.json", "pool", '"kernel"']),
        ("explain", '"format": 1,', '"format": 1,,', ["digits.json", "line 2", "column"]),
        ("bench", "digits.safetensors", "gone.safetensors", ["gone.safetensors"]),
    ],
)
def test_a_broken_model_exits_1_before_anything_starts(convd, tmp_path, command, old, new, words):
    broken = shutil.copytree(DIGITS.parent, tmp_path / "model") / DIGITS.name
    broken.write_text(broken.read_text().replace(old, new))
    done = convd.run(command, broken, status=1, env={"CONVD_LISTEN": "127.0.0.1:0"})
    (line,) = done.stderr.splitlines()
    assert [word for word in words if word not in line] == []
    assert done.stdout == ""


def test_a_precision_that_the_device_lacks(convd):
    done = convd.run("tune", DIGITS, "--device", "cpu", "--precision", "fp16", status=1)
    assert re.search(r"--precision fp16: device cpu .* runs only fp32", done.stderr)


def test_only_an_absent_cuda_module_means_the_cpu(convd, tiny, tmp_path):
    (tmp_path / "bin").mkdir()
    alone = replace(convd, binary=shutil.copy(convd.binary, tmp_path / "bin"))
    arguments = ["explain", tiny, "--tuning", "heuristic", "--device"]
    done = alone.run(*arguments, "auto")
    assert re.search(r"using the CPU: .*libconvd_cuda\.so", done.stderr)
    assert "fp32 on cpu" in done.stdout
    assert "libconvd_cuda.so" in alone.run(*arguments, "cuda", status=1).stderr

    (tmp_path / "bin" / "libconvd_cuda.so").write_text("not a library")
    assert "cannot use cuda:0" in alone.run(*arguments, "auto", status=1).stderr
    assert alone.run(*arguments, "cpu").stderr == ""


def test_a_port_in_use(convd, tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert address in convd.run("serve", tiny, "--listen", address, status=1).stderr


def test_a_frozen_start_needs_tune_with_the_same_options(convd, tiny, tmp_path):
    options = [tiny, "--cache", tmp_path / "tuning.db", "--tuning", "frozen", "--max-batch", 3]
    refusal = convd.run("serve", *options, "--listen", "127.0.0.1:0", status=1).stderr
    assert "run convd tune" in refusal

    (first,) = results(convd, "tune", *options)
    confirm(tmp_path / "tuning.db")
    (second,) = results(convd, "tune", *options)
    assert_documented(first)
    assert (first["model"], first["source"], first["max_batch"]) == ("tiny", "race", 3)
    assert first["races"] == second["cache_hits"] == 6  # two steps at batch 1, 2 and 3
    assert (second["source"], second["races"]) == ("cache", 0)
    assert second["plan_hash"] == first["plan_hash"]

    with convd.serve(*options) as server:
        assert server.metrics().series("convd_plan_info", plan_hash=first["plan_hash"])
        assert re.search(r"ready in \d+\.\d+ s .*races: 0", server.log)
    convd.run("serve", *options, "--max-batch", 4, "--listen", "127.0.0.1:0", status=1)


def test_a_cache_that_cannot_be_written_fails_tune_but_not_serve(convd, tiny):
    options = [tiny, "--max-batch", 1, "--cache", tiny / "under-a-file.db"]
    done = convd.run("tune", *options, status=1)
    assert "not all results could be stored" in done.stderr
    assert done.stdout == ""
    with convd.serve(*options) as server:
        assert server.get("/v2/health/ready").status == 200


def test_the_default_cache(convd, tiny, tmp_path):
    arguments = ["tune", tiny, "--max-batch", 1]
    convd.run(*arguments, env={"XDG_CACHE_HOME": None, "HOME": str(tmp_path)})
    assert (tmp_path / ".cache" / "convd" / "tuning.db").is_file()
    homeless = convd.run(*arguments, env={"XDG_CACHE_HOME": None, "HOME": None}, status=1)
    assert "give --cache" in homeless.stderr


def test_serve_from_a_configuration(convd, tiny, tmp_path):
    models = [
        {"name": "small", "path": tiny.name, "version": 7, "max_batch": 2},
        {"path": str(DIGITS), "labels": "names.txt"},
    ]
    config = tmp_path / "convd.json"
    config.write_text(json.dumps({"models": models, "max_batch": 3, "tuning": "frozen"}))
    (tmp_path / "names.txt").write_text("".join(f"class {i}\n" for i in range(10)))
    variables = {"CONVD_CONFIG": str(config), "CONVD_TUNING": "heuristic", "CONVD_WORKRS": "2"}
    with convd.serve(env=variables) as server:
        assert "CONVD_WORKRS; did you mean CONVD_WORKERS?" in server.log
        assert server.get("/v2/models/small").json()["versions"] == ["7"]
        for name, max_batch in ("small", 2), ("digits", 3):
            assert server.get(f"/v2/models/{name}/config").json()["max_batch_size"] == max_batch
        request = (DIGITS.parent / "request.json").read_bytes()
        assert b":class " in server.call("POST", "/v2/models/digits/infer", request).body


@pytest.mark.parametrize("moment", ["listening on", "problems to race", "ready in"])
def test_signals_end_serve_cleanly_at_any_moment(convd, tmp_path, moment):
    command = [convd.binary, "serve", DIGITS, "--listen", "127.0.0.1:0", "--max-batch", "2"]
    environment = convd.environment({"CONVD_CACHE": str(tmp_path / "tuning.db")})
    with Server(command, environment) as server:
        server.wait_for_log(moment)
        server.process.send_signal(signal.SIGINT)
        server.wait_for_log("stopping on SIGINT")
        while server.process.poll() is None:
            server.terminate()  # an impatient supervisor must not turn it into a kill
    assert "error" not in server.log


def test_explain(convd, tiny, tmp_path):
    options = [tiny, "--batches", "3,1", "--cache", tmp_path / "tuning.db"]
    plans = results(convd, "explain", *options)
    assert [(plan["batch"], plan["source"]) for plan in plans] == [(3, "race"), (1, "race")]
    for plan in plans:
        assert_documented(plan)
        assert [row["layer"] for row in plan["layers"]] == ["first", "mean"]
        assert plan["total_us"] == pytest.approx(sum(r["us"] for r in plan["layers"]), rel=1e-4)
        first = plan["layers"][0]
        assert_documented(first)
        assert first["shape"].startswith("conv 3x3")
        assert 0 <= first["error"] < 1e-2
        (direct,) = (c for c in [first, *first["runners_up"]] if c["algorithm"] == "direct")
        assert first["speedup_over_direct"] == pytest.approx(direct["us"] / first["us"], rel=1e-4)
        assert first["speedup_over_heuristic"] > 0
        assert all(refusal["reason"] for refusal in first["refused"])

    table = convd.run("explain", *options).stdout
    first = plans[0]["layers"][0]
    assert f"plan {plans[0]['plan_hash']} from cache" in table
    assert re.search(rf"^first .* {first['us']:.2f} .* {first['algorithm']} ", table, re.MULTILINE)
    assert f"runner-up  {first['runners_up'][0]['algorithm']}" in table


def test_explain_invents_no_times(convd, tiny, tmp_path):
    options = [tiny, "--tuning", "heuristic", "--cache", tmp_path / "tuning.db"]
    (plan,) = results(convd, "explain", *options)
    assert (plan["source"], plan["total_us"]) == ("heuristic", None)
    for row in plan["layers"]:
        assert row["algorithm"]
        assert (row["us"], row["error"], row["speedup_over_direct"]) == (None, None, None)
    assert "nan" not in convd.run("explain", *options).stdout


def test_explain_shows_roofline_floors(gpu, tmp_path):
    """The fake GPU claims 1 TFLOP/s and 100 GB/s."""
    layers = [conv("wide", 64, pad=1), layer("global_avg_pool", "mean")]
    model = Network("floors", [port("x", 32, 16, 16)], layers).save(tmp_path)
    options = [model, "--tuning", "heuristic", "--batches", 2]
    (plan,) = results(gpu.convd, "explain", *options)
    wide, mean = plan["layers"]
    assert (plan["peak_tflops"], plan["peak_gb_per_s"]) == (1, 100)
    assert (wide["bound"], wide["flops"]) == ("compute", 2 * (2 * 16 * 16) * 64 * 32 * 9)
    assert (mean["bound"], mean["bytes"]) == ("memory", 4 * 2 * 64 * (16 * 16 + 1))
    floors = [wide["flops"] / 1e6, mean["bytes"] / 1e5]
    assert [wide["floor_us"], mean["floor_us"]] == pytest.approx(floors, rel=1e-4)
    assert plan["total_floor_us"] == pytest.approx(sum(floors), rel=1e-4)

    table = gpu.convd.run("explain", *options).stdout
    assert re.search(r"^wide .* 18\.87  compute ", table, re.MULTILINE)
    assert "floors add up to 20.19 us, at 1.0 TFLOP/s and 100 GB/s" in table


@pytest.mark.parametrize(
    ("part", "read", "written"),
    [
        (lambda g, x: g.Sigmoid(g.Slice(x, [3], [4], [1])), 64, 64),
        (lambda g, x: g.Mul(*g.Split(x, axis=1, num_outputs=2, outputs=2)), 1024, 512),
        (lambda g, x: g.Mul(*[g.Slice(x, [0], [4], [1])] * 2), 256, 256),
        (lambda g, x: g.Expand(g.Slice(x, [0], [1], [2]), [1, 16, 8, 8]), 128, 1024),
        (lambda g, x: g.ReduceMax(g.Slice(x, [0], [4], [1]), [1]), 256, 64),
    ],
    ids=["a channel", "two halves", "read twice", "broadcast", "reduced"],
)
def test_explain_counts_only_the_bytes_of_a_slice(convd, tmp_path, part, read, written):
    g = Sketch()
    model = g.save(tmp_path / "m.onnx", part(g, g.input("N", 16, 8, 8)))
    options = ["--tuning", "heuristic", "--precision", "fp32", "--batches", 3]
    (plan,) = results(convd, "explain", model, *options)
    assert plan["layers"][0]["bytes"] == 3 * 4 * (read + written)


def test_explain_invents_no_floors(convd, tiny):
    options = [tiny, "--tuning", "heuristic", "--device", "cpu"]
    assert "peak rates are unknown" in convd.run("explain", *options).stdout
    (plan,) = results(convd, "explain", *options)
    assert (plan["total_floor_us"], plan["peak_tflops"]) == (None, None)
    assert all((row["floor_us"], row["bound"]) == (None, None) for row in plan["layers"])


def test_names_stay_text(convd, tmp_path):
    name = 'a"\\\x9b2J%sé'  # U+009B starts a terminal's control sequence
    model = Network("odd", [port("x", 4, 4, 4)], [layer("relu", name)]).save(tmp_path)
    options = [model, "--tuning", "heuristic"]
    assert results(convd, "explain", *options)[0]["layers"][0]["layer"] == name
    assert 'a"\\\\x9b2J%sé ' in convd.run("explain", *options).stdout


def test_a_name_that_no_url_can_reach(convd, tmp_path):
    model = Network("stats", [port("x", 4, 4, 4)], [layer("relu")]).save(tmp_path)
    assert "NAME=PATH" in convd.run("serve", model, "--listen", "127.0.0.1:0", status=1).stderr


def test_bench(convd, tiny):
    rows = results(convd, "bench", f"net={tiny}", "--batches", "5,1,100")
    assert [(row["model"], row["batch"]) for row in rows] == [("net", 5), ("net", 1), ("net", 100)]
    for row in rows:
        assert_documented(row)
        assert row["ms"] > 0
        assert row["images_per_s"] == pytest.approx(row["batch"] / row["ms"] * 1e3, rel=1e-4)
    titles, line = convd.run("bench", tiny).stdout.splitlines()
    assert (titles.split()[3:5], line.split()[3]) == (["batch", "ms"], "1")


def test_a_fixed_model_has_one_batch_size(convd, tmp_path):
    fixed = Network("fixed", [port("x", 2, 4, 4, 4)], [conv("c", 4)], batched=False).save(tmp_path)
    assert results(convd, "bench", fixed)[0]["batch"] == 1
    assert "not batched" in convd.run("bench", fixed, "--batches", 2, status=1).stderr
    assert "a largest batch of 8 has no effect" in convd.run("tune", fixed, "--max-batch", 8).stderr


def test_bench_layers(convd, tmp_path):
    table = tmp_path / "layers.tsv"
    lines = [
        "\ufeff# as a spreadsheet saves it",
        "note\tlayer\tk\tc\th\tw\tr\tstride\tpad\tdilation\tgroups",
        "\tstrided\t16\t8\t9\t7\t3\t2\t1\t1\t1",
        "",
        "x\tdepthwise \t8\t8\t6\t6\t3\t1\t2\t2\t8\t",
    ]
    table.write_bytes("\r\n".join(lines).encode())
    rows = results(convd, "bench", "--layers", table, "--batches", "1,2")
    products = {"strided": 5 * 4 * 16 * 8 * 9, "depthwise": 6 * 6 * 8 * 9}
    assert [(r["layer"], r["batch"]) for r in rows] == [(n, b) for n in products for b in (1, 2)]
    for row in rows:
        assert_documented(row)
        flops = 2 * row["batch"] * products[row["layer"]]
        assert row["tflops"] * row["us"] * 1e6 == pytest.approx(flops, rel=1e-4)


def test_bench_layers_for_every_algorithm(convd, tmp_path):
    table = tmp_path / "layers.tsv"
    table.write_text(HEADER + "a\t8\t6\t6\t8\t3\t1\t1\t1\t1\n")
    arguments = ["bench", "--layers", table, "--all-algorithms", "--workspace-limit", "0B"]
    rows = results(convd, *arguments)
    assert [row["winner"] for row in rows] == [True] + [False] * (len(rows) - 1)
    names = [row["algorithm"] for row in rows]
    assert "direct" in names and len(set(names)) == len(names) > 2
    for row in rows:
        assert_documented(row)
        assert (row["us"] is None) == ("outcome" in row)
    hungry = next(row for row in rows if row.get("outcome") == "over_limit")
    assert hungry["reason"] in convd.run(*arguments).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no layers"),
        (HEADER.replace("\t", ","), 'line 1: the header has no column "layer"'),
        (HEADER + "a\t8\t8\n", "line 2: column w is empty"),
        (HEADER + "\na\t8\t8\t8\t8\t3\t0\t0\t1\t1\n", 'line 3: stride is "0"'),
        (HEADER + "a\t8\t8\t8\t8\t3\t1\t0\t1\t3\n", "3 groups"),
    ],
)
def test_a_broken_table(convd, tmp_path, text, message):
    table = tmp_path / "layers.tsv"
    table.write_text(text)
    done = convd.run("bench", "--layers", table, status=1)
    assert f"{table}: " in done.stderr
    assert message in done.stderr
