import gc
import weakref

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxlens
from onnxlens.api import Draft, Transform, require, rewrite
from onnxlens.editing.ordered import Ordered
from toys import floats, model, op_types, run

BRANCHED = """(float[n,4] x, bool c) => (float[n,4] y) {
    a = Relu(x)  b = Neg(x)
    y = If(c) <then_branch = t () => (float[n,4] p) {p = Abs(a)}, else_branch = e () => (float[n,4] q) {q = Add(a, b)}>
}"""


def edited(proto, apply, verify=False):
    return onnxlens.transform(proto, Transform(name="edit", summary="", apply=apply), verify=verify)


def test_uses_are_replaced_in_subgraphs_too():
    def apply(editor, _):
        editor.main.replace_uses("a", "b")
        editor.main.remove_dead(["a"])

    result = edited(model(BRANCHED), apply).to_proto()
    assert "Relu" not in op_types(result.graph)
    np.testing.assert_array_equal(run(result, x=floats(2, 4), c=np.array(False))[0], -2 * floats(2, 4))


def test_what_only_a_dead_subgraph_read_is_dead():
    def apply(editor, _):
        editor.main.bypass(editor.main.nodes("If")[0], ["x"])

    assert op_types(edited(model(BRANCHED), apply).to_proto().graph) == ["Identity"]


def test_a_loop_gives_up_a_name_that_an_outer_value_takes():
    proto = model(
        """(float[2] x) => (float[2] y) {
            alias = Identity(x)
            y = Loop(trips, "", zeros) <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] s) {
                d = Identity(c)  s = Add(x, alias)}>
        }""",
        trips=3,
        zeros=np.zeros(2, np.float32),
    )
    result = edited(proto, lambda editor, _: editor.main.bypass(editor.main.nodes()[0], ["x"])).to_proto()
    assert run(result, x=np.float32([1, 2]))[0].tolist() == [3, 6]


def test_new_values_have_shapes_however_long_their_chain():
    seen = []

    def apply(editor, _):
        graph = editor.main
        graph.tensor("x")
        draft = Draft(graph, graph.nodes()[0])
        value = draft.Concat("x", "x", axis=1)
        for _ in range(1500):
            value = draft.Neg(value)
        draft.insert()
        seen.append(graph.tensor(value))

    edited(model("(float[n,4] x) => (y) {y = Relu(x)}"), apply)
    assert (seen[0].dtype, str(seen[0].shape)) == ("float32", "(n, 8)")


def test_many_insertions_at_one_spot_keep_their_order():
    def apply(editor, _):
        graph = editor.main
        (last,) = graph.nodes()
        for number in range(300):
            graph.insert(graph.position(last), [helper.make_node("Neg", ["x"], [f"v{number}"])])
        graph.remove_dead(f"v{number}" for number in range(0, 300, 2))

    nodes = edited(model("(float[4] x) => (y) {y = Relu(x)}"), apply).to_proto().graph.node
    assert [node.output[0] for node in nodes] == [*(f"v{number}" for number in range(1, 300, 2)), "y"]


def test_a_dropped_candidate_is_freed_without_the_collector():
    alive = []

    def apply(editor, _):
        gc.disable()
        candidate = editor.copy()
        candidate.main.tensor("y")
        references = [weakref.ref(each) for each in (candidate, *candidate.graphs())]
        del candidate
        alive.extend(reference() for reference in references)
        gc.enable()

    edited(model(BRANCHED), apply)
    assert alive == [None] * 4


@rewrite(lambda op, x: x * op.Sigmoid(x))
def fuse_silu(op, x):
    return op.QuickGelu(x, alpha=1.0, domain="com.microsoft")


@pytest.mark.parametrize("product", ["Mul(x, s)", "Mul(s, x)"])
def test_operands_match_in_either_order_and_the_domain_is_imported(product):
    proto = model(f"(float[n] x) => (float[n] y) {{s = Sigmoid(x) y = {product}}}")
    del proto.opset_import[1:]
    report = edited(proto, fuse_silu, verify=True)
    assert op_types(report.to_proto().graph) == ["QuickGelu"]
    assert report.applied[0].changes == {"fuse silu": 1}


