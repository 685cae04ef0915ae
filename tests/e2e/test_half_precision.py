"""What fp16 and bf16 cannot hold stays in fp32, and nothing else does."""

import json

import numpy as np
import pytest
from fake_gpu import FakeGpu
from onnx import TensorProto
from onnx_models import Sketch

HALVES = {"fp16": 2.0**-11, "bf16": 2.0**-8}  # the largest relative error of one rounding
OPTIONS = ["--tuning", "heuristic", "--max-batch", 2]


@pytest.fixture(scope="module")
def halves(convd, tmp_path_factory):
    """convd on a device with half precision: the GPU under test, or exact_gpu.c in its place."""
    if convd.device != "cpu":
        return convd
    module = convd.binary.parent / "libexact_gpu.so"
    if not module.is_file():
        pytest.skip(f"skipped: {module} is not built")
    return FakeGpu(convd.binary, module, tmp_path_factory.mktemp("exact") / "gpu").convd


def fed(g, values):
    """An input with these values, rounded so that both half types hold them."""
    name = g.input("N", *values.shape[1:], rows=len(values))
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    g.feeds[name] = (bits & 0xFFFF0000).view(np.float32)
    return name


def features(g, values):
    """These values as a convolution's result, which is always in half precision."""
    channels = values.shape[1]
    identity = np.eye(channels, dtype=np.float32)
    x = fed(g, values)
    return g.MatMul(x, identity) if values.ndim == 2 else g.Conv(x, identity[..., None, None])


def run(convd, g, output, folder, half):
    """What convd gives, and what ONNX Runtime does."""
    case = g.case(folder / "m.onnx", output)
    files = []
    for name, values in g.feeds.items():
        np.save(folder / f"{name}.npy", values)
        files.append(f"{name}={folder / name}.npy")
    options = ["--top", 0, "--output", folder / "out", "--precision", half, *OPTIONS]
    convd.run("run", case.path, *files, *options)
    (path,) = (folder / "out").iterdir()
    return np.load(path), case.expected[output]


def explain(convd, path, precision, *options):
    options = ["--precision", precision, "--batches", 1, *OPTIONS, *options]
    return convd.run("explain", path, *options).stdout


def reasons(convd, path, precision, *options):
    (plan,) = json.loads(explain(convd, path, precision, "--json", *options))
    return {e["layer"]: e["reason"] for step in plan["layers"] for e in step["kept_in_fp32"]}


def unit_length(g):
    x = features(g, np.full((2, 64), 48.0))
    return g.Div(x, g.Sqrt(g.ReduceSum(g.Mul(x, x, name="squares"), [1], name="sum")))


def unit_length_of_nothing(g):
    x = features(g, np.stack([np.zeros(64), g.normal(64)]))
    return g.Div(x, g.Expand(g.Clip(g.ReduceL2(x, [1]), 1e-12), g.Shape(x)))


def layer_norm(g):
    x = features(g, g.normal(2, 64, scale=400))
    centred = g.Sub(x, g.ReduceMean(x, [1]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [1]), 1e-6)))


def rms_norm_of_small_numbers(g):
    x = features(g, g.normal(2, 64, scale=1e-3))
    return g.Mul(x, g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [1]), 1e-8))))


def variance_by_moments(g):
    x = features(g, 100 + g.normal(2, 8, 6, 6, scale=4))
    mean = g.GlobalAveragePool(x)
    return g.Sqrt(g.Sub(g.GlobalAveragePool(g.Mul(x, x)), g.Mul(mean, mean)))


def global_response_norm(g):
    x = features(g, g.normal(2, 8, 8, 8, scale=300))
    norms = g.Sqrt(g.ReduceSumSquare(x, [2, 3]))
    return g.Mul(x, g.Div(norms, g.Add(g.ReduceMean(norms, [1]), 1e-6)))


