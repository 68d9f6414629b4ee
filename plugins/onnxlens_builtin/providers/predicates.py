"""The predicates that the tables of several providers name."""

from typing import Any

from onnxlens.api import OfferedNode
from onnxlens_builtin.providers.common import unless, values_of


def pads_not_negative(node: OfferedNode, options: Any) -> str | None:
    return unless(min(values_of(node.input(1)), default=0) >= 0, "pads must not be negative")


def two_kernel_axes(node: OfferedNode, options: Any) -> str | None:
    return unless(len(node.attr("kernel_shape", ())) == 2, "the kernel must be 2-D")
