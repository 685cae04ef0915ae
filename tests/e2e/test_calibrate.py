"""`convd calibrate` and --simulate. ONNX Runtime checks both, on a QDQ model that is written here
from the scales file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import DIGITS, QUICK, ROOT, Convd
from jsonschema import Draft202012Validator
from numpy.typing import NDArray
from onnx import TensorProto
from onnx_models import Sketch, assert_network_agrees, reference
from PIL import Image

Json = dict[str, Any]
Array = NDArray[Any]
HELD_OUT = np.arange(40) % 4 == 1
WIDE = 128  # with fewer channels, 8 bits would not pay


def network(scales: Json | None = None, kind: str = "") -> tuple[Sketch, dict[str, str]]:
    """Also gives its tensors, by their names in a scales file. With scales, it rounds."""
    g = Sketch(opset=21)

    def pair(x: Any, scale: Any, unsigned: bool = False) -> str:
        whole = TensorProto.UINT8 if unsigned else TensorProto.INT8
        to = TensorProto.FLOAT8E4M3FN if kind == "fp8" else whole
        codes = g.QuantizeLinear(x, np.float32(scale), axis=0, output_dtype=to)
        return g.DequantizeLinear(codes, np.float32(scale), axis=0)

    def rounded(x: str, name: str) -> str:
        entry = (scales["inputs"] | scales["layers"])[name] if scales else None
        return pair(x, entry[kind]["scale"], entry["never_negative"]) if entry else x

    def conv(x: str, name: str, *shape: int) -> str:
        weights, bias = g.normal(*shape, scale=np.prod(shape[1:]) ** -0.5), g.normal(shape[0])
        if scales:
            own = scales["layers"][name][kind]
            weights, bias = pair(weights, own["weight_scales"]), bias + own["bias_shifts"]
        return g.Conv(x, weights, bias, pads=[shape[2] // 2] * 4, name=name)

    t = {"x0": g.input("N", 3, 8, 8, rows=len(HELD_OUT))}
    t["a"] = g.Relu(conv(rounded(t["x0"], "x0"), "a", 8, 3, 3, 3))
    t["pool"] = g.MaxPool(rounded(t["a"], "a"), kernel_shape=[2, 2], strides=[2, 2], name="pool")
    skip = rounded(t["pool"], "pool")
    t["b"] = g.Add(conv(skip, "b", 8, 8, 3, 3), skip)
    t["depthwise"] = g.conv(t["b"], 8, 8, group=8, pads=[1] * 4, name="depthwise")
    t["c"] = conv(rounded(t["depthwise"], "depthwise"), "c", 6, 8, 1, 1)
    t["clip"] = g.Clip(t["c"], 0.0, 6.0, name="clip")
    t["last"] = conv(rounded(t["clip"], "clip"), "last", 5, 6, 1, 1)
    return g, t


def calibrate(convd: Convd, model: Path, folder: Path, *options: object) -> tuple[Json, Json]:
    """The report and the file. The samples are in folder/samples."""
    done = convd.run("calibrate", model, "samples", "--json", *options, cwd=folder)
    report = json.loads(done.stdout)
    return report, json.loads((folder / report["scales"]).read_text())


def keep_none_in_fp16(scales: Json, path: Path) -> None:
    for entry in scales["layers"].values():
        for kind in ("int8", "fp8"):
            entry[kind].pop("keep_fp16", None)
    path.write_text(json.dumps(scales))


def save_samples(folder: Path, samples: Array) -> None:
    folder.mkdir(parents=True)
    np.save(folder / "all.npy", samples.astype(np.float32))


def run(convd: Convd, folder: Path, *options: object) -> Array:
    files = ["m.onnx", "samples/all.npy"]
    convd.run("run", *files, "--top", 0, "--output", "out", *QUICK, *options, cwd=folder)
    (output,) = (folder / "out").iterdir()
    return np.load(output)


@dataclass
class Calibrated:
    folder: Path
    report: Json
    scales: Json
    tensors: dict[str, Array]  # in fp32


@pytest.fixture(scope="module")
def calibrated(convd: Convd, tmp_path_factory: pytest.TempPathFactory) -> Calibrated:
    folder = tmp_path_factory.mktemp("calibrated")
    g, names = network()
    save_samples(folder / "samples", g.feeds["x0"])
    values = g.feeds | g.case(folder / "all.onnx", *list(names.values())[1:]).expected
    model = g.save(folder / "m.onnx", names["last"])
    report, scales = calibrate(convd, model, folder, "--error-limit", 1)
    keep_none_in_fp16(scales, folder / "m.scales.json")
    return Calibrated(folder, report, scales, {key: values[name] for key, name in names.items()})


def test_the_file_has_the_ranges_of_the_samples_that_are_not_held_out(
    calibrated: Calibrated,
) -> None:
    schema = json.loads((ROOT / "proto" / "scales.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema).validate(calibrated.scales)
    report = calibrated.report
    assert (report["calibration_samples"], report["held_out_samples"]) == (30, 10)
    assert report["scales"] == "m.scales.json"
    entries = calibrated.scales["inputs"] | calibrated.scales["layers"]
    assert entries.keys() == calibrated.tensors.keys()
    for name, entry in entries.items():
        seen = calibrated.tensors[name][~HELD_OUT]
        assert [entry["least"], entry["most"]] == pytest.approx([seen.min(), seen.max()], 1e-4)
        assert entry["never_negative"] == (name in ("a", "pool", "clip"))
        assert ("weight_scales" in entry["int8"]) == (name in ("a", "b", "c", "last"))
    assert entries["a"]["int8"]["scale"] == entries["pool"]["int8"]["scale"]


@pytest.mark.parametrize(("kind", "limit"), [("int8", 0.03), ("fp8", 0.15)])
def test_the_simulation(convd: Convd, calibrated: Calibrated, kind: str, limit: float) -> None:
    g, names = network(calibrated.scales, kind)
    (expected,) = g.case(calibrated.folder / f"{kind}.onnx", names["last"]).expected.values()
    got = run(convd, calibrated.folder, "--scales", "m.scales.json", "--simulate", kind)
    # A sum that lies on a tie may go either way, which changes a few pixels of its sample.
    assert np.mean(np.abs(got - expected) < 1e-4) > 0.98

    exact = calibrated.tensors["last"][HELD_OUT]
    error = np.sqrt(np.mean((expected[HELD_OUT] - exact) ** 2)) / exact.std()
    assert 1e-3 < error < limit


def test_a_sensitive_layer_stays_in_fp16(convd: Convd, tmp_path: Path) -> None:
    """The first layer takes a small difference of large inputs."""
    g = Sketch()
    difference = np.kron(np.eye(WIDE), [50, -50]).astype(np.float32)[:, :, None, None]
    x = g.Conv(g.input("N", 2 * WIDE, 3, 3), difference, name="fragile")
    y = g.conv(g.conv(x, WIDE, WIDE, pads=[1] * 4), WIDE, 4)
    samples = g.normal(40, WIDE, 3, 3).repeat(2, axis=1) + g.normal(40, 2 * WIDE, 3, 3, scale=0.02)
    save_samples(tmp_path / "samples", samples)
    report, scales = calibrate(convd, g.save(tmp_path / "m.onnx", y), tmp_path)
    (exact,) = reference(tmp_path / "m.onnx", {"x0": samples}).values()
    for found in report["types"]:
        kind = found["type"]
        assert [layer["precision"] for layer in found["layers"]] == ["fp16", kind, kind]
        assert (found["layers"][0]["layer"], found["layers"][0]["kept_for"]) == (
            "fragile",
            "accuracy",
        )
        assert found["error"] < 0.1 < found["error_all_8_bit"]
        assert "over the limit of 0.1" in scales["layers"]["fragile"][kind]["keep_fp16"]
        got = run(convd, tmp_path, "--scales", "m.scales.json", "--simulate", kind)
        assert np.sqrt(np.mean((got - exact) ** 2)) < 0.1 * exact.std()
        error = np.sqrt(np.mean((got - exact)[HELD_OUT] ** 2)) / exact[HELD_OUT].std()
        assert (found["layers_in_8_bits"], found["error"]) == (2, pytest.approx(error, 0.02))


@pytest.mark.parametrize("index", [4, 5], ids=["fitted", "held out"])
def test_a_wild_sample_is_named_and_changes_nothing(
    convd: Convd, calibrated: Calibrated, tmp_path: Path, index: int
) -> None:
    samples, model = calibrated.tensors["x0"], calibrated.folder / "m.onnx"
    save_samples(tmp_path / "samples", np.insert(samples, index, 100 * samples[0], axis=0))
    done = convd.run("calibrate", model, "samples", "--json", "--error-limit", 1, cwd=tmp_path)
    assert f"index {index} of samples/all.npy is wild" in done.stderr
    assert "leaving out the wild samples, 1 of 41" in done.stderr
    assert json.loads(done.stdout) == calibrated.report | {"left_out_samples": 1}
    keep_none_in_fp16(json.loads((tmp_path / "m.scales.json").read_text()), tmp_path / "bare.json")
    assert json.loads((tmp_path / "bare.json").read_text()) == calibrated.scales


def test_several_loud_samples_are_part_of_the_data(
    convd: Convd, calibrated: Calibrated, tmp_path: Path
) -> None:
    samples = calibrated.tensors["x0"].copy()
    samples[2:5] *= 10
    save_samples(tmp_path / "samples", samples)
    done = convd.run("calibrate", calibrated.folder / "m.onnx", "samples", "--json", cwd=tmp_path)
    assert "keeping the wild samples, as 3 of 40" in done.stderr
    assert json.loads(done.stdout)["left_out_samples"] == 0
    seen = json.loads((tmp_path / "m.scales.json").read_text())["inputs"]["x0"]
    assert seen["most"] == pytest.approx(samples.max(), 1e-4)


@pytest.mark.parametrize(
    ("size", "warning"),
    [(0, "input x0 is the same in every sample"), (1e5, "fp16 overflows past 65504"), (1, None)],
)
def test_samples_that_mislead_give_a_warning(
    convd: Convd, tmp_path: Path, size: float, warning: str | None
) -> None:
    g = Sketch()
    y = g.conv(g.conv(g.input("N", WIDE, 3, 3), WIDE, WIDE, pads=[1] * 4), WIDE, WIDE)
    save_samples(tmp_path / "samples", size * np.abs(g.normal(32, WIDE, 3, 3)))
    log = convd.run("calibrate", g.save(tmp_path / "m.onnx", y), "samples", cwd=tmp_path).stderr
    assert warning in log if warning else "warning" not in log


def test_layers_that_would_not_gain_stay_in_fp16(convd: Convd, tmp_path: Path) -> None:
    """The 1x1s are the same, but only one has a neighbour that pays for the conversion."""
    g = Sketch()
    x = g.conv(g.input("N", 3, 4, 4), 3, WIDE, pads=[1] * 4, name="stem")
    x = g.Relu(g.conv(x, WIDE, WIDE, 1, name="joined"))
    x = g.conv(x, WIDE, WIDE, pads=[1] * 4, name="heavy")
    for name in ("before", "after"):
        x = g.conv(x, WIDE, WIDE, group=WIDE, pads=[1] * 4)
        x = g.conv(x, WIDE, WIDE, 1, name="alone") if name == "before" else x
    save_samples(tmp_path / "samples", g.normal(8, 3, 4, 4))
    report, scales = calibrate(convd, g.save(tmp_path / "m.onnx", x), tmp_path, "--error-limit", 9)
    for found in report["types"]:
        kept = {layer["layer"]: layer["kept_for"] for layer in found["layers"]}
        assert kept == {"stem": "speed", "joined": "", "heavy": "", "alone": "speed"}
        assert "too few channels" in scales["layers"]["stem"][found["type"]]["keep_fp16"]
        assert "pay for converting" in scales["layers"]["alone"][found["type"]]["keep_fp16"]


@pytest.mark.parametrize("harmless", [True, False])
def test_a_projection_is_tied_only_where_that_is_harmless(
    convd: Convd, tmp_path: Path, harmless: bool
) -> None:
    """A huge weight on a channel of zeros coarsens the projection, at no cost to itself."""
    g = Sketch()
    x = g.input("N", WIDE, 3, 3)
    inner = g.conv(x, WIDE, WIDE, pads=[1] * 4, name="first")
    weights = np.zeros((WIDE, WIDE, 1, 1), np.float32)
    weights[:, 0] = 0.1 if harmless else 30
    y = g.Add(g.conv(inner, WIDE, WIDE, pads=[1] * 4, name="sum"), g.Conv(x, weights, name="side"))
    save_samples(
        tmp_path / "samples", g.normal(8, WIDE, 3, 3) * (np.arange(WIDE) > 0)[:, None, None]
    )
    report, scales = calibrate(convd, g.save(tmp_path / "m.onnx", y), tmp_path)
    assert report["types"][0]["layers_in_8_bits"] == 3 and report["types"][0]["error"] < 0.03
    entries = {name: entry["int8"] for name, entry in (scales["inputs"] | scales["layers"]).items()}
    own, side = (
        entries[source]["scale"] * np.array(entries[name]["weight_scales"])
        for name, source in [("sum", "first"), ("side", "x0")]
    )
    assert np.allclose(own, side, rtol=1e-6, atol=0) == harmless


def test_the_limit_holds_with_the_noise_of_a_tie(convd: Convd, tmp_path: Path) -> None:
    """Large weights make the first layer noisy, so that the tie is slight beside it, and stays."""
    g = Sketch()
    x = g.input("N", WIDE, 3, 3)
    weights = g.normal(WIDE, WIDE, 3, 3, scale=0.03)
    weights[:, 0] = 3
    inner = g.conv(g.Conv(x, weights, pads=[1] * 4), WIDE, WIDE, pads=[1] * 4)
    model = g.save(tmp_path / "m.onnx", g.Add(inner, g.conv(x, WIDE, WIDE, 1)))
    save_samples(
        tmp_path / "samples", g.normal(8, WIDE, 3, 3) * (np.arange(WIDE) > 0)[:, None, None]
    )
    limit = (1 - 2e-5) * calibrate(convd, model, tmp_path, "--error-limit", 1)[0]["types"][0][
        "error"
    ]
    report, _ = calibrate(convd, model, tmp_path, "--error-limit", limit, "--output", "tight.json")
    for found in report["types"]:
        assert found["error"] <= limit
        if not any(layer["kept_for"] == "accuracy" for layer in found["layers"]):
            assert found["error"] == found["error_all_8_bit"]


def test_other_slopes_are_other_weights(convd: Convd, tmp_path: Path) -> None:
    for name, slope in ("m", 0.1), ("other", 0.8):
        g = Sketch()
        slopes = np.float32([slope, 0.2]).reshape(2, 1, 1)
        g.save(tmp_path / f"{name}.onnx", g.PRelu(g.conv(g.input("N", 2, 3, 3), 2, 2), slopes))
    save_samples(tmp_path / "samples", g.normal(4, 2, 3, 3))
    calibrate(convd, tmp_path / "m.onnx", tmp_path)
    command = ["tune", "other.onnx", "--scales", "m.scales.json", "--simulate", "int8"]
    assert "it is for other weights" in convd.run(*command, cwd=tmp_path, status=1).stderr


@pytest.mark.parametrize("kind", ["int8", "fp8"])
def test_bias_shifts_take_back_the_mean_error(convd: Convd, tmp_path: Path, kind: str) -> None:
    g = Sketch()
    y = g.conv(g.input("N", 16, 5, 5), 16, 8, pads=[1, 0, 2, 1], strides=[1, 2])
    samples = g.normal(16, 1, 1, scale=10) + g.normal(40, 16, 5, 5, scale=0.02)
    save_samples(tmp_path / "samples", samples)
    _, scales = calibrate(convd, g.save(tmp_path / "m.onnx", y), tmp_path, "--error-limit", 9)
    keep_none_in_fp16(scales, tmp_path / "m.scales.json")
    scales["layers"]["conv0"][kind]["bias_shifts"] = [0] * 8
    (tmp_path / "none.json").write_text(json.dumps(scales))
    exact = run(convd, tmp_path)
    with_shifts, without = (
        np.abs((run(convd, tmp_path, "--scales", file, "--simulate", kind) - exact).mean((0, 2, 3)))
        for file in ("m.scales.json", "none.json")
    )
    assert with_shifts.max() < without.max() / 10


def test_the_scales_suit_the_converted_model_but_no_other(
    convd: Convd, calibrated: Calibrated, tmp_path: Path
) -> None:
    options = ["--scales", calibrated.folder / "m.scales.json", "--simulate", "int8"]
    convd.run("convert", calibrated.folder / "m.onnx", tmp_path / "m.json")
    files = [tmp_path / "m.json", calibrated.folder / "samples" / "all.npy"]
    done = convd.run("run", *files, "--top", 0, "--output", tmp_path, *QUICK, *options)
    assert "another --scale" not in done.stderr
    (output,) = tmp_path.glob("*.npy")
    assert_network_agrees({"y": np.load(output)}, {"y": run(convd, calibrated.folder, *options)})
    for more, warns in ([], False), (["--mean", 0], False), (["--scale", 0.5], True):
        log = convd.run("tune", calibrated.folder / "m.onnx", *QUICK, *options, *more).stderr
        assert ("another --scale, --mean or --std" in log) == warns
    assert "it is for other weights" in convd.run("tune", DIGITS, *options, status=1).stderr
    assert (
        "needs --precision int8 or fp8" in convd.run("tune", DIGITS, *options[:2], status=1).stderr
    )
    assert "needs --scales FILE" in convd.run("tune", DIGITS, *options[2:], status=1).stderr


def test_pictures_and_the_table(convd: Convd, tmp_path: Path) -> None:
    (tmp_path / "samples").mkdir()
    for index, suffix in enumerate(["png", "JPG", "jpeg", "png"]):
        Image.new("L", (9 + index, 8), 4 * index).save(tmp_path / "samples" / f"{index}.{suffix}")
    (tmp_path / "c.json").write_text('{"precision": "bf16", "scales": "s.json", "simulate": "fp8"}')
    command = ["calibrate", DIGITS, "samples", "--output", "s.json", "--config", "c.json"]
    done = convd.run(*command, cwd=tmp_path)
    assert "4 samples are few" in done.stderr
    assert "Most sensitive to fp8:" in done.stdout and "conv3" in done.stdout
    written = (tmp_path / "s.json").read_text()
    assert json.loads(written)["inputs"]["image"]["most"] == 12 / 16
    assert "File exists; remove it, or" in convd.run(*command, cwd=tmp_path, status=1).stderr
    assert (tmp_path / "s.json").read_text() == written


def test_several_inputs_of_a_fixed_batch(convd: Convd, tmp_path: Path) -> None:
    g = Sketch()
    y = g.Add(g.conv(g.input(2, 3, 4, 4), 3, 4, size=1), g.input(2, 4, 4, 4))
    model = g.save(tmp_path / "m.onnx", g.Sub(y, g.ReduceMin(y, [0])))  # so a sample is two rows

    def refusal() -> str:
        return convd.run("calibrate", model, "samples", cwd=tmp_path, status=1).stderr

    save_samples(tmp_path / "samples" / "x0", g.normal(9, 3, 4, 4))
    assert "needs a folder of its name" in refusal() and "samples/x1" in refusal()
    save_samples(tmp_path / "samples" / "x1", np.full((6, 4, 4, 4), 5))
    assert "x1 has 3 samples, but x0 has 4" in refusal()
    np.save(tmp_path / "samples" / "x1" / "more.npy", np.full((2, 4, 4, 4), -7, np.float32))
    report, scales = calibrate(convd, model, tmp_path)
    assert (report["calibration_samples"], report["held_out_samples"]) == (3, 1)
    assert (scales["inputs"]["x1"]["least"], scales["inputs"]["x1"]["most"]) == (-7, 5)


def test_inputs_pair_up_however_they_are_split_into_files(convd: Convd, tmp_path: Path) -> None:
    g = Sketch()
    y = g.conv(g.Sub(g.input("N", 2, 3, 3), g.input("N", 2, 3, 3), name="difference"), 2, 2)
    model, rows = g.save(tmp_path / "m.onnx", y), g.normal(30, 2, 3, 3)
    save_samples(tmp_path / "samples" / "x0", np.asfortranarray(rows))
    save_samples(tmp_path / "samples" / "x1", rows[:4])
    np.save(tmp_path / "samples" / "x1" / "more.npy", rows[4:].astype(">f8"))
    report, scales = calibrate(convd, model, tmp_path, "--samples", 8)
    assert (report["calibration_samples"], report["held_out_samples"]) == (6, 2)
    difference = scales["layers"]["difference"]
    assert difference["least"] == difference["most"] == 0

    np.save(tmp_path / "samples" / "x1" / "spare.npy", rows[0])
    command = ["calibrate", model, "samples", "--samples", 8, "--output", "s.json"]
    assert "x1 has 31 samples, but x0 has 30" in convd.run(*command, cwd=tmp_path, status=1).stderr


def test_options_that_cannot_work_are_named(convd: Convd, tmp_path: Path) -> None:
    command = ["calibrate", DIGITS, tmp_path]
    assert "--samples must be at least 2" in convd.run(*command, "--samples", 1, status=2).stderr
    log = convd.run(*command, "--output", tmp_path, status=1).stderr
    assert "is a folder; give --output the name" in log and "remove" not in log


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("one sample", "gives 1 sample of the shape [N, 2, 3, 3], and at least 2 are needed"),
        ("overflow", "is not finite even in fp32"),
        ("quantised", "already quantises"),
        ("depthwise", "it has no dense convolution"),
    ],
)
def test_refusals_leave_no_file(convd: Convd, tmp_path: Path, case: str, cause: str) -> None:
    g = Sketch()
    y = g.conv(g.input("N", 2, 3, 3), 2, 2, group=2 if case == "depthwise" else 1)
    y = g.Exp(g.Abs(g.Mul(y, 1e9))) if case == "overflow" else y
    y = g.QuantizeLinear(y, 0.1) if case == "quantised" else y
    save_samples(tmp_path / "samples", g.normal(1 if case == "one sample" else 4, 2, 3, 3))
    model = g.save(tmp_path / "m.onnx", y)
    assert cause in convd.run("calibrate", model, "samples", cwd=tmp_path, status=1).stderr
    assert not list(tmp_path.glob("*.json"))
