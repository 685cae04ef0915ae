"""Which outputs count as classes, and how their scores become probabilities."""

import json

import numpy as np
import pytest
from onnx_models import QUICKLY, Sketch
from pictures import npy, predict
from wire import decode

COUNT = 6


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def same(x):
    return x


def linear(g, x):
    return g.Gemm(x, g.normal(COUNT, COUNT), g.normal(COUNT))


def pair(g, x, scale, zero, **attributes):
    codes = g.QuantizeLinear(x, scale, zero, **attributes)
    return g.DequantizeLinear(codes, scale, zero, **attributes)


def rounded(g, x):
    return pair(g, x, 1 / 256, np.int8(-128))


def by_hand(g, x):
    powers = g.Exp(x)
    return g.Div(powers, g.ReduceSum(powers, [1]))


def pooled(g, x):
    return g.Flatten(g.GlobalAveragePool(x))


def places(g, x):
    return g.conv(g.Reshape(x, [-1, 1, 2, 3]), 1, COUNT, size=1)


def batch_norm(g, x):
    ones = np.ones(COUNT, np.float32)
    return g.BatchNormalization(x, g.normal(COUNT), g.normal(COUNT), g.normal(COUNT), ones)


# Each has its head, and what makes probabilities of its output; None if it is no classifier.
HEADS = {
    "linear": (linear, softmax),
    "matmul": (lambda g, x: g.Add(g.MatMul(x, g.normal(COUNT, COUNT)), g.normal(COUNT)), softmax),
    "temperature": (lambda g, x: g.Div(linear(g, x), 3.0), softmax),
    "two_heads": (lambda g, x: g.Div(g.Add(linear(g, x), linear(g, x)), 2.0), softmax),
    "quantised_linear": (lambda g, x: pair(g, linear(g, x), 0.1, np.uint8(120)), softmax),
    "log_softmax": (lambda g, x: g.LogSoftmax(x), softmax),
    "log_of_softmax": (lambda g, x: g.Log(g.Softmax(x)), softmax),
    "quantised_softmax": (lambda g, x: rounded(g, g.Softmax(x)), same),
    "coarse_softmax": (lambda g, x: pair(g, g.Softmax(x), 0.23, np.uint8(0)), same),
    "quantised_sigmoid": (lambda g, x: rounded(g, g.Sigmoid(x)), same),
    "reshaped": (
        lambda g, x: rounded(g, g.Reshape(rounded(g, g.Sigmoid(x)), [-1, 1, COUNT])),
        same,
    ),
    "by_channel": (
        lambda g, x: pair(g, g.Softmax(x), np.linspace(0.1, 0.2, COUNT), np.ones(COUNT, np.uint8)),
        same,
    ),
    "other_scale_back": (
        lambda g, x: g.DequantizeLinear(g.QuantizeLinear(g.Sigmoid(x), 1 / 255), 1 / 256),
        same,
    ),
    "no_background": (lambda g, x: g.Slice(g.Softmax(x), [1], [COUNT], [1]), same),
    "gathered": (lambda g, x: g.Gather(g.Softmax(x), [4, 0, 1], axis=1), same),
    "clipped": (lambda g, x: g.Clip(g.Sigmoid(x), 0.001, 0.999), same),
    "by_hand": (lambda g, x: rounded(g, by_hand(g, x)), same),
    "averaged": (lambda g, x: pooled(g, g.Sigmoid(places(g, x))), same),
    "joined": (lambda g, x: g.Concat(g.Sigmoid(x), g.Sigmoid(linear(g, x)), axis=1), same),
    "ensemble": (lambda g, x: g.Add(g.Softmax(x), g.Softmax(linear(g, x))), lambda y: y / 2),
    "percent": (lambda g, x: g.Mul(g.Softmax(x), 100.0), lambda y: y / 100),
    "pooled": (lambda g, x: pooled(g, places(g, x)), None),
    "hard_sigmoid": (lambda g, x: g.HardSigmoid(x), same),
    "spelt_sigmoid": (lambda g, x: g.Reciprocal(g.Add(g.Exp(g.Neg(x)), 1.0)), same),
    "odds": (lambda g, x: g.Div(y := g.Exp(x), g.Add(y, 1.0)), same),
    "norm_first": (lambda g, x: linear(g, batch_norm(g, linear(g, x))), softmax),
    "batch_norm": (lambda g, x: batch_norm(g, linear(g, x)), None),
    "map": (lambda g, x: g.Flatten(places(g, x)), None),
    "box": (lambda g, x: g.Mul(g.Sigmoid(x), 224.0), None),
    "quantised_box": (lambda g, x: pair(g, g.Mul(g.Sigmoid(x), 224.0), 0.9, np.uint8(0)), None),
    "relu": (lambda g, x: g.Relu(linear(g, x)), None),
    "quantised_relu": (lambda g, x: pair(g, linear(g, x), 0.1, np.uint8(0)), None),
    "tanh": (lambda g, x: g.Tanh(linear(g, x)), None),
    "unit_length": (lambda g, x: g.Div(y := linear(g, x), g.ReduceL2(y, [1])), None),
    "layer_norm": (lambda g, x: g.LayerNormalization(linear(g, x), g.normal(COUNT)), None),
    "residual": (lambda g, x: g.Add(linear(g, x), g.Tanh(x)), None),
}
X = np.float32([[0.3, -1, 2.5, 0.9, -0.2, 1.4]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    for name, (head, _) in HEADS.items():
        g = Sketch()
        g.save(folder / f"{name}.onnx", head(g, g.input("N", COUNT)))
    np.save(folder / "x.npy", X)
    return folder


@pytest.fixture(scope="module")
def server(convd, folder):
    with convd.serve(*folder.glob("*.onnx"), *QUICKLY, "--max-batch", 1) as running:
        yield running


@pytest.mark.parametrize("head", HEADS)
def test_only_classes_get_probabilities(server, head):
    (scores,) = decode(predict(server, head, npy(X), "?top=0")).values()
    reply, meaning = predict(server, head, npy(X)).json(), HEADS[head][1]
    assert ("predictions" in reply, "outputs" in reply) == (bool(meaning), not meaning)
    if not meaning:
        reply, meaning = (
            predict(server, head, npy(X), "?top=5").json(),
            same if "box" in head else softmax,
        )
    expected = np.sort(meaning(scores.ravel()))[::-1][:5]
    got = [guess["probability"] for guess in reply["predictions"][0]]
    assert got == pytest.approx(expected, rel=1e-3)


def test_run_names_classes_of_an_embedding_only_when_asked(convd, folder, tmp_path):
    def guesses(*flags):
        done = convd.run("run", "pooled.onnx", "x.npy", "--json", *flags, *QUICKLY, cwd=folder)
        return json.loads(done.stdout).get("predictions", [[]])[0]

    (tmp_path / "labels.txt").write_text("\n".join("abcdef"))
    assert guesses() == []
    assert len(guesses("--top", 5)) == 5
    assert len(guesses("--labels", tmp_path / "labels.txt")) == 5
