"""Each rewrite on generated nodes, against ONNX Runtime; and near misses that must stay as they are."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxlens
from onnxlens.testing import assert_transform
from toys import floats, model, op_types, run

REGISTRY = onnxlens.Registry()
few = settings(max_examples=25)
small = st.integers(1, 4)


def rewritten(proto, name, x, atol=1e-5):
    """Held to the plugin kit, and to a run of our own that shares no code with the core's verification."""
    result = assert_transform(proto, name, inputs={"x": x}, registry=REGISTRY)
    np.testing.assert_allclose(run(result, x=x)[0], run(proto, x=x)[0], atol=atol, rtol=1e-5)
    return op_types(result.graph)


def typed(x, dynamic):
    axes = [f"d{axis}" if axis in dynamic else size for axis, size in enumerate(x.shape)]
    return f"(float[{','.join(map(str, axes))}] x) => (float[{','.join('?' * x.ndim)}] y)"


axis_sets = st.sets(st.integers(0, 3))


@few
@given(st.sampled_from([1 / 6, 0.2, -0.5]), st.sampled_from([0.5, 0.1]), st.sampled_from([10, 13, 18]))
def test_hard_sigmoid(alpha, beta, opset):
    x = 4 * floats(5, 9)
    proto = model(f"{typed(x, ())} {{y = HardSigmoid<alpha={alpha}, beta={beta}>(x)}}", opset)
    assert set(rewritten(proto, "expand-hard-sigmoid", x)) == {"Mul", "Add", "Clip"}


def test_hard_swish_inside_a_branch():
    x, branch = 4 * floats(5, 9), "b () => (float[5,9] o{0}) {{o{0} = HardSwish(x)}}".format
    proto = model(
        f"{typed(x, ())} {{m = ReduceMax<keepdims=0>(x) c = Less(m, m) y = If<then_branch={branch(1)}, else_branch={branch(2)}>(c)}}"
    )
    assert "HardSwish" not in rewritten(proto, "expand-hard-sigmoid", x)


@few
@given(small, small, small, st.booleans(), axis_sets)
def test_conv_transpose(channels, filters, block, biased, dynamic):
    x, bias = floats(2, channels, 3, 5), {"b": (filters,)} if biased else {}
    node = f"y = ConvTranspose<strides=[{block},{block}]>(x, w{', b' * biased})"
    proto = model(f"{typed(x, dynamic)} {{{node}}}", w=(channels, filters, block, block), **bias)
    assert rewritten(proto, "conv-transpose-to-conv", x) == ["Conv", "DepthToSpace"][: min(block, 2)]


@few
@given(
    st.sampled_from(["reflect", "edge"]),
    st.lists(st.integers(0, 2), min_size=6, max_size=6).filter(any),
    st.sampled_from([10, 13]),
    axis_sets,
)
def test_pad(mode, pads, opset, dynamic):
    x = floats(3, 3, 4)
    node = f'Pad<mode="{mode}", pads={pads}>(x)' if opset == 10 else f'Pad<mode="{mode}">(x, p)'
    proto = model(f"{typed(x, dynamic)} {{y = {node}}}", opset, p=pads)
    assert set(rewritten(proto, "pad-to-concat", x, atol=0)) == {"Slice", "Concat"}


def test_pad_on_listed_axes():
    x = floats(3, 4)
    proto = model(f'{typed(x, ())} {{y = Pad<mode="reflect">(x, p, "", a)}}', p=[3, 1], a=[-1])
    assert rewritten(proto, "pad-to-concat", x, atol=0) == ["Slice", "Slice", "Concat"]


@few
@given(st.lists(small, min_size=3, max_size=5), small, st.sampled_from([9, 14]), axis_sets)
def test_matmul(shape, width, opset, dynamic):
    x, dynamic = floats(*shape), dynamic if opset == 14 else dynamic & {1}
    proto = model(f"{typed(x, dynamic)} {{y = MatMul(x, w)}}", opset, w=(shape[-1], width))
    ops = rewritten(proto, "matmul-to-gemm", x)
    assert (ops[:2], ops[-1]) == (["Reshape", "Gemm"], "Reshape")


@few
@given(
    st.sampled_from(["Conv", "MaxPool", "AveragePool", "LpPool"]),
    st.integers(2, 3),
    small,
    st.integers(0, 1),
    st.sampled_from([11, 18]),
    axis_sets,
)
def test_one_dimensional(op, kernel, stride, pad, opset, dynamic):
    x, operands = floats(2, 4, 11), "x, w, b" if op == "Conv" else "x"
    more = ", group=2, dilations=[2]" * (op == "Conv")
    node = f"y = {op}<kernel_shape=[{kernel}], strides=[{stride}], pads=[{pad},1]{more}>({operands})"
    proto = model(f"{typed(x, dynamic)} {{{node}}}", opset, w=(6, 2, kernel), b=(6,))
    assert rewritten(proto, "1d-to-2d", x)[1] == op


