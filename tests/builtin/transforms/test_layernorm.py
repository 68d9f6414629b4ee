import re

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxlens
from onnxlens.testing import assert_transform
from toys import floats, model, op_types, run

PLAIN = """
    m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
    e = Add(v, eps) s = Sqrt(e) n = Div(d, s) g = Mul(n, scale) y = Add(g, bias)
"""
TAIL = "n = Div(d, s) g = Mul(n, scale) y = Add(g, bias)"
TENSORFLOW = "r = Reciprocal(s) k = Mul(r, scale) a = Mul(x, k) b = Mul(m, k) c = Sub(bias, b) y = Add(a, c)"
VARIANCE = "p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)"
RAW_MOMENTS = "p = Mul(x, x) q = ReduceMean<axes=[-1]>(p) mm = Mul(m, m) v = Sub(q, mm)"
KERAS_3 = """
    p = Mul(d, d) q = ReduceMean<axes=[-1]>(p) o = ReduceMean<axes=[-1]>(d) oo = Mul(o, o) u = Sub(q, oo)
    nought = Constant<value_float=0.0>() v = Max(u, nought)
"""
KERAS_2 = """
    size = Shape(x) image = Reshape(x, rows) m = ReduceMean<axes=[0,2,3]>(image) d = Sub(image, m)
    q = ReduceSumSquare<axes=[0,2,3], keepdims=0>(d) v = Div(q, count) flat = Squeeze(m, others) length = Shape(flat)
    ones = Expand(one, length) zeros = ConstantOfShape(length)
    b = BatchNormalization<epsilon=0.0003>(image, ones, zeros, flat, v) n = Reshape(b, size)
    g = Mul(n, scale) y = Add(g, bias)
"""


def keras_2(**changes):
    weights = {"rows": [1, -1, 4, 1], "count": np.float32(4), "others": [0, 2, 3], "one": np.float32(1)}
    return pattern(PLAIN, KERAS_2, opset=15, **{**weights, **changes})


def pattern(*edits, opset=17, ports="(float[n,4,4] x) => (float[?,?,?] y)", after="", **weights):
    body = PLAIN
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in body
        body = body.replace(old, new)
    weights = {"two": np.float32(2), "eps": np.float32(3e-4), "scale": (4,), "bias": (4,), **weights}
    used = {name: weight for name, weight in weights.items() if re.search(rf"\b{name}\b", body + after)}
    return model(f"{ports} {{ {body} }} {after}", opset, **used)


FUSED = {
    "plain": pattern(),
    "duplicated Sub": pattern("n = Div(d, s)", "again = Sub(x, m) n = Div(again, s)"),
    "Mul for Pow": pattern("Pow(d, two)", "Mul(d, d)"),
    "swapped": pattern("Add(v, eps)", "Add(eps, v)", "Mul(n, scale)", "Mul(scale, n)", "Add(g, bias)", "Add(bias, g)"),
    "axes as input": pattern("<axes=[-1]>(x)", "(x, last)", "<axes=[-1]>(p)", "(p, last)", opset=18, last=[2]),
    "two axes": pattern("[-1]", "[2,1]", scale=(4, 4), bias=(1, 1, 4)),
    "no bias": pattern("g = Mul(n, scale) y = Add(g, bias)", "y = Mul(n, scale)"),
    "no scale": pattern(TAIL, "y = Div(d, s)"),
    "shared through Identity": pattern("g = Mul(n, scale)", "same = Identity(scale) g = Mul(n, same)", scale=(1, 4)),
    "times the reciprocal": pattern("n = Div(d, s)", "r = Reciprocal(s) n = Mul(r, d)"),
    "pooled means": pattern("ReduceMean<axes=[-1]>", "GlobalAveragePool"),
    "mean square less squared mean": pattern(VARIANCE, RAW_MOMENTS),
    "Keras 3": pattern(VARIANCE, KERAS_3, TAIL, "r = Reciprocal(s) k = Mul(r, scale) g = Mul(d, k) y = Add(g, bias)"),
    "Keras 3, not centred": pattern(
        VARIANCE,
        RAW_MOMENTS,
        "d = Sub(x, m)",
        "",
        TAIL,
        "r = Reciprocal(s) k = Mul(r, scale) a = Mul(x, k) o = Neg(m) b = Mul(o, k) c = Add(b, bias) y = Add(a, c)",
    ),
    "scale before the division": pattern(TAIL, "g = Mul(scale, d) n = Div(g, s) y = Add(n, bias)"),
    "scale over the deviation": pattern(TAIL, "k = Div(scale, s) g = Mul(d, k) y = Add(g, bias)"),
    "root as a power": pattern("Sqrt(e)", "Pow(e, half)", half=np.float32(0.5)),
    "inverse root": pattern("Sqrt(e)", "Pow(e, half)", "Div(d, s)", "Mul(d, s)", half=np.float32(-0.5)),
    "float64 core": pattern(
        "d = Sub(x, m)",
        "z = Sub(x, m) d = Cast<to=11>(z)",
        "g = Mul(n,",
        "c = Cast<to=1>(n) g = Mul(c,",
        eps=np.float64(3e-4),
    ),
    "Keras 2": keras_2(),
    "TensorFlow": pattern(TAIL, TENSORFLOW),
    "TensorFlow, bare": pattern(TAIL, "k = Reciprocal(s) a = Mul(x, k) c = Neg(m) b = Mul(c, k) y = Add(a, b)"),
}


