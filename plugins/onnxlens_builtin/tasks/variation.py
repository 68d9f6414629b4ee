"""Whether an output that is far from zero still follows its samples, as a forecast of 290 ± 3 kelvin must."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxlens.api import Array, Metric

_ENOUGH_SAMPLES = 8
_FEW_NUMBERS = 16  # so few are columns, each with a level of its own
_LEAST_VARIATION = 1e-3  # of the amplitude. Less is a step or two of float16.
_QUIETER = 10  # times, in amplitude, at which the sum over all columns hides one of them
_LEAST_LEVEL = 2.0**-14  # float16 has no normal number below it
_MASKED = -9e3


class _Sums(NamedTuple):
    """For each column: of the original and of the error, and of their squares."""

    rows: Array
    total: Array
    power: Array
    total_error: Array
    noise: Array

    @property
    def variation(self) -> Array:
        return np.asarray(self.power - self.total**2 / self.rows)


def _sums(expected: Array, got: Array) -> Array:
    numbers = expected.astype(np.float64).ravel()
    errors = got.ravel() - numbers
    counts = np.isfinite(errors) & ((numbers > _MASKED) | (errors != 0))
    numbers, errors = np.where(counts, numbers, 0), np.where(counts, errors, 0)
    if numbers.size < _FEW_NUMBERS:
        return np.array([counts, numbers, numbers**2, errors, errors**2])
    return np.array([counts.sum(), numbers.sum(), numbers @ numbers, errors.sum(), errors @ errors])[:, None]


def _kept(terms: Sequence[Array]) -> float | None:
    """1 less the error's power over the variation's, which is 0 for a constant. None if the samples cannot show it."""
    if len(terms) < _ENOUGH_SAMPLES:
        return None
    losses = _lone_losses(_Sums(*np.concatenate(terms, 1).sum(1, keepdims=True)))
    if len({term.shape for term in terms}) == 1:
        columns = _Sums(*np.sum(terms, 0))
        variation = columns.variation
        losses += _lone_losses(columns, variation * _QUIETER**2 < variation.max(initial=0))
        if variation.sum() > _LEAST_VARIATION**2 * columns.power.sum():
            # Each column may shift a little without harm, so only the error that varies counts.
            losses.append(
                max(float(np.sum(columns.noise - columns.total_error**2 / columns.rows) / variation.sum()), 0)
            )
    return max(1 - max(losses), 0) if losses else None


def _lone_losses(sums: _Sums, is_wanted: Array | bool = True) -> list[float]:
    """Of the columns that vary about a level, which the cosine would reward for merely being kept."""
    has_level = (2 * sums.variation < sums.power) & (sums.power > _LEAST_LEVEL**2 * sums.rows)
    varies = sums.variation > _LEAST_VARIATION**2 * sums.power
    is_judged = has_level & varies & is_wanted
    return list(sums.noise[is_judged] / sums.variation[is_judged])


VARIATION = Metric(name="variation", compare=_sums, total=_kept, default=0.5)
