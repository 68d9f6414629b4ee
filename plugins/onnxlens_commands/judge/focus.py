"""What the user wants compared."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnxlens.model.graph import Graph
from onnxlens.model.storage import Array
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens_commands.judge.goals import read_drop

_ROW = re.compile(r"(.+)\[(?::, ?)?(-?\d+)\]")


@dataclass(frozen=True)
class Focus:
    """The flags that all commands which judge have in common."""

    outputs: Sequence[str] = ()
    """By default, all."""
    mask: str | None = None
    tasks: Sequence[str] = ()
    """Each as [OUTPUT=]NAME."""
    drops: Mapping[str, float] = field(default_factory=dict)
    batch: int | None = None
    limited: Collection[str] = ()
    """The metrics that the user has set limits on, which may tell the task."""
    passed_on: Sequence[str] = ()
    """The original's outputs that a candidate takes as inputs, since it was cut out from there."""
    only_as_given: bool = False
    """Whether each model reads the samples in its own way, so that no other input can be made for both."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Focus:
        """From a caller's `JudgeArguments`."""
        tasks = arguments.get("task")
        if isinstance(tasks, Mapping):
            tasks = [f"{output}={name}" for output, name in tasks.items()]
        drops = {name: read_drop(name, written) for name, written in (arguments.get("max_drop") or {}).items()}
        batch = arguments.get("batch")
        if batch is not None and not (isinstance(batch, int) and batch >= 1):
            raise UsageError("batch must be a whole number, 1 or more.")
        return cls(_listed(arguments.get("judge")), arguments.get("mask"), _listed(tasks), drops, batch, tuple(drops))

    def limiting(self, metrics: Collection[str]) -> Focus:
        """With limits on these too."""
        return replace(self, limited=(*self.limited, *metrics))

    def candidate_feed(self, feed: Mapping[str, Array], results: Mapping[str, Any]) -> Mapping[str, Array]:
        """From the original's inputs and outputs."""
        return {**feed, **{name: results[name] for name in self.passed_on}}

    def judged(self, graph: Graph) -> dict[str, int | None]:
        """The outputs that count, each with the row that is picked of it. Raises if the graph lacks a name."""
        inputs = [value.name for value in graph.inputs]
        if self.mask is not None and self.mask not in inputs:
            raise unknown_name("input", self.mask, inputs)
        judged: dict[str, int | None] = {}
        for word in self.outputs or graph.outputs:
            picked = None if word in graph.outputs else _ROW.fullmatch(word)
            name = picked[1] if picked else word
            if name not in graph.outputs:
                raise unknown_name("output", name, graph.outputs)
            judged[name] = int(picked[2]) if picked else None
        return judged


def _listed(words: str | Sequence[str] | None) -> Sequence[str]:
    return [words] if isinstance(words, str) else words or ()
