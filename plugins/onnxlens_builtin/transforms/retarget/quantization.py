"""QuantizeLinear and DequantizeLinear with blocks, new types or new attributes, as arithmetic."""

from __future__ import annotations

import numpy as np

from onnxlens.api import dtype_code, dtype_name, is_float, require
from onnxlens_builtin.transforms.retarget.lowering import Lowering, Rule, Value
from onnxlens_builtin.transforms.rewriting import indices, set_attributes

_SCALE, _ZERO_POINT = 1, 2
_SCALES_ALONG_AN_AXIS = 13  # the opset

_WHOLE_BYTES = "int8", "uint8", "int16", "uint16"
_PACKED = "int4", "uint4", "int2", "uint2"


def _dequantize(draft: Lowering) -> str | None:
    """(x − zero point) · scale."""
    if _can_stay(draft, implied=draft.typed.inputs[_SCALE]):
        return None
    require(not is_float(draft.dtype()), f"its input is {draft.dtype()}")
    codes = _as_floats(draft, 0)
    if draft.input(_ZERO_POINT):
        codes = draft.Sub(codes, _spread(draft, _ZERO_POINT))
    product = draft.Mul(codes, _spread(draft, _SCALE))
    draft.cast(product, "float32", dtype_name(draft.attributes.get("output_dtype", 0)) or draft.dtype(_SCALE))
    return "DequantizeLinear written out"


def _quantize(draft: Lowering) -> str | None:
    """round(x / scale) + zero point, kept within the type's range."""
    has_zero_point = bool(draft.input(_ZERO_POINT))
    implied = draft.typed.inputs[_ZERO_POINT] if has_zero_point else "uint8"
    if _can_stay(draft, implied):
        return None
    dtype = dtype_name(draft.attributes.get("output_dtype", 0)) or implied or draft.dtype(_ZERO_POINT)
    require(dtype in _WHOLE_BYTES, f"its output is {dtype}")
    require(dtype_name(draft.attributes.get("precision", 0)) in (None, "float32"), "it divides at its own precision")
    codes = draft.Round(draft.Div(_as_floats(draft, 0), _spread(draft, _SCALE)))
    if has_zero_point:
        codes = draft.Add(codes, _spread(draft, _ZERO_POINT))
    limits = np.iinfo(dtype)
    clipped = draft.Clip(codes, draft.number(limits.min, "float32"), draft.number(limits.max, "float32"))
    draft.cast(clipped, "float32", dtype)
    return "QuantizeLinear written out"


def _can_stay(draft: Lowering, implied: str | None) -> bool:
    """Drops an `output_dtype` that only repeats what the inputs imply, as a node that stays can still be fused."""
    if draft.attributes.get("output_dtype") == dtype_code(implied):
        set_attributes(draft.node, output_dtype=None)
    return draft.fits and not (draft.crosses(_SCALES_ALONG_AN_AXIS) and draft.shape(_SCALE) not in ((), (1,)))


def _as_floats(draft: Lowering, index: int) -> str:
    """A weight of fewer than 8 bits is stored anew in bytes."""
    dtype = draft.dtype(index)
    if dtype not in _PACKED:
        return draft.cast(draft.input(index), dtype, "float32")
    return draft.Cast(draft.constant(index, f"{dtype} input").astype(np.int8), to=dtype_code("float32"))


def _spread(draft: Lowering, index: int) -> Value:
    """A scale or a zero point, so that it broadcasts against the first input."""
    values = _as_floats(draft, index)
    axis = draft.setting("axis")
    if block := draft.attributes.get("block_size"):
        blocks = draft.Div(draft.count_to(draft.size(draft.input(0), axis)), np.array(block, np.int64))
        return draft.Gather(values, blocks, axis=axis)
    if draft.shape(index) in ((), (1,)):
        return draft.Reshape(values, indices())
    rank = len(draft.shape())
    return draft.Reshape(values, indices(-1, *[1] * (rank - 1 - axis % rank)))


RULES: dict[str, Rule] = {"DequantizeLinear": _dequantize, "QuantizeLinear": _quantize}
