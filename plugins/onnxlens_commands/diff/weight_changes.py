"""How one stored tensor differs from another, found a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from onnxlens.model.dtypes import dtype_bits, is_float, numpy_dtype
from onnxlens.model.graph import Weight
from onnxlens.model.storage import RAW_DATA, Array, Model

_CHUNK_ELEMENTS = 1 << 20


def type_text(weight: Weight) -> str:
    """Such as "sparse float32"."""
    return f"{'' if isinstance(weight.proto, TensorProto) else 'sparse '}{weight.dtype}"


def describe(weight: Weight) -> str:
    """Such as "float32 [4, 8]"."""
    return f"{type_text(weight)} {list(weight.shape)}"


def largest_difference(ours: Model, a: Weight, theirs: Model, b: Weight) -> float | None:
    """0 if the contents are equal. None if they cannot be subtracted, or only one side is finite."""
    if a.shape != b.shape or is_float(a.dtype) != is_float(b.dtype):
        return None
    largest = 0.0
    for x, y in zip(_chunks(ours, a), _chunks(theirs, b), strict=True):
        differs = (x != y) & ((x == x) | (y == y))  # NaN on both sides is no change
        if differs.any():
            if x.dtype.kind in "OUc" or y.dtype.kind in "OUc":
                return None
            gap = float(np.abs(x[differs].astype(np.float64) - y[differs].astype(np.float64)).max())
            if not np.isfinite(gap):
                return None
            largest = max(largest, gap or 1.0)  # two large integers may be one float
    return largest


def _chunks(model: Model, weight: Weight) -> Iterator[Array]:
    proto = weight.proto
    bits = dtype_bits(weight.dtype) or 1
    extent = model.extent(proto) if isinstance(proto, TensorProto) and proto.data_location else None
    if extent is None or extent.field != RAW_DATA or bits % 8:
        flat = model.array(proto).reshape(-1)
        yield from (flat[start : start + _CHUNK_ELEMENTS] for start in range(0, flat.size, _CHUNK_ELEMENTS))
        return
    step = _CHUNK_ELEMENTS * bits // 8
    for done in range(0, extent.length, step):
        part = extent._replace(offset=extent.offset + done, length=min(step, extent.length - done))
        yield np.frombuffer(b"".join(model.read(part)), numpy_dtype(weight.dtype))
