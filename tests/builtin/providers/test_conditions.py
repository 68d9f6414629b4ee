"""Both sides of each provider's conditions.

A case is the inputs, the nodes, and words from the reason for which node `y` is refused. `<a|b>` marks
what differs: `a` is accepted and `b` is refused. A last item gives options, where the same marks may stand.
"""

import re

import pytest
from onnx import TensorProto, parser

import onnxlens
from toys import model

REGISTRY = onnxlens.Registry()
NN, MLP = "coreml-neuralnetwork", "coreml-mlprogram"
DROPPED = re.compile("not worth a partition")

IMAGE = "float[1,2,4,4] x"
FLOATS = "float[2,2,1,1] w = {1,2,3,4}"
STATISTICS = "float[2] s = {1,1}"
ASYMMETRIC = 'coordinate_transformation_mode="asymmetric"'
NEAREST = f'mode="nearest", nearest_mode="floor", {ASYMMETRIC}'
DOUBLE = "float[4] s = {1,1,2,2}"
Q = "float s = {0.5}, uint8 z = {0}"
QUANTIZED = f"uint8[1,2,4,4] q, {Q}"


def qdq(op, output="s, z", before=""):
    return f"x = DequantizeLinear(q, s, z) {before} y = {op} o = QuantizeLinear(y, {output})"


def weighted(op, weight="ws"):
    return qdq(f"{op}(x, w)", before=f"w = DequantizeLinear<axis=0>(k, {weight})")


