"""Ops whose meaning or form changed between opsets compute the same after the opset is raised."""

import numpy as np
import onnx
import pytest

import onnxlens
from onnxlens.api import Transform
from onnxlens_builtin.transforms.opset import raise_opset
from toys import floats, model, run

RAISE = Transform(name="raise", summary="", apply=lambda editor, _: raise_opset(editor, 17))
CHANNELS = {"c": np.float32([1, 2, 3])}


def scales(*sides):
    return {"s": np.float32([1, 1, *sides])}


CASES = [
    (10, "y = Resize(x, s)", scales(0.6, 0.4)),
    (10, "y = Resize(x, s)", scales(1.7, 2.5)),
    (10, "y = Resize(x, s)", scales(0.6, 2.5)),
    (10, 'y = Resize<mode="linear">(x, s)', scales(0.6, 2.5)),
    (9, "y = Upsample(x, s)", scales(1.7, 2.5)),
    (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 1.7, 2.5]>(x)', {}),
    *(
        (12, f"y = {op}{axis}(x)", {})
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis=2>", "<axis=-1>")
    ),
    (10, "y = RoiAlign<output_height=2, output_width=2>(x, r, b)", {"r": np.float32([[0, 1, 4, 4]]), "b": [0]}),
    (10, "d = Cast<to=10>(x) e = Floor(d) c = Clip<min=-0.5>(e) y = Cast<to=1>(c)", {}),
    (10, "d = Cast<to=11>(x) p = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(d) y = Cast<to=1>(p)", {}),
    (9, "y, i = TopK<k=2, axis=2>(x)", {}),
    (9, "y = Slice<starts=[-3], ends=[99], axes=[2]>(x)", {}),
    (9, "y = Scatter(x, i, u)", {"i": np.ones((1, 1, 1, 1), np.int64), "u": (1, 1, 1, 1)}),
    (9, "y = Dropout<ratio=0.5>(x)", {}),
    (9, "y, mask = Dropout(x)", {}),
    (9, 'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2]>(x, k)', {"k": (3, 2, 3, 3)}),
    (7, "y = AveragePool<kernel_shape=[2,2], pads=[1,1,1,1]>(x)", {}),
    (7, "y = BatchNormalization(x, c, c, c, c)", CHANNELS),
    (12, "y, z = Split<axis=2, split=[2,3]>(x)", {}),
    (12, "y = ReduceSum<axes=[1]>(x)", {}),
    (12, "y = ReduceSum(x)", {}),
    (13, "y = Reshape(x, t)", {"t": [0, 0, -1, 1]}),
]


@pytest.mark.parametrize(("opset", "nodes", "weights"), CASES)
def test_the_meaning_is_kept(opset, nodes, weights):
    proto = model(f"(float[2,3,5,7] x) => (y) {{ {nodes} }}", opset, 7, **weights)
    (expected,) = run(proto, x=floats(2, 3, 5, 7))
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, expected.shape))
    result = onnxlens.transform(proto, RAISE, verify=False).to_proto()
    np.testing.assert_allclose(run(result, x=floats(2, 3, 5, 7))[0], expected, atol=1e-6)


@pytest.mark.parametrize("op", ["Softmax", "Hardmax"])
@pytest.mark.parametrize(("opset", "height"), [(13, 3), (17, 0)])
def test_what_was_flattened_gets_its_shape_back(op, opset, height):
    proto = model(f"(float[n,2,h,4] x) => (y) {{y = {op}<axis=1>(x)}}", 11)
    result = onnxlens.transform(proto, "simplify", options={"opset": opset}).to_proto()
    assert run(result, x=floats(1, 2, height, 4))[0].shape == (1, 2, height, 4)
