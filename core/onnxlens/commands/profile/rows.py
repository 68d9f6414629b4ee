"""Kernels' times, added up by the model's ops, modules or nodes, and what stands out in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxlens.costs.modules import module_name, telling_depth
from onnxlens.reporting.figures import count_text, percent
from onnxlens.timing.kernels import CPU, KernelTime

ADDED = "(added by the runtime)"

_NOTABLE = 0.1  # of the time
_MAX_FINDINGS = 3


@dataclass(frozen=True)
class TimeRow:
    """Some kernels together."""

    name: str
    seconds: float
    macs: int | None
    """None if some are not known."""
    kernels: int


def module_depth(kernels: Sequence[KernelTime]) -> int:
    """The shallowest depth at which no module takes over half of the time."""
    return telling_depth([kernel.module for kernel in kernels], [int(kernel.seconds * 1e9) for kernel in kernels])


def time_rows(kernels: Sequence[KernelTime], by: str, depth: int | None = None, top: int = 0) -> list[TimeRow]:
    """The slowest first. Those after `top` share a row, so that the rows add up."""
    groups, depth = defaultdict(list), depth or module_depth(kernels)
    for kernel in kernels:
        groups[_group(kernel, by, depth)].append(kernel)
    ranked = sorted(groups.items(), key=lambda group: -sum(kernel.seconds for kernel in group[1]))
    if top and len(ranked) > top + 1:
        ranked[top:] = [
            (f"{len(ranked) - top:,} others", [kernel for _, members in ranked[top:] for kernel in members])
        ]
    return [total_row(*group) for group in ranked]


def _group(kernel: KernelTime, by: str, depth: int) -> str:
    if by == "provider":
        return "copies between devices" if kernel.op.startswith("Memcpy") else kernel.provider
    if by == "module":
        return module_name(kernel.module, depth) if kernel.nodes else ADDED
    return (kernel.main_op if by == "op" else kernel.main_node) or f"{kernel.op} {ADDED}"


def total_row(name: str, kernels: Sequence[KernelTime]) -> TimeRow:
    """These kernels as one row."""
    macs = [kernel.macs for kernel in kernels]
    return TimeRow(name, sum(k.seconds for k in kernels), None if None in macs else sum(filter(None, macs)), len(macs))


def findings(kernels: Sequence[KernelTime]) -> list[str]:
    """The few things that explain most of the time."""
    total = total_row("", kernels)
    found = _candidates(kernels, total) if total.seconds else ()
    notable = sorted((each for each in found if each[0] >= _NOTABLE * total.seconds), reverse=True)
    return [f"{percent(seconds / total.seconds)} of the time {text}." for seconds, text in notable[:_MAX_FINDINGS]]


def _candidates(kernels: Sequence[KernelTime], total: TimeRow) -> Iterator[tuple[float, str]]:
    free = [kernel for kernel in kernels if kernel.nodes and kernel.macs == 0]
    if free and total.macs != 0:
        most = " and ".join(row.name for row in time_rows(free, "op")[:2])
        yield total_row("", free).seconds, f"is in ops with no MACs, most of all {most}"
    if added := [kernel for kernel in kernels if not kernel.nodes]:
        most = max(added, key=lambda kernel: kernel.seconds).op
        yield total_row("", added).seconds, f"is in kernels that the runtime adds, such as {most}"
    if any(kernel.provider != CPU for kernel in kernels):
        yield (
            sum(kernel.seconds for kernel in kernels if kernel.provider == CPU),
            "is in nodes that are left on the CPU",
        )
    dense = [kernel for kernel in kernels if kernel.macs and kernel.seconds]
    usual = sum(kernel.macs or 0 for kernel in dense) / (sum(kernel.seconds for kernel in dense) or 1)
    if slow := [kernel for kernel in dense if 3 * (kernel.macs or 0) / kernel.seconds < usual]:
        example = max(slow, key=lambda kernel: kernel.seconds).main_node
        yield (
            total_row("", slow).seconds,
            f"is in products at under a third of the model's usual rate, such as '{example}'",
        )
    slowest = max(kernels, key=lambda kernel: kernel.seconds)
    if slowest.nodes and len(kernels) > 1:
        yield slowest.seconds, f"is in one node, '{slowest.main_node}'"
    if total.macs and (products := total_row("", dense).seconds) > 0.75 * total.seconds:
        yield products, f"is in products, at {count_text(usual)} MACs a second, so only fewer or cheaper MACs help much"
