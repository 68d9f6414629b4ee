"""Keeping names from a model from acting as anything but text."""


def printable(text: str) -> str:
    """Control characters, line breaks and invisible marks spelt out, as Python would: ESC is `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
