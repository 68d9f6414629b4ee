"""The worst and the mean of a figure over any number of samples, in bounded memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxlens.model.storage import Array
from onnxlens_commands.judge.powers import EXACT_DB, cosines, decibels

_BUFFERED = 4096  # samples, which is plenty to tell their typical size


class Summary(NamedTuple):
    """Of no samples, it is that of an exact result."""

    samples: int = 0
    cosine: float = 1.0
    sqnr_db: float = EXACT_DB
    total_cosine: float = 0.0
    total_db: float = 0.0

    @classmethod
    def of(cls, sums: Array) -> Summary:
        """From the four powers of each sample."""
        each_cosine = cosines(sums)
        each_db = decibels(sums)
        worst = float(each_cosine.min(initial=1)), float(each_db.min(initial=EXACT_DB))
        return cls(len(sums), *worst, float(each_cosine.sum()), float(each_db.sum()))

    def plus(self, other: Summary) -> Summary:
        """Over the samples of both."""
        return Summary(
            self.samples + other.samples,
            min(self.cosine, other.cosine),
            min(self.sqnr_db, other.sqnr_db),
            self.total_cosine + other.total_cosine,
            self.total_db + other.total_db,
        )


class FlooredSamples:
    """A sample that is too quiet to be a measure of its own error is judged against a share of the typical size."""

    def __init__(self) -> None:
        self._waiting: list[Array] = []
        self._power = 0.0
        self._seen = 0
        self._summary = Summary()

    def add(self, sums: Array, share: float, quiet_share: float) -> None:
        """Below `quiet_share` of the typical amplitude, the error is taken against `share` of it."""
        self._power += float(sums[:, 0].sum())
        self._seen += len(sums)
        self._waiting.append(np.c_[sums, np.broadcast_to([share, quiet_share], (len(sums), 2))])
        if self._seen - self._summary.samples >= _BUFFERED:
            self._settle()

    @property
    def has_any(self) -> bool:
        """Whether a sample has been added."""
        return bool(self._seen)

    @property
    def summary(self) -> Summary:
        """Over all so far."""
        self._settle()
        return self._summary

    def _settle(self) -> None:
        if not self._waiting:
            return
        rows = np.concatenate(self._waiting)
        self._waiting = []
        sums = rows[:, :4]
        noise = rows[:, 3]
        floor, quiet = rows[:, 4:].T ** 2 * self._power / self._seen
        across_floor = np.stack([floor, floor, floor - noise / 2, noise], axis=1)
        self._summary = self._summary.plus(Summary.of(np.where((sums[:, 0] <= quiet)[:, None], across_floor, sums)))
