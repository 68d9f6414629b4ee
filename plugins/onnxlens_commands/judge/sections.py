"""A verification, as the reports of several commands show it."""

from collections.abc import Iterable, Iterator, Sequence

from onnxlens.reporting.figures import accuracy_text, at_sizes
from onnxlens.reporting.quantities import ACCURACY
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.text import and_more, capped, plural
from onnxlens_commands.judge.goals import Demand
from onnxlens_commands.judge.verification import Coverage, OutputError, Verification

_MAX_OUTPUTS = 6
_MAX_NAMES = 4
_HEADINGS = {"top1": "Labels kept", "kl": "KL"}


def verification_sections(verification: Verification, title: str | None = None) -> Iterator[Section]:
    """The verdict, what it rests on, and what it does not."""
    if verification.goal:
        lines = [verification.reason or f"It meets its goal of {verification.goal}."]
        yield Note(
            verification.status.capitalize(), lines, "good" if verification.status == "verified" else "bad"
        ).keyed("goal")
        yield from accuracy_sections(verification)
        return
    yield _verdict(verification, title)
    yield from _coverage_sections(verification)


def _coverage_sections(verification: Verification) -> Iterator[Note]:
    """What the runs tried, and what they missed."""
    if coverage := verification.coverage:
        yield Note("Covered", list(_covered(coverage))).keyed("coverage")
        if gaps := list(_not_covered(coverage)):
            yield Note("Not covered", gaps, "bad").keyed("not_covered")


def _covered(coverage: Coverage) -> Iterator[str]:
    level = "ONNX Runtime's default optimisation" if coverage.errors_optimized else "optimisation off"
    level = "every float16 value rounded, as a GPU would" if coverage.rounded else level
    yield f"{plural(coverage.runs, 'run')} on {coverage.provider or 'the CPU'}, with {level}"
    if coverage.optimized and not (coverage.errors_optimized or coverage.rounded):
        yield "as many with it on, which look only for gross faults; `diff --run` gives their error"
    if coverage.sizes:
        sizes = (f"{name} = {', '.join(map(str, values))}" for name, values in coverage.sizes.items())
        yield f"sizes: {'; '.join(capped(sizes, _MAX_NAMES))}"
    if coverage.given_inputs:
        samples = f" ({plural(coverage.samples, 'sample')})" if coverage.samples else ""
        yield f"given: {_some(coverage.given_inputs)}{samples}"
    if coverage.tuning_samples:
        tries = f", and {coverage.looks} results were tried on them" if coverage.looks > 1 else ""
        yield f"these were held out from the {coverage.tuning_samples:,} that tuned the result{tries}"
    yield from coverage.notes
    if coverage.made_up_inputs:
        yield f"made up: {_some(coverage.made_up_inputs)} ({', '.join(coverage.contents)})"


def _not_covered(coverage: Coverage) -> Iterator[str]:
    if coverage.subgraphs_not_run:
        yield f"never ran: {_some(coverage.subgraphs_not_run)}"
    if coverage.nearly_constant:
        cure = "Give real inputs with --inputs." if coverage.made_up_inputs else "Give more varied inputs."
        yield f"nearly constant, so a fault might not show: {_some(coverage.nearly_constant)}. {cure}"


def _some(names: Sequence[str]) -> str:
    return ", ".join(capped(names, _MAX_NAMES))


def _verdict(verification: Verification, title: str | None) -> Section:
    """The worst outputs, or the reason why there are none to show."""
    sizes = at_sizes(verification.sizes) if verification.status == "failed" and not title else ""
    status = "Not run" if verification.status == "unchanged" else verification.status.capitalize()
    heading = f"{title or status}{sizes}"
    if not verification.outputs:
        return Note(heading, [verification.reason], "bad" if verification.status == "failed" else "plain").keyed(
            "verification"
        )
    worst = sorted(verification.outputs, key=lambda output: (output.within_tolerance, -(output.largest_error or 0)))
    rows = [_row(output) for output in worst[:_MAX_OUTPUTS]]
    if len(worst) > _MAX_OUTPUTS:
        rows.append([and_more(len(worst) - _MAX_OUTPUTS), "", "", ""])
    return Table(heading, ("Output", "Largest error", "Largest value", "In tolerance"), rows).keyed("verification")


