"""How far a model can shrink: levels are judged from safe to bold, and none beyond the first that fails.

A score on some hundred samples is noisy, so among many levels one would pass by luck. The smooth loss is far less
so. A level must therefore pass by the trend too: the loss of score that all levels together show for its smooth loss.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxlens_commands.judge.verification import Verification

LEVELS = 90, 80, 70, 62, 55, 49, 44, 39, 35, 31, 27, 24, 21, 18, 15, 12, 10
"""In percent of the MACs. Each has about an eighth less than the one before."""

_FAR_FROM_THE_LIMIT = 0.5  # of the loss that is allowed. Up to there, every other level is left out.


class Ladder:
    """Gives the next level each time that it has been told of the last."""

    def __init__(self) -> None:
        self._passed = -1
        self._failed = len(LEVELS)
        self._trying = 0
        self._overshoots = self._losses = 0.0
        self._trend = 0.0

    def __iter__(self) -> Iterator[int]:
        while self._passed + 1 < self._failed:
            may_stride = self._trend < _FAR_FROM_THE_LIMIT and self._passed + 2 < self._failed
            self._trying = self._passed + 1 + may_stride
            yield LEVELS[self._trying]

    def holds(self, verdict: Verification, *others: Verification) -> bool:
        """Whether the latest level may be chosen. `others` are of more samples that it was not fitted to."""
        overshoot = max((_pooled(each.score.name, [verdict, *others]) for each in verdict._demands), default=0)
        self._overshoots += overshoot
        self._losses += verdict._loss
        trend = verdict._loss * self._overshoots / self._losses if self._losses else 0
        if verdict.status != "verified" or max(overshoot, trend) > 1:
            self._failed = self._trying
            return False
        self._passed, self._trend = self._trying, trend
        return True


def _pooled(limit: str, measured: Sequence[Verification]) -> float:
    """The share of this limit that is used up. Each set of samples that can show it counts by its size."""
    used = total = 0.0
    for each in measured:
        overshoots = [demand.overshoot for demand in each._demands if demand.score.name == limit]
        if overshoots and each.answers:
            used += max(overshoots) * each.answers.samples
            total += each.answers.samples
    return used / total if total else 0