def cosine_similarity(g):
    x = features(g, 300 + g.normal(2, 64, scale=100))
    y = g.Slice(x, [63], [-99], [1], [-1])
    lengths = g.Mul(g.ReduceL2(x, [1]), g.ReduceL2(y, [1]))
    return g.Div(g.ReduceSum(g.Mul(x, y), [1]), g.Max(lengths, 1e-8))


def cosines_by_a_matrix_product(g):
    x = g.Reshape(features(g, 100 + g.normal(2, 64, scale=50)), [0, 4, 16])
    lengths = g.ReduceL2(x, [2])
    across = g.Transpose(lengths, perm=[0, 2, 1])
    return g.Div(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), g.Mul(lengths, across))


def generalised_mean(g):
    x = g.Clip(features(g, g.normal(2, 8, 4, 4, scale=100)), 1e-6)
    return g.Pow(g.GlobalAveragePool(g.Pow(x, 3.0)), 1 / 3)


def spelt_out_softmax(g):
    powers = g.Exp(features(g, 20 + g.normal(2, 16)))
    return g.Div(powers, g.ReduceSum(powers, [1]))


def log_of_a_sum_of_exponentials(g):
    return g.Log(g.ReduceSum(g.Exp(features(g, 20 + g.normal(2, 16))), [1]))


def large_constant(g):
    return g.Div(g.Mul(g.Relu(features(g, g.normal(2, 16))), 1e6), 3e6)


def large_weights(g):
    x = g.Relu(g.MatMul(fed(g, g.normal(2, 16)), g.normal(16, 16, scale=1e6)))
    return g.MatMul(x, g.normal(16, 8, scale=1e-7))


def wholly_masked_softmax(g):
    x = features(g, -np.abs(g.normal(2, 16)))
    hidden = g.Cast(g.Less(x, 0.0), to=TensorProto.FLOAT)
    return g.Softmax(g.Add(x, g.Mul(hidden, -1e30)))


def attention_with_a_blind_query(g, make_mask):
    """ONNX Runtime's softmax over the lowest floats is even, and over infinities it is NaN."""
    x = features(g, g.normal(2, 4, 6, 8) / 2)
    scores = g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2]))
    hidden = g.normal(2, 1, 6, 6) > 0.5
    hidden[:, :, 2] = True
    return g.MatMul(g.Softmax(g.Add(scores, make_mask(hidden))), x)


def mask_that_is_computed(g):
    return attention_with_a_blind_query(
        g, lambda hidden: g.Where(g.Greater(fed(g, hidden), 0.5), np.finfo(np.float32).min, 0.0)
    )


def mask_that_is_sent(g):
    return attention_with_a_blind_query(g, lambda hidden: fed(g, hidden * -1e30))


def linear_attention_parts(g):
    x = features(g, np.abs(g.normal(2, 3, 300, 8, scale=20)))
    q, k, v = g.Split(x, [1, 1, 1], axis=1, outputs=3)
    return q, g.Transpose(k, perm=[0, 1, 3, 2]), v


def linear_attention_with_a_column_of_ones(g):
    q, k, v = linear_attention_parts(g)
    sums = g.MatMul(q, g.MatMul(k, g.Pad(v, [0] * 7 + [1], np.float32(1))))
    values, total = g.Split(sums, [8, 1], axis=3, outputs=2)
    return g.conv(g.Div(values, g.Add(total, 1e-3)), 1, 8)


def linear_attention_with_summed_keys(g):
    q, k, v = linear_attention_parts(g)
    total = g.Add(g.MatMul(q, g.ReduceSum(k, [3])), 1e-6)
    return g.conv(g.Mul(g.MatMul(q, g.MatMul(k, v)), g.Reciprocal(total)), 1, 8)