def _row(output: OutputError) -> list[str | Cell]:
    numbers = (output.largest_error, output.largest_value)
    cells = [Cell("not comparable" if number is None else f"{number:.3g}", number) for number in numbers]
    within = Cell("yes", "yes", tone="good") if output.within_tolerance else Cell("no", "no", tone="bad")
    return [output.name, *cells, within]


def accuracy_sections(verification: Verification) -> Iterator[Section]:
    """The figures, and what they rest on."""
    yield _accuracy_table(verification)
    if verification.coverage and verification.coverage.made_up_inputs:
        line = "On made-up inputs these figures tell little. Give real samples with --inputs."
        yield Note("Not real data", [line], "bad").keyed("made_up")
    yield from _coverage_sections(verification)


def deciding_figures(verification: Verification) -> Iterator[str]:
    """For a headline, such as "89 of 100 labels kept"."""
    outputs = [output for output in verification.outputs if output.purpose != "cache"]
    for output in (output for output in outputs if output.agree is not None):
        yield f"agreement {accuracy_text('agree', output.agree or 0)}"
        return
    for output in (output for output in verification.outputs if output.problem):
        yield f"'{output.name}' {output.problem}"
        return
    labelled = [output for output in outputs if output.has_labels and output.decisions]
    is_made_up = bool(verification.coverage and verification.coverage.made_up_inputs)
    measured = [each for each in outputs if each.cosine is not None and (is_made_up or each.purpose != "scores")]
    where = " on made-up inputs" if is_made_up else ""
    if measured:
        yield f"cosine {accuracy_text('cosine', min(output.cosine or 0 for output in measured))}{where}"
        yield from _hidden_fault(Demand(each, "cosine", each.cosine or 0) for each in measured)
    if labelled and not (measured and is_made_up):
        worst = min(labelled, key=lambda output: output.mean_top1 or 0)
        yield f"{worst.decisions_kept:,} of {worst.decisions:,} labels kept{where}"
        yield from _hidden_fault(Demand(each, "top1", each.mean_top1 or 0) for each in labelled)


def _hidden_fault(demands: Iterable[Demand]) -> list[str]:
    """The first that a good figure would hide."""
    return [f"but '{each.output.name}' {each.hidden_fault}" for each in demands if each.hidden_fault][:1]


def _accuracy_table(verification: Verification) -> Table:
    """What decides comes first, and caches last."""
    ranked = sorted(verification.outputs, key=_rank)
    figures = [name for name in ACCURACY if any(_figure(output, name) is not None for output in ranked)]
    rows: list[list[str | Cell]] = []
    for output in ranked[:_MAX_OUTPUTS]:
        _, error, _, within = _row(output)
        if isinstance(within, Cell) and output.largest_error is not None:  # rounding is no fault here
            within = within._replace(tone="plain")
        rows.append([output.name, *(_accuracy_cell(output, name) for name in figures), error, within])
    if len(ranked) > _MAX_OUTPUTS:
        rows.append([and_more(len(ranked) - _MAX_OUTPUTS), *[""] * (len(figures) + 2)])
    columns = (
        "Output",
        *(_HEADINGS.get(name, ACCURACY[name].label) for name in figures),
        "Largest error",
        "In tolerance",
    )
    unwanted = 2 if len(figures) > 3 else 1 if verification.goal else 0  # no room, or they play no part
    if unwanted:
        columns = columns[:-unwanted]
        rows = [row[:-unwanted] for row in rows]
    return Table("Outputs compared: worst sample (mean)", columns, rows).keyed("verification")


def _rank(output: OutputError) -> tuple[bool, bool, bool, float]:
    cosine = 1 if output.cosine is None else output.cosine
    return not output.problem, output.purpose == "cache", not output.has_labels, cosine


def _figure(output: OutputError, name: str) -> float | None:
    value: float | None = getattr(output, name)
    return None if name == "top1" and not output.has_labels else value


def _accuracy_cell(output: OutputError, name: str) -> Cell:
    worst = _figure(output, name)
    if worst is None:
        return Cell("")
    if name == "top1" and output.decisions:
        return Cell(f"{output.decisions_kept:,} of {output.decisions:,}", output.mean_top1)
    text = accuracy_text(name, worst)
    mean = accuracy_text(name, getattr(output, f"mean_{name}", worst))
    return Cell(text if text == mean else f"{text} ({mean.removesuffix(' dB')})", worst)
