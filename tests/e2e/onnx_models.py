"""ONNX models for tests: reading stored cases, writing small graphs, and ONNX Runtime's answers."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import ROOT
from networks import ERROR_LIMITS
from onnx import helper, numpy_helper

SHARED = Path(os.environ.get("CONVD_TEST_SHARED", ROOT.parent / "shared"))
QUICKLY = ("--tuning", "heuristic", "--workers", 1)


def shared_folder(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"skipped: {SHARED / name} is absent")
    return SHARED / name


def read_tensors(folder, kind):
    """The arrays of input_0.pb, input_1.pb, ... or of the outputs."""
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [
        numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")) for i in range(count)
    ]


def open_inputs(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    return [port for port in model.graph.input if port.name not in constants]


def reference(path, inputs):
    """ONNX Runtime's outputs by name. Its optimiser is off, since that has faults of its own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_network_agrees(got, expected, precision="fp32"):
    assert got.keys() == expected.keys()
    for name, wanted in expected.items():
        assert got[name].shape == wanted.shape, name
        wanted = wanted.astype(np.float64)
        error = np.sqrt(np.mean((got[name] - wanted) ** 2)) / max(np.sqrt(np.mean(wanted**2)), 0.01)
        assert error < ERROR_LIMITS[precision], f"{name}: error {error:.3g}"


@dataclass
class Case:
    path: Path
    inputs: dict
    expected: dict


class Sketch:
    """A graph being written: `g.Relu(x)` adds a node and gives its output's name. An operand that
    is not a name becomes an initializer: floats fp32, integers int64."""

    def __init__(self, opset=18, seed=0):
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.ports, self.feeds = [], [], [], {}

    def normal(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def input(self, *shape, rows=3, dtype=np.float32):
        """Declares an input and makes up its values. The size "N" is open, and fed with `rows`."""
        name = f"x{len(self.ports)}"
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.ports.append(helper.make_tensor_value_info(name, kind, shape))
        sizes = [rows if isinstance(size, str) else size for size in shape]
        whole = np.issubdtype(dtype, np.integer)
        values = self.random.integers(0, 256, sizes) if whole else self.normal(*sizes)
        self.feeds[name] = np.asarray(values, dtype)
        return name

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, operator):
        def add(*operands, outputs=1, **attributes):
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            names = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
            attributes.setdefault("name", f"{operator.lower()}{len(self.nodes)}")
            self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def conv(self, x, channels, filters, size=3, **attributes):
        depth = channels // attributes.get("group", 1)
        weights = self.normal(filters, depth, size, size, scale=(depth * size * size) ** -0.5)
        return self.Conv(x, weights, self.normal(filters), **attributes)

    def model(self, *outputs):
        ports = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "sketch", self.ports, ports, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        if any(node.domain == "com.microsoft" for node in self.nodes):
            opsets.append(helper.make_opsetid("com.microsoft", 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def save(self, path, *outputs):
        onnx.save(self.model(*outputs), path)
        return path

    def case(self, path, *outputs):
        return Case(self.save(path, *outputs), self.feeds, reference(path, self.feeds))
