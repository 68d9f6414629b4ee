"""Telling a caller how far some work has come."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int], None]
"""Told what is being worked on, how many steps are done, and how many there are."""


def no_progress(what: str, done: int, steps: int) -> None:
    """The `Progress` of a caller who does not watch."""
