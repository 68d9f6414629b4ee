"""What each output is for, which decides how it is judged."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from onnxlens.model.graph import Graph, Node
from onnxlens.model.storage import Array
from onnxlens.shapes.node_view import attributes

Purpose: TypeAlias = Literal["labels", "scores", "scores or values", "values", "cache", "script"]

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CACHE = re.compile(r"\b((kv?|v)?caches?|pasts?|presents?|key ?values)\b")
_FEATURES = re.compile(r"embed|emb\b|pool|feat|hidden|state|box|audio|wav|forecast", re.IGNORECASE)
_SURELY_SCORES = re.compile(r"logit|softmax", re.IGNORECASE)
_PERHAPS_SCORES = re.compile(r"prob|class|score|pred", re.IGNORECASE)
_PASSING = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "DequantizeLinear", "QuantizeLinear"}
_LINEAR = {"MatMul", "Gemm", "FusedMatMul", "FusedGemm", "MatMulNBits", "LinearClassifier"}
_CONVOLUTIONS = {"Conv", "ConvTranspose", "FusedConv"}
_KEEPING_AXES = {"Cast", "Identity", "Resize", "Sigmoid", "Upsample"}
_SCALINGS = ("Add", "Div", "Mul", "Sub")
_SIGNAL_TYPES = ("int8", "uint8", "int16", "uint16")  # of pictures and sound
_SUM_TOLERANCE = 1e-2
_IMAGE_RANK = 4
_MOST_COLOURS = 4


@dataclass(frozen=True)
class Reading:
    """How one output's numbers are to be read."""

    purpose: Purpose
    class_axis: int | None = None
    """Set if it has decisions. Plain rows and maps of many channels have them too, for a user who asks for top1."""
    are_probabilities: bool = False
    threshold: float | None = None
    """For scores that each make a decision of their own: where it changes."""

    @property
    def may_be_regression(self) -> bool:
        """Whether its numbers may be the answer themselves, and not only lead to decisions."""
        return self.purpose in ("values", "scores or values") and self.threshold is None and not self.are_probabilities

    @property
    def has_parts(self) -> bool:
        """Whether small channels may matter as much as large ones. Of shares of one whole, they do not."""
        is_a_whole = self.are_probabilities and self.threshold is None
        return self.purpose in ("values", "scores or values") and not is_a_whole


