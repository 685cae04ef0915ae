"""--precision int8 and fp8, against the simulation on the CPU and against ONNX Runtime."""

import json

import numpy as np
import pytest
from harness import DIGITS, QUICK, Convd, query
from onnx import TensorProto
from onnx_models import Sketch, reference
from wire import infer

WIDE, NARROW, SIDE, ROWS = 128, 64, 4, 8
KINDS = ["int8", "fp8"]


def bottleneck(g, x, shortcut, channels, name):
    x = g.Relu(g.conv(x, channels, NARROW, 1, name=f"{name}.reduce"))
    x = g.Relu(g.conv(x, NARROW, NARROW, pads=[1] * 4, name=f"{name}.middle"))
    return g.Relu(g.Add(g.conv(x, NARROW, WIDE, 1, name=f"{name}.expand"), shortcut))


def residual_network(g):
    x = g.conv(g.input("N", 3, 2 * SIDE, 2 * SIDE, rows=ROWS), 3, NARROW, pads=[1] * 4, name="stem")
    x = g.MaxPool(g.Relu(x), kernel_shape=[2, 2], strides=[2, 2], name="pool")
    x = bottleneck(g, x, g.conv(x, NARROW, WIDE, 1, name="projection"), NARROW, "a")
    return [bottleneck(g, x, x, WIDE, "b")]


def mixed_network(g):
    """Codes meet everything else: an input, outputs, activations, a sum, pools and a concat."""
    x = g.input("N", 40, SIDE, SIDE, rows=ROWS)
    first = g.conv(x, 40, NARROW, pads=[1] * 4, name="first")
    first = g.Mul(first, g.Sigmoid(first))
    second = g.Tanh(g.conv(first, NARROW, NARROW, pads=[1] * 4, name="second"))
    third = g.Clip(g.conv(second, NARROW, NARROW, pads=[1] * 4, name="third"), -1.0, 2.0)
    pooled = g.MaxPool(third, kernel_shape=[3, 3], pads=[1] * 4)
    side = g.conv(pooled, NARROW, NARROW, group=NARROW, pads=[1] * 4, name="depthwise")
    fourth = g.Relu(g.Add(g.conv(pooled, NARROW, NARROW, pads=[1] * 4, name="fourth"), side))
    total = g.Add(g.LeakyRelu(g.conv(fourth, NARROW, NARROW, pads=[1] * 4, name="fifth")), first)
    last = g.conv(g.Concat(total, second, axis=1), WIDE, 21, pads=[1] * 4, name="last")
    return [last, fourth, g.GlobalAveragePool(third)]


def on_cpu(convd):
    return Convd(convd.binary, "cpu", convd.cache_home)


def run(convd, folder, *options):
    """The outputs, one after another."""
    out = folder / f"out{len(list(folder.iterdir()))}"
    files = [folder / "m.onnx", folder / "samples" / "x.npy"]
    convd.run("run", *files, "--top", 0, "--output", out, *QUICK, "--max-batch", 1, *options)
    return [np.load(path) for path in sorted(out.iterdir())]


def distance(got, expected):
    return np.sqrt(np.mean((got - expected) ** 2)) / expected.std()


def save(g, outputs, folder):
    (folder / "samples").mkdir()
    np.save(folder / "samples" / "x.npy", g.feeds["x0"].astype(np.float16).astype(np.float32))
    return g.save(folder / "m.onnx", *outputs)


@pytest.fixture(scope="module")
def folders(convd, tmp_path_factory):
    """Each network's, with m.onnx and its scales in s.json."""
    made = {}
    for build in (residual_network, mixed_network):
        g, folder = Sketch(), tmp_path_factory.mktemp(build.__name__)
        model = save(g, build(g), folder)
        options = ["--output", folder / "s.json", "--error-limit", 9]
        on_cpu(convd).run("calibrate", model, folder / "samples", *options)
        scales = json.loads((folder / "s.json").read_text())
        for name in scales["layers"].keys() - {"stem"}:  # even where 8 bits would not pay
            for kind in KINDS:
                scales["layers"][name][kind].pop("keep_fp16", None)
        (folder / "s.json").write_text(json.dumps(scales))
        made[build] = folder
    return made


