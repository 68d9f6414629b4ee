"""Which test a transformed model must pass: a tolerance if the change is exact, and a goal if it is lossy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from onnxlens.editing.runs import FLOAT16_GOAL, OwnGoal
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge, held_to
from onnxlens_commands.judge.shares import LEAST_TO_SPLIT
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.judge.verify import compare_models, verify_rewrite
from onnxlens_commands.transform.application import Application
from onnxlens_commands.transform.report import SKIPPED
from onnxlens_commands.transform.runs import accuracy_of

_NO_SAMPLES = "This change is approximate, so give real samples with --inputs to have it judged by its accuracy."
_TOO_FEW = f"With {LEAST_TO_SPLIT} different samples or more, layers would be left alone until it is."


@dataclass(frozen=True)
class Standard:
    """What some transforms are held to."""

    steps: Sequence[Application]
    tolerance: Tolerance | None
    """None if the user has said not to verify."""

    def __post_init__(self) -> None:
        lossy = [step.transform.name for step in self.steps if step.goal]
        if lossy and self._has_own_tolerance:
            raise UsageError(f"{lossy[0]} is judged by its accuracy, so rtol and atol do nothing. Use --min.")
        for step in self.steps[1:]:
            if step.transform.batch_axes:
                raise UsageError(f"{step.transform.name} changes what the model takes, so put it first in the list.")

    @property
    def _has_own_tolerance(self) -> bool:
        return self.tolerance not in (None, Tolerance())

    def verdict(self, judge: Judge, after: SizedModel, own_goals: Sequence[OwnGoal]) -> Verification:
        """`judge` has the model as it was before all the steps."""
        goals = [step.goal for step in self.steps if step.goal]
        if self.tolerance is None:
            goals = [goal for goal in goals if goal.asked]
            own_goals = [goal for goal in own_goals if goal.required]
        if goals or own_goals:
            if any(step.needs_samples for step in self.steps):
                judge.require_samples(", or add --no-verify")
            return _by_goals(judge, after, reduce(Goal.with_other, goals, Goal()), own_goals)
        if self.tolerance is None:
            return SKIPPED
        is_approximate = any(step.transform.approximate for step in self.steps) and not self._has_own_tolerance
        if is_approximate and judge.shares.all:
            return judge.verdict(after.view, Goal(usual=FLOAT16_GOAL))
        found = verify_rewrite(judge.original, after, self.tolerance, judge.focus)
        if is_approximate and found.status == "failed" and found.outputs:
            return replace(found, reason=f"{found.reason} {_NO_SAMPLES}")
        return found


def _by_goals(judge: Judge, after: SizedModel, goal: Goal, own_goals: Sequence[OwnGoal]) -> Verification:
    if not judge.shares.all and not own_goals:
        return _without_samples(judge, after, goal)
    judge.require_samples()
    found = judge.verdict(after.view, goal)
    if found.status == "failed" and found.outputs and not own_goals and not judge.shares.can_split:
        return replace(found, reason=f"{found.reason} {_TOO_FEW}")
    if found.status != "verified" or not own_goals:
        return found
    accuracy = accuracy_of(found)
    found = replace(found, goal="; ".join(each.text for each in own_goals))
    for missed in (each for each in own_goals if not each.is_met(accuracy)):
        return replace(found, status="failed", reason=f"The goal of {missed.text} was not met.")
    return found


def _without_samples(judge: Judge, after: SizedModel, goal: Goal) -> Verification:
    """Only for a transform that bounds its own error, as rounding weights to float16 does. This finds gross faults."""
    measured = compare_models(judge.original, after, Tolerance(), judge.focus)
    return held_to(Goal(usual={"cosine": goal.usual.get("cosine", -1)}, has_real_labels=False), measured)