@pytest.mark.parametrize("proto", FUSED.values(), ids=FUSED)
def test_forms_that_are_fused(proto):
    result = assert_transform(proto, "fuse-layernorm")
    (node,) = result.graph.node
    assert helper.get_node_attr_value(node, "epsilon") == np.float32(3e-4)
    assert {tensor.name for tensor in result.graph.initializer} == set(node.input[1:])
    x = floats(2, 4, 4) / 50
    np.testing.assert_allclose(run(result, x=x)[0], run(proto, x=x)[0], atol=1e-5)


@pytest.mark.parametrize(
    "edits",
    [
        ("m = ReduceMean", "x = Cast<to=1>(h) m = ReduceMean", "g = Mul(n,", "c = Cast<to=10>(n) g = Mul(c,"),
        ("(x) d = Sub(x, m)", "(h) z = Sub(h, m) d = Cast<to=1>(z)", "g = Mul(n,", "c = Cast<to=10>(n) g = Mul(c,"),
    ],
)
def test_casts_around_a_float32_core(edits):
    halves = {"scale": floats(4).astype(np.float16), "bias": floats(4).astype(np.float16)}
    proto = pattern(*edits, ports="(float16[2,4] h) => (float16[2,4] y)", **halves)
    assert op_types(assert_transform(proto, "fuse-layernorm").graph) == ["LayerNormalization"]


def test_a_scale_that_varies_by_sample_stays_outside():
    proto = pattern("scale", "gain", ports="(float[2,4,4] x, float[2,1,4] gain) => (float[2,4,4] y)")
    assert op_types(assert_transform(proto, "fuse-layernorm").graph) == ["LayerNormalization", "Mul", "Add"]


@pytest.mark.parametrize(
    ("proto", "reason"),
    [
        (pattern(two=np.float32(4)), "not a square"),
        (pattern("[-1]", "[1]"), "not the last"),
        (pattern("<axes=[-1]>(p)", "<axes=[1,2]>(p)"), "different axes"),
        (pattern("<axes=[-1]>", "<axes=[-1], keepdims=0>", ports="(float[4,4] x) => (float[4,4] y)"), "keepdims"),
        (pattern(scale=(2, 1, 1, 4)), "larger shape"),
        (pattern("Add(g, bias)", "Add(g, d)"), "used elsewhere"),
        (pattern(ports="(float[2,4,4] x) => (float[2,4,4] y, float[2,4,1] v)"), "used elsewhere"),
        (pattern("Pow(d, two)", "Pow(x, two)"), "RMS"),
        (pattern("Div(d, s)", "Div(s, d)"), "more than dividing"),
        (pattern("Div(d, s)", "z = Relu(x) w = Sub(z, m) n = Div(w, s)", "n = z =", "z ="), "less its mean"),
        (pattern("e = Add(v, eps) s = Sqrt(e)", "e = Sqrt(v) s = Add(e, eps)"), "added to the deviation"),
        (pattern("e = Add(v, eps)", "u = Mul(v, two) e = Add(u, eps)"), "scaled"),
        (pattern(VARIANCE, RAW_MOMENTS.replace("Mul(m, m)", "Mul(eps, eps)")), "not the square of the mean"),
        (pattern(VARIANCE, KERAS_3.replace("0.0", "0.1")), "clamped"),
        (
            pattern(
                "ReduceMean<axes=[-1]>(p)", "GlobalAveragePool(p)", ports="(float[2,2,4,4] x) => (float[?,?,?,?] y)"
            ),
            "different axes",
        ),
        (pattern(TAIL, TENSORFLOW.replace("Mul(x, k)", "Mul(x, r)")), "more than dividing"),
        (keras_2(count=np.float32(3)), "not the mean square"),
        (keras_2(one=np.float32(2)), "each row by itself"),
        (keras_2(rows=[1, -1, 2, 1], count=np.float32(2)), "not the input's last axes"),
        (pattern(eps=np.float32([1, 2, 3, 4])), "epsilon"),
    ],
)
def test_look_alikes_are_left_with_the_reason(proto, reason):
    report = onnxlens.transform(proto, "fuse-layernorm", verify=False)
    assert report.to_proto() == proto
    assert reason in next(iter(report.applied[0].left_alone))


