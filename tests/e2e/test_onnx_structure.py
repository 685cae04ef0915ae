"""What is folded away as a model loads: If, Loop, local functions and sequences."""

import numpy as np
import onnx
import pytest
from onnx_models import QUICKLY, reference
from wire import infer


def model(body, functions=""):
    """A graph from x, of shape [N, 4, 3], to y."""
    head = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
    return onnx.parser.parse_model(f"{head} g (float[N,4,3] x) => (y) {{{body}}}{functions}")


def function(signature, body, opset=18):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1]> {signature} {{{body}}}\n'


def size_is(axis, size):
    return f"""axis = Constant<value_int = {axis}>() size = Constant<value_int = {size}>()
        shape = Shape(x) found = Gather(shape, axis) holds = Equal(found, size)"""


def branch(then, otherwise, condition="holds", result="y"):
    return f"""{result} = If({condition}) <then_branch = t () => ({result}t) {{{result}t = {then}}},
        else_branch = e () => ({result}e) {{{result}e = {otherwise}}}>"""


NUMBERS = "".join(f" n{n} = Constant<value_int = {n}>()" for n in range(4))
NUMBERS += " last = Constant<value_int = -1>() yes = Constant<value = bool {1}>() "
IS_POSITIVE = "m = ReduceSum<keepdims = 0>(x) z = Constant<value_float = 0.0>() holds = Less(z, m)"

# name: (model, whether its batch stays open)
MODELS = {
    "nested_ifs_read_outer_names": (
        model(
            size_is(1, 4)
            + """e = Exp(x) fails = Not(holds)
            y = If(holds) <else_branch = e () => (r) {r = Neg(x)}, then_branch = t () => (s)
                <float[3] w = {1, 2, 3}> {scaled = Mul(x, w)"""
            + branch("Abs(x)", "Sub(scaled, e)", "fails", "s")
            + "}>"
        ),
        True,
    ),
    "a_test_of_the_batch_size": (model(size_is(0, 1) + branch("Neg(x)", "Exp(x)")), False),
    "a_computed_condition": (model(IS_POSITIVE + branch("Exp(x)", "Log(x)")), False),
    "an_index_is_out_of_range_only_in_the_branch_not_taken": (
        model(
            NUMBERS
            + IS_POSITIVE
            + """ one = Cast<to = 7>(holds) nine = Mul(n3, n3) far = Mul(one, nine)"""
            + branch("Gather<axis = 1>(x, n2)", "Gather<axis = 1>(x, far)")
        ),
        False,
    ),
    "functions_pass_attributes_on": (
        model(
            "a = local.Outer<slope = 0.5>(x) b = local.Outer(x) y = Sub(a, b)",
            function(
                "Outer <slope: float = 3.0> (p) => (q)", "q = local.Leak<a: float = @slope>(p)"
            )
            + function("Leak <a> (p) => (q)", "q = LeakyRelu<alpha: float = @a>(p)"),
        ),
        True,
    ),
    "a_function_lacks_an_input_and_holds_an_if": (
        model(
            'top = Constant<value_float = 0.25>() y = local.Limit(x, "", top)',
            function(
                "Limit (x, least, most) => (y)",
                size_is(2, 3) + branch("Clip(x, least, most)", "Neg(x)"),
            ),
        ),
        True,
    ),
    "sequences": (
        model(
            NUMBERS
            + """split = SplitToSequence<axis = 1, keepdims = 0>(x)
            second = SequenceAt(split, n1) e = Exp(second)
            longer = SequenceInsert(split, e, n0) shorter = SequenceErase(longer, n3)
            count = SequenceLength(shorter) end = Sub(count, n1) tail = SequenceAt(shorter, end)
            all = SequenceInsert(shorter, tail)
            stack = ConcatFromSequence<axis = -1, new_axis = 1>(all)
            uneven = SplitToSequence<axis = 2>(stack, n2) rest = SequenceAt(uneven, last)
            both = SequenceConstruct(rest, stack) y = ConcatFromSequence<axis = 2>(both)"""
        ),
        True,
    ),
    "a_loop_carries_and_stacks": (
        model(
            NUMBERS
            + """none = SequenceEmpty<dtype = 1>()
            final, list, rows = Loop(n3, yes, x, none) <body = b (int64 i, bool c, float[N,4,3] v,
                seq(float[N,4,3]) s) => (bool more, w, t, row) {
                more = Less(i, n1) f = Cast<to = 1>(i) u = Mul(v, x) w = Add(u, f)
                t = SequenceInsert(s, w) row = Gather<axis = 1>(w, i)}>
            moved = Transpose<perm = [1, 0, 2]>(rows) joined = ConcatFromSequence<axis = 1>(list)
            y = Concat<axis = 1>(final, moved, joined)"""
        ),
        True,
    ),
}


