"""The smaller operators, ONNX Runtime's own, and the QOperator format, against ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx_models import QUICKLY, Sketch, assert_network_agrees, reference
from onnxruntime import quantization
from test_eight_bits import explain, reasons
from test_onnx_quantised import Feeder
from wire import infer

MS = {"domain": "com.microsoft"}
SMALL_GRAPHS = {}  # name: (function, opset, whether its batch stays open)


def graph(opset=21, batched=True):
    def register(function):
        SMALL_GRAPHS[function.__name__] = (function, opset, batched)
        return function

    return register


def with_specials(g):
    x = g.input("N", 3, 8)
    g.feeds[x][0, 0] = [np.nan, np.inf, -np.inf, 0.0, -0.0, 70000, 1e-8, 2049]
    return x


@graph()
def plain_functions(g):
    x = g.input("N", 5, 4)
    unit, large = g.Mul(g.Sin(x), 0.9), g.Add(g.Abs(x), 1.5)
    of_any = [f(x) for f in (g.Softsign, g.Sinh, g.Cosh, g.Asinh, g.Celu, g.Shrink, g.Hardmax)]
    of_any += [g.Celu(x, alpha=2.5), g.ThresholdedRelu(x, alpha=-0.5), g.Hardmax(x, axis=1)]
    of_any += [g.Shrink(x, lambd=0.3, bias=1.5), *g.Dropout(x, outputs=2)]
    return [*of_any, g.Acosh(large), *(f(unit) for f in (g.Tan, g.Asin, g.Acos, g.Atanh))]


@graph()
def special_numbers(g):
    x = with_specials(g)
    nan, low = g.IsNaN(x), g.Less(x, 1.0)
    tests = [g.IsInf(x, detect_negative=n, detect_positive=p) for n, p in [(1, 1), (0, 1), (1, 0)]]
    rounded = g.Cast(g.Cast(x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    picks = [g.Where(low, x, np.inf), g.Where(nan, 0.0, x), g.Shrink(x)]
    return [nan, *tests, g.Xor(low, tests[0]), g.Sub(rounded, x), *picks, g.Reciprocal(picks[-1])]


@graph(opset=23)
def norms(g):
    x = g.input("N", 4, 6, 7)
    windows = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    return [
        g.RMSNormalization(x, g.normal(6, 7), axis=2),
        g.LpNormalization(g.Relu(x), axis=1),
        g.LpNormalization(x, p=1),
        g.MeanVarianceNormalization(x, axes=[2, 3]),
        g.ReduceLogSum(g.Abs(x), [1], keepdims=0),
        g.ReduceLogSumExp(g.Mul(x, 200.0), [2, 3]),
        g.LpPool(x, p=3, **windows),
        g.LpPool(x, kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
    ]


@graph()
def placing(g):
    x, blocks = g.input("N", 2, 5, 6), g.input("N", 12, 9)
    return [
        g.CenterCropPad(x, [2, 9], axes=[2, -1]),
        g.Add(x, g.EyeLike(np.zeros((5, 6)), k=-1)),
        g.Col2Im(blocks, [5, 6], [2, 3], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1]),
        g.GlobalLpPool(x, p=3),
    ]


@graph(opset=8)
def retired_operators(g):
    x = g.input("N", 3, 5, 6)
    return [
        g.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, -3.0]),
        g.Affine(x, alpha=2.0, beta=-1.0),
        g.Crop(x, border=[1, 2, 3, 0]),
        g.Crop(x, border=[2, 1, 0, 0], scale=[2, 3]),
        g.Hardmax(x, axis=2),
    ]


@graph()
def resized_bytes(g):
    x = g.input("N", 2, 6, 8, dtype=np.uint8)
    signed = g.Cast(x, to=TensorProto.INT8)
    twice, half = [1.0, 1, 2, 2], [1.0, 1, 0.5, 0.5]
    return [
        g.Resize(x, "", twice, mode="linear"),
        g.Resize(signed, "", twice, mode="linear"),
        g.Resize(g.Cast(x, to=TensorProto.INT32), "", half, mode="linear"),
        g.Resize(x, "", half, mode="linear", antialias=1),
        g.Resize(x, "", [1.0, 1, 1.7, 0.7], mode="cubic", antialias=1),
        g.Resize(x, "", [1.0, 1, 1.5, 0.7]),
    ]


@graph()
def fused_operators(g):
    x, tokens, rows = g.input("N", 4, 5, 5), g.input("N", 6, 8), g.input("N", 8)
    weights, bias = g.normal(4, 4, 1, 1), g.normal(8)
    clip = {"activation": "Clip", "activation_params": [-0.5, 1.0]}
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.3}
    norm = g.SkipLayerNormalization(tokens, g.Sin(tokens), *g.normal(3, 8), outputs=4, **MS)
    return [
        g.FusedConv(x, weights, g.normal(4), x, activation="Relu", **MS),
        g.FusedConv(x, weights, **clip, **MS),
        g.FusedConv(x, weights, activation="HardSigmoid", activation_params=[0.3, 0.4], **MS),
        g.FusedGemm(rows, g.normal(3, 8), g.normal(3), transB=1, alpha=0.5, **leaky, **MS),
        g.FusedMatMul(tokens, tokens, transB=1, alpha=0.25, **MS),
        *(f(tokens, bias, **MS) for f in (g.BiasGelu, g.FastGelu)),
        *(f(tokens, **MS) for f in (g.Gelu, g.QuickGelu)),
        norm[0],
        norm[3],
    ]


@graph()
def integer_products(g):
    x = g.input("N", 4, 6, 5, dtype=np.uint8)
    filters = g.random.integers(0, 256, (6, 2, 3, 2), np.uint8)
    long, matrix = g.input("N", 900, dtype=np.uint8), g.random.integers(99, 256, (900, 3), np.uint8)
    windows = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    return [
        g.ConvInteger(x, filters, np.uint8(7), np.uint8(130), **windows),
        g.MatMulInteger(long, matrix, np.uint8(1), np.uint8([0, 3, 200])),
    ]


@graph(batched=False)
def dynamic_quantisation(g):
    x, matrix = g.input("N", 5, 8, rows=1), g.random.integers(0, 256, (8, 3), np.uint8)
    values, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    return [
        values,
        scale,
        zero,
        g.MatMulIntegerToFloat(values, matrix, scale, [0.1], zero, np.uint8([9]), **MS),
        g.DynamicQuantizeMatMul(x, matrix, [0.1, 0.2, 0.3], np.uint8([9, 0, 128]), **MS),
    ]


@pytest.fixture(scope="module")
def served(convd, tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("operators"), {}
    for name, (function, opset, _) in SMALL_GRAPHS.items():
        g = Sketch(opset)
        cases[name] = g.case(folder / f"{name}.onnx", *function(g))
        convd.run("convert", cases[name].path, folder / f"{name}_list.json")
    paths = [*folder.glob("*.onnx"), *folder.glob("*.json")]
    with convd.serve(*paths, *QUICKLY, "--precision", "fp32", "--max-batch", 4) as server:
        yield server, cases


@pytest.mark.parametrize("name", SMALL_GRAPHS)
def test_graph(served, name):
    server, cases = served
    config = server.get(f"/v2/models/{name}/config").json()
    assert (config["max_batch_size"] > 0) == SMALL_GRAPHS[name][2]
    got = infer(server, name, cases[name].inputs)
    for output, expected in cases[name].expected.items():
        assert (got[output].shape, got[output].dtype) == (expected.shape, expected.dtype), output
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got[output], expected, rtol=1e-4, atol=2e-5, err_msg=output)
        else:
            np.testing.assert_equal(got[output], expected, err_msg=output)
    np.testing.assert_equal(infer(server, f"{name}_list", cases[name].inputs), got)


def test_where_keeps_every_bit(convd, tmp_path):
    """ONNX Runtime is no guide here, since its own Where loses the sign of a zero."""
    g = Sketch()
    x = with_specials(g)
    outputs = [g.Where(truth, x, g.Neg(x)) for truth in (True, False)]
    with convd.serve(
        g.save(tmp_path / "m.onnx", *outputs), *QUICKLY, "--precision", "fp32"
    ) as server:
        got = infer(server, "m", g.feeds, parameters={"binary_data_output": True})
    for name, expected in zip(outputs, (g.feeds[x], -g.feeds[x]), strict=True):
        np.testing.assert_equal(got[name], expected)
        np.testing.assert_equal(np.signbit(got[name][0, 0, 3:5]), np.signbit(expected[0, 0, 3:5]))


def test_bitwise_operators_take_booleans(convd, tmp_path):
    g = Sketch()
    x, y = g.input(2, 9), g.input(2, 9)
    p, q = g.Less(x, 0.0), g.Less(y, 0.0)
    outputs = [*(f(p, q) for f in (g.BitwiseAnd, g.BitwiseOr, g.BitwiseXor)), g.BitwiseNot(p)]
    with convd.serve(g.save(tmp_path / "m.onnx", *outputs), *QUICKLY) as server:
        got = infer(server, "m", g.feeds)
    p, q = g.feeds[x] < 0, g.feeds[y] < 0
    np.testing.assert_equal([got[name] for name in outputs], [p & q, p | q, p ^ q, ~p])


def network(folder):
    """It has each operator that the QOperator format replaces."""
    g = Sketch(opset=21)
    x = g.Relu(g.conv(g.input("N", 3, 12, 12, rows=4), 3, 8, pads=[1] * 4))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = g.Relu(g.Add(g.conv(x, 8, 8, pads=[1] * 4, group=2), x))
    gated = g.Mul(x, g.Sigmoid(g.conv(x, 8, 8, size=1)))
    x = g.AveragePool(g.Concat(gated, g.LeakyRelu(x), axis=1), kernel_shape=[2, 2])
    x = g.Reshape(g.GlobalAveragePool(g.conv(x, 16, 16, size=1)), [-1, 16])
    x = g.Gemm(g.MatMul(x, g.normal(16, 12)), g.normal(10, 12, scale=0.1), g.normal(10), transB=1)
    model = g.model(x, g.Softmax(x))
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "float.onnx")
    return folder / "float.onnx", g.feeds


def assert_served_alike(convd, path, feeds):
    with convd.serve(path, *QUICKLY, "--precision", "fp32") as server:
        assert server.get(f"/v2/models/{path.stem}/config").json()["max_batch_size"] > 0
        assert_network_agrees(infer(server, path.stem, feeds), reference(path, feeds))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
def test_the_qoperator_format(convd, tmp_path, activations, per_channel):
    source, feeds = network(tmp_path)
    path = tmp_path / "m.onnx"
    quantization.quantize_static(
        source,
        path,
        Feeder(feeds),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType[activations],
        per_channel=per_channel,
        reduce_range=True,  # or ONNX Runtime's own sums saturate on some processors
    )
    assert_served_alike(convd, path, feeds)
    convd.run("convert", path, tmp_path / "m.json")
    layers = json.loads((tmp_path / "m.json").read_text())["layers"]
    functions = {layer.get("function") for layer in layers}
    assert not functions & {"round", "div", "sub"}, "no quantised values are spelled out"


def test_a_model_that_onnx_runtime_optimised(convd, tmp_path):
    source, feeds = network(tmp_path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "m.onnx")
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    assert "FusedConv" in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert_served_alike(convd, tmp_path / "m.onnx", feeds)


REFUSED = {
    "save it with ORT_ENABLE_EXTENDED": lambda g, x: g.ReorderInput(
        x, domain="com.microsoft.nchwc"
    ),
    'activation "Novel" is not': lambda g, x: g.FusedGemm(x, x, activation="Novel", **MS),
    "supported only on booleans": lambda g, x: g.BitwiseAnd(g.Cast(x, to=TensorProto.INT32), 1),
    "must be INT8 or UINT8": lambda g, x: g.QLinearSigmoid(x, 1.0, "", 1.0, **MS),
    "its p is 0": lambda g, x: g.LpNormalization(x, p=0),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal(convd, tmp_path, cause):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", REFUSED[cause](g, g.input(2, 2)))
    assert cause in convd.run("tune", path, status=1).stderr


def test_a_qoperator_model_runs_in_8_bits(hopper, tmp_path):
    g = Sketch(opset=21)
    x = g.Relu(g.conv(g.input("N", 32, 12, 12, rows=2), 32, 32, pads=[1] * 4))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = g.Relu(g.Add(g.conv(x, 32, 32, pads=[1] * 4), x))
    model = g.model(g.conv(x, 32, 32, size=1))
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        tmp_path / "m.onnx",
        Feeder(g.feeds),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"ActivationSymmetric": True},
    )
    plan = explain(hopper, tmp_path, "--precision", "int8")
    assert not reasons(plan), "no convolution stays in fp16"
    (pool,) = (step["shape"] for step in plan["layers"] if "max_pool" in step["shape"])
    assert "32x12x12:i8>32x6x6:i8" in pool
