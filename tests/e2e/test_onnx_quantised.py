"""Models with QuantizeLinear and DequantizeLinear, against ONNX Runtime."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from harness import QUICK, Convd
from numpy.typing import NDArray
from onnx import TensorProto, helper
from onnx_models import Case, Sketch, assert_network_agrees, reference
from onnxruntime import quantization

Arrays = dict[str, NDArray[Any]]
E4M3 = TensorProto.FLOAT8E4M3FN


def typed(g: Sketch, kind: int, values: list[float], *shape: int) -> str:
    """A constant whose elements are listed, where Sketch would write raw bytes."""
    g.initializers.append(helper.make_tensor(f"c{len(g.initializers)}", kind, shape, values))
    return g.initializers[-1].name


def pair(g: Sketch, x: Any, *scaling: Any, **attributes: Any) -> str:
    return g.DequantizeLinear(g.QuantizeLinear(x, *scaling, **attributes), *scaling, **attributes)


def with_ties(g: Sketch) -> str:
    """An input whose first row lies on the ties of the scale 0.25, and reaches past both ends."""
    x = g.input("N", 4, 10, 16)
    g.feeds[x][0] = (np.arange(-320, 320) / 8).reshape(4, 10, 16)
    return x


def pairs(g: Sketch) -> list[str]:
    x = with_ties(g)
    zeros = [np.int8(0), np.int8(-7), np.uint8(0), np.uint8(131), typed(g, E4M3, [0])]
    listed = typed(g, TensorProto.INT8, [5], 1)
    cast = g.Cast(np.int64(-3), to=TensorProto.INT8)
    each = [pair(g, x, scale, zero) for scale in (0.25, 0.0137) for zero in zeros]
    return [*each, pair(g, x, 0.25), pair(g, x, [0.25], listed), pair(g, x, 0.25, cast)]


def pairs_along_an_axis(g: Sketch) -> list[str]:
    x, scales = with_ties(g), [0.25, 0.01, 0.3, 2.0]
    return [
        pair(g, x, scales, np.int8([1, -128, 0, 127])),
        pair(g, x, scales, typed(g, E4M3, [0] * 4, 4)),
        pair(g, x, np.linspace(0.01, 0.4, 16), np.arange(16, dtype=np.uint8) * 9, axis=-1),
    ]


def codes_that_go_elsewhere(g: Sketch) -> list[str]:
    x, scaling = with_ties(g), (0.25, np.uint8(101))
    codes = g.QuantizeLinear(x, *scaling)
    pooled = g.MaxPool(codes, kernel_shape=[2, 2])
    return [
        codes,
        g.QuantizeLinear(x, 0.0137, output_dtype=TensorProto.INT8),
        g.DequantizeLinear(codes, 0.5, np.uint8(3)),
        g.DequantizeLinear(g.Transpose(pooled, perm=[0, 3, 1, 2]), *scaling),
    ]


def bytes_as_input(g: Sketch) -> list[str]:
    return [g.DequantizeLinear(g.input("N", 6, dtype=np.uint8), 0.02, np.uint8(128))]


def constants(g: Sketch) -> list[str]:
    x, codes = g.input("N", 2, 3, 4), g.random.integers(0, 256, (2, 3, 4))
    floats = [*np.linspace(-448, 448, 20), 2**-9, -(2**-7), 0.3, 0]
    stored = [
        g.DequantizeLinear(codes.astype(np.uint8), 0.1, np.uint8(77)),
        g.DequantizeLinear(codes.astype(np.int8), [0.1, 0.2], np.int8([0, -4]), axis=0),
        g.DequantizeLinear(codes.astype(np.int8), [0.1, 0.2, 0.7]),
        g.DequantizeLinear(np.int32([2**24 + 1, -70000, 3, 0]), [1e-7, 1e-4, 1, 2], axis=0),
        g.DequantizeLinear(typed(g, E4M3, floats, 2, 3, 4), 0.01),
        pair(g, g.normal(2, 3, 4), [0.5, 0.004, 0.02, 0.1], np.int8([3, 0, -9, 0]), axis=2),
        pair(g, g.normal(2, 3, 4), 0.003, typed(g, E4M3, [0])),
    ]
    return [g.Mul(x, constant) for constant in stored]


EXACT_GRAPHS = [pairs, pairs_along_an_axis, codes_that_go_elsewhere, bytes_as_input, constants]


def run(convd: Convd, model: Path, case: Case, folder: Path) -> Arrays:
    (rows,) = case.inputs.values()
    np.save(folder / "x.npy", rows)
    convd.run("run", model, folder / "x.npy", "--top", 0, "--output", folder, *QUICK)
    return {name: np.load(folder / f"{name}.npy") for name in case.expected}


@pytest.mark.parametrize("build", EXACT_GRAPHS)
def test_the_rounding_is_the_same_to_the_bit(
    convd: Convd, tmp_path: Path, build: Callable[[Sketch], list[str]]
) -> None:
    g = Sketch(opset=21)
    case = g.case(tmp_path / "m.onnx", *build(g))
    np.testing.assert_equal(run(convd, case.path, case, tmp_path), case.expected)
    convd.run("convert", case.path, tmp_path / "m.json")
    np.testing.assert_equal(run(convd, tmp_path / "m.json", case, tmp_path), case.expected)


def test_a_pair_is_one_layer_that_keeps_its_scale(convd: Convd, tmp_path: Path) -> None:
    g = Sketch(opset=21)
    x = pair(g, g.input("N", 3, 6, 6), 0.0137, np.uint8(131))
    y = pair(g, g.Conv(x, pair(g, g.normal(4, 3, 3, 3), 0.02, np.int8(0))), 0.5, np.int8(-7))
    convd.run("convert", g.save(tmp_path / "m.onnx", y), tmp_path / "m.json")
    model = json.loads((tmp_path / "m.json").read_text())
    first, conv, last = model["layers"]
    assert (first["function"], first["beta"], conv["op"]) == ("quantise_uint8", 131, "conv")
    assert np.float32(first["alpha"]) == np.float32(0.0137)
    assert (last["function"], last["alpha"], last["beta"]) == ("quantise_int8", 0.5, -7)

    for change, cause in [({"alpha": 0}, "scale (alpha) is 0"), ({"beta": 128}, "-128 to 127")]:
        edited = model | {"layers": [first, conv, last | change]}
        (tmp_path / "m.json").write_text(json.dumps(edited))
        assert cause in convd.run("tune", tmp_path / "m.json", status=1).stderr


class Feeder(quantization.CalibrationDataReader):
    def __init__(self, feeds: Arrays) -> None:
        self.left = [feeds]

    def get_next(self) -> Arrays | None:
        return self.left.pop() if self.left else None


def quantised_network(folder: Path, **options: Any) -> tuple[Path, Arrays]:
    g = Sketch(opset=21)
    x = g.Relu(g.conv(g.input("N", 3, 12, 12, rows=8), 3, 8, pads=[1] * 4))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = g.Relu(g.Add(g.conv(x, 8, 8, pads=[1] * 4, group=2), x))
    x = g.Flatten(g.GlobalAveragePool(g.conv(x, 8, 16, size=1)))
    model = g.model(g.Gemm(x, g.normal(10, 16), g.normal(10), transB=1))
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "float.onnx")
    path = folder / "quantised.onnx"
    quantization.quantize_static(folder / "float.onnx", path, Feeder(g.feeds), **options)
    return path, g.feeds


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
def test_a_network_from_quantize_static(
    convd: Convd, tmp_path: Path, activations: str, per_channel: bool
) -> None:
    kind = quantization.QuantType[activations]
    path, feeds = quantised_network(tmp_path, activation_type=kind, per_channel=per_channel)
    case = Case(path, feeds, reference(path, feeds))
    assert_network_agrees(run(convd, path, case, tmp_path), case.expected)
    with pytest.raises(AssertionError):  # so the limit tells rounding from none
        assert_network_agrees(reference(tmp_path / "float.onnx", feeds), case.expected)


REFUSED: dict[str, Callable[[Sketch, str], str]] = {
    "blocked quantisation is not supported; quantise the model per": lambda g, x: g.QuantizeLinear(
        x, np.ones((2, 2)), block_size=2, name="q"
    ),
    "is INT4, which is not supported; quantise the model to INT8": lambda g, x: g.Mul(
        x, g.DequantizeLinear(typed(g, TensorProto.INT4, [1, 2, 3, 4], 4), 0.5, name="q")
    ),
    "it quantises to INT16": lambda g, x: g.QuantizeLinear(x, 1.0, np.int16(0), name="q"),
    "it quantises to FLOAT8E5M2": lambda g, x: g.QuantizeLinear(
        x, 1.0, output_dtype=TensorProto.FLOAT8E5M2, name="q"
    ),
    "saturate=0": lambda g, x: g.QuantizeLinear(x, 1.0, output_dtype=E4M3, saturate=0, name="q"),
    "its scale is 0": lambda g, x: g.QuantizeLinear(x, [1.0, 0, 1, 1], name="q"),
    "does not suit axis 1 of [2, 4]": lambda g, x: g.QuantizeLinear(x, [1.0, 2.0], name="q"),
    "but its zero point [2]": lambda g, x: g.QuantizeLinear(x, 1.0, np.int8([0, 0]), name="q"),
    "input 1 must be a constant": lambda g, x: g.QuantizeLinear(x, g.ReduceMax(x), name="q"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_other_forms_are_refused_by_node(convd: Convd, tmp_path: Path, cause: str) -> None:
    g = Sketch(opset=21)
    path = g.save(tmp_path / "m.onnx", REFUSED[cause](g, g.input(2, 4)))
    log = convd.run("tune", path, status=1).stderr
    assert cause in log and "(at q)" in log