BOTH_COREML = [
    ("«float|double»[2] x", "Relu(x)", "must be float32"),
    ("float[1,1,1,1,«1|1,1»] x", "Relu(x)", "rank 5 or less"),
    ("float[«n|0»] x", "Relu(x)", "not be empty"),
    ("float«[n]|[]» x", "Relu(x)", "can infer"),
    ("float[2] x", "«Sqrt|Neg»(x)", "not supported"),
    ("float[2] x", "Add(x, x)", "version 7", "opset=«7|6»"),
    ("float[2] x", "Relu(x)", "version 6", "opset=«6|5»"),
    ("float[2] x", "Transpose(x)", "coreml_version 5", "coreml_version=«5|4»"),
    ("float[n] x", "Relu(x)", "fixed shape", "RequireStaticInputShapes=«0|1»"),
    ("float[16385] x", "Relu(x)", "longer than 16384", "ort=«1.23|1.22»"),
    ("float[2] x", "HardSigmoid(x)", "before ONNX Runtime 1.27", "ort=«1.27|1.25»"),
    ("float[2] x", "Identity(x)", "before ONNX Runtime 1.27", "ort=«1.27|1.25»"),
    ("float[2] x", "ArgMax<select_last_index=«0|1»>(x)", "select_last_index"),
    ("float[1,1,4«,4|»] x", "MaxPool<kernel_shape=[2«,2|»]>(x)", "rank 4"),
    (IMAGE, "MaxPool<kernel_shape=[2,2], dilations=[1,«1|2»]>(x)", "dilations"),
    (IMAGE, "MaxPool<kernel_shape=[2,2], storage_order=«0|1»>(x)", "storage_order"),
    (IMAGE, "y«|, i» = MaxPool<kernel_shape=[2,2]>(x)", "at most 1 of its outputs"),
    ("float[1,1,4«,4|»] x", "GlobalAveragePool(x)", "rank 4"),
    (f"float[1,2,4«,4|»] x, {STATISTICS}", "BatchNormalization(x, s, s, s, s)", "rank 4"),
    (f"{IMAGE}, float[2] s« = {{1,1}}|»", "BatchNormalization(x, s, s, s, s)", "initializers"),
    (f"{IMAGE}, {STATISTICS}", "BatchNormalization<spatial=«1|0»>(x, s, s, s, s)", "spatial", "opset=7"),
    ("float[2] x, float a« = {0}|»", "Clip(x, a)", "input min must be constant"),
    ("float[2] x, float a = {0}, float b = {«1|0»}", "Clip(x, a, b)", "must differ"),
    (IMAGE, "Concat<axis=1>(x«, x|»)", "at least 2"),
    ("float[1,1,«4|4,4,4»] x, float[1,1,«1|1,1,1»] w = {1}", "Conv(x, w)", "input W must have rank 3 or 4"),
    ("float[1,1,«16384|16385»] x, float[1,1,1] w = {1}", "Conv(x, w)", "longer than 16384"),
    ("float[1,1,16384] x, float[1,1,1] w = {1}", "Conv<pads=[0,«0|1»]>(x, w)", "output must have no axis"),
    (f"{IMAGE}, {FLOATS}, float[2] b« = {{1,1}}|»", "Conv(x, w, b)", "input B must be constant"),
    (f"{IMAGE}, {FLOATS}", 'Conv(x, w«|, ""»)', "empty name"),
    (f"{IMAGE}, {FLOATS}", "Conv<kernel_shape=[1,«1|2»]>(x, w)", "kernel_shape"),
    ("«int64|int32»[4] x, int64[1] i", "Gather(x, i)", "input data must be"),
    ("float[1,1,1,1] x, int64[1,1«|,1»] i", "Gather(x, i)", "result must have rank 5"),
    ("float[«4|n»] x, int64 i", "Gather(x, i)", "scalar index"),
    ("float[4] x, int64 i", "Gather(x, i)", "not be a scalar", "ort=«1.27|1.25»"),
    ("float[1,1] x, float[1,1] w« = {1}|»", "Gemm(x, w)", "input B must be constant"),
    ("float[1,1] x, float[1,1] w = {1}", "Gemm<transA=«0|1»>(x, w)", "transA"),
    ("float[1,1] x, float[1,1] w = {1}", "Gemm<alpha=«1.0|2.0»>(x, w)", "alpha"),
    ("float[1,1] x, float[1,1] w = {1}", "Gemm<beta=«1.0|2.0»>(x, w)", "beta"),
    ("float[2,1] x, float[1,2] w = {1,1}, float[«1,2|2,1»] c = {1,1}", "Gemm(x, w, c)", "one row"),
    ("float[2,2] x, float v = {0}, int64[4] p« = {0,1,0,1}|»", "Pad(x, p, v)", "initializers"),
    ("float[2,2] x, float v = {0}, int64[4] p = {0,«1|-1»,0,1}", "Pad(x, p, v)", "negative"),
    ("float[2] x, «float|int64» e", "Pow(x, e)", "one type"),
    ("float[2,4«,4|»] x, float[1] s = {1}", "PRelu(x, s)", "rank 3 or 4"),
    ("float[«2|n»,4,4] x, float[1] s = {1}", "PRelu(x, s)", "channels must be fixed"),
    ("float[«2|1»,4,4] x, float[1] s = {1}", "PRelu(x, s)", "more than one channel"),
    ("float[2,2,2] x, float[2«,1,1|»] s = {1,1}", "PRelu(x, s)", "[C, 1, 1]"),
    ("float[2] x, int64[1] a« = {0}|»", "ReduceMean(x, a)", "input axes must be constant"),
    ("float[«4|n»] x, int64[1] s = {-1}", "Reshape(x, s)", "fixed shape"),
    ("float[4] x, int64[1] s« = {4}|»", "Reshape(x, s)", "input shape must be constant"),
    ("float[1] x, int64«[5] s = {|[6] s = {1,»1,1,1,1,1}", "Reshape(x, s)", "rank 1 to 5"),
    (f"{IMAGE}, {DOUBLE}", f'Resize<{ASYMMETRIC}«, nearest_mode="floor"|»>(x, "", s)', "nearest_mode"),
    (f"{IMAGE}, {DOUBLE}", f'Resize<{ASYMMETRIC}, nearest_mode="floor", mode="«nearest|cubic»">(x, "", s)', "mode"),
    (f"{IMAGE}, {DOUBLE}", f'Resize<{NEAREST}, antialias=«0|1»>(x, "", s)', "antialias"),
    (f"{IMAGE}, {DOUBLE}", f'Resize<{NEAREST}, exclude_outside=«0|1»>(x, "", s)', "exclude_outside"),
    (
        f"{IMAGE}, {DOUBLE}, float[0] r = {{}}",
        f'Resize<{NEAREST}«|, keep_aspect_ratio_policy="not_larger"»>(x, r, s)',
        "keep_aspect",
    ),
    (f"{IMAGE}, float[4] s« = {{1,1,2,2}}|»", f'Resize<{NEAREST}>(x, "", s)', "must be constant"),
    (f"float[n,2,4,«4|w»] x, {DOUBLE}", f'Resize<{NEAREST}>(x, "", s)', "last two axes must be fixed"),
    (f"{IMAGE}, float[4] s = {{1,«1|2»,2,2}}", f'Resize<{NEAREST}>(x, "", s)', "only the last two"),
    (f"{IMAGE}, float[4] s = {{1,1,2,«3|1.5»}}", f'Resize<{NEAREST}>(x, "", s)', "whole factors"),
    (f"{IMAGE}, int64[4] s = {{«1|2»,2,8,8}}", f'Resize<{NEAREST}>(x, "", "", s)', "unchanged"),
    ("float[«4|n»] x, int64[1] a = {0}, int64[1] b = {1}", "Slice(x, a, b)", "fixed shape"),
    ("float[4] x, int64[1] a = {0}, int64[1] b« = {1}|»", "Slice(x, a, b)", "input ends must be constant"),
    ("float[4] x, int64[1] a = {0}, int64[1] b = {«1|0»}", "Slice(x, a, b)", "not be empty"),
    ("float[n,2] x", "Softmax(x)", "below opset 13", "opset=«13|12»"),
    ("float[n,2] x", "Softmax(x)", "before ONNX Runtime 1.23", "ort=«1.23|1.22»"),
    ("float[«4|n»] x", "y, z = Split<num_outputs=2>(x)", "must be fixed"),
    ("float[4] x, int64[2] s« = {1,3}|»", "y, z = Split(x, s)", "must be constant"),
    ("float[4] x, int64[2] s = {«1,3|0,4»}", "y, z = Split(x, s)", "none empty"),
    ("float[4] x", "y«, z|» = Split(x)", "two or more", "opset=13"),
    ("float[4] x", "y, z = Split(x)", "needs opset 13", "opset=11 ort=«1.27|1.25»"),
    ("float[1,2] x, int64[1] a« = {0}|»", "Squeeze(x, a)", "must be constant"),
    ("float[2] x, int64[1] r = {«2|0»}", "Tile(x, r)", "at least once"),
]
NEURAL_NETWORK = [
    ("«float|float16»[2] x", "Relu(x)", "must be float32"),
    ("float[2] x", "«Sqrt|Erf»(x)", "not supported"),
    ("float[n] x", "Relu(x)", "fixed shape", "ort=«1.16|1.15»"),
    (IMAGE, "MaxPool<kernel_shape=[2,2], ceil_mode=«0|1»>(x)", "ceil_mode"),
    ("float[2] x", "y = ArgMax(x) a = Cast<to=«1|6»>(y) b = Identity(y)", "only consumer"),
    ("float[2] x", "a = «ArgMax|ArgMin»(x) y = Cast<to=6>(a)", "ArgMax's result"),
    ("float[2] x", "a = ArgMax(x) y = Cast<to=«6|1»>(a)", "to int32"),
    (IMAGE, "Concat<axis=«-3|2»>(x, x)", "axis"),
    ("float[1,1,1«,1|»] x", "Concat<axis=1>(x, x)", "rank 4"),
    (f"{IMAGE}, float[2,2,1,1] w« = {{1,2,3,4}}|»", "Conv(x, w)", "input W must be constant"),
    ("float[1,4,2,2] x", 'DepthToSpace<blocksize=2, mode="«DCR|CRD»">(x)', "mode"),
    ("float«[2]|» x", "Flatten<axis=0>(x)", "rank 1 or more"),
    ("float[1,2«,2|»] x", "LRN<size=1>(x)", "rank 3 or 4"),
    ("float[1,1] x, float[1,1] w« = {1}|»", "MatMul(x, w)", "input B must be constant"),
    ("float[1,1«|,1»] x, float[1,1] w = {1}", "MatMul(x, w)", "rank 2"),
    ("float[2,2] x, float v = {0}, int64[4] p = {0,1,0,1}", "Pad(x, p«, v|»)", "must be given"),
    ("float[2,2] x, float v = {0}, int64[4] p = {0,1,0,1}", 'Pad<mode="«constant|reflect»">(x, p, v)', "mode"),
    ("float[2,2,2] x, float v = {0}, int64[6] p = {«0|1»,1,0,0,0,1}", "Pad(x, p, v)", "last two"),
    ("float[2] x", "ReduceSum<noop_with_empty_axes=«0|1»>(x)", "noop_with_empty_axes"),
    (f"{IMAGE}, {DOUBLE}", f'Resize<mode="linear"«, {ASYMMETRIC}|»>(x, "", s)', "coordinate_transformation_mode"),
    (f"{IMAGE}, float[4] s = {{1,1,«2,2|0.5,0.5»}}", f'Resize<{NEAREST}>(x, "", s)', "only enlarge"),
    (f"{IMAGE}, int64[4] s = {{1,2,8,«8|6»}}", f'Resize<{NEAREST}>(x, "", "", s)', "multiples"),
    ("float[1,2,4,«4|w»] x, int64[4] s = {1,2,8,8}", f'Resize<{NEAREST}>(x, "", "", s)', "fixed shape"),
    ("float[2,2] x", "Shape<start=«0|1»>(x)", "start"),
    ("float[2,2] x", "Shape«|<end=1>»(x)", "end"),
    ("float[2] x, int64[1] r« = {2}|»", "Tile(x, r)", "must be constant"),
]
ML_PROGRAM = [
    ("«float16|int32»[2] x", "Relu(x)", "must be float32, float16 or int64"),
    ("float[2] x", "Relu(x)", "before ONNX Runtime 1.18", "ort=«1.18|1.17»"),
    ("int64[2] x", "Add(x, x)", "not be int64", "ort=«1.23|1.22»"),
    ("float[2,2] x", "«Erf|Flatten»(x)", "not supported"),
    ("float[2] x", "Exp(x)", "before ONNX Runtime 1.24", "ort=«1.24|1.23»"),
    ("float[2] x", "Sin(x)", "before ONNX Runtime 1.28", "ort=«1.28|1.27»"),
    ("float[2] x", "«|com.microsoft.»Gelu(x)", "version 6", "opset=20"),
    ("«float|int64»[2] x", "HardSigmoid(x)", "must be float32 or float16"),
    ("float[2] x", "Cast<to=«7|2»>(x)", "Cast to uint8"),
    ("float[2] x", "a = Relu(x) y = Cast<to=«7|9»>(a)", "bool", "ort=1.27"),
    ("float[2] x", "Cast<to=7>(x)", "follow another node", "ort=«1.28|1.27»"),
    ("«float|int64»[2] x, «float|int64» a = {0}", "Clip(x, a)", "with bounds"),
    (f"{IMAGE}, {FLOATS}", 'Conv<auto_pad="SAME_LOWER">(x, w)', "SAME_LOWER", "coreml_version=«6|5»"),
    (f"{IMAGE}, float[2,2,1,1] w« = {{1,2,3,4}}|»", "ConvTranspose(x, w)", "must be constant"),
    (f"{IMAGE}, {FLOATS}", 'ConvTranspose<auto_pad="«VALID|SAME_UPPER»">(x, w)', "auto_pad"),
    (f"{IMAGE}, {FLOATS}", "ConvTranspose<pads=[1,1,1,«1|0»]>(x, w)", "pads must be equal"),
    (f"{IMAGE}, {FLOATS}", "ConvTranspose<strides=[2,2], output_padding=[0,«0|1»]>(x, w)", "output_padding"),
    (f"{IMAGE}, {FLOATS}", "ConvTranspose«|<output_shape=[4,4]>»(x, w)", "output_shape"),
    ("float[«1|n»,4,2,2] x", 'DepthToSpace<blocksize=2, mode="CRD">(x)', "fixed shape"),
    ("float16[1,4,2,2] x", "DepthToSpace<blocksize=2>(x)", "coreml_version 7", "coreml_version=«7|6»"),
    (f"{IMAGE}, {FLOATS}", 'com.microsoft.FusedConv<activation="«Relu|LeakyRelu»">(x, w)', "activation"),
    (f"{IMAGE}, {FLOATS}, {STATISTICS}", 'com.microsoft.FusedConv<activation="Relu">(x, w, s«|, x»)', "at most 3"),
    ("float[4] x, int64[1] i", "Gather(x, i)", "before ONNX Runtime 1.22", "ort=«1.22|1.21»"),
    ("float16[4] x, int64[1] i", "Gather(x, i)", "coreml_version 6", "coreml_version=«6|5»"),
    ("float[4,n] x, int64[1] i« = {0}|»", "GatherND(x, i)", "must be constant"),
    ("float[«4,n|n,4»] x, int64[1] i = {0}", "GatherND(x, i)", "must be fixed"),
    ("float[1,4] x, int64[1,1] i = {0}", "GatherND<batch_dims=«0|1»>(x, i)", "batch_dims"),
    (f"{IMAGE}, float[1,2,2,2] g", 'GridSample<mode="«bilinear|nearest»">(x, g)', "mode"),
    (f"{IMAGE}, float[1,2,2,2] g", 'GridSample<padding_mode="reflection", align_corners=«1|0»>(x, g)', "reflection"),
    ("float[2] x, float[2] s« = {1,1}|»", "LayerNormalization(x, s)", "must be constant"),
    (f"float[2] x, {STATISTICS}", "y«|, m» = LayerNormalization(x, s)", "outputs"),
    (f"float[2] x, {STATISTICS}", "LayerNormalization<stash_type=«1|16»>(x, s)", "stash_type"),
    (f"«float|float16»[2] x, {STATISTICS}", "LayerNormalization(x, s)", "one type"),
    ("float[2] x, float[2«|,2»] w", "MatMul(x, w)", "rank 1"),
    ("float[2] x", "Max(x, x, x)", "version 7", "opset=«8|6»"),
    ("float[4] x, int64[2] p = {1,1}", "Pad(x, p)", "before ONNX Runtime 1.27", "ort=«1.27|1.25»"),
    ("float[4] x, int64[2] p = {1,1}", 'Pad<mode="«reflect|edge»">(x, p)', "mode"),
    ("float[«1|n»,4] x, int64[4] p = {0,1,0,1}", 'Pad<mode="reflect">(x, p)', "must be fixed"),
    ("float[2,2,4] x, int64[6] p = {«0|1»,1,0,0,0,1}", 'Pad<mode="reflect">(x, p)', "last two"),
    (f"{IMAGE}, float[4] s = {{1,1,0.5,«0.25|0.3»}}", f'Resize<{NEAREST}>(x, "", s)', "whole factors"),
    (f"{IMAGE}, {DOUBLE}", f'Resize<nearest_mode="floor"«, {ASYMMETRIC}|»>(x, "", s)', "half_pixel"),
    (f"{IMAGE}, {DOUBLE}", f'Resize<mode="linear"«|, {ASYMMETRIC}»>(x, "", s)', "asymmetric"),
    (
        f"{IMAGE}, int64[4] s = {{1,2,2,«2|1»}}",
        'Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, "", "", s)',
        "pytorch",
    ),
    ("int32[2,2] x", "Shape<end=«1|0»>(x)", "select some"),
    ("int32[2,2] x", "Shape<end=«-1|2»>(x)", "must be axes"),
    ("float[1,1,1,1«|,1»] x, int64[1] a = {0}", "Unsqueeze(x, a)", "rank 5"),
    ("bool[2] c, «float|int64»[2] x", "Where(c, x, x)", "input X must be"),
    ("bool[2] c", "And(c, c)", "before ONNX Runtime 1.28", "ort=«1.28|1.27»"),
]
NNAPI = [
    ("«float|float16»[2] x", "Relu(x)", "must be float32"),
    ("float[«2|n»] x", "Relu(x)", "fixed shape"),
    ("float[2] x", "«Relu|HardSigmoid»(x)", "not supported"),
    ("float[2] x", "Relu(x)", "api_level 27", "api_level=«27|26»"),
    ("float[2] x", "Relu(x)", "from 7 to 28", "opset=«7|6»"),
    ("float[2] x", "Tanh(x)", "version 6", "use_nchw=1 opset=«6|5»"),
    ("float[2] x", "Abs(x)", "api_level 29", "api_level=«29|28»"),
    ("float[2] x", "Div(x, x)", "api_level 28", "api_level=«28|27»"),
    ("float[2] x", "Elu(x)", "api_level 30", "api_level=«30|29»"),
    ("float[2] x, float[1,1,1,«1|1,1»] z", "Add(x, z)", "rank 4 or less"),
    ("float«[2]|» x", "Sigmoid(x)", "rank 1, 2, 3 or 4"),
    (IMAGE, "GlobalMaxPool(x)", "use_nchw", "use_nchw=1 api_level=«29|28»"),
    (IMAGE, "AveragePool<kernel_shape=[2,2], count_include_pad=«0|1»>(x)", "count_include_pad"),
    (IMAGE, "AveragePool<kernel_shape=[2,2], ceil_mode=«0|1»>(x)", "ceil_mode"),
    (IMAGE, "MaxPool<kernel_shape=[2,2], dilations=[1,«1|2»]>(x)", "dilations"),
    (IMAGE, "MaxPool<kernel_shape=[2,2], storage_order=«0|1»>(x)", "storage_order"),
    (IMAGE, "y«|, i» = MaxPool<kernel_shape=[2,2]>(x)", "outputs"),
    (f"{IMAGE}, float[2] s« = {{1,1}}|»", "BatchNormalization(x, s, s, s, s)", "must be constant"),
    ("float[2] x", "Cast<to=«6|7»>(x)", "Cast to int64"),
    ("float[2] x, float a = {0}, float b = {«6|1»}", "Clip(x, a, b)", "(0, 6)"),
    ("float[2] x", "Clip<min=-1.0, max=«1.0|6.0»>(x)", "(-1, 1)", "opset=10"),
    ("float[1,1,4«,4|»] x, float[1,1,1«,1|»] w = {1}", "Conv(x, w)", "input W must have rank 4"),
    (f"{IMAGE}, float[2,2,1,1] w« = {{1,2,3,4}}|»", "Conv(x, w)", "must be constant"),
    (f"{IMAGE}, {FLOATS}", "Conv<dilations=[2,2]>(x, w)", "dilation", "api_level=«29|28»"),
    (f"float[1,4,4,4] x, {FLOATS}", "Conv<group=2, dilations=[1,«1|2»]>(x, w)", "grouped"),
    ("float[1,4,2,2] x", 'DepthToSpace<blocksize=2, mode="«DCR|CRD»">(x)', "mode"),
    ("float[0,«1|0»] x", "Flatten(x)", "empty"),
    ("float[4] x, «int32|int64»[1] i", "Gather(x, i)", "int32 or constant"),
    ("float[4,«1|0»] x, int32[1] i", "Gather(x, i)", "not be empty"),
    ("float[1,1] x, float[1,1] w", "Gemm<transB=«1|0»>(x, w)", "input B must be constant"),
    ("float[1,1] x, float[1,1] w = {1}", "Gemm<transA=«0|1»>(x, w)", "transA"),
    ("float[1,1] x, float[1,1] w = {1}, float«[1]|» c", "Gemm(x, w, c)", "one row"),
    ("float[1,1] x, float[1,1] w = {1}", "Gemm(x, w, w)", "2-D input C", "api_level=«28|27»"),
    ("float[1,2,2«,2|»] x", "LRN<size=1>(x)", "rank 4"),
    ("float[1,1] x, float[1,1] w« = {1}|»", "MatMul(x, w)", "second must be constant"),
    ("float[2,1,1] x, float[«2,|»1,1] w", "MatMul(x, w)", "same rank"),
    ("float[2,1,1] x, float[«2|1»,1,1] w", "MatMul(x, w)", "broadcast"),
    ("float[2,1,1] x", "MatMul(x, x)", "a batch", "api_level=«29|28»"),
    ("float[2] x", "Max(x, x«|, x»)", "at most 2"),
    ("float[2] x, int64[2] p = {1,«1|-1»}", "Pad(x, p)", "negative"),
    ("float[2] x, int64[2] p = {1,1}", 'Pad<mode="«constant|edge»">(x, p)', "mode"),
    ("float[2] x, int64[2] p = {1,1}", 'Pad(x, p«|, ""»)', "empty name"),
    ("float[2] x, «float|int64» e", "Pow(x, e)", "must be float32"),
    ("float[2] x", "ReduceMean<noop_with_empty_axes=«0|1»>(x)", "noop_with_empty_axes"),
    ("float[1] x, int64[5] s« = {1,1,1,1,1}|»", "Reshape(x, s)", "must be constant"),
    ("float[«1|0»] x, int64[1] s = {0}", "Reshape(x, s)", "empty"),
    (f"{IMAGE}, {DOUBLE}", f'Resize<{ASYMMETRIC}«, nearest_mode="floor"|»>(x, "", s)', "nearest_mode floor"),
    (f"{IMAGE}, {DOUBLE}", 'Resize<mode="linear">(x, "", s)', "half_pixel", "api_level=«30|29»"),
    (
        f"{IMAGE}, {DOUBLE}",
        'Resize<mode="linear", coordinate_transformation_mode="«|pytorch_»half_pixel">(x, "", s)',
        "pytorch",
    ),
    (f"{IMAGE}, {DOUBLE}", f'Resize<{NEAREST}«|, axes=[0,1,2,3]»>(x, "", s)', "axes"),
    (f"{IMAGE}, {DOUBLE}", f'Resize<{NEAREST}>(x, "", s)', "NCHW", "api_level=«29|28»"),
    (f"{IMAGE}, float[4] s = {{1,2,2,«1|2»}}", f'Resize<{NEAREST}>(x, "", s)', "channels"),
    (f"{IMAGE}, float[4] s = {{1,1,«1.5|0.5»,1.5}}", f'Resize<{NEAREST}>(x, "", s)', "to shrink"),
    (f"{IMAGE}, int64[4] s« = {{1,2,8,8}}|»", f'Resize<{NEAREST}>(x, "", "", s)', "must be constant"),
    ("float[4] x, int64[1] a = {0}, int64[1] b« = {1}|»", "Slice(x, a, b)", "must be constant"),
    ("float[1,1,1,1,1] x", "Softmax(x)", "rank 4 or less", "opset=«12|13»"),
    ("float[2,2] x", "Softmax<axis=«1|0»>(x)", "rank or axis", "api_level=28"),
    ("float[4] x, int64[2] s = {«2,2|1,3»}", "y, z = Split(x, s)", "equal size"),
    ("float[«4|5»] x", "y, z = Split<num_outputs=2>(x)", "equal size"),
    ("float[4] x", "y, z = Split(x)", "version 13", "opset=«13|12»"),
    ("float[1,2] x, int64[1] a« = {0}|»", "Squeeze(x, a)", "must be constant"),
    ("float[1,1,1,«1|1,1»] x, int64[1] a = {0}", "Unsqueeze(x, a)", "rank 1, 2, 3 or 4"),
    (
        "float[3,3] x, float[1,3,4] b, float[1,1,3] c",
        "a = NonMaxSuppression(b, c) f = Cast<to=1>(a) y = Relu(«x|f»)",
        "stops at",
    ),
    ("float[2] x", "a = Abs(x) y = Relu(a)", "stops at Abs", "partitioning_stop_ops=«Exp|Exp,Abs»"),
    # Quantization
    ("«uint8|int8»[2] q, float s = {1}", "DequantizeLinear(q, s)", "uint8"),
    ("uint8[2] q, float s« = {1}|»", "DequantizeLinear(q, s)", "one constant scale"),
    ("float[2] x, float s = {1}, «uint8|int8» z = {0}", "QuantizeLinear(x, s, z)", "quantized to uint8"),
    (QUANTIZED, qdq("«Transpose|Sigmoid»(x)"), "QDQ unit"),
    ("«uint8|int8»[2] q, float s = {1}, «uint8|int8» z = {0}", qdq("Add(x, x)"), "quantized to uint8"),
    (f"{QUANTIZED}, float t = {{«0.5|2»}}", qdq("AveragePool<kernel_shape=[2,2]>(x)", "t, z"), "share one scale"),
    (f"{QUANTIZED}, float t = {{2}}", qdq("Concat<axis=0>(x, x)", "t, z"), "share one scale", "api_level=«29|28»"),
    (f"{QUANTIZED}, float t = {{«0.00390625|1»}}", qdq("Softmax(x)", "t, z"), "1/256"),
    (f"{QUANTIZED}, int8[2,2,1,1] k« = {{1,2,3,4}}|», float ws = {{1}}", weighted("Conv"), "must be constant"),
    (
        f"{QUANTIZED}, int8[1,2,1,1] k = {{1,2}}, float ws = {{1}}, int8 wz = {{«0|1»}}",
        weighted("Conv", "ws, wz"),
        "zero point 0",
    ),
    (
        f"{QUANTIZED}, «int8|uint8»[2,2,1,1] k = {{1,2,3,4}}, float[2] ws = {{1,2}}",
        weighted("Conv"),
        "one constant scale",
    ),
    (
        f"{QUANTIZED}, int8[2,2,1,1] k = {{1,2,3,4}}, float[2] ws = {{1,2}}",
        weighted("Conv"),
        "per-channel",
        "api_level=«29|28»",
    ),
    (f"uint8[1,2] q, {Q}, int8[2,2] k = {{1,2,3,4}}, float[2] ws = {{1,2}}", weighted("«Gemm|MatMul»"), "per-channel"),
    (f"uint8[«|1,»1,1] q, {Q}, int8[«|1,»1,1] k = {{1}}, float ws = {{1}}", weighted("MatMul"), "rank 2"),
    (f"{QUANTIZED}, uint8[1,2,1,1] k = {{1,2}}", "«|com.microsoft.»QLinearConv(q, s, z, k, s, z, s, z)", "ONNX's own"),
    (
        f"{QUANTIZED}, uint8[1,2,1,1] k = {{1,2}}, int32[1] b« = {{1}}|»",
        "QLinearConv(q, s, z, k, s, z, s, z, b)",
        "bias",
    ),
    (f"uint8[1,1] q, {Q}, uint8[1,1] k« = {{1}}|»", "QLinearMatMul(q, s, z, k, s, z, s, z)", "constant"),
    (f"uint8[1,1,1,«1|1,1»] q, {Q}", "com.microsoft.QLinearMul(q, s, z, q, s, z, s, z)", "rank 4 or less"),
    (f"{QUANTIZED}, float t = {{«0.00390625|1»}}", "com.microsoft.QLinearSigmoid(q, s, z, t, z)", "1/256"),
    (QUANTIZED, "a = com.microsoft.QLinearAdd(q, s, z, q, s, z, s, z) y = Transpose(«a|q»)", "same partition"),
    (
        QUANTIZED,
        "x = DequantizeLinear(q, s, z) r = Add(x, x) a = QuantizeLinear(r, s, z) y = «DequantizeLinear(a, s)|Transpose(a)»",
        "same partition",
    ),
]
CASES = [(ep, *case) for ep in (NN, MLP) for case in BOTH_COREML] + [
    (ep, *case) for ep, cases in ((NN, NEURAL_NETWORK), (MLP, ML_PROGRAM), ("nnapi", NNAPI)) for case in cases
]