def in_8_bits(folder, kind):
    return ["--precision", kind, "--scales", folder / "s.json"]


def explain(hopper, folder, *options):
    options = ["--batches", 1, "--tuning", "heuristic", "--json", *options]
    (plan,) = json.loads(hopper.run("explain", folder / "m.onnx", *options).stdout)
    return plan


def reasons(plan):
    kept = [entry for step in plan["layers"] for entry in step["kept_in_fp16"]]
    return {entry["layer"]: entry["reason"] for entry in kept}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("build", [residual_network, mixed_network])
def test_a_network_gives_what_its_simulation_does(convd, hopper, folders, build, kind):
    """Not to the bit: what is in fp16 moves some numbers across a tie, and those move others."""
    folder = folders[build]
    exact = run(on_cpu(convd), folder)
    simulated = run(on_cpu(convd), folder, "--simulate", kind, "--scales", folder / "s.json")
    got = run(hopper, folder, *in_8_bits(folder, kind))
    for real, expected, unrounded in zip(got, simulated, exact, strict=True):
        cost = distance(expected, unrounded)
        assert 1e-3 < cost < 0.2
        assert distance(real, unrounded) == pytest.approx(cost, rel=0.15)
        assert distance(real, expected) < cost  # rounding of its own would give 1.4 times that


@pytest.mark.parametrize("floats", ["fp32", "fp16"])
def test_a_simulation_costs_the_same_on_a_gpu(hopper, folders, floats):
    folder = folders[residual_network]
    options = ["--simulate", "int8", "--scales", folder / "s.json"]
    (exact,), (expected,) = run(on_cpu(hopper), folder), run(on_cpu(hopper), folder, *options)
    (got,) = run(hopper, folder, *options, "--precision", floats)
    assert distance(got, exact) == pytest.approx(distance(expected, exact), rel=0.15)


@pytest.mark.parametrize(("kind", "code"), [("int8", "u8"), ("fp8", "f8")])
def test_codes_pass_from_the_pool_to_the_last_layer(hopper, folders, kind, code):
    folder = folders[residual_network]
    plan = explain(hopper, folder, *in_8_bits(folder, kind))
    assert plan["precision"] == kind
    assert reasons(plan).keys() == {"stem"} and "faster in fp16" in reasons(plan)["stem"]
    assert not [step for step in plan["layers"] if "#" in step["layer"]]
    for step in plan["layers"]:
        if "." in step["layer"]:
            assert step["precision"] == kind and f":{code}>" in step["shape"]
    options = ["--batches", 1, "--tuning", "heuristic", *in_8_bits(folder, kind)]
    assert "in fp16    stem: faster" in hopper.run("explain", folder / "m.onnx", *options).stdout


def test_a_layer_can_be_kept_in_fp16_by_hand(hopper, folders, tmp_path):
    folder = folders[mixed_network]
    scales = json.loads((folder / "s.json").read_text())
    scales["layers"]["second"]["int8"]["keep_fp16"] = "it \x1b[31mmatters"
    (tmp_path / "s.json").write_text(json.dumps(scales))
    before, after = (explain(hopper, folder, *in_8_bits(f, "int8")) for f in (folder, tmp_path))
    assert reasons(before).keys() == {"depthwise"}
    assert reasons(after) == reasons(before) | {"second": "it \x1b[31mmatters"}
    assert before["plan_hash"] != after["plan_hash"]
    options = ["--batches", 1, "--tuning", "heuristic", *in_8_bits(tmp_path, "int8")]
    assert "\x1b" not in hopper.run("explain", folder / "m.onnx", *options).stdout


