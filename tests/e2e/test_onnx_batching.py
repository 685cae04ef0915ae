"""Which ONNX models share batches, and that no row's answer then depends on another row."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import QUICKLY, Sketch, assert_network_agrees, reference
from onnx_random import random_batch_graph, shape_operand
from wire import infer

BATCHES = ("N", 3, 1)  # what a file says of its first axis
SEEDS = range(60)
PATTERNS = {}  # name: (function, the batches at which its rows are proved independent)


def pattern(proved=BATCHES):
    def register(function):
        PATTERNS[function.__name__] = (function, proved)
        return function

    return register


def view(g, x, *sizes):
    """A negative size is that multiple of the batch."""
    return g.Reshape(x, shape_operand(g, sizes))


def dense(g, x, features, outputs):
    return g.Add(g.MatMul(x, g.normal(features, outputs, scale=0.3)), g.normal(outputs))


def roll(g, x, axis, shift):
    parts = g.Slice(x, [shift], [99], [axis]), g.Slice(x, [0], [shift], [axis])
    return g.Concat(*parts, axis=axis)


@pattern()
def heads_merged_with_the_batch(g):
    x = g.Transpose(g.input(g.rows, 5, 8), perm=[1, 0, 2])
    q, k, v = (g.Transpose(view(g, dense(g, x, 8, 8), 5, -2, 4), perm=[1, 0, 2]) for _ in range(3))
    y = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))), v)
    y = g.Gemm(view(g, g.Transpose(y, perm=[1, 0, 2]), -5, 8), g.normal(8, 8), g.normal(8))
    return g.Transpose(g.Add(view(g, y, 5, -1, 8), x), perm=[1, 0, 2])


@pattern()
def shifted_windows(g):
    x = dense(g, g.input(g.rows, 6, 6, 4), 4, 8)
    y = view(g, roll(g, roll(g, x, 1, 1), 2, 1), -1, 2, 3, 2, 3, 8)
    y = dense(g, g.Reshape(g.Transpose(y, perm=[0, 1, 3, 2, 4, 5]), [-1, 9, 8]), 8, 8)
    scores = g.Reshape(g.MatMul(y, g.Transpose(y, perm=[0, 2, 1])), [-1, 4, 9, 9])
    y = g.MatMul(g.Softmax(g.Reshape(g.Add(scores, g.normal(4, 9, 9)), [-1, 9, 9])), y)
    rows = g.Div(g.Cast(g.Shape(y, end=1), to=TensorProto.FLOAT), 4.0)
    y = g.Reshape(y, g.Concat(g.Cast(rows, to=TensorProto.INT64), [2, 2, 3, 3, -1], axis=0))
    return g.Add(x, view(g, g.Transpose(y, perm=[0, 1, 3, 2, 4, 5]), -1, 6, 6, 8))


@pattern()
def queries_that_attend_to_themselves(g):
    queries = g.Tile(g.normal(1, 4, 6), shape_operand(g, [-1, 1, 1]))
    scores = g.Softmax(g.MatMul(queries, g.Transpose(queries, perm=[0, 2, 1])))
    return g.Add(dense(g, g.MatMul(scores, queries), 6, 6), g.input(g.rows, 4, 6))


@pattern()
def frames(g):
    x = g.Reshape(g.input(g.rows, 3, 2, 7, 6), [-1, 2, 7, 6])
    x = g.Relu(g.conv(x, 2, 4, pads=[1] * 4))
    x = g.conv(x, 4, 4, strides=[2, 1], dilations=[2, 1], pads=[3, 0, 1, 1], group=2)
    x = g.ConvTranspose(g.conv(x, 4, 3, size=1), g.normal(3, 2, 3, 3), strides=[2, 2])
    x = g.Resize(g.MaxPool(x, kernel_shape=[3, 2]), "", "", shape_operand(g, [-3, 2, 4, 5]))
    return view(g, g.Add(x, g.GlobalAveragePool(x)), -1, 120)


def row_numbers(g):
    return g.Unsqueeze(g.Range(0, g.Squeeze(g.Shape("x0", end=1)), 1), [1])


@pattern()
def each_row_looks_itself_up(g):
    x = g.input(g.rows, 5)
    return g.Gather(g.Reshape(x, [-1]), g.Add(g.Mul(row_numbers(g), 5), [[4, 0, 2]]))


@pattern()
def each_row_looks_itself_up_by_pairs(g):
    x, rows, columns = g.input(g.rows, 5, 2), row_numbers(g), [[4, 0, 2]]
    shape = g.Shape(g.Max(rows, columns))
    pairs = (g.Unsqueeze(g.Expand(part, shape), [-1]) for part in (rows, columns))
    return g.GatherND(x, g.Concat(*pairs, axis=-1))


@pattern()
def each_row_looks_up_a_constant_mask(g):
    x, mask = g.input(g.rows, 3), g.Expand(g.normal(1, 5), shape_operand(g, [-1, 5]))
    return g.Mul(x, g.Gather(g.Reshape(mask, [-1]), g.Add(g.Mul(row_numbers(g), 5), [[4, 0, 2]])))


@pattern(proved=[1])
def each_row_looks_up_its_neighbour(g):
    x = g.input(g.rows, 5)
    return g.Gather(g.Reshape(x, [-1]), g.Add(g.Mul(row_numbers(g), 5), [[-1, 0, 2]]))


@pattern(proved=[1])
def rows_look_up_with_a_short_step(g):
    x = g.input(g.rows, 5)
    return g.Gather(g.Reshape(x, [-1]), g.Add(g.Mul(row_numbers(g), 4), [[0, 1]]))


@pattern(proved=[1])
def row_numbers_as_values(g):
    return g.Add(g.input(g.rows, 5), g.Cast(row_numbers(g), to=TensorProto.FLOAT))


@pattern(proved=[1])
def row_numbers_as_the_output(g):
    g.input(g.rows, 5)
    return row_numbers(g)


@pattern(proved=[1])
def rows_interleaved(g):
    return view(g, g.Transpose(g.input(g.rows, 4)), -1, 4)


@pattern(proved=[1])
def factors_in_different_places(g):
    x = g.input(g.rows, 4)
    return view(g, g.Add(g.Reshape(x, [-1]), g.Reshape(g.Transpose(x), [-1])), -1, 4)


@pattern(proved=["N", 1])
def a_constant_for_each_row(g):
    return g.Add(g.input(g.rows, 4), g.normal(1 if g.rows == "N" else g.rows, 4))


@pytest.fixture(scope="module")
def served(convd, tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("batching"), {}
    for rows in BATCHES:
        for name, (function, _) in PATTERNS.items():
            g = Sketch()
            g.rows = rows
            cases[name, rows] = g.case(folder / f"{name}_{rows}.onnx", function(g))
        for seed in SEEDS if rows != 1 else SEEDS[:10]:
            g = Sketch(seed=seed)
            cases[seed, rows] = g.case(folder / f"{seed}_{rows}.onnx", random_batch_graph(g, rows))
    paths = [case.path for case in cases.values()]
    with convd.serve(*paths, *QUICKLY, "--precision", "fp32", "--max-batch", 4) as server:
        yield server, cases


def is_batched(server, case):
    """The log has a line for each model that is ready."""
    line = next(line for line in server.log.splitlines() if f"model {case.path.stem}: fp" in line)
    return "max batch 4," in line


def check_every_batch(server, case, rows):
    """An open file is compared at each batch size. A smaller request to a fixed file must get what
    those rows get in a full batch."""
    x, batched = case.inputs["x0"], is_batched(server, case)
    for count in range(1, len(x) + 1) if batched else [1 if rows == "N" else rows]:
        part = {"x0": x[-count:]}
        expected = {name: y[-count:] for name, y in case.expected.items()}
        if rows == "N":
            expected = reference(case.path, part)
        assert_network_agrees(infer(server, case.path.stem, part), expected)
    return batched


@pytest.mark.parametrize("rows", BATCHES)
@pytest.mark.parametrize("name", PATTERNS)
def test_pattern(served, name, rows):
    server, cases = served
    assert check_every_batch(server, cases[name, rows], rows) == (rows in PATTERNS[name][1])


@pytest.mark.parametrize("rows", ["N", 3])
def test_random_graphs_batch_unless_they_mix_rows(served, rows):
    server, cases = served
    batched = [seed for seed in SEEDS if check_every_batch(server, cases[seed, rows], rows)]
    assert len(SEEDS) / 4 < len(batched) < len(SEEDS) * 3 / 4, "both kinds are tried"


def test_callers_of_a_file_fixed_at_one_share_batches_but_not_answers(convd, served):
    cases = [case for (_, rows), case in served[1].items() if rows == 1]
    waits = ["--max-batch", 2, "--max-batch-delay", "20s", "--precision", "fp32"]
    with convd.serve(*(case.path for case in cases), *QUICKLY, *waits) as server:
        for case in cases:
            requests = [case.inputs, {"x0": 1 - case.inputs["x0"]}]
            with ThreadPoolExecutor(2) as pool:
                replies = [pool.submit(infer, server, case.path.stem, x) for x in requests]
            for request, reply in zip(requests, replies, strict=True):
                assert_network_agrees(reply.result(), reference(case.path, request))
            stats = server.get(f"/v2/models/{case.path.stem}/stats").json()["model_stats"][0]
            assert (stats["inference_count"], stats["execution_count"]) == (2, 1)


@pytest.mark.parametrize("rows", [3, 1])
def test_a_fixed_file_keeps_its_metadata_and_its_limit(convd, served, tmp_path, rows):
    case = served[1]["frames", rows]
    convd.run("convert", case.path, tmp_path / "list.json")
    with convd.serve(case.path, tmp_path / "list.json", *QUICKLY, "--max-batch", 2) as server:
        for name in (case.path.stem, "list"):
            metadata = server.get(f"/v2/models/{name}").json()
            assert metadata["inputs"][0]["shape"] == [rows, 3, 2, 7, 6]
            assert metadata["outputs"][0]["shape"] == [rows, 120]
            config = server.get(f"/v2/models/{name}/config").json()
            assert (config["max_batch_size"], config["input"][0]["dims"][0]) == (0, rows)
            for count in range(1, rows + 1):
                (y,) = infer(server, name, {"x0": case.inputs["x0"][:count]}).values()
                assert y.shape == (count, 120)
            too_many = {"name": "x0", "datatype": "FP32", "shape": [rows + 1, 3, 2, 7, 6]}
            body = {"inputs": [too_many | {"data": np.zeros((rows + 1) * 252).tolist()}]}
            assert server.call("POST", f"/v2/models/{name}/infer", json.dumps(body)).status == 400


def test_dense_layers_on_windows_need_one_copy_each_way(convd, tmp_path):
    g = Sketch()
    g.rows = "N"
    x = g.Transpose(g.conv(g.input("N", 3, 8, 8), 3, 8), perm=[0, 2, 3, 1])
    y = g.Transpose(view(g, x, -1, 2, 3, 2, 3, 8), perm=[0, 1, 3, 2, 4, 5])
    windows = view(g, view(g, y, -4, 3, 3, 8), -4, 9, 8)
    y = g.Relu(dense(g, g.Transpose(windows, perm=[1, 0, 2]), 8, 16))
    y = g.Add(g.Transpose(dense(g, y, 16, 8), perm=[1, 0, 2]), windows)
    path = g.save(tmp_path / "m.onnx", view(g, y, -1, 288))
    with convd.serve(path, *QUICKLY, "--max-batch", 1) as server:
        steps = server.metrics().series("convd_layer_algorithm_info")
    layers = [layer.split() for labels, _ in steps for layer in labels["shape"].split(" + ")]
    assert sorted(layer[0] for layer in layers) == ["conv"] * 3 + ["map"] * 2
    assert sorted(layer[3:] for layer in layers if layer[0] == "conv") == [[], ["add"], ["relu"]]
