"""Attention as softmax(QKᵀ · scale + bias) V, with its caches, masks and grouped heads."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from onnxlens.api import dtype_name, require, total
from onnxlens_builtin.transforms.retarget.lowering import Lowering, Rule, Value
from onnxlens_builtin.transforms.rewriting import indices

_QUERY, _KEY, _VALUE, _MASK, _PAST_KEY, _PAST_VALUE, _LENGTHS = range(7)
_HEADS, _SEQUENCE, _WIDTH = 1, 2, 3
_SWAP_HEADS_AND_SEQUENCE = [0, 2, 1, 3]
_PADS_SHORT_MASKS = 24


def _attention(draft: Lowering) -> str | None:
    return None if draft.fits else written_out(draft)


def written_out(draft: Lowering) -> str:
    """Whether or not the release has a kernel for it."""
    is_flat = len(draft.shape()) == 3
    query, key, value = (_in_heads(draft, index) if is_flat else draft.input(index) for index in range(3))
    if draft.input(_PAST_KEY):
        key = draft.Concat(draft.input(_PAST_KEY), key, axis=_SEQUENCE)
        value = draft.Concat(draft.input(_PAST_VALUE), value, axis=_SEQUENCE)
    shared = _shared_heads(draft, query, key, is_flat)
    keys, values = (each if shared is None else draft.Gather(each, shared, axis=_HEADS) for each in (key, value))

    scores = _scores(draft, query, keys, is_flat)
    capped = _capped(draft, scores)
    bias = _bias(draft, query, key)
    biased = draft.Add(capped, bias) if bias else capped
    weights = _weights(draft, biased, bias)
    result = draft.MatMul(weights, draft.cast(values, draft.dtype(_VALUE), draft.dtype()))
    if is_flat:
        draft.Reshape(draft.Transpose(result, perm=_SWAP_HEADS_AND_SEQUENCE), indices(0, 0, -1))
    stages = scores, capped, biased, weights
    draft.finish(key, value, stages[draft.setting("qk_matmul_output_mode")])
    return "Attention written out"


def _head_count(draft: Lowering, index: int, is_flat: bool) -> int | None:
    if is_flat:
        return draft.attributes.get("q_num_heads" if index == _QUERY else "kv_num_heads")
    return draft.fixed_size(index, _HEADS)


def _in_heads(draft: Lowering, index: int) -> str:
    heads = _head_count(draft, index, is_flat=True)
    require(heads, "it does not say how many heads it has")
    split = draft.Reshape(draft.input(index), indices(0, 0, heads, -1))
    return draft.Transpose(split, perm=_SWAP_HEADS_AND_SEQUENCE)


def _shared_heads(draft: Lowering, query: str, key: str, is_flat: bool) -> Value | None:
    """For each head of the query, the head of the keys that it reads. None if each has its own."""
    heads, key_heads = (_head_count(draft, index, is_flat) for index in (_QUERY, _KEY))
    if heads and key_heads:
        return None if heads == key_heads else np.arange(heads, dtype=np.int64) // (heads // key_heads)
    count = draft.size(query, _HEADS)
    return draft.Div(draft.count_to(count), draft.Div(count, draft.size(key, _HEADS)))


def _scores(draft: Lowering, query: str, keys: str, is_flat: bool) -> str:
    """Each side gets the root of the scale, so that float16 does not overflow."""
    root = _root_of_scale(draft, query, is_flat)
    columns = draft.Transpose(keys, perm=[0, 1, 3, 2])
    return draft.MatMul(draft.Mul(query, root), draft.Mul(columns, root))


def _root_of_scale(draft: Lowering, query: str, is_flat: bool) -> Value:
    """The scale is by default one over the root of a head's width."""
    if "scale" in draft.attributes:
        require(draft.attributes["scale"] > 0, "its scale is not positive")
        return draft.number(math.sqrt(draft.attributes["scale"]))
    if last := draft.fixed_size(_QUERY, -1):
        width = last // draft.attributes["q_num_heads"] if is_flat else last
        return draft.number(width**-0.25)
    measured = draft.cast(draft.size(query, _WIDTH), "int64", "float64")
    return draft.cast(draft.Pow(measured, np.array(-0.25)), "float64", draft.dtype())


