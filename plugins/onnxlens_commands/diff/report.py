"""The diff report, as data and as tables and notes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from onnxlens.reporting.figures import at_sizes, change_row, node_rows, percent, size_change
from onnxlens.reporting.quantities import COMPARED
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Note, Section, Table
from onnxlens.support.text import capped, plural
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.cost.sections import known_totals
from onnxlens_commands.diff.blame import layer_sections
from onnxlens_commands.diff.layer_errors import LayerError
from onnxlens_commands.diff.speed import SpeedChange
from onnxlens_commands.diff.weight_changes import WeightChange
from onnxlens_commands.estimate.findings import estimates_sections
from onnxlens_commands.judge.sections import accuracy_sections, deciding_figures, text_sections, verification_sections
from onnxlens_commands.judge.verification import Verification, answers_of

DEFAULT_LIMIT = 50

_NAMED_VALUES = 3


@dataclass(frozen=True)
class NodeRef:
    """A node that only one model has."""

    node: str
    op: str


@dataclass(frozen=True)
class NodeChange:
    """A node that both models have, and how it differs."""

    node: str
    op: str
    node_after: str
    op_after: str
    changes: tuple[str, ...]
    """Each as "what: old → new"."""


@dataclass(frozen=True, kw_only=True, repr=False)
class DiffReport(Report):
    """What changed between two models."""

    kind: ClassVar[str] = "diff"

    before: CostReport
    after: CostReport
    nodes_removed: tuple[NodeRef, ...]
    nodes_added: tuple[NodeRef, ...]
    nodes_changed: tuple[NodeChange, ...]
    values_removed: tuple[str, ...]
    values_added: tuple[str, ...]
    weights_changed: tuple[WeightChange, ...]
    weights_unread: int
    """How many pairs of weights could not be compared, as their data is absent."""
    interface: tuple[str, ...]
    outputs: Verification | None
    limit: int = DEFAULT_LIMIT
    metadata: tuple[str, ...] = ()
    layers: tuple[LayerError, ...] = ()
    """The worst own error first."""
    profile: SpeedChange | None = None
    _has_limits: bool = False

    @property
    def failures(self) -> tuple[str, ...]:
        """Why a `max_drop` that was given is not met."""
        if self._has_limits and self.outputs and self.outputs.status != "verified":
            return (self.outputs.reason,)
        return ()

    @property
    def title(self) -> str:
        models = f"{self.before.model} → {self.after.model}"
        headline = ", ".join(self._headline())
        return f"{headline}: {models}"

    def _headline(self) -> Iterator[str]:
        if self.profile:
            yield str(self.profile)
        else:
            yield macs_change(*(known_totals(side).get("macs") for side in (self.before, self.after)))
        yield size_change(self.before.model_bytes, self.after.model_bytes)
        if self.outputs:
            plain = "outputs agree" if self.outputs.status == "verified" else "outputs not comparable"
            yield from list(deciding_figures(self.outputs)) or [plain]

    def quoting_sections(self) -> Sequence[Section]:
        return text_sections(self.outputs)

    def sections(self) -> Sequence[Section]:
        lists = {
            "interface": self.interface,
            "nodes_removed": _grouped((ref.op, ref.node) for ref in self.nodes_removed),
            "nodes_added": _grouped((ref.op, ref.node) for ref in self.nodes_added),
            "nodes_changed": _grouped((_change_text(change), change.node) for change in self.nodes_changed),
            "weights_changed": list(self._weights()),
            "values": list(self._values()),
        }
        notes = [
            Note(key.replace("_", " ").capitalize(), capped(lines, self.limit)).keyed(key)
            for key, lines in lists.items()
            if lines
        ]
        if not notes and not self.weights_unread:
            line = "The nodes, weights and interface are the same, whatever their names."
            notes = [Note("No change", [line]).keyed("unchanged")]
        if self.metadata:
            notes.append(Note("Metadata", capped(self.metadata, self.limit)).keyed("metadata"))
        estimates = estimates_sections([(side.model, side.estimate) for side in (self.before, self.after)], "Model")
        return [*self._gaps(), *self._measured(), *estimates, self._totals(), *notes]

    def _measured(self) -> Iterator[Section]:
        if self.profile:
            yield from self.profile._sections()
        if self.failures:
            yield Note("Failures", self.failures, "bad").keyed("failures")
        if self.outputs and self.outputs.outputs:
            yield from accuracy_sections(self.outputs, with_numbers=True)
        elif self.outputs:
            yield from verification_sections(self.outputs, "Outputs compared")
        if self.layers:
            yield from layer_sections(self.layers, self.limit)

    def _gaps(self) -> Iterator[Note]:
        sides = self.before, self.after
        lines = [f"{side.model}: {plural(len(side.uncounted), 'node')} uncounted" for side in sides if side.uncounted]
        if self.weights_unread:
            lines.append(f"{plural(self.weights_unread, 'weight')} not compared, as the data is absent")
        if lines:
            yield Note("Not known", lines, "bad").keyed("unknown")
        if plugins := sorted({*self.before.plugins, *self.after.plugins}):
            yield Note("Outside plugins", [", ".join(plugins)]).keyed("plugins")

    def _totals(self) -> Table:
        before, after = known_totals(self.before), known_totals(self.after)
        judged = ("model_bytes",) if self.profile else ("model_bytes", "macs")  # a measurement outranks a count
        rows = [change_row(name, before.get(name), after.get(name), judged) for name in COMPARED]
        rows += node_rows(self.before.op_counts, self.after.op_counts, self.limit)
        sizes = {**self.after.reference_sizes, **self.before.reference_sizes} or self.before.sizes or self.after.sizes
        title = "Counted" if self.profile else "Totals"
        return Table(title + at_sizes(sizes), ("", "Before", "After", "Change"), rows).keyed("totals")

    def _weights(self) -> Iterator[str]:
        alike = defaultdict(list)
        for change in self.weights_changed:
            what = " → ".join(change.types if change.same_shape else (change.before, change.after))
            alike[change.name if change.before == change.after else what].append(change)
        for what, changes in alike.items():
            differences = [change.largest_difference for change in changes if change.largest_difference]
            by = f", largest difference {max(differences):.3g}" if differences else ""
            if changes[0].before == changes[0].after:
                yield f"{what} ({changes[0].before}){by or ', contents differ'}"
            else:
                yield f"{len(changes):,} × {what}{by}" if changes[1:] else f"{changes[0].name}: {what}{by}"

    def _values(self) -> Iterator[str]:
        for verb, names in ("removed", self.values_removed), ("added", self.values_added):
            if len(names) > _NAMED_VALUES and self.limit:
                yield f"{len(names):,} {verb}; --top 0 names them"
            elif names:
                yield f"{verb}: {', '.join(names)}"

    def _fields(self) -> dict[str, Any]:
        sides = {"before": self.before, "after": self.after}
        return {
            "models": {side: report.model for side, report in sides.items()},
            "totals": {side: report._plain() for side, report in sides.items()},
            "lower_bounds": {side: list(report.lower_bounds) for side, report in sides.items()},
            "op_counts": {side: dict(report.op_counts) for side, report in sides.items()},
            "nodes": {
                "removed": list(map(asdict, self.nodes_removed)),
                "added": list(map(asdict, self.nodes_added)),
                "changed": [{**asdict(change), "changes": list(change.changes)} for change in self.nodes_changed],
            },
            "values": {"removed": list(self.values_removed), "added": list(self.values_added)},
            "weights": {"changed": list(map(asdict, self.weights_changed)), "unread": self.weights_unread},
            "interface": list(self.interface),
            "metadata": list(self.metadata),
            "outputs": self.outputs and self.outputs._plain(),
            "answers": answers_of(self.outputs),
            "estimate": {side: report.estimate and report.estimate._plain() for side, report in sides.items()},
            "layers": list(map(asdict, self.layers)),
            "profile": self.profile and self.profile._plain(),
        }


def macs_change(before: float | None, after: float | None) -> str:
    """For a title, such as "12% more MACs"."""
    if before is None or after is None:
        return "MACs not known"
    if before == after:
        return "same MACs"
    direction = "more" if after > before else "fewer"
    return f"{percent(abs(after / before - 1))} {direction} MACs" if before else f"{direction} MACs"


def _change_text(change: NodeChange) -> str:
    return change.changes[0] if change.op != change.op_after else f"{change.op} {'; '.join(change.changes)}"


def _grouped(items: Iterable[tuple[str, str]]) -> list[str]:
    """What recurs is counted, most frequent first, and what happens once is named."""
    nodes = defaultdict(list)
    for what, node in items:
        nodes[what].append(node)
    ranked = sorted(nodes.items(), key=lambda item: -len(item[1]))
    return [f"{len(names):,} × {what}" if names[1:] else f"{what} (at {names[0]})" for what, names in ranked]