def result(ep, inputs, nodes, options=""):
    """Inputs that have contents become constants."""
    settings = dict(word.split("=") for word in options.split())
    nodes = nodes if " = " in nodes else f"y = {nodes}"
    last = re.findall(r"(\w+)(?:, \w+)? = ", nodes)[-1]
    proto = model(f"({inputs}) => ({last}) {{ {nodes} }}", opset=int(settings.pop("opset", 18)))
    stored = {tensor.name for tensor in proto.graph.initializer}
    for value in [value for value in proto.graph.input if value.name in stored]:
        proto.graph.input.remove(value)
    version = settings.pop("ort", None)
    report = onnxlens.partition(proto, ep, ep_options=settings, ort_version=version, optimize=False, registry=REGISTRY)
    return report.providers[0]


def refusal(*case):
    reasons = (entry.reason for entry in result(*case).rejected if entry.node == "y")
    return next((reason for reason in reasons if not DROPPED.search(reason)), None)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]} {case[2][:30]} {case[3]}")
def test_both_sides(case):
    ep, inputs, nodes, words, *options = case
    good, bad = (
        [re.sub("«(.*?)\\|(.*?)»", side, part) for part in (inputs, nodes, *options)] for side in ("\\1", "\\2")
    )
    assert refusal(ep, *good) is None
    assert words in (refusal(ep, *bad) or "accepted")


