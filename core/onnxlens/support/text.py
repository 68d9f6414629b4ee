"""Small pieces of wording, and keeping names from a model from acting as anything but text."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """Control characters, line breaks and invisible marks spelt out, as Python would: ESC is `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def plural(count: int, noun: str, irregular: str = "") -> str:
    """Such as "1 node" or "1,200 nodes"."""
    return f"{count:,} {noun if count == 1 else irregular or noun + 's'}"


def capped(lines: Iterable[str], limit: int) -> list[str]:
    """At most `limit` lines and a count of the rest. 0 is no limit."""
    listed = list(lines)
    return [*listed[:limit], and_more(len(listed) - limit)] if 0 < limit < len(listed) else listed


def and_more(count: int) -> str:
    """What stands for the items that a list leaves out."""
    return f"and {count:,} more"
