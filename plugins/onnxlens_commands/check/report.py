"""The verdict on each budget."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from onnxlens.reporting.figures import percent, seconds_text
from onnxlens.reporting.quantities import ACCURACY
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Section
from onnxlens_commands.check.findings import BudgetResult, CheckFindings
from onnxlens_commands.check.sections import check_sections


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
        uncounted = [] if self.cost.complete else ["Some nodes are uncounted, so no budget is known to hold."]
        return (*(_failure(result) for result in self.results if not result.passed), *uncounted)

    @property
    def title(self) -> str:
        return f"{self.cost.model}: {'within budget' if self.passed else 'check failed'}"

    def sections(self) -> Sequence[Section]:
        return check_sections(self)

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.cost.model,
            "passed": self.passed,
            "failures": list(self.failures),
            "baseline": self.baseline,
            "sizes": dict(self.cost.sizes),
            "budgets": [asdict(result) for result in self.results if result.quantity not in ACCURACY],
            "accuracy": [asdict(result) for result in self.results if result.quantity in ACCURACY],
            "samples": self.samples,
            "uncounted": list(map(asdict, self.cost.uncounted)),
        }


def _failure(result: BudgetResult) -> str:
    if result.quantity in ACCURACY and not result.problem:
        return f"{result.label} is too low: {result.value:.6g}, where {result.limit:g} is the least allowed."
    if result.problem and (result.value <= result.limit or result.quantity in ACCURACY):
        return f"{result.label} fails: {result.problem}."
    rise = f", {percent(result.value / result.baseline - 1)} above the baseline" if result.baseline else ""
    value, limit = (seconds_text(n) if result.quantity == "latency" else f"{n:,}" for n in (result.value, result.limit))
    return f"{result.label} is over budget: {value} against a limit of {limit}{rise}."
