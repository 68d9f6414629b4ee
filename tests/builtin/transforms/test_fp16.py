"""to-fp16. onnx's evaluator is the oracle, as it computes in float16 where ONNX Runtime's CPU provider would not."""

import random

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxlens
from toys import cosine, floats, model, op_types, run, saved

X = floats(4, 16)
PORTS = "(float[4,16] x) => (float[4,16] y)"


def halved(proto, inputs=None, **options):
    report = onnxlens.transform(proto, "to-fp16", inputs=inputs or {"x": X}, options=options)
    onnx.checker.check_model(result := report.to_proto(), full_check=True)
    return result, report


def evaluated(proto, **feed):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(proto).run(None, feed)[0]


def weight_types(graph):
    return {tensor.name: onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name for tensor in graph.initializer}


DENSE = model(f"{PORTS} {{[one] a = MatMul(x, u) r = Relu(a) [two] y = MatMul(r, v)}}", u=(16, 16), v=(16, 16))


@pytest.mark.parametrize(
    ("options", "ops"),
    [
        ({}, "Cast MatMul Relu MatMul Cast"),
        ({"keep_io": False}, "MatMul Relu MatMul"),
        ({"weights_only": True}, "Cast MatMul Relu Cast MatMul"),
        ({"exclude": ["t*"]}, "Cast MatMul Relu Cast MatMul"),
    ],
)
def test_casts_stand_only_where_types_meet(options, ops):
    result, report = halved(DENSE, **options)
    assert op_types(result.graph) == ops.split()
    assert weight_types(result.graph) == {"u": "float16", "v": "float32" if "exclude" in options else "float16"}
    assert report.verification.status == "verified"


def test_a_model_that_is_converted_is_left_alone():
    result, _ = halved(DENSE)
    again, report = halved(result)
    assert again == result
    assert "in float16 already" in str(report)


STEPS = [
    "{o} = MatMul({i}, w)",
    "{o} = Mul({i}, {i})",
    "{o} = Mul({i}, gain)",
    "{o} = Mul({i}, loss)",
    "{o} = Tanh({i})",
    "{o}p = Mul({i}, {i}) {o}m = ReduceMean({o}p, last) {o}e = Add({o}m, eps) {o}s = Sqrt({o}e) {o} = Div({i}, {o}s)",
    "{o}t = Tanh({i}) {o}a = Add({o}t, mask) {o} = Softmax({o}a)",
]


@pytest.mark.parametrize("seed", range(40))
def test_chains_that_overflow_or_vanish_keep_their_result(seed):
    choose = random.Random(seed)
    text = " ".join(choose.choice(STEPS).format(i=f"v{n}", o=f"v{n + 1}") for n in range(5))
    weights = {
        "w": (16, 16),
        "gain": np.float32(choose.choice([30, 300, 7e4])),
        "loss": np.float32(choose.choice([1e-2, 1e-4, 1e-8])),
        "eps": np.float32(1e-12),
        "mask": np.float32([0] * 12 + [np.finfo(np.float32).min] * 4),
        "last": [-1],
    }
    proto = model(f"{PORTS} {{v0 = Identity(x) {text} y = Identity(v5)}}", **weights)
    assert cosine(evaluated(proto, x=X), evaluated(halved(proto)[0], x=X)) > 0.999


def test_a_mask_stays_usable_though_no_sample_has_padding():
    proto = model(
        """(float[4,16] x, float[4,16] keep) => (float[4,16] y) {
            a = MatMul(x, w) drop = Sub(one, keep) bias = Mul(drop, least) s = Add(a, bias) y = Softmax(s)
        }""",
        w=(16, 16),
        one=np.float32(1),
        least=np.finfo(np.float32).min,
    )
    result, _ = halved(proto, {"x": X, "keep": np.ones_like(X)})
    np.testing.assert_allclose(evaluated(result, x=X, keep=np.zeros_like(X)), 1 / 16, rtol=1e-2)


def test_arithmetic_on_sizes_stays_exact():
    proto = model(
        """(float[n,16] x) => (float[?,16] y) {
            a = MatMul(x, w) s = Shape(a) f = Cast<to=1>(s) scaled = Mul(f, by) size = Cast<to=7>(scaled) y = Resize(a, "", "", size)
        }""",
        w=(16, 16),
        by=np.float32([1.5, 1]),
    )
    assert run(halved(proto)[0], x=floats(3001, 16))[0].shape == (4501, 16)


