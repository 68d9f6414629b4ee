"""GitHub-flavoured Markdown, for a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from onnxlens.api import Cell, Note, Report, Table, printable

_MARKS = {"good": "🟢 ", "bad": "🔴 ", "plain": ""}
# An underscore inside a word is plain text already, and most names have several.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[-+=]|(?<=^\d)[.)]|:(?=//)|(?<=www)\.")


def render(report: Report) -> str:
    blocks = [f"### {_escaped(report.title)}"]
    for section in report.sections():
        tone = section.tone if isinstance(section, Note) else "plain"
        blocks.append(f"**{_MARKS[tone]}{_escaped(section.title)}**")
        blocks.append("\n".join(_note(section) if isinstance(section, Note) else _table(section)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escaped(text: str) -> str:
    """An empty comment after @ keeps a name from notifying whoever has it."""
    return _SPECIAL.sub(r"\\\g<0>", printable(text).strip()).replace("@", "@<!-- -->")


def _note(note: Note) -> list[str]:
    if note.commands:
        fence = "`" * max([3, *(len(run) + 1 for line in note.lines for run in re.findall("`+", line))])
        return [f"{fence}sh", *map(printable, note.lines), fence]
    return [f"- {_escaped(line)}" for line in note.lines]


def _table(table: Table) -> Iterator[str]:
    if table.rows:
        numeric = [any(isinstance(cell, Cell) for cell in column) for column in zip(*table.rows, strict=True)]
        yield _row(table.columns or [""] * len(numeric))
        yield f"|{'|'.join(' ---: ' if is_numeric else ' --- ' for is_numeric in numeric)}|"
        yield from map(_row, table.rows)


def _row(cells: Sequence[str | Cell]) -> str:
    texts = (_escaped(cell) if isinstance(cell, str) else _MARKS[cell.tone] + _escaped(cell.text) for cell in cells)
    return f"| {' | '.join(texts)} |"
