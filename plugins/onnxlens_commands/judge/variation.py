"""Whether an output of a few numbers still follows its samples, as a forecast of 290 ± 3 kelvin must."""

from __future__ import annotations

import numpy as np

from onnxlens.model.storage import Array
from onnxlens_commands.judge.decisions import NARROW
from onnxlens_commands.judge.powers import Pair

_ENOUGH_SAMPLES = 8
_LEAST_VARIATION = 1e-3  # of the amplitude. Less is a step or two of float16.


class Variation:
    """The error, beside how much the original varies from one sample to the next."""

    def __init__(self) -> None:
        self._samples = 0
        self._applies = True
        self._sums: Array | None = None
        self._squares = np.zeros((2, 1))
        """As `_sums`: a row for the original and one for the error, and a column for each number."""

    def add(self, pair: Pair) -> None:
        """Arrays whose first axis is the samples."""
        width = pair.expected[0].size
        is_alike = self._sums is None or self._sums.shape[1] == width
        self._applies &= width < NARROW and is_alike and pair.kept is None
        if not self._applies:
            return
        both = np.stack([pair.expected, pair.actual - pair.expected]).reshape(2, -1, width)
        self._samples += len(pair.expected)
        self._sums = both.sum(1) + (0 if self._sums is None else self._sums)
        self._squares = self._squares + np.square(both).sum(1)

    @property
    def lost(self) -> float | None:
        """The error's power over the variation's, which is 1 for a constant. None if the samples cannot show it."""
        if not self._applies or self._sums is None or self._samples < _ENOUGH_SAMPLES:
            return None
        power, error = self._squares.sum(1)
        variation, varying_error = (self._squares - self._sums**2 / self._samples).sum(1)
        if variation <= _LEAST_VARIATION**2 * power:
            return None
        is_single = self._sums.shape[1] == 1  # a shift of several is left to the cosine, which sees their direction
        return max(float((error if is_single else varying_error) / variation), 0.0)