def test_training_outputs():
    result = assert_transform(pattern(), "fuse-layernorm", options={"training_outputs": True})
    assert len(result.graph.node[0].output) == 3


def test_an_old_opset_is_converted_and_nothing_else_is_lost():
    # In opset 11, Softmax flattens from its axis on, and Squeeze and Unsqueeze take attributes.
    function = '<domain: "local", opset_import: ["" : 11]> Soft (a) => (b) {u = Unsqueeze<axes=[0]>(a) t = Softmax<axis=2>(u) b = Squeeze<axes=[0]>(t)}'
    ending = "o = Add(g, bias) [soft] f = Softmax<axis=1>(o) l = local.Soft(f) y = MatMul(l, pruned)"
    proto = pattern("y = Add(g, bias)", ending, opset=11, after=function, pruned=np.eye(4, 40, dtype=np.float32))
    proto.ir_version, proto.doc_string, proto.graph.doc_string = 7, "the model", "the graph"
    proto.graph.node[-3].doc_string = "the node"
    proto.metadata_props.add(key="author", value="someone")
    report = onnxlens.transform(proto, ["sparsify", "fuse-layernorm"])
    result, x = report.to_proto(), floats(2, 4, 4)
    onnx.checker.check_model(result)
    np.testing.assert_allclose(run(result, x=x)[0], run(proto, x=x)[0], atol=1e-6)
    assert (result.opset_import[0].version, result.functions[0].opset_import[0].version, result.ir_version) == (
        17,
        17,
        8,
    )
    assert (result.doc_string, result.graph.doc_string, result.metadata_props) == (
        "the model",
        "the graph",
        proto.metadata_props,
    )
    assert [node.doc_string for node in result.graph.node if node.name == "soft"] == ["the node"]
    assert (len(result.graph.sparse_initializer), len(result.graph.value_info)) == (1, 0)
    assert "model converted from opset 11 to 17" in report.applied[1].changes


def test_opset_9_with_weights_listed_as_inputs():
    ending = (
        "o = Add(g, bias) c = Clip<min=-1.0>(o) l = Slice<starts=[1], ends=[3], axes=[1]>(c) y = Upsample(l, scales)"
    )
    proto = pattern("y = Add(g, bias)", ending, opset=9, scales=np.float32([1, 1.5, 2.5]))
    proto.ir_version = 3
    proto.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in proto.graph.initializer
    )
    assert [value.name for value in assert_transform(proto, "fuse-layernorm").graph.input] == ["x"]


def test_a_pattern_in_a_branch_with_constants_outside():
    branches = (
        f"then_branch = t () => (float[2,4] y) {{ {PLAIN} }}, else_branch = u () => (float[2,4] y) {{y = Relu(x)}}"
    )
    proto = model(
        f"(float[2,4] x, bool c) => (float[2,4] z) {{z = If<{branches}>(c)}}",
        13,
        two=np.float32(2),
        eps=np.float32(1e-5),
        scale=(4,),
        bias=(4,),
    )
    result = assert_transform(proto, "fuse-layernorm")
    assert (op_types(result.graph), len(result.graph.initializer)) == (["If", "LayerNormalization", "Relu"], 2)
