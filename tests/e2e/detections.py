"""Small graphs in the patterns that exporters write for detectors. The first input of each decides
how many elements are picked: all of them if it is large, and none if it is very negative."""

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

END = 2**63 - 1
FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
GRAPHS = {}


def graph(function):
    GRAPHS[function.__name__] = function
    return function


def f32(*values):
    return np.array(values, np.float32)


def size_of(g, x, axis=0):
    return g.Unsqueeze(g.Gather(g.Shape(x), axis), [0])


def masked(g, x, mask):
    """As PyTorch writes x[mask]."""
    return g.GatherND(x, g.Transpose(g.NonZero(mask), perm=[1, 0]))


def some_rows(g, rows=23, columns=4):
    """Scores above 0, and their rows of another input."""
    scores = g.input(rows)
    mask = g.Greater(scores, 0.0)
    return masked(g, scores, mask), masked(g, g.input(rows, columns), mask)


def corners(g, x):
    low, size = g.Split(x, [2, 2], axis=-1, outputs=2)
    return g.Concat(low, g.Add(low, g.Add(g.Abs(size), 1.0)), axis=-1)


def suppress(g, boxes, scores):
    """As PyTorch writes torchvision.ops.nms."""
    boxes, scores = g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0, 1])
    kept = g.NonMaxSuppression(boxes, scores, [END], f32(0.3))
    return g.Squeeze(g.Gather(kept, [2], axis=1), [1])


def branch(g, make):
    """A subgraph of the nodes that `make` adds."""
    start = len(g.nodes)
    output = make()
    nodes = g.nodes[start:]
    g.nodes[start:] = [
        helper.make_node("Identity", [g.constant(0)], [f"gap{start + i}"])
        for i in range(len(nodes))
    ]
    return helper.make_graph(nodes, "branch", [], [ValueInfoProto(name=output)])


@graph
def top_k_of_every_type_with_ties(g):
    x = g.Round(g.Mul(g.input(3, 40, 5), 2.0))
    large = g.Mul(g.Cast(x, to=INT64), 2**40 + 1)
    return [
        *g.TopK(x, [7], axis=1, outputs=2),
        *g.TopK(x, [5], largest=0, outputs=2),
        *g.TopK(large, [40], axis=1, outputs=2),
        *g.TopK(g.Cast(x, to=INT32), [2], axis=0, largest=0, outputs=2),
    ]


@graph
def long_sorts(g):
    x = g.input(2, 5000)
    return [*g.TopK(x, [5000], outputs=2), *g.TopK(g.Round(x), [1500], outputs=2)]


@graph
def nonzero_and_compress(g):
    x = g.input(3, 4, 5)
    mask = g.Greater(x, 0.0)
    line = g.Gather(g.Reshape(mask, [-1]), [0, 1, 2])
    return [
        g.NonZero(mask),
        g.NonZero(g.Relu(x)),
        g.Compress(x, line, axis=1),
        g.Compress(x, g.Reshape(mask, [-1])),
        g.Compress(x, np.array([True, False, True]), axis=-1),
        masked(g, x, mask),
        g.Add(g.NonZero(np.array([[0, 2], [3, 4]])), g.Size(g.NonZero(mask))),
    ]


@graph
def suppression_in_classes_and_images(g):
    scores, boxes = g.input(2, 3, 70), g.input(2, 70, 4)
    return [
        g.NonMaxSuppression(boxes, scores, [9], f32(0.2), f32(0.1)),
        g.NonMaxSuppression(boxes, scores, [END], f32(0.1), center_point_box=1),
        g.NonMaxSuppression(boxes, scores, [5]),
        g.NonMaxSuppression(boxes, scores),
    ]


@graph
def suppression_in_several_rounds(g):
    scores, boxes = g.input(1, 2, 2500), corners(g, g.Mul(g.input(1, 2500, 4), f32(9, 9, 1, 1)))
    return [g.NonMaxSuppression(boxes, g.Round(scores), [END], f32(0.3), f32(-1.5))]


@graph
def yolo_with_suppression(g):
    scores, boxes = some_rows(g, 60)
    keep = g.Slice(suppress(g, corners(g, boxes), scores), [0], [12], [0], [1])
    found = g.Concat(g.Gather(boxes, keep), g.Reshape(g.Gather(scores, keep), [-1, 1]), axis=-1)
    missing = g.Mul(g.Sub([12], size_of(g, found)), size_of(g, found, 1))
    pads = g.Slice(g.Reshape(g.Concat([0], missing, axis=0), [-1, 2]), [-1], [-END], [0], [-1])
    pads = g.Cast(g.Reshape(g.Transpose(pads), [-1]), to=INT64)
    padded = g.Reshape(g.Pad(g.Reshape(found, [-1]), pads), [1, 12, 5])
    return [found, g.ScatterND(np.zeros((1, 12, 5)), [[0]], padded)]