def test_an_inner_value_that_others_read_is_a_reason():
    report = edited(model("(float[n] x) => (y, s) {s = Sigmoid(x) y = Mul(x, s)}"), fuse_silu)
    assert report.applied[0].left_alone == {"a value inside the pattern is also used elsewhere": ("y",)}


def test_a_variable_is_one_value():
    assert (
        not edited(model("(float[n] x, float[n] z) => (y) {s = Sigmoid(z) y = Mul(x, s)}"), fuse_silu)
        .applied[0]
        .changes
    )


@pytest.mark.parametrize(
    ("body", "half", "matches"),
    [
        ("a = LeakyRelu(x) y = Mul(a, half)", 0.5, True),
        ("a = LeakyRelu<alpha=0.01>(x) y = Mul(half, a)", [0.5], True),
        ("a = LeakyRelu<alpha=0.3>(x) y = Mul(a, half)", 0.5, False),
        ("a = LeakyRelu(x) y = Mul(a, half)", 0.501, False),
        ("a = LeakyRelu(x) y = Mul(a, half)", [[0.5]], False),
    ],
)
def test_numbers_and_unmentioned_attributes_must_fit(body, half, matches):
    swap = rewrite(lambda op, x: op.LeakyRelu(x) * 0.5, "swapped")(
        lambda op, x: op.LeakyRelu(op.Mul(x, op.floats(0.5)))
    )
    report = edited(model(f"(float[n] x) => (y) {{{body}}}", half=np.float32(half)), swap, verify=True)
    assert bool(report.applied[0].changes) == matches


@pytest.mark.parametrize(("opset", "mean"), [(13, "ReduceMean<axes=[1]>(x)"), (18, "ReduceMean(x, axes)")])
def test_a_setting_is_an_attribute_or_an_input_as_the_opset_has_it(opset, mean):
    @rewrite(lambda op, x, axes: op.ReduceMean(x, axes=axes))
    def as_a_sum(op, x, axes):
        require(axes == [1], "it is over other axes")
        return op.Div(op.ReduceSum(x, axes=axes), op.floats(op.shape(x)[1]))

    report = edited(model(f"(float[n,4] x) => (y) {{y = {mean}}}", opset, axes=[1]), as_a_sum, verify=True)
    assert op_types(report.to_proto().graph) == ["ReduceSum", "Div"]


def test_an_op_that_the_opset_lacks_is_a_reason():
    as_gelu = rewrite(lambda op, x: op.Relu(x))(lambda op, x: op.Gelu(x))
    assert list(edited(model("(float[n] x) => (y) {y = Relu(x)}"), as_gelu).applied[0].left_alone) == [
        "opset 18 has no Gelu"
    ]


def test_functions_are_rewritten_but_not_nodes_whose_attributes_the_caller_gives():
    head = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    proto = model(f"""(float[n] x) => (float[n] y) {{y = local.Outer<slope=0.5>(x)}}
        {head} Outer <slope> (a) => (c) {{b = local.Inner(a)  c = LeakyRelu<alpha: float = @slope>(b)}}
        {head} Inner (p) => (r) {{q = Neg(p)  r = LeakyRelu(q)}}""")

    @rewrite(lambda op, x: op.LeakyRelu(x))
    def as_a_maximum(op, x):
        return op.Max(x, op.Mul(x, op.floats(0.01)))

    result = edited(proto, as_a_maximum, verify=True).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert [op_types(each) for each in result.functions] == [["Inner", "LeakyRelu"], ["Constant", "Neg", "Mul", "Max"]]


def test_a_trial_whose_outputs_are_only_rounding_is_no_fault():
    """Quiet inputs give about 1e-9, which 1e-8 swamps. Ordinary ones have the larger error, and a cosine of 1."""

    @rewrite(lambda op, x: x**3)
    def round_otherwise(op, x):
        return op.Add(op.Mul(op.Mul(op.Mul(x, x), x), op.floats(1 + 2e-6)), op.floats(1e-8))

    proto = model("(float[1,64] x) => (y) {y = Pow(x, k)}", k=np.float32(3))
    inputs = [{"x": floats(1, 64)}, {"x": floats(1, 64) / 1000}]
    report = onnxlens.transform(proto, Transform(name="edit", summary="", apply=round_otherwise), inputs=inputs)
    assert report.applied[0].changes


