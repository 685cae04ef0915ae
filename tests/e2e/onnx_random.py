"""Seeded random graphs: chains of views, copies and arithmetic, where a wrong stride would hide."""

import math

import numpy as np


def between(g, least, most):
    return int(g.random.integers(least, most + 1))


def pick(g, items):
    return items[between(g, 0, len(items) - 1)]


# Each takes a tensor, the sizes of its axes after the first, and the earlier tensors with theirs.
# It gives a new tensor with its sizes, or None if it does not suit.


def transpose(g, x, sizes, _):
    order = g.random.permutation(len(sizes))
    return g.Transpose(x, perm=[0, *(order + 1)]), [sizes[axis] for axis in order]


def reshape(g, x, sizes, _):
    left, new = math.prod(sizes), []
    for _ in range(between(g, 0, 3)):
        new.append(pick(g, [d for d in range(1, left + 1) if left % d == 0]))
        left //= new[-1]
    return g.Reshape(x, [pick(g, [0, -1]), *new, left]), [*new, left]


def resized(sizes, axis, size):
    return [*sizes[:axis], size, *sizes[axis + 1 :]]


def slice_axis(g, x, sizes, _):
    axis, step = between(g, 0, len(sizes) - 1), pick(g, [1, 1, 2, -1, -2])
    first = between(g, 0, sizes[axis] // 2) if step > 0 else sizes[axis] - 1
    count = len(range(sizes[axis])[first::step])
    return g.Slice(x, [first], [step * 10**6], [axis + 1], [step]), resized(sizes, axis, count)


def gather(g, x, sizes, _):
    axis = between(g, 0, len(sizes) - 1)
    indices = g.random.integers(0, sizes[axis], between(g, 1, 6))
    return g.Gather(x, indices, axis=axis + 1), resized(sizes, axis, len(indices))


def pad(g, x, sizes, _):
    axis, pads = between(g, 0, len(sizes) - 1), [between(g, 0, 2), between(g, 0, 2)]
    return g.Pad(x, pads, 0.5, [axis + 1]), resized(sizes, axis, sizes[axis] + sum(pads))


def concat(g, x, sizes, earlier):
    axis = between(g, 0, len(sizes) - 1)
    other, others = pick(
        g,
        [
            (y, s)
            for y, s in earlier
            if resized(s, axis, 0) == resized(sizes, axis, 0) and len(s) == len(sizes)
        ],
    )
    return g.Concat(other, x, axis=axis + 1), resized(sizes, axis, sizes[axis] + others[axis])


def combine(g, x, sizes, earlier):
    def broadcasts(others):
        return len(others) == len(sizes) and all(
            a == b or 1 in (a, b) for a, b in zip(sizes, others, strict=True)
        )

    other, others = pick(g, [(y, s) for y, s in earlier if broadcasts(s)])
    function = pick(g, [g.Add, g.Add, g.Sub, g.Max, g.Mul])
    return function(x, other), list(np.broadcast_shapes(sizes, others))


def combine_with_constant(g, x, sizes, _):
    constant = g.normal(*(size if between(g, 0, 2) == 0 else 1 for size in sizes))
    operands = [x, constant][:: pick(g, [1, -1])]
    return pick(g, [g.Add, g.Mul, g.Sub])(*operands), sizes


def activate(g, x, sizes, _):
    return pick(g, [g.Relu, g.Relu, g.Tanh, g.LeakyRelu, g.HardSwish, g.Sigmoid])(x), sizes


def reduce(g, x, sizes, _):
    axes = [axis for axis in range(len(sizes)) if between(g, 0, 1)] or [0]
    function = pick(g, [g.ReduceMean, g.ReduceMean, g.ReduceMax, g.ReduceL2])
    kept = [1 if axis in axes else size for axis, size in enumerate(sizes)]
    return function(x, [axis + 1 for axis in axes]), kept


def softmax(g, x, sizes, _):
    return g.Softmax(x, axis=between(g, 1, len(sizes))), sizes


def batch_norm(g, x, sizes, _):
    gain, bias, mean = (g.normal(sizes[0]) for _ in range(3))
    return g.BatchNormalization(x, gain, bias, mean, 1 + g.normal(sizes[0]) ** 2), sizes


def layer_norm(g, x, sizes, _):
    axis = between(g, 0, len(sizes) - 1)
    return g.LayerNormalization(x, g.normal(*sizes[axis:]), axis=axis + 1, epsilon=0.1), sizes


def linear(g, x, sizes, _):
    features = between(g, 1, 9)
    weights = g.normal(sizes[-1], features, scale=sizes[-1] ** -0.5)
    return g.MatMul(x, weights), [*sizes[:-1], features]


def convolve(g, x, sizes, _):
    if not 2 <= len(sizes) <= 4:
        return None
    window = [between(g, 1, 3) for _ in sizes[1:]]
    filters, stride = pick(g, [sizes[0], between(g, 1, 12)]), pick(g, [1, 1, 2])
    weights = g.normal(filters, sizes[0], *window, scale=(sizes[0] * math.prod(window)) ** -0.5)
    y = g.Conv(x, weights, g.normal(filters), strides=[stride] * len(window), auto_pad="SAME_UPPER")
    return y, [filters, *(-(-size // stride) for size in sizes[1:])]


def pool(g, x, sizes, _):
    if not 2 <= len(sizes) <= 4:
        return None
    axes = len(sizes) - 1
    y = pick(g, [g.MaxPool, g.AveragePool])(
        x, kernel_shape=[3] * axes, strides=[2] * axes, pads=[1] * 2 * axes
    )
    return y, [sizes[0], *((size + 1) // 2 for size in sizes[1:])]


MOVES = [transpose, reshape, slice_axis, gather, pad, concat, combine, combine_with_constant]
MOVES += [activate, reduce, softmax, batch_norm, layer_norm, linear, convolve, pool]
MOVES += [transpose, reshape, combine, convolve, activate]


def random_graph(g):
    """Adds a graph to a Sketch, with an open or a fixed batch, and gives its outputs."""
    sizes = [pick(g, [1, 3, 4, 6, 8]) for _ in range(pick(g, [1, 2, 3, 3, 3, 4]))]
    tensors = [(g.input(pick(g, ["N", "N", 1, 2]), *sizes), sizes)]
    while len(tensors) < 14:
        x, sizes = tensors[-1] if between(g, 0, 4) else pick(g, tensors)
        made = pick(g, MOVES)(g, x, sizes, tensors)
        if made and math.prod(made[1]) < 10000:
            tensors.append(made)
    return sorted({tensors[-1][0], *(pick(g, tensors[1:])[0] for _ in range(3))})


# The graphs below move the batch about. Their sizes include it, as a negative number: -3 stands for
# an axis of 3 x N. Only the shapes are followed, so many of these moves mix rows.


def batch_axis(sizes):
    return next(axis for axis, size in enumerate(sizes) if size < 0)


def shape_operand(g, sizes):
    """The sizes as exporters write them: from the input's shape, or as numbers if it is fixed."""
    if g.rows != "N":
        return [size if size > 0 else -size * g.rows for size in sizes]
    rows = g.Shape("x0", end=1)
    return g.Concat(*([size] if size > 0 else g.Mul(rows, -size) for size in sizes), axis=0)


def factors(g, size):
    first = pick(g, [d for d in range(1, abs(size) + 1) if size % d == 0])
    return [first, size // first][:: pick(g, [1, -1])]


def reshaped(g, x, sizes):
    inferred = [max(size, -1) for size in sizes]
    return g.Reshape(x, inferred if between(g, 0, 2) == 0 else shape_operand(g, sizes)), sizes


def move_batch(g, x, sizes):
    order = g.random.permutation(len(sizes))
    return g.Transpose(x, perm=order), [sizes[axis] for axis in order]


def merge_axes(g, x, sizes):
    if len(sizes) < 2:
        return None
    axis = between(g, 0, len(sizes) - 2)
    return reshaped(g, x, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])


def split_axis(g, x, sizes):
    if len(sizes) > 4:
        return None
    axis = between(g, 0, len(sizes) - 1)
    return reshaped(g, x, [*sizes[:axis], *factors(g, sizes[axis]), *sizes[axis + 1 :]])


def along_any_axis(g, x, sizes):
    axis = between(g, 0, len(sizes) - 1)
    return pick(
        g,
        [
            lambda: g.Softmax(x, axis=axis),
            lambda: g.CumSum(x, axis),
            lambda: g.Sub(x, g.ReduceMean(x, [axis])),
            lambda: g.Add(x, g.Slice(x, [-1], [-(10**6)], [axis], [-1])),
            lambda: g.Add(x, g.Gather(x, [0], axis=axis)),
            lambda: g.Concat(
                g.Slice(x, [1], [10**6], [axis]), g.Slice(x, [0], [1], [axis]), axis=axis
            ),
        ],
    )(), sizes


def repeat_axis(g, x, sizes):
    axis = between(g, 0, len(sizes) - 1)
    if between(g, 0, 1):
        return g.Tile(x, resized([1] * len(sizes), axis, 2)), resized(sizes, axis, 2 * sizes[axis])
    return g.Concat(x, g.Tanh(x), axis=axis), resized(sizes, axis, 2 * sizes[axis])


def join_token(g, x, sizes):
    """A constant for each row, as a class token is. A fixed file may have different ones."""
    axis = between(g, 0, len(sizes) - 1)
    if sizes[axis] < 0:
        return None
    token = resized(sizes, axis, 1)
    if g.rows != "N" and between(g, 0, 3) == 0:
        tokens = g.normal(*shape_operand(g, token))
    else:
        tokens = g.Expand(g.normal(*(max(size, 1) for size in token)), shape_operand(g, token))
    return g.Concat(tokens, x, axis=axis), resized(sizes, axis, sizes[axis] + 1)


def dense(g, x, sizes):
    if sizes[-1] < 0:
        return None
    y, sizes = linear(g, x, sizes, None)
    return g.Tanh(g.Add(y, g.normal(sizes[-1]))), sizes


def attend(g, x, sizes):
    if len(sizes) < 2 or min(sizes[-2:]) < 0 and between(g, 0, 2):
        return None
    keys = g.Transpose(x, perm=[*range(len(sizes) - 2), len(sizes) - 1, len(sizes) - 2])
    return g.MatMul(g.Softmax(g.Mul(g.MatMul(x, keys), 0.1)), x), sizes


def on_frames(g, x, sizes):
    made = sizes[0] < 0 and pick(g, [convolve, convolve, pool])(g, x, sizes[1:], None)
    return made and (made[0], [sizes[0], *made[1]])


BATCH_MOVES = [move_batch, merge_axes, merge_axes, split_axis, along_any_axis, repeat_axis]
BATCH_MOVES += [join_token, dense, attend, on_frames, on_frames]


def random_batch_graph(g, rows):
    """Adds a graph whose batch is `rows`, or open if that is "N", and gives its output."""
    g.rows = rows
    sizes = [-1, *(pick(g, [2, 3, 4, 6]) for _ in range(between(g, 2, 4)))]
    x, moves = g.input(rows, *sizes[1:]), 0
    while moves < 5:
        made = pick(g, BATCH_MOVES)(g, x, sizes)
        if made and -math.prod(made[1]) < 3000:
            (x, sizes), moves = made, moves + 1
    axis = batch_axis(sizes)
    inner = pick(g, [1, -sizes[axis], -sizes[axis]])
    x, sizes = reshaped(
        g,
        x,
        [math.prod(sizes[:axis]) * -sizes[axis] // inner, -1, inner * math.prod(sizes[axis + 1 :])],
    )
    return g.Transpose(x, perm=[1, 0, 2])
