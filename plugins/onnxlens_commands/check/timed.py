"""Budgets for latency that are measured, and fail only where the measurement shows a loss."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from onnxlens.sized_model import SizedModel
from onnxlens.support.progress import Progress
from onnxlens_commands.check.budgets import Budget
from onnxlens_commands.check.findings import BudgetResult
from onnxlens_commands.profile.command import timed_in_turns
from onnxlens_commands.profile.subject import Subject
from onnxlens_commands.timing.clock import DEFAULT_SECONDS, median_interval, steady_times, timing_setup

_ROUNDS = 3  # of timing, while the interval still holds the limit


def timed_results(
    model: SizedModel, baseline: SizedModel | None, budgets: Sequence[Budget], progress: Progress
) -> Iterator[BudgetResult]:
    """An increase is timed in turns with the baseline."""
    for budget in budgets:
        for done in range(_ROUNDS):
            seconds = DEFAULT_SECONDS * (done + 1)
            if baseline and budget.relative:
                result = _increase(model, baseline, budget, seconds, progress)
            else:
                result = _absolute(model, budget, seconds, progress)
            if not result.is_too_noisy:
                break
        yield result


def _increase(model: SizedModel, old: SizedModel, budget: Budget, seconds: float, progress: Progress) -> BudgetResult:
    turns = timed_in_turns(old, model, seconds, progress)
    before, speedup = median(turns.times[0]), turns.speedup
    return _result(budget, before / speedup.median, before / speedup.high, before / speedup.low, before)


def _absolute(model: SizedModel, budget: Budget, seconds: float, progress: Progress) -> BudgetResult:
    subject = Subject.of(model, timing_setup(model.view.model.run_settings))
    with subject.deployed() as deployed:
        subject.warmed_up(deployed)
        return _result(budget, *median_interval(steady_times(deployed, seconds, progress)), None)


def _result(budget: Budget, value: float, low: float, high: float, before: float | None) -> BudgetResult:
    limit = float(budget.limit(before or 0))
    return BudgetResult(
        quantity="latency", value=value, limit=limit, baseline=before, passed=low <= limit, interval=(low, high)
    )
