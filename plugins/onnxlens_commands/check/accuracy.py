"""Limits on a model's accuracy, measured against a baseline model on real samples."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxlens.editing.runs import INTEGER_GOAL
from onnxlens.shapes.binding import declared_axes, fixed_axes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress
from onnxlens_commands.check.config import Config
from onnxlens_commands.check.findings import BudgetResult
from onnxlens_commands.judge.differences import Focus
from onnxlens_commands.judge.goals import Demand, Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.verification import Verification

_VARIANT_SLACK = 4  # times the loss on the samples, as long or padded inputs are harder on any quantized model
_VARIANT_LABELS = 0.75  # of so few, one or two may change by chance


class AccuracyResults(NamedTuple):
    """A result for each limit, and what they rest on."""

    results: Sequence[BudgetResult] = ()
    baseline: str | None = None
    samples: int = 0
    variants: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def accuracy_results(baseline: SizedModel, model: SizedModel, config: Config, progress: Progress) -> AccuracyResults:
    """An output that no limit covers is held to the default goal."""
    limits = config.accuracy
    fixed = _fixed_on_purpose(model, config.shapes)
    name = baseline.view.model.name
    with Judge(baseline, Focus.of(vars(config)), progress) as judge:
        judge.require_samples()
        measured = judge.measure(model.view, judge.shares.all)
        if measured.status == "not verified":
            raise UsageError(f"Accuracy cannot be judged. {measured.reason}")
        if measured.coverage is None:
            return AccuracyResults([_unknown(*limit, measured.reason.rstrip(".")) for limit in limits.items()], name)
        results = list(_results(Goal(limits, INTEGER_GOAL, is_gate=True).demands(measured.outputs), limits))
        tried = dict(judge.on_variants(model.view, fixed)) if all(result.passed for result in results) else {}
    floors = _variant_floors(measured, limits)
    results += [fault for variant, found in tried.items() for fault in _faults(variant, found, floors)]
    return AccuracyResults(results, name, measured.coverage.samples, tuple(tried), measured.coverage.notes)


def _fixed_on_purpose(model: SizedModel, shapes: Mapping[str, Sequence[int | str]]) -> set[str]:
    """The inputs whose shape the file fixes, and the user states too."""
    declared = {value.name: fixed_axes(declared_axes(value)) for value in model.view.graph.inputs}
    return {name for name, shape in shapes.items() if tuple(shape) == declared.get(name)}


def _variant_floors(measured: Verification, limits: Mapping[str, float]) -> dict[str, float]:
    """Where the user's own measure stands for the defaults, the model need only run."""
    usual = {} if "agree" in limits else {"cosine": INTEGER_GOAL["cosine"], "top1": _VARIANT_LABELS}
    if "cosine" in limits:
        usual["cosine"] = limits["cosine"]
    floors = {}
    for figure, floor in usual.items():
        reached = measured.worst("mean_top1" if figure == "top1" else "cosine")
        loss = 0 if reached is None else 1 - reached
        floors[figure] = min(floor, 1 - _VARIANT_SLACK * loss)
    if "sqnr_db" in limits and (reached := measured.worst("sqnr_db")) is not None:
        floors["sqnr_db"] = min(limits["sqnr_db"], reached - 10 * math.log10(_VARIANT_SLACK))
    return floors


def _faults(variant: str, found: Verification, floors: Mapping[str, float]) -> Iterator[BudgetResult]:
    """A few made inputs say little of labels. So those count only where there are no scores, and not for one input."""
    demands: list[Demand] = []
    if "cosine" in floors:
        demands += Goal(usual={"cosine": floors["cosine"]}, has_real_labels=False).demands(found.outputs)
    if "sqnr_db" in floors:
        floats = (each for each in found.outputs if each.sqnr_db is not None and each.purpose != "cache")
        demands += [Demand(each, "sqnr_db", floors["sqnr_db"]) for each in floats]
    if "top1" in floors and variant != "long":
        labels = (each for each in found.outputs if each.purpose == "labels" and (each.decisions or 0) > 1)
        demands += [Demand(each, "top1", floors["top1"]) for each in labels]
    where = f"on {variant} inputs that the baseline runs"
    if not found.outputs:
        reason = found.reason.rstrip(".").replace("The result", "the model")
        yield _unknown("cosine", floors.get("cosine", INTEGER_GOAL["cosine"]), f"{where}, {reason}")
    elif missed := next((demand for demand in demands if not demand.is_met), None):
        yield replace(_result(missed), limit=max(missed.limit, 0), problem=f"{where}, {missed.finding}")


def _results(demands: list[Demand], limits: Mapping[str, float]) -> Iterator[BudgetResult]:
    """`demands` has the worst first. One that the user did not make is shown only if it fails."""
    for figure, limit in limits.items():
        asked = (each for each in demands if (each.figure, each.limit) == (figure, limit))
        if worst := next(asked, None):
            yield _result(worst)
        else:
            yield _unknown(figure, limit, "it has no meaning for any output")
    others = (each for each in demands if not each.is_met and limits.get(each.figure) != each.limit)
    yield from map(_result, {each.figure: each for each in reversed(list(others))}.values())


def _result(demand: Demand) -> BudgetResult:
    needs_words = demand.output.problem or demand.value is None or demand.hidden_fault
    return BudgetResult(
        quantity=demand.figure,
        provider=None,
        value=demand.value or 0,
        limit=demand.limit,
        passed=demand.is_met,
        problem=demand.finding if needs_words else None,
        modules={},
        output=demand.output.name,
        decisions=demand.output.decisions if demand.figure == "top1" else None,
    )


def _unknown(figure: str, limit: float, problem: str) -> BudgetResult:
    return BudgetResult(quantity=figure, provider=None, value=0, limit=limit, passed=False, problem=problem, modules={})
