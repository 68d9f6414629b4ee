"""How many samples there is time for."""

from __future__ import annotations

import math
from collections.abc import Iterable
from time import perf_counter

from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import NotInstalled, RunError, UsageError
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.goals import Goal, fewest_answers, known_metrics
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.rounding import judged_session
from onnxlens_commands.judge.shares import LEAST_TO_SPLIT, Shares
from onnxlens_commands.judge.verification import original_fails
from onnxlens_commands.judge.writing import generation_of
from onnxlens_commands.timing.deadline import Deadline

_ONE_PASS = 0.08  # of the seconds, for the original to run on all the samples
_LONGEST_PASS = 0.2  # where that would leave very few
_FEW = 16
_PASSES = 4  # over a sample, for each time that it is read
_TRIED = 3


def affordable_shares(
    model: SizedModel, deadline: Deadline, focus: Focus, goals: Iterable[Goal], pace: float = 1
) -> Shares:
    """There are always enough to show the limits, even if the time then runs out.

    `pace` is how much faster than the original the candidates that take the time will run.
    """
    shares = Shares(model, deadline)
    if deadline.seconds == math.inf or not shares.are_real:
        return shares
    passes = pace * deadline.seconds / sample_seconds(model, deadline, focus)
    metrics = known_metrics(model.registry)
    losses = [1 - limit for goal in goals for name, limit in goal.asked.items() if not metrics[name].total]
    needed = (2 * fewest_answers(loss) for loss in (*losses, *focus.drops.values()))
    most = max(int(_ONE_PASS * passes), min(int(_LONGEST_PASS * passes), _FEW), LEAST_TO_SPLIT, *needed)
    shares = Shares(model, deadline, most)
    while shares.is_cut and not shares.can_split:  # some of those that were taken are copies
        most *= 2
        shares = Shares(model, deadline, most)
    return shares


def sample_seconds(model: SizedModel, deadline: Deadline, focus: Focus) -> float:
    """What a pass over one sample takes, with its part of the reading."""
    start = perf_counter()
    few = Shares(model, deadline, _TRIED)
    cases = few.all
    reading = (perf_counter() - start) / few.listed
    if generation_of(model, focus):
        return _answer_seconds(Judge(model, focus, deadline, few)) + reading / _PASSES
    feeds = [model.feed(case.sample) for case in cases]
    try:
        with judged_session(model.view) as session:
            session.run(feeds[0])
            start = perf_counter()
            for feed in feeds:
                session.run(feed)
            return (perf_counter() - start) / len(feeds) + reading / _PASSES
    except NotInstalled:
        raise
    except RunError as error:
        raise UsageError(original_fails(error)) from error


def _answer_seconds(judge: Judge) -> float:
    with judge:
        found = judge.measure(judge.original.view, judge.shares.all)
    if not found.outputs:
        raise UsageError(found.reason)
    return judge.bench.run_seconds


def time_for(shares: Shares, what: str = "samples") -> str:
    """For the report, if some were left out."""
    return f"There was time for {shares.limit:,} of {shares.given:,} {what}, taken evenly."
