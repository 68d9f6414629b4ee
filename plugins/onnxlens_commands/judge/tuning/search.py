"""Converting as many layers as a goal allows.

Layers are ranked by their harm for what they gain, and the fewest that suffice are left alone. Errors add up roughly as
the harms do, so each trial predicts where to try next. Where one does much worse than that, the rest are ranked again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import NamedTuple

from onnxlens.editing.editor import Editor
from onnxlens.model.view import ModelView
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.verification import Verification

HARMFUL = "converting it costs the most accuracy"

AIM = 0.8
"""Of the loss that is allowed, as other samples will be a little worse than those that were searched on."""
MAX_LOOKS = 3
"""At the held-out samples. Any more, and they would be tuning the result too."""

_MAX_CORRECTION = 4  # one odd sample should not undo the whole conversion
_MAX_TRIALS = 6  # keeps the work in step with the model's size, so the result is small but not always the smallest
_MAX_RANKINGS = 2
_HURTS = 2  # times the smooth loss that was foreseen, at which the ranking is in doubt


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
        harm: Callable[[Candidate, Verification, int], Mapping[str, float]],
    ) -> None:
        """`convert` gives a candidate, from the reason for each layer that is left alone. `plain` leaves none."""
        self._judge = judge
        self._shares = judge.shares
        self._goal = goal
        self._convert = convert
        self._gains = gains
        self._find_harm = harm
        self.left: list[str] = []
        """The layers that the latest result leaves alone."""
        self.spare_seconds = 0.0
        """What its caller needs before the verdict."""
        self._rankings = 0
        self._candidate = plain
        self._ranked: list[str] = []
        self._harm_left: list[float] = []
        self._overshoots: dict[int, float] = {}
        """By how many layers were left alone, on the tuning share."""

    def best(self) -> Candidate:
        """One that meets the goal on both shares or, if none does, the nearest."""
        shares = self._shares
        plain = self._candidate
        if not (shares.can_split and self._gains):
            return plain
        if self._judged(plain)._overshoot <= 1 and not shares.have_tuned and self._verdict(plain) <= 1:
            return plain
        shares.have_tuned = True
        candidate = self.tuned(1)
        while self._overshoots[len(self.left)] <= 1:
            held_out = self._verdict(candidate)
            if held_out <= 1 or shares.looks >= MAX_LOOKS:
                break
            refused, candidate = candidate, self.corrected(held_out)
            if candidate is refused:
                break
        return candidate

    def tuned(self, allowed: float) -> Candidate:
        """Going by the tuning share alone. The plain one is kept if it overshoots by no more than this.

        It stops with the best so far when only the time for a verdict is left.
        """
        self._overshoots[0] = self._judged(self._candidate)._overshoot
        if self._overshoots[0] > allowed:
            with self._in_time():
                self._move_on(too_few=0)
        return self._candidate

    def corrected(self, held_out: float) -> Candidate:
        """With more layers left alone, as the latest result overshot by this much on other samples."""
        count = len(self.left)
        with self._in_time():
            if not self._ranked:
                self._rank(self._candidate, count)
            self._overshoots[count] = min(held_out, _MAX_CORRECTION)
            needed = min(self._predicted(count) or 0, len(self._ranked) - 1)
            self._move_on(too_few=max(needed - 1, count))
        return self._candidate

    def _in_time(self) -> AbstractContextManager[None]:
        return self._judge.progress.keeping(self._judge.verdict_seconds + self.spare_seconds)

    def _rank(self, candidate: Candidate, count: int) -> None:
        """The layers that this candidate converts. It leaves the first `count` alone."""
        harm = self._find_harm(candidate, self._judged(candidate), self._rankings)
        self._rankings += 1
        gains = self._gains
        floor = sum(gains.values()) / (4 * len(gains) or 1) or 1  # or a hundred tiny layers would go before a large one
        left = self._ranked[:count]
        settled = set(left)
        rest = (name for name in gains if name not in settled)
        self._ranked = left + sorted(rest, key=lambda name: (-harm.get(name, 0) / (gains[name] + floor), gains[name]))
        self._harm_left = list(accumulate(harm.get(name, 0) for name in reversed(self._ranked)))[::-1]

    def _move_on(self, too_few: int) -> None:
        """To the fewest layers that suffice: more than `too_few`, and never all."""
        count = len(self.left)
        if not self._ranked:
            self._rank(self._candidate, count)
        loss = self._judged(self._candidate)._loss
        enough = len(self._ranked)
        nearest = math.inf
        trials = 0
        while enough - too_few > 1 and (trials < _MAX_TRIALS or enough == len(self._ranked)):
            earlier = count
            predicted = self._predicted(count) if trials < _MAX_TRIALS else None
            count = (too_few + enough + 1) // 2 if predicted is None else predicted
            count = min(max(count, too_few + 1), enough - 1)
            self._judge.progress(f"leaving {count} of {len(self._ranked)} layers alone", trials, _MAX_TRIALS)
            candidate = self._convert(dict.fromkeys(self._ranked[:count], HARMFUL))
            judged = self._judged(candidate)
            overshoot = self._overshoots[count] = judged._overshoot
            trials += 1
            # Among those that miss the aim, one that meets the goal itself is kept, as it converts more.
            if overshoot <= AIM or (nearest > 1 and overshoot <= nearest):
                self.left, self._candidate, nearest = self._ranked[:count], candidate, overshoot
            foreseen = loss * self._harm_left[count] / (self._harm_left[earlier] or 1)
            loss = judged._loss
            if overshoot <= AIM:
                enough = count
                continue
            too_few = count
            if loss > _HURTS * foreseen and nearest > 1 and self._rankings < _MAX_RANKINGS:
                self._rank(candidate, count)

    def _predicted(self, measured: int) -> int | None:
        """How many layers to leave, going by the trial that left `measured`."""
        overshoot, harm = self._overshoots[measured], self._harm_left[measured]
        if not (0 < overshoot < math.inf and harm):
            return None
        fitting = (count for count, left in enumerate(self._harm_left) if left * overshoot / harm <= AIM)
        return next(fitting, len(self._ranked))

    def _judged(self, candidate: Candidate) -> Verification:
        return self._judge.held(self._goal, candidate.view, self._shares.tuning)

    def _verdict(self, candidate: Candidate) -> float:
        return self._judge.verdict(candidate.view, self._goal)._overshoot
