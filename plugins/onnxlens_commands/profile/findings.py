"""What stands out in a profile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxlens.reporting.figures import count_text, percent
from onnxlens_commands.timing.kernels import CPU, KernelTime
from onnxlens_commands.timing.rows import TimeRow, time_rows, total_row, total_seconds

_NOTABLE = 0.1  # of the time
_MAX_FINDINGS = 3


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
        yield total_seconds(free), f"is in ops with no MACs, most of all {most}"
    if added := [kernel for kernel in kernels if not kernel.nodes]:
        most = max(added, key=lambda kernel: kernel.seconds).op
        yield total_seconds(added), f"is in kernels that the runtime adds, such as {most}"
    if any(kernel.provider != CPU for kernel in kernels):
        on_cpu = [kernel for kernel in kernels if kernel.provider == CPU]
        yield total_seconds(on_cpu), "is in nodes that are left on the CPU"
    dense = [kernel for kernel in kernels if kernel.macs and kernel.seconds]
    usual = sum(kernel.macs or 0 for kernel in dense) / (total_seconds(dense) or 1)
    if slow := [kernel for kernel in dense if 3 * (kernel.macs or 0) / kernel.seconds < usual]:
        example = max(slow, key=lambda kernel: kernel.seconds).main_node
        yield total_seconds(slow), f"is in products at under a third of the model's usual rate, such as '{example}'"
    slowest = max(kernels, key=lambda kernel: kernel.seconds)
    if slowest.nodes and len(kernels) > 1:
        yield slowest.seconds, f"is in one node, '{slowest.main_node}'"
    if total.macs and (products := total_seconds(dense)) > 0.75 * total.seconds:
        yield products, f"is in products, at {count_text(usual)} MACs a second, so only fewer or cheaper MACs help much"
