"""Small graphs against ONNX Runtime: operators that ONNX's own tests leave out, the patterns that
exporters write, and seeded random graphs."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import QUICKLY, Sketch, assert_network_agrees
from onnx_random import random_graph
from wire import infer

END = 2**63 - 1
GRAPHS = {}  # name: (function, opset, whether its batch stays open)
SEEDS = range(80)


def graph(opset=18, batched=True):
    def register(function):
        GRAPHS[function.__name__] = (function, opset, batched)
        return function

    return register


def size_of(g, x, axis):
    """As PyTorch writes x.size(axis)."""
    return g.Unsqueeze(g.Gather(g.Shape(x), axis), [0])


@graph()
def functions_of_one(g):
    x = g.input("N", 5, 3, 4)
    positive = g.Add(g.Abs(x), 0.1)
    of_any = [g.Exp, g.Neg, g.Floor, g.Ceil, g.Round, g.Sin, g.Cos, g.Selu]
    return [f(x) for f in of_any] + [f(positive) for f in (g.Sqrt, g.Log, g.Reciprocal)]


@graph()
def cumulative_sums(g):
    x = g.input("N", 3, 4, 5)
    places = g.CumSum(g.Expand([1.0], g.Shape(x)), 2)  # as in a positional encoding
    forms = [(1, 0, 0), (2, 1, 0), (-1, 0, 1), (3, 1, 1)]
    return [g.Add(x, places)] + [g.CumSum(x, a, exclusive=e, reverse=r) for a, e, r in forms]


@graph()
def standardised_weights(g):
    x, shape = g.input("N", 3, 5, 5), [4, 3, 3, 3]
    raw, gain, zeros = g.normal(1, 4, 27) + 1, g.normal(4), np.zeros(4)
    as_timm = g.BatchNormalization(raw, gain, zeros, zeros, zeros, training_mode=1, outputs=3)[0]
    forms = [as_timm, g.InstanceNormalization(raw, gain, zeros)]
    return [g.Conv(x, g.Reshape(weights, shape)) for weights in forms]


@graph()
def functions_of_several(g):
    x, y, z = g.input("N", 4, 3, 5), g.input("N", 4, 1, 1), g.input("N", 1, 3, 5)
    each = [f(x, y, z, g.normal(5)) for f in (g.Sum, g.Min, g.Max)]
    powers = [g.Pow(x, 2.0), g.Pow(x, 3.0), g.Pow(g.Abs(x), y), g.Pow(2.0, x)]
    return [
        *each,
        *powers,
        g.Mean(x, g.Neg(x), x),
        g.Sub(1.0, z),
        g.Div(g.normal(4, 1, 1), g.Exp(x)),
    ]


@graph()
def comparisons_choose(g):
    x, y = g.input("N", 4, 6), g.input("N", 1, 6)
    truths = [
        f(g.Round(x), g.Round(y))
        for f in (g.Less, g.Greater, g.Equal, g.LessOrEqual, g.GreaterOrEqual)
    ]
    truths += [g.Not(truths[0]), g.And(truths[3], truths[4]), g.Or(truths[0], truths[1])]
    not_a_number = g.Where(g.Greater(x, 0.0), g.Sqrt(x), y)
    return [not_a_number, *(g.Where(truth, x, 7.0) for truth in truths)]


@graph()
def casts_truncate(g):
    whole = g.Cast(g.Mul(g.input("N", 9), 10.0), to=TensorProto.INT64)
    results = [whole, g.Div(whole, 3), g.Cast(whole, to=TensorProto.BOOL)]
    return [g.Cast(x, to=TensorProto.FLOAT) for x in results]


@graph()
def reductions(g):
    x = g.input("N", 6, 5, 7)
    folds = [
        g.ReduceMax,
        g.ReduceMin,
        g.ReduceSum,
        g.ReduceL1,
        g.ReduceL2,
        g.ReduceProd,
        g.ReduceSumSquare,
        g.ReduceMean,
    ]
    return [f(x, axes, keepdims=len(axes) % 2) for f in folds for axes in ([1], [2, 3], [-1, 1])]


@graph()
def arg_extremes_with_ties(g):
    x = g.Round(g.input("N", 6, 5, 7))
    return [
        f(x, axis=axis, keepdims=last, select_last_index=last)
        for f in (g.ArgMax, g.ArgMin)
        for axis in (1, 3)
        for last in (0, 1)
    ]


@graph()
def log_softmax(g):
    x = g.Mul(g.input("N", 6, 5, 7), 40.0)
    return [g.LogSoftmax(x, axis=axis) for axis in (1, 2, -1)]


@graph()
def elements_gathered_by_computed_indices(g):
    x, y = g.input("N", 6, 5, 7), g.input("N", 6, 5, 7)
    return [g.GatherElements(y, g.ArgMax(x, axis=axis), axis=axis) for axis in (1, 2, -1)]


@graph()
def gathers(g):
    x = g.input("N", 6, 5, 7)
    picks = [(1, [2, 1, 0]), (1, [4, 0, 5, 5]), (2, -1), (3, [[0, 3], [-2, 1]]), (2, [3, 3, 3])]
    return [g.Gather(x, indices, axis=axis) for axis, indices in picks]


@graph(opset=19)
def pads_crops_and_tiles(g):
    x = g.input("N", 3, 5, 7)
    pads = [g.Pad(x, [0, 0, 2, 1, 0, 0, 1, 3], mode=mode) for mode in ("reflect", "edge", "wrap")]
    crop = g.Pad(x, [0, 1, -1, 2, 0, 0, 2, -3], 1.5)
    return [*pads, crop, g.Tile(x, [1, 2, 1, 3]), g.Expand(g.ReduceMax(x, [2]), [1, 1, 4, 1])]


@graph()
def space_and_depth(g):
    x = g.input("N", 8, 6, 4)
    return [
        g.SpaceToDepth(x, blocksize=2),
        *(g.DepthToSpace(x, blocksize=2, mode=m) for m in ("DCR", "CRD")),
    ]


@graph()
def transposed_convolutions(g):
    x, line, volume = g.input("N", 4, 5, 6), g.input("N", 4, 7), g.input("N", 4, 3, 4, 3)
    uneven = {
        "strides": [3, 2],
        "dilations": [2, 1],
        "pads": [1, 0, 2, 1],
        "output_padding": [2, 1],
    }
    return [
        g.ConvTranspose(x, g.normal(4, 3, 2, 2), g.normal(3), strides=[2, 2]),
        g.ConvTranspose(
            x, g.normal(4, 3, 4, 4), g.normal(6), strides=[2, 2], pads=[1] * 4, group=2
        ),
        g.ConvTranspose(x, g.normal(4, 1, 3, 2), g.normal(4), group=4, **uneven),
        g.ConvTranspose(
            x, g.normal(4, 2, 1, 1), g.normal(2), strides=[3, 3], output_padding=[2, 0]
        ),
        g.ConvTranspose(x, g.normal(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
        g.ConvTranspose(x, g.normal(4, 2, 3, 3), strides=[2, 2], output_shape=[10, 12]),
        g.ConvTranspose(line, g.normal(4, 5, 5), g.normal(5), strides=[3], pads=[2, 1]),
        g.ConvTranspose(volume, g.normal(4, 1, 3, 2, 3), g.normal(2), strides=[2, 2, 1], group=2),
    ]


@graph()
def windows_in_one_and_three_dimensions(g):
    line, volume = g.input("N", 4, 11), g.input("N", 4, 5, 6, 7)
    window = {"strides": [2, 1, 2], "pads": [1, 0, 1, 0, 1, 1]}
    return [
        g.Conv(line, g.normal(6, 2, 3), g.normal(6), group=2, dilations=[2], pads=[3, 1]),
        g.Conv(
            volume, g.normal(6, 2, 3, 2, 3), g.normal(6), group=2, dilations=[1, 2, 1], **window
        ),
        g.MaxPool(volume, kernel_shape=[2, 3, 2], ceil_mode=1, **window),
        g.AveragePool(volume, kernel_shape=[2, 3, 2], **window),
        g.GlobalAveragePool(volume),
        g.GlobalMaxPool(line),
    ]


@graph()
def padding_before_convolutions(g):
    x, pads = g.input("N", 3, 7, 8), [0, 0, 0, 1, 0, 0, 1, 2]
    padded = [g.Pad(x, pads), g.Pad(x, pads, 1.0), g.Pad(x, pads, mode="edge")]
    padded += [g.Pad(x, [0, 0, 1, -1, 0, 0, -1, 1]), g.Pad(x, [0, 0, 5, 0, 0, 0, 0, 0])]
    outputs = [g.conv(y, 3, 4, strides=[2, 2], pads=[1, 0, 0, 0]) for y in padded]
    return [*outputs, g.conv(g.Pad(x, [0, 1, 1, 0, 0, 0, 0, 0]), 4, 4), padded[0]]


def spelled_activations(g, x):
    erf = g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)
    relu6 = g.Clip(g.Add(x, 3.0), 0.0, 6.0)
    return [
        ("silu", g.Mul(g.Sigmoid(x), x)),
        ("silu", g.Mul(x, g.Sigmoid(g.Mul(x, 1.702)))),
        ("gelu", g.Mul(g.Mul(x, erf), 0.5)),
        ("gelu", g.Mul(g.Mul(0.5, x), erf)),
        ("gelu", g.Mul(x, g.Mul(0.5, erf))),
        ("hard_swish", g.Div(g.Mul(x, relu6), 6.0)),
        ("hard_swish", g.Mul(x, g.Mul(relu6, 1 / 6))),
        ("hard_swish", g.Mul(x, g.HardSigmoid(x, alpha=1 / 6, beta=0.5))),
        ("hard_sigmoid", g.Div(relu6, 6.0)),
        ("mish", g.Mul(x, g.Tanh(g.Softplus(x)))),
    ]


@graph()
def activations_spelled_out(g):
    return [
        y
        for _, y in spelled_activations(g, g.Mul(g.input("N", 8, 5, 5), g.normal(8, 1, 1, scale=3)))
    ]


@graph()
def near_misses_of_activations(g):
    x, other = g.input("N", 8, 5, 5), g.input("N", 8, 5, 5)
    return [
        g.Mul(g.Sigmoid(x), other),
        g.Mul(x, g.Sigmoid(g.Add(x, 1.0))),
        g.Mul(g.Add(x, 1.0), g.Sigmoid(x)),
        g.Mul(x, g.Mul(x, g.Sigmoid(x))),
        g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 1.4)), 1.0)), 0.5),
        g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 4.0)), 6.0),
        g.Div(g.Add(g.Mul(x, g.Clip(x, 0.0, 6.0)), 1.0), 6.0),
        g.Mul(x, g.Tanh(g.Softplus(g.Mul(x, 2.0)))),
        g.Mul(x, g.Softplus(x)),
        g.Mul(x, g.Relu(x)),
    ]


@graph()
def channel_shuffle(g):
    x = g.conv(g.input("N", 3, 6, 5), 3, 12, pads=[1] * 4)
    n, h, w = (size_of(g, x, axis) for axis in (0, 2, 3))
    half = g.Div(size_of(g, x, 1), 2)
    groups = g.Transpose(g.Reshape(x, g.Concat(n, [2], half, h, w, axis=0)), perm=[0, 2, 1, 3, 4])
    x = g.Reshape(groups, g.Concat(n, [-1], h, w, axis=0))
    return [
        g.Concat(g.Slice(x, half, [END], [1]), g.conv(g.Slice(x, [0], half, [1]), 6, 5, 1), axis=1)
    ]


@graph()
def convnext_block(g):
    x = g.conv(g.input("N", 3, 8, 6), 3, 8, 2, strides=[2, 2])
    y = g.Transpose(g.conv(x, 8, 8, group=8, pads=[1] * 4), perm=[0, 2, 3, 1])
    y = g.Add(
        g.normal(16), g.MatMul(g.LayerNormalization(y, g.normal(8), g.normal(8)), g.normal(8, 16))
    )
    y = g.Transpose(g.MatMul(g.Relu(y), g.normal(16, 8)), perm=[0, 3, 1, 2])
    return [g.Add(g.Mul(g.normal(8, 1, 1), y), x)]


@graph()
def attention_with_a_class_token(g):
    x = g.Transpose(g.Reshape(g.input("N", 8, 3, 4), [0, 8, -1]), perm=[0, 2, 1])
    shape = g.Concat(size_of(g, x, 0), [-1], [-1], axis=0)
    ones = g.Cast(g.Add(g.ConstantOfShape(g.Shape(shape)), 1.0), to=TensorProto.INT64)
    token = g.Expand(g.normal(1, 1, 8), g.Where(g.Equal(shape, -1), ones, shape))
    heads = g.Reshape(
        g.MatMul(g.Concat(token, x, axis=1), g.normal(8, 24, scale=0.3)), [0, 13, 6, 4]
    )
    q, k, v = g.Split(g.Transpose(heads, perm=[0, 2, 1, 3]), axis=1, num_outputs=3, outputs=3)
    return [g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v)]


@graph()
def detector_head_with_a_computed_grid(g):
    x = g.conv(g.input("N", 3, 4, 6), 3, 10, 1)
    h, w = (g.Cast(g.Gather(g.Shape(x), axis), to=TensorProto.FLOAT) for axis in (2, 3))
    sizes = g.Shape(x, start=2)
    columns, lines = g.Range(0.0, w, 1.0), g.Unsqueeze(g.Range(0.0, h, 1.0), [1])
    grid = g.Concat(*(g.Reshape(g.Expand(a, sizes), [1, 1, -1]) for a in (columns, lines)), axis=1)
    flat = g.Reshape(x, g.Concat(size_of(g, x, 0), [10], [-1], axis=0))
    box, scores = g.Split(flat, [8, 2], axis=1, outputs=2)
    bins = g.Softmax(g.Transpose(g.Reshape(box, [0, 2, 4, -1]), perm=[0, 2, 1, 3]), axis=1)
    centres = g.Add(g.Reshape(g.conv(bins, 4, 1, 1), [0, 2, -1]), g.Add(grid, 0.5))
    return [g.Concat(centres, g.Sigmoid(scores), axis=1)]


@graph()
def resize_to_another_tensor(g):
    x, like = g.input("N", 4, 3, 5), g.input("N", 1, 7, 9)
    sizes = g.Concat(g.Shape(x, end=2), g.Shape(like, start=2), axis=0)
    transforms = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    return [
        g.Resize(x, "", "", sizes, mode=mode, coordinate_transformation_mode=transform)
        for mode in ("nearest", "linear", "cubic")
        for transform in transforms
    ]


@graph(opset=10)
def old_resize(g):
    x = g.input("N", 2, 7, 9)
    return [
        g.Resize(x, [1, 1, *s], mode=m)
        for m in ("nearest", "linear")
        for s in ([2.0, 3], [0.6, 1.7])
    ]


@graph()
def many_parts_joined(g):
    x = g.input("N", 20, 3, 2)
    parts = g.Split(x, axis=1, num_outputs=20, outputs=20)
    return [g.Concat(*reversed(parts), axis=axis) for axis in (1, 3)]


@graph()
def pixels_declared_as_bytes(g):
    x = g.Cast(g.input("N", 6, 5, 3, dtype=np.uint8), to=TensorProto.FLOAT)
    return [g.conv(g.Transpose(g.Div(x, 255.0), perm=[0, 3, 1, 2]), 3, 4)]


@graph()
def weights_in_fp16_and_computed(g):
    halves = g.Cast(g.normal(3, 4, 3, 3).astype(np.float16), to=TensorProto.FLOAT)
    weights = g.Transpose(halves, perm=[1, 0, 2, 3])
    centred = g.Sub(weights, g.ReduceMean(weights, [1, 2, 3]))
    return [g.Conv(g.input("N", 3, 5, 5), g.Div(centred, g.ReduceL2(centred, [1, 2, 3])))]


@graph()
def remainders_of_sizes(g):
    x = g.input("N", 2, 7)
    extra = [g.Mod(g.Neg(size_of(g, x, 2)), 4), g.Neg(g.Mod(g.Neg(size_of(g, x, 2)), 5, fmod=1))]
    return [g.Pad(x, g.Concat([0, 0], extra[0], [0, 0], extra[1], axis=0))]


@graph()
def input_and_one_tensor_as_outputs(g):
    x = g.input("N", 3, 4, 5)
    y = g.Relu(x)
    return [g.Identity(x), y, g.Identity(y), g.ReduceMax(x, [1, 2, 3], keepdims=0)]


@graph(batched=False)
def mean_over_the_batch(g):
    x = g.input("N", 4, 3, rows=1)
    return [g.Sub(x, g.Mul(g.ReduceMean(x, [0]), 0.5))]


@graph(batched=False)
def softmax_over_the_batch(g):
    return [g.Softmax(g.input("N", 4, rows=1), axis=0)]


@graph(batched=False)
def rows_folded_together(g):
    return [g.Reshape(g.input("N", 4, 3, rows=1), [-1, 3])]


@graph(batched=False)
def batch_size_as_a_number(g):
    x = g.input("N", 4, rows=1)
    return [g.Div(x, g.Cast(size_of(g, x, 0), to=TensorProto.FLOAT))]


@graph(batched=False)
def rows_times_rows(g):
    x = g.input("N", 4, rows=1)
    return [g.MatMul(x, g.Transpose(x))]


@graph(batched=False)
def first_row_alone(g):
    return [g.Slice(g.input("N", 4, rows=1), [0], [1], [0])]


@pytest.fixture(scope="module")
def served(convd, tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("graphs"), {}
    for name, (function, opset, _) in GRAPHS.items():
        g = Sketch(opset)
        cases[name] = g.case(folder / f"{name}.onnx", *function(g))
    for seed in SEEDS:
        g = Sketch(seed=seed)
        cases[seed] = g.case(folder / f"seed{seed}.onnx", *random_graph(g))
    paths = [case.path for case in cases.values()]
    with convd.serve(*paths, *QUICKLY, "--precision", "fp32", "--max-batch", 4) as server:
        yield server, cases


def is_batched(server, name):
    return server.get(f"/v2/models/{name}/config").json()["max_batch_size"] > 0


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(served, name):
    server, cases = served
    batched = GRAPHS[name][2]
    assert is_batched(server, name) == batched
    assert (f"/{name}.onnx: " in server.log) == (not batched), "a fixed batch is warned of"
    got = infer(server, name, cases[name].inputs)
    for output, expected in cases[name].expected.items():
        assert (got[output].shape, got[output].dtype) == (expected.shape, expected.dtype), output
        np.testing.assert_allclose(got[output], expected, rtol=1e-4, atol=2e-5, err_msg=output)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(served, seed):
    server, cases = served
    assert_network_agrees(infer(server, f"seed{seed}", cases[seed].inputs), cases[seed].expected)


def test_a_converted_model_gives_the_same_bits(convd, served, tmp_path):
    server, cases = served
    cases = [cases[key] for key in [*GRAPHS, *SEEDS[:20]]]
    lists = [tmp_path / f"{case.path.stem}.json" for case in cases]
    for case, path in zip(cases, lists, strict=True):
        convd.run("convert", case.path, path)
    options = [*QUICKLY, "--precision", "fp32", "--max-batch", 4]
    with convd.serve(*lists, *options) as converted:
        for case in cases:
            name = case.path.stem
            assert converted.get(f"/v2/models/{name}").body == server.get(f"/v2/models/{name}").body
            got, expected = (infer(peer, name, case.inputs) for peer in (converted, server))
            np.testing.assert_equal(got, expected, err_msg=name)


def test_whole_numbers_keep_their_types(served):
    server, cases = served
    pixels = server.get("/v2/models/pixels_declared_as_bytes").json()["inputs"][0]
    assert (pixels["datatype"], pixels["shape"]) == ("UINT8", [-1, 6, 5, 3])
    name = "arg_extremes_with_ties"
    assert server.get(f"/v2/models/{name}").json()["outputs"][0]["datatype"] == "INT64"
    got = infer(server, name, cases[name].inputs, parameters={"binary_data_output": True})
    np.testing.assert_equal(got, cases[name].expected)


def test_a_spelled_out_activation_is_one_layer(convd, tmp_path):
    wanted = {}
    for index in range(len(spelled_activations(Sketch(), "x"))):
        g = Sketch()
        function, y = spelled_activations(g, g.conv(g.input(1, 3, 6, 6), 3, 8))[index]
        wanted[g.save(tmp_path / f"form{index}.onnx", y)] = function
    with convd.serve(*wanted, *QUICKLY) as server:
        metrics = server.metrics()
    for path, function in wanted.items():
        steps = metrics.series("convd_layer_algorithm_info", model=path.stem)
        layers = {layer for labels, _ in steps for layer in labels["shape"].split(" + ")}
        kinds = sorted(layer.split()[:2] for layer in layers)
        assert kinds == [["conv", "3x3"], ["map", function]], path.stem


def test_padding_batch_norm_sum_and_relu_join_their_convolution(convd, tmp_path):
    g = Sketch()
    x = g.input(1, 8, 6, 6)
    y = g.conv(g.Pad(x, [0, 0, 0, 1, 0, 0, 2, 1]), 8, 8)
    y = g.BatchNormalization(y, *(np.abs(g.normal(8)) for _ in range(4)))
    y = g.Relu(g.Add(g.Mul(y, g.normal(8, 1, 1)), x))
    with convd.serve(g.save(tmp_path / "m.onnx", y), *QUICKLY) as server:
        steps = server.metrics().series("convd_layer_algorithm_info")
    assert [labels["shape"] for labels, _ in steps] == ["conv 3x3 8x6x6>8x6x6 add relu"]


def test_every_kind_of_step_passes_its_race(convd, served, tmp_path, precision):
    _, cases = served
    names = [
        "attention_with_a_class_token",
        "convnext_block",
        "pads_crops_and_tiles",
        "log_softmax",
    ]
    options = ["--precision", precision, "--max-batch", 1, "--cache", tmp_path / "cold.db"]
    with convd.serve(*(cases[name].path for name in names), *options) as server:
        for name in names:
            inputs = {key: rows[:1] for key, rows in cases[name].inputs.items()}
            expected = {key: rows[:1] for key, rows in cases[name].expected.items()}
            assert_network_agrees(infer(server, name, inputs), expected, precision)