def test_a_layer_in_fp16_converts_its_own_result(hopper, folders, tmp_path):
    folder = folders[residual_network]
    scales = json.loads((folder / "s.json").read_text())
    for name in ("projection", "a.expand"):
        scales["layers"][name]["int8"]["keep_fp16"] = "by choice"
    (tmp_path / "s.json").write_text(json.dumps(scales))
    steps = [
        step["layer"] for step in explain(hopper, folder, *in_8_bits(tmp_path, "int8"))["layers"]
    ]
    assert "projection+a.expand+a.expand#int8" in steps
    (kept,), (usual,) = (run(hopper, folder, *in_8_bits(f, "int8")) for f in (tmp_path, folder))
    assert 0 < distance(kept, usual) < 0.03


def test_a_tuned_cache_serves_frozen(hopper, folders, tmp_path):
    folder = folders[residual_network]
    options = [*in_8_bits(folder, "int8"), "--max-batch", 1, "--cache", tmp_path / "c.db"]
    hopper.run("tune", folder / "m.onnx", *options)
    ((gpu,),) = query(tmp_path / "c.db", "SELECT name FROM devices")
    hopper.run("cache", "check", folder / "m.onnx", *options, "--gpu", gpu)
    assert query(tmp_path / "c.db", "SELECT 1 FROM problems WHERE key LIKE 'int8;% tied%'")
    (expected,) = run(hopper, folder, *options)
    with hopper.serve(folder / "m.onnx", *options, "--tuning", "frozen") as server:
        (got,) = infer(server, "m", {"x0": np.load(folder / "samples" / "x.npy")[:1]}).values()
        assert server.metrics().series("convd_plan_info", precision="int8")
        assert "int8 (7 of 8 convolutions)" in server.log
    np.testing.assert_equal(got, expected[:1])


def quantised_network(g, kind):
    """As exporters write it, with a pair of nodes after every layer. Zero points differ, and the
    ReLU of `a` is left to its range."""
    fp8 = kind == "fp8"

    def pair(x, scale, zero=0, dtype=np.int8):
        if fp8:
            codes = g.QuantizeLinear(
                x, np.float32(scale) / 4, output_dtype=TensorProto.FLOAT8E4M3FN, axis=0
            )
            return g.DequantizeLinear(codes, np.float32(scale) / 4, axis=0)
        scaling = np.float32(scale), np.full(np.shape(scale), zero, dtype)
        return g.DequantizeLinear(g.QuantizeLinear(x, *scaling, axis=0), *scaling, axis=0)

    def conv(x, name, scale=None):
        weights = g.normal(32, 32, 3, 3, scale=0.06)
        scale = np.abs(weights).max((1, 2, 3)) / 100 if scale is None else scale
        weights = pair(weights, scale) if np.any(scale) else weights
        return g.Conv(x, weights, g.normal(32), pads=[1] * 4, name=name)

    x = pair(g.input("N", 32, SIDE, SIDE, rows=ROWS), 0.03, 128, np.uint8)
    a = pair(conv(x, "a"), 0.02, -128)
    b = conv(a, "b", scale=0.003)
    b = g.BatchNormalization(b, g.normal(32), g.normal(32), g.normal(32), np.full(32, 2.0))
    total = pair(g.Add(pair(b, 0.05), a), 0.06)
    pooled = pair(g.MaxPool(total, kernel_shape=[2, 2]), 0.06)
    shifted = pair(conv(pooled, "c"), 0.08, 9)
    unrounded = g.Relu(conv(shifted, "shifted"))
    return [total, conv(pair(conv(unrounded, "unrounded"), 0.1), "floats", scale=0)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_quantised_model_runs_with_its_own_scales(hopper, tmp_path, kind):
    g = Sketch(opset=21)
    model = save(g, quantised_network(g, kind), tmp_path)
    kept = reasons(explain(hopper, tmp_path, "--precision", kind))
    assert "does not quantise" in kept.pop("unrounded")
    assert "weights are not" in kept.pop("floats")
    assert kind == "fp8" or "zero point" in kept.pop("shifted")
    assert not kept

    expected = reference(model, {"x0": np.load(tmp_path / "samples" / "x.npy")})
    got = run(hopper, tmp_path, "--precision", kind)
    for real, name in zip(got, sorted(expected), strict=True):
        assert distance(real, expected[name]) < (0.02 if kind == "int8" else 0.08)

    (other,) = set(KINDS) - {kind}
    log = hopper.run("tune", model, "--precision", other, status=1).stderr
    assert f"none of its convolutions would run in {other}" in log and f"input to {kind}" in log
    log = hopper.run("tune", model, "--precision", kind, "--scales", "s.json", status=1).stderr
    assert "already quantised" in log


def test_an_exporters_spare_roundings_cost_no_steps(hopper, tmp_path):
    """Pairs of nodes stand on both sides of a ReLU and of a Flatten."""
    g = Sketch(opset=21)

    def pair(x, scale):
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, np.int8(0)), scale, np.int8(0))

    def conv(x, name):
        y = g.Conv(x, pair(g.normal(16, 16, 3, 3, scale=0.1), 0.004), pads=[1] * 4, name=name)
        return pair(g.Relu(pair(y, 0.04)), 0.04)

    x = conv(conv(pair(g.input("N", 16, SIDE, SIDE, rows=ROWS), 0.03), "a"), "b")
    weights = pair(g.normal(10, 16 * SIDE * SIDE, scale=0.1), 0.004)
    model = save(g, [g.Gemm(pair(g.Flatten(x), 0.04), weights, transB=1, name="head")], tmp_path)
    plan = explain(hopper, tmp_path, "--precision", "int8")
    assert not reasons(plan)
    assert "16x4x4:i8>16x4x4:i8 relu" in plan["layers"][1]["shape"]
    assert not [step for step in plan["layers"] if "quantise" in step["shape"]]
    (expected,) = reference(model, {"x0": np.load(tmp_path / "samples" / "x.npy")}).values()
    assert distance(*run(hopper, tmp_path, "--precision", "int8"), expected) < 0.01


