"""Ops that came after opset 19, written in older ones as exporters used to write them."""

from __future__ import annotations

import math

import numpy as np

from onnxlens.api import Dim, dtype_name, require
from onnxlens_builtin.transforms.retarget.lowering import Lowering, Rule, Value
from onnxlens_builtin.transforms.rewriting import indices

_GELU_CUBIC = 0.044715
_SCALES_FOR_CHANNELS = 21
TO_THE_END = np.iinfo(np.int64).max


def _gelu(draft: Lowering) -> str:
    """x/2 · (1 + erf(x/√2)), or with tanh(√(2/π)(x + 0.044715x³)) for the erf."""
    x = draft.input(0)
    if draft.attributes.get("approximate") == "tanh":
        cube = draft.Mul(x, draft.Mul(x, x))
        inner = draft.Add(x, draft.Mul(cube, draft.number(_GELU_CUBIC)))
        gate = draft.Tanh(draft.Mul(inner, draft.number(math.sqrt(2 / math.pi))))
    else:
        gate = draft.Erf(draft.Div(x, draft.number(math.sqrt(2))))
    draft.Mul(draft.Mul(x, draft.number(0.5)), draft.Add(gate, draft.number(1)))
    return "Gelu written out"


def _swish(draft: Lowering) -> str:
    """x · sigmoid(alpha · x)."""
    x = draft.input(0)
    alpha = draft.setting("alpha")
    scaled = x if alpha == 1 else draft.Mul(x, draft.number(alpha))
    draft.Mul(x, draft.Sigmoid(scaled))
    return "Swish written out"


def stash_type(draft: Lowering) -> str:
    """The type that statistics are taken in. The runtime's kernels never narrow float64."""
    return "float64" if draft.dtype() == "float64" else dtype_name(draft.setting("stash_type")) or "float32"


def normalised_axes(draft: Lowering) -> list[int]:
    """Those from `axis` on."""
    axis = draft.setting("axis")
    return list(range(axis, 0 if axis < 0 else len(draft.shape())))


def root_mean_square(draft: Lowering, x: str) -> str:
    """√(mean(x²) + ε), of a value in the type that statistics are taken in."""
    stash = stash_type(draft)
    mean = draft.ReduceMean(draft.Pow(x, draft.number(2, stash)), axes=normalised_axes(draft))
    return draft.Sqrt(draft.Add(mean, draft.number(draft.setting("epsilon"), stash)))


def _rms_normalization(draft: Lowering) -> str:
    """x / √(mean(x²) + ε) · scale."""
    stash = stash_type(draft)
    x = draft.cast(draft.input(0), draft.dtype(), stash)
    root = root_mean_square(draft, x)
    scale = draft.input(1)
    if draft.fixed_size(1, -1) == 1:  # old releases fuse these nodes into a kernel that does not broadcast
        scale = draft.Expand(scale, draft.Shape(x, start=-1))
    draft.Mul(draft.cast(draft.Div(x, root), stash, draft.dtype(1)), scale)
    return "RMSNormalization written out"


def _group_normalization(draft: Lowering) -> str:
    """An InstanceNormalization with a channel for each group. Before opset 21, scales were for groups."""
    stash = dtype_name(draft.setting("stash_type") or 0) or "float32"
    groups = draft.attributes["num_groups"]
    x = draft.input(0)
    grouped = draft.Reshape(draft.cast(x, draft.dtype(), stash), indices(0, groups, -1))
    is_by_group = draft.source < _SCALES_FOR_CHANNELS
    operands: list[Value] = [draft.number(np.ones(groups), stash), draft.number(np.zeros(groups), stash)]
    if is_by_group:
        operands = [draft.cast(draft.input(index), draft.dtype(), stash) for index in (1, 2)]
    normal = draft.InstanceNormalization(grouped, *operands, epsilon=draft.setting("epsilon"))
    restored = draft.cast(draft.Reshape(normal, draft.Shape(x)), stash, draft.dtype())
    if not is_by_group:
        per_channel = indices(-1, *[1] * (len(draft.shape()) - 2))
        scale, bias = (draft.Reshape(draft.input(index), per_channel) for index in (1, 2))
        draft.Add(draft.Mul(restored, scale), bias)
    return "GroupNormalization written with InstanceNormalization"


