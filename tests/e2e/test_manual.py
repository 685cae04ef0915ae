"""What the documents, the schemas and the monitoring files say, against the program."""

import json
import os
import re
import shutil
import subprocess

import pytest
import readme
from harness import DIGITS, QUICK, ROOT
from jsonschema import Draft202012Validator
from onnx_models import Sketch

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def manual(*names):
    return "".join((ROOT / "docs" / f"{name}.md").read_text() for name in names)


def json_examples(page):
    return [json.loads(text) for text in re.findall(r"```json\n(.*?)```", manual(page), re.S)]


def first_column(page, heading):
    """The quoted words in the first column of the page's tables that have this heading."""
    rows = "".join(re.findall(rf"^\| {heading} \|(.*?\n)\n", manual(page), re.M | re.S))
    return re.findall(r"`([^`]+)`", "".join(re.findall(r"^\| ([^|]*)", rows, re.M)))


def validator(name):
    schema = json.loads((ROOT / "proto" / f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.fixture(scope="module")
def completion(convd):
    return convd.run("--describe", "completion").stdout


@pytest.fixture(scope="module")
def metric_names(digits_server):
    return set(re.findall(r"^# TYPE (\w+)", digits_server.metrics().text, re.M))


def test_the_readmes_commands_work(convd, tmp_path):
    """With the binary under test for a build. test_bare_debian.py leaves nothing out."""
    (tmp_path / "config").symlink_to(ROOT / "config")
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "convd").symlink_to(convd.binary)
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    with open(tmp_path / "deploy" / "common.sh", "a") as common:
        common.write("install_build_tools() { :; }\nbuild() { :; }\n")
    lines = [line for line in readme.commands() if not re.search("resnet50|^tests/", line)]
    printed = readme.follow(
        lines, lambda line: ["bash", "-c", f'cd "$0" && {line}', tmp_path], convd.environment()
    )
    readme.assert_says_six(next(text for line, text in printed.items() if "/infer" in line))
    assert "conv3" in next(text for line, text in printed.items() if " explain " in line)


@pytest.mark.parametrize(
    "page",
    ["serving", "tuning", "rollout", "performance"]
    + [f"reference/{name}" for name in ("options", "commands", "cache", "algorithms")],
)
def test_a_pages_examples_on_the_built_in_model_work(convd, tmp_path, page):
    (tmp_path / "config").symlink_to(ROOT / "config")
    (tmp_path / "convd").symlink_to(convd.binary)
    environment = convd.environment() | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    lines = readme.commands(ROOT / "docs" / f"{page}.md", mentioning="config/digits")
    assert lines
    readme.follow(lines, lambda line: ["bash", "-c", f'cd "$0" && {line}', tmp_path], environment)


def test_the_documented_routes_are_the_described_ones():
    paths = json.loads((ROOT / "proto" / "openapi.json").read_text())["paths"]
    described = {re.sub(r"^/v2/models/{model}(/versions/{version})?", "MODEL", p) for p in paths}
    described = {path.replace("{model}", "NAME") for path in described}
    documented = {re.sub(r"^\w+ |\?.*", "", r) for r in first_column("reference/api", "Route")}
    elsewhere = re.compile(r"sharedmemory|^/page\.")
    assert {r for r in documented ^ described if not elsewhere.search(r)} == set()


def test_links_lead_somewhere_and_every_page_is_listed():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in anchors, f"{page.name}: {path}#{anchor}"
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", PAGES[0].read_text(), re.M)
    assert {ROOT / path for path in listed} == set(PAGES[1:])


def test_the_documented_options_are_the_real_ones(convd, completion):
    real = set(re.findall(r"--[\w-]+", "".join(re.findall(r"\) flags='(.*)'", completion))))
    tables = manual("reference/options", "reference/cache")
    assert set(re.findall(r"^\| `(--[\w-]+)", tables, re.M)) == real
    roff = convd.run("--describe", "manual").stdout.replace("\\-", "-")
    assert set(re.findall(r"^\\fB(--[\w-]+)", roff, re.M)) == real


def test_the_documented_metrics_are_the_real_ones(metric_names):
    cells = "".join(re.findall(r"^\| ([^|]*)", manual("reference/metrics"), re.M))
    assert set(re.findall(r"`((?:convd|process)_\w+)`", cells)) == metric_names


def test_rules_panels_and_pages_name_only_real_metrics(metric_names):
    folders = [ROOT / "deploy" / name for name in ("prometheus", "grafana", "kubernetes")]
    derived = {"convd_queue_seconds", "convd_cuda"}  # the adapter's metric, and a build target
    for path in PAGES + [path for folder in folders for path in folder.rglob("*.*")]:
        for name in set(re.findall(r"(?<![:\w])convd_[a-z_]+\b(?!\*)", path.read_text())) - derived:
            assert {name, re.sub("_(sum|count|bucket)$", "", name)} & metric_names, (path, name)


def test_prometheus_rules_pass_their_tests():
    if not shutil.which("promtool"):
        pytest.skip("skipped: promtool is not installed")
    folder = ROOT / "deploy" / "prometheus"
    subprocess.run(["promtool", "check", "config", "prometheus.yml"], cwd=folder, check=True)
    subprocess.run(["promtool", "test", "rules", "rules_test.yml"], cwd=folder, check=True)
    alerts = set(re.findall(r"alert: (\w+)", (folder / "alerts.yml").read_text()))
    for text in ((folder / "rules_test.yml").read_text(), manual("monitoring")):
        assert set(re.findall(r"Convd[A-Z]\w+", text)) == alerts


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("ex", "explain"),
        ("cache p", "prune pin"),
        ("serve m.json --tls", "--tls-cert --tls-key"),
        ("tune --tls", ""),
        ("cache prune --old", "--older-than"),
        ("serve --tuning f", "frozen"),
        ("serve --precision = b", "bf16"),
        ("serve --weights f", ""),
    ],
)
def test_completion(completion, words, expected):
    call = 'COMP_WORDS=(convd "$@") COMP_CWORD=$#; _convd; echo "${COMPREPLY[*]}"'
    done = subprocess.run(
        ["bash", "-c", completion + call, "-", *words.split()], stdout=subprocess.PIPE
    )
    assert done.stdout.decode().strip() == expected


