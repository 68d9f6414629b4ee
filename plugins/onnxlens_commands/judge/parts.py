"""The parts of one output that differ greatly in size, as a detector's boxes and scores do."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnxlens.model.storage import Array
from onnxlens_commands.judge.powers import Pair, Powers

_GAP = 30  # between the amplitudes of two parts
_LONGEST_AXIS = 1 << 14
_LEAST_NUMBERS = 3  # one or two may be small by chance
_SMALL_SHARE = 1 / 32
_ROUNDING = 2.0**-20  # of the largest part's amplitude, which float32 itself hardly resolves
_BOX = 4  # numbers: the centre, the width and the height
_MANY_BOXES = 8


class Parts:
    """Sums over all samples for each channel, of each axis whose length stays the same."""

    def __init__(self) -> None:
        self._rank: int | None = None
        self._sums: dict[int, Array] = {}

    def add(self, pair: Pair) -> None:
        """Arrays whose first axis is the samples."""
        shape = pair.expected.shape
        if self._rank is None:
            self._rank = len(shape)
            axes = (axis for axis in range(1, len(shape)) if 1 < shape[axis] <= _LONGEST_AXIS)
            self._sums = {axis: np.zeros((shape[axis], 6)) for axis in axes}
        if len(shape) != self._rank:
            self._sums = {}
        self._sums = {axis: sums for axis, sums in self._sums.items() if len(sums) == shape[axis]}
        for axis, sums in self._sums.items():
            others = tuple(each for each in range(len(shape)) if each != axis)
            sums[:, :4] += pair.summed(axis)
            sums[:, 4] += pair.expected.size // shape[axis]
            sums[:, 5] += np.count_nonzero(pair.expected, axis=others)

    def powers(self) -> Array:
        """A row of four for each part. There are none if the output is all of one size."""
        found = [powers for sums in self._sums.values() for powers in (*_parts(sums), *_boxes(sums))]
        return np.reshape(found, (-1, 4))


def _parts(sums: Array) -> Iterator[Powers]:
    """Each row of `sums` is a channel: its four powers, its count of numbers, and how many are not 0."""
    alive = sums[sums[:, 0] > 0]
    ranked = alive[np.argsort(alive[:, 0])]
    gaps = np.flatnonzero(ranked[1:, 0] > _GAP**2 * ranked[:-1, 0])
    if not gaps.size:
        return
    parts = np.split(ranked, gaps + 1)
    largest_power = parts[-1][:, 0].sum() / parts[-1][:, 4].sum()
    for part in parts:
        *powers, numbers, nonzero = part.sum(0).tolist()
        is_stray = len(part) < _SMALL_SHARE * len(sums) and 2 * nonzero < numbers  # as a unit that seldom fires
        is_rounding = Powers(*powers).noise / numbers < _ROUNDING**2 * largest_power
        if nonzero >= _LEAST_NUMBERS and not is_stray and not is_rounding:
            yield Powers(*powers)


def _boxes(sums: Array) -> Iterator[Powers]:
    """Where boxes precede a score, their error is taken against their size, and not their distance from the corner."""
    if len(sums) <= _BOX or sums[0, 4] < _MANY_BOXES:
        return
    x, y, width, height, score = sums[: _BOX + 1, 0] / sums[0, 4]
    if 0 < score <= 1 and min(x, y) > _GAP**2 * score and min(width, height) > score:
        size = sums[2:_BOX, 0].sum()
        noise = sums[:_BOX, 3].sum()
        yield Powers(size, size, size - noise / 2, noise)
