"""ONNX's own backend tests, graphs that other engines got wrong, and trained networks."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import (
    QUICKLY,
    SHARED,
    Case,
    assert_network_agrees,
    open_inputs,
    read_tensors,
    reference,
    shared_folder,
)
from wire import infer

# Their weights are all one number, so they say little, and they take minutes under a sanitizer.
SLOW = {"light_bvlc_alexnet", "light_densenet121", "light_inception_v1", "light_inception_v2"}
SLOW |= {"light_resnet50", "light_vgg19", "light_zfnet512"}
# Cases of these operators are served with all inputs but the first as constants.
NEED_CONSTANTS = {"AffineGrid", "CumSum", "DeformConv", "GRU", "LSTM", "MaxUnpool", "OneHot", "Pad"}
NEED_CONSTANTS |= {"NonMaxSuppression", "QLinearConv", "QLinearMatMul", "ReduceMax", "ReduceMin"}
NEED_CONSTANTS |= {"Resize", "TopK"}
SUITES = ["onnx-suite", "onnx-suite-more", "onnx-traps", "cases/operators"]
NETWORKS = {
    "mnist_cntk": (1, 1, 28, 28),
    "mtcnn_rnet_keras": (3, 24, 24, 3),
    "openseeface_detector": (2, 3, 224, 224),
    "point_history_lstm": (1, 32),
    "ppocr_cls": (3, 3, 48, 192),
    "selfie_segmentation": (1, 144, 256, 3),
    "super_resolution": (1, 1, 224, 224),
    "ultraface_rfb320": (1, 3, 240, 320),
    "yolox_nano": (1, 3, 416, 416),
    "yunet_n_dynamic": (2, 3, 96, 128),
}
FIXED_BATCH = {
    "mnist_cntk",
    "point_history_lstm",
    "selfie_segmentation",
    "yolox_nano",
    "ultraface_rfb320",
}


def case_folders():
    folders = [model for name in SUITES for model in (SHARED / name).glob("*/*.onnx")]
    return {model.parent.name: model.parent for model in sorted(folders)}


def prepare(folder, target):
    model = onnx.load(folder / "model.onnx")
    ports = open_inputs(model)
    arrays = read_tensors(folder / "test_data_set_0", "input")
    if not arrays:
        shape = [dim.dim_value for dim in ports[0].type.tensor_type.shape.dim]
        arrays = [(np.arange(np.prod(shape)).reshape(shape) / np.prod(shape)).astype(np.float32)]
    inputs = {port.name: array for port, array in zip(ports, arrays, strict=True)}
    operators = {node.op_type for node in model.graph.node}
    if folder.parent.name == "onnx-suite" or operators & NEED_CONSTANTS:
        for port in ports[1:]:
            tensor = numpy_helper.from_array(inputs.pop(port.name), port.name)
            model.graph.initializer.append(tensor)
    path = target / f"{folder.name}.onnx"
    onnx.save(model, path)
    names = [port.name for port in model.graph.output]
    expected = dict(zip(names, read_tensors(folder / "test_data_set_0", "output"), strict=True))
    return Case(path, inputs, expected)


def assert_case_passes(server, case):
    got = infer(server, case.path.stem, case.inputs)
    for name, expected in case.expected.items():
        assert (got[name].shape, got[name].dtype) == (expected.shape, expected.dtype)
        if expected.dtype == np.float16:  # its answers were rounded after every step
            np.testing.assert_allclose(got[name], expected, rtol=4e-3, atol=1e-5)
        elif expected.dtype.kind == "f":
            np.testing.assert_allclose(got[name], expected, rtol=1e-3, atol=1e-5)
        else:
            np.testing.assert_equal(got[name], expected)


SERVED = [name for name in case_folders() if name not in SLOW]


@pytest.fixture(scope="module")
def suite(convd, tmp_path_factory):
    shared_folder("onnx-suite")
    target, folders = tmp_path_factory.mktemp("suite"), case_folders()
    cases = {name: prepare(folders[name], target) for name in SERVED}
    paths = [case.path for case in cases.values()]
    with convd.serve(*paths, *QUICKLY, "--precision", "fp32") as server:
        yield server, cases


@pytest.mark.parametrize("name", SERVED)
def test_case(suite, name):
    server, cases = suite
    assert_case_passes(server, cases[name])


@pytest.mark.parametrize("name", sorted(SLOW))
def test_large_case(convd, tmp_path, request, name):
    if convd.device == "cpu" and not request.config.getoption("--slow"):
        pytest.skip("skipped: on a CPU it needs --slow")
    case = prepare(shared_folder("onnx-suite") / name, tmp_path)
    with convd.serve(case.path, *QUICKLY, "--precision", "fp32") as server:
        assert_case_passes(server, case)


@pytest.fixture(scope="module")
def networks():
    cases = {}
    for name, shape in NETWORKS.items():
        path = shared_folder("models") / f"{name}.onnx"
        most = 255 if name.startswith(("yolox", "yunet")) else 1
        pixels = np.random.default_rng(1).uniform(0, most, shape)
        inputs = {open_inputs(onnx.load(path))[0].name: pixels.astype(np.float32)}
        if name == "point_history_lstm":
            inputs["score_threshold"] = np.array(0.5, np.float32)
        cases[name] = Case(path, inputs, reference(path, inputs))
    return cases


@pytest.fixture(scope="module")
def network_server(convd, networks, precision, tmp_path_factory):
    models = [
        {
            "name": name,
            "path": str(networks[name].path),
            "input_shape": f"{next(iter(networks[name].inputs))}=" + "x".join(map(str, shape[1:])),
            "max_batch": shape[0],
        }
        for name, shape in NETWORKS.items()
    ]
    config = tmp_path_factory.mktemp("networks") / "config.json"
    config.write_text(json.dumps({"models": models}))
    with convd.serve("--config", config, *QUICKLY, "--precision", precision) as server:
        yield server


@pytest.mark.parametrize("name", NETWORKS)
def test_network(network_server, networks, name, precision):
    config = network_server.get(f"/v2/models/{name}/config").json()
    assert (config["max_batch_size"] == 0) == (name in FIXED_BATCH)
    got = infer(network_server, name, networks[name].inputs)
    assert_network_agrees(got, networks[name].expected, precision)
