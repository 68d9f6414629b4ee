"""How alike two results are: cosine, signal to quantization noise, and agreement on the top class."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from onnxlens.model.storage import Array

EXACT_DB = 200.0
"""Where the SQNR is capped, which stands for no error at all."""

_MASKING = -1e4  # two scores below this are both simply masked out
_SCORES = re.compile(r"logit|prob|class|score|pred|softmax", re.IGNORECASE)
_FEATURES = re.compile(r"embed|pool|feature|hidden|state|box|audio|wav", re.IGNORECASE)


class Powers(NamedTuple):
    """Sums of squares and products, from which the figures follow."""

    expected: float = 0.0
    actual: float = 0.0
    product: float = 0.0
    noise: float = 0.0

    @classmethod
    def of(cls, expected: Array, actual: Array) -> Powers:
        """Elements that are infinite, NaN or masked on both sides are left out. On one side only, they spoil all."""
        a, b = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        if a.size and not (min(a.min(), b.min()) > _MASKING and np.isfinite(a.sum() + b.sum())):
            masked = (a <= _MASKING) & (b <= _MASKING) & _are_masks(a)
            kept = ~(masked | (np.isinf(a) & (a == b)) | (np.isnan(a) & np.isnan(b)))
            a, b = a[kept], b[kept]
        with np.errstate(invalid="ignore", over="ignore"):
            difference = a - b
            sums = cls(float(a @ a), float(b @ b), float(a @ b), float(difference @ difference))
        return sums if all(map(math.isfinite, sums)) else cls(1, 1, 0, math.inf)

    def plus(self, other: Powers) -> Powers:
        """As if the two had been one tensor."""
        return Powers(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def cosine(self) -> float:
        """1 if both are all zero, and 0 if only one is."""
        if not (self.expected and self.actual and self.noise):
            return float(not self.noise)
        return min(self.product / math.sqrt(self.expected) / math.sqrt(self.actual), 1.0)

    @property
    def sqnr_db(self) -> float:
        """10 log₁₀ of the expected power over the error's, within ±200."""
        ratio = self.expected / self.noise if self.noise else math.inf
        return max(-EXACT_DB, min(10 * math.log10(ratio), EXACT_DB)) if ratio else -EXACT_DB


def _are_masks(values: Array) -> bool:
    """Masks stand far apart from the scores. A signal that is merely large reaches as far up as down."""
    return bool(np.nanmax(values, initial=0) < -_MASKING / 10)


def agreements(name: str, expected: Array, actual: Array) -> Array | None:
    """For each row of class scores, or each label, whether both sides give the same. None for other outputs."""
    if expected.dtype.kind != "f":
        return np.asarray(expected == actual).ravel() if expected.size else None
    if expected.ndim == 0 or expected.shape[-1] < 2 or not expected.size or _FEATURES.search(name):
        return None
    are_probabilities = expected.min() >= 0 and np.allclose(expected.sum(-1), 1, atol=1e-2)
    are_scores = (expected.ndim == 2 or _SCORES.search(name)) and expected.ndim < 4
    return np.asarray(expected.argmax(-1) == actual.argmax(-1)).ravel() if are_probabilities or are_scores else None


def unmasked(output: Array, mask: Array | None) -> Array:
    """The positions that a mask keeps, if the output's first axes are the mask's."""
    has_positions = mask is not None and mask.ndim and output.shape[: mask.ndim] == mask.shape
    return output[mask != 0] if has_positions else output
