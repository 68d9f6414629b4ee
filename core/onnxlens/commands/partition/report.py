"""The partition report, as data and as tables and notes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from onnxlens.reporting.figures import bytes_text, percent, sizes_text, whole_cell
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Note, Section, Table, Tone
from onnxlens.support.text import capped, plural

Verdict: TypeAlias = Literal["yes", "maybe", "no"]

_TONES: dict[Verdict, Tone] = {"yes": "good", "maybe": "plain", "no": "bad"}
_MAX_REASONS = 5
_TELLING_GAP = 0.25


@dataclass(frozen=True)
class Partition:
    """Nodes that a provider runs as one."""

    nodes: tuple[str, ...]
    macs: int | None
    input_bytes: int | None
    """What crosses from the CPU on each run."""
    output_bytes: int | None


@dataclass(frozen=True)
class Rejection:
    """A node that stays on the CPU, and why."""

    node: str
    op: str
    reason: str
    macs: int | None


@dataclass(frozen=True, kw_only=True)
class ProviderResult:
    """What one provider takes. MACs and bytes are at the report's reference sizes, and None if unknown."""

    name: str
    order: tuple[str, ...] = field(repr=False)
    """Every node that it was offered, with each partition's together and those in subgraphs last."""
    subgraph_nodes: int
    macs: int | None
    partitions: tuple[Partition, ...] = field(repr=False)
    rejected: tuple[Rejection, ...] = field(repr=False)
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    live: bool = False
    """Whether this is a real provider's answer, and not a prediction."""
    if_fixed: ProviderResult | None = None
    """The result with the open sizes fixed at the reference ones."""

    @property
    def nodes(self) -> int:
        """How many nodes it was offered."""
        return len(self.order)

    @property
    def supported_nodes(self) -> int:
        """How many nodes it takes."""
        return sum(len(partition.nodes) for partition in self.partitions)

    @property
    def node_share(self) -> float:
        """The share of the nodes that it takes, from 0 to 1."""
        return self.supported_nodes / self.nodes if self.nodes else 0.0

    @property
    def mac_share(self) -> float | None:
        """The share of the MACs that it takes. None if they are unknown, or there are none."""
        return sum(partition.macs or 0 for partition in self.partitions) / self.macs if self.macs else None

    @property
    def crossing_bytes(self) -> int | None:
        """What goes into and out of its partitions on each run."""
        sizes = [size for part in self.partitions for size in (part.input_bytes, part.output_bytes)]
        return None if None in sizes else sum(filter(None, sizes))

    @property
    def verdict(self) -> Verdict:
        """By the rule of ONNX Runtime's usability checker, which counts nodes."""
        count, share = len(self.partitions), self.node_share
        if count == 1 and share > 0.75:
            return "yes"
        return "maybe" if (count == 1 and share > 0.5) or (count == 2 and share > 0.75) else "no"

    def _plain(self) -> dict[str, Any]:
        figures = "name verdict live nodes supported_nodes subgraph_nodes macs mac_share crossing_bytes"
        return {
            **{name: getattr(self, name) for name in figures.split()},
            "partitions": [{**asdict(part), "nodes": list(part.nodes)} for part in self.partitions],
            "rejected": [vars(rejection).copy() for rejection in self.rejected],
            "order": list(self.order),
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "if_fixed": self.if_fixed and self.if_fixed._plain(),
        }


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
    explain: bool = False

    @property
    def title(self) -> str:
        nodes = plural(self.providers[0].nodes, "node") if self.providers else "no provider"
        return f"{self.model}: {nodes}, {'after basic optimisation' if self.optimized else 'unoptimised'}"

    @property
    def conclusion(self) -> str:
        """Whether any provider is worth trying."""
        now = [result.name for result in self.providers if result.verdict != "no"]
        fixed = [r.name for r in self.providers if r.name not in now and r.if_fixed and r.if_fixed.verdict != "no"]
        ways = {"as the model is": now, "with fixed shapes": fixed}
        parts = [f"{', '.join(names)} {way}" for way, names in ways.items() if names]
        if parts:
            return f"Worth trying: {'; '.join(parts)}."
        return "No provider is worth trying yet. The advise command looks for changes."

    def sections(self) -> Sequence[Section]:
        notes = [*self.notes, f"Outside plugins: {', '.join(self.plugins)}"] if self.plugins else self.notes
        fixed = [result.if_fixed for result in self.providers if result.if_fixed]
        sections: list[Section] = [Note("Notes", notes).keyed("notes")] if notes else []
        for result in self.providers:
            sections += self._details(result)
        sections += [Note("Shapes", list(self._shapes())).keyed("shapes"), _summary("As the model is", self.providers)]
        if fixed:
            sections.append(_summary(f"If shapes were fixed at {sizes_text(self.reference_sizes)}", fixed))
        return [*sections, Note("Conclusion", [self.conclusion]).keyed("conclusion")]

    def _shapes(self) -> Iterator[str]:
        for side, names in ("inputs", self.dynamic_inputs), ("outputs", self.dynamic_outputs):
            if names:
                yield f"Dynamic {side}: {', '.join(capped(names, 0 if self.explain else 4))}"
        yield f"{plural(self.fixed_values, 'value')} of fixed shape, and {self.dynamic_values:,} dynamic"
        if self.reference_sizes:
            yield f"MACs and bytes are counted at {sizes_text(self.reference_sizes)}"

    def _details(self, result: ProviderResult) -> Iterator[Section]:
        lines = [*_partition_lines(result), *(f"Warning: {text}" for text in result.warnings), *result.notes]
        name = f"{result.name} (live)" if result.live else result.name
        yield Note(f"{name}: {result.verdict}", lines, _TONES[result.verdict]).keyed("provider")
        if result.rejected:
            yield _reasons(result, 0 if self.explain else _MAX_REASONS)
        if result.rejected and self.explain:
            rows = [(rejection.node, f"{rejection.op}: {rejection.reason}") for rejection in result.rejected]
            yield Table(f"Nodes that {result.name} leaves", ("Node", "Reason"), rows).keyed("refused_nodes")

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
        }


