"""Whether an output that is far from zero still follows its samples, as a forecast of 290 ± 3 kelvin must."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxlens.model.storage import Array
from onnxlens_commands.judge.decisions import NARROW
from onnxlens_commands.judge.powers import Pair

_ENOUGH_SAMPLES = 8
_LEAST_VARIATION = 1e-3  # of the amplitude. Less is a step or two of float16.
_QUIETER = 10  # times, in amplitude, at which the sum over all numbers hides one of them
_LEAST_LEVEL = 2.0**-14  # float16 has no normal number below it


class Variation:
    """The error, beside how much the original varies."""

    def __init__(self) -> None:
        self._samples = 0
        self._of_all = _Sums()
        self._by_column: _Sums | None = _Sums()
        """Only while every sample has the same few numbers."""
        self._width: int | None = None

    def add(self, pair: Pair) -> None:
        """Arrays whose first axis is the samples."""
        self._samples += len(pair.expected)
        kept = slice(None) if pair.kept is None else pair.kept
        error = pair.actual - pair.expected
        self._of_all = self._of_all.plus(pair.expected[kept].reshape(-1, 1), error[kept].reshape(-1, 1))
        width = pair.expected[0].size
        self._width = self._width or width
        if self._by_column is None or width >= NARROW or width != self._width or pair.kept is not None:
            self._by_column = None
        else:
            self._by_column = self._by_column.plus(pair.expected.reshape(-1, width), error.reshape(-1, width))

    @property
    def lost(self) -> float | None:
        """The error's power over the variation's, which is 1 for a constant. None if the samples cannot show it."""
        if self._samples < _ENOUGH_SAMPLES:
            return None
        losses = _lone_losses(self._of_all).tolist()
        if columns := self._by_column:
            is_quiet = columns.variation * _QUIETER**2 < columns.variation.max()
            losses += _lone_losses(columns, is_quiet).tolist()
            if columns.variation.sum() > _LEAST_VARIATION**2 * columns.power.sum():
                # Each class's score may shift a little without harm, so only the error that varies counts.
                losses.append(max(float(columns.varying_noise.sum() / columns.variation.sum()), 0.0))
        return max(losses, default=None)


class _Sums(NamedTuple):
    """For each column: of the original and of the error, and of their squares."""

    rows: int = 0
    total: Array = np.zeros(1)
    power: Array = np.zeros(1)
    total_error: Array = np.zeros(1)
    noise: Array = np.zeros(1)

    def plus(self, expected: Array, error: Array) -> _Sums:
        return _Sums(
            self.rows + len(expected),
            self.total + expected.sum(0),
            self.power + np.einsum("ij,ij->j", expected, expected),
            self.total_error + error.sum(0),
            self.noise + np.einsum("ij,ij->j", error, error),
        )

    @property
    def variation(self) -> Array:
        return np.asarray(self.power - self.total**2 / self.rows)

    @property
    def varying_noise(self) -> Array:
        return np.asarray(self.noise - self.total_error**2 / self.rows)


def _lone_losses(sums: _Sums, is_wanted: Array | bool = True) -> Array:
    """Of the columns that vary about a level, which the cosine would reward for merely being kept."""
    has_level = (2 * sums.variation < sums.power) & (sums.power > _LEAST_LEVEL**2 * sums.rows)
    varies = sums.variation > _LEAST_VARIATION**2 * sums.power
    is_judged = has_level & varies & is_wanted
    return np.asarray(sums.noise[is_judged] / sums.variation[is_judged])
