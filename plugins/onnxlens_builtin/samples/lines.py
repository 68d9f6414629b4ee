"""The sentences, or pairs of them, in a text file, and their labels."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnxlens.api import SampleTarget, UsageError
from onnxlens_builtin.samples.tables import (
    LABEL_COLUMNS,
    Rows,
    cell_label,
    column_among,
    content_of,
    is_number,
    rows_in,
)

_KNOWN_COLUMNS = (
    "text text_pair, sentence1 sentence2, text1 text2, text_a text_b, sentence_a sentence_b, premise hypothesis, "
    "question1 question2, question context, question sentence, question passage, query passage, query document, "
    "query text, tokens, text, sentence, review, prompt, instruction, query, question, content, comment, message, "
    "body, input"
)
_HEADINGS = {*_KNOWN_COLUMNS.replace(",", "").split(), *LABEL_COLUMNS}
_LABELLED_LINES = r"__label__(?P<label>\S+)\s+(?P<text>.*)", r"(?P<text>.*\D)[,;|] ?(?P<label>\d)"
_CHAT = "messages"
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_HOW = "Give it a header, with the column 'text', and 'text_pair' for the second of a pair."


class Line(NamedTuple):
    """One sample."""

    name: str
    texts: tuple[Any, ...]
    """Each a string, or a list of words that have a label each."""
    label: Any = None
    is_prompt: bool = False
    """Whether its one text is a chat: a list of messages at first, and then what the template makes of it."""


def lines_in(path: Path, target: SampleTarget) -> list[Line]:
    """The report counts those that have no text."""
    rows = _plain_rows(path) if path.suffix.lower() == ".txt" else None
    is_table = rows is None
    rows = rows_in(path, _HEADINGS, target) if rows is None else rows
    if not rows:
        return []
    if isinstance(next(iter(rows.values())).get(_CHAT), list):
        return [_chat(f"{path}, line {number}", row) for number, row in rows.items()]
    columns = _text_columns(path, list(rows.values()))
    label = _label_column(list(rows.values()), columns)
    if is_table or label:
        where = f", and its labels in {label!r}" if label and not target.labels else ""
        places = list(next(iter(rows.values())))
        # What looks like a heading may be a sample, which no report must quote.
        names = (repr(name) if name in _HEADINGS else f"column {places.index(name) + 1}" for name in columns)
        target.note(f"The text of {path.name} is in {' and '.join(names)}{where}")
    found = [
        Line(f"{path}, line {number}", _texts(path, number, row, columns), cell_label(row.get(label or "")))
        for number, row in rows.items()
    ]
    if empty := sum(not any(line.texts) for line in found):
        target.note(f"{empty:,} of the {len(found):,} rows of {path.name} have no text, and were left out")
    return found


def _chat(name: str, row: Mapping[str, Any]) -> Line:
    """If the assistant has the last word, that is the label, and is to be written again."""
    messages = row.get(_CHAT)
    are_whole = isinstance(messages, list) and all(isinstance(each, dict) and "role" in each for each in messages)
    if not (messages and are_whole):
        raise UsageError(f'{name} has no list of messages, each such as {{"role": "user", "content": "..."}}.')
    if messages[1:] and messages[-1]["role"] == "assistant":
        return Line(name, (messages[:-1],), messages[-1].get("content"), is_prompt=True)
    return Line(name, (messages,), row.get("label"), is_prompt=True)


def labels_in_order(path: Path, count: int, target: SampleTarget) -> list[Any]:
    """From a file with one for each sample: on each line, or in a column."""
    rows = list(rows_in(path, LABEL_COLUMNS, target).values())
    columns = list(rows[0]) if rows else []
    column = columns[0] if len(columns) == 1 else column_among(LABEL_COLUMNS, columns)
    if column is None:
        raise UsageError(f"It is not clear where the labels of {path} are. Call their column 'label'.")
    labels = [cell_label(row.get(column)) for row in rows]
    if len(labels) == count - 1 and column not in (*LABEL_COLUMNS, "column 1"):
        labels.insert(0, column)  # a name that comes only once looks like a heading
    if len(labels) != count:
        raise UsageError(f"{path} has {len(labels):,} labels, and there are {count:,} samples. Give one for each.")
    return labels


def _plain_rows(path: Path) -> Rows | None:
    """None if it is a table with tabs. A label that every line has, as in fastText's files, is no part of the text."""
    lines = {number: line for number, line in enumerate(map(str.strip, content_of(path).split("\n")), 1) if line}
    if 2 * sum("\t" in line for line in lines.values()) > len(lines):
        return None
    for pattern in _LABELLED_LINES if len(lines) > 1 else ():
        parts = {number: re.fullmatch(pattern, line) for number, line in lines.items()}
        if all(parts.values()):
            return {number: found.groupdict() for number, found in parts.items() if found}
    return {number: {"text": line} for number, line in lines.items()}


def _texts(path: Path, number: int, row: Mapping[str, Any], columns: Sequence[str]) -> tuple[Any, ...]:
    for column in columns:
        words = row[column] if isinstance(row.get(column), list) and column == "tokens" else [row.get(column)]
        if not all(isinstance(word, str) for word in words):
            raise UsageError(f"{path}, line {number}, has no text in '{column}'. Mend it, or leave it out.")
        if any(_HALF_CHARACTER.search(str(word)) for word in words):
            raise UsageError(f"{path}, line {number}, has half a character, as from a cut emoji. Mend it.")
    return tuple(row[column].strip() if isinstance(row[column], str) else row[column] for column in columns)


def _text_columns(path: Path, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """By a usual name; or else the one column that holds sentences, or the two in a file without a header."""
    first = rows[0]
    for columns in map(str.split, _KNOWN_COLUMNS.split(", ")):
        if all(column in first for column in columns) and (columns != ["tokens"] or _are_words(first["tokens"])):
            return columns
    wordy = [name for name in first if 2 * sum(" " in str(row.get(name, "")).strip() for row in rows) >= len(rows)]
    wordy = [name for name in wordy if name not in LABEL_COLUMNS]
    is_headless = "column 1" in first
    if len(wordy) == 1 or (len(wordy) == 2 and is_headless and all(_seldom_repeats(rows, name) for name in wordy)):
        return wordy
    if is_headless and len(first) == 1:
        return list(first)
    named = "has no header" if is_headless else "names " + ", ".join(f"'{name:.30}'" for name in list(first)[:6])
    raise UsageError(f"It is not clear where the text of {path} is, as it {named}. {_HOW}")


def _are_words(cell: object) -> bool:
    return isinstance(cell, list) and all(isinstance(word, str) for word in cell)


def _seldom_repeats(rows: Sequence[Mapping[str, Any]], column: str) -> bool:
    return 2 * len({str(row.get(column)) for row in rows}) > len(rows)


def _label_column(rows: Sequence[Mapping[str, Any]], texts: Sequence[str]) -> str | None:
    """By a usual name. Without a header, it is the one beside the text that is no running number or id."""
    others = [name for name in rows[0] if name not in texts]
    if "column 1" not in rows[0]:
        return column_among(LABEL_COLUMNS, others)
    if len(others) > 1:
        is_score = {name: any("." in row.get(name, "") and is_number(row[name]) for row in rows) for name in others}
        others = [name for name in others if is_score[name] or not _seldom_repeats(rows, name)]
    return others[0] if len(others) == 1 else None
