"""The sentences, or pairs of them, in a text file."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnxlens.api import SampleTarget, UsageError, read_text
from onnxlens_builtin.samples.reading import naming

_KNOWN_COLUMNS = (
    "text text_pair, sentence1 sentence2, text1 text2, text_a text_b, sentence_a sentence_b, premise hypothesis, "
    "question1 question2, question context, question sentence, question passage, query passage, query document, "
    "query text, text, sentence, review, prompt, query, question, content, comment, message, body, input"
)
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_HOW = "Call its column 'text', and the second of a pair 'text_pair'."


class Line(NamedTuple):
    """One sample."""

    name: str
    texts: tuple[str, ...]


def lines_in(path: Path, target: SampleTarget) -> list[Line]:
    """Empty ones are passed over."""
    content = read_text(path)
    if "\0" in content:
        raise UsageError(f"{path} is not in UTF-8. Save it as UTF-8.")
    if path.suffix.lower() == ".txt":
        numbered = enumerate(map(str.strip, content.split("\n")), 1)
        return [Line(f"{path}, line {number}", (text,)) for number, text in numbered if text]
    rows = dict(_json_rows(path, content) if path.suffix.lower() == ".jsonl" else _table_rows(path, content))
    if not rows:
        return []
    columns = _text_columns(path, list(rows.values()))
    target.note(f"The text of {path.name} is in {' and '.join(map(repr, columns))}")
    found = [Line(f"{path}, line {number}", _texts(path, number, row, columns)) for number, row in rows.items()]
    return [line for line in found if any(line.texts)]


def _texts(path: Path, number: int, row: Mapping[str, Any], columns: Sequence[str]) -> tuple[str, ...]:
    for column in columns:
        if not isinstance(row.get(column), str):
            raise UsageError(f"{path}, line {number}, has no text in '{column}'. Mend it, or leave it out.")
        if _HALF_CHARACTER.search(row[column]):
            raise UsageError(f"{path}, line {number}, has half a character, as from a cut emoji. Mend it.")
    return tuple(row[column].strip() for column in columns)


def _json_rows(path: Path, content: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(content.split("\n"), 1):
        if line.strip():
            with naming(f"{path}, line {number},", "JSON", 'Each line should be such as {"text": "..."}.'):
                row = json.loads(line)
                yield number, {"text": row} if isinstance(row, str) else {_plain(key): row[key] for key in row.keys()}  # noqa: SIM118


def _table_rows(path: Path, content: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The header shows the delimiter, as spreadsheets write semicolons in much of the world."""
    header_line = content.lstrip().partition("\n")[0]
    delimiter = "\t" if path.suffix.lower() == ".tsv" else max(",;\t|", key=header_line.count)
    with naming(path, "a table", "Check its quotes."):
        try:
            rows = _cells(content, delimiter, csv.QUOTE_MINIMAL)
        except csv.Error:
            if path.suffix.lower() != ".tsv":
                raise
            rows = _cells(content, delimiter, csv.QUOTE_NONE)  # in GLUE's files and their kin, a quote is text
    header = [_plain(cell) for _, cells in rows[:1] for cell in cells]
    for number, cells in rows[1:]:
        if "".join(cells[len(header) :]).strip():
            raise UsageError(
                f"{path}, line {number}, has {len(cells)} cells, and its first line {len(header)}. "
                f"Start the file with its header, and put quotes around text that holds '{delimiter}'."
            )
        if list(map(_plain, cells)) != header:  # files that were joined repeat it
            yield number, dict(zip(header, cells, strict=False))


def _cells(content: str, delimiter: str, quoting: Any) -> list[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its last line."""
    csv.field_size_limit(max(len(content), csv.field_size_limit()))
    table = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True, quoting=quoting, strict=True)
    return [(table.line_num, cells) for cells in table if "".join(cells).strip()]


def _plain(column: str) -> str:
    return "_".join(column.lower().split())


def _text_columns(path: Path, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """By a usual name; or else the one column that holds sentences, if it has a header."""
    for columns in map(str.split, _KNOWN_COLUMNS.split(", ")):
        if all(column in rows[0] for column in columns):
            return columns
    wordy = [name for name in rows[0] if sum(" " in str(row.get(name, "")).strip() for row in rows) > len(rows) / 2]
    if len(wordy) == 1 and _may_be_a_heading(wordy[0]):
        return wordy
    if not all(map(_may_be_a_heading, filter(None, rows[0]))):  # it may be a sample, which no report must quote
        raise UsageError(f"It is not clear where the text of {path} is, as its first line names no columns. {_HOW}")
    named = ", ".join(f"'{name:.30}'" for name in list(rows[0])[:6])
    raise UsageError(f"It is not clear where the text of {path} is, as its first line names {named}. {_HOW}")


def _may_be_a_heading(name: str) -> bool:
    return name.isidentifier() and name.count("_") < 2
