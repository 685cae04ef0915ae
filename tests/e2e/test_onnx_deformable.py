"""A deformable network, with seeded weights, against PyTorch. Needs --slow and torchvision."""

import pytest
from onnx_models import QUICKLY, assert_network_agrees
from wire import infer


@pytest.fixture
def torch(request):
    if not request.config.getoption("--slow"):
        pytest.skip("skipped: it needs --slow")
    pytest.importorskip("torchvision")
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    with module.no_grad():
        yield module


def serve_and_infer(torch, convd, path, precision, network, images):
    torch.onnx.export(
        network.eval(),
        (images,),
        path,
        dynamo=False,
        opset_version=19,
        input_names=["images"],
        output_names=["y"],
        dynamic_axes={"images": {0: "batch"}},
    )
    with convd.serve(path, *QUICKLY, "--precision", precision, "--max-batch", 2) as server:
        return infer(server, path.stem, {"images": images.numpy()})


def test_deformable_network(torch, convd, tmp_path, precision):
    from torchvision.ops import DeformConv2d

    def as_onnx(g, x, weights, offsets, mask, bias, *settings):
        numbers = [int(setting.node().t("value")) for setting in settings]
        return g.op(
            *("DeformConv", x, weights, offsets, bias, *[mask] * numbers[8]),
            strides_i=numbers[:2],
            pads_i=numbers[2:4] * 2,
            dilations_i=numbers[4:6],
            group_i=numbers[6],
            offset_group_i=numbers[7],
        )

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            conv = torch.nn.Conv2d
            self.stem, self.moves = conv(3, 32, 3, 2, 1), conv(32, 27, 3, 1, 1)
            self.first = DeformConv2d(32, 64, 3, 1, 1)
            self.more_moves = conv(64, 36, 3, 2, 2, 2)
            self.second = DeformConv2d(64, 48, 3, 2, 2, 2, groups=4)

        def forward(self, x):
            x = self.stem(x).relu()
            moves = self.moves(x)
            x = self.first(x, 8 * moves[:, :18], moves[:, 18:].sigmoid()).relu()
            return self.second(x, 20 * self.more_moves(x))

    torch.onnx.register_custom_op_symbolic("torchvision::deform_conv2d", as_onnx, 19)
    network, images = Network(), torch.rand(2, 3, 96, 80)
    got = serve_and_infer(torch, convd, tmp_path / "m.onnx", precision, network, images)
    assert_network_agrees(got, {"y": network(images).numpy()}, precision)
