"""The predicates that the tables of several providers name, and what all predicates share.

A predicate runs after its table's row has passed, so it may rely on the ranks and constants named there.
"""

from __future__ import annotations

from typing import Any

from onnxlens.api import OfferedNode, Operand

NEWEST_KNOWN_RELEASE = (1, 32)
FLOAT32_MAX = 3.4028234663852886e38


def unless(holds: object, reason: str) -> str | None:
    return None if holds else reason


def shape_of(operand: Operand | None) -> tuple[Any, ...]:
    return (operand and operand.shape) or ()


def values_of(operand: Operand | None) -> list[Any]:
    return (operand and operand.values) or []


def clip_range(node: OfferedNode) -> tuple[float, float]:
    """From attributes before opset 11, and from inputs since."""
    low = values_of(node.input(1)) or [node.attr("min", -FLOAT32_MAX)]
    high = values_of(node.input(2)) or [node.attr("max", FLOAT32_MAX)]
    return low[0], high[0]


def divides_evenly(scale: float, size: int) -> bool:
    """Whether shrinking by this scale takes every n-th element."""
    factor = round(1 / scale) if scale > 0 else 0
    return bool(factor) and abs(1 / scale - factor) <= 1e-4 and size % factor == 0


def pads_not_negative(node: OfferedNode, options: Any) -> str | None:
    return unless(min(values_of(node.input(1)), default=0) >= 0, "pads must not be negative")


def two_kernel_axes(node: OfferedNode, options: Any) -> str | None:
    return unless(len(node.attr("kernel_shape", ())) == 2, "the kernel must be 2-D")
