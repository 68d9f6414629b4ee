"""Binding sizes, and what the walk learns of them."""

import numpy as np
import pytest
import sympy

import onnxlens
from onnxlens import SizeError, UsageError
from toys import evaluate, model, run

PAIR = model("(float[batch,seq,4] x, float[batch,seq,1] m) => (y) {a = Mul(x, m) y = MatMul(a, w)}", w=(4, 5))
POSITIONS = model(
    """(float[1,seq,4] x) => (y) {
        n = Shape<start=1, end=2>(x) p = Slice(table, zero, n) a = Add(x, p) y = MatMul(a, w)
    }""",
    table=(512, 4),
    zero=[0],
    w=(4, 5),
)


def test_quantities_are_sympy_expressions_in_plain_symbols():
    batch, seq = sympy.symbols("batch seq")
    assert onnxlens.cost(PAIR).macs == 20 * batch * seq
    assert onnxlens.cost(PAIR, dims={"batch": 2}).macs == 40 * seq


def test_a_shape_reaches_the_inputs_that_share_its_labels():
    report = onnxlens.cost(PAIR, shapes={"x": [2, "T", 4]})
    assert report.inputs[1].shape == (2, sympy.Symbol("T"), 1)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"dims": {"bacth": 1}}, UsageError, "Did you mean 'batch'"),
        ({"dims": {"batch": -1}}, UsageError, "whole number"),
        ({"shapes": {"xx": [1, 2, 4]}}, UsageError, "Did you mean 'x'"),
        ({"shapes": {"x": [1, 2]}}, SizeError, "has 3 axes"),
        ({"inputs": {"x": np.zeros((1, 2, 5))}}, SizeError, r"must be \[\?, \?, 4\]"),
        ({"shapes": {"x": [1, 2, 5]}}, SizeError, r"MatMul node 'y'.*exported for 'x' at \[batch, seq, 4\]"),
        ({"shapes": {"x": [1, 2, 4]}, "dims": {"seq": 3}}, SizeError, "'seq' is given as 3"),
        ({"shapes": {"x": [1, 2, 4], "m": [1, 3, 1]}}, SizeError, "Mul node 'a'.*2 and 3 do not broadcast"),
        ({"shapes": {"x": [1, 2, 4]}, "values": {"x": [1, 2, 3]}}, UsageError, "does not suit"),
    ],
)
def test_wrong_sizes_are_explained(arguments, error, words):
    with pytest.raises(error, match=words):
        onnxlens.cost(PAIR, **arguments)


def test_unnamed_sizes_are_fresh_and_labels_are_never_code():
    proto = model("(float[a,b,c,d,e,f,4] x) => (y) {y = MatMul(x, w)}", w=(4, 1))
    axes = proto.graph.input[0].type.tensor_type.shape.dim
    for axis, label in zip(axes, ["?", "?", "lambda", "p2o.Dim 0", "max"], strict=False):
        axis.dim_param = label
    axes[5].dim_value = -1
    data = onnxlens.cost(proto).data()
    names = data["inputs"][0]["shape"][:6]
    assert names == ["x_0", "x_1", "lambda_", "p2o_Dim_0", "max_", "x_5"]
    assert evaluate(data["totals"]["macs"], **dict(zip(names, [2, 3, 5, 7, 11, 13], strict=True))) == 30030 * 4
    assert "p2o_Dim_0" not in str(onnxlens.cost(proto, dims={"p2o.Dim 0": 7}).macs)


def test_a_position_table_bounds_the_sequence():
    report = onnxlens.cost(POSITIONS)
    assert (report.macs, report.assumptions) == (20 * sympy.Symbol("seq"), ("seq <= 512",))
    with pytest.raises(SizeError, match="Add node 'a'"):
        onnxlens.cost(POSITIONS, dims={"seq": 513})


def test_a_broadcast_ties_the_total_to_past_and_new_and_the_past_may_be_empty():
    proto = model("(float[past] c, float[seq] x, float[total] m) => (y) {k = Concat<axis=0>(c, x) y = MatMul(k, m)}")
    report = onnxlens.cost(proto)
    assert report.assumptions == ("total == past + seq",)
    assert report.reference_sizes["total"] == report.reference_sizes["past"] + report.reference_sizes["seq"]
    assert onnxlens.cost(proto, dims={"past": 0, "seq": 3, "total": 3}).macs == 3