def test_every_offered_word_is_accepted(convd, completion):
    offers = {
        "CONVD_" + name.upper().replace("-", "_"): words.split()
        for name, words in re.findall(r"^ +--([\w-]+)\) words='(.*)'", completion, re.M)
    }
    for turn in range(max(map(len, offers.values()))):
        variables = {name: words[turn % len(words)] for name, words in offers.items()}
        assert "absent.json" in convd.run("tune", "absent.json", env=variables, status=1).stderr


def test_the_configuration_schema_is_current_and_fits_the_examples(convd):
    stored = (ROOT / "proto" / "config.schema.json").read_text()
    assert stored == convd.run("--describe", "schema").stdout, "write it again: see its $comment"
    schema = validator("config")
    files = [*(ROOT / "config" / "examples").glob("*.json"), ROOT / "deploy/debian/convd.json"]
    (documented,) = json_examples("reference/options")
    for example in [documented, *(json.loads(path.read_text()) for path in files)]:
        schema.validate(example)
    for path in files:  # a mistake in the file would come first, with status 2
        assert "absent.json" in convd.run("tune", "absent.json", "--config", path, status=1).stderr
    convd.run("tune", "--config", ROOT / "config/examples/two-models.json", "--max-batch", 1)


@pytest.mark.parametrize(
    "mistake",
    [
        {"max_bach": 8},
        {"max_batch": 0},
        {"tuning": "freeze"},
        {"watchdog": 5},
        {"models": [{"name": "no path"}]},
        {"models": [{"path": "m.json", "listen": "127.0.0.1:1"}]},
    ],
    ids=str,
)
def test_schema_and_program_refuse_the_same_configurations(convd, tmp_path, mistake):
    assert not validator("config").is_valid(mistake)
    (tmp_path / "c.json").write_text(json.dumps(mistake))
    assert "c.json" in convd.run("tune", DIGITS, "--config", tmp_path / "c.json", status=2).stderr


def test_the_layer_list_schema_fits_the_examples():
    schema = validator("layer-list")
    for path in [DIGITS, *(ROOT / "config").glob("*.json")]:
        schema.validate(json.loads(path.read_text()))
    schema.validate(json_examples("reference/layer-list")[0])


def test_program_schema_and_manual_have_the_same_layer_types(convd, tmp_path):
    listed = json.loads(DIGITS.read_text())
    listed["layers"][0]["op"] = "absent"
    (tmp_path / "m.json").write_text(json.dumps(listed))
    error = convd.run("bench", tmp_path / "m.json", *QUICK, status=1).stderr
    real = set(re.search("The ops are (.*)", error)[1].split(", "))
    layer = validator("layer-list").schema["$defs"]["layer"]["properties"]
    assert set(layer["op"]["enum"]) == real
    assert set(first_column("reference/layer-list", "`op`")) == real
    assert layer["function"]["enum"] == first_column("reference/layer-list", "`function`")


def test_a_converted_model_fits_the_layer_list_schema(convd, tmp_path):
    g = Sketch()
    x = g.conv(g.input("N", 3, 6, 6), 3, 4)
    x = g.InstanceNormalization(g.Concat(x, g.Sigmoid(x), axis=1), g.normal(8), g.normal(8))
    x = g.ReduceL2(g.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"))
    convd.run("convert", g.save(tmp_path / "m.onnx", x), tmp_path / "m.json")
    listed = json.loads((tmp_path / "m.json").read_text())
    validator("layer-list").validate(listed)
    general = {"map", "reduce", "normalise", "resample", "concat"}
    assert general <= {layer["op"] for layer in listed["layers"]}


@pytest.mark.parametrize(
    "mistake",
    [{"strides": 2}, {"op": "relu"}, {"kernel": [3]}, {"pad": [1, 1, 1]}, {"filters": 0}],
    ids=str,
)
def test_schema_and_program_refuse_the_same_layers(convd, tmp_path, mistake):
    listed = json.loads(DIGITS.read_text())
    listed["layers"][0] |= mistake
    assert not validator("layer-list").is_valid(listed)
    (tmp_path / "m.json").write_text(json.dumps(listed))
    assert "layer conv1" in convd.run("bench", tmp_path / "m.json", *QUICK, status=1).stderr