class Outputs:
    """What a graph tells of its outputs."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._makers: Mapping[str, Node] = {name: node for node in graph.nodes for name in node.outputs}
        self._has_only_caches = all(map(_names_a_cache, graph.outputs))

    def reading(self, name: str, sample: Array) -> Reading:
        """From the output's name, the nodes that make it, and what it holds for one input."""
        if _names_a_cache(name) and sample.ndim > 1 and sample.shape[-1] > 1 and not self._has_only_caches:
            return Reading("cache")
        source = self._source(name)
        if self._holds_picked_ids(name, sample):
            return Reading("labels")
        if sample.dtype.kind != "f":
            return Reading("values" if sample.dtype.name in _SIGNAL_TYPES and source != "TopK" else "labels")
        if sample.ndim == 0 or (_FEATURES.search(name) and not _SURELY_SCORES.search(name)):
            return Reading("values")
        axis = self._class_axis(name, sample)
        has_positions = sample.size > len(sample) * sample.shape[axis]
        if sample.ndim >= _IMAGE_RANK and has_positions:
            return _of_picture(name, sample, axis)
        if sample.shape[axis] == 1:
            return _of_single_score(name, source, axis)
        before_temperature = self._before(name, _PASSING, ("Div", "Mul"))
        return _of_rows(name, sample, source, axis, is_linear=self._source(before_temperature) in _LINEAR)

    def scores_behind(self, name: str) -> str | None:
        """The value that an output's labels are picked from, if it is plain to see."""
        node = self._maker(name)
        return node.inputs[0] if node and node.op[1] in ("ArgMax", "TopK") else None

    def _holds_picked_ids(self, name: str, sample: Array) -> bool:
        """Whole numbers from an ArgMax, perhaps through a table of ids, in whatever type."""
        node = self._makers.get(self._before(name, {*_PASSING, "Gather"}, ("Add", "Sub")))
        is_picked = node is not None and node.op[1] in ("ArgMax", "ArgMin")
        return is_picked and (sample.dtype.kind != "f" or bool(np.all(sample == np.round(sample))))

    def _source(self, name: str) -> str:
        node = self._maker(name)
        return node.op[1] if node else ""

    def _maker(self, name: str) -> Node | None:
        """The last node before a value that does more than reshape it or add a bias."""
        return self._makers.get(self._before(name, _PASSING, ("Add",)))

    def _before(self, name: str, movers: Collection[str], arithmetic: Collection[str]) -> str:
        """The value that became this one by these ops, of which the arithmetic is with constants."""
        while (node := self._makers.get(name)) and (source := self._passed_on(node, movers, arithmetic)):
            name = source
        return name

    def _passed_on(self, node: Node, movers: Collection[str], arithmetic: Collection[str]) -> str | None:
        computed = [each for each in node.inputs if each not in self._graph.weights]
        is_passing = node.op[1] in movers or (node.op[1] in arithmetic and len(computed) == 1)
        return computed[0] if is_passing and computed else None

    def _class_axis(self, name: str, sample: Array) -> int:
        """Where the graph does not show it, a picture has its classes first, and anything else last."""
        shown = self._shown_class_axis(name, sample.ndim) if sample.ndim > 2 else None
        if shown is not None:
            return shown
        is_last = sample.ndim < _IMAGE_RANK or (sample.shape[-1] > 1 and _sum_to_one(sample, -1))
        return -1 if is_last else 1

    def _shown_class_axis(self, name: str, rank: int) -> int | None:
        """That of the last Softmax, or the channels of the last layer, wherever they have been moved since."""
        order = list(range(rank))  # for each axis of the output, which it is in the value at hand
        while node := self._makers.get(name):
            op_type = node.op[1]
            if op_type in ("Softmax", "LogSoftmax"):
                axis = attributes(node.proto).get("axis")  # its default depends on the opset
                return None if axis is None else order.index(axis % rank)
            if op_type in _CONVOLUTIONS or op_type in _LINEAR:
                return order.index(1 if op_type in _CONVOLUTIONS else rank - 1)
            if op_type == "Transpose":
                perm = attributes(node.proto).get("perm") or range(rank)[::-1]
                if len(perm) != rank:
                    return None
                order = [perm[axis] for axis in order]
            name = self._passed_on(node, {"Transpose", *_KEEPING_AXES}, _SCALINGS) or ""
        return None


def _names_a_cache(name: str) -> bool:
    """By whole words, as a representation is no `present`."""
    words = " ".join(_WORDS.findall(name)).lower()
    return bool(_CACHE.search(words)) and not (_SURELY_SCORES.search(name) or _PERHAPS_SCORES.search(name))


def _of_rows(name: str, sample: Array, source: str, axis: int, is_linear: bool) -> Reading:
    if source == "Sigmoid" and _PERHAPS_SCORES.search(name):
        return Reading("scores or values", axis, are_probabilities=True, threshold=0.5)
    if _sum_to_one(sample, axis):
        is_sure = source == "Softmax" or _SURELY_SCORES.search(name) or _PERHAPS_SCORES.search(name)
        return Reading("scores" if is_sure else "scores or values", axis, are_probabilities=True)
    if _SURELY_SCORES.search(name) or source == "LogSoftmax":
        return Reading("scores", axis)
    if _PERHAPS_SCORES.search(name) or is_linear:
        return Reading("scores or values", axis)
    return Reading("values", -1 if sample.ndim == 2 else None)


def _of_single_score(name: str, source: str, axis: int) -> Reading:
    if source == "Sigmoid":
        return Reading("scores or values", axis, are_probabilities=True, threshold=0.5)
    if _SURELY_SCORES.search(name):
        return Reading("scores or values", axis, threshold=0.0)
    return Reading("values")


def _of_picture(name: str, sample: Array, axis: int) -> Reading:
    """A segmentation has its classes where a picture has its channels."""
    are_probabilities = _sum_to_one(sample, axis)
    if sample.shape[axis] > 1 and (are_probabilities or _SURELY_SCORES.search(name)):
        return Reading("scores or values", axis, are_probabilities)
    may_be_classes = sample.shape[axis] > _MOST_COLOURS
    return Reading("values", axis if may_be_classes else None)


def _sum_to_one(sample: Array, axis: int) -> bool:
    if not sample.size or not sample.min() >= 0:
        return False
    return bool(np.allclose(sample.sum(axis, np.float64), 1, atol=_SUM_TOLERANCE))