def test_the_last_position_is_not_assumed_to_be_all_of_them():
    proto = model("(float[n] x) => (y) {l = Slice(x, a, b) y = Add(l, x)}", a=[-1], b=[2**63 - 1])
    report = onnxlens.cost(proto)
    assert (report.outputs[0].shape, report.assumptions) == ((sympy.Symbol("n"),), ())


def test_resize_rounds_as_float32_does():
    proto = model('(float[1,1,1,W] x) => (y) {y = Resize(x, "", s)}', s=np.float32([1, 1, 1, 1.3]))
    (real,) = run(proto, x=np.zeros((1, 1, 1, 90), np.float32))
    assert onnxlens.cost(proto, dims={"W": 90}).outputs[0].shape == real.shape == (1, 1, 1, 116)
    assert "13/10" in onnxlens.cost(proto).assumptions[0]


def test_a_size_from_data_is_one_symbol_that_can_be_bound():
    proto = model("(int64[1] n) => (y) {a = ConstantOfShape(n) b = ConstantOfShape(n) y = MatMul(a, b)}")
    report = onnxlens.cost(proto)
    (symbol,) = report.symbols
    assert (symbol.origin, symbol.source, report.macs) == ("data", "a", sympy.Symbol(symbol.name))
    assert onnxlens.cost(proto, dims={symbol.name: 7}).macs == onnxlens.cost(proto, values={"n": 7}).macs == 7


def test_declared_shapes_serve_only_where_inference_has_no_answer():
    proto = model(
        """(float[4,3] x) => (y) <float[1,3] a, float[4,2] b> {
            a = Relu(x) b = com.example.Odd(a) c = MatMul(a, w) y = MatMul(b, v)
        }""",
        w=(3, 5),
        v=(2, 7),
    )
    assert onnxlens.cost(proto).macs == 4 * 3 * 5 + 4 * 2 * 7


def test_a_huge_declared_size_is_never_allocated():
    proto = model("(float[1] x) => (y) {c = ConstantOfShape(n) y = Add(x, c)}", n=[10**12])
    assert onnxlens.cost(proto).derived_weight_bytes == 4 * 10**12


def test_the_callers_model_is_left_alone():
    before = POSITIONS.SerializeToString()
    onnxlens.cost(POSITIONS, dims={"seq": 3}, run=True)
    assert POSITIONS.SerializeToString() == before


def test_a_height_that_must_pool_to_one_row_is_given_as_a_range():
    proto = model(
        "(float[1,1,H,W] x) => (y) {p = MaxPool<kernel_shape=[40,1], strides=[40,1]>(x) y = Squeeze(p, axis)}", axis=[2]
    )
    report = onnxlens.cost(proto)
    assert (report.assumptions[-1], report.reference_sizes) == ("40 <= H <= 79", {"H": 48, "W": 224})


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape=[3], strides=[2]>(x)",
        'ConvTranspose<auto_pad="SAME_UPPER", strides=[2]>(x, w)',
        "Slice(x, back, most, back, back)",
    ],
)
def test_corners_where_the_runtime_decides(node):
    proto = model(f"(float[1,1,2] x) => (y) {{y = {node}}}", w=(1, 1, 1), back=[-1], most=[2**63 - 1])
    assert onnxlens.cost(proto).outputs[0].shape == run(proto, x=np.zeros((1, 1, 2), np.float32))[0].shape


@pytest.mark.parametrize(
    ("text", "assumption"),
    [
        ("(float[n,8] x, int64[2] s) => (y) {y = Expand(x, s)}", "expand_0 == n"),
        ("(float[n,8] x, float[3,8] z) => (y) {y = Add(x, z)}", "n is 1 or 3"),
        ("(float[n,8] x) => (float[1,8] y) {y = com.example.Odd(x)}", "'y' has the shape that the file declares"),
    ],
)
def test_what_is_not_forced_is_listed(text, assumption):
    assert assumption in onnxlens.cost(model(text)).assumptions


def test_a_size_from_data_stays_within_its_bounds():
    proto = model("(float[4] x) => (y) {y = NonZero(x)}")
    assert onnxlens.cost(proto).reference_sizes == {"nonzero_0": 4}
    with pytest.raises(SizeError):
        onnxlens.cost(proto, dims={"nonzero_0": 5})
