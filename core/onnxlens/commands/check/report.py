"""The verdict on each budget."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

from onnxlens.commands.cost.report import CostReport
from onnxlens.commands.cost.sections import conditions, gaps
from onnxlens.reporting.figures import accuracy_text, at_sizes, figure, percent, seconds_text
from onnxlens.reporting.quantities import ACCURACY, QUANTITIES
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.text import capped, plural


@dataclass(frozen=True, kw_only=True)
class BudgetResult:
    """One budget, held against the model."""

    quantity: str
    provider: str | None
    value: int | float
    limit: int | float
    baseline: int | float | None = None
    passed: bool
    problem: str | None
    """Why it fails though it is not over."""
    modules: Mapping[str, int]
    """If it is over: the modules that grew most and by how much, or without a baseline the largest."""
    judged: Literal["fixed copy", "file"] | None = None
    """For partitions, where the given sizes fix axes that the file leaves open: which of the two `value` is for."""
    other_value: int | None = None
    """The partitions of the other one."""

    @property
    def label(self) -> str:
        """Such as "partitions on nnapi increase"."""
        provider = f" on {self.provider}" if self.provider else ""
        return f"{self.quantity}{provider}{'' if self.baseline is None else ' increase'}"


@dataclass(frozen=True, kw_only=True)
class CheckReport(Report):
    """Whether a model is within its budgets."""

    kind: ClassVar[str] = "check"

    cost: CostReport
    results: tuple[BudgetResult, ...]
    baseline: str | None
    baseline_complete: bool
    baseline_assumptions: tuple[str, ...] = ()
    """What the baseline alone assumes, in words that cannot be tested."""
    samples: int = 0
    """How many samples accuracy was measured on."""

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
        sections: list[Section] = [*self._tables(), *gaps(self.cost), *self._modules()]
        if lines := list(self._judged()):
            sections.append(Note("Partitions", lines).keyed("judged"))
        if lines := list(self._baseline_caveats()):
            sections.append(Note("Baseline", lines).keyed("baseline"))
        return [*sections, *conditions(self.cost)]

    def _baseline_caveats(self) -> Iterator[str]:
        yield from capped((f"The baseline assumes, untested, that {text}." for text in self.baseline_assumptions), 4)
        if not self.baseline_complete:
            yield f"{self.baseline} left something out, so growth is overstated."

    def _tables(self) -> Iterator[Table]:
        figures = ["Value", "Limit", "Baseline"] if self.baseline else ["Value", "Limit"]
        if exact := [self._row(result) for result in self.results if result.quantity not in (*ACCURACY, "latency")]:
            yield Table(f"Budgets{at_sizes(self.cost.sizes)}", ["Budget", *figures, "Result"], exact).keyed("budgets")
        if (estimate := self.cost.estimate) and (
            estimated := [self._row(r) for r in self.results if r.quantity == "latency"]
        ):
            title = f"{'Roofline, a lower bound,' if estimate.is_roofline else 'Estimated'} on {estimate.device}"
            yield Table(title, ["Budget", *figures, "Result"], estimated).keyed("estimated_budgets")
        if measured := [self._row(result) for result in self.results if result.quantity in ACCURACY]:
            title = f"Accuracy against {self.baseline}, on {plural(self.samples, 'sample')}"
            yield Table(title, ["Figure", "Value", "At least", "Result"], measured).keyed("accuracy")

    def _judged(self) -> Iterator[str]:
        results = {f"{result.quantity} on {result.provider}": result for result in self.results if result.judged}
        for label, result in results.items():
            fixed, file = (
                (result.other_value, result.value) if result.judged == "file" else (result.value, result.other_value)
            )
            yield f"{label}: {fixed} with these sizes fixed, {file} in the file as it is"
        if any(result.judged == "fixed copy" for result in results.values()):
            yield "The copy was judged, as `transform fix-shapes` would save it. --partitions-as-is judges the file."
        elif results:
            yield "The file was judged."

    def _row(self, result: BudgetResult) -> list[str | Cell]:
        if result.quantity in ACCURACY:
            return _accuracy_row(result)
        failure = "over" if result.value > result.limit else "fails"
        word = "ok" if result.passed else failure
        numbers = [result.value, result.limit, result.baseline] if self.baseline else [result.value, result.limit]
        cells = [Cell("") if number is None else figure(result.quantity, number) for number in numbers]
        if cells[0].text == cells[1].text and result.value != result.limit:
            cells[:2] = (_in_full(result.quantity, number) for number in (result.value, result.limit))
        if result.quantity in self.cost.lower_bounds:
            cells[0] = cells[0]._replace(text=f"≥ {cells[0].text}")
            cells[0].lower_bound = True
        return [result.label, *cells, Cell(word, word, tone="good" if result.passed else "bad")]

    def _modules(self) -> Iterator[Table]:
        for result in (result for result in self.results if result.modules):
            title = "Largest modules" if result.baseline is None else "Modules that grew"
            heading = QUANTITIES[result.quantity].label if result.baseline is None else "By"
            rows = [(name, figure(result.quantity, amount)) for name, amount in result.modules.items()]
            yield Table(f"{title}, in {result.quantity}", ("Module", heading), rows).keyed("modules")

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


def _in_full(quantity: str, number: float) -> Cell:
    """For two figures that three digits do not tell apart."""
    unit = QUANTITIES[quantity].unit
    if unit == "seconds":
        return Cell(f"{1000 * number:.9g} ms", number)
    return Cell(f"{number:.9g}" if unit == "ratio" else f"{number:,}{' B' if unit == 'bytes' else ''}", number)


def _accuracy_row(result: BudgetResult) -> list[str | Cell]:
    value = Cell("unknown") if result.problem else Cell(accuracy_text(result.quantity, result.value), result.value)
    word = "ok" if result.passed else "fails"
    limit = Cell(accuracy_text(result.quantity, result.limit), result.limit)
    return [result.label, value, limit, Cell(word, word, tone="good" if result.passed else "bad")]


def _failure(result: BudgetResult) -> str:
    if result.quantity in ACCURACY and not result.problem:
        return f"{result.label} is too low: {result.value:.6g}, where {result.limit:g} is the least allowed."
    if result.problem and (result.value <= result.limit or result.quantity in ACCURACY):
        return f"{result.label} fails: {result.problem}."
    rise = f", {percent(result.value / result.baseline - 1)} above the baseline" if result.baseline else ""
    value, limit = (seconds_text(n) if result.quantity == "latency" else f"{n:,}" for n in (result.value, result.limit))
    return f"{result.label} is over budget: {value} against a limit of {limit}{rise}."
