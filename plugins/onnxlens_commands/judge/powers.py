"""The sums of squares from which the cosine and the ratio of signal to noise follow."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from onnxlens.model.storage import Array

EXACT_DB = 200.0
"""Where the SQNR is capped, which stands for no error at all."""

LEAST_MASK = 9e3
"""Exporters mask a score by adding -10,000 or less."""
_MASKED = -LEAST_MASK
_UNMASKED = -1e3
_MASK_SPREAD = 1.02
_LEAST_POSITIVE_FILLER = 1e9
_MOST_KINDS = 4
_FILLER_RTOL = 5e-3  # a score is added to the mask


class Powers(NamedTuple):
    """Of an expected signal and an actual one."""

    expected: float = 0.0
    actual: float = 0.0
    product: float = 0.0
    noise: float = 0.0
    numbers: int = 0
    """How many were compared."""

    @classmethod
    def of(cls, expected: Array, actual: Array, kept: Array | None = None) -> Powers:
        """Of two whole arrays. A fault, such as a new NaN, is an infinite noise."""
        try:
            return Pair.of(expected, actual, kept).powers()
        except Spoilt:
            return RUINED

    def plus(self, other: Powers) -> Powers:
        """As if the two had been one tensor."""
        return Powers._make(a + b for a, b in zip(self, other, strict=True))

    @property
    def sqnr_db(self) -> float:
        """As `decibels` gives it."""
        return float(decibels(np.array([self[:4]]))[0])


RUINED = Powers(1, 1, 0, math.inf, 2)


def cosines(sums: Array) -> Array:
    """For each row of four powers.

    It is lowered to 1 - error²/2, which is the same for vectors of one length, and sees a wrong length too.
    """
    expected, actual, product, noise = sums.T
    with np.errstate(all="ignore"):
        by_angle = np.nan_to_num(product / np.sqrt(expected) / np.sqrt(actual), posinf=0, neginf=0)
        by_error = np.fmax(1 - noise / expected / 2, 0)
    return np.where(noise == 0, 1, np.clip(by_angle, -1, by_error))


def decibels(sums: Array) -> Array:
    """For each row of four powers, 10 log₁₀ of the expected power over the error's, within ±200."""
    expected, *_, noise = sums.T
    with np.errstate(all="ignore"):
        ratios = 10 * np.log10(expected / noise)
    return np.where(noise == 0, EXACT_DB, np.clip(np.nan_to_num(ratios, nan=-EXACT_DB), -EXACT_DB, EXACT_DB))


class Spoilt(Exception):
    """An output has a fault that no figure can describe. The message says which."""


class Pair(NamedTuple):
    """Two arrays of one shape in float64, with 0 for each element that is not compared."""

    expected: Array
    actual: Array
    kept: Array | None
    """Which elements are compared. None if all are."""

    @classmethod
    def of(cls, expected: Array, actual: Array, kept: Array | None = None) -> Pair:
        """What is masked, or not finite, on both sides is left out. On one side only, it raises `Spoilt`."""
        a = expected.astype(np.float64)
        b = actual.astype(np.float64)
        if kept is not None:
            a, b = np.where(kept, a, 0), np.where(kept, b, 0)
        is_ordinary = not a.size or (a.min() > _MASKED and a.max() < _LEAST_POSITIVE_FILLER and np.isfinite(b).all())
        if not is_ordinary:
            comparable = _comparable(a, b)
            kept = comparable if kept is None else comparable & kept
            a, b = np.where(kept, a, 0), np.where(kept, b, 0)
        return cls(a, b, kept)

    def powers(self) -> Powers:
        """Of all its elements."""
        a = self.expected.ravel()
        b = self.actual.ravel()
        difference = a - b
        numbers = a.size if self.kept is None else int(self.kept.sum())
        return Powers(float(a @ a), float(b @ b), float(a @ b), float(difference @ difference), numbers)

    def summed(self, keep_axis: int) -> Array:
        """The four powers, for each index of one axis."""
        a, b = self.expected, self.actual
        difference = a - b
        axes = list(range(a.ndim))
        factors = (a, a), (b, b), (a, b), (difference, difference)
        return np.stack([np.einsum(x, axes, y, axes, [keep_axis]) for x, y in factors], axis=1)


def _comparable(expected: Array, actual: Array) -> Array:
    masked = _masks(expected)
    if not np.all(actual[masked] <= _MASKED):
        raise Spoilt("has lost its mask")
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    comparable = np.isfinite(expected) & np.isfinite(actual)
    if not np.all(comparable | same | masked):
        raise Spoilt("is NaN or infinite in only one of the models")
    return np.asarray(comparable & ~masked & ~_fillers(expected, actual))


def _fillers(expected: Array, actual: Array) -> Array:
    """Huge numbers of a few sizes, far from all the rest, on which both agree: masks of two kinds, say."""
    is_finite = np.isfinite(expected)
    is_huge = is_finite & ((expected <= _MASKED) | (expected >= _LEAST_POSITIVE_FILLER))
    rest = abs(expected[is_finite & ~is_huge])
    sizes = abs(expected[is_huge])
    for _ in range(_MOST_KINDS):
        sizes = sizes[sizes * _MASK_SPREAD < sizes.max(initial=0)]
    stand_apart = rest.size and rest.max() < -_UNMASKED and not sizes.size
    return np.asarray(is_huge & bool(stand_apart) & np.isclose(actual, expected, rtol=_FILLER_RTOL))


def _masks(values: Array) -> Array:
    """A mask is one number, far below scores of ordinary size. A signal that is merely large is not."""
    is_infinite = values == -np.inf
    is_low = (values <= _MASKED) & ~is_infinite
    low = values[is_low]
    rest = values[np.isfinite(values) & ~is_low]
    is_mask = low.size and rest.size and abs(rest).max() < -_UNMASKED and low.min() >= low.max() * _MASK_SPREAD
    return np.asarray(is_infinite | is_low if is_mask else is_infinite)


def unpadded(shape: tuple[int, ...], mask: Array | None) -> Array | None:
    """Which elements of an output a mask keeps. None unless the output's first axes are the mask's."""
    if mask is None or not mask.ndim or shape[: mask.ndim] != mask.shape:
        return None
    spread = mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim))
    return np.broadcast_to(spread != 0, shape)
