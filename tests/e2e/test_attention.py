"""Products of matrices, attention and Einsum against ONNX Runtime, and which spellings of attention
become one layer."""

import json

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx_models import QUICKLY, Case, Sketch, assert_network_agrees
from wire import infer

HEADS, TOKENS, SIZE = 3, 10, 8
ATTENTIONS = {}  # name: (function, opset, how often each operator is in the converted model)


def graph(opset=18, **layers):
    def register(function):
        ATTENTIONS[function.__name__] = (function, opset, {"attention": 1, "softmax": 0} | layers)
        return function

    return register


def packed(g, tokens=TOKENS):
    """Q, K and V as [N, heads, tokens, size], cut from one projection."""
    width = HEADS * SIZE
    x = g.MatMul(g.input("N", tokens, width), g.normal(width, 3 * width, scale=0.3))
    x = g.Transpose(g.Reshape(x, [0, tokens, 3, HEADS, SIZE]), perm=[2, 0, 3, 1, 4])
    return [g.Gather(x, i) for i in range(3)]


def flip(g, x):
    return g.Transpose(x, perm=[0, 1, 3, 2])


def project(g, x):
    x = g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, HEADS * SIZE])
    return g.MatMul(x, g.normal(HEADS * SIZE, 5))


@graph(map=2)  # The input's copy and the output's are the only ones.
def scale_split_over_both(g):
    q, k, v = packed(g)
    scores = g.MatMul(g.Mul(q, 0.6), g.Mul(flip(g, k), 0.6))
    return [project(g, g.MatMul(g.Softmax(scores), v))]


@graph(map=2)
def scale_after_a_bias(g):
    q, k, v = packed(g)
    scores = g.Div(g.Sub(g.MatMul(q, flip(g, k)), g.normal(HEADS, 1, TOKENS)), 3.0)
    return [project(g, g.MatMul(g.Softmax(scores), v))]


@graph()
def windows_with_bias_and_mask(g):
    q, k, v = (g.Reshape(g.input("N", 4, HEADS, 7, SIZE), [-1, HEADS, 7, SIZE]) for _ in range(3))
    scores = g.Add(g.MatMul(g.Mul(q, 0.3), flip(g, k)), g.normal(1, HEADS, 7, 7))
    mask = np.where(g.normal(1, 4, 1, 7, 7) > 0.5, -100.0, 0.0)
    scores = g.Reshape(g.Add(g.Reshape(scores, [-1, 4, HEADS, 7, 7]), mask), [-1, HEADS, 7, 7])
    return [g.Reshape(g.MatMul(g.Softmax(scores), v), [-1, 4, HEADS, 7, SIZE])]


@graph()
def guarded_against_blind_rows(g):
    q, k, v = packed(g)
    mask = g.Where(g.Greater(g.input("N", 1, TOKENS, TOKENS), 1.3), 0.0, -np.inf)
    weights = g.Softmax(g.Add(g.MatMul(q, flip(g, k)), mask))
    return [g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), v)]


@graph()
def mask_hides_a_long_run_of_keys(g):
    q, k, v = packed(g, 600)
    mask = np.where(np.arange(600) < 530, -np.inf, 0.0)
    return [g.MatMul(g.Softmax(g.Add(g.MatMul(q, flip(g, k)), mask)), v)]


@graph(attention=0, softmax=1)
def masked_by_selection(g):
    q, k, v = packed(g)
    hidden = g.Greater(g.Mul(g.input("N", 1, 1, TOKENS), np.arange(TOKENS) / 2), 1.0)
    return [g.MatMul(g.Softmax(g.Where(hidden, -np.inf, g.MatMul(q, flip(g, k)))), v)]


@graph(map=0)
def channels_as_features(g):
    x = g.Reshape(g.conv(g.input("N", 6, 4, 5), 6, 32, 1), [0, 2, 16, 20])
    q, k, v = g.Split(x, [4, 4, 8], axis=2, outputs=3)
    weights = g.Softmax(g.Mul(g.MatMul(flip(g, q), k), 0.5))
    return [g.conv(g.Reshape(g.MatMul(v, flip(g, weights)), [0, 16, 4, 5]), 16, 3)]


@graph()
def softmax_down_the_columns(g):
    q, k, v = packed(g)
    return [g.MatMul(flip(g, v), g.Softmax(g.MatMul(k, flip(g, q)), axis=2))]


@graph()
def one_constant_query(g):
    _, k, v = packed(g)
    return [g.MatMul(g.Softmax(g.MatMul(g.normal(HEADS, 1, SIZE), flip(g, k))), v)]


@graph(attention=0, softmax=1)
def weights_are_an_output(g):
    q, k, v = packed(g)
    weights = g.Softmax(g.MatMul(q, flip(g, k)))
    return [g.MatMul(weights, v), weights]


@graph(attention=0, softmax=1)
def softmax_over_the_queries(g):
    q, k, v = packed(g)
    return [g.MatMul(g.Softmax(g.MatMul(q, flip(g, k)), axis=2), v)]


@graph(attention=0, softmax=1)
def some_weights_are_dropped(g):
    q, k, v = packed(g)
    weights = g.Slice(g.Softmax(g.MatMul(q, flip(g, k))), [0], [6], [3])
    return [g.MatMul(weights, g.Slice(v, [0], [6], [2]))]


@graph(attention=0, softmax=1)
def scaled_computed_bias(g):
    q, k, v = packed(g)
    scores = g.Mul(g.Add(g.MatMul(q, flip(g, k)), g.input("N", 1, TOKENS, TOKENS)), 0.5)
    return [g.MatMul(g.Softmax(scores), v)]


