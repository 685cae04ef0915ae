"""The sizes that are found for open axes. They are tuned ahead, and `convert` offers them in
options that work when they are pasted into a shell."""

import json
import shlex

import pytest
from onnx import TensorProto, helper
from onnx_models import QUICKLY, Sketch


def open_input(g, *shape, name=None):
    name = name or f"x{len(g.ports)}"
    g.ports.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape or None))
    return name


def picture(g, channels=3, name=None):
    return open_input(g, "N", channels, "H", "W", name=name)


def plain(g):
    return g.conv(picture(g), 3, 4)


def grey(g):
    return g.conv(picture(g, "C"), 1, 4)


def many_channels(g):
    return g.conv(picture(g, "C"), 13, 4)


def channels_last(g):
    return g.conv(g.Transpose(open_input(g, "N", "H", "W", "C"), perm=[0, 3, 1, 2]), 3, 4)


def channels_last_and_many(g):
    return g.conv(g.Transpose(open_input(g, "N", "H", "W", 6), perm=[0, 3, 1, 2]), 6, 4)


def flattened(g):
    return g.Gemm(g.Flatten(g.conv(picture(g), 3, 2)), g.normal(2 * 35 * 35, 4))


def flattened_with_one_side_fixed(g):
    return g.Gemm(g.Flatten(open_input(g, "N", 1, 5, "W")), g.normal(5 * 77, 4))


def halved_six_times(g):
    x = picture(g)
    small = g.MaxPool(x, kernel_shape=[64, 64], strides=[64, 64])
    return g.Add(x, g.Resize(small, "", [1.0, 1, 64, 64]))


def features(g):
    return g.MatMul(open_input(g, "N", "F"), g.normal(1500, 4))


def no_declared_axes(g):
    return g.Gemm(open_input(g), g.normal(10, 4))


def inputs_of_two_sizes(g):
    small = g.MaxPool(picture(g), kernel_shape=[2, 2], strides=[2, 2])
    return g.Concat(small, picture(g, 1), axis=1)


def one_input_fixed(g):
    return g.Add(open_input(g, "N", 3, 30, 50), picture(g))


def awkward_names(g):
    names = ["my image", 'it\'s "$HOME" \\', "a=b;c*", "-x:0", "größe,(1)"]
    return g.Sum(*(picture(g, name=name) for name in names))


def many_inputs(g):
    return g.Sum(*(open_input(g, "N", "F", name=f"input_number_{i}") for i in range(30)))


OFFERS = {
    plain: ["x0=3x224x224"],
    grey: ["x0=1x224x224"],
    many_channels: ["x0=13x224x224"],
    channels_last: ["x0=224x224x3"],
    channels_last_and_many: ["x0=224x224x6"],
    flattened: ["x0=3x37x37"],
    flattened_with_one_side_fixed: ["x0=1x5x77"],
    halved_six_times: ["x0=3x256x256"],
    features: ["x0=1500"],
    no_declared_axes: ["x0=10"],
    inputs_of_two_sizes: None,
    one_input_fixed: ["x1=3x30x50"],
    awkward_names: None,
    many_inputs: None,
}


@pytest.mark.parametrize("graph", OFFERS, ids=lambda graph: graph.__name__)
def test_the_offer_works(convd, tmp_path, graph):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", graph(g))
    error = convd.run("convert", path, tmp_path / "m.json", status=1).stderr
    options = shlex.split(error.split("as in:")[1].splitlines()[0])
    assert OFFERS[graph] in (None, options[1::2])
    listed, usual = (
        json.loads(convd.run("explain", path, *given, *QUICKLY[:2], "--json").stdout)[0]
        for given in (options, [])
    )
    assert usual["plan_hash"] == listed["plan_hash"]
    assert "max_input_shape" in usual
    assert "max_input_shape" not in listed


def test_sizes_that_do_not_work_are_not_offered(convd, tmp_path):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", g.Reshape(picture(g), [0, 3, 10007]))
    error = convd.run("explain", path, status=1).stderr
    assert "no common ones fit" in error
    assert error.endswith("--input-shape x0=3x?x?\n")
    convd.run("explain", path, "--input-shape", "3x1x10007", *QUICKLY[:2])
