"""What a model's masks really hide. Exporters build them in too many ways to read, so they are run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import NodeProto

from onnxlens.api import Array, Draft, Editor, GraphEditor, require
from onnxlens_builtin.transforms.rewriting import scalar
from onnxlens_builtin.transforms.simplify.sweeping import is_op
from onnxlens_builtin.transforms.transformer.attention import Attention, Mask

_LEAST_TOKENS = 3
_HIDDEN = 1e3  # below the scores that show. Its exponential is 0 in any float type.


class Probe:
    """One input, padded on the right, on the left, in the middle, and all but once."""

    def __init__(self, editor: Editor, mask: str, attentions: Sequence[Attention]) -> None:
        graph = self._graph = editor.main
        self._from_mask = made_of(graph, mask)
        feed = editor.runs.example()
        shape, dtype = feed[mask].shape, feed[mask].dtype
        require(shape[1] >= _LEAST_TOKENS, f"it takes inputs of {_LEAST_TOKENS} tokens or more to try its mask")
        self._are_real = list(_paddings(shape[1]))
        feeds = [{**feed, mask: np.broadcast_to(each, shape).astype(dtype)} for each in self._are_real]
        factors = [name for node in graph.nodes("Mul", "Where") for name in self._factors(node)]
        names = {*factors, *(each.value for attention in attentions for each in attention.masks)}
        made = [name for name in names if graph.producer(name)]
        observed = editor.runs.observe(made, feeds=feeds) if made else ({} for _ in feeds)
        stored = {name: editor.array(tensor) for name in names if (tensor := graph.stored(name)) is not None}
        self._seen = [{**stored, **own, **values} for own, values in zip(feeds, observed, strict=True)]

    def hides_padding(self, attention: Attention) -> bool:
        """Whether the score of every padded key is far below the greatest, for every real query."""
        masks = [mask for mask in attention.masks if mask.value in self._seen[0]]
        for is_real, seen in zip(self._are_real, self._seen, strict=True):
            bias = np.zeros((len(is_real), len(is_real)))
            for mask in masks:
                if not set(seen[mask.value].shape[-2:]) <= {1, len(is_real)}:
                    return False
                bias = self._applied(mask, seen[mask.value], bias)
            rows = bias[..., is_real, :]
            if not np.all(rows[..., ~is_real].max(-1) < rows[..., is_real].max(-1) - _HIDDEN):
                return False
        return True

    def _applied(self, mask: Mask, contents: Array, bias: Array) -> Array:
        if mask.how == "added":
            return np.asarray(bias + contents)
        fill = scalar(self._graph, mask.fill) if mask.fill else -np.inf
        return np.where(contents == (mask.how == "true hides"), fill or 0, bias)

    def clears_padding(self, draft: Draft, token_axis: int) -> bool:
        """Whether a node multiplies padded positions by zero or replaces them, as pooling over real tokens does."""
        factors = self._factors(draft.node)
        if not factors or token_axis == 0:
            return False
        axis = token_axis - len(draft.shape(draft.node.output[0]))
        for is_real, seen in zip(self._are_real, self._seen, strict=True):
            factor = seen[factors[0]]
            if factor.shape[axis:][:1] != is_real.shape or factor.ndim < -axis or factor.compress(~is_real, axis).any():
                return False
        return True

    def _factors(self, node: NodeProto) -> list[str]:
        """Its operands that are made of the mask, and that leave nothing of the others where they are zero."""
        is_filling = is_op(node, "Where") and scalar(self._graph, node.input[2]) is not None
        if not (is_filling or is_op(node, "Mul")):
            return []
        operands = node.input[:1] if is_filling else node.input
        return [name for name in operands if name in self._from_mask]


def _paddings(length: int) -> Iterator[Array]:
    positions = np.arange(length)
    yield positions < length // 2
    yield positions >= length // 2
    yield positions % 2 == 0
    yield positions == 0


def made_of(graph: GraphEditor, mask: str) -> set[str]:
    """The values that depend on its contents, and on those of no other input."""
    inputs = {value.name for value in graph.proto.input if not graph.tensor(value.name).weight}
    own, others = {mask}, inputs - {mask}
    for node in graph.nodes():
        sources = [] if is_op(node, "Shape", "Size") else graph.reads(node)
        if others.intersection(sources):
            others.update(node.output)
        elif own.intersection(sources):
            own.update(node.output)
    return own
