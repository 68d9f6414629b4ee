"""A report for people: tables and notes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

Tone: TypeAlias = Literal["plain", "good", "bad"]


class Cell(NamedTuple):
    """A figure in a table. Any other cell is a str."""

    text: str
    """For reading, such as "1.43 G"."""
    value: int | float | str | None = None
    """For computing: the exact number or formula."""
    share: float | None = None
    """A part of the whole, from 0 to 1, which a formatter may draw as a bar."""
    tone: Tone = "plain"
    lower_bound: bool = False
    """Whether the value leaves out something unknown."""


class Table(NamedTuple):
    """A section of rows and columns."""

    title: str
    columns: Sequence[str]
    """Headings, or nothing for a list of labels and what they label."""
    rows: Sequence[Sequence[str | Cell]]
    key: str = ""
    """What the section is, such as "totals". Unlike its title, this does not change."""

    def keyed(self, key: str) -> Table:
        """The same, with this key."""
        return self._replace(key=key)


class Note(NamedTuple):
    """A section of lines."""

    title: str
    lines: Sequence[str]
    tone: Tone = "plain"
    commands: bool = False
    """Whether the lines are shell commands, which must survive being copied."""
    key: str = ""

    def keyed(self, key: str) -> Note:
        """The same, with this key."""
        return self._replace(key=key)


Section: TypeAlias = Table | Note
