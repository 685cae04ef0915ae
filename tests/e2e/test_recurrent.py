"""LSTM, GRU and RNN, against ONNX Runtime."""

import json

import numpy as np
import pytest
from onnx_models import QUICKLY, Sketch, assert_network_agrees, reference
from wire import infer

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, FEATURES, HIDDEN, ROWS = 6, 5, 11, 3


def weights(g, kind, directions, hidden=HIDDEN):
    rows = GATES[kind] * hidden
    shapes = (rows, FEATURES), (rows, hidden), (2 * rows,)
    return [g.normal(directions, *shape, scale=hidden**-0.5) for shape in shapes]


def first_state(g, x, how, directions):
    """[N, directions, hidden]"""
    if how == "computed":
        state = g.MatMul(g.ReduceMean(x, [1], keepdims=0), g.normal(FEATURES, directions * HIDDEN))
        return g.Reshape(state, [0, directions, HIDDEN])
    values = g.normal(1, directions, HIDDEN, scale=float(how == "learnt"))
    return g.Expand(values, g.Concat(g.Shape(x, end=1), [directions, HIDDEN], axis=0))


def layer(g, x, kind, first=None, lengths="", peepholes=False, layout=0, **attributes):
    """Takes x and gives all outputs with the batch first, whatever the node's layout."""
    directions = 1 + (attributes.get("direction") == "bidirectional")
    count = 1 + (kind == "LSTM")

    def swap(array, order=(1, 0, 2)):
        return array if layout else g.Transpose(array, perm=order)

    states = [swap(first_state(g, x, first, directions)) if first else "" for _ in range(count)]
    extra = [g.normal(directions, 3 * HIDDEN)] if peepholes else []
    operands = [swap(x), *weights(g, kind, directions), lengths, *states, *extra]
    y, *last = getattr(g, kind)(
        *operands, outputs=1 + count, hidden_size=HIDDEN, layout=layout, **attributes
    )
    return [swap(y, (2, 0, 1, 3)), *map(swap, last)]


def every_direction(g, x, kind, layout=0):
    starts = {"forward": None, "reverse": "learnt", "bidirectional": "computed"}
    outputs = layer(g, x, kind, "zeros", layout=layout)
    for direction, first in starts.items():
        outputs += layer(g, x, kind, first, direction=direction, layout=layout)
    return outputs


def ragged(g, x, kind):
    is_open = g.ports[0].type.tensor_type.shape.dim[0].dim_param
    lengths = g.input("N", dtype=np.int32) if is_open else None
    values = np.int32([4, 0, STEPS])
    if lengths:
        g.feeds[lengths] = values
    options = {"lengths": lengths or values, "direction": "bidirectional"}
    return layer(g, x, kind, **options) + layer(g, x, kind, "learnt", **options)


def unusual_cells(g, x, kind):
    variants = {
        "RNN": [
            {"activations": ["Relu"]},
            {"activations": ["Affine"], "activation_alpha": [0.5], "activation_beta": [0.1]},
            {"activations": ["ThresholdedRelu"], "activation_alpha": [0.0]},
        ],
        "GRU": [
            {"linear_before_reset": 1, "direction": "bidirectional"},
            {"linear_before_reset": 1, "clip": 0.7},
            {
                "activations": ["HardSigmoid", "Softsign", "Sigmoid", "ScaledTanh"],
                "activation_alpha": [0.3, 1.5],
                "activation_beta": [0.4, 0.6],
                "direction": "bidirectional",
            },
        ],
        "LSTM": [
            {"peepholes": True, "direction": "bidirectional"},
            {"input_forget": 1},
            {"activations": ["Sigmoid", "Elu", "LeakyRelu"], "activation_alpha": [0.8, 0.2]},
        ],
    }
    options = [{"clip": 0.5}, *variants[kind]]
    return [y for each in options for y in layer(g, x, kind, "computed", **each)]


def recurrences(g, kind):
    x = g.input("N", STEPS, FEATURES)
    return unusual_cells(g, x, kind) + ragged(g, x, kind)


def assert_served(convd, path, feeds, expected, precision):
    with convd.serve(path, "--precision", precision, "--max-batch", 4, *QUICKLY) as server:
        assert_network_agrees(infer(server, "m", feeds), expected, precision)


@pytest.mark.parametrize("batch", ["N", ROWS])
@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("build", [every_direction, ragged, unusual_cells])
def test_a_recurrence_agrees(convd, tmp_path, precision, build, kind, batch):
    g = Sketch()
    case = g.case(tmp_path / "m.onnx", *build(g, g.input(batch, STEPS, FEATURES), kind))
    assert_served(convd, case.path, case.inputs, case.expected, precision)


@pytest.mark.parametrize("kind", GATES)
def test_the_batch_may_come_first(convd, tmp_path, precision, kind):
    """ONNX Runtime refuses that layout, so it gets the same network in the other."""
    results = []
    for layout in (0, 1):
        g = Sketch()
        outputs = every_direction(g, g.input("N", STEPS, FEATURES), kind, layout)
        g.save(tmp_path / "m.onnx", *outputs)
        results = results or list(reference(tmp_path / "m.onnx", g.feeds).values())
    expected = dict(zip(outputs, results, strict=True))
    assert_served(convd, tmp_path / "m.onnx", g.feeds, expected, precision)


@pytest.mark.parametrize("kind", GATES)
def test_a_converted_recurrence_agrees(convd, tmp_path, kind):
    g = Sketch()
    case = g.case(tmp_path / "m.onnx", *recurrences(g, kind))
    convd.run("convert", case.path, tmp_path / "m.json")
    assert_served(convd, tmp_path / "m.json", case.inputs, case.expected, "fp32")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"steps": 4}, "its gates have shape"),
        ({"gates": 2}, "gates is 2"),
        ({"bidirectional": True}, "its gates have shape"),
        ({"linear_before_reset": True}, "do not suit"),
        ({"activations": [{"function": "add"}] * 3}, "add is no activation"),
        ({"activations": [{}]}, "a list of three"),
    ],
    ids=str,
)
def test_a_layer_list_cannot_misdescribe_a_recurrence(convd, tmp_path, change, complaint):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", *layer(g, g.input("N", STEPS, FEATURES), "LSTM"))
    convd.run("convert", path, tmp_path / "m.json")
    listed = json.loads((tmp_path / "m.json").read_text())
    next(entry for entry in listed["layers"] if entry["op"] == "recurrent").update(change)
    (tmp_path / "m.json").write_text(json.dumps(listed))
    assert complaint in convd.run("tune", tmp_path / "m.json", status=1).stderr


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [
        ({"hidden_size": HIDDEN + 1}, "hidden_size of 12"),
        ({"direction": "bidirectional"}, "its W has shape"),
        ({"activations": ["Sigmoid", "Swish"]}, '"Swish" is not supported'),
        ({"activations": ["Sigmoid"]}, "names 1 activations, and needs 2"),
        ({"clip": -1.0}, "clip is -1"),
    ],
    ids=str,
)
def test_a_faulty_node_is_refused_by_its_cause(convd, tmp_path, attributes, complaint):
    g = Sketch()
    y = g.GRU(g.input(STEPS, 2, FEATURES), *weights(g, "GRU", 1), **attributes)
    assert complaint in convd.run("tune", g.save(tmp_path / "m.onnx", y), status=1).stderr
