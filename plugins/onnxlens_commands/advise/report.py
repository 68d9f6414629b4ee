"""A plan for one provider, as data and as tables and notes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from onnxlens.reporting.figures import percent, sizes_text, whole_cell
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.text import plural
from onnxlens_commands.judge.sections import deciding_figures, verification_sections
from onnxlens_commands.judge.verification import Verification
from onnxlens_commands.partition.report import share_cell, verdict_cell
from onnxlens_commands.partition.result import ProviderResult, Verdict
from onnxlens_commands.transform.report import TransformReport

CAVEAT = "This predicts partitions. It is no promise of latency: measure on the device."

_MAX_BLOCKERS = 5


@dataclass(frozen=True)
class Standing:
    """How much of a model a provider takes."""

    partitions: int
    mac_share: float | None
    node_share: float
    verdict: Verdict
    why: str = ""
    """What decides the verdict."""
    copies: int = 0
    node_by_node: bool = False

    @classmethod
    def _of(cls, result: ProviderResult) -> Standing:
        shares = result.mac_share, result.node_share
        return cls(len(result.partitions), *shares, result.verdict, result.why, result.copies, result.node_by_node)

    @property
    def _pieces(self) -> int:
        """How many there are of what the provider is judged by."""
        return self.copies if self.node_by_node else self.partitions

    def __str__(self) -> str:
        share, of = (self.node_share, "nodes") if self.mac_share is None else (self.mac_share, "MACs")
        pieces = plural(self.copies, "copy", "copies") if self.node_by_node else plural(self.partitions, "partition")
        return f"{pieces} with {percent(share)} of {of}"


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
    fixed_shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    """The shapes that the plan ties inputs to."""
    failures: tuple[str, ...] = ()
    """Why the release that was named would not load the model."""
    refusal: str | None = None
    """Why the first step cannot be verified, if `report` tried it."""
    _wants_samples: bool = False
    """Whether conversions were allowed and might help, but there were no samples to judge them on."""

    @property
    def after(self) -> Standing:
        """The standing at the end of the plan."""
        return self.steps[-1].after if self.steps else self.before

    @property
    def _is_worth_following(self) -> bool:
        return bool(self.steps) and self.after.verdict != "no" and not self.refusal

    @property
    def conclusion(self) -> str:
        """The verdict that the plan reaches."""
        if self.failures:
            return "The release does not load the model, so no plan helps until that is mended."
        verdict = f"{self.after.verdict}: {self.after.why}"
        if self.refusal:
            return f"A plan would start with {self.steps[0].transform}, which could not be verified. {self.refusal}"
        if self.steps:
            return f"After {plural(len(self.steps), 'step')}, the verdict on {self.provider} is {verdict}."
        reason = "It takes the whole model" if self.before.node_share == 1 else "No transform helps"
        return f"{reason}. The verdict on {self.provider} stays {verdict}."

    @property
    def title(self) -> str:
        return f"{self.model} on {self.provider}: {self.before}{f' → {self.after}' if self.steps else ''}"

    def sections(self) -> Sequence[Section]:
        conclusion = Note("Conclusion", [self.conclusion, *self.failures]).keyed("conclusion")
        sections = [conclusion, *self._plan(), Note("Notes", [*self._remarks(), CAVEAT]).keyed("notes")]
        if self.applied:
            sections += verification_sections(self.applied.verification)
            sections.append(Note("Applied", [f"Written to {self.applied.output}"]).keyed("applied"))
        return sections

    def _plan(self) -> Iterator[Section]:
        pieces = "Copies" if self.before.node_by_node else "Partitions"
        if self.steps:
            columns = ("Step", pieces, "Share of MACs", "Verdict")
            rows = [_step_row(number, step) for number, step in enumerate(self.steps, 1)]
            yield Table(f"Plan for {self.provider}", columns, rows).keyed("plan")
            yield Note("Commands", [step.command for step in self.steps], commands=True).keyed("commands")
        for step in self.steps:
            if step.error:
                figures = ", ".join(deciding_figures(step.error))
                yield Note(f"Accuracy of {step.transform}", [figures]).keyed("verification")
        if self.blockers:
            columns = ("Nodes", pieces, "MACs", "Refused")
            rows = list(map(_blocker_row, self.blockers[:_MAX_BLOCKERS]))
            yield Table(f"If {self.provider} also took these", columns, rows).keyed("blockers")

    def _remarks(self) -> Iterator[str]:
        yield from self.notes
        if self.fixed_shapes:
            yield "fix-shapes ties the model to one size: it will refuse inputs of any other. Keep the original."
        if self.guessed_sizes:
            yield f"The plan guesses {sizes_text(self.guessed_sizes)}. Give your own sizes with --dim or --shape."
        if self.approximate_left:
            yield f"--allow-approximate would also try {', '.join(self.approximate_left)}."
        for step in self.steps:
            if step.error and step.error.status != "verified":
                yield f"{step.transform} is approximate, so it is saved only with real samples from --inputs."
        if self._wants_samples:
            yield "With samples from --inputs, conversions to float16 and int8 would be tried too."
        if self.plugins:
            yield f"Outside plugins: {', '.join(self.plugins)}"

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "provider": self.provider,
            "conclusion": self.conclusion,
            "refusal": self.refusal,
            "failures": list(self.failures),
            "fixed_shapes": {name: list(shape) for name, shape in self.fixed_shapes.items()},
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


def _step_row(number: int, step: AdviceStep) -> list[str | Cell]:
    before, after = step.before, step.after
    shares = f"{share_cell(before.mac_share).text} → {share_cell(after.mac_share).text}"
    pieces = Cell(f"{before._pieces:,} → {after._pieces:,}", after._pieces)
    return [
        f"{number}. {step.transform}",
        pieces,
        Cell(shares, after.mac_share),
        verdict_cell(after.verdict, after.why),
    ]


def _blocker_row(blocker: Blocker) -> list[str | Cell]:
    counts = map(whole_cell, (blocker.nodes, blocker.if_taken._pieces))
    return [*counts, share_cell(blocker.if_taken.mac_share), f"{blocker.op}: {blocker.reason}"]
