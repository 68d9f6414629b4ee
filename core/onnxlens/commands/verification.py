"""A verification, as the reports of several commands show it."""

from onnxlens.reporting.figures import at_sizes
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.runtime.verification import OutputError, Verification
from onnxlens.support.text import and_more

_MAX_OUTPUTS = 6


def verification_section(verification: Verification, title: str | None = None) -> Section:
    """The worst outputs, or the reason why there are none to show."""
    heading = f"{title or verification.status.capitalize()}{at_sizes(verification.sizes)}"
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
