"""A verification, as the reports of several commands show it."""

from collections.abc import Iterator, Sequence

from onnxlens.reporting.figures import at_sizes
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.runtime.verification import Coverage, OutputError, Verification
from onnxlens.support.text import and_more, capped, plural

_MAX_OUTPUTS = 6
_MAX_NAMES = 4


def verification_sections(verification: Verification, title: str | None = None) -> Iterator[Section]:
    """The verdict, what it rests on, and what it does not."""
    yield _verdict(verification, title)
    if coverage := verification.coverage:
        yield Note("Covered", list(_covered(coverage))).keyed("coverage")
        if gaps := list(_not_covered(coverage)):
            yield Note("Not covered", gaps, "bad").keyed("not_covered")


def _covered(coverage: Coverage) -> Iterator[str]:
    optimized = ", also with ONNX Runtime's default optimisation" if coverage.optimized else ""
    yield f"{plural(coverage.runs, 'run')} on the CPU{optimized}"
    if coverage.sizes:
        sizes = (f"{name} = {', '.join(map(str, values))}" for name, values in coverage.sizes.items())
        yield f"sizes: {'; '.join(capped(sizes, _MAX_NAMES))}"
    if coverage.given_inputs:
        yield f"given: {_some(coverage.given_inputs)}"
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
    heading = f"{title or verification.status.capitalize()}{sizes}"
    if not verification.outputs:
        return Note(heading, [verification.reason], "bad" if verification.status == "failed" else "plain").keyed(
            "verification"
        )
    worst = sorted(verification.outputs, key=lambda output: (output.within_tolerance, -(output.largest_error or 0)))
    rows = [_row(output) for output in worst[:_MAX_OUTPUTS]]
    if len(worst) > _MAX_OUTPUTS:
        rows.append([and_more(len(worst) - _MAX_OUTPUTS), "", "", ""])
    return Table(heading, ("Output", "Largest error", "Largest value", "Within tolerance"), rows).keyed("verification")


def _row(output: OutputError) -> list[str | Cell]:
    numbers = (output.largest_error, output.largest_value)
    cells = [Cell("not comparable" if number is None else f"{number:.3g}", number) for number in numbers]
    within = Cell("yes", "yes", tone="good") if output.within_tolerance else Cell("no", "no", tone="bad")
    return [output.name, *cells, within]
