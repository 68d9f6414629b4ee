"""Aligned text for a terminal. It is laid out here because importing rich takes as long as an analysis."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from onnxlens.api import Cell, Note, Report, Table, printable

_INDENT = "  "
_GAP = 2
_BAR = 8
_NARROWEST = 14
_OWN_MARKS = "█▏▎▍▌▋▊▉≥≤×→–…"
_STYLES = {"title": "1", "heading": "2", "good": "32", "bad": "31"}


def render(report: Report) -> str:
    return _laid_out(report.title, report.sections(), width=80, colour=False)


def render_terminal(report: Report, width: int, colour: bool) -> str:
    return _laid_out(report.title, [*report.sections(), *report.quoting_sections()], width, colour)


def _laid_out(title: str, sections: Sequence[Table | Note], width: int, colour: bool) -> str:
    page = _Page(max(width, 60) - len(_INDENT), colour)
    blocks = [page.heading(title), *map(page.section, sections)]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


@dataclass(frozen=True)
class _Page:
    width: int
    colour: bool

    def heading(self, title: str, tone: str = "plain") -> list[str]:
        lines = textwrap.wrap(printable(title), self.width, subsequent_indent=2 * _INDENT)
        return [self._styled(self._styled(line, tone), "title") for line in lines]

    def section(self, section: Table | Note) -> list[str]:
        if isinstance(section, Note):
            heading = self.heading(section.title, section.tone)
            body = list(map(printable, section.lines)) if section.commands else self._wrapped(section.lines)
        else:
            heading = self.heading(section.title)
            body = self._table(section)
        return [*heading, *(_INDENT + line.rstrip() for line in body)]

    def _wrapped(self, lines: Sequence[str]) -> list[str]:
        wrapper = textwrap.TextWrapper(
            self.width, subsequent_indent=_INDENT, break_long_words=False, break_on_hyphens=False
        )
        return [piece for line in lines for piece in wrapper.wrap(printable(line))]

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.colour and style in _STYLES else text

    def _table(self, table: Table) -> list[str]:
        rows = [table.columns, *table.rows] if table.columns else list(table.rows)
        if not rows:
            return []
        texts = [list(map(_text, row)) for row in rows]
        numeric = [any(map(_is_figure, column)) for column in zip(*rows, strict=True)]
        widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
        if len(table.columns) > 2 and _is_grouped(table) and _span(widths) > self.width:
            return self._grouped(table)
        widths = self._fitted(widths, numeric)
        fitting = sum(_span(widths[: column + 1]) <= self.width for column in range(len(widths)))
        if table.columns and 1 < fitting < len(widths):
            return self._split(table, fitting)
        lines: list[str] = []
        for row, row_texts in zip(rows, texts, strict=True):
            lines += self._row(row, row_texts, widths, numeric, align_figures=bool(table.columns))
        if table.columns:
            lines[0] = self._styled(lines[0], "heading")
        elif len(widths) == 2 and numeric[1]:
            return self._folded(lines, texts, widths[0])
        return lines

    def _grouped(self, table: Table) -> list[str]:
        """Each name in the first column stands once, over its rows."""
        page = _Page(self.width - len(_INDENT), self.colour)
        lines = []
        for name, rows in groupby(table.rows, key=lambda row: _text(row[0])):
            inner = page._table(Table("", table.columns[1:], [row[1:] for row in rows]))
            lines += [name, *(_INDENT + line for line in inner)]
        return lines

    def _split(self, table: Table, at: int) -> list[str]:
        """The columns that do not fit go below the rest, with the first again."""
        left = Table("", table.columns[:at], [row[:at] for row in table.rows])
        right = Table("", [table.columns[0], *table.columns[at:]], [[row[0], *row[at:]] for row in table.rows])
        return [*self._table(left), "", *self._table(right)]

    def _fitted(self, widths: list[int], numeric: Sequence[bool]) -> list[int]:
        """Names give way, the widest first, until the table fits."""
        flexible = [column for column, is_numeric in enumerate(numeric) if not is_numeric]
        while flexible and _span(widths) > self.width:
            widest = max(flexible, key=widths.__getitem__)
            if widths[widest] <= _NARROWEST:
                break
            widths[widest] -= 1
        return widths

    def _row(
        self,
        row: Sequence[str | Cell],
        texts: Sequence[str],
        widths: Sequence[int],
        numeric: Sequence[bool],
        align_figures: bool,
    ) -> Iterator[str]:
        """A name that is too long goes whole on a line of its own, and a last column of words wraps."""
        texts = list(texts)
        overflow = []
        if not numeric[-1] and _width(texts[-1]) > widths[-1]:
            texts[-1], *overflow = textwrap.wrap(texts[-1], widths[-1], break_on_hyphens=False)
        cells: list[str] = []
        for cell, text, width, is_numeric in zip(row, texts, widths, numeric, strict=True):
            if _width(text) > width:
                yield (" " * _GAP).join([*cells, text])
                cells = [" " * w for w in widths[: len(cells)]]
                text = ""
            padding = " " * (width - _width(text))
            styled = self._styled(text, cell.tone) if isinstance(cell, Cell) else text
            cells.append(padding + styled if is_numeric and align_figures else styled + padding)
        yield (" " * _GAP).join(cells)
        yield from (" " * (_span(widths) - widths[-1]) + piece for piece in overflow)

    def _folded(self, lines: list[str], texts: list[list[str]], label_width: int) -> list[str]:
        """A list of labels and figures in two columns, if they fit."""
        half = (len(lines) + 1) // 2
        left = max(label_width + _GAP + _width(figure) for _, figure in texts[:half]) + 2 * _GAP
        if len(lines) < 4 or left + max(len(line.rstrip()) for line in lines[half:]) > self.width:
            return lines
        return [
            first.rstrip().ljust(left) + second
            for first, second in zip(lines[:half], [*lines[half:], ""], strict=False)
        ]


def _span(widths: Sequence[int]) -> int:
    """The width of these columns, with the gaps between them."""
    return sum(widths) + _GAP * (len(widths) - 1)


def _is_grouped(table: Table) -> bool:
    """Whether its first column is of names that repeat."""
    return any(isinstance(a[0], str) and a[0] == b[0] for a, b in pairwise(table.rows))


def _is_figure(cell: str | Cell) -> bool:
    """A cell whose value is text, such as a verdict, is laid out as words are."""
    return isinstance(cell, Cell) and not isinstance(cell.value, str)


def _text(cell: str | Cell) -> str:
    if isinstance(cell, str):
        return printable(cell)
    if cell.share is None:
        return printable(cell.text)
    full, eighths = divmod(round(min(max(cell.share, 0), 1) * _BAR * 8), 8)
    return f"{printable(cell.text)} {'█' * full + ' ▏▎▍▌▋▊▉'[eighths].strip():<{_BAR}}"


def _width(text: str) -> int:
    if all(character.isascii() or character in _OWN_MARKS for character in text):
        return len(text)
    from wcwidth import wcswidth  # importing it adds a tenth to a run

    return wcswidth(text)
