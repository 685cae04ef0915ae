"""ONNX files as people have them: saved in other ways, damaged, or asking for what convd lacks."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import QUICKLY, Sketch, assert_network_agrees, reference
from wire import decode, infer


def classifier(*shape):
    g = Sketch()
    x = g.Relu(g.conv(g.input(*(shape or ("N", 3, 8, 8))), 3, 16))
    return g, g.model(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.normal(16, 5), g.normal(5)))


def refusal(convd, path, *options):
    return convd.run("tune", path, *options, status=1).stderr


def assert_converted_model_agrees(convd, tmp_path, case, x, **tolerance):
    convd.run("convert", case.path, tmp_path / "m.json")
    np.save(tmp_path / "x.npy", case.inputs[x])
    options = [*QUICKLY, "--precision", "fp32", "--output", tmp_path]
    convd.run("run", tmp_path / "m.json", tmp_path / "x.npy", *options)
    for name, expected in case.expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), expected, **tolerance)


def save_externally(model, path, **options):
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, **options)


def as_constant_nodes(model):
    graph = model.graph
    for tensor in graph.initializer:
        graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    del graph.initializer[:]


def as_listed_inputs(model):
    for tensor in model.graph.initializer:
        port = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        model.graph.input.insert(0, port)


def as_typed_lists(model):
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor).ravel()
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, values))


def with_nodes_reversed(model):
    model.graph.node.reverse()


def with_one_name_for_all_nodes(model):
    for node in model.graph.node:
        node.name = "layer"


def with_an_unused_unknown_node(model):
    model.graph.node.append(helper.make_node("Mystery", ["x0"], ["unused"]))


def with_minus_one_for_the_batch(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1


REWRITES = [as_constant_nodes, as_listed_inputs, as_typed_lists, with_nodes_reversed]
REWRITES += [with_one_name_for_all_nodes, with_an_unused_unknown_node, with_minus_one_for_the_batch]


def test_every_way_of_saving_gives_the_same_bits(convd, tmp_path):
    g, model = classifier()
    onnx.save(model, tmp_path / "plain.onnx")
    onnx.save(model, tmp_path / "misnamed.bin")
    for rewrite in REWRITES:
        model = classifier()[1]
        rewrite(model)
        onnx.save(model, tmp_path / f"{rewrite.__name__}.onnx")
    save_externally(classifier()[1], tmp_path / "one_file.onnx", location="weights.data")
    save_externally(classifier()[1], tmp_path / "many_files.onnx", all_tensors_to_one_file=False)
    paths = [*tmp_path.glob("*.onnx"), tmp_path / "misnamed.bin"]
    with convd.serve(*paths, *QUICKLY, "--precision", "fp32", "--max-batch", 4) as server:
        plain = infer(server, "plain", g.feeds)
        assert_network_agrees(plain, reference(tmp_path / "plain.onnx", g.feeds))
        for path in paths:
            np.testing.assert_equal(infer(server, path.stem, g.feeds), plain, err_msg=path.stem)


@pytest.mark.parametrize("raw", [True, False])
def test_a_model_in_fp16(convd, tmp_path, raw):
    g = Sketch()
    weights = g.normal(4, 3, 3, 3).astype(np.float16)
    model = g.model(g.Conv(g.input("N", 3, 6, 6, dtype=np.float16), weights))
    expected = reference(model.SerializeToString(), g.feeds)
    if not raw:
        as_typed_lists(model)
    onnx.save(model, tmp_path / "half.onnx")
    with convd.serve(tmp_path / "half.onnx", *QUICKLY, "--max-batch", 4) as server:
        assert_network_agrees(infer(server, "half", g.feeds), expected, "fp16")


def test_open_sizes_are_asked_for_with_an_option_that_works(convd, tmp_path):
    path = tmp_path / "open.onnx"
    onnx.save(classifier("N", 3, "height", "width")[1], path)
    option = convd.run("convert", path, tmp_path / "m.json", status=1).stderr.split()[-2:]
    assert option == ["--input-shape", "x0=3x224x224"]
    for given, shape in [(option[1], [-1, 3, 224, 224]), ("2x3x5x7", [2, 3, 5, 7])]:
        with convd.serve(path, *QUICKLY, "--max-batch", 1, "--input-shape", given) as server:
            assert server.get("/v2/models/open").json()["inputs"][0]["shape"] == shape
    assert "axis 1 is already fixed at 3" in refusal(convd, path, "--input-shape", "1x8x8")
    assert "give the 3 after the batch" in refusal(convd, path, "--input-shape", "8x8")


def test_all_that_is_unsupported_is_listed_at_once(convd, tmp_path):
    g = Sketch()
    x = g.input("N", 4, 6, 6)
    _, extra = g.Relu(x, outputs=2)
    outputs = [
        g.Relu(g.Det(g.Det(x, name="first"), name="second"), novelty=1, name="behind"),
        g.Conv(x, domain="com.example", name="custom"),
        g.Pad(x, [0] * 8, mode="mirror", name="padding"),
        g.Conv(x, x, name="dynamic"),
        g.Neg(extra, name="reader"),
    ]
    message = refusal(convd, g.save(tmp_path / "m.onnx", *outputs))
    assert message.count("\n") == 1
    for part in [
        "unsupported operator Det (at first, second)",
        "unsupported attribute novelty of Relu (at behind)",
        "unsupported operator com.example.Conv (at custom)",
        'mode "mirror" is not supported (at padding)',
        "Conv: its input 1 must be a constant or follow from shapes (at dynamic)",
        "an extra output of Relu that is not supported (at reader)",
    ]:
        assert part in message


def test_faults_behind_the_first_are_listed_too(convd, tmp_path):
    g = Sketch()
    x = g.input("N", 4, "height", 6)
    lost = g.Novel(g.Add(x, g.input("N", 1, dtype=np.uint64)), name="first")
    _, extra = g.AveragePool(lost, kernel_shape=[2, 2], auto_pad="SOME", outputs=2, name="pool")
    outputs = [
        g.Resize(lost, "", [1.0] * 4, mode="area", nearest_mode="even", name="resize"),
        g.Cast(lost, to=TensorProto.STRING, name="cast"),
        g.Dropout(lost, 0.5, True, name="dropout"),
        g.Tile(x, lost, name="tile"),
        g.Neg(extra, name="reader"),
        g.Reshape(x, g.Shape(lost), name="blameless"),
    ]
    message = refusal(convd, g.save(tmp_path / "m.onnx", *outputs))
    assert message.count("\n") == 1
    assert "blameless" not in message
    for part in [
        'input "x1": it is UINT64',
        "--input-shape x0=4x224x6",
        "unsupported operator Novel (at first)",
        'auto_pad "SOME" is not supported (at pool)',
        'mode "area" is not supported (at resize)',
        'nearest_mode "even" is not supported (at resize)',
        "a cast to STRING is not supported (at cast)",
        "evaluation mode (at dropout)",
        "must be a constant or follow from shapes (at tile)",
        "an extra output of AveragePool that is not supported (at reader)",
    ]:
        assert part in message


def test_a_long_refusal_loses_no_operator_and_no_node(convd, tmp_path):
    g = Sketch()
    x = g.input("N", 4)
    nodes = [(f"Novel{i % 40 if i < 400 else 0}", f"/block{i}/novel") for i in range(1000)]
    for operator, name in nodes:
        x = getattr(g, operator)(x, name=name)
    message = refusal(convd, g.save(tmp_path / "m.onnx", x))
    listed = re.findall(r"^convd: error: unsupported operator (\w+) \(at (.*)\)$", message, re.M)
    assert sorted((op, name) for op, names in listed for name in names.split(", ")) == sorted(nodes)
    assert "the log above has every node" in message.splitlines()[-1]


WHOLE = classifier()[1].SerializeToString()
OTHER_FILES = {
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "a PyTorch checkpoint": b"PK\x03\x04" + bytes(60),
    "an HTML page": b"<!DOCTYPE html><title>404</title>",
    "an empty file": b"",
    "cut off or damaged": WHOLE[: len(WHOLE) // 2],
    "names no opset": WHOLE[:-6],
    "not an ONNX model": b"just some text\n",
    # A graph of three million empty nodes.
    "more memory than": b"\x08\x07\x3a\x80\x9b\xee\x02" + b"\x0a\x00" * 3_000_000,
}


@pytest.mark.parametrize("cause", OTHER_FILES)
def test_another_file_is_named_for_what_it_is(convd, tmp_path, cause):
    (tmp_path / "m.onnx").write_bytes(OTHER_FILES[cause])
    assert cause in refusal(convd, tmp_path / "m.onnx")


BROKEN_GRAPHS = {
    "depends on itself": lambda g, x: g.Add(x, "t0_0"),
    "nothing makes it": lambda g, x: g.Add(x, "absent"),
    "its input 1 is missing": lambda g, x: g.Add(x),
    "do not broadcast": lambda g, x: g.Add(x, g.normal(5)),
    "cannot reshape": lambda g, x: g.Reshape(x, [1, 7, -1]),
    "axis 4 is not one of 4": lambda g, x: g.Softmax(x, axis=4),
    "names axis 1 twice": lambda g, x: g.Transpose(x, perm=[0, 1, 1, 2]),
    "index 6 is outside": lambda g, x: g.Gather(x, [0, 6], axis=2),
    "strides holds 0": lambda g, x: g.conv(x, 4, 4, strides=[0, 1]),
    "do not suit input": lambda g, x: g.conv(x, 5, 4),
    "does not fit axis 2": lambda g, x: g.conv(x, 4, 4, 7),
    "passes the limit": lambda g, x: g.Expand(x, [2**20, 2**20, 1, 1, 1]),
    "more constants than": lambda g, x: g.Add(x, g.ReduceSum(g.Exp(g.ConstantOfShape([2**30])))),
    "must be a constant": lambda g, x: g.Reshape(x, g.Cast(x, to=TensorProto.INT64)),
    "BatchNormalization: it is in training": lambda g, x: g.BatchNormalization(
        x, *np.ones((4, 4)), training_mode=1
    ),
    "training mode": lambda g, x: g.Dropout(x, 0.5, True),
}


@pytest.mark.parametrize("cause", BROKEN_GRAPHS)
def test_a_broken_graph_is_refused_with_the_cause(convd, tmp_path, cause):
    g = Sketch()
    output = BROKEN_GRAPHS[cause](g, g.input(1, 4, 6, 6))
    assert cause in refusal(convd, g.save(tmp_path / "m.onnx", output))


def test_weights_of_the_wrong_length_are_refused(convd, tmp_path):
    model = classifier()[1]
    model.graph.initializer[1].raw_data = bytes(60)
    onnx.save(model, tmp_path / "m.onnx")
    assert 'tensor "c1" of shape [16] has 60 bytes' in refusal(convd, tmp_path / "m.onnx")


def test_external_data_stays_inside_the_folder(convd, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    save_externally(classifier()[1], tmp_path / "m.onnx", location="model.data")
    model = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    (folder / "link").symlink_to(tmp_path / "model.data")
    (folder / "short").write_bytes((tmp_path / "model.data").read_bytes()[:100])
    for location, cause in [
        ("../model.data", "inside the model's folder"),
        (str(tmp_path / "model.data"), "inside the model's folder"),
        ("link", "inside the model's folder"),
        ("absent", "no such file"),
        ("short", "cut off"),
    ]:
        for tensor in model.graph.initializer:
            next(e for e in tensor.external_data if e.key == "location").value = location
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        assert cause in refusal(convd, folder / "m.onnx")


def test_deeply_nested_subgraphs_are_not_followed(convd, tmp_path):
    def field(number, body):
        length, prefix = len(body), bytes([number << 3 | 2])
        while length > 127:
            length, prefix = length >> 7, prefix + bytes([length & 127 | 128])
        return prefix + bytes([length]) + body

    graph = b""
    for _ in range(10_000):  # a node, with an attribute, with a graph
        graph = field(1, field(2, b"y") + field(4, b"If") + field(5, field(6, graph)))
        graph += field(12, field(1, b"y"))
    g = Sketch()
    g.input(1, 3)
    model = g.model("y")
    graph += model.graph.SerializeToString()
    model.ClearField("graph")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString() + field(7, graph))
    assert "nested more than 32 deep" in refusal(convd, tmp_path / "m.onnx")


def test_convert_overwrites_nothing_and_leaves_nothing_half_done(convd, tmp_path):
    source, target = tmp_path / "m.onnx", tmp_path / "m.json"
    onnx.save(classifier("N", 3, "height", "width")[1], source)
    (tmp_path / "m.safetensors").write_text("precious")
    done = convd.run("convert", source, target, "--input-shape", "3x8x8", status=1)
    assert "File exists" in done.stderr
    assert (tmp_path / "m.safetensors").read_text() == "precious"
    assert not target.exists()
    assert "ending in .json" in convd.run("convert", source, source, status=2).stderr

    (tmp_path / "n.labels.json").write_text("precious")
    (tmp_path / "names").write_text("\n".join("abcde"))
    options = ["--input-shape", "3x8x8", "--labels", tmp_path / "names"]
    done = convd.run("convert", source, tmp_path / "n.json", *options, status=1)
    assert "File exists" in done.stderr
    assert [path.read_text() for path in tmp_path.glob("n.*")] == ["precious"]
    done = convd.run("convert", source, target, *options, "--input-shape", "3x9x9", status=1)
    assert "a layer list has one shape" in done.stderr


@pytest.mark.parametrize(
    "names", [("x0", "b"), ("a", "a#2"), ("x0", "x0@0"), ("output_1", "b")], ids="+".join
)
def test_a_node_may_have_a_name_that_convd_gives_to_something_else(convd, tmp_path, names):
    g = Sketch()
    x = g.input("N", 4, 3, 3)
    doubled = g.ConvTranspose(x, g.normal(4, 4, 2, 2), strides=[2, 2], name=names[0])
    y = g.conv(doubled, 4, 5, name=names[1])
    case = g.case(tmp_path / "m.onnx", y, g.Transpose(x, perm=[0, 1, 3, 2]))
    (plan,) = json.loads(convd.run("explain", case.path, *QUICKLY, "--json").stdout)
    steps = [name for row in plan["layers"] for name in row["layer"].split("+")]
    assert len({x, *steps}) == 1 + len(steps)

    assert_converted_model_agrees(convd, tmp_path, case, x, atol=1e-4)


def test_convert_keeps_infinite_constants(convd, tmp_path):
    g = Sketch()
    x = g.input("N", 4)
    masked = g.Softmax(g.Add(x, [0, -np.inf, 0, -np.inf]))
    padded = g.Pad(x, [0, 1, 0, 1], -np.inf)
    case = g.case(tmp_path / "m.onnx", masked, padded, g.Where(g.Less(x, 0.0), np.inf, x))
    assert_converted_model_agrees(convd, tmp_path, case, x, rtol=1e-5)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("fitting", [("--crop-fraction", "0.9"), ("--pad-value", "114")])
def test_convert_carries_preprocessing_and_labels(convd, tmp_path, fitting, channels_last):
    g = Sketch()
    x = (
        g.Transpose(g.input("N", 6, 8, 3), perm=[0, 3, 1, 2])
        if channels_last
        else g.input("N", 3, 6, 8)
    )
    source = g.save(tmp_path / "m.onnx", g.Flatten(g.GlobalAveragePool(g.conv(x, 3, 3))))
    names = ['a "cat"', "two\nlines", "Bär"]
    (tmp_path / "names.json").write_text(json.dumps(names))
    options = [*fitting, "--labels", tmp_path / "names.json", "--interpolation", "bicubic"]
    options += ["--channel-order", "bgr", "--scale", "1/127", "--mean", "1,0.2,1/3", "--std", "0.7"]
    convd.run("convert", source, tmp_path / "m.json", *options)
    np.save(tmp_path / "x.npy", g.random.integers(0, 256, (20, 11, 3), np.uint8))
    run = [tmp_path / "x.npy", *QUICKLY, "--json"]
    reply = json.loads(convd.run("run", tmp_path / "m.json", *run).stdout)
    assert reply == json.loads(convd.run("run", source, *run, *options).stdout)
    assert {guess["label"] for guess in reply["predictions"][0]} == set(names)


@pytest.mark.parametrize(
    ("op", "change", "cause"),
    [
        ("map", {"x": {"pixels": [1, 0, 0, 5, 1], "channels": [0, 0, 1, 0, 0]}}, "read outside"),
        ("map", {"out": {"pixels": [0, 0, 0, 1, 1], "channels": [0, 0, 1, 0, 0]}}, "once"),
        ("map", {"shape": [4, 5, 6]}, "once"),
        ("map", {"function": "neg"}, "do not suit a map"),
        ("map", {"function": "mull"}, 'did you mean "mul"'),
        ("map", {"weights": 4}, "read outside"),
        ("map", {"loops": [4, 5, 5]}, "a step for each loop"),
        ("resample", {"extent": 2}, "holds the index"),
        ("resample", {"extent": 6}, "read outside"),
        ("resample", {"taps": 2}, "do not suit a resample"),
        ("concat", {"shape": [9, 5, 7]}, "do not add up"),
        ("concat", {"run": 7}, "do not add up"),
    ],
)
def test_an_edited_general_layer_is_checked(convd, tmp_path, op, change, cause):
    g = Sketch()
    x = g.Pad(g.Mul(g.input("N", 4, 5, 5), g.normal(5)), [0, 0, 0, 1, 0, 0, 0, 1])
    path = tmp_path / "m.json"
    convd.run("convert", g.save(tmp_path / "m.onnx", g.Concat(x, x, axis=1)), path)
    document = json.loads(path.read_text())
    next(layer for layer in document["layers"] if layer["op"] == op).update(change)
    path.write_text(json.dumps(document))
    assert cause in refusal(convd, path)


def test_a_converted_model_keeps_the_shape_that_its_loops_are_for(convd, tmp_path):
    g = Sketch()
    source = g.save(tmp_path / "m.onnx", g.Transpose(g.input("N", 4, 5, 5), perm=[0, 1, 3, 2]))
    convd.run("convert", source, tmp_path / "m.json")
    assert "convert it again" in refusal(convd, tmp_path / "m.json", "--input-shape", "4x6x6")


@pytest.mark.parametrize("declared", [np.float32, np.uint8])
@pytest.mark.parametrize("layout", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["nchw", "nhwc"])
def test_bgr_treats_the_same_bytes_alike_on_every_route(convd, tmp_path, layout, declared):
    g = Sketch()
    pixels = g.random.integers(0, 256, (2, 3, 4, 5), np.uint8)
    sent = pixels.transpose(layout)
    x = g.input("N", *sent.shape[1:], dtype=declared)
    y = g.Neg(g.Cast(x, to=TensorProto.FLOAT))
    options = [*QUICKLY, "--precision", "fp32", "--channel-order", "bgr", "--scale", 1]
    ordered = pixels if declared is np.uint8 else pixels[:, ::-1]
    expected = -ordered.transpose(layout).astype(np.float32)
    np.save(tmp_path / "x.npy", sent)
    with convd.serve(g.save(tmp_path / "m.onnx", y), *options, "--max-batch", 2) as server:
        predicted = server.call("POST", "/v2/models/m/predict", (tmp_path / "x.npy").read_bytes())
        np.testing.assert_array_equal(decode(predicted)[y], expected)
        for tensor in sent, sent.transpose(0, 2, 3, 1):
            np.testing.assert_array_equal(infer(server, "m", {x: tensor})[y], expected)
        floats = sent.astype(np.float32)
        np.testing.assert_array_equal(infer(server, "m", {x: floats})[y], -floats)


def test_a_squeeze_without_axes_keeps_the_batch_that_a_later_node_needs(convd, tmp_path):
    g = Sketch()
    y = g.Gemm(g.Squeeze(g.GlobalAveragePool(g.input("N", 3, 4, 4))), g.normal(3, 5))
    case = g.case(tmp_path / "m.onnx", y)
    with convd.serve(case.path, *QUICKLY, "--precision", "fp32", "--max-batch", 4) as server:
        for rows in (1, 3):
            got = infer(server, "m", {"x0": case.inputs["x0"][:rows]})
            assert_network_agrees(got, {y: case.expected[y][:rows]})
