"""The record by which a plugin says what an op costs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from onnxlens.algebra.types import Dim
from onnxlens.shapes.node_view import NodeView
from onnxlens.support.records import OpRecord


@dataclass(frozen=True, kw_only=True)
class MacCounter(OpRecord):
    """What an op costs. `count` returns its MACs, 0 if it is free, or raises `Unknown` with a reason."""

    count: Callable[[NodeView], Dim]
    bytes_read: Callable[[NodeView], Dim] | None = None
    """For an op that reads less than all of its inputs."""
    parameters: Callable[[NodeView], Mapping[int, Dim]] | None = None
    """By input index, how many parameters a stored input holds, where its type and shape mislead."""
    weight_attributes: Collection[str] = ()
    """The attributes that hold weights, which then count as stored tensors do."""
    side_files: Callable[[NodeView], Iterable[str]] | None = None
    """The files that hold more of the model, relative to its folder. They count in its size."""