@pytest.fixture(scope="module")
def served(convd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("structure")
    for name, (graph, _) in MODELS.items():
        onnx.save(graph, folder / f"{name}.onnx")
    with convd.serve(*folder.glob("*.onnx"), *QUICKLY, "--precision", "fp32") as server:
        yield server, folder


@pytest.mark.parametrize("name", MODELS)
def test_model(served, name):
    server, folder = served
    batched = MODELS[name][1]
    assert (server.get(f"/v2/models/{name}/config").json()["max_batch_size"] > 0) == batched
    x = np.random.default_rng(0).standard_normal((3 if batched else 1, 4, 3), np.float32)
    for inputs in ({"x": x}, {"x": -x}):
        expected = reference(folder / f"{name}.onnx", inputs)["y"]
        np.testing.assert_allclose(infer(server, name, inputs)["y"], expected, rtol=1e-5, atol=1e-6)


def test_a_function_has_its_own_opset_and_a_dead_branch_is_ignored(convd, tmp_path):
    old = function("Old (p) => (q)", "q = Softmax<axis = 1>(p)", opset=11)
    graph = model(size_is(1, 4) + branch("local.Old(x)", "Novel(x)"), old)
    onnx.save(graph, tmp_path / "m.onnx")
    x = np.random.default_rng(0).standard_normal((2, 4, 3), np.float32)
    with convd.serve(tmp_path / "m.onnx", *QUICKLY, "--precision", "fp32") as server:
        got = infer(server, "m", {"x": x})["y"]
    np.testing.assert_allclose(got, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True), rtol=1e-5)


def chain(length, body):
    """Functions F0 to F<length>, of which each but the last calls the next."""
    calls = (function(f"F{i} (p) => (q)", body.replace("#", str(i + 1))) for i in range(length))
    return model(
        "y = local.F0(x)", "".join(calls) + function(f"F{length} (p) => (q)", "q = Neg(p)")
    )


def loop(count, condition):
    return f"""y = Loop({count}, yes, x) <body = b (i, c, v) => (more, w) {{
        w = Neg(v) {condition}}}>"""


REFUSED = {
    "F1: the function calls itself": model(
        "y = local.F1(x)",
        function("F1 (p) => (q)", "q = local.F2(p)") + function("F2 (p) => (q)", "q = local.F1(p)"),
    ),
    "nested more than 32 deep": chain(40, "q = local.F#(p)"),
    "expand to more than": chain(30, "r = local.F#(p) q = local.F#(r)"),
    "has only 1 inputs": model("y = local.F(x, x)", function("F (p) => (q)", "q = Neg(p)")),
    '"x" is read, but nothing': model("y = local.F(x)", function("F (p) => (q)", "q = Neg(x)")),
    '"y" depends on itself': model(size_is(1, 4) + branch("Neg(y)", "Neg(x)")),
    "its branches must agree": model(IS_POSITIVE + branch("Neg(x)", "Flatten(x)")),
    "more than 4096 trips": model(NUMBERS + loop('""', "more = Identity(c)")),
    "its condition must be a constant": model(
        NUMBERS + IS_POSITIVE + loop("n3", "more = Identity(holds)")
    ),
    "position 3 is outside a sequence of 1": model(
        NUMBERS + "s = SequenceConstruct(x) y = SequenceAt(s, n3)"
    ),
    "must be a tensor, not a sequence": model("s = SequenceConstruct(x) y = Neg(s)"),
    "must be a sequence": model("y = SequenceLength(x)"),
    '"y" is a sequence': model("y = SequenceConstruct(x)"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal(convd, tmp_path, cause):
    onnx.save(REFUSED[cause], tmp_path / "m.onnx")
    assert cause in convd.run("tune", tmp_path / "m.onnx", status=1).stderr


def test_faults_inside_branches_and_functions_are_all_listed(convd, tmp_path):
    body = "holds = First(x) lost = Second(x)" + branch("Third(x)", "local.F(lost)")
    onnx.save(model(body, function("F (p) => (q)", "q = Fourth(p)")), tmp_path / "m.onnx")
    message = convd.run("tune", tmp_path / "m.onnx", status=1).stderr
    for name in ("First", "Second", "Third (at If_2/node_0)", "Fourth (at If_2/node_0/node_0)"):
        assert f"unsupported operator {name}" in message
