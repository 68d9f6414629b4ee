"""A report for people: tables and notes.

These unpack as tuples of their fields. What formatters need besides is in attributes, so that stays true.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self, TypeAlias

Tone: TypeAlias = Literal["plain", "good", "bad"]


class _Cell(NamedTuple):
    text: str
    """For reading, such as "1.43 G"."""
    value: int | float | str | None = None
    """For computing: the exact number or formula."""
    share: float | None = None
    """A part of the whole, from 0 to 1, which a formatter may draw as a bar."""
    tone: Tone = "plain"


class _Table(NamedTuple):
    title: str
    columns: Sequence[str]
    """Headings, or nothing for a list of labels and what they label."""
    rows: Sequence[Sequence[str | Cell]]


class _Note(NamedTuple):
    title: str
    lines: Sequence[str]
    tone: Tone = "plain"
    commands: bool = False
    """Whether the lines are shell commands, which must survive being copied."""


class Cell(_Cell):
    """A figure in a table. Any other cell is a str."""

    lower_bound = False
    """Whether the value leaves out something unknown."""


class _Keyed:
    key = ""
    """What the section is, such as "totals". Unlike its title, this does not change."""

    def keyed(self, key: str) -> Self:
        """Gives the section its key, and returns it."""
        self.key = key
        return self


class Table(_Table, _Keyed):
    """A section of rows and columns."""


class Note(_Note, _Keyed):
    """A section of lines."""


Section: TypeAlias = Table | Note
