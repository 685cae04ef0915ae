"""Concats and slices along channels share memory with their neighbours instead of copying."""

import json
import shutil

import numpy as np
import pytest
from onnx_models import Sketch, assert_network_agrees
from test_eight_bits import distance, on_cpu
from test_half_precision import halves  # noqa: F401

OPTIONS = ["--tuning", "heuristic", "--max-batch", 2, "--threads", 1]
SIDE = 4


def run(convd, case, folder, *options):
    files = []
    for name, values in case.inputs.items():
        np.save(folder / f"{name}.npy", values)
        files.append(f"{name}={folder / name}.npy")
    shutil.rmtree(folder / "out", ignore_errors=True)
    convd.run("run", case.path, *files, "--top", 0, "--output", folder / "out", *OPTIONS, *options)
    return {
        name: np.load(next((folder / "out").glob(f"*{name}.npy"))).reshape(wanted.shape)
        for name, wanted in case.expected.items()
    }


def steps(convd, case, *options):
    """What each step does, such as "concat 8x4x4>8x4x4"."""
    result = convd.run("explain", case.path, "--json", "--batches", 1, *OPTIONS, *options)
    return [row["shape"] for row in json.loads(result.stdout)[0]["layers"]]


def moves(convd, case, *options):
    return [step for step in steps(convd, case, *options) if "concat" in step or "copy" in step]


def cut(g, x, first, end):
    return g.Slice(x, [first], [end], [1])


def dense_block(g, x):
    """Twelve growing concats, of which the last are nested."""
    maps = [x]
    for i in range(12):
        maps.append(g.Relu(g.conv(g.Concat(*maps, axis=1), 16 * (i + 1), 16, 1)))
    return g.conv(g.Concat(*maps, axis=1), 16 * 13, 5, 1)


def split_and_join(g, x):
    """YOLO's C2f."""
    left, right = g.Split(g.conv(x, 16, 32, 1), axis=1, num_outputs=2, outputs=2)
    last = g.Add(right, g.conv(right, 16, 16, pads=[1] * 4))
    return g.conv(g.Concat(left, right, last, axis=1), 48, 5, 1)


def joined_output(g, x):
    """Nearest upsampling writes into its part too, and the last part may be ragged."""
    small = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    return g.Concat(g.Resize(small, "", [1.0, 1.0, 2.0, 2.0]), x, g.conv(x, 16, 19, 1), axis=1)


@pytest.mark.parametrize("network", [dense_block, split_and_join, joined_output])
def test_nothing_is_copied(convd, tmp_path, network):
    g = Sketch()
    case = g.case(tmp_path / "m.onnx", network(g, g.conv(g.input("N", 3, SIDE, SIDE), 3, 16, 1)))
    assert len(moves(convd, case)) == (network is joined_output)
    assert_network_agrees(run(convd, case, tmp_path), case.expected, "tf32")


def test_only_what_cannot_be_placed_is_copied(convd, tmp_path):
    g = Sketch()
    x = g.input("N", 16, SIDE, SIDE)
    joined = g.Concat(g.conv(x, 16, 32, 1), x, g.conv(x, 16, 32, 1), axis=1)
    case = g.case(tmp_path / "m.onnx", g.conv(joined, 80, 5))
    assert moves(convd, case) == ["concat 16x4x4>16x4x4"]
    assert_network_agrees(run(convd, case, tmp_path), case.expected, "tf32")


def test_a_constant_is_still_written_where_buffers_are_shared(convd, tmp_path):
    """Its layer has no inputs, so none of them is out of place."""
    g = Sketch()
    y = split_and_join(g, g.conv(g.input(1, 3, SIDE, SIDE), 3, 16, 1))
    case = g.case(tmp_path / "m.onnx", g.Concat(g.normal(1, 5, 1, SIDE), y, axis=2))
    assert_network_agrees(run(convd, case, tmp_path, "--precision", "fp32"), case.expected)


