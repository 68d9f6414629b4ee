"""The verdicts on several models, in one table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from onnxlens.reporting.figures import sizes_text
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.text import plural
from onnxlens_commands.check.report import CheckReport
from onnxlens_commands.check.sections import (
    COPY_WAS_JUDGED,
    FAILS,
    OK,
    baseline_caveats,
    budget_row,
    figure_columns,
    judged_lines,
    module_tables,
    provider_lines,
    uncounted_rows,
)


@dataclass(frozen=True)
class ModelOutcome:
    """What became of one model."""

    model: str
    check: CheckReport | None = None
    error: str | None = None
    """Why it could not be checked, or its baseline not written."""
    written: str | None = None
    """The baseline that was written."""

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each reason that it fails."""
        if self.error:
            return (self.error,)
        return self.check.failures if self.check else ()


@dataclass(frozen=True, kw_only=True)
class ProjectReport(Report):
    """Whether each of several models is within its budgets."""

    kind: ClassVar[str] = "project"

    models: tuple[ModelOutcome, ...]
    _updating: bool = False
    """Whether baselines were written, and nothing judged."""

    @property
    def passed(self) -> bool:
        """Whether no model fails."""
        return not self.failures

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each reason that a model fails, after its name."""
        return tuple(f"{outcome.model}: {failure}" for outcome in self.models for failure in outcome.failures)

    @property
    def title(self) -> str:
        models = plural(len(self.models), "model")
        failing = sum(bool(each.failures) for each in self.models)
        if self._updating:
            written = plural(sum(bool(each.written) for each in self.models), "baseline")
            return f"{written} written for {models}{f', and {failing} failed' if failing else ''}"
        return f"{failing} of {models} failed the check" if failing else f"{models} within budget"

    def sections(self) -> Sequence[Section]:
        sections: list[Section] = [Note("Failures", self.failures, "bad").keyed("failures")] if self.failures else []
        if self._updating:
            rows = list(map(_written, self.models))
            return [*sections, Table("Baselines", ("Model", "Written"), rows).keyed("written")]
        checks = {outcome.model: outcome.check for outcome in self.models if outcome.check}
        sections.append(self._budgets())
        for name, check in checks.items():
            sections += check.lint._sections_of(name) if check.lint and not check.lint.passed else ()
        sections += [table for name, check in checks.items() for table in module_tables(check, f"{name}: ")]
        bases = [(name, line) for name, check in checks.items() for line in _basis(check)]
        lines = [f"{name}: {line}" for name, line in bases if line != COPY_WAS_JUDGED]
        if len(lines) < len(bases):  # it is said once for all
            lines.append(COPY_WAS_JUDGED)
        return [*sections, Note("Basis", lines).keyed("basis")] if lines else sections

    def _budgets(self) -> Table:
        has_baseline = any(outcome.check and outcome.check.baseline for outcome in self.models)
        figures = figure_columns(has_baseline)
        rows = [[outcome.model, *row] for outcome in self.models for row in _rows(outcome.check, len(figures))]
        return Table("Budgets", ["Model", "Budget", *figures, "Result"], rows).keyed("budgets")

    def _fields(self) -> dict[str, Any]:
        models = [
            {
                "model": outcome.model,
                "passed": not outcome.failures,
                "error": outcome.error,
                "written": outcome.written,
                "check": outcome.check and outcome.check.data(),
            }
            for outcome in self.models
        ]
        return {"passed": self.passed, "failures": list(self.failures), "models": models}


def _rows(check: CheckReport | None, figures: int) -> Iterator[list[str | Cell]]:
    """Figures that are not counted say so, as they share the table."""
    blanks = [Cell("")] * figures
    if check is None:
        yield ["not checked", *blanks, FAILS]
        return
    for result in check.results:
        label, *cells, verdict = budget_row(result, check)
        if result._is_accuracy:
            label = f"{label} (measured)"
        elif result.quantity == "latency":
            label = f"{label} ({'measured' if result.interval else 'estimated'})"
        yield [label, *(*cells, *blanks)[:figures], verdict]
    if check.lint:
        yield ["lint", *blanks, OK if check.lint.passed else FAILS]
    yield from uncounted_rows(check, figures)


def _written(outcome: ModelOutcome) -> list[str]:
    return [outcome.model, outcome.written or ("failed" if outcome.error else "nothing: it has no JSON baseline")]


def _basis(check: CheckReport) -> Iterator[str]:
    """What a model's figures rest on."""
    if check.baseline:
        yield f"against {check.baseline}"
    if check.cost.sizes:
        yield f"at {sizes_text(check.cost.sizes)}"
    if any(result.judged and result.value != result.other_value for result in check.results):
        yield from judged_lines(check)
    yield from provider_lines(check)
    yield from baseline_caveats(check)
    if check.cost.assumptions:
        yield f"{plural(len(check.cost.assumptions), 'assumption')}; check it alone to see which"
