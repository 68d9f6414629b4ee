"""The metrics that any array of numbers has, whatever it stands for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np

from onnxlens.answers.task import Metric
from onnxlens.model.storage import Array
from onnxlens_commands.judge.powers import Pair, Powers, cosines, decibels

_NEAR_ZERO = 0.5  # of the typical amplitude. Below it, a number's own size says nothing of the error that it can bear.
_GAP = 30  # between the amplitudes of small channels and of the rest
_LONGEST_AXIS = 1 << 14
_LEAST_NUMBERS = 3  # one or two may be small by chance
_ROUNDING = 2.0**-20  # of the largest channel's amplitude, which float32 itself hardly resolves


def compared_numbers(expected: Array, actual: Array) -> Powers | None:
    """None if there are none to compare."""
    powers = Powers.of(expected, actual)
    return powers if powers.numbers else None


def by_sample(terms: Sequence[Powers]) -> Array:
    """A row of four powers for each. A single number near zero is held to a share of its typical size."""
    rows = np.array(terms, np.float64)
    sums, noise = rows[:, :4], rows[:, 3]
    floor = np.full(len(rows), _NEAR_ZERO**2 * rows[:, 0].mean())
    is_quiet = (rows[:, 4] == 1) & (rows[:, 0] < floor)
    return np.where(is_quiet[:, None], np.stack([floor, floor, floor - noise / 2, noise], axis=1), sums)


def small_channels(expected: Array, actual: Array) -> float:
    """The least cosine of any channels that are far smaller than the rest, and so hidden in the whole's."""
    pair = Pair.of(expected, actual)
    axes = (axis for axis, size in enumerate(expected.shape) if 1 < size <= _LONGEST_AXIS)
    groups = [group for axis in axes for group in _small_groups(pair, axis)]
    return float(cosines(np.array(groups)).min()) if groups else 1.0


def _small_groups(pair: Pair, axis: int) -> Iterator[Array]:
    sums = pair.summed(axis)
    ranked = np.argsort(sums[:, 0])
    ranked = ranked[sums[ranked, 0] > 0]
    gaps = np.flatnonzero(sums[ranked[1:], 0] > _GAP**2 * sums[ranked[:-1], 0])
    for channels in np.split(ranked, gaps + 1)[:-1]:
        numbers = pair.expected.take(channels, axis)
        is_stray = np.count_nonzero(numbers) < max(_LEAST_NUMBERS, numbers.size / 2)  # as a unit that seldom fires
        is_rounding = sums[channels, 3].mean() < _ROUNDING**2 * sums[ranked[-1], 0]
        if not (is_stray or is_rounding):
            yield sums[channels].sum(0)


COSINE = Metric(
    name="cosine",
    compare=compared_numbers,
    total=lambda terms: float(cosines(by_sample(terms)).min()),
    unit="correlation",
)
SQNR = Metric(
    name="sqnr_db", compare=compared_numbers, total=lambda terms: float(decibels(by_sample(terms)).min()), unit="dB"
)
SMALL_CHANNELS = Metric(name="small_channels", compare=small_channels, total=median, unit="correlation")