@graph
def ssd_with_a_branch_for_no_boxes(g):
    all_scores, all_boxes = g.input(3, 30), corners(g, g.input(30, 4))
    parts = []
    for label in range(3):
        scores = g.Gather(all_scores, label)
        mask = g.Greater(scores, 0.5)
        scores, boxes = masked(g, scores, mask), masked(g, all_boxes, mask)
        k = g.ReduceMin(g.Concat([8], size_of(g, scores), axis=0))
        scores, best = g.TopK(scores, k, outputs=2)
        fill = numpy_helper.from_array(np.array([label]))
        parts.append((g.Gather(boxes, best), scores, g.ConstantOfShape(g.Shape(best), value=fill)))
    boxes, scores, labels = (g.Concat(*part, axis=0) for part in zip(*parts, strict=True))

    def by_class():
        extent = g.Add(g.ReduceMax(boxes, keepdims=0), 9.0)
        offsets = g.Unsqueeze(g.Mul(g.Cast(labels, to=FLOAT), extent), [1])
        first = g.Gather(scores, [0])  # fails where there are no boxes, so it must not run then
        return suppress(g, g.Add(boxes, offsets), g.Sub(scores, first))

    keep = g.If(
        g.Equal(g.ReduceProd(g.Shape(boxes), keepdims=0), 0),
        then_branch=branch(g, lambda: g.Identity(np.zeros(0, np.int64))),
        else_branch=branch(g, by_class),
    )
    return [g.Gather(x, keep) for x in (boxes, scores, labels)]


@graph
def branches_of_different_sizes(g):
    scores, _ = some_rows(g)
    return [
        g.If(
            g.Less(g.Size(scores), 3),
            then_branch=branch(g, lambda: g.Identity(f32(1, 2, 3))),
            else_branch=branch(g, lambda: g.Neg(scores)),
        )
    ]


@graph
def folds_skip_the_padding(g):
    scores, rows = some_rows(g)
    rows = g.Div(rows, g.Unsqueeze(g.Add(scores, 1.0), [1]))
    names = ["Sum", "Max", "Min", "L1", "L2", "SumSquare", "Mean"]
    whole = g.Cast(g.Mul(rows, 9.0), to=INT32)
    some = g.Concat(rows, g.normal(1, 4), axis=0)
    return [
        *(getattr(g, f"Reduce{name}")(rows, [0]) for name in names),
        g.ReduceProd(g.Tanh(scores), keepdims=0),
        g.ReduceSum(whole, [0], keepdims=0),
        g.ReduceMax(g.Sub(g.Cast(some, to=INT64), 99), [0]),
        g.ReduceMean(rows, [1], keepdims=0),
        g.ArgMax(some, axis=0),
        g.ArgMin(some, axis=0, keepdims=0, select_last_index=1),
        g.Softmax(some, axis=0),
        g.LogSoftmax(rows, axis=1),
        g.MatMul(rows, g.normal(4, 3)),
    ]


@graph
def reshapes(g):
    scores, rows = some_rows(g)
    count, columns = size_of(g, rows), g.Transpose(rows)
    shape = g.Concat([-1], count, axis=0)
    ones = g.ConstantOfShape([2], value=numpy_helper.from_array(np.array([1])))
    return [
        g.Reshape(rows, [-1, 2]),
        g.Reshape(columns, [-1]),
        g.Reshape(rows, [2, -1]),
        g.Reshape(rows, g.Concat(count, [2, 2], axis=0)),
        g.Reshape(g.Unsqueeze(rows, [0]), [0, -1]),
        g.Flatten(g.Unsqueeze(rows, [2])),
        g.Flatten(rows, axis=2),
        g.Expand(g.normal(3, 1), g.Where(g.Equal(shape, -1), ones, shape)),
        g.Expand(g.Unsqueeze(scores, [1]), g.Shape(rows)),
        g.Range(g.Size(scores), -2, -3),
        g.Cast(g.Shape(columns, start=-1), to=FLOAT),
        g.Div(g.Cast(g.Shape(rows), to=INT32), np.int32(2)),
    ]


@graph
def slices_joins_and_pads(g):
    scores, rows = some_rows(g)
    half = g.Div(size_of(g, rows), 2)
    bounds = [(2, 5, 1), (-4, END, 1), (1, -1, 3), (-1, -END, -1), (15, 2, -2), (30, 40, 1)]
    return [
        *(g.Slice(rows, [start], [end], [0], [step]) for start, end, step in bounds),
        g.Slice(rows, half, [END]),
        g.Slice(rows, [-1], [0], [1], [-2]),
        g.Slice(g.normal(30), [1], half),
        g.Concat(scores, f32(7, 8), g.Slice(scores, [0], half), scores, axis=0),
        g.Pad(rows, [2, 1, 3, 0], np.float32(7)),
        g.Pad(scores, g.Concat(half, half, axis=0)),
        *g.Split(rows, [1, 3], axis=1, outputs=2),
    ]


@graph
def picks_of_picks(g):
    scores, rows = some_rows(g)
    high = g.Greater(scores, 0.7)
    places = g.Transpose(g.NonZero(high))
    from_end = g.Sub(g.Squeeze(places, [1]), g.Size(scores))
    order = g.TopK(rows, size_of(g, rows), axis=0, outputs=2)[1]
    pairs = g.Transpose(g.NonZero(g.Greater(rows, 0.0)))
    return [
        g.Gather(rows, from_end),
        g.Compress(rows, high, axis=0),
        g.GatherElements(rows, order),
        g.GatherND(rows, pairs),
        g.ScatterND(rows, places, g.Neg(g.GatherND(rows, places))),
        g.ScatterND(g.normal(23), places, masked(g, scores, high), reduction="add"),
        g.Where(g.Unsqueeze(high, [1]), rows, g.normal(4)),
        g.ReduceSum(g.Sub(g.Unsqueeze(scores, [1]), scores), [0]),
    ]


@graph
def descriptors_at_keypoints(g):
    _, places = some_rows(g, columns=2)
    return [g.GridSample(g.input(1, 5, 6, 7), g.Reshape(places, [1, 1, -1, 2]), align_corners=1)]