@pytest.mark.parametrize(
    ("ep", "inputs", "nodes", "words"),
    [
        (MLP, "float[2] x", "c = Less(x, x) y = Where(c, x, x)", "type bool"),
        (MLP, "float[2] x, int64[n] a", "b = Relu(x) y = Tile(b, a)", None),
        (MLP, f"{IMAGE}, {FLOATS}", "ConvTranspose(x, w)", "without `pads`"),
        ("nnapi", "float[4] x, int64[2] s = {2,2}", "y, z = Split(x, s)", "num_outputs"),
        (
            "nnapi",
            f"{IMAGE}, float[0] e = {{}}, int64[4] s = {{1,2,8,8}}",
            f"Resize<{NEAREST}>(x, e, e, s)",
            "empty scales",
        ),
        (
            "nnapi",
            f"uint8[1,1] q, {Q}",
            "a = DequantizeLinear(q, s) b = DequantizeLinear(q, s) y = Gemm<transB=1>(a, b)",
            "QuantizeLinear after",
        ),
    ],
)
def test_what_is_accepted_and_then_fails_is_warned_of(ep, inputs, nodes, words):
    warnings = result(ep, inputs, nodes).warnings
    assert words in warnings[0] if words else not warnings


def test_an_output_of_unknown_rank_is_warned_of():
    proto = model("(float[2] x) => (y) {a = Relu(x) y = Add(a, b)} ", b=(2,))
    proto.graph.node[1].domain, proto.graph.node[1].op_type = "com.example", "Sqrt"
    (coreml,) = onnxlens.partition(proto, MLP, optimize=False).providers
    assert "unknown rank" in coreml.warnings[0]