def test_nothing_falls_back_in_silence(convd, hopper, folders, tmp_path):
    folder = folders[residual_network]
    model, options = folder / "m.onnx", in_8_bits(folder, "int8")

    def refusal(program, *arguments):
        return program.run("tune", *arguments, status=1).stderr

    assert "needs --scales FILE; `convd calibrate" in refusal(hopper, model, *options[:2])
    assert "for other weights" in refusal(hopper, DIGITS, *options)
    assert "8 bits need a Hopper GPU" in refusal(on_cpu(convd), model, *options)
    assert "works in floating point" in refusal(hopper, model, *options, "--simulate", "int8")
    scales = json.loads((folder / "s.json").read_text())
    for entry in scales["layers"].values():
        entry["int8"] |= {"keep_fp16": "by choice"} if "weight_scales" in entry["int8"] else {}
    (tmp_path / "s.json").write_text(json.dumps(scales))
    log = refusal(hopper, model, *in_8_bits(tmp_path, "int8"))
    assert "use --precision fp16" in log and "by choice" in log
    simulation = ["--simulate", "int8", "--scales", tmp_path / "s.json"]
    assert "would round nothing" in refusal(on_cpu(convd), model, *simulation)


def test_single_layers_need_no_scales(hopper, tmp_path):
    rows = ["layer c h w k r stride pad dilation groups", "dense 16 4 4 16 3 1 1 1 1"]
    rows.append("depthwise 16 4 4 16 3 1 1 1 16")
    (tmp_path / "t.tsv").write_text("\n".join(row.replace(" ", "\t") for row in rows))
    options = ["--precision", "int8", "--batches", 1, "--tuning", "heuristic", "--json"]
    found = json.loads(hopper.run("bench", "--layers", tmp_path / "t.tsv", *options).stdout)
    assert [(row["layer"], row["precision"]) for row in found] == [
        ("dense", "int8"),
        ("depthwise", "fp16"),
    ]
