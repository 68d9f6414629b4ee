"""The record by which a plugin says what a provider accepts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxlens.providers.offer import Group, OfferedNode
from onnxlens.support.records import NamedRecord, NoOptions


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
