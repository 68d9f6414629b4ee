"""How far a weight has moved, once it is dequantized."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from onnxlens.model.dtypes import is_float
from onnxlens.model.graph import Weight
from onnxlens.model.storage import Array, Model
from onnxlens_commands.judge.powers import Powers

_CHUNK = 1 << 20


def weight_sqnr(model: Model, weight: Weight, other: Model, stored: Mapping[str, Weight]) -> float | None:
    """Against its namesake in another model, or what ONNX Runtime's quantizer names after it."""
    expected = model.array(weight.proto)
    candidates = (each for each in _restored(weight.name, other, stored) if each.size == expected.size)
    return max(
        (_powers(expected, each if each.shape == expected.shape else each.T).sqnr_db for each in candidates),
        default=None,
    )


def _powers(expected: Array, actual: Array) -> Powers:
    a = expected.ravel()
    b = actual.ravel()
    return reduce(
        Powers.plus, (Powers.of(a[n : n + _CHUNK], b[n : n + _CHUNK]) for n in range(0, a.size, _CHUNK)), Powers()
    )


def _restored(name: str, model: Model, stored: Mapping[str, Weight]) -> Iterator[Array]:
    """Scales for each channel are tried along every axis that they fit."""
    parts = [stored.get(f"{name}_{part}") for part in ("quantized", "scale", "zero_point")]
    if not all(parts[:2]):
        twins = (stored.get(each) for each in (name, f"{name}_float16"))
        yield from (model.array(twin.proto) for twin in twins if twin and is_float(twin.dtype))
        return
    codes, scale, *offset = (model.array(part.proto).astype(np.float32) for part in parts if part)
    zero = offset[0] if offset else np.zeros_like(scale)
    for axis, length in enumerate(codes.shape):
        if scale.size == zero.size and (scale.size == length or (scale.size == 1 and axis == 0)):
            shape = [-1 if each == axis else 1 for each in range(codes.ndim)]
            yield (codes - zero.reshape(shape)) * scale.reshape(shape)
