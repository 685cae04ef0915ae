"""Gathers, scatters and sampling against ONNX Runtime, and indices that are out of range."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import QUICKLY, Sketch, assert_network_agrees
from wire import encode, infer, infer_path

GRAPHS = {}  # name: (function, opset, whether its batch stays open)
REDUCTIONS = ["none", "add", "mul", "max", "min"]
OPTIONS = (*QUICKLY, "--precision", "fp32", "--max-batch", 4)


def graph(batched=True):
    def register(function):
        GRAPHS[function.__name__] = (function, 20, batched)
        return function

    return register


def indices(g, extent, *shape, dtype=np.int64):
    """An input of indices into an axis. `extent` may have a size for each index of a place."""
    name = g.input(*shape, dtype=dtype)
    g.feeds[name] = g.random.integers(-np.array(extent), extent, g.feeds[name].shape).astype(dtype)
    return name


def scaled(g, factor, *shape):
    name = g.input(*shape)
    g.feeds[name] *= factor
    return name


@graph()
def embedding_tables(g):
    tokens = indices(g, 11, "N", 2, 5, dtype=np.int32)
    large = g.random.integers(-(2**62), 2**62, 11)
    tables = [g.normal(11, 6), g.normal(11), large, g.random.integers(0, 2, (11, 3)).astype(bool)]
    heads = g.Transpose(g.Gather(g.normal(4, 11), tokens, axis=1), perm=[1, 0, 2, 3])
    return [heads, *(g.Gather(table, tokens) for table in tables)]


@graph(batched=False)
def gathers_of_computed_places(g):
    x = g.input("N", 4, 5, 6)
    g.feeds[x] = g.feeds[x][:1]
    picks = g.Mod(g.Cast(g.Mul(g.Reshape(x, [-1, 40]), 9.0), to=TensorProto.INT64), 4)
    one = g.Gather(g.Gather(picks, 0), 0)
    return [g.Gather(x, i, axis=axis) for axis in (1, 2, -1) for i in (picks, one)]


@graph()
def gathers_by_row(g):
    x = g.input("N", 4, 5, 6)
    return [
        g.GatherND(x, indices(g, [4], "N", 1), batch_dims=1),
        g.GatherND(x, indices(g, [4, 5], "N", 7, 2), batch_dims=1),
        g.GatherND(x, indices(g, [4, 5, 6], "N", 2, 3, 3), batch_dims=1),
        g.GatherND(x, indices(g, [6], "N", 4, 5, 2, 1), batch_dims=3),
        g.GatherND(g.normal(3, 4, 2), indices(g, [3, 4], "N", 5, 2)),
        g.GatherElements(x, indices(g, 5, "N", 3, 9, 6), axis=2),
        g.GatherElements(g.normal(7, 3), indices(g, 7, "N", 2), axis=0),
        g.GatherElements(x, g.ArgMax(x, axis=3), axis=3),
    ]


@graph()
def constants_fold(g):
    """Only a constant can be a convolution's weights."""
    rows = g.GatherND(
        g.normal(3, 2, 4), np.array([[[1], [0]], [[-1], [1]], [[0], [0]]]), batch_dims=1
    )
    w = g.GatherElements(rows, g.random.integers(-4, 4, (3, 2, 5)), axis=2)
    w = g.ScatterND(w, np.array([[0, 1], [-1, 0], [0, 1]]), g.normal(3, 5), reduction="add")
    w = g.ScatterElements(w, g.random.integers(0, 5, (2, 2, 1)), g.normal(2, 2, 1), axis=2)
    w = g.Trilu(g.CumSum(w, 2, reverse=1), 1)
    hot = g.OneHot(np.array([0, -1, 7]), 2, np.float32([0.5, 2]))
    return [g.Conv(g.input("N", 2, 9), g.Mul(w, g.Unsqueeze(hot, [2])))]


