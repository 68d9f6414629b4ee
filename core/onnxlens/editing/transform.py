"""The record by which a plugin adds a rewrite."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from onnxlens.editing.editor import Editor
from onnxlens.support.records import NamedRecord, NoOptions

Objective: TypeAlias = Literal["speed", "size"]
Stage: TypeAlias = Literal["exact", "smaller", "numbers"]
"""In their order: rewrites that are right to rounding; less work, with `--prune` only; and cheaper numbers."""


def _unknown_promise(macs: Mapping[str, float]) -> float:
    """After the recipes that are made for such a model, and before the long shots."""
    return 0.25


@dataclass(frozen=True)
class Recipe:
    """One way to use a transform, which `optimize` tries and measures."""

    label: str
    """What its report calls the result, such as "static int8"."""
    options: Mapping[str, Any] = field(default_factory=dict)
    objectives: Collection[Objective] = ("speed", "size")
    """The goals that it may serve."""
    needs_live: bool = False
    """Whether it can pay only on another provider than the CPU's."""
    stage: Stage | None = None
    """It starts from the best of the stage before. By default "numbers" if its transform is lossy, or else "exact"."""
    needs_batch: bool = False
    """Whether it can pay only under `--batch`."""
    promise: Callable[[Mapping[str, float]], float] = _unknown_promise
    """How likely it is to win, from 0 to 1, given each op type's share of the MACs. The likeliest is tried first."""
    promise_in_steps: float = 0
    """The same for the share of the time that a model spends writing token by token."""


@dataclass(frozen=True, kw_only=True)
class Transform(NamedRecord):
    """A rewrite of a model. onnxlens checks, verifies and saves what it makes."""

    summary: str
    apply: Callable[[Editor, Any], None]
    """Edits the model, and tells the editor what it changed and what it left alone."""
    options: type = NoOptions
    """A dataclass whose fields all have defaults. Each becomes a flag."""
    rewrites: Collection[str] = ()
    """The op types that it rewrites, or types such as "int64". `advise` tries it where a provider refuses one."""
    fixes_shapes: bool = False
    """Whether it makes dynamic shapes static. `advise` tries it first on a model that has some."""
    approximate: bool = False
    """Whether outputs are meant to change a little."""
    default_goal: Mapping[str, float] | None = None
    """For a lossy one: its result is judged on real samples, with these default limits in place of a task's own.

    Options that subclass `GoalOptions` let the user set others.
    """
    advised_options: Mapping[str, Any] | None = None
    """Those with which `advise` tries it. Without `rewrites` it converts the whole model: last, and on samples."""
    recipes: Sequence[Recipe] = ()
    """The candidates that it gives `optimize`."""
    changes_padding: bool = False
    """Whether outputs may change at the positions that a mask marks as padding. All others must stay."""
    caution: str = ""
    """What a report must say of any result, such as that it is fitted to its samples."""
    changes_ends: bool = False
    """Whether it changes the inputs or outputs. One that was an inner value is held against that value."""
    batch_axes: Callable[[Editor, Any], Mapping[str, int]] | None = None
    """For one that frees the batch: its axis in each input of the original that has one.

    The result is then verified on batches, against the original on their samples one by one.
    """
