"""Integers are exact, and have the model's types, in every precision."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import QUICKLY, Sketch
from onnx_random_integers import random_integer_graph
from wire import infer

SEEDS = range(60)


def assert_exact(got, expected):
    assert got.keys() == expected.keys()
    for name, wanted in expected.items():
        np.testing.assert_array_equal(got[name], wanted, err_msg=name, strict=True)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("integers"), []
    for seed in SEEDS:
        g = Sketch(seed=seed)
        made.append(g.case(folder / f"seed{seed}.onnx", *random_integer_graph(g)))
    return made


@pytest.fixture(scope="module", params=["fp32", "bf16"])
def server(request, cases):
    convd = request.getfixturevalue("convd" if request.param == "fp32" else "hopper")
    options = [*QUICKLY, "--precision", request.param, "--max-batch", 4]
    with convd.serve(*(case.path for case in cases), *options) as running:
        yield running


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(server, cases, seed):
    case = cases[seed]
    assert_exact(infer(server, case.path.stem, case.inputs, as_json=["x0"]), case.expected)


def test_converted_random_graphs(convd, cases, tmp_path):
    lists = [tmp_path / f"{case.path.stem}.json" for case in cases[:20]]
    for case, path in zip(cases, lists, strict=False):
        convd.run("convert", case.path, path)
    with convd.serve(*lists, *QUICKLY, "--precision", "fp32", "--max-batch", 4) as server:
        for case in cases[:20]:
            assert_exact(infer(server, case.path.stem, case.inputs), case.expected)


@pytest.mark.parametrize("half", ["fp16", "bf16"])
def test_indices_and_counts_are_exact_in_half_precision(hopper, half, tmp_path):
    g = Sketch()
    scores, mask = g.input("N", 6625), g.input("N", 1, 300, 300)
    g.feeds[scores][range(3), [6623, 2049, 257]] = 9
    g.feeds[mask] = np.sign(g.feeds[mask] + 2)
    inside = g.Greater(mask, 0.0)
    kinds = [TensorProto.INT32, TensorProto.INT64]
    areas = [g.ReduceSum(g.Cast(inside, to=kind), [1, 2, 3], keepdims=0) for kind in kinds]
    case = g.case(tmp_path / "m.onnx", g.ArgMax(scores, axis=1), *areas)
    assert case.expected[areas[0]].min() > 65504
    with hopper.serve(case.path, *QUICKLY, "--precision", half, "--max-batch", 4) as server:
        assert_exact(infer(server, "m", case.inputs), case.expected)
