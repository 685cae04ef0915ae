"""RT-DETR and a deformable network, with seeded weights, against PyTorch. Needs --slow, torchvision
and transformers."""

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


def small_rt_detr(torch, images):
    """Its own initial weights would sample every query at the same offsets."""
    transformers = pytest.importorskip("transformers")
    backbone = transformers.RTDetrResNetConfig(
        depths=[1] * 4,
        hidden_sizes=[32, 64, 128, 256],
        embedding_size=32,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    settings = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[64, 128, 256],
        decoder_layers=2,
        num_queries=50,
    )
    network = transformers.RTDetrForObjectDetection(settings).eval()
    for weights in network.parameters():
        if weights.dim() > 1:
            weights.normal_(0, weights[0].numel() ** -0.5)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.train()
            norm.momentum = 1
    network(images)
    return network


def test_rt_detr(torch, convd, tmp_path, precision):
    """Rounding can reorder the queries or swap the last few, so each meets its nearest."""
    images = torch.rand(2, 3, 192, 192)

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = small_rt_detr(torch, images)

        def forward(self, x):
            found = self.network(x)
            return torch.cat([found.pred_boxes, found.logits.sigmoid()], -1)

    detector = Detector()
    got = serve_and_infer(torch, convd, tmp_path / "m.onnx", precision, detector, images)
    distances = torch.cdist(torch.tensor(got["y"]), detector(images), p=torch.inf).amin(2)
    limit, share = {"fp32": (1e-4, 1), "bf16": (0.2, 0.6)}.get(precision, (0.05, 0.9))
    assert (distances < limit).float().mean() >= share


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
