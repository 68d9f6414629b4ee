"""Why each candidate won or lost."""

from __future__ import annotations

from collections.abc import Iterator

from onnxlens_commands.judge.tuning.search import AIM
from onnxlens_commands.optimize.contest import WORTHWHILE, Contest, Entry
from onnxlens_commands.optimize.report import Candidate, figures_of

_BETTER = {"speed": "faster", "size": "smaller"}


def rows(contest: Contest, winner: Entry, objective: str) -> Iterator[Candidate]:
    """The greatest gain first."""
    for entry in sorted(contest.entries, key=contest.gain, reverse=True):
        outcome = "chosen" if entry is winner else _why_not(contest, entry, winner, _BETTER[objective])
        figures = figures_of(entry.accuracy)
        yield Candidate(entry.name, entry.speedup, entry.model_bytes, figures, outcome, entry.failure)
    for name, reason in contest.broken.items():
        yield Candidate(name, None, None, {}, "does not work here", reason)


def _why_not(contest: Contest, entry: Entry, winner: Entry, better: str) -> str:
    if entry.failure:
        return "failed the verdict"
    if entry.speedup.verdict == "slower":
        return "slower than the original"
    if entry.overshoot > 1:
        return "below the floor"
    if entry.attempt and not contest.pays(entry):
        return f"hardly {better}" if contest.gain(entry) > 1 else f"no {better}"
    if contest.gain(entry) * WORTHWHILE < contest.gain(winner):
        return f"another is {better}"
    if entry.overshoot > AIM:
        return "too near the floor"
    return "a tie, with a larger error" if winner.attempt else "no tries were left"


def why_exact(contest: Contest, objective: str) -> str:
    """For a result that has no lossy step."""
    lossy = [entry for entry in contest.entries if entry.attempt]
    useful = list(filter(contest.pays, lossy))
    if not lossy:
        reason = "no conversion was completed" if contest.broken or contest.was_cut_short else "no conversion suits it"
    elif not useful:
        reason = "no conversion makes it faster here" if objective == "speed" else "what makes it smaller is slower"
    else:
        reason = f"whatever made it {_BETTER[objective]} fell below the floors"
    return f"The result is exact, as {reason}."