@pytest.mark.parametrize(("zero_point", "one_unit"), [(0, True), (1, False)])
def test_a_relu_joins_a_unit_only_if_the_quantizer_makes_it_redundant(zero_point, one_unit):
    nodes = "x = DequantizeLinear(q, s) y = Sub(x, x) r = Relu(y) o = QuantizeLinear(r, s, z)"
    nnapi = result("nnapi", f"uint8[2] q, float s = {{1}}, uint8 z = {{{zero_point}}}", nodes)
    assert nnapi.supported_nodes == (0 if one_unit else 4)


@pytest.mark.parametrize(("scale", "taken"), [("s", 0), ("t", 3)])
def test_data_movement_is_a_unit_only_with_one_scale(scale, taken):
    assert result("nnapi", f"{QUANTIZED}, float t = {{2}}", qdq("Flatten(x)", f"{scale}, z")).supported_nodes == taken


@pytest.mark.parametrize(
    ("ep", "nodes", "options", "taken"),
    [
        (NN, "a = Transpose(x) y = Flatten(a)", "", 0),
        (NN, "a = Transpose(x) y = Flatten(a)", "ort=1.25", 2),
        (NN, "a = Transpose(x) y = Relu(a)", "", 2),
        ("nnapi", "Flatten(x)", "", 0),
        ("nnapi", "a = Flatten(x) y = Flatten(a)", "", 2),
        ("nnapi", "Relu(w)", "", 0),
    ],
)
def test_groups_that_are_dropped(ep, nodes, options, taken):
    assert result(ep, f"{IMAGE}, {FLOATS}", nodes, options).supported_nodes == taken