def _capped(draft: Lowering, scores: str) -> str:
    cap = draft.setting("softcap")
    if cap <= 0:
        return scores
    return draft.Mul(draft.Tanh(draft.Div(scores, draft.number(cap))), draft.number(cap))


def _bias(draft: Lowering, query: str, key: str) -> str | None:
    """What is added to the scores: the mask, and minus infinity wherever a key is out of reach."""
    parts = [_mask(draft, key)] if draft.input(_MASK) else []
    if conditions := _reach(draft, query, key):
        parts.append(_barring(draft, reduce(draft.And, conditions)))
    return reduce(draft.Add, parts) if parts else None


def _barring(draft: Lowering, allowed: str) -> str:
    return draft.Where(allowed, draft.number(0), draft.number(-np.inf))


def _mask(draft: Lowering, key: str) -> str:
    mask = draft.input(_MASK)
    dtype = draft.dtype(_MASK)
    mask = _barring(draft, mask) if dtype == "bool" else draft.cast(mask, dtype, draft.dtype())
    if not _may_pad_mask(draft):
        return mask
    missing = draft.Sub(draft.size(key, _SEQUENCE), draft.size(mask, -1))
    pads = draft.Concat(indices(0), draft.unsqueezed(missing, 0), axis=0)
    return draft.Pad(mask, pads, draft.number(-np.inf), indices(-1))


def _may_pad_mask(draft: Lowering) -> bool:
    """From opset 24, a mask may be shorter than the keys, and bars the rest."""
    if draft.source < _PADS_SHORT_MASKS or not draft.input(_MASK):
        return False
    covered = draft.open_size(_MASK, -1)
    new = draft.open_size(_KEY, -2)
    cached = draft.open_size(_PAST_KEY, -2) if draft.input(_PAST_KEY) else 0
    return covered is None or new is None or cached is None or covered != total((new, cached))


def _reach(draft: Lowering, query: str, key: str) -> list[str]:
    """The conditions on a key's position, from causality, windows and padding."""
    left = draft.attributes.get("left_window_size", -1)
    right = 0 if draft.attributes.get("is_causal") else draft.attributes.get("right_window_size", -1)
    if max(left, right) < 0 and not draft.input(_LENGTHS):
        return []
    positions = draft.count_to(draft.size(key, _SEQUENCE))
    lengths = draft.input(_LENGTHS) and draft.unsqueezed(draft.input(_LENGTHS), 1, 2, 3)
    conditions = [draft.Less(positions, lengths)] if lengths else []
    if max(left, right) >= 0:
        ahead = draft.Sub(positions, _query_positions(draft, query, lengths))
        bounds = ("GreaterOrEqual", -left, left), ("LessOrEqual", right, right)
        conditions += [draft.add(op, ahead, np.array(bound, np.int64)) for op, bound, size in bounds if size >= 0]
    return conditions


def _query_positions(draft: Lowering, query: str, lengths: str) -> str:
    """As a column. The queries come after the cached keys, or are the last of those that are not padding."""
    count = draft.size(query, _SEQUENCE)
    column = draft.unsqueezed(draft.count_to(count), 1)
    if draft.input(_PAST_KEY):
        return draft.Add(column, draft.size(draft.input(_PAST_KEY), _SEQUENCE))
    return draft.Add(column, draft.Sub(lengths, count)) if lengths else column


def _weights(draft: Lowering, biased: str, bias: str | None) -> str:
    """A query that may see no key gets zeros, where Softmax gives NaN."""
    own = draft.dtype()
    precision = dtype_name(draft.attributes.get("softmax_precision", 0)) or own
    weights = draft.cast(draft.Softmax(draft.cast(biased, own, precision), axis=-1), precision, own)
    sees_itself = not draft.input(_MASK) and not draft.input(_LENGTHS) and "left_window_size" not in draft.attributes
    if bias is None or sees_itself:
        return weights
    is_blind = draft.Equal(draft.ReduceMax(bias, indices(-1)), draft.number(-np.inf))
    return draft.Where(is_blind, draft.number(0), weights)


RULES: dict[str, Rule] = {"Attention": _attention}
