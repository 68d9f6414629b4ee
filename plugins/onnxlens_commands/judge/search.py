"""Converting as many layers as a goal allows.

Layers are ranked by their harm for what they gain, and the fewest that suffice are left alone. Errors add up roughly as
the harms do, so each trial predicts where to try next.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from onnxlens.editing.editor import Editor
from onnxlens.model.view import ModelView
from onnxlens.shapes.samples import Sample
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge, held_to
from onnxlens_commands.judge.verification import Verification

HARMFUL = "converting it costs the most accuracy"

AIM = 0.8
"""Of the loss that is allowed, as other samples will be a little worse than those that were searched on."""
MAX_LOOKS = 3
"""At the held-out samples. Any more, and they would be tuning the result too."""

_MAX_CORRECTION = 4  # one odd sample should not undo the whole conversion
_MAX_TRIALS = 6


class Candidate(NamedTuple):
    """A converted model."""

    editor: Editor
    view: ModelView


class Search:
    """For one conversion of one model."""

    def __init__(
        self,
        judge: Judge,
        goal: Goal,
        convert: Callable[[Mapping[str, str]], Candidate],
        plain: Candidate,
        gains: Mapping[str, float],
        harm: Callable[[], Mapping[str, float]],
    ) -> None:
        """`convert` gives a candidate, from the reason for each layer that is left alone. `plain` leaves none."""
        self._judge = judge
        self._shares = judge.shares
        self._goal = goal
        self._convert = convert
        self._gains = gains
        self._find_harm = harm
        self._count = 0
        self._candidate = plain
        self._ranked: list[str] = []
        self._harm_left: list[float] = []
        self._overshoots: dict[int, float] = {}
        """By how many layers were left alone, on the tuning share."""

    @property
    def left(self) -> list[str]:
        """The layers that the latest result leaves alone."""
        return self._ranked[: self._count]

    def best(self) -> Candidate:
        """One that meets the goal on both shares or, if none does, the nearest."""
        shares = self._shares
        plain = self._candidate
        if not (shares.can_split and self._gains):
            return plain
        is_promising = self._overshoot(plain, shares.tuning) <= 1
        if is_promising and not shares.have_tuned and self._overshoot(plain, shares.all) <= 1:
            return plain
        shares.have_tuned = True
        candidate = self.tuned(1)
        while self._overshoots[self._count] <= 1:
            shares.looks += 1
            held_out = self._overshoot(candidate, shares.judging)
            if held_out <= 1 or shares.looks >= MAX_LOOKS:
                break
            candidate = self.corrected(held_out)
        return candidate

    def tuned(self, allowed: float) -> Candidate:
        """Going by the tuning share alone. The plain one is kept if it overshoots by no more than this."""
        self._overshoots[0] = self._overshoot(self._candidate, self._shares.tuning)
        if self._overshoots[0] > allowed:
            self._rank()
            self._move_on(too_few=0)
        return self._candidate

    def corrected(self, held_out: float) -> Candidate:
        """With more layers left alone, as the latest result overshot by this much on other samples."""
        self._rank()
        self._overshoots[self._count] = min(held_out, _MAX_CORRECTION)
        needed = min(self._predicted(self._count) or 0, len(self._ranked) - 1)
        self._move_on(too_few=max(needed - 1, self._count))
        return self._candidate

    def _move_on(self, too_few: int) -> None:
        if found := self._fewest(self._count, too_few):
            self._count, self._candidate = found

    def _rank(self) -> None:
        if self._ranked:
            return
        harm = self._find_harm()
        gains = self._gains
        floor = sum(gains.values()) / (4 * len(gains) or 1) or 1  # or a hundred tiny layers would go before a large one
        self._ranked = sorted(gains, key=lambda name: (-harm.get(name, 0) / (gains[name] + floor), gains[name]))
        self._harm_left = list(accumulate(harm.get(name, 0) for name in reversed(self._ranked)))[::-1]

    def _fewest(self, measured: int, too_few: int) -> tuple[int, Candidate] | None:
        """More than `too_few` and never all, or None. `measured` is the trial to predict from."""
        count = measured
        enough = len(self._ranked)
        found: tuple[int, Candidate] | None = None
        trials = 0
        while enough - too_few > 1 and (trials < _MAX_TRIALS or enough == len(self._ranked)):
            predicted = self._predicted(count) if trials < _MAX_TRIALS else None
            count = (too_few + enough + 1) // 2 if predicted is None else predicted
            count = min(max(count, too_few + 1), enough - 1)
            self._judge.progress(f"leaving {count} of {len(self._ranked)} layers alone", trials, _MAX_TRIALS)
            candidate = self._convert(dict.fromkeys(self._ranked[:count], HARMFUL))
            self._overshoots[count] = self._overshoot(candidate, self._shares.tuning)
            trials += 1
            if self._overshoots[count] <= AIM:
                enough = count
                found = (count, candidate)
                continue
            too_few = count
            if found is None or self._is_nearer(count, found[0]):
                found = count, candidate
        return found

    def _is_nearer(self, count: int, best: int) -> bool:
        """Among those that miss the aim. One that meets the goal itself is kept, as it converts more."""
        return self._overshoots[best] > 1 and self._overshoots[count] <= self._overshoots[best]

    def _predicted(self, measured: int) -> int | None:
        """How many layers to leave, going by the trial that left `measured`."""
        overshoot, harm = self._overshoots[measured], self._harm_left[measured]
        if not (0 < overshoot < math.inf and harm):
            return None
        fitting = (count for count, left in enumerate(self._harm_left) if left * overshoot / harm <= AIM)
        return next(fitting, len(self._ranked))

    def _overshoot(self, candidate: Candidate, samples: Sequence[Sample]) -> float:
        return overshoot_of(self._goal, held_to(self._goal, self._judge.measure(candidate.view, samples)))


def overshoot_of(goal: Goal, judged: Verification) -> float:
    """The worst loss, over the loss that is allowed."""
    return max((demand.overshoot for demand in goal.demands(judged.outputs)), default=math.inf)
