"""The rows of a CSV, TSV or JSONL file, as people and their programs save them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from onnxlens.api import SampleTarget, UsageError, read_text
from onnxlens_builtin.samples.reading import naming

Rows: TypeAlias = dict[int, dict[str, Any]]
"""By the number of each row's line. Columns that have no heading are called "column 1" and so on."""

_Cells: TypeAlias = tuple[int, list[str]]

LABEL_COLUMNS = "label labels ner_tags tags score similarity_score similarity relevance target class sentiment".split()

_MOST_TITLES = 3
_LINES_SEEN = 50
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")
_HEADING = re.compile(r"[^\W\d]\w*( \w+)?:?|Unnamed: \d+|#|")


def content_of(path: Path) -> str:
    """Raises for UTF-16, which would be read with a zero after each letter."""
    content = read_text(path)
    if "\0" in content:
        raise UsageError(f"{path} is not in UTF-8. Save it as UTF-8.")
    return content


def rows_in(path: Path, headings: Collection[str], target: SampleTarget) -> Rows:
    """`headings` are the names by which a header is known. Column names are in lower case."""
    content = content_of(path)
    if path.suffix.lower() == ".jsonl":
        return dict(_json_rows(path, content))
    delimiter, rows = _cells(path, content, headings)
    start = _first_row(rows, headings)
    if start:
        target.note(f"Line {rows[start - 1][0]} of {path.name} was taken for a title, and is no sample")
    rows = rows[start:]
    if not rows:
        return {}
    has_header = _is_header([cells for _, cells in rows], headings)
    first = rows[0][1]
    header = [_plain(cell) if has_header else f"column {place}" for place, cell in enumerate(first, 1)]
    found: Rows = {}
    for number, cells in rows[has_header:]:
        if "".join(cells[len(header) :]).strip():
            cure = (
                "A cell cannot hold a tab" if delimiter == "\t" else f"Put quotes around text that holds '{delimiter}'"
            )
            raise UsageError(f"{path}, line {number}, has {len(cells)} cells, and its first row {len(header)}. {cure}.")
        if len(cells) < len(header) and delimiter == "\t" and cells[-1].startswith('"') and cells[-1].count('"') % 2:
            raise UsageError(f"{path}, line {number}, has a cell that goes on in the next line. Save it as CSV.")
        if not has_header or list(map(_plain, cells)) != header:  # files that were joined repeat it
            found[number] = dict(zip(header, cells, strict=False))
    return found


def column_among(names: Iterable[str], columns: Container[str]) -> str | None:
    """The first of these names that is a column."""
    return next((name for name in names if name in columns), None)


def is_number(cell: object) -> bool:
    """With a decimal point or a decimal comma."""
    return bool(_NUMBER.fullmatch(str(cell).strip()))


def cell_label(cell: Any) -> Any:
    """An empty one stays, as it may stand for no tags."""
    return cell.strip() if isinstance(cell, str) else cell


def _json_rows(path: Path, content: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(content.split("\n"), 1):
        if line.strip():
            with naming(f"{path}, line {number},", "JSON", 'Each line should be such as {"text": "..."}.'):
                row = json.loads(line)
                yield number, {"text": row} if isinstance(row, str) else {_plain(key): row[key] for key in row.keys()}  # noqa: SIM118


def _cells(path: Path, content: str, headings: Collection[str]) -> tuple[str, list[_Cells]]:
    """The delimiter, and each row that is not empty. Spreadsheets write semicolons in much of the world."""
    lines = content.split("\n")
    if declared := re.fullmatch(r'"?sep=(.)"?[ ,;]*', lines[0], re.IGNORECASE):
        lines[0] = ""
    names = re.split("[,;|]", lines[0])
    is_csv = path.suffix.lower() == ".csv" or ("\t" not in content and names[1:] and _plain(names[-1]) in headings)
    delimiter = "\t"
    if declared:
        delimiter = declared[1]
    elif is_csv:
        delimiter = _delimiter(lines)
    if delimiter == "\t" and not is_csv:
        rows = list(_tabbed(lines))
    else:
        csv.field_size_limit(max(len(content), csv.field_size_limit()))
        table = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True, strict=True)
        with naming(path, "a table", "Check its quotes."):
            rows = [(table.line_num, cells) for cells in table]
    return delimiter, [(number, cells) for number, cells in rows if "".join(cells).strip()]


def _delimiter(lines: Sequence[str]) -> str:
    """The one that most lines have, outside quotes. Sentences hold commas, so any other wins a tie."""
    bare = [_QUOTED.sub("", line) for line in lines[:_LINES_SEEN] if line.strip()]
    best = max("\t;|,", key=lambda mark: sum(mark in line for line in bare))
    has_it = [best in line for line in bare]
    return best if any(has_it[:_MOST_TITLES]) and 2 * sum(has_it) > len(bare) else ","


def _tabbed(lines: Sequence[str]) -> Iterator[_Cells]:
    """A quote is text, unless the file's writer plainly added it: around the first cell, or doubled inside another."""
    first = next((line for line in lines if line.strip()), "").split("\t")
    quotes_all = all(_QUOTED.fullmatch(cell) and _HEADING.fullmatch(cell[1:-1]) for cell in first)
    for number, line in enumerate(lines, 1):
        cells = line.split("\t")
        for place, cell in enumerate(cells):
            if (quoted := _QUOTED.fullmatch(cell)) and (quotes_all or '""' in quoted[1]):
                cells[place] = quoted[1].replace('""', '"')
        yield number, cells


def _first_row(rows: Sequence[_Cells], headings: Collection[str]) -> int:
    """Before a header there may be titles: any rows if it has a known heading, and otherwise rows of one cell."""
    table = [cells for _, cells in rows]
    top = list(enumerate(table[: _MOST_TITLES + 1]))
    known = (place for place, cells in top if _has_heading(cells, headings) and (place == 0 or _are_names(cells)))
    wide = (place for place, cells in top if sum(bool(cell.strip()) for cell in cells) > 1)
    place = next(chain(known, wide), 0)
    return place if place and _is_header(table[place:], headings) else 0


def _has_heading(cells: Sequence[str], headings: Collection[str]) -> bool:
    return any(_plain(cell) in headings for cell in cells)


def _are_names(cells: Sequence[str]) -> bool:
    return all(_HEADING.fullmatch(cell.strip()) for cell in cells)


def _is_header(rows: Sequence[Sequence[str]], headings: Collection[str]) -> bool:
    """One with a known heading, or with nothing but names. No heading comes again in its column."""
    first = rows[0]
    others = [row for row in rows[1:] if row != first]
    if any(map(is_number, first)) or any(a == b != "" for row in others for a, b in zip(first, row, strict=False)):
        return len(first) == 1 and _plain(first[0]) in headings
    if _has_heading(first, headings):
        return True
    words = [_plain(cell).split("_") for cell in first if " " in cell.strip()]
    are_known = all(any(word in headings for word in each) for each in words)
    return are_known and _are_names(first)


def _plain(column: str) -> str:
    return "_".join(column.lower().split())
