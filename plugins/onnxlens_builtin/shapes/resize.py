"""Ops that resample an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxlens.api import Dim, NodeView, Tensor, Unknown, floor_div, is_static
from onnxlens_builtin.op_tables import NCHWC, NHWC, in_domain, microsoft
from onnxlens_builtin.shapes.arithmetic import is_number, note_rounding, rational
from onnxlens_builtin.shapes.common import Rules, shaped


def resize(node: NodeView) -> Tensor:
    shape = list(node.shape(0))
    axes = node.attr("axes", range(len(shape)))
    before = [shape[axis] for axis in axes]
    if node.has_input(3) and node.shape(3) != (0,):
        after = _within_policy(node, before, node.sizes(3))
    else:
        scales = node.attr("scales", None) or node.elements(2 if node.opset >= 11 and node.has_input(2) else 1)
        after = [_scaled(node, size, scale) for size, scale in zip(before, scales, strict=True)]
    for axis, size in zip(axes, after, strict=True):
        shape[axis] = size
    return shaped(node, shape)


def _scaled(node: NodeView, size: Dim, scale: Any) -> Dim:
    if scale is None:
        return node.new_size()
    if type(size) is int and is_number(scale):
        return size if scale == 1 else int(np.float32(size) * np.float32(scale))  # as the runtime rounds
    try:
        note_rounding(node, scale)
        return floor_div(size * rational(node, scale), 1)
    except Unknown:
        return node.new_size()


def _within_policy(node: NodeView, before: Sequence[Any], wanted: Sequence[Any]) -> Sequence[Dim]:
    policy = node.attr("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return wanted
    if not is_static((*before, *wanted)):
        raise Unknown("keeping the aspect ratio needs sizes that are bound")
    scales = np.array(wanted, np.float32) / np.array(before, np.float32)
    scale = scales.min() if policy == "not_larger" else scales.max()
    return [int(scale * np.float32(size) + 0.5) for size in before]


def grid_sample(node: NodeView) -> Tensor:
    return shaped(node, (*node.shape(0)[:2], *node.shape(1)[1:-1]))


RULES: Rules = {
    "GridSample" + microsoft("GridSample"): grid_sample,
    "Resize Upsample" + in_domain(NCHWC, "Upsample") + in_domain(NHWC, "Resize"): resize,
}
