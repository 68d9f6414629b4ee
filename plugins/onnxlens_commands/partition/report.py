"""The partition report, as data and as tables and notes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from onnxlens.reporting.figures import bytes_text, percent, sizes_text, whole_cell
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Note, Section, Table, Tone
from onnxlens.support.text import Cut, capped, listed, plural
from onnxlens_commands.partition.result import ProviderResult, Rejection, Verdict

_TONES: dict[Verdict, Tone] = {"yes": "good", "maybe": "plain", "no": "bad"}
_MAX_REASONS = 5
_TELLING_GAP = 0.25


@dataclass(frozen=True, kw_only=True)
class PartitionReport(Report):
    """What each provider takes of a model, and why it leaves the rest."""

    kind: ClassVar[str] = "partition"

    model: str
    optimized: bool
    providers: tuple[ProviderResult, ...]
    dynamic_inputs: tuple[str, ...]
    dynamic_outputs: tuple[str, ...]
    fixed_values: int
    dynamic_values: int
    """Values whose shapes ONNX Runtime does not know in full when it loads the model."""
    reference_sizes: Mapping[str, int]
    notes: tuple[str, ...]
    plugins: tuple[str, ...]
    failures: tuple[str, ...] = ()
    """Why the release that was named would not load the model, with any of the providers."""
    explain: bool = False
    _planned: tuple[str, ...] | None = None
    """If plans were made, the providers that one of them makes worth trying."""
    _narrowed: bool = False
    """Whether the given sizes fix axes that the file leaves open."""

    @property
    def title(self) -> str:
        nodes = plural(self.providers[0].nodes, "node") if self.providers else "no provider"
        return f"{self.model}: {nodes}, {'after basic optimisation' if self.optimized else 'unoptimised'}"

    @property
    def _as_judged(self) -> str:
        return "with the given sizes fixed" if self._narrowed else "as the model is"

    @property
    def conclusion(self) -> str:
        """Whether any provider is worth trying."""
        now = [result.name for result in self.providers if result.verdict != "no"]
        fixed = [r.name for r in self.providers if r.name not in now and r.if_fixed and r.if_fixed.verdict != "no"]
        planned = [name for name in self._planned or () if name not in (*now, *fixed)]
        ways = {self._as_judged: now, "with fixed shapes": fixed, "after the plan below": planned}
        if parts := [f"{', '.join(names)} {way}" for way, names in ways.items() if names]:
            is_loaded = self.optimized or all(result.live for result in self.providers)
            return f"Worth trying: {'; '.join(parts)}.{'' if is_loaded else ' Whether the model loads was not tested.'}"
        if self.providers and all(result._failing_ops for result in self.providers):
            return "No provider is worth trying: some nodes are taken and then fail to run."
        if self.providers and all(r.failure and r._answered and not r._failing_ops for r in self.providers):
            return "No provider is worth trying: the model does not load."
        if self._planned is not None:
            return "No provider is worth trying, and no plan changes that."
        return "No provider is worth trying yet. The advise command looks for changes."

    def sections(self) -> Sequence[Section]:
        sections: list[Section] = [Note("Conclusion", [self.conclusion, *self.failures]).keyed("conclusion")]
        sections.append(_summary(self._as_judged.capitalize(), self.providers))
        if fixed := [result.if_fixed for result in self.providers if result.if_fixed]:
            sections.append(_summary(f"If shapes were fixed at {sizes_text(self.reference_sizes)}", fixed))
        plugins = [f"Outside plugins: {', '.join(self.plugins)}"] if self.plugins else []
        if notes := [*self.notes, *plugins]:
            sections.append(Note("Notes", notes).keyed("notes"))
        for result in self.providers:
            sections += self._details(result)
        return [*sections, Note("Shapes", list(self._shapes())).keyed("shapes")]

    def _shapes(self) -> Iterator[str]:
        for side, names in ("inputs", self.dynamic_inputs), ("outputs", self.dynamic_outputs):
            if names:
                yield listed(f"Dynamic {side}: ", names, 0 if self.explain else 4)
        yield f"{plural(self.fixed_values, 'value')} of fixed shape, and {self.dynamic_values:,} dynamic"
        if self.reference_sizes:
            yield f"MACs and bytes are counted at {sizes_text(self.reference_sizes)}"

    def _details(self, result: ProviderResult) -> Iterator[Section]:
        lines = [*_partition_lines(result), *self._failures(result), *_estimates(result)]
        lines += [*(f"Warning: {text}" for text in result.warnings), *result.notes]
        name = f"{result.name} (live)" if result.live else result.name
        yield Note(f"{name}: {result.verdict}, {result.why}", lines, _TONES[result.verdict]).keyed("provider")
        if result._problems:
            yield _reasons(result, 0 if self.explain else _MAX_REASONS)
        if result._problems and self.explain:
            rows = [(rejection.node, f"{rejection.op}: {rejection.reason}") for rejection in result._problems]
            yield Table(f"Nodes that {result.name} leaves", ("Node", "Reason"), rows).keyed("refused_nodes")
        if result.node_by_node and result.copied and self.explain:
            copies = [(_bytes_cell(c.bytes), "CPU" if c.to_cpu else result.name, c.value) for c in result.copied]
            yield Table(f"What {result.name} copies", ("Size", "To", "Value"), copies).keyed("copies")

    def _failures(self, result: ProviderResult) -> Iterator[str]:
        """A checker's own are among its warnings, and what stops every provider is in the conclusion."""
        is_said = any(text.startswith(result.failure or "") for text in (*result.warnings, *self.failures))
        if result.failure and not is_said:
            yield result.failure
        if result.if_fixed and result.if_fixed.failure not in (None, result.failure):
            yield f"With fixed shapes: {result.if_fixed.failure}"

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "optimized": self.optimized,
            "providers": [result._plain() for result in self.providers],
            "dynamic_inputs": list(self.dynamic_inputs),
            "dynamic_outputs": list(self.dynamic_outputs),
            "fixed_values": self.fixed_values,
            "dynamic_values": self.dynamic_values,
            "reference_sizes": dict(self.reference_sizes),
            "notes": list(self.notes),
            "plugins": list(self.plugins),
            "conclusion": self.conclusion,
            "failures": list(self.failures),
        }


