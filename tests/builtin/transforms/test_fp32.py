"""to-fp32, and the conversions that go from one narrow type to another."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import onnxlens
from onnxlens.api import Transform
from onnxlens_builtin.transforms.fp32 import to_float32
from toys import assert_close, cosine, floats, model, op_types, run

SAMPLES = [{"x": row[None]} for row in floats(16, 64)]


def layer(dtype, name):
    body = "h = MatMul(x, w) s = Shape(h) k = ConstantOfShape(s) y = Add(h, k)"
    proto = model(
        f"({name}[n,64] x) => ({name}[n,64] y) <{name}[n,64] h> {{ {body} }}", 21, w=floats(64, 64).astype(dtype)
    )
    proto.graph.node[2].attribute.append(
        onnx.helper.make_attribute("value", numpy_helper.from_array(np.ones(1, dtype)))
    )
    return proto


def converted(proto, name="to-fp32", options=None, **arguments):
    result = onnxlens.transform(proto, name, options=options, **arguments).to_proto()
    onnx.checker.check_model(result, full_check=True)
    return result


@pytest.mark.parametrize(
    ("dtype", "name"), [(np.float16, "float16"), (np.float64, "double"), (ml_dtypes.bfloat16, "bfloat16")]
)
def test_every_float_becomes_float32(dtype, name):
    result = converted(layer(dtype, name))
    x = floats(2, 64)
    assert_close(run(result, x=x)[0], x @ floats(64, 64).astype(dtype).astype(np.float32) + 1, rtol=1e-3)
    assert onnxlens.transform(result, "to-fp32").verification.status == "unchanged"


@pytest.mark.parametrize(("dtype", "name"), [(np.float64, "double"), (ml_dtypes.bfloat16, "bfloat16")])
def test_an_original_that_the_runtime_cannot_run_still_judges(dtype, name):
    proto = model(f"({name}[n,2,9] x) => ({name}[n,3,8] y) {{ y = Conv(x, w) }}", 22, w=floats(3, 2, 2).astype(dtype))
    assert "evaluator" in onnxlens.transform(proto, "to-fp32").verification.coverage.notes[-1]

    def careless(editor, options):
        to_float32(editor, [np.dtype(dtype).name], keep_io=False)
        editor.store(editor.proto.graph.initializer[0], floats(3, 2, 2) * 1.3)

    with pytest.raises(onnxlens.VerificationError, match="differ beyond"):
        onnxlens.transform(
            proto, Transform(name="careless", summary="", apply=careless, rewrites=[np.dtype(dtype).name])
        )


def test_inputs_and_outputs_may_keep_their_type():
    result = converted(layer(np.float16, "float16"), options={"keep_io": True})
    assert run(result, x=floats(2, 64).astype(np.float16))[0].dtype == np.float16
    assert result.graph.initializer[0].data_type == TensorProto.FLOAT
    assert onnxlens.transform(result, "to-fp32", options={"keep_io": True}).verification.status == "unchanged"


def test_it_undoes_the_casts_of_to_fp16():
    half = converted(layer(np.float32, "float"), "to-fp16", {"weights_only": True})
    assert "Cast" in op_types(half.graph)
    assert "Cast" not in op_types(converted(half).graph)


@pytest.mark.parametrize("call", ["Narrow<kind=10>", "Narrow", "Outer<wanted=10, slope=10>"])
def test_a_type_that_is_passed_to_a_function_becomes_float32(call):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    narrow = "Narrow <kind: int = 10> (a) => (b) { b = Cast<to: int = @kind>(a) }"
    body = "k = Constant<value_int: int = @slope>() f = CastLike(k, a) m = Mul(a, f) b = local.Narrow<kind: int = @wanted>(m)"
    outer = f"Outer <wanted, slope> (a) => (b) {{ {body} }}"
    proto = model(f"(float[2] x) => (float16[2] y) {{ y = local.{call}(x) }} {header} {narrow} {header} {outer}")
    slope = 10 if "slope" in call else 1  # 10 is also the code of float16
    assert_close(run(converted(proto), x=np.float32([1, 2.0001]))[0], slope * np.float32([1, 2.0001]))


def test_a_mask_beyond_the_range_stays_finite():
    proto = model("(double[2] x) => (double[2] y) { m = Add(x, k) y = Softmax(m) }", k=np.full(2, np.finfo(float).min))
    assert run(converted(proto), x=np.float32([0, 1]))[0].tolist() == [0.5, 0.5]


def test_lint_offers_it_where_a_kernel_is_lacking_or_floats_are_mixed():
    convolution = model("(double[1,1,4] x) => (double[1,1,3] y) { y = Conv(x, w) }", w=np.ones((1, 1, 2)))
    mixed = model("(float[2] x) => (float[2] y) { y = Mul(x, k) }", k=np.float16(2))
    for proto in convolution, mixed:
        (command,) = onnxlens.lint(proto).commands
        assert "transform to-fp32" in command


def test_advice_offers_it_to_a_provider_without_float16():
    proto = model("(float16[1,64] x) => (float16[1,64] y) { y = MatMul(x, w) }", w=floats(64, 64).astype(np.float16))
    assert [step.transform for step in onnxlens.advise(proto, ep="nnapi").steps] == ["to-fp32"]


def test_quantize_takes_a_float16_model_and_keeps_its_interface():
    proto = layer(np.float16, "float16")
    result = converted(proto, "quantize", inputs=SAMPLES, task="values")
    assert "MatMulInteger" in op_types(result.graph)
    x = floats(2, 64).astype(np.float16)
    assert cosine(run(result, x=x)[0], x.astype(np.float32) @ floats(64, 64) + 1) > 0.999


def test_4_bit_layers_compute_in_float16():
    blocks = converted(layer(np.float32, "float"), "quantize", {"bits": 4}, verify=False)
    result = converted(blocks, "to-fp16", inputs=SAMPLES, task="values")
    (product,) = (node for node in result.graph.node if node.op_type == "MatMulNBits")
    assert {tensor.name: tensor.data_type for tensor in result.graph.initializer}[
        product.input[2]
    ] == TensorProto.FLOAT16
    assert cosine(run(result, **SAMPLES[0])[0], run(blocks, **SAMPLES[0])[0]) > 0.999


def test_symmetric_int8_has_no_zero_points_and_no_integer_bias():
    body = "a = Gemm(x, w, b) r = Relu(a) rows = Gather(t, ids) s = Add(r, rows) y = Gemm(s, w2)"
    proto = model(
        f"(float[n,64] x, int64[n] ids) => (float[n,64] y) {{ {body} }}", w=(64, 64), b=(64,), t=(16, 64), w2=(64, 64)
    )
    samples = [{**sample, "ids": np.int64([number])} for number, sample in enumerate(SAMPLES)]
    report = onnxlens.transform(
        proto, "quantize", options={"static": True, "symmetric": True}, inputs=samples, task="values"
    )
    result = report.to_proto()
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in result.graph.initializer}
    points = [stored[node.input[2]] for node in result.graph.node if node.op_type.endswith("uantizeLinear")]
    assert {(each.dtype.name, each.any()) for each in points} == {("int8", False)}
    ops = op_types(result.graph)
    assert ops[ops.index("Gemm") + 1] == "Relu"
    assert cosine(run(result, **samples[0])[0], run(proto, **samples[0])[0]) > 0.995
    assert "no device has run" in " ".join(str(report).split())


@pytest.mark.parametrize(("port", "spare"), [("float", ml_dtypes.bfloat16), ("float16", np.float32)])
def test_a_narrow_type_that_nothing_computes_in_does_not_widen_the_tolerance(port, spare):
    body = "f = Cast<to=1>(x) y = MatMul(f, w)"
    proto = model(f"({port}[n,8] x) => (float[n,8] y) {{ {body} }}", w=(8, 8), unused=np.ones(2, spare))

    def nearly(editor, options):
        editor.main.remove_dead(["unused"])
        weight = editor.main.stored("w")
        editor.store(weight, editor.array(weight) * np.float32(1.003))

    with pytest.raises(onnxlens.VerificationError, match="differ beyond"):
        onnxlens.transform(proto, Transform(name="nearly", summary="", apply=nearly))
