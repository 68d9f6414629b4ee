"""The verdict on each budget."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from onnxlens.reporting.figures import seconds_text
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Note, Section
from onnxlens_commands.check.findings import BudgetResult, CheckFindings
from onnxlens_commands.check.sections import check_sections, increase_cell
from onnxlens_commands.judge.sections import text_sections
from onnxlens_commands.judge.verification import answers_of


@dataclass(frozen=True, kw_only=True)
class CheckReport(CheckFindings, Report):
    """Whether a model is within its budgets."""

    kind: ClassVar[str] = "check"

    @property
    def passed(self) -> bool:
        """Whether every budget is known to hold."""
        return not self.failures

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each reason that the check fails."""
        faults = self.lint.failures if self.lint else ()
        over = [_failure(result, self.baseline) for result in self.results if not result.passed]
        uncounted = ["Some nodes are uncounted, so no budget is known to hold."] if self._is_in_doubt else []
        return (*self.load_failures, *faults, *over, *uncounted)

    @property
    def title(self) -> str:
        return f"{self.cost.model}: {'within budget' if self.passed else 'check failed'}"

    def quoting_sections(self) -> Sequence[Section]:
        return text_sections(self.verification)

    def sections(self) -> Sequence[Section]:
        said_below = {*self.load_failures, *(self.lint.failures if self.lint else ())}
        reasons = [failure for failure in self.failures if failure not in said_below]
        return [*([Note("Failures", reasons, "bad").keyed("failures")] if reasons else []), *check_sections(self)]

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.cost.model,
            "passed": self.passed,
            "failures": list(self.failures),
            "baseline": self.baseline,
            "sizes": dict(self.cost.sizes),
            "budgets": [result._plain() for result in self.results if not result._is_accuracy and not result.interval],
            "measured": [_timed(result) for result in self.results if result.interval],
            "accuracy_baseline": self.accuracy_baseline,
            "variants": list(self.variants),
            "accuracy": [result._plain() for result in self.results if result._is_accuracy],
            "answers": answers_of(self.verification),
            "lint": self.lint.data() if self.lint else None,
            "samples": self.samples,
            "uncounted": list(map(asdict, self.cost.uncounted)),
        }


def _timed(result: BudgetResult) -> dict[str, Any]:
    return {**result._plain(), "interval": list(result.interval or ()), "too_noisy": result.is_too_noisy}


def _failure(result: BudgetResult, baseline: str | None) -> str:
    if result._is_accuracy:
        return str(result.problem)
    if result.problem and result.value <= result.limit:
        return f"{result.label} fails: {result.problem}."
    is_timed = result.quantity == "latency"
    value, limit = (seconds_text(n) if is_timed else f"{n:,}" for n in (result.value, result.limit))
    also = f" Also, {result.problem}." if result.problem else ""
    over = f"{result.label} is over budget: {value} against a limit of {limit}"
    if result.baseline is None:
        return f"{over}.{also}"
    rise, most = (increase_cell(result, n).text for n in (result.value, result.limit))
    return f"{over}, or {rise} on {baseline} where {most} is allowed.{also}"
