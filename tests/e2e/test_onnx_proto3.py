"""A proto3 writer leaves out every zero and empty string. The model must mean what it meant."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import Message
from onnx import AttributeProto, helper
from onnx_models import QUICKLY, Sketch, reference
from wire import infer


def leave_out_defaults(message):
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                leave_out_defaults(child)
        elif not field.containing_oneof and value in (0, "", b""):
            message.ClearField(field.name)


def with_empty_list(g, output, name):
    g.nodes[-1].attribute.append(helper.make_attribute(name, [], attr_type=AttributeProto.INTS))
    return output


def old_operators(g, x):
    return [
        g.Clip(x, min=0.0, max=0.5),
        g.Clip(x, max=0.0),
        g.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.0),
        with_empty_list(g, g.ReduceMean(x), "axes"),
        with_empty_list(g, g.Squeeze(x), "axes"),
        g.MaxPool(x, kernel_shape=[2, 2], auto_pad=""),
    ]


def new_operators(g, x):
    """None of these zeros is its attribute's default."""
    matrix = g.Flatten(x, axis=0)
    return [
        g.LeakyRelu(x, alpha=0.0),
        g.Elu(x, alpha=0.0),
        g.HardSigmoid(x, beta=0.0),
        g.Softmax(x, axis=0),
        g.ReduceSum(x, [1], keepdims=0),
        g.ArgMax(x, axis=1, keepdims=0),
        g.Concat(x, x, axis=0),
        g.Gemm(matrix, g.normal(40, 3), g.normal(3), beta=0.0),
        g.LayerNormalization(x, g.normal(1, 2, 4, 5), axis=0, epsilon=0.0),
        g.Resize(x, "", [1.0, 1, 2, 2], mode="cubic", cubic_coeff_a=0.0),
        g.Mul(x, g.Constant(value_float=0.0)),
        g.Gather(x, g.Constant(value_int=0), axis=1),
        g.Reshape(x, g.Concat(g.Shape(x, end=0), [40], axis=0)),
    ]


@pytest.mark.parametrize(("opset", "operators"), [(9, old_operators), (18, new_operators)])
def test_a_zero_that_is_left_out_is_still_a_zero(convd, tmp_path, opset, operators):
    g = Sketch(opset)
    model = g.model(*operators(g, g.input(1, 2, 4, 5)))
    whole = model.SerializeToString()
    leave_out_defaults(model)
    assert model.ByteSize() < len(whole)
    onnx.save(model, tmp_path / "m.onnx")
    with convd.serve(tmp_path / "m.onnx", *QUICKLY, "--precision", "fp32") as server:
        got = infer(server, "m", g.feeds)
    for name, wanted in reference(whole, g.feeds).items():
        assert got[name].shape == wanted.shape, name
        np.testing.assert_allclose(got[name], wanted, rtol=1e-4, atol=1e-5, err_msg=name)
