"""Each section as a block of rows under its title, with exact numbers and not rounded ones."""

from __future__ import annotations

import csv
import io

from onnxlens.api import Cell, Note, Report, printable


def render(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([_field(report.title)])
    for section in report.sections():
        rows = [[line] for line in section.lines] if isinstance(section, Note) else [section.columns, *section.rows]
        writer.writerows([[], [_field(section.title)], *(list(map(_field, row)) for row in rows if row)])
    return text.getvalue()


def _field(cell: str | Cell) -> str | int | float:
    if isinstance(cell, Cell) and cell.lower_bound:
        return f"≥ {cell.value}"
    if isinstance(cell, Cell):
        return cell.value if isinstance(cell.value, int | float) else _field(cell.value or cell.text)
    # A spreadsheet runs what starts with one of these, and some split a field again at a semicolon.
    parts = printable(cell).strip().split(";")
    return ";".join(f"'{part}" if part.lstrip().startswith(("=", "+", "-", "@")) else part for part in parts)
