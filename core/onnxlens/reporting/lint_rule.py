"""The record by which a plugin adds a rule to `onnxlens lint`, and what a rule finds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from onnxlens.support.records import NamedRecord


@dataclass(frozen=True)
class Fix:
    """A transform that mends a fault. The report makes a command of it."""

    transform: str
    options: Mapping[str, Any] = field(default_factory=dict)
    """As `onnxlens.transform` takes them."""
    verified: bool = True
    """False where the result cannot be held against the original, so that the command needs --no-verify."""
    certain: bool = True
    """If not, it is tried on a copy, and is offered only if the rule then finds nothing that it was to mend."""


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a model."""

    message: str
    """A sentence or two that say what will happen. The report names the node."""
    node: str | None = None
    input: str | None = None
    axis: int | None = None
    fix: Fix | None = None


@dataclass(frozen=True, kw_only=True)
class LintRule(NamedRecord):
    """One kind of fault. With an error a model does not load, or gives no answer; with a warning it runs."""

    severity: Literal["error", "warning"]
    find: Callable[[Any], Iterable[Fault]]
    """Gets a `ReadOnlyModel`. If it raises, the report says that the rule was not checked, and why."""