@graph()
def scattered_elements(g):
    x, results = g.input("N", 4, 5, 6), []
    for axis, shape in [(1, (9, 5, 6)), (2, (3, 12, 6)), (-1, (4, 2, 70))]:
        at, updates = indices(g, [0, 4, 5, 6][axis], "N", *shape), g.input("N", *shape)
        results += [g.ScatterElements(x, at, updates, axis=axis, reduction=r) for r in REDUCTIONS]
    return results


@graph()
def scattered_integers_wrap(g):
    at, results = indices(g, 3, "N", 20), []
    for dtype in (np.uint8, np.int8, np.int32, np.int64):
        x, updates = g.input("N", 3, dtype=dtype), g.input("N", 20, dtype=dtype)
        results += [g.ScatterElements(x, at, updates, axis=1, reduction=r) for r in REDUCTIONS]
    return results


@graph(batched=False)
def scattered_slices(g):
    x, results = g.input("N", 4, 5, 6), []
    g.feeds[x] = g.feeds[x][:1]
    for sizes in ([1], [1, 4], [1, 4, 5, 6]):
        at = indices(g, sizes, 3, 7, len(sizes))
        updates = g.input(3, 7, *[4, 5, 6][len(sizes) - 1 :])
        results += [g.ScatterND(x, at, updates, reduction=r) for r in REDUCTIONS]
    return results


