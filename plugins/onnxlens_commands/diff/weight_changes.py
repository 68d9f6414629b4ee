"""Which weights of two models belong together, and how they differ, found a chunk at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from onnxlens.model.dtypes import dtype_bits, is_float, numpy_dtype
from onnxlens.model.graph import Weight
from onnxlens.model.storage import RAW_DATA, Array, Model
from onnxlens.support.errors import ModelError
from onnxlens_commands.diff.structure import Edge, Source, Structure, Vertex

_CHUNK_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class WeightChange:
    """A weight that both models have, and how it differs."""

    name: str
    name_after: str
    before: str
    """The type and shape."""
    after: str
    largest_difference: float | None
    types: tuple[str, str]
    same_shape: bool


def weight_pairs(pairs: Mapping[Vertex, Vertex], ours: Structure, theirs: Structure) -> list[tuple[Weight, Weight]]:
    """Weights that paired nodes read in the same place; then those that start alike; then namesakes."""
    found: dict[tuple[Weight, Weight], None] = {}
    for a, b in pairs.items():
        for old, new in zip(map(_stored, a.sources), map(_stored, b.sources), strict=False):
            if isinstance(old, Weight) and isinstance(new, Weight) and (a.op == b.op or _same_matrix(old, new)):
                found[old, new] = None
    for key in Structure.sample, lambda _, weight: weight.name:
        used = {weight for pair in found for weight in pair}
        spare = defaultdict(list)
        for weight in (weight for weight in reversed(theirs.view.weights) if weight not in used):
            spare[weight.shape, key(theirs, weight)].append(weight)
        for weight in (weight for weight in ours.view.weights if weight not in used):
            if twins := spare[weight.shape, key(ours, weight)]:
                found[weight, twins.pop()] = None
    order = {weight: position for position, weight in enumerate(ours.view.weights)}
    return sorted(found, key=lambda pair: order[pair[0]])


def _stored(source: Source) -> Source:
    """The weight behind a node that only prepares it."""
    prepared = isinstance(source, Edge) and source.vertex.sources and not source.vertex.computes
    return source.vertex.sources[0] if isinstance(source, Edge) and prepared else source


def _same_matrix(a: Weight, b: Weight) -> bool:
    """Between different ops, the same place means little unless the shape is telling."""
    return a.shape == b.shape and len(a.shape) > 1


def weight_changes(
    pairs: Sequence[tuple[Weight, Weight]], ours: Model, theirs: Model
) -> tuple[tuple[WeightChange, ...], int]:
    """And how many pairs could not be compared, as their data is absent."""
    changes, unread = [], 0
    for a, b in pairs:
        try:
            difference = _largest_difference(ours, a, theirs, b)
            changed = difference != 0
        except ModelError:
            difference = None
            changed = False
            unread += 1
        types = _type_text(a), _type_text(b)
        before, after = f"{types[0]} {list(a.shape)}", f"{types[1]} {list(b.shape)}"
        if changed or before != after:
            changes.append(WeightChange(a.name, b.name, before, after, difference, types, a.shape == b.shape))
    return tuple(changes), unread


def _type_text(weight: Weight) -> str:
    """Such as "sparse float32"."""
    return f"{'' if isinstance(weight.proto, TensorProto) else 'sparse '}{weight.dtype}"


def _largest_difference(ours: Model, a: Weight, theirs: Model, b: Weight) -> float | None:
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
