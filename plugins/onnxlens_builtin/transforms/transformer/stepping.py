"""Attention that reads a cache, without copies of that cache.

An export repeats the cached keys and values for each group of heads, and then turns and scales the keys, at every step.
Here the heads of a group become more rows of one query, so both products read the cache where it lies. That is as fast
as the runtime's GroupQueryAttention, and keeps the model's own masks, which that op cannot do for every batch.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from onnxlens.api import Draft, GraphEditor, Matcher, Unsuitable, pattern, require
from onnxlens_builtin.transforms.rewriting import indices, scalar
from onnxlens_builtin.transforms.simplify.sweeping import is_op
from onnxlens_builtin.transforms.transformer.attention import Attention

_FIRST_OPSET = 10  # of Slice with inputs

_SPREAD = pattern(lambda op, x, spread: spread & op.Expand(op.Unsqueeze(x, axes=[2]), ...))
_REPEATED = pattern(lambda op: op.Reshape(_SPREAD, ..., allowzero=...))
_SCALED = pattern(lambda op, x, factor: x * factor)
_TURNED = pattern(lambda op, x: op.Transpose(x, perm=[0, 1, 3, 2]))
_AS_BIAS = pattern(lambda op, shown, zero, fill: op.Where(shown, zero, fill))


class _Cached(NamedTuple):
    """Keys or values, before they are repeated."""

    name: str
    heads: int
    group: int


class Stepping:
    """For the attentions of one graph, which share their masks."""

    def __init__(self, graph: GraphEditor) -> None:
        self._graph = graph
        self._biases: dict[tuple[object, ...], str] = {}

    def tighten(self, attention: Attention) -> bool:
        """False if it has no such form, or would gain nothing. It is then as it was."""
        try:
            self._tighten(attention)
        except Unsuitable:
            return False
        self._graph.editor.changed("attention made to read its cache in place")
        return True

    def _tighten(self, attention: Attention) -> None:
        graph, last, first = self._graph, attention.nodes[0], attention.nodes[-1]
        require(attention.weights and graph.editor.opset >= _FIRST_OPSET, "it is one op, or its opset is too old")
        require(graph.tensor(attention.context).dtype == "float32", "the runtime's ops are for float32")
        scores, context = Draft(graph, first), Draft(graph, last)
        query, query_scale = self._unscaled(first.input[0])
        turned, key_scale = self._unscaled(first.input[1])
        repeated_keys = next((found.bound["x"] for found in Matcher(graph).at(_TURNED, turned)), "")
        require(repeated_keys, "its keys are not turned")
        keys, values = self._cached(scores, repeated_keys), self._cached(scores, last.input[1])
        require(keys[1:] == values[1:] and (keys.group > 1 or key_scale != 1), "it reads its keys in place already")
        for name in query, last.input[0]:
            require(scores.shape(name)[1:-2] == (keys.heads * keys.group,), "its heads are shared in another way")

        settings = {"domain": "com.microsoft", "transB": 1, "alpha": query_scale * key_scale}
        _apart(scores, scores.FusedMatMul(_grouped(scores, query, keys), keys.name, **settings), keys)
        _apart(context, context.MatMul(_grouped(context, last.input[0], keys), values.name), keys)
        for name, cached in (repeated_keys, keys), (last.input[1], values):
            self._measure_unrepeated(name, cached)
        scores.commit()
        context.commit()
        for mask in (mask for mask in attention.masks if mask.how == "added"):
            self._share(mask.value)

    def _unscaled(self, name: str) -> tuple[str, float]:
        for found in Matcher(self._graph).at(_SCALED, name):
            if factor := scalar(self._graph, found.bound["factor"]):
                return found.bound["x"], factor
        return name, 1.0

    def _cached(self, draft: Draft, name: str) -> _Cached:
        shape = draft.shape(name)
        if len(shape) != 4 or not isinstance(shape[1], int):
            raise Unsuitable("its heads have no axis of their own")
        for found in Matcher(self._graph).at(_REPEATED, name):
            own, spread = draft.shape(found.bound["x"]), draft.shape(found.bound["spread"])
            differs_only_in_heads = own[:1] + own[2:] == shape[:1] + shape[2:]
            if differs_only_in_heads and spread[:2] + spread[3:] == own and isinstance(own[1], int):
                return _Cached(found.bound["x"], own[1], shape[1] // own[1])
        return _Cached(name, shape[1], 1)

    def _measure_unrepeated(self, name: str, cached: _Cached) -> None:
        """A node that reads only its shape would keep the repeat alive."""
        for node in self._graph.consumers(name) if cached.group > 1 else ():
            if is_op(node, "Shape") and self._graph.owns(node):
                draft = Draft(self._graph, node)
                axes = slice(draft.attributes.get("start"), draft.attributes.get("end"))
                draft.Mul(draft.Shape(cached.name, **draft.attributes), indices(1, cached.group, 1, 1)[axes])
                draft.commit()

    def _share(self, bias: str) -> None:
        """Each layer cuts the mask to the length that it has already, and makes its own bias of that."""
        graph = self._graph
        for found in Matcher(graph).at(_AS_BIAS, bias):
            numbers = [scalar(graph, found.bound[name]) for name in ("zero", "fill")]
            key = self._uncut(found.bound["shown"]), *numbers
            if None not in numbers and self._biases.setdefault(key, bias) != bias:
                graph.bypass(found.nodes[0], [self._biases[key]])

    def _uncut(self, name: str) -> str:
        node = self._graph.producer(name)
        return node.input[0] if node and _keeps_all(self._graph, node) else name


def _keeps_all(graph: GraphEditor, node: NodeProto) -> bool:
    if not is_op(node, "Slice"):
        return False
    before, after = (graph.tensor(name).shape for name in (node.input[0], node.output[0]))
    steps = graph.constant(node.input[4]) if node.input[4:] else np.ones(1)
    if before is None or after is None or steps is None or np.any(steps != 1):
        return False
    return list(map(graph.resolved, before)) == list(map(graph.resolved, after))


def _grouped(draft: Draft, name: str, cached: _Cached) -> str:
    """The heads of a group, one below the other."""
    return draft.Reshape(name, indices(0, cached.heads, -1, 0)) if cached.group > 1 else name


def _apart(draft: Draft, name: str, cached: _Cached) -> None:
    if cached.group > 1:
        draft.Reshape(name, indices(0, cached.heads * cached.group, -1, 0))
