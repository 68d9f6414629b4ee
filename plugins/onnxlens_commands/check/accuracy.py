"""Limits on a model's answers, measured against a baseline model on real samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from onnxlens.editing.runs import INTEGER_GOAL
from onnxlens.shapes.binding import declared_axes, fixed_axes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress
from onnxlens_commands.check.config import Config
from onnxlens_commands.check.findings import BudgetResult
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.goals import Demand, Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.measuring import refusal
from onnxlens_commands.judge.verification import Verification
from onnxlens_commands.transform.ends import comparable, counterpart


def accuracy_verdict(baseline: SizedModel, model: SizedModel, config: Config, progress: Progress) -> Verification:
    """As `transform` and `optimize` judge what they save."""
    focus = replace(Focus.of({**vars(config), "max_drop": None}), drops=config.max_drop)
    focus = focus.limiting([*config.limits, *config.max_drop])
    baseline, model, focus, obstacle = comparable(baseline, counterpart(baseline, model), focus)
    if obstacle:
        raise UsageError(f"Accuracy cannot be judged. {obstacle}")
    with Judge(baseline, focus, progress, must_stay_open=_not_fixed_on_purpose(model, config.shapes)) as judge:
        judge.require_samples()
        verdict = judge.verdict(model.view, Goal(config.limits, INTEGER_GOAL))
    if verdict.status == "not verified" and not verdict.answers:
        raise UsageError(f"Accuracy cannot be judged. {verdict.reason}")
    return verdict


def _not_fixed_on_purpose(model: SizedModel, shapes: Mapping[str, Sequence[int | str]]) -> set[str]:
    """All inputs but those whose shape the file fixes, and the user states too."""
    declared = {value.name: fixed_axes(declared_axes(value)) for value in model.view.graph.inputs}
    return {name for name in declared if name not in shapes or tuple(shapes[name]) != declared[name]}


def accuracy_results(verdict: Verification, config: Config) -> Iterator[BudgetResult]:
    """One for each limit that the user gave, and for each default that is missed."""
    worst = {demand.score.name: demand for demand in reversed(verdict._demands)}
    is_explained = verdict.status == "verified" or not all(demand.is_met for demand in worst.values())
    for name, limit in {**config.limits, **config.max_drop}.items():
        if name in worst and is_explained:
            yield _result(worst.pop(name), verdict)
            continue
        problem = verdict.reason.replace("The result", "The model").replace("the result", "the model")
        yield BudgetResult(quantity=name, value=0, limit=limit, passed=False, problem=problem)
        return
    yield from (_result(demand, verdict) for demand in worst.values() if not demand.is_met)


def _result(demand: Demand, verdict: Verification) -> BudgetResult:
    score = demand.score
    return BudgetResult(
        quantity=score.name,
        value=(score.value or 0) if score.before is None else score.drop,
        limit=demand.limit,
        passed=demand.is_met,
        problem=None if demand.is_met else refusal(demand, verdict.answers),
        output=score.outputs[0],
        decisions=score.count if score.counts else None,
        _value_text=score.text,
        _limit_text=demand.limit_text,
    )