def share_cell(share: float | None) -> Cell:
    """A percentage, or a dash if it is not known."""
    return Cell("–") if share is None else Cell(percent(share), share)


def verdict_cell(verdict: Verdict, why: str) -> Cell:
    """Such as "no: 7 partitions"."""
    return Cell(f"{verdict}: {why}", verdict, tone=_TONES[verdict])


def _bytes_cell(size: int | None) -> Cell:
    return Cell("–" if size is None else bytes_text(size), size)


def _summary(title: str, results: Sequence[ProviderResult]) -> Table:
    columns = ("Provider", "Verdict", "Partitions", "Nodes", "MACs", "Crossing")
    return Table(title, columns, list(map(_summary_row, results))).keyed("verdicts")


def _summary_row(result: ProviderResult) -> list[str | Cell]:
    figures = [
        Cell("–") if result.node_by_node else whole_cell(len(result.partitions)),
        share_cell(result.node_share),
        share_cell(result.mac_share),
        _bytes_cell(result.crossing_bytes),
    ]
    if result.live and result.failure:
        figures = [Cell("–")] * len(figures)
    return [result.name, verdict_cell(result.verdict, result.why), *figures]


def _estimates(result: ProviderResult) -> Iterator[str]:
    for when, each in ("", result), (" with fixed shapes", result.if_fixed):
        if each and each.estimated_bytes:
            sizes = ", ".join(f"{label} {bytes_text(size)}" for label, size in each.estimated_bytes.items())
            yield f"Its own estimates for one run{when}: {sizes}"


def _taken_lines(result: ProviderResult) -> Iterator[str]:
    taken = f"{result.supported_nodes:,} of {plural(result.nodes, 'node')}"
    if result.node_by_node:
        yield f"{taken}, placed one by one, with {plural(result.copies, 'copy', 'copies')} to or from the CPU"
        if free := len(result.rejected) - len(result._problems):
            yield f"{plural(free, 'node')} of shape arithmetic on the CPU, at no cost"
        return
    sizes = sorted((len(partition.nodes) for partition in result.partitions), reverse=True)
    taken += f" in {plural(len(sizes), 'partition')}"
    yield f"{taken}, of sizes {', '.join(capped(map(str, sizes), 8))}" if sizes[1:] else taken


def _partition_lines(result: ProviderResult) -> Iterator[str]:
    if result.live and result.failure:
        return
    yield from _taken_lines(result)
    if result.subgraph_nodes:
        yield f"{result.subgraph_nodes:,} of the nodes are in subgraphs"
    if result.mac_share is not None and abs(result.mac_share - result.node_share) > _TELLING_GAP:
        yield f"It takes {percent(result.node_share)} of the nodes, but {percent(result.mac_share)} of the MACs"


def _reasons(result: ProviderResult, limit: int) -> Table:
    by_reason = result._ranked_problems(lambda rejection: rejection.reason)

    def row(rejections: Sequence[Rejection], text: str) -> list[str | Cell]:
        share = sum(rejection.macs or 0 for rejection in rejections) / result.macs if result.macs else None
        return [whole_cell(len(rejections)), share_cell(share), text]

    def worded(reason: str) -> str:
        ops = dict.fromkeys(rejection.op for rejection in by_reason[reason])
        return f"{', '.join(capped(ops, limit))}: {reason}"

    ranked = list(by_reason)
    rows = [row(by_reason[reason], worded(reason)) for reason in ranked[: limit or None]]
    if rest := ranked[len(rows) :]:
        text = Cut.of(list(map(worded, rest)), f"for {plural(len(rest), 'more reason')}; see --explain")
        rows.append(row([rejection for reason in rest for rejection in by_reason[reason]], text))
    return Table(f"What {result.name} leaves", ("Nodes", "MACs", "Reason"), rows).keyed("reasons")