def sine_of_positions(g):
    positions = g.Abs(features(g, g.normal(2, 8, scale=1000)))
    return g.Sin(g.Add(g.Mul(g.Neg(g.Relu(positions)), 0.7311), 0.4))


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize(
    "build",
    [
        unit_length,
        unit_length_of_nothing,
        layer_norm,
        rms_norm_of_small_numbers,
        variance_by_moments,
        global_response_norm,
        cosine_similarity,
        cosines_by_a_matrix_product,
        generalised_mean,
        spelt_out_softmax,
        log_of_a_sum_of_exponentials,
        large_constant,
        large_weights,
        wholly_masked_softmax,
        mask_that_is_computed,
        mask_that_is_sent,
        linear_attention_with_a_column_of_ones,
        linear_attention_with_summed_keys,
        sine_of_positions,
    ],
)
def test_a_result_is_within_a_few_roundings(halves, tmp_path, build, half):
    g = Sketch()
    got, expected = run(halves, g, build(g), tmp_path, half)
    assert np.abs(got - expected).max() <= 3 * HALVES[half] * np.abs(expected).max()


def area_of_a_mask(g):
    mask = g.Greater(fed(g, g.normal(2, 1, 300, 300)), -1.0)
    return g.ReduceSum(g.Cast(mask, to=TensorProto.FLOAT), [2, 3])


def best_class_as_a_float(g):
    scores = g.normal(2, 6625)
    scores[0, 6623] = scores[1, 4099] = 9
    return g.Add(g.Cast(g.ArgMax(fed(g, scores), axis=1), to=TensorProto.FLOAT), 0.5)


def index_from_a_float(g):
    return g.Cast(g.Add(g.Mul(fed(g, g.normal(2, 40)), 4096.0), 7.0), to=TensorProto.INT64)


def running_area(g):
    mask = g.Greater(features(g, g.normal(2, 1, 2, 5000)), -1.0)
    return g.CumSum(g.Cast(mask, to=TensorProto.FLOAT), 3)


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize(
    "build", [running_area, area_of_a_mask, best_class_as_a_float, index_from_a_float]
)
def test_counts_and_indices_are_exact(halves, tmp_path, build, half):
    g = Sketch()
    np.testing.assert_array_equal(*run(halves, g, build(g), tmp_path, half))


def sampled_by_a_grid(g, x):
    places = g.Add(g.Mul(features(g, g.normal(2, 2, 1, 50)), 0.01), 0.9)
    return g.GridSample(x, g.Transpose(places, perm=[0, 2, 3, 1]))


def sampled_by_offsets(g, x):
    offsets = features(g, g.normal(2, 2, 3, 3000) / 3)
    return g.DeformConv(x, np.eye(2).reshape(2, 2, 1, 1), offsets)


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("build", [sampled_by_a_grid, sampled_by_offsets])
def test_a_wide_map_is_sampled_at_the_right_places(halves, tmp_path, build, half):
    g = Sketch(20)
    got, expected = run(halves, g, build(g, features(g, g.normal(2, 2, 3, 3000))), tmp_path, half)
    np.testing.assert_allclose(got, expected, rtol=4 * HALVES[half], atol=4 * HALVES[half])


SIDE, STRIDE = 20, 64.0
CELLS = np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE))).reshape(1, 2, -1).astype(np.float32)


def head(g):
    return g.Reshape(features(g, np.abs(g.normal(2, 6, SIDE, SIDE))), [0, 6, -1])


def yolov8_boxes(g):
    near, far, scores = g.Split(head(g), [2, 2, 2], axis=1, outputs=3)
    first, last = g.Sub(CELLS + 0.5, near), g.Add(CELLS + 0.5, far)
    boxes = g.Concat(g.Div(g.Add(first, last), 2.0), g.Sub(last, first), axis=1)
    strides = np.full((1, SIDE * SIDE), STRIDE, np.float32)
    return g.Concat(g.Mul(boxes, strides), g.Sigmoid(scores), axis=1)


def yolox_boxes(g):
    centre, size, scores = g.Split(head(g), [2, 2, 2], axis=1, outputs=3)
    parts = g.Mul(g.Add(centre, CELLS), STRIDE), g.Mul(g.Exp(size), STRIDE), g.Sigmoid(scores)
    return g.Transpose(g.Concat(*parts, axis=1), perm=[0, 2, 1])


