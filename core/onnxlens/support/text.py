"""Small pieces of wording, and keeping names from a model from acting as anything but text."""

from collections.abc import Iterable, Sequence
from typing import Self


def printable(text: str) -> str:
    """Control characters, line breaks and invisible marks spelt out, as Python would: ESC is `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def plural(count: int, noun: str, irregular: str = "") -> str:
    """Such as "1 node" or "1,200 nodes"."""
    return f"{count:,} {noun if count == 1 else irregular or noun + 's'}"


class Cut(str):
    """Text that leaves something out, which a page lets its reader open."""

    rest: Sequence[str] = ()

    @classmethod
    def of(cls, rest: Sequence[str], text: str = "") -> Self:
        """By default, the text only counts the rest."""
        cut = cls(text or and_more(len(rest)))
        cut.rest = rest
        return cut


def listed(label: str, items: Iterable[str], limit: int) -> str:
    """One line of at most `limit` items, and a count of the rest."""
    shown = capped(items, limit)
    line = label + ", ".join(shown)
    return Cut.of(shown[-1].rest, line) if shown and isinstance(shown[-1], Cut) else line


def capped(lines: Iterable[str], limit: int) -> list[str]:
    """At most `limit` lines and a count of the rest. 0 is no limit."""
    whole = list(lines)
    return [*whole[:limit], Cut.of(whole[limit:])] if 0 < limit < len(whole) else whole


def and_more(count: int) -> str:
    """What stands for the items that a list leaves out."""
    return f"and {count:,} more"