def share_cell(share: float | None) -> Cell:
    """A percentage, or a dash if it is not known."""
    return Cell("–") if share is None else Cell(percent(share), share)


def _summary(title: str, results: Sequence[ProviderResult]) -> Table:
    def row(result: ProviderResult) -> list[str | Cell]:
        crossing, count = result.crossing_bytes, len(result.partitions)
        return [
            result.name,
            Cell(result.verdict, result.verdict, tone=_TONES[result.verdict]),
            whole_cell(count),
            share_cell(result.node_share),
            share_cell(result.mac_share),
            Cell("–" if crossing is None else bytes_text(crossing), crossing),
        ]

    return Table(
        title, ("Provider", "Verdict", "Partitions", "Nodes", "MACs", "Crossing"), list(map(row, results))
    ).keyed("verdicts")


def _partition_lines(result: ProviderResult) -> Iterator[str]:
    sizes = sorted((len(partition.nodes) for partition in result.partitions), reverse=True)
    taken = f"{result.supported_nodes:,} of {plural(result.nodes, 'node')} in {plural(len(sizes), 'partition')}"
    yield f"{taken}, of sizes {', '.join(capped(map(str, sizes), 8))}" if sizes[1:] else taken
    if result.subgraph_nodes:
        yield f"{result.subgraph_nodes:,} of the nodes are in subgraphs"
    if result.mac_share is not None and abs(result.mac_share - result.node_share) > _TELLING_GAP:
        yield f"It takes {percent(result.node_share)} of the nodes, but {percent(result.mac_share)} of the MACs"


def _reasons(result: ProviderResult, limit: int) -> Table:
    """Ranked by the MACs and then the nodes that each keeps on the CPU."""
    nodes, macs = Counter[str](), Counter[str]()
    ops: dict[str, dict[str, None]] = {}
    for rejection in result.rejected:
        nodes[rejection.reason] += 1
        macs[rejection.reason] += rejection.macs or 0
        ops.setdefault(rejection.reason, {})[rejection.op] = None
    ranked = sorted(nodes, key=lambda reason: (macs[reason], nodes[reason]), reverse=True)

    def row(reasons: Sequence[str], text: str) -> list[str | Cell]:
        count, known = sum(map(nodes.__getitem__, reasons)), result.macs and not result.live
        share = sum(map(macs.__getitem__, reasons)) / result.macs if known and result.macs else None
        return [whole_cell(count), share_cell(share), text]

    rows = [row([r], f"{', '.join(capped(ops[r], limit))}: {r}") for r in ranked[: limit or None]]
    if rest := ranked[len(rows) :]:
        rows.append(row(rest, f"for {plural(len(rest), 'more reason')}; see --explain"))
    return Table(f"What {result.name} leaves", ("Nodes", "MACs", "Reason"), rows).keyed("reasons")
