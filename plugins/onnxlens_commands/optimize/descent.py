"""The search of `--prune`: smaller and smaller models, each fused and quantized, and then judged as it would ship."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from onnxlens.support.errors import Crash, ModelError, OnnxLensError, PluginError, PluginFault, RunError, UsageError
from onnxlens.support.records import Guard
from onnxlens_commands.judge.tuning.ladder import Ladder
from onnxlens_commands.judge.verification import Verification
from onnxlens_commands.optimize.attempts import Attempt
from onnxlens_commands.optimize.contest import Contest
from onnxlens_commands.optimize.standings import NO_CHANGE, TIES, WORTHWHILE, Entry, Standings
from onnxlens_commands.timing.deadline import Deadline

_TYPICAL = 49  # percent: the level on which recipes are compared
_FOR_LEVELS = 0.7  # of the time that is left
_SIMILAR_LOSS = 1.15
_FAILURES = Crash, ModelError, PluginError, RunError, UsageError


class Descent:
    """For one recipe of the stage "smaller". A level is made before any fusion, which would hide the blocks."""

    def __init__(
        self, contest: Contest, standings: Standings, deadline: Deadline, attempt: Attempt, whole: Entry
    ) -> None:
        """`whole` is the best model so far that has not been shrunk."""
        self._contest, self._standings, self._deadline, self._attempt = contest, standings, deadline, attempt
        *_, self._base = (each for each in whole.lineage if not each.attempt or each.attempt.is_groundwork)
        self._finish = [each for each in whole.recipes if not each.is_groundwork]
        self._shrink = cache(contest.shrinker(attempt, self._base))
        self.compared: list[Attempt] = []
        """The recipes that there was time to consider for the finish."""

    def choose_finish(self, rivals: Sequence[Attempt]) -> None:
        """Among these recipes too. With smaller products, fusions and cheaper scales gain far more than before."""
        level = self._level(_TYPICAL)
        with self._deadline.keeping(_FOR_LEVELS * self._deadline.left), self._contest.on_few_samples() as quick:
            best = first = _finished(quick, level, self._finish)
            for rival in sorted(rivals, key=lambda each: each.stage == "exact"):
                with suppress(*_FAILURES):
                    finish = self._with(rival)
                    entry = _finished(quick, level, finish) if finish else best
                    is_better = entry.name != best.name and self._beats(entry, best, rival)
                    if is_better and quick.loss(entry) <= _SIMILAR_LOSS * quick.loss(first):
                        best, self._finish = entry, finish
                self.compared.append(rival)

    def _with(self, rival: Attempt) -> list[Attempt]:
        """One more exact step, or other numbers with the same layers left alone. Empty if that is nothing new."""
        exact = [each for each in self._finish if each.stage == "exact"]
        numbers = self._finish[len(exact) :]
        if any(each.label == rival.label for each in self._finish):
            return []
        if rival.stage == "exact":
            return [*exact, rival, *numbers]
        if not numbers or numbers[0].transform is not rival.transform:
            return []
        return [*exact, rival.leaving(numbers[0].options.get("exclude", ()))]

    def _beats(self, entry: Entry, other: Entry, rival: Attempt) -> bool:
        """Coarser numbers must gain more than a fusion: they may feel a batch, which doubles the time to judge."""
        if self._standings.objective == "size":
            return self._standings.gain(entry, other) > TIES["size"]
        self._contest.time([entry, other])
        return entry.against[other].median > (TIES["speed"] if rival.stage == "exact" else WORTHWHILE)

    def levels(self, judge: Callable[[Entry], Sequence[Verification]]) -> Iterator[Entry]:
        """From safe to bold, each judged and timed. `judge` gives the verdict, and then any other figures."""
        ladder, smallest = Ladder(), None
        for percent in ladder:
            level = self._level(percent)
            if level.kept and level.kept == smallest:  # each layer is down to its last unit
                return
            entry = _finished(self._contest, level, self._finish)
            entry.keep, smallest = percent / 100, level.kept
            verdict, *entry.on_inputs = judge(entry)
            if not verdict.outputs:
                raise RunError(verdict.reason)
            entry.accuracy = entry.verdict = verdict
            entry.holds = ladder.holds(verdict, *entry.on_inputs)
            self._contest.time([entry])
            yield entry

    def _level(self, percent: int) -> Entry:
        attempt, base = self._attempt, self._base
        options = {**attempt.options, "keep": f"{percent}%"}
        level = replace(attempt, label=f"{attempt.label} to {percent}%", options=options)
        self._deadline.doing = level.label
        try:
            with Guard(attempt.transform, answers=(OnnxLensError,)):
                smaller = self._shrink(percent / 100)
        except PluginFault as fault:
            raise PluginError(str(fault)) from fault
        return Entry(level.label, smaller._model, NO_CHANGE, base.accuracy, base, level, kept=smaller._log.kept)


def _finished(contest: Contest, entry: Entry, finish: Sequence[Attempt]) -> Entry:
    for attempt in finish:
        entry = contest.unmeasured(attempt, entry)
    return entry
