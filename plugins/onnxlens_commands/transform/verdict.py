"""Which test a transformed model must pass: a tolerance if the change is exact, and a goal if it is lossy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from onnxlens.editing.editor import Decode
from onnxlens.editing.runs import FLOAT16_GOAL
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens_commands.judge.answers import Score
from onnxlens_commands.judge.goals import Demand, Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.measuring import with_demands
from onnxlens_commands.judge.shares import LEAST_TO_SPLIT, Shares
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.rewrites.verify import compare_models, verify_rewrite
from onnxlens_commands.transform.application import Application
from onnxlens_commands.transform.ends import like_for_like, with_outputs_of
from onnxlens_commands.transform.report import SKIPPED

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

    def verdict(self, judge: Judge, after: SizedModel, decoding: tuple[Decode, Decode] | None = None) -> Verification:
        """`judge` has the model as it was before all the steps."""
        if not any(step.transform.changes_ends for step in self.steps):
            return self._verdict(judge, after)
        if self.tolerance is None and not any(step.goal and step.goal.asked for step in self.steps):
            return SKIPPED
        if decoding and judge.focus.drops:
            raise UsageError("The result is held to the task's own decoding, so --max-drop does nothing. Leave it out.")
        if decoding and self.tolerance:
            focus = replace(judge.focus, outputs=())
            return verify_rewrite(judge.original, after, self.tolerance, focus, judge.progress, decoding=decoding)
        before = with_outputs_of(judge.original, after)
        before, after, focus, obstacle = like_for_like(before, after, judge.focus)
        if obstacle and judge.shares.are_real:
            return Verification(status="not verified", reason=obstacle)
        focus = replace(focus, outputs=judge.focus.outputs or after.view.graph.outputs)
        with Judge(before, focus, judge.progress, Shares(before, judge.progress, judge.shares.most)) as own:
            return self._verdict(own, after)

    def _verdict(self, judge: Judge, after: SizedModel) -> Verification:
        goals = [step.goal for step in self.steps if step.goal]
        if self.tolerance is None:
            goals = [goal for goal in goals if goal.asked or judge.focus.drops]
        if goals:
            if any(step.needs_samples for step in self.steps):
                judge.require_samples(", or add --no-verify")
            return _by_goal(judge, after, reduce(partial(Goal.with_other, registry=after.registry), goals, Goal()))
        if self.tolerance is None:
            return SKIPPED
        is_approximate = any(step.transform.approximate for step in self.steps) and not self._has_own_tolerance
        if is_approximate and judge.shares.are_real:
            return _by_goal(judge, after, Goal(usual=FLOAT16_GOAL), may_search=False)
        changes_padding = any(step.transform.changes_padding for step in self.steps)
        converts = {each for step in self.steps for each in step.transform.rewrites}
        found = verify_rewrite(
            judge.original,
            after,
            self.tolerance,
            judge.focus,
            judge.progress,
            changes_padding=changes_padding,
            converts=converts,
        )
        if is_approximate and found.status == "failed" and found.outputs:
            return replace(found, reason=f"{found.reason} {_NO_SAMPLES}")
        if found.status == "verified" and judge.focus.drops:
            judge.require_samples()
            return judge.verdict(after.view, Goal())
        return found


def _by_goal(judge: Judge, after: SizedModel, goal: Goal, may_search: bool = True) -> Verification:
    if not judge.shares.are_real:
        return _without_samples(judge, after, goal)
    found = judge.verdict(after.view, goal)
    judge.require_enough(found)
    if found.status == "failed" and found.outputs and may_search and not judge.shares.can_split:
        return replace(found, reason=f"{found.reason} {_TOO_FEW}")
    return found


def _without_samples(judge: Judge, after: SizedModel, goal: Goal) -> Verification:
    """Only for a transform that bounds its own error, as rounding weights to float16 does. This finds gross faults."""
    measured = compare_models(judge.original, after, Tolerance(), judge.focus)
    numbers = (output for output in measured.outputs if output.cosine is not None)
    scores = (Score(name="cosine", outputs=(each.name,), value=each.cosine, unit="correlation") for each in numbers)
    return with_demands(measured, [Demand(score, goal.cosine) for score in scores]) if measured.outputs else measured
