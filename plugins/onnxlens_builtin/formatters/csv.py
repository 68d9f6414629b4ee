"""A report's sections, or its main table alone, with exact numbers and not rounded ones."""

from __future__ import annotations

import csv
import io

from onnxlens.api import Cell, Note, Report, Table, printable

_MAIN_TABLES = ("breakdown", "verdicts", "budgets", "plan", "totals")


def render(report: Report) -> str:
    """Each section as a block of rows under its title."""
    rows = [[_field(report.title)]]
    for section in report.sections():
        body = [[line] for line in section.lines] if isinstance(section, Note) else [section.columns, *section.rows]
        rows += [[], [_field(section.title)]]
        rows += [list(map(_field, row)) for row in body if row]
    return _as_csv(rows)


def render_table(report: Report) -> str:
    """One heading and its rows. With no title to say so, guessed sizes and failures get columns."""
    tables = [section for section in report.sections() if isinstance(section, Table) and section.columns]
    main = [table for key in _MAIN_TABLES for table in tables if table.key == key]
    table = next(iter(main or tables), Table("", ["Report"], [[report.title]]))
    beside = _guessed_sizes(report)
    if failures := getattr(report, "failures", ()):
        beside["Failures"] = _field(" ".join(failures))
    headings = [_field(heading or "Name") for heading in (*table.columns, *beside)]
    rows = [[*map(_datum, row), *beside.values()] for row in table.rows]
    return _as_csv([headings, *rows])


def _as_csv(rows: list[list[str | int | float]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _guessed_sizes(report: Report) -> dict[str, int | float | str]:
    """Several models have theirs in a note."""
    for section in report.sections():
        if isinstance(section, Note) and section.key == "open_sizes":
            return {section.title: _field("; ".join(section.lines))}
    guessed = getattr(getattr(report, "cost", report), "reference_sizes", {})
    return {f"at {name}": size for name, size in guessed.items()}


def _datum(cell: str | Cell) -> str | int | float:
    """A dash would turn a column of numbers into text."""
    return "" if isinstance(cell, Cell) and cell.value is None else _field(cell)


def _field(cell: str | Cell) -> str | int | float:
    if isinstance(cell, Cell) and cell.lower_bound:
        return f"≥ {cell.value}"
    if isinstance(cell, Cell):
        return cell.value if isinstance(cell.value, int | float) else _field(cell.value or cell.text)
    # A spreadsheet runs what starts with one of these, and some split a field again at a semicolon.
    parts = printable(cell).strip().split(";")
    return ";".join(f"'{part}" if part.lstrip().startswith(("=", "+", "-", "@")) else part for part in parts)
