"""The order of the search: first one verified result by the likeliest recipes, and then a better one.

So there is a result to save whenever the time runs out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import product

from onnxlens.support.errors import Crash, ModelError, RunError, UsageError
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.tuning.search import AIM, MAX_LOOKS
from onnxlens_commands.judge.verification import Verification
from onnxlens_commands.optimize.attempts import Attempt
from onnxlens_commands.optimize.contest import Contest
from onnxlens_commands.optimize.descent import Descent
from onnxlens_commands.optimize.standings import TIES, Entry, Standings
from onnxlens_commands.rewrites.validity import new_checker_error

MOST_REFUSALS = MAX_LOOKS + 2
"""By the held-out samples. One recipe may have `MAX_LOOKS` of them, so others still get their turn."""

_LIKELY = 0.5  # an exact recipe's promise, to come before the first verdict
_LONG_SHOT = 0.2  # the same, to come before other lossy ones
_NEAR_THE_TOP = 0.5  # of the greatest promise
_FINALISTS = 3


class Campaign:
    """`judges` must all pass a result, and the last one's verdict is reported."""

    def __init__(
        self, contest: Contest, standings: Standings, judges: Sequence[Judge], goal: Goal, writes: bool
    ) -> None:
        """`writes` says that the model writes token by token."""
        self._writes = writes
        self._contest, self._standings, self._judges, self._goal = contest, standings, judges, goal
        self._deadline = judges[0].progress
        self._verified: Entry | None = None
        self._level: Entry | None = None
        self._fullest = standings.exact
        """With every exact recipe that was not measured to be slower."""
        self.untried: list[Attempt] = []

    @property
    def winner(self) -> Entry:
        """The best that is verified, at any moment."""
        return self._level or self._whole

    @property
    def _whole(self) -> Entry:
        return self._champion or self._standings.exact

    @property
    def _champion(self) -> Entry | None:
        """The best lossy one that has been verified, unless the exact stage has since caught up with it."""
        return self._verified if self._verified and self._standings.pays(self._verified) else None

    @property
    def _base(self) -> Entry:
        """What conversions start from. In float32 a step waits for its weights, which hides what a fusion will gain."""
        return self._fullest if self._writes else self._standings.exact

    @property
    def refusals(self) -> int:
        """How many candidates have failed the verdict."""
        return sum(entry.has_failed for entry in self._standings.entries)

    def lay_groundwork(self, attempt: Attempt) -> None:
        """An exact rewrite that is kept unless it is slower, as it clears the way for others."""
        self._deadline.doing = attempt.label
        try:
            entry = self._contest.exact(attempt, self._standings.exact, is_brief=True)
        except ModelError as error:
            if attempt.is_needed:
                raise UsageError(f"The model cannot be {attempt.label}. {error}") from error
            self._standings.broken[attempt.label] = str(error)
            return
        if entry and (attempt.is_needed or entry.speedup.verdict != "slower"):
            self._standings.exact = self._fullest = entry

    def run(self, attempts: Sequence[Attempt]) -> None:
        """They come with the likeliest first."""
        self.untried = list(attempts)
        lossy = [each for each in attempts if each.stage == "numbers"]
        smaller = [each for each in attempts if each.stage == "smaller"]
        self._exact_stage(0 if self._writes else _LIKELY)
        for attempt in lossy[:1]:
            self._first_result(attempt)
        for attempt in smaller:
            self._descend(attempt, [each for each in attempts if each.stage == "exact"] + _likely(lossy))
        if self._level is None:
            self._improve(lossy)
        self._judge_exact_winner()
        if self.winner.base:
            self._deadline.doing = self.winner.name
            self._contest.time_precisely(self.winner)
        self._judge_exact_winner()  # that timing may have shown that the champion does not pay

    def _descend(self, attempt: Attempt, finishes: Sequence[Attempt]) -> None:
        contest, standings = self._contest, self._standings
        with self._before_a_verdict(), contest.trying(attempt, standings.entries[0]):
            self._tried(attempt)
            descent = Descent(contest, standings, self._deadline, attempt, self._whole)
            descent.choose_finish(finishes)
            for level in descent.levels(self._judge_level):
                standings.levels.append(level)
                self._level = standings.best_level(self._whole)
                if self._level:  # otherwise they are still to be tried on the whole model
                    self.untried = [each for each in self.untried if each not in descent.compared]

    def _improve(self, lossy: Sequence[Attempt]) -> None:
        with self._before_a_verdict():
            self._exact_stage(_LONG_SHOT)
        for attempt in lossy:
            if self._champion is None:
                self._first_result(attempt)
        with self._before_a_verdict():
            self._likely_rivals(lossy)
        self._finals()
        with self._before_a_verdict():
            self._long_shots(self._leading() or lossy[:1])
        self._finals()

    def _before_a_verdict(self) -> AbstractContextManager[None]:
        return self._deadline.keeping(self._verdict_seconds + self._contest.race_seconds)

    @property
    def _verdict_seconds(self) -> float:
        """The test samples have not been run yet, so the others tell what they take."""
        first, *others = self._judges
        more = sum(len(judge.shares.all) for judge in others) / len(first.shares.judging)
        return first.verdict_seconds * (1 + more)

    def _exact_stage(self, promise: float) -> None:
        """With the recipes that promise more than this."""
        for attempt in [each for each in self.untried if each.stage == "exact" and each.promise > promise]:
            with self._contest.trying(attempt, self._fullest):
                if entry := self._contest.exact(attempt, self._fullest, is_brief=self._writes):
                    self._keep_if_better(entry)
            self._tried(attempt)

    def _keep_if_better(self, entry: Entry) -> None:
        standings, base = self._standings, self._fullest
        over_base = entry.against[base]
        if standings.objective == "size":
            is_better = entry.model_bytes < standings.exact.model_bytes and entry.speedup.verdict != "slower"
        else:
            is_better = over_base.low > 1 and standings.gain(entry, standings.exact) > TIES["speed"]
        if is_better:
            standings.exact = entry
        if is_better or (standings.objective == "speed" and over_base.median * TIES["speed"] > 1):
            self._fullest = entry

    def _first_result(self, attempt: Attempt) -> None:
        self._try(attempt, self._base, is_first=True)
        while self._champion is None and (ranked := self._candidates()):
            self._hold_to_the_floors(ranked[0])

    def _likely_rivals(self, lossy: Sequence[Attempt]) -> None:
        """The leading recipe comes first, as the exact stage may have moved on since it was tried."""
        for attempt in [*self._leading(), *_likely(lossy)]:
            self._try(attempt, self._base)

    def _long_shots(self, leading: Sequence[Attempt]) -> None:
        """Fusions that gain too little to show in float32 may show once the products are cheaper."""
        self._exact_stage(-math.inf)
        for attempt, base in product(leading, (self._base, self._fullest)):
            self._try(attempt, base)
        for attempt in [each for each in self.untried if each.stage == "numbers"]:
            self._try(attempt, self._base)

    def _leading(self) -> list[Attempt]:
        """The recipe of the best lossy candidate, if there is one."""
        return [best.attempt for best in self._standings.ranked()[:1] if best.attempt]

    def _try(self, attempt: Attempt, base: Entry, is_first: bool = False) -> None:
        """The first result is not held up by a look for slow layers, unless it needs one."""
        contest, standings = self._contest, self._standings
        with contest.trying(attempt, base):
            entry = contest.lossy(attempt, base)
            self._tried(attempt)
            if entry and not (is_first and standings.pays(entry) and entry.overshoot <= AIM):
                entry = contest.without_slow_layers(entry)
                if entry.overshoot > AIM and self._could_win(entry):
                    contest.refine(entry)
        self._tried(attempt)

    def _tried(self, attempt: Attempt) -> None:
        self.untried = [each for each in self.untried if each is not attempt]

    def _could_win(self, entry: Entry) -> bool:
        standings = self._standings
        to_beat = max((standings.worth(each) for each in standings.ranked() if each is not entry), default=0)
        return standings.pays(entry) and standings.gain(entry) > to_beat * standings.tie

    def _candidates(self) -> list[Entry]:
        """Those that may still get a verdict, the best first."""
        refused = [each.attempt for each in self._standings.entries if each.has_failed]
        unjudged = (each for each in self._standings.ranked() if each.verdict is None)
        return [each for each in unjudged if refused.count(each.attempt) < MAX_LOOKS and len(refused) < MOST_REFUSALS]

    def _finals(self) -> None:
        """Those that look better than the champion race it, and one that beats it gets a verdict."""
        standings, champion = self._standings, self._champion
        while self._champion is champion:
            to_beat = standings.worth(champion) if champion else 0
            unbeaten = (each for each in self._candidates() if not (champion and standings.has_lost(each, champion)))
            finalists = [each for each in unbeaten if standings.worth(each) > to_beat][:_FINALISTS]
            if not finalists:
                break
            self._deadline.doing = "the finalists"
            with self._deadline.keeping(self._verdict_seconds):
                self._contest.duel([*finalists, *([champion] if champion else [])])
            better = (each for each in self._candidates() if not champion or standings.beats(each, champion))
            if (best := next((each for each in better if each in finalists), None)) is None:
                break
            self._hold_to_the_floors(best)

    def _hold_to_the_floors(self, entry: Entry) -> None:
        """It becomes the champion, or is entered again with more layers left alone."""
        self._deadline.doing = f"validating {entry.name}"
        entry.verdict = verdict = self._verdict(entry)
        if verdict.status == "verified":
            self._verified = entry
        elif verdict.outputs and entry.attempt and entry.base and self.refusals < MOST_REFUSALS:
            with self._contest.trying(entry.attempt, entry.base):
                self._contest.refine(entry, verdict._overshoot)

    def _judge_exact_winner(self) -> None:
        """It is verified to rounding already. This gives its report the tasks' figures."""
        while (winner := self.winner).verdict is None:
            self._deadline.doing = f"validating {winner.name}"
            winner.verdict = self._verdict(winner)
            if winner.has_failed and (winner.attempt is None or winner.attempt.is_needed):
                raise UsageError(f"Not even the exact model passes, so nothing was written. {winner.verdict.reason}")
            if winner.has_failed and winner.base:
                self._standings.exact = winner.base

    def _judge_level(self, entry: Entry) -> list[Verification]:
        """Beside test samples, the others need not pass by themselves: the original has often learnt them by heart."""
        *others, last = self._judges
        view = last.original.beside(entry.model).view
        return [self._verdict(entry, [last]), *(each.held(self._goal, view, each.shares.judging) for each in others)]

    def _verdict(self, entry: Entry, judges: Sequence[Judge] = ()) -> Verification:
        original = self._judges[0].original
        if entry.base and (error := new_checker_error(original.view.model, entry.model)):
            return Verification(status="failed", reason=f"It is not a valid model. {error}")
        view = original.beside(entry.model).view
        for judge in judges or self._judges:
            try:
                verdict = judge.verdict(view, self._goal)
            except (RunError, Crash) as error:
                return Verification(status="failed", reason=str(error))
            if verdict.status != "verified":
                return verdict
        self._judges[-1].require_enough(verdict)
        return verdict


def _likely(lossy: Sequence[Attempt]) -> list[Attempt]:
    return [each for each in lossy if each.promise >= _NEAR_THE_TOP * lossy[0].promise]
