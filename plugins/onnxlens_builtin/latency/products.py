"""Matrix products, fused attention and recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from onnx import ModelProto, TensorProto

from onnxlens.api import Dim, LatencyModel, NodeView, Work, minimum, product
from onnxlens_builtin.latency.building import Builder, chain, dense_terms, far_bytes, labels, side_by_side

_NARROW_FLOATS = "float32", "float16"  # the CPU widens float16
_INT8_LEVEL = 4  # the accuracy_level at which MatMulNBits quantizes its input
# Rows, width and layers. With few rows the weights' bytes decide, and with many the activations leave the caches.
_LAYERS = (
    (1, 32, 40),
    (1, 1024, 4),
    (8, 768, 4),
    (32, 768, 4),
    (128, 384, 6),
    (128, 1024, 2),
    (256, 2048, 1),
    (512, 256, 4),
    (4096, 32, 6),
    (3136, 96, 2),
    (32768, 64, 2),
)
_FEW_LAYERS = (1, 32, 40), (1, 1024, 2), (16, 768, 2), (128, 512, 2), (4096, 32, 4), (2048, 96, 2), (32768, 32, 1)
# A decoder streams many layers past one row. Two alone would show mostly how slowly a cold run starts.
_PACKED_LAYERS = (1, 32, 40), (1, 1024, 32), (1, 512, 64), *_FEW_LAYERS[2:]


def _stacks(
    layer: Callable[..., str], sizes: Sequence[tuple[int, int, int]], dtype: int = TensorProto.FLOAT
) -> Callable[[], Iterator[ModelProto]]:
    """The examples of a class: for each size, a chain of this layer."""
    return lambda: (chain((1, rows, width), times, partial(layer, width=width), dtype) for rows, width, times in sizes)


def _float_layer(b: Builder, x: str, width: int) -> str:
    return b.add("MatMul", x, b.weight(width, width))


def _double_layer(b: Builder, x: str, width: int) -> str:
    return b.add("MatMul", x, b.weight(width, width).astype(np.float64))


def _integer_layer(dtype: str, b: Builder, x: str, width: int) -> str:
    codes = (b.weight(width, width, fan_in=1) * 20).astype(np.int8)
    scale = np.array(0.05 / width**0.5, np.float32)
    operands = (codes, scale) if dtype == "int8" else (codes.view(np.uint8) ^ 128, scale, np.array(128, np.uint8))
    return b.add("com.microsoft::DynamicQuantizeMatMul", x, *operands)


def _packed_layer(level: int, b: Builder, x: str, width: int) -> str:
    codes = (b.weight(width, width // 32, 16, fan_in=1) * 99).astype(np.int64).astype(np.uint8)
    scales = b.weight(width * width // 32, fan_in=20 * width)
    return b.add("com.microsoft::MatMulNBits", x, codes, scales, K=width, N=width, block_size=32, accuracy_level=level)


def _has_several_rows(node: NodeView) -> Dim:
    """1 or 0, or a formula that gives those."""
    return minimum(product(node.output_shape()[:-1]) - 1, 1)


def _by_weight(node: NodeView, work: Work) -> Mapping[str, Dim] | None:
    """One row streams the weights past. More go through them in blocks."""
    if not node.input(1).weight:
        return None
    return {**dense_terms(node, work), "blocked_weight_byte": _has_several_rows(node) * work.weight_bytes}


def _of_type(dtypes: tuple[str, ...], node: NodeView, work: Work) -> Mapping[str, Dim] | None:
    return _by_weight(node, work) if node.dtype(1) in dtypes else None


def _of_integers(dtype: str, node: NodeView, work: Work) -> Mapping[str, Dim] | None:
    """Signed weights have faster instructions than unsigned ones. One row leaves most of a kernel's tile idle."""
    if node.dtype(3 if node.op_type in ("QLinearMatMul", "QGemm") else 1) != dtype:
        return None
    return {**dense_terms(node, work), "single_row_mac": (1 - _has_several_rows(node)) * work.macs}


def _computed_in_floats(node: NodeView, work: Work) -> Mapping[str, Dim] | None:
    return _by_weight(node, work) if node.attr("accuracy_level", 0) != _INT8_LEVEL else None


def _computed_in_int8(node: NodeView, work: Work) -> Mapping[str, Dim] | None:
    return _by_weight(node, work) if node.attr("accuracy_level", 0) == _INT8_LEVEL else None


def _of_activations(node: NodeView, work: Work) -> Mapping[str, Dim] | None:
    if node.input(1).weight or node.dtype(1) not in _NARROW_FLOATS:
        return None
    matrices = product((work.calls, *node.output_shape()[:-2]))
    return {**_mac_terms(node, work), "matrix": matrices, "far_byte": far_bytes(work)}