def test_edits_never_scan_the_graph(monkeypatch):
    """Numbering a list is the one step that does, so it must not happen more often in a larger graph."""
    calls = []
    number = Ordered._number
    monkeypatch.setattr(Ordered, "_number", lambda self: calls.append(1) or number(self))

    def numberings(count):
        steps = (f"k{n} = Add(w, w) m{n} = Mul(v{n}, k{n}) v{n + 1} = Identity(m{n})" for n in range(count))
        calls.clear()
        proto = model(f"(float[n] v0) => (v{count}) {{{' '.join(steps)}}}", w=np.float32(0.6))
        onnxlens.transform(proto, "simplify", verify=False)
        return len(calls)

    assert numberings(200) == numberings(5)


def test_a_pattern_may_have_several_outputs():
    @rewrite(lambda op, x, a, b: (op.MatMul(x, a), op.MatMul(x, b)))
    def join(op, x, a, b):
        both = op.MatMul(x, np.concatenate([op.constant(a), op.constant(b)], axis=1))
        return op.add_several("Split", 2, both, axis=-1, num_outputs=2)

    text = "(float[n,4] x) => (float[n,3] y, float[n,3] q) { p = MatMul(x, a)  y = Relu(p)  q = MatMul(x, b) }"
    proto = model(text, a=(4, 3), b=(4, 3))
    assert op_types(edited(proto, join, verify=True).to_proto().graph) == ["MatMul", "Split", "Relu"]


def test_an_output_may_be_a_value_inside_the_pattern():
    @rewrite(lambda op, x, y, total: (total & x + y, op.Neg(total)))
    def other_way(op, x, y, total):
        negated = op.Sub(op.Neg(x), y)
        return op.Neg(negated), negated

    proto = model("(float[4] x, float[4] y) => (float[4] s, float[4] n) { s = Add(x, y)  n = Neg(s) }")
    assert op_types(edited(proto, other_way, verify=True).to_proto().graph) == ["Neg", "Sub", "Neg"]


def test_several_outputs_are_left_if_an_input_comes_between_them():
    join = rewrite(lambda op, x, a, b: (x * a, x * b))(lambda op, x, a, b: (op.Mul(a, x), op.Mul(b, x)))
    proto = model("(float[4] x, float[4] a) => (float[4] q) { p = Mul(x, a)  b = Relu(p)  q = Mul(x, b) }")
    assert "an input is made after one of its outputs" in edited(proto, join).applied[0].left_alone


def test_a_pattern_may_read_any_output_of_a_node():
    @rewrite(lambda op, x: op.Split(x, num_outputs=2)[0] + op.Split(x, num_outputs=2)[1])
    def add_halves(op, x):
        return op.ReduceSum(op.Reshape(x, np.array([2, -1])), axes=[0], keepdims=0)

    for operands, expected in ("b, a", ["Reshape", "ReduceSum"]), ("a, a", ["Split", "Add"]):
        proto = model(f"(float[6] x) => (float[3] y) {{ a, b = Split<num_outputs=2>(x)  y = Add({operands}) }}")
        assert op_types(edited(proto, add_halves, verify=True).to_proto().graph) == expected


@pytest.mark.parametrize(
    ("operands", "found"), [("x", (None, None)), ('x, "", top', (None, "top")), ("x, top", ("top", None))]
)
def test_inputs_may_be_optional(operands, found):
    seen = []

    @rewrite(lambda op, x, low, high: op.Clip(x, low | None, high | None))
    def note(op, x, low, high):
        seen.append((low, high))
        require(False, "it is only noted")

    edited(model(f"(float[4] x) => (float[4] y) {{ y = Clip({operands}) }}", top=np.float32(1)), note)
    assert seen == [found]
