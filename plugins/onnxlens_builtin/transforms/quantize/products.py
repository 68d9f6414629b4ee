"""What the samples show of the rows that a product multiplies, and what follows for quantizing it.

A few channels of a transformer's activations are far larger than the rest, and would take all of a uint8's steps.
Smoothing divides a channel by s and multiplies its row of the weight by s, which leaves the product as it is.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxlens.api import Array, Editor, attributes
from onnxlens_builtin.transforms.quantize.layers import TABLES, Layer, StoredWeight
from onnxlens_builtin.transforms.quantize.rewritten import contents

_LEAST_PEAK = 0.25  # of the median. A channel that was quiet on these samples may not be on others.
_WORTH_A_SCALE = 6  # times less noise, for which a scale for each token earns its five nodes
_WORTH_SMOOTHING = 2  # times less noise, for which smoothing earns its node
_LEAST_DEPTH = 1 / 16
_KEPT_ELEMENTS = 48 << 20  # of all the rows together
_MOST_ROWS = 4096
_ENOUGH_ROWS = 8192  # to show each channel's size. Some dozen pictures have as many.
_FEWEST_SAMPLES = 32  # reading stops once it has seen so many, and enough rows
_ROWS_AT_ONCE = 128


class Seen(NamedTuple):
    """Of one product's input."""

    factor: Array | None
    """What each channel is divided by."""
    rows: Array
    """Some from every sample that was observed, after that."""
    has_even_tokens: bool
    """Whether they are so alike in size that a scale for each would gain little."""
    depth: float
    """How far they typically go below 0, as a share of how far above. After a GELU that is little."""


class _Group(NamedTuple):
    """Matrices that multiply the same values: several, if a decoder's first step and its later ones share them."""

    layers: Sequence[Layer]
    values: Sequence[str]

    @property
    def matrices(self) -> list[int]:
        """Their identities."""
        return [layer.weights[0].identity for layer in self.layers]


def _groups(editor: Editor, layers: Mapping[str, Layer]) -> list[_Group]:
    """Of the matrices that only the main graph multiplies by, and always beside the same others."""
    readers: dict[str, list[Layer]] = defaultdict(list)
    for node in editor.main.nodes("Gemm", "MatMul", "com.microsoft::Attention"):
        layer = layers.get(editor.name_of(node))
        if layer and not attributes(node).get("transA") and len(layer.weights[0].shape) == 2:
            readers[node.input[0]].append(layer)
    values: dict[frozenset[StoredWeight], list[str]] = defaultdict(list)
    for value, sharers in readers.items():
        values[frozenset(layer.weights[0] for layer in sharers)].append(value)
    products = (layer for layer in layers.values() if layer.op_type not in TABLES)
    uses = Counter(weight.identity for layer in products for weight in layer.weights)
    whole = (names for weights, names in values.items() if all(uses[each.identity] == len(names) for each in weights))
    return [_Group(readers[names[0]], names) for names in whole]


def seen_inputs(editor: Editor, layers: Mapping[str, Layer], smoothing: float) -> dict[int, Seen]:
    """By the identity of each matrix that is no table too. Products that read one value share theirs."""
    tables = {layer.weights[0].identity for layer in layers.values() if layer.op_type in TABLES}
    groups = [group for group in _groups(editor, layers) if tables.isdisjoint(group.matrices)]
    found: dict[int, Seen] = {}
    kept, peaks = _observe(editor, [value for group in groups for value in group.values])
    for group in groups:
        samples = [rows for value in group.values for rows in kept.pop(value, ())]
        largest = np.max([peaks[value] for value in group.values if value in peaks] or np.zeros((1, 1)), 0)
        if np.isfinite(largest).all() and largest.any():
            factor = _factor(editor, group.layers, largest, smoothing)
            if factor is not None:
                samples = [rows / factor for rows in samples]
            rows = np.concatenate(samples)
            seen = Seen(factor, rows, _has_even_tokens(samples), _depth(rows))
            found |= dict.fromkeys(group.matrices, seen)
    return found


class Moments:
    """XᵀX of a product's inputs, each brought to one length: a first token may outweigh a thousand others."""

    def __init__(self, width: int) -> None:
        self.sums = np.zeros((width, width), np.float32)
        self.count = 0
        self._waiting: list[Array] = []

    def add(self, values: Array) -> None:
        """They count once they are settled."""
        rows = values.reshape(-1, len(self.sums))
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        is_usable = (np.isfinite(lengths) & (lengths > 0)).ravel()
        self._waiting.append(rows[is_usable] / lengths[is_usable])
        if sum(map(len, self._waiting)) >= _ROWS_AT_ONCE:
            self.settle()

    def settle(self) -> None:
        """Take in the rows that are waiting."""
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            self.sums += rows.T @ rows
            self.count += len(rows)