def shuffled(g, x, channels, groups=2):
    split = g.Reshape(x, [0, groups, channels // groups, SIDE, SIDE])
    return g.Reshape(g.Transpose(split, perm=[0, 2, 1, 3, 4]), [0, channels, SIDE, SIDE])


def shuffle_network(g, half, blocks):
    """A stage of ShuffleNet V2, and the convolution after it."""
    x = g.input("N", 3, SIDE, SIDE)
    left, right = g.conv(x, 3, half, 1), g.conv(x, 3, half, 1)
    for _ in range(blocks):
        x = shuffled(g, g.Concat(left, right, axis=1), 2 * half)
        left, right = cut(g, x, 0, half), g.Relu(g.conv(cut(g, x, half, 2 * half), half, half, 1))
    return g.conv(shuffled(g, g.Concat(left, right, axis=1), 2 * half), 2 * half, 5)


@pytest.mark.parametrize(("half", "blocks", "picks"), [(58, 7, 8), (24, 0, 0), (24, 12, 14)])
def test_a_shuffled_channel_moves_at_most_once(convd, tmp_path, half, blocks, picks):
    """The longest stage outgrows its pool, and so picks one more half."""
    g = Sketch()
    case = g.case(tmp_path / "m.onnx", shuffle_network(g, half, blocks))
    others = [step.split()[0] for step in steps(convd, case) if not step.startswith("conv")]
    assert others == ["resample"] * picks
    assert_network_agrees(run(convd, case, tmp_path, "--precision", "fp32"), case.expected)


@pytest.mark.parametrize("network", [split_and_join, lambda g, _: shuffle_network(g, 58, 2)])
def test_eight_bits_give_what_their_simulation_does(convd, hopper, tmp_path, network):
    g = Sketch()
    x = g.conv(g.input("N", 3, SIDE, SIDE), 3, 16, 1) if network is split_and_join else None
    case = g.case(tmp_path / "m.onnx", network(g, x))
    (tmp_path / "samples").mkdir()
    np.save(tmp_path / "samples" / "x.npy", g.normal(8, 3, SIDE, SIDE))
    path = tmp_path / "s.json"
    on_cpu(convd).run(
        "calibrate", case.path, tmp_path / "samples", "--output", path, "--error-limit", 9
    )
    scales = json.loads(path.read_text())
    for layer in scales["layers"].values():
        layer["int8"].pop("keep_fp16", None)
    path.write_text(json.dumps(scales))
    (exact,) = case.expected.values()
    (simulated,) = run(
        on_cpu(convd), case, tmp_path, "--simulate", "int8", "--scales", path
    ).values()
    (got,) = run(hopper, case, tmp_path, "--precision", "int8", "--scales", path).values()
    assert distance(got, simulated) < distance(simulated, exact) < 0.2


def group_norm(g, x):
    y = g.InstanceNormalization(g.Reshape(x, [0, 4, -1]), [1.0] * 4, [0.0] * 4)
    return g.Reshape(y, g.Shape(x))


def layer_norm(g, x, mean_axis=1, variance_axis=1):
    mean = g.ReduceMean(x, [mean_axis])
    variance = g.ReduceMean(g.Pow(g.Sub(x, mean), 2.0), [variance_axis])
    return g.Div(g.Sub(x, mean), g.Sqrt(g.Add(variance, 1e-5)))


def not_a_norm(g, x):
    return layer_norm(g, x, variance_axis=2)


@pytest.mark.parametrize("norm", [group_norm, layer_norm, not_a_norm])
def test_a_norm_that_is_spelt_out_is_one_layer_and_a_scale(convd, tmp_path, norm):
    g = Sketch()
    y = norm(g, g.conv(g.input("N", 3, SIDE, SIDE), 3, 24, 1))
    y = g.Add(g.Mul(y, g.normal(24, 1, 1)), g.normal(24, 1, 1))
    case = g.case(tmp_path / "m.onnx", g.Relu(y))
    layers = [layer.split()[0] for step in steps(convd, case) for layer in step.split(" + ")]
    assert (layers == ["conv", "normalise", "scale"]) == (norm is not not_a_norm)
    assert_network_agrees(run(convd, case, tmp_path, "--precision", "fp32"), case.expected)


def random_network(seed, path):
    """Every tensor that nothing else reads goes to an output, most of them through a sum."""
    g = Sketch(seed=seed)
    pick = g.random.choice
    unread, tensors = set(), [(g.input("N", 32, SIDE, SIDE), 32)]

    def take():
        x, channels = tensors[-1 - min(g.random.geometric(0.35) - 1, len(tensors) - 1)]
        unread.discard(x)
        return x, channels

    for _ in range(40):
        x, channels = take()
        kind = pick(["conv", "conv", "concat", "concat", "slice", "residual", "relu", "shuffle"])
        if kind == "concat" and channels < 100:
            parts = [(x, channels), *(take() for _ in range(pick([1, 1, 2, 3])))]
            parts = parts[:: pick([1, -1])]
            y, channels = g.Concat(*(p for p, _ in parts), axis=1), sum(c for _, c in parts)
            y = shuffled(g, y, channels) if channels % 2 == 0 and pick(3) == 0 else y
        elif kind == "slice" and channels > 16:
            first = int(pick([0, 3, 8, 16, 16]))
            end = min(first + int(pick([16, 16, 19, 32, 999])), channels)
            y, channels = cut(g, x, first, end), end - first
        elif kind == "residual" and channels < 100:
            y = g.Add(g.conv(g.Tanh(x), channels, channels, 1), x)
        elif kind == "relu":
            y = g.Relu(x)
        elif kind == "shuffle" and channels % 2 == 0:
            y = shuffled(g, x, channels)
        else:
            filters, size = int(pick([16, 16, 32, 32, 8, 18])), int(pick([1, 1, 3]))
            y, channels = g.conv(x, channels, filters, size, pads=[size // 2] * 4), filters
        tensors.append((y, channels))
        unread.add(y)
    outputs = [x if pick(4) == 0 else g.conv(x, c, 4, 1) for x, c in tensors if x in unread]
    return g.case(path, *outputs)


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(convd, tmp_path, seed):
    case = random_network(seed, tmp_path / "m.onnx")
    assert_network_agrees(run(convd, case, tmp_path, "--precision", "fp32"), case.expected)


@pytest.mark.parametrize("seed", range(100, 103))
def test_random_networks_in_fp16(halves, tmp_path, seed):  # noqa: F811
    case = random_network(seed, tmp_path / "m.onnx")
    got = run(halves, case, tmp_path, "--precision", "fp16")
    assert_network_agrees(got, case.expected, "fp16")
