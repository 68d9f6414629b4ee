"""The record by which a plugin adds a rewrite."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from onnxlens.editing.editor import Editor
from onnxlens.support.records import NamedRecord, NoOptions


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
    advised_options: Mapping[str, Any] | None = None
    """For one that converts the whole model: the options with which `advise` tries it last, if it has samples."""
