"""Small transformers from both of PyTorch's exporters must batch. Needs --slow and PyTorch."""

import numpy as np
import pytest
from onnx_models import QUICKLY, assert_network_agrees, reference
from wire import infer

NETWORKS = {
    "vit": lambda models: models.VisionTransformer(64, 16, 2, 4, 64, 128, num_classes=10),
    "swin": lambda models: models.SwinTransformer([4, 4], 24, [2, 2], [2, 4], [4, 4]),
    "shufflenet": lambda models: models.ShuffleNetV2([2, 2, 2], [24, 48, 96, 192, 256]),
}


@pytest.mark.parametrize("exporter", ["script", "dynamo", "fixed"])
@pytest.mark.parametrize("name", NETWORKS)
def test_exported_network_batches(convd, request, tmp_path, name, exporter):
    if not request.config.getoption("--slow"):
        pytest.skip("skipped: it needs --slow")
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    if exporter == "dynamo":
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    network, x = NETWORKS[name](torchvision.models).eval(), torch.randn(3, 3, 64, 64)
    for parameter in network.parameters():  # some start as zeros, which would hide a fault
        parameter.data += 0.05 * torch.randn_like(parameter)
    options = {
        "script": {"dynamo": False, "dynamic_axes": {"x": {0: "n"}}},
        "dynamo": {"dynamo": True, "dynamic_shapes": ({0: torch.export.Dim("n")},)},
        "fixed": {"dynamo": False},
    }[exporter]
    path, x = tmp_path / "m.onnx", np.asarray(x)
    torch.onnx.export(network, (torch.from_numpy(x),), path, input_names=["x"], **options)
    expected = reference(path, {"x": x})
    with convd.serve(path, *QUICKLY, "--precision", "fp32", "--max-batch", 3) as server:
        for rows in (1, 2, 3):
            got = infer(server, "m", {"x": x[:rows]})
            assert_network_agrees(got, {key: y[:rows] for key, y in expected.items()})
