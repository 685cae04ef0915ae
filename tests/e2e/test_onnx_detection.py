"""Selection, and sizes that depend on the data, against ONNX Runtime."""

import numpy as np
import pytest
from detections import END, GRAPHS, f32, masked, some_rows
from onnx_models import QUICKLY, Sketch, reference
from wire import encode, infer, infer_path

OPTIONS = (*QUICKLY, "--precision", "fp32", "--max-batch", 2)
# A full result comes before an empty one, so that its elements are left behind in the padding.
SHIFTS = [0, 9, -9, -1]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    sketches = {name: Sketch() for name in GRAPHS}
    return {name: g.case(folder / f"{name}.onnx", *GRAPHS[name](g)) for name, g in sketches.items()}


@pytest.fixture(scope="module")
def server(convd, cases):
    with convd.serve(*(case.path for case in cases.values()), *OPTIONS) as running:
        yield running


def assert_same(got, expected):
    assert got.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (got[name].shape, got[name].dtype) == (wanted.shape, wanted.dtype), name
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got[name], wanted, rtol=1e-5, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], wanted, err_msg=name)


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(server, cases, name):
    case = cases[name]
    for shift in SHIFTS:
        inputs = case.inputs | {"x0": case.inputs["x0"] + shift}
        assert_same(infer(server, name, inputs), reference(case.path, inputs))


def test_a_converted_model_gives_the_same_bits(convd, server, cases, tmp_path):
    for name, case in cases.items():
        convd.run("convert", case.path, tmp_path / f"{name}.json")
    with convd.serve(*tmp_path.glob("*.json"), *OPTIONS) as converted:
        for name, case in cases.items():
            np.testing.assert_equal(*(infer(s, name, case.inputs) for s in (converted, server)))


def test_top_k_takes_nan_as_the_largest_number(convd, tmp_path):
    """ONNX leaves the order open, and ONNX Runtime's depends on its version."""
    g = Sketch()
    x = g.input(8)
    outputs = *g.TopK(x, [6], outputs=2), *g.TopK(x, [8], largest=0, outputs=2)
    case = g.case(tmp_path / "m.onnx", *outputs)
    values = np.float32([1, np.nan, -np.inf, np.inf, 0, np.nan, -0.0, np.inf])
    with convd.serve(case.path, *OPTIONS) as server:
        most, most_at, least, least_at = infer(server, "m", {"x0": values}).values()
    assert most_at.tolist() == [1, 5, 3, 7, 0, 4]
    assert least_at.tolist() == [2, 4, 6, 0, 3, 7, 1, 5]
    np.testing.assert_array_equal(most, values[most_at])
    np.testing.assert_array_equal(least, values[least_at])


def test_top_k_keeps_the_batch_open(convd, tmp_path):
    g = Sketch()
    x = g.input("N", 50, 6, rows=2)
    scores, best = g.TopK(g.ReduceMax(x, [2], keepdims=0), [9], outputs=2)
    rows = g.GatherElements(x, g.Expand(g.Unsqueeze(best, [2]), [1, 1, 6]), axis=1)
    case = g.case(tmp_path / "m.onnx", scores, *g.TopK(g.Flatten(rows), [9], outputs=2))
    with convd.serve(case.path, *OPTIONS) as server:
        assert server.get("/v2/models/m").json()["inputs"][0]["shape"] == [-1, 50, 6]
        assert_same(infer(server, "m", case.inputs), case.expected)


def unequal_counts(g):
    x = g.input(6)
    return g.Add(masked(g, x, g.Greater(x, 0.0)), masked(g, x, g.Greater(x, -1.0)))


def past_the_capacity(g):
    return g.NonZero(g.Expand(g.Greater(g.input(6), 0.0), [2**19, 1]))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (unequal_counts, "must be equal"),
        (past_the_capacity, "passes the capacity of 2097152"),
        (lambda g: g.Gather(some_rows(g, 6)[0], 5), "an index is outside its axis"),
        (lambda g: g.TopK(some_rows(g, 6)[0], [6], outputs=2)[0], "k is larger than its axis"),
        (lambda g: g.Reshape(some_rows(g, 6)[0], [-1, 2]), "must be equal"),
    ],
)
def test_a_request_fails_where_its_sizes_do_not_fit(convd, tmp_path, make, cause):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", make(g))
    good = f32(1, 2, -3, -4, -5, -6) if make in (unequal_counts, past_the_capacity) else np.ones(6)
    with convd.serve(path, *OPTIONS) as server:
        bad = g.feeds | {"x0": f32(1, 2, 3, 4, 5, -0.5)}
        reply = server.call("POST", infer_path("m"), *encode(bad))
        assert reply.status == 400
        assert cause in reply.json()["error"]
        inputs = g.feeds | {"x0": good.astype(np.float32)}
        assert_same(infer(server, "m", inputs), reference(path, inputs))


def test_what_cannot_carry_a_count_is_refused_by_name(convd, tmp_path):
    g = Sketch()
    scores, rows = some_rows(g)
    outputs = [
        g.Tile(scores, [2], name="tile"),
        g.Squeeze(rows, name="squeeze"),
        g.Pad(scores, [1, 1], mode="edge", name="pad"),
        g.MatMul(g.Transpose(rows), rows, name="gram"),
        g.Slice(g.Mul(g.Unsqueeze(scores, [1]), scores), [0], [END]),
    ]
    result = convd.run("explain", g.save(tmp_path / "m.onnx", *outputs), *QUICKLY, status=1)
    for subject in ("tile", "squeeze", "pad", "gram", "several of its axes"):
        assert subject in result.stderr
    assert "depends on the data" in result.stderr