@graph()
def written_with_einsum(g):
    q, k, v = packed(g)
    weights = g.Softmax(g.Einsum(q, k, equation="bhid,bhjd->bhij"))
    return [g.Einsum(weights, v, equation="bhij,bhjd->bihd")]


@graph(opset=23)
def operator_with_grouped_heads(g):
    q, k, v = g.input("N", 5, 32), g.input("N", 7, 16), g.input("N", 7, 6)
    return [g.Attention(q, k, v, q_num_heads=4, kv_num_heads=2, is_causal=1)]


@graph(opset=23)
def operator_with_blind_rows(g):
    q, k, v = packed(g)
    return [g.Attention(q, k, v, g.Greater(g.input("N", 1, TOKENS, TOKENS), 1.3), scale=0.2)]


@graph(opset=23, attention=0, softmax=1)
def operator_with_a_past_and_a_cap(g):
    q, k, v = packed(g)
    past = [g.input("N", HEADS, 4, SIZE) for _ in range(2)]
    mask = g.normal(TOKENS, TOKENS + 4)
    return g.Attention(
        q, k, v, mask, *past, softcap=2.0, is_causal=1, qk_matmul_output_mode=1, outputs=4
    )


@graph(attention=0)
def einsums(g):
    x, y, square = g.input("N", 3, 4, 5), g.input("N", 5, 4), g.input("N", 4, 4)
    whole = g.Cast(g.Mul(y, 9.0), to=TensorProto.INT64)
    forms = [
        ("bchw->bwc", x),
        ("...ii->...i", square),
        ("bii->b", square),
        ("bchw,kc->bkhw", x, g.normal(6, 3)),
        ("kc, bchw -> bhwk", g.normal(6, 3), x),
        ("bchw,bwh->bc", x, y),
        ("bchw,hkw->bchk", x, g.normal(4, 2, 5)),
        ("bij,bkl->biklj", y, square),
        ("bij,bij->bij", square, square),
        ("...ij,...jk", y, square),
        ("...hw,...wa", x, g.normal(1, 1, 5, 2)),
        ("bij,bjk,bkl,l->bi", y, square, square, g.normal(4)),
        ("bij,bkj->bik", whole, whole),
    ]
    return [g.Einsum(*operands, equation=equation) for equation, *operands in forms]


@graph(attention=0, matmul=3)
def products_with_constants(g):
    x = g.input("N", 2, 9, 7)
    folded = g.MatMul(g.normal(2, 7, 3), g.normal(3, 4))
    return [g.MatMul(g.normal(4, 9), x), g.MatMul(x, folded), g.MatMul(x, flip(g, x))]


def make_case(name, folder):
    """ONNX's own evaluator defines the Attention operator, on whose blind rows runtimes differ."""
    function, opset, _ = ATTENTIONS[name]
    g = Sketch(opset)
    outputs, path = function(g), folder / f"{name}.onnx"
    if opset < 23:
        return g.case(path, *outputs)
    values = ReferenceEvaluator(g.model(*outputs)).run(None, g.feeds)
    return Case(g.save(path, *outputs), g.feeds, dict(zip(outputs, values, strict=True)))


@pytest.fixture(scope="module")
def cases(convd, tmp_path_factory):
    """Each has its layer list beside it."""
    folder = tmp_path_factory.mktemp("attention")
    made = {name: make_case(name, folder) for name in ATTENTIONS}
    for case in made.values():
        convd.run("convert", case.path, case.path.with_suffix(".json"))
    return made


@pytest.mark.parametrize("suffix", [".onnx", ".json"])
def test_results(convd, cases, precision, suffix):
    paths = [case.path.with_suffix(suffix) for case in cases.values()]
    with convd.serve(*paths, *QUICKLY, "--precision", precision, "--max-batch", 4) as server:
        for name, case in cases.items():
            assert server.get(f"/v2/models/{name}/config").json()["max_batch_size"] == 4, name
            got = infer(server, name, case.inputs)
            if precision == "fp32" or name != "einsums":  # whose cast magnifies a rounding
                labelled = [{f"{name} {k}": v for k, v in x.items()} for x in (got, case.expected)]
                assert_network_agrees(*labelled, precision)


@pytest.mark.parametrize("name", ATTENTIONS)
def test_layers(cases, name):
    layers = json.loads(cases[name].path.with_suffix(".json").read_text())["layers"]
    operators, wanted = [layer["op"] for layer in layers], ATTENTIONS[name][2]
    assert {op: operators.count(op) for op in wanted} == wanted


def test_a_product_is_not_limited_by_its_terms(convd, tmp_path):
    g = Sketch()
    path = g.save(tmp_path / "m.onnx", g.MatMul(g.input(1, 1100, 1100), g.input(1, 1100, 1100)))
    convd.run("convert", path, tmp_path / "m.json")
    assert "matmul" in [x["op"] for x in json.loads((tmp_path / "m.json").read_text())["layers"]]


@pytest.mark.parametrize("equation", ["ij,jk", "ijk,kl->m", "ijk,kl->ii", "i.k,kl", "iik,kl", ""])
def test_a_wrong_equation_is_refused(convd, tmp_path, equation):
    g = Sketch()
    y = g.Einsum(g.input(2, 3, 4), g.normal(4, 5), equation=equation)
    result = convd.run("convert", g.save(tmp_path / "m.onnx", y), tmp_path / "m.json", status=1)
    assert "Einsum: " in result.stderr