def seen_moments(editor: Editor, layers: Mapping[str, Layer], widest: int) -> dict[int, Moments]:
    """By the identity of each matrix. Four bits need more rows than could be kept, so they are summed as they come."""
    watched: list[tuple[_Group, Moments]] = []
    for group in _groups(editor, layers):
        (weight,) = group.layers[0].weights
        if (width := weight.shape[weight.is_transposed]) <= widest:
            watched.append((group, Moments(width)))
    names = [name for group, _ in watched for name in group.values]
    for count, values in enumerate(editor.runs.observe(names, editor) if names else (), 1):
        for group, moments in watched:
            for name in group.values:
                moments.add(values[name])
        if count >= _FEWEST_SAMPLES and min(moments.count for _, moments in watched) >= _ENOUGH_ROWS:
            break
    for _, moments in watched:
        moments.settle()
    return {matrix: moments for group, moments in watched if moments.count for matrix in group.matrices}


def _observe(editor: Editor, readers: Sequence[str]) -> tuple[dict[str, list[Array]], dict[str, Array]]:
    """For each value, some rows of each sample, and each channel's largest magnitude."""
    kept: dict[str, list[Array]] = defaultdict(list)
    peaks: dict[str, Array] = {}
    rows_seen = 0
    for count, values in enumerate(editor.runs.observe(readers, editor) if readers else (), 1):
        width = sum(values[name].shape[-1] for name in readers)
        length = max(1, *(math.prod(values[name].shape[:-1]) for name in readers))
        needed = min(max(_ENOUGH_ROWS // length, _FEWEST_SAMPLES), editor.runs.sample_count)
        quota = max(min(_KEPT_ELEMENTS // width, _MOST_ROWS) // needed, 2)
        for name in (name for name in readers if values[name].size):
            rows = values[name].reshape(-1, values[name].shape[-1])
            sizes = np.abs(rows)
            peaks[name] = np.maximum(peaks.get(name, 0), sizes.max(0))
            spread = np.linspace(0, len(rows) - 1, quota, dtype=int)
            kept[name].append(rows[np.union1d(spread, sizes.max(1).argmax())])
        rows_seen += length
        if rows_seen >= _ENOUGH_ROWS and count >= _FEWEST_SAMPLES:
            break
    return kept, peaks


def _factor(editor: Editor, layers: Sequence[Layer], peaks: Array, strength: float) -> Array | None:
    """s = activations^strength / weights^(1 - strength). None if it gains too little."""
    weights = np.max([_row_peaks(editor, layer) for layer in layers], 0) if strength else None
    if weights is None or not weights.any():
        return None
    factor = _floored(peaks) ** strength / _floored(weights) ** (1 - strength)
    gain = _noise(peaks, weights) / _noise(peaks / factor, weights * factor)
    return np.asarray(factor / np.median(factor), np.float32) if gain > _WORTH_SMOOTHING else None


def _noise(peaks: Array, weights: Array) -> float:
    """In proportion, what rounding the activations adds to the product."""
    return float(peaks.max()) ** 2 * float(np.square(weights, dtype=np.float64).sum())


def _row_peaks(editor: Editor, layer: Layer) -> Array:
    (weight,) = layer.weights
    array = contents([editor.main], weight)
    axis = 0 if weight.is_transposed else 1
    return np.asarray(np.maximum(array.max(axis), -array.min(axis)))


def _floored(peaks: Array) -> Array:
    return np.asarray(np.maximum(peaks, _LEAST_PEAK * np.median(peaks[peaks > 0])))


def _has_even_tokens(samples: Sequence[Array]) -> bool:
    """The noise of rounding goes with the square of the largest value that shares a scale."""
    squares = [np.abs(rows).max(1).astype(np.float64) ** 2 for rows in samples]
    return bool(sum(len(each) * each.max() for each in squares) <= _WORTH_A_SCALE * sum(map(np.sum, squares)))


def _depth(rows: Array) -> float:
    below, above = np.median(-rows.min(1)), np.median(rows.max(1))
    return max(float(below / above), _LEAST_DEPTH) if 2 * below < above else 1
