"""Kernels' times, added up by the model's ops, modules or nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnxlens.model.modules import module_name, telling_depth
from onnxlens.support.text import Cut
from onnxlens_commands.timing.kernels import KernelTime

ADDED = "(added by the runtime)"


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
    groups = defaultdict(list)
    depth = depth or module_depth(kernels)
    for kernel in kernels:
        groups[_group(kernel, by, depth)].append(kernel)
    ranked = sorted(groups.items(), key=lambda group: -total_seconds(group[1]))
    if top and len(ranked) > top + 1:
        rest = ranked[top:]
        others = Cut.of([name for name, _ in rest], f"{len(rest):,} others")
        ranked[top:] = [(others, [kernel for _, members in rest for kernel in members])]
    return [total_row(*group) for group in ranked]


def _group(kernel: KernelTime, by: str, depth: int) -> str:
    if by == "provider":
        return "copies between devices" if kernel.op.startswith("Memcpy") else kernel.provider
    if by == "module":
        return module_name(kernel.module, depth) if kernel.nodes else ADDED
    return (kernel.main_op if by == "op" else kernel.main_node) or f"{kernel.op} {ADDED}"


def total_seconds(kernels: Iterable[KernelTime]) -> float:
    """The time of these kernels together."""
    return sum(kernel.seconds for kernel in kernels)


def total_row(name: str, kernels: Sequence[KernelTime]) -> TimeRow:
    """These kernels as one row."""
    macs = [kernel.macs for kernel in kernels]
    return TimeRow(name, total_seconds(kernels), None if None in macs else sum(filter(None, macs)), len(macs))