def boxes_in_a_photograph(g):
    boxes = g.Sigmoid(g.Reshape(head(g), [0, -1, 4]))
    sizes = g.input("N", 1, 4, rows=2)
    g.feeds[sizes] = np.tile(np.float32([4033, 3025]), (2, 1, 2))
    return g.Mul(boxes, sizes)


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("build", [yolov8_boxes, yolox_boxes, boxes_in_a_photograph])
def test_boxes_lose_nothing_in_their_decoding(halves, tmp_path, build, half):
    g = Sketch()
    got, expected = run(halves, g, build(g), tmp_path, half)
    assert expected.max() > 1000 and np.abs(got - expected).max() < 0.01


def test_explain_says_which_steps_and_why(halves, tmp_path):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", unit_length(g))
    kept = reasons(halves, path, "fp16")
    assert len(kept) == 2 and kept["sum"] == "it holds squares, or their sums"
    assert "in fp32    sum: it holds squares" in explain(halves, path, "fp16")
    assert reasons(halves, path, "fp32") == {}


def test_ordinary_feature_maps_stay_in_half_precision(halves, tmp_path):
    g = Sketch()
    x = g.conv(g.input("N", 3, 8, 8), 3, 16)
    x = g.Add(g.Mul(x, g.Sigmoid(x)), g.normal(1, 16, 6, 6))  # SiLU, and a position embedding
    x = g.Mul(x, g.Sigmoid(g.conv(g.GlobalAveragePool(x), 16, 16, 1)))
    x = g.conv(g.Pow(g.Relu(x), 2.0), 16, 16, 1)
    x = g.Mul(g.Mul(x, 0.5), g.Add(g.Erf(g.Div(x, 2.0**0.5)), 1.0))
    x = g.conv(g.Mul(*g.Split(x, [8, 8], axis=1, outputs=2)), 8, 16, 1)
    x = g.Add(g.Mul(g.Tanh(x), g.normal(16, 1, 1)), g.normal(16, 1, 1))
    path = g.save(tmp_path / "m.onnx", x, g.Softmax(g.Flatten(g.GlobalAveragePool(x))))
    assert reasons(halves, path, "fp16") == {}


@pytest.mark.parametrize("kind", ["int8", "fp8"])
def test_a_quantised_network_keeps_its_head_in_fp32(hopper, tmp_path, kind):
    g = Sketch()
    x = g.Relu(g.conv(g.input("N", 64, 4, 4, rows=8), 64, 64, pads=[1] * 4, name="first"))
    x = g.Flatten(g.Mul(g.conv(x, 64, 64, pads=[1] * 4, name="second"), 100.0))
    best = g.Cast(g.ArgMax(x, axis=1), to=TensorProto.FLOAT)
    unit = g.Div(x, g.Sqrt(g.ReduceSum(g.Mul(x, x), [1], name="sum")))
    case = g.case(tmp_path / "m.onnx", g.Add(unit, g.Mul(best, 0.0)))
    (tmp_path / "samples").mkdir()
    samples, scales = tmp_path / "samples" / "x.npy", tmp_path / "s.json"
    np.save(samples, g.feeds["x0"])
    hopper.run("calibrate", case.path, samples.parent, "--output", scales, "--error-limit", 9)
    fitted = json.loads(scales.read_text())
    for layer in fitted["layers"].values():
        layer[kind].pop("keep_fp16", None)
    scales.write_text(json.dumps(fitted))
    assert "sum" in reasons(hopper, case.path, kind, "--scales", scales)
    options = ["--precision", kind, "--scales", scales, "--output", tmp_path / "out", *OPTIONS]
    hopper.run("run", case.path, samples, "--top", 0, *options)
    (got,), (expected,) = map(np.load, (tmp_path / "out").iterdir()), case.expected.values()
    assert np.sum(got * expected, axis=1).min() > 0.99
