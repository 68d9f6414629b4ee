"""What a transform did, and whether the result is the same model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from onnx import ModelProto

from onnxlens.editing.editor import Kept
from onnxlens.model.save import in_memory
from onnxlens.model.storage import Model
from onnxlens.reporting.figures import at_sizes, change_row, node_rows, size_change
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Note, Section, Table
from onnxlens.support.errors import Refusal
from onnxlens.support.text import capped
from onnxlens_commands.judge.sections import deciding_figures, text_sections, verification_sections
from onnxlens_commands.judge.verification import Verification, answers_of
from onnxlens_commands.releases.needs import NewerRuntime
from onnxlens_commands.shell import command_line
from onnxlens_commands.transform.shrunk import shrunk_sections

SKIPPED = Verification(status="not verified", reason="The run was skipped, as asked.")
CAN_SKIP = "To save it without a run, add --no-verify."


@dataclass(frozen=True)
class Applied:
    """What one transform did."""

    name: str
    changes: Mapping[str, int]
    """What changed, and how many times."""
    left_alone: Mapping[str, tuple[str, ...]]
    """By reason, the nodes or values that were considered and not changed."""
    kept: Sequence[Kept] = ()
    """If it made layers smaller."""

    def _plain(self) -> dict[str, Any]:
        left_alone = {reason: list(names) for reason, names in self.left_alone.items()}
        kept = [each._asdict() for each in self.kept]
        return {"name": self.name, "changes": dict(self.changes), "left_alone": left_alone, "kept": kept}


@dataclass(frozen=True)
class Snapshot:
    """A model's size and work, before or after."""

    op_counts: Mapping[str, int]
    model_bytes: int
    macs: int | None
    """At the report's reference sizes. None if some are uncounted, or depend on data."""


@dataclass(frozen=True, kw_only=True)
class TransformReport(Report):
    """What transforms did to a model, and whether it still computes the same."""

    kind: ClassVar[str] = "transform"

    model: str
    output: str | None = None
    applied: tuple[Applied, ...]
    verification: Verification
    before: Snapshot | None
    after: Snapshot | None
    """None if the result is not a valid model."""
    reference_sizes: Mapping[str, int]
    plugins: tuple[str, ...]
    newer_runtime: NewerRuntime | None = None
    """Set if the result needs a newer ONNX Runtime than the original."""
    notes: tuple[str, ...] = ()
    """What a limit on the time has cost."""
    cautions: tuple[str, ...] = ()
    """What to know before it is shipped."""
    verbose: bool = False
    _result: Model = field(repr=False, compare=False)
    _source: Path | None = field(default=None, repr=False, compare=False)

    def to_proto(self) -> ModelProto:
        """The transformed model, with all its weights in memory."""
        return in_memory(self._result)

    @property
    def title(self) -> str:
        status = self.verification.status
        verdict = "not run" if status == "unchanged" else status
        names = ", ".join(step.name for step in self.applied) or "No transform"
        return f"{names} on {self.model}: {', '.join([*self._headline(), verdict, self._outcome])}"

    @property
    def _outcome(self) -> str:
        if self.output:
            return f"written to {self.output}"
        return "dry run" if self._is_accepted else "nothing written"

    @property
    def _is_accepted(self) -> bool:
        return self.verification.status in ("verified", "unchanged") or self.verification == SKIPPED

    def _headline(self) -> Iterator[str]:
        if self.applied and not any(step.changes for step in self.applied):
            yield "no change"
        elif self.verification.goal and self.before and self.after:
            yield size_change(self.before.model_bytes, self.after.model_bytes)
            yield from deciding_figures(self.verification)

    def quoting_sections(self) -> Sequence[Section]:
        return text_sections(self.verification)

    def sections(self) -> Sequence[Section]:
        changes = [f"{times:,} × {what}" for step in self.applied for what, times in step.changes.items()]
        sections: list[Section] = [Note("Changed", changes or ["nothing"]).keyed("changed")]
        if left := list(self._left_alone()):
            sections.append(Note("Left alone", left).keyed("left_alone"))
        sections += shrunk_sections(self.cautions, [each for step in self.applied for each in step.kept])
        if self.notes:
            sections.append(Note("Time", self.notes).keyed("time"))
        if self.newer_runtime:
            sections.append(self.newer_runtime.note())
        if self.before and self.after:
            sections.append(self._figures(self.before, self.after))
        if self.plugins:
            sections.append(Note("Outside plugins", [", ".join(self.plugins)]).keyed("plugins"))
        sections += verification_sections(self.verification)
        if self.verification.goal and self._source and self.output and Path(self.output) != self._source:
            command = command_line(["onnxlens", "diff", self._source, Path(self.output), "--profile"])
            sections.append(Note("To measure the speed", [command], commands=True).keyed("commands"))
        return sections

    def _left_alone(self) -> Iterator[str]:
        for reason, names in (item for step in self.applied for item in step.left_alone.items()):
            yield f"{reason}: {', '.join(capped(names, 0 if self.verbose else 2))}"

    def _figures(self, before: Snapshot, after: Snapshot) -> Table:
        rows = [
            change_row("model_bytes", before.model_bytes, after.model_bytes),
            change_row("macs", before.macs, after.macs),
            *node_rows(before.op_counts, after.op_counts),
        ]
        title = f"Before and after{at_sizes(self.reference_sizes)}"
        return Table(title, ("", "Before", "After", "Change"), rows).keyed("totals")

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "output": self.output,
            "applied": [step._plain() for step in self.applied],
            "verification": self.verification._plain(),
            "answers": answers_of(self.verification),
            "before": self.before and asdict(self.before),
            "after": self.after and asdict(self.after),
            "reference_sizes": dict(self.reference_sizes),
            "newer_runtime": self.newer_runtime and self.newer_runtime._asdict(),
            "notes": list(self.notes),
            "cautions": list(self.cautions),
            "plugins": list(self.plugins),
        }


class VerificationError(Refusal):
    """A transform's result could not be verified, so it was not written."""

    def __init__(self, report: TransformReport) -> None:
        cure = f" {CAN_SKIP}" if report.verification.status == "not verified" else ""
        super().__init__(" ".join([report.verification.reason, *report.notes, f"Nothing was written.{cure}"]))
        self.report: TransformReport = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)
