"""The record by which a plugin tells what an open axis is for, so that a realistic size can be chosen for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from onnxlens.support.records import NamedRecord

Role: TypeAlias = Literal["batch", "length", "cache", "cache and length", "image"]
"""A cache is a length that may be 0."""


class OpenAxis(NamedTuple):
    """An axis of an input whose size is not given."""

    label: str
    """What the model calls it."""
    input: str
    position: int | None
    """None if the input's shape only depends on it."""
    rank: int


@dataclass(frozen=True, kw_only=True)
class AxisRoles(NamedRecord):
    """The naming habits of a family of models."""

    role_of: Callable[[OpenAxis], Role | None]
    """None if it cannot tell. The axis's position then decides."""


def is_mask(name: str) -> bool:
    """Whether an input says which positions of another one count."""
    return "mask" in name.lower()
