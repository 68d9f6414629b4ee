"""Where the batch lies in a tensor. Shapes here are the original's, with its frozen batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod


@dataclass(frozen=True)
class Place:
    """An axis that reads as `[outer, batch, inner]`.

    Where heads are merged with the batch, `inner` is the heads. A sequence-first [length × batch, width] has
    the length as `outer`. An axis of -1, or one past the last, is one that is added for the batch.
    """

    axis: int
    outer: int = 1
    is_sure: bool = field(default=False, compare=False)
    """Whether the model's author meant this axis as the batch, and as nothing else."""

    @property
    def position(self) -> int:
        """Which axis it is, once any added one is there."""
        return max(self.axis, 0)

    def is_within(self, shape: Sequence[int]) -> bool:
        """False for an added axis."""
        return 0 <= self.axis < len(shape)

    def size_in(self, shape: Sequence[int]) -> int:
        """The size of its axis."""
        return shape[self.axis] if self.is_within(shape) else 1

    def runs(self, shape: Sequence[int]) -> int:
        """In how many separate runs a sample's elements lie in memory. No Reshape changes that."""
        return prod(shape[: self.position]) * self.outer


def places_with(runs: int, shape: Sequence[int], frozen: int) -> list[Place]:
    """Each place that leaves a sample in so many runs. An axis of its own comes first, then the start of one."""
    found = []
    for axis, size in enumerate(shape):
        before = prod(shape[:axis])
        if before and runs and runs % before == 0 and size % (runs // before * frozen) == 0:
            found.append(Place(axis, runs // before))
    return sorted(found, key=lambda place: (shape[place.axis] != frozen, place.outer != 1))
