"""3-D convolutions and pools against ONNX Runtime, and the layers that they become."""

import json

import numpy as np
import pytest
from onnx_models import QUICKLY, Sketch, assert_network_agrees
from wire import infer

VOLUMES = {}  # name: (function, opset, how often each operator is in the converted model)


def graph(**layers):
    def register(function):
        VOLUMES[function.__name__] = (function, 19, {"resample": 0} | layers)
        return function

    return register


def conv(g, x, channels, filters, size=(3, 3, 3), **attributes):
    depth = channels // attributes.get("group", 1)
    weights = g.normal(filters, depth, *size, scale=(depth * np.prod(size)) ** -0.5)
    attributes.setdefault("pads", [s // 2 for s in size] * 2)
    return g.Conv(x, weights, g.normal(filters), **attributes)


def norm(g, x, channels):
    variance = np.abs(g.normal(channels)) + 0.5
    return g.BatchNormalization(x, *(g.normal(channels) for _ in range(3)), variance)


@graph(conv3d=4, scale=0, map=0)
def video_block(g):
    x = conv(g, g.input("N", 3, 4, 12, 14), 3, 16, (3, 7, 7), strides=[1, 2, 2])
    x = g.Relu(norm(g, x, 16))
    y = g.Relu(norm(g, conv(g, x, 16, 24, strides=[2, 2, 2]), 24))
    shortcut = conv(g, x, 16, 24, (1, 1, 1), strides=[2, 2, 2])
    return [g.Relu(g.Add(norm(g, conv(g, y, 24, 24), 24), shortcut))]


@graph(conv3d=2, pool3d=1, conv=2)
def u_net(g):
    skip = g.LeakyRelu(conv(g, g.input("N", 1, 4, 8, 6), 1, 8))
    x = g.MaxPool(skip, kernel_shape=[2, 2, 2], strides=[2, 2, 2])
    x = g.ConvTranspose(x, g.normal(8, 8, 2, 2, 2, scale=0.3), g.normal(8), strides=[2, 2, 2])
    return [conv(g, conv(g, g.Concat(skip, x, axis=1), 16, 8), 8, 3, (1, 1, 1))]


@graph(conv3d=5)
def factored_and_grouped(g):
    x = conv(g, conv(g, g.input("N", 6, 5, 6, 7), 6, 12, (1, 3, 3)), 12, 12, (3, 1, 1))
    x = conv(g, conv(g, x, 12, 12, group=12), 12, 6, group=3)
    lopsided = {"strides": [2, 1, 3], "dilations": [2, 1, 2], "pads": [3, 0, 1, 0, 2, 2]}
    return [conv(g, x, 6, 5, (2, 3, 2), **lopsided)]


@graph(conv3d=1, pool3d=1)
def several_clips_in_a_row(g):
    x = g.Reshape(g.input("N", 2, 4, 3, 4, 5), [-1, 4, 3, 4, 5])
    x = g.AveragePool(conv(g, x, 4, 6), kernel_shape=[3, 2, 2], pads=[1, 0, 0, 1, 0, 0])
    return [g.Reshape(x, [-1, 2, 6, 3, 3, 4])]


@graph(pool3d=4)
def pools(g):
    x = g.input("N", 5, 6, 7, 8)
    window = {"kernel_shape": [3, 2, 3], "strides": [2, 3, 2], "pads": [1, 0, 2, 0, 1, 1]}
    return [
        g.MaxPool(x, dilations=[2, 1, 1], **window),
        g.MaxPool(x, kernel_shape=[3, 2, 3], strides=[2, 2, 2], ceil_mode=1),
        g.AveragePool(x, **window),
        g.AveragePool(x, count_include_pad=1, **window),
    ]


@graph(conv3d=1)
def overlapping_transposed(g):
    weights = g.normal(4, 8, 3, 4, 3, scale=0.2)
    x = g.input("N", 4, 3, 4, 5)
    return [g.ConvTranspose(x, weights, strides=[2, 2, 1], pads=[1, 1, 0, 0, 1, 1])]


@pytest.fixture(scope="module")
def cases(convd, tmp_path_factory):
    """Each has its layer list beside it."""
    folder, made = tmp_path_factory.mktemp("volumes"), {}
    for name, (function, opset, _) in VOLUMES.items():
        g = Sketch(opset)
        path = folder / f"{name}.onnx"
        made[name] = g.case(path, *function(g))
        convd.run("convert", path, path.with_suffix(".json"))
    return made


@pytest.mark.parametrize("suffix", [".onnx", ".json"])
def test_results(convd, cases, precision, suffix):
    paths = [case.path.with_suffix(suffix) for case in cases.values()]
    with convd.serve(*paths, *QUICKLY, "--precision", precision, "--max-batch", 4) as server:
        for name, case in cases.items():
            assert server.get(f"/v2/models/{name}/config").json()["max_batch_size"] == 4, name
            assert_network_agrees(infer(server, name, case.inputs), case.expected, precision)


@pytest.mark.parametrize("name", VOLUMES)
def test_layers(cases, name):
    layers = json.loads(cases[name].path.with_suffix(".json").read_text())["layers"]
    operators, wanted = [layer["op"] for layer in layers], VOLUMES[name][2]
    assert {op: operators.count(op) for op in wanted} == wanted


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"depth": 5}, "are not volumes of depth 5 and height 7"),
        ({"depth_kernel": 9}, "a kernel of 9 with dilation 2 does not fit"),
        ({"pad_front": 7}, "with no pixel in it"),
        ({"depth_stride": 1 << 20}, "stride is 1048576"),
    ],
    ids=str,
)
def test_a_window_that_leaves_its_volume_is_refused(convd, cases, mistake, cause):
    path = cases["pools"].path.with_suffix(".json")
    listed = json.loads(path.read_text())
    next(layer for layer in listed["layers"] if layer["op"] == "pool3d").update(mistake)
    path.with_name("wrong.json").write_text(json.dumps(listed))
    assert cause in convd.run("explain", path.with_name("wrong.json"), status=1).stderr
