"""Each expected count is worked out by hand from the op's definition."""

import numpy as np
import pytest

import onnxlens
from toys import model

CASES = {
    "conv groups dilation": (
        "(float[2,4,9,9] x, float[6,2,3,3] w, float[6] b) => (y) {y = Conv<group=2, dilations=[2,2]>(x, w, b)}",
        2 * 6 * 5 * 5 * (2 * 3 * 3),
    ),
    "conv same": (
        '(float[1,1,7] x, float[2,1,3] w) => (y) {y = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, w)}',
        2 * 4 * 3,
    ),
    "conv transpose": (
        "(float[1,4,5,5] x, float[4,3,2,2] w) => (y) {y = ConvTranspose<group=2, strides=[2,2]>(x, w)}",
        4 * 5 * 5 * (3 * 2 * 2),
    ),
    "deform conv": (
        "(float[1,2,4,4] x, float[3,2,2,2] w, float[1,8,3,3] o) => (y) {y = DeformConv(x, w, o)}",
        3 * 3 * 3 * 8,
    ),
    "conv integer": ("(uint8[1,2,4,4] x, uint8[3,2,2,2] w) => (y) {y = ConvInteger(x, w)}", 3 * 3 * 3 * 8),
    "qlinear conv": (
        "(uint8[1,2,4,4] x, uint8[3,2,2,2] w, float s, uint8 z) => (y) {y = QLinearConv(x,s,z,w,s,z,s,z)}",
        3 * 3 * 3 * 8,
    ),
    "fused conv": ("(float[1,2,4] x, float[3,2,2] w) => (y) {y = com.microsoft.FusedConv(x, w)}", 3 * 3 * 4),
    "gemm": ("(float[5,3] a, float[7,5] b) => (y) {y = Gemm<transA=1, transB=1>(a, b)}", 3 * 5 * 7),
    "fused gemm": ("(float[3,5] a, float[5,7] b) => (y) {y = com.microsoft.FusedGemm(a, b)}", 3 * 5 * 7),
    "qgemm": (
        "(uint8[3,5] a, uint8[7,5] b, float s, uint8 z) => (y) {y = com.microsoft.QGemm<transB=1>(a,s,z,b,s,z)}",
        3 * 5 * 7,
    ),
    "matmul broadcast": ("(float[2,1,3,5] a, float[4,5,7] b) => (y) {y = MatMul(a, b)}", 2 * 4 * 3 * 5 * 7),
    "vector by matrices": ("(float[5] a, float[4,5,7] b) => (y) {y = MatMul(a, b)}", 4 * 5 * 7),
    "dot": ("(float[5] a) => (y) {y = MatMul(a, a)}", 5),
    "matmul integer": ("(uint8[3,5] a, int8[5,7] b) => (y) {y = MatMulInteger(a, b)}", 3 * 5 * 7),
    "qlinear matmul": (
        "(uint8[3,5] a, uint8[5,7] b, float s, uint8 z) => (y) {y = QLinearMatMul(a,s,z,b,s,z,s,z)}",
        3 * 5 * 7,
    ),
    "dynamic quantize matmul": (
        "(float[3,5] a, int8[5,7] b, float s) => (y) {y = com.microsoft.DynamicQuantizeMatMul(a, b, s)}",
        3 * 5 * 7,
    ),
    "integer to float": (
        "(uint8[3,5] a, int8[5,7] b, float s) => (y) {y = com.microsoft.MatMulIntegerToFloat(a, b, s, s)}",
        3 * 5 * 7,
    ),
    "fused matmul batch transposed": (
        "(float[5,2,3] a, float[2,5,7] b) => (y) {y = com.microsoft.FusedMatMul<transA=1, transBatchA=1>(a, b)}",
        2 * 3 * 5 * 7,
    ),
    "nbits": (
        "(float[3,32] a, uint8[7,1,16] b, float[7] s) => (y) {y = com.microsoft.MatMulNBits<K=32, N=7>(a, b, s)}",
        3 * 32 * 7,
    ),
    "bnb4": (
        "(float[3,32] a, uint8[112] b, float[7] s) => (y) {y = com.microsoft.MatMulBnb4<K=32, N=7>(a, b, s)}",
        3 * 32 * 7,
    ),
    "einsum ellipsis implicit": (
        '(float[2,3,5] a, float[5,7] b) => (y) {y = Einsum<equation="...ij,jk">(a, b)}',
        2 * 3 * 5 * 7,
    ),
    "einsum chain": (
        '(float[3,5] a, float[5,7] b, float[7,2] c) => (y) {y = Einsum<equation="ij,jk,kl->il">(a, b, c)}',
        3 * 5 * 7 + 3 * 7 * 2,
    ),
    "einsum outer": ('(float[3] a, float[5] b) => (y) {y = Einsum<equation="i,j->ij">(a, b)}', 0),
    "einsum transpose": ('(float[3,5] a) => (y) {y = Einsum<equation="ij->ji">(a)}', 0),
    "attention grouped past": (
        "(float[1,4,3,8] q, float[1,2,3,8] k, float[1,2,3,6] v, float[1,2,5,8] pk, float[1,2,5,6] pv) => (y)"
        '{y, a, b = Attention(q, k, v, "", pk, pv)}',
        4 * 3 * (5 + 3) * (8 + 6),
    ),
    "attention 3-D": (
        "(float[2,3,32] q, float[2,5,16] k) => (y) {y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k)}",
        2 * 4 * 3 * 5 * (8 + 8),
    ),
    "projecting attention": (
        "(float[2,3,8] x, float[8,20] w, float[20] b) => (y)"
        "{y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[8,8,4]>(x, w, b)}",
        2 * 3 * 8 * 20 + 2 * 3 * 3 * (8 + 4),
    ),
    "quantized attention past": (
        "(uint8[1,3,8] x, int8[8,24] w, float[24] b, float s, float[2,1,2,5,4] p) => (y)"
        '{y, n = com.microsoft.QAttention<num_heads=2>(x, w, b, s, s, "", "", "", p)}',
        3 * 8 * 24 + 3 * (5 + 3) * (8 + 8),
    ),
    "multi-head cross": (
        "(float[1,3,8] q, float[1,5,8] k, float[1,5,4] v) => (y)"
        "{y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v)}",
        3 * 5 * (8 + 4),
    ),
    "multi-head packed": (
        "(float[1,3,2,3,4] q) => (y) {y = com.microsoft.MultiHeadAttention<num_heads=2>(q)}",
        3 * 3 * (8 + 8),
    ),
    "group query in a long buffer": (
        "(float[1,1,64] q, float[1,2,100,8] p, int32[1] n) => (y) <int32 t = {6}>"
        '{y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, "", "", p, p, n, t)}',
        4 * 6 * (8 + 8),
    ),
    "lstm both ways": (
        '(float[7,2,3] x, float[2,20,3] w, float[2,20,5] r) => (y) {y = LSTM<direction="bidirectional">(x, w, r)}',
        7 * 2 * 2 * 4 * 5 * (3 + 5),
    ),
    "gru": ("(float[7,2,3] x, float[1,15,3] w, float[1,15,5] r) => (y) {y = GRU(x, w, r)}", 7 * 2 * 3 * 5 * 8),
    "rnn": ("(float[7,2,3] x, float[1,5,3] w, float[1,5,5] r) => (y) {y = RNN(x, w, r)}", 7 * 2 * 5 * 8),
    "quantized lstm": (
        "(float[7,2,3] x, int8[1,3,20] w, int8[1,5,20] r) => (y) {y = com.microsoft.DynamicQuantizeLSTM(x, w, r)}",
        7 * 2 * 4 * 5 * 8,
    ),
    "elementwise": ("(float[9,9] x) => (y) {s = Softmax(x) y = Mul(s, x)}", 0),
}


@pytest.mark.parametrize(("text", "macs"), CASES.values(), ids=CASES)
def test_macs(text, macs):
    report = onnxlens.cost(model(text, opset=23))
    assert (report.macs, report.flops, report.uncounted) == (macs, 2 * macs, ())


def test_packed_weights_count_by_element_and_indices_do_not_count():
    proto = model(
        "(float[3,32] a) => (y) {m = com.microsoft.MatMulNBits<K=32, N=7>(a, b, s) y = Reshape(m, shape)}",
        b=np.zeros((7, 1, 16), np.uint8),
        s=(7,),
        shape=[21],
    )
    report = onnxlens.cost(proto)
    assert (report.parameters, report.weight_bytes) == (32 * 7 + 7, 7 * 16 + 7 * 4 + 8)


def test_a_quantized_bias_is_a_parameter_and_resize_scales_are_not():
    proto = model(
        '(float[1,1,2,2] x) => (y) {b = DequantizeLinear(q, s) r = Resize(x, "", k) y = Add(r, b)}',
        q=np.zeros(4, np.int32),
        s=np.float32(1),
        k=np.float32([1, 1, 2, 2]),
    )
    assert onnxlens.cost(proto).parameters == 4 + 1
