"""What plugins yield: one frozen record for each thing that they provide."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxlens.model.edit import Editor
    from onnxlens.providers.offer import Group, OfferedNode
    from onnxlens.reporting import Report
    from onnxlens.shapes.dims import Dim
    from onnxlens.shapes.node_view import NodeView
    from onnxlens.shapes.tensor import Tensor


@dataclass(frozen=True, kw_only=True)
class Record:
    replaces: bool = False
    """Must be True to take the place of a built-in."""

    def _validate(self) -> None:
        """Catch at loading what would otherwise fail far from its cause."""
        for field in fields(self):
            value, kind = getattr(self, field.name), str(field.type)
            wrong = (kind == "str" and not isinstance(value, str)) or (
                kind.startswith("Callable") and not callable(value)
            )
            if wrong and not (value is None and kind.endswith("| None")):
                raise TypeError(f"{type(self).__name__}.{field.name} cannot be {value!r:.40}")
            if field.name == "options" and not is_dataclass(value()):
                raise TypeError(f"{type(self).__name__}.options must be a dataclass")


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


@dataclass(frozen=True)
class NoOptions:
    """The options of a transform or a checker that has none."""


@dataclass(frozen=True, kw_only=True)
class Transform(NamedRecord):
    """A rewrite of a model. The core checks, verifies and saves what it makes."""

    summary: str
    apply: Callable[[Editor, Any], None]
    """Edits the model, and tells the editor what it changed and what it left alone."""
    options: type = NoOptions
    """A dataclass whose fields all have defaults. Each becomes a flag."""
    rewrites: Collection[str] = ()
    """The op types that it removes or rewrites. `advise` tries it where a provider refuses one."""
    fixes_shapes: bool = False
    """Whether it makes dynamic shapes static. `advise` tries it first on a model that has some."""
    approximate: bool = False
    """Whether outputs are meant to change a little."""


@dataclass(frozen=True, kw_only=True)
class EpChecker(NamedRecord):
    """What an execution provider accepts. Every callable gets an instance of `options` last."""

    summary: str
    check: Callable[[OfferedNode, Any], str | None]
    """None accepts the node. A string refuses it, in words that a user can act on."""
    options: type = NoOptions
    """A dataclass whose fields all have defaults. `--ort-version` sets one called `ort_version`."""
    units: Callable[[Sequence[OfferedNode], Any], Iterable[Sequence[OfferedNode]]] | None = None
    """The sets of nodes that are judged as one. Only the first node of each is checked."""
    stop_ops: Callable[[Any], Collection[str]] | None = None
    """Op types that are refused together with all that follows them."""
    drop_group: Callable[[Group, Any], str | None] | None = None
    """Why a finished group goes back to the CPU, if it does."""
    warnings: Callable[[Group, Any], Iterable[str]] | None = None
    """What may still go wrong with a group that is taken."""
    notes: Callable[[Any], Iterable[str]] | None = None
    """What a reader should know of every prediction for this provider."""


@dataclass(frozen=True, kw_only=True)
class Formatter(NamedRecord):
    """Turns any report into text."""

    suffix: str
    """The file suffix, with its dot, that picks this format."""
    render: Callable[[Report], str]
    render_terminal: Callable[[Report, int, bool], str] | None = None
    """Used in place of `render` on a terminal, given its width and whether colour is wanted."""
