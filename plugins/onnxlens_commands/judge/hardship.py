"""Trying a candidate on an input as long as the original takes, and on one that is half padding.

One made-up input says little of answers, so its numbers are judged, and only for gross faults.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from onnxlens.model.view import ModelView
from onnxlens_commands.judge.answers import Score
from onnxlens_commands.judge.bench import Bench
from onnxlens_commands.judge.goals import Demand, Goal
from onnxlens_commands.judge.rounding import judged_session
from onnxlens_commands.judge.rows import Feed
from onnxlens_commands.judge.verification import Fault, OutputError, Verification, running

SLACK = 4  # times the loss on the samples, as such inputs are harder on any quantized model


def under_hardship(
    bench: Bench,
    candidate: ModelView,
    hard_inputs: Sequence[tuple[str, Sequence[Feed]]],
    takes: Callable[[Feed], bool],
    typical: Verification,
    goal: Goal,
) -> dict[str, Sequence[Demand]]:
    """By each kind of input that was tried, what must hold. `typical` has the figures on the samples.

    Raises `Fault` if the candidate does not run, or an output is not whole.
    """
    layout, readings, *_ = bench.plan
    usual = {output.name: output for output in typical.outputs}
    in_order = {
        name for task, claim in readings if not (task.any_length or task.is_incidental) for name in claim.outputs
    }
    tried: dict[str, Sequence[Demand]] = {}
    for kind, attempts in hard_inputs:
        if bench.is_random:
            bench.close()
        taken = list(filter(takes, attempts))
        known = bench.first_that_runs((kind, *map(id, taken)), taken)
        if known is None:
            continue
        feed, expected = known
        way = f"on {kind} inputs"
        with running(f"{way.capitalize()}, the result"), judged_session(candidate) as session:
            actual = bench.run_candidate(session, feed, expected)
        differences = bench.new_sheet().differences
        before, after = (layout.runs(feed, results, 1)[0] for results in (expected, actual))
        differences.add(feed, before.outputs, after.outputs)
        outputs = [output for output in differences.outputs if output.name in in_order]
        for output in outputs:
            if output.problem:
                raise Fault(f"{way.capitalize()}, the output '{output.name}' {output.problem}")
        tried[kind] = [each for output in outputs for each in _demands(output, usual[output.name], goal, way)]
    return tried


def _demands(hard: OutputError, usual: OutputError, goal: Goal, way: str) -> Iterator[Demand]:
    if hard.cosine is None or usual.cosine is None or usual.sqnr_db is None:
        return
    if (hard.largest_error or 0) <= math.sqrt(SLACK) * (usual.largest_error or 0):
        return  # scores near a tie are small, and their cosine is low for an error that is no larger than usual
    cosine = Score(name="cosine", outputs=(hard.name,), way=way, value=hard.cosine, unit="correlation")
    yield Demand(cosine, min(goal.cosine, 1 - SLACK * (1 - usual.cosine)))
    if "sqnr_db" in goal.asked:
        sqnr = Score(name="sqnr_db", outputs=(hard.name,), way=way, value=hard.sqnr_db, unit="dB")
        yield Demand(sqnr, min(goal.asked["sqnr_db"], usual.sqnr_db - 10 * math.log10(SLACK)))