@few
@given(st.sampled_from(["s = Div(x, root)", "s = Mul(inverse, x)", None]), st.floats(0.1, 10))
def test_gelu(scaling, spread):
    x = np.float32(spread) * floats(50, 9)
    body = f"{scaling} e = Erf(s) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)" if scaling else "y = Gelu(x)"
    constants = {"root": 2**0.5, "inverse": 0.5**0.5, "one": 1, "half": 0.5}
    proto = model(f"{typed(x, ())} {{{body}}}", 20, **{name: np.float32(value) for name, value in constants.items()})
    assert {"Erf", "Gelu"}.isdisjoint(rewritten(proto, "gelu-to-tanh", x, atol=5e-4))


IMAGE = "(float[1,2,4,4] x, float[2,2,2,2] given, int64[8] amounts) => (y)"


@pytest.mark.parametrize(
    ("name", "node", "reason"),
    [
        ("conv-transpose-to-conv", "ConvTranspose(x, w)", "differs from its stride"),
        ("conv-transpose-to-conv", "ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)", "padded"),
        ("conv-transpose-to-conv", "ConvTranspose<strides=[2,2], output_padding=[1,1]>(x, w)", "padded"),
        ("conv-transpose-to-conv", "ConvTranspose<strides=[2,2], group=2>(x, w)", "grouped"),
        ("conv-transpose-to-conv", "ConvTranspose<strides=[2,2], dilations=[2,2]>(x, w)", "dilated"),
        ("conv-transpose-to-conv", "ConvTranspose<strides=[2,2]>(x, given)", "not constant"),
        ("pad-to-concat", "Pad(x, once)", None),
        ("pad-to-concat", 'Pad<mode="wrap">(x, once)', None),
        ("pad-to-concat", 'Pad<mode="edge">(x, amounts)', "not constant"),
        ("pad-to-concat", 'Pad<mode="edge">(x, crop)', "crops"),
        ("pad-to-concat", 'Pad<mode="reflect">(x, far)', "more than once"),
        ("matmul-to-gemm", "MatMul(x, x)", None),
        ("matmul-to-gemm", "MatMul(m, m)", None),
        ("1d-to-2d", "Conv(x, w)", None),
        ("gelu-to-tanh", "Erf(x)", "not part of a GELU"),
        ("expand-hard-sigmoid", "Sigmoid(x)", None),
    ],
)
def test_near_misses(name, node, reason):
    pads = {"once": [0] * 7 + [1], "crop": [0] * 6 + [1, -1], "far": [0] * 7 + [4]}
    proto = model(f"{IMAGE} {{y = {node}}}", 19, w=(2, 2, 2, 2), m=(4, 4), **pads)
    report = onnxlens.transform(proto, name, verify=False, registry=REGISTRY)
    assert report.to_proto() == proto
    assert [reason in text for text in report.applied[0].left_alone] == [True] * bool(reason)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("1d-to-2d", "(float[1,2,4] x) => (y, i) {y, i = MaxPool<kernel_shape=[2]>(x)}", "indices"),
        ("matmul-to-gemm", "(float[1,2,4] x, float[4,4] w) => (y) {y = MatMul(x, w)}", "not constant"),
        ("matmul-to-gemm", "(int32[1,2,1] x) => (y) <int32[1,1] w = {1}> {y = MatMul(x, w)}", "float"),
    ],
)
def test_near_misses_in_other_types(name, text, reason):
    report = onnxlens.transform(model(text), name, verify=False, registry=REGISTRY)
    assert report.to_proto() == model(text)
    assert reason in next(iter(report.applied[0].left_alone))


@pytest.mark.parametrize("setting", ["", ', coordinate_transformation_mode="align_corners"', ", exclude_outside=1"])
@pytest.mark.parametrize("size", [(3, 11), (5, 2), (5, 7), (1, 1)])
def test_a_bicubic_resize_of_a_weight_is_two_products_at_any_size(setting, size):
    text = f"""(float[1,4,h,w] x) => (float[1,4,h,w] y) {{
        sizes = Shape(x)  r = Resize<mode="cubic"{setting}>(grid, "", "", sizes)  y = Add(x, r) }}"""
    proto = model(text, grid=(1, 4, 5, 7))
    result = onnxlens.transform(proto, ["resize-to-matmul"] * 2).to_proto()
    assert op_types(result.graph).count("MatMul") == 2
    x = floats(1, 4, *size)
    np.testing.assert_allclose(run(result, x=x)[0], run(proto, x=x)[0], atol=1e-5)
