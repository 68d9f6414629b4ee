"""What plugins yield: one frozen record for each thing that they provide."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxlens.reporting import Report
    from onnxlens.shapes.dims import Dim
    from onnxlens.shapes.node_view import NodeView
    from onnxlens.shapes.tensor import Tensor


@dataclass(frozen=True, kw_only=True)
class Record:
    replaces: bool = False
    """Must be True to take the place of a built-in."""


@dataclass(frozen=True, kw_only=True)
class OpRecord(Record):
    op_type: str
    domain: str = ""


@dataclass(frozen=True, kw_only=True)
class NamedRecord(Record):
    name: str


@dataclass(frozen=True, kw_only=True)
class ShapeRule(OpRecord):
    """How an op's outputs follow from its inputs."""

    infer: Callable[[NodeView], Tensor | Sequence[Tensor]]


@dataclass(frozen=True, kw_only=True)
class MacCounter(OpRecord):
    """What an op costs. `count` returns its MACs, 0 if it is free, or raises `Unknown` with a reason."""

    count: Callable[[NodeView], Dim]
    bytes_read: Callable[[NodeView], Dim] | None = None
    """For an op that reads less than all of its inputs."""
    parameters: Callable[[NodeView], Mapping[int, Dim]] | None = None
    """By input index, how many parameters a stored input holds, where its type and shape mislead."""


@dataclass(frozen=True, kw_only=True)
class Formatter(NamedRecord):
    """Turns any report into text."""

    suffix: str
    """The file suffix, with its dot, that picks this format."""
    render: Callable[[Report], str]
    render_terminal: Callable[[Report, int, bool], str] | None = None
    """Used in place of `render` on a terminal, given its width and whether colour is wanted."""
