"""Why each candidate won or lost, and the commands that give the winner again."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxlens.reporting.quantities import CEILINGS
from onnxlens.support.shell import command_line
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.search import AIM
from onnxlens_commands.optimize.contest import WORTHWHILE, Contest, Entry
from onnxlens_commands.optimize.report import Candidate, Step, figures_of
from onnxlens_commands.transform.replaying import option_flags, sample_flags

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


def replay(
    steps: Sequence[Step],
    source: Path | None,
    output: str | os.PathLike[str] | None,
    arguments: Mapping[str, Any],
    floors: Goal | None,
) -> tuple[str, ...]:
    """They give the model that was verified. If they would see more samples than it did, `floors` judge them anew."""
    source = source or Path("model.onnx")
    target = Path(output) if output else source.with_name(f"{source.stem}.optimized.onnx")
    limits = floors.asked.items() if floors else ()
    judging = [f"--{'max' if figure in CEILINGS else 'min'}={figure}={limit:g}" for figure, limit in limits]
    commands = []
    for step in steps:
        samples = [] if step.transform == "simplify" else [*sample_flags(arguments), *judging]
        flags = [*option_flags(step.options), *samples, *([] if floors and samples else ["--no-verify"])]
        commands.append(command_line(["onnxlens", "transform", step.transform, source, *flags, "-o", target]))
        source = target
    return tuple(commands)
