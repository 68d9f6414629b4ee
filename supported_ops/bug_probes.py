"""For each bug that onnxlens_builtin.release_bugs names, small models that show it.

A release has a bug in an op if it knows a probe's opset, and fails on it or differs from the newest release.
"""

import re

import numpy as np
import onnx

REDUCTIONS = [f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()]
RANDOM = np.random.default_rng(0)


def numbers(*shape):
    return RANDOM.uniform(2, 4, shape).astype(np.float32)


def probe(opset, node, constants=None, **feed):
    """The op, a model of this one node, and its feed."""
    outputs = ", ".join(re.findall(r"\w+", node.partition(" = ")[0]))
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g () => ({outputs}) {{ {node} }}')
    for name, array in feed.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    for name, array in (constants or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model.graph.node[0].op_type, model, feed


def pool(op, opset, settings, channels=16):
    return probe(opset, f"y = {op}<{settings}>(x)", x=numbers(1, channels, 6, 6))


def attention(opset, node, **more):
    return probe(opset, node, q=numbers(1, 2, 2, 4), k=numbers(1, 2, 3, 4), v=numbers(1, 2, 3, 4), **more)


IMAGE = numbers(1, 2, 5, 6)
PROBES = {
    "window in padding": [
        pool(op, 18, "kernel_shape = [2, 2], strides = [2, 2], pads = [0, 0, 1, 1], ceil_mode = 1")
        for op in ("AveragePool", "LpPool", "MaxPool")
    ],
    "overhang counted": [
        pool("AveragePool", opset, "kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1")
        for opset in (18, 19)
    ],
    "uneven pads": [
        pool("AveragePool", 19, "kernel_shape = [3, 3], pads = [0, 0, 1, 1], count_include_pad = 1", channels=2)
    ],
    "no axes": [probe(18, f"y = {op}<noop_with_empty_axes = 1>(x)", x=IMAGE) for op in REDUCTIONS],
    "empty axes": [
        probe(18, f"y = {op}<noop_with_empty_axes = 1>(x, a)", {"a": np.int64([])}, x=IMAGE) for op in REDUCTIONS
    ],
    "empty set": [probe(18, f"y = {op}(x, a)", {"a": [1]}, x=numbers(2, 0, 3)) for op in REDUCTIONS],
    "broadcast scale": [
        probe(17, "y = LayerNormalization(x, s)", x=IMAGE, s=numbers(1)),
        probe(23, "y = RMSNormalization(x, s)", x=IMAGE, s=numbers(1)),
    ],
    "cubic border": [
        probe(
            16,
            'y = GridSample<mode = "bicubic", padding_mode = "border">(x, g)',
            x=IMAGE,
            g=2 * numbers(1, 6, 6, 2) - 6,
        )
    ],
    "negative axes": [probe(18, "y = Resize<axes = [-1, -2]>(x, , , s)", {"s": [7, 9]}, x=IMAGE)],
    "crop beyond the end": [probe(18, "y = Pad(x, p)", {"p": [-4, 2]}, x=numbers(3))],
    "empty sequence": [probe(13, "y = ReverseSequence(x, n)", x=numbers(3, 2), n=np.int64([0, 2]))],
    "float16 extremes": [
        probe(18, 'y = ScatterElements<reduction = "max">(x, i, x)', {"i": [1, 0]}, x=np.float16([3, 4]))
    ],
    "inverse of one side": [
        probe(17, "y = DFT<inverse = 1, onesided = 1, axis = 2>(x, n)", {"n": 6}, x=numbers(1, 5, 8, 2))
    ],
    "complex frames": [probe(17, "y = STFT<onesided = 0>(x, s, w)", {"s": 4}, x=numbers(2, 40, 2), w=numbers(8))],
    "partial rotation": [
        probe(23, "y = RotaryEmbedding<rotary_embedding_dim = 4>(x, c, c)", x=IMAGE, c=numbers(1, 5, 2))
    ],
    "masked row": [attention(23, "y = Attention(q, k, v, m)", m=np.bool_([[0, 0, 0], [1, 1, 0]]))],
    "capped scores": [
        attention(23, "y = Attention<softcap = 2.0>(q, k, v, m)", m=numbers(2, 3)),
        attention(23, "y = Attention<softcap = 2.0, is_causal = 1>(q, k, v)"),
        attention(23, "y, , , s = Attention<softcap = 2.0, qk_matmul_output_mode = 1>(q, k, v)"),
    ],
    "padded keys": [
        attention(24, "y = Attention<is_causal = 1>(q, k, v, , , , n)", n=np.int64([length])) for length in (1, 3)
    ],
}
