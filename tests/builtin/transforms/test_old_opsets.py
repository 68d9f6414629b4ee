"""retarget --opset, against onnx's own evaluator."""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxlens
from toys import assert_close, floats, model, op_types, open_graph, run

REGISTRY = onnxlens.Registry()


def lowered(proto, opset, **arguments):
    result = onnxlens.transform(proto, "retarget", options={"opset": opset}, registry=REGISTRY, **arguments).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == opset
    return result


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


X = {"x": floats(2, 3, 5)}
WHOLE = {"x": np.int64([-4, 0, 7]), "a": np.array(-1), "b": np.array(3)}
CASES = [
    (17, "y, m, r = LayerNormalization<axis = 1, epsilon = 0.1>(x, s, s)", X | {"s": floats(3, 5)}),
    (18, f"{ints('a', 0, -1)} y = ReduceMean<keepdims = 0>(x, a)", X),
    (18, f"{ints('a', 1)} y = ReduceSum(x, a)", X),
    (18, "y = ReduceL1<noop_with_empty_axes = 1>(x)", X),
    (18, "y = ReduceMax(x)", X),
    (14, f"{ints('a', 0, -1)} u = Unsqueeze(x, a) {ints('b', 0)} y = Squeeze(u, b)", X),
    (18, "y, m, r = Split<axis = 2, num_outputs = 3>(x)", X),
    (14, "y, m = Split<axis = -1>(x, s)", X | {"s": np.int64([1, 4])}),
    (14, f"{ints('s', 2, 3)} y, m = Split<axis = -1>(x, s)", X),
    (14, "y = Softmax<axis = 1>(x) m = LogSoftmax(x) r = Hardmax<axis = 0>(x)", X),
    (15, "y = Shape<start = 1, end = -1>(x) m = Shape<start = -1>(x)", X),
    (14, "y = Reshape<allowzero = 1>(x, s)", {"x": floats(2, 3, 0), "s": np.int64([6, 0])}),
    (14, "y = Trilu<upper = 0>(x, k) m = Trilu(x)", X | {"k": np.array(1)}),
    (14, "y = Trilu(x)", {"x": floats(3, 3) > 0}),
    (14, "y = HardSwish(x)", X),
    (18, "y = Mish(x)", X),
    (16, "y = GreaterOrEqual(x, a) m = CastLike(y, x)", WHOLE),
    (14, "y = Clip(x, a, b) m = Max(x, a, b) r = Relu(x)", WHOLE),
    (15, "y = Pow(x, b)", X | {"b": np.array(3)}),
    (18, f'{ints("a", -1)} y = Pad(x, p, "", a)', X | {"p": np.int64([1, 2])}),
    (18, 'y = Resize<axes = [2]>(x, "", s)', X | {"s": np.float32([2])}),
    (18, 'y = Resize<axes = [2]>(x, "", "", s)', X | {"s": np.int64([10])}),
    (19, "y = AveragePool<kernel_shape = [2], dilations = [1]>(x)", X),
    (19, "y = DequantizeLinear<axis = 0>(q, s)", {"q": np.int8([[1, 2], [3, 4]]), "s": np.float32([2, 3])}),
    (14, "y = Dropout(x)", X),
    (14, 'y = Einsum<equation = "bik,bjk->bji">(x, z)', X | {"z": floats(2, 4, 5)}),
    (14, 'y = Einsum<equation = "...ij,j,k->k...">(x, v, w)', X | {"v": floats(5), "w": floats(7)}),
    (20, "y = Gelu(x)", X),
    (23, "y = Attention<is_causal = 1>(q, q, q)", {"q": floats(2, 2, 3, 4)}),
    (23, "y = RotaryEmbedding(q, c, c)", {"q": floats(2, 2, 3, 4), "c": floats(2, 3, 2)}),
]


@pytest.mark.parametrize("target", [11, 13])
@pytest.mark.parametrize(("opset", "body", "feed"), CASES, ids=[body for _, body, _ in CASES])
def test_it_computes_the_same(opset, body, feed, target):
    outputs = ", ".join(re.findall(r"\b([ymr])(?=[ymr, ]* = )", body))
    proto = open_graph(body, opset, outputs, **feed)
    result = lowered(proto, target, verify=False)
    for got, expected in zip(run(result, **feed), ReferenceEvaluator(proto).run(None, feed), strict=True):
        assert_close(got, expected, rtol=1e-4)


def test_functions_and_branches_are_lowered_with_the_ir_version():
    proto = model("""(float[n,4] x, bool p) => (float[n,1] y) {
        y = If(p) <then_branch = t () => (float[n,1] u) { u = local.mean(x) },
                   else_branch = e () => (float[n,1] v) { a = Constant<value_ints = [1]>() v = ReduceMax(x, a) }>
    }
    <domain: "local", opset_import: ["" : 18]>
    mean (x) => (y) { a = Constant<value_ints = [1]>() y = ReduceMean(x, a) }""")
    result = lowered(proto, 11)
    assert (result.ir_version, len(result.functions)) == (6, 0)
    assert run(result, x=np.float32([[1, 2, 3, 6]]), p=np.array(True))[0].tolist() == [[3]]


def test_a_reshape_whose_zeros_can_only_be_copies_gets_no_more_nodes():
    body = f"n = Shape<end = 1>(x) {ints('k', 2, 2)} s = Concat<axis = 0>(n, k) y = Reshape<allowzero = 1>(x, s)"
    assert "Where" not in op_types(lowered(model(f"(float[n,4] x) => (float[n,2,2] y) {{ {body} }}"), 13).graph)


@pytest.mark.parametrize(
    ("body", "feed", "reason"),
    [
        ("y = ReduceMean(x, a)", X | {"a": np.int64([1])}, "'axes' is not constant"),
        (
            'y = Resize<mode = "linear", antialias = 1>(x, "", s)',
            X | {"s": np.float32([1, 1, 0.5])},
            "'antialias' is new",
        ),
        ("y = BitwiseNot(x)", WHOLE, "no op BitwiseNot"),
    ],
)
def test_what_an_old_opset_cannot_say_is_refused(body, feed, reason):
    with pytest.raises(onnxlens.ModelError, match=f"fit opset 13: .*{reason}"):
        lowered(open_graph(body, 18, **feed), 13, verify=False)


def test_an_opset_that_is_low_enough_stays():
    report = onnxlens.transform(
        model("(float[2] x) => (float[2] y) { y = Relu(x) }", 12, 7), "retarget", options={"opset": 13}
    )
    assert report.verification.status == "unchanged"
