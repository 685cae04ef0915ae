"""Empty tensors, scalars and new sizes in each form of gRPC message, also as a model's first."""

import gzip
import itertools

import numpy as np
import pytest
from grpc_wire import Peer, fields, framed, request
from harness import GRPC
from onnx_models import QUICKLY, Sketch, reference
from test_grpc import GZIP, typed


def raw(peer, inputs, outputs):
    return peer.call(request("m", inputs, outputs=outputs))


def outputs_last(peer, inputs, outputs):
    return peer.call(request("m", inputs) + fields(outputs=outputs))


def compressed(peer, inputs, outputs):
    message = framed(gzip.compress(request("m", inputs, outputs=outputs)), 1)
    return peer.wait(peer.send(peer.open(headers=GZIP), message))


def as_contents(peer, inputs, outputs):
    described = typed(inputs, **dict.fromkeys(inputs, "fp32"))
    return peer.call(fields(model_name="m", inputs=described, outputs=outputs))


@pytest.mark.parametrize("send", [raw, outputs_last, compressed, as_contents])
def test_the_inputs_may_come_in_any_order_and_bring_any_size(convd, tmp_path, send):
    g = Sketch()
    empty, line, scale = g.input(1, 0), g.input(1, "T"), g.input()
    names = [g.Mul(g.Concat(empty, line, axis=1), scale), g.Relu(empty), g.Neg(scale)]
    model = g.save(tmp_path / "m.onnx", *names)
    options = [*QUICKLY, *GRPC, "--precision", "fp32", "--load-on-demand"]
    with convd.serve(model, *options) as server, Peer(server) as peer:
        for turn, order in enumerate(itertools.permutations([empty, line, scale])):
            values = g.feeds | {line: np.arange(1 + turn // 2, dtype=np.float32)[None]}
            inputs = {name: values[name] for name in order}
            got = send(peer, inputs, [{"name": name} for name in names[::-1]]).outputs()
            assert list(got) == names[::-1]
            for name, wanted in reference(model, inputs).items():
                np.testing.assert_array_equal(got[name], wanted, strict=True)
