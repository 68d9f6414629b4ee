"""A check's findings as tables and notes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnxlens.reporting.figures import at_sizes, figure, percent, seconds_text
from onnxlens.reporting.quantities import QUANTITIES
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.text import capped, plural
from onnxlens_commands.check.findings import BudgetResult, CheckFindings
from onnxlens_commands.cost.sections import conditions, gaps
from onnxlens_commands.judge.sections import answer_notes

FAILS = Cell("fails", "fails", tone="bad")
COPY_WAS_JUDGED = "The copy was judged, as `transform fix-shapes` would save it. --partitions-as-is judges the file."
OK = Cell("ok", "ok", tone="good")


def check_sections(check: CheckFindings) -> list[Section]:
    """The budgets, and then what lies behind them."""
    notes = [
        Note("Partitions", [*provider_lines(check), *judged_lines(check)]).keyed("judged"),
        Note("Too noisy to tell", list(noise_lines(check)), "bad").keyed("noise"),
        Note("Baseline", list(baseline_caveats(check))).keyed("baseline"),
    ]
    filled = [note for note in notes if note.lines]
    loading = [Note("Does not load", check.load_failures, "bad").keyed("load_failures")] if check.load_failures else []
    faults = [*loading, *(check.lint.sections() if check.lint else ())]
    if check.lint and not check.results:  # no figure was asked for, so what figures rest on is beside the point
        return faults
    answers = check.verification and check.verification.answers
    tables = [*_tables(check), *(answer_notes(answers) if answers else ())]
    sample_notes = tuple(dict.fromkeys((*check.cost.sample_notes, *check._coverage.notes)))
    basis = conditions(replace(check.cost, sample_notes=sample_notes))
    return [*faults, *tables, *gaps(check.cost), *module_tables(check), *filled, *basis]


def _tables(check: CheckFindings) -> Iterator[Table]:
    """Counted, estimated and measured figures each have their own."""
    columns = ["Budget", *figure_columns(bool(check.baseline)), "Result"]
    against = f", against {check.baseline}" if check.baseline else ""
    counted = [result for result in check.results if not result._is_accuracy and result.quantity != "latency"]
    rows = [budget_row(result, check) for result in counted]
    if rows := rows + uncounted_rows(check, figures=len(columns) - 2):
        yield Table(f"Budgets{at_sizes(check.cost.sizes)}{against}", columns, rows).keyed("budgets")
    timed = [result for result in check.results if result.quantity == "latency"]
    if rows := [budget_row(result, check) for result in timed if result.interval]:
        yield Table(f"Measured{against}", columns, rows).keyed("measured_budgets")
    elif timed and (estimate := check.cost.estimate):
        kind = "Roofline, a lower bound," if estimate.is_roofline else "Estimated"
        end = ": the upper end" if estimate.high_seconds and all(each.baseline is None for each in timed) else ""
        rows = [budget_row(result, check) for result in timed]
        yield Table(f"{kind} on {estimate.device}{end}{against}", columns, rows).keyed("estimated_budgets")
    if rows := [budget_row(result, check) for result in check.results if result._is_accuracy]:
        title = f"Accuracy against {check.accuracy_baseline}, on {plural(check.samples, 'sample')}"
        title += f", and {' and '.join(check.variants)} inputs made from them" if check.variants else ""
        yield Table(title, ["Figure", "Value", "Limit", "Result"], rows).keyed("accuracy")


def figure_columns(has_baseline: bool) -> list[str]:
    """The headings of the figures in a `budget_row`."""
    return ["Value", "Limit", *(["Baseline", "Increase", "Allowed"] if has_baseline else [])]


def increase_cell(result: BudgetResult, number: float) -> Cell:
    """How far a number is above the baseline: in percent, unless it is a count of pieces or the baseline is 0."""
    if result.baseline is None:
        return Cell("")
    rise = number - result.baseline
    sign = "−" if rise < 0 else "+"
    if result.provider or not result.baseline:
        return Cell(sign + figure(result.quantity, abs(rise)).text, rise)
    return Cell(sign + percent(abs(rise) / result.baseline), rise / result.baseline)


def budget_row(result: BudgetResult, check: CheckFindings) -> list[str | Cell]:
    """Its label, its figures and its verdict."""
    if result._is_accuracy:
        return _accuracy_row(result)
    numbers = [result.value, result.limit, result.baseline] if check.baseline else [result.value, result.limit]
    cells = [Cell("") if number is None else figure(result.quantity, number) for number in numbers]
    if cells[0].text == cells[1].text and result.value != result.limit:
        cells[:2] = (_in_full(result.quantity, number) for number in (result.value, result.limit))
    if result.quantity in check.cost.lower_bounds:
        cells[0] = cells[0]._replace(text=f"≥ {cells[0].text}", lower_bound=True)
    if check.baseline:
        cells += (increase_cell(result, number) for number in (result.value, result.limit))
    if result.is_too_noisy:
        return [result.label, *cells, Cell("unclear", "unclear")]
    failure = Cell("over", "over", tone="bad") if result.value > result.limit else FAILS
    return [result.label, *cells, OK if result.passed else failure]


def uncounted_rows(check: CheckFindings, figures: int) -> list[list[str | Cell]]:
    """Uncounted nodes fail a check, so its table must not read as if all were well."""
    if not check._is_in_doubt:
        return []
    return [[f"{plural(len(check.cost.uncounted), 'node')} uncounted", *[Cell("")] * figures, FAILS]]


def module_tables(check: CheckFindings, owner: str = "") -> Iterator[Table]:
    """The modules behind each budget that is exceeded. `owner` starts the titles."""
    for result in (result for result in check.results if result.modules):
        title = "Largest modules" if result.baseline is None else "Modules that grew"
        heading = QUANTITIES[result.quantity].label if result.baseline is None else "By"
        rows = [(name, figure(result.quantity, amount)) for name, amount in result.modules.items()]
        yield Table(f"{owner}{title}, in {result.quantity}", ("Module", heading), rows).keyed("modules")


def provider_lines(check: CheckFindings) -> Iterator[str]:
    """Few partitions are no good if they hold little of the work."""
    for result in check._providers:
        if result.verdict != "yes" and not result.failure:
            share, of = result._work
            taken = "" if result.why.endswith(of) else f", and it takes {percent(share)} of the {of}"
            yield f"The verdict on {result.name} is {result.verdict}: {result.why}{taken}"


def judged_lines(check: CheckFindings) -> Iterator[str]:
    """Where sizes fix what the file leaves open: the figures for both, and which was judged."""
    results = {f"{result.quantity} on {result.provider}": result for result in check.results if result.judged}
    for label, result in results.items():
        if result.judged == "file":
            yield f"{label}: {result.value} in the file as it is, which was judged; {result.other_value} if fixed"
        else:
            yield f"{label}: {result.value} with these sizes fixed, {result.other_value} in the file as it is"
    if any(result.judged == "fixed copy" for result in results.values()):
        yield COPY_WAS_JUDGED


def noise_lines(check: CheckFindings) -> Iterator[str]:
    """Such a budget passes, as no loss was shown."""
    for result in (result for result in check.results if result.is_too_noisy):
        low, high = map(seconds_text, result.interval or ())
        yield f"The latency is {low} to {high}, around its limit of {seconds_text(result.limit)}. No loss was shown."


def baseline_caveats(check: CheckFindings) -> Iterator[str]:
    """Why growth may not be what it seems."""
    yield from capped((f"The baseline assumes, untested, that {text}." for text in check.baseline_assumptions), 4)
    if not check.baseline_complete:
        yield f"{check.baseline} left something out, so growth is overstated."


def _in_full(quantity: str, number: float) -> Cell:
    """For two figures that three digits do not tell apart."""
    unit = QUANTITIES[quantity].unit
    if unit == "seconds":
        return Cell(f"{1000 * number:.9g} ms", number)
    if unit == "ratio":
        return Cell(f"{number:.9g}", number)
    return Cell(f"{number:,} B" if unit == "bytes" else f"{number:,}", number)


def _accuracy_row(result: BudgetResult) -> list[str | Cell]:
    value = Cell(result._value_text, result.value if result._limit_text else None)
    limit = Cell(result._limit_text or f"{result.limit:g}", result.limit)
    label = f"{result.label} of {result.output}" if result.output else result.label
    return [label, value, limit, OK if result.passed else FAILS]
