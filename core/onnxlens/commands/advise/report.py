"""A plan for one provider, as data and as tables and notes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from onnxlens.commands.partition.report import Verdict, share_cell
from onnxlens.commands.transform.report import TransformReport
from onnxlens.commands.verifying.sections import verification_sections
from onnxlens.reporting.figures import percent, sizes_text, whole_cell
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.runtime.verification import Verification
from onnxlens.support.text import plural

CAVEAT = "This predicts partitions. It is no promise of latency: measure on the device."

_MAX_BLOCKERS = 5


@dataclass(frozen=True)
class Standing:
    """How much of a model a provider takes."""

    partitions: int
    mac_share: float | None
    node_share: float
    verdict: Verdict

    def __str__(self) -> str:
        share, of = (self.node_share, "nodes") if self.mac_share is None else (self.mac_share, "MACs")
        return f"{plural(self.partitions, 'partition')} with {percent(share)} of {of}"


@dataclass(frozen=True)
class AdviceStep:
    """One transform of a plan, and what it gains."""

    transform: str
    command: str
    before: Standing
    after: Standing
    error: Verification | None
    """For an approximate transform, how far the outputs moved."""


@dataclass(frozen=True)
class Blocker:
    """An op that the provider still refuses after the plan."""

    op: str
    nodes: int
    reason: str
    if_taken: Standing


@dataclass(frozen=True, kw_only=True)
class AdviceReport(Report):
    """A plan that gets a model onto one provider."""

    kind: ClassVar[str] = "advice"

    model: str
    provider: str
    before: Standing
    steps: tuple[AdviceStep, ...]
    blockers: tuple[Blocker, ...]
    """The most rewarding first."""
    guessed_sizes: Mapping[str, int]
    """Sizes that the plan fixes though the user gave none."""
    approximate_left: tuple[str, ...]
    """Approximate transforms that might help, had they been allowed."""
    notes: tuple[str, ...]
    plugins: tuple[str, ...]
    applied: TransformReport | None = None

    @property
    def after(self) -> Standing:
        """The standing at the end of the plan."""
        return self.steps[-1].after if self.steps else self.before

    @property
    def title(self) -> str:
        return f"{self.model} on {self.provider}: {self.before}{f' → {self.after}' if self.steps else ''}"

    def sections(self) -> Sequence[Section]:
        applied = verification_sections(self.applied.verification) if self.applied else []
        written = [Note("Applied", [f"Written to {self.applied.output}"]).keyed("applied")] if self.applied else []
        return [*self._plan(), Note("Notes", [*self._remarks(), CAVEAT]).keyed("notes"), *applied, *written]

    def _plan(self) -> Iterator[Section]:
        if self.steps:
            columns = ("Step", "Partitions", "Share of MACs", "Verdict")
            yield Table(
                f"Plan for {self.provider}", columns, [_row(n, step) for n, step in enumerate(self.steps, 1)]
            ).keyed("plan")
            yield Note("Commands", [step.command for step in self.steps], commands=True).keyed("commands")
        else:
            whole = self.before.node_share == 1
            yield Note(
                f"Plan for {self.provider}", ["It takes the whole model." if whole else "No transform helps."]
            ).keyed("plan")
        for step in self.steps:
            if step.error:
                yield next(verification_sections(step.error, f"Error of {step.transform}"))
        if self.blockers:
            columns = ("Nodes", "Partitions", "MACs", "Refused")
            rows = list(map(_blocker_row, self.blockers[:_MAX_BLOCKERS]))
            yield Table(f"If {self.provider} also took these", columns, rows).keyed("blockers")

    def _remarks(self) -> Iterator[str]:
        yield from self.notes
        if self.guessed_sizes:
            yield f"The plan guesses {sizes_text(self.guessed_sizes)}. Give your own sizes with --dim or --shape."
        if self.approximate_left:
            yield f"--allow-approximate would also try {', '.join(self.approximate_left)}."
        if self.plugins:
            yield f"Outside plugins: {', '.join(self.plugins)}"

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "provider": self.provider,
            "before": asdict(self.before),
            "after": asdict(self.after),
            "steps": [{**asdict(step), "error": step.error and step.error._plain()} for step in self.steps],
            "blockers": list(map(asdict, self.blockers)),
            "guessed_sizes": dict(self.guessed_sizes),
            "approximate_left": list(self.approximate_left),
            "notes": list(self.notes),
            "plugins": list(self.plugins),
            "applied": self.applied and self.applied.data(),
        }


def _row(number: int, step: AdviceStep) -> list[str | Cell]:
    before, after = step.before, step.after
    shares = f"{share_cell(before.mac_share).text} → {share_cell(after.mac_share).text}"
    partitions = Cell(f"{before.partitions:,} → {after.partitions:,}", after.partitions)
    return [
        f"{number}. {step.transform}",
        partitions,
        Cell(shares, after.mac_share),
        Cell(after.verdict, after.verdict),
    ]


def _blocker_row(blocker: Blocker) -> list[str | Cell]:
    counts = map(whole_cell, (blocker.nodes, blocker.if_taken.partitions))
    return [*counts, share_cell(blocker.if_taken.mac_share), f"{blocker.op}: {blocker.reason}"]
