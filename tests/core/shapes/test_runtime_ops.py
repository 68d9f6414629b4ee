"""Rules for ONNX Runtime's own ops, which onnx's node tests do not cover, against the runtime itself."""

import re

import numpy as np
import pytest

import onnxlens
from onnxlens.testing import assert_shape_rule
from toys import model, ort

MS = "com.microsoft"
SIZES = {"n": 2, "m": 3, "h": 9, "w": 11, "past": 5}
BYTES = {"s": np.float32(0.5), "z": np.uint8(0)}

CASES = {
    "FusedConv": (
        "float[n,2,h,w] x",
        f'y = {MS}.FusedConv<activation="Relu", strides=[2,1]>(x, k)',
        {"k": (3, 2, 3, 3)},
    ),
    "FusedMatMul": ("float[5,n,m] x", f"y = {MS}.FusedMatMul<transA=1, transBatchA=1>(x, k)", {"k": (2, 5, 7)}),
    "MatMulNBits": (
        "float[n,m,32] x",
        f"y = {MS}.MatMulNBits<K=32, N=7, bits=4, block_size=32>(x, k, s)",
        {"k": np.ones((7, 1, 16), np.uint8), "s": (7,)},
    ),
    "MatMulBnb4": (
        "float[n,32] x",
        f"y = {MS}.MatMulBnb4<K=32, N=7, block_size=32, quant_type=1>(x, k, s)",
        {"k": np.ones(112, np.uint8), "s": (7,)},
    ),
    "QGemm": ("uint8[n,5] x", f"y = {MS}.QGemm<transB=1>(x, s, z, k, s, z)", {"k": np.ones((7, 5), np.uint8), **BYTES}),
    "MatMulIntegerToFloat": (
        "uint8[n,5] x",
        f"y = {MS}.MatMulIntegerToFloat(x, k, s, s)",
        {"k": np.ones((5, 7), np.int8), **BYTES},
    ),
    "QLinearAdd": ("uint8[n,1] x, uint8[m] v", f"y = {MS}.QLinearAdd(x, s, z, v, s, z, s, z)", BYTES),
    "QLinearConcat": ("uint8[n,2] x, uint8[n,m] v", f"y = {MS}.QLinearConcat<axis=1>(s, z, x, s, z, v, s, z)", BYTES),
    "QLinearAveragePool": (
        "uint8[n,h,w,3] x",
        f"y = {MS}.QLinearAveragePool<kernel_shape=[2,3], channels_last=1>(x, s, z, s, z)",
        BYTES,
    ),
    "QLinearGlobalAveragePool": ("uint8[n,3,h,w] x", f"y = {MS}.QLinearGlobalAveragePool(x, s, z, s, z)", BYTES),
    "GatherBlockQuantized": (
        "int64[n,m] x",
        f"y = {MS}.GatherBlockQuantized<bits=4, block_size=16>(k, x, s)",
        {"k": np.ones((9, 16), np.uint8), "s": (9, 2)},
    ),
    "Attention": (
        "float[n,m,8] x, float[2,n,2,past,4] c",
        f'y, p = {MS}.Attention<num_heads=2, unidirectional=1>(x, k, b, "", c)',
        {"k": (8, 24), "b": (24,)},
    ),
    "MultiHeadAttention": (
        "float[n,m,8] x, float[n,2,past,4] c",
        f'y, p, v = {MS}.MultiHeadAttention<num_heads=2>(x, x, x, "", "", "", c, c)',
        {},
    ),
    "SkipLayerNormalization": ("float[n,m,8] x", f'y, "", "", t = {MS}.SkipLayerNormalization(x, x, g)', {"g": (8,)}),
    "SimplifiedLayerNormalization": ("float[n,m,8] x", "y = SimplifiedLayerNormalization(x, g)", {"g": (8,)}),
    "EmbedLayerNormalization": (
        "int32[n,m] x",
        f"y, i = {MS}.EmbedLayerNormalization(x, x, t, t, t, g, g)",
        {"t": (20, 8), "g": (8,)},
    ),
    "DynamicQuantizeLSTM": (
        "float[m,n,3] x",
        f'y, h = {MS}.DynamicQuantizeLSTM<hidden_size=5>(x, k, r, "", "", "", "", "", s, z, s, z)',
        {"k": np.ones((1, 3, 20), np.int8), "r": np.ones((1, 5, 20), np.int8), "s": (1,), "z": np.zeros(1, np.int8)},
    ),
}


@pytest.mark.parametrize(("inputs", "node", "weights"), CASES.values(), ids=CASES)
def test_rule(inputs, node, weights):
    sizes = {name: SIZES[name] for name in re.findall(r"[\[,]([a-z]+)(?=[,\]])", inputs)}
    assert_shape_rule(model(f"({inputs}) => (y) {{ {node} }}", **weights), dims=sizes)


def test_a_saved_optimised_model_keeps_its_shapes_and_macs(tmp_path):
    """On processors with wide vectors, the runtime rewrites it in nchwc ops."""
    proto = model(
        """(float[1,16,h,w] x) => (y) {
            c = Conv<pads=[1,1,1,1]>(x, k) r = Relu(c) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
            d = Conv(p, j) y = GlobalAveragePool(d)
        }""",
        k=(32, 16, 3, 3),
        j=(16, 32, 1, 1),
    )
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimised.onnx"), 4
    ort.InferenceSession(proto.SerializeToString(), options)
    report = onnxlens.cost(tmp_path / "optimised.onnx", dims={"h": 8, "w": 10})
    assert (report.outputs[0].shape, report.macs) == ((1, 16, 1, 1), 32 * 80 * 16 * 9 + 16 * 20 * 32)


def test_a_convolution_with_channels_last():
    proto = model("(float[1,9,11,2] x) => (y) {y = com.ms.internal.nhwc.Conv<strides=[2,1]>(x, k)}", k=(5, 2, 3, 3))
    proto.opset_import.add(domain="com.ms.internal.nhwc", version=11)
    report = onnxlens.cost(proto)
    assert (report.outputs[0].shape, report.macs) == ((1, 4, 9, 5), 4 * 9 * 5 * 18)