def _rotary_embedding(draft: Lowering) -> str:
    """Each pair (a, b) of a head's leading elements becomes (a·cos − b·sin, a·sin + b·cos)."""
    x = draft.input(0)
    is_flat = len(draft.shape()) == 3
    require(not is_flat or draft.attributes.get("num_heads"), "it does not say how many heads it has")
    hidden = draft.shape()[-1]
    heads = x
    if is_flat:
        count = draft.attributes["num_heads"]
        heads = draft.Reshape(x, indices(0, 0, count, _fixed_or_free(hidden // count)))
    caches = [draft.input(1), draft.input(2)]
    if positions := draft.input(3):
        caches = [draft.Gather(cache, positions) for cache in caches]
    cos, sin = (draft.unsqueezed(cache, 2 if is_flat else 1) for cache in caches)
    if width := draft.attributes.get("rotary_embedding_dim"):
        turned = _turned(draft, _sliced(draft, heads, 0, width), cos, sin)
        heads = draft.Concat(turned, _sliced(draft, heads, width, TO_THE_END), axis=-1)
    else:
        heads = _turned(draft, heads, cos, sin)
    if is_flat:
        draft.Reshape(heads, indices(0, 0, _fixed_or_free(hidden)))
    return "RotaryEmbedding written out"


def _turned(draft: Lowering, x: str, cos: str, sin: str) -> str:
    is_interleaved = draft.attributes.get("interleaved")
    if is_interleaved:
        a, b = (_sliced(draft, x, start, TO_THE_END, step=2) for start in (0, 1))
    else:
        a, b = draft.add_several("Split", 2, x, axis=-1, num_outputs=2)
    real = draft.Sub(draft.Mul(a, cos), draft.Mul(b, sin))
    imaginary = draft.Add(draft.Mul(a, sin), draft.Mul(b, cos))
    if not is_interleaved:
        return draft.Concat(real, imaginary, axis=-1)
    pairs = draft.Concat(draft.unsqueezed(real, -1), draft.unsqueezed(imaginary, -1), axis=-1)
    return draft.Reshape(pairs, indices(0, 0, 0, _fixed_or_free(2 * draft.shape(1)[-1])))


def _fixed_or_free(size: Dim) -> int:
    """For a Reshape's target, where -1 fails beside an empty axis."""
    return size if type(size) is int else -1


def _sliced(draft: Lowering, x: str, start: int, end: int, step: int = 1) -> str:
    return draft.Slice(x, indices(start), indices(end), indices(-1), indices(step))


def _tensor_scatter(draft: Lowering) -> str:
    """Each sample's update is written along the sequence, from its own index on."""
    cache, update = draft.input(0), draft.input(1)
    rank = len(draft.shape())
    axis = draft.setting("axis") % rank
    steps = draft.count_to(draft.size(update, axis))
    places = draft.unsqueezed(steps, *(other for other in range(rank) if other != axis))
    if starts := draft.input(2):
        places = draft.Add(places, draft.unsqueezed(starts, *range(1, rank)))
    if draft.attributes.get("mode") == "circular":
        places = draft.Mod(places, draft.size(cache, axis))
    draft.ScatterElements(cache, draft.Expand(places, draft.Shape(update)), update, axis=axis)
    return "TensorScatter written as ScatterElements"


def _affine_grid(draft: Lowering) -> str:
    """theta · (x, y, 1) at each point from -1 to 1. ONNX's own function for it fails on a batch of one."""
    theta, size = draft.input(0), draft.input(1)
    rank = draft.fixed_size(0, 1) or (draft.fixed_size(1, 0) or 0) - 2
    require(rank in (2, 3), "the number of its axes is not known")
    columns = [draft.Gather(theta, np.array(index, np.int64), axis=2) for index in range(rank + 1)]
    *slopes, grid = (draft.unsqueezed(column, *range(1, rank + 1)) for column in columns)
    for axis, slope in enumerate(reversed(slopes)):  # x is the last axis
        steps = _from_edge_to_edge(draft, draft.Gather(size, np.array(2 + axis, np.int64)))
        grid = draft.Add(grid, draft.Mul(slope, draft.unsqueezed(steps, *range(1, rank - axis + 1))))
    return "AffineGrid written out"


def _from_edge_to_edge(draft: Lowering, count: str) -> str:
    """The centres of so many pixels. With align_corners the outer ones lie at -1 and 1, and a lone one at -1."""
    one = draft.number(1)
    length = draft.cast(count, "int64", draft.dtype())
    doubled = draft.Mul(draft.cast(draft.count_to(count), "int64", draft.dtype()), draft.number(2))
    if draft.setting("align_corners"):
        return draft.Sub(draft.Div(doubled, draft.Max(draft.Sub(length, one), one)), one)
    return draft.Sub(draft.Div(draft.Add(doubled, one), length), one)


RULES: dict[str, Rule] = {
    "AffineGrid": _affine_grid,
    "Gelu": _gelu,
    "GroupNormalization": _group_normalization,
    "RMSNormalization": _rms_normalization,
    "RotaryEmbedding": _rotary_embedding,
    "Swish": _swish,
    "TensorScatter": _tensor_scatter,
}
