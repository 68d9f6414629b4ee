"""From the sheets of a comparison to its record, and from that to a verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnxlens.support.errors import UsageError
from onnxlens_commands.judge.answers import ALONE, Answers, Score, TaskChoice, worst_by_name
from onnxlens_commands.judge.differences import RESHAPED
from onnxlens_commands.judge.goals import AGREE, Demand, Goal
from onnxlens_commands.judge.scoring import Sheet
from onnxlens_commands.judge.verification import OutputError, Verification

_MOST_CHANGED = 5
_LEAST_LOSS = 1e-9  # below it, the samples differ by rounding alone


def recorded(sheets: Mapping[str, Sheet], headline: str) -> Verification:
    """`sheets` has each way of running the model. The result is "verified" whatever its figures are."""
    alone = sheets[ALONE]
    numbers = {way: sheet.differences.outputs for way, sheet in sheets.items()}
    tallied = ((way, tally) for way, sheet in sheets.items() for tally in sheet.tallies)
    scores = [score for way, tally in tallied for score in tally.scores(way, numbers[way])]
    own = [score for score in scores if score.way == headline]
    outputs = [_with_scores(output, own, sheets) for output in numbers[headline]]
    if alone.agreements:
        agreement = sum(alone.agreements) / len(alone.agreements)
        scores.append(Score(name=AGREE.name, outputs=("agree()",), way=headline, value=agreement, is_headline=True))
        outputs.insert(0, OutputError("agree()", 0, 0, True, agree=agreement))
    tallies = [tally for tally in sheets[headline].tallies if not tally.reading.task.is_incidental]
    changes = sorted((change for tally in tallies for change in tally.changes), key=lambda change: change[:2])
    names = dict.fromkeys(name for changed, loss, name in reversed(changes) if changed or loss > _LEAST_LOSS)
    problems = (tally.label_problem for tally in tallies if tally.label_problem)
    answers = Answers(
        tasks=tuple(TaskChoice(t.name, tuple(c.outputs), c.source) for t, c in (each.reading for each in tallies)),
        samples=alone.samples,
        scores=tuple(scores),
        way=headline,
        most_changed=tuple(names)[:_MOST_CHANGED],
        label_problem=None if any(score.before is not None for score in own) else next(problems, None),
        texts=tuple(alone.texts),
    )
    return Verification(status="verified", outputs=tuple(outputs), answers=answers)


def _with_scores(output: OutputError, scores: Sequence[Score], sheets: Mapping[str, Sheet]) -> OutputError:
    """With the figures that its tasks gave it, and with a fault that it has in any way of running."""
    for way, sheet in sheets.items():
        problem = sheet.differences.problem(output.name)
        tallies = [tally for tally in sheet.tallies if output.name in tally.reading.claim.outputs]
        is_read = all(tally.reading.task.any_length and len(tally.changes) == sheet.samples for tally in tallies)
        if problem and not (problem == RESHAPED and is_read):
            return replace(output, problem=problem if way == ALONE else f"{problem} {way}")
    own = worst_by_name(score for score in scores if output.name in score.outputs and score.value is not None)
    output = replace(output, problem=None, kl=own["kl"].value if "kl" in own else None)
    if top1 := own.get("top1"):
        return replace(
            output, top1=top1.worst_share, mean_top1=top1.value, decisions=top1.count, decisions_kept=top1.kept
        )
    return output


def held_to(goal: Goal, drops: Mapping[str, float], measured: Verification) -> Verification:
    """The verdict on figures that have been measured. Raises if a limit can have no meaning for them."""
    if not measured.answers:
        return measured
    scores = measured.answers.scores
    names = {score.name for score in scores if score.before is None}
    if "agree" in goal.asked and "agree" not in names:
        raise UsageError("--min agree needs a script among --inputs that defines agree(before, after).")
    lacking = goal.asked.keys() - names
    if lacking and not any(output.problem for output in measured.outputs):
        raise no_such_metric(min(lacking), measured.answers)
    return with_demands(measured, goal.demands(scores, drops))


def no_such_metric(name: str, answers: Answers) -> UsageError:
    """For a limit that none of the model's tasks has."""
    tasks = " and ".join(dict.fromkeys(each.task for each in answers.tasks))
    return UsageError(f"No output has {name}, as the model is judged as {tasks}. If that is wrong, give --task.")


def with_demands(measured: Verification, demands: Sequence[Demand]) -> Verification:
    """It passes if they are all met, and every output is whole."""
    demands = sorted(demands, key=lambda demand: -demand.overshoot)
    missed = [demand for demand in demands if not demand.is_met]
    short = {name for demand in missed for name in demand.score.outputs}
    outputs = [replace(each, within_tolerance=not (each.name in short or each.problem)) for each in measured.outputs]
    main = sorted((each for each in demands if each.is_asked or each.score.is_headline), key=str) or demands[:1]
    goal = " and ".join(dict.fromkeys(map(str, main))) or "whole outputs"
    found = replace(measured, status="verified", reason="", outputs=tuple(outputs), goal=goal, _demands=tuple(demands))
    if output := next((output for output in outputs if output.problem), None):
        return replace(found, status="failed", reason=f"The output '{output.name}' {output.problem}.", _demands=())
    return replace(found, status="failed", reason=refusal(missed[0], found.answers)) if missed else found


def refusal(missed: Demand, answers: Answers | None) -> str:
    """Which limit was missed and, where the task was not known, how to name it."""
    score = missed.score
    reason = f"The goal of {missed} was not met: {missed.finding}."
    others = [task for task in (answers.rivals(score.outputs) if answers else ()) if task != score.task]
    if not others or missed.is_asked or not score.task:
        return reason
    flags = " or ".join(f"--task {task}" for task in others)
    return f"{reason} That is as {score.task}, since nothing says what it is. If it is not, give {flags}."
