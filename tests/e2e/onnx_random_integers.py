"""Seeded random graphs of integers, truths and casts, whose results must be exact."""

import math

import numpy as np
from onnx import helper
from onnx_random import between, gather, pick, reshape, resized, slice_axis, transpose

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64]
# ONNX Runtime has most of its integer kernels for these alone.
USUAL = [np.int32, np.int64]


def values(g, shape, dtype):
    """Small numbers, or any that the type holds, with its two ends among them."""
    if dtype is np.bool_:
        return np.asarray(g.random.integers(0, 2, shape), bool)
    limits = np.iinfo(dtype)
    if between(g, 0, 1):
        return np.asarray(g.random.integers(max(limits.min, -9), 10, shape), dtype)
    drawn = g.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    ends = g.random.choice(np.array([limits.min, limits.max], dtype), shape)
    return np.where(g.random.random(shape) < 0.1, ends, drawn)


def cast_to(g, x, dtype):
    return g.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def operand(g, sizes, dtype, earlier):
    """An earlier tensor of those sizes as that type, or a constant that broadcasts to them."""
    if between(g, 0, 1):
        return cast_to(g, pick(g, [y for y, s, _ in earlier if s == sizes]), dtype)
    return g.constant(values(g, [pick(g, [1, size]) for size in sizes], dtype))


# Each takes a tensor, the sizes of its axes after the first, its type, and the earlier tensors with
# theirs. It gives a new tensor with its sizes and type, or None if it does not suit.


def cast(g, x, sizes, *_):
    dtype = pick(g, [*INTEGERS, *USUAL, np.bool_])
    return cast_to(g, x, dtype), sizes, dtype


def through_floats(g, x, sizes, *_):
    """It stays within what every precision holds exactly."""
    real = g.Mul(cast_to(g, cast_to(g, x, np.int8), np.float32), pick(g, [0.5, -0.25, 2.0]))
    dtype = pick(g, [*USUAL, np.int16, np.bool_])
    return cast_to(g, real, dtype), sizes, dtype


def arithmetic(g, x, sizes, dtype, earlier):
    if dtype is np.bool_:
        return pick(g, [g.And, g.Or])(g.Not(x), operand(g, sizes, dtype, earlier)), sizes, dtype
    functions = [g.Add, g.Sub, g.Mul] + [g.Max, g.Min] * (dtype is np.int32)
    operands = [x, operand(g, sizes, dtype, earlier)][:: pick(g, [1, -1])]
    return pick(g, functions)(*operands), sizes, dtype


def divide(g, x, sizes, dtype, _):
    if dtype is np.bool_:
        return None
    divisors = [2, 3, 7, 100] + [-2, -5] * bool(np.iinfo(dtype).min)
    return g.Div(x, np.array(pick(g, divisors), dtype)), sizes, dtype


def of_one(g, x, sizes, dtype, _):
    if dtype not in (np.int8, *USUAL):
        return None
    if dtype is not np.int64 and between(g, 0, 2) == 0:
        return g.Clip(x, *np.sort(values(g, [2], dtype))), sizes, dtype
    return pick(g, [g.Neg, g.Abs])(x), sizes, dtype


def compare(g, x, sizes, dtype, earlier):
    if dtype not in USUAL:
        return None
    function = pick(g, [g.Less, g.Greater, g.Equal, g.LessOrEqual, g.GreaterOrEqual])
    return function(x, operand(g, sizes, dtype, earlier)), sizes, np.bool_


def where(g, x, sizes, dtype, earlier):
    if dtype not in (np.uint8, *USUAL):
        return None
    choices = [x, operand(g, sizes, dtype, earlier)][:: pick(g, [1, -1])]
    return g.Where(operand(g, sizes, np.bool_, earlier), *choices), sizes, dtype


def reduce(g, x, sizes, dtype, _):
    """ONNX Runtime sums through doubles, so the terms are kept to 16 bits."""
    axis = between(g, 0, len(sizes) - 1)
    if dtype in (np.int8, np.uint8, np.int32) and between(g, 0, 1):
        if between(g, 0, 1):
            return (
                pick(g, [g.ArgMax, g.ArgMin])(x, axis=axis + 1),
                resized(sizes, axis, 1),
                np.int64,
            )
        return pick(g, [g.ReduceMax, g.ReduceMin])(x, [axis + 1]), resized(sizes, axis, 1), dtype
    dtype = pick(g, USUAL)
    x = cast_to(g, cast_to(g, x, np.int16), dtype)
    if between(g, 0, 2) == 0:
        return g.CumSum(x, axis + 1), sizes, dtype
    function = pick(g, [g.ReduceSum, g.ReduceMean, g.ReduceL1])
    return function(x, [axis + 1]), resized(sizes, axis, 1), dtype


def pad(g, x, sizes, dtype, _):
    if dtype not in (np.int8, np.uint8, *USUAL):
        return None
    axis = between(g, 0, len(sizes) - 1)
    y = g.Pad(x, [1, 2], values(g, [], dtype), [axis + 1])
    return y, resized(sizes, axis, sizes[axis] + 3), dtype


def concat(g, x, sizes, dtype, earlier):
    axis = between(g, 0, len(sizes) - 1)
    other = cast_to(g, pick(g, [y for y, s, _ in earlier if s == sizes]), dtype)
    return g.Concat(other, x, axis=axis + 1), resized(sizes, axis, 2 * sizes[axis]), dtype


def matmul(g, x, sizes, dtype, _):
    if dtype not in USUAL:
        return None
    features = between(g, 1, 4)
    return g.MatMul(x, values(g, [sizes[-1], features], dtype)), [*sizes[:-1], features], dtype


def view(g, x, sizes, dtype, _):
    return *pick(g, [transpose, reshape, slice_axis, gather])(g, x, sizes, None), dtype


MOVES = [cast, through_floats, arithmetic, arithmetic, arithmetic, divide, of_one, compare, where]
MOVES += [reduce, pad, concat, matmul, view, view]


def random_integer_graph(g):
    """Adds a graph to a Sketch, with an open or a fixed batch, and gives its outputs."""
    sizes = [pick(g, [1, 3, 4, 6]) for _ in range(between(g, 1, 3))]
    batch, tensors = pick(g, ["N", "N", 1, 2]), []
    for _ in range(2):
        dtype = pick(g, [*INTEGERS, *USUAL, np.bool_])
        x = g.input(batch, *sizes, dtype=dtype)
        g.feeds[x] = values(g, g.feeds[x].shape, dtype)
        tensors.append((x, sizes, dtype))
    while len(tensors) < 14:
        x, sizes, dtype = tensors[-1] if between(g, 0, 3) else pick(g, tensors)
        made = pick(g, MOVES)(g, x, sizes, dtype, tensors)
        if made and math.prod(made[1]) < 2000:
            tensors.append(made)
    return sorted({tensors[-1][0], *(pick(g, tensors[2:])[0] for _ in range(6))})