def _activation_products() -> Iterator[ModelProto]:
    for heads, rows, inner, columns in (
        (1, 4, 4, 4),
        (12, 128, 32, 128),
        (12, 128, 128, 64),
        (192, 49, 32, 49),
        (9, 1, 64, 512),
        (512, 4, 8, 4),
        (1, 1024, 64, 256),
        (8, 512, 32, 512),
    ):
        builder = Builder()
        pairs = [(builder.input(heads, rows, inner), builder.input(heads, inner, columns)) for _ in range(3)]
        yield builder.model(*(builder.add("MatMul", *pair) for pair in pairs))


def _mac_terms(node: NodeView, work: Work) -> Mapping[str, Dim]:
    return {"call": work.calls, "mac": work.macs, "byte": work.traffic_bytes}


def _attention() -> Iterator[ModelProto]:
    for length, keys, width in (2, 2, 64), (128, 128, 384), (256, 256, 576), (32, 32, 768), (1, 1024, 576):
        b = Builder()
        operands = [[b.input(1, count, width) for count in (length, keys, keys)] for _ in range(2)]
        yield b.model(*(b.add("com.microsoft::MultiHeadAttention", *each, num_heads=width // 64) for each in operands))


def _of_cache(node: NodeView, work: Work) -> Mapping[str, Dim]:
    """Its weights are tables of angles, of which a step reads one row."""
    return {**_mac_terms(node, work), "byte": work.traffic_bytes - work.weight_bytes}


def _cached_attention() -> Iterator[ModelProto]:
    for new, past, layers in (
        (1, 1, 8),
        (1, 127, 16),
        (1, 1023, 8),
        (1, 4095, 4),
        (128, 0, 4),
        (256, 0, 2),
        (16, 512, 4),
    ):
        b = Builder()
        outputs = []
        lengths = np.array([past + new - 1], np.int32), np.array(past + new, np.int32)
        for _ in range(layers):
            operands = [b.input(1, new, width) for width in (512, 128, 128)] + [b.input(1, 2, past, 64) for _ in "kv"]
            outputs.append(
                b.add("com.microsoft::GroupQueryAttention", *operands, *lengths, outputs=3, num_heads=8, kv_num_heads=2)
            )
        yield b.model(*outputs)


def _recurrent() -> Iterator[ModelProto]:
    def layer(width: int, b: Builder, x: str) -> str:
        weights = (b.weight(1, 4 * width, width, fan_in=width) for _ in range(2))
        return b.add("LSTM", x, *weights, hidden_size=width)

    for steps, batch, width in (1, 1, 16), (100, 1, 32), (50, 1, 256), (20, 16, 128):
        yield side_by_side((steps, batch, width), 2, partial(layer, width))


_FLOAT = labels("Gemm MatMul", "FusedGemm FusedMatMul")
_INTEGER = labels("MatMulInteger QLinearMatMul", "DynamicQuantizeMatMul MatMulIntegerToFloat QGemm")
_PACKED = labels("", "MatMulNBits")
# Each class's name, ops, terms and examples.
_TABLE: list[tuple[str, list[str], Callable[..., Mapping[str, Dim] | None], Callable[[], Iterator[ModelProto]]]] = [
    ("product", _FLOAT, partial(_of_type, _NARROW_FLOATS), _stacks(_float_layer, _LAYERS)),
    (
        "product-float64",
        _FLOAT,
        partial(_of_type, ("float64",)),
        _stacks(_double_layer, _FEW_LAYERS, TensorProto.DOUBLE),
    ),
    ("product-of-activations", _FLOAT, _of_activations, _activation_products),
    ("product-int8", _INTEGER, partial(_of_integers, "int8"), _stacks(partial(_integer_layer, "int8"), _LAYERS)),
    ("product-uint8", _INTEGER, partial(_of_integers, "uint8"), _stacks(partial(_integer_layer, "uint8"), _FEW_LAYERS)),
    ("product-int4", _PACKED, _computed_in_floats, _stacks(partial(_packed_layer, 0), _FEW_LAYERS)),
    ("product-int4-int8", _PACKED, _computed_in_int8, _stacks(partial(_packed_layer, _INT8_LEVEL), _PACKED_LAYERS)),
    ("attention", labels("Attention", "Attention MultiHeadAttention"), _mac_terms, _attention),
    ("attention-cached", labels("", "GroupQueryAttention"), _of_cache, _cached_attention),
    ("recurrent", labels("GRU LSTM RNN"), _mac_terms, _recurrent),
]
CLASSES = [LatencyModel(name=name, ops=ops, terms=terms, examples=examples) for name, ops, terms, examples in _TABLE]