def places(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


@graph()
def slice_assignments(g):
    """PyTorch's newer exporter brings the assigned axis to the front."""
    x = g.Transpose(g.input("N", 6, 3, 4), perm=[1, 2, 0, 3])
    forms = [places([1, 2]), places([4, 0, -1, 0]), places(range(6), [2]), places([1, 3], [0, 2])]
    results = []
    for at in forms:
        updates = g.Neg(g.GatherND(x, at[::-1].copy()))
        results.append(g.Transpose(g.ScatterND(x, at, updates), perm=[2, 0, 1, 3]))
    return results


@graph()
def one_hots_and_triangles(g):
    at, x = indices(g, 7, "N", 3, 4), g.input("N", 2, 4, 6)
    hots = [g.OneHot(at, 5, np.float32([-1, 2]), axis=axis) for axis in (1, 2, -1)]
    hots.append(g.OneHot(at, 5, np.array([2**40, -7])))
    forms = itertools.product((0, 1), (-9, -1, 0, 2))
    return [*hots, g.Trilu(at), *(g.Trilu(x, k, upper=upper) for upper, k in forms)]


@graph()
def long_cumulative_sums(g):
    x, counts = g.input("N", 17, 20, 18), g.input("N", 2, 4500, dtype=np.int32)
    forms = [(1, 0, 0), (2, 1, 0), (-1, 0, 1), (3, 1, 1)]
    sums = [g.CumSum(x, a, exclusive=e, reverse=r) for a, e, r in forms]
    large = g.Mul(counts, np.int32(99991))
    return sums + [g.CumSum(large, 2, exclusive=e, reverse=r) for _, e, r in forms]


@graph()
def grid_samples(g):
    x, grid = g.input("N", 19, 5, 7), g.input("N", 4, 6, 2)
    volume, points = g.input("N", 2, 3, 4, 5), g.input("N", 2, 3, 4, 3)
    return [
        g.GridSample(*operands, mode=mode, padding_mode=padding, align_corners=corners)
        for mode in ("linear", "nearest", "cubic")
        for operands in [(x, grid), (volume, points)][: 1 if mode == "cubic" else 2]
        for padding in ("zeros", "border", "reflection")
        for corners in (0, 1)
    ]


@graph()
def spatial_transformers(g):
    x, volume, results = g.input("N", 3, 5, 7), g.input("N", 2, 3, 4, 5), []
    for maps, axes in ((x, 2), (volume, 3)):
        theta = g.input("N", axes, axes + 1)
        grids = [g.AffineGrid(theta, g.Shape(maps), align_corners=corners) for corners in (0, 1)]
        results += [*grids, g.GridSample(maps, grids[0])]
    return results


@graph()
def deformable_attention(g):
    """Heads join the batch, as in RT-DETR."""
    values = g.Reshape(g.Transpose(g.input("N", 30, 32), perm=[0, 2, 1]), [-1, 8, 5, 6])
    points = g.Transpose(g.input("N", 7, 4, 3, 2), perm=[0, 2, 1, 3, 4])
    samples = g.GridSample(values, g.Reshape(points, [-1, 7, 3, 2]))
    return [g.Reshape(g.ReduceSum(samples, [3]), [-1, 32, 7])]


@graph()
def deformable_convolutions(g):
    x, results = g.input("N", 12, 7, 6), []
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 2]}
    for group, offset_group in [(1, 1), (1, 3), (2, 1), (3, 2)]:
        offsets = scaled(g, 2, "N", 12 * offset_group, 4, 6)
        operands = [x, g.normal(6, 12 // group, 3, 2, scale=0.2), offsets]
        if group != offset_group:
            operands += [g.normal(6), g.input("N", 6 * offset_group, 4, 6)]
        results.append(g.DeformConv(*operands, group=group, offset_group=offset_group, **window))
    return results


@graph(batched=False)
def aligned_boxes(g):
    x, boxes, images = g.input("N", 18, 9, 11), g.input(12, 4), indices(g, 1, 12)
    g.feeds[x], g.feeds[images] = g.feeds[x][:1], g.feeds[images] % 2
    corners = g.random.uniform(-20, 40, (12, 2))
    g.feeds[boxes] = np.float32(np.hstack([corners, corners + g.random.uniform(0, 60, (12, 2))]))
    g.feeds[boxes][0] = [-300, -200, 400, 500]
    maps, sizes = g.Concat(x, g.Neg(x), axis=0), {"output_height": 2, "output_width": 3}
    return [
        g.RoiAlign(
            *(maps, boxes, images),
            **sizes,
            spatial_scale=0.25,
            mode=mode,
            sampling_ratio=ratio,
            coordinate_transformation_mode=mapping,
        )
        for mode in ("avg", "max")
        for ratio in (0, 2)
        for mapping in ("half_pixel", "output_half_pixel")
    ]


@graph(batched=False)
def pools_with_indices(g):
    x = g.input("N", 3, 8, 10)
    g.feeds[x] = np.round(g.feeds[x][:1])
    x = g.Concat(x, g.Neg(x), axis=0)
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    awkward = {"kernel_shape": [3, 2], "strides": [2, 3], "dilations": [1, 2], "ceil_mode": 1}
    pooled, at = g.MaxPool(x, **halving, outputs=2)
    return [
        g.MaxUnpool(pooled, at, **halving),
        g.MaxPool(x, **awkward, pads=[1, 1, 0, 1], outputs=2)[1],
        g.MaxPool(x, **awkward, storage_order=1, outputs=2)[1],
        g.MaxPool(g.Reshape(x, [2, 3, 80]), kernel_shape=[5], pads=[2, 2], outputs=2)[1],
        g.MaxPool(g.Reshape(x, [2, 3, 4, 4, 5]), kernel_shape=[2, 3, 2], outputs=2)[1],
    ]


@graph()
def pool_whose_indices_nobody_reads(g):
    return [g.MaxPool(g.input("N", 3, 4, 4), kernel_shape=[2, 2], outputs=2)[0]]


@pytest.fixture(scope="module")
def served(convd, tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("indexing"), {}
    for name, (function, opset, _) in GRAPHS.items():
        g = Sketch(opset)
        cases[name] = g.case(folder / f"{name}.onnx", *function(g))
    with convd.serve(*(case.path for case in cases.values()), *OPTIONS) as server:
        yield server, cases


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(served, name):
    server, cases = served
    assert (server.get(f"/v2/models/{name}/config").json()["max_batch_size"] > 0) == GRAPHS[name][2]
    got = infer(server, name, cases[name].inputs)
    for output, expected in cases[name].expected.items():
        assert (got[output].shape, got[output].dtype) == (expected.shape, expected.dtype), output
        if expected.dtype == np.float32:
            np.testing.assert_allclose(got[output], expected, rtol=1e-4, atol=2e-5, err_msg=output)
        else:
            np.testing.assert_array_equal(got[output], expected, err_msg=output)


def test_a_converted_model_gives_the_same_bits(convd, served, tmp_path):
    server, cases = served
    for name, case in cases.items():
        convd.run("convert", case.path, tmp_path / f"{name}.json")
    with convd.serve(*(tmp_path / f"{name}.json" for name in cases), *OPTIONS) as converted:
        for name, case in cases.items():
            got, expected = (infer(peer, name, case.inputs) for peer in (converted, server))
            np.testing.assert_equal(got, expected, err_msg=name)


@pytest.mark.parametrize("name", ["deformable_attention", "aligned_boxes", "embedding_tables"])
def test_steps_pass_their_race(convd, served, tmp_path, precision, name):
    case = served[1][name]
    options = ["--precision", precision, "--max-batch", 3, "--cache", tmp_path / "cold.db"]
    with convd.serve(case.path, *options) as server:
        got = infer(server, name, case.inputs)
    floats = [output for output in got if got[output].dtype == np.float32]
    assert_network_agrees(
        *({k: side[k] for k in floats} for side in (got, case.expected)), precision
    )


@pytest.mark.parametrize(
    ("name", "port", "index", "bounds"),
    [
        ("embedding_tables", "x0", 11, "-11 to 10"),
        ("embedding_tables", "x0", -12, "-11 to 10"),
        ("gathers_by_row", "x2", 5, "-5 to 4"),
        ("gathers_by_row", "x6", 2**62, "-5 to 4"),
        ("scattered_elements", "x1", -(2**63), "-4 to 3"),
        ("scattered_slices", "x5", 6, "-6 to 5"),
        ("aligned_boxes", "x2", -1, "0 to 1"),
    ],
)
def test_an_index_out_of_range_fails_its_request(served, name, port, index, bounds):
    server, cases = served
    bad = cases[name].inputs[port].copy()
    bad.flat[-1] = index
    reply = server.call("POST", infer_path(name), *encode(cases[name].inputs | {port: bad}))
    assert reply.status == 400
    assert f"an index is out of range; each must be from {bounds}" in reply.json()["error"]


def test_wild_coordinates_stay_inside_the_maps(served):
    server, cases = served
    wild = np.float32([1e30, -1e30, np.inf, -np.inf, 3e9, np.nan, 1e9])
    for name in ("grid_samples", "aligned_boxes", "deformable_convolutions"):
        inputs = cases[name].inputs
        got = infer(server, name, inputs | {"x1": np.resize(wild, inputs["x1"].shape)})
        assert all(np.all(~(np.abs(y) > 100)) for y in got.values()), name


def test_a_bad_constant_index_is_refused_at_load(convd, tmp_path):
    g = Sketch()
    x = g.input(2, 3)
    ys = [g.GatherND(x, np.array([[0, 3]])), g.ScatterElements(x, np.full((2, 3), -3), x)]
    done = convd.run("explain", g.save(tmp_path / "m.onnx", *ys), *QUICKLY, status=1)
    assert "index 3 is outside an axis of 3" in done.stderr
    assert "index -3 is outside an axis of 2" in done.stderr


def test_only_unproven_indices_are_checked(convd, tmp_path):
    forms = {
        "best": lambda g, x: g.ArgMax(x, axis=1),
        "top": lambda g, x: g.TopK(x, [2], outputs=2)[1],
        "class_of_top": lambda g, x: g.Div(g.TopK(g.Tile(x, [1, 3]), [2], outputs=2)[1], 3),
        "longer": lambda g, x: g.ArgMax(g.Pad(x, [0, 0, 0, 1]), axis=1),
    }
    for name, form in forms.items():
        g = Sketch()
        x = g.input("N", 6)
        path = g.save(tmp_path / f"{name}.onnx", g.GatherElements(x, form(g, x), axis=1))
        convd.run("convert", path, path.with_suffix(".json"))
        assert ("out of range" in path.with_suffix(".json").read_text()) == (name == "longer"), name
