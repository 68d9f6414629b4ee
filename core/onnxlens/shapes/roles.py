"""The record by which a plugin tells what an open axis is for, so that a realistic size can be chosen for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from onnx import ModelProto

from onnxlens.model.ends import ends_of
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


def is_mask(name: str, model: ModelProto | None = None) -> bool:
    """Whether an input says which positions of another one count. With its `model`, it may have been renamed."""
    name = ends_of(model)["renamed"].get(name, name) if model else name
    return "mask" in name.lower()