@pytest.mark.parametrize(("ep", "options", "taken"), [(NN, "", 0), (NN, "EnableOnSubgraphs=1", 2), ("nnapi", "", 0)])
def test_subgraphs(ep, options, taken):
    nodes = "y = If<then_branch=t () => (a) {a=Relu(x)}, else_branch=e () => (b) {b=Tanh(x)}>(c)"
    provider = result(ep, "float[2] x, bool c", nodes, options)
    assert (provider.nodes, provider.subgraph_nodes, provider.supported_nodes) == (3, 2, taken)


def test_an_initializer_that_is_also_an_input_is_not_constant():
    text = (
        '<ir_version: {}, opset_import: ["" : 13]> g (float[1,1] x, float[1,1] w = {{1}}) => (y) {{y = MatMul(x, w)}}'
    )
    old, new = (onnxlens.partition(parser.parse_model(text.format(ir)), NN, optimize=False) for ir in (3, 4))
    assert old.providers[0].supported_nodes == 1
    assert "also a graph input" in new.providers[0].rejected[0].reason


@pytest.mark.parametrize("ep", [NN, "nnapi"])
def test_external_weights_before_1_23(ep):
    proto = model("(float[1,2] x) => (y) {y = MatMul(x, w)}", w=(2, 2))
    proto.graph.initializer[0].data_location = TensorProto.EXTERNAL
    proto.graph.initializer[0].external_data.add(key="location", value="w.bin")
    old, new = (onnxlens.partition(proto, ep, ort_version=v).providers[0] for v in ("1.22", "1.23"))
    assert "external data" in old.rejected[0].reason
    assert new.rejected == ()


def test_nnapi_tests_divisibility_only_for_scales():
    by_sizes = result("nnapi", f"{IMAGE}, int64[4] s = {{1,2,2,3}}", f'Resize<{NEAREST}>(x, "", "", s)')
    assert by_sizes.rejected == ()


@pytest.mark.parametrize(("release", "taken"), [("1.32", 1), ("1.31", 0)])
def test_nnapis_layout_pass_takes_opset_28(release, taken):
    assert result("nnapi", "float[2] x", "Relu(x)", f"opset=28 ort={release}").supported_nodes == taken
