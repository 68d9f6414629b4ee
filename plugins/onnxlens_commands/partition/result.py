"""What one provider takes of a model, and the verdict on that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

from onnxlens.reporting.figures import percent
from onnxlens.support.text import plural

Verdict: TypeAlias = Literal["yes", "maybe", "no"]

# For a provider that places nodes one by one: the least share of the work, and the most copies.
_KERNEL_LIMITS: dict[Verdict, tuple[float, int]] = {"yes": (0.95, 10), "maybe": (0.75, 30)}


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
    free: bool = False
    """Whether it is arithmetic on shapes that causes no copy, and so no problem."""


@dataclass(frozen=True)
class Copy:
    """A value that is copied between the CPU and the provider on each run."""

    value: str
    to_cpu: bool
    bytes: int | None
    in_loop: bool = False
    """Whether it is copied on every trip of a loop, though it is listed once."""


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
    node_by_node: bool = False
    """Whether it places nodes one by one. Its partitions are then the stretches between waits for the CPU."""
    copied: tuple[Copy, ...] = field(default=(), repr=False)
    failure: str | None = None
    """Why the model does not load, or fails when it is run."""
    estimated_bytes: Mapping[str, int] = field(default_factory=dict)
    """A live provider's own estimates for one run, such as "spill"."""
    _answered: bool = True
    """False if a live provider hung or ran out of memory, which says nothing of the model."""
    _failing_ops: frozenset[str] = frozenset()
    """If the failure comes from nodes that it takes and cannot run, their op types."""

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
    def copies(self) -> int:
        """How many values are copied between the CPU and the provider, besides the model's inputs and outputs."""
        return len(self.copied)

    @property
    def _has_repeated_copies(self) -> bool:
        return any(copy.in_loop for copy in self.copied)

    @property
    def _problems(self) -> list[Rejection]:
        return [rejection for rejection in self.rejected if not rejection.free]

    def _ranked_problems(self, key: Callable[[Rejection], str]) -> dict[str, list[Rejection]]:
        """In groups, ranked by the MACs and then the nodes that each keeps on the CPU."""
        groups = defaultdict(list)
        for rejection in self._problems:
            groups[key(rejection)].append(rejection)
        weights = {name: (sum(each.macs or 0 for each in group), len(group)) for name, group in groups.items()}
        return {name: groups[name] for name in sorted(groups, key=weights.__getitem__, reverse=True)}

    @property
    def _work(self) -> tuple[float, str]:
        """The share that it takes, and of what."""
        if self.mac_share is not None:
            return self.mac_share, "MACs"
        return self.supported_nodes / (self.supported_nodes + len(self._problems) or 1), "nodes"

    @property
    def crossing_bytes(self) -> int | None:
        """What goes into and out of its partitions on each run; or, node by node, what is copied."""
        sizes = [size for part in self.partitions for size in (part.input_bytes, part.output_bytes)]
        if self.node_by_node:
            sizes = [copy.bytes for copy in self.copied]
        return None if None in sizes or self._has_repeated_copies else sum(filter(None, sizes))

    @property
    def verdict(self) -> Verdict:
        """Whether the provider is worth trying."""
        return self._judgement[0]

    @property
    def why(self) -> str:
        """What decides the verdict, such as "7 partitions"."""
        return self._judgement[1]

    @property
    def _judgement(self) -> tuple[Verdict, str]:
        if self._failing_ops:
            return "no", "fails to run"
        if self.failure:
            return "no", "does not load" if self._answered else "no answer"
        if not self.partitions:
            return "no", "takes nothing"
        return self._by_copies() if self.node_by_node else self._by_partitions()

    def _by_partitions(self) -> tuple[Verdict, str]:
        """The rule of ONNX Runtime's usability checker, which counts nodes."""
        count = len(self.partitions)
        share = self.node_share
        if count > 2:
            return "no", plural(count, "partition")
        if share > 0.75:
            return "yes" if count == 1 else "maybe", plural(count, "partition")
        is_enough = count == 1 and share > 0.5
        return "maybe" if is_enough else "no", f"{percent(share)} of nodes"

    def _by_copies(self) -> tuple[Verdict, str]:
        """A verdict below "yes" is explained by the limit that kept it from the one above."""
        share, of = self._work
        why = copies = plural(self.copies, "copy", "copies")
        for verdict, (least_share, most_copies) in _KERNEL_LIMITS.items():
            if share >= least_share and self.copies <= most_copies:
                return ("maybe", "copies in a loop") if self._has_repeated_copies else (verdict, why)
            why = f"{percent(share)} of {of}" if share < least_share else copies
        return "no", why

    def _plain(self) -> dict[str, Any]:
        figures = """name verdict why failure live node_by_node nodes supported_nodes subgraph_nodes macs mac_share
            copies crossing_bytes"""
        return {
            **{name: getattr(self, name) for name in figures.split()},
            "partitions": [{**asdict(part), "nodes": list(part.nodes)} for part in self.partitions],
            "rejected": [vars(rejection).copy() for rejection in self.rejected],
            "copied": list(map(asdict, self.copied)),
            "estimated_bytes": dict(self.estimated_bytes),
            "order": list(self.order),
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "if_fixed": self.if_fixed and self.if_fixed._plain(),
        }
