"""Why each candidate won or lost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxlens_commands.judge.sections import deciding_figures
from onnxlens_commands.judge.tuning.search import AIM
from onnxlens_commands.optimize.attempts import Attempt
from onnxlens_commands.optimize.report import CHOSEN, NOT_TRIED, Candidate, figures_of
from onnxlens_commands.optimize.standings import WORTHWHILE, Entry, Standings

_BETTER = {"speed": "faster", "size": "smaller"}
_WORSE = {"speed": "slower", "size": "larger"}
_FAILED = "failed validation"
_SLOWER = "slower than the original"
_LARGER_ERROR = "a tie, with a larger error"


class Explanation:
    """`no_verdict` says why one that looks better than the winner was not judged."""

    def __init__(self, standings: Standings, winner: Entry, no_verdict: str) -> None:
        self._standings, self._winner, self._no_verdict = standings, winner, no_verdict
        self._better = _BETTER[standings.objective]

    def rows(self, untried: Sequence[str]) -> Iterator[Candidate]:
        """The greatest gain first."""
        for entry in sorted(self._standings.entries, key=self._standings.gain, reverse=True):
            figures = figures_of(entry.accuracy)
            outcome, detail = self._outcome(entry), self._detail(entry)
            yield Candidate(entry.name, entry.speedup, entry.model_bytes, figures, outcome, detail, entry.is_exact)
        if self._standings.levels:
            yield from self._level_rows()
        for name, reason in self._standings.broken.items():
            yield Candidate(name, None, None, {}, "does not work here", reason)
        for name in untried:
            yield Candidate(name, None, None, {}, NOT_TRIED, "")

    def _level_rows(self) -> Iterator[Candidate]:
        """Whole models that passed a verdict come first, to compare with."""
        whole = (each for each in self._standings.entries if not each.has_failed)
        for entry in (*whole, *sorted(self._standings.levels, key=lambda each: -(each.keep or 0))):
            if entry.verdict:
                name = entry.shrunk_by.label if entry.shrunk_by else entry.name
                outcome = self._level_outcome(entry) if entry.keep else "not pruned"
                detail = self._detail(entry) if entry.keep else ""
                figures = figures_of(entry.verdict)
                yield Candidate(name, entry.speedup, entry.model_bytes, figures, outcome, detail, keep=entry.keep or 1)

    def _level_outcome(self, entry: Entry) -> str:
        if entry is self._winner:
            return CHOSEN
        if entry.has_failed:
            return _FAILED
        return "passed" if entry.holds else "passed, but probably by luck"

    def why_whole(self, smaller: Sequence[Attempt]) -> str:
        """For a result that was not pruned, though these recipes might have done so."""
        levels = self._standings.levels
        if any(each.holds for each in levels):
            reason = f"no level within the limits makes it {WORTHWHILE - 1:.0%} {self._better}"
        elif levels:
            reason = "no level that was tried keeps within the limits. With labels, --max-drop allows the most"
        elif any(each.label in self._standings.broken for each in smaller):
            reason = "it does not work here, for the reason that is given below"
        else:
            reason = "the time ran out first" if smaller else "it is no transformer"
        return f"Nothing was pruned, as {reason}."

    def _outcome(self, entry: Entry) -> str:
        standings, winner = self._standings, self._winner
        if entry is winner:
            return CHOSEN
        if entry in winner.lineage:
            return "a step towards the chosen" if entry.base else "the start"
        if entry.has_failed:
            return _FAILED
        if entry.overshoot > 1:
            return "missed a limit"
        if entry.speedup.verdict == "slower":
            return _SLOWER
        if entry.speedup.verdict == "too noisy" and entry.speedup.high > winner.speedup.low:
            return "too noisy to tell"
        if standings.gain(winner, entry) > standings.tie:
            return self._or_noise(entry, f"{_WORSE[standings.objective]} than the chosen")
        if entry.is_exact:
            return f"not clearly {self._better}" if winner.is_exact else "a tie"
        return self._despite_its_gain(entry)

    def _despite_its_gain(self, entry: Entry) -> str:
        """For a lossy one that meets the floors, and is no worse than the winner."""
        standings, winner = self._standings, self._winner
        if not standings.pays(entry):
            return f"under {WORTHWHILE - 1:.0%} {self._better} than the exact one"
        if standings.beats(entry, winner) or winner.is_exact:
            return self._no_verdict
        if standings.gain(entry, winner) > standings.tie:
            return "too near a limit" if entry.overshoot > AIM else "too noisy to tell from the chosen"
        return _LARGER_ERROR if entry.error > winner.error else "a tie; the chosen was verified first"

    def _or_noise(self, entry: Entry, outcome: str) -> str:
        is_timed = self._standings.objective == "speed"
        against = self._winner.against.get(entry)
        is_clear = against.low > 1 if against else entry.speedup.high < self._winner.speedup.median
        return "not clearly faster than the chosen" if is_timed and not is_clear else outcome

    def _detail(self, entry: Entry) -> str:
        if entry.verdict and entry.has_failed:
            return entry.verdict.reason
        if entry.keep:
            return "" if entry.holds else _why_luck(entry)
        if self._outcome(entry) == _LARGER_ERROR:
            return f"Its error is {entry.error:.3g}, and the chosen one's is {self._winner.error:.3g}."
        return ""

    def why_exact(self, was_stopped: bool) -> str:
        """For a result that has no lossy step."""
        standings = self._standings
        lossy = [entry for entry in standings.entries if not entry.is_exact]
        gaining = [entry for entry in lossy if standings.gain(entry, standings.exact) >= WORTHWHILE]
        outcomes = set(map(self._outcome, gaining))
        if not lossy:
            reason = "no conversion was completed" if standings.broken or was_stopped else "no conversion suits it"
        elif any(entry.speedup.verdict == "too noisy" and entry.overshoot <= 1 for entry in lossy):
            reason = "the timings were too noisy to tell whether a conversion helps"
        elif not gaining:
            reason = f"no conversion that was tried makes it {WORTHWHILE - 1:.0%} {self._better} than that"
        elif self._no_verdict in outcomes:
            reason = f"the best conversion was {self._no_verdict}"
        elif _SLOWER in outcomes:
            reason = f"each conversion that made it {self._better} was slower, or missed a limit"
        else:
            reason = f"each conversion that made it {self._better} missed a limit"
        return f"The result is exact, as {reason}."


def _why_luck(level: Entry) -> str:
    others = "".join(f" On the held-out --inputs: {', '.join(deciding_figures(each))}." for each in level.on_inputs)
    return f"All held-out samples together, or the trend of the levels, put it past the limit.{others}"