@pytest.mark.parametrize(("gain", "inner"), [(1, "float16"), (3000, "float32")])
def test_subgraphs_and_constant_nodes_are_reached_and_watched(gain, inner):
    proto = model(
        f"""{PORTS} {{
            w = Constant<value_float=0.0>()
            y = Loop<body = b (int64 i, bool c, float[4,16] s) => (bool more, float[4,16] t) {{
                more = Identity(c)
                t = If<then_branch = p () => (float[4,16] r) {{a = MatMul(s, w) big = Mul(a, a) r = Sqrt(big)}},
                       else_branch = q () => (float[4,16] n) {{n = Neg(s)}}>(c)
            }}>(once, yes, x)
        }}""",
        once=1,
        yes=True,
    )
    proto.graph.node[0].attribute[0].CopyFrom(
        onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(gain * floats(16, 16) / 4))
    )
    result, _ = halved(proto)
    branch = onnx.shape_inference.infer_shapes(result).graph.node[-1].attribute[0].g.node[-1].attribute[0].g
    assert result.graph.node[0].attribute[0].t.data_type == onnx.TensorProto.FLOAT16
    assert [
        onnx.helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type).name
        for v in branch.value_info
        if v.name == "big"
    ] == [inner]


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_are_saved_from_where_they_wait(external, tmp_path):
    proto = model("(float[4,16] x) => (float[4,9000] y) {y = MatMul(x, w)}", w=(16, 9000))
    path = saved(proto, tmp_path / "m.onnx", save_as_external_data=external, location="m.onnx.data")
    onnxlens.transform(path, "to-fp16", path, options={"weights_only": True})
    stored = onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0])
    np.testing.assert_array_equal(stored, onnx.numpy_helper.to_array(proto.graph.initializer[0]).astype(np.float16))


def test_a_sequence_stays_float32():
    proto = model("(float[4,16] x) => (seq(float[4,16]) y) {a = MatMul(x, w) y = SequenceConstruct(a)}", w=(16, 16))
    assert op_types(halved(proto)[0].graph) == ["Cast", "MatMul", "Cast", "SequenceConstruct"]


def test_a_sum_that_would_stall_stays_in_float32():
    proto = model(
        """(float[1,8] x) => (float[1,8] y) {
            a = MatMul(x, w)
            y = Loop(n, go, a) <body = b (int64 i, bool c, float[1,8] s) => (bool more, float[1,8] t) {
                more = Identity(c) u = Add(s, one) t = Relu(u)
            }>
        }""",
        w=(8, 8),
        n=4000,
        go=True,
        one=np.float32(1),
    )
    result, _ = halved(proto, [{"x": floats(1, 8) * gain} for gain in range(1, 9)])
    np.testing.assert_allclose(evaluated(result, x=floats(1, 8)), run(proto, x=floats(1, 8))[0], rtol=1e-2)


def test_positions_that_cast_like_makes_stay_exact():
    proto = model(
        """(float[4,16] x, int64[4,1] at) => (float[4,16] features) {
            a = MatMul(x, w) p = CastLike(at, a) f = CastLike(rates, a) angle = Mul(p, f) s = Sin(angle) features = Mul(a, s)
        }""",
        w=(16, 16),
        rates=np.geomspace(1, 0.01, 16, dtype=np.float32),
    )
    result, _ = halved(proto, {"x": X, "at": np.arange(4)[:, None]})
    far = {"x": X, "at": np.arange(3001, 3005)[:, None]}
    assert cosine(evaluated(proto, **far), evaluated(result, **far)) > 0.9999


def test_a_model_without_ops_of_onnx_s_own():
    graph = "g (float[4,16] x) => (float[4,16] y) {y = ai.onnx.ml.Scaler<scale=[2.0], offset=[1.0]>(x)}"
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["ai.onnx.ml": 1]> {graph}')
    assert "no float16 form" in str(halved(proto)[1])
    assert run(halved(proto, keep_io=False)[0], x=X.astype(np.float16))[0].dtype == np.float16


def test_weights_alone_need_no_samples_unless_a_line_of_them_would_vanish():
    weight = floats(16, 16)
    weight[3] *= 1e-7
    proto = model(f"{PORTS} {{a = MatMul(x, u) y = MatMul(a, v)}}", u=weight, v=(16, 16))
    report = onnxlens.transform(proto, "to-fp16", options={"weights_only": True})
    assert weight_types(report.to_proto().graph) == {"u": "float32", "v": "float16"}
    with pytest.raises(onnxlens.UsageError, match="--inputs"):
        onnxlens.transform(proto, "to-fp16")


def test_nodes_out_of_order():
    text = "(float[2,32] x) => (float[2,32] y) {y = MatMul(r, w) r = Mul(s, h) s = Sigmoid(h) h = MatMul(x, w)}"
    proto = model(text, w=(32, 32))
    result = onnxlens.transform(proto, "to-fp16", verify=False).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert cosine(run(result, x=floats(2, 32))[0], run(proto, x=floats(2, 32))[0]) > 0.999
