"""What the samples show of a model's activations."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from onnxlens.api import Array, Editor

_LEVELS = 255
_BIN_SHIFT = 20  # leaves a float's sign, its exponent and three more bits: eight bins to each doubling
_BINS = 1 << (32 - _BIN_SHIFT)
_SHRINKINGS = np.geomspace(1, 1 / 16, 33)


class Rounding(NamedTuple):
    """How a value becomes uint8, or int8 with a zero point of 0."""

    scale: Array
    zero_point: Array

    @classmethod
    def between(cls, low: float, high: float, is_symmetric: bool) -> Rounding:
        """The range must hold 0, which stays exact."""
        step = max(high, -low) / (_LEVELS // 2) if is_symmetric else (high - low) / _LEVELS
        scale = max(step, float(np.finfo(np.float32).eps) ** 2)
        zero_point = np.array(0, np.int8) if is_symmetric else np.array(round(-low / scale), np.uint8)
        return cls(np.array(scale, np.float32), zero_point)


class Spread:
    """Of one value over all samples."""

    def __init__(self, has_channels: bool, is_counted: bool) -> None:
        self.low = self.high = 0.0
        self._counts = np.zeros(_BINS, np.int64) if is_counted else None
        self._means: list[Array] | None = [] if has_channels else None

    def add(self, array: Array) -> None:
        """One sample's. What is not finite has no code, and is left out."""
        ends = [array.min(initial=0), array.max(initial=0)]
        if not np.isfinite(ends).all():
            self.add(np.nan_to_num(array, nan=0, posinf=0, neginf=0))
            return
        self.low = min(self.low, float(ends[0]))
        self.high = max(self.high, float(ends[1]))
        if self._counts is not None:
            self._counts += np.bincount(array.ravel().view(np.uint32) >> _BIN_SHIFT, minlength=_BINS)
        if self._means is not None and array.size:
            self._means.append(array.reshape(*array.shape[:2], -1).mean((0, 2)))

    @property
    def channel_means(self) -> Array | None:
        """Along axis 1."""
        return np.mean(self._means, 0) if self._means else None

    def rounding(self, is_symmetric: bool) -> Rounding:
        """Over the whole range or, if the values were counted, over the part that gives the least squared error."""
        if self._counts is None:
            return Rounding.between(self.low, self.high, is_symmetric)
        (bins,) = np.nonzero(self._counts)
        middles = ((2 * bins + 1) << (_BIN_SHIFT - 1)).astype(np.uint32).view(np.float32).astype(np.float64)
        values = np.clip(middles, self.low, self.high)
        counts = self._counts[bins]
        reach = max(self.high, -self.low)

        def ends(factor: float) -> tuple[float, float]:
            return max(self.low, -factor * reach), min(self.high, factor * reach)

        def error(factor: float) -> float:
            low, high = ends(factor)
            rounded = np.minimum(float(Rounding.between(low, high, is_symmetric).scale) ** 2 / 12, values**2)
            clipped = (values - np.clip(values, low, high)) ** 2
            return float(counts @ (rounded + clipped))

        return Rounding.between(*ends(min(_SHRINKINGS, key=error)), is_symmetric)


def spreads(editor: Editor, names: Collection[str], with_channels: Collection[str], clips: bool) -> dict[str, Spread]:
    """Of these values of the main graph."""
    found = {name: Spread(name in with_channels, clips) for name in names}
    for values in editor.runs.observe(names, editor):
        for name, spread in found.items():
            spread.add(values[name])
    return found
